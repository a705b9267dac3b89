"""The brief for a command, which unlike a hook has time to see every change by hand."""

from backstory.actions import knowledge
from backstory.actions.briefing import BriefBuilder
from backstory.actions.desk import TaskStore
from backstory.actions.digests import face, rounds
from backstory.actions.facts.shelves import FactStore
from backstory.actions.request import Request
from backstory.actions.standpoint import RequestContext
from backstory.search.fact_index import FactIndex
from backstory.search.knowledge import MemoryIndex, query_memory_index


def build_fresh_brief(request: Request, occasion: str) -> str:
    at = RequestContext(request)
    shelves = FactStore(at)

    def ask(index: MemoryIndex) -> str:
        FactIndex(index).refresh(shelves.relevant_folders())
        shelves.warn_about_skipped(FactIndex(index), shelves.relevant_folders())
        if shelves.is_owner:
            knowledge.refresh_board_index(TaskStore(request), index, at.project)
            with face.open_digests(request) as (homes, _):
                rounds.reindex_digests(homes, index)
        return BriefBuilder(at, occasion).build(index)

    return query_memory_index(at.environment.cache_dir, ask)
