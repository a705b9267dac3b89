"""Validate and redact a fact's fields and slug, whether they come from a file, an option or JSON.

aigg-memory is another memory tool, whose files and JSON are accepted too.
"""

import json
import re
import unicodedata
from collections.abc import Iterable, Mapping
from contextlib import suppress
from datetime import date, datetime
from typing import Any

from backstory.core.errors import BadInput
from backstory.core.files import is_reserved_filename
from backstory.core.text import shorten_line
from backstory.core.time import parse_iso_time
from backstory.facts.model import FACT_KINDS, FACT_LIST_FIELDS, FACT_STATUSES, FACT_TIME_FIELDS
from backstory.redaction.redact import redact_secrets
from backstory.redaction.user_text import clean_body_text, redact, require_text

MAX_DESCRIPTION_CHARS = 300
_MAX_BODY_CHARS = 100_000
_MAX_LINE_CHARS = 2_000
_MAX_LIST_ITEMS = 200
_MAX_NESTING = 8  # Of the value under an unknown key.
_MAX_SLUG_BYTES = 120
_MAX_GENERATED_SLUG_WORDS = 5
_MAX_GENERATED_SLUG_CHARS = 40
_MAX_GENERATED_SLUG_BYTES = 100  # Leaves room for a number at the end.
_SLUG_STOP_WORDS = (
    "a an and are as at be by for from i in is it its my of on or our that the this to we with"
)
_LINE_FIELDS = (
    "name",
    "description",
    "apply",
    "superseded_by",
    "archived_reason",
    "asserted_by",
    "origin_session",
    "source",
    "task",
    "cites",
)
_FLAG_FIELDS = ("pinned", "locked")
FACT_FIELDS = (
    "kind",
    "status",
    "body",
    "origin_turn",
    *_LINE_FIELDS,
    *_FLAG_FIELDS,
    *FACT_LIST_FIELDS,
    *FACT_TIME_FIELDS,
)
_FIELD_CHOICES = {"kind": FACT_KINDS, "status": FACT_STATUSES}  # The first is the default.
_TRUE_WORDS = ("true", "yes", "on", "y", "1")
_FALSE_WORDS = ("false", "no", "off", "n", "0", "")
# aigg-memory's further kinds, each with the nearest of ours.
_AIGG_KINDS = {
    "belief": "semantic",
    "goal": "semantic",
    "plan": "procedural",
    "working": "episodic",
}


def validate_fact_fields(fields: Mapping[str, Any]) -> dict[str, Any]:
    """Return the fields redacted and converted to their types in `Fact`, or raise BadInput."""
    return {name: _validate_field(name, value) for name, value in fields.items()}


def validate_known_fields(fields: Mapping[str, Any]) -> dict[str, Any]:
    """Validate and return only the keys that are in `FACT_FIELDS`."""
    return validate_fact_fields({key: value for key, value in fields.items() if key in FACT_FIELDS})


def validate_list(name: str, value: Any) -> tuple[str, ...]:
    """Return a list field's distinct, non-empty items, redacted. A single text is one item."""
    items = [value] if isinstance(value, str) else value
    if not (isinstance(items, list | tuple) and all(isinstance(item, str | int) for item in items)):
        raise BadInput(f"{name} must be a list of texts.")
    if len(items) > _MAX_LIST_ITEMS:
        raise BadInput(f"There can be at most {_MAX_LIST_ITEMS} {name}.")
    texts = (_validate_text("item", str(item)) for item in items)
    return tuple(dict.fromkeys(filter(None, texts)))


def merge_lists(first: Iterable[str], second: Iterable[str]) -> tuple[str, ...]:
    """Return the items of both lists in order, without repeats."""
    return tuple(dict.fromkeys([*first, *second]))


def parse_fact_time(name: str, value: Any) -> datetime | None:
    """Parse the date or time in the field `name`. A day means its start, in local time."""
    if value is None or value == "":
        return None
    with suppress(AttributeError, ValueError, OverflowError, OSError):
        text = value.isoformat() if isinstance(value, date) else value.strip().upper()
        moment = parse_iso_time(text)
        if 1800 < moment.year < 9000:
            return moment.replace(microsecond=0)
    shown = shorten_line(redact(str(value)), 40)
    raise BadInput(f"{name} is {shown!r}, which is not a date. Write it as 2026-03-31.")


def check_validity_period(start: datetime | None, end: datetime | None) -> None:
    """Raise BadInput if the period ends before it starts."""
    if start and end and end < start:
        raise BadInput(f"valid_to ({end:%Y-%m-%d}) is before valid_from ({start:%Y-%m-%d}).")


def split_description(text: str, body: str) -> tuple[str, str]:
    """Return a one-line description and a body for a text.

    A text that is more than one short line is put, whole, at the start of the body.
    """
    text = require_text(text, "text")
    body = clean_body_text(body)
    first_line, *other_lines = text.split("\n")
    if len(first_line) > MAX_DESCRIPTION_CHARS:
        return redact(shorten_line(first_line, MAX_DESCRIPTION_CHARS)), f"{text}\n\n{body}".rstrip()
    if not other_lines:
        return text, body
    return first_line.lstrip("# "), f"{text}\n\n{body}".rstrip()


def translate_aigg_keys(keys: Mapping[str, Any]) -> dict[str, Any]:
    """Return a copy with aigg-memory's `match`, which its files nest, turned into `triggers`."""
    fields = dict(keys)
    if "triggers" not in fields and "match" in fields:
        match = fields.pop("match")
        fields["triggers"] = match.get("user_intent", ()) if isinstance(match, dict) else match
    return fields


def parse_fact_json(text: str) -> dict[str, Any]:
    """Parse a JSON object into a fact's unvalidated fields, leaving out the null ones."""
    try:
        fields = json.loads(text.removeprefix("\ufeff"))
    except (ValueError, RecursionError) as error:
        raise BadInput(f"That is not valid JSON: {error}.") from None
    if not isinstance(fields, dict):
        raise BadInput('The JSON must be one object, as in {"slug": "…", "description": "…"}.')
    return translate_aigg_keys({key: value for key, value in fields.items() if value is not None})


def redact_unknown_field(key: str, value: Any, parent_keys: tuple[str, ...] = ()) -> Any:
    """Return the redacted value of a key that is no field of `Fact`. Refuse an unusable key.

    The key, or one that it is nested in, may be all that shows the value to be a secret.
    """
    is_usable_key = re.fullmatch(r"[A-Za-z][\w-]{0,60}", key) and redact(key) == key
    if not is_usable_key or len(parent_keys) > _MAX_NESTING:
        raise BadInput(f"{shorten_line(redact(key), 40)!r} cannot be a key of a fact.")
    keys = (*parent_keys, key)
    if isinstance(value, dict):
        return {name: redact_unknown_field(name, item, keys) for name, item in value.items()}
    if isinstance(value, list | tuple):
        return [redact_unknown_field(key, item, keys) for item in value]
    lines = (f"{name}: {json.dumps(str(value), ensure_ascii=False)}" for name in set(keys))
    if not isinstance(value, bool | None) and any(redact(line) != line for line in lines):
        redacted = redact(str(value))
        return redacted if redacted != str(value) else "[redacted:secret]"
    return redact(value) if isinstance(value, str) else value


def validate_slug(text: str) -> str:
    """Return a typed slug in lower case with `_` for spaces. Refuse one unfit to name a file."""
    slug = "_".join(unicodedata.normalize("NFC", text).lower().split())
    is_name = re.fullmatch(r"\w[^\s/\\:*?\"<>|]*(?<!\.)", slug) and slug.isprintable()
    is_usable = is_name and len(slug.encode()) <= _MAX_SLUG_BYTES and not is_reserved_filename(slug)
    if not is_usable or redact(text) != text:
        raise BadInput(
            f"{shorten_line(redact(text), 60)!r} cannot be a slug. Use letters, digits, _ and -, "
            f"up to {_MAX_SLUG_BYTES} of them."
        )
    return slug


def make_fact_slug(description: str) -> str:
    """Make a slug of a description's first main words, without numbers, which change most often."""
    description = redact_secrets(description)  # Even what is kept as typed is no file's name.
    text = re.sub(r"\[redacted:[\w-]+\]|['’]", "", unicodedata.normalize("NFC", description))
    words = [word for word in re.findall(r"[^\W_]+", text.lower()) if not word.isdigit()]
    main_words = [word for word in words if word not in _SLUG_STOP_WORDS.split()]
    slug = "_".join(main_words[:_MAX_GENERATED_SLUG_WORDS])[:_MAX_GENERATED_SLUG_CHARS]
    slug = slug.encode()[:_MAX_GENERATED_SLUG_BYTES].decode(errors="ignore").strip("_")
    return f"{slug}_fact" if is_reserved_filename(slug) else slug or "fact"


def _validate_field(name: str, value: Any) -> Any:
    """Return one field's value converted to its type and redacted, or raise BadInput."""
    if name in FACT_LIST_FIELDS:
        return validate_list(name, value)
    if name in FACT_TIME_FIELDS:
        return parse_fact_time(name, value)
    if name == "origin_turn":
        return int(value) if re.fullmatch("[0-9]{1,8}", str(value)) else 0
    if name in _FLAG_FIELDS:
        word = str(value).strip().lower()
        if word not in (*_TRUE_WORDS, *_FALSE_WORDS):
            raise BadInput(f"{name} must be true or false.")
        return word in _TRUE_WORDS
    text = _validate_text(name, value)
    if choices := _FIELD_CHOICES.get(name):
        word = text.lower() or choices[0]
        word = _AIGG_KINDS.get(word, word)
        if word not in choices:
            shown = shorten_line(text, 40)
            raise BadInput(f"Unknown {name} {shown!r}. Choose from {', '.join(choices)}.")
        return word
    return text


def _validate_text(name: str, value: Any) -> str:
    """Check a text field's length and redact it. Any field but the body is joined into one line."""
    if not isinstance(value, str):
        raise BadInput(f"{name} must be text.")
    limit = _MAX_BODY_CHARS if name == "body" else _MAX_LINE_CHARS
    if len(value) > limit:
        raise BadInput(f"The {name} can have at most {limit:,} characters.")
    return clean_body_text(value) if name == "body" else " ".join(redact(value).split())
