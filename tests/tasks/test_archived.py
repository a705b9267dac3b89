"""Tasks that were archived in Emacs, in the form that `org-archive-subtree` writes."""

import re

import pytest

from support.web_server import serving

BOARD = """#+TODO: TODO NEXT BLOCKED | DONE CANCELLED SHIPPED
* Tasks
** TODO Export invoices
:PROPERTIES:
:WORK_ID: export00
:DEPENDS_ON: schema00
:END:
"""


def archived(headline, id="", origin="shop.org", level=1, body=""):
    work_id = f":WORK_ID: {id}\n" if id else ""
    return (
        f"{'*' * level} {headline}\n:PROPERTIES:\n{work_id}:ARCHIVE_TIME: 2025-03-09 Sun 18:00\n"
        f":ARCHIVE_FILE: ~/org/{origin}\n:ARCHIVE_OLPATH: Tasks\n:END:\n{body}"
    )


SCHEMA = archived("DONE Design the schema", "schema00", body="Outcome:\n- Totals are in cents\n")


@pytest.fixture
def archive(shop):
    shop.projects.create()
    shop.write(BOARD)
    path = shop.file.with_name("shop.org_archive")
    path.write_text(
        f"#    -*- mode: org -*-\n\n\nArchived entries from file shop.org\n\n\n{SCHEMA}"
    )
    return path


def test_an_archived_task_is_still_a_finished_task(shop, archive):
    task = shop.task("Design")
    assert (task.id, task.state, task.archived) == ("schema00", "DONE", True)
    assert shop.found("cents", kind="task") == ["Design the schema"]
    assert list(shop.board(states=["archived"])) == ["Design the schema"]
    status = shop.memory.status()
    assert (status.total, status.percent_done, status.health.problems) == (2, 50, [])
    assert "Outcome: Totals are in cents" in shop.tasks.next().package
    assert shop.tasks.add("Import", depends_on=["Design the schema"]).depends_on == ["schema00"]
    assert shop.found("cents", kind="task") == ["Design the schema"]


def test_another_project_can_depend_on_it(shop, archive):
    other = shop.session("other", project="blog")
    assert other.tasks.add("Announce", depends_on=["schema00"]).status == "ready"
    assert "Totals are in cents" in other.tasks.next().package


def test_search_follows_the_archive_when_only_that_changes(shop, archive):
    assert shop.found("ledger", kind="task") == []
    archive.write_text(archived("DONE Balance the ledger"))
    shop.tasks.add("Something else")
    assert shop.found("ledger", kind="task") == ["Balance the ledger"]
    assert shop.found("cents", kind="task") == []


def test_what_an_archive_holds(shop, archive):
    step = "* DONE A step\n:PROPERTIES:\n:STEP_ID: a-step\n:END:\n"
    archive.write_text(
        archived("SHIPPED By our own keyword")
        + archived("TODO Given up", body="** TODO Its step\n")
        + archived("A group", body="** CANCELLED In a group\n")
        + archived("A decision")
        + archived("DONE Export invoices", "export00")
        + f"{step}* COMMENT Aside\n** DONE Below a comment\n"
    )
    assert {title: task.state for title, task in shop.board().items()} == {
        "By our own keyword": "DONE",
        "Given up": "CANCELLED",
        "In a group": "CANCELLED",
        "Export invoices": "TODO",
    }


def test_it_is_never_changed_or_copied(shop, archive):
    for call, arguments, options in [
        (shop.tasks.reopen, ["schema00"], {}),
        (shop.tasks.edit, ["schema00"], {"title": "Other"}),
        (shop.tasks.start, ["schema00"], {}),
        (shop.plans.add_step, ["schema00", "More"], {}),
        (shop.projects.correct, ["blog"], {"move": ["schema00"]}),
    ]:
        assert f"archived in {archive}" in shop.refuses(call, *arguments, **options)
    assert "is archived" in shop.refuses(shop.projects.move, "blog", ["task:schema00"])


def test_ingesting_its_plan_again_does_not_bring_it_back(shop):
    plan = "# Billing\n\n## Task 1: Schema\n\n## Task 2: Export\n\nDepends on: Task 1\n"
    shop.ingest(plan)
    shop.tasks.done("Schema")
    shop.write(re.sub(r"(?m)^\*\* DONE Schema$", r"\g<0> :ARCHIVE:", shop.text()))
    again = shop.ingest(plan)
    assert [(task.archived, again.changes[task.id]) for task in again.tasks] == [
        (True, "unchanged"),
        (False, "unchanged"),
    ]


def test_a_task_that_was_moved_back_is_open_again(shop):
    shop.write(BOARD + archived("TODO Design the schema", "schema00", level=2))
    assert shop.tasks.next().task.title == "Design the schema"


def test_a_shared_archive_gives_only_this_boards_tasks(shop):
    shop.write(f"#+ARCHIVE: ~/old.org::* From %s\n{BOARD}")
    (shop.home.path / "old.org").write_text(
        f"* From shop.org\n*{SCHEMA}* From diary.org\n"
        + archived("DONE See the dentist", origin="diary.org", level=2)
    )
    assert list(shop.board()) == ["Design the schema", "Export invoices"]


def test_the_archive_follows_a_rename_and_a_move_into_the_repository(shop, archive):
    shop.projects.rename("shop", "store")
    assert shop.task("schema00").project == "store"
    shop.projects.create(in_repository=True)
    assert (shop.folder / ".backstory/store.org_archive").exists()
    assert shop.task("schema00").archived


def test_a_board_in_a_repository_reads_no_archive_outside_it(shop):
    shop.projects.create(in_repository=True)
    folder = shop.folder / ".backstory"
    (shop.home.path / "old.org").write_text(SCHEMA)
    (folder / "shop.org_archive").symlink_to(shop.home.path / "old.org")
    (folder / "shop.org").write_text(f"#+ARCHIVE: ~/old.org::\n{BOARD}")
    assert list(shop.board()) == ["Export invoices"]


def test_an_archive_that_cannot_be_read_stops_no_work(shop, archive):
    archive.write_bytes(b"\0\0\0")
    remarks = []
    assert shop.session("me", notify=remarks.append).tasks.next().task.id == "export00"
    assert "shop.org_archive" in remarks[0]


@pytest.mark.slow
def test_the_commands_and_the_page_show_it(shop, archive):
    assert shop.json("show", "task:schema00")["archived"] is True
    assert "Design the schema  archived" in shop.run("board")
    shop.run("export", "board", "out")
    assert "archived: true" in (shop.folder / "out/schema00.md").read_text()
    with serving(shop) as site:
        assert "Design the schema" in site.get("/board").text
        assert "Export invoices" in site.get("/task", ref="task:schema00").text
        assert "Design the schema" in site.get("/task", ref="task:export00").text
        assert "Export invoices" in site.get("/graph").text
