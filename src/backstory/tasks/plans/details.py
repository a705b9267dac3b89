"""What a plan says under one task: labelled fields, and notes, which is all the rest."""

import re
from collections.abc import Container, Iterable, Sequence
from dataclasses import dataclass, field
from itertools import pairwise
from typing import NamedTuple

from backstory.tasks.entries import TASK_TYPES, TODO, lookup_priority, lookup_state
from backstory.tasks.plans.markdown import (
    MarkdownBlock,
    MarkdownItem,
    MarkdownSection,
    collapse_repeats,
    parse_item_blocks,
    strip_markdown,
)

_LABELS = {
    "files": r"(?:key |affected |relevant |target |new )?(?:files?|file\(s\))"
    r"(?: to \w+(?:(?:/| or | and )\w+)?| changed| touched| affected| involved| modified)?",
    "after": r"depends(?: on|-on)?|dependenc(?:y|ies)|deps|blocked by|requires|after"
    r"|prerequisites?",
    "before": r"blocks|unblocks",
    "criteria": r"(?:acceptance|success|exit|completion) criteria|acceptance|criteria|ac"
    r"|done when|definition of done",
    "constraints": r"constraints?",
    "priority": r"priority",
    "type": r"type",
    "tags": r"tags|labels",
    "status": r"status",
}
_ANY_LABEL = "|".join(f"(?P<{name}>{pattern})" for name, pattern in _LABELS.items())
_FIELD = re.compile(
    rf"(?i)[*_]*(?:{_ANY_LABEL})(?: \([^()]*\))?(?:[*_]*:[*_]*(?=\s|$|(?<=[*_]))|:|\*\*|[*_]*$)\s*"
)
_BETWEEN_FIELDS = re.compile(
    r"(?: [|·•]|[;,.])? (?=\*\*[\w ]{2,24}(?::\*\*|\*\*:))| [|·•] (?=[\w ]{2,24}: )"
)
_SENTENCE = re.compile(
    r"(?i)(?:^[*_(]*(?:(depends on|blocked by)|requires|needs|after)"
    r"|(?:[.;] |\bthis (?:task |step )?)(?:depends on|blocked by|requires))"
    r" (.+?)(?:\. |\.?$)"
)
_MAY_BE_SENTENCE = re.compile(r"(?i)depends on|blocked by|requires|needs|after")
# After these, a word that names no task is a slip. After the others it may be a library's name.
_ONLY_TASKS = re.compile(r"(?i)depends|blocked")
_NOTHING = re.compile(r"(?i)(?:none|nothing|n/?a|no(?: dependencies| deps)?)\b|[—–\s()\[\]-]*$")
_CHECKBOX = re.compile(r"^\[[ xX]\]\s*")
_DONE = re.compile(r"(?:\[x\]|✅|\W*(?:done|completed?))(?:\W*(?:done|completed?))?[\W\d]*")
_UNDER_WAY = re.compile(
    r"\W*(?:not (?:yet )?started|to[ _-]?do|pending|open|new|ready|planned|backlog|next|active"
    r"|started|doing|wip|in[ _-]progress)?\W*"
)
_ENDING = re.compile(r"\.\w+$")
_FILE_VERB = re.compile(r"(?i)^(?:create|modify|update|edit|new|delete|remove|add|tests?):? +")


@dataclass(eq=False)
class TaskMention:
    """Words that may name other tasks."""

    text: str
    must_resolve: bool


_Rest = list[TaskMention]
"""What some words say that no field has taken. A mention is taken once its tasks are found."""
_PROSE = [TaskMention("", False)]
"""Names no task, and so is never taken."""


class _Line(NamedTuple):
    text: str
    rest: _Rest = _PROSE


@dataclass
class PlanTaskDetails:
    files: list[str] = field(default_factory=list)
    depends_on: list[TaskMention] = field(default_factory=list)
    dependents: list[TaskMention] = field(default_factory=list)
    criteria: list[str] = field(default_factory=list)
    constraints: list[str] = field(default_factory=list)
    tags: list[str] = field(default_factory=list)
    priority: str = ""
    type: str = ""
    is_done: bool = False
    has_task_fields: bool = False
    """It has a field that only a task would have."""
    unrecognized: dict[str, str] = field(default_factory=dict)
    """The status and the priority, if the board will not show what they say."""
    _paragraphs: list[list[_Line]] = field(default_factory=list)

    def build_notes(self, tracked: Container[TaskMention] = ()) -> str:
        """Less the lines that say no more than these mentions."""
        paragraphs = (
            "\n".join(line.text for line in lines if any(one not in tracked for one in line.rest))
            for lines in self._paragraphs
        )
        return "\n\n".join(filter(None, (one.strip("\n") for one in paragraphs)))

    def read_blocks(self, blocks: Sequence[MarkdownBlock]) -> "PlanTaskDetails":
        owned = None
        for block, following in zip(blocks, [*blocks[1:], None], strict=False):
            if block is owned:
                continue
            if block.kind == "list":
                starts = [*(item.line - block.line for item in block.items), len(block.lines)]
                spans = zip(block.items, pairwise(starts), strict=True)
                self._note(
                    line
                    for item, span in spans
                    for line in self._item(item, block.lines[slice(*span)])
                )
            elif block.kind == "text":
                is_listed = following and following.kind == "list"
                owned = self._text(block, following if is_listed else None)
            else:
                self._note(map(_Line, block.lines))
        return self

    def read_section(self, section: MarkdownSection) -> None:
        """A heading below the task's own."""
        label = _FIELD.fullmatch(strip_markdown(section.title))
        lines = [line for block in section.blocks for line in block.lines]
        values = [value for block in section.blocks for value in _values(block)]
        if rest := self._take(label, values, lines) if label else _PROSE:
            start = len(self._paragraphs)
            self._note([_Line(f"{'#' * min(section.level, 6)} {section.title}")])
            self.read_blocks(section.blocks)
            self._paragraphs[start:] = [
                [_Line(line.text, rest) for line in one] for one in self._paragraphs[start:]
            ]
        for child in section.children:
            self.read_section(child)

    def _note(self, lines: Iterable[_Line]) -> None:
        self._paragraphs.append([line for line in lines if line.rest])

    def _text(self, block: MarkdownBlock, following: MarkdownBlock | None) -> MarkdownBlock | None:
        """Returns the following list if it belongs to this paragraph's label."""
        first, *others = block.lines
        label = _FIELD.match(first.strip())
        if label and not first.strip()[label.end() :]:
            listed = None if others else following
            values = _values(listed) if listed else [" ".join(map(str.strip, others))]
            lines = [*block.lines, *(listed.lines if listed else ())]
            rest = self._take(label, values, lines)
            self._note(_Line(line, rest) for line in lines)
            return listed
        rests = [self._line(line.strip()) for line in block.lines]
        self._note(
            _Line(line, _PROSE if rest and _runs_on(line, after) else rest)
            for line, rest, after in zip(block.lines, rests, [*others, ""], strict=True)
        )
        return None

    def _item(self, item: MarkdownItem, lines: list[str]) -> list[_Line]:
        label = _FIELD.match(item.text)
        if label and not item.text[label.end() :]:
            values = [value for part in parse_item_blocks(item) for value in _values(part)]
            rest = self._take(label, values, lines)
        elif not (rest := self._line(item.text)):
            return [*map(_Line, item.extra_lines)]
        elif item.extra_lines:  # What stands under it needs it.
            rest = _PROSE
        return [_Line(line, rest) for line in lines]

    def _line(self, line: str) -> _Rest:
        rest: _Rest = []
        for part in (
            _BETWEEN_FIELDS.split(collapse_repeats(line))
            if ":" in line
            else [collapse_repeats(line)]
        ):
            if label := _FIELD.match(part):
                value = part[label.end() :]
                is_italic = part[0] in "*_" and label[0].count(part[0]) == 1
                rest += self._take(label, [value.rstrip("*_") if is_italic else value], [])
            else:
                rest += self._sentences(part)
        return rest

    def _sentences(self, text: str) -> _Rest:
        found = list(_SENTENCE.finditer(text)) if _MAY_BE_SENTENCE.search(text) else []
        mentions = [TaskMention(one[2].rstrip("*_)"), bool(one[1])) for one in found]
        self.depends_on += mentions
        is_all = found and found[0][0] == text and text.lstrip("*_(")[0].isupper()
        return mentions if is_all else _PROSE

    def _take(self, label: re.Match[str], values: list[str], lines: list[str]) -> _Rest:
        name = next(name for name in _LABELS if label[name])
        values = [value for value in values if value.strip()]
        self.has_task_fields |= name in ("files", "after", "criteria")
        if name != "after":
            return [] if self._take_whole(name, values, lines) else _PROSE
        named = [
            strip_markdown(value) for value in values if not _NOTHING.match(strip_markdown(value))
        ]
        mentions = [TaskMention(text, bool(_ONLY_TASKS.match(label[name]))) for text in named]
        self.depends_on += mentions
        if all(map(_is_only_numbers, named)):
            return []
        # Among them, "None of the billing work" is no mention, and still says something.
        return mentions if len(named) == len(values) else _PROSE

    def _take_whole(self, name: str, values: list[str], lines: list[str]) -> bool:
        """False if the words must also stay in the notes, since they say more than was taken."""
        word = strip_markdown(" ".join(values)).strip("`. ").lower()
        if name == "files":
            paths = [path for value in values for path in _paths(value)]
            self.files += paths
            return len(re.findall(r"\w", word)) <= len(re.findall(r"\w", "".join(paths)))
        if name == "before":
            self.dependents += [TaskMention(strip_markdown(value), False) for value in values]
            return False
        if name in ("criteria", "constraints"):
            getattr(self, name).extend(_CHECKBOX.sub("", value).strip() for value in values)
            return bool(values) or not lines
        if name == "tags":
            self.tags += filter(None, (tag.strip("`# ") for tag in ",".join(values).split(",")))
            return True
        if name == "priority":
            named = [one for part in re.findall(r"\w+", word) if (one := lookup_priority(part))]
            self.priority = named[0] if named else self.priority
            if not (named or _NOTHING.match(word)):
                self.unrecognized[name] = word
            return bool(named)
        if name == "type":
            self.type = word if word in TASK_TYPES else self.type
            return word in TASK_TYPES
        self.is_done = bool(_DONE.fullmatch(word))
        if not (self.is_done or _UNDER_WAY.fullmatch(word)):
            self.unrecognized[name] = word
        return self.is_done or bool(lookup_state(word) == TODO)


def is_plan_field(text: str) -> bool:
    return bool(_FIELD.match(text.strip()))


def _runs_on(line: str, following: str) -> bool:
    return line.endswith(",") or following.lstrip()[:1].islower()


def _is_only_numbers(text: str) -> bool:
    return not re.sub(r"(?i)tasks?|steps?|phases?|and|t(?=\d)|[\d\W]", "", text)


def _values(block: MarkdownBlock) -> list[str]:
    if block.kind == "list":
        return ["\n".join([item.text, *item.extra_lines]).strip() for item in block.items]
    return [line for line in block.lines if not line.lstrip().startswith(("```", "~~~"))]


def _paths(value: str) -> list[str]:
    """The paths at the start of a line. What follows them says what to do there."""
    if _NOTHING.match(strip_markdown(value)) and not re.search(r"\w[./]\w", value):
        return []
    line = _CHECKBOX.sub("", strip_markdown(value).partition("\n")[0])
    line = re.sub(r"(`[^`]*`)|\s\([^()]*\)|\s[—–-]\s.*", lambda found: found[1] or "", line)
    found: list[str] = []
    for part in re.findall(r"(?:`[^`]*`|[^,;])+", line.replace(" and ", ", ")):
        if quoted := re.findall(r"`([^`]+)`", part):
            paths = [one for one in quoted if re.search(r"[/\\.]", one) and one[-1] != ")"]
            paths = paths or quoted[: not found]
            found += [one for one in paths if " " not in one or _ENDING.search(one)]
        else:
            bare = _FILE_VERB.sub("", part.strip()).rstrip(".")
            is_spaced_path = _ENDING.search(bare) and "/" in bare.partition(" ")[0]
            found += [bare] if " " not in bare or is_spaced_path else []
    return [path for one in found if (path := re.sub(r":L?\d[\d,\s–-]*$", "", one.strip()))]
