"""The templates, and the only ways in which stored text gains any markup."""

import re
from collections.abc import Iterator, Sequence
from datetime import date, datetime
from difflib import SequenceMatcher
from urllib.parse import urlencode

from jinja2 import Environment, PackageLoader, StrictUndefined
from markdown_it import MarkdownIt
from markupsafe import Markup, escape

from backstory.agents.registry import AGENT_TITLES
from backstory.base.text import pluralize, shorten_line, truncate_middle
from backstory.work.ids import shorten_id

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
