"""Find the plans that an agent wrote in plan mode, and what it did after each was approved."""

import re
from collections.abc import Iterable
from dataclasses import dataclass, field

from backstory.agents.message import PLAN, Message
from backstory.history.analysis.activity import find_commits, find_todos, is_todo_call
from backstory.history.analysis.errors import is_read_only_step
from backstory.history.analysis.shell import parse_shell_steps

# The call with which Claude Code, Kimi, Gemini CLI and Qwen Code ask for approval.
_PLAN_TOOLS = ("ExitPlanMode", "exit_plan_mode")
_APPROVED = re.compile(r"(?i)(?<!not )\bapproved\b")
# A call's arguments are stored as `name: value` lines. The others may follow the plan.
_PLAN_ARGUMENT = re.compile(
    r"(?ms)^plan: (.*?)(?:^(?:planFilePath|originalRequest|researchSummary): "
    r"|^tool: \w+\nprompt: |\Z)"
)
_PLAN_IN_OUTPUT = re.compile(r"(?s)## Approved Plan( \(edited by user\))?:\n(.*)")
_PLAN_FILE = re.compile(r"/\.(?:claude|gemini|qwen|kimi[\w-]*)/(?:.*/)?plans/[^/]+\.md$")
# Codex answers with its plan, and sends these words when the person picks "Yes".
_CODEX_PLAN = re.compile(r"(?s)<proposed_plan>(.*)</proposed_plan>|\A(# .*)")
_CODEX_APPROVAL = "Implement the plan."
_WRITES = re.compile(r"\b(?:python3?|node|perl|sed|tee|mv|cp|rm|touch)\b|>\s*[\w./]")
_STEP = r"(?:steps?|phases?|tasks?) \d"
_SAYS_UNFINISHED = re.compile(
    rf"(?i)\b{_STEP}[^.\n]{{0,40}}\b(?:remains?|remaining|not (?:yet )?(?:done|started))"
    rf"|\b(?:continue|proceed|go on) (?:with|to) (?:{_STEP}|the (?:rest|remaining))"
)
_CUT_MARK = "\n[…]\n"


@dataclass
class SessionPlan:
    """A plan that was put to the person or handed over, with the work that followed it."""

    text: str
    turn: int
    time: int
    is_approved: bool
    touched_paths: set[str] = field(default_factory=set)
    is_begun: bool = False
    """Whether the agent did more than look, afterwards."""
    has_reported: bool = False
    """Whether the agent went on, once it had begun, to a final answer or a commit."""
    is_said_unfinished: bool = False
    """Whether its last answer says that steps remain."""
    todo_calls: list[Message] = field(default_factory=list)
    """The changes to the agent's own list of things to do, since the last commit."""

    @property
    def is_cut(self) -> bool:
        """Whether the archive has left out the middle of its text."""
        return _CUT_MARK in self.text

    @property
    def has_open_todos(self) -> bool:
        """Whether the agent's own list has open items, and no commit suggests otherwise."""
        return not all(todo.is_finished for todo in find_todos(self.todo_calls))


def find_session_plans(messages: Iterable[tuple[int, Message]]) -> list[SessionPlan]:
    """Return the plans of a session, given its messages in order of time, each with its turn."""
    plans: list[SessionPlan] = []
    approved = None
    plan_file = ""  # What the agent has written to its file of the plan so far.
    answer = None  # The last answer that may be a plan.
    for turn, message in messages:
        plan = None
        if message.role == "edit" and _PLAN_FILE.search(message.text.replace("\\", "/")):
            plan_file = _apply_edit(plan_file, message)
        elif message.subagent:
            pass
        elif message.origin == PLAN and message.opens_turn:
            plan = SessionPlan(message.text, turn, message.time, is_approved=True)
        elif message.tool in _PLAN_TOOLS:
            is_approved = not message.failed and bool(_APPROVED.search(message.output[:500]))
            plan = SessionPlan(_choose_text(message, plan_file), turn, message.time, is_approved)
        elif message.role == "assistant" and (match := _CODEX_PLAN.search(message.text)):
            answer = SessionPlan(match[1] or match[2], turn, message.time, is_approved=False)
            plan = answer if match[1] else None
        elif message.opens_turn and message.text == _CODEX_APPROVAL and answer:
            answer.is_approved = answer.turn == turn - 1
            plan = answer if answer.is_approved else None
        if plan and plan.text.strip():
            if not plans or plans[-1] is not plan:
                plans.append(plan)
            approved = plan if plan.is_approved else approved
        elif approved:
            _note_work(approved, message)
    return plans


def list_touched_paths(message: Message) -> list[str]:
    """Return the file that an edit changed, or those that a command which may change some names."""
    text = message.text.replace("\\", "/")
    if message.role == "edit":
        return [] if message.failed or _PLAN_FILE.search(text) else [text]
    if message.role == "command" and _WRITES.search(text) and _may_change_files(message):
        return [word for word in re.findall(r"[\w@./-]+", text) if "." in word]
    return []


def _apply_edit(text: str, edit: Message) -> str:
    """Return a file's text after a write or a replacement."""
    if edit.failed:
        return text
    return text.replace(edit.replaced, edit.output, 1) if edit.replaced else edit.output


def _choose_text(call: Message, plan_file: str) -> str:
    """Return the plan of a call for approval: as the person edited it, and whole if possible."""
    argument = _PLAN_ARGUMENT.search(call.text)
    echo = _PLAN_IN_OUTPUT.search(call.output)
    texts = [argument[1] if argument else "", echo[2] if echo else "", plan_file]
    if echo and echo[1]:
        return echo[2]
    texts = list(filter(None, texts))
    return next((text for text in texts if _CUT_MARK not in text), texts[0] if texts else "")


def _note_work(plan: SessionPlan, message: Message) -> None:
    """Record what a message that came after a plan's approval shows of its progress."""
    if paths := list_touched_paths(message):
        plan.touched_paths.update(paths)
        plan.is_begun = True
    if message.role == "command" and find_commits(message):
        plan.is_begun = plan.has_reported = True
        plan.todo_calls.clear()
    elif message.role == "command" and not plan.is_begun:
        plan.is_begun = _may_change_files(message)
    elif message.final and not message.subagent:
        plan.has_reported = plan.is_begun
        plan.is_said_unfinished = bool(_SAYS_UNFINISHED.search(message.text[-2_000:]))
    elif is_todo_call(message):
        plan.todo_calls.append(message)


def _may_change_files(command: Message) -> bool:
    """Return whether a command ran, and did more than look. A script can edit like any tool."""
    return not command.is_refused and not all(
        map(is_read_only_step, parse_shell_steps(command.text))
    )
