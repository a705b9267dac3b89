"""The extension's requests, by name."""

import re
from collections.abc import Callable
from importlib.resources import files
from inspect import signature
from typing import Any

import click

from backstory.actions.library import Backstory
from backstory.base.errors import BadInput
from backstory.extension import capturing, panel

ExtensionReply = dict[str, Any]


def _load(memory: Backstory) -> ExtensionReply:
    from backstory.mcp.catalogue import TOOL_SETS

    offer, skill = TOOL_SETS["pi"], files("backstory.install").joinpath("assets/backstory/SKILL.md")
    (description,) = re.findall(r"(?m)^description: (.*)$", skill.read_text("utf-8"))
    return {
        "on": memory.is_on,
        "tools": [one.declaration for one in offer.tools],
        "instructions": offer.instructions,
        "skill": str(skill),
        "about_skill": f"Read {skill} when this skill applies: {description}",
    }


def _switch(memory: Backstory, line: str) -> ExtensionReply:
    if (word := line.strip().lower()) not in ("", "on", "off"):
        raise BadInput("Use /org on or /org off.")
    if word:
        memory.switch(on=word == "on")
    off = "Backstory is off, for every agent. /cap j and /cap J still work; /org on brings it back."
    return {"on": memory.is_on, "said": "Backstory is on." if memory.is_on else off}


_REQUESTS: dict[str, Callable[..., ExtensionReply]] = {
    "load": _load,
    "switch": _switch,
    "panel": panel.build_panel,
    "memory": panel.build_memory_overview,
    "capture": capturing.begin_capture,
    "review": capturing.review_capture,
    "save": capturing.save_capture,
}


def handle_extension_request(
    name: str, arguments: Any, open_backstory: Callable[[str | None], Backstory]
) -> ExtensionReply:
    """`open_in` takes a project, which is what may follow `/memory`."""
    try:
        project = arguments.pop("line").strip() if name == "memory" else None
        call = signature(handler := _REQUESTS[name]).bind(
            open_backstory(project or None), **arguments
        )
    except (AttributeError, KeyError, TypeError):
        raise BadInput(
            "The extension and the command are of different versions. Run `backstory install`."
        ) from None
    reply = handler(*call.args)
    return reply | ({"said": click.unstyle(reply["said"])} if "said" in reply else {})
