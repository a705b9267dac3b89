"""Nothing is served but to the browser that was given this run's token, from the page itself."""

import secrets
from dataclasses import dataclass, field
from urllib.parse import quote

from starlette.datastructures import MutableHeaders
from starlette.requests import Request
from starlette.responses import PlainTextResponse, RedirectResponse, Response
from starlette.types import ASGIApp, Message, Receive, Scope, Send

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
