"""What a tool is, and how a call reaches it. This needs no SDK, so a single call starts quickly."""

import json
import os
import re
import traceback
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from inspect import Parameter, signature
from typing import Any, NamedTuple

import click

from backstory.api.backstory import Backstory
from backstory.core.errors import AccessDenied, BackstoryError, BadInput
from backstory.core.text import shorten_line, wrap_in_frame
from backstory.redaction.user_text import redact
from backstory.store import log

# Fit a reply into its budget: whole, in pages, or cut short.


MAX_REPLY_BYTES = 4_000
PAGE_BYTES = 3_200
"""The rest is for the frame, the page's number and two notes."""


class ReplyText(NamedTuple):
    body: str
    is_recalled: bool = False
    """From earlier sessions, and so framed."""
    page: int | None = None
    """For a tool that can give the rest."""
    has_own_budget: bool = False


def fit_reply(text: ReplyText, notes: Sequence[str]) -> str:
    body, ending = text.body.strip("\n"), ""
    if not text.has_own_budget:
        pages, number = list(_pages(body)), text.page or 1
        if not 1 <= number <= len(pages):
            raise BadInput(f"There is no page {number}. The last is {len(pages)}.")
        body = pages[number - 1]
        if text.page is not None and len(pages) > 1:
            more = f" Call again with page={number + 1} for more." * (number < len(pages))
            ending = f"Page {number} of {len(pages)}.{more}"
        elif len(pages) > 1:
            ending = "… The rest is left out."
    reply = "\n".join(filter(None, [wrap_in_frame(body) if text.is_recalled else body, ending]))
    for note in notes:
        if text.has_own_budget or len(f"{reply}\n{note}".encode()) <= MAX_REPLY_BYTES:
            reply += f"\n{note}"
    return reply


def _pages(text: str) -> Iterator[str]:
    """Broken between paragraphs, lines or words where that wastes little. Nothing is left out."""
    content, start = text.encode(), 0
    while len(content) - start > PAGE_BYTES:
        end = start + PAGE_BYTES
        breaks = (
            content.rfind(sign, start + PAGE_BYTES * 2 // 3, end) for sign in (b"\n\n", b"\n", b" ")
        )
        end = next((one + 1 for one in breaks if one > 0), end)
        while content[end] & 0xC0 == 0x80:  # The middle of a character.
            end -= 1
        yield content[start:end].decode()
        start = end
    yield content[start:].decode()


# Lists that come as one string.


def split_names(text: str) -> list[str]:
    return [name for one in re.split(r"[,\n]", text) if (name := one.strip())]


def split_list_lines(text: str) -> list[str]:
    """Less their bullets."""
    return [
        line
        for one in text.splitlines()
        if (line := re.sub(r"^(?:[-*]|\d+[.)]) +", "", one.strip()))
    ]


def split_sentences(text: str) -> list[str]:
    """A comma parts two only before a capital or without a space, so that prose stays whole."""
    if len(found := split_list_lines(text)) != 1:
        return found
    parts = [one.strip() for one in re.split(r", +(?=[A-Z])|(?<!\d),(?=\S)", found[0])]
    is_one_list = re.match(r"\S+(?: \S+)? (?:and|or) ", parts[-1])
    return (
        parts
        if (all(" " in one for one in parts) and not is_one_list) or " " not in text
        else found
    )


JsonSchema = dict[str, Any]
STRING: JsonSchema = {"type": "string"}
STRING_LIST: JsonSchema = {"type": "array", "items": STRING}
INTEGER: JsonSchema = {"type": "integer"}
BOOLEAN: JsonSchema = {"type": "boolean"}


def string_schema(description: str) -> JsonSchema:
    return STRING | {"description": description}


def enum_schema(*values: str) -> JsonSchema:
    return STRING | {"enum": list(values)}


@dataclass
class McpConnection:
    """One client. If it names no session, it is one."""

    project: str | None = None
    session: str | None = None
    cwd: str | None = None
    anonymous_session: str = field(default_factory=lambda: f"mcp-{os.urandom(6).hex()}")
    last_project: str | None = None
    """The project that a call last named."""


@dataclass
class McpCall:
    connection: McpConnection
    session: str | None
    project: str | None
    warnings: list[str] = field(default_factory=list)

    @property
    def memory(self) -> Backstory:
        return self.open_project(self.project)

    def open_project(self, project: str | None) -> Backstory:
        return Backstory.open(
            cwd=self.connection.cwd,
            project=project or self.connection.project,
            session=self.connection.session or self.session,
            notify=self.warnings.append,
            anonymous=lambda: self.connection.anonymous_session,
        )


ToolHandler = Callable[..., str | ReplyText]


class McpTool(NamedTuple):
    name: str
    description: str
    parameters: Mapping[str, JsonSchema]
    handlers: ToolHandler | Mapping[str, ToolHandler]
    """By `action`, the first being the default. Each takes the `Call`, then its own arguments."""
    required: Sequence[str] = ()
    is_read_only: bool = False

    @property
    def properties(self) -> dict[str, JsonSchema]:
        actions = (
            {"action": enum_schema(*self.handlers)} if isinstance(self.handlers, Mapping) else {}
        )
        return actions | dict(self.parameters)

    @property
    def declaration(self) -> dict[str, Any]:
        schema: JsonSchema = {"type": "object", "properties": self.properties}
        schema |= {"required": list(self.required)} if self.required else {}
        hints = {"readOnlyHint": True} if self.is_read_only else {"destructiveHint": False}
        about = {"name": self.name, "description": self.description}
        return about | {"inputSchema": schema, "annotations": hints}


class McpReply(NamedTuple):
    text: str
    is_error: bool = False


def call_tool(
    tools: Sequence[McpTool],
    name: str,
    arguments: object,
    connection: McpConnection,
    session: str | None,
) -> McpReply:
    """Never raises."""
    call = McpCall(connection, session, None)
    try:
        result = _run(tools, name, arguments, call)
        text = result if isinstance(result, ReplyText) else ReplyText(result)
        notes = [f"Note: {shorten_line(redact(one), 250)}" for one in dict.fromkeys(call.warnings)]
        return McpReply(fit_reply(text._replace(body=redact(click.unstyle(text.body))), notes[:2]))
    except (BackstoryError, OSError) as error:
        return McpReply(shorten_line(redact(str(error)), 1_000), is_error=True)
    except Exception as error:
        traceback.print_exc()
        log.report_error(call.memory.environment.logs_dir, f"mcp {name}", error)
        return McpReply(f"Backstory failed ({type(error).__name__}). Run `backstory why`.", True)


def _run(tools: Sequence[McpTool], name: str, given: object, call: McpCall) -> str | ReplyText:
    if not (tool := next((one for one in tools if one.name == name), None)):
        raise BadInput(f"No tool is called {name!r}. Use {', '.join(one.name for one in tools)}.")
    if not call.memory.is_on:
        raise AccessDenied("Backstory is switched off. The user can run `backstory on`.")
    arguments, handler = _checked(tool, given), tool.handlers
    if missing := [one for one in tool.required if one not in arguments]:
        raise BadInput(f"{name} needs {' and '.join(missing)}.")
    if isinstance(handler, Mapping):
        handler = handler[action := arguments.pop("action", next(iter(handler)))]
        name = f"{name} {action}"
    call.project = arguments.pop("project", None)
    _, *taken = signature(handler).parameters.values()
    names = [one.name for one in taken]
    # Some models fill in every parameter, and then these two mean nothing.
    arguments = {
        key: one for key, one in arguments.items() if key in names or one not in (0, False)
    }
    if stray := [key for key in arguments if key not in names]:
        raise BadInput(f"{name} takes no {stray[0]}. It takes: {', '.join(names) or 'nothing'}.")
    if missing := [
        p.name for p in taken if p.default is Parameter.empty and p.name not in arguments
    ]:
        raise BadInput(f"{name} needs {' and '.join(missing)}.")
    result = handler(call, **arguments)
    call.connection.last_project = call.project or call.connection.last_project
    return result


def _checked(tool: McpTool, given: object) -> dict[str, Any]:
    """Less what is empty."""
    if not isinstance(given := {} if given is None else given, dict):
        raise BadInput("The arguments must be an object.")
    schemas = tool.properties
    if unknown := [key for key in given if key not in schemas]:
        raise BadInput(f"{tool.name} has no {unknown[0]!r}. It has: {', '.join(schemas)}.")
    present = {key: value for key, value in given.items() if value not in (None, "", [])}
    return {key: _value(key, value, schemas[key]) for key, value in present.items()}


def _value(name: str, value: Any, schema: JsonSchema) -> object:
    kind = schema["type"]
    value = _as_meant(value, kind, is_of_names=name in ("files", "tags"))
    types = {"string": str, "integer": int, "boolean": bool, "array": list}
    items = value if isinstance(value, list) else []
    if type(value) is not types[kind] or not all(isinstance(one, str) for one in items):
        raise BadInput(f"{name} must be of the type {kind}{' of strings' * (kind == 'array')}.")
    if "enum" in schema and (value := str(value).lower()) not in schema["enum"]:
        raise BadInput(f"Unknown {name} {value!r}. Choose from {', '.join(schema['enum'])}.")
    return value


def _as_meant(value: object, kind: str, *, is_of_names: bool) -> object:
    """Models often put an array, a number or a switch in a string, or the other way round."""
    if isinstance(value, str) and kind != "string":
        with suppress(ValueError, RecursionError):
            parsed = json.loads(value if kind == "array" else value.lower())
            value = parsed if kind != "array" or isinstance(parsed, list) else value
        if kind == "array" and isinstance(value, str):
            return (split_names if is_of_names else split_list_lines)(value)
    if kind == "string" and isinstance(value, list) and all(isinstance(one, str) for one in value):
        return "\n".join(value)
    if kind == "integer" and isinstance(value, float) and value.is_integer():
        return int(value)
    return str(value) if kind == "string" and type(value) is int else value
