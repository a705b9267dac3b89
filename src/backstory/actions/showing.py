"""`show`: which store a ref is of, and the thing that it names."""

from __future__ import annotations

from contextlib import suppress
from typing import TYPE_CHECKING

from backstory.actions import archive
from backstory.actions.annotating import with_newer
from backstory.actions.reading import Conversation, conversation
from backstory.actions.request import Request
from backstory.actions.standpoint import Standpoint
from backstory.actions.stores_in_use import has_memory
from backstory.agents.speaker import OWNER
from backstory.base.access import is_there
from backstory.base.errors import BadInput, NoMatch, NotFound, StoreError

# Reading a session does not pay for the other stores.
if TYPE_CHECKING:
    from backstory.actions.boards import TaskDetails
    from backstory.actions.digests.face import DigestPage
    from backstory.facts.fact import Fact
    from backstory.work.views import Capture


def show(
    request: Request, ref: str, turn: int | None
) -> Conversation | TaskDetails | Capture | Fact | DigestPage:
    kind = ref.strip().partition(":")[0]
    if turn is not None and kind in ("task", "capture", "fact", "digest"):
        raise BadInput("Only a session has turns.")
    if kind == "digest":
        from backstory.actions.digests.face import Digest

        return Digest(request).get(ref)
    if kind == "task":
        from backstory.actions.tasks import Tasks

        return Tasks(request).get(ref, with_record=True)
    if kind == "capture":
        from backstory.actions.captures import Captures

        return Captures(request).get(ref)
    if turn is None and names_fact(request, ref):
        from backstory.actions.facts.face import Facts

        return Facts(request).get(ref)
    try:
        with archive.opened(request) as history:
            return with_newer(request, conversation(history, ref, turn))
    except NoMatch:
        if turn is not None or not has_memory(request):
            raise
    for kind in ("task", "capture"):
        with suppress(NoMatch):
            return show(request, f"{kind}:{ref.strip()}", None)
    raise NotFound(
        f"No session, task, capture or fact matches {ref!r}. `backstory sessions`, "
        "`board`, `cap list` and `fact list` list them."
    )


def names_fact(request: Request, ref: str) -> bool:
    if ":" in ref:
        return ref.strip().startswith("fact:")
    if "/" in ref or request.speaker != OWNER:
        return True
    if is_there(request.environment.memory):
        from backstory.actions.facts.shelves import Shelves

        with suppress(StoreError):
            return any(one.name_of(ref.strip()) for one in Shelves(Standpoint(request)).readable())
    return False
