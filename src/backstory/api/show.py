"""Look up whatever a ref names, and list and confirm the facts and decisions that may be stale."""

from __future__ import annotations

from contextlib import suppress
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING

from backstory.api.base import OwnerAPI
from backstory.api.search import annotate_conversation
from backstory.core.errors import BadInput, NoMatch, NotFound, StoreError
from backstory.core.files import path_exists
from backstory.history.access import ShownConversation, open_history_as_owner
from backstory.history.conversation import load_conversation
from backstory.projects.model import has_memory
from backstory.projects.request_context import (
    RequestContext,
    cite_project_files,
    describe_staleness,
)
from backstory.store.request import OWNER, Request

# The task and fact stores are imported where they are used: showing a session needs neither.
if TYPE_CHECKING:
    from backstory.api.digest import DigestPage
    from backstory.api.lessons import ShownLesson
    from backstory.facts.model import Fact
    from backstory.tasks.model import Capture
    from backstory.tasks.queries import TaskDetails


@dataclass(frozen=True)
class StaleItem:
    """A fact or a decision whose cited files have changed since it was saved."""

    ref: str
    text: str
    change: str


def show_ref(
    request: Request, ref: str, turn: int | None, *, lazy: bool = True
) -> ShownConversation | TaskDetails | Capture | Fact | DigestPage | ShownLesson:
    """Load whatever `ref` names. With no prefix, try facts, sessions, tasks, then captures."""
    kind = ref.strip().partition(":")[0]
    if turn is not None and kind in ("task", "capture", "fact", "digest", "lesson"):
        raise BadInput("Only a session has turns.")
    if kind == "digest":
        from backstory.api.digest import DigestAPI

        return DigestAPI(request).get(ref)
    if kind == "lesson":
        from backstory.api.lessons import LessonsAPI

        return LessonsAPI(request).get(ref)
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
            shown = annotate_conversation(request, load_conversation(history, ref, turn))
        return shown if lazy else replace(shown, messages=list(shown.messages))
    except NoMatch:
        if turn is not None or not has_memory(request):
            raise
    for kind in ("task", "capture"):
        with suppress(NoMatch):
            return show_ref(request, f"{kind}:{ref.strip()}", turn=None)
    raise NotFound(
        f"No session, task, capture or fact matches {ref!r}. `backstory sessions`, "
        "`board`, `cap list` and `fact list` list them."
    )


def is_fact_ref(request: Request, ref: str) -> bool:
    """Return whether `ref` means a fact: `fact:...`, `SCOPE/SLUG`, or an existing fact's slug.

    A guest can read only facts, so for a guest any ref without a prefix means one.
    """
    if ":" in ref:
        return ref.strip().startswith("fact:")
    if "/" in ref or request.speaker != OWNER:
        return True
    if path_exists(request.environment.memory_dir):
        from backstory.facts.store import FactStore

        with suppress(StoreError):
            folders = FactStore(RequestContext(request)).readable_folders()
            return any(folder.find_filename(ref.strip()) for folder in folders)
    return False


class StalenessAPI(OwnerAPI):
    """The facts and decisions whose files have changed, which `backstory review` goes through."""

    def list_stale(self, scope: str | None) -> list[StaleItem]:
        """Return the facts and decisions that still hold, but whose cited files have changed."""
        from backstory.facts.store import FactStore
        from backstory.tasks.model import make_capture_view

        store = self._open_store()
        fact_store = FactStore(store)
        folders = fact_store.folders_to_change(scope)
        facts = [fact for fact in fact_store.list_facts(folders) if fact.is_in_effect(store.now)]
        statements = [(fact.ref, fact.description, fact.cites) for fact in facts]
        for project in [folder.project for folder in folders if folder.project]:
            for entry in store.get_board(project).captures.values():
                if entry.is_active and entry.heading.get_property("CITES"):
                    capture = make_capture_view(entry, project)
                    statements.append((capture.ref, capture.title, capture.cites))
        items = [
            StaleItem(ref, text, describe_staleness(store, cites))
            for ref, text, cites in statements
            if cites
        ]
        return [item for item in items if item.change]

    def confirm(self, ref: str) -> None:
        """Save the current state of the files that a fact or a decision cites."""
        if ref.strip().startswith("capture:"):
            from backstory.tasks import captures

            with self._lock_store() as store:
                board, entry = store.resolve_capture(ref)
                edit = store.begin_edit(board)
                cites = cite_project_files(store, board.project, f"{entry.title}\n{entry.text}")
                captures.confirm(edit, entry, cites)
                store.save(edit)
        else:
            from backstory.facts.writer import open_fact_writer

            with open_fact_writer(self._request) as writer:
                writer.update_citation(writer.load_for_edit(ref))
                writer.save("Confirm a fact")
