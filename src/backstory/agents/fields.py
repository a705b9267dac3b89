"""Read the fields that most transcripts have: times, blocks of text, and text in tags."""

import re
from collections.abc import Iterable
from datetime import UTC, datetime

from backstory.core.time import to_milliseconds

_MAX_TIME = to_milliseconds(datetime(9000, 1, 1, tzinfo=UTC))
_EPOCH_TIME = re.compile(r"[0-9]{9,19}(?:\.[0-9]+)?")


def parse_timestamp(value: object) -> int:
    """Convert an ISO time (UTC by default) or an epoch time in any unit to milliseconds, or 0."""
    if isinstance(value, str) and "-" not in value and _EPOCH_TIME.fullmatch(value):
        value = float(value)
    if isinstance(value, str):
        try:
            moment = datetime.fromisoformat(value)
        except ValueError:
            return 0
        time = to_milliseconds(moment if moment.tzinfo else moment.replace(tzinfo=UTC))
    elif not (isinstance(value, int | float) and 0 < value < 1e20):
        return 0
    elif value < 1e11:  # Seconds.
        time = int(value * 1000)
    elif value < 1e15:  # Milliseconds.
        time = int(value)
    elif value < 1e17:  # Microseconds.
        time = int(value * 1e-3)
    else:  # Nanoseconds.
        time = int(value * 1e-6)
    return time if 0 < time < _MAX_TIME else 0


def text_blocks(content: object) -> Iterable[str]:
    """Yield the texts of a message's content, which is a string or a list of typed blocks."""
    if isinstance(content, str):
        yield content
    elif isinstance(content, list):
        for block in content:
            text = block.get("text") if isinstance(block, dict) else None
            if isinstance(text, str):
                yield text


def strip_tags(text: str, names: str) -> str:
    """Remove the elements named by `names` (a pattern such as `a|b|c`), with their content.

    Clients wrap the text that they add to a message in such elements.
    """
    if "</" not in text:
        return text
    return re.sub(rf"(?s)<({names})(?: (?:(?!<\1 )[^>\n])*)?>(?:(?!<\1[ >]).)*?</\1>", "", text)


def outermost_tag_text(text: str, names: str) -> str | None:
    """Return the text from the first opening tag among `names` (`a|b|c`) to its last closing tag.

    Typed text is not escaped, so an earlier closing tag may be part of it.
    """
    ends = {name: text.rfind(f"</{name}>") for name in names.split("|")}
    for opening in re.finditer(f"<({names})>", text):
        end = ends[opening[1]]
        if end >= opening.end():
            return text[opening.end() : end]
    return None


def first_tag_text(text: str, name: str) -> str:
    """Return the stripped content of the first `<name>` element, or "" if there is none."""
    return text.partition(f"<{name}>")[2].partition(f"</{name}>")[0].strip()
