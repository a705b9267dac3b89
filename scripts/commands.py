"""Write docs/commands.md from the commands themselves.

.venv/bin/python scripts/commands.py
"""

import re
from collections.abc import Iterator
from pathlib import Path

import click

from backstory.cli.help import SECTIONS, described, full_command_name
from backstory.cli.root import backstory
from backstory.cli.shared import GLOBAL_OPTIONS

TARGET = Path(__file__).resolve().parent.parent / "docs/commands.md"
_HEAD = """# Commands

`scripts/commands.py` writes this page from the commands. `backstory COMMAND --help` says the same.
[The command line](command-line.md) has completion, colour and exit codes.

Every command takes these, before or after its name:"""


def contexts(within: click.Context | None = None) -> Iterator[click.Context]:
    """Every command, hidden ones included. A group comes before what it holds."""
    within = within or click.Context(backstory, info_name="backstory")
    if not isinstance(group := within.command, click.Group):
        return
    # `cap` takes any type of capture as a command, and lists none of them.
    types = ["note"] if group.subcommand_metavar == "TYPE TEXT" else []
    for word in [*types, *group.list_commands(within)]:
        if command := group.get_command(within, word):
            yield (context := click.Context(command, within, word))
            yield from contexts(context)


def is_listed(context: click.Context | None) -> bool:
    return context is None or (not context.command.hidden and is_listed(context.parent))


def page() -> str:
    listed = [one for one in contexts() if is_listed(one)]
    blocks = [_HEAD, _options(list(GLOBAL_OPTIONS), listed[0])]
    index = [
        f"| {title} | "
        + ", ".join(f"[{name}](#{name})" for name, one in section.items() if one.line)
        + " |"
        for title, section in SECTIONS.items()
    ]
    blocks.append("\n".join(["| Group | Commands |", "|---|---|", *index]))
    for title, section in SECTIONS.items():
        blocks.append(f"## {title}")
        for context in listed:
            if full_command_name(context).split()[0] in section:
                blocks += _entry(context)
    return "\n\n".join(filter(None, blocks)) + "\n"


def _entry(context: click.Context) -> list[str]:
    command, name = context.command, full_command_name(context)
    text, examples = described(name, command.help or "")
    usage = " ".join(["backstory", name, *command.collect_usage_pieces(context)])
    return [
        f"{'#' * (2 + len(name.split()))} {name}",
        f"`{usage}`",
        *map(_paragraph, f"{text}\n\n{command.epilog or ''}".split("\n\n")),
        _options([one for one in command.params if one not in GLOBAL_OPTIONS], context),
        "\n".join(["```sh", *examples, "```"]),
    ]


def _paragraph(text: str) -> str:
    return f"```text{text[1:]}\n```" if text.startswith("\b") else _escaped(text)


def _escaped(text: str) -> str:
    """Outside code spans, what Markdown would take for markup."""
    return re.sub(r"(`[^`]*`)|([<*~])", lambda found: found[1] or f"\\{found[2]}", text)


def _options(parameters: list[click.Parameter], context: click.Context) -> str:
    options = [one for one in parameters if isinstance(one, click.Option)]
    records = filter(None, (one.get_help_record(context) for one in options))
    rows = [[f"`{flags}`", _escaped(help)] for flags, help in records]
    lines = ["| " + " | ".join(cell.replace("|", "\\|") for cell in row) + " |" for row in rows]
    return "\n".join(["| Option | Meaning |", "|---|---|", *lines]) if lines else ""


if __name__ == "__main__":
    TARGET.write_text(page(), encoding="utf-8", newline="\n")
