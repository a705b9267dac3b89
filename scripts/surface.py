"""Keep tests/releases/surface.json, the snapshot of all that docs/promises.md promises.

.venv/bin/python scripts/surface.py          take in what was added; refuse if anything broke
.venv/bin/python scripts/surface.py --check  only say what broke
.venv/bin/python scripts/surface.py --force  also drop what broke, if no release ever had it
"""

import argparse
import json
import sys
from collections.abc import Iterator, Mapping
from importlib.metadata import distribution
from pathlib import Path
from typing import Any

import click

from backstory.cli.help import full_command_name
from backstory.cli.root import backstory
from backstory.core.settings import SETTING_VALIDATORS, Settings
from backstory.mcp.server import TOOL_SETS

import json_tour
import python_api
from commands import contexts

SNAPSHOT = Path(__file__).resolve().parent.parent / "tests/releases/surface.json"
Surface = Mapping[str, list[str]]
"""The features of each subject. One that begins with `needs` or `only` limits the caller."""

_JSON_TYPES = {bool: "boolean", int: "number", float: "number", str: "string", list: "list"}
# Their keys are data.
_TABLES = ("by_agent", "inputSchema", "recalls")


def broken(old: Surface, new: Surface) -> Iterator[str]:
    """What worked under `old` and no longer would. Additions and eased limits are not that."""
    for subject, before in old.items():
        if subject not in new:
            yield f"{subject} is gone"
            continue
        now = new[subject]
        for feature in before:
            if feature not in now and not feature.startswith(("needs ", "only ")):
                yield f"{subject} has lost: {feature}"
        for feature in now:
            if feature.startswith("needs ") and feature not in before:
                yield f"{subject} now {feature}"
        allowed_before = _choices(before)
        for name, allowed in _choices(now).items():
            if name not in allowed_before and f"takes {name}" in before:
                yield f"{subject} now limits {name}"
            for value in sorted(allowed_before.get(name, set()) - allowed):
                yield f"{subject} no longer takes {value} for {name}"


def _choices(features: list[str]) -> dict[str, set[str]]:
    limits = (one.removeprefix("only ").split(": ") for one in features if one.startswith("only "))
    return {name: set(values.split("|")) for name, values in limits}


def command_features(command: click.Command) -> Iterator[str]:
    places = 0
    for one in command.params:
        places += isinstance(one, click.Argument)
        is_option = isinstance(one, click.Option)
        for name in [*one.opts, *one.secondary_opts] if is_option else [f"argument {places}"]:
            yield f"takes {name}"
            if isinstance(one, click.Option):
                yield f"{name} {'is a switch' if one.is_flag else 'has a value'}"
            if one.multiple or one.nargs == -1:
                yield f"{name} repeats"
            if one.required:
                yield f"needs {name}"
            if isinstance(one.type, click.Choice):
                yield f"only {name}: {'|'.join(one.type.choices)}"
    if isinstance(command, click.Group) and not command.invoke_without_command:
        yield "needs a command"


def schema_features(schema: dict[str, Any], prefix: str = "") -> Iterator[str]:
    yield from (f"needs {prefix}{name}" for name in schema.get("required", ()))
    for key, one in schema.get("properties", {}).items():
        yield f"takes {prefix}{key}"
        for name, part in ((prefix + key, one), (f"{prefix}{key}[]", one.get("items", {}))):
            kinds = part.get("type", [])
            yield from (
                f"{name} may be {t}" for t in ([kinds] if isinstance(kinds, str) else kinds)
            )
            if "enum" in part:
                yield f"only {name}: {'|'.join(part['enum'])}"
            yield from schema_features(part, f"{name}.")


def json_features(value: Any, path: str = "") -> Iterator[str]:
    """Each key, and its type where this answer shows one."""
    if path and not path.endswith("[]"):
        yield path
    if path and type(value) in _JSON_TYPES:
        yield f"{path}: {_JSON_TYPES[type(value)]}"
    if isinstance(value, list):
        for item in value:
            yield from json_features(item, f"{path}[]")
    elif isinstance(value, dict) and not path.endswith(_TABLES):
        for key, item in value.items():
            yield from json_features(item, f"{path}.{key}")


def _subjects() -> Iterator[tuple[str, Any]]:
    yield "command", command_features(backstory)
    for context in contexts():
        yield f"command {full_command_name(context)}", command_features(context.command)
    for offer, (tools, _) in TOOL_SETS.items():
        for tool in tools:
            declared = schema_features(tool.declaration["inputSchema"])
            first = tool.properties.get("action", {}).get("enum", [])[:1]
            yield f"mcp {offer} {tool.name}", [*declared, *(f"{one} by default" for one in first)]
    programs = distribution("backstory").entry_points.select(group="console_scripts")
    yield "programs", programs.names
    for key in SETTING_VALIDATORS:
        default = getattr(Settings(), key.replace(".", "_"))
        yield f"setting {key}", [_JSON_TYPES[type(json.loads(json.dumps(default)))]]
    for name, features in python_api.features():
        yield f"python {name}", features
    for name, answer in json_tour.answers():
        yield f"json {name}", json_features(answer)


def _text(surface: Surface) -> str:
    """A line for each subject, so that git can merge additions."""
    lines = [f"{json.dumps(name)}: {json.dumps(one)}" for name, one in sorted(surface.items())]
    return "{\n" + ",\n".join(lines) + "\n}\n"


def main() -> None:
    parser = argparse.ArgumentParser(usage=__doc__)
    parser.add_argument("--check", action="store_true")
    parser.add_argument("--force", action="store_true")
    given = parser.parse_args()
    surface = {subject: sorted(set(features)) for subject, features in _subjects()}
    faults = [] if given.force else list(broken(json.loads(SNAPSHOT.read_bytes()), surface))
    if faults:
        sys.exit("\n".join(["This breaks what docs/promises.md promises:", *faults]))
    if not given.check:
        SNAPSHOT.write_text(_text(surface), encoding="utf-8", newline="\n")


if __name__ == "__main__":
    main()
