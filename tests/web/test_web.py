"""`backstory ui` over HTTP."""

import re
import shlex
import signal
from urllib.parse import parse_qs, quote, urlsplit

import psutil
import pytest

from backstory.web.app import CHANGES, PAGES

from support import Home, Shop, eventually, posix_only, snapshot
from support.web_server import HOSTILE, hostile_shop, serving

pytestmark = posix_only
ASSETS = ("/assets/page.css", "/assets/page.js", "/assets/icon.svg")


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    """For tests that change nothing."""
    shop = hostile_shop(tmp_path_factory.mktemp("site"))
    with serving(shop) as ui:
        yield shop, ui


@pytest.fixture(scope="module")
def desk(tmp_path_factory):
    """For tests that change only what they have added."""
    shop = Shop(Home(tmp_path_factory.mktemp("desk") / "Zoë Ünal"))
    with serving(shop) as ui:
        yield shop, ui


def refs(pages, start):
    links = (link for page in pages for link in page.links(start))
    return [parse_qs(urlsplit(link).query)["ref"][0] for link in links]


# Who gets in.


@pytest.mark.slow
def test_it_listens_on_loopback_and_trades_the_token_for_a_cookie(site):
    _, ui = site
    sockets = psutil.Process(ui.process.pid).net_connections()

    assert [one.laddr for one in sockets if one.status == "LISTEN"] == [("127.0.0.1", ui.port)]
    assert (ui.welcome.status, ui.welcome.headers["Location"]) == (303, "/")
    assert ui.cookie.startswith(f"backstory-{ui.port}=")
    assert {"httponly", "samesite=strict"} <= {
        *ui.welcome.headers["Set-Cookie"].lower().split("; ")
    }
    query = urlsplit(ui.url).query
    assert ui.ask("GET", f"/board?tag=a&{query}").headers["Location"] == "/board?tag=a"
    assert ui.ask("GET", f"///other.invalid?{query}").headers["Location"] == "/other.invalid"


def test_no_route_answers_without_this_runs_token(site, desk):
    (_, ui), (_, other) = site, desk
    borrowed = f"backstory-{ui.port}={other.cookie.partition('=')[2]}"

    for path in (*PAGES, *CHANGES, *ASSETS, "/nowhere"):
        method = "POST" if path in CHANGES else "GET"
        for query, cookie in (
            ("", None),
            ("?token=", f"backstory-{ui.port}="),
            ("?token=%C3%A9", borrowed),
            (f"?{urlsplit(other.url).query}", other.cookie),
        ):
            reply = ui.ask(
                method, path + query, f"token={ui.token}", Cookie=cookie, Origin=ui.origin
            )
            assert (reply.status, reply.headers["Set-Cookie"]) == (403, None), path
            assert "backstory ui" in reply.text


def test_another_host_or_origin_is_refused_even_with_the_token(site):
    _, ui = site
    entry = ui.url.removeprefix(ui.origin)

    for host in (f"other.invalid:{ui.port}", f"127.0.0.1.invalid:{ui.port}", "127.0.0.1", ""):
        assert ui.ask("GET", entry, Cookie=ui.cookie, Host=host).status == 403
    for origin in ("http://other.invalid", "null", f"http://127.0.0.1:{ui.port + 1}"):
        assert ui.ask("GET", "/", Cookie=ui.cookie, Origin=origin).status == 403
    assert ui.ask("GET", "/", Cookie=ui.cookie, Host=f"localhost:{ui.port}").status == 200


def test_a_change_needs_a_post_from_the_page_with_its_token(site):
    shop, ui = site
    before, form = snapshot(shop.store), "title=T&text=T&ref=bad&action=pin&token="

    for path in CHANGES:
        for token, origin in (
            ("", ui.origin),
            ("x", ui.origin),
            (ui.token, None),
            (ui.token, "null"),
        ):
            assert ui.ask("POST", path, form + token, Cookie=ui.cookie, Origin=origin).status == 403
        ui.get(f"{path}?{form}{ui.token}", 404)
    assert snapshot(shop.store) == before


def test_every_answer_forbids_inline_and_outside_code(site):
    _, ui = site

    for reply in (ui.get("/"), ui.ask("GET", "/"), ui.get("/nowhere", 404), *map(ui.get, ASSETS)):
        policy = reply.headers["Content-Security-Policy"]
        assert "default-src 'none'" in policy and "frame-ancestors 'none'" in policy
        assert {one.split()[1] for one in policy.split(";")} == {"'none'", "'self'"}
        assert reply.headers["Cache-Control"] == "no-store"
    ui.get("/assets/../app.py", 404)


def test_a_guest_a_busy_port_and_an_unknown_project_are_each_refused_in_a_line(site, home):
    assert "Cannot listen on port" in home.fails("ui", "--no-open", "--port", site[1].port)
    assert "No project is named" in home.fails("ui", "--no-open", "--project", "nowhere")
    home.env["BACKSTORY_PRINCIPAL"] = "sam"
    assert "That is the owner's" in home.fails("ui", "--no-open")


def test_a_first_run_opens_the_browser_says_what_to_do_and_stops_on_ctrl_c(shop, tmp_path):
    opened = tmp_path / "opened"
    shop.home.env["BROWSER"] = shlex.join(["sh", "-c", 'echo "$1" > "$0"', str(opened), "%s"])

    with serving(shop, "--port", "0") as ui:
        entry = eventually(lambda: opened.exists() and opened.read_text().strip())
        assert [ui.ask("GET", entry.removeprefix(ui.origin)).status for _ in "12"] == [303, 403]
        for path, advice in {
            "/": "backstory setup",
            "/?q=anything": "backstory index",
            "/board": "backstory ingest",
            "/graph": "--depends-on",
            "/facts": "backstory remember",
            "/review": "backstory consolidate",
            "/digest": "backstory index",
            "/why": "backstory install",
        }.items():
            assert advice in ui.get(path).text
        ui.process.send_signal(signal.SIGINT)
        assert ui.process.wait(60) == 0


# What is shown.


def test_every_link_leads_somewhere_and_stored_text_stays_text(site):
    _, ui = site
    waiting, seen, shown = ["/", "/?q=script", "/?q=script&kind=digest", "/?q=tidy"], set(), {}
    waiting += ["/graph?finished=1"]

    while waiting:
        if (path := waiting.pop().partition("#")[0]) in seen or path.endswith("claude-code%3Anow"):
            continue  # The session that was prompted has no transcript.
        seen.add(path)
        page = ui.get(path)
        waiting += page.links()
        assert page.all("script") == [{"src": "/assets/page.js", "defer": None}], path
        assert [one["src"] for one in page.all("img")] == ["/assets/icon.svg"], path
        assert not page.all("i") and not page.all("b")
        for _, attributes in page.tags:
            assert not [name for name in attributes if name.startswith(("on", "style"))], path
            assert re.match(r"/(?!/)|#", attributes.get("href", "/")), path
        # The digest drops whole elements when it draws an entry.
        kept = (
            re.sub("<script>.*</script>", " ", HOSTILE) if path.startswith("/digest") else HOSTILE
        )
        found = re.findall(rf"([\w.]+) {re.escape(kept)}", page.text)
        shown.setdefault(urlsplit(path).path, set()).update(found)

    assert shown.keys() == PAGES.keys()
    for path, places in {
        "/": "Title Fact",
        "/session": "Prompt Answer Command Output Old New",
        "/message": "Command Output",
        "/board": "Title Dependant Reason",
        "/graph": "Title Dependant",
        "/task": "Title Notes Criterion File Step Reason Output Answer",
        "/capture": "export.py",
        "/facts": "Fact Tag",
        "/fact": "Fact Body Tag",
        "/review": "5432 6543 export.py Rival",
        "/digest": "Recalled",
        "/why": "Recalled",
    }.items():
        assert set(places.split()) <= shown[path], path


def test_odd_values_get_a_page_and_never_a_crash(site):
    shop, ui = site

    for path, names in {
        "/?": "project agent since until page",
        "/?q=invoice&": "q kind project agent role since page",
        "/session?ref=worker&": "ref turn page",
        "/message?ref=worker&": "at",
        "/board?": "project status tag priority",
        "/graph?": "around page",
        f"/task?ref={shop.task('Dependant').id}&": "ref project",
        "/capture?": "ref",
        "/facts?": "scope show tag page",
        "/fact?": "ref",
        "/digest?": "project until page",
        "/why?": "session page",
    }.items():
        for name in names.split():
            for odd in (HOSTILE, "\0../..", "0", "9" * 30, "0001-01-01", "é" * 300):
                reply = ui.ask("GET", f"{path}{name}={quote(odd)}", Cookie=ui.cookie)
                assert reply.status in (200, 400, 404), (path, name, odd, reply.text)
                assert len(reply.all("script")) == 1


def test_search_keeps_to_its_filters_and_to_what_was_typed(site):
    _, ui = site

    def found(**query):
        return set(refs([ui.get("/", **query)], "/session"))

    assert found(q="invoice tidy") == {"claude-code:earlier", "claude-code:elsewhere"}
    assert found(q="invoice tidy", project="shop") == {"claude-code:earlier"}
    assert found(q="invoice", role="command") == found(q="invoice", agent="codex") == set()
    assert found(until="2025-03-09") == {"claude-code:earlier"}
    assert found(project="shop", since="2025-03-10") == {"claude-code:worker"}
    assert set(refs([ui.get("/", q="staging", kind="fact")], "/fact?")) == {
        "fact:owner/port_5432",
        "fact:owner/port_6543",
    }
    failed = ui.get("/", 400, q="invoice", since="soon")
    assert "'soon' is not a time" in failed.text
    assert (failed.value("q"), failed.value("since")) == ("invoice", "soon")


@pytest.mark.slow
def test_a_task_shows_its_evidence_and_attempts_and_why_shows_its_grounds(site):
    shop, ui = site
    page, why = ui.get("/task", ref=shop.task("Title").ref), ui.get("/why")

    assert "pytest -q passed after the last edit" in page.text
    assert re.search(r"Failed\s*make Command", page.text)
    assert "/session?ref=claude-code%3Aworker&turn=2#turn-2" in page.links()
    assert "turkish" in re.findall("<mark>(.*?)</mark>", why.body)
    assert "Nothing was injected" in ui.get("/why", session="worker").text


def test_the_timeline_has_the_latest_first_within_a_minute_too(shop):
    (folder := shop.folder / ".remember").mkdir()
    entries = [("08:00", "Walrus"), ("08:00", "Narwhal"), ("09:00", "Seal")]
    text = "".join(f"## {time} | main\n{word} was fed.\n\n" for time, word in entries)
    (folder / "today-2025-03-10.md").write_text(text)
    shop.memory.import_from("ostinote", folder)

    with serving(shop) as ui:
        assert re.findall(r"(\w+) was fed", ui.get("/digest").text) == ["Seal", "Narwhal", "Walrus"]


@pytest.mark.slow
def test_paging_reaches_everything_once(shop):
    for number in range(65):  # Some days have more than a page, and some have one entry.
        shop.talk(f"s{number}", days=max(0, number - 40)).turn(f"Mend widget {number}")
    long = shop.talk("long")
    for number in range(100):
        long.turn(f"Question {number}.", f"Reply {number}.")
    shop.memory.index()
    plan = (
        f"## Task {n}: Job {n}\n" + f"**Depends:** Task {n // 2}\n" * (n > 1) for n in range(1, 71)
    )
    tasks = shop.ingest("".join(plan)).tasks
    for number in range(45):
        shop.fact_file(f"f{number}", f"---\ndescription: Thing {number}\n---\n")
    sessions = sorted(one.ref for one in shop.memory.sessions())

    with serving(shop) as ui:
        for path, start, wanted in (
            ("/", "/session", sessions),
            ("/digest", "/session", sessions),
            ("/?q=widget", "/session", set(sessions) - {"claude-code:long"}),
            ("/board?status=waiting", "/task", [one.ref for one in tasks[1:]]),
            ("/graph", "/task", [one.ref for one in tasks]),
            ("/facts", "/fact?", [f"fact:owner/f{number}" for number in range(45)]),
        ):
            pages = list(ui.pages(path))
            assert len(pages) > 1, path
            assert sorted(refs(pages, start)) == sorted(wanted), path
        first, second = ui.pages("/session?ref=long")
        assert re.findall(r"Reply (\d+)", first.text + second.text) == [*map(str, range(100))]
        assert ui.get("/session", ref="long", turn=90).all("section", id="turn-90")
        assert "All 69" in ui.get("/board").text
        assert tasks[69].ref in refs([ui.get("/graph", around=tasks[69].id)], "/task")
        assert "10 March 2025: 141 prompts in 42 sessions" in ui.get("/digest").text


def test_the_graph_runs_left_to_right_without_overlaps_and_survives_a_cycle(desk):
    shop, ui = desk
    needs = {"a": "", "b": "a", "c": "a", "d": "b c a", "x": "y", "y": "x", "z": "z"}
    path = shop.store / "projects/knot/knot.org"
    path.parent.mkdir(parents=True)
    path.write_text(
        "* Tasks\n"
        + "".join(
            f"** TODO {id}\n:PROPERTIES:\n:WORK_ID: {id}\n:DEPENDS_ON: {others}\n:END:\n"
            for id, others in needs.items()
        )
    )

    page = ui.get("/graph", project="knot")

    places = [(int(one["x"]), int(one["y"])) for one in page.all("svg")[1:]]
    at = dict(zip((ref[-1] for ref in refs([page], "/task")), places, strict=True))
    assert at.keys() == needs.keys() and len(page.all("path", **{"marker-end": "url(#head)"})) == 8
    assert at["a"][0] < at["b"][0] == at["c"][0] < at["d"][0]
    for x, y in places:
        assert sum(x == other[0] and abs(y - other[1]) < 72 for other in places) == 1


# Changes.


def test_a_task_is_added_and_moved_and_a_refusal_keeps_what_was_typed(desk):
    shop, ui = desk
    assert "Added “Ship it”" in ui.post("/task/add", title="Ship it", back="/board").text
    later = shop.tasks.add("Announce it", depends_on=["Ship it"])
    move = {"ref": shop.task("Ship it").ref, "project": "shop", "back": "/board"}

    refused = ui.post("/task/move", 400, **move | {"ref": later.ref}, state="DONE", reason=HOSTILE)
    assert "is waiting for" in refused.text and refused.value("reason") == HOSTILE
    assert "--force" not in refused.text
    assert "--force" in shop.refuses(shop.tasks.done, later.id)
    assert ui.post("/task/move", 400, **move, state="BLOCKED").all(
        "option", selected=None, value="BLOCKED"
    )
    for state in ("NEXT", "DONE", "BLOCKED", "TODO", "CANCELLED"):
        ui.post("/task/move", **move, state=state, reason="No key")
        assert shop.task("Ship it").state == state
    for reason in ("No key", "No time"):
        ui.post("/task/move", **move | {"back": "//other.invalid"}, state="BLOCKED", reason=reason)
        assert shop.task("Ship it").blocked_reason == reason
    gone = ui.post("/task/move", 404, **move | {"ref": "task:gone"}, state="TODO", reason=HOSTILE)
    assert HOSTILE in gone.text


def edit_form(ui, ref):
    hidden = {
        one["name"]: one["value"] for one in ui.get("/fact", ref=ref).all("input", type="hidden")
    }
    fields = {name[4:]: text for name, text in hidden.items() if name.startswith("was_")}
    return {name: text.replace("\n", "\r\n") for name, text in (hidden | fields).items()}


def test_an_edit_saves_only_what_was_changed_and_a_refusal_keeps_it(desk):
    shop, ui = desk
    shop.facts.remember("Builds run at noon", slug="builds", body="One\nTwo", tags=["ci", "old"])
    form = edit_form(ui, "builds") | {"description": "Builds run at dusk", "tags": "ci\r\nnew"}
    shop.facts.edit("builds", body="From an agent", add={"tags": ["theirs"]})

    refused = ui.post("/fact/edit", 400, **form | {"valid_to": "soon", "body": HOSTILE})
    assert "not a date" in refused.text and HOSTILE in refused.text
    assert refused.value("description") == "Builds run at dusk"
    assert refused.value("was_description") == "Builds run at noon"
    ui.post("/fact/edit", **form)
    fact = shop.facts.get("builds")
    assert (fact.description, fact.body) == ("Builds run at dusk", "From an agent")
    assert fact.tags == ("ci", "theirs", "new")


def test_a_body_that_only_repeats_the_description_does_not_outlive_it(desk):
    shop, ui = desk
    shop.fact_file("lunch", "---\ndescription: Lunch is at one\n---\n\nLunch is at one.\n")

    ui.post("/fact/edit", **edit_form(ui, "lunch") | {"description": "Lunch is at two"})

    assert shop.facts.get("lunch").details == ""


@pytest.mark.slow
def test_a_fact_is_remembered_pinned_archived_and_restored(desk):
    shop, ui = desk
    page = ui.post("/fact/add", text="Deploys need the VPN", scope="global", back="/facts")
    (fact,) = shop.facts.list(scope="global")
    assert fact.ref in refs([page], "/fact?")

    for action, wanted in {
        "pin": (True, "active"),
        "unpin": (False, "active"),
        "archive": (False, "archived"),
        "restore": (False, "active"),
    }.items():
        page = ui.post("/fact/mark", ref=fact.ref, action=action, back="/facts")
        now = shop.facts.get(fact.ref)
        assert (now.pinned, now.status) == wanted
        assert (fact.ref in refs([page], "/fact?")) == (action != "archive")
    assert (
        ui.post("/fact/add", 400, text=HOSTILE, scope="?", back="/facts").value("text") == HOSTILE
    )


def test_the_review_queue_is_settled_and_stale_items_are_confirmed_or_archived(desk):
    shop, ui = desk
    shop.commit("limits.py")
    for port in (5432, 6543):
        shop.facts.remember(f"Staging listens on port {port}", slug=f"port_{port}")
    fact = shop.facts.remember("Retries are set in limits.py", scope="project").fact
    shop.captures.add("d", "Keep timeouts in limits.py")
    shop.memory.consolidate()
    shop.commit("limits.py", "changed")
    (decision,) = {one.ref for one in shop.memory.stale()} - {fact.ref}

    ui.post("/review/settle", id=ui.get("/review").value("id"), keep="port_6543", back="/review")
    ui.post("/review/confirm", ref=fact.ref, back="/review")
    page = ui.post("/review/archive", ref=decision, back="/review")

    assert "Nothing to review" in page.text
    assert shop.facts.get("port_5432").superseded_by == "port_6543"
    assert shop.facts.get(fact.ref).is_kept and shop.captures.get(decision).archived
