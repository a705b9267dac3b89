"""The ids by which a fact is known on every machine, whatever its file is called or says.

A fact's id is `id:` in its front matter. Two facts that were merged into one keep both ids, the
second under `other_ids:`. A file that has none yet has one derived from what it does have.
"""

import hashlib
import os
import re
from collections.abc import Iterable, Sequence
from contextlib import suppress

from backstory.core.errors import BadInput
from backstory.core.files import decode_lossy
from backstory.facts.format import edit_fact_content, read_raw_keys

ID_KEYS = ("id", "other_ids")
_ID = re.compile(r"\bf[0-9a-f]{11}\b")
# These find the ids without parsing YAML, so also in a file that cannot be read as a fact.
_FIRST_KEY_IS_ID = re.compile(rb"---\nid: (f[0-9a-f]{11})\n")
_FRONT_MATTER = re.compile(r"(?s)\s*---.*?(?:[\r\n]---|$)")
_ID_ENTRY = re.compile(r"""(?mi)^[ \t]*["']?(?:id|other_ids)["']?[ \t]*:.*(?:\n[ \t]*- .*)*\n?""")


def new_fact_id() -> str:
    """Return a random id. Its first letter keeps YAML from reading it as a number."""
    return "f" + os.urandom(6).hex()[:11]


def read_fact_ids(content: bytes) -> list[str]:
    """Return the ids that are written in a fact's file. An `id:` of the user's own is not one."""
    if b"other_ids" not in content and (usual := _FIRST_KEY_IS_ID.match(content)):
        return [usual[1].decode()]
    front = _FRONT_MATTER.match(decode_lossy(content).replace("\r", "\n"))
    entries = _ID_ENTRY.findall(front[0].replace("\n\n", "\n")) if front else []
    return list(dict.fromkeys(_ID.findall("".join(entries))))


def derive_fact_id(key: str, slug: str, content: bytes) -> str:
    """Return the id of a file that has none, which is the same on every machine.

    It follows from the scope's key, the slug, and `created` or else the fact's words.
    """
    seed = f"{key}\0{slug.casefold()}\0{read_created(content) or read_words(content)}"
    return "f" + hashlib.sha256(seed.encode(errors="replace")).hexdigest()[:11]


def list_fact_ids(keys: Iterable[str], slug: str, content: bytes) -> list[str]:
    """Return a file's written ids, or else the one derived under each key that its scope had."""
    return read_fact_ids(content) or [derive_fact_id(key, slug, content) for key in sorted(keys)]


def with_fact_ids(content: bytes, ids: Sequence[str]) -> bytes:
    """Return a fact's file with exactly these ids, or unchanged if it cannot be edited."""
    if set(read_fact_ids(content)) == set(ids):
        return content
    with suppress(BadInput):
        present = read_raw_keys(content).get("id")
        if present and not _ID.fullmatch(str(present)):
            return edit_fact_content(content, {"other_ids": sorted(ids)})
        first, *others = sorted(ids)
        return edit_fact_content(content, {"id": first, "other_ids": others})
    return content


def without_fact_ids(text: str) -> str:
    """Return a fact file's text as it was before any id was written into it."""
    if not (front := _FRONT_MATTER.match(text)):
        return text
    kept = _ID_ENTRY.sub(lambda entry: "" if _ID.search(entry[0]) else entry[0], front[0])
    return re.sub(r"\A---\r?\n---\r?\n", "", kept + text[front.end() :])


def read_created(content: bytes) -> str:
    """Return a fact's `created` as it is written, or "" if it has none or cannot be read."""
    with suppress(BadInput):
        return str(read_raw_keys(content).get("created", ""))
    return ""


def read_words(content: bytes) -> str:
    """Return what a fact says, without its bookkeeping and whatever its spacing and encoding."""
    try:
        keys = read_raw_keys(content)
        text = " ".join(str(keys.get(name, "")) for name in ("description", "apply", "body"))
    except BadInput:
        text = decode_lossy(content)
    return " ".join(text.split())
