"""Shared text formatting. Colour and wrapping are for terminals; a pipe gets plain lines."""

import sys
from collections.abc import Sequence
from datetime import datetime
from pathlib import Path

import click

from backstory.core.text import format_turn_ref
from backstory.core.time import to_local

_MAX_WIDTH = 110  # columns
_MAX_SECTION_LINES = 20


def dim(text: str) -> str:
    """Style `text` as faint. Empty text stays empty, with no escape codes."""
    return click.style(text, dim=True) if text else text


def bold(text: str) -> str:
    """Wrap text in the terminal's codes for bold."""
    return click.style(text, bold=True)


def join_details(*details: str | None) -> str:
    """Join the non-empty details with middle dots."""
    return " · ".join(filter(None, details))


def format_time(moment: datetime) -> str:
    """Format a moment in local time, as `2026-03-31 14:05`."""
    return f"{to_local(moment):%Y-%m-%d %H:%M}"


def format_date(moment: datetime) -> str:
    """Format a time as its day in the local zone, YYYY-MM-DD."""
    return f"{to_local(moment):%Y-%m-%d}"


def format_size(size: int) -> str:
    """Format a number of bytes in kB or MB."""
    return f"{size / 1e6:,.1f} MB" if size >= 100_000 else f"{size / 1e3:,.0f} kB"


def abbreviate_home(path: Path | str, home: Path) -> str:
    """Return `path` with `~` in place of the home folder."""
    path = Path(path)
    return f"~/{path.relative_to(home).as_posix()}" if path.is_relative_to(home) else str(path)


def highlight_spans(text: str, spans: Sequence[tuple[int, int]]) -> str:
    """Colour each `(start, end)` span of `text`. The spans must be in order."""
    pieces = []
    position = 0
    for start, end in spans:
        pieces += [text[position:start], click.style(text[start:end], fg="yellow", bold=True)]
        position = end
    return "".join(pieces) + text[position:]


def wrap_and_indent(text: str, indent: str) -> str:
    """Indent a paragraph, and wrap it between words if stdout is a terminal."""
    if not sys.stdout.isatty():
        return indent + text
    import shutil

    width = min(shutil.get_terminal_size().columns, _MAX_WIDTH) - len(indent)
    lines = [""]
    column = 0
    for word in text.split(" "):
        length = len(click.unstyle(word))
        if column and column + length >= width:
            lines.append("")
            column = 0
        lines[-1] += f" {word}" if column else word
        column += length + 1
    return "\n".join(indent + line for line in lines)


def with_heading(heading: str, lines: Sequence[str]) -> list[str]:
    """Return the lines under a bold heading, or nothing if there are no lines."""
    return [bold(heading), *lines] if lines else []


def truncated_section(heading: str, lines: Sequence[str]) -> list[str]:
    """Return the first lines of a long list under a heading, with a count of the rest."""
    overflow = format_overflow_lines(len(lines) - _MAX_SECTION_LINES)
    return with_heading(heading, [*lines[:_MAX_SECTION_LINES], *overflow])


def format_overflow_lines(omitted: int) -> list[str]:
    """Return the line "… and N more" that ends a list, or no line if nothing was left out."""
    return [f"  … and {omitted:,} more"] if omitted > 0 else []


def format_table(rows: Sequence[Sequence[str]]) -> str:
    """Align the rows in columns. The first row is the header."""
    widths = [max(len(cell) for cell in column) for column in zip(*rows, strict=True)]
    lines = ["  ".join(map(str.ljust, row, widths)).rstrip() for row in rows]
    return "\n".join([dim(lines[0]), *lines[1:]])


def format_show_command(session: str, turn: int) -> str:
    """Return the command that shows a session's turn, or "" if there is no session."""
    return f"backstory show {format_turn_ref(session, turn)}" if session else ""
