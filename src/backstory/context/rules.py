"""A project's standing rules for agents, from the files that the clients themselves read."""

import filecmp
import re
from pathlib import Path

from backstory.base.errors import BadInput
from backstory.base.files import decode
from backstory.base.redaction.texts import safe
from backstory.projects.trust import lies_within

FILES = ("CLAUDE.md", ".claude/CLAUDE.md", "AGENTS.md")
_BYTES_READ = 1_000_000


def paragraphs(path: Path) -> list[str]:
    if path.stat().st_size > _BYTES_READ:
        raise BadInput(f"{path.name} is over {_BYTES_READ // 10**6} MB")
    text = safe(decode(path.read_bytes(), path)[0])  # A key can span paragraphs.
    return [part.strip("\n") for part in re.split(r"\n\s*\n", text) if part.strip()]


def rules_in(root: Path, name: str) -> list[str]:
    """Nothing for a file that only imports another, or is the same as one before it."""
    path = root / name
    if not path.is_file():
        return []
    if not lies_within(path, root) or path.resolve().suffix.lower() not in (".md", ".mdc"):
        raise BadInput(f"{path.name} is a link out of the project, or to another kind of file")
    earlier = (root / one for one in FILES[: FILES.index(name)])
    if any(one.is_file() and filecmp.cmp(one, path, shallow=False) for one in earlier):
        return []
    return [part for part in paragraphs(path) if not re.fullmatch(r"\s*@\S+\.md\s*", part)]
