"""Define MCP tools and run a call: check its arguments, call the handler, and fit the reply.

This module does not import the MCP SDK, so that a single call starts quickly.
"""

import json
import os
import re
import traceback
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from inspect import Parameter, signature
from typing import Any, NamedTuple, TypeGuard

import click

from backstory.api.backstory import Backstory
from backstory.core.errors import AccessDenied, BackstoryError, BadInput
from backstory.core.paths import Environment
from backstory.core.text import shorten_line, wrap_in_frame
from backstory.core.time import use_time_zone_of
from backstory.redaction.user_text import redact

MAX_REPLY_BYTES = 4_000
PAGE_BYTES = 3_200
"""The rest of a reply's budget is for the frame, the page number and the notes."""
_MAX_NOTES = 2
_MAX_NOTE_CHARS = 250
_MAX_ERROR_CHARS = 1_000

JsonSchema = dict[str, Any]
STRING: JsonSchema = {"type": "string"}
STRING_LIST: JsonSchema = {"type": "array", "items": STRING}
INTEGER: JsonSchema = {"type": "integer"}
BOOLEAN: JsonSchema = {"type": "boolean"}
_PYTHON_TYPES = {"string": str, "integer": int, "boolean": bool, "array": list}


class ReplyText(NamedTuple):
    """A handler's text, with how it is to be framed and paged."""

    body: str
    is_recalled: bool = False
    """Whether the text comes from earlier sessions, and so is framed as history."""
    page: int | None = None
    """The page that was asked for. None if the tool has no `page`, so long text is cut short."""
    has_own_budget: bool = False
    """Whether the text already fits a budget of its own, and so is sent whole."""


class McpReply(NamedTuple):
    """The final text that is sent to the client."""

    text: str
    is_error: bool = False


@dataclass
class McpConnection:
    """The state of one connected client. If it names no session, the connection counts as one."""

    project: str | None = None
    session: str | None = None
    cwd: str | None = None
    anonymous_session: str = field(default_factory=lambda: f"mcp-{os.urandom(6).hex()}")
    last_project: str | None = None
    """The project that a call last named."""


@dataclass
class McpCall:
    """One call of a tool: the session and project that it names, and the warnings it collects."""

    connection: McpConnection
    session: str | None
    project: str | None = None
    warnings: list[str] = field(default_factory=list)

    @property
    def memory(self) -> Backstory:
        """Open Backstory for this call's project. Each access opens it anew."""
        return self.open_project(self.project)

    def open_project(self, project: str | None) -> Backstory:
        """Open Backstory for `project`, or for the connection's project if that is None."""
        return Backstory.open(
            cwd=self.connection.cwd,
            project=project or self.connection.project,
            session=self.connection.session or self.session,
            notify=self.warnings.append,
            anonymous=lambda: self.connection.anonymous_session,
        )


ToolHandler = Callable[..., str | ReplyText]
"""Takes the `McpCall`, then the tool's arguments by name, so its parameter names are public."""


class McpTool(NamedTuple):
    """A tool: what the model is told about it, and the functions that handle its calls."""

    name: str
    description: str
    parameters: Mapping[str, JsonSchema]
    handlers: ToolHandler | Mapping[str, ToolHandler]
    """A single handler, or one for each value of `action`, of which the first is the default."""
    required: Sequence[str] = ()
    is_read_only: bool = False

    @property
    def properties(self) -> dict[str, JsonSchema]:
        """Return the schema of each parameter, including `action` if the tool has actions."""
        if isinstance(self.handlers, Mapping):
            return {"action": enum_schema(*self.handlers), **self.parameters}
        return dict(self.parameters)

    @property
    def declaration(self) -> dict[str, Any]:
        """Return the tool's entry in the reply to `tools/list`."""
        schema: JsonSchema = {"type": "object", "properties": self.properties}
        if self.required:
            schema["required"] = list(self.required)
        hints = {"readOnlyHint": True} if self.is_read_only else {"destructiveHint": False}
        return {
            "name": self.name,
            "description": self.description,
            "inputSchema": schema,
            "annotations": hints,
        }


def string_schema(description: str) -> JsonSchema:
    """Return the JSON schema of a string parameter with this description."""
    return STRING | {"description": description}


def enum_schema(*values: str) -> JsonSchema:
    """Return the JSON schema of a string that must be one of `values`."""
    return STRING | {"enum": list(values)}


def call_tool(
    tools: Sequence[McpTool],
    name: str,
    arguments: object,
    connection: McpConnection,
    session: str | None,
) -> McpReply:
    """Run the named tool and return its redacted reply. Any exception becomes an error reply."""
    use_time_zone_of(Environment.from_process().config_file)
    call = McpCall(connection, session)
    try:
        result = _run_tool(_find_tool(tools, name), arguments, call)
        text = result if isinstance(result, ReplyText) else ReplyText(result)
        notes = [
            f"Note: {shorten_line(redact(warning), _MAX_NOTE_CHARS)}"
            for warning in dict.fromkeys(call.warnings)
        ]
        text = text._replace(body=redact(click.unstyle(text.body)))
        return McpReply(_fit_reply(text, notes[-_MAX_NOTES:]))  # The last is of redaction.
    except Exception as error:
        explanation = call.memory.explain_failure(error)
        if explanation or isinstance(error, BackstoryError | OSError):
            cause = redact(explanation or str(error))
            return McpReply(shorten_line(cause, _MAX_ERROR_CHARS), is_error=True)
        traceback.print_exc()
        call.memory.log_failure(f"mcp {name}", error)
        message = f"Backstory failed ({type(error).__name__}). Run `backstory why`."
        return McpReply(message, is_error=True)


def split_names(text: str) -> list[str]:
    """Split a list of names at commas and line breaks, dropping empty ones."""
    names = (name.strip() for name in re.split(r"[,\n]", text))
    return [name for name in names if name]


def split_list_lines(text: str) -> list[str]:
    """Return the non-blank lines of `text`, without their bullets or numbers."""
    items = (re.sub(r"^(?:[-*]|\d+[.)]) +", "", line.strip()) for line in text.splitlines())
    return [item for item in items if item]


def split_sentences(text: str) -> list[str]:
    """Split a list of sentences, given one to a line or on a single line with commas.

    A comma separates two items only before a capital or without a space after it, so that
    prose stays whole.
    """
    lines = split_list_lines(text)
    if len(lines) != 1:
        return lines
    parts = [part.strip() for part in re.split(r", +(?=[A-Z])|(?<!\d),(?=\S)", lines[0])]
    if " " not in text:
        return parts
    # As in "It runs on Linux, Mac OS and Windows", which is one sentence.
    ends_in_series = re.match(r"\S+(?: \S+)? (?:and|or) ", parts[-1])
    return parts if all(" " in part for part in parts) and not ends_in_series else lines


def _find_tool(tools: Sequence[McpTool], name: str) -> McpTool:
    """Return the tool with this name, or raise `BadInput` with the names that exist."""
    for tool in tools:
        if tool.name == name:
            return tool
    raise BadInput(f"No tool is called {name!r}. Use {', '.join(tool.name for tool in tools)}.")


def _run_tool(tool: McpTool, raw_arguments: object, call: McpCall) -> str | ReplyText:
    """Check the arguments, and call the handler of the action that they choose."""
    if not call.memory.is_on:
        raise AccessDenied("Backstory is switched off. The user can run `backstory on`.")
    arguments = _parse_arguments(tool, raw_arguments)
    if missing := [name for name in tool.required if name not in arguments]:
        raise BadInput(f"{tool.name} needs {' and '.join(missing)}.")
    handler = tool.handlers
    label = tool.name
    if isinstance(handler, Mapping):
        action = arguments.pop("action", next(iter(handler)))
        handler = handler[action]
        label = f"{tool.name} {action}"
    call.project = arguments.pop("project", None)
    result = handler(call, **_match_signature(handler, arguments, label))
    call.connection.last_project = call.project or call.connection.last_project
    return result


def _match_signature(handler: ToolHandler, arguments: dict[str, Any], label: str) -> dict[str, Any]:
    """Return the arguments that `handler` takes. Raise `BadInput` for an extra or missing one."""
    _call, *parameters = signature(handler).parameters.values()
    names = [parameter.name for parameter in parameters]
    for name, value in arguments.items():
        # Some models fill in every parameter, and then 0 and false mean nothing.
        if name not in names and value not in (0, False):
            raise BadInput(f"{label} takes no {name}. It takes: {', '.join(names) or 'nothing'}.")
    required = [parameter.name for parameter in parameters if parameter.default is Parameter.empty]
    if missing := [name for name in required if name not in arguments]:
        raise BadInput(f"{label} needs {' and '.join(missing)}.")
    return {name: value for name, value in arguments.items() if name in names}


def _parse_arguments(tool: McpTool, arguments: object) -> dict[str, Any]:
    """Check the arguments against the tool's schemas and convert them, dropping empty ones."""
    if arguments is None:
        return {}
    if not isinstance(arguments, dict):
        raise BadInput("The arguments must be an object.")
    schemas = tool.properties
    if unknown := [name for name in arguments if name not in schemas]:
        raise BadInput(f"{tool.name} has no {unknown[0]!r}. It has: {', '.join(schemas)}.")
    return {
        name: _parse_value(name, value, schemas[name])
        for name, value in arguments.items()
        if value not in (None, "", [])
    }


def _parse_value(name: str, value: object, schema: JsonSchema) -> object:
    """Convert an argument to its schema's type. Raise `BadInput` if it does not fit the schema."""
    json_type = schema["type"]
    value = _coerce(value, json_type, split_at_commas=name in ("files", "tags"))
    if json_type == "array" and not _is_string_list(value):
        raise BadInput(f"{name} must be of the type array of strings.")
    if type(value) is not _PYTHON_TYPES[json_type]:
        raise BadInput(f"{name} must be of the type {json_type}.")
    if "enum" in schema:
        value = str(value).lower()
        if value not in schema["enum"]:
            raise BadInput(f"Unknown {name} {value!r}. Choose from {', '.join(schema['enum'])}.")
    return value


def _coerce(value: object, json_type: str, *, split_at_commas: bool) -> object:
    """Convert `value` to `json_type` if its meaning is clear, and otherwise return it unchanged.

    Models often put an array, a number or a boolean in a string, or the other way round.
    """
    if json_type == "string":
        if _is_string_list(value):
            return "\n".join(value)
        return str(value) if type(value) is int else value
    if isinstance(value, str):
        if json_type == "array":
            with suppress(ValueError, RecursionError):
                if isinstance(items := json.loads(value), list):
                    return items
            return split_names(value) if split_at_commas else split_list_lines(value)
        with suppress(ValueError, RecursionError):
            value = json.loads(value.lower())
    if json_type == "integer" and isinstance(value, float) and value.is_integer():
        return int(value)
    return value


def _is_string_list(value: object) -> TypeGuard[list[str]]:
    """Return whether the value is a list that holds only strings."""
    return isinstance(value, list) and all(isinstance(item, str) for item in value)


def _fit_reply(text: ReplyText, notes: Sequence[str]) -> str:
    """Build a reply within the budget: one page of the text, and then the notes that fit."""
    body = text.body.strip("\n")
    footer = ""
    if not text.has_own_budget:
        body, footer = _select_page(body, text.page)
    if text.is_recalled:
        body = wrap_in_frame(body)
    reply = "\n".join(filter(None, [body, footer]))
    for note in notes:
        if text.has_own_budget or len(f"{reply}\n{note}".encode()) <= MAX_REPLY_BYTES:
            reply += f"\n{note}"
    return reply


def _select_page(text: str, page: int | None) -> tuple[str, str]:
    """Return a page of `text` (by default the first), and a footer if there are other pages."""
    pages = list(_split_pages(text))
    number = page or 1
    if not 1 <= number <= len(pages):
        raise BadInput(f"There is no page {number}. The last is {len(pages)}.")
    if len(pages) == 1:
        return pages[0], ""
    if page is None:
        return pages[0], "… The rest is left out."
    footer = f"Page {number} of {len(pages)}."
    if number < len(pages):
        footer += f" Call again with page={number + 1} for more."
    return pages[number - 1], footer


def _split_pages(text: str) -> Iterator[str]:
    """Split `text` into pages of at most `PAGE_BYTES`, leaving nothing out.

    A page ends between paragraphs, lines or words if there is such a break in its last third.
    """
    content = text.encode()
    start = 0
    while len(content) - start > PAGE_BYTES:
        end = start + PAGE_BYTES
        for separator in (b"\n\n", b"\n", b" "):
            position = content.rfind(separator, start + PAGE_BYTES * 2 // 3, end)
            if position > 0:
                end = position + 1
                break
        while content[end] & 0xC0 == 0x80:  # A continuation byte: the middle of a character.
            end -= 1
        yield content[start:end].decode()
        start = end
    yield content[start:].decode()
