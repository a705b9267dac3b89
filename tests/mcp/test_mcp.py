"""`backstory mcp`, through the SDK's client and through a bare pipe."""

import json
import re
import shlex
from functools import partial

import anyio
import pytest
from mcp import Client, StdioServerParameters

from support import BIN, FIX, PROBLEM, QUESTION, ROOT, eventually, made_up_token
from support.mcp_client import served

PLAN = """# API
## Task 1: Design the schema
**Files:** schema.py
## Task 2: Write the endpoints
**Depends:** Task 1
"""


def ref_in(text):
    return re.search(r"(?:fact|capture):[\w/-]+", text)[0]


@pytest.mark.parametrize("tools", ["default", "agendum"])
@pytest.mark.slow
def test_agendums_example_runs_through_a_real_client(shop, tools):
    (shop.folder / "plan.md").write_text(PLAN)
    calls = {
        "default": [
            ("work", {"action": "ingest", "text": "plan.md"}),
            ("work", {"action": "next"}),
            ("work", {"action": "done", "decisions": ["Use Postgres, not SQLite"]}),
            ("work", {"action": "next"}),
        ],
        "agendum": [
            ("pm_ingest", {"plan_file": "plan.md"}),
            ("pm_next", {}),
            ("pm_done", {"item_id": "item-001", "decisions": "Use Postgres, not SQLite"}),
            ("pm_next", {}),
        ],
    }[tools]
    server = StdioServerParameters(
        command=str(BIN / "backstory"),
        args=["mcp", "--tools", tools],
        env=shop.home.env,
        cwd=shop.folder,
    )

    async def run():
        async with Client(server) as client:
            return [await client.call_tool(name, more | {"project": "api"}) for name, more in calls]

    ingested, first, done, second = (one.content[0].text for one in anyio.run(run))

    assert "2 tasks on 2 dependency levels" in ingested and "# Design the schema" in first
    assert re.search(r"Unblocked:\n.*Write the endpoints", done)
    assert "# Write the endpoints" in second and "Use Postgres, not SQLite" in second


@pytest.mark.slow
def test_a_legacy_code_page_changes_no_text_on_the_wire(shop):
    said = "Çağrı 部署 пароль"
    legacy = {"LC_ALL": "POSIX", "PYTHONCOERCECLOCALE": "0", "PYTHONIOENCODING": "cp1252"}
    server = StdioServerParameters(
        command=str(BIN / "backstory"),
        args=["mcp"],
        env=shop.home.env | legacy,
        cwd=shop.folder,
        encoding_error_handler="strict",
    )

    async def run():
        async with Client(server) as client:
            await client.call_tool("fact", {"text": said})
            return await client.call_tool("search", {"query": "部署"})

    assert said in anyio.run(run).content[0].text
    assert shop.known() == [said]


def test_the_list_is_small_and_honest(shop):
    with served(shop) as call:
        listed = call.ask("tools/list")

    tools = {one["name"]: one for one in listed["tools"]}
    assert len(json.dumps(listed)) <= 4_500 and 0 < len(call.hello["instructions"]) < 400
    read_only = [name for name, one in tools.items() if one["annotations"].get("readOnlyHint")]
    assert (len(tools), read_only) == (5, ["search", "show"])
    assert tools["work"]["inputSchema"]["properties"]["decisions"]["type"] == "array"
    skill = ROOT / "src/backstory/install/assets/backstory/SKILL.md"
    taught = re.findall(r'(\w+)\(action="(\w+)"', skill.read_text("utf-8"))
    assert taught
    for tool, action in taught:
        assert action in tools[tool]["inputSchema"]["properties"]["action"]["enum"]


def test_history_is_searched_asked_and_read_in_pages(shop):
    talk = shop.talk("one", "codex").turn(PROBLEM, FIX).user("Run it")
    talk.command("make report", "OSError: the till is locked", 1).command("till unlock")
    talk.command("make report").answer("部署" * 3_000 + "The end.")
    shop.talk("two").user("Round the prices").edit(shop.folder / "cart.py", "a", "b").answer(
        "Done."
    )
    with served(shop) as call:
        found = eventually(lambda: FIX in (text := call("search", query=QUESTION)) and text)
        pages = [call("show", ref="codex:one", page=1)]
        while "Call again" in pages[-1]:
            pages.append(call("show", ref="codex:one", page=len(pages) + 1))

        assert found.startswith("[backstory-recall]") and "codex:one --turn 1" in found
        assert "make report" not in call("show", ref="codex:one --turn 1")
        assert "".join(pages).count("部") == 3_000 and "The end." in pages[-1]
        assert "no page 99" in call.fails("show", ref="codex:one", page=99)
        assert "till unlock" in call("search", action="fix", query="OSError: the till is locked")
        assert "make report" in call("search", action="how", query="make")
        assert "Round the prices" in call("search", action="blame", query="cart.py")
        assert "Round the prices" in call("show", ref="digest")


@pytest.mark.slow
def test_work_from_plan_to_done_beside_another_process(shop):
    with served(shop) as call:
        assert "shop" in call("work", action="orient", text="Ship the login")
        call("work", action="plan", text="Ship login", steps="1. Analyse\n2. Build")
        call("work", action="add", text="Announce", depends_on="Ship login", priority="Low")
        call("work", action="next")
        call("work", action="start_step")
        assert "[1/2]" in call("work", action="complete_step", notes="Read it", verified=False)
        call("work", action="add_step", task="Ship login", text="Polish")
        call("work", action="cancel", task="Ship login", step="Polish")
        assert "Build" in call.fails("work", action="done")
        call("work", action="complete_step")
        assert "Announce" in call("work", action="done", verified="True", learnings='["Be brief"]')
        call("work", action="block", task="Announce", text="No copy yet")
        for number in range(150):
            shop.tasks.add(f"Paint wall number {number} of the long corridor")

        assert "No copy yet" in call("show", ref="status")
        assert "wall number 149" in call("show", ref="board", page=3)
        assert "Read it" in call("show", ref=shop.task("Ship login").ref)
    assert shop.task("Ship login").verified and shop.known() == ["Be brief"]


def test_a_sessions_plan_and_a_file_are_ingested_together(shop):
    shop.talk("aaaa1111", hours=1).user("Implement the following plan:\n\n# Export\n1. Add a query")
    (shop.folder / "plan.md").write_text("- [ ] Add a button")
    shop.memory.index()

    with served(shop) as call:
        call("work", action="ingest", text="aaaa1111", files=["plan.md"])

    assert set(shop.board()) == {"Add a query", "Add a button"}


def test_each_connection_or_thread_is_a_session_of_its_own(shop):
    for title in "ABCD":
        shop.tasks.add(title)
    with served(shop) as one, served(shop) as two:
        threads = [(one, None), (two, None), (one, None), (one, {"threadId": "t1"})]
        taken = [call("work", meta, action="next")[:3] for call, meta in threads]
        one("work", action="use", text="ledger")

        assert taken == ["# A", "# B", "# A", "# C"]
        assert "ledger" in one("work", action="use") and "shop" in two("work", action="use")
    assert shop.task("C").claimed_by == "t1"


def test_facts_and_captures(shop):
    with served(shop) as call:
        fact = ref_in(call("fact", text="I drink tea"))
        call("fact", action="pin", ref=fact)
        assert re.search(r"Pinned\n.*I drink tea", call("show", ref="profile"))
        fact = ref_in(
            call("fact", action="supersede", ref=fact, text="I drink coffee").split("\n")[1]
        )
        assert [one["description"] for one in shop.json("fact", "list")["facts"]] == [
            "I drink coffee"
        ]
        call("fact", action="archive", ref=fact)
        call("fact", text=f"The key is {made_up_token()}", scope="project", pin=True)
        decision = ref_in(call("capture", type="decision", text="Use SQLite", tags=["a", "b"]))
        call("fact", action="supersede", ref=decision[8:], text="Use Postgres")
        shop.write(shop.text().replace("Use Postgres", f"Use Postgres {made_up_token()}"))

        assert "Use Postgres [redacted" in call("show", ref="captures")
    assert len(shop.known()) == len(shop.known(pinned=True)) == 1
    assert made_up_token() not in repr(shop.known())


def test_the_commands_that_archiving_offers_keep_an_odd_name_whole(shop):
    shop.fact_file("tea & cake", "---\ndescription: Tea is at four\n---\n")
    ref = shop.facts.list()[0].ref
    with served(shop) as call:
        offered = re.findall(r"`backstory (.*?)`", call("fact", action="archive", ref=ref))

    assert " " in ref
    assert [*map(shlex.split, offered)] == [["fact", "restore", ref], ["forget", ref, "--purge"]]


def test_mistakes_are_errors_that_say_what_to_do_and_write_nothing(shop):
    with served(shop) as call:
        for tool, arguments, cause in [
            ("recall", {}, "Use search, show"),
            ("work", {}, "needs action"),
            ("work", {"action": "fly"}, "Choose from orient"),
            ("work", {"action": "add"}, "needs text"),
            ("work", {"action": "add", "title": "A"}, "has no 'title'"),
            ("work", {"action": "add", "text": "A", "decisions": ["B"]}, "takes no decisions"),
            ("work", {"action": "add", "text": "A", "steps": [1]}, "array of strings"),
            ("work", {"action": "done", "task": "nothing"}, "No task"),
            ("work", {"action": "ingest", "text": "gone.md"}, "gone.md"),
            ("search", {"query": "a", "limit": -1}, "at least 1"),
            ("show", {"ref": "codex:none"}, "matches"),
        ]:
            assert cause in call.fails(tool, **arguments)
        shop.run("off")
        assert "switched off" in call.fails("fact", text="I drink tea")
    assert not shop.file.exists() and shop.memory.why().failures == []


def test_a_guest_whom_a_hook_has_heard_gets_nothing_of_the_owners(shop):
    shop.run("remember", "I drink tea", "--pin")
    shop.home.env["BACKSTORY_PRINCIPAL"] = "dana"
    shop.prompt("Hello", session="t1", agent="codex")
    del shop.home.env["BACKSTORY_PRINCIPAL"]
    with served(shop) as call:
        assert "tea" in call("show", ref="profile")
        assert "tea" not in call("show", {"threadId": "t1"}, ref="profile")
        assert "owner's" in call.result("show", {"threadId": "t1"}, {"ref": "status"}, True)


def test_an_editor_that_starts_us_elsewhere_says_which_folder_is_open(shop):
    with served(shop, cwd=shop.home.path, roots=shop.folder) as call:
        assert "Added in shop" in call("work", action="add", text="A")


def test_one_call_needs_no_server(shop):
    given = json.dumps({"action": "add", "text": "A"})

    reply = json.loads(shop.run("mcp", "--call", "work", stdin=given))

    assert (reply["is_error"], list(shop.board())) == (False, ["A"])
    assert len(json.loads(shop.run("mcp", "--list", "--tools", "agendum"))["tools"]) == 14


def test_agendums_tools(shop):
    with served(shop, "--tools", "agendum") as call:
        assert "shop" in call("pm_init", name="mine")
        call("pm_project", action="create", name="api", description="The rewrite")
        assert "The rewrite" in call("pm_project", action="get", name="api")
        assert "api" in call("pm_project", action="list")
        criteria = "Tests pass, Docs say why, briefly"
        call("pm_add", project="api", title="Schema", tags="db, core", acceptance_criteria=criteria)
        call("pm_add", project="api", title="Routes", depends_on="item-001", key_files="a.py,b.py")
        call("pm_block", project="api", item_id="item-002", reason="No spec")
        assert "Schema" not in call("pm_board", project="api", status="blocked")
        call(
            "pm_done",
            project="api",
            item_id="item-001",
            patterns="Name tables in the plural",
            decisions="Use Postgres, Redis and Kafka",
        )
        assert "item-009" in call.fails("pm_done", project="api", item_id="item-009")
        assert "1 done" in call("pm_status", project="api")
        assert "- Name tables in the plural" in call("pm_memory", action="read", scope="patterns")
        learnt = call(
            "pm_learn", content="Pools need a timeout", event_at="last spring", topics="db"
        )
        assert "Pools need" in call("pm_search", query="pool timeout", source_type="learning")
        assert "Pools need" in call("pm_memory", action="search", query="pool timeout")
        call("pm_supersede", entry_id=ref_in(learnt), reason="Wrong")
        assert "Pools need" not in call("pm_search", query="pool timeout")
        assert "Nothing to do" in call("pm_consolidate")
    assert len(shop.session("me", project="api").captures.list()) == 1
    schema, routes = shop.session("me", project="api").tasks.board().tasks
    assert (schema.tags, schema.criteria) == (
        ["db", "core"],
        ["Tests pass", "Docs say why, briefly"],
    )
    assert (routes.depends_on, routes.files) == ([schema.id], ["a.py", "b.py"])


def test_what_agendums_tools_are_told_of_finished_work_is_kept(shop):
    with served(shop, "--tools", "agendum") as call:
        here = partial(call, project="shop")
        here("pm_add", title="From git", type="docs", priority="low", constraints="No new tables")
        here("pm_add", title="Told", tags="db")
        here("pm_add", title="Silent")
        shown = [here("pm_board", **one) for one in ({"type": "docs"}, {"tag": "db"})]
        shop.commit("guide.md")
        here("pm_done", item_id="item-001")
        told = {"verified": True, "verification_notes": "Ran it", "files_changed": "a.py, b.py"}
        here("pm_done", item_id="item-002", learnings="Pools leak", topics="pool", **told)
        here("pm_done", item_id="item-003", auto_extract=False)
        here("pm_learn", content="Tills round up", event_at="2025-01-07")
        call("pm_learn", content="Clocks drift", source_project="ledger")

    assert [re.findall("From git|Told|Silent", one) for one in shown] == [["From git"], ["Told"]]
    first, second, third = shop.board().values()
    assert (first.priority, first.constraints) == ("low", ["No new tables"])
    changed = [one.changed_files for one in (first, second, third)]
    assert changed == [["guide.md"], ["a.py", "b.py"], []]
    assert (first.evidence, second.evidence) == ("unverified", "claimed")
    assert second.verification == "Ran it"
    facts = {one.description: one for one in shop.facts.list()}
    pools, tills, clocks = facts["Pools leak"], facts["Tills round up"], facts["Clocks drift"]
    assert (pools.scope, pools.tags, pools.topics) == ("projects/shop", ("db",), ("pool",))
    assert (tills.scope, str(tills.valid_from.date())) == ("projects/shop", "2025-01-07")
    assert clocks.scope == "global" and "ledger" in clocks.body


def test_pm_memory_searches_the_project_that_was_last_named(shop):
    shop.captures.add("decision", "Queue the orders in Redis")
    with served(shop, "--tools", "agendum") as call:
        search = partial(call, "pm_memory", action="search", query="queue")
        assert "in Redis" in search()
        call("pm_project", action="create", name="api")
        call("pm_memory", action="append", scope="decisions", content="Queue the jobs in Kafka")
        call("pm_memory", action="append", scope="learnings", content="A queue needs a limit")

        hits = search()

    assert "in Kafka" in hits and "needs a limit" in hits and "in Redis" not in hits


@pytest.mark.slow
def test_pm_memory_archives_what_it_replaces_and_never_what_it_did_not_show(shop):
    shop.facts.remember("Hats ship on Tuesdays", scope="project", pinned=True)
    with served(shop, "--tools", "agendum") as call:
        call("pm_memory", action="append", scope="project", content="Layout:\n- the api is in web/")
        read = call("pm_memory", action="read", scope="project")
        assert "api is in web/" in read
        assert (
            call("pm_memory", action="write", scope="project", content=read)
            == "Added 0 items to project in shop."
        )
        shop.facts.archive("layout")
        for scope in ("project", "decisions", "patterns", "learnings"):
            for text in ("Keep the cart small", "Drop the old till"):
                call("pm_memory", action="append", scope=scope, content=f"{text} in {scope}")
            content = f"# Notes\n- Keep the cart small in {scope}\n- Add a bell in {scope}"
            assert "archived 1" in call("pm_memory", action="write", scope=scope, content=content)
            read = call("pm_memory", action="read", scope=scope)
            assert "cart small" in read and "a bell" in read and "old till" not in read
        for number in range(60):
            shop.captures.add("d", f"Decision {number} " + "is long " * 10)
        shown = call("pm_memory", action="read", scope="decisions").count("\n- ")
        call("pm_memory", action="write", scope="decisions", content="One")

    assert len(shop.captures.list()) == 62 - shown + 1 and shown < 60
    assert "Hats ship on Tuesdays" in shop.known() and len(shop.known(status="archived")) == 4


@pytest.mark.parametrize(
    ("tools", "start", "finish"),
    [("default", {"action": "next"}, "work"), ("agendum", {"project": "shop"}, "pm_done")],
)
def test_a_work_package_ends_with_a_call_that_finishes_the_task(shop, tools, start, finish):
    shop.tasks.add("Export invoices")
    with served(shop, "--tools", tools) as call:
        package = call("work" if tools == "default" else "pm_next", **start)
        tool, given = re.search(r"When finished: (\w+)\((.*?)\[", package).groups()
        call(tool, **dict(re.findall(r'(\w+)="(.*?)"', given)), project="shop")

    assert tool == finish and "backstory done" not in package
    assert shop.task("Export invoices").state == "DONE"


def test_what_a_tool_did_can_be_read_and_taken_back(shop):
    shop.tasks.add("Export")
    with served(shop) as call:
        fact = ref_in(call("fact", text="I drink tea", body="Green, mostly.", pin=True))
        note = ref_in(call("capture", type="note", text="Ask Finance", body="About refunds."))
        assert "Green, mostly." in call("show", ref=fact)
        assert "About refunds." in call("show", ref=note)
        call("fact", action="unpin", ref=fact)
        assert "without a reason" in call.fails("fact", action="archive", ref=note, text="Done")
        call("fact", action="archive", ref=note)

        def state_after(action, **more):
            call("work", action=action, task="Export", **more)
            return shop.task("Export").state

        states = [state_after("block", text="No schema")]
        states += map(state_after, ("unblock", "next", "release", "cancel"))

    assert states == ["BLOCKED", "TODO", "NEXT", "TODO", "CANCELLED"]
    assert shop.known() == ["I drink tea"] and not shop.known(pinned=True)
    assert not shop.captures.list()
