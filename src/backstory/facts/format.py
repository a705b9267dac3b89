"""Parse, load and edit the file of a fact: YAML front matter, then a Markdown body.

An edit keeps comments, unknown keys, line endings and the encoding. Errors about content speak of
the file as "it", so that the caller can put the path in front.
"""

import re
from collections.abc import Mapping, Sequence
from datetime import UTC, datetime, time
from pathlib import Path
from typing import Any, NamedTuple

from backstory.core import front_matter
from backstory.core.errors import BadInput, NoMatch
from backstory.core.files import Encoding, decode_lossy, decode_with_encoding, detect_newline
from backstory.core.front_matter import FrontMatterParts, UnquotedStr, YamlValue
from backstory.core.text import shorten_line
from backstory.core.time import to_local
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
from backstory.redaction.user_text import redact, redact_unless_kept

MAX_FACT_BYTES = 1_000_000
# Where two machines gave a key different values, the file has one value and notes the other under
# this key. The notes are in the front matter, so they are synced and purged with the fact.
CONFLICTS_KEY = "merge_conflicts"
DELETED_KEY = "deleted"
_GIT_CONFLICT_MARKERS = re.compile(r"(?ms)(?>.*?^<{7} )(?>.*?^={7}$).*?^>{7} ")


class StoredFact(NamedTuple):
    """A fact together with its file's location and bytes, which an edit starts from."""

    folder: FactFolder
    filename: str
    content: bytes
    fact: Fact


class _DecodedFile(NamedTuple):
    """A fact file's text, with all that is needed to write it back in the same form."""

    parts: FrontMatterParts
    """With every line ending changed to a line feed."""
    newline: str
    encoding: Encoding
    raw_body: str
    """The body with its original line endings."""


def parse_fact(content: bytes, scope: str, slug: str) -> Fact:
    """Parse and validate a fact file. Plain Markdown with no front matter is a fact too."""
    parts = _decode(content).parts
    first_line = parts.opening.count("\n") + 1
    raw_keys = front_matter.parse_front_matter(parts.yaml_text, first_line=first_line)
    keys = values.translate_aigg_keys(raw_keys)
    for name in FACT_LIST_FIELDS:
        if isinstance(keys.get(name), str):
            keys[name] = keys[name].split(",")
    known = {name: keys[name] for name in values.FACT_FIELDS if keys.get(name, "") != ""}
    fields = values.validate_fact_fields(known | {"body": parts.body})
    opening_line = next((line for line in fields["body"].split("\n") if line.strip("# ")), "")
    fields["description"] = (
        fields.get("description")
        or shorten_line(opening_line.lstrip("# "), values.MAX_DESCRIPTION_CHARS)
        or fields.get("name")
    )
    if not fields["description"]:
        raise BadInput("it says nothing")
    if scope == scopes.SELF:
        fields = {"pinned": True, "locked": True} | fields
    fields.setdefault("status", SUPERSEDED if fields.get("superseded_by") else ACTIVE)
    values.check_validity_period(fields.get("valid_from"), fields.get("valid_to"))
    slug = redact(slug)
    return Fact(make_fact_ref(scope, slug), scope, slug, **fields)


def load_fact(folder: FactFolder, name: str) -> StoredFact:
    """Read and parse a file in a folder. Raise BadInput, with its path, if it must be skipped."""
    path = folder.path / name
    try:
        content = folder.read_file(name)
        if content is None:
            raise NoMatch(f"{path} is gone.")
        fact = parse_fact(content, folder.scope, slug_from_filename(name))
        hashes = folder.trusted_hashes
        if hashes is not None and fact.pinned and hashes.get(name) != trust.content_sha256(content):
            raise BadInput("it is pinned and has changed. Read it, then run `backstory trust`")
        if not fact.time:
            modified = to_local(datetime.fromtimestamp(int(path.stat().st_mtime), UTC))
            fact = fact._replace(updated=modified)
    except (BadInput, OSError) as error:
        raise BadInput(redact(f"{path}: {str(error).rstrip('.')}.")) from None
    return StoredFact(folder, name, content, fact._replace(path=redact(str(path))))


def edit_fact_content(content: bytes, changes: Mapping[str, Any]) -> bytes:
    """Return a fact file's bytes with these fields changed.

    An empty value removes its key. Empty `content` starts a new file.
    """
    parts, newline, encoding, body = _decode(content)
    keys = _to_yaml_keys(changes)
    if "triggers" in keys and "match" in front_matter.parse_front_matter(parts.yaml_text):
        keys["triggers"] = keys["triggers"] or []  # Otherwise `match` would count again.
    yaml_text = front_matter.edit_front_matter(parts.yaml_text, keys)
    if "body" in changes:
        body = f"\n{changes['body']}\n".replace("\n", newline) if changes["body"] else ""
    closing = parts.closing.removesuffix("\n") + "\n" if parts.closing else "---\n"
    head = (parts.opening or "---\n") + yaml_text + closing
    return encoding.encode(head.replace("\n", newline) + body)


def build_fact_content(fields: Mapping[str, Any]) -> bytes:
    """Return the bytes of a new fact file, as `edit_fact_content(b"", ...)` does but faster."""
    yaml_text = front_matter.format_front_matter(_to_yaml_keys(fields))
    body = f"\n{fields['body']}\n" if fields.get("body") else ""
    return f"---\n{yaml_text}---\n{body}".encode()


def fact_front_matter(content: bytes) -> str:
    """Return the YAML text of a fact file's front matter, without the `---` lines."""
    return _decode(content).parts.yaml_text


def read_raw_keys(content: bytes) -> dict[str, YamlValue]:
    """Return every front matter key, known or not, with its value as typed, and the `body`."""
    parts = _decode(content).parts
    return front_matter.parse_front_matter(parts.yaml_text) | {"body": parts.body.strip("\n")}


def set_raw_keys(content: bytes, new_values: Mapping[str, Any]) -> bytes:
    """Return the file with keys set to values that `read_raw_keys` gave.

    Those values are text, so `true`, a number or a date is written without quotes, as it was.
    """
    old_values = read_raw_keys(content)
    changes = {
        key: _unquote_if_scalar(value)
        for key, value in new_values.items()
        if (value or "") != old_values.get(key, "")
    }
    return edit_fact_content(content, changes)


def read_fact_conflicts(keys: Mapping[str, YamlValue]) -> list[dict[str, YamlValue]]:
    """Return the notes of merge conflicts among a file's raw keys, skipping malformed ones."""
    notes = keys.get(CONFLICTS_KEY)
    return [note for note in notes if isinstance(note, dict)] if isinstance(notes, list) else []


def append_yaml_comments(content: bytes, comments: Sequence[str]) -> bytes:
    """Return the file with these comment lines added at the end of its front matter."""
    if not comments:
        return content
    # An empty edit adds front matter to a file that has none.
    parts, newline, encoding, body = _decode(edit_fact_content(content, {}))
    lines = "".join(f"{comment}\n" for comment in comments)
    head = parts.opening + parts.yaml_text + lines + parts.closing
    return encoding.encode(head.replace("\n", newline) + body)


def has_description(content: bytes) -> bool:
    """Return whether the front matter has a description. If not, the body's first line is used."""
    return bool(front_matter.parse_front_matter(fact_front_matter(content)).get("description"))


def decode_for_display(content: bytes) -> str:
    """Return redacted text to show, even of a file that cannot be read as a fact."""
    return redact(decode_lossy(content))


def fact_secret_warning(path: Path, content: bytes) -> str:
    """Return a warning if the file's name or content seems to hold a secret, or else ""."""
    # The name is line 0. Dropping NUL bytes uncovers a secret in UTF-16.
    text = path.name + "\n" + content.replace(b"\0", b"").decode(errors="replace")
    redacted = redact_unless_kept(text)
    if redacted == text:
        return ""
    pairs = zip(text.split("\n"), redacted.split("\n"), strict=False)
    line = next((number for number, (old, new) in enumerate(pairs) if old != new), 0)
    where = f"at line {line}" if line else "in its name"
    return redact(f"{path} seems to hold a secret, {where}. It is not committed until that is out.")


def _decode(content: bytes) -> _DecodedFile:
    """Decode a file and split off its front matter. Refuse one too large, binary or unmerged."""
    if len(content) > MAX_FACT_BYTES:
        raise BadInput(f"it has over {MAX_FACT_BYTES:,} bytes")
    raw, encoding = decode_with_encoding(content, Path("it"))
    newline = detect_newline(raw)
    text = re.sub(r"\r\n?", "\n", raw)
    if "\0" in text:
        raise BadInput("it is not text. Save it as UTF-8")
    if "\n=======\n" in text and _GIT_CONFLICT_MARKERS.match(text):
        raise BadInput("it has a merge conflict")
    parts = front_matter.split_front_matter(text)
    if head_lines := text[: len(text) - len(parts.body)].count("\n"):
        raw = re.split(r"\r\n?|\n", raw, maxsplit=head_lines)[-1]
    return _DecodedFile(parts, newline, encoding, raw if parts.body else "")


def _to_yaml_keys(fields: Mapping[str, Any]) -> dict[str, Any]:
    """Convert a fact's fields, other than the body, to the keys and values of its front matter."""
    return {key: _to_yaml_value(value) for key, value in fields.items() if key != "body"}


def _to_yaml_value(value: Any) -> Any:
    """Convert a field for front matter: a time to a day or ISO text, an empty value to None."""
    if isinstance(value, datetime):
        local = to_local(value)
        is_midnight = local.time() == time()
        return UnquotedStr(f"{local:%Y-%m-%d}" if is_midnight else value.isoformat("T", "seconds"))
    is_zero = type(value) is int and value == 0  # Not isinstance: False is written.
    return None if value in ("", (), []) or is_zero else value


def _unquote_if_scalar(value: Any) -> Any:
    """Mark text that spells a boolean, a number or a date, so that it is written unquoted."""
    if isinstance(value, str) and re.fullmatch(r"true|false|\d(?:[\dTZ:+.-]*[\dZ])?", value):
        return UnquotedStr(value)
    return value
