"""Collect the statements about order from all over a Spec Kit file.

How far a line is believed depends on where it is. Only under a heading such as "Dependencies" is
every line about order, so that one which is not understood is reported.
"""

import re
from collections.abc import Iterator, Sequence
from functools import cache
from typing import NamedTuple

from backstory.tasks.plans.formats.speckit.diagrams import read_drawing, read_mermaid
from backstory.tasks.plans.formats.speckit.phases import Named, NameFinder, Phase
from backstory.tasks.plans.formats.speckit.statements import (
    FREEING,
    Relation,
    Statement,
    find_subject,
    has_word_of_order,
    read_statements,
)
from backstory.tasks.plans.markdown import (
    MarkdownBlock,
    MarkdownSection,
    parse_table_rows,
    strip_markdown,
)
from backstory.tasks.plans.model import PlannedTask
from backstory.tasks.plans.vocabulary import is_order_title

_ADVICE = re.compile(
    r"(?i)strateg|example|parallel|recommend|suggest|\bmvp\b|[并並平][行列]|병렬|策略|戦略|전략"
)
_ABOUT_ONE_PHASE = re.compile(r"(?i)within|inside|each|[内內]")
_DEPENDENCY_LABEL = re.compile(r"(?i)\W*(?:depend|prerequisite|requires|blocked by|依[赖賴存])")
_TEST_LABEL = re.compile(r"(?i)\W*(?:independent test|test criteri|acceptance)")
_STATED = (Relation.WAITS, Relation.ARROW)
_BULLET = re.compile(r"\s*(?:[-*+]|\d+[.)]) ")


class OrderLine(NamedTuple):
    """A line of the file, with what it says about order."""

    number: int
    statements: list[Statement]


def read_order_lines(
    root: MarkdownSection,
    left_out: Sequence[MarkdownSection],
    phases: Sequence[Phase],
    texts: dict[PlannedTask, str],
) -> list[OrderLine]:
    """Return the lines that say anything about order. `texts` has each task's own line."""
    reader = _Reader(phases, left_out)
    lines = list(reader.read_section(root, Named(), is_order=False, is_advice=False))
    for phase in phases:
        for task in phase.tasks:
            lines.append(OrderLine(task.line, list(reader.read_task(task, texts[task]))))
    return [line for line in lines if line.statements]


class _Reader:
    """Reads the sections and the tasks of one file."""

    def __init__(self, phases: Sequence[Phase], left_out: Sequence[MarkdownSection]) -> None:
        self._finder = NameFinder(phases)
        self._left_out = set(left_out)
        self._task_lines = {task.line for phase in phases for task in phase.tasks}
        self._phases_by_line = {phase.group.line: phase for phase in phases if phase.group}

    def read_task(self, task: PlannedTask, text: str) -> Iterator[Statement]:
        """Yield what a task says of other tasks. It follows any that it merely mentions."""
        subject = Named(tasks=[task])
        mentioned = self._finder.find_tasks(text)
        if not (mentioned or re.search(r"US\d|(?:Phase|Story) \d", text)):
            return
        for statement in read_statements(f"this {text.replace(':', ' ')}", subject, self._finder):
            is_vague = statement.subject.is_vague or statement.others.is_vague
            if statement.relation in FREEING:
                mentioned = [other for other in mentioned if other not in statement.others.tasks]
            elif statement.relation in _STATED and statement.subject is subject:
                yield from [] if is_vague else [statement]
        if earlier := [other for other in mentioned if other.line < task.line]:
            yield Statement(Relation.UNCLEAR, subject, Named(tasks=earlier))

    def read_section(
        self, section: MarkdownSection, subject: Named, *, is_order: bool, is_advice: bool
    ) -> Iterator[OrderLine]:
        """Yield the lines of a section that is no task, and of the sections below it."""
        title = strip_markdown(section.title)
        if section.line in self._task_lines:
            return
        if phase := self._phases_by_line.get(section.line):
            subject = Named([phase])
            remarks = " ".join(re.findall(r"\([^()]*\)", title))
            yield OrderLine(section.line, self._read_aside(remarks, subject))
        elif is_order or is_advice or section in self._left_out:
            is_advice = bool(_ADVICE.search(title)) or (is_advice and not is_order_title(title))
            is_advice &= not (is_order_title(title) and re.search("(?i)depend|依", title))
            is_order = (is_order or is_order_title(title)) and not is_advice
            named = find_subject(title, self._finder)
            subject = subject if named.is_vague else named
        for number, text, about in self._iter_lines(section, subject, is_order=is_order):
            if text is None:
                statements = [Statement(Relation.UNCLEAR, Named(), Named())]
            elif is_order:
                statements = self._read_order_line(text, about, title)
            else:
                statements = self._read_aside(text, about)
            if is_advice:
                statements = [s for s in statements if s.relation in FREEING and s.others]
            yield OrderLine(number, statements)
        for child in section.children:
            yield from self.read_section(child, subject, is_order=is_order, is_advice=is_advice)

    def _read_order_line(self, text: str, subject: Named, title: str) -> list[Statement]:
        """Read a line that is about order, so that a word of order in it has to be understood."""
        statements = list(read_statements(text, subject, self._finder))
        if any(s.relation is not Relation.UNCLEAR and s.subject.phases for s in statements):
            # Beside a dependency that is named, "needs the form" only gives the reason.
            kept = [s for s in statements if s.relation is not Relation.UNCLEAR or s.others]
            if "independently" not in text.lower():
                return kept
            # With the template's "but independently testable", a mention is only reported.
            return [
                s._replace(subject=Named()) if s.relation is Relation.UNCLEAR else s for s in kept
            ]
        is_general = _ABOUT_ONE_PHASE.search(title) or "[P]" in text or text.endswith(":")
        is_nameless = not (statements or subject or self._finder.find(text))
        if is_nameless and not is_general and has_word_of_order(text):
            return [Statement(Relation.UNCLEAR, Named(), Named())]
        return statements

    def _read_aside(self, text: str, subject: Named) -> list[Statement]:
        """Read a line that may be about anything. Unless labelled, it only adds to the order."""
        if _TEST_LABEL.match(text) or not has_word_of_order(text):
            return []
        statements = list(read_statements(text, subject, self._finder))
        if _DEPENDENCY_LABEL.match(text):
            return statements if subject else []
        return [
            s._replace(relation=Relation.FOLLOWS) if s.relation in _STATED else s
            for s in statements
            if (s.relation in FREEING and s.others)
            or (s.relation in _STATED and not s.others.is_vague and "→" not in text)
        ]

    def _iter_lines(
        self, section: MarkdownSection, subject: Named, *, is_order: bool
    ) -> Iterator[tuple[int, str | None, Named]]:
        """Yield each line's number, its text and what the lines around it say that it is about.

        The text is None for a row of a drawing that cannot be followed.
        """
        introduced = subject
        for block in section.blocks:
            if block.kind == "code" and is_order:
                yield from ((block.line + i, text, subject) for i, text in self._read_code(block))
            elif block.kind == "table":
                rows = enumerate(_table_to_sentences(block), block.line + 2)
                yield from ((n, text, subject) for n, text in rows if n not in self._task_lines)
            else:
                parents = [(-1, introduced if block.kind == "list" else subject)]
                for number, indent, text in _join_wrapped_lines(block, self._task_lines):
                    while parents[-1][0] >= indent:
                        parents.pop()
                    yield number, text, parents[-1][1]
                    named = find_subject(text, self._finder) if is_order else Named()
                    parents.append((indent, named or parents[-1][1]))
                introduced = parents[-1][1] if block.kind == "text" else subject

    def _read_code(self, block: MarkdownBlock) -> list[tuple[int, str | None]]:
        """Return the lines of a diagram, by their index in its block."""
        rows = [re.sub(r"^\s*(?:```|~~~).*", "", row) for row in block.lines]
        if "mermaid" in block.lines[0]:
            return list(read_mermaid(rows))
        lines, unclear = read_drawing(rows, cache(lambda text: bool(self._finder.find(text))))
        return [*lines, *((index, None) for index in unclear)]


def _join_wrapped_lines(block: MarkdownBlock, task_lines: set[int]) -> list[tuple[int, int, str]]:
    """Return the number, the indent and the plain text of each item or sentence that is no task."""
    lines: list[tuple[int, int, str]] = []
    task_indent = None
    for number, line in enumerate(block.lines, block.line):
        indent = len(line) - len(line.lstrip())
        if number in task_lines:
            task_indent = indent
        if number in task_lines or not line or (task_indent is not None and indent > task_indent):
            continue
        task_indent = None
        bullet = _BULLET.match(line)
        text = strip_markdown(line[bullet.end() :] if bullet else line).replace("`", "")
        is_continued = indent if block.kind == "list" else text[:1].islower()
        if lines and is_continued and not bullet and len(lines[-1][2]) < 1_000:
            lines[-1] = (*lines[-1][:2], f"{lines[-1][2]} {text}")
        else:
            lines.append((number, indent, text))
    return lines


def _table_to_sentences(table: MarkdownBlock) -> Iterator[str]:
    """Yield each row as "US2: Depends on US1; Blocks US3", by the words in the table's header."""
    header, *rows = ([*map(strip_markdown, row)] for row in parse_table_rows(table))
    for row in rows:
        # Under "Phase", a bare number is a phase.
        cells = [f"{header[0]} {cell}" if cell[:1].isdigit() else cell for cell in row]
        clauses = [
            f"{name} {cell if cell.strip('—–- ') else 'none'}"
            for name, cell in zip(header[1:], cells[1:], strict=False)
            if has_word_of_order(name) and not re.search(r"(?i)parallel(?!.* with)", name)
        ]
        yield f"{cells[0].replace(':', '')}: {'; '.join(clauses or row[1:])}"
