"""The commands that go back into a session, or start another agent on its work."""

import os
import shlex
from dataclasses import dataclass

from backstory.agents.registry import AGENT_TITLES, load_agent
from backstory.base.errors import NotFound
from backstory.history.sessions import Session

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
