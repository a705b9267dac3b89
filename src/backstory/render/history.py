"""Hits and conversations."""

import textwrap
from collections.abc import Iterator, Sequence
from datetime import date
from itertools import groupby
from pathlib import Path
from typing import TYPE_CHECKING

import click

from backstory.agents.registry import AGENT_TITLES
from backstory.answers.blame import Blame, BlameSession
from backstory.answers.fix import Fix, FixEdit
from backstory.answers.how import CommandUsage
from backstory.api.digest import ShownDigestEntry
from backstory.core.text import format_turn_ref, pluralize, shorten_line, truncate_middle
from backstory.history.transcripts import TranscriptProblem
from backstory.jobs.index import IndexReport
from backstory.render import style
from backstory.search.model import Hit

if TYPE_CHECKING:
    from backstory.history.access import ShownConversation, ShownMessage
    from backstory.history.reader import Session


_LABELS = {"user": "you", "assistant": "agent", "command": "ran", "edit": "edited"}


def format_hits(hits: Sequence[Hit]) -> str:
    blocks = (format_hit(number, hit) for number, hit in enumerate(hits, 1))
    return "\n\n".join(blocks) or "Nothing matches."


def format_hit(number: int, hit: Hit) -> str:
    label = _LABELS.get(hit.role, hit.role)
    if hit.kind in ("task", "fact", "digest"):
        label = f"{hit.kind}, {hit.role}"
    elif hit.turn is None and hit.role == "assistant":
        label = "subagent"
    turn = f" --turn {hit.turn}" if hit.turn else ""
    passage = f"{style.dim(label + ':')} {style.highlight_spans(hit.snippet, hit.highlights)}"
    ending = [f"{style.dim('answer:')} {hit.conclusion}"] if hit.conclusion else []
    ending += [f"{style.dim('superseded by:')} {hit.superseded_by}"] * bool(hit.superseded_by)
    about = " · ".join(
        filter(None, [style.format_time(hit.time), hit.project, hit.ref + turn, hit.stale])
    )
    lines = [] if hit.kind == "fact" and hit.snippet == hit.title else [passage, *ending]
    return "\n".join(
        [
            f"{number:>2}. {style.bold(hit.title)}",
            style.dim(f"    {about}"),
            *(style.wrap_and_indent(line, "    ") for line in lines),
        ]
    )


def format_conversation_lines(conversation: "ShownConversation", full: bool) -> Iterator[str]:
    session = conversation.session
    yield style.bold(session.title)
    about = [session.ref, session.project, session.branch, pluralize(session.prompts, "prompt")]
    yield style.dim(" · ".join(filter(None, about)))
    if session.forked_from:
        yield style.dim(f"Forked from {session.agent}:{session.forked_from}, which has its start.")
    yield from (f"Superseded since by: {one}" for one in conversation.superseded_by)
    turn, subagent = None, ""
    for message in conversation.messages:
        if message.turn != turn:
            turn = message.turn
            yield style.dim(f"\n── turn {turn} · {style.format_time(message.time)} ──")
        if message.subagent and message.subagent != subagent:
            yield style.dim(f"subagent {message.subagent}:")
        subagent = message.subagent
        yield textwrap.indent(_message(message, session.cwd, full), "  │ " if subagent else "")


def _message(message: "ShownMessage", cwd: str, full: bool) -> str:
    if message.role in ("user", "assistant", "task"):
        label = _LABELS.get(message.role, message.role)
        return f"{click.style(label + ':', bold=True, fg='cyan')} {message.text}"
    verb = {"command": "$", "tool": message.tool}.get(message.role, message.role)
    text = message.text if message.role == "command" else message.text.removeprefix(f"{cwd}/")
    status = f"exit {message.exit_code}" if message.exit_code else "failed"
    line = f"  {verb} {text if full else shorten_line(text, 160)}"
    line += click.style(f"  [{status}]", fg="red") if message.failed else ""
    detail = ""
    if message.role == "edit":
        signed = (("- ", message.replaced), ("+ ", message.output))
        detail = "\n".join(sign + row for sign, rows in signed for row in rows.splitlines())
    elif full or message.failed:
        detail = message.output.strip() if full else truncate_middle(message.output.strip(), 400)
    if not detail or (message.role == "edit" and not full):
        return line
    return f"{line}\n{style.dim(textwrap.indent(detail, '      '))}"


def format_session_table(found: list["Session"], limit: int) -> str:
    rows = [
        (
            style.format_time(session.ended),
            session.project,
            session.ref,
            shorten_line(session.title, 60),
        )
        for session in found[:limit]
    ]
    rest = f"\n… and {len(found) - limit:,} more" if len(found) > limit else ""
    return style.format_table([("last active", "project", "ref", "title"), *rows]) + rest


# What `blame`, `fix` and `how` found.


_EDITS_SHOWN, _LINES_SHOWN = 4, 6


def _visit_lines(one: BlameSession, path: str) -> Iterator[str]:
    what = pluralize(one.edits, "edit") if one.edits else "discussed"
    about = [
        style.format_time(one.time)[:10],
        what,
        AGENT_TITLES.get(one.agent, one.agent),
        one.branch,
    ]
    yield style.bold(" · ".join(filter(None, about)))
    commits = "; ".join(f"{c.subject}{c.id and f' ({c.id})'}" for c in one.commits)
    files = ", ".join(one.paths[:8]) * (one.paths != [path])
    told = {"Files": files, "Asked": one.asked, "Editing": one.aim}
    told |= {"Concluded": one.concluded, "Commits": commits}
    yield from (
        style.wrap_and_indent(f"{style.dim(label + ':')} {text}", "  ")
        for label, text in told.items()
        if text
    )
    yield style.dim(f"  {format_turn_ref(one.ref, one.turn)}")


def format_blame(found: Blame) -> str:
    blocks = ["\n".join(_visit_lines(one, found.path)) for one in found.sessions]
    blocks += ["There are more, which a higher --limit shows."] * found.more
    return "\n\n".join(blocks) or f"No session has changed or discussed {found.path}."


def _changed_lines(edit: FixEdit) -> list[str]:
    from difflib import unified_diff

    diff = list(unified_diff(edit.old.splitlines(), edit.new.splitlines(), n=0, lineterm=""))[2:]
    lines = [
        f"{one[0]} {shorten_line(one[1:], 140)}"
        for one in diff
        if one[0] != "@" and one[1:].strip()
    ]
    rest = len(lines) - _LINES_SHOWN
    return lines[:_LINES_SHOWN] + [f"… and {pluralize(rest, 'more line')}"] * (rest > 0)


def _fix_lines(one: Fix) -> Iterator[str]:
    about = [style.format_time(one.time)[:10], one.project, AGENT_TITLES.get(one.agent, one.agent)]
    yield style.bold(" · ".join(about + [f"{one.times} times"] * (one.times > 1)))
    yield f"  {style.dim('Failed:')} {shorten_line(one.failed, 160)}"
    yield f"  {style.dim('With:')} {one.error}"
    if one.explanation:
        yield style.wrap_and_indent(f"{style.dim('Said:')} {one.explanation}", "  ")
    for edit in one.edits[:_EDITS_SHOWN]:
        yield f"  {style.dim('Edited:')} {edit.path}"
        yield from (f"      {line}" for line in _changed_lines(edit))
    if rest := len(one.edits[_EDITS_SHOWN:]):
        yield f"  … and {pluralize(rest, 'more edit')}"
    yield from (f"  {style.dim('Ran:')} {shorten_line(text, 200)}" for text in one.commands)
    yield f"  {style.dim('Then passed:')} {shorten_line(one.passed, 200)}"
    if one.stale:
        yield f"  {style.dim('Take care:')} {one.stale}."
    yield style.dim(f"  {format_turn_ref(one.ref, one.turn)}")


def format_fixes(found: list[Fix]) -> str:
    return "\n\n".join("\n".join(_fix_lines(one)) for one in found) or "No fix is known."


def format_command_usage(one: CommandUsage) -> str:
    ends = {"worked": one.passed, "failed": one.failed, "unknown": one.unknown}
    about = [pluralize(one.sessions, "session"), *(f"{n:,} {end}" for end, n in ends.items() if n)]
    return f"{one.command}\n  " + style.dim(
        f"{', '.join(about)} · last {style.format_time(one.last)[:10]}"
    )


# What `index` has read, and the transcripts that it could not.


_PROBLEMS_SHOWN = 10


def format_index_report(report: IndexReport, home: Path) -> str:
    agents = ", ".join(
        f"{AGENT_TITLES.get(name, name)} {n:,}" for name, n in report.by_agent.items() if n
    )
    held = f"{pluralize(report.sessions, 'session')} held" + (f" ({agents})." if agents else ".")
    if report.files_read:
        news = f"Read {style.format_size(report.bytes_read)} from {pluralize(report.files_read, 'file')}."
    else:
        news = "Nothing new." if report.sessions else "No transcripts were found."
    lines = [f"{news} {held}", *format_problem_lines(report.problems[:_PROBLEMS_SHOWN], home)]
    if len(report.problems) > _PROBLEMS_SHOWN:
        lines.append(f"`backstory sources` names all {len(report.problems):,} files with problems.")
    return "\n".join(lines)


def format_problem_lines(problems: list[TranscriptProblem], home: Path) -> list[str]:
    return [
        f"! {one.agent}: {style.abbreviate_home(one.path, home)}: {one.problem}" for one in problems
    ]


# The digest, as a stand-up note.


def _entry_lines(one: ShownDigestEntry) -> Iterator[str]:
    if one.session:
        yield f"- {style.bold(one.title)}"
        about = [one.times, AGENT_TITLES.get(one.agent, one.agent), one.branch, one.session]
        yield style.dim(f"  {' · '.join(filter(None, about))}")
    asked = [ask for ask in one.asked if not ask.startswith(one.title.removesuffix("…"))]
    told = [
        ("", one.summary * (one.summary != one.title)),
        *(("Asked: ", ask) for ask in asked),
        ("Outcome: ", one.outcome),
        ("Last: ", one.last),
        ("Changed: ", one.changed),
        ("Checks: ", one.checks),
        ("Commits: ", "; ".join(one.commits)),
    ]
    yield from (
        style.wrap_and_indent(style.dim(label) + text, "  ") for label, text in told if text
    )
    yield from (f"{'  ' * bool(one.session)}{note}" for note in one.notes)


def format_digest_lines(entries: Sequence[ShownDigestEntry]) -> Iterator[str]:
    for project, of_project in groupby(entries, lambda one: one.project):
        yield style.bold(f"# {project}\n")
        for day, of_day in groupby(of_project, lambda one: one.day):
            yield style.bold(f"## {date.fromisoformat(day):%A} {day}\n" if day else "## Notes\n")
            for one in of_day:
                yield from (*_entry_lines(one), "")
