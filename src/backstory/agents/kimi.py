"""Kimi Code: a wire log for each agent of a session. kimi-cli's sessions are read as its own."""

import html
import os
import re
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any

from backstory.agents import folders, kimi_cli, loose, tools
from backstory.agents.reader import first_tag_text
from backstory.agents.registry import StoreAgent
from backstory.agents.store import AgentStore, Conversation
from backstory.agents.streamed import StreamBuffer
from backstory.base.environment import Environment

_NOISE = re.compile(
    r"(?:config|tools|mcp|llm|usage|permission|turn|goal|task|plan_mode|\w+_compaction)\..*"
    r"|context\.(?:undo|clear|apply_compaction)"
)


def _is_new(path: Path) -> bool:
    return path.parents[1].name == "agents"


def _read(store: AgentStore) -> Iterator[Conversation]:
    if not _is_new(store.path):
        yield from kimi_cli.read_kimi_cli_session(store)
        return
    agent, folder = store.path.parent.name, store.path.parents[2]
    state = loose.get_dict(store.read_other_json(folder / "state.json"))
    conversation = store.new_conversation(
        folder.name,
        cwd=tools.first_string(state, "workDir", "cwd") or _indexed_cwd(folder),
        started=state.get("createdAt"),
        subagent="" if agent == "main" else agent,
    )
    is_chosen = state.get("isCustomTitle") is True or state.get("titleKind") == "custom"
    conversation.set_title(loose.get_str(state, "title"), by_user=is_chosen)
    original = _imported_from(folder, loose.get_dict(state, "custom"))
    if agent == "main":
        conversation.state.forked_from = loose.get_id(state, "forkedFrom") or original
    reply = StreamBuffer(conversation)
    for line in store.read_jsonl():
        kind, time = loose.get_str(line, "type"), loose.get_id(line, "time")
        if kind == "context.append_loop_event":
            _read_event(conversation, reply, loose.get_dict(line, "event"), time)
        elif kind == "context.append_message":
            reply.flush()
            conversation.set_context(time)
            if time or not original:  # Only imported messages have no time.
                _read_message(conversation, loose.get_dict(line, "message"), time)
        elif not _NOISE.fullmatch(kind):
            conversation.count_unknown(line)
    reply.flush()
    if not conversation.state.strange_lines:
        store.allow_empty()
    yield conversation


def _indexed_cwd(folder: Path) -> str:
    with suppress(OSError):
        for line in AgentStore("", folder.parents[2] / "session_index.jsonl", {}).read_jsonl():
            if line.get("sessionId") == folder.name:
                return loose.get_str(line, "workDir")
    return ""


def _imported_from(folder: Path, custom: object) -> str:
    """The kimi-cli session that this one copies, if it is still there to be read."""
    id = loose.get_str(custom, "kimi_cli_session_id")
    if not re.fullmatch(r"[\w-]{1,100}", id):
        return ""
    usual = (folder.parents[2].parent / ".kimi/sessions").glob(f"*/{id}")
    is_there = os.path.exists(loose.get_str(custom, "kimi_cli_source_path")) or any(usual)  # noqa: PTH110 (Path's raises where it may not look)
    return id if is_there else ""


def _read_event(
    conversation: Conversation, reply: StreamBuffer, event: dict[str, Any], time: str
) -> None:
    kind, id = loose.get_str(event, "type"), loose.get_id(event, "toolCallId")
    if kind == "content.part":
        reply.add(
            "assistant", loose.content_text(event.get("part")), time, time, event.get("stepUuid")
        )
        return
    reply.flush()
    conversation.set_context(time)
    if kind == "tool.call":
        entries = kimi_cli.parse_kimi_call(loose.get_str(event, "name"), event.get("args"))
        conversation.add_call(id, entries, time)
    elif kind == "tool.result":
        result = loose.get_dict(event, "result")
        output = loose.content_text(result.get("output"))
        last = output.rstrip().rpartition("\n")[2]
        failed = result.get("isError", last.startswith("Command failed with exit code")) is True
        kimi_cli.finish_kimi_call(conversation, id, output, failed=failed)


def _read_message(conversation: Conversation, message: dict[str, Any], identity: str) -> None:
    origin = loose.get_dict(message, "origin")
    kind = loose.get_str(origin, "kind")
    if kind in ("", "user") or (kind == "system_trigger" and origin.get("name") == "subagent"):
        kimi_cli.read_kimi_message(conversation, message, identity)
    elif origin.get("trigger") == "user-slash":
        name = tools.first_string(origin, "skillName", "commandName")
        given = tools.first_string(origin, "skillArgs", "commandArgs")
        conversation.add_user(f"/{name} {given}", identity)
    elif kind == "shell_command":
        text = loose.content_text(message.get("content"))
        command, *streams = (
            html.unescape(first_tag_text(text, f"bash-{one}"))
            for one in ("input", "stdout", "stderr")
        )
        if command:
            conversation.end_turn()
            conversation.add_call("user", [tools.command_message(command, "user")], identity)
        else:
            output = "\n".join(filter(None, streams))
            conversation.add_result("user", output, failed=origin.get("isError") is True)


def _roots(environment: Environment) -> list[Path]:
    moved = folders.env_paths(environment, "KIMI_CODE_HOME", "KIMI_SHARE_DIR", subpath="sessions")
    return [*moved, *(environment.home / one / "sessions" for one in (".kimi-code", ".kimi"))]


AGENT = StoreAgent(
    _roots,
    (
        "*/*/agents/*/wire.jsonl",
        "*/*/wire.jsonl",
        "*/*/context.jsonl",
        "*/*/subagents/*/wire.jsonl",
        "*/*-*.jsonl",
    ),
    _read,
    "kimi --session {}",
    related_files=lambda path: [path.parents[2 if _is_new(path) else 0] / "state.json"],
    is_best_copy=kimi_cli.is_best_kimi_log,
)
