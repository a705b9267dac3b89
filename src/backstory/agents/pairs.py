"""Blocks of two parts between three marks, such as an edit's old text and its new."""

import re


class PairPattern:
    def __init__(self, opening: str, middle: str, closing: str) -> None:
        """Each is a pattern without groups, in which `^` is the start of a line."""
        # If one block is never closed, no later one is. Taking the rest keeps the time linear.
        self._pattern = re.compile(rf"(?ms){opening}(?:(?>(.*?){middle})(.*?){closing}|.*)")

    def find_all(self, text: str) -> list[tuple[str, str]]:
        return [(one[1], one[2]) for one in self._pattern.finditer(text) if one[2] is not None]
