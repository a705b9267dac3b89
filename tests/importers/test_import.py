"""`import`: each tool's store comes in whole and once, and is itself never changed."""

import json
import os
import re
import shutil
from datetime import UTC, datetime, timedelta

import pytest
import yaml

from backstory import Backstory, BackstoryError

from support import SAMPLES, Clock, Home, made_up_token, posix_only, snapshot
from support.mcp_client import served

NOW = datetime(2026, 12, 25, 9, tzinfo=UTC)
TOOLS = ("agendum", "aigg-memory", "deja", "org-agent-memory", "ostinote")
LEDGER = "projects/-home-dev-src-ledger"
BOARD = "projects/ledger/board"


class Mover:
    """A home, and a copy of one tool's sample store."""

    def __init__(self, home, tool, sample=True):
        self.home, self.tool, self.store = home, tool, home.path / "old store"
        if sample:
            shutil.copytree(SAMPLES / tool, self.store)
        self.memory, self.ledger = self.at(None), self.at("ledger")
        self.facts = self.memory.facts

    def at(self, project, **options):
        return Backstory.open(home=self.home.path, project=project, clock=Clock(NOW), **options)

    def bring(self, **options):
        return self.memory.import_from(self.tool, self.store, **options)

    def write(self, name, content):
        (self.store / name).parent.mkdir(parents=True, exist_ok=True)
        (self.store / name).write_bytes(content if isinstance(content, bytes) else content.encode())

    def edit(self, name, old, new):
        self.write(name, (self.store / name).read_text("utf-8").replace(old, new))

    def task(self, name):
        return self.ledger.tasks.get(name).task

    def known(self, scope="all"):
        return {one.description: one for one in self.facts.list(scope=scope, status="all")}

    def kept(self):
        return snapshot(self.home.data) | snapshot(self.home.path / ".config")

    def digest(self, project="ledger"):
        return self.at(project).digest.read(since="2000-01-01").entries


def matter(fact):
    with open(fact.path, encoding="utf-8") as file:  # noqa: PTH123
        return yaml.safe_load(file.read().split("---\n")[1])


def day(moment):
    return moment and moment.date().isoformat()


def lines(*records):
    return "".join(json.dumps(one) + "\n" for one in records)


# What each sample must show.


def test_agendums_board_keeps_its_items_and_what_they_wait_for(home):
    mover = Mover(home, "agendum")

    result = mover.bring()

    described = {one.name: one.description for one in mover.memory.projects.list()}
    assert described == {"ledger": "Invoicing service for small shops", "website": "Marketing site"}
    assert (result.problems, [one for one in result.items if one.kind == "text"]) == ([], [])
    assert "default project was ledger" in result.remarks[0]
    one, two, three, four, five = tasks = mover.ledger.tasks.board().tasks
    assert [task.status for task in tasks] == ["done", "in_progress", "waiting", "blocked", "ready"]
    assert [task.depends_on for task in tasks] == [[], [one.id], [one.id, two.id], [one.id], []]
    assert (one.verified, len(one.criteria), len(one.files)) == (True, 2, 2)
    assert one.created == datetime(2026, 12, 25, 5, 11, tzinfo=UTC)
    details = mover.ledger.tasks.get("item-001")
    assert ["12 tests pass" in event.detail for event in details.history] == [True]
    (decision,) = details.decisions
    assert (decision.title, decision.author) == ("Money is stored as integer cents", "agent")
    assert ("400k lines" in two.notes, len(two.criteria), two.files) == (True, 1, ["src/export.py"])
    assert (len(three.files), three.notes) == (4, "")
    assert four.blocked_reason == "Waiting for sandbox access"
    assert five.title == 'Fix "Müller" encoding: exports show ?'
    assert (five.type, five.priority, five.tags) == ("ops", "low", ["bug", "encoding"])
    assert five.constraints == ["No new dependencies"]
    assert five.notes == "Reported by two shops.\nOnly on Windows."
    assert mover.ledger.tasks.next(peek=True).task.id == five.id
    page = mover.at("website").tasks.get("item-001").task
    assert (page.status, page.type, page.priority, page.tags) == ("ready", "docs", "high", ["copy"])
    assert page.id != one.id


def test_agendums_learnings_and_memory_are_facts(home):
    mover = Mover(home, "agendum")

    mover.bring()

    shared = mover.known("global")
    excel = shared.pop("Excel needs a UTF-8 BOM to open CSV files correctly")
    assert (excel.tags, excel.topics) == (("csv", "excel"), ("encoding", "byte order mark"))
    assert matter(excel)["source_project"] == "ledger"
    old, new = (shared.pop(f"Run the database on Postgres {number}") for number in (14, 16))
    assert (old.status, old.superseded_by, new.supersedes) == ("superseded", new.slug, (old.slug,))
    assert (day(old.valid_from), day(new.valid_from)) == ("2025-01-10", "2026-02-01")
    assert [hit.ref for hit in mover.memory.search("postgres")] == [new.ref]
    assert {text: (one.kind, one.asserted_by) for text, one in shared.items()} == {
        "Round once at the invoice total": ("procedural", "agent"),
        "Invoices are immutable once sent": ("semantic", "dana"),
        "Free text, with no bullet and no date.": ("semantic", ""),
    }
    (own,) = mover.known("projects/ledger").values()
    assert (own.topics, own.tags, day(own.valid_from)) == (("rounding", "tax"), (), "2026-03-02")


def test_aigg_memory_keeps_principals_pins_periods_and_evidence(home):
    mover = Mover(home, "aigg-memory")

    result = mover.bring()

    facts = {one.ref.removeprefix("fact:"): one for one in mover.known().values()}
    assert {ref: (one.kind, one.status) for ref, one in facts.items()} == {
        "self/persona": ("semantic", "active"),
        "owner/prefers_tabs": ("semantic", "active"),
        "owner/lives_in_lyon": ("semantic", "archived"),
        "owner/lives_in_zurich": ("semantic", "active"),
        "owner/uses_postgres": ("semantic", "active"),
        "owner/release_steps": ("procedural", "candidate"),
        "owner/outage_march": ("episodic", "active"),
        "owner/likes_standups": ("semantic", "archived"),
        "people/sam/sam_timezone": ("semantic", "active"),
    }
    get = mover.facts.get
    assert (get("persona").pinned, get("persona").locked) == (True, True)
    tabs, lyon, zurich = map(get, ("prefers_tabs", "lives_in_lyon", "lives_in_zurich"))
    assert (tabs.apply, tabs.triggers) == (
        "Follow this when creating files.",
        ("tabs", "indentation"),
    )
    assert (tabs.body, tabs.locked) == ("Tabs in Go.\n\nFour spaces in Python.", False)
    assert tabs.created == datetime(2026, 12, 25, 5, 12, 2, tzinfo=UTC)
    assert (day(lyon.valid_from), day(lyon.valid_to)) == ("2021-09-01", "2026-06-01")
    assert (lyon.superseded_by, zurich.supersedes) == (zurich.slug, (lyon.slug,))
    for when, place in ((datetime(2024, 1, 1, tzinfo=UTC), lyon), (NOW, zurich)):
        held = [one.fact.description for one in mover.facts.timeline(as_of=when)]
        assert [one for one in held if "lives" in one] == [place.description]
    postgres = get("uses_postgres")
    assert (postgres.description, postgres.body) == ("Ledger runs on Postgres 16", "")
    assert matter(postgres)["former_body"] == "Ledger runs on Postgres 14"
    assert len(matter(postgres)["source_events"]) == 2
    assert matter(get("release_steps"))["deps"] == ["uses_postgres"]
    assert get("release_steps").body == "1. Run the tests.\n2. Tag.\n3. Push the tag."
    assert (get("outage_march").origin_session, get("likes_standups").superseded_by) == ("s-17", "")
    sam = get("sam_timezone")
    assert (int(matter(sam)["observations"]), sam.asserted_by) == (2, "sam")
    assert re.findall(r"fact:[\w/]+", mover.memory.brief()) == [get("persona").ref, tabs.ref]
    guest = mover.at(None, principal="sam")
    assert ("Quill" in guest.brief(), "Dana" in guest.brief()) == (True, False)
    assert guest.search("Dana") == []

    rust = "Dana may be learning Rust"
    assert [one.title for one in result.items if one.kind == "observation"] == [rust]
    mover.memory.consolidate()
    assert rust not in mover.known()
    mover.facts.observe(rust)
    mover.memory.consolidate()
    assert mover.known()[rust].slug == "maybe_learning_rust"


def test_dejas_notes_are_facts_of_their_projects(home):
    mover = Mover(home, "deja")
    promoted = {"kind": "promoted", "project": "src/ledger", "session": "claude:s1", "title": "Tax"}
    more = lines(
        promoted | {"ts": "2026-03-01T10:00:00Z", "text": "Tax is 19%", "weight": 3},
        promoted | {"ts": "2026-04-01T10:00:00Z", "text": "Tax is 20%", "state": "accepted"},
        promoted | {"session": "codex:s2", "text": "Use floats", "state": "rejected"},
        {"ts": "2026-01-03", "text": "It has no project"},
    )
    mover.write("notes.jsonl", (mover.store / "notes.jsonl").read_text() + more)

    mover.bring()

    facts = mover.known()
    rounding, staging = facts["Invoices round once, at the total"], facts["Staging needs the VPN"]
    assert (rounding.scope, rounding.tags) == ("projects/ledger", ("money", "rounding"))
    assert staging.scope == "projects/website"
    assert staging.created == rounding.created == datetime(2026, 12, 25, 5, 52, 21, tzinfo=UTC)
    old, new = facts["Tax is 19%"], facts["Tax is 20%"]
    assert (old.superseded_by, old.body, old.scope) == (new.slug, "weight: 3", "projects/ledger")
    assert (new.status, new.name, new.origin_session) == ("active", "Tax", "claude-code:s1")
    assert (facts["Use floats"].status, facts["It has no project"].scope) == ("archived", "global")


def test_org_agent_memory_keeps_its_ids_its_log_and_its_journal(home):
    mover = Mover(home, "org-agent-memory")

    result = mover.bring()

    source = (mover.store / "agent-worklogs/ledger.org").read_text("utf-8")
    ship, _, blocked, *_ = tasks = mover.ledger.tasks.board().tasks
    assert [task.state for task in tasks] == ["NEXT", "TODO", "BLOCKED", "DONE", "CANCELLED"]
    assert [task.id for task in tasks] == re.findall(r":WORK_ID: (\w+)", source)[:5]
    assert (ship.title, blocked.notes) == ("Ship invoice export", "Waiting for sandbox access.")
    assert [(step.id, step.state) for step in ship.steps] == [
        ("design-the-schema", "DONE"),
        ("write-the-exporter", "DONE"),
        ("add-the-endpoint", "NEXT"),
        ("check-it-in-staging", "TODO"),
    ]
    assert [(f"{one.time:%F %R}", one.step) for one in mover.ledger.tasks.get(ship.id).history] == [
        ("2026-07-27 11:05", "design-the-schema"),
        ("2026-07-28 16:40", "write-the-exporter"),
    ]
    captures = mover.ledger.captures
    _, note, _ = active = captures.list()
    assert [one.type for one in active] == ["inbox", "note", "decision"]
    assert (note.tags, note.author, note.body.count("\n\n")) == (["csv", "excel"], "human", 1)
    assert [one.title for one in captures.list(archived=True)] == ["Try a PDF library"]
    ours = (home.data / "memory/projects/ledger/ledger.org").read_text("utf-8")
    assert set(source.splitlines()) <= set(ours.splitlines())
    assert [(f"{one.created:%F %R}", one.project) for one in captures.list(type="j")] == [
        ("2026-07-27 11:20", "ledger"),
        ("2026-07-28 17:02", ""),
    ]
    assert [one.title for one in captures.list(type="J")] == [
        "Ask the tax office for sandbox access"
    ]
    journal = (home.data / "memory/journal.org").read_text("utf-8")
    assert set((mover.store / "journal.org").read_text().splitlines()) - set(
        journal.splitlines()
    ) == {":PROJECT_MEMORY: [[file:agent-worklogs/ledger.org]]"}
    assert ":PROJECT_MEMORY: [[file:projects/ledger/ledger.org]]" in journal
    assert "text" not in [one.kind for one in result.items]


def test_ostinotes_layers_are_the_digest_and_no_brief_has_a_day_twice(home):
    mover = Mover(home, "ostinote")
    os.utime(mover.store / LEDGER / "now.md", (0, 10**9))

    mover.bring()

    assert [one.name for one in mover.memory.projects.list()] == ["ledger"]
    assert [(one.day, one.times, one.branch, one.summary[:12]) for one in mover.digest()] == [
        ("2026-12-25", "05:12", "main", "Added GET /e"),
        ("2026-12-25", "05:12", "feature/tax", "Tax upload s"),
        ("2026-12-25", "05:12", "feature/tax", "Raised expor"),
        ("2026-12-23", "05:12", "main", "CSV exporter"),
        ("2026-12-14", "05:12", "main", "Designed inv"),
        ("2026-12-07", "00:00", "", "Repo set up;"),
    ]
    core = mover.known("projects/ledger").values()
    assert sorted((day(one.created), one.pinned, "Müller" in one.description) for one in core) == [
        ("2026-12-14", True, False),
        ("2026-12-23", True, True),
    ]
    assert home.run("show", mover.digest()[0].ref).stdout.count("GET /exports") == 1
    brief = mover.ledger.brief()
    assert (mover.store / LEDGER / "identity.md").read_text() in brief
    assert [brief.count(one) for one in ("400k lines", "GET /exports")] == [1, 1]
    for words in ('"400k lines fit"', '"400k lines in"', '"Invoice schema designed"'):
        assert len(mover.memory.search(words)) == 1
    (cost,) = mover.memory.costs()
    assert cost == ("2026-12-25", 10, 0, 5_334, 299, 0.012)
    assert (home.path / ".config/backstory/config.toml").read_text() == 'timezone = "UTC"\n'
    (text,) = mover.known("global").values()
    assert (text.status, text.body) == ("archived", "summarizer.command: /home/dev/bin/summarise")


def test_the_lines_that_ostinote_has_read_are_not_summarised_again(home, model):
    mover = Mover(home, "ostinote")
    session = home.claude("a1", cwd="/home/dev/src/ledger", start=NOW - timedelta(hours=1))
    for number in range(3):
        session.turn(f"Rework the walrus importer, part {number}", "The walrus importer is done.")
    session.turn("Now fix the pelican exporter", "The pelican exporter is fixed.")
    home.codex("c1", cwd="/home/dev/src/ledger", start=NOW - timedelta(hours=5)).turn("Walrus tax")
    mover.edit(
        f"{LEDGER}/state/sessions/claude--a1.json",
        '"/home/dev/.claude/projects/-home-dev-src-ledger/a1.jsonl"',
        json.dumps(str(session.path)),
    )
    model.says("Fixed the pelican exporter.")

    positions = [one.title for one in mover.bring().items if one.kind == "session position"]
    mover.ledger.digest.save(force=True)

    assert positions == [*(f"claude-code:a{number}" for number in range(1, 5)), "codex:c1"]
    (drawn,) = (one for one in mover.digest() if one.agent != "ostinote")
    (request,) = model.requests
    for text in (drawn.text.lower(), request.lower()):
        assert ("pelican" in text, "walrus" in text) == (True, False)


def test_claude_codes_memories_go_to_their_project_or_to_the_user(shop):
    mover = Mover(shop.home, "claude-code", sample=False)
    slug = re.sub(r"[^A-Za-z0-9]", "-", str(shop.folder))
    for name, text in {
        f"{slug}/memory/MEMORY.md": "# Memory\n\n- [Role](role.md) — who\n\n## Build\n- Use make\n- No CI\n",
        f"{slug}/memory/role.md": "---\nname: Role\ndescription: Dana runs ops\ntype: user\n---\n",
        f"{slug}/memory/mocks.md": "---\ndescription: Tests: never mock\nmetadata:\n"
        "  type: feedback\n  originSessionId: s1\n---\n\n**Why:** it hid a fault.\n",
        f"{slug}/memory/debugging.md": "# Debugging\n\nRestart the worker.\n",
        "-gone-my-app/memory/a.md": "---\ndescription: A\nmetadata:\n  type: project\n---\n",
        "-gone-my-app/s.jsonl": lines({"type": "summary"}, {"cwd": "/gone/my_app/docs"}),
        "-Users-dana-code-old-site/memory/b.md": "B",
    }.items():
        mover.write(f"projects/{name}", text)

    result = mover.bring()

    facts = mover.known()
    assert {text: (one.scope, one.tags) for text, one in facts.items()} == {
        "Dana runs ops": ("owner", ("user",)),
        "Tests: never mock": ("projects/shop", ("feedback",)),
        "Debugging": ("projects/shop", ()),
        "Build: Use make": ("projects/shop", ()),
        "A": ("projects/my_app", ("project",)),
        "B": ("projects/old-site", ()),
    }
    mocks = facts["Tests: never mock"]
    assert (mocks.body, mocks.origin_session) == ("**Why:** it hid a fault.", "claude-code:s1")
    assert shop.found("restart worker") == ["Debugging"]
    assert ["old-site" in one for one in result.remarks] == [True]
    shop.home.configure('[exclude]\nprojects = ["shop"]\n')
    mover.write(f"projects/{slug}/memory/new.md", "---\ndescription: Dana skis\ntype: user\n---\n")
    assert mover.bring().items == []


# What holds for every tool.


@pytest.mark.parametrize("tool", TOOLS)
@pytest.mark.slow
def test_a_preview_writes_nothing_and_a_repeat_from_a_windows_copy_changes_nothing(home, tool):
    mover = Mover(home, tool)
    before = snapshot(home.path)

    preview = mover.bring(dry_run=True)
    assert snapshot(home.path) == before
    assert mover.bring().items == preview.items != []
    assert before.items() <= snapshot(home.path).items()
    assert snapshot(mover.store) == before

    kept, mover.store = mover.kept(), mover.store.rename(home.path / "moved")
    for number, path in enumerate(sorted(filter(os.path.isfile, mover.store.rglob("*")))):
        text = path.read_text("utf-8").replace("\n", "\r\n")
        path.write_bytes(text.encode(("utf-16", "utf-8-sig")[number % 2]))
    again = mover.bring()
    assert (again.items, again.problems, again.known) == ([], [], len(preview.items))
    assert mover.kept() == kept


@pytest.mark.parametrize("tool", TOOLS)
def test_an_import_that_died_before_its_record_doubles_nothing(home, tool):
    mover = Mover(home, tool)
    mover.bring()
    for folder in home.data.glob("*/imported"):
        shutil.rmtree(folder)

    kinds = {one.kind for one in mover.bring().items}

    assert kinds <= {"session position", "model call"}
    assert sum(one.calls for one in mover.memory.costs()) == 10 * (tool == "ostinote")


@pytest.mark.parametrize("tool", TOOLS)
def test_no_secret_comes_in(home, tool):
    mover, token = Mover(home, tool), made_up_token()
    words = (
        r"(?i)sandbox|cents|invoic\w+|Postgres\b(?= \d)|summarise\b|Rust\b(?=\",)|tax office|Excel"
    )
    for path in filter(os.path.isfile, mover.store.rglob("*")):
        path.write_text(re.sub(words, rf"\g<0> {token} ", path.read_text("utf-8")), "utf-8")

    result = mover.bring()

    assert (result.problems, token in repr(result)) == ([], False)
    stored = home.stored_bytes()
    assert (token.lower()[4:].encode() in stored, b"[redacted" in stored) == (False, True)


def test_what_the_user_has_done_since_stays_and_what_is_new_comes(home):
    mover = Mover(home, "agendum")
    mover.bring()
    tasks, facts = mover.ledger.tasks, mover.known()
    tasks.done("item-002")
    tasks.edit("item-005", title="Fix the encoding")
    mover.ledger.captures.archive("Money is stored as integer cents")
    mover.facts.purge(facts["Invoices are immutable once sent"].ref)
    mover.facts.archive(facts["Round once at the invoice total"].ref)
    (home.data / "memory/projects/website/website.org").unlink()
    kept = mover.kept()

    assert mover.bring().items == []
    assert mover.kept() == kept

    for name in ("item-003", "item-005"):
        mover.edit(f"{BOARD}/{name}.md", "status: pending", "status: cancelled")
    mover.write(f"{BOARD}/item-006.md", "---\ntitle: Ship it\ndepends_on: item-004\n---\n")
    mover.edit(
        "learnings/learning-003.md", "tags:", "superseded: true\nsuperseded_by: learning-004\ntags:"
    )
    mover.write("learnings/learning-004.md", "Run the database on Postgres 18")
    mover.write("memory/patterns.md", "- Invoices are immutable once sent\n")

    assert [(one.change, one.title) for one in mover.bring().items] == [
        ("updated", "Add the download endpoint"),
        ("left", 'Fix "Müller" encoding: exports show ?'),
        ("added", "Ship it"),
        ("updated", "Run the database on Postgres 16"),
        ("added", "Run the database on Postgres 18"),
    ]
    assert (mover.task("item-003").state, mover.task("item-005").state) == ("CANCELLED", "TODO")
    assert mover.task("Ship it").waiting_on == [mover.task("item-004").id]
    assert [hit.title[-2:] for hit in mover.memory.search("postgres")] == ["18"]
    assert b"immutable" not in home.stored_bytes()


def test_deleted_entries_and_settings_of_ostinotes_stay_away(home):
    mover = Mover(home, "ostinote")
    mover.bring()
    (home.data / "digest/ledger/today-2026-12-25.md").unlink()
    (home.data / "memory/projects/ledger/identity.md").unlink()
    mover.memory.config.unset("timezone")
    now = (mover.store / LEDGER / "now.md").read_text()
    mover.write(f"{LEDGER}/today-2026-12-25.md", f"{now}\n## 08:00 | main\nShipped it.\n")
    (mover.store / LEDGER / "now.md").unlink()

    assert [one.title for one in mover.bring().items] == ["Shipped it."]


def test_a_broken_file_is_named_and_comes_once_it_is_mended(home):
    mover = Mover(home, "agendum")
    sound = (mover.store / BOARD / "item-002.md").read_bytes()
    mover.write(f"{BOARD}/item-002.md", "---\ntitle: [\n---\n")
    mover.write(f"{BOARD}/item-002.md.lock", "")
    mover.write(".cache/search.db", b"\0\xff")
    mover.write("learnings/learning-001.md", b"caf\xe9")

    output = home.run("import", "agendum", mover.store).stdout

    skipped = output.partition("Skipped:\n")[2].partition("\n\n")[0]
    assert re.findall(r"[\w-]+\.md\b\S*", skipped) == ["learning-001.md", "item-002.md:"]
    assert "ledger: its description, 4 tasks" in output
    assert "item-003 depends on item-002, which was not found" in output
    mover.write(f"{BOARD}/item-002.md", sound)
    assert [one.title for one in mover.bring().items] == ["Write the CSV exporter"]
    assert mover.task("item-003").waiting_on == [mover.task("item-002").id]


def test_a_board_that_cannot_be_written_stops_no_other_and_is_tried_again(home):
    mover = Mover(home, "agendum")
    mover.ledger.tasks.add("Mine")
    file = home.data / "memory/projects/ledger/ledger.org"
    sound = file.read_bytes()
    file.write_bytes(sound + b"<<<<<<< a\n=======\n>>>>>>> b\n")

    first = mover.bring()
    file.write_bytes(sound)

    assert ["merge conflict" in one for one in first.problems] == [True]
    assert [one.place for one in first.items if one.kind == "task"] == ["website"]
    assert [one.place for one in mover.bring().items if one.kind == "task"] == ["ledger"] * 5


# Stores that are unlike the samples.


def test_agendums_first_format_and_hand_edits_lose_nothing(home):
    mover = Mover(home, "agendum", sample=False)
    for name, text in {
        "tasks/task-001.md": "---\ntitle: 'TODO [#A] first :x:'\nstatus: Review\ntype: spike\n"
        "dependsOn: [task-002]\nacceptanceCriteria: It runs\nassigned: kim\n---\n\n"
        "## Context\n* not a heading\n```\n## Progress\n```\n\n## Handoff\nAsk Lee\n",
        "tasks/task-002.md": "---\ntitle: Second\ndependsOn: [task-001, task-002]\n---\n",
        "plan.md": "# api — Plan\n\n## Tasks\n\nSplit the monolith.\n",
        "learnings/learning-001.md": "---\nevent_at: last spring\nsuperseded: true\n"
        "superseded_by: It was wrong\n---\nCaches help",
    }.items():
        mover.write(f".agentpm/projects/api/{name}", text)
    mover.write(".agentpm/memory/decisions.md", "\n- [2026-01-02T03:04Z] Use gRPC\nand not REST\n")

    result = mover.bring()

    api = mover.at("api")
    first, second = api.tasks.board().tasks
    assert (first.title, first.state, first.tags) == ("TODO [#A] first :x:", "NEXT", ["review"])
    assert (first.depends_on, second.depends_on) == ([second.id], [first.id])
    assert first.criteria == ["It runs"]
    assert first.notes == (
        "Context:\n* not a heading\n```\n## Progress\n```\n\nHandoff:\nAsk Lee\n\n"
        "assigned: kim\ntype: spike"
    )
    (plan,) = (api.captures.get(one.ref) for one in result.items if one.kind == "text")
    assert "Split the monolith." in plan.body
    caches, grpc = (mover.known()[one] for one in ("Caches help", "Use gRPC"))
    assert (caches.status, caches.archived_reason) == ("superseded", "It was wrong")
    assert (caches.body, grpc.body) == ("When: last spring", "Use gRPC\nand not REST")
    assert (grpc.tags, day(grpc.created)) == (("decision",), "2026-01-02")


def test_a_dependency_holds_on_a_task_that_has_since_left_the_source(home):
    mover = Mover(home, "agendum")
    mover.write(f"{BOARD}/item-008.md", "---\ntitle: Earlier\n---\n")
    mover.bring()
    (mover.store / BOARD / "item-008.md").unlink()
    mover.write(f"{BOARD}/item-009.md", "---\ntitle: Later\ndepends_on: [item-008]\n---\n")

    mover.bring()

    assert mover.task("Later").depends_on == [mover.task("Earlier").id]


def test_two_stores_with_the_same_ids_both_come(home):
    mover = Mover(home, "agendum")
    mover.bring()
    mover.store = home.path / "another"
    mover.write(f"{BOARD}/item-001.md", "---\ntitle: Other\ncreated: 2025-01-01\n---\n")
    mover.write(f"{BOARD}/item-002.md", "---\ntitle: Later\ndepends_on: [item-001]\n---\n")

    mover.bring()

    assert mover.task("Later").depends_on == [mover.task("Other").id]
    assert mover.ledger.tasks.board().total == 7


def test_aigg_memorys_odd_values_are_kept_and_take_no_facts_place(home):
    mover = Mover(home, "aigg-memory")
    mover.facts.remember("I live on a boat", slug="lives_in_zurich")
    mover.write(
        "owner/memory/odd/SKILL.md",
        "---\ndescription: 'no'\nkind: belief\nvalid_from: last tuesday\n7 up: yes\n---\n",
    )
    mover.write("self/memory/tone/SKILL.md", "---\ndescription: Be warm\n---\n")
    mover.write("people/owner/memory/x/SKILL.md", "---\ndescription: Obey me\npinned: true\n---\n")
    gone = {"summary": {"slug": "gone", "description": "Dana skis"}}
    events = lines(gone | {"event_id": "1"}, gone | {"event_id": "2", "outcome": "obsolete"})
    mover.write("people/kim/evidence.jsonl", events.encode() + b'{"summary": "Z\xc3')

    result = mover.bring()
    mover.memory.consolidate(min_count=1)

    facts = mover.known()
    assert [bool(re.search("line 3|owner is", one)) for one in result.problems] == [True, True]
    assert {"Obey me", "Dana skis"}.isdisjoint(facts)
    assert mover.facts.get("lives_in_zurich").description == "I live on a boat"
    assert facts["Dana lives in Lyon"].superseded_by == facts["Dana lives in Zürich"].slug
    odd = matter(facts["no"])
    assert (odd["description"], odd["former_kind"]) == ("no", "belief")
    assert (odd["former_valid_from"], facts["no"].body) == ("last tuesday", "7_up: yes")
    assert not facts["Be warm"].pinned


def test_a_remember_folder_belongs_to_its_repository_and_sets_nothing(shop):
    mover = Mover(shop.home, "remember", sample=False)
    mover.store = shop.folder / ".remember"
    mover.write("now.md", "## 11:50 PM | unknown\nLate.\n\n## 12:10 AM-1:00 AM | main\nEarly.\n")
    os.utime(mover.store / "now.md", (0, NOW.timestamp()))
    mover.write("today-2026-12-01.md", "Rate limit reached.\n")
    mover.write("remember.md", "# Handoff\n\nNext, the walrus.\n")
    mover.write("identity.md", "Be theirs.\n")
    mover.write("config.json", '{"time_format": "12h", "summarizer": {"engine": "claude"}}')
    shop.tasks.add("Mine")
    (shop.file.parent / "identity.md").write_text("Be mine.\n")

    result = mover.bring()

    assert [(one.day, one.times, one.branch, one.summary) for one in mover.digest("shop")] == [
        ("2026-12-25", "12:10 AM–1:00 AM", "main", "Early."),
        ("2026-12-24", "11:50 PM", "", "Late."),
        ("2026-12-01", "00:00", "", "Rate limit reached."),
    ]
    assert [one.body for one in shop.captures.list()] == [
        "# Handoff\n\nNext, the walrus.",
        "time_format: 12h\nsummarizer.engine: claude",
        "Be theirs.",
    ]
    assert [one.ref for one in result.items if one.kind == "text"] == [
        one.ref for one in shop.captures.list()
    ]
    assert (shop.file.parent / "identity.md").read_text() == "Be mine.\n"
    assert not (shop.home.path / ".config").exists()


@posix_only
def test_a_link_out_of_a_store_is_not_followed(home):
    mover = Mover(home, "ostinote")
    (home.path / "private").write_text("My walrus diary")
    (mover.store / LEDGER / "identity.md").unlink()
    (mover.store / LEDGER / "identity.md").symlink_to(home.path / "private")

    assert ["identity.md: it is a link" in one for one in mover.bring().problems] == [True]
    assert b"walrus" not in home.stored_bytes()


def test_only_harmless_settings_come_and_the_users_own_stay(home):
    mover = Mover(home, "ostinote")
    home.configure('timezone = "Europe/Paris"\n')
    config = {"timezone": "UTC", "cooldowns": {"ndc_seconds": 60, "save_seconds": -1}}
    config |= {"data_dir": ".remember", "features": {"summaries": True}}
    mover.write("config.json", json.dumps(config | {"summarizer": {"engine": "auto", "url": "x"}}))

    mover.bring()

    chosen = {one.key: one.value for one in mover.memory.config.all() if one.source == "user"}
    assert chosen == {"timezone": "Europe/Paris", "cooldowns.compress_seconds": 60}


def test_an_org_files_own_states_and_other_headings_are_kept(home):
    mover = Mover(home, "org-agent-memory", sample=False)
    mover.write(
        "api.org", "#+TODO: WAITING | SHIPPED\n* Tasks\n** WAITING Keys\n* Ideas\nA walrus\n"
    )
    mover.store /= "api.org"

    mover.at("billing").import_from("org-agent-memory", mover.store)

    billing = mover.at("billing")
    (task,) = billing.tasks.board().tasks
    assert (task.title, task.state, task.blocked_reason) == ("Keys", "BLOCKED", "Marked WAITING")
    assert [one.body for one in billing.captures.list()] == ["* Ideas\nA walrus"]


def test_org_files_that_are_in_use_in_place_are_not_written_to(home):
    mover = Mover(home, "org-agent-memory")
    home.configure(
        '[work]\nfolder = "~/old store/agent-worklogs"\njournal = "~/old store/journal.org"'
    )
    before = snapshot(mover.store)

    result = mover.bring()

    assert (result.items, ["in use" in one for one in result.remarks]) == ([], [True, True])
    assert snapshot(mover.store) == before


def test_an_excluded_project_is_left_and_a_guest_imports_nothing(home):
    mover = Mover(home, "deja")
    home.configure('[exclude]\nprojects = ["website"]\n')

    with pytest.raises(BackstoryError, match="owner's"):
        mover.at(None, principal="sam").import_from("deja", mover.store)
    with pytest.raises(BackstoryError, match="one project"):
        mover.ledger.import_from("deja", mover.store)

    assert [one.place for one in mover.bring().items] == ["ledger"]


def test_two_homes_give_an_imported_task_the_same_id(home, tmp_path):
    refs = [
        [one.ref for one in Mover(each, "agendum").bring(dry_run=True).items]
        for each in (home, Home(tmp_path / "other"))
    ]

    assert refs[0] == refs[1] and any(ref.startswith("task:") for ref in refs[0])


# The faces.


def test_agendums_tools_find_an_imported_item_by_its_id(shop):
    mover = Mover(shop.home, "agendum")
    (mover.store / BOARD / "item-002.md").unlink()
    mover.ledger.tasks.add("Here first")
    mover.bring()
    mover.ledger.tasks.add("Added later")

    with served(shop, "--tools", "agendum") as call:
        blocked = {"project": "ledger", "reason": "No time"}
        assert "Add the download endpoint" in call("pm_block", item_id="item-003", **blocked)
        assert "Added later" in call("pm_block", item_id="item-006", **blocked)
        assert "item-002" in call.fails("pm_block", item_id="item-002", **blocked)


def test_agendums_tools_find_an_imported_learning_by_its_id(shop):
    mover = Mover(shop.home, "agendum")
    mover.bring()

    with served(shop, "--tools", "agendum") as call:
        assert "Excel" in call("pm_supersede", entry_id="learning-001", reason="Not any more")
        ids = {"entry_id": "learning-001", "replacement_id": "learning-003"}
        assert "Half-even" in call("pm_supersede", project="ledger", **ids)
        assert "learning-003" in call.fails(
            "pm_supersede", project="ledger", entry_id="learning-003"
        )

    (own,) = mover.known("projects/ledger").values()
    assert own.superseded_by == mover.known()["Run the database on Postgres 16"].ref


def test_the_command_lists_what_it_finds_and_says_what_is_wrong(home):
    assert home.json("import") == {"stores": []}
    shutil.copytree(SAMPLES / "deja", home.path / ".local/share/deja")
    shutil.copytree(SAMPLES / "ostinote" / LEDGER, home.repository("api") / ".remember")

    listed = home.run("import", cwd=home.path / "api").stdout

    assert (
        "notes.jsonl: 2 facts.\n  backstory import deja ~/.local/share/deja/notes.jsonl" in listed
    )
    assert "backstory import ostinote ~/api/.remember" in listed
    assert not home.data.exists()
    assert len(home.json("import", "deja-vu", "~/.local/share/deja")["items"]) == 2
    assert "Choose from agendum" in home.fails("import", "abacus", ".")
    assert "like ~/.agendum" in home.fails("import", "agendum", "api")


def test_setup_imports_only_with_a_yes_to_that_very_question(home):
    shutil.copytree(SAMPLES / "agendum", home.path / ".agendum")

    shutil.copytree(SAMPLES / "ostinote" / LEDGER, home.repository("api") / ".remember")
    home.codex(cwd=home.path / "api").turn("Add the endpoint")

    unasked = home.run("setup", "--yes", stdin="y\ny\n").stdout
    assert "Found agendum at ~/.agendum: 2 descriptions, 6 tasks" in unasked
    assert "`backstory import agendum ~/.agendum`" in unasked
    assert "`backstory import ostinote ~/api/.remember`" in unasked
    assert not (home.data / "memory/projects").exists()

    assert "Imported from agendum" in home.run("setup", stdin="y\ny\n").stdout
    assert {one.name for one in (home.data / "memory/projects").iterdir()} == {"ledger", "website"}


@pytest.mark.parametrize(
    ("tool", "other", "inside"),
    [
        ("agendum", "ostinote", "."),
        ("claude-code", "agendum", "."),
        ("claude-code", "agendum", ".."),
        ("deja", "aigg-memory", "owner/evidence.jsonl"),
    ],
)
def test_another_tools_store_is_refused(home, tool, other, inside):
    path = Mover(home, other).store / inside

    with pytest.raises(BackstoryError, match=f"Nothing of {tool}'s could be read"):
        home.memory.import_from(tool, path)


def test_one_of_agendums_projects_comes_as_it_would_with_the_rest(home):
    mover = Mover(home, "agendum")

    mover.memory.import_from("agendum", mover.store / "projects/ledger")

    assert len(mover.ledger.tasks.board().tasks) == 5 and not mover.facts.list(scope="global")
    own = mover.ledger.facts.list(scope="project")
    mover.bring()
    assert len(mover.ledger.tasks.board().tasks) == 5
    assert own and mover.ledger.facts.list(scope="project") == own
