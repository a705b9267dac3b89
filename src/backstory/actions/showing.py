"""`show`: which store a ref is of, and the thing that it names."""

from __future__ import annotations

from contextlib import suppress
from typing import TYPE_CHECKING

from backstory.actions import archive
from backstory.actions.annotating import annotate_conversation
from backstory.actions.reading import ShownConversation, load_conversation
from backstory.actions.request import Request
from backstory.actions.standpoint import RequestContext
from backstory.actions.stores_in_use import has_memory
from backstory.agents.speaker import OWNER
from backstory.base.access import path_exists
from backstory.base.errors import BadInput, NoMatch, NotFound, StoreError

# Reading a session does not pay for the other stores.
if TYPE_CHECKING:
    from backstory.actions.boards import TaskDetails
    from backstory.actions.digests.face import DigestPage
    from backstory.facts.fact import Fact
    from backstory.work.views import Capture


def show_ref(
    request: Request, ref: str, turn: int | None
) -> ShownConversation | TaskDetails | Capture | Fact | DigestPage:
    kind = ref.strip().partition(":")[0]
    if turn is not None and kind in ("task", "capture", "fact", "digest"):
        raise BadInput("Only a session has turns.")
    if kind == "digest":
        from backstory.actions.digests.face import DigestAPI

        return DigestAPI(request).get(ref)
    if kind == "task":
        from backstory.actions.tasks import TasksAPI

        return TasksAPI(request).get(ref, with_record=True)
    if kind == "capture":
        from backstory.actions.captures import CapturesAPI

        return CapturesAPI(request).get(ref)
    if turn is None and is_fact_ref(request, ref):
        from backstory.actions.facts.face import FactsAPI

        return FactsAPI(request).get(ref)
    try:
        with archive.open_history_as_owner(request) as history:
            return annotate_conversation(request, load_conversation(history, ref, turn))
    except NoMatch:
        if turn is not None or not has_memory(request):
            raise
    for kind in ("task", "capture"):
        with suppress(NoMatch):
            return show_ref(request, f"{kind}:{ref.strip()}", None)
    raise NotFound(
        f"No session, task, capture or fact matches {ref!r}. `backstory sessions`, "
        "`board`, `cap list` and `fact list` list them."
    )


def is_fact_ref(request: Request, ref: str) -> bool:
    if ":" in ref:
        return ref.strip().startswith("fact:")
    if "/" in ref or request.speaker != OWNER:
        return True
    if path_exists(request.environment.memory_dir):
        from backstory.actions.facts.shelves import FactStore

        with suppress(StoreError):
            return any(
                one.find_filename(ref.strip())
                for one in FactStore(RequestContext(request)).readable_folders()
            )
    return False
