"""Fields of decoded JSON. Whatever is missing, or of another type, is empty."""

import json
import re
from contextlib import suppress
from typing import Any
from urllib.parse import unquote, urlsplit


def get_value(value: object, *keys: str | int) -> Any:
    for key in keys:
        if isinstance(key, int):
            value = (
                value[key] if isinstance(value, list) and -len(value) <= key < len(value) else None
            )
        else:
            value = value.get(key) if isinstance(value, dict) else None
    return value


def get_str(value: object, *keys: str | int) -> str:
    return found if isinstance(found := get_value(value, *keys), str) else ""


def get_id(value: object, *keys: str | int) -> str:
    """An id, which may be text or a number."""
    return str(found) if type(found := get_value(value, *keys)) in (str, int) else ""


def get_int(value: object, *keys: str | int) -> int | None:
    found = get_value(value, *keys)
    return found if type(found) is int and abs(found) < 2**62 else None


def get_dict(value: object, *keys: str | int) -> dict[str, Any]:
    return found if isinstance(found := get_value(value, *keys), dict) else {}


def get_list(value: object, *keys: str | int) -> list[Any]:
    return found if isinstance(found := get_value(value, *keys), list) else []


def maybe_json(value: object) -> Any:
    """JSON that is held in a string or a blob. Anything else comes back as it is."""
    if isinstance(value, bytes):
        value = value.decode(errors="replace")
    if isinstance(value, str) and value.lstrip("\ufeff \t\r\n")[:1] in ("{", "[", '"'):
        with suppress(ValueError, RecursionError):
            return json.loads(value.removeprefix("\ufeff"), strict=False)
    return value


def content_blocks(content: object) -> list[Any]:
    """Of a message, whose content may be a bare string."""
    return [{"type": "text", "text": content}] if isinstance(content, str) else get_list(content)


def content_text(content: object) -> str:
    """A string, or the `text` of each block in a list, less the model's reasoning."""
    parts = [content] if isinstance(content, str | dict) else get_list(content)
    said = (
        block if isinstance(block, str) else get_str(block, "text")
        for block in parts
        if get_str(block, "type") not in ("thinking", "reasoning", "think")
        and not get_value(block, "thought")
    )
    return "\n".join(filter(None, said))


def is_absolute_path(path: str) -> bool:
    """On the system that recorded it, which may not be this one."""
    return re.match(r"/|[A-Za-z]:", path) is not None


def uri_to_path(given: str) -> str:
    """A path, from a URI such as an editor records."""
    if not re.match(r"(?:file|vscode-remote)://", given):
        return given
    with suppress(ValueError):
        return re.sub(r"^/(?=[A-Za-z]:)", "", unquote(urlsplit(given).path))
    return ""
