"""A request to Backstory: who is asking, from where and when.

The *caller* is the agent's session that a command was run from. The *speaker* is the person who is
talking to that agent: the owner, or someone that the host has named.
"""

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

OWNER = "owner"
SPEAKER_VARIABLE = "BACKSTORY_PRINCIPAL"
# The session of a person at the web page, who leaves no transcript.
WEB_SESSION = "web-page"
_REFUSED_SPEAKER = "(refused)"
_RETENTION_SECONDS = 90 * 24 * 3600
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
    """The agent's session that a command was run from."""

    session: str
    """The name under which its claims and selections are stored."""
    agent: str = ""
    """Empty if it is not known."""
    id: str = ""
    """The agent's own id for the session; empty for a caller who gave none."""
    parent_ref: str = ""
    """The ref of the conversation, for a worker in it that has a name of its own."""

    @property
    def conversation_ref(self) -> str:
        """The ref of the conversation that a worker belongs to, or else the caller's own."""
        return self.parent_ref or self.ref

    @property
    def ref(self) -> str:
        """The session's ref: `agent:id`, or only the id if the agent is not known."""
        return f"{self.agent}:{self.id}" if self.agent else self.id

    @property
    def resume_command(self) -> str:
        """The shell command that resumes the session, or "" if it has no id."""
        if not self.id:
            return ""
        # An id that came with no agent is taken for pi's, as org-agent-memory takes it.
        _, template = _CLIENTS[self.agent or "pi"]
        return template.format(shlex.quote(self.id))


def _refuse_to_prepare(request: "Request") -> None:
    """Raise `AccessDenied`, for a request that has no way to get `memory/` ready for a change."""
    raise AccessDenied("An upgrade or a purge must be finished first. Run `backstory index`.")


class Request(NamedTuple):
    """Everything that a command, hook or tool call knows about who is asking, where and when."""

    environment: Environment
    cwd: Path | None
    clock: Callable[[], datetime]
    fallback_session: Callable[[], str]
    """Names the session when nothing else does."""
    notify: Callable[[str], None]
    """Takes a warning that is not part of the result."""
    project: str | None = None
    session: str | None = None
    principal: str | None = None
    """The speaker's id, if it was given explicitly."""
    prepare: Callable[["Request"], None] = _refuse_to_prepare
    """Upgrades `memory/`, and finishes a purge. Only requests that write need one."""
    as_typed: bool = False
    """Whether the owner overrules redaction for the tasks, captures and facts that this saves."""
    keeps_new_entries: bool = False
    """Whether a new task or capture is versioned at once, and not by the next background job."""

    @property
    def speaker(self) -> str:
        """The id of the person who is talking to the agent, or `OWNER`."""
        variables = self.environment.variables
        callers = (identify_caller(self.session, variables), identify_caller(None, variables))
        sessions = dict.fromkeys(caller.session for caller in callers if caller)
        return resolve_speaker(self.environment, self.principal, "+".join(sessions))

    def require_owner(self) -> None:
        """Raise `AccessDenied` unless the person speaking is the owner of this memory."""
        speaker = self.speaker
        if speaker != OWNER:
            raise AccessDenied(
                f"That is the owner's. {speaker} can read the persona, and read and change the "
                f"facts in people/{speaker}."
            )

    def without_warnings(self) -> "Request":
        """Return a copy of the request that drops warnings instead of showing them."""
        return self._replace(notify=lambda _: None)

    def for_maintenance(self) -> "Request":
        """Return a copy that acts as the owner on the whole store, whoever set the work off.

        A speaker other than the owner gets none of its warnings.
        """
        request = self if self.speaker == OWNER else self.without_warnings()
        return request._replace(principal=OWNER, project=None)


def clean_session_id(session: str) -> str:
    """Return a session's id as it is stored, with any credential in it redacted."""
    agent, _, id = session.rpartition(":")
    if (not agent or agent in _CLIENTS) and not id.strip("0123456789abcdef-"):
        return session  # Most ids are UUIDs, which spares hooks loading the rules.
    from backstory.redaction.redact import redact_secrets

    return redact_secrets(replace_surrogates(session))


def identify_caller(session: str | None, variables: Mapping[str, str]) -> Caller | None:
    """Identify the calling session from its given name, or else from environment variables.

    The name may be `agent:id`, a bare id, or a worker's own name. None if nothing names a session.
    """
    ids_by_agent = {}
    for agent, (variable, _) in _CLIENTS.items():
        if id := variables.get(variable, "").strip():
            ids_by_agent[agent] = clean_session_id(id)
    session = session or variables.get("BACKSTORY_SESSION")
    if not session and ids_by_agent:
        # An agent that another started has both ids, and must not pass for the outer one.
        agent, id = next(iter(ids_by_agent.items()))
        return Caller("+".join(ids_by_agent.values()), agent, id)
    session = clean_session_id(session or variables.get("ORG_AGENT_MEMORY_SESSION", "")).strip()
    if not session:
        return None
    prefix, _, id = session.partition(":")
    agent = "claude-code" if prefix == "claude" else prefix
    if id and agent in _CLIENTS:
        return Caller(id, agent, id)
    for agent, id in ids_by_agent.items():
        if id == session:
            return Caller(id, agent, id)
    parent_ref = next((f"{agent}:{id}" for agent, id in ids_by_agent.items()), "")
    return Caller(session, id=session, parent_ref=parent_ref)


def session_file_name(session: str) -> str:
    """Turn a session's id into a safe file name, with a checksum to keep similar ids apart."""
    name = re.sub(r"[^A-Za-z0-9-]", "_", session)[:80]
    return f"{name}-{zlib.crc32(ascii(session).encode()):x}"


def validate_person_id(text: str) -> str:
    """Return a person's id in lower case, or raise `BadInput` if it cannot be one.

    An id is also a folder's name, which must work on systems that ignore letter case too.
    """
    id = text.lower()
    is_well_formed = re.fullmatch(r"\w[\w.@+-]{0,59}(?<!\.)", id)
    is_owner_in_disguise = id == OWNER and text != OWNER
    if not is_well_formed or is_owner_in_disguise or is_reserved_filename(id):
        raise BadInput(
            f"{text!r} cannot be a person's id. Use up to 60 letters, digits and . _ @ + -"
        )
    return id


def resolve_speaker(environment: Environment, principal: str | None, session: str) -> str:
    """Return the speaker: `principal`, else the variable's, else the session's, else the owner.

    A client may strip the environment of what it starts, so its hooks record each session's
    speaker. `session` may join several ids with `+`; then any guest among them wins over the owner.
    """
    if principal is not None:
        return validate_person_id(principal)
    if principal := environment.variables.get(SPEAKER_VARIABLE):
        return validate_person_id(principal)
    sessions = sorted({session, *session.split("+")} - {""})
    for speakers in [read_speakers(environment, name) for name in sessions]:
        if speakers and speakers[-1] != OWNER:
            return validate_person_id(speakers[-1])
    return OWNER


def record_speaker(environment: Environment, session: str) -> str:
    """Record and return the speaker that a hook's variables name, or else the owner.

    An invalid id raises `BadInput` and is recorded as refused, so that commands refuse too.
    """
    try:
        speaker = validate_person_id(environment.variables.get(SPEAKER_VARIABLE) or OWNER)
    except BadInput:
        _append_speaker(environment, session, _REFUSED_SPEAKER)
        raise
    # A session with no record counts as the owner's, so only a guest's record must not fail.
    with suppress(OSError) if speaker == OWNER else nullcontext():
        _append_speaker(environment, session, speaker)
    return speaker


def prune_speakers(environment: Environment) -> None:
    """Delete the old speaker records of sessions in which only the owner spoke.

    The others must stay, since a session with no record counts as the owner's.
    """
    for path in (environment.state_dir / "speakers").glob("*"):
        with suppress(OSError):
            is_old = path.stat().st_mtime < time.time() - _RETENTION_SECONDS
            if is_old and path.read_bytes().split() == [OWNER.encode()]:
                path.unlink()


def read_speakers(environment: Environment, session: str) -> list[str]:
    """Return the speakers that are recorded for a session, in the order in which they spoke."""
    path = _locate_speakers_file(environment, session)
    with suppress(FileNotFoundError, NotADirectoryError):
        return path.read_bytes().decode(errors="replace").split()
    return []


def check_limit(limit: int | None) -> None:
    """Raise `BadInput` if a limit on the number of results is given and is below 1."""
    if limit is not None and limit < 1:
        raise BadInput("The limit must be at least 1.")


def to_millisecond_range(
    since: datetime | None, until: datetime | None
) -> tuple[int | None, int | None]:
    """Convert both ends of a time range to Unix milliseconds, leaving an open end as None."""
    return to_milliseconds(since) if since else None, to_milliseconds(until) if until else None


def _append_speaker(environment: Environment, session: str, speaker: str) -> None:
    """Add a speaker to a session's record, unless they are already its latest."""
    if session and read_speakers(environment, session)[-1:] != [speaker]:
        append_to_file(_locate_speakers_file(environment, session), f"{speaker}\n".encode())


def _locate_speakers_file(environment: Environment, session: str) -> Path:
    """Return the path of the state file that lists who has spoken in a session."""
    return environment.state_dir / "speakers" / session_file_name(session)
