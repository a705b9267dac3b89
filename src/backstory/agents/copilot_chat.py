"""Copilot Chat in VS Code: a document, a log of patches to one, or Copilot CLI's events.

A session may be in all three. The events are written first and hold the least, so their file
stands for the session, and its content is taken from the editor's own once that has any.
"""

from collections.abc import Iterable, Iterator
from pathlib import Path

from backstory.agents import copilot_cli, folders, loose
from backstory.agents.copilot_chat_requests import read_vscode_request, vscode_uri_to_path
from backstory.agents.registry import StoreAgent
from backstory.agents.store import AgentStore, Conversation
from backstory.base.environment import Environment

_WHOLE, _SET, _PUSH, _DELETE = range(4)
_EVENTS = "GitHub.copilot-chat/transcripts"


def _read(store: AgentStore) -> Iterator[Conversation]:
    path, document = store.path, None
    if _is_events(path):
        if saved := next(filter(Path.is_file, _twins(path)), None):
            document = _document(AgentStore(store.agent, saved, {}))
        if not loose.get_list(document, "requests"):
            yield from copilot_cli.read_copilot_events(store, path.stem, _cwd(store, document))
            return
    else:
        document = _document(store)
    conversation = store.new_conversation(
        loose.get_id(document, "sessionId") or path.stem,
        cwd=_cwd(store, document),
        started=loose.get_value(document, "creationDate"),
        title=loose.get_str(document, "customTitle") or loose.get_str(document, "computedTitle"),
    )
    if loose.get_value(document, "requests") == []:
        store.allow_empty()
    for request in loose.get_list(document, "requests"):
        read_vscode_request(conversation, request)
    yield conversation


def _document(store: AgentStore) -> object:
    return _replayed(store.read_jsonl()) if store.path.suffix == ".jsonl" else store.read_json()


def _replayed(patches: Iterable[object]) -> object:
    document = None
    for patch in patches:
        kind, keys, value = (
            loose.get_int(patch, "kind"),
            loose.get_list(patch, "k"),
            loose.get_value(patch, "v"),
        )
        if kind == _WHOLE:
            document = value
        elif keys and all(type(key) in (str, int) for key in keys):
            holder = loose.get_value(document, *keys[:-1])
            if kind == _PUSH:
                value = loose.get_list(holder, keys[-1])
                if (length := loose.get_int(patch, "i")) is not None:
                    del value[length:]
                value += loose.get_list(patch, "v")
            if kind in (_SET, _PUSH, _DELETE):
                _put(holder, keys[-1], None if kind == _DELETE else value)
    return document


def _put(holder: object, key: str | int, value: object) -> None:
    if isinstance(holder, dict):
        holder[key] = value
    elif isinstance(holder, list) and isinstance(key, int) and 0 <= key <= len(holder):
        holder[key : key + 1] = [value]


def _cwd(store: AgentStore, document: object) -> str:
    """A window of several folders records none, but replies name the one that they link into."""
    workspace = store.read_other_json(_workspace_folder(store.path) / "workspace.json")
    given = [loose.get_value(document, "workingDirectory"), loose.get_value(workspace, "folder")]
    for request in loose.get_list(document, "requests"):
        given += [loose.get_value(one, "baseUri") for one in loose.get_list(request, "response")]
    folder, _, name = loose.get_str(workspace, "workspace").rpartition("/")
    given.append(folder if name.endswith(".code-workspace") else "")
    return next(filter(None, map(vscode_uri_to_path, given)), "").rstrip("/")


def _is_events(path: Path) -> bool:
    return path.parent.name == "transcripts"


def _workspace_folder(path: Path) -> Path:
    return path.parents[2 if _is_events(path) else 1]


def _twins(path: Path) -> list[Path]:
    """The editor's files for the session of an event file, the better first."""
    folder = _workspace_folder(path) / "chatSessions"
    return [folder / f"{path.stem}{end}" for end in (".jsonl", ".json") if _is_events(path)]


def _is_wanted(path: Path) -> bool:
    events = _workspace_folder(path) / _EVENTS / f"{path.stem}.jsonl"
    return _is_events(path) or not (events.exists() or Path(f"{path}l").exists())


def _roots(environment: Environment) -> list[Path]:
    portable = folders.env_paths(environment, "VSCODE_PORTABLE", subpath="user-data/User")
    return [*portable, *folders.vscode_user_paths(environment, "")]


AGENT = StoreAgent(
    _roots,
    (
        "workspaceStorage/*/chatSessions/*.json",
        "workspaceStorage/*/chatSessions/*.jsonl",
        f"workspaceStorage/*/{_EVENTS}/*.jsonl",
        "globalStorage/emptyWindowChatSessions/*.json",
        "globalStorage/emptyWindowChatSessions/*.jsonl",
    ),
    _read,
    related_files=_twins,
    is_best_copy=_is_wanted,
)
