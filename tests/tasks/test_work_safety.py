"""Many writers at once, and writers that are killed."""

import sys

import pytest

from support import BIN, posix_only
from support.processes import killed_at_each_write, results, start

WRITER = """
import json, sys
from backstory import Backstory
home, cwd, me = sys.argv[1:]
memory = Backstory.open(home=home, cwd=cwd, session=me)
tasks, captures = memory.tasks, memory.captures
print(flush=True)
sys.stdin.readline()
taken = []
for round in range(4):
    tasks.edit("Shared", add={("tags", "criteria", "files", "constraints")[round]: [me]})
    tasks.block(tasks.add(f"By {me} {round}", priority="low", depends_on=["Shared"]).id, me)
    captures.add("nj"[round % 2], f"Zebra {me} {round}")
    taken.append(tasks.next().task.id)
    tasks.done(taken[-1], from_git=False)
print(json.dumps(taken))
"""

# An editor saves the file while our new version is being written beside it.
INTERRUPTED = """
import sys
from backstory.cli.main import main
path = sys.argv.pop(1)
def save(event, arguments):
    if event == "os.chmod" and ".shop.org" in str(arguments[0]):
        with open(path, "a") as file:
            print("** TODO Saved meanwhile", file=file)
sys.addaudithook(save)
main()
"""


@pytest.mark.slow
def test_sixteen_writers_lose_nothing_and_never_share_a_task(shop):
    shop.tasks.block(shop.tasks.add("Shared").id, "Only here to be edited")
    pool = {task.id for task in shop.ingest("\n".join(f"- [ ] Job {n}" for n in range(64))).tasks}
    names = [f"w{number}" for number in range(16)]
    writers = [
        start(shop, [sys.executable, "-c", WRITER, shop.home.path, shop.folder, name])
        for name in names
    ]
    for writer in writers:
        writer.stdout.readline()
    for writer in writers:
        writer.stdin.write("\n")
        writer.stdin.flush()

    taken = [id for ids in results(writers) for id in ids]

    assert sorted(taken) == sorted(pool)
    shared = shop.task("Shared")
    assert [
        sorted(items) for items in (shared.tags, shared.criteria, shared.files, shared.constraints)
    ] == [sorted(names)] * 4
    assert shop.memory.status().counts.items() >= {"done": 64, "blocked": 65}.items()
    assert len(shop.events("Shared")) == 2 + 64
    assert len(shop.captures.list()) == len(shop.captures.list(type="j")) == 32
    assert len(shop.memory.search("zebra", limit=100)) == 64


@pytest.mark.slow
def test_sixteen_first_commands_make_one_project_and_one_claimant_wins(shop):
    command = [BIN / "backstory", "--json"]
    added = results([start(shop, [*command, "add", f"Task {n}"]) for n in range(16)])
    assert {task.id for task in shop.tasks.board().tasks} == {one["id"] for one in added}
    assert [project.name for project in shop.projects.list()] == ["shop"]
    for one in added[1:]:
        shop.tasks.cancel(one["id"])

    answers = results([start(shop, [*command, "next", "--session", f"s{n}"]) for n in range(16)])

    assert [one["task"]["id"] for one in answers if one["task"]] == [added[0]["id"]]


def summary(shop):
    return [(task.title, task.state) for task in shop.tasks.board().tasks], len(
        shop.captures.list()
    )


@posix_only
@pytest.mark.parametrize(
    ("arguments", "new"),
    [
        (["done", "A", "--decision", "Zebra"], ([("A", "DONE")], 1)),
        (["next", "--session", "dying"], ([("A", "NEXT")], 0)),
        (["ingest", "PLAN.md"], ([("A", "TODO"), ("B", "TODO"), ("Zebra", "TODO")], 0)),
    ],
)
@pytest.mark.slow
def test_a_kill_at_any_write_leaves_the_old_file_or_the_new(shop, arguments, new):
    shop.tasks.add("A")
    (shop.folder / "PLAN.md").write_text("1. B\n2. Zebra (depends on 1)\n")
    old, seen = shop.text(), set()

    for _ in killed_at_each_write(shop, *arguments):
        is_new = shop.text() != old
        seen.add(is_new)
        assert not is_new or summary(shop) == new
        assert bool(shop.memory.search("zebra")) == (is_new and arguments[0] != "next")
        if arguments[0] == "next":
            assert (shop.tasks.next().task is None) == is_new
        shop.tasks.add("Afterwards")
        assert sorted(path.name for path in shop.file.parent.iterdir()) == [
            "project.toml",
            "shop.org",
        ]

    assert seen == {False, True}


@posix_only
@pytest.mark.slow
def test_a_kill_during_the_very_first_write_leaves_a_usable_store(shop):
    for _ in killed_at_each_write(shop, "add", "First"):
        shop.tasks.add("Second")
        assert list(shop.board()) in (["Second"], ["First", "Second"])
        assert [project.name for project in shop.projects.list()] == ["shop"]


@posix_only
@pytest.mark.slow
def test_a_kill_during_a_move_loses_nothing_and_the_next_write_finishes_it(shop):
    id = shop.plans.plan("Ship", ["One"]).id
    shop.plans.complete_step(id)
    shop.tasks.done(id, decisions=["Zebra"], from_git=False)
    events, places = shop.events(id), set()

    def holders():
        return tuple(project.name for project in shop.projects.list() if project.counts["done"])

    for _ in killed_at_each_write(
        shop, "correct-project", "ledger", "--move", id, "--session", "s"
    ):
        places.add(holders())
        shop.tasks.add("Afterwards")
        (holder,) = holders()
        details = shop.session("me", project=holder).tasks.get(id)
        assert [event.event for event in details.history if event.event != "task-moved"] == events
        assert ([one.title for one in details.decisions], details.task.progress) == (
            ["Zebra"],
            "1/1",
        )

    assert places == {("shop",), ("ledger", "shop"), ("ledger",)}


@posix_only
@pytest.mark.parametrize("arguments", [["rename", "shop", "store"], ["create", "--in-repo"]])
@pytest.mark.slow
def test_a_kill_while_a_project_changes_its_name_or_place_loses_nothing(shop, arguments):
    shop.tasks.add("A")

    for _ in killed_at_each_write(shop, "project", *arguments):
        shop.tasks.add("Afterwards")
        assert list(shop.board()) == ["A", "Afterwards"]


@posix_only
def test_a_full_disk_is_an_error_and_leaves_the_old_file(shop):
    shop.tasks.add("A", notes="Words. " * 3000)
    limited = ["sh", "-c", 'ulimit -f 16; exec "$@"', "sh"]

    assert "Cannot write" in shop.fails("add", "B", prefix=limited)


def test_a_save_by_an_editor_during_our_write_is_not_overwritten(shop):
    shop.tasks.add("A")

    command = [sys.executable, "-c", INTERRUPTED, shop.file, "add", "B"]
    _, errors = start(shop, command).communicate(timeout=120)

    assert "Another program has just saved" in errors
    assert list(shop.board()) == ["A", "Saved meanwhile"]
