"""The manual's lists, names and links, and the guard around the tests themselves.

test_manual.py runs its examples.
"""

import os
import re
import sys
import tomllib
from pathlib import Path

import click
import pytest

from backstory.agents.registry import AGENT_TITLES
from backstory.cli.root import backstory
from backstory.core.settings import SETTING_VALIDATORS, Settings
from backstory.projects.trust import apply_repo_overrides

from support import ROOT

PAGES = [
    ROOT / "README.md",
    ROOT / "CONTRIBUTING.md",
    ROOT / "SECURITY.md",
    ROOT / "CHANGELOG.md",
    *ROOT.glob("docs/*.md"),
]
TEXTS = {page: page.read_text("utf-8") for page in PAGES}


def after(page, words, until="\n## "):
    """The text of a page between these. Line breaks within `words` do not matter."""
    text = TEXTS[ROOT / f"docs/{page}.md"]
    return re.split(r"\s+".join(map(re.escape, words.split())), text)[1].partition(until)[0]


def names(text):
    return re.findall(r"`([\w.-]+)`", text)


def first_column(text):
    return names("".join(re.findall(r"(?m)^\| [^|]*", text)))


def test_the_manual_lists_the_keys_of_a_task_a_capture_and_a_fact(shop):
    task = names(after("work", "A task has the keys", "\n\n"))
    capture = names(after("captures", "In JSON a capture has", "`cap list`"))
    fact = names(after("facts", "A fact has the keys", "("))
    fact += first_column(after("fact-files", "## Keys"))

    assert ["kind", *task] == list(shop.json("add", "T"))
    assert ["kind", *capture] == list(shop.json("cap", "note", "N"))
    assert {*fact, "change"} == set(shop.json("remember", "Tea is at four"))


def test_the_manual_lists_the_settings_that_a_repository_can_set(tmp_path):
    every = after("configuration", "```toml", "```").replace('data_dir = ""', 'data_dir = "log"')
    (tmp_path / "config.toml").write_text(every)

    _, ignored = apply_repo_overrides(Settings(), tmp_path / "config.toml", strict=True)

    listed = first_column(after("configuration", "## A repository's settings"))
    assert set(listed) == SETTING_VALIDATORS.keys() - ignored


def test_the_manual_lists_every_agent_and_the_packages_in_their_order():
    project = tomllib.loads((ROOT / "pyproject.toml").read_text("utf-8"))
    layers = project["tool"]["importlinter"]["contracts"][0]["layers"]
    rows = after("architecture", "## Packages", "CI checks").splitlines()

    assert first_column(after("agents", "# Agents")) == sorted(AGENT_TITLES.keys() - {"other"})
    assert [set(one) for one in map(first_column, rows) if one] == [
        set(one.split(" | ")) for one in layers
    ]


def unknown_in(line):
    """The words of a command, as the manual names it, that the program does not have."""
    command, context, words = backstory, click.Context(backstory), line.split()[1:]
    while isinstance(command, click.Group) and words and re.fullmatch(r"[a-z][a-z-]*", words[0]):
        if not (command := command.get_command(context, word := words.pop(0))):
            return [word]
    options = {
        "--help",
        *(name for one in command.params for name in one.opts + one.secondary_opts),
    }
    return [one for one in re.findall(r"--[\w-]+", line) if one not in options]


def test_every_command_is_in_the_manual_and_all_that_its_prose_names_is_there():
    # test_coming_from.py has the real parser read the commands of its page.
    prose = [text for page, text in TEXTS.items() if page.stem not in ("commands", "coming-from")]

    assert unknown_in("backstory fact pin") and unknown_in("backstory next --suggest")
    for line in re.findall(r"`(backstory\s[^`]+)`", "".join(prose)):
        assert unknown_in(line) == [], line
    for name in backstory.list_commands(None):
        assert re.search(rf"(backstory|scripts/run) {name}\b", "".join(TEXTS.values())), name


def test_every_link_finds_its_page_and_its_heading_and_the_readme_lists_every_page():
    for page, text in TEXTS.items():
        for target, anchor in re.findall(r"\]\((?!https:)([^)#]*)#?([^)]*)\)", text):
            linked = (page.parent / target) if target else page
            assert linked.exists(), (page, target)
            if anchor:
                headings = re.findall(r"(?m)^#+ (.*)", linked.read_text("utf-8"))
                anchors = {
                    re.sub(r"[^\w -]", "", one.lower()).replace(" ", "-") for one in headings
                }
                assert anchor in anchors, (page, target, anchor)
    for page in ROOT.glob("docs/*.md"):
        assert f"(docs/{page.name})" in TEXTS[ROOT / "README.md"]


def test_no_pattern_repeats_a_group_possessively():
    """Debian 12's Python, 3.11.2, matches `(?:…)*+` wrongly. Write `(?>(?:…)*)`."""
    possessive = re.compile(r"(?<!\\)\)(?:[*+?]|\{+[\d,]+\}+)\+")
    sources = {path: path.read_text("utf-8") for path in ROOT.glob("src/**/*.py")}

    assert possessive.search("(?:a|b){1,9}+")
    assert [path.name for path, text in sources.items() if possessive.search(text)] == []


def test_tests_cannot_reach_the_real_home_or_another_machine():
    """The events are only raised, so nothing is opened even if the guard is missing."""
    real_home = Path(os.environ["REAL_HOME"])

    with pytest.raises(RuntimeError, match="reached for"):
        sys.audit("open", str(real_home / ".claude/settings.json"), "r", 0)
    with pytest.raises(RuntimeError, match="tried to connect"):
        sys.audit("socket.connect", None, ("example.invalid", 443))
    assert not real_home.is_relative_to(Path.home())
