"""Export tasks as Markdown, and a session as Markdown or as one self-contained HTML file.

Stored text is escaped or fenced, so that it stays text in CommonMark and in GitHub's dialect of it.
"""

import difflib
import hashlib
import os
import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from datetime import datetime
from importlib.resources import files
from itertools import chain, groupby
from pathlib import Path
from typing import NamedTuple

import yaml

from backstory.agents.message import SPEECH_ROLES
from backstory.core.errors import BadInput
from backstory.core.files import is_reserved_filename, write_atomically
from backstory.core.paths import Environment
from backstory.core.text import pluralize, shorten_line
from backstory.core.time import to_local
from backstory.history.access import ShownMessage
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
    describe_dates,
    labelled_items,
    make_capture_view,
    make_event_view,
    make_task_view,
)

# An underscore within a word starts no emphasis, and names are full of them.
_MARKUP = re.compile(r"[\\`*\[\]<>&|~#$]|(?<![^\W_])_|_(?![^\W_])")
_OPENS_BLOCK = re.compile(r"^(\d+(?=[.)])|(?=[-+=:]))")

_TOOL_LABELS = {"command": "Ran", "read": "Read", "edit": "Edited"}
_FILE_ROLES = ("read", "edit")
_MAX_SUMMARY_LENGTH = 140
# Comparing takes quadratic time on lines that repeat.
_MAX_DIFF_LINE_PAIRS = 250_000

# The fields of a task's front matter. The optional ones are written only when they are set.
_REQUIRED_FIELDS = (
    "id", "project", "title", "state", "status", "priority", "type", "tags", "depends_on",
)  # fmt: skip
_OPTIONAL_FIELDS = (
    *(field.name for field in labelled(Kind.PROPERTY_LIST)),
    "created", "scheduled", "deadline", "repeats", "plan", "phase", "blocked_reason",
    *(field.name for field in labelled(Kind.PROPERTY)),
    "verified", "verification", "evidence", "observed", "observed_in", "not_observed",
    "changed_files", "commits",
)  # fmt: skip


class _Part(NamedTuple):
    """A message or tool call, prepared for display."""

    role: str
    label: str
    subagent: str
    text: str
    summary: str = ""
    """The text on one short line. Only a tool call has a summary."""
    failure: str = ""
    output: str = ""
    diff: Sequence[str] = ()


class _Turn(NamedTuple):
    """A prompt and the messages that follow it, prepared for display."""

    number: int
    time: str
    parts: Iterator[_Part]


class _SingleLineDumper(yaml.SafeDumper):
    """Keeps each YAML value on one line, so that none can pass for the end of the front matter."""

    def choose_scalar_style(self) -> str:
        """Choose double quotes for a value with line breaks, and PyYAML's own style otherwise."""
        style: str = super().choose_scalar_style()
        return '"' if self.analysis and self.analysis.multiline else style


def session_to_markdown(
    session: Session, messages: Sequence[ShownMessage], superseded_by: Sequence[str]
) -> Iterator[str]:
    """Yield a session's Markdown in pieces: a title, its details, and a section for each turn."""
    details = _list_session_details(session, superseded_by)
    yield f"# {_escape_line(session.title or session.ref)}\n\n"
    yield "".join(f"- {label}: {_escape_line(value)}\n" for label, value in details)
    for turn in _group_into_turns(messages, session.cwd):
        yield f"\n## Turn {turn.number} · {turn.time}\n"
        for part in turn.parts:
            yield "".join(f"\n{block}\n" for block in _render_part(part))


def session_to_html(
    session: Session, messages: Sequence[ShownMessage], superseded_by: Sequence[str]
) -> Iterator[str]:
    """Yield a session's HTML page in pieces, with no script and no outside asset."""
    import jinja2

    template = (files("backstory.backup") / "session.html").read_text("utf-8")
    engine = jinja2.Environment(
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        keep_trailing_newline=True,
    )
    return engine.from_string(template).generate(
        title=session.title or session.ref,
        details=_list_session_details(session, superseded_by),
        turns=_group_into_turns(messages, session.cwd),
    )


def render_task_pages(graph: TaskGraph, claims: ProjectClaims) -> dict[str, str]:
    """Render each task of a board as Markdown, and return the pages by file name.

    The board's Log and decisions are read once, however many tasks there are.
    """
    board = graph.board
    decisions = defaultdict(list)
    for capture in board.captures.values():
        if capture.task_id and capture.type == "decision" and capture.is_active:
            decisions[capture.task_id].append(make_capture_view(capture, board.project))
    events = defaultdict(list)
    for record in log.iter_newest_first(board):
        events[record.heading.get_property("WORK_ID")].append(make_event_view(record))
    pages = {}
    for task in graph.all_tasks:
        view = make_task_view(task, graph, claims)
        oldest_first = events[task.id][::-1]
        pages[_make_task_filename(task.id)] = _render_task(view, decisions[task.id], oldest_first)
    return pages


def check_output_path(path: Path, environment: Environment, *, force: bool) -> None:
    """Refuse a path inside the store, one that is not a file, or one that exists unless forced."""
    if path.resolve().is_relative_to(environment.data_dir.resolve()):
        raise BadInput(f"{path} is inside Backstory's own store. Choose another place.")
    if path.exists() and not path.is_file():
        raise BadInput(f"{path} is not a file. Give the name of a file to write.")
    if os.path.lexists(path) and not force:
        raise BadInput(f"{path} exists. Pass --force to replace it.")


def write_export_files(pages: dict[Path, str], environment: Environment, *, force: bool) -> None:
    """Write each text to its path, skipping files that already hold it.

    If any path is refused, no file is written.
    """
    contents = {path: text.encode(errors="replace") for path, text in pages.items()}
    changed = {
        path: content
        for path, content in contents.items()
        if not (path.is_file() and path.read_bytes() == content)
    }
    for path in changed:
        check_output_path(path, environment, force=force)
    for path, content in changed.items():
        write_atomically(path, content, durable=path.exists())


def _escape_line(text: str) -> str:
    """Collapse text onto one line, and escape its Markdown syntax."""
    return _OPENS_BLOCK.sub(r"\1\\", _MARKUP.sub(r"\\\g<0>", " ".join(text.split())))


def _escape_text(text: str, indent: str = "") -> str:
    """Escape text for Markdown, keeping its line breaks. Text with indented lines is fenced.

    `indent` goes before each line but the first, as a list item needs.
    """
    if re.search(r"(?m)^[ \t]+\S", text):  # Only a fence keeps indentation.
        markdown = _make_code_block(text)
    else:
        markdown = "\n\n".join(
            "  \n".join(map(_escape_line, paragraph.splitlines()))
            for paragraph in re.split(r"\n\s*\n", text.strip())
        )
    first, *rest = markdown.split("\n")
    return "\n".join([first, *(indent + line if line else "" for line in rest)])


def _make_code_block(text: str, language: str = "text") -> str:
    """Wrap text in a Markdown fence that is longer than any run of backticks in the text."""
    longest_run = max(map(len, re.findall("`+", text)), default=0)
    fence = "`" * max(3, longest_run + 1)
    body = re.sub(r"\r\n?", "\n", text).strip("\n")
    return f"{fence}{language}\n{body}\n{fence}"


def _list_session_details(session: Session, superseded_by: Sequence[str]) -> list[tuple[str, str]]:
    """Return the labels and values for a session's header, omitting empty values."""
    details = [
        ("Session", session.ref),
        ("Project", session.project),
        ("Branch", session.branch),
        ("Time", f"{_format_local_time(session.started)} to {_format_local_time(session.ended)}"),
        ("Length", pluralize(session.prompts, "prompt")),
        ("Forked from", session.forked_from),
        *(("Superseded by", ref) for ref in superseded_by),
    ]
    return [(label, value) for label, value in details if value]


def _format_local_time(time: datetime) -> str:
    """Format a time in the local zone, such as "2026-03-01 14:05 CET"."""
    return f"{to_local(time):%Y-%m-%d %H:%M %Z}"


def _group_into_turns(messages: Sequence[ShownMessage], cwd: str) -> Iterator[_Turn]:
    """Group consecutive messages by turn number, and prepare each for display."""
    for number, group in groupby(messages, key=lambda message: message.turn):
        first = next(group)
        parts = (_make_part(message, cwd) for message in chain([first], group))
        yield _Turn(number, _format_local_time(first.time), parts)


def _make_part(message: ShownMessage, cwd: str) -> _Part:
    """Prepare a message for display, with a file's path relative to `cwd` and an edit as a diff."""
    role = message.role
    text = message.text
    if role in SPEECH_ROLES or role == "notice":
        label = "You" if role == "notice" else message.speaker_label()
        return _Part("user" if role == "notice" else role, label, message.subagent, text)
    if cwd and role in _FILE_ROLES:
        text = text.removeprefix(f"{cwd}/")
    return _Part(
        role=role,
        label=_TOOL_LABELS.get(role) or message.tool or "Tool",
        subagent=message.subagent,
        text=text,
        summary=shorten_line(text, _MAX_SUMMARY_LENGTH),
        failure=message.failure_label(),
        output="" if role == "edit" else message.output.rstrip(),
        diff=list(_diff_lines(message.replaced, message.output)) if role == "edit" else (),
    )


def _diff_lines(old: str, new: str) -> Iterator[str]:
    """Yield every line of both texts, prefixed with "-", "+" or a space as in a unified diff.

    Texts that are too long to compare are shown as wholly removed and added.
    """
    old_lines = old.splitlines()
    new_lines = new.splitlines()
    opcodes: Sequence[tuple[str, int, int, int, int]]
    if len(old_lines) * len(new_lines) <= _MAX_DIFF_LINE_PAIRS:
        opcodes = difflib.SequenceMatcher(None, old_lines, new_lines).get_opcodes()
    else:
        opcodes = [("replace", 0, len(old_lines), 0, len(new_lines))]
    for operation, old_start, old_end, new_start, new_end in opcodes:
        if operation == "equal":
            yield from (f" {line}" for line in old_lines[old_start:old_end])
        else:
            yield from (f"-{line}" for line in old_lines[old_start:old_end])
            yield from (f"+{line}" for line in new_lines[new_start:new_end])


def _render_part(part: _Part) -> Iterator[str]:
    """Yield a message's Markdown blocks: its label line, then its fenced text, output and diff."""
    is_file = part.role in _FILE_ROLES
    notes = [
        part.text if is_file else "",
        part.failure,
        f"subagent {part.subagent}" if part.subagent else "",
    ]
    caption = _escape_line(" · ".join(filter(None, notes)))
    yield f"**{_escape_line(part.label)}** {caption}".rstrip()
    if part.text and not is_file:
        yield _make_code_block(part.text, "sh" if part.role == "command" else "text")
    if part.output:
        yield _make_code_block(part.output)
    if part.diff:
        yield _make_code_block("\n".join(part.diff), "diff")


def _make_task_filename(task_id: str) -> str:
    """Return `ID.md`, or a slug with a hash if the id is not a safe, lowercase file name.

    An id that was typed by hand may hold anything, or differ from another only in case.
    """
    if re.fullmatch(r"[a-z0-9][a-z0-9_-]{0,79}", task_id) and not is_reserved_filename(task_id):
        return f"{task_id}.md"
    slug = re.sub(r"[^a-z0-9]+", "-", task_id.lower())[:60].strip("-") or "task"
    id_hash = hashlib.sha256(ascii(task_id).encode()).hexdigest()[:8]
    return f"{slug}-{id_hash}.md"


def _render_task(task: Task, decisions: Sequence[Capture], events: Sequence[TaskEvent]) -> str:
    """Render a task, its decisions and its history as Markdown with YAML front matter."""
    blocks = [_render_front_matter(task), f"# {_escape_line(task.title)}", _escape_text(task.notes)]
    for label, items in labelled_items(task, Kind.BODY_LIST).items():
        blocks.append(_render_section(label, map(_render_bullet, items)))
    blocks += [
        _render_section("Steps", map(_render_step, task.steps)),
        _render_section("Outcome", map(_render_bullet, task.outcome)),
        _render_section("Decisions", map(_render_decision, decisions)),
        _render_section("History", map(_render_event, events)),
    ]
    return "\n\n".join(filter(None, blocks)) + "\n"


def _render_front_matter(task: Task) -> str:
    """Render a task's fields as YAML between `---` lines, omitting unset optional fields."""
    fields = {name: getattr(task, name) for name in _REQUIRED_FIELDS}
    for name in _OPTIONAL_FIELDS:
        value = getattr(task, name)
        if value not in (None, "", []):
            fields[name] = value
    if task.archived:
        fields["archived"] = True
    if task.created:
        fields["created"] = task.created.isoformat(timespec="seconds")
    text = yaml.dump(
        fields, Dumper=_SingleLineDumper, sort_keys=False, allow_unicode=True, width=2**30
    )
    return f"---\n{text}---"


def _render_section(title: str, items: Iterable[str]) -> str:
    """Return a Markdown heading with its list items, or "" if there are none."""
    body = "\n".join(items)
    return f"## {title}\n\n{body}" if body else ""


def _render_bullet(text: str) -> str:
    """Format text as an escaped Markdown list item, with its later lines indented."""
    return f"- {_escape_text(text, '  ')}"


def _render_item_with_details(escaped_line: str, *details: str) -> str:
    """Render a list item with each non-blank detail as an escaped paragraph below it."""
    paragraphs = (_escape_text(detail, "  ") for detail in details if detail.strip())
    return "\n\n  ".join([f"- {escaped_line}", *paragraphs])


def _render_step(step: Step) -> str:
    """Render a step as a checkbox item, with its notes, blocker and verification below."""
    checkbox = "[x]" if step.state == "DONE" else "[ ]"
    state = "" if step.state in ("TODO", "DONE") else f" ({_escape_line(step.state)})"
    return _render_item_with_details(
        f"{checkbox} {_escape_line(step.title)}{state}",
        step.notes,
        ", ".join(describe_dates(step)).capitalize(),
        f"Blocked: {step.blocked_reason}" if step.blocked_reason else "",
        f"Verification: {step.verification}" if step.verification else "",
    )


def _render_decision(decision: Capture) -> str:
    """Render a decision as a list item with its date, author and successor, then its body."""
    notes = [
        f"{decision.created:%Y-%m-%d}" if decision.created else "",
        decision.author,
        f"superseded by {decision.superseded_by}" if decision.superseded_by else "",
    ]
    caption = ", ".join(filter(None, notes))
    line = f"{decision.title} ({caption})" if caption else decision.title
    return _render_item_with_details(_escape_line(line), decision.body)


def _render_event(event: TaskEvent) -> str:
    """Render a Log event as a list item with its time, subject and session, then its detail."""
    time = f"{event.time:%Y-%m-%d %H:%M}" if event.time else ""
    line = " · ".join(filter(None, (time, event.event, event.subject, event.session)))
    return _render_item_with_details(_escape_line(line), event.detail)
