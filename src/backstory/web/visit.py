"""One request: what it asks, the library for it, and the ways to answer."""

import secrets
from collections.abc import Mapping
from dataclasses import dataclass, field
from urllib.parse import parse_qsl

from starlette.responses import HTMLResponse, RedirectResponse, Response

from backstory.actions.library import Backstory
from backstory.actions.projects import CurrentProject
from backstory.base.errors import AccessDenied, BadInput, LockBusy, NotFound
from backstory.base.text import strip_control_chars
from backstory.web.formats import TEMPLATES, build_url

_STATUS = ((NotFound, 404), (BadInput, 400), (AccessDenied, 403), (LockBusy, 503))
_NOTICES_KEPT = 50
_RETURNED_TO = ("/board", "/task", "/facts", "/fact", "/review")


@dataclass
class SiteState:
    """What lasts for a run."""

    current_project: CurrentProject
    """The project that `ui` was run in."""
    session: str
    form_token: str
    notices: dict[str, list[str]] = field(default_factory=dict)
    """What changes have to say. An address carries only the key, so a link cannot forge one."""


class PageRequest:
    def __init__(
        self, site: SiteState, path: str, query: Mapping[str, str], form: Mapping[str, str]
    ) -> None:
        self.site, self.path = site, path
        self.query = {name: strip_control_chars(text).strip() for name, text in query.items()}
        self.form = {
            name: strip_control_chars(text).replace("\r\n", "\n") for name, text in form.items()
        }
        self.notices = site.notices.pop(self.query.pop("said", ""), [])
        self.problem, self._status = "", 200
        if form:  # A change stands on the page that it was made from.
            back, _, asked = self.typed("back").partition("?")
            self.path = back if back in _RETURNED_TO else "/"
            self.query = {name: strip_control_chars(text) for name, text in parse_qsl(asked)}

    def asked(self, name: str) -> str:
        return self.query.get(name, "")

    def typed(self, name: str) -> str:
        return self.form.get(name, "")

    def query_int(self, name: str = "page", default: int = 1) -> int:
        given = self.asked(name)
        return int(given) if given.isascii() and given.isdigit() and len(given) < 9 else default

    def open_backstory(self, project: str = "") -> Backstory:
        return Backstory.open(
            project=project or None, session=self.site.session, notify=self.notices.append
        )

    def here(self, **changes: object) -> str:
        """This page's address, with other values."""
        return build_url(self.path, **self.query | changes)

    def record_error(self, error: Exception) -> None:
        """The first failure is the one that is told."""
        if not self.problem:
            self.problem = str(error)
            if isinstance(error, OSError) and error.filename:
                self.problem = f"Cannot use {error.filename}: {error.strerror}."
            self._status = next((code for kind, code in _STATUS if isinstance(error, kind)), 500)

    def render(self, template: str, **values: object) -> Response:
        text = TEMPLATES.get_template(f"{template}.html").render(visit=self, **values)
        return HTMLResponse(text.encode(errors="replace"), self._status)

    def redirect_back(self, sentence: str, focus: str = "") -> Response:
        """Back to the page that the change was made from, so that a reload does not repeat it."""
        notices, key = self.site.notices, secrets.token_hex(4)
        notices[key] = [sentence, *self.notices]
        if len(notices) > _NOTICES_KEPT:
            del notices[next(iter(notices))]
        return RedirectResponse(self.here(said=key) + f"#{focus}" * bool(focus), 303)
