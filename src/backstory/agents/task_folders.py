"""A folder for each task, as older Cline keeps them, and its forks Roo Code and Kilo Code.

A root is the extension's storage folder. A task has the log that the model saw and the one that
the editor showed, and only the fuller one is read.
"""

import re
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any

from backstory.agents import folders, loose
from backstory.agents.store import AgentStore, Conversation
from backstory.agents.task_folders_display import read_display_log
from backstory.agents.task_folders_model import TaskApiLogReader
from backstory.base.environment import Environment

_DISPLAY_LOG = "ui_messages.json"
_BEST_FIRST = ("api_conversation_history.json", "claude_messages.json", _DISPLAY_LOG)
_CWD = re.compile(r"(?m)^# Current Work(?:ing|space) Directory \(((?:/|[A-Za-z]:).*)\) Files")

TASK_LOG_PATTERNS = tuple(f"tasks/*/{name}" for name in _BEST_FIRST)


def task_folder_roots(environment: Environment, extension: str, setting: str = "") -> list[Path]:
    """The extension's storage in every editor, and wherever the editor's `setting` moves it."""
    found = folders.vscode_user_paths(environment, f"globalStorage/{extension}")
    # A pattern, because these files have comments and trailing commas.
    given = re.compile(rf'(?m)^(?:(?!//).)*?"{re.escape(setting)}"\s*:\s*("(?:[^"\\\n]|\\.)+")')
    for path in folders.vscode_user_paths(environment, "settings.json") if setting else ():
        with suppress(OSError):
            values = given.findall(path.read_text("utf-8", errors="replace"))
            found += [environment.expand_user(loose.maybe_json(value)) for value in values]
    return [one for one in found if one.is_absolute()]


def is_best_task_log(path: Path) -> bool:
    for name in _BEST_FIRST[: _BEST_FIRST.index(path.name)] if path.name in _BEST_FIRST else ():
        with suppress(OSError):
            if path.with_name(name).stat().st_size > len("[]\r\n"):
                return False
    return True


def task_related_files(path: Path) -> list[Path]:
    """Not the list of all tasks, which changes whenever any of them does."""
    return [path.with_name("history_item.json"), path.with_name(_DISPLAY_LOG)]


def read_task_folder(store: AgentStore) -> Iterator[Conversation]:
    rows, id = loose.get_list(store.read_json()), store.path.parent.name
    item = store.read_other_json(store.path.with_name("history_item.json"))
    conversation = store.new_conversation(
        id,
        cwd=loose.get_str(item, "workspace") or _cwd_told(rows) or _cwd_listed(store, id),
        started=id if id.isdigit() else loose.get_value(item, "ts"),
        parent=loose.get_id(item, "rootTaskId") or loose.get_id(item, "parentTaskId"),
    )
    # Cline's `claude_messages.json` is a display log, and Roo's is the model's.
    if any(loose.get_str(row, "type") in ("say", "ask") for row in rows):
        read_display_log(conversation, rows)
    else:
        log = TaskApiLogReader(conversation)
        times = {} if all(loose.get_value(row, "ts") for row in rows) else _times_shown(store)
        for number, row in enumerate(rows):
            conversation.set_context(loose.get_value(row, "ts") or times.get(number))
            log.read(row)
    yield conversation


def _cwd_told(rows: list[Any]) -> str:
    """From the first request, which the display log repeats."""
    for row in rows[:5]:
        request = loose.get_str(loose.maybe_json(loose.get_value(row, "text")), "request")
        text = request or loose.content_text(loose.get_value(row, "content"))
        if found := _CWD.search(text.rpartition("<environment_details>")[2]):
            return found[1]
    return ""


def _cwd_listed(store: AgentStore, id: str) -> str:
    for task in loose.get_list(
        store.read_other_json(store.path.parent / "../../state/taskHistory.json")
    ):
        if loose.get_id(task, "id") == id:
            return loose.get_str(task, "cwdOnTaskInitialization") or loose.get_str(
                task, "workspace"
            )
    return ""


def _times_shown(store: AgentStore) -> dict[int, object]:
    """A shown row names the last message that the model's log had, and so dates the next."""
    return {
        last + 1: loose.get_value(row, "ts")
        for row in loose.get_list(store.read_other_json(store.path.with_name(_DISPLAY_LOG)))
        if (last := loose.get_int(row, "conversationHistoryIndex")) is not None
    }
