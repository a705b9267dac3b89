"""Read a shelf's files as facts."""

from datetime import datetime
from pathlib import Path
from typing import NamedTuple

from backstory.base.errors import BadInput, NoMatch
from backstory.base.redaction.gate import redact_secrets
from backstory.base.redaction.texts import redact
from backstory.facts import document
from backstory.facts.fact import Fact
from backstory.facts.shelf import FactFolder, slug_from_filename
from backstory.projects import trust


class StoredFact(NamedTuple):
    folder: FactFolder
    filename: str
    content: bytes
    fact: Fact


def load_fact(shelf: FactFolder, name: str) -> StoredFact:
    """Raises `BadInput`, naming the file, for one that must be skipped."""
    path = shelf.path / name
    try:
        if (content := shelf.read_file(name)) is None:
            raise NoMatch(f"{path} is gone.")
        fact = document.parse_fact(content, shelf.scope, slug_from_filename(name))
        trusted = shelf.trusted_hashes
        if (
            trusted is not None
            and fact.pinned
            and trusted.get(name) != trust.content_sha256(content)
        ):
            raise BadInput("it is pinned and has changed. Read it, then run `backstory trust`")
        if not fact.time:
            fact = fact._replace(
                updated=datetime.fromtimestamp(int(path.stat().st_mtime)).astimezone()
            )
    except (BadInput, OSError) as error:
        raise BadInput(redact(f"{path}: {str(error).rstrip('.')}.")) from None
    return StoredFact(shelf, name, content, fact._replace(path=redact(str(path))))


def fact_secret_warning(path: Path, content: bytes) -> str:
    """What to tell the user about this file; empty if it holds no secret."""
    text = f"{path.name}\n{content.replace(bytes(1), b'').decode(errors='replace')}"
    if (hidden := redact_secrets(text)) == text:
        return ""
    pairs = zip(text.split("\n"), hidden.split("\n"), strict=False)
    line = next((number for number, (old, new) in enumerate(pairs) if old != new), 0)
    where = f"at line {line}" if line else "in its name"
    return redact(f"{path} seems to hold a secret, {where}. It is not committed until that is out.")
