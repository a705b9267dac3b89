"""A project's standing rules for agents, from the files that the clients themselves read."""

import filecmp
import re
from pathlib import Path

from backstory.base.errors import BadInput
from backstory.base.files import decode_with_encoding
from backstory.base.redaction.texts import redact
from backstory.projects.trust import is_within_repo

RULE_FILES = ("CLAUDE.md", ".claude/CLAUDE.md", "AGENTS.md")
_BYTES_READ = 1_000_000


def read_paragraphs(path: Path) -> list[str]:
    if path.stat().st_size > _BYTES_READ:
        raise BadInput(f"{path.name} is over {_BYTES_READ // 10**6} MB")
    text = redact(decode_with_encoding(path.read_bytes(), path)[0])  # A key can span paragraphs.
    return [part.strip("\n") for part in re.split(r"\n\s*\n", text) if part.strip()]


def read_project_rules(root: Path, name: str) -> list[str]:
    """Nothing for a file that only imports another, or is the same as one before it."""
    path = root / name
    if not path.is_file():
        return []
    if not is_within_repo(path, root) or path.resolve().suffix.lower() not in (".md", ".mdc"):
        raise BadInput(f"{path.name} is a link out of the project, or to another kind of file")
    earlier = (root / one for one in RULE_FILES[: RULE_FILES.index(name)])
    if any(one.is_file() and filecmp.cmp(one, path, shallow=False) for one in earlier):
        return []
    return [part for part in read_paragraphs(path) if not re.fullmatch(r"\s*@\S+\.md\s*", part)]
