"""Write docs/commands.md from the commands themselves.

.venv/bin/python scripts/commands.py
"""

import re
from collections.abc import Iterator
from pathlib import Path

import click

from backstory.cli.help import COMMANDS, SECTIONS, description_and_examples, full_command_name
from backstory.cli.root import backstory
from backstory.cli.shared import GLOBAL_OPTIONS, OPTION_RULES

TARGET = Path(__file__).resolve().parent.parent / "docs/commands.md"
_HEAD = """# Commands

`scripts/commands.py` writes this page from the commands. `backstory COMMAND --help` says the same.
[The command line](command-line.md) has completion, colour and exit codes.

These options stand before or after a command's name:"""
_RULES_HEAD = """A command acts on them, unless this table says otherwise.

| Command | Ignores | Refuses | Because |
|---|---|---|---|"""


def contexts(parent: click.Context | None = None) -> Iterator[click.Context]:
    """Yield a context for every command, hidden ones included, each group before its commands."""
    parent = parent or click.Context(backstory, info_name="backstory")
    group = parent.command
    if not isinstance(group, click.Group):
        return
    # `cap` takes any type of capture as a command, and lists none of them.
    capture_types = ["note"] if group.subcommand_metavar == "TYPE TEXT" else []
    for name in [*capture_types, *group.list_commands(parent)]:
        if command := group.get_command(parent, name):
            context = click.Context(command, parent, name)
            yield context
            yield from contexts(context)


def is_listed(context: click.Context | None) -> bool:
    """Return whether neither the command nor any group above it is hidden."""
    return context is None or (not context.command.hidden and is_listed(context.parent))


def page() -> str:
    """Return the Markdown of the whole page."""
    listed = [context for context in contexts() if is_listed(context)]
    index = ["| Group | Commands |", "|---|---|"]
    for title, section in SECTIONS.items():
        links = [f"[{name}](#{name})" for name, entry in section.items() if entry.summary]
        index.append(f"| {title} | {', '.join(links)} |")
    blocks = [_HEAD, _format_options(list(GLOBAL_OPTIONS), listed[0])]
    blocks += [_format_option_rules(), "\n".join(index)]
    for title, section in SECTIONS.items():
        blocks.append(f"## {title}")
        for context in listed:
            if full_command_name(context).split()[0] in section:
                blocks += _format_command(context)
    return "\n\n".join(filter(None, blocks)) + "\n"


def _format_option_rules() -> str:
    """Return a Markdown table of the commands that ignore or refuse a global option."""
    lines = [_RULES_HEAD]
    for use, rule in OPTION_RULES.items():
        if COMMANDS[use.split()[0]].summary:
            ignores = ", ".join(f"`--{name}`" for name in rule.ignores)
            refuses = ", ".join(f"`--{name}`" for name in rule.refuses)
            lines.append(f"| {use} | {ignores} | {refuses} | {rule.reason} |")
    return "\n".join(lines)


def _format_command(context: click.Context) -> list[str]:
    """Return a command's Markdown blocks: heading, usage, description, options and examples."""
    command = context.command
    name = full_command_name(context)
    description, examples = description_and_examples(name, command.help or "")
    usage = " ".join(["backstory", name, *command.collect_usage_pieces(context)])
    parameters = [parameter for parameter in command.params if parameter not in GLOBAL_OPTIONS]
    return [
        f"{'#' * (2 + len(name.split()))} {name}",
        f"`{usage}`",
        *map(_format_paragraph, f"{description}\n\n{command.epilog or ''}".split("\n\n")),
        _format_options(parameters, context),
        "\n".join(["```sh", *examples, "```"]),
    ]


def _format_paragraph(text: str) -> str:
    """Convert a paragraph of help to Markdown. One that click does not wrap is a code block."""
    return f"```text{text[1:]}\n```" if text.startswith("\b") else _escape_markdown(text)


def _escape_markdown(text: str) -> str:
    """Escape the characters that Markdown would take for markup, except in code spans."""
    return re.sub(r"(`[^`]*`)|([<*~])", lambda match: match[1] or f"\\{match[2]}", text)


def _format_options(parameters: list[click.Parameter], context: click.Context) -> str:
    """Return a Markdown table of the visible options, or an empty string if there are none."""
    options = [parameter for parameter in parameters if isinstance(parameter, click.Option)]
    records = filter(None, (option.get_help_record(context) for option in options))
    rows = [[f"`{flags}`", _escape_markdown(help)] for flags, help in records]
    lines = ["| " + " | ".join(cell.replace("|", "\\|") for cell in row) + " |" for row in rows]
    return "\n".join(["| Option | Meaning |", "|---|---|", *lines]) if lines else ""


if __name__ == "__main__":
    TARGET.write_text(page(), encoding="utf-8", newline="\n")
