"""All that the page for users of other tools names as ours is there."""

import re
import shlex

import click
import pytest

from backstory.cli.root import backstory
from backstory.core.settings import SETTING_VALIDATORS
from backstory.install.clients import resolve_client_name
from backstory.mcp.server import TOOL_SETS

from support import ROOT

PAGE = (ROOT / "docs/coming-from.md").read_text("utf-8")
OUR_COLUMN = re.findall(r"`([^`]+)`", "".join(re.findall(r"(?m)(\|[^|\n]*\|)$", PAGE)))


def parsed(line):
    """The last command's parameters. A `UsageError` says what the real parser refuses."""
    command, context, words = backstory, None, shlex.split(line)[1:]
    while True:
        context = command.make_context(command.name, words, parent=context)
        words = [*getattr(context, "_protected_args", ()), *context.args]
        if not words:
            return command.name, context.params
        _, command, words = command.resolve_command(context, words)


def test_every_command_is_accepted_with_its_flags(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    lines = re.findall(r"`(backstory [^`]+)`", PAGE)

    assert len(lines) > 70
    for name, given in map(parsed, lines):
        if name == "install":
            assert all(map(resolve_client_name, given["agents"]))


@pytest.mark.parametrize(
    "line",
    [
        "backstory recall",
        "backstory fact pin",
        "backstory next --suggest",
        "backstory cap note TITLE --text MORE",
        "backstory mcp --tools deja",
    ],
)
def test_a_wrong_one_would_be_noticed(line):
    with pytest.raises(click.UsageError):
        parsed(line)


def test_every_setting_tool_and_variable_is_ours():
    words = {one for one in OUR_COLUMN if re.fullmatch(r"\w+(\.\w+)?", one)}
    variables = {one for one in words if one.isupper()}
    tools = {tool.name for offer in TOOL_SETS.values() for tool in offer.tools}
    sources = (one for one in (ROOT / "src").rglob("*") if one.suffix in (".py", ".ts"))
    used = re.findall(r"BACKSTORY_\w+", "".join(one.read_text("utf-8") for one in sources))

    assert variables and variables <= set(used)
    assert (
        words - variables <= {*SETTING_VALIDATORS, *tools}
        and words & tools
        and words & SETTING_VALIDATORS.keys()
    )
