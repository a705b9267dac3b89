"""A project's `identity.md`. Redaction is slow to load, so its result is cached."""

import zlib
from contextlib import suppress
from pathlib import Path

from backstory.base.errors import BadInput
from backstory.base.files import decode_text, write_atomically

_CHARACTERS_AT_MOST = 40_000


def load_redacted_identity(path: Path | None, cache: Path, project: str) -> str:
    """None is for a project that has none, whose copy then goes too."""
    copy = cache / "identities" / f"{zlib.crc32(ascii(project).encode()):x}"
    if path is None:
        copy.unlink(missing_ok=True)
        return ""
    content = path.read_bytes()
    mark = b"%x %d\n" % (zlib.crc32(content), len(content))
    with suppress(OSError, ValueError):
        if (held := copy.read_bytes()).startswith(mark) and held.endswith(mark):
            return held[len(mark) : -len(mark)].decode()
    from backstory.base.redaction.texts import redact

    try:
        lines = decode_text(content, Path(path.name)).splitlines()
    except BadInput as error:  # Left out without a word, it would seem to be in force.
        return f"Not read: {error}"
    text = redact("\n".join(lines)[:_CHARACTERS_AT_MOST])
    with suppress(OSError):
        write_atomically(copy, mark + text.encode() + mark, durable=False)
    return text
