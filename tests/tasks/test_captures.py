"""Captures, the journal, and finding work by search."""

import shutil
import stat
from datetime import UTC, datetime

import pytest

from support import SAMPLES, as_ordinary_user, made_up_token, posix_only


@pytest.fixture
def journal(shop):
    shop.home.configure('[work]\njournal = "~/org/journal.org"')
    (shop.home.path / "org").mkdir()
    return shop.home.path / "org/journal.org"


def headings(path):
    return [line for line in path.read_text("utf-8").splitlines() if line.startswith("*")]


@pytest.mark.parametrize(
    ("names", "section"),
    [
        (("i", "inbox"), "Inbox"),
        (("t", "task"), "Tasks"),
        (("n", "note"), "Human Notes"),
        (("p", "plan"), "Tasks"),
        (("d", "decision"), "Decisions"),
    ],
)
@pytest.mark.slow
def test_each_type_goes_to_its_section(shop, names, section):
    steps = ["--step", "One"] if "plan" in names else []
    shop.run("cap", names[0], "First", "--body", "More, text", "--tag", "x", *steps)
    shop.run("capture", names[1], "-l", "Second", *steps)

    text = shop.text().partition(f"\n* {section}\n")[2].partition("\n* ")[0]

    assert all(part in text for part in ("First", ":x:", "More, text", "Second"))
    assert ("*** TODO One" in text) == ("plan" in names)


def test_list_archive_and_restore(shop):
    note = shop.json(
        "cap", "note", "Token storage", "--body", "Never localStorage", "--tag", "security"
    )
    shop.run("cap", "i", "Think")
    assert (note["author"], note["body"], note["tags"]) == (
        "human",
        "Never localStorage",
        ["security"],
    )
    assert [one["title"] for one in shop.json("cap", "list")["captures"]] == [
        "Think",
        "Token storage",
    ]
    assert [one.title for one in shop.captures.list(type="n", tags=["Security"])] == [
        "Token storage"
    ]

    shop.run("cap", "archive", note["id"][:4])
    assert "Token" not in shop.run("cap", "list")
    assert "Token" in shop.run("cap", "list", "--archived")
    assert "Never localStorage" in shop.text().partition("* Archived Captures")[2]
    assert shop.memory.search("localStorage") == []
    assert "already archived" in shop.fails("cap", "archive", note["id"])

    shop.run("cap", "restore", "Token storage")
    assert "Never localStorage" in shop.run("show", note["ref"])
    assert [hit.ref for hit in shop.memory.search("localStorage")] == [note["ref"]]


def test_only_the_newer_decision_is_found_and_handed_on(shop):
    shop.tasks.add("Pick a database")
    shop.tasks.add("Migrate", depends_on=["Pick a database"])
    shop.tasks.done("Pick", decisions=["Run Postgres 14"])

    new = shop.json("cap", "supersede", "Run Postgres 14", "Run Postgres 16", "--body", "14 is old")

    assert [hit.id for hit in shop.memory.search("postgres")] == [new["id"]]
    assert [one.superseded_by for one in shop.captures.list(archived=True)] == [new["id"]]
    package = shop.tasks.next().package
    assert "Postgres 16" in package
    assert "Postgres 14" not in package
    third = shop.captures.add("d", "Run SQLite")
    assert shop.captures.supersede(new["id"], by=third.id).id == third.id
    assert [one.title for one in shop.captures.list()] == ["Run SQLite"]


@pytest.mark.parametrize(
    ("arguments", "named"),
    [
        (["x", "Text"], "journal (j), journal-todo (J), inbox (i)"),
        (["n", " "], "text is empty"),
        (["j", ""], "text is empty"),
        (["n", "Text", "--step", "One"], "Only a plan"),
        (["archive", "nothing"], "A note"),
        (["supersede", "A note", "New"], "not a decision"),
        (["supersede", "A decision"], "Give either"),
        (["supersede", "A decision", "--by", "A decision"], "Only another decision"),
    ],
)
@pytest.mark.slow
def test_a_bad_capture_is_refused(shop, arguments, named):
    shop.captures.add("n", "A note")
    shop.captures.add("d", "A decision")

    assert named in shop.fails("cap", *arguments)


def test_a_text_too_long_for_a_headline_is_kept_whole(shop):
    text = "A long thought. " * 300 + "End"

    assert shop.captures.add("i", text).body == text


def test_the_journal_makes_its_tree(shop, journal):
    shop.captures.add("J", "Write release notes", tags=["release"])
    shop.captures.add("j", "* Not a heading\n\nSecond paragraph")
    shop.clock.advance(hours=2)
    shop.captures.add("journal", "Later")
    shop.clock.advance(days=300)
    shop.captures.add("journal-todo", "Next year")

    assert headings(journal) == [
        *("* 2025", "** 2025-03 March", "*** 2025-03-10 Monday"),
        *(
            "**** Tasks",
            "***** TODO Write release notes :release:",
            "**** Logs",
            "***** 09:00",
            "***** 11:00",
        ),
        *(
            "* 2026",
            "** 2026-01 January",
            "*** 2026-01-04 Sunday",
            "**** Tasks",
            "***** TODO Next year",
        ),
    ]
    assert ":release:\nSCHEDULED: <2025-03-10 Mon>\n:PROPERTIES:" in journal.read_text("utf-8")
    assert [one.body for one in shop.captures.list(type="j")] == [
        "* Not a heading\n\nSecond paragraph",
        "Later",
    ]


@pytest.mark.parametrize(
    ("day", "before", "added"),
    [
        (27, "**** Tasks", ["***** 12:00"]),
        (26, "*** 2026-07-27 Monday", ["*** 2026-07-26 Sunday", "**** Logs", "***** 12:00"]),
        (29, None, ["*** 2026-07-29 Wednesday", "**** Logs", "***** 12:00"]),
    ],
)
def test_the_journal_keeps_a_tree_that_is_there(shop, journal, day, before, added):
    shutil.copyfile(SAMPLES / "org-agent-memory/journal.org", journal)
    old, lines = journal.read_text("utf-8"), headings(journal)
    shop.clock.now = datetime(2026, 7, day, 12, tzinfo=UTC)

    shop.captures.add("j", "New entry")

    at = lines.index(before) if before else len(lines)
    assert headings(journal) == lines[:at] + added + lines[at:]
    cut = old.index(before) if before else len(old)
    assert journal.read_text("utf-8").startswith(old[:cut])
    assert journal.read_text("utf-8").endswith(old[cut:])


def test_the_journal_follows_another_style_of_tree(shop, journal):
    journal.write_text(
        "* Ideas\n* Diary\n** 2025\n*** March\n**** [2025-03-09 Sun]\n**** [2025-03-02 Sun]\n* Books"
    )

    shop.captures.add("j", "Entry")

    assert headings(journal)[3:8] == [
        "*** March",
        "**** 2025-03-10 Monday",
        "***** Logs",
        "****** 09:00",
        "**** [2025-03-09 Sun]",
    ]


@posix_only
@pytest.mark.parametrize(
    ("variables", "options", "line"),
    [
        ({}, ["--session", "4c1e"], ":PI_RESUME: pi --session 4c1e"),
        ({"PI_SESSION_ID": "a b; c"}, [], ":PI_RESUME: pi --session 'a b; c'"),
        ({"CLAUDE_CODE_SESSION_ID": "77"}, [], ":AGENT_RESUME: claude --resume 77"),
        ({}, ["--session", "codex:88"], ":AGENT_RESUME: codex resume 88"),
    ],
)
def test_a_journal_entry_says_how_to_get_back(shop, journal, tmp_path, variables, options, line):
    (tmp_path / "tmux").write_text("#!/bin/sh\necho ledger\n")
    (tmp_path / "tmux").chmod(stat.S_IRWXU)
    shop.tasks.add("So that the file exists")
    shop.home.env |= variables | {
        "TMUX": f"{tmp_path}/socket,1,3",
        "PATH": f"{tmp_path}:{shop.home.env['PATH']}",
    }

    shop.run(*options, "cap", "j", "Entry")

    lines = journal.read_text("utf-8").splitlines()
    assert line in lines
    assert ":TMUX_RESUME: tmux at -tledger" in lines
    assert (
        ":PROJECT_MEMORY: [[file:../.local/share/backstory/memory/projects/shop/shop.org]]" in lines
    )


def test_a_guessed_project_and_an_anonymous_session_are_not_recorded(home):
    home.run("add", "In the home folder")

    home.run("cap", "j", "Entry")

    text = (home.data / "memory/journal.org").read_text("utf-8")
    assert "Entry" in text
    assert "RESUME" not in text
    assert "PROJECT" not in text


def test_search_finds_tasks_finished_ones_too_and_captures(shop, journal):
    journal.write_text(
        "* 2025\n** 2025-03 March\n*** 2025-03-09 Sunday\nPrivate authentication diary\n"
    )
    task = shop.tasks.add(
        "Fix authentication", files=["src/schema.py"], notes="Rounding is half-even"
    )
    shop.tasks.done(task.id, notes="部署 went well", from_git=False)
    note = shop.captures.add("n", "Configuration", body="what's in parseHttpResponse, café")
    entry = shop.captures.add("j", "The zebrafish migrated")

    for query, found in [
        *(
            ("auth", task),
            ("src/schema.py", task),
            ("half-even", task),
            ("部署", task),
            ('"is half-even"', task),
        ),
        *(
            ("config", note),
            ("what's", note),
            ("http", note),
            ("cafe", note),
            ("when did zebrafish migrate?", entry),
        ),
    ]:
        assert [hit.ref for hit in shop.memory.search(query)] == [found.ref], query
    assert shop.memory.search('"half rounding"') == shop.memory.search("diary") == []
    (hit,) = shop.json("search", "rounding", "--kind", "task")["hits"]
    assert (hit["kind"], hit["id"], hit["project"], hit["title"]) == (
        "task",
        task.id,
        "shop",
        task.title,
    )
    assert hit["snippet"][slice(*hit["highlights"][0])] == "Rounding"
    assert shop.memory.search("rounding", kind="capture") == []
    assert shop.json("show", entry.ref)["body"] == "The zebrafish migrated"


@pytest.mark.parametrize(
    "query", ['a"b', "NEAR(", "title:x", "* OR", "{}", "-", "\0", "\ud800 ^x", "AND"]
)
@pytest.mark.slow
def test_no_query_is_syntax(shop, query):
    shop.tasks.add("Zebrafish")

    assert [hit.title for hit in shop.memory.search(f"{query} zebrafish")] == ["Zebrafish"]
    assert shop.memory.search(query) == []


def test_work_and_history_rank_together(shop):
    session = shop.home.claude(cwd=shop.folder).turn("The invoice export crashes on Turkish names")
    shop.memory.index()
    close = shop.captures.add("d", "The invoice export writes Turkish names as UTF-8")
    far = shop.tasks.add("Export the logo")
    elsewhere = shop.session("me", project="other").captures.add("d", close.title)

    query = "invoice export Turkish names"

    assert [hit.id for hit in shop.memory.search(query)] == [
        close.id,
        elsewhere.id,
        session.id,
        far.id,
    ]
    assert [hit.id for hit in shop.memory.search(query, project="other")] == [elsewhere.id]
    assert [hit.id for hit in shop.memory.search(query, agent="claude")] == [session.id]
    assert shop.memory.search(query, kind="capture", since=datetime(2025, 4, 1, tzinfo=UTC)) == []
    shop.home.configure('[exclude]\nprojects = ["other"]')
    assert elsewhere.id not in [hit.id for hit in shop.memory.search(query)]


def test_a_hand_edit_is_found_at_once_and_a_typed_secret_never(shop):
    shop.tasks.add("Feed the zebra")
    assert shop.memory.search("zebra")
    (draft := shop.file.with_name("new")).write_text(shop.text().replace("zebra", "okapi"), "utf-8")
    draft.replace(shop.file)
    assert (len(shop.memory.search("okapi")), shop.memory.search("zebra")) == (1, [])

    shop.write(shop.text().replace("TODO Feed the okapi", f"TODO Feed the okapi {made_up_token()}"))

    shown = [
        shop.run(*words.split())
        for words in ("search okapi", "board", "next", "status", "show Feed", "projects --tasks")
    ]
    assert not any(made_up_token()[4:] in text for text in shown)
    assert "shop.org seems to hold a secret, at line 8" in shown[3]
    assert shop.home.stored_bytes().count(made_up_token()[4:].lower().encode()) == 1


@pytest.mark.parametrize(
    "damage", [lambda data: b"", lambda data: data[:5000], lambda data: b"x" * len(data), None]
)
def test_the_index_is_disposable(shop, damage):
    shop.tasks.add("Feed the zebra")
    (index,) = shop.home.cache.glob("knowledge-*.db")
    index.write_bytes(damage(index.read_bytes())) if damage else shutil.rmtree(shop.home.cache)

    assert len(shop.json("search", "zebra")["hits"]) == 1
    shop.tasks.add("Groom the zebra")
    assert len(shop.memory.search("zebra")) == 2


@posix_only
def test_work_goes_on_when_the_cache_cannot_be_written(shop):
    shop.home.cache.mkdir(0o500, parents=True)

    shop.run("add", "Feed the zebra", prefix=as_ordinary_user())

    assert "Feed the zebra" in shop.run("search", "zebra", prefix=as_ordinary_user())
    assert list(shop.home.cache.iterdir()) == []


@pytest.mark.parametrize(
    ("tree", "added"),
    [
        ("* 2025\n** 2025-W11\n*** 2025-03-10 Monday\n", ["**** Logs", "***** 09:00"]),
        (
            "* 2025-03 March\n** 2025-03-09 Sunday\n",
            ["** 2025-03-10 Monday", "*** Logs", "**** 09:00"],
        ),
        (
            "* Trips\n** <2025-03-10 Mon>\n** TODO 2025-03 rent\n* 2025\n** 2025-03 March\n",
            ["*** 2025-03-10 Monday", "**** Logs", "***** 09:00"],
        ),
        ("* 2025-03-09 Sunday\n", ["* 2025-03-10 Monday", "** Logs", "*** 09:00"]),
        ("* 2025\n** March\n*** 10 Monday\n**** Logs\n", ["***** 09:00"]),
    ],
)
def test_the_journal_never_gets_a_second_today(shop, journal, tree, added):
    journal.write_text(tree)

    shop.captures.add("j", "Entry")

    assert headings(journal) == tree.splitlines() + added


def test_a_capture_from_standard_input_and_under_the_c_locale(shop):
    shop.home.env |= {"LC_ALL": "C", "PYTHONUTF8": "0", "PYTHONCOERCECLOCALE": "0"}
    home = shop.home.path.with_name("ascii")
    shop.home.env |= {"BACKSTORY_HOME": str(home), "BACKSTORY_PROJECT": "x"}

    assert shop.json("cap", "n", "Café")["title"] == "Café"
    assert "Zoë" in shop.run("cap", "j", "-", stdin="Zoë\n")


def test_a_journal_entry_is_not_mistaken_for_a_missing_task(shop):
    id = shop.captures.add("J", "Write notes").id

    assert "journal.org" in shop.fails("done", id)
    assert "journal.org" in shop.fails("cap", "archive", id)


def test_equal_hits_come_in_the_same_order_from_a_rebuilt_index(shop):
    ids = [shop.tasks.add(f"Kiwi {letter * 2}").id for letter in "uvwxyz"]
    shop.tasks.release(shop.tasks.start(ids[0]).task.id)
    before = shop.memory.search("kiwi")

    shutil.rmtree(shop.home.cache)

    assert shop.memory.search("kiwi") == before


def test_what_a_person_deletes_from_the_file_leaves_the_index_too(shop):
    shop.tasks.add("Stays")
    before = shop.text()
    shop.tasks.add("Xylograph", notes="xylograph")
    shop.captures.add("n", "Xylograph")
    shop.write(before)

    assert shop.memory.search("xylograph") == []
    assert b"ylograph" not in shop.home.stored_bytes()


def test_an_empty_type_is_no_filter(shop):
    shop.run("cap", "note", "Staging is shared")

    assert "Staging is shared" in shop.run("cap", "list", "--type", "")
