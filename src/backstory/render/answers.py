"""What `blame`, `fix` and `how` found."""

from collections.abc import Iterator

from backstory.actions.answers.blaming import Blame, BlameSession
from backstory.actions.answers.fixing import Fix, FixEdit
from backstory.actions.answers.usage import CommandUsage
from backstory.agents.registry import AGENT_TITLES
from backstory.base.text import format_turn_ref, pluralize, shorten_line
from backstory.render import style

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
