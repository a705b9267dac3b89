"""Where two machines gave a fact's key different values, the file has one and notes the other.

The notes are a list in the front matter, so they travel with the fact and are purged with it.
"""

import re
from collections.abc import Mapping
from typing import Any

from backstory.base.front_matter import UnquotedStr, YamlValue
from backstory.facts import document

CONFLICTS_KEY = "merge_conflicts"
DELETED_KEY = "deleted"


def read_fact_conflicts(keys: Mapping[str, YamlValue]) -> list[dict[str, YamlValue]]:
    listed = keys.get(CONFLICTS_KEY)
    return [one for one in listed if isinstance(one, dict)] if isinstance(listed, list) else []


def set_raw_keys(content: bytes, wanted: Mapping[str, Any]) -> bytes:
    """Set values that were read as text, so that `true` and a date are written as they were."""
    keys = document.read_raw_keys(content)
    return document.edit_fact_content(
        content,
        {key: _bare(one) for key, one in wanted.items() if (one or "") != keys.get(key, "")},
    )


def _bare(value: Any) -> Any:
    is_plain = isinstance(value, str) and re.fullmatch(r"true|false|\d(?:[\dTZ:+.-]*[\dZ])?", value)
    return UnquotedStr(value) if is_plain else value
