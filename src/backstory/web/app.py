"""The web server: its routes, its authentication and its listening socket.

It serves only the browser that was given this run's token, and takes changes only from its own
pages.
"""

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
from backstory.core.paths import Environment
from backstory.core.time import use_time_zone_of
from backstory.store.request import WEB_SESSION
from backstory.web import facts, history, tasks
from backstory.web.page import PageRequest, SiteState

View = Callable[[PageRequest], Response]

PAGES: dict[str, View] = {
    "/": history.show_search,
    "/session": history.show_session,
    "/message": history.show_message,
    "/board": tasks.show_board,
    "/graph": tasks.show_graph,
    "/task": tasks.show_task,
    "/capture": tasks.show_capture,
    "/facts": facts.show_facts,
    "/fact": facts.show_fact,
    "/review": facts.show_review,
    "/digest": history.show_digest,
    "/why": history.show_injections,
}
# The POST routes: the view that makes the change, and the one that is shown if it fails.
CHANGES: dict[str, tuple[View, View]] = {
    "/task/add": (tasks.add_task, tasks.show_board),
    "/task/move": (tasks.move_task, tasks.show_failed_move),
    "/fact/add": (facts.add_fact, facts.show_facts),
    "/fact/edit": (facts.edit_fact, facts.show_fact),
    "/fact/mark": (facts.apply_fact_action, facts.show_fact),
    "/review/settle": (facts.settle_review_item, facts.show_review),
    "/review/conflict": (facts.settle_conflict, facts.show_review),
    "/review/confirm": (facts.confirm_stale_item, facts.show_review),
    "/review/archive": (facts.archive_stale_item, facts.show_review),
}
_SECURITY_HEADERS = {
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
_LOOPBACK = "127.0.0.1"
_SHUTDOWN_GRACE_SECONDS = 3


def _new_secret() -> str:
    """Return a random, URL-safe token of 32 bytes."""
    return secrets.token_urlsafe(32)


@dataclass
class AuthSecrets:
    """The random secrets of one run of the server."""

    token: str = field(default_factory=_new_secret)
    """Part of the URL that `ui` prints."""
    launch_token: str = field(default_factory=_new_secret)
    """Works only once, since it is on the browser's command line, which other users can list."""
    cookie: str = field(default_factory=_new_secret)
    form_token: str = field(default_factory=_new_secret)


class AuthMiddleware:
    """Refuses a request with a wrong host, origin or cookie, and adds the security headers."""

    def __init__(self, app: ASGIApp, auth: AuthSecrets, port: int) -> None:
        self._app = app
        self._auth = auth
        self._cookie_name = f"backstory-{port}"  # All the ports of a host share their cookies.
        suffix = "" if port == 80 else f":{port}"
        self._hosts = (f"127.0.0.1{suffix}", f"localhost{suffix}")

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        """Answer the request here or pass it to the app, adding the security headers either way."""

        async def send_with_headers(message: Message) -> None:
            if message["type"] == "http.response.start":
                MutableHeaders(scope=message).update(_SECURITY_HEADERS)
            await send(message)

        responder = self._intercept(Request(scope)) or self._app
        await responder(scope, receive, send_with_headers)

    def _intercept(self, request: Request) -> Response | None:
        """Return a refusal or the sign-in redirect, or None to let the request reach the app."""
        host = request.headers.get("host", "").lower()
        if host not in self._hosts:
            return _forbid(f"This page answers only at {' and '.join(self._hosts)}.")
        is_read = request.method in ("GET", "HEAD")
        origin = request.headers.get("origin")
        may_omit_origin = is_read and origin is None
        if origin != f"http://{host}" and not may_omit_origin:
            return _forbid("That request did not come from this page.")
        if is_read and self._accept_token(request.query_params.get("token", "")):
            return self._exchange_token_for_cookie(request)
        if not _matches_secret(request.cookies.get(self._cookie_name, ""), self._auth.cookie):
            return _forbid("Open the address that `backstory ui` printed. Each run has a new one.")
        return None

    def _accept_token(self, token: str) -> bool:
        """Return whether `token` is valid. The launch token is used up by this."""
        if _matches_secret(token, self._auth.launch_token):
            self._auth.launch_token = ""
            return True
        return _matches_secret(token, self._auth.token)

    def _exchange_token_for_cookie(self, request: Request) -> Response:
        """Set the cookie, and redirect to the same URL without its token."""
        target = f"/{quote(request.scope['path'].lstrip('/'))}"
        if query := request.url.remove_query_params("token").query:
            target += f"?{query}"
        response: Response = RedirectResponse(target, 303)
        if request.headers.get("sec-fetch-site") == "cross-site":
            # A redirect would still count as cross-site, and so be sent without the cookie.
            response = PlainTextResponse("", headers={"Refresh": f"0; url={target}"})
        response.set_cookie(self._cookie_name, self._auth.cookie, httponly=True, samesite="strict")
        return response


class WebServer:
    """The server of `backstory ui`. It listens once created, so its URL works before `run`."""

    def __init__(self, port: int, current: CurrentProject, session: str | None) -> None:
        try:
            self._socket = socket.create_server((_LOOPBACK, port))
        except OSError as error:
            cause = os.strerror(error.errno) if error.errno else error
            raise BadInput(
                f"Cannot listen on port {port}: {cause}. Without --port, a free one is taken."
            ) from None
        self.port: int = self._socket.getsockname()[1]
        auth = AuthSecrets()
        self.url = f"http://{_LOOPBACK}:{self.port}/?token={auth.token}"
        self.launch_url = f"http://{_LOOPBACK}:{self.port}/?token={auth.launch_token}"
        # A person makes the changes on the page, even if an agent's shell started the server.
        app = create_app(SiteState(current, session or WEB_SESSION, auth.form_token))
        config = uvicorn.Config(
            AuthMiddleware(app, auth, self.port),
            ws="none",
            lifespan="off",
            log_level="error",
            access_log=False,
            proxy_headers=False,
            server_header=False,
            timeout_graceful_shutdown=_SHUTDOWN_GRACE_SECONDS,
        )
        self._server = uvicorn.Server(config)
        self._cleanup = ExitStack()

    def __enter__(self) -> "WebServer":
        """Make SIGINT and SIGTERM stop the server cleanly, until the block ends.

        A signal may come before `run`, and uvicorn raises a signal again after it has stopped.
        """
        self._cleanup.enter_context(self._socket)
        for signal_number in (signal.SIGINT, signal.SIGTERM):
            previous_handler = signal.signal(signal_number, self._request_stop)
            self._cleanup.callback(signal.signal, signal_number, previous_handler)
        return self

    def __exit__(self, *_: object) -> None:
        """Restore the earlier signal handlers, and close the listening socket."""
        self._cleanup.close()

    def run(self) -> None:
        """Serve requests until a signal stops the server."""
        self._server.run([self._socket])

    def _request_stop(self, *_: object) -> None:
        """Tell the server to shut down. The arguments of a signal handler are ignored."""
        self._server.should_exit = True


def create_app(site: SiteState) -> Starlette:
    """Build the application from `PAGES`, `CHANGES` and the static assets."""
    # The library keeps parsed boards between calls and is not thread-safe, so views take turns.
    view_lock = anyio.Lock()

    def make_route(path: str, view: View, error_view: View | None = None) -> Route:
        is_change = error_view is not None

        async def endpoint(request: Request) -> Response:
            body = (await request.body()).decode(errors="replace")
            form = dict(parse_qsl(body, keep_blank_values=True)) if is_change else {}
            if is_change and not _matches_secret(form.get("token", ""), site.form_token):
                return _forbid("That form is from an earlier run. Go back, and reload the page.")
            page_request = PageRequest(site, path, dict(request.query_params), form)
            async with view_lock:
                return await anyio.to_thread.run_sync(_run_view, page_request, view, error_view)

        return Route(path, endpoint, methods=["POST" if is_change else "GET"])

    async def show_not_found(_request: Request, _error: Exception) -> Response:
        page_request = PageRequest(site, path="", query={}, form={})
        page_request.record_error(NotFound("There is no such page."))
        return page_request.render("problem")

    routes = [make_route(path, view) for path, view in PAGES.items()]
    routes += [make_route(path, *views) for path, views in CHANGES.items()]
    assets = Mount("/assets", StaticFiles(directory=Path(__file__).parent / "assets"))
    return Starlette(routes=[*routes, assets], exception_handlers={HTTPException: show_not_found})


def _run_view(request: PageRequest, view: View, error_view: View | None) -> Response:
    """Run `view`. If it fails, show its error on `error_view`, or else on the problem page."""
    use_time_zone_of(Environment.from_process().config_file)
    for attempt in filter(None, (view, error_view)):
        try:
            return attempt(request)
        except (BackstoryError, OSError, sqlite3.Error) as error:
            request.record_error(error)
    return request.render("problem")


def _matches_secret(candidate: str, secret: str) -> bool:
    """Compare a value with a secret in constant time. An empty secret matches nothing."""
    if not secret:
        return False
    return secrets.compare_digest(candidate.encode(errors="replace"), secret.encode())


def _forbid(reason: str) -> Response:
    """Return a 403 response with the reason as plain text."""
    return PlainTextResponse(f"{reason}\n", 403)
