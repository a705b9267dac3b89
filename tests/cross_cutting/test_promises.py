"""What a release offers keeps working, and what it stored keeps opening."""

import json
import subprocess
import sys
import tarfile
from pathlib import Path

import click
import pytest

from backstory.api.demo import DemoClock
from backstory.cli.help import full_command_name
from backstory.core.errors import FAULT, OK

import commands
import invented
import json_tour
import python_api
import sample_store
import surface
from support import START

RELEASES = sorted(path.name[:-7] for path in sample_store.RELEASES.glob("*.tar.gz"))


@pytest.mark.slow
def test_nothing_public_is_gone_or_changed(home):
    script = [sys.executable, surface.__file__, "--check"]

    done = subprocess.run(script, env=home.env, cwd=home.path, capture_output=True, text=True)

    assert done.returncode == 0, done.stderr


def test_every_released_command_has_its_keys_in_the_snapshot():
    promised = json.loads(surface.SNAPSHOT.read_bytes())
    toured = [name for name, _ in json_tour.TOUR if promised.get(f"json {name}")]
    names = {full_command_name(one) for one in commands.contexts() if commands.is_listed(one)}
    released = {name.replace("TYPE", "decision") for name in names if f"command {name}" in promised}

    assert released and released - {*toured, *(name.split()[0] for name in toured)} == set()


def command(*parameters):
    return list(surface.command_features(click.Command("it", params=list(parameters))))


def option(*names, **settings):
    return click.Option(names or ["--kind"], **settings)


def choices(*values):
    return command(option(type=click.Choice(values)))


def tool(required=(), **properties):
    return list(surface.schema_features({"properties": properties, "required": required}))


def keys(answer):
    return list(surface.json_features(answer))


def method(function):
    return list(python_api.parameters(function))


TEXT = {"type": "string"}
# The second of each pair can do all that the first can, and the first cannot stand in for it.
GROWTH = [
    (command(), command(option())),
    (command(option()), command(option("--kind", "-k"))),
    (command(option()), command(option(multiple=True))),
    (command(option(required=True)), command(option())),
    (command(), command(click.Argument(["a"], required=False))),
    (command(click.Argument(["a"])), command(click.Argument(["renamed"], required=False))),
    (choices("a"), choices("a", "b")),
    (choices("a"), command(option())),
    (tool(a=TEXT), tool(a=TEXT, b=TEXT)),
    (tool(["a"], a=TEXT), tool(a=TEXT)),
    (tool(a={"enum": ["x"]}), tool(a={"enum": ["x", "y"]})),
    (tool(a=TEXT), tool(a={"type": ["string", "array"]})),
    (keys({"hits": [{"id": "a"}]}), keys({"hits": [{"id": "a", "time": None}]})),
    (method(lambda a: 0), method(lambda a, b=1: 0)),
    (method(lambda *, a: 0), method(lambda a: 0)),
]
CHANGES = [
    (command(option(is_flag=True)), command(option())),
    (command(), command(click.Argument(["a"]))),
    (tool(a=TEXT), tool(a={"type": "integer"})),
    (tool(a={"items": TEXT}), tool(a={"items": {"type": "object"}})),
    (keys({"sessions": 1}), keys({"sessions": [1]})),
    (method(lambda a, b: 0), method(lambda b, a: 0)),
    (method(lambda a=False: 0), method(lambda a=True: 0)),
    (method(lambda a: 0), method(lambda a, *, b: 0)),
]


@pytest.mark.parametrize(("less", "more"), GROWTH)
def test_an_addition_passes_and_taking_it_back_does_not(less, more):
    assert list(surface.broken({"it": less}, {"it": more, "another": ["needs a"]})) == []
    assert list(surface.broken({"it": more}, {"it": less}))
    assert list(surface.broken({"it": less}, {})) == ["it is gone"]


@pytest.mark.parametrize(("before", "after"), CHANGES)
def test_an_incompatible_change_is_caught(before, after):
    assert list(surface.broken({"it": before}, {"it": after}))


def as_far_as(recorded, now):
    """`now`, without the keys that have been added since."""
    if isinstance(recorded, dict) and isinstance(now, dict):
        return {key: as_far_as(recorded[key], now[key]) for key in recorded if key in now}
    if isinstance(recorded, list) and isinstance(now, list) and len(recorded) == len(now):
        return list(map(as_far_as, recorded, now))
    return now


@pytest.fixture(params=RELEASES)
def recorded(request, home):
    """What a release read from its store, which is now in `home`."""
    with tarfile.open(sample_store.RELEASES / f"{request.param}.tar.gz") as packed:
        packed.extraction_filter = getattr(tarfile, "data_filter", None)  # From Python 3.11.4.
        packed.extractall(home.path)
    return json.loads(Path(sample_store.RELEASES, f"{request.param}.json").read_bytes())


def test_the_first_release_has_its_store():
    assert "0.1.0" in RELEASES


def test_a_released_store_reads_as_it_did(home, recorded):
    assert all(recorded.values())
    assert as_far_as(recorded, sample_store.contents(home.path)) == recorded

    sample_store.opened(home.path).index()

    del recorded["injections"]  # They are kept for some days only.
    contents = sample_store.contents(home.path)
    # The store has moved, so its entries were extracted again, and may have gained lines.
    for old, new in zip(recorded["digest"], contents["digest"], strict=True):
        assert set(old.pop("text").splitlines()) <= set(new["text"].splitlines())
    assert as_far_as(recorded, contents) == recorded
    findings = home.memory.doctor().findings
    assert [one for one in findings if one.level == FAULT] == []
    assert {"store", "index", "digest"} <= {one.area for one in findings if one.level == OK}
    home.git(home.data / "memory", "fsck", "--strict")


def test_a_released_store_is_searched_and_carried_on(home, recorded):
    memory = sample_store.opened(home.path, project="shop")
    invented.write_forgotten(home.path, Path("/home/dev/shop"), DemoClock(START))
    home.claude("new", cwd="/home/dev/shop").turn("Add a gift wrap option")
    memory.index()

    def first(query, kind):
        return memory.search(query, kind=kind)[0]

    assert first("Çelik export", "session").ref == invented.CODEX
    assert first("gift wrap", "session").project == "shop"
    assert first("receipt", "digest").ref.startswith("digest:shop/")
    assert first("pager", "task").title == "Alert on retries"
    assert first("PostgreSQL", "capture").title == "Use PostgreSQL"
    assert first("staging", "fact").id == "staging_port"
    assert memory.search("boathouse") == []

    assert [one.title for one in memory.tasks.done().unblocked] == ["Email the customers"]
    memory.facts.restore("staging_port")
    assert memory.facts.get("staging_port").description == "Staging listens on port 6543"
    second_witness = sample_store.opened(home.path, "another")
    second_witness.facts.observe("Reviews are wanted before lunch", slug="review_time")
    second_witness.consolidate()
    assert second_witness.facts.get("review_time").description == "Reviews are wanted before lunch"
