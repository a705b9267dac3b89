"""The digest, as a stand-up note."""

from collections.abc import Iterator, Sequence
from datetime import date
from itertools import groupby

from backstory.actions.digests.face import ShownDigestEntry
from backstory.agents.registry import AGENT_TITLES
from backstory.render import style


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
