"""What an engine printed, as a reply."""

import json
import math
import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from typing import Any, NamedTuple

from backstory.core.errors import ModelError


class ModelReply(NamedTuple):
    text: str
    input_tokens: int = 0
    output_tokens: int = 0
    cost: float = 0.0
    """In US dollars, where the engine says."""


def build_reply(text: object, usage: object, inputs: tuple[str, ...], output: str) -> ModelReply:
    """Each engine has its own names for the tokens."""
    read, written = int(_number(usage, *inputs)), int(_number(usage, output))
    return ModelReply(text if isinstance(text, str) else "", read, written, _number(usage, "cost"))


def _number(table: object, *names: str) -> float:
    """The sum of those that are there."""
    found = (table.get(name) for name in names) if isinstance(table, dict) else ()
    return sum(one for one in found if isinstance(one, int | float) and math.isfinite(one))


def parse_engine_output(output: str) -> ModelReply:
    """Claude Code's result, Codex's events, or else plain text."""
    events = _objects(output) or [one for line in output.splitlines() for one in _objects(line)]
    by_type = {str(event.get("type")): event for event in events}
    if result := by_type.get("result"):
        if result.get("is_error"):
            raise ModelError(
                f"it reported an error: {result.get('result') or result.get('subtype')}"
            )
        cached = ("cache_creation_input_tokens", "cache_read_input_tokens")
        reply = build_reply(
            result.get("result"), result.get("usage"), ("input_tokens", *cached), "output_tokens"
        )
        return reply._replace(cost=_number(result, "total_cost_usd"))
    if failed := by_type.get("turn.failed"):
        raise ModelError(f"it reported an error: {failed.get('error')}")
    if turn := by_type.get("turn.completed"):
        items = (event.get("item") for event in events if event.get("type") == "item.completed")
        said = [
            one for one in items if isinstance(one, dict) and one.get("type") == "agent_message"
        ]
        text = said[-1].get("text") if said else ""
        return build_reply(text, turn.get("usage"), ("input_tokens",), "output_tokens")
    return ModelReply(output)


def _objects(text: str) -> list[dict[str, Any]]:
    with suppress(ValueError, RecursionError):
        value = json.loads(text)
        return [
            one for one in (value if isinstance(value, list) else [value]) if isinstance(one, dict)
        ]
    return []


def without_thinking(text: str) -> str:
    """Drop the reasoning that some models print before their answer."""
    return text.rpartition("</think>")[2].strip()


def find_objects(
    text: str, keys: Sequence[str], *, last_first: bool = False
) -> Iterator[dict[str, Any]]:
    """Yield the JSON objects that have any of these keys, even if fenced or among words.

    An object that is broken or cut off is yielded empty.
    """
    text = without_thinking(text)
    names = "|".join(map(re.escape, keys))
    openings = list(re.finditer(rf'\{{[^{{}}]*?"(?:{names})"\s*:', text))
    for opening in reversed(openings) if last_first else openings:
        try:
            value = json.JSONDecoder(strict=False).raw_decode(text, opening.start())[0]
        except (ValueError, RecursionError):
            value = {}
        yield value


def extract_json_list(key: str, text: str) -> list[Any]:
    """Return the list in the last `{"key": [...]}`. An earlier one may repeat the instructions."""
    items = next(find_objects(text, [key], last_first=True), {}).get(key)
    if not isinstance(items, list):
        raise ModelError("its reply was not the JSON that was asked for")
    return items


# Models that are reached by running a program: `claude`, `codex`, or any command.


MAX_REPLY_BYTES = 2_000_000
