"""GitHub Copilot CLI: an event a line. Hooks and compactions repeat the talk, so few are read."""

import re
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from backstory.agents import calls, tools
from backstory.agents.calls import strip_reminders
from backstory.agents.message import Message
from backstory.agents.registry import StoreAgent
from backstory.agents.store_reader import AgentStore, Conversation, env_paths
from backstory.agents.tools import (
    get_dict,
    get_id,
    get_int,
    get_list,
    get_str,
    get_value,
    maybe_json,
)
from backstory.core.paths import Environment

_FAMILIES = re.compile(r"(?:session|assistant|tool|hook|model|system|subagent|skill|permission)\.")
_HOOK_TEXT = re.compile(r'(?:\n\nTool "[^"\n]*" \w+\. )?Additional guidance from \w+ hooks:')
_EXIT = re.compile(r"\s*<(?:exited|shellId: \S+ completed) with exit code (-?\d{1,10})>\s*\Z")


def read_copilot_events(store: AgentStore, id: str, cwd: str = "") -> list[Conversation]:
    """The session, then its subagents."""
    main = store.new_conversation(id, cwd=cwd)
    threads, has_talk = {"": main}, False
    for event in store.read_jsonl():
        kind, data = get_str(event, "type"), get_dict(event, "data")
        subagent = get_id(event, "agentId") or get_id(data, "parentToolCallId")
        if subagent not in threads:
            threads[subagent] = store.new_conversation(id, subagent=subagent)
            threads[subagent].set_context(None, main.state.cwd, main.state.branch)
        (conversation := threads[subagent]).set_context(event.get("timestamp"))
        has_talk |= kind in ("user.message", "assistant.message")
        if not (_read_event(conversation, kind, data, get_str(event, "id")) or _is_noise(kind)):
            conversation.count_unknown(event)
    if not has_talk:
        store.allow_empty()
    return list(threads.values())


def _is_noise(kind: str) -> bool:
    return _FAMILIES.match(kind) is not None


def _read_event(conversation: Conversation, kind: str, data: object, identity: str) -> bool:
    if kind in ("session.start", "session.resume", "session.context_changed"):
        _read_place(conversation, get_dict(data, "context") or data)
    elif kind == "user.message":
        is_typed = get_str(data, "source") in ("", "user")
        if conversation.state.subagent or (
            is_typed and not get_value(data, "isAutopilotContinuation")
        ):
            typed = strip_reminders(get_str(data, "content"))
            conversation.add_text("user", typed, identity)  # It may steer a call that is running.
    elif kind == "assistant.message":
        conversation.add_assistant(get_str(data, "content"), identity)
        for request in get_list(data, "toolRequests"):
            entries = parse_copilot_call(get_str(request, "name"), get_value(request, "arguments"))
            conversation.add_call(_call_id(request), entries, identity)
    elif kind in ("tool.execution_start", "tool.user_requested"):
        if not conversation.pending_call(_call_id(data)):
            entries = parse_copilot_call(get_str(data, "toolName"), get_value(data, "arguments"))
            if kind == "tool.user_requested":
                conversation.end_turn()
                entries = [one._replace(tool="user") for one in entries]
            if entries:
                conversation.add_call(_call_id(data), entries, identity)
    elif kind == "tool.execution_complete":
        _read_result(conversation, data)
    else:
        return False
    return True


def _read_place(conversation: Conversation, context: object) -> None:
    conversation.set_context(None, get_str(context, "cwd"), get_str(context, "branch"))
    is_on_github = get_str(context, "hostType") == "github"
    host = get_str(context, "repositoryHost") or "github.com"
    if is_on_github and (name := get_str(context, "repository")):
        conversation.state.remote = conversation.state.remote or f"https://{host}/{name}"


def _call_id(data: object) -> str:
    return get_id(data, "toolCallId").partition("__vscode-")[0]


def parse_copilot_call(name: str, arguments: object) -> list[Message]:
    """Also for the tools of Copilot in VS Code."""
    arguments = maybe_json(arguments)
    if name == "report_intent":  # It sets the status line.
        return []
    if name == "str_replace_editor" and get_str(arguments, "command") == "view":
        return [tools.file_read_message(arguments, name)]
    if name == "multi_replace_string_in_file":
        return [_edit(name, one) for one in get_list(arguments, "replacements")]
    if name in ("replace_string_in_file", "insert_edit_into_file"):
        return [_edit(name, arguments)]
    return calls.parse_tool_call("shell" if name == "local_shell" else name, arguments)


def _edit(tool: str, arguments: object) -> Message:
    new, old = (
        tools.first_string(arguments, "newString", "code"),
        get_str(arguments, "oldString"),
    )
    return Message("edit", get_str(arguments, "filePath"), tool=tool, output=new, replaced=old)


def _read_result(conversation: Conversation, data: object) -> None:
    output = tools.first_string(get_value(data, "result"), "detailedContent", "content")
    output = _HOOK_TEXT.split(output or get_str(data, "error", "message"))[0]
    code = get_int(data, "shellExecution", "exitCode")
    if stated := _EXIT.search(output, max(0, len(output) - 200)):
        output, code = output[: stated.start()], int(stated[1]) if code is None else code
    failed = get_value(data, "success") is False
    conversation.add_result(_call_id(data), output, exit_code=code, failed=failed)


def _read(store: AgentStore) -> Iterator[Conversation]:
    path = store.path
    main, *subagents = read_copilot_events(
        store, path.parent.name if path.stem == "events" else path.stem
    )
    workspace = _workspace(path)
    title = get_str(workspace, "name") or get_str(workspace, "summary")
    main.set_title(title, by_user=get_str(workspace, "user_named") == "true")
    if not main.state.first_cwd:
        main.set_context(None, get_str(workspace, "cwd"), get_str(workspace, "branch"))
    yield from (main, *subagents)


def _workspace(events: Path) -> object:
    import yaml

    with suppress(OSError, ValueError, RecursionError, yaml.YAMLError):
        return yaml.load(events.with_name("workspace.yaml").read_bytes(), yaml.BaseLoader)
    return {}


def _roots(environment: Environment) -> list[Path]:
    homes = [*env_paths(environment, "COPILOT_HOME"), environment.home / ".copilot"]
    return [one / "session-state" for one in homes]


AGENT = StoreAgent(
    _roots,
    ("*/events.jsonl", "*.jsonl"),
    _read,
    "copilot --resume={}",
    related_files=lambda path: [path.with_name("workspace.yaml")],
    is_best_copy=lambda path: not (path.with_suffix("") / "events.jsonl").exists(),
)
