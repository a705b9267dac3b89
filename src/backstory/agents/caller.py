"""Which agent's session a command was run from, and how a person gets back into it."""

import shlex
from collections.abc import Mapping
from typing import NamedTuple

from backstory.base.text import replace_surrogates

# The session of a person at the web page, who leaves no transcript.
WEB_SESSION = "web-page"
# The variable that each client gives to the commands it runs, and its command to resume.
_CLIENTS = {
    "codex": ("CODEX_THREAD_ID", "codex resume {}"),
    "pi": ("PI_SESSION_ID", "pi --session {}"),
    "qwen": ("QWEN_CODE_SESSION_ID", "qwen --resume {}"),
    "gemini": ("GEMINI_SESSION_ID", "gemini --resume {}"),
    "copilot-cli": ("COPILOT_AGENT_SESSION_ID", "copilot --resume={}"),
    "opencode": ("OPENCODE_SESSION_ID", "opencode -s {}"),  # Our plugin sets it.
    "claude-code": ("CLAUDE_CODE_SESSION_ID", "claude --resume {}"),
    "omp": ("", "omp -r {}"),
}


class Caller(NamedTuple):
    session: str
    """What claims and selections are kept under."""
    agent: str = ""
    """Empty if it is not known."""
    id: str = ""
    """The agent's own id for the session; empty for a caller who gave none."""
    parent_ref: str = ""
    """The ref of the conversation, for a worker in it that has a name of its own."""

    @property
    def conversation_ref(self) -> str:
        return self.parent_ref or self.ref

    @property
    def ref(self) -> str:
        return f"{self.agent}:{self.id}" if self.agent else self.id

    @property
    def resume_command(self) -> str:
        """An id that came with no agent is taken for pi's, as org-agent-memory takes it."""
        return _CLIENTS[self.agent or "pi"][1].format(shlex.quote(self.id)) if self.id else ""


def clean_session_id(session: str) -> str:
    """A session's id as it is stored. Most are UUIDs, which spares hooks loading the rules."""
    if not session.strip("0123456789abcdef-"):
        return session
    from backstory.base.redaction.gate import redact_secrets

    return redact_secrets(replace_surrogates(session))


def identify_caller(given: str | None, variables: Mapping[str, str]) -> Caller | None:
    clients = {
        agent: clean_session_id(id)
        for agent, (variable, _) in _CLIENTS.items()
        if (id := variables.get(variable, "").strip())
    }
    given = given or variables.get("BACKSTORY_SESSION")
    if not given and clients:
        # An agent that another started has both ids, and must not pass for the outer one.
        return Caller("+".join(clients.values()), *next(iter(clients.items())))
    if not (
        given := clean_session_id(given or variables.get("ORG_AGENT_MEMORY_SESSION", "")).strip()
    ):
        return None
    prefix, _, id = given.partition(":")
    agent = "claude-code" if prefix == "claude" else prefix
    if id and agent in _CLIENTS:
        return Caller(id, agent, id)
    if agent := next((one for one, id in clients.items() if id == given), ""):
        return Caller(given, agent, given)
    return Caller(given, "", given, next((f"{one}:{id}" for one, id in clients.items()), ""))
