"""Cursor's agent transcripts. They have no results, and their folder only hints at the cwd."""

import os
import re
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any

from backstory.agents import cursor_text, cursor_tools, loose, messages
from backstory.agents.reader import outermost_tag_text, strip_tags
from backstory.agents.store import AgentStore, Conversation

_MONTHS = ("Jan", "Feb", "Mar", "Apr", "May", "Jun", "Jul", "Aug", "Sep", "Oct", "Nov", "Dec")
_TIME = re.compile(
    rf"<timestamp>(?:\w+, )?({'|'.join(_MONTHS)})\w* (\d\d?), (\d{{4}}),? (?:at )?(\d\d?):(\d\d)"
    r"\s([AP])M \(UTC(?:([+-])(\d\d?)(?::(\d\d))?)?\)"
)
_ATTACHED = "attached_files|additional_data|external_links|rules|manually_attached_skills"


def cursor_project_folder(path: Path) -> Path:
    """The folder that Cursor keeps for the transcript's project."""
    return next((one for one in path.parents if one.name == "agent-transcripts"), path).parent


def read_cursor_transcript(store: AgentStore) -> Conversation:
    path = store.path
    is_text = path.suffix == ".txt"
    records = list(
        cursor_text.parse_cursor_text(store.read_text()) if is_text else store.read_jsonl()
    )
    parent = path.parent.parent.name if path.parent.name == "subagents" else ""
    about = _about(store, parent or path.stem)
    conversation = store.new_conversation(
        path.stem,
        cwd=loose.get_str(about, "cwd") or _cwd(cursor_project_folder(path).name, records),
        started=loose.get_value(about, "createdAtMs"),
        title=loose.get_str(about, "title"),
        parent=parent,
    )
    for record in records:
        role, content = loose.get_str(record, "role"), loose.get_value(record, "message", "content")
        if role == "user":
            conversation.set_context(_time(text := loose.content_text(content)))
            conversation.add_user(_typed(text))
        elif role == "assistant":
            blocks = [_spoken(one) for one in loose.get_list(content) or [content]]
            messages.read_anthropic_message(
                conversation, role, blocks, parse_call=cursor_tools.parse_cursor_call
            )
        elif loose.get_str(record, "type") != "turn_ended":
            conversation.count_unknown(record)
    if records and all(loose.get_str(one, "type") == "turn_ended" for one in records):
        store.allow_empty()
    return conversation


def _typed(text: str) -> str:
    """Some builds, and a subagent's task, have no wrapper."""
    if (found := outermost_tag_text(strip_tags(text, _ATTACHED), "user_query")) is not None:
        return found
    text = strip_tags(text, "timestamp").strip()
    return "" if re.match(r"<[a-z_]+[ >]|\[Previous conversation summary\]", text) else text


def _spoken(block: object) -> object:
    if not (text := loose.get_str(block) or loose.get_str(block, "text")):
        return block
    text = re.sub(r"(?m)^\[REDACTED\]$", "", strip_tags(text, "think"))
    return {"type": loose.get_str(block, "type") or "text", "text": text}


def _time(text: str) -> str:
    if not (found := _TIME.search(text)):
        return ""
    month, day, year, hour, minute, half, sign, hours, minutes = found.groups("")
    date = f"{year}-{_MONTHS.index(month) + 1:02}-{day:0>2}"
    clock = f"{int(hour) % 12 + 12 * (half == 'P'):02}:{minute}"
    return f"{date}T{clock}{sign or '+'}{hours:0>2}:{minutes:0>2}"


def _about(store: AgentStore, id: str) -> object:
    """What the CLI notes of a chat, under a hash of its cwd."""
    root = cursor_project_folder(store.path).parent.parent
    for folder in (*root.glob("chats/*"), *root.parent.glob(".config/cursor/chats/*")):
        if about := store.read_other_json(folder / id / "meta.json"):
            return about
    return {}


def _slug(path: str) -> str:
    return re.sub(r"[^a-z0-9]+", "-", path.lower()).strip("-")


def _cwd(name: str, records: list[dict[str, Any]]) -> str:
    """The path that gives this name: above a file that was used, or else on this machine."""
    slug = _slug(name)
    for record in records:
        for block in loose.get_list(record, "message", "content"):
            for key in ("path", "working_directory", "target_directory"):
                path = loose.get_str(block, "input", key)[:1000] + "/"
                above = (path[: one.start()] for one in re.finditer(r"[/\\]", path))
                if found := next((one for one in above if _slug(one) == slug), ""):
                    return found
    top = Path(f"{name[0]}:/" if os.name == "nt" else "/")
    return "" if slug.isdigit() else str(next(_folders(top, slug), ""))


def _folders(folder: Path, slug: str) -> Iterator[Path]:
    with suppress(OSError):
        for child in sorted(folder.iterdir()):
            own = _slug(str(child))
            if _slug(child.name) and f"{slug}-".startswith(f"{own}-") and child.is_dir():
                yield from [child] if own == slug else _folders(child, slug)
