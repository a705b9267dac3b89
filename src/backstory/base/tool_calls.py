"""A model sometimes closes an argument too late, and the rest of its call is saved as text."""

import re
from collections import Counter

_CALL = r"(?:\w+:)?(?:invoke|parameter|function_calls|function_results|tool_call|tool_use)"
_CODE = r"```(?s:.*?)```|~~~(?s:.*?)~~~|`[^`\n]+`|\n\n(?:(?: {4}|\t).*\n?)+"
_TAG = (
    rf"(?P<code>{_CODE})|<(?P<closes>/?)(?P<name>"
    rf"{_CALL}|decisions?|patterns?|learnings?|notes|content|topics|tags)(?:\s[^<>]*)?(?<!/)>"
)


def strip_tool_call_tags(text: str) -> str:
    """Only tags go, from the first that is stray, and none that is in code."""
    if "</" not in text:
        return text
    tags = [tag for tag in re.finditer(_TAG, text) if not tag["code"]]
    if not (tags := tags[_first_stray(tags) :]):
        return text
    edges = [0, *(at for tag in tags for at in tag.span()), len(text)]
    kept, gap = [], ""
    for start, end in zip(edges[::2], edges[1::2], strict=True):
        piece = text[start:end]
        gap += piece[: len(piece) - len(piece.lstrip())]
        if piece.strip():
            kept += ["\n" if "\n" in gap else " ", piece.strip()]
            gap = piece[len(piece.rstrip()) :]
    return "".join(kept[1:])


def _first_stray(tags: list[re.Match[str]]) -> int:
    """It closes what was never opened, and is not a word of a sentence about such tags."""
    opened: Counter[str] = Counter()
    for at, tag in enumerate(tags):
        if not tag["closes"]:
            opened[tag["name"]] += 1
        elif opened[tag["name"]]:
            opened[tag["name"]] -= 1
        else:
            before = tag.string[max(0, tag.start() - 80) : tag.start()].rpartition("\n")[2]
            after = tag.string[tag.end() : tag.end() + 80].partition("\n")[0].strip()
            is_word = bool(before.strip()) and before[-1] in " \t("
            if after.startswith("<") or not (after or is_word):
                return at
    return len(tags)
