"""A project's name, which is also the name of its folder and of its file."""

import re

from backstory.base.errors import BadInput
from backstory.base.files import is_reserved_filename

_BYTES_AT_MOST = 200


def slugify_project_name(text: str) -> str:
    return re.sub(r"[^\w.-]+", "-", text).strip("-.")


def project_name_key(name: str) -> str:
    """What two names have in common if they are the same."""
    return slugify_project_name(name).casefold()


def is_path_like(given: str) -> bool:
    return given in (".", "..", "~") or "/" in given or "\\" in given


def validate_project_name(given: str) -> str:
    name = slugify_project_name(given)
    is_too_long = len(name.encode()) > _BYTES_AT_MOST
    if not name or is_path_like(given) or is_too_long or is_reserved_filename(name):
        raise BadInput(
            f"{given!r} cannot be a project's name. Use letters, digits, dots and dashes, "
            f"up to {_BYTES_AT_MOST} of them."
        )
    return name


def reject_secret_name(name: str) -> None:
    from backstory.base.redaction.texts import redact  # Hooks load this module.

    if redact(name) != name:
        raise BadInput(f"{redact(name)} cannot be a project's name: it seems to be a secret.")
