"""The listening socket, and the server's start and end."""

import os
import signal
import socket
from contextlib import ExitStack

import uvicorn

from backstory.actions.projects import CurrentProject
from backstory.agents.caller import WEB_SESSION
from backstory.base.errors import BadInput
from backstory.web.app import create_app
from backstory.web.guard import AuthMiddleware, AuthSecrets
from backstory.web.visit import SiteState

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
