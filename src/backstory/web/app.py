"""The routes, and what every one of them goes through."""

import os
import secrets
import signal
import socket
import sqlite3
from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import dataclass, field
from pathlib import Path
from urllib.parse import parse_qsl, quote

import anyio
import uvicorn
from starlette.applications import Starlette
from starlette.datastructures import MutableHeaders
from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import PlainTextResponse, RedirectResponse, Response
from starlette.routing import Mount, Route
from starlette.staticfiles import StaticFiles
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from backstory.api.projects import CurrentProject
from backstory.core.errors import BackstoryError, BadInput, NotFound
from backstory.store.request import WEB_SESSION
from backstory.web import facts, history
from backstory.web.history import show_digest, show_injections
from backstory.web.page import PageRequest, SiteState
from backstory.web.tasks import (
    handle_add_task,
    handle_move_task,
    show_board,
    show_capture,
    show_failed_move,
    show_graph,
    show_task,
)

# Nothing is served but to the browser that was given this run's token, from the page itself.


_HEADERS = {
    "Content-Security-Policy": (
        "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; "
        "form-action 'self'; base-uri 'none'; frame-ancestors 'none'"
    ),
    "Cache-Control": "no-store",
    "Cross-Origin-Opener-Policy": "same-origin",
    "Cross-Origin-Resource-Policy": "same-origin",
    # With `no-referrer`, a browser gives the Origin of our own forms as `null`.
    "Referrer-Policy": "same-origin",
    "X-Content-Type-Options": "nosniff",
}


def _secret() -> str:
    return secrets.token_urlsafe(32)


def is_same_secret(given: str, secret: str) -> bool:
    return bool(secret) and secrets.compare_digest(given.encode(errors="replace"), secret.encode())


@dataclass
class AuthSecrets:
    token: str = field(default_factory=_secret)
    launch_token: str = field(default_factory=_secret)
    """Works once. It is on the browser's command line, which other users can list."""
    cookie: str = field(default_factory=_secret)
    form_token: str = field(default_factory=_secret)


class AuthMiddleware:
    def __init__(self, app: ASGIApp, keys: AuthSecrets, port: int) -> None:
        self._app, self._keys = app, keys
        self._cookie = f"backstory-{port}"  # A browser keeps one jar for all the ports of a host.
        suffix = "" if port == 80 else f":{port}"
        self._hosts = (f"127.0.0.1{suffix}", f"localhost{suffix}")

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        async def with_headers(message: Message) -> None:
            if message["type"] == "http.response.start":
                MutableHeaders(scope=message).update(_HEADERS)
            await send(message)

        await (self._instead(Request(scope)) or self._app)(scope, receive, with_headers)

    def _instead(self, request: Request) -> Response | None:
        """The answer to a request that does not get through."""
        host, is_read = request.headers.get("host", "").lower(), request.method in ("GET", "HEAD")
        if host not in self._hosts:
            return forbidden_response(f"This page answers only at {' and '.join(self._hosts)}.")
        own = f"http://{host}"
        if request.headers.get("origin", own if is_read else "") != own:
            return forbidden_response("That request did not come from this page.")
        if is_read and self._admits(request.query_params.get("token", "")):
            return self._exchange(request)
        if not is_same_secret(request.cookies.get(self._cookie, ""), self._keys.cookie):
            return forbidden_response(
                "Open the address that `backstory ui` printed. Each run has a new one."
            )
        return None

    def _admits(self, token: str) -> bool:
        if is_same_secret(token, self._keys.launch_token):
            self._keys.launch_token = ""
            return True
        return is_same_secret(token, self._keys.token)

    def _exchange(self, request: Request) -> Response:
        """The token leaves the address bar, and a cookie takes its place."""
        query = request.url.remove_query_params("token").query
        target = f"/{quote(request.scope['path'].lstrip('/'))}{'?' * bool(query)}{query}"
        response: Response = RedirectResponse(target, 303)
        if request.headers.get("sec-fetch-site") == "cross-site":
            # A redirect would still count as that site's, and go without the cookie.
            response = PlainTextResponse("", headers={"Refresh": f"0; url={target}"})
        response.set_cookie(self._cookie, self._keys.cookie, httponly=True, samesite="strict")
        return response


def forbidden_response(sentence: str) -> Response:
    return PlainTextResponse(f"{sentence}\n", 403)


View = Callable[[PageRequest], Response]

PAGES: dict[str, View] = {
    "/": history.show_search,
    "/session": history.show_session,
    "/message": history.show_message,
    "/board": show_board,
    "/graph": show_graph,
    "/task": show_task,
    "/capture": show_capture,
    "/facts": facts.show_facts,
    "/fact": facts.show_fact,
    "/review": facts.show_review,
    "/digest": show_digest,
    "/why": show_injections,
}
# Each change, and the page that is shown again if it fails.
CHANGES: dict[str, tuple[View, View]] = {
    "/task/add": (handle_add_task, show_board),
    "/task/move": (handle_move_task, show_failed_move),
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


# The listening socket, and the server's start and end.


_LOOPBACK = "127.0.0.1"
_GRACE_SECONDS = 3


class WebServer:
    """It listens from the moment that it is made, so its address can be given out at once."""

    def __init__(self, port: int, current: CurrentProject, session: str | None) -> None:
        try:
            self._socket = socket.create_server((_LOOPBACK, port))
        except OSError as error:
            cause = os.strerror(error.errno) if error.errno else error
            raise BadInput(
                f"Cannot listen on port {port}: {cause}. Without --port, a free one is taken."
            ) from None
        self.port: int = self._socket.getsockname()[1]
        keys = AuthSecrets()
        self.url, self.launch_url = (
            f"http://{_LOOPBACK}:{self.port}/?token={one}"
            for one in (keys.token, keys.launch_token)
        )
        # What is done on the page is a person's doing, even if an agent's shell started it.
        app = create_app(SiteState(current, session or WEB_SESSION, keys.form_token))
        self._server = uvicorn.Server(
            uvicorn.Config(
                AuthMiddleware(app, keys, self.port),
                ws="none",
                lifespan="off",
                log_level="error",
                access_log=False,
                proxy_headers=False,
                server_header=False,
                timeout_graceful_shutdown=_GRACE_SECONDS,
            )
        )
        self._cleanup = ExitStack()

    def __enter__(self) -> "WebServer":
        """A signal may come before `run`, and uvicorn raises it again after. Both are a stop."""
        self._cleanup.enter_context(self._socket)
        for number in (signal.SIGINT, signal.SIGTERM):
            before = signal.signal(number, self._stop)
            self._cleanup.callback(signal.signal, number, before)
        return self

    def __exit__(self, *_: object) -> None:
        self._cleanup.close()

    def _stop(self, *_: object) -> None:
        self._server.should_exit = True

    def run(self) -> None:
        self._server.run([self._socket])
