"""Merge a fact's file, key by key."""

import json
import re
from collections.abc import Mapping
from contextlib import suppress
from typing import Any

from backstory.base.errors import BadInput
from backstory.base.front_matter import YamlValue
from backstory.facts import conflicts, document
from backstory.facts.fact import FACT_LIST_FIELDS
from backstory.transfer.merging import values

# These say when and where a value was given, and go with the value that is kept.
PROVENANCE_KEYS = (
    "created",
    "updated",
    "origin_session",
    "origin_turn",
    "asserted_by",
    "cites",
    "imported",
)
_COMMENT = re.compile(r"(?m)(?:^|(?<=\s))#.*")


def merge_fact_file(base: bytes | None, a: bytes | None, b: bytes | None) -> bytes:
    """For a file that both have changed. The later value is kept, and the other is noted.

    Raises `BadInput` if a side cannot be read as a fact.
    """
    if a is None or b is None:
        kept = a or b or b""
        document.parse_fact(kept, "", "")
        return _noting(kept, document.read_raw_keys(kept), {conflicts.DELETED_KEY: "true"})
    a, b = sorted((a, b), key=_lateness, reverse=True)
    was: dict[str, YamlValue] = {}
    with suppress(BadInput):
        was = document.read_raw_keys(base) if base else {}
    first, second = document.read_raw_keys(a), document.read_raw_keys(b)
    keys: dict[str, Any] = {}
    other: dict[str, Any] = {}
    for key in first | second:
        old, ours, theirs = (side.get(key, "") for side in (was, first, second))
        if not values.has_conflict(old, ours, theirs):
            keys[key] = values.pick_changed(old, ours, theirs)
        elif key in (*FACT_LIST_FIELDS, conflicts.CONFLICTS_KEY) or isinstance(
            ours, list
        ) & isinstance(theirs, list):
            keys[key] = [*map(json.loads, values.merge_as_set(*map(_items, (old, ours, theirs))))]
        elif key == "body" and old:
            keys[key], rival = values.merge_lines(str(old), str(ours), str(theirs))
            other |= {key: rival} if rival != keys[key] else {}
        else:
            keys[key], other[key] = ours, theirs
    if "description" in other and first["body"] != second["body"]:  # It goes with its own words.
        keys["body"], other["body"] = first["body"], second["body"]
    try:
        result = _noting(a, keys, other)
        document.parse_fact(result, "", "")
    except BadInput:  # Each change was sound alone, such as a later start and an earlier end.
        other = {key: second.get(key, "") for key in keys if first.get(key) != second.get(key)}
        other.pop(conflicts.CONFLICTS_KEY, None)
        result = _noting(
            a, first | {conflicts.CONFLICTS_KEY: keys.get(conflicts.CONFLICTS_KEY, "")}, other
        )
    return _with_comments(result, base or b"", b)


def _lateness(content: bytes) -> tuple[float, bytes]:
    time = document.parse_fact(content, "", "").time
    return time.timestamp() if time else 0, content


def _items(value: YamlValue) -> list[str]:
    items = [*filter(None, map(str.strip, value.split(",")))] if isinstance(value, str) else value
    return [json.dumps(one) for one in (items if isinstance(items, list) else [items])]


def _noting(content: bytes, keys: Mapping[str, Any], other: Mapping[str, Any]) -> bytes:
    notes = conflicts.read_fact_conflicts(keys)
    if other.keys() - set(PROVENANCE_KEYS) and other not in notes:
        keys = {**keys, conflicts.CONFLICTS_KEY: [*notes, dict(other)]}
    return conflicts.set_raw_keys(content, keys)


def _with_comments(result: bytes, base: bytes, other: bytes) -> bytes:
    """Those that the other side has added to the front matter."""
    known = document.fact_front_matter(result) + str(document.read_raw_keys(other))
    with suppress(BadInput):
        known += document.fact_front_matter(base)
    found = _COMMENT.findall(document.fact_front_matter(other))
    return document.append_yaml_comments(
        result, [one for one in found if one.rstrip("'\"]") not in known]
    )
