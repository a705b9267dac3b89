"""`handoff` and `resume`: carrying on a session's work in another agent, or in the same one."""

import os
import re
import shlex
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass

from backstory.agents.message import PLAN, Message
from backstory.agents.registry import AGENT_TITLES, load_agent
from backstory.context.brief import build_carry_over_sections
from backstory.context.brief_parts import BriefItem, BriefSection, fit_brief
from backstory.core.errors import BackstoryError, NotFound
from backstory.core.text import shorten_line
from backstory.core.time import to_local
from backstory.digest.extract import group_into_turns, parse_turn, pick_main_requests
from backstory.digest.quotes import quote_whole
from backstory.history.analysis.activity import SessionActivity, find_todos
from backstory.history.analysis.checks import FAILED, find_checks
from backstory.history.analysis.errors import find_errors
from backstory.history.analysis.verdicts import find_verdicts
from backstory.history.reader import History, Session
from backstory.redaction.user_text import redact
from backstory.store.request import Request
from backstory.tasks.store import TaskStore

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
_MAX_HANDOFF_CHARS = 6_000
_MAX_SECTION_ITEMS = 12
_MAX_DECISIONS = 5  # From the board, and as many from the prompts.
_DECISION_WORDS = re.compile(
    r"(?i)\b(?:let'?s (?:go with|use|keep|not|stick)|instead of|rather than|don't|do not|never"
    r"|always|(?:i|we)(?:'d| would)? (?:prefer|decided|go with))\b"
)


@dataclass(frozen=True)
class LaunchCommand:
    """A command that goes back into a session, or starts another agent on its work."""

    ref: str
    agent: str
    arguments: list[str]
    cwd: str
    """Empty if the session's folder is gone."""
    command: str
    """For a shell."""


@dataclass(frozen=True)
class Handoff:
    """All that another agent needs to carry on a session's work."""

    ref: str
    text: str
    start: LaunchCommand | None
    """For an agent that was named and can be started with a prompt."""


def build_resume_command(session: Session) -> LaunchCommand:
    """Return the command that reopens a session in its own agent, or raise `NotFound`."""
    template = load_agent(session.agent).resume_template if session.agent in AGENT_TITLES else ""
    if not template or session.id.startswith("-"):
        agent = AGENT_TITLES.get(session.agent, session.agent)
        raise NotFound(
            f"{agent} has no command that resumes this session. "
            f"`backstory handoff {shlex.quote(session.ref)}` packs it for a new one."
        )
    arguments = [word.replace("{}", session.id) for word in template.split()]
    return _build_launch_command(session, session.agent, arguments)


def build_handoff(
    request: Request, history: History, row: int, session: Session, to_agent: str
) -> Handoff:
    """Sum up a session as a first prompt, with the command that starts `to_agent` on it."""
    messages = [message for message in history.read_messages(row) if not message.is_own_call]
    activity = SessionActivity(session.cwd)
    for message in messages:
        activity.add(message)
    sections = _build_sections(request, session, messages, activity)
    agent = AGENT_TITLES.get(session.agent, session.agent)
    branch = activity.branch or session.branch
    on_branch = f", on the branch {branch}" if branch else ""
    ended = f"{to_local(session.ended):%Y-%m-%d %H:%M}"
    title = f"Handed over from {agent}: {session.ref}, in {session.project}{on_branch}, {ended}."
    text = fit_brief(title, sections, _MAX_HANDOFF_CHARS).text
    text += "\nCarry on with this work. Check the state of the files first."
    start = None
    if to_agent in START_COMMANDS:
        start = _build_launch_command(session, to_agent, [*START_COMMANDS[to_agent].split(), text])
    return Handoff(session.ref, text, start)


def _build_launch_command(session: Session, agent: str, arguments: list[str]) -> LaunchCommand:
    """Return the command that runs `arguments` in the session's folder, if that still exists."""
    cwd = session.cwd if os.path.isdir(session.cwd) else ""  # noqa: PTH112 (it never raises)
    command = shlex.join(arguments)
    if cwd:
        command = f"cd {shlex.quote(cwd)} && {command}"
    return LaunchCommand(session.ref, agent, arguments, cwd=cwd, command=command)


def _build_sections(
    request: Request, session: Session, messages: list[Message], activity: SessionActivity
) -> list[BriefSection]:
    """Return the sections of a handoff, the most important first."""
    prompts = [message.text for message in messages if message.role == "user"]
    answers = [reply for reply in messages if reply.role == "assistant" and not reply.subagent]
    goals = _pick_goals(messages)

    last_state = []
    if prompts and prompts[-1] not in goals:
        last_state.append(f"Last asked: {shorten_line(prompts[-1], 400)}")
    if answers and all(verdict.time < answers[-1].time for verdict in find_verdicts(messages)):
        last_state.append(f"Last said: {shorten_line(answers[-1].text, 900)}")
    last_state += _describe_failing_checks(messages, activity)
    steps, decisions = _read_steps_and_decisions(request, session)
    steps += [
        shorten_line(todo.title, 200) for todo in find_todos(messages) if not todo.is_finished
    ]
    unquoted = [prompt for prompt in prompts if prompt not in goals and prompt != prompts[-1]]
    decisions += _quote_decisions(unquoted)
    commits = [f"{commit.subject} {commit.id}".strip() for commit in reversed(activity.commits)]

    def make_section(heading: str, lines: list[str], share: float) -> BriefSection:
        items = [BriefItem(f"- {line}") for line in lines[:_MAX_SECTION_ITEMS]]
        show_command = f"`backstory show {shlex.quote(session.ref)}`"
        omitted = len(lines) - len(items)
        return BriefSection(f"# {heading}", items, share, show_command, omitted_count=omitted)

    return [
        make_section("Goal", [shorten_line(goal, 700) for goal in goals], 0.3),
        make_section("Where it stopped", last_state, 0.3),
        make_section("Open steps", steps, 0.15),
        make_section("Decisions", decisions, 0.15),
        *build_carry_over_sections(messages, session.cwd, session.ref, session_label="that"),
        make_section("Commits, the latest first", commits, 0.1),
    ]


def _pick_goals(messages: list[Message]) -> list[str]:
    """Return the first prompt, and the full text of those that the digest takes as main ones."""
    openings = [message for message in messages if message.opens_turn]
    prompts = [prompt for prompt in openings if prompt.role == "user" or prompt.origin == PLAN]
    full_texts = {parse_turn(prompt).request: prompt.text for prompt in prompts}
    requests = pick_main_requests(group_into_turns(messages))
    main_prompts = [full_texts.get(request, request) for request in requests]
    return list(dict.fromkeys([prompt.text for prompt in prompts[:1]] + main_prompts))


def _describe_failing_checks(messages: list[Message], activity: SessionActivity) -> Iterator[str]:
    """Yield a line for each check whose last run failed, with its first error."""
    for check in activity.last_checks:
        if check.outcome == FAILED:
            last_run = next(run for run in reversed(messages) if check in find_checks(run))
            errors = find_errors(last_run.output)
            cause = f": {shorten_line(errors[0].line, 200)}" if errors else ""
            yield f"`{shorten_line(check.command, 120)}` last failed{cause}"


def _quote_decisions(prompts: list[str]) -> list[str]:
    """Quote the prompts in which the person decided something, the latest first."""
    quotations = []
    for prompt in reversed(prompts):
        is_own_words = len(prompt) < 500  # A long prompt is mostly pasted.
        if is_own_words and not prompt.rstrip().endswith("?") and _DECISION_WORDS.search(prompt):
            quotations.append(f'The user said: "{quote_whole(prompt, 500)}"')
    return quotations[:_MAX_DECISIONS]


def _read_steps_and_decisions(request: Request, session: Session) -> tuple[list[str], list[str]]:
    """Return the session's claimed tasks with their open steps, and the latest decisions."""
    steps, decisions = [], []
    with suppress(BackstoryError):
        store = TaskStore(request.without_warnings()._replace(project=None))
        if session.project in store.resolver.project_names:
            board = store.get_board(session.project)
            for task in store.get_claims(board.project).tasks_claimed_by(session.id, board):
                steps.append(f"The task {task.title} (task:{task.id})")
                steps += [f"Its step: {step.title}" for step in task.steps if step.is_open]
            decisions = [
                f"{capture.title} (capture:{capture.id})"
                for capture in board.captures.values()
                if capture.type == "decision" and capture.is_active
            ]
    return (
        [shorten_line(redact(line), 250) for line in steps],
        [shorten_line(redact(line), 250) for line in reversed(decisions[-_MAX_DECISIONS:])],
    )
