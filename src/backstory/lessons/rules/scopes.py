"""A small file for each project with the words by which its rules name files.

The hook runs after every read and edit. With these files it can tell, without opening a database,
that no rule is about the path. They are erased with the rest of the lessons' cache.
"""

import zlib
from collections.abc import Iterable
from contextlib import suppress
from typing import TYPE_CHECKING

from backstory.core.files import write_atomically
from backstory.core.paths import Environment

if TYPE_CHECKING:
    from backstory.lessons.model import Lesson

_FILE_PREFIX = "lessons-scopes-"


def save_scopes(environment: Environment, project: str, rules: Iterable["Lesson"]) -> None:
    """Store the terms to which a project's active rules are limited, in place of earlier ones."""
    from backstory.lessons.model import ACTIVE

    terms = {term for rule in rules if rule.status == ACTIVE for term in rule.detail["scope"]}
    path = environment.cache_dir / f"{_FILE_PREFIX}{zlib.crc32(ascii(project).encode()):x}"
    if terms:
        write_atomically(path, " ".join(sorted(terms)).encode(), durable=False)
    else:
        path.unlink(missing_ok=True)


def may_name_path(environment: Environment, paths: Iterable[str]) -> bool:
    """Return whether a rule of any project may be about one of these paths."""
    text = " ".join(paths).lower()
    for file in environment.cache_dir.glob(f"{_FILE_PREFIX}*"):
        with suppress(OSError):
            if may_have_term(text, file.read_text("utf-8", errors="replace").split()):
                return True
    return False


def may_have_term(text: str, terms: Iterable[str]) -> bool:
    """Return whether a text in lower case may have one of the terms, without loading the stemmer.

    A term is the start of its word, but for its last letter and any accents.
    """
    return any(term[:-1] in text or not text.isascii() for term in terms)
