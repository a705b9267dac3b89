import json
import random
import shutil
import subprocess
import tarfile
import unicodedata
from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, datetime, timedelta, timezone

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from backstory import Backstory, BackstoryError

from support import BIN, FIX, PROBLEM, START, as_ordinary_user, posix_only


@pytest.mark.parametrize(
    ("text", "query", "highlight"),
    [
        ("We moved authentication to the gateway", "auth", "authentication"),
        ("We moved authentication to the gateway", "authenticat", "authentication"),
        ("The bug is in src/a.py near the top", "src/a.py", "src"),
        ("Rename parseHTTPResponse soon", "parseHTTPResponse", "parseHTTPResponse"),
        ("Rename parseHTTPResponse soon", "response", "parseHTTPResponse"),
        ("Rename parse_http_response soon", "parseHttpResponse", "http"),
        ("It lives on GitHub now", "github", "GitHub"),
        ("Set MAX_RETRY_COUNT to three", "max_retry_count", "RETRY"),
        ("The build broke on Friday", "what breaks", "broke"),
        ("A server in İstanbul", "istanbul", "İstanbul"),
        ("Meet at the café", "cafe", "café"),
        ("Meet at the cafe", "CAFÉ", "cafe"),
        (unicodedata.normalize("NFD", "Un résumé court"), "résumé", "résumé"),
        ("Забыли пароль от базы", "ПАРОЛЬ", "пароль"),
        ("Смена пароля прошла", "пароль", "пароля"),
        ("Ο κωδικός άλλαξε", "κωδικος", "κωδικός"),
        ("今天的部署失败了", "部署", "部署"),
        ("今天的部署失败了", '"部署失败"', "部署失败"),
        ("我喜欢猫", "猫", "猫"),
        ("我喜欢猫", '"猫"', "猫"),
        ("みんなでしりとりをした", "しりとり", "しりとり"),
        ("使用Kubernetes部署", "kubernetes", "Kubernetes"),
        ("데이터베이스를 옮겼다", "데이터베이스", "데이터베이스"),
        ("To be or not to be", "to be or not", "To be or not"),
        ("Use the <=> operator", "<=>", "<=>"),
        ("Use git push --force-with-lease", "--force-with-lease", "lease"),
    ],
)
@pytest.mark.slow
def test_finds(home, text, query, highlight):
    wanted = home.claude().turn(text, "Noted.")
    home.claude().turn("Something unrelated, 别的事情, ничего", "Noted.")
    home.memory.index()

    (hit,) = home.json("search", query)["hits"]

    assert hit["id"] == wanted.id
    assert highlight in [hit["snippet"][start:end] for start, end in hit["highlights"]]


def test_a_hit_has_what_the_contract_names_and_leads_to_its_turn(home):
    session = home.codex(remote="git@example.com:dev/shop.git").turn("hello").turn(PROBLEM, FIX)
    home.run("index")

    (hit,) = json.loads(home.run("--json", "search", "turkish", "invoice").stdout)["hits"]

    assert hit | {"highlights": None, "score": None} == {
        "ref": f"codex:{session.id}",
        "kind": "session",
        "id": session.id,
        "agent": "codex",
        "project": "shop",
        "time": "2025-03-10T09:00:07+00:00",
        "title": PROBLEM,
        "snippet": PROBLEM,
        "conclusion": FIX,
        "role": "user",
        "turn": 2,
        "highlights": None,
        "score": None,
        "superseded_by": "",
        "stale": "",
        "session_title": PROBLEM,
        "origin": "typed",
        "spellings": {},
        "is_conclusion_reason": False,
        "overruled": None,
        "overrules": "",
    }
    assert f"{hit['ref']} --turn 2" in home.run("search", "turkish").stdout
    shown = home.json("show", hit["ref"], "--turn", 2)["messages"]
    assert [(one["role"], one["text"]) for one in shown] == [("user", PROBLEM), ("assistant", FIX)]


def test_a_quoted_phrase_must_occur_as_written(home):
    exact = home.claude().turn("We saw Connection  reset\nby peer twice")
    for near in (
        "connections resetting by peers",
        "reset connection by peer",
        "connection reset to peer",
    ):
        home.claude().turn(near)
    both = home.claude().turn("connection reset by peer").command("ping", "host is down")
    home.memory.index()

    assert set(home.ids('"connection reset by peer"')) == {exact.id, both.id}
    assert home.ids('twice "reset by peer"')[0] == exact.id
    assert home.ids('"reset by peer" “host is down”') == [both.id]
    assert home.ids('"peer by reset" connection') == home.ids('"onnection reset"') == []


def test_commands_output_and_edits_are_searched(home):
    session = home.claude().user("Go on")
    log = "fine\n" * 300 + "ERROR: the flux capacitor melted\n" + "fine\n" * 300
    session.command("kubectl rollout restart", log).edit("/code/shop/billing.py", "a", "zebra = 1")
    session.call("Read", file_path="/code/shop/notes.md").result("contents that were merely read")
    home.memory.index()

    roles = {
        word: [hit.role for hit in home.memory.search(word)]
        for word in ("kubectl", "capacitor", "zebra", "billing.py", "notes.md", "merely")
    }

    assert list(roles.values()) == [["command"], ["command"], ["edit"], ["edit"], ["read"], []]
    assert home.memory.search("billing")[0].snippet == "billing.py"


def test_every_name_that_an_edit_touched_is_found(home):
    filler = "pass\n" * 400
    session = (
        home.claude()
        .user("Go")
        .edit("/a.py", "def oldTariff():", f"{filler}new_levy = 1\n{filler}")
    )
    home.memory.index()

    assert home.ids("new_levy") == home.ids('"oldTariff"') == [session.id]
    assert "removed: def oldTariff" in home.memory.search("oldTariff")[0].snippet


def test_searches_during_a_rebuild_wait_for_it(home):
    for number in range(30):
        home.claude().turn(f"{PROBLEM} {number}", FIX)
    home.memory.index()
    shutil.rmtree(home.cache)

    with ThreadPoolExecutor(6) as pool:
        counts = pool.map(lambda _: len(home.json("search", "invoice")["hits"]), range(6))

    assert list(counts) == [10] * 6


def test_only_a_question_about_a_time_lists_its_sessions(home):
    now = datetime(2025, 6, 20, 15, tzinfo=UTC)
    home.claude("old").turn("Sessions stopped working")
    home.claude("new", start=now - timedelta(hours=2)).turn("Something else")
    home.memory.index()

    for question in ("what did I do today", "what did we work on this week", "this month"):
        assert home.ids(question, now=now) == ["new"]
    assert home.ids("sessions not working today", now=now) == ["old"]


def test_filters(home):
    old = home.claude(cwd="/code/shop").turn("What about the otter?", "No idea.")
    new = home.codex(cwd="/code/blog", start=START + timedelta(days=9)).turn(
        "Go on", "An otter did it."
    )
    ran = (
        home.claude(cwd="/code/blog", start=START + timedelta(days=5))
        .user("Go")
        .command("feed otter")
    )
    home.run("index")

    def found(*options):
        return {hit["id"] for hit in home.json("search", "otter", *options)["hits"]}

    assert found() == found("--kind", "session") == {old.id, new.id, ran.id}
    assert found("--agent", "claude") == {old.id, ran.id}
    assert found("--project", "SHOP") == {old.id}
    assert found("--role", "user") == {old.id}
    assert found("--role", "assistant") == {new.id}
    assert found("--role", "tool") == {ran.id}
    assert found("--since", "2025-03-15") == {new.id, ran.id}
    assert found("--until", "2025-03-15", "--since", "2025-03-11") == {ran.id}
    assert found("--since", "1d") == found("--kind", "fact") == set()
    assert len(found("--limit", 2)) == 2
    listed = home.json("--project", "blog", "sessions")["sessions"]
    assert [session["id"] for session in listed] == [new.id, ran.id]
    assert home.json("sessions", "--agent", "codex", "--until", "2025-03-15")["sessions"] == []


def test_one_busy_session_does_not_crowd_out_the_rest(home):
    busy = home.claude()
    for _ in range(150):
        busy.turn("lemur lemur", "lemur")
    quiet = [home.claude().turn(f"One lemur among many other words, number {n}") for n in range(5)]
    home.memory.index()

    ids = home.ids("lemur")

    assert ids[0] == busy.id
    assert sorted(ids[1:]) == sorted(session.id for session in quiet)


def test_the_current_project_wins_among_equals_but_not_against_a_better_match(home):
    here = home.repository("here")
    mine = home.claude(cwd=here).turn("Rotate the signing certificate")
    for number in range(120):
        home.claude(cwd="/code/other", start=START + timedelta(days=number)).turn(
            "Rotate the signing certificate"
        )
    better = home.claude(cwd="/code/other").turn("Rotate the expired Kafka signing certificate")
    home.run("index")

    assert home.json("search", "rotate signing certificate", cwd=here)["hits"][0]["id"] == mine.id
    assert home.json("search", "expired kafka certificate", cwd=here)["hits"][0]["id"] == better.id


@pytest.mark.parametrize(
    ("words", "day"),
    [
        ("yesterday", "2025-06-19"),
        ("earlier today", "2025-06-20"),
        ("last Tuesday", "2025-06-17"),
        ("three weeks ago", "2025-05-30"),
        ("in March", "2025-03-10"),
        ("on 10 March 2025", "2025-03-10"),
        ("in 2024", "2024-11-02"),
        ("on 2024-11-02", "2024-11-02"),
    ],
)
@pytest.mark.slow
def test_a_named_time_picks_its_session(home, words, day):
    for other in (
        "2024-11-02",
        "2025-03-10",
        "2025-05-30",
        "2025-06-17",
        "2025-06-19",
        "2025-06-20",
    ):
        home.claude(other, start=datetime.fromisoformat(f"{other}T12:00Z")).turn("The login failed")
    home.memory.index()
    now = datetime(2025, 6, 20, 15, tzinfo=UTC)

    assert home.ids(f"why did login fail {words}", now=now)[0] == day
    assert home.ids(f"what did we work on {words}?", now=now) == [day]


def test_yesterday_is_the_askers_yesterday(home):
    home.claude("late", start=datetime(2025, 6, 19, 23, tzinfo=UTC)).turn("The login failed")
    home.memory.index()
    now = datetime(2025, 6, 20, 12, tzinfo=UTC)

    assert home.ids("yesterday", now=now) == ["late"]
    assert home.ids("yesterday", now=now.astimezone(timezone(timedelta(hours=9)))) == []


_SYNTAX = [
    *"\"'()[]{}*?~^:\\/+-!<>=&|%\x00\ud800“ ",
    "AND",
    "NOT",
    "say:",
    "部",
    "ß",
    "ำ",
    "invoice",
    "31 February",
    "9" * 30 + " days ago",
]


@settings(
    derandomize=True,
    database=None,
    max_examples=300,
    deadline=None,
    suppress_health_check=list(HealthCheck),
)
@given(st.one_of(st.text(), st.lists(st.sampled_from(_SYNTAX)).map("".join)))
@pytest.mark.slow
def test_no_query_is_an_error(home, query):
    if not home.data.exists():
        home.claude().turn(f"{PROBLEM} 部署 (x)", FIX)
        home.run("add", f"{PROBLEM} 部署 (x)")
        home.run("remember", f"{PROBLEM} 部署 (x)")
        home.memory.index()

    for hit in home.memory.search(query):
        assert all(0 <= start < end <= len(hit.snippet) for start, end in hit.highlights)


def test_a_very_long_query_is_searched_by_its_rare_words(home):
    wanted = home.claude().turn(PROBLEM, FIX)
    home.memory.index()
    filler = " ".join(random.Random(1).randbytes(4000).hex(" ", 4).split())

    assert home.ids(f"{filler} Turkish invoice {filler}") == [wanted.id]


def test_bad_input_names_its_cause(home):
    assert "Run `backstory index`" in home.run("search", "anything").stdout
    assert not home.data.exists()
    home.claude("abc-1").turn("one")
    home.claude("abc-2").turn("two")
    home.run("index")

    assert "The agents are claude-code, codex" in home.fails("search", "x", "--agent", "clod")
    assert "The projects are shop" in home.fails("search", "x", "--project", "shoe")
    assert "claude-code:abc-1, claude-code:abc-2" in home.fails("show", "abc")
    assert "No session matches" in home.fails("show", "%")
    assert "Its last is 1" in home.fails("show", "abc-1", "--turn", 5)
    assert "is not a time" in home.run("search", "x", "--since", "soon", code=2).stderr
    assert "--limit" in home.run("search", "x", "--limt", "3", code=2).stderr
    with pytest.raises(BackstoryError, match="Unknown role"):
        home.memory.search("x", role="robot")


def test_show_reads_as_the_conversation_did(home):
    session = home.claude().user("Fix it").answer("Looking.", stop="tool_use")
    session.command("pytest", "1 \x1b[31mfailed\x1b[0m\x07", code=1).edit(
        "/code/shop/a.py", "old", "new"
    )
    session.answer("Fixed.")
    home.run("index")

    assert home.run("show", session.id[:8], "--full").stdout.splitlines()[3:] == [
        "── turn 1 · 2025-03-10 09:00 ──",
        "you: Fix it",
        "agent: Looking.",
        "  $ pytest  [exit 1]",
        "      1 failed",
        "  edit a.py",
        "      - old",
        "      + new",
        "agent: Fixed.",
    ]


def test_the_library_reads_no_environment(home, monkeypatch, tmp_path):
    session = home.claude().turn(PROBLEM)
    monkeypatch.setenv("BACKSTORY_HOME", str(tmp_path / "elsewhere"))

    with Backstory.open(home=home.path) as memory:
        memory.index()
        ids = [
            hit.id
            for hit in memory.search("why did the export crash last week", limit=5, now=START)
        ]

    assert ids == [session.id]
    assert not (tmp_path / "elsewhere").exists()


@posix_only
def test_a_read_only_store_can_be_searched(home):
    session = home.claude().turn(PROBLEM)
    home.run("index")
    subprocess.run(["chmod", "-R", "a-w", home.data, home.cache], check=True)

    hits = home.json("search", "invoice", prefix=as_ordinary_user())["hits"]

    assert [hit["id"] for hit in hits] == [session.id]
    assert "Permission denied" in home.fails("index", prefix=as_ordinary_user())


@posix_only
def test_matches_are_coloured_on_a_terminal_only(home):
    home.claude().turn(PROBLEM)
    home.run("index")

    def on_terminal(**variables):
        script = "import pty, sys; pty.spawn(sys.argv[1:])"
        command = [BIN / "python", "-c", script, BIN / "backstory", "search", "invoice"]
        return subprocess.run(
            command, env=home.env | variables, input=b"", capture_output=True
        ).stdout

    assert b"\x1b[1minvoice\x1b[0m" in on_terminal()
    assert b"\x1b" not in on_terminal(NO_COLOR="1")
    assert "\x1b" not in home.run("search", "invoice").stdout


@pytest.mark.slow
def test_real_sessions_are_all_indexed_and_found(home, shared_data):
    folder = shared_data / "datasets/real-sessions"
    with tarfile.open(folder / "home.tar.xz") as archive:
        archive.extractall(home.path, filter="data")
    queries = json.loads((folder / "queries.json").read_bytes())

    report = home.json("index")

    assert (report["sessions"], report["problems"]) == (73, [])
    first = sum(
        bool(set(home.ids(one["query"], limit=1)) & set(one["sessions"])) for one in queries
    )
    assert first / len(queries) >= 0.90
