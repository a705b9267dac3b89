"""A session as Markdown, or as one HTML file that needs nothing else."""

import difflib
from collections.abc import Iterator, Sequence
from datetime import datetime
from importlib.resources import files
from itertools import groupby
from typing import NamedTuple, Protocol

from backstory.base.text import pluralize, shorten_line
from backstory.history.sessions import Session
from backstory.transfer.pages.markdown import escape_markdown_line, make_code_block

_SPEAKERS = {"user": "You", "assistant": "Agent", "task": "Task"}
_VERBS = {"command": "Ran", "read": "Read", "edit": "Edited"}
_SUMMARY_AT_MOST = 140
# Comparing takes quadratic time on lines that repeat.
_LINE_PAIRS_AT_MOST = 250_000


class ExportedMessage(Protocol):
    @property
    def role(self) -> str: ...
    @property
    def text(self) -> str: ...
    @property
    def time(self) -> datetime: ...
    @property
    def turn(self) -> int: ...
    @property
    def tool(self) -> str: ...
    @property
    def output(self) -> str: ...
    @property
    def replaced(self) -> str: ...
    @property
    def exit_code(self) -> int | None: ...
    @property
    def failed(self) -> bool: ...
    @property
    def subagent(self) -> str: ...


class _Part(NamedTuple):
    role: str
    label: str
    subagent: str
    text: str
    summary: str = ""
    """Only a call has one."""
    failure: str = ""
    output: str = ""
    diff: Sequence[str] = ()


class _Turn(NamedTuple):
    number: int
    time: str
    parts: list[_Part]


def session_to_markdown(
    session: Session, messages: Sequence[ExportedMessage], newer: Sequence[str]
) -> str:
    about = (f"- {name}: {escape_markdown_line(value)}" for name, value in _about(session, newer))
    blocks = [f"# {escape_markdown_line(session.title or session.ref)}", "\n".join(about)]
    for turn in _turns(messages, session.cwd):
        blocks.append(f"## Turn {turn.number} · {turn.time}")
        for part in turn.parts:
            is_file = part.role in ("read", "edit")
            notes = [
                part.text * is_file,
                part.failure,
                part.subagent and f"subagent {part.subagent}",
            ]
            said = escape_markdown_line(" · ".join(filter(None, notes)))
            blocks.append(f"**{escape_markdown_line(part.label)}** {said}".rstrip())
            if part.text and not is_file:
                blocks.append(
                    make_code_block(part.text, "sh" if part.role == "command" else "text")
                )
            if part.output:
                blocks.append(make_code_block(part.output))
            if part.diff:
                blocks.append(make_code_block("\n".join(part.diff), "diff"))
    return "\n\n".join(blocks) + "\n"


def session_to_html(
    session: Session, messages: Sequence[ExportedMessage], newer: Sequence[str]
) -> str:
    import jinja2

    source = (files("backstory.transfer.pages") / "session.html").read_text("utf-8")
    engine = jinja2.Environment(
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        keep_trailing_newline=True,
    )
    return engine.from_string(source).render(
        title=session.title or session.ref,
        about=_about(session, newer),
        turns=_turns(messages, session.cwd),
    )


def _about(session: Session, newer: Sequence[str]) -> list[tuple[str, str]]:
    fields = [
        ("Session", session.ref),
        ("Project", session.project),
        ("Branch", session.branch),
        ("Time", f"{_when(session.started)} to {_when(session.ended)}"),
        ("Length", pluralize(session.prompts, "prompt")),
        ("Forked from", session.forked_from),
        *(("Superseded by", one) for one in newer),
    ]
    return [field for field in fields if field[1]]


def _when(time: datetime) -> str:
    return f"{time.astimezone():%Y-%m-%d %H:%M %Z}"


def _turns(messages: Sequence[ExportedMessage], cwd: str) -> Iterator[_Turn]:
    for number, group in groupby(messages, key=lambda one: one.turn):
        within = list(group)
        yield _Turn(number, _when(within[0].time), [_part(one, cwd) for one in within])


def _part(message: ExportedMessage, cwd: str) -> _Part:
    role, text = message.role, message.text
    if role in _SPEAKERS:
        return _Part(role, _SPEAKERS[role], message.subagent, text)
    if cwd and role in ("read", "edit"):
        text = text.removeprefix(f"{cwd}/")
    failure = f"exit {message.exit_code}" if message.exit_code else "failed"
    return _Part(
        role,
        _VERBS.get(role) or message.tool or "Tool",
        message.subagent,
        text,
        summary=shorten_line(text, _SUMMARY_AT_MOST),
        failure=failure * message.failed,
        output="" if role == "edit" else message.output.rstrip(),
        diff=list(_diff(message.replaced, message.output)) if role == "edit" else (),
    )


def _diff(old: str, new: str) -> Iterator[str]:
    """With every line of both."""
    before, after = old.splitlines(), new.splitlines()
    spans: Sequence[tuple[str, int, int, int, int]] = [("replace", 0, len(before), 0, len(after))]
    if len(before) * len(after) <= _LINE_PAIRS_AT_MOST:
        spans = difflib.SequenceMatcher(None, before, after).get_opcodes()
    for change, start, end, new_start, new_end in spans:
        yield from ((" " if change == "equal" else "-") + line for line in before[start:end])
        if change != "equal":
            yield from (f"+{line}" for line in after[new_start:new_end])
