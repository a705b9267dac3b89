"""The facts and decisions whose files have changed, for `review`."""

from dataclasses import dataclass

from backstory.actions.desk import TaskStore
from backstory.actions.face import OwnerAPI
from backstory.actions.facts.shelves import FactStore
from backstory.actions.facts.writing import open_fact_writer
from backstory.actions.staleness import cite_project_files, describe_staleness
from backstory.work import captures
from backstory.work.views import make_capture_view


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
