"""Parse a model's output into a reply, and find the JSON in a reply's text."""

import json
import math
import re
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

from backstory.core.errors import ModelError

MAX_REPLY_BYTES = 2_000_000
_CLAUDE_INPUT_KEYS = ("input_tokens", "cache_creation_input_tokens", "cache_read_input_tokens")


class ModelReply(NamedTuple):
    """A model's answer, with the tokens and the money that it took."""

    text: str
    input_tokens: int = 0
    output_tokens: int = 0
    cost: float = 0.0
    """In US dollars, if the engine reports it."""


def build_reply(
    text: object, usage: object, input_keys: tuple[str, ...], output_key: str
) -> ModelReply:
    """Build a reply from an engine's JSON values, reading the token counts under these keys.

    A value that is missing or of the wrong type counts as empty or as zero.
    """
    return ModelReply(
        text=text if isinstance(text, str) else "",
        input_tokens=int(_sum_numbers(usage, *input_keys)),
        output_tokens=int(_sum_numbers(usage, output_key)),
        cost=_sum_numbers(usage, "cost"),
    )


def parse_engine_output(output: str) -> ModelReply:
    """Read a program's output as Claude Code's JSON result, Codex's events, or else plain text.

    An error that the engine reports is raised as `ModelError`.
    """
    events = _parse_json_objects(output)
    if not events:
        events = [event for line in output.splitlines() for event in _parse_json_objects(line)]
    last_by_type = {str(event.get("type")): event for event in events}
    if result := last_by_type.get("result"):
        text = result.get("result")
        if result.get("is_error"):
            raise ModelError(f"it reported an error: {text or result.get('subtype')}")
        reply = build_reply(text, result.get("usage"), _CLAUDE_INPUT_KEYS, "output_tokens")
        return reply._replace(cost=_sum_numbers(result, "total_cost_usd"))
    if failure := last_by_type.get("turn.failed"):
        raise ModelError(f"it reported an error: {failure.get('error')}")
    if turn := last_by_type.get("turn.completed"):
        items = (event.get("item") for event in events if event.get("type") == "item.completed")
        messages = [
            item for item in items if isinstance(item, dict) and item.get("type") == "agent_message"
        ]
        text = messages[-1].get("text") if messages else ""
        return build_reply(text, turn.get("usage"), ("input_tokens",), "output_tokens")
    return ModelReply(output)


def strip_thinking(text: str) -> str:
    """Drop the reasoning that some models print before their answer."""
    return text.rpartition("</think>")[2].strip()


def find_json_objects(
    text: str, keys: Sequence[str], *, last_first: bool = False
) -> Iterator[dict[str, Any]]:
    """Yield the JSON objects that have any of these keys, even if fenced or among words.

    An object that is broken or cut off is yielded empty.
    """
    text = strip_thinking(text)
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
    items = next(find_json_objects(text, [key], last_first=True), {}).get(key)
    if not isinstance(items, list):
        raise ModelError("its reply was not the JSON that was asked for")
    return items


def _sum_numbers(table: object, *keys: str) -> float:
    """Add up the finite numbers under these keys of a JSON object, ignoring anything else."""
    if not isinstance(table, dict):
        return 0
    values = (table.get(key) for key in keys)
    return sum(value for value in values if isinstance(value, int | float) and math.isfinite(value))


def _parse_json_objects(text: str) -> list[dict[str, Any]]:
    """Parse one JSON object or an array of them into a list. Any other text gives an empty list."""
    try:
        value = json.loads(text)
    except (ValueError, RecursionError):
        return []
    items = value if isinstance(value, list) else [value]
    return [item for item in items if isinstance(item, dict)]
