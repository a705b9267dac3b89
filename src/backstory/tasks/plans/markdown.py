"""Parse Markdown into nested sections of blocks, the way a reader of a plan sees them.

Each block keeps its lines as they were written. Line numbers start at 1.
"""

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
from backstory.tasks.plans.vocabulary import is_heading_of_work

# Plans put a label or a list straight under a line, where Markdown would join the two.
_OPENS_BLOCK = re.compile(
    r"(?i)(\*\*|__)[^*_\n]{1,80}(?::\1|\1:|\1\s*$)|[*_]?\w[\w ]{0,24}[*_]?:[*_]?(?:\s|$)"
    r"|\d{1,3}[.)] |[*_]*(?:depends on|blocked by) "
)
_FOLD = re.compile(r"(?m)^</?details>|(?:^|(?<=<details>))<summary>.*</summary>$")
_FRONT_MATTER = re.compile(
    r"(?s)\A\n*---\n(?=[\w-]+:|(?>(?:#[^\n]*\n|\n)+)(?:name|todos):).*?\n---(?:\n|\Z)"
)
_BULLET = re.compile(r"[ \t]*(?:[-+*]|(\d+)[.)])(?:[ \t]+|$)")
# A bullet from a word processor or a chat, or one that touches its checkbox. The first group passes
# over fenced code.
_PASTED_BULLET = re.compile(
    r"(?ms)(^```.*?(?:^```|\Z))|^([ \t]*)(?:[•◦▪‣●○·][ \t]+|-(?=\[[ xX]?\]))"
)
# A line such as `**Phase 1: Setup**`, which does the job of a heading without being one.
_PSEUDO_HEADING = re.compile(
    r"(?i)(?:\*\*|__)?(?:phase|stage|milestone|task|step) \d[\d.]*(?:[*_]*:| [—–-] )"
)
_PSEUDO_HEADING_LEVEL = 7  # Below every real heading.
# markdown-it drops all that follows anything nested deeper. Each level of a list counts twice.
_MAX_NESTING = 100
_MIN_WRAPPED_LINE_LENGTH = 60
_FENCE = re.compile(r"( *)(`{3,})([^`]*)")
_LANGUAGES_WITH_FENCES = ("markdown", "md", "mdx", "text", "")
_BLOCK_KINDS = {"paragraph_open": "text", "table_open": "table"}


class MarkdownItem(NamedTuple):
    """One item of a bulleted or numbered list, with the lines below it and its line number."""

    text: str
    """The first line, without the bullet."""
    extra_lines: list[str]
    line: int
    number: str


@dataclass(eq=False)
class MarkdownBlock:
    """A paragraph, a list, a table or a piece of code."""

    kind: str
    """`text`, `list`, `table` or `code`."""
    lines: list[str]
    items: list[MarkdownItem] = field(default_factory=list)
    line: int = 0


@dataclass(eq=False)
class MarkdownSection:
    """A heading with its own blocks and its subsections."""

    title: str
    level: int
    line: int
    blocks: list[MarkdownBlock] = field(default_factory=list)
    children: list["MarkdownSection"] = field(default_factory=list)

    def descendants(self) -> Iterator["MarkdownSection"]:
        """Yield the subsections at every depth, in document order."""
        for child in self.children:
            yield child
            yield from child.descendants()

    def all_blocks(self) -> Iterator[MarkdownBlock]:
        """Yield its own blocks, and those of the subsections at every depth."""
        for section in (self, *self.descendants()):
            yield from section.blocks

    def to_text(self) -> str:
        """Return all that is below its heading as Markdown, with subheadings in bold."""
        paragraphs = ["\n".join(block.lines) for block in self.blocks]
        for child in self.children:
            paragraphs += [f"**{strip_markdown(child.title)}**", child.to_text()]
        return "\n\n".join(filter(None, paragraphs))


class MarkdownDocument(NamedTuple):
    """A parsed file."""

    text: str
    title: str
    """Its one top heading, or ""."""
    root: MarkdownSection
    """All that is below the title, as a section of level 0."""
    front_matter: str
    """The YAML, as text."""
    warnings: list[str]


_Part = MarkdownBlock | MarkdownSection


def parse_markdown(text: str) -> MarkdownDocument:
    """Parse a text whose lines end in LF."""
    text = "\n".join(line.rstrip(" \t") for line in text.split("\n"))
    text = _PASTED_BULLET.sub(lambda found: found[1] or f"{found[2]}- ", text)
    match = _FRONT_MATTER.match(text)
    front_matter = match[0] if match else ""
    body = _FOLD.sub("", text[len(front_matter) :])
    # Blank lines stand in for the front matter, so that line numbers stay right.
    lines = ("\n" * front_matter.count("\n") + body).split("\n")
    parts = _parse_parts(lines, 1)
    fences = [
        part for part in parts if isinstance(part, MarkdownBlock) and _FENCE.match(part.lines[0])
    ]
    warnings = []
    if fences:
        fence = fences[-1]
        if len(parts) == 1:  # The whole plan was pasted with the fence around it.
            lines[fence.line - 1] = ""
            parts = _parse_parts(lines[: fence.line + len(fence.lines) - 2], 1)
        elif not (len(fence.lines) > 1 and _FENCE.fullmatch(fence.lines[-1])):
            warnings.append(
                f"line {fence.line}: this code fence is never closed, so the rest is read as code."
            )
    yaml_text = front_matter.replace("---", "", 1).rstrip().removesuffix("---")
    root = _nest_sections(parts)
    return MarkdownDocument(text, _pop_title(root), root, yaml_text, warnings)


def parse_item_blocks(item: MarkdownItem) -> list[MarkdownBlock]:
    """Parse the lines under a list item's first line. A heading among them becomes text."""
    if not any(line.strip() for line in item.extra_lines):
        return []
    return [
        part
        if isinstance(part, MarkdownBlock)
        else MarkdownBlock("text", [part.title], line=part.line)
        for part in _parse_parts(item.extra_lines, item.line + 1)
    ]


def parse_table_rows(table: MarkdownBlock) -> list[list[str]]:
    """Return the cells of each row of a table, starting with the header."""
    rows = []
    for line in [table.lines[0], *table.lines[2:]]:
        cells = re.split(r"(?<!\\)\|", line.strip().strip("|"))
        rows.append([cell.strip().replace("\\|", "|") for cell in cells])
    return rows


def collapse_repeats(text: str) -> str:
    """Shorten runs of spaces and punctuation, on which the plan patterns would be slow."""
    return re.sub(r"([ \t*_(\[+-])\1{3,}", r"\1\1\1", re.sub(r"[ \t]+", " ", text.strip()))


def strip_markdown(text: str) -> str:
    """Remove the markup of links, bold and strike-through. Inline code is left as it is."""
    markup = r"(`[^`]*`)|\[([^\[\]]+)\]\([^()]*\)|\*\*|~~|^__(?=.* )|(?<=\S)__$"
    return re.sub(markup, lambda match: match[1] or match[2] or "", collapse_repeats(text)).strip()


@cache
def _get_parser() -> MarkdownIt:
    """Return a parser of blocks only, for which a label such as `Files:` starts a paragraph."""
    parser = MarkdownIt("commonmark", {"maxNesting": _MAX_NESTING})
    parser.enable("table").disable(["inline", "reference"])
    parser.block.ruler.before("paragraph", "label", _ends_paragraph, {"alt": ["paragraph"]})
    return parser


def _ends_paragraph(state: StateBlock, line: int, _end: int, is_only_asking: bool) -> bool:
    """Tell markdown-it whether this line ends the paragraph above it. No token is ever made."""
    start = state.bMarks[line] + state.tShift[line]
    return is_only_asking and bool(_OPENS_BLOCK.match(state.src[start : state.eMarks[line]]))


def _nest_sections(parts: list[_Part]) -> MarkdownSection:
    """Build the tree of sections from a flat list of headings and blocks, and return its root."""
    path = [MarkdownSection("", level=0, line=0)]
    for part in parts:
        if isinstance(part, MarkdownBlock):
            if not _is_pseudo_heading(part, path[-1]):
                path[-1].blocks.append(part)
                continue
            part = _pseudo_heading_to_section(part)
        while path[-1].level >= part.level:
            path.pop()
        path[-1].children.append(part)
        path.append(part)
    return path[0]


def _pop_title(root: MarkdownSection) -> str:
    """Return the document's title, or "", and replace its heading in the tree with its contents."""
    headings = [section for section in root.children if section.level == 1]
    if not headings:
        return ""
    first = headings[0]
    title = strip_markdown(first.title)
    if len(headings) > 1 and is_heading_of_work(title):
        return ""
    index = root.children.index(first)
    root.children[index : index + 1] = first.children
    root.blocks += first.blocks
    return title


def _is_pseudo_heading(block: MarkdownBlock, within: MarkdownSection) -> bool:
    """Return whether the block starts with a line like `**Phase 1: Setup**` used as a heading."""
    first = block.lines[0].strip()
    is_short = len(first) < 100 and not first.endswith(".")
    is_step = "step" in first[:8].lower()
    would_nest = is_step or within.level < _PSEUDO_HEADING_LEVEL
    in_task = would_nest and "task " in within.title[:8].lower()
    return block.kind == "text" and is_short and not in_task and bool(_PSEUDO_HEADING.match(first))


def _pseudo_heading_to_section(block: MarkdownBlock) -> MarkdownSection:
    """Make a section titled by the block's first line. Tasks and steps nest under phases."""
    title, *rest = block.lines
    section = MarkdownSection(title.strip(), _PSEUDO_HEADING_LEVEL, block.line)
    if re.search("(?i)task|step", title[:8]):
        section.level += 1
    if rest:
        section.blocks.append(MarkdownBlock("text", rest, line=block.line + 1))
    return section


def _parse_parts(lines: list[str], first_line: int) -> list[_Part]:
    """Parse lines into a flat list of headings and blocks, joining lists that touch.

    A change of bullet starts a new list for Markdown, but not for a reader.
    """
    parts: list[_Part] = []
    for part in _iter_raw_parts(lines, first_line):
        last = parts[-1] if parts else None
        if (
            isinstance(last, MarkdownBlock)
            and isinstance(part, MarkdownBlock)
            and last.kind == part.kind == "list"
            and last.line + len(last.lines) == part.line
        ):
            last.lines.extend(part.lines)
            last.items.extend(part.items)
        else:
            parts.append(part)
    return parts


def _iter_raw_parts(lines: list[str], first_line: int) -> Iterator[_Part]:
    """Yield the top-level headings and blocks that markdown-it finds, except rules and comments."""
    tokens = _get_parser().parse("\n".join(_lengthen_outer_fences(lines)))
    for token in tokens:
        if token.level >= _MAX_NESTING - 2 and token.map:
            raise BadInput(
                f"line {first_line + token.map[0]}: it is nested too deeply. "
                f"Lists can be {_MAX_NESTING // 2 - 2} deep."
            )
    starts = [index for index, token in enumerate(tokens) if token.level == 0 and token.map]
    for start, end in pairwise([*starts, len(tokens)]):
        token = tokens[start]
        block_lines = _get_token_lines(token, lines)
        line = first_line + _get_line_span(token)[0]
        if token.type == "heading_open":
            title = tokens[start + 1].content
            # A rule that follows a sentence with no blank line is not meant as an underline.
            is_sentence = "\n" in title or title.endswith(".") or _OPENS_BLOCK.match(title)
            if token.markup == "-" and is_sentence and not _PSEUDO_HEADING.match(title):
                yield MarkdownBlock("text", block_lines[:-1], line=line)
            else:
                yield MarkdownSection(title, int(token.tag[1]), line)
        elif token.type.endswith("list_open"):
            items = _parse_list_items(tokens[start:end], lines, first_line)
            yield from _split_list(items, block_lines, line)
        elif token.type != "hr" and not block_lines[0].lstrip().startswith("<!--"):
            yield MarkdownBlock(_BLOCK_KINDS.get(token.type, "code"), block_lines, line=line)


def _parse_list_items(tokens: list[Token], lines: list[str], first_line: int) -> list[MarkdownItem]:
    """Return a list's top-level items. Items numbered `1. 1. 1.` become 1, 2 and 3."""
    items = [
        _parse_item(_get_token_lines(token, lines), first_line + _get_line_span(token)[0])
        for token in tokens
        if token.type == "list_item_open" and token.level == 1
    ]
    if len({item.number for item in items}) == 1 and items[0].number:
        first = int(items[0].number)
        return [item._replace(number=str(number)) for number, item in enumerate(items, first)]
    return items


def _split_list(items: list[MarkdownItem], lines: list[str], line: int) -> Iterator[MarkdownBlock]:
    """Split a list wherever a blank line separates plain bullets from checkboxes.

    They are one list to Markdown, but two to a reader.
    """
    starts = [0]
    for index, (previous, item) in enumerate(pairwise(items), 1):
        follows_blank_line = not lines[item.line - line - 1]
        if follows_blank_line and _has_checkbox(previous) != _has_checkbox(item):
            starts.append(index)
    for start, end in pairwise([*starts, len(items)]):
        first = items[start].line
        last = items[end].line - 1 if end < len(items) else line + len(lines)
        yield MarkdownBlock("list", lines[first - line : last - line], items[start:end], first)


def _has_checkbox(item: MarkdownItem) -> bool:
    """Return whether a list item starts with a checkbox, ticked or not."""
    return item.text[:3].lower() in ("[ ]", "[x]")


def _lengthen_outer_fences(lines: list[str]) -> list[str]:
    """Return the lines with more backticks on each code fence that contains other fences.

    Agents quote Markdown that has fences inside a fence of the same length. If reading the fences
    as nested leaves one open, the lines are returned unchanged.
    """
    result = list(lines)
    has_inner_fence = False
    open_fences: list[tuple[int, str, str]] = []  # Line index, backticks and language.
    for index, line in enumerate(lines):
        if not (fence := _FENCE.fullmatch(line)):
            continue
        backticks = fence[2]
        language = fence[3].strip().lower()
        if not open_fences:
            open_fences.append((index, backticks, language))
            has_inner_fence = False
            continue
        start, opening_backticks, opening_language = open_fences[-1]
        if len(backticks) < len(opening_backticks):
            continue
        if not language:
            open_fences.pop()
            if has_inner_fence and not open_fences:
                for edge in (start, index):
                    result[edge] = lines[edge].replace("```", "`" * 20, 1)
        elif len(open_fences) == 1 and opening_language in _LANGUAGES_WITH_FENCES:
            open_fences.append((index, backticks, language))
            has_inner_fence = True
    return lines if open_fences else result


def _get_line_span(token: Token) -> list[int]:
    """Return the indexes of the token's first line and of the line after its last."""
    assert token.map, "every block token has its lines"
    return token.map


def _get_token_lines(token: Token, lines: list[str]) -> list[str]:
    """Return the lines that the token covers, without trailing blank ones."""
    start, end = _get_line_span(token)
    while end > start + 1 and not lines[end - 1].strip():
        end -= 1
    return [line.rstrip() for line in lines[start:end]]


def _parse_item(lines: list[str], line_number: int) -> MarkdownItem:
    """Parse a list item: drop the bullet, rejoin a wrapped first line, and dedent the rest."""
    bullet = _BULLET.match(lines[0])
    assert bullet, "an item starts with its bullet"
    rest = [line.expandtabs(4) if line.startswith("\t") else line for line in lines[1:]]
    indents = [len(line) - len(line.lstrip(" ")) for line in rest if line.startswith(" ")]
    common_indent = re.compile(f"^ {{,{min(indents, default=0)}}}")
    rest = [common_indent.sub("", line) for line in rest]
    wrapped = [lines[0][bullet.end() :]]
    for line in rest:
        if not _is_wrapped(wrapped[-1], line):
            break
        wrapped.append(line)
    return MarkdownItem(" ".join(wrapped), rest[len(wrapped) - 1 :], line_number, bullet[1] or "")


def _is_wrapped(line: str, following: str) -> bool:
    """Guess whether `following` continues the sentence that `line` began."""
    starts_like_prose = re.match(r"[\w(`]", following) and not following.startswith("```")
    if not starts_like_prose or _OPENS_BLOCK.match(following):
        return False
    is_full = len(line) >= _MIN_WRAPPED_LINE_LENGTH and line[-1] not in ".:*)"
    is_unfinished = line.endswith((",", " the", " a", " and", " of", " to", " for", " with"))
    return is_full or is_unfinished or not following[0].isupper()
