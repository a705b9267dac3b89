"""A fact's fields, checked and made safe, whether they come from a file, an option or JSON."""

import json
import re
import unicodedata
from collections.abc import Mapping
from datetime import date, datetime
from typing import Any

from backstory.core.errors import BadInput
from backstory.core.files import is_reserved_filename
from backstory.core.text import shorten_line
from backstory.core.time import aware_or_now
from backstory.facts.model import FACT_KINDS, FACT_LIST_FIELDS, FACT_STATUSES, FACT_TIME_FIELDS
from backstory.redaction import user_text
from backstory.redaction.user_text import clean_body_text, redact, require_text

MAX_DESCRIPTION_CHARS = 300
_BODY_AT_MOST = 100_000
_LINE_AT_MOST = 2_000
_ITEMS_AT_MOST = 200
_LINES = (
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
_FLAGS = ("pinned", "locked")
FACT_FIELDS = (
    "kind",
    "status",
    "body",
    "origin_turn",
    *_LINES,
    *_FLAGS,
    *FACT_LIST_FIELDS,
    *FACT_TIME_FIELDS,
)
_YES, _NO = ("true", "yes", "on", "y", "1"), ("false", "no", "off", "n", "0", "")
# aigg-memory has these too.
_OTHER_KINDS = {
    "belief": "semantic",
    "goal": "semantic",
    "plan": "procedural",
    "working": "episodic",
}


def validate_fact_fields(given: Mapping[str, Any]) -> dict[str, Any]:
    return {name: _checked(name, value) for name, value in given.items()}


def _checked(name: str, value: Any) -> Any:
    if name in FACT_LIST_FIELDS:
        return _items(name, value)
    if name in FACT_TIME_FIELDS:
        return parse_fact_time(name, value)
    if name == "origin_turn":
        return int(value) if re.fullmatch("[0-9]{1,8}", str(value)) else 0
    if name in _FLAGS:
        if (word := str(value).strip().lower()) not in (*_YES, *_NO):
            raise BadInput(f"{name} must be true or false.")
        return word in _YES
    if not isinstance(value, str):
        raise BadInput(f"{name} must be text.")
    limit = _BODY_AT_MOST if name == "body" else _LINE_AT_MOST
    if len(value) > limit:
        raise BadInput(f"The {name} can have at most {limit:,} characters.")
    text = clean_body_text(value) if name == "body" else " ".join(user_text.redact(value).split())
    if choices := {"kind": FACT_KINDS, "status": FACT_STATUSES}.get(name):
        word = text.lower() or choices[0]
        if (word := _OTHER_KINDS.get(word, word)) not in choices:
            raise BadInput(
                f"Unknown {name} {shorten_line(text, 40)!r}. Choose from {', '.join(choices)}."
            )
        return word
    return text


def _items(name: str, value: Any) -> tuple[str, ...]:
    items = [value] if isinstance(value, str) else value
    if not isinstance(items, list | tuple) or not all(isinstance(one, str | int) for one in items):
        raise BadInput(f"{name} must be a list of texts.")
    if len(items) > _ITEMS_AT_MOST:
        raise BadInput(f"There can be at most {_ITEMS_AT_MOST} {name}.")
    return tuple(dict.fromkeys(filter(None, (_checked("item", str(one)) for one in items))))


def parse_fact_time(name: str, value: Any) -> datetime | None:
    """A day means its start, in local time."""
    if value is None or value == "":
        return None
    try:
        text = value.isoformat() if isinstance(value, date) else value.strip().upper()
        found = aware_or_now(datetime.fromisoformat(text))
        if 1800 < found.year < 9000:
            return found.replace(microsecond=0)
    except (AttributeError, ValueError, OverflowError, OSError):
        pass
    shown = shorten_line(user_text.redact(str(value)), 40)
    raise BadInput(f"{name} is {shown!r}, which is not a date. Write it as 2026-03-31.")


def check_validity_period(start: datetime | None, end: datetime | None) -> None:
    if start and end and end < start:
        raise BadInput(f"valid_to ({end:%Y-%m-%d}) is before valid_from ({start:%Y-%m-%d}).")


def split_description(text: str, body: str) -> tuple[str, str]:
    """A text that is more than one short line goes, whole, into the body."""
    text, body = require_text(text, "text"), clean_body_text(body)
    first, *rest = text.split("\n")
    if len(first) > MAX_DESCRIPTION_CHARS:
        return shorten_line(first, MAX_DESCRIPTION_CHARS), f"{text}\n\n{body}".rstrip()
    if not rest:
        return text, body
    return first.lstrip("# "), f"{text}\n\n{body}".rstrip()


def translate_aigg_keys(given: Mapping[str, Any]) -> dict[str, Any]:
    """aigg-memory calls the triggers `match`, and nests them in its files."""
    values = dict(given)
    if "triggers" not in values and "match" in values:
        match = values.pop("match")
        values["triggers"] = match.get("user_intent", ()) if isinstance(match, dict) else match
    return values


def parse_fact_json(text: str) -> dict[str, Any]:
    """Less the keys that are null."""
    try:
        given = json.loads(text.removeprefix("\ufeff"))
    except (ValueError, RecursionError) as error:
        raise BadInput(f"That is not valid JSON: {error}.") from None
    if not isinstance(given, dict):
        raise BadInput('The JSON must be one object, as in {"slug": "…", "description": "…"}.')
    return translate_aigg_keys({key: value for key, value in given.items() if value is not None})


def redact_unknown_field(key: str, value: Any, above: tuple[str, ...] = ()) -> Any:
    """What we keep under a key that we do not know. It, or one above, may show it is a secret."""
    if (
        not re.fullmatch(r"[A-Za-z][\w-]{0,60}", key)
        or user_text.redact(key) != key
        or len(above) > 8
    ):
        raise BadInput(f"{shorten_line(user_text.redact(key), 40)!r} cannot be a key of a fact.")
    if isinstance(value, dict):
        return {
            name: redact_unknown_field(name, item, (*above, key)) for name, item in value.items()
        }
    if isinstance(value, list | tuple):
        return [redact_unknown_field(key, item, (*above, key)) for item in value]
    lines = (f"{one}: {json.dumps(str(value), ensure_ascii=False)}" for one in {*above, key})
    if not isinstance(value, bool | None) and any(user_text.redact(one) != one for one in lines):
        hidden = user_text.redact(str(value))
        return hidden if hidden != str(value) else "[redacted:secret]"
    return user_text.redact(value) if isinstance(value, str) else value


# A fact's slug, which is also the name of its file.


_BYTES_AT_MOST = 120
_WORDS, _LETTERS = 5, 40
_FILLERS = (
    "a an and are as at be by for from i in is it its my of on or our that the this to we with"
)


def validate_slug(given: str) -> str:
    slug = "_".join(unicodedata.normalize("NFC", given).lower().split())
    is_name = re.fullmatch(r"\w[^\s/\\:*?\"<>|]*(?<!\.)", slug) and slug.isprintable()
    is_usable = is_name and len(slug.encode()) <= _BYTES_AT_MOST and not is_reserved_filename(slug)
    if not is_usable or redact(given) != given:
        raise BadInput(
            f"{shorten_line(redact(given), 60)!r} cannot be a slug. Use letters, digits, _ and -, "
            f"up to {_BYTES_AT_MOST} of them."
        )
    return slug


def make_fact_slug(description: str) -> str:
    """Without numbers, which are what changes most."""
    text = re.sub(r"\[redacted:[\w-]+\]|['’]", "", unicodedata.normalize("NFC", description))
    words = [word for word in re.findall(r"[^\W_]+", text.lower()) if not word.isdigit()]
    telling = [word for word in words if word not in _FILLERS.split()]
    slug = "_".join(telling[:_WORDS])[:_LETTERS].encode()[:100].decode(errors="ignore").strip("_")
    return f"{slug}_fact" if is_reserved_filename(slug) else slug or "fact"
