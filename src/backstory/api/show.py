"""`show`: which store a ref is of, and the thing that it names."""

from __future__ import annotations

from contextlib import suppress
from dataclasses import dataclass
from typing import TYPE_CHECKING

from backstory.api.base import OwnerAPI
from backstory.api.search import annotate_conversation
from backstory.core.errors import BadInput, NoMatch, NotFound, StoreError
from backstory.core.files import path_exists
from backstory.facts.store import FactStore
from backstory.facts.writer import open_fact_writer
from backstory.history.access import ShownConversation, load_conversation, open_history_as_owner
from backstory.projects.model import has_memory
from backstory.projects.request_context import (
    RequestContext,
    cite_project_files,
    describe_staleness,
)
from backstory.store.request import OWNER, Request
from backstory.tasks import captures
from backstory.tasks.model import make_capture_view
from backstory.tasks.store import TaskStore

# Reading a session does not pay for the other stores.
if TYPE_CHECKING:
    from backstory.api.digest import DigestPage
    from backstory.facts.model import Fact
    from backstory.tasks.model import Capture
    from backstory.tasks.queries import TaskDetails


def show_ref(
    request: Request, ref: str, turn: int | None
) -> ShownConversation | TaskDetails | Capture | Fact | DigestPage:
    kind = ref.strip().partition(":")[0]
    if turn is not None and kind in ("task", "capture", "fact", "digest"):
        raise BadInput("Only a session has turns.")
    if kind == "digest":
        from backstory.api.digest import DigestAPI

        return DigestAPI(request).get(ref)
    if kind == "task":
        from backstory.api.tasks import TasksAPI

        return TasksAPI(request).get(ref, with_record=True)
    if kind == "capture":
        from backstory.api.captures import CapturesAPI

        return CapturesAPI(request).get(ref)
    if turn is None and is_fact_ref(request, ref):
        from backstory.api.facts import FactsAPI

        return FactsAPI(request).get(ref)
    try:
        with open_history_as_owner(request) as history:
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
        with suppress(StoreError):
            return any(
                one.find_filename(ref.strip())
                for one in FactStore(RequestContext(request)).readable_folders()
            )
    return False


# The facts and decisions whose files have changed, for `review`.


@dataclass(frozen=True)
class StaleItem:
    ref: str
    text: str
    change: str


class StalenessAPI(OwnerAPI):
    def list_stale(self, scope: str | None) -> list[StaleItem]:
        desk = self._reading()
        shelves = FactStore(desk).folders_to_change(scope)
        facts = (one for one in FactStore(desk).list_facts(shelves) if one.is_in_effect(desk.now))
        said = [(one.ref, one.description, one.cites) for one in facts]
        for project in filter(None, (one.project for one in shelves)):
            held = (one for one in desk.get_board(project).captures.values() if one.is_active)
            views = (
                make_capture_view(one, project) for one in held if one.heading.get_property("CITES")
            )
            said += [(one.ref, one.title, one.cites) for one in views]
        changes = (
            (ref, text, describe_staleness(desk, cites)) for ref, text, cites in said if cites
        )
        return [StaleItem(*one) for one in changes if one[-1]]

    def confirm(self, ref: str) -> None:
        if ref.strip().startswith("capture:"):
            with self._writing() as desk:
                _confirm_decision(desk, ref)
            return
        with open_fact_writer(self._request) as writer:
            writer.update_citation(writer.load_for_edit(ref))
            writer.save("Confirm a fact")


def _confirm_decision(desk: TaskStore, ref: str) -> None:
    board, found = desk.resolve_capture(ref)
    draft = desk.begin_edit(board)
    captures.confirm(
        draft, found, cite_project_files(desk, board.project, f"{found.title}\n{found.text}")
    )
    desk.save(draft)
