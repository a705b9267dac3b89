"""Who is talking to the agent: the owner, or someone that the host has named."""

import re
import time
from contextlib import nullcontext, suppress
from pathlib import Path

from backstory.agents.signs import session_file_name
from backstory.base.environment import Environment
from backstory.base.errors import BadInput
from backstory.base.files import append_to_file, is_reserved_filename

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
