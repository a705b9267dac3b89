"""Keep what a person put between `<private>` tags out of everything that is stored."""

import re

from backstory.agents.message import Message

_MARK = "[private]"
# An opening tag in backticks is only being talked about.
_TAG = r"(?i)</private>|(?<!`)<private>|<private>(?!`)"
_LONG_WORD = r"[\w-]{8,}"
# Shorter texts, such as `True` or `yes`, turn up everywhere by chance.
_MIN_ECHO_CHARS = 6


def find_private_spans(text: str) -> list[tuple[int, int]]:
    """Return the start and end of each private part, tags included. An open one takes the rest."""
    if "<" not in text or "<private>" not in text.lower():
        return []
    spans = []
    start = depth = 0
    for tag in re.finditer(_TAG, text):
        if tag[0][1] != "/":
            start = start if depth else tag.start()
            depth += 1
        elif depth:
            depth -= 1
            if not depth:
                spans.append((start, tag.end()))
    return [*spans, (start, len(text))] if depth else spans


def strip_private(text: str) -> str:
    """Replace each private part of a text with `[private]`."""
    pieces = []
    position = 0
    for start, end in find_private_spans(text):
        pieces.append(text[position:start])
        position = end
    return _MARK.join([*pieces, text[position:]])


class PrivateParts:
    """The private parts of a session's prompts, which its agent may repeat without the tags."""

    def __init__(self) -> None:
        self.parts: dict[str, str] = {}
        """Each part with its tags, and what is between them, in the order in which they came."""
        self._codes: set[str] = set()  # Their long words with a digit, such as keys.

    def collect(self, text: str) -> None:
        """Remember the private parts of something that the person typed."""
        for start, end in find_private_spans(text):
            content = self.parts[text[start:end]] = re.sub(_TAG, "", text[start:end]).strip()
            words = re.findall(_LONG_WORD, content)
            self._codes.update(word for word in words if re.search(r"\d", word))

    def hide(self, text: str) -> str:
        """Replace the parts, and the codes in them, wherever a text repeats them."""
        for part, content in self.parts.items():
            text = text.replace(part, _MARK)
            if len(content) >= _MIN_ECHO_CHARS:
                text = text.replace(content, _MARK)
        if not self._codes:
            return text
        return re.sub(_LONG_WORD, lambda word: _MARK if word[0] in self._codes else word[0], text)

    def hide_in_message(self, message: Message) -> Message:
        """Return a message in which no field repeats a private part."""
        fields = ("text", "output", "replaced", "branch")
        text, output, replaced, branch = (self.hide(getattr(message, name)) for name in fields)
        return message._replace(text=text, output=output, replaced=replaced, branch=branch)
