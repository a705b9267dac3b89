"""The message record that every agent's transcript is read into."""

from typing import Literal, NamedTuple

Role = Literal["user", "assistant", "task", "command", "read", "edit", "tool"]

SPEECH_ROLES: tuple[Role, ...] = ("user", "assistant", "task")


class Message(NamedTuple):
    """One thing said or done in a session.

    The archive stores these as arrays, so a new field goes at the end and has a default.
    """

    role: Role
    """`user` was typed by a person; `task` is what one agent asked of another."""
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
    """What the call printed, or an edit's new text."""
    replaced: str = ""
    """An edit's old text."""
    exit_code: int | None = None
    failed: bool = False
    is_own_call: bool = False
    """A call to Backstory itself. Its result is dropped and it is never searched."""
    cwd: str = ""
    branch: str = ""
    subagent: str = ""

    def with_context(self, time: int, key: int, cwd: str, branch: str, subagent: str) -> "Message":
        """Return a copy with these five fields replaced."""
        # This runs for every message read, and takes a third of the time of `_replace`.
        return tuple.__new__(
            Message, (*self[:2], time, key, *self[4:11], cwd, branch, subagent, *self[14:])
        )
