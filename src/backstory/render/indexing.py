"""What `index` has read, and the transcripts that it could not."""

from pathlib import Path

from backstory.actions.indexing import IndexReport
from backstory.agents.registry import AGENT_TITLES
from backstory.base.text import pluralize
from backstory.history.problems import TranscriptProblem
from backstory.render import style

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
