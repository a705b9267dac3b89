"""Mistral Vibe: a folder a session, or at first one document. Its messages have no times."""

import re
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from backstory.agents import calls
from backstory.agents.calls import PairPattern, read_openai_message
from backstory.agents.message import Message
from backstory.agents.reader import strip_tags
from backstory.agents.registry import StoreAgent
from backstory.agents.store_reader import AgentStore, Conversation, env_paths
from backstory.agents.tools import content_text, get_dict, get_id, get_list, get_str
from backstory.core.errors import BadInput
from backstory.core.paths import Environment
from backstory.core.settings import read_toml

_REPLACEMENT = PairPattern(r"^<{5,} SEARCH\r?\n", r"^={5,}\r?\n", r"^>{5,} REPLACE")
_ERROR = re.compile(r"(?s)\s*<(tool_error|user_cancellation)>(.*)</\1>")
_FAILED = re.compile(r"(?m)^Return code: (-?\d{1,10})$\n?(?:Std(?:err|out): )?")
_ENDED = re.compile(r"(?m)^returncode: (-?\d{1,10})$")
_STREAM = re.compile(r"(?ms)^Std(?:out|err):\n```text\n(.*?)(?:\n```$|\Z)")
_BY_HAND = re.compile(
    r"(?s)Manual `!` command result(?>.*?\nCommand: `)(.*?)`\n\nWorking directory:"
)


def _read(store: AgentStore) -> Iterator[Conversation]:
    folder = store.path.parent
    if store.path.suffix == ".json":
        document, name = store.read_json(), store.path.stem
        meta, held = get_dict(document, "metadata"), get_list(document, "messages")
    else:
        meta, name = get_dict(store.read_other_json(folder / "meta.json")), folder.name
        held = list(store.read_jsonl())
    is_subagent = folder.parent.name == "agents"
    above = folder.parent.parent
    conversation = store.new_conversation(
        _id(meta, name),
        cwd=get_str(meta, "environment", "working_directory"),
        started=meta.get("start_time"),
        parent=_id(store.read_other_json(above / "meta.json"), above.name) if is_subagent else "",
    )
    conversation.set_title(get_str(meta, "title"), by_user=meta.get("title_source") == "manual")
    conversation.state.branch = get_str(meta, "git_branch")
    conversation.state.forked_from = "" if is_subagent else get_id(meta, "parent_session_id")
    for number, message in enumerate(held, 1):
        if number == len(held):
            conversation.set_context(meta.get("end_time"))
        _read_message(conversation, get_dict(message))
    if held and not conversation.state.strange_lines:
        store.allow_empty()
    yield conversation


def _id(meta: object, name: str) -> str:
    """A name ends with the start of the id, which is enough to resume by."""
    return get_id(meta, "session_id") or name.rpartition("_")[2]


def _read_message(conversation: Conversation, message: dict[str, object]) -> None:
    role, text = get_str(message, "role"), content_text(message.get("content"))
    identity = get_id(message, "message_id")
    if role == "tool":
        _finish(conversation, get_id(message, "tool_call_id"), text)
    elif message.get("injected") is True:
        if found := _BY_HAND.match(text):
            code = re.search(r"(?m)^Exit code: (-?\d{1,10})$", rest := text[found.end() :])
            output = "\n".join(_STREAM.findall(rest))
            exit_code = int(code[1]) if code else None
            conversation.add_user_command(found[1], output, identity, exit_code=exit_code)
    elif role in ("user", "assistant"):
        said = message | {"content": strip_tags(text, "vibe_warning|vibe_stop_event")}
        read_openai_message(conversation, said, identity, parse_call=_entries)
    elif role != "system":
        conversation.count_unknown(message)


def _entries(name: str, arguments: object) -> list[Message]:
    entries = calls.parse_tool_call(name, arguments)
    if name == "search_replace" and (blocks := _REPLACEMENT.find_all(entries[0].output)):
        old, new = ("".join(side).removesuffix("\n") for side in zip(*blocks, strict=True))
        return [entries[0]._replace(output=new, replaced=old)]
    return entries


def _finish(conversation: Conversation, id: str, output: str) -> None:
    call, code = conversation.pending_call(id), None
    if error := _ERROR.match(output):
        output = error[2]
    if call and call.role == "command":
        if error and (found := _FAILED.search(output)):
            output, code = output[found.end() :].replace("\nStdout: ", "\n", 1), int(found[1])
        elif not error and (ends := list(_ENDED.finditer(output))):
            fields = output[: ends[-1].start()].removeprefix(f"command: {call.text}\n")
            streams = fields.removeprefix("stdout: ").rsplit("\nstderr:", 1)
            output, code = "\n".join(one.strip() for one in streams).strip(), int(ends[-1][1])
    conversation.add_result(id, output, exit_code=code, failed=error is not None)


def _roots(environment: Environment) -> Iterator[Path]:
    for home in (*env_paths(environment, "VIBE_HOME"), environment.home / ".vibe"):
        yield home / "logs/session"
        with suppress(BadInput, OSError, ValueError):
            config = read_toml(home / "config.toml")
            chosen = environment.expand_user(get_str(config, "session_logging", "save_dir"))
            if chosen.is_absolute() and "\0" not in str(chosen):
                yield chosen


AGENT = StoreAgent(
    _roots,
    ("*/messages.jsonl", "*/agents/*/messages.jsonl", "session_*.json"),
    _read,
    "vibe --resume {}",
    related_files=lambda path: [path.with_name("meta.json")],
)
