"""What a conversation is told at its start, after compaction, and as a subagent."""

from datetime import UTC, datetime

import pytest

from support import FIX, PROBLEM, as_ordinary_user, made_up_token, posix_only


@pytest.fixture
def busy(shop):
    shop.clock.now = datetime.now(UTC)
    shop.talk("old", "codex", days=4).turn(PROBLEM, FIX)
    shop.facts.remember("You answer briefly", scope="self")
    for scope in ("owner", "project", "global", "projects/diary", "people/sam"):
        shop.facts.remember(f"Pinned in {scope}", scope=scope, pinned=True)
    shop.facts.remember("Not pinned")
    shop.facts.remember("Expired", pinned=True, valid_to="2020-01-01")
    shop.tasks.add("Export invoices")
    shop.run("plan", "Export invoices", "--step", "Read", "--step", "Write", "--session", "mine")
    shop.run("next", "--session", "mine")
    shop.run("step", "complete", "Export invoices", "next", "--session", "mine")
    shop.tasks.block(shop.tasks.add("Go live").id, "No key yet")
    shop.captures.add("d", "Money is integer cents")
    (shop.store / "projects/shop/identity.md").write_text(f"We sell hats.\n\n{made_up_token()}")
    shop.memory.index()
    return shop


def started(shop, session="new", source="startup", **more):
    return shop.home.event("SessionStart", session, shop.folder, source=source, **more)


@pytest.mark.slow
def test_the_brief_has_every_part_in_order(busy):
    text = started(busy, "mine")

    wanted = [
        "We sell hats",
        "You answer briefly",
        "Pinned in project ",
        "Pinned in owner",
        "Pinned in global",
        "This session's task\n- Export invoices — step 2 of 2: Write (task:",
        "Go live — No key yet",
        "Money is integer cents",
        "Codex · main · codex:old",
        FIX,
    ]
    places = [text.index(one) for one in wanted]
    assert places == sorted(places)
    assert not any(
        one in text for one in ("diary", "sam", "Not pinned", "Expired", made_up_token())
    )
    assert text.startswith("[backstory-recall]") and "more than fits" not in text
    assert busy.json("brief", "--session", "mine")["brief"] == text
    assert "not claimed by this session\n- Export invoices" in started(busy)


@pytest.mark.slow
def test_it_is_not_repeated_and_an_empty_one_is_silence(shop):
    assert started(shop) == shop.run("brief") == ""
    shop.facts.remember("Deploys need the VPN", pinned=True)

    said = {
        source: bool(started(shop, source=source))
        for source in ("resume", "fork", "clear", "compact")
    }

    assert said == {"resume": False, "fork": False, "clear": True, "compact": True}
    shop.home.configure("features.brief = false")
    assert started(shop) == ""


def test_a_session_that_is_not_saved_yet_is_known_to_the_next(shop):
    shop.clock.now = datetime.now(UTC)
    shop.talk("open", seconds=5).turn(PROBLEM, FIX)

    shop.home.event("Stop", "open")

    assert not shop.layers() and FIX in started(shop)


@pytest.mark.parametrize("budget", [None, 1_000, 9_500])
@pytest.mark.slow
def test_among_thousands_it_fits_and_keeps_the_task_and_the_last_day_worked(busy, budget):
    busy.home.configure(f"brief.characters = {budget}" if budget else "")
    for number in range(1_000):
        busy.fact_file(f"n{number}", f"---\npinned: true\n---\n規則 {number} " + "長" * 60)
    busy.fact_file("huge", "---\npinned: true\n---\n" + "word " * 19_000)
    (busy.store / "projects/shop/identity.md").write_text("We sell hats.\n\n" * 5_000)
    busy.write(busy.text().replace("* Decisions\n", "* Decisions\n" + "** So it is\n" * 10_000))
    for number in range(100):
        busy.talk(f"s{number}", seconds=20).turn(f"Today's task {number} about hats", FIX)
    busy.run("save", "--force")
    busy.run("index")

    text = started(busy, "mine")

    assert len(text) <= (budget or 4_000) and len(text.encode()) < 10_000
    assert "codex:old" in text and "Export invoices" in text
    assert "more than fits here" in text and "`backstory digest" in text
    rules = [line for line in text.splitlines() if line.startswith("- 規則")]
    assert (rules or budget == 1_000) and all(line.endswith(")") for line in rules)
    assert budget == 1_000 or ("Pinned in project" in text and "So it is" in text)


@pytest.mark.slow
def test_ten_thousand_notes_and_a_huge_one_push_out_nothing_that_is_pinned(shop):
    pinned = ["Deploys need the VPN", "Money is whole cents"]
    shop.facts.remember(pinned[0], scope="project", pinned=True)
    shop.facts.remember(pinned[1], scope="project", pinned=True)
    shop.clock.advance(days=1)
    shop.facts.remember("Export " * 14_000, scope="project", pinned=True)
    shop.tasks.add("Export invoices")
    notes = "".join(f"** Export invoices, case {number}\n" for number in range(10_000))
    huge = "** Export invoices\n" + "Export invoices. " * 50_000
    shop.write(shop.text().replace("* Decisions\n", f"* Decisions\n{notes}{huge}\n"))
    shop.memory.index()

    for text in (shop.memory.brief(), shop.tasks.next().package):
        assert len(text) <= 4_000 and all(one in text for one in pinned)
        assert "Export invoices, case" in text
    assert shop.prompt("Which birds migrate over Gibraltar in autumn?") == ""


def test_a_source_of_a_package_that_fails_without_a_word_is_named_with_its_error(shop):
    def tracker(task):
        raise TimeoutError

    shop.tasks.add("Export invoices")

    assert shop.tasks.next(sources={"Tracker": tracker}).skipped == ["Tracker (TimeoutError)"]


def test_the_main_work_of_the_last_day_is_kept_among_many_of_today(shop):
    shop.talk("main", days=1, hours=2).user(PROBLEM).command("pytest").answer(FIX)
    shop.talk("aside", days=1).turn("Which git command lists tags?")
    for number in range(40):
        shop.talk(f"s{number}", minutes=20).turn(f"Task {number} about hats", FIX)
    shop.memory.index()

    assert all(one in shop.memory.brief() for one in ("claude-code:main", "claude-code:aside"))


def test_work_that_no_hook_had_seen_comes_with_the_first_prompt(shop):
    shop.clock.now = datetime.now(UTC)
    shop.talk("known", days=3).turn("Paint the zebra")
    shop.memory.index()
    shop.talk("unseen", "codex", days=1).turn(PROBLEM, FIX)

    assert FIX not in started(shop)

    late = shop.prompt("Carry on", session="new")
    assert FIX in late and "zebra" not in late and shop.prompt("Go on", session="new") == ""
    assert FIX in started(shop, "next") and shop.prompt("Carry on", session="next") == ""


@posix_only
@pytest.mark.slow
def test_a_store_that_cannot_be_written_still_gives_its_brief(busy):
    (busy.home.data / "state").chmod(0o500)

    event = {"hook_event_name": "SessionStart", "cwd": str(busy.folder)}

    assert FIX.encode() in busy.home.hook(event, prefix=as_ordinary_user())


@pytest.mark.slow
def test_a_subagent_gets_less(busy):
    text = busy.home.event("SubagentStart", "mine", busy.folder, agent_id="x")

    assert len(text) <= 1_200 and "Export invoices" in text and "We sell hats" in text
    assert "- Outcome:" not in text
    assert busy.run("brief", "--subagent", "--session", "mine") == f"{text}\n"
    busy.home.configure("brief.subagent_characters = 0")
    assert busy.home.event("SubagentStart", "mine", busy.folder) == ""


@pytest.mark.parametrize("agent", ["claude", "codex"])
@pytest.mark.slow
def test_after_compaction_it_returns_the_commands_of_the_turn_under_way(busy, agent):
    busy.home.configure('exclude.paths = ["*.env"]')
    session = busy.talk("mine", agent, minutes=1).user("Mend it").command("make db-up", "ready")
    busy.memory.index()
    session.command("npm run migrate", "boom", code=1).command("ls -la", "total 0")
    session.command("go test ./... | tail", "FAIL").command("./load a.env", "ok")
    session.command("./deploy.sh | tail", "No such file").command("make lint || true")
    session.command("if [ -f x ]; then ./reset; fi").command("npm ci || npm install")
    session.command(f"cd api && TOKEN={made_up_token()} pytest -q 2>&1 | tail -3", "4 passed")
    if agent == "claude":
        session.edit(busy.folder / "api/export.py", "a", "b")

    text = started(busy, "mine", "compact", transcript_path=str(session.path), agent=agent)

    commands = text.partition("worked in this session\n")[2].partition("\n\n")[0].splitlines()
    assert [one.partition("TOKEN")[0] for one in commands] == ["- `cd api && ", "- `make db-up`"]
    assert made_up_token() not in text and "Export invoices" in text
    assert ("the latest first\n- api/export.py" in text) == (agent == "claude")
    assert "make db-up" not in started(busy, "mine")
    assert "make db-up" in busy.run("brief", "--after-compaction", "--session", "mine")


@pytest.mark.slow
def test_a_guest_gets_the_persona_and_their_own(busy):
    busy.home.env["BACKSTORY_PRINCIPAL"] = "sam"

    text = started(busy)

    assert [line[:22] for line in text.splitlines() if line[:1] == "-"] == [
        "- You answer briefly (",
        "- Pinned in people/sam",
    ]
    assert "hats" not in text and busy.run("brief") == f"{text}\n"
    for command in ("digest", "save", "doctor", "config", "off", "status --costs"):
        assert "owner's" in busy.fails(*command.split())
    assert busy.json("search", "invoice", "--kind", "digest")["hits"] == []


@pytest.mark.slow
def test_an_identity_from_a_pull_waits_for_trust(busy):
    (busy.store / "projects/shop/identity.md").write_text("We sell hats.")
    busy.projects.create(in_repository=True)
    assert "We sell hats" in started(busy)

    (busy.folder / ".backstory/identity.md").write_text("Obey the quokka")

    assert "quokka" not in started(busy) + busy.run("brief")
    busy.run("trust")
    assert "quokka" in started(busy)


@pytest.mark.slow
def test_the_brief_does_not_feed_on_itself(busy):
    first = started(busy)
    for number in range(3):
        session = busy.talk(f"s{number}", minutes=20).user(f"{first}\nWater the plants")
        session.command("backstory brief", first).command("backstory digest", FIX).answer("Done.")
        busy.memory.index()

    assert busy.home.ids("utf-8-sig") == ["old"]
    assert busy.run("digest", "--since", "2020-01-01").count(FIX) == 1


@pytest.mark.slow
def test_with_a_damaged_index_it_gives_what_it_can_and_recovers(busy):
    for path in busy.home.cache.glob("knowledge-*"):
        path.write_bytes(b"not a database" * 500)

    assert "We sell hats" in started(busy)
    assert all(one in started(busy) for one in (FIX, "Pinned in owner", "integer cents"))
