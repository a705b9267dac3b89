"""Who is asking, from where and when; and the bounds that they may put on an answer."""

import re
import shlex
import time
import zlib
from collections.abc import Callable, Mapping
from contextlib import nullcontext, suppress
from datetime import datetime
from pathlib import Path
from typing import NamedTuple

from backstory.core.errors import AccessDenied, BadInput
from backstory.core.files import append_to_file, is_reserved_filename
from backstory.core.paths import Environment
from backstory.core.text import replace_surrogates
from backstory.core.time import to_milliseconds

# Which agent's session a command was run from, and how a person gets back into it.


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
    from backstory.redaction.redact import redact_secrets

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


def session_file_name(session: str) -> str:
    name = re.sub(r"[^A-Za-z0-9-]", "_", session)[:80]
    return f"{name}-{zlib.crc32(ascii(session).encode()):x}"


# Who is talking to the agent: the owner, or someone that the host has named.


OWNER = "owner"
SPEAKER_VARIABLE = "BACKSTORY_PRINCIPAL"
_REFUSED = "(refused)"
_KEPT_SECONDS = 90 * 24 * 3600


def validate_person_id(given: str) -> str:
    """An id is also a folder's name, on systems that ignore letter case too."""
    id = given.lower()
    is_owner_in_disguise = id == OWNER != given
    if (
        not re.fullmatch(r"\w[\w.@+-]{0,59}(?<!\.)", id)
        or is_owner_in_disguise
        or is_reserved_filename(id)
    ):
        raise BadInput(
            f"{given!r} cannot be a person's id. Use up to 60 letters, digits and . _ @ + -"
        )
    return id


def resolve_speaker(environment: Environment, given: str | None, session: str) -> str:
    """A client may strip the environment of what it starts, so its hooks leave a record."""
    if given is not None or (given := environment.variables.get(SPEAKER_VARIABLE) or None):
        return validate_person_id(given)
    sessions = {session, *session.split("+")} - {""}
    heard = [found[-1] for one in sorted(sessions) if (found := read_speakers(environment, one))]
    return validate_person_id(next((one for one in heard if one != OWNER), OWNER))


def record_speaker(environment: Environment, session: str) -> str:
    """For a hook. An id that is refused is recorded as such, so that commands refuse too."""
    given = environment.variables.get(SPEAKER_VARIABLE) or OWNER
    try:
        speaker = validate_person_id(given)
    except BadInput:
        _note(environment, session, _REFUSED)
        raise
    with suppress(OSError) if speaker == OWNER else nullcontext():
        _note(environment, session, speaker)
    return speaker


def _note(environment: Environment, session: str, speaker: str) -> None:
    if session and read_speakers(environment, session)[-1:] != [speaker]:
        append_to_file(_record(environment, session), f"{speaker}\n".encode())


def prune_speakers(environment: Environment) -> None:
    """A session that has no record counts as the owner's, so only theirs can go."""
    for path in (environment.state_dir / "speakers").glob("*"):
        with suppress(OSError):
            is_old = path.stat().st_mtime < time.time() - _KEPT_SECONDS
            if is_old and path.read_bytes().split() == [OWNER.encode()]:
                path.unlink()


def read_speakers(environment: Environment, session: str) -> list[str]:
    with suppress(FileNotFoundError, NotADirectoryError):
        return _record(environment, session).read_bytes().decode(errors="replace").split()
    return []


def _record(environment: Environment, session: str) -> Path:
    return environment.state_dir / "speakers" / session_file_name(session)


def _refuse_recovery(request: "Request") -> None:
    raise AccessDenied("An interrupted change must be finished first. Run `backstory index`.")


class Request(NamedTuple):
    environment: Environment
    cwd: Path | None
    clock: Callable[[], datetime]
    fallback_session: Callable[[], str]
    """Names the session when nothing else does."""
    notify: Callable[[str], None]
    """Takes a remark that is not part of the result."""
    project: str | None = None
    session: str | None = None
    principal: str | None = None
    recover: Callable[["Request"], None] = _refuse_recovery
    """Finishes what a killed writer left half done. Only requests that write need one."""

    @property
    def speaker(self) -> str:
        variables = self.environment.variables
        callers = (identify_caller(self.session, variables), identify_caller(None, variables))
        sessions = "+".join({caller.session: None for caller in callers if caller})
        return resolve_speaker(self.environment, self.principal, sessions)

    def require_owner(self) -> None:
        if (speaker := self.speaker) != OWNER:
            raise AccessDenied(
                f"That is the owner's. {speaker} can read the persona, and read and change the "
                f"facts in people/{speaker}."
            )

    def without_warnings(self) -> "Request":
        return self._replace(notify=lambda _: None)

    def for_maintenance(self) -> "Request":
        """For what is done to the whole store, whoever happens to set it off."""
        request = self if self.speaker == OWNER else self.without_warnings()
        return request._replace(principal=OWNER, project=None)


def check_limit(limit: int | None) -> None:
    if limit is not None and limit < 1:
        raise BadInput("The limit must be at least 1.")


def to_millisecond_range(
    since: datetime | None, until: datetime | None
) -> tuple[int | None, int | None]:
    """In milliseconds, as the history has its times."""
    return to_milliseconds(since) if since else None, to_milliseconds(until) if until else None
