"""How things look. Colour and wrapping are for terminals; a pipe gets plain lines."""

import sys
from collections.abc import Sequence
from datetime import datetime
from pathlib import Path

import click

from backstory.core.text import format_turn_ref

_WIDTH_AT_MOST = 110
_LINES_SHOWN = 20


def dim(text: str) -> str:
    return text and click.style(text, dim=True)


def bold(text: str) -> str:
    return click.style(text, bold=True)


def format_time(moment: datetime) -> str:
    return f"{moment.astimezone():%Y-%m-%d %H:%M}"


def format_size(count: int) -> str:
    return f"{count / 1e6:,.1f} MB" if count >= 100_000 else f"{count / 1e3:,.0f} kB"


def abbreviate_home(path: Path | str, home: Path) -> str:
    path = Path(path)
    return f"~/{path.relative_to(home).as_posix()}" if path.is_relative_to(home) else str(path)


def highlight_spans(text: str, spans: Sequence[tuple[int, int]]) -> str:
    pieces, done = [], 0
    for start, end in spans:
        pieces += [text[done:start], click.style(text[start:end], fg="yellow", bold=True)]
        done = end
    return "".join(pieces) + text[done:]


def wrap_and_indent(text: str, indent: str) -> str:
    """One paragraph, wrapped at its words if a person is looking."""
    if not sys.stdout.isatty():
        return indent + text
    import shutil

    width = min(shutil.get_terminal_size().columns, _WIDTH_AT_MOST) - len(indent)
    lines, used = [""], 0
    for word in text.split(" "):
        length = len(click.unstyle(word))
        if used and used + length >= width:
            lines, used = [*lines, ""], 0
        lines[-1] += f" {word}" if used else word
        used += length + 1
    return "\n".join(indent + line for line in lines)


def with_heading(heading: str, lines: Sequence[str]) -> list[str]:
    """Nothing, if there are no lines."""
    return [bold(heading), *lines] if lines else []


def truncated_section(heading: str, lines: Sequence[str]) -> list[str]:
    """`headed`, for a list that may be long."""
    return with_heading(
        heading, [*lines[:_LINES_SHOWN], *format_overflow_lines(len(lines) - _LINES_SHOWN)]
    )


def format_overflow_lines(rest: int) -> list[str]:
    """The last line of a list, if any were left out."""
    return [f"  … and {rest:,} more"] * (rest > 0)


def format_table(rows: Sequence[Sequence[str]]) -> str:
    widths = [max(len(cell) for cell in column) for column in zip(*rows, strict=True)]
    lines = ["  ".join(map(str.ljust, row, widths)).rstrip() for row in rows]
    return "\n".join([dim(lines[0]), *lines[1:]])


def format_show_command(session: str, turn: int) -> str:
    return f"backstory show {format_turn_ref(session, turn)}" if session else ""
