"""Tell a mistake from that day's operands, by what its occurrences in several sessions share."""

import re
from collections.abc import Sequence

from backstory.lessons.mistakes.safety import ELLIPSIS


def find_shared_form(form: str, forms: Sequence[str]) -> str:
    """Return the longest start of a form that recurs in the forms of several sessions."""
    words = form.split()
    others = [other.split() for other in forms if other.split()[:1] == words[:1]]
    needed = min(len(others), max(2, len(others) / 4))  # Among many days, two may agree by chance.
    for end in range(len(words), 1, -1):
        if sum(other[:end] == words[:end] for other in others) >= needed:
            return " ".join(words[:end])
    return " ".join(words[:1])


def find_shared_advice(advice: str, advices: Sequence[str]) -> str:
    """Put an ellipsis for each quoted operand or value that most of the advices lack."""
    others = [set(re.split(r"[ `]", other)) for other in advices]

    def share(word: str) -> str:
        if word[0] == "-" and "=" not in word:
            return word
        if 2 * sum(word in other for other in others) > len(others):
            return word
        name, equals, _ = word.partition("=")
        return f"{name}={ELLIPSIS}" if equals else ELLIPSIS

    shared = re.sub(r"`([^`]*)`", lambda code: f"`{' '.join(map(share, code[1].split()))}`", advice)
    shared = re.sub(f"{ELLIPSIS}(?: {ELLIPSIS})+", ELLIPSIS, shared)
    # Another program is another way to do it, and no operand.
    return advice if f"`{ELLIPSIS}" in shared else shared
