"""Read GitHub Copilot CLI's logs, which have one event on each line.

The events of hooks and compactions repeat the conversation, so only a few types are read.
"""

from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from backstory.agents import calls, tools
from backstory.agents.message import MID_TURN, Message
from backstory.agents.responses import RefusalForm
from backstory.agents.store_reader import AgentStore, Conversation, StoreAgent, env_paths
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
from backstory.core.patterns import lazy_regex

# An event of one of these families is no sign of a new format, even if its type is not read.
_KNOWN_FAMILY = lazy_regex(
    r"(?:session|assistant|tool|hook|model|system|subagent|skill|permission)\."
)
_HOOK_TEXT = lazy_regex(r'(?:\n\nTool "[^"\n]*" \w+\. )?Additional guidance from \w+ hooks:')
_EXIT_CODE = lazy_regex(r"\s*<(?:exited|shellId: \S+ completed) with exit code (-?\d{1,10})>\s*\Z")
_REFUSAL_FORM = RefusalForm(
    r"The user rejected this tool call\.|Permission denied by user\Z",
    "User feedback:",
    own_tools=".*",
)
_REFUSAL_CODES = ("rejected", "denied")  # A tool that fails by itself has another code.
_ANSWER_LABEL = lazy_regex(r"User (?:selected|responded): ")
_FOOTER_CHARS = 200  # How far from the end of the output the exit code is looked for.


def read_copilot_events(store: AgentStore, session_id: str, cwd: str = "") -> list[Conversation]:
    """Read a log of events, and return the main conversation followed by its subagents'."""
    main = store.new_conversation(session_id, cwd=cwd)
    threads = {"": main}
    has_messages = False
    for event in store.read_jsonl():
        kind = get_str(event, "type")
        data = get_dict(event, "data")
        subagent = get_id(event, "agentId") or get_id(data, "parentToolCallId")
        if subagent not in threads:
            threads[subagent] = store.new_conversation(session_id, subagent=subagent)
            threads[subagent].set_context(None, cwd=main.state.cwd, branch=main.state.branch)
        conversation = threads[subagent]
        conversation.set_context(event.get("timestamp"))
        has_messages |= kind in ("user.message", "assistant.message")
        was_read = _read_event(conversation, kind, data, get_str(event, "id"))
        if not (was_read or _KNOWN_FAMILY.match(kind)):
            conversation.count_unknown(event)
    if not has_messages:
        store.allow_empty()
    return list(threads.values())


def parse_copilot_call(name: str, arguments: object) -> list[Message]:
    """Turn a tool call of Copilot, in the CLI or in VS Code, into messages."""
    arguments = maybe_json(arguments)
    if name == "report_intent":  # This tool only sets the status line.
        return []
    if name == "str_replace_editor" and get_str(arguments, "command") == "view":
        return [tools.file_read_message(arguments, name)]
    if name == "multi_replace_string_in_file":
        return [_parse_edit(name, edit) for edit in get_list(arguments, "replacements")]
    if name in ("replace_string_in_file", "insert_edit_into_file"):
        return [_parse_edit(name, arguments)]
    return calls.parse_tool_call("shell" if name == "local_shell" else name, arguments)


def _read_session(store: AgentStore) -> Iterator[Conversation]:
    """Yield a log's session and subagents, with the title and folder from `workspace.yaml`."""
    path = store.path
    session_id = path.parent.name if path.stem == "events" else path.stem
    main, *subagents = read_copilot_events(store, session_id)
    workspace = _load_workspace(path)
    title = get_str(workspace, "name") or get_str(workspace, "summary")
    main.set_title(title, by_user=get_str(workspace, "user_named") == "true")
    if not main.state.first_cwd:
        main.set_context(None, cwd=get_str(workspace, "cwd"), branch=get_str(workspace, "branch"))
    yield main
    yield from subagents


def _read_event(conversation: Conversation, kind: str, data: object, identity: str) -> bool:
    """Add an event to the conversation, and return whether its type is one that is read."""
    if kind in ("session.start", "session.resume", "session.context_changed"):
        _read_context(conversation, get_dict(data, "context") or data)
    elif kind == "user.message":
        is_from_user = get_str(data, "source") in ("", "user")
        is_typed = is_from_user and not get_value(data, "isAutopilotContinuation")
        if is_typed or conversation.state.subagent:
            # Not `add_user`: a prompt may steer a call that is running, which must stay open.
            text = calls.strip_reminders(get_str(data, "content"))
            occasion = MID_TURN if get_str(data, "delivery") == "steering" else ""
            conversation.add_prompt(text, identity, occasion=occasion)
    elif kind == "abort":
        if get_str(data, "reason").startswith(("user", "remote")):
            conversation.add_interruption(identity)
    elif kind == "assistant.message":
        conversation.add_assistant(get_str(data, "content"), identity)
        for request in get_list(data, "toolRequests"):
            messages = parse_copilot_call(get_str(request, "name"), get_value(request, "arguments"))
            conversation.add_call(_get_call_id(request), messages, identity)
            if get_str(request, "name") == "ask_user":
                arguments = maybe_json(get_value(request, "arguments"))
                conversation.expect_answers(_get_call_id(request), arguments)
    elif kind in ("tool.execution_start", "tool.user_requested"):
        if not conversation.pending_call(_get_call_id(data)):
            messages = parse_copilot_call(get_str(data, "toolName"), get_value(data, "arguments"))
            if kind == "tool.user_requested":
                conversation.end_turn()
                messages = [message._replace(tool="user") for message in messages]
            if messages:
                conversation.add_call(_get_call_id(data), messages, identity)
    elif kind == "tool.execution_complete":
        _read_result(conversation, data)
    else:
        return False
    return True


def _read_context(conversation: Conversation, context: object) -> None:
    """Set the conversation's folder and branch, and its GitHub remote if it has none yet."""
    conversation.set_context(None, cwd=get_str(context, "cwd"), branch=get_str(context, "branch"))
    repository = get_str(context, "repository")
    if repository and get_str(context, "hostType") == "github" and not conversation.state.remote:
        host = get_str(context, "repositoryHost") or "github.com"
        conversation.state.remote = f"https://{host}/{repository}"


def _read_result(conversation: Conversation, data: object) -> None:
    """Close a call with its exit code and its output, less the text that hooks appended."""
    output = tools.first_string(get_value(data, "result"), "detailedContent", "content")
    output = _HOOK_TEXT.split(output or get_str(data, "error", "message"))[0]
    call_id = _get_call_id(data)
    is_denied = get_str(data, "error", "code") in _REFUSAL_CODES
    if is_denied and conversation.add_if_refusal(call_id, output, _REFUSAL_FORM):
        return
    arguments = conversation.take_questions(call_id)
    if arguments and (label := _ANSWER_LABEL.match(output)):
        question = tools.first_string(arguments, "question", "message")
        conversation.add_answers(call_id, [(question, output[label.end() :])])
        return
    exit_code = get_int(data, "shellExecution", "exitCode")
    if footer := _EXIT_CODE.search(output, max(0, len(output) - _FOOTER_CHARS)):
        output = output[: footer.start()]
        if exit_code is None:
            exit_code = int(footer[1])
    failed = get_value(data, "success") is False
    conversation.add_result(call_id, output, exit_code=exit_code, failed=failed)


def _get_call_id(data: object) -> str:
    """Return the id of a tool call, without the suffix that VS Code adds."""
    return get_id(data, "toolCallId").partition("__vscode-")[0]


def _parse_edit(tool: str, arguments: object) -> Message:
    """Build the edit message for one replacement or insertion by a tool of VS Code."""
    new = tools.first_string(arguments, "newString", "code")
    old = get_str(arguments, "oldString")
    return Message("edit", get_str(arguments, "filePath"), tool=tool, output=new, replaced=old)


def _load_workspace(log: Path) -> object:
    """Parse the `workspace.yaml` beside a log, returning `{}` if it is missing or invalid."""
    import yaml

    with suppress(OSError, ValueError, RecursionError, yaml.YAMLError):
        return yaml.load(log.with_name("workspace.yaml").read_bytes(), yaml.BaseLoader)
    return {}


def _list_session_folders(environment: Environment) -> list[Path]:
    """Return Copilot CLI's `session-state` folders, under `COPILOT_HOME` and `~/.copilot`."""
    homes = [*env_paths(environment, "COPILOT_HOME"), environment.home / ".copilot"]
    return [home / "session-state" for home in homes]


AGENT = StoreAgent(
    roots=_list_session_folders,
    patterns=("*/events.jsonl", "*.jsonl"),
    read=_read_session,
    resume_template="copilot --resume={}",
    related_files=lambda path: [path.with_name("workspace.yaml")],
    is_best_copy=lambda path: not (path.with_suffix("") / "events.jsonl").exists(),
)
