"""Mistral Vibe: a folder a session, or at first one document. Its messages have no times."""

import re
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from backstory.agents import calls, folders, loose, messages
from backstory.agents.entries import Entry
from backstory.agents.pairs import Pairs
from backstory.agents.reader import without_tags
from backstory.agents.registry import StoreAgent
from backstory.agents.store import Conversation, Store
from backstory.base.environment import Environment
from backstory.base.errors import BadInput
from backstory.base.settings import read_toml

_REPLACEMENT = Pairs(r"^<{5,} SEARCH\r?\n", r"^={5,}\r?\n", r"^>{5,} REPLACE")
_ERROR = re.compile(r"(?s)\s*<(tool_error|user_cancellation)>(.*)</\1>")
_FAILED = re.compile(r"(?m)^Return code: (-?\d{1,10})$\n?(?:Std(?:err|out): )?")
_ENDED = re.compile(r"(?m)^returncode: (-?\d{1,10})$")
_STREAM = re.compile(r"(?ms)^Std(?:out|err):\n```text\n(.*?)(?:\n```$|\Z)")
_BY_HAND = re.compile(
    r"(?s)Manual `!` command result(?>.*?\nCommand: `)(.*?)`\n\nWorking directory:"
)


def _read(store: Store) -> Iterator[Conversation]:
    folder = store.path.parent
    if store.path.suffix == ".json":
        document, name = store.json(), store.path.stem
        meta, held = loose.table(document, "metadata"), loose.items(document, "messages")
    else:
        meta, name = loose.table(store.beside(folder / "meta.json")), folder.name
        held = list(store.lines())
    is_subagent = folder.parent.name == "agents"
    above = folder.parent.parent
    conversation = store.conversation(
        _id(meta, name),
        cwd=loose.text(meta, "environment", "working_directory"),
        started=meta.get("start_time"),
        parent=_id(store.beside(above / "meta.json"), above.name) if is_subagent else "",
    )
    conversation.name(loose.text(meta, "title"), chosen=meta.get("title_source") == "manual")
    conversation.state.branch = loose.text(meta, "git_branch")
    conversation.state.forked_from = "" if is_subagent else loose.name(meta, "parent_session_id")
    for number, message in enumerate(held, 1):
        if number == len(held):
            conversation.at(meta.get("end_time"))
        _read_message(conversation, loose.table(message))
    if held and not conversation.state.strange_lines:
        store.allow_empty()
    yield conversation


def _id(meta: object, name: str) -> str:
    """A name ends with the start of the id, which is enough to resume by."""
    return loose.name(meta, "session_id") or name.rpartition("_")[2]


def _read_message(conversation: Conversation, message: dict[str, object]) -> None:
    role, text = loose.text(message, "role"), loose.all_text(message.get("content"))
    identity = loose.name(message, "message_id")
    if role == "tool":
        _finish(conversation, loose.name(message, "tool_call_id"), text)
    elif message.get("injected") is True:
        if found := _BY_HAND.match(text):
            code = re.search(r"(?m)^Exit code: (-?\d{1,10})$", rest := text[found.end() :])
            output = "\n".join(_STREAM.findall(rest))
            exit_code = int(code[1]) if code else None
            conversation.ran_by_hand(found[1], output, identity, exit_code=exit_code)
    elif role in ("user", "assistant"):
        said = message | {"content": without_tags(text, "vibe_warning|vibe_stop_event")}
        messages.read_chat(conversation, said, identity, calling=_entries)
    elif role != "system":
        conversation.strange(message)


def _entries(name: str, arguments: object) -> list[Entry]:
    entries = calls.entries_of(name, arguments)
    if name == "search_replace" and (blocks := _REPLACEMENT.all_in(entries[0].output)):
        old, new = ("".join(side).removesuffix("\n") for side in zip(*blocks, strict=True))
        return [entries[0]._replace(output=new, replaced=old)]
    return entries


def _finish(conversation: Conversation, id: str, output: str) -> None:
    call, code = conversation.waiting(id), None
    if error := _ERROR.match(output):
        output = error[2]
    if call and call.role == "command":
        if error and (found := _FAILED.search(output)):
            output, code = output[found.end() :].replace("\nStdout: ", "\n", 1), int(found[1])
        elif not error and (ends := list(_ENDED.finditer(output))):
            fields = output[: ends[-1].start()].removeprefix(f"command: {call.text}\n")
            streams = fields.removeprefix("stdout: ").rsplit("\nstderr:", 1)
            output, code = "\n".join(one.strip() for one in streams).strip(), int(ends[-1][1])
    conversation.result(id, output, exit_code=code, failed=error is not None)


def _roots(environment: Environment) -> Iterator[Path]:
    for home in (*folders.moved(environment, "VIBE_HOME"), environment.home / ".vibe"):
        yield home / "logs/session"
        with suppress(BadInput, OSError, ValueError):
            config = read_toml(home / "config.toml")
            chosen = environment.expand(loose.text(config, "session_logging", "save_dir"))
            if chosen.is_absolute() and "\0" not in str(chosen):
                yield chosen


AGENT = StoreAgent(
    _roots,
    ("*/messages.jsonl", "*/agents/*/messages.jsonl", "session_*.json"),
    _read,
    "vibe --resume {}",
    companions=lambda path: [path.with_name("meta.json")],
)
