"""The message record that every agent's transcript is read into."""

from typing import Literal, NamedTuple

Role = Literal["user", "assistant", "task", "command", "read", "edit", "tool", "notice"]

SPEECH_ROLES: tuple[Role, ...] = ("user", "assistant", "task")

# Origins: whose words a message holds.
TYPED = "typed"
AGENT = "agent"
PLAN = "plan"
"""A plan that the client handed over from another session."""
CLIENT = "client"
"""The client, or a launcher around it, as when a button is pressed."""
PROGRAM = "program"
"""Another program, which used the agent as a function. The agent's replies to it count too."""

# Occasions: how a person spoke, if not by a prompt between turns.
MID_TURN = "mid-turn"
REFUSAL = "refusal"
"""Marks both the call that they refused and what they typed as they did."""
ANSWER = "answer"
"""The text is the agent's question, `ANSWER_MARK`, and what they chose or typed."""
INTERRUPTION = "interruption"
ANSWER_MARK = "\n→ "


class Message(NamedTuple):
    """One thing said or done in a session.

    The archive stores these as arrays, so a new field goes at the end and has a default.
    """

    role: Role
    """`user` was typed by a person; `task` is any other prompt; `notice` marks an interruption."""
    text: str
    """What was said, the command, the file's path, or another tool's arguments."""
    time: int = 0
    """Milliseconds since the epoch."""
    key: int = 0
    """A hash that is the same in every copy of this message, as after a fork."""
    final: bool = False
    """An assistant's answer that ends its turn, as opposed to narration along the way."""
    tool: str = ""
    """The agent's name for the tool; `user` for a command that the person ran."""
    output: str = ""
    """What the call printed, an edit's new text, or what a program wrapped around a prompt."""
    replaced: str = ""
    """An edit's old text."""
    exit_code: int | None = None
    failed: bool = False
    is_own_call: bool = False
    """A call to Backstory itself. Its result is dropped and it is never searched."""
    cwd: str = ""
    branch: str = ""
    subagent: str = ""
    origin: str = ""
    """`PLAN`, `CLIENT` or `PROGRAM`. Empty where the role says it: see `resolve_origin`."""
    occasion: str = ""
    duration: int = 0
    """Milliseconds from a command's call to its result, or 0 if that is not known."""

    @property
    def opens_turn(self) -> bool:
        """Whether this is a prompt of the main thread. An answer to a question is none."""
        if self.role == "user":
            return self.occasion != ANSWER and not self.subagent
        return self.role == "task" and bool(self.origin) and not self.subagent

    @property
    def is_refused(self) -> bool:
        """Whether this is a call that the person did not allow, and so never ran."""
        return self.occasion == REFUSAL and self.role != "user"

    def resolve_origin(self) -> str:
        """Return whose words these are, which is `TYPED` or `AGENT` unless another is recorded."""
        return self.origin or (TYPED if self.role == "user" or self.tool == "user" else AGENT)

    def with_context(self, time: int, key: int, cwd: str, branch: str, subagent: str) -> "Message":
        """Return a copy with these five fields replaced."""
        # This runs for every message read, and takes a third of the time of `_replace`.
        return tuple.__new__(
            Message, (*self[:2], time, key, *self[4:11], cwd, branch, subagent, *self[14:])
        )
