"""A fact's file. A change keeps comments, unknown keys, line endings and the encoding."""

import re
from collections.abc import Mapping, Sequence
from datetime import datetime, time
from pathlib import Path
from typing import Any, NamedTuple

from backstory.core import front_matter
from backstory.core.errors import BadInput, NoMatch
from backstory.core.files import Encoding, decode_lossy, decode_with_encoding, detect_newline
from backstory.core.front_matter import FrontMatterParts, UnquotedStr, YamlValue
from backstory.core.text import shorten_line
from backstory.facts import scopes, values
from backstory.facts.model import (
    ACTIVE,
    FACT_LIST_FIELDS,
    SUPERSEDED,
    Fact,
    FactFolder,
    make_fact_ref,
    slug_from_filename,
)
from backstory.projects import trust
from backstory.redaction.redact import redact_secrets
from backstory.redaction.user_text import redact

MAX_FACT_BYTES = 1_000_000
_CONFLICT = re.compile(r"(?ms)(?>.*?^<{7} )(?>.*?^={7}$).*?^>{7} ")


class _Text(NamedTuple):
    parts: FrontMatterParts
    newline: str
    encoding: Encoding
    body: str
    """With its own line endings."""


def _text(content: bytes) -> _Text:
    if len(content) > MAX_FACT_BYTES:
        raise BadInput(f"it has over {MAX_FACT_BYTES:,} bytes")
    raw, encoding = decode_with_encoding(content, Path("it"))
    newline = detect_newline(raw)
    text = re.sub(r"\r\n?", "\n", raw)
    if "\0" in text:
        raise BadInput("it is not text. Save it as UTF-8")
    if "\n=======\n" in text and _CONFLICT.match(text):
        raise BadInput("it has a merge conflict")
    parts = front_matter.split_front_matter(text)
    if lines := text[: len(text) - len(parts.body)].count("\n"):
        raw = re.split(r"\r\n?|\n", raw, maxsplit=lines)[-1]
    return _Text(parts, newline, encoding, raw if parts.body else "")


def parse_fact(content: bytes, scope: str, slug: str) -> Fact:
    """Plain Markdown with no front matter is a fact too. The errors speak of the file as "it"."""
    parts = _text(content).parts
    first_line = parts.opening.count("\n") + 1
    given = values.translate_aigg_keys(
        front_matter.parse_front_matter(parts.yaml_text, first_line=first_line)
    )
    for name in FACT_LIST_FIELDS:
        if isinstance(line := given.get(name), str):
            given[name] = line.split(",")
    known = {name: given[name] for name in values.FACT_FIELDS if given.get(name, "") != ""}
    fields = values.validate_fact_fields(known | {"body": parts.body})
    opening = next((line for line in fields["body"].split("\n") if line.strip("# ")), "")
    fields["description"] = (
        fields.get("description")
        or shorten_line(opening.lstrip("# "), values.MAX_DESCRIPTION_CHARS)
        or fields.get("name")
    )
    if not fields["description"]:
        raise BadInput("it says nothing")
    if scope == scopes.SELF:
        fields = {"pinned": True, "locked": True} | fields
    fields.setdefault("status", SUPERSEDED if fields.get("superseded_by") else ACTIVE)
    values.check_validity_period(fields.get("valid_from"), fields.get("valid_to"))
    return Fact(make_fact_ref(scope, redact(slug)), scope, redact(slug), **fields)


def edit_fact_content(content: bytes, changes: Mapping[str, Any]) -> bytes:
    """An empty value removes its key. Empty `content` starts a new file."""
    parts, newline, encoding, body = _text(content)
    keys = {key: _stored(value) for key, value in changes.items() if key != "body"}
    if "triggers" in keys and "match" in front_matter.parse_front_matter(parts.yaml_text):
        keys["triggers"] = keys["triggers"] or []  # Otherwise `match` would count again.
    matter = front_matter.edit_front_matter(parts.yaml_text, keys)
    if "body" in changes:
        body = f"\n{changes['body']}\n".replace("\n", newline) if changes["body"] else ""
    closing = parts.closing.removesuffix("\n") + "\n" if parts.closing else "---\n"
    head = (parts.opening or "---\n") + matter + closing
    return encoding.encode(head.replace("\n", newline) + body)


def build_fact_content(fields: Mapping[str, Any]) -> bytes:
    """What `changed` makes of no content, in a fraction of the time."""
    matter = front_matter.format_front_matter(
        {k: _stored(v) for k, v in fields.items() if k != "body"}
    )
    body = f"\n{fields['body']}\n" if fields.get("body") else ""
    return f"---\n{matter}---\n{body}".encode()


def fact_front_matter(content: bytes) -> str:
    return _text(content).parts.yaml_text


def read_raw_keys(content: bytes) -> dict[str, front_matter.YamlValue]:
    """Every key as it was typed, ours or not, and the `body`."""
    parts = _text(content).parts
    return front_matter.parse_front_matter(parts.yaml_text) | {"body": parts.body.strip("\n")}


def append_yaml_comments(content: bytes, comments: Sequence[str]) -> bytes:
    """At the end of the front matter."""
    if not comments:
        return content
    parts, newline, encoding, body = _text(edit_fact_content(content, {}))
    head = parts.opening + parts.yaml_text + "".join(f"{one}\n" for one in comments) + parts.closing
    return encoding.encode(head.replace("\n", newline) + body)


def has_description(content: bytes) -> bool:
    """Without one, the body's first line stands for it."""
    return bool(front_matter.parse_front_matter(_text(content).parts.yaml_text).get("description"))


def _stored(value: Any) -> Any:
    if isinstance(value, datetime):
        is_day = value.astimezone().time() == time()
        return UnquotedStr(
            f"{value.astimezone():%Y-%m-%d}" if is_day else value.isoformat("T", "seconds")
        )
    return None if value in ("", (), []) or (type(value) is int and not value) else value


def decode_for_display(content: bytes) -> str:
    """Return redacted text to show, even of a file that cannot be read as a fact."""
    return redact(decode_lossy(content))


# Read a shelf's files as facts.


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
        fact = parse_fact(content, shelf.scope, slug_from_filename(name))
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


# Where two machines gave a fact's key different values, the file has one and notes the other.
#
# The notes are a list in the front matter, so they travel with the fact and are purged with it.


CONFLICTS_KEY = "merge_conflicts"
DELETED_KEY = "deleted"


def read_fact_conflicts(keys: Mapping[str, YamlValue]) -> list[dict[str, YamlValue]]:
    listed = keys.get(CONFLICTS_KEY)
    return [one for one in listed if isinstance(one, dict)] if isinstance(listed, list) else []


def set_raw_keys(content: bytes, wanted: Mapping[str, Any]) -> bytes:
    """Set values that were read as text, so that `true` and a date are written as they were."""
    keys = read_raw_keys(content)
    return edit_fact_content(
        content,
        {key: _bare(one) for key, one in wanted.items() if (one or "") != keys.get(key, "")},
    )


def _bare(value: Any) -> Any:
    is_plain = isinstance(value, str) and re.fullmatch(r"true|false|\d(?:[\dTZ:+.-]*[\dZ])?", value)
    return UnquotedStr(value) if is_plain else value
