"""The routes, and what every one of them goes through."""

import sqlite3
from collections.abc import Callable
from pathlib import Path
from urllib.parse import parse_qsl

import anyio
from starlette.applications import Starlette
from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import Response
from starlette.routing import Mount, Route
from starlette.staticfiles import StaticFiles

from backstory.base.errors import BackstoryError, NotFound
from backstory.web import facts, history, timeline, work
from backstory.web.guard import forbidden_response, is_same_secret
from backstory.web.visit import PageRequest, SiteState

View = Callable[[PageRequest], Response]

PAGES: dict[str, View] = {
    "/": history.show_search,
    "/session": history.show_session,
    "/message": history.show_message,
    "/board": work.show_board,
    "/graph": work.show_graph,
    "/task": work.show_task,
    "/capture": work.show_capture,
    "/facts": facts.show_facts,
    "/fact": facts.show_fact,
    "/review": facts.show_review,
    "/digest": timeline.show_digest,
    "/why": timeline.show_injections,
}
# Each change, and the page that is shown again if it fails.
CHANGES: dict[str, tuple[View, View]] = {
    "/task/add": (work.handle_add_task, work.show_board),
    "/task/move": (work.handle_move_task, work.show_failed_move),
    "/fact/add": (facts.handle_add_fact, facts.show_facts),
    "/fact/edit": (facts.handle_edit_fact, facts.show_fact),
    "/fact/mark": (facts.handle_fact_action, facts.show_fact),
    "/review/settle": (facts.settle_review_item, facts.show_review),
    "/review/conflict": (facts.settle_conflict, facts.show_review),
    "/review/confirm": (facts.confirm_stale_item, facts.show_review),
    "/review/archive": (facts.archive_stale_item, facts.show_review),
}
_EXPECTED = (BackstoryError, OSError, sqlite3.Error)


def create_app(site: SiteState) -> Starlette:
    # The library keeps parsed boards between calls, and is not written for threads.
    one_at_a_time = anyio.Lock()

    def route(path: str, view: View, again: View | None = None) -> Route:
        async def endpoint(request: Request) -> Response:
            form = dict(parse_qsl((await request.body()).decode(errors="replace"), True))
            if again and not is_same_secret(form.get("token", ""), site.form_token):
                return forbidden_response(
                    "That form is from an earlier run. Go back, and reload the page."
                )
            visit = PageRequest(site, path, dict(request.query_params), form if again else {})
            async with one_at_a_time:
                return await anyio.to_thread.run_sync(_answer, visit, view, again)

        return Route(path, endpoint, methods=["POST" if again else "GET"])

    async def missing(request: Request, _: Exception) -> Response:
        visit = PageRequest(site, "", {}, {})
        visit.record_error(NotFound("There is no such page."))
        return visit.render("problem")

    routes = [route(path, view) for path, view in PAGES.items()]
    routes += [route(path, *views) for path, views in CHANGES.items()]
    assets = Mount("/assets", StaticFiles(directory=Path(__file__).parent / "assets"))
    return Starlette(routes=[*routes, assets], exception_handlers={HTTPException: missing})


def _answer(visit: PageRequest, view: View, again: View | None) -> Response:
    for attempt in filter(None, (view, again)):
        try:
            return attempt(visit)
        except _EXPECTED as error:
            visit.record_error(error)
    return visit.render("problem")
