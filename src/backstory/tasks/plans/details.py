"""Read the text under one task of a plan into labelled fields, such as `Files:`, and notes.

No words are lost: a line stays in the notes unless a field or a dependency says all that it says.
"""

import re
from collections.abc import Container, Iterable, Sequence
from dataclasses import dataclass, field
from itertools import pairwise, zip_longest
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
    r"|prerequisites?|depend[eê]ncias|depende de|dépendances|依[赖賴存]",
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
_DEPENDENCY_SENTENCE = re.compile(
    r"(?i)(?:^[*_(]*(?:(depends on|blocked by)|requires|needs|after)"
    r"|(?:[.;] |\bthis (?:task |step )?)(?:depends on|blocked by|requires))"
    r" (.+?)(?:\. |\.?$)"
)
_DEPENDENCY_WORDS = re.compile(r"(?i)depends on|blocked by|requires|needs|after")
# After these labels, a word that names no task is a mistake. After others it may name a library.
_STRICT_LABEL = re.compile(r"(?i)depends|blocked")
_NOTHING = re.compile(
    r"(?i)(?:none|nothing|n/?a|no(?: dependencies| deps)?|ninguna|nenhuma|aucune|[无無]|なし)\b"
    r"|[—–\s()\[\]-]*$"
)
_CHECKBOX = re.compile(r"^\[[ xX]\]\s*")
_DONE_STATUS = re.compile(r"(?:\[x\]|✅|\W*(?:done|completed?))(?:\W*(?:done|completed?))?[\W\d]*")
_OPEN_STATUS = re.compile(
    r"\W*(?:not (?:yet )?started|to[ _-]?do|pending|open|new|ready|planned|backlog|next|active"
    r"|started|doing|wip|in[ _-]progress)?\W*"
)
_FILE_EXTENSION = re.compile(r"\.\w+$")
_FILE_VERB = re.compile(r"(?i)^(?:create|modify|update|edit|new|delete|remove|add|tests?):? +")


@dataclass(eq=False)
class TaskMention:
    """Words that may name other tasks."""

    text: str
    must_resolve: bool
    """Whether words that name no task are reported, as an error or a warning, or passed over."""


_Remainder = list[TaskMention]
"""The part of some text that no field holds. The text is redundant once these are all resolved."""
_PROSE = [TaskMention("", must_resolve=False)]
"""A remainder that never resolves, so that its text always stays in the notes."""


class _NoteLine(NamedTuple):
    """A line that goes into the notes, unless its whole remainder becomes dependencies."""

    text: str
    remainder: _Remainder = _PROSE


@dataclass
class PlanTaskDetails:
    """The fields and notes of one task, filled in by `read_blocks` and `read_section`."""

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
    """Whether a field was read that only a task would have."""
    is_independent: bool = False
    """Whether it says that it depends on nothing."""
    unrecognized: dict[str, str] = field(default_factory=dict)
    """The plan's words for the status and the priority, if the board cannot show them."""
    _paragraphs: list[list[_NoteLine]] = field(default_factory=list)

    def build_notes(self, resolved: Container[TaskMention] = ()) -> str:
        """Return the notes, without the lines that say no more than the `resolved` mentions."""
        paragraphs = []
        for lines in self._paragraphs:
            texts = [
                line.text
                for line in lines
                if any(mention not in resolved for mention in line.remainder)
            ]
            paragraphs.append("\n".join(texts).strip("\n"))
        return "\n\n".join(filter(None, paragraphs))

    def read_blocks(self, blocks: Sequence[MarkdownBlock]) -> "PlanTaskDetails":
        """Add the fields and notes that the blocks hold, and return self."""
        consumed_list = None
        for block, following in zip_longest(blocks, blocks[1:]):
            if block is consumed_list:
                continue
            if block.kind == "list":
                self._read_list(block)
            elif block.kind == "text":
                following_list = following if following and following.kind == "list" else None
                consumed_list = self._read_paragraph(block, following_list)
            else:
                self._add_paragraph(map(_NoteLine, block.lines))
        return self

    def add_note(self, text: str) -> None:
        """Add a paragraph to the notes as it is, without looking for fields in it."""
        self._add_paragraph([_NoteLine(text)])

    def read_section(self, section: MarkdownSection) -> None:
        """Add a subsection of the task, as a field if its title is a label and else as notes."""
        remainder = _PROSE
        if label := _FIELD.fullmatch(strip_markdown(section.title)):
            lines = [line for block in section.blocks for line in block.lines]
            values = [value for block in section.blocks for value in _list_values(block)]
            remainder = self._read_field(label, values, lines)
        if remainder:
            start = len(self._paragraphs)
            self._add_paragraph([_NoteLine(f"{'#' * min(section.level, 6)} {section.title}")])
            self.read_blocks(section.blocks)
            # The section stays in the notes, or leaves them, as a whole.
            self._paragraphs[start:] = [
                [_NoteLine(line.text, remainder) for line in paragraph]
                for paragraph in self._paragraphs[start:]
            ]
        for child in section.children:
            self.read_section(child)

    def _add_paragraph(self, lines: Iterable[_NoteLine]) -> None:
        """Add a paragraph to the notes, without the lines that fields already hold in full."""
        self._paragraphs.append([line for line in lines if line.remainder])

    def _read_paragraph(
        self, block: MarkdownBlock, following_list: MarkdownBlock | None
    ) -> MarkdownBlock | None:
        """Read a paragraph's fields and notes.

        If it is only a label, read the following list as its values, and return that list.
        """
        first, *others = block.lines
        if label := _match_bare_label(first.strip()):
            value_list = None if others else following_list
            if value_list:
                values = _list_values(value_list)
                lines = [*block.lines, *value_list.lines]
            else:
                values = [" ".join(map(str.strip, others))]
                lines = block.lines
            remainder = self._read_field(label, values, lines)
            self._add_paragraph(_NoteLine(line, remainder) for line in lines)
            return value_list
        note_lines = []
        for line, following in pairwise([*block.lines, ""]):
            remainder = self._read_line(line.strip())
            sentence_continues = line.endswith(",") or following.lstrip()[:1].islower()
            if remainder and sentence_continues:
                remainder = _PROSE
            note_lines.append(_NoteLine(line, remainder))
        self._add_paragraph(note_lines)
        return None

    def _read_list(self, block: MarkdownBlock) -> None:
        """Read the fields in a list's items, and add the other items to the notes."""
        starts = [*(item.line - block.line for item in block.items), len(block.lines)]
        note_lines = []
        for item, (start, end) in zip(block.items, pairwise(starts), strict=True):
            note_lines += self._read_item(item, block.lines[start:end])
        self._add_paragraph(note_lines)

    def _read_item(self, item: MarkdownItem, lines: list[str]) -> list[_NoteLine]:
        """Read the fields in a list item, and return its lines for the notes."""
        if label := _match_bare_label(item.text):
            values = [value for block in parse_item_blocks(item) for value in _list_values(block)]
            remainder = self._read_field(label, values, lines)
        else:
            remainder = self._read_line(item.text)
            if not remainder:
                return [_NoteLine(line) for line in item.extra_lines]
            if item.extra_lines:  # They would make no sense without the first line.
                remainder = _PROSE
        return [_NoteLine(line, remainder) for line in lines]

    def _read_line(self, line: str) -> _Remainder:
        """Read the fields and dependency sentences in one line, and return what is left over."""
        line = collapse_repeats(line)
        parts = _BETWEEN_FIELDS.split(line) if ":" in line else [line]
        remainder: _Remainder = []
        for part in parts:
            if label := _FIELD.match(part):
                value = part[label.end() :]
                is_italic = part[0] in "*_" and label[0].count(part[0]) == 1
                remainder += self._read_field(label, [value.rstrip("*_") if is_italic else value])
            else:
                remainder += self._read_dependency_sentences(part)
        return remainder

    def _read_dependency_sentences(self, text: str) -> _Remainder:
        """Add a dependency for each sentence like "Depends on task 1", and return what is left."""
        if not _DEPENDENCY_WORDS.search(text):
            return _PROSE
        sentences = list(_DEPENDENCY_SENTENCE.finditer(text))
        mentions = [
            TaskMention(sentence[2].rstrip("*_)"), must_resolve=bool(sentence[1]))
            for sentence in sentences
        ]
        self.depends_on += mentions
        is_whole_text = sentences and sentences[0][0] == text and text.lstrip("*_(")[0].isupper()
        return mentions if is_whole_text else _PROSE

    def _read_field(
        self, label: re.Match[str], values: list[str], lines: Sequence[str] = ()
    ) -> _Remainder:
        """Store the values of a labelled field, and return what they say beyond that."""
        name = next(name for name in _LABELS if label[name])
        values = [value for value in values if value.strip()]
        self.has_task_fields |= name in ("files", "after", "criteria")
        if name != "after":
            return [] if self._store_field(name, values, lines) else _PROSE
        texts = [text for text in map(strip_markdown, values) if not _NOTHING.match(text)]
        self.is_independent = not texts
        must_resolve = bool(_STRICT_LABEL.match(label[name]))
        mentions = [TaskMention(text, must_resolve) for text in texts]
        self.depends_on += mentions
        if all(map(_is_only_task_numbers, texts)):
            return []
        # A value such as "None of the billing work" is no mention, but still says something.
        return mentions if len(texts) == len(values) else _PROSE

    def _store_field(self, name: str, values: list[str], lines: Sequence[str]) -> bool:
        """Store a field other than `after`, and return whether it holds all that its text says."""
        text = strip_markdown(" ".join(values)).strip("`. ").lower()
        if name == "files":
            paths = [path for value in values for path in extract_paths(value)]
            self.files += paths
            return len(re.findall(r"\w", text)) <= len(re.findall(r"\w", "".join(paths)))
        if name == "before":
            self.dependents += [
                TaskMention(strip_markdown(value), must_resolve=False) for value in values
            ]
            return False
        if name in ("criteria", "constraints"):
            getattr(self, name).extend(_CHECKBOX.sub("", value).strip() for value in values)
            return bool(values) or not lines
        if name == "tags":
            self.tags += filter(None, (tag.strip("`# ") for tag in ",".join(values).split(",")))
            return True
        if name == "priority":
            priority = next(filter(None, map(lookup_priority, re.findall(r"\w+", text))), None)
            if priority:
                self.priority = priority
            elif not _NOTHING.match(text):
                self.unrecognized[name] = text
            return bool(priority)
        if name == "type":
            if text in TASK_TYPES:
                self.type = text
            return text in TASK_TYPES
        self.is_done = bool(_DONE_STATUS.fullmatch(text))
        if not (self.is_done or _OPEN_STATUS.fullmatch(text)):
            self.unrecognized[name] = text
        return self.is_done or lookup_state(text) == TODO


def is_plan_field(text: str) -> bool:
    """Return whether the text starts with a field's label, such as `Files:`."""
    return bool(_FIELD.match(text.strip()))


def _match_bare_label(text: str) -> re.Match[str] | None:
    """Match a field's label only if no value follows it."""
    label = _FIELD.match(text)
    return label if label and label.end() == len(text) else None


def _is_only_task_numbers(text: str) -> bool:
    """Return whether the text says no more than something like "Tasks 1 and 3"."""
    return not re.sub(r"(?i)tasks?|steps?|phases?|and|t(?=\d)|[\d\W]", "", text)


def _list_values(block: MarkdownBlock) -> list[str]:
    """Return a block as a field's values: a list's items, or else its lines without code fences."""
    if block.kind == "list":
        return ["\n".join([item.text, *item.extra_lines]).strip() for item in block.items]
    return [line for line in block.lines if not line.lstrip().startswith(("```", "~~~"))]


def extract_paths(value: str) -> list[str]:
    """Return the file paths in a value's first line, without line numbers or comments on them."""
    text = strip_markdown(value)
    if _NOTHING.match(text) and not re.search(r"\w[./]\w", value):
        return []
    line = _CHECKBOX.sub("", text.partition("\n")[0])
    # Outside backticks, words in brackets or after a dash say what to do in the file.
    line = re.sub(r"(`[^`]*`)|\s\([^()]*\)|\s[—–-]\s.*", lambda match: match[1] or "", line)
    paths: list[str] = []
    for part in re.findall(r"(?:`[^`]*`|[^,;])+", line.replace(" and ", ", ")):
        if quoted := re.findall(r"`([^`]+)`", part):
            names = [name for name in quoted if re.search(r"[/\\.]", name) and name[-1] != ")"]
            if not names and not paths:  # The first name is a file even if it is like `Makefile`.
                names = quoted[:1]
            paths += [name for name in names if " " not in name or _FILE_EXTENSION.search(name)]
        else:
            name = _FILE_VERB.sub("", part.strip()).rstrip(".")
            is_path_with_spaces = _FILE_EXTENSION.search(name) and "/" in name.partition(" ")[0]
            if " " not in name or is_path_with_spaces:
                paths.append(name)
    paths = [re.sub(r":L?\d[\d,\s–-]*$", "", path.strip()) for path in paths]
    return [path for path in paths if path]
