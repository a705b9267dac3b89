"""What `index` has read, and the transcripts that it could not."""

from pathlib import Path

from backstory.actions.indexing import IndexReport
from backstory.agents.registry import AGENTS
from backstory.base.text import counted
from backstory.history.problems import Problem
from backstory.render import style

_PROBLEMS_SHOWN = 10


def report_text(report: IndexReport, home: Path) -> str:
    agents = ", ".join(
        f"{AGENTS.get(name, name)} {n:,}" for name, n in report.by_agent.items() if n
    )
    held = f"{counted(report.sessions, 'session')} held" + (f" ({agents})." if agents else ".")
    if report.files_read:
        news = f"Read {style.size(report.bytes_read)} from {counted(report.files_read, 'file')}."
    else:
        news = "Nothing new." if report.sessions else "No transcripts were found."
    lines = [f"{news} {held}", *problem_lines(report.problems[:_PROBLEMS_SHOWN], home)]
    if len(report.problems) > _PROBLEMS_SHOWN:
        lines.append(f"`backstory sources` names all {len(report.problems):,} files with problems.")
    return "\n".join(lines)


def problem_lines(problems: list[Problem], home: Path) -> list[str]:
    return [f"! {one.agent}: {style.home_path(one.path, home)}: {one.problem}" for one in problems]
