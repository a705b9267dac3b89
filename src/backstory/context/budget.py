"""Fit several sections into one budget. What is left out is marked, with where to find it."""

from collections.abc import Sequence
from typing import NamedTuple

# Less room than this is not worth the start of another item.
_WORTH_CUTTING = 160


class BudgetSection(NamedTuple):
    heading: str
    items: Sequence[str]
    """The most important first. Each takes a line or more."""
    more_hint: str
    """Where the rest is."""
    weight: int = 1
    max_chars: int | None = None

    def render(self) -> str:
        return "\n".join([self.heading, *self.items])

    def render_within(self, room: int) -> str:
        if len(whole := self.render()) <= room:
            return whole
        ending = f"[Cut short. The rest: {self.more_hint}]"
        left = room - len(self.heading) - len(ending) - 1
        kept: list[str] = []
        for item in self.items:
            if len(item) >= left:
                if left > (_WORTH_CUTTING if kept else 20):
                    kept.append(_cut(item, left - 1))
                break
            kept.append(item)
            left -= len(item) + 1
        return "\n".join([self.heading, *kept, ending]) if left >= 0 else ""


def _cut(text: str, limit: int) -> str:
    cut = text[: limit - 1]
    end = max(cut.rfind("\n"), cut.rfind(" "))
    return (cut[:end] if end > len(cut) * 0.8 else cut) + "…"


def fit_sections(sections: Sequence[BudgetSection], budget: int) -> list[str]:
    """Each section's text. They share by weight, and what one does not need goes to the others.

    Two characters are allowed for a blank line after each.
    """
    needs = [min(len(one.render()), one.max_chars or budget) + 2 for one in sections]
    texts = [""] * len(sections)
    weight = sum(one.weight for one in sections)
    for at in sorted(range(len(sections)), key=lambda at: needs[at] / sections[at].weight):
        section = sections[at]
        texts[at] = section.render_within(min(needs[at], budget * section.weight // weight) - 2)
        budget -= len(texts[at]) + 2
        weight -= section.weight
    return texts
