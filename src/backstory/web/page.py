"""One request: what it asks, the library for it, and the ways to answer."""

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
from backstory.tasks.ids import shorten_id

# The templates, and the only ways in which stored text gains any markup.


STATUS_NAMES = {
    "waiting": "Waiting",
    "blocked": "Blocked",
    "ready": "Ready",
    "in_progress": "In progress",
    "done": "Done",
    "cancelled": "Cancelled",
}
_LINES_COMPARED = 400
# No HTML, links, images or entities: what an agent wrote can neither load nor lead anywhere.
_MARKDOWN = MarkdownIt("zero", {"breaks": True, "maxNesting": 100}).enable(
    ["backticks", "blockquote", "emphasis", "fence", "heading", "list", "newline", "table"]
)


def build_url(path: str, /, **query: object) -> str:
    given = urlencode({name: one for name, one in query.items() if one}, errors="replace")
    return f"{path}?{given}" if given else path


def url_for_ref(ref: str, turn: int | None = None, project: str = "") -> str:
    """The page of anything that has a ref."""
    kind, _, rest = ref.partition(":")
    if kind == "task":
        return build_url("/task", ref=ref, project=project)
    if kind in ("fact", "capture"):
        return build_url(f"/{kind}", ref=ref)
    if kind == "digest":
        name, day, *_ = (*rest.split("/"), "")
        return build_url("/digest", project=name, until="" if day == "notes" else day)
    return build_url("/session", ref=ref, turn=turn) + f"#turn-{turn}" * bool(turn)


def url_for_turn(text: str) -> str:
    """The page of a session and turn that are written as `show` takes them."""
    ref, _, turn = text.partition(" --turn ")
    return url_for_ref(ref, int(turn) if turn.isdecimal() and len(turn) < 9 else None)


def format_datetime(moment: datetime | None) -> str:
    if not moment:
        return ""
    local = moment.astimezone()
    return f"{local.day} {local:%b %Y, %H:%M}"


def format_day(text: str, pattern: str = "%A, {} %B %Y") -> str:
    found = date.fromisoformat(text)
    return found.strftime(pattern).format(found.day)


def highlight_spans(text: str, spans: Sequence[tuple[int, int]]) -> Markup:
    pieces, done = [], 0
    for start, end in spans:
        pieces += [escape(text[done:start]), Markup("<mark>{}</mark>").format(text[start:end])]
        done = end
    return Markup().join([*pieces, text[done:]])


def render_inline_code(text: str) -> Markup:
    """What stands between backticks is set as code."""
    parts = enumerate(re.split(r"(?<!`)`([^`\n]+)`(?!`)", text))
    return Markup().join(Markup("<code>{}</code>").format(p) if at % 2 else p for at, p in parts)


def render_markdown(text: str) -> Markup:
    tokens = _MARKDOWN.parse(text)
    for token in tokens:
        token.attrs.pop("style", None)  # A table's alignment, which the policy would refuse.
        if token.type in ("heading_open", "heading_close"):
            token.tag = "h3"
    return Markup(_MARKDOWN.renderer.render(tokens, _MARKDOWN.options, {}))


def diff_lines(old: str, new: str) -> Iterator[tuple[str, str]]:
    """Each line, as `same`, `removed` or `added`."""
    before, after = old.splitlines(), new.splitlines()
    changes: Sequence[tuple[str, int, int, int, int]] = [("replace", 0, len(before), 0, len(after))]
    if max(len(before), len(after)) <= _LINES_COMPARED:
        changes = SequenceMatcher(None, before, after).get_opcodes()
    for change, a, b, c, d in changes:
        yield from (("same" if change == "equal" else "removed", line) for line in before[a:b])
        yield from (("added", line) for line in after[c:d] if change != "equal")


TEMPLATES = Environment(
    loader=PackageLoader("backstory.web"),
    autoescape=True,
    undefined=StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
    auto_reload=False,
)
TEMPLATES.globals.update(
    url=build_url,
    link=url_for_ref,
    place=url_for_turn,
    diff=diff_lines,
    zip=zip,
    STATUS_NAMES=STATUS_NAMES,
)
TEMPLATES.filters.update(
    agent=lambda name: AGENT_TITLES.get(name, name),
    code=render_inline_code,
    counted=pluralize,
    day=format_day,
    ends=truncate_middle,
    line=shorten_line,
    markdown=render_markdown,
    marked=highlight_spans,
    number="{:,}".format,
    short=shorten_id,
    when=format_datetime,
)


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
