"""A Markdown text as sections of blocks. Each block keeps its lines as they were written."""

import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import cache
from itertools import pairwise
from typing import NamedTuple

from markdown_it import MarkdownIt
from markdown_it.rules_block import StateBlock
from markdown_it.token import Token

from backstory.core.errors import BadInput

# Plans put a label or a list straight under a line, where Markdown would join the two.
_OPENS_BLOCK = re.compile(
    r"(?i)(\*\*|__)[^*_\n]{1,80}(?::\1|\1:|\1\s*$)|[*_]?\w[\w ]{0,24}[*_]?:[*_]?(?:\s|$)"
    r"|\d{1,3}[.)] |[*_]*(?:depends on|blocked by) "
)
_FOLD = re.compile(r"(?m)^</?details>|(?:^|(?<=<details>))<summary>.*</summary>$")
_FRONT_MATTER = re.compile(
    r"(?s)\A\n*---\n(?=[\w-]+:|(?>(?:#[^\n]*\n|\n)+)(?:name|todos):).*?\n---(?:\n|\Z)"
)
_ITEM = re.compile(r"[ \t]*(?:[-+*]|(\d+)[.)])(?:[ \t]+|$)")
_PSEUDO_HEADING = re.compile(
    r"(?i)(?:\*\*|__)?(?:phase|stage|milestone|task|step) \d[\d.]*(?:[*_]*:| [—–-] )"
)
_PSEUDO_LEVEL = 7
# markdown-it drops all that follows what is nested deeper. A list's level counts twice.
_NESTING = 100
_WRAPS_FROM = 60
_FENCE = re.compile(r"( *)(`{3,})([^`]*)")
_QUOTES_MARKDOWN = ("markdown", "md", "mdx", "text", "")


class MarkdownItem(NamedTuple):
    text: str
    """Its first line, less the bullet."""
    extra_lines: list[str]
    line: int
    number: str


@dataclass(eq=False)
class MarkdownBlock:
    kind: str
    """`text`, `list`, `table` or `code`."""
    lines: list[str]
    items: list[MarkdownItem] = field(default_factory=list)
    line: int = 0


@dataclass(eq=False)
class MarkdownSection:
    title: str
    level: int
    line: int
    blocks: list[MarkdownBlock] = field(default_factory=list)
    children: list["MarkdownSection"] = field(default_factory=list)

    def descendants(self) -> Iterator["MarkdownSection"]:
        for child in self.children:
            yield child
            yield from child.descendants()


def _ends_paragraph(state: StateBlock, line: int, _end: int, is_only_asking: bool) -> bool:
    start = state.bMarks[line] + state.tShift[line]
    return is_only_asking and bool(_OPENS_BLOCK.match(state.src[start : state.eMarks[line]]))


@cache
def _parser() -> MarkdownIt:
    parser = (
        MarkdownIt("commonmark", {"maxNesting": _NESTING})
        .enable("table")
        .disable(["inline", "reference"])
    )
    parser.block.ruler.before("paragraph", "label", _ends_paragraph, {"alt": ["paragraph"]})
    return parser


def parse_markdown(text: str) -> tuple[MarkdownSection, str, list[str]]:
    """The whole document as a section of level 0; its front matter; and warnings."""
    text = "\n".join(line.rstrip(" \t") for line in text.split("\n"))
    matter = _FRONT_MATTER.match(text)
    front = matter[0] if matter else ""
    lines = ("\n" * front.count("\n") + _FOLD.sub("", text[len(front) :])).split("\n")
    parts = _parts(lines, 1)
    fences = [one for one in parts if isinstance(one, MarkdownBlock) and _FENCE.match(one.lines[0])]
    if len(parts) == len(fences) == 1:  # The whole plan was pasted with the fence around it.
        lines[fences[0].line - 1] = ""
        parts, fences = _parts(lines[: fences[0].line + len(fences[0].lines) - 2], 1), []
    warnings = [
        f"line {fence.line}: this code fence is never closed, so the rest is read as code."
        for fence in fences[-1:]
        if not (len(fence.lines) > 1 and _FENCE.fullmatch(fence.lines[-1]))
    ]
    return _outline(parts), front.replace("---", "", 1).rstrip().removesuffix("---"), warnings


def _outline(parts: list[MarkdownBlock | MarkdownSection]) -> MarkdownSection:
    path = [MarkdownSection("", 0, 0)]
    for part in parts:
        if isinstance(part, MarkdownBlock) and _is_pseudo_heading(part, path[-1]):
            level = _PSEUDO_LEVEL + bool(re.search("(?i)task|step", part.lines[0][:8]))
            rest = (
                [MarkdownBlock("text", part.lines[1:], line=part.line + 1)]
                if part.lines[1:]
                else []
            )
            part = MarkdownSection(part.lines[0].strip(), level, part.line, rest)
        if isinstance(part, MarkdownBlock):
            path[-1].blocks.append(part)
            continue
        while path[-1].level >= part.level:
            path.pop()
        path[-1].children.append(part)
        path.append(part)
    return path[0]


def _is_pseudo_heading(block: MarkdownBlock, within: MarkdownSection) -> bool:
    """A line such as `**Phase 1: Setup**` does a heading's job."""
    first = block.lines[0].strip()
    is_short = len(first) < 100 and not first.endswith(".")
    is_step = "step" in first[:8].lower()
    in_task = (is_step or within.level < _PSEUDO_LEVEL) and "task " in within.title[:8].lower()
    return block.kind == "text" and is_short and not in_task and bool(_PSEUDO_HEADING.match(first))


def parse_item_blocks(item: MarkdownItem) -> list[MarkdownBlock]:
    """What stands under an item's first line."""
    if not any(line.strip() for line in item.extra_lines):
        return []
    return [
        part
        if isinstance(part, MarkdownBlock)
        else MarkdownBlock("text", [part.title], line=part.line)
        for part in _parts(item.extra_lines, item.line + 1)
    ]


def _parts(lines: list[str], first_line: int) -> list[MarkdownBlock | MarkdownSection]:
    """A change of bullet starts a new list for Markdown, and not for a reader."""
    parts: list[MarkdownBlock | MarkdownSection] = []
    for part in _as_markdown_has_them(lines, first_line):
        last = parts[-1] if parts else None
        if (
            isinstance(last, MarkdownBlock)
            and isinstance(part, MarkdownBlock)
            and _adjoin(last, part)
        ):
            last.lines.extend(part.lines)
            last.items.extend(part.items)
        else:
            parts.append(part)
    return parts


def _adjoin(first: MarkdownBlock, second: MarkdownBlock) -> bool:
    return first.kind == second.kind == "list" and first.line + len(first.lines) == second.line


def _as_markdown_has_them(
    lines: list[str], first_line: int
) -> Iterator[MarkdownBlock | MarkdownSection]:
    tokens = _parser().parse("\n".join(_with_nested_fences(lines)))
    if deep := next((one for one in tokens if one.level >= _NESTING - 2 and one.map), None):
        raise BadInput(
            f"line {first_line + _span(deep)[0]}: it is nested too deeply. "
            f"Lists can be {_NESTING // 2 - 2} deep."
        )
    starts = [at for at, token in enumerate(tokens) if token.level == 0 and token.map]
    for start, end in pairwise([*starts, len(tokens)]):
        token = tokens[start]
        written, line = _lines(token, lines), first_line + _span(token)[0]
        if token.type == "heading_open":
            title = tokens[start + 1].content
            # A rule that follows a sentence with no blank line is not meant as an underline.
            is_sentence = "\n" in title or title.endswith(".") or _OPENS_BLOCK.match(title)
            if token.markup == "-" and is_sentence and not _PSEUDO_HEADING.match(title):
                yield MarkdownBlock("text", written[:-1], line=line)
            else:
                yield MarkdownSection(title, int(token.tag[1]), line)
        elif token.type.endswith("list_open"):
            opened = [t for t in tokens[start:end] if t.type == "list_item_open" and t.level == 1]
            items = [_item(_lines(one, lines), first_line + _span(one)[0]) for one in opened]
            if len({item.number for item in items}) == 1 and items[0].number:  # 1. 1. 1.
                first = int(items[0].number)
                items = [item._replace(number=str(n)) for n, item in enumerate(items, first)]
            yield from _lists(items, written, line)
        elif token.type != "hr" and not written[0].lstrip().startswith("<!--"):
            kinds = {"paragraph_open": "text", "table_open": "table"}
            yield MarkdownBlock(kinds.get(token.type, "code"), written, line=line)


def _lists(items: list[MarkdownItem], lines: list[str], line: int) -> Iterator[MarkdownBlock]:
    """Bullets, a blank line and then checkboxes are one list to Markdown, and two to a reader."""
    starts = [0] + [
        at
        for at, (before, item) in enumerate(pairwise(items), 1)
        if not lines[item.line - line - 1] and _has_box(before) != _has_box(item)
    ]
    for start, end in pairwise([*starts, len(items)]):
        first = items[start].line
        last = items[end].line - 1 if end < len(items) else line + len(lines)
        yield MarkdownBlock("list", lines[first - line : last - line], items[start:end], first)


def _has_box(item: MarkdownItem) -> bool:
    return item.text[:3].lower() in ("[ ]", "[x]")


def _with_nested_fences(lines: list[str]) -> list[str]:
    """Agents quote Markdown that has fences in a fence of the same length. Lengthen the outer one.

    If that reading leaves a fence open, Markdown's own stands.
    """
    result, is_nested = list(lines), False
    opened: list[tuple[int, re.Match[str]]] = []
    for at, line in enumerate(lines):
        if not (fence := _FENCE.fullmatch(line)):
            continue
        if not opened:
            opened, is_nested = [(at, fence)], False
        elif len(fence[2]) < len(opened[-1][1][2]):
            continue
        elif fence[3].strip():
            if len(opened) == 1 and opened[0][1][3].strip().lower() in _QUOTES_MARKDOWN:
                opened, is_nested = [*opened, (at, fence)], True
        else:
            start, _ = opened.pop()
            for end in (start, at) if is_nested and not opened else ():
                result[end] = lines[end].replace("```", "`" * 20, 1)
    return lines if opened else result


def _span(token: Token) -> list[int]:
    assert token.map, "every block token has its lines"
    return token.map


def _lines(token: Token, lines: list[str]) -> list[str]:
    start, end = _span(token)
    while end > start + 1 and not lines[end - 1].strip():
        end -= 1
    return [line.rstrip() for line in lines[start:end]]


def _item(lines: list[str], line: int) -> MarkdownItem:
    bullet = _ITEM.match(lines[0])
    assert bullet, "an item starts with its bullet"
    rest = [one.expandtabs(4) if one[:1] == "\t" else one for one in lines[1:]]
    indents = [len(one) - len(one.lstrip(" ")) for one in rest if one[:1] == " "]
    indent = re.compile(f"^ {{,{min(indents, default=0)}}}")
    rest = [indent.sub("", one) for one in rest]
    text = lines[0][bullet.end() :]
    last, joined = text, 0
    while joined < len(rest) and _wraps(last, rest[joined]):
        last, joined = rest[joined], joined + 1
    return MarkdownItem(" ".join([text, *rest[:joined]]), rest[joined:], line, bullet[1] or "")


def _wraps(line: str, following: str) -> bool:
    if (
        not re.match(r"[\w(`]", following)
        or following[:3] == "```"
        or _OPENS_BLOCK.match(following)
    ):
        return False
    is_full = len(line) >= _WRAPS_FROM and line[-1] not in ".:*)"
    is_unfinished = line.endswith((",", " the", " a", " and", " of", " to", " for", " with"))
    return is_full or is_unfinished or not following[0].isupper()


def parse_table_rows(table: MarkdownBlock) -> list[list[str]]:
    """The header first."""
    lines = [table.lines[0], *table.lines[2:]]
    return [
        [
            cell.strip().replace("\\|", "|")
            for cell in re.split(r"(?<!\\)\|", line.strip().strip("|"))
        ]
        for line in lines
    ]


def collapse_repeats(text: str) -> str:
    """Without long runs of spaces and signs, on which the patterns here would be slow."""
    return re.sub(r"([ \t*_(\[+-])\1{3,}", r"\1\1\1", re.sub(r"[ \t]+", " ", text.strip()))


def strip_markdown(text: str) -> str:
    """Without links, bold and strike-through. Code is left as it is."""
    markup = r"(`[^`]*`)|\[([^\[\]]+)\]\([^()]*\)|\*\*|~~|^__(?=.* )|(?<=\S)__$"
    return re.sub(markup, lambda found: found[1] or found[2] or "", collapse_repeats(text)).strip()
