"""Fit a reply into its budget: whole, in pages, or cut short."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from backstory.base.errors import BadInput
from backstory.base.frame import wrap_in_frame

MAX_REPLY_BYTES = 4_000
PAGE_BYTES = 3_200
"""The rest is for the frame, the page's number and two notes."""


class ReplyText(NamedTuple):
    body: str
    is_recalled: bool = False
    """From earlier sessions, and so framed."""
    page: int | None = None
    """For a tool that can give the rest."""
    has_own_budget: bool = False


def fit_reply(text: ReplyText, notes: Sequence[str]) -> str:
    body, ending = text.body.strip("\n"), ""
    if not text.has_own_budget:
        pages, number = list(_pages(body)), text.page or 1
        if not 1 <= number <= len(pages):
            raise BadInput(f"There is no page {number}. The last is {len(pages)}.")
        body = pages[number - 1]
        if text.page is not None and len(pages) > 1:
            more = f" Call again with page={number + 1} for more." * (number < len(pages))
            ending = f"Page {number} of {len(pages)}.{more}"
        elif len(pages) > 1:
            ending = "… The rest is left out."
    reply = "\n".join(filter(None, [wrap_in_frame(body) if text.is_recalled else body, ending]))
    for note in notes:
        if text.has_own_budget or len(f"{reply}\n{note}".encode()) <= MAX_REPLY_BYTES:
            reply += f"\n{note}"
    return reply


def _pages(text: str) -> Iterator[str]:
    """Broken between paragraphs, lines or words where that wastes little. Nothing is left out."""
    content, start = text.encode(), 0
    while len(content) - start > PAGE_BYTES:
        end = start + PAGE_BYTES
        breaks = (
            content.rfind(sign, start + PAGE_BYTES * 2 // 3, end) for sign in (b"\n\n", b"\n", b" ")
        )
        end = next((one + 1 for one in breaks if one > 0), end)
        while content[end] & 0xC0 == 0x80:  # The middle of a character.
            end -= 1
        yield content[start:end].decode()
        start = end
    yield content[start:].decode()
