"""Fit what a new conversation should know into one budget. Items go in whole, or not at all."""

from collections.abc import Sequence
from typing import NamedTuple

from backstory.base.frame import wrap_in_frame

# Past 10,000, Claude Code swaps a hook's text for a preview, and Codex cuts out its middle.
_BYTES_AT_MOST = 9_800


class BriefItem(NamedTuple):
    text: str
    full_text: str = ""
    """Takes its place if there is room at the end."""
    is_essential: bool = False
    """It goes in before all else."""
    rank: int = 0
    """Lower goes in first, whatever the order in which they are shown."""


class BriefSection(NamedTuple):
    heading: str
    items: Sequence[BriefItem]
    """The most important first."""
    budget_share: float
    """Of the budget: what it may take before the later parts have had theirs."""
    more_command: str
    """The command that shows it all."""
    omitted_count: int = 0
    """How many further items there are."""
    is_sequential: bool = False
    """Whether an item makes no sense without those before it."""


class _Fitting:
    def __init__(self, title: str, parts: Sequence[BriefSection], budget: int) -> None:
        self._title, self._parts, self._budget = title, parts, budget
        self._chosen: list[dict[int, str]] = [{} for _ in parts]

    def text(self) -> str:
        blocks, left_out = [self._title], []
        for part, chosen in zip(self._parts, self._chosen, strict=True):
            if chosen:
                blocks.append(
                    "\n".join([part.heading, *(chosen[at] for at in sorted(chosen))]).rstrip()
                )
            if len(chosen) < len(part.items) + part.omitted_count:
                left_out.append(part.more_command)
        if left_out:
            blocks.append(f"There is more than fits here: {'; '.join(dict.fromkeys(left_out))}")
        return wrap_in_frame("\n\n".join(blocks))

    def offer(self, number: int, at: int, text: str, *, within_share: bool) -> bool:
        part, chosen = self._parts[number], self._chosen[number]
        before, chosen[at] = chosen.get(at), text
        is_fair = (
            not within_share or sum(map(len, chosen.values())) <= part.budget_share * self._budget
        )
        if is_fair and self._fits(self.text()):
            return True
        if before is None:
            del chosen[at]
        else:
            chosen[at] = before
        return False

    def _fits(self, text: str) -> bool:
        return len(text) <= self._budget and len(text.encode(errors="replace")) <= _BYTES_AT_MOST

    def fill(self, *, within_share: bool) -> None:
        for number, part in enumerate(self._parts):
            chosen = self._chosen[number]
            # What is told in full comes before the items that have no fuller form.
            ranked = sorted(enumerate(part.items), key=lambda one: one[1].rank)
            offers = [(at, one.text) for at, one in ranked if one.full_text]
            offers += [(at, one.full_text) for at, one in ranked if one.full_text]
            offers += [(at, one.text) for at, one in ranked if not one.full_text]
            for at, text in offers:
                if chosen.get(at) in (text, part.items[at].full_text):
                    continue
                if (
                    not self.offer(number, at, text, within_share=within_share)
                    and part.is_sequential
                ):
                    break

    @property
    def is_empty(self) -> bool:
        return not any(part.items for part in self._parts)


def fit_brief(title: str, parts: Sequence[BriefSection], budget: int) -> str:
    """Framed, and empty if there is nothing to tell. The parts come in order of priority."""
    fitting = _Fitting(title, parts, budget)
    if fitting.is_empty or len(fitting.text()) > budget:
        return ""
    for number, part in enumerate(parts):
        for at, item in enumerate(part.items):
            if item.is_essential:
                fitting.offer(number, at, item.text, within_share=False)
    fitting.fill(within_share=True)
    fitting.fill(within_share=False)
    return fitting.text()
