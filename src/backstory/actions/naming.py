"""The project that a question about history names. It may have work and no sessions."""

from typing import TYPE_CHECKING

from backstory.actions.request import Request

if TYPE_CHECKING:
    from backstory.history.sessions import History


def project_named(request: Request, history: "History", given: str) -> str:
    if name := history.projects.named(given):
        return name
    from backstory.actions.standpoint import Standpoint

    directory = Standpoint(request).directory
    return directory.require(directory.resolve(given))
