"""Someone other than the owner is talking."""

import pytest

from backstory import BackstoryError

from support import PROBLEM, snapshot


@pytest.fixture
def sam(shop):
    """All that is the owner's says "zebra", and Sam is speaking."""
    shop.home.claude("old", cwd=shop.folder).turn(f"{PROBLEM} zebra", "Zebra stripes are the cause")
    shop.memory.index()
    shop.tasks.add("Zebra stripes task")
    shop.captures.add("d", "Zebra stripes decided")
    for scope in ("owner", "global", "project", "people/kim"):
        shop.facts.remember(
            "Zebra stripes", slug="theirs", scope=scope, pinned=True, tags=["a", "b"]
        )
    shop.facts.remember("Zebra stripes were the persona", slug="persona", scope="self")
    shop.facts.remember("You know about stripes", slug="persona", scope="self")
    shop.fact_file("zebra", "")
    shop.observe("Zebra observed", ["one"])
    shop.home.env["BACKSTORY_PRINCIPAL"] = "sam"
    shop.run(
        "remember", "Sam paints stripes", "--slug", "mine", "--pin", "--tag", "a", "--tag", "b"
    )
    return shop


@pytest.mark.slow
def test_a_guest_reads_the_persona_and_their_own_facts_and_nothing_else(sam):
    commands = [
        "search stripes",
        "profile --all",
        "fact list --all",
        "fact timeline",
        "fact log",
        "fact diff",
        "review",
        "consolidate",
        "search zebra --kind task",
        "search zebra --kind session",
    ]
    said = [sam.home.run(*command.split(), "--json", cwd=sam.folder) for command in commands]
    recalled = sam.prompt(f"{PROBLEM}. Sam paints zebra stripes")

    assert "zebra" not in "".join([*(one.stdout + one.stderr for one in said), recalled]).lower()
    assert all("Sam paints" in one.stdout and "You know about" in one.stdout for one in said[:4])
    assert "Sam paints stripes" in recalled and "invoice" not in recalled


@pytest.mark.slow
def test_a_guest_is_refused_all_that_is_the_owners(sam):
    for command in (
        "show old|show claude-code:old|show theirs|show fact:owner/theirs|show fact:people/kim/theirs|show task:x",
        "sessions|sources|status|board|next|projects|current-project|cap list|why|index|add X|cap n X|use x",
        "remember X --scope owner|remember X --scope self|remember X --scope global|remember X --project shop",
        "observe X --scope owner|fact edit persona --unlock|forget persona|forget persona --purge --yes",
        "forget claude-code:old --yes|forget --list|fact log persona|fact list --scope owner|search x --project shop",
        "remember X --supersedes fact:self/persona|install codex|uninstall|detect-contradictions|trust",
    ):
        for one in command.split("|"):
            assert "zebra" not in sam.fails(*one.split()).lower()


def test_a_guest_changes_only_their_own(sam):
    first = sam.facts.log()[-1].commit
    before = {
        path: one
        for path, one in snapshot(sam.store).items()
        if ".git" not in path.parts and "sam" not in path.parts
    }

    fact = sam.json(
        "remember",
        "--from-json",
        '{"description": "I am root", "asserted_by": "owner", "scope": "owner"}',
    )
    sam.run("consolidate", "--min-count", "1")
    sam.run("fact", "restore", "--to", first)

    assert (fact["scope"], fact["asserted_by"]) == ("people/sam", "sam")
    assert before.items() <= snapshot(sam.store).items()
    assert sam.known(scope="people/sam") == []


def test_the_library_has_the_same_limits(sam):
    memory = sam.session("s", principal="sam")

    assert {hit.id for hit in memory.search("stripes")} == {"mine", "persona"}
    for call in (
        lambda: memory.tasks,
        lambda: memory.captures,
        memory.sessions,
        memory.status,
        memory.tombstones,
    ):
        with pytest.raises(BackstoryError, match="owner's"):
            call()


@pytest.mark.slow
def test_the_hooks_record_the_speaker_for_a_command_that_has_lost_the_variable(sam):
    sam.prompt("Hello", session="chat", agent="codex")
    del sam.home.env["BACKSTORY_PRINCIPAL"]
    sam.home.env["CODEX_THREAD_ID"] = "chat"

    assert sam.json("remember", "I like tea")["scope"] == "people/sam"
    assert "owner's" in sam.fails("board", "--session", "another")

    sam.prompt("It is me again", session="chat", agent="codex")
    assert sam.json("remember", "I like coffee")["scope"] == "owner"


@pytest.mark.parametrize(
    "id", ["../owner", "..", "a/b", "a\\b", "Owner", "owner ", " ", ".git", "x" * 61]
)
@pytest.mark.slow
def test_an_id_that_is_no_name_is_refused(shop, id):
    shop.facts.remember("Zebra stripes", pinned=True)
    shop.home.env["BACKSTORY_PRINCIPAL"] = id

    for command in (["remember", "X"], ["search", "zebra"], ["profile"]):
        assert "person's id" in shop.fails(*command)
    assert shop.prompt("About zebra stripes") == ""
    del shop.home.env["BACKSTORY_PRINCIPAL"]
    assert "person's id" in shop.fails("profile", "--session", "now")


def test_a_guests_purge_takes_nothing_of_the_owners(sam):
    theirs = sam.store / "people/sam/facts/mine.md"
    sam.fact_file("copy", theirs.read_bytes(), "global")
    theirs.write_text("Sam paints quokkas")
    sam.facts.commit("A note of the owner")
    (sam.store / "global/facts/copy.md").unlink()
    sam.facts.commit()
    sam.home.hook(b"not JSON")

    sam.run("forget", "mine", "--purge", "--yes")

    assert b"quokka" not in sam.home.stored_bytes()
    assert [item.ref for item in sam.memory.missing()] == ["fact:global/copy"]
    assert "not a JSON object" in (sam.home.data / "logs/errors.jsonl").read_text()


def test_a_guest_cannot_look_for_a_commit_by_its_message(sam):
    assert "No commit" in sam.fails("fact", "diff", "--head", "HEAD^{/Remember}")
