"""The request that every view receives, and the templates that it renders.

Templates escape all stored text. Only the filters in this module give it any markup.
"""

import re
import secrets
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from datetime import date, datetime
from difflib import SequenceMatcher
from urllib.parse import parse_qsl, urlencode

from jinja2 import Environment, PackageLoader, StrictUndefined
from markdown_it import MarkdownIt
from markupsafe import Markup, escape
from starlette.responses import HTMLResponse, RedirectResponse, Response

from backstory.agents.registry import AGENT_TITLES
from backstory.api.backstory import Backstory
from backstory.api.projects import CurrentProject
from backstory.core.errors import AccessDenied, BadInput, LockBusy, NotFound
from backstory.core.text import pluralize, shorten_line, strip_control_chars, truncate_middle
from backstory.core.time import to_local
from backstory.tasks.ids import shorten_id
from backstory.tasks.model import describe_dates

STATUS_NAMES = {
    "waiting": "Waiting",
    "blocked": "Blocked",
    "ready": "Ready",
    "in_progress": "In progress",
    "done": "Done",
    "cancelled": "Cancelled",
}
_HTTP_STATUSES = ((NotFound, 404), (BadInput, 400), (AccessDenied, 403), (LockBusy, 503))
_PATHS_WITH_FORMS = ("/board", "/task", "/facts", "/fact", "/review")
_MAX_PENDING_NOTICES = 50
_MAX_NUMBER_DIGITS = 8
_MAX_DIFF_LINES = 400  # A longer text is not compared, and shows as wholly replaced.
# No HTML, links, images or entities: what an agent wrote can neither load nor lead anywhere.
_MARKDOWN = MarkdownIt("zero", {"breaks": True, "maxNesting": 100}).enable(
    ["backticks", "blockquote", "emphasis", "fence", "heading", "list", "newline", "table"]
)


@dataclass
class SiteState:
    """The state that all requests share, for as long as the server runs."""

    current_project: CurrentProject
    """The project that `ui` was run in."""
    session: str
    form_token: str
    notices: dict[str, list[str]] = field(default_factory=dict)
    """Messages to show after a redirect. A URL carries only the key, so a link cannot forge one."""


class PageRequest:
    """One request: its query and form, the messages to show, and the ways to respond.

    For a submitted form, `path` and `query` are those of the page that the form was on.
    """

    def __init__(
        self, site: SiteState, path: str, query: Mapping[str, str], form: Mapping[str, str]
    ) -> None:
        self.site = site
        self.path = path
        self.query = {name: strip_control_chars(text).strip() for name, text in query.items()}
        self.form = {
            name: strip_control_chars(text).replace("\r\n", "\n") for name, text in form.items()
        }
        self.notices = site.notices.pop(self.query.pop("said", ""), [])
        self.error_message = ""
        self._status = 200
        if form:
            back_path, _, back_query = self.form_value("back").partition("?")
            self.path = back_path if back_path in _PATHS_WITH_FORMS else "/"
            self.query = {name: strip_control_chars(text) for name, text in parse_qsl(back_query)}

    def param(self, name: str) -> str:
        """Return a query parameter, or "" if it is absent."""
        return self.query.get(name, "")

    def int_param(self, name: str, default: int = 1) -> int:
        """Return a query parameter as a whole number, or `default` if it is not one."""
        text = self.param(name)
        is_number = text.isascii() and text.isdigit() and len(text) <= _MAX_NUMBER_DIGITS
        return int(text) if is_number else default

    def form_value(self, name: str) -> str:
        """Return a field of the submitted form, or "" if it is absent."""
        return self.form.get(name, "")

    def open_backstory(self, project: str = "") -> Backstory:
        """Open Backstory as the page's session. Its warnings become this request's notices."""
        memory = Backstory.open(
            project=project or None, session=self.site.session, notify=self.notices.append
        )
        return memory.as_typed() if self.form_value("as_typed") else memory

    def url(self, **changes: object) -> str:
        """Return this page's URL with some query parameters changed. An empty value removes one."""
        return build_url(self.path, **self.query | changes)

    def record_error(self, error: Exception) -> None:
        """Set the page's error message and HTTP status, unless an earlier error has done so."""
        if self.error_message:
            return
        self.error_message = str(error)
        if isinstance(error, OSError) and error.filename:
            self.error_message = f"Cannot use {error.filename}: {error.strerror}."
        self.error_message = Backstory.open().explain_failure(error) or self.error_message
        self._status = next((code for kind, code in _HTTP_STATUSES if isinstance(error, kind)), 500)

    def render(self, template: str, **values: object) -> Response:
        """Render a template as the response. It sees `values`, and this object as `request`."""
        html = _TEMPLATES.get_template(f"{template}.html").render(request=self, **values)
        return HTMLResponse(html.encode(errors="replace"), self._status)

    def redirect_back(self, notice: str, focus: str = "") -> Response:
        """Redirect to the form's page and show `notice`, so that a reload repeats no change.

        `focus` is the id of the element to scroll to.
        """
        pending = self.site.notices
        key = secrets.token_hex(4)
        pending[key] = [notice, *self.notices]
        if len(pending) > _MAX_PENDING_NOTICES:
            del pending[next(iter(pending))]
        fragment = f"#{focus}" if focus else ""
        return RedirectResponse(self.url(said=key) + fragment, 303)


def build_url(path: str, /, **query: object) -> str:
    """Return `path` with a query string of the values that are not empty."""
    encoded = urlencode({name: value for name, value in query.items() if value}, errors="replace")
    return f"{path}?{encoded}" if encoded else path


def url_for_ref(ref: str, turn: int | None = None, project: str = "") -> str:
    """Return the URL of the page that shows a task, fact, capture, digest or session."""
    kind, _, name = ref.partition(":")
    if kind == "task":
        return build_url("/task", ref=ref, project=project)
    if kind in ("fact", "capture"):
        return build_url(f"/{kind}", ref=ref)
    if kind == "digest":
        digest_project, _, rest = name.partition("/")
        day = rest.partition("/")[0]
        return build_url("/digest", project=digest_project, until="" if day == "notes" else day)
    fragment = f"#turn-{turn}" if turn else ""
    return build_url("/session", ref=ref, turn=turn) + fragment


def url_for_turn(turn_ref: str) -> str:
    """Return the URL of a session's turn that is written as `REF --turn N`."""
    ref, _, turn = turn_ref.partition(" --turn ")
    is_number = turn.isdecimal() and len(turn) <= _MAX_NUMBER_DIGITS
    return url_for_ref(ref, int(turn) if is_number else None)


def format_datetime(moment: datetime | None) -> str:
    """Format a moment in local time, as `5 Mar 2026, 14:05`. None gives ""."""
    if not moment:
        return ""
    local = to_local(moment)
    return f"{local.day} {local:%b %Y, %H:%M}"


def format_day(iso_date: str, pattern: str = "%A, {} %B %Y") -> str:
    """Format an ISO date with a strftime pattern, in which `{}` is the day without a leading 0."""
    day = date.fromisoformat(iso_date)
    return day.strftime(pattern).format(day.day)


def highlight_spans(text: str, spans: Sequence[tuple[int, int]]) -> Markup:
    """Escape `text`, and wrap each `(start, end)` span in `<mark>`."""
    pieces = []
    position = 0
    for start, end in spans:
        pieces += [escape(text[position:start]), Markup("<mark>{}</mark>").format(text[start:end])]
        position = end
    return Markup().join([*pieces, text[position:]])


def render_inline_code(text: str) -> Markup:
    """Escape `text`, and wrap each span between single backticks in `<code>`."""
    parts = re.split(r"(?<!`)`([^`\n]+)`(?!`)", text)
    parts[1::2] = [Markup("<code>{}</code>").format(code) for code in parts[1::2]]
    return Markup().join(parts)


def render_markdown(text: str) -> Markup:
    """Render a safe subset of Markdown as HTML, with every heading as `<h3>`."""
    tokens = _MARKDOWN.parse(text)
    for token in tokens:
        # The content security policy would refuse the inline style that aligns a table's column.
        token.attrs.pop("style", None)
        if token.type in ("heading_open", "heading_close"):
            token.tag = "h3"
    return Markup(_MARKDOWN.renderer.render(tokens, _MARKDOWN.options, {}))


def diff_lines(old: str, new: str) -> Iterator[tuple[str, str]]:
    """Compare two texts, and yield `(kind, line)` where kind is `same`, `removed` or `added`."""
    before = old.splitlines()
    after = new.splitlines()
    opcodes: Sequence[tuple[str, int, int, int, int]] = [("replace", 0, len(before), 0, len(after))]
    if max(len(before), len(after)) <= _MAX_DIFF_LINES:
        opcodes = SequenceMatcher(None, before, after).get_opcodes()
    for operation, old_start, old_end, new_start, new_end in opcodes:
        if operation == "equal":
            yield from (("same", line) for line in before[old_start:old_end])
        else:
            yield from (("removed", line) for line in before[old_start:old_end])
            yield from (("added", line) for line in after[new_start:new_end])


_TEMPLATES = Environment(
    loader=PackageLoader("backstory.web"),
    autoescape=True,
    undefined=StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
    auto_reload=False,
)
_TEMPLATES.globals.update(
    url=build_url,
    url_for_ref=url_for_ref,
    url_for_turn=url_for_turn,
    describe_dates=describe_dates,
    diff_lines=diff_lines,
    zip=zip,
    STATUS_NAMES=STATUS_NAMES,
)
_TEMPLATES.filters.update(
    agent_title=lambda name: AGENT_TITLES.get(name, name),
    datetime=format_datetime,
    day=format_day,
    highlight=highlight_spans,
    inline_code=render_inline_code,
    markdown=render_markdown,
    number="{:,}".format,
    pluralize=pluralize,
    short_id=shorten_id,
    shorten=shorten_line,
    truncate_middle=truncate_middle,
)
