"""Hits and conversations."""

import textwrap
from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING

import click

from backstory.base.text import pluralize, shorten_line, truncate_middle
from backstory.render import style
from backstory.search.hit import Hit

if TYPE_CHECKING:
    from backstory.actions.reading import ShownConversation, ShownMessage
    from backstory.history.sessions import Session


_LABELS = {"user": "you", "assistant": "agent", "command": "ran", "edit": "edited"}


def format_hits(hits: Sequence[Hit]) -> str:
    blocks = (format_hit(number, hit) for number, hit in enumerate(hits, 1))
    return "\n\n".join(blocks) or "Nothing matches."


def format_hit(number: int, hit: Hit) -> str:
    label = _LABELS.get(hit.role, hit.role)
    if hit.kind in ("task", "fact", "digest"):
        label = f"{hit.kind}, {hit.role}"
    elif hit.turn is None and hit.role == "assistant":
        label = "subagent"
    turn = f" --turn {hit.turn}" if hit.turn else ""
    passage = f"{style.dim(label + ':')} {style.highlight_spans(hit.snippet, hit.highlights)}"
    ending = [f"{style.dim('answer:')} {hit.conclusion}"] if hit.conclusion else []
    ending += [f"{style.dim('superseded by:')} {hit.superseded_by}"] * bool(hit.superseded_by)
    about = " · ".join(
        filter(None, [style.format_time(hit.time), hit.project, hit.ref + turn, hit.stale])
    )
    lines = [] if hit.kind == "fact" and hit.snippet == hit.title else [passage, *ending]
    return "\n".join(
        [
            f"{number:>2}. {style.bold(hit.title)}",
            style.dim(f"    {about}"),
            *(style.wrap_and_indent(line, "    ") for line in lines),
        ]
    )


def format_conversation_lines(conversation: "ShownConversation", full: bool) -> Iterator[str]:
    session = conversation.session
    yield style.bold(session.title)
    about = [session.ref, session.project, session.branch, pluralize(session.prompts, "prompt")]
    yield style.dim(" · ".join(filter(None, about)))
    if session.forked_from:
        yield style.dim(f"Forked from {session.agent}:{session.forked_from}, which has its start.")
    yield from (f"Superseded since by: {one}" for one in conversation.superseded_by)
    turn, subagent = None, ""
    for message in conversation.messages:
        if message.turn != turn:
            turn = message.turn
            yield style.dim(f"\n── turn {turn} · {style.format_time(message.time)} ──")
        if message.subagent and message.subagent != subagent:
            yield style.dim(f"subagent {message.subagent}:")
        subagent = message.subagent
        yield textwrap.indent(_message(message, session.cwd, full), "  │ " if subagent else "")


def _message(message: "ShownMessage", cwd: str, full: bool) -> str:
    if message.role in ("user", "assistant", "task"):
        label = _LABELS.get(message.role, message.role)
        return f"{click.style(label + ':', bold=True, fg='cyan')} {message.text}"
    verb = {"command": "$", "tool": message.tool}.get(message.role, message.role)
    text = message.text if message.role == "command" else message.text.removeprefix(f"{cwd}/")
    status = f"exit {message.exit_code}" if message.exit_code else "failed"
    line = f"  {verb} {text if full else shorten_line(text, 160)}"
    line += click.style(f"  [{status}]", fg="red") if message.failed else ""
    detail = ""
    if message.role == "edit":
        signed = (("- ", message.replaced), ("+ ", message.output))
        detail = "\n".join(sign + row for sign, rows in signed for row in rows.splitlines())
    elif full or message.failed:
        detail = message.output.strip() if full else truncate_middle(message.output.strip(), 400)
    if not detail or (message.role == "edit" and not full):
        return line
    return f"{line}\n{style.dim(textwrap.indent(detail, '      '))}"


def format_session_table(found: list["Session"], limit: int) -> str:
    rows = [
        (
            style.format_time(session.ended),
            session.project,
            session.ref,
            shorten_line(session.title, 60),
        )
        for session in found[:limit]
    ]
    rest = f"\n… and {len(found) - limit:,} more" if len(found) > limit else ""
    return style.format_table([("last active", "project", "ref", "title"), *rows]) + rest
