"""Find the lines of a repository's instructions that tell agents to run a command that fails."""

import re
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from backstory.core.files import decode_lossy
from backstory.core.text import shorten_line, strip_control_chars
from backstory.lessons.mistakes.matching import has_failing_form
from backstory.lessons.model import Lesson

_FILE_NAMES = ("agents.md", "claude.md", "claude.local.md")
_MAX_FILE_BYTES = 1_000_000
_MAX_LINE_CHARS = 2_000
_WARNING = r"(?i)\b(?:never|not|don't|avoid|instead of|rather than)\b[^`.;]{0,30}$"


class InstructionLine(NamedTuple):
    """A line of AGENTS.md or CLAUDE.md."""

    file: str
    """Relative to the project's root."""
    number: int
    line: str


def find_instruction_lines(lesson: Lesson, root: Path) -> list[InstructionLine]:
    """Return the lines that give the form of command which a lesson replaces with another."""
    if not lesson.detail.get("is_change"):
        return []
    return [
        InstructionLine(file, number, shorten_line(strip_control_chars(line), 200))
        for file, text in _read_instructions(root)
        for number, line, code in _find_code(text)
        if any(has_failing_form(lesson, command) for command in code)
    ]


def _read_instructions(root: Path) -> Iterator[tuple[str, str]]:
    """Yield the name and the text of each file of instructions, once if several are links to it."""
    seen = set()
    for path in sorted(root.glob("*.[mM][dD]")) + sorted(root.glob(".claude/*.[mM][dD]")):
        with suppress(OSError, RuntimeError):
            target = path.resolve()
            is_inside = target.is_relative_to(root.resolve()) and target.is_file()
            if path.name.lower() in _FILE_NAMES and is_inside and target not in seen:
                seen.add(target)
                with target.open("rb") as file:
                    content = file.read(_MAX_FILE_BYTES)
                yield path.relative_to(root).as_posix(), decode_lossy(content)


def _find_code(text: str) -> Iterator[tuple[int, str, list[str]]]:
    """Yield each line of Markdown with its number and its code, less what it warns against."""
    is_fenced = False
    for number, whole_line in enumerate(text.split("\n"), 1):
        line = whole_line[:_MAX_LINE_CHARS]
        if line.lstrip().startswith(("```", "~~~")):
            is_fenced = not is_fenced
        elif is_fenced or (line.startswith(("    ", "\t")) and "`" not in line):
            yield number, line, [line.strip().removeprefix("$ ")]
        else:
            spans = re.finditer(r"`([^`]+)`", line)
            code = [
                span[1] for span in spans if not re.search(_WARNING, line[: span.start()][-50:])
            ]
            yield number, line, code
