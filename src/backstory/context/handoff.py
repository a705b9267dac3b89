"""`handoff`: all that another agent needs to carry on a session's work."""

import os
import re
import shlex
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass

from backstory.agents.message import Message
from backstory.agents.registry import AGENT_TITLES, load_agent
from backstory.context.brief import build_carry_over_sections
from backstory.context.brief_parts import BriefItem, BriefSection, fit_brief
from backstory.core.errors import BackstoryError, NotFound
from backstory.core.text import shorten_line
from backstory.digest.extract import group_into_turns, parse_turn, pick_main_requests
from backstory.history.analysis.activity import SessionActivity, find_todos
from backstory.history.analysis.checks import FAILED, find_checks
from backstory.history.analysis.errors import find_errors
from backstory.history.reader import History, Session
from backstory.redaction.user_text import redact
from backstory.store.request import Request
from backstory.tasks.store import TaskStore

# The commands that go back into a session, or start another agent on its work.


# Each takes a first prompt as its last argument, and stays open.
START_COMMANDS = {
    "claude-code": "claude",
    "codex": "codex",
    "gemini": "gemini -i",
    "qwen": "qwen -i",
    "copilot-cli": "copilot -i",
    "opencode": "opencode --prompt",
    "pi": "pi",
    "omp": "omp",
}


@dataclass(frozen=True)
class LaunchCommand:
    ref: str
    agent: str
    arguments: list[str]
    cwd: str
    """Empty if the session's folder is gone."""
    command: str
    """For a shell."""


def build_launch_command(session: Session, agent: str, arguments: list[str]) -> LaunchCommand:
    cwd = session.cwd if os.path.isdir(session.cwd) else ""  # noqa: PTH112 (it never raises)
    command = f"cd {shlex.quote(cwd)} && " * bool(cwd) + shlex.join(arguments)
    return LaunchCommand(session.ref, agent, arguments, cwd, command)


def build_resume_command(session: Session) -> LaunchCommand:
    template = load_agent(session.agent).resume_template if session.agent in AGENT_TITLES else ""
    if not template or session.id.startswith("-"):
        raise NotFound(
            f"{AGENT_TITLES.get(session.agent, session.agent)} has no command that resumes this session. "
            f"`backstory handoff {shlex.quote(session.ref)}` packs it for a new one."
        )
    return build_launch_command(
        session, session.agent, [one.replace("{}", session.id) for one in template.split()]
    )


_CHARACTERS = 6_000
_BRANCH = re.compile(r"(?m)^Switched to (?:a new )?branch '(\S+)'|^\[(\S+) [0-9a-f]{7,}\] ")
_DECIDES = re.compile(
    r"(?i)\b(?:let'?s (?:go with|use|keep|not|stick)|instead of|rather than|don't|do not|never"
    r"|always|(?:i|we)(?:'d| would)? (?:prefer|decided|go with))\b"
)


@dataclass(frozen=True)
class Handoff:
    ref: str
    text: str
    start: LaunchCommand | None
    """For an agent that was named and can be started with a prompt."""


def build_handoff(
    request: Request, history: History, row: int, session: Session, to: str
) -> Handoff:
    record = [one for one in history.read_messages(row) if not one.is_own_call]
    show, doings = f"`backstory show {shlex.quote(session.ref)}`", SessionActivity(session.cwd)
    for entry in record:
        doings.add(entry)
    turns, prompts = (
        group_into_turns(record),
        [one.text for one in record if one.role == "user"],
    )
    answers = [one.text for one in record if one.role == "assistant" and not one.subagent]
    whole = {parse_turn(0, one).request: one for one in prompts}
    goal = list(
        dict.fromkeys([*prompts[:1], *(whole.get(one, one) for one in pick_main_requests(turns))])
    )
    others = [one for one in prompts if one not in goal]
    stopped = [f"Last asked: {shorten_line(one, 400)}" for one in prompts[-1:] if one in others]
    stopped += [f"Last said: {shorten_line(one, 900)}" for one in answers[-1:]]
    steps, decided = _from_board(request, session)
    commits = [f"{one.subject} {one.id}".strip() for one in reversed(doings.commits)]

    def part(heading: str, lines: list[str], share: float, more: str = show) -> BriefSection:
        return BriefSection(
            f"# {heading}",
            [BriefItem(f"- {one}") for one in lines[:12]],
            share,
            more,
            len(lines[12:]),
        )

    parts = [
        part("Goal", [shorten_line(one, 700) for one in goal], 0.3),
        part("Where it stopped", [*stopped, *_failing(record, doings)], 0.3),
        part(
            "Open steps",
            [
                *steps,
                *(
                    shorten_line(one.title, 200)
                    for one in find_todos(record)
                    if not one.is_finished
                ),
            ],
            0.15,
        ),
        part(
            "Decisions", [*decided, *_stated([one for one in others if one != prompts[-1]])], 0.15
        ),
        *build_carry_over_sections(record, session.cwd, session.ref, session_label="that"),
        part("Commits, the latest first", commits, 0.1),
    ]
    agent = AGENT_TITLES.get(session.agent, session.agent)
    branch = f", on the branch {name}" if (name := _branch(record) or session.branch) else ""
    when = f"{session.ended.astimezone():%Y-%m-%d %H:%M}"
    title = f"Handed over from {agent}: {session.ref}, in {session.project}{branch}, {when}."
    text = fit_brief(title, parts, _CHARACTERS)
    text += "\nCarry on with this work. Check the state of the files first."
    start = (
        build_launch_command(session, to, [*START_COMMANDS[to].split(), text])
        if to in START_COMMANDS
        else None
    )
    return Handoff(session.ref, text, start)


def _branch(record: list[Message]) -> str:
    """Some agents record it only at their start, and git names it whenever it matters."""
    name, recorded = "", ""
    for entry in (one for one in record if not one.subagent):
        said = (
            _BRANCH.findall(entry.output) if entry.role == "command" and "git" in entry.text else []
        )
        name = "".join(said[-1]) if said else entry.branch if entry.branch != recorded else name
        recorded = entry.branch
    return name


def _failing(record: list[Message], doings: SessionActivity) -> Iterator[str]:
    for check in (one for one in doings.last_checks if one.outcome == FAILED):
        output = next(one.output for one in reversed(record) if check in find_checks(one))
        cause = "".join(f": {shorten_line(one.line, 200)}" for one in find_errors(output)[:1])
        yield f"`{shorten_line(check.command, 120)}` last failed{cause}"


def _stated(prompts: list[str]) -> list[str]:
    """The person's own rulings, the latest first. A long prompt is mostly pasted."""
    short = (one for one in reversed(prompts) if len(one) < 500 and not one.rstrip().endswith("?"))
    return [f'The user said: "{shorten_line(one, 250)}"' for one in short if _DECIDES.search(one)][
        :5
    ]


def _from_board(request: Request, session: Session) -> tuple[list[str], list[str]]:
    """The open steps of the tasks that the session holds, and the project's latest decisions."""
    steps, decided = [], []
    with suppress(BackstoryError):
        desk = TaskStore(request.without_warnings()._replace(project=None))
        if session.project in desk.resolver.project_names:
            board = desk.get_board(session.project)
            for task in desk.get_claims(board.project).tasks_claimed_by(session.id, board):
                steps.append(f"The task {task.title} (task:{task.id})")
                steps += [f"Its step: {one.title}" for one in task.steps if one.is_open]
            active = [
                one for one in board.captures.values() if one.type == "decision" and one.is_active
            ]
            decided = [f"{one.title} (capture:{one.id})" for one in active[:-6:-1]]
    return [shorten_line(redact(one), 250) for one in steps], [
        shorten_line(redact(one), 250) for one in decided
    ]
