"""Format what comes from the history: search hits, sessions, answers, index reports and digests."""

from __future__ import annotations

import textwrap
from collections.abc import Iterator, Sequence
from datetime import date
from itertools import groupby
from pathlib import Path
from typing import TYPE_CHECKING

import click

from backstory.agents.message import SPEECH_ROLES
from backstory.agents.registry import AGENT_TITLES
from backstory.core.text import format_turn_ref, pluralize, shorten_line, truncate_middle
from backstory.render import style

if TYPE_CHECKING:
    from backstory.answers.blame import Blame, BlameSession
    from backstory.answers.fix import Fix, FixEdit
    from backstory.answers.how import CommandUsage
    from backstory.api.digest import ShownDigestEntry
    from backstory.history.access import Overruling, ShownConversation, ShownMessage
    from backstory.history.reader import Session
    from backstory.history.transcripts import TranscriptProblem
    from backstory.jobs.index import IndexReport
    from backstory.search.model import Hit


_ROLE_LABELS = {"user": "you", "assistant": "agent", "command": "ran", "edit": "edited"}
_ORIGIN_LABELS = {"plan": "plan", "client": "client", "program": "another program"}
_ERROR_LABELS = {"prompt": "In a prompt:", "plan": "In a plan:", "agent": "The agent saw:"}
_MAX_BLAME_PATHS = 8
_MAX_FIX_EDITS = 4
_MAX_DIFF_LINES = 6
_MAX_PROBLEMS = 10


def format_hits(hits: Sequence[Hit]) -> str:
    """Format search hits as a numbered list, or say that nothing matches."""
    if not hits:
        return "Nothing matches."
    notes = [
        f'Nothing has "{typed}", so "{spelling}" was searched for.'
        for typed, spelling in hits[0].spellings.items()
    ]
    blocks = [format_hit(number, hit) for number, hit in enumerate(hits, 1)]
    return "\n\n".join(["\n".join(notes), *blocks] if notes else blocks)


def format_hit(number: int, hit: Hit) -> str:
    """Format a search hit: its number and title, where it is from, and the matching passage."""
    ref = f"{hit.ref} --turn {hit.turn}" if hit.turn else hit.ref
    details = style.join_details(style.format_time(hit.time), hit.project, ref, hit.stale)
    heading = f"{number:>2}. {style.bold(hit.title)}\n" + style.dim(f"    {details}")
    if hit.kind == "fact" and hit.snippet == hit.title:
        return heading
    if hit.session_title not in ("", hit.title):
        heading += style.dim(f"\n    in: {hit.session_title}")
    label = _ORIGIN_LABELS.get(hit.origin) or _ROLE_LABELS.get(hit.role, hit.role)
    if hit.kind in ("task", "fact", "digest"):
        label = f"{hit.kind}, {hit.role}"
    elif hit.turn is None and hit.role == "assistant":
        label = "subagent"
    lines = _format_overruling(hit.overruled, hit.ref)
    lines.append(f"{style.dim(label + ':')} {style.highlight_spans(hit.snippet, hit.highlights)}")
    if hit.conclusion:
        label = "why:" if hit.is_conclusion_reason else "answer:"
        lines.append(f"{style.dim(label)} {hit.conclusion}")
    if hit.overrules:
        lines.append(f"{style.dim('this overruled:')} {hit.overrules}")
    if hit.superseded_by:
        lines.append(f"{style.dim('superseded by:')} {hit.superseded_by}")
    return "\n".join([heading, *(style.wrap_and_indent(line, "    ") for line in lines)])


def format_conversation_lines(conversation: ShownConversation, full: bool) -> Iterator[str]:
    """Yield a session's heading and its messages by turn. `full` adds tool output and edits."""
    session = conversation.session
    yield style.bold(session.title)
    prompts = pluralize(session.prompts, "prompt")
    yield style.dim(style.join_details(session.ref, session.project, session.branch, prompts))
    if session.forked_from:
        yield style.dim(f"Forked from {session.agent}:{session.forked_from}, which has its start.")
    for replacement in conversation.superseded_by:
        yield f"Superseded since by: {replacement}"
    overrulings = {item.overruled_turn: item for item in conversation.overruled}
    turn = None
    subagent = ""
    for message in conversation.messages:
        if message.turn != turn:
            turn = message.turn
            yield style.dim(f"\n── turn {turn} · {style.format_time(message.time)} ──")
            yield from _format_overruling(overrulings.get(turn), session.ref)
        if message.subagent and message.subagent != subagent:
            yield style.dim(f"subagent {message.subagent}:")
        subagent = message.subagent
        text = _format_message(message, session.cwd, full)
        yield textwrap.indent(text, "  │ " if subagent else "")


def format_session_table(sessions: list[Session], limit: int) -> str:
    """Format the first `limit` sessions as a table, with a count of the rest."""
    rows = [("last active", "project", "ref", "title")]
    for session in sessions[:limit]:
        title = shorten_line(session.title, 60)
        rows.append((style.format_time(session.ended), session.project, session.ref, title))
    overflow = f"\n… and {len(sessions) - limit:,} more" if len(sessions) > limit else ""
    return style.format_table(rows) + overflow


def format_blame(blame: Blame) -> str:
    """Format the sessions that changed or discussed a file, a paragraph each."""
    blocks = ["\n".join(_format_blame_lines(session, blame.path)) for session in blame.sessions]
    if blame.note:
        blocks.insert(0, blame.note)
    if blame.more:
        blocks.append("There are more, which a higher --limit shows.")
    return "\n\n".join(blocks) or f"No session has changed or discussed {blame.path}."


def format_fixes(fixes: list[Fix]) -> str:
    """Format the earlier fixes of an error, a paragraph each."""
    blocks = ["\n".join(_format_fix_lines(fix)) for fix in fixes]
    if not all(fix.is_exact for fix in fixes):
        blocks.insert(0, "No exact fix is known. These turns have nearly all of the error's words.")
    return "\n\n".join(blocks) or "No fix is known."


def format_command_usage(usage: CommandUsage) -> str:
    """Format a command, with how often it worked or failed and when it last ran."""
    outcomes = {"worked": usage.passed, "failed": usage.failed, "unknown": usage.unknown}
    counts = [pluralize(usage.sessions, "session")]
    counts += [f"{count:,} {outcome}" for outcome, count in outcomes.items() if count]
    details = f"{', '.join(counts)} · last {style.format_date(usage.last)}"
    lesson = f"\n  {usage.lesson}" if usage.lesson else ""
    return f"{usage.command}\n  {style.dim(details)}{lesson}"


def format_index_report(report: IndexReport, home: Path) -> str:
    """Report what `index` read, how many sessions are stored, and which files had problems."""
    if report.files_read:
        files = pluralize(report.files_read, "file")
        progress = f"Read {style.format_size(report.bytes_read)} from {files}."
    else:
        progress = "Nothing new." if report.sessions else "No transcripts were found."
    agents = ", ".join(
        f"{_agent_title(agent)} {count:,}" for agent, count in report.by_agent.items() if count
    )
    total = f"{pluralize(report.sessions, 'session')} held" + (f" ({agents})." if agents else ".")
    lines = [f"{progress} {total}", *format_problem_lines(report.problems[:_MAX_PROBLEMS], home)]
    if len(report.problems) > _MAX_PROBLEMS:
        lines.append(f"`backstory sources` names all {len(report.problems):,} files with problems.")
    return "\n".join(lines)


def format_problem_lines(problems: list[TranscriptProblem], home: Path) -> list[str]:
    """Return a warning line for each transcript that had a problem."""
    return [
        f"! {problem.agent}: {style.abbreviate_home(problem.path, home)}: {problem.problem}"
        for problem in problems
    ]


def format_digest_lines(entries: Sequence[ShownDigestEntry]) -> Iterator[str]:
    """Yield digest entries as a stand-up note, under a heading for each project and day."""
    for project, project_entries in groupby(entries, lambda entry: entry.project):
        yield style.bold(f"# {project}\n")
        for day, day_entries in groupby(project_entries, lambda entry: entry.day):
            yield style.bold(f"## {date.fromisoformat(day):%A} {day}\n" if day else "## Notes\n")
            for entry in day_entries:
                yield from _format_digest_entry(entry)
                yield ""


def _agent_title(agent: str) -> str:
    """Return an agent's display name, or its id if the agent is unknown."""
    return AGENT_TITLES.get(agent, agent)


def _format_overruling(overruling: Overruling | None, own_ref: str) -> list[str]:
    """Return the lines that go above an overruled turn: where, in what words, and what followed."""
    if not overruling:
        return []
    where = f"turn {overruling.turn}"
    if overruling.ref != own_ref:
        date = style.format_date(overruling.time)
        where = f"{format_turn_ref(overruling.ref, overruling.turn)}, {date}"
    label = click.style(f"Overruled ({overruling.kind}) in {where}:", fg="red")
    said = [f'"{overruling.words}"' if overruling.words else "", overruling.outcome]
    return [f"{label} {' → '.join(filter(None, said))}"]


def _format_message(message: ShownMessage, cwd: str, full: bool) -> str:
    """Format a message: speech in full, and a tool call as a line with any output below it."""
    if message.role == "notice":
        return click.style("  [interrupted by you]", fg="red")
    if message.role in SPEECH_ROLES:
        label = click.style(f"{message.speaker_label().lower()}:", bold=True, fg="cyan")
        attached = textwrap.indent(message.output, "      ") if full else ""
        return f"{label} {message.text}" + (f"\n{style.dim(attached)}" if attached else "")
    verb = {"command": "$", "tool": message.tool}.get(message.role, message.role)
    text = message.text if message.role == "command" else message.text.removeprefix(f"{cwd}/")
    line = f"  {verb} {text if full else shorten_line(text, 160)}"
    if message.failed:
        line += click.style(f"  [{message.failure_label()}]", fg="red")
    output = _format_call_output(message, full)
    return f"{line}\n{style.dim(textwrap.indent(output, '      '))}" if output else line


def _format_call_output(message: ShownMessage, full: bool) -> str:
    """Return a call's output or an edit's diff. Without `full`, only a failure's, shortened."""
    if message.role != "edit":
        if full:
            return message.output.strip()
        return truncate_middle(message.output.strip(), 400) if message.failed else ""
    if not full:
        return ""
    removed = [f"- {line}" for line in message.replaced.splitlines()]
    added = [f"+ {line}" for line in message.output.splitlines()]
    return "\n".join(removed + added)


def _format_blame_lines(session: BlameSession, path: str) -> Iterator[str]:
    """Yield when and why one session changed or discussed the file at `path`."""
    activity = pluralize(session.edits, "edit") if session.edits else "discussed"
    if session.lines:
        activity = f"wrote {_format_line_numbers(session.lines)}"
    elif session.commits and not session.edits:
        activity = "committed"
    agent = _agent_title(session.agent)
    yield style.bold(
        style.join_details(style.format_date(session.time), activity, agent, session.branch)
    )
    for line in _format_overruling(session.overruled, session.ref):
        yield style.wrap_and_indent(line, "  ")
    fields = {
        "Files": ", ".join(session.paths[:_MAX_BLAME_PATHS]) if session.paths != [path] else "",
        "Asked": session.asked,
        "Why": session.why,
        "Editing": session.aim,
        "Concluded": session.concluded,
        "This overruled": session.overrules,
        "Commits": "; ".join(
            f"{commit.subject} ({commit.id})" if commit.id else commit.subject
            for commit in session.commits
        ),
    }
    for label, text in fields.items():
        if text:
            yield style.wrap_and_indent(f"{style.dim(label + ':')} {text}", "  ")
    yield style.dim(f"  {format_turn_ref(session.ref, session.turn)}")


def _format_line_numbers(numbers: Sequence[int]) -> str:
    """Format ascending numbers as "line 3" or "lines 3-5, 9"."""
    runs = []
    for _, pairs in groupby(enumerate(numbers), lambda pair: pair[1] - pair[0]):
        first, *rest = (number for _, number in pairs)
        runs.append(f"{first}-{rest[-1]}" if rest else str(first))
    return f"{'lines' if len(numbers) > 1 else 'line'} {', '.join(runs)}"


def _format_fix_lines(fix: Fix) -> Iterator[str]:
    """Yield one fix: the command that failed, what was edited and run, and what then passed."""
    details = [style.format_date(fix.time), fix.project, _agent_title(fix.agent)]
    if fix.times > 1:
        details.append(f"{fix.times} times")
    yield style.bold(" · ".join(details))
    for line in _format_overruling(fix.overruled, fix.ref):
        yield style.wrap_and_indent(line, "  ")
    if fix.lesson:
        yield f"  {style.dim('Lesson:')} {fix.lesson}"
    if fix.failed:
        yield f"  {style.dim('Failed:')} {shorten_line(fix.failed, 160)}"
    yield f"  {style.dim(_ERROR_LABELS.get(fix.source, 'With:'))} {fix.error}"
    if fix.explanation:
        yield style.wrap_and_indent(f"{style.dim('Said:')} {fix.explanation}", "  ")
    for edit in fix.edits[:_MAX_FIX_EDITS]:
        yield f"  {style.dim('Edited:')} {edit.path}"
        yield from (f"      {line}" for line in _format_short_diff(edit))
    if omitted := len(fix.edits[_MAX_FIX_EDITS:]):
        yield f"  … and {pluralize(omitted, 'more edit')}"
    for command in fix.commands:
        yield f"  {style.dim('Ran:')} {shorten_line(command, 200)}"
    if fix.passed:
        yield f"  {style.dim('Then passed:')} {shorten_line(fix.passed, 200)}"
    if fix.outcome:
        yield style.wrap_and_indent(f"{style.dim('Concluded:')} {fix.outcome}", "  ")
    if fix.stale:
        yield f"  {style.dim('Take care:')} {fix.stale}."
    yield style.dim(f"  {format_turn_ref(fix.ref, fix.turn)}")


def _format_short_diff(edit: FixEdit) -> list[str]:
    """Return the first non-blank lines that an edit removed or added, with a count of the rest."""
    from difflib import unified_diff

    diff = list(unified_diff(edit.old.splitlines(), edit.new.splitlines(), n=0, lineterm=""))
    lines = []
    for line in diff[2:]:  # The first two lines are the file headers.
        sign, text = line[0], line[1:]
        if sign != "@" and text.strip():
            lines.append(f"{sign} {shorten_line(text, 140)}")
    if omitted := len(lines[_MAX_DIFF_LINES:]):
        lines[_MAX_DIFF_LINES:] = [f"… and {pluralize(omitted, 'more line')}"]
    return lines


def _format_digest_entry(entry: ShownDigestEntry) -> Iterator[str]:
    """Yield the lines of a digest entry, leaving out text that only repeats its title."""
    if entry.session:
        yield f"- {style.bold(entry.title)}"
        agent = _agent_title(entry.agent)
        yield style.dim(f"  {style.join_details(entry.times, agent, entry.branch, entry.session)}")
    title_start = entry.title.removesuffix("…")
    fields = [
        ("", entry.summary if entry.summary != entry.title else ""),
        *(("Asked: ", prompt) for prompt in entry.asked if not prompt.startswith(title_start)),
        ("Outcome: ", entry.outcome),
        ("Last: ", entry.last),
        ("Changed: ", entry.changed),
        ("Checks: ", entry.checks),
        ("Commits: ", "; ".join(entry.commits)),
    ]
    for label, text in fields:
        if text:
            yield style.wrap_and_indent(style.dim(label) + text, "  ")
    for note in entry.notes:
        yield f"  {note}" if entry.session else note
