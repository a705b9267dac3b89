"""What an agent left unfinished in its own list of things to do, or in its plan."""

import re
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from backstory.agents.entries import Message

_LISTS = re.compile(r"(?i)todo_?write|write_?todos|update_?(?:plan|todo_?list)")
_TITLES = ("content", "step", "description", "subject", "title")
_FIELD = re.compile(
    rf"(?m)^({'|'.join(_TITLES)}|status|id|taskId|priority|activeForm|explanation|plan): "
)
_FINISHED = ("completed", "cancelled", "deleted", "done")


class Todo(NamedTuple):
    title: str
    is_finished: bool
    time: int


def find_todos(messages: Iterable[Message]) -> list[Todo]:
    """The last list; Claude Code's numbered tasks; and a plan that no edit followed."""
    listed, numbered, planned = list[Todo](), dict[str, Todo](), list[Todo]()
    for entry in messages:
        if entry.role == "edit" and "/.claude/plans/" not in entry.text:
            planned = []
        if entry.role != "tool" or entry.subagent or entry.failed:
            continue
        if _LISTS.fullmatch(entry.tool):
            listed = [todo for one in _items(entry.text) if (todo := _todo(one, entry.time)).title]
        elif entry.tool in ("TaskCreate", "TaskUpdate"):
            fields = dict(_fields(entry.text))
            made = re.match(r"Task #(\d+)", entry.output)
            id = made[1] if made and entry.tool == "TaskCreate" else fields.get("taskId", "")
            if old := numbered.get(id) if entry.tool == "TaskUpdate" else Todo("", False, 0):
                status = fields.get("status")
                is_finished = status in _FINISHED if status else old.is_finished
                numbered[id] = Todo(fields.get("subject", old.title), is_finished, entry.time)
        elif entry.tool == "ExitPlanMode":
            opening = dict(_fields(entry.text)).get("plan", "").partition("\n")[0]
            planned = [Todo(opening.lstrip("# "), False, entry.time)]
    return [one for one in (*listed, *numbered.values(), *planned) if one.title]


def _fields(text: str) -> Iterator[tuple[str, str]]:
    """A tool's arguments are stored as `name: value` lines."""
    parts = _FIELD.split(text)[1:]
    return zip(parts[::2], (one.strip() for one in parts[1::2]), strict=True)


def _items(text: str) -> Iterator[dict[str, str]]:
    item: dict[str, str] = {}
    for name, value in _fields(text):
        if name in item:
            yield item
            item = {}
        item[name] = value
    yield item


def _todo(item: dict[str, str], time: int) -> Todo:
    title = next((item[name] for name in _TITLES if name in item), "")
    return Todo(title, item.get("status", "").partition("\n")[0] in _FINISHED, time)
