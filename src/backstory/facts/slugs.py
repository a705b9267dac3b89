"""A fact's slug, which is also the name of its file."""

import re
import unicodedata

from backstory.base.errors import BadInput
from backstory.base.files import is_reserved_filename
from backstory.base.redaction.texts import redact
from backstory.base.text import shorten_line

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
