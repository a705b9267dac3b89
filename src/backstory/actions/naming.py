"""The project that a question about history names. It may have work and no sessions."""

from typing import TYPE_CHECKING

from backstory.actions.request import Request

if TYPE_CHECKING:
    from backstory.history.sessions import History


def resolve_history_project(request: Request, history: "History", given: str) -> str:
    if name := history.projects.find_by_name_or_path(given):
        return name
    from backstory.actions.standpoint import RequestContext

    directory = RequestContext(request).resolver
    return directory.require(directory.resolve(given))
