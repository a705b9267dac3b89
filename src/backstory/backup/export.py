"""A session as Markdown, or as one HTML file that needs nothing else."""

import difflib
import hashlib
import os
import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from datetime import datetime
from importlib.resources import files
from itertools import groupby
from pathlib import Path
from typing import NamedTuple, Protocol

import yaml

from backstory.core.errors import BadInput
from backstory.core.files import is_reserved_filename, write_atomically
from backstory.core.paths import Environment
from backstory.core.text import pluralize, shorten_line
from backstory.history.reader import Session
from backstory.tasks import log
from backstory.tasks.board import TaskGraph
from backstory.tasks.claims import ProjectClaims
from backstory.tasks.fields import Kind, labelled
from backstory.tasks.model import (
    Capture,
    Step,
    Task,
    TaskEvent,
    labelled_items,
    make_capture_view,
    make_event_view,
    make_task_view,
)

# Text that stays text in CommonMark, and in GitHub's dialect of it.


# An underscore within a word starts no emphasis, and names are full of them.
_MARKUP = re.compile(r"[\\`*\[\]<>&|~#$]|(?<![^\W_])_|_(?![^\W_])")
_OPENS_BLOCK = re.compile(r"^(\d+(?=[.)])|(?=[-+=:]))")


def escape_markdown_line(text: str) -> str:
    """On one line."""
    return _OPENS_BLOCK.sub(r"\1\\", _MARKUP.sub(r"\\\g<0>", " ".join(text.split())))


def escape_markdown_text(text: str, indent: str = "") -> str:
    """With its line breaks. `indent` goes before each line but the first, as in a list's item."""
    if re.search(r"(?m)^[ \t]+\S", text):  # Only a fence keeps indentation.
        lines = make_code_block(text).split("\n")
    else:
        paragraphs = (
            map(escape_markdown_line, one.splitlines())
            for one in re.split(r"\n\s*\n", text.strip())
        )
        lines = "\n\n".join("  \n".join(one) for one in paragraphs).split("\n")
    return "\n".join([lines[0], *(line and indent + line for line in lines[1:])])


def make_code_block(text: str, language: str = "text") -> str:
    """The fence is longer than any run of backticks in the text."""
    fence = "`" * max(3, 1 + max(map(len, re.findall("`+", text)), default=0))
    body = re.sub(r"\r\n?", "\n", text).strip("\n")
    return f"{fence}{language}\n{body}\n{fence}"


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

    source = (files("backstory.backup") / "session.html").read_text("utf-8")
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


# A task as Markdown with YAML front matter.


_ALWAYS = ("id", "project", "title", "state", "status", "priority", "type", "tags", "depends_on")
_IF_SET = (
    *(field.name for field in labelled(Kind.PROPERTY_LIST)),
    "created", "plan", "phase", "blocked_reason",
    *(field.name for field in labelled(Kind.PROPERTY)),
    "verified", "verification", "evidence", "observed", "observed_in", "not_observed",
    "changed_files", "commits",
)  # fmt: skip


def render_task_pages(graph: TaskGraph, claims: ProjectClaims) -> dict[str, str]:
    """By file name. The Log and the decisions are read once, however many tasks there are."""
    board = graph.board
    decisions, history = defaultdict(list), defaultdict(list)
    for capture in board.captures.values():
        if capture.task_id and capture.type == "decision" and capture.is_active:
            decisions[capture.task_id].append(make_capture_view(capture, board.project))
    for record in log.iter_newest_first(board):
        history[record.heading.get_property("WORK_ID")].append(make_event_view(record))
    return {
        _file_name(id): _page(make_task_view(one, graph, claims), decisions[id], history[id][::-1])
        for id, one in board.tasks.items()
    }


def _file_name(id: str) -> str:
    """An id that was typed by hand may hold anything, or differ from another only in case."""
    if re.fullmatch(r"[a-z0-9][a-z0-9_-]{0,79}", id) and not is_reserved_filename(id):
        return f"{id}.md"
    mark = hashlib.sha256(ascii(id).encode()).hexdigest()[:8]
    return f"{re.sub(r'[^a-z0-9]+', '-', id.lower())[:60].strip('-') or 'task'}-{mark}.md"


def _page(task: Task, decisions: Sequence[Capture], history: Sequence[TaskEvent]) -> str:
    fields = {name: getattr(task, name) for name in _ALWAYS}
    fields |= {name: one for name in _IF_SET if (one := getattr(task, name)) not in (None, "", [])}
    if task.created:
        fields["created"] = task.created.isoformat(timespec="seconds")
    front = yaml.dump(fields, Dumper=_Dumper, sort_keys=False, allow_unicode=True, width=2**30)
    parts = [
        f"---\n{front}---",
        f"# {escape_markdown_line(task.title)}",
        escape_markdown_text(task.notes),
    ]
    for label, items in labelled_items(task, Kind.BODY_LIST).items():
        parts += _section(label, map(_item, items))
    parts += [
        *_section("Steps", map(_step, task.steps)),
        *_section("Outcome", map(_item, task.outcome)),
        *_section("Decisions", map(_decision, decisions)),
        *_section("History", map(_event, history)),
    ]
    return "\n\n".join(filter(None, parts)) + "\n"


class _Dumper(yaml.SafeDumper):
    """Keeps each value on one line, so that none can pass for the end of the front matter."""

    def choose_scalar_style(self) -> str:
        style: str = super().choose_scalar_style()
        return '"' if self.analysis and self.analysis.multiline else style


def _section(title: str, items: Iterable[str]) -> Iterator[str]:
    if listed := "\n".join(items):
        yield f"## {title}\n\n{listed}"


def _item(text: str) -> str:
    return f"- {escape_markdown_text(text, '  ')}"


def _with_details(line: str, *details: str) -> str:
    return "\n\n  ".join(
        [f"- {line}", *(escape_markdown_text(one, "  ") for one in details if one.strip())]
    )


def _step(step: Step) -> str:
    box = "[x]" if step.state == "DONE" else "[ ]"
    state = "" if step.state in ("TODO", "DONE") else f" ({escape_markdown_line(step.state)})"
    return _with_details(
        f"{box} {escape_markdown_line(step.title)}{state}",
        step.notes,
        step.blocked_reason and f"Blocked: {step.blocked_reason}",
        step.verification and f"Verification: {step.verification}",
    )


def _decision(decision: Capture) -> str:
    about = [
        f"{decision.created:%Y-%m-%d}" if decision.created else "",
        decision.author,
        decision.superseded_by and f"superseded by {decision.superseded_by}",
    ]
    said = ", ".join(filter(None, about))
    return _with_details(
        escape_markdown_line(decision.title + (said and f" ({said})")), decision.body
    )


def _event(event: TaskEvent) -> str:
    time = f"{event.time:%Y-%m-%d %H:%M}" if event.time else ""
    parts = filter(None, (time, event.event, event.subject, event.session))
    return _with_details(escape_markdown_line(" · ".join(parts)), event.detail)


# The files that an export writes for the user.


def check_output_path(path: Path, environment: Environment, *, force: bool) -> None:
    if path.resolve().is_relative_to(environment.data_dir.resolve()):
        raise BadInput(f"{path} is inside Backstory's own store. Choose another place.")
    if path.exists() and not path.is_file():
        raise BadInput(f"{path} is not a file. Give the name of a file to write.")
    if os.path.lexists(path) and not force:
        raise BadInput(f"{path} exists. Pass --force to replace it.")


def write_export_files(pages: dict[Path, str], environment: Environment, *, force: bool) -> None:
    """None is written if one is in the way. One that already has its text is left alone."""
    contents = {path: text.encode(errors="replace") for path, text in pages.items()}
    due = {
        path: content
        for path, content in contents.items()
        if not (path.is_file() and path.read_bytes() == content)
    }
    for path in due:
        check_output_path(path, environment, force=force)
    for path, content in due.items():
        write_atomically(path, content, durable=path.exists())
