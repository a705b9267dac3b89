"""Every fenced example in the manual is run, or is listed here with the reason why not.

Shell lines run in this process, a page at a time and in order, each page for a fresh copy of one
invented user. A new `backstory` line runs by itself. Any other new example fails until it has a
check or a reason.
"""

import io
import json
import os
import re
import shlex
import shutil
import sys
from contextlib import chdir, redirect_stderr, redirect_stdout
from datetime import UTC, datetime, timedelta
from fnmatch import fnmatchcase
from unittest import mock

import pytest

from backstory import Backstory
from backstory.api.demo import DemoClock
from backstory.cli.root import run
from backstory.core.settings import Settings, load_settings

import invented
from support import ROOT, SAMPLES, Home
from support.fake_model import FakeModel
from support.web_server import serving

# Those of commands.md are the examples of `--help`. Each stands alone, and has its own test.
PAGES = [ROOT / "README.md", ROOT / "SECURITY.md", *sorted(ROOT.glob("docs/*.md"))]
PAGES.remove(ROOT / "docs/commands.md")
BLOCKS = [
    (page.stem, language, text)
    for page in PAGES
    for _, language, text in re.findall(
        r"(?ms)^ *(```+|~~~+)(.*?)\n(.*?)^ *\1$", page.read_text("utf-8")
    )
]
LINES = [
    (page, re.sub(r" +# .*", "", line))
    for page, language, text in BLOCKS
    for line in text.splitlines()
    if language == "sh" and line
]

LINES_NOT_RUN = {
    "scripts/run demo": "It installs packages. The demo itself is run for the README's quotation",
    "scripts/test": "It is these tests",
    "pipx install *": "It installs packages. .ci/run installs the wheel",
    ".venv/bin/python benchmarks/*": "They take minutes, and some need other people's data",
    "python3 */bench/replay.py*": "It takes minutes, and comes with other people's data",
}
BLOCKS_NOT_RUN = {
    ("architecture", "text"): "A diagram",
    ("privacy", "text"): "A diagram",
    ("brief", "text"): "An outline. tests/context/test_brief.py has each of its parts",
    ("pi", "text"): "It is typed into pi. tests/clients/test_pi_and_omp.py types each form",
}

# What a line must print, where exit code 0 would also allow an empty answer.
PRINTS = {
    "backstory search why did login fail last week": "The session cookie had expired",
    "backstory digest --all-projects": "charged twice",
    "backstory blame src/login.py": "The session cookie had expired",
    "backstory fix \"No module named 'yaml'\"": "pip install pyyaml",
    "backstory import": "agendum",
    "backstory search '\"connection reset by peer\"' --agent codex --since 30d": "codex:upload",
    "backstory search src/billing/export.py --role edit --project .": "codex:upload",
    "backstory show codex:01a2ab9d --turn 3": "Now for the totals",
    "backstory show codex:01a2ab9d --full": "encoding='utf-8'",
    "backstory search export --kind digest": "digest:shop/",
    "backstory digest --since 7d --all-projects": "The receipt page",
    "backstory search which port does staging use --kind fact": "port 6543",
    "backstory profile --all": "You answer briefly",
    "backstory fact timeline --as-of 2023-01-01": "I live in Lyon",
    "backstory consolidate": "Reviews are wanted before lunch",
    "backstory cap list --type decision": "Run Postgres 16",
    'backstory done --verified --decision "Money is stored as integer cents"': "Export invoices",
    'backstory steps "Ship login"': "[1/3]",
    "backstory inbox --suggest": "Write the changelog",
    "backstory backtest --since 30d --examples 10": "7 prompts",
    "backstory forget --list": invented.CODEX,
    "backstory doctor --live": "answers",
    "backstory uninstall": "removed hooks",
}


def is_listed(line):
    return any(fnmatchcase(line, pattern) for pattern in LINES_NOT_RUN)


class User:
    """The invented user, with the files and the sessions that the examples speak of."""

    def __init__(self, path):
        self.home, self.folder, self.stand_ins = Home(path), path / "shop", {}
        self.memory = Backstory.open(path, cwd=self.folder, session="earlier")

    def fill(self):
        home, start = self.home, datetime.now(UTC) - timedelta(minutes=90)
        invented.fill(home.path, DemoClock(start))
        plan = "## Task 1: Design the schema\nPriority: critical\n\n"
        (self.folder / "PLAN.md").write_text(plan + block("ingest", "markdown"))
        (self.folder / "services/billing").mkdir(parents=True)
        shutil.copytree(SAMPLES / "agendum", home.path / ".agendum")
        home.git(home.path, "init", "--bare", "memory.git")

        login = home.claude("login", cwd=self.folder, start=start - timedelta(days=7))
        login.user("Login fails").edit(self.folder / "src/login.py", "age=1", "age=3600")
        todos = ("Write the changelog", "Rename the cookie")
        login.call("TodoWrite", todos=[{"content": one, "status": "pending"} for one in todos])
        login.result("ok").answer("The session cookie had expired.")
        patch = "*** Begin Patch\n*** Add File: src/billing/export.py\n+retry = 3\n*** End Patch"
        upload = home.codex("upload", cwd=self.folder, start=start)
        upload.user("The upload ends with: connection reset by peer")
        upload.call("apply_patch", "Success", input=patch).answer("It now tries again.")
        id = invented.CODEX.partition(":")[2]
        again = invented.FakeCodex(
            home.path, self.folder, id, DemoClock(start + timedelta(minutes=30))
        )
        for prompt in ("And the dates?", "Now for the totals"):
            again.write_message("user", prompt)
            again.write_message("assistant", "They are right.")
        self.memory.index(vectors=False)

    def types(self, line):
        """All that it prints. The first question is answered with yes."""
        words = []
        for word in shlex.split(line):
            word = self.stand_ins[word]() if word in self.stand_ins else word
            words.append(str(self.home.path) + word[1:] if word.startswith("~/") else word)
        assert words[0] == "backstory", f"{line}: give LINES_NOT_RUN a reason"
        if words[1] == "ui":
            with serving(self, *words[2:] or ["--port", "0"]) as ui:
                return ui.get("/board").text
        with (
            mock.patch.object(sys, "stdin", io.StringIO("y\n")),
            redirect_stdout(io.StringIO()) as output,
            redirect_stderr(output),
        ):
            code = run(words[1:])
        assert code == 0, f"{line}: {output.getvalue()}"
        return output.getvalue()


def at_home(user):
    return mock.patch.dict(os.environ, user.home.env, clear=True)


@pytest.fixture(scope="module")
def filled(tmp_path_factory):
    """The store holds absolute paths, so each copy is made in the original's place."""
    user = User(tmp_path_factory.mktemp("manual").resolve() / "home")
    with at_home(user):
        user.fill()
    return user.home.path, user.home.path.rename(user.home.path.with_name("original"))


@pytest.fixture
def user(filled):
    path, original = filled
    user = User(path)
    shutil.copytree(original, path, dirs_exist_ok=True)
    user.home.env["BROWSER"] = shlex.join([sys.executable, "-S", "-c", "", "%s"])
    # The manual's ids are made up, its port may be taken, and its remote is on another machine.
    user.stand_ins = {
        "task:k3f9": lambda: user.memory.tasks.board().tasks[0].ref[:9],
        "3f9a": lambda: user.memory.tasks.suggestions()[0].id[:4],
        "77c2": lambda: user.memory.tasks.suggestions()[1].id[:4],
        "6ee6": lambda: user.memory.conflicts()[0].id[:4],
        "7341": lambda: "0",
        "git@example.com:me/memory.git": lambda: str(path / "memory.git"),
    }
    with at_home(user), chdir(user.folder):
        yield user
    user.home.wait_for_jobs()
    shutil.rmtree(path.with_name("model"), ignore_errors=True)
    path.rename(path.with_name(f"used-{os.urandom(4).hex()}"))


def with_another_machine(user):
    other = Backstory.open(user.home.path / "laptop")
    other.facts.remember("I prefer imperial units", slug="units")
    other.sync(str(user.home.path / "memory.git"), approve=lambda _: True)


def with_a_model(user):
    model = FakeModel(user.home)
    verdict = {"pair": 1, "relation": "conflict", "current": "a", "confidence": 0.5}
    verdicts = json.dumps({"verdicts": [verdict]})
    model.does(f"print({verdicts!r} if 'verdicts' in request else request.splitlines()[-1])")
    user.memory.install()


def with_an_empty_board(user):
    (user.home.data / "memory/projects/shop/shop.org").unlink()


SETTING = {
    "README": with_an_empty_board,
    "work": with_an_empty_board,
    "sync": with_another_machine,
    "doctor": with_a_model,
}


@pytest.mark.parametrize("page", sorted({page for page, line in LINES if not is_listed(line)}))
@pytest.mark.slow
def test_the_shell_examples_run(user, page):
    if page in SETTING:
        SETTING[page](user)

    for line in (line for name, line in LINES if name == page and not is_listed(line)):
        output = user.types(line)

        assert output.strip() and PRINTS.get(line, "") in output, f"{line}: {output}"


REFERENCE = re.findall(r"(?ms)^```sh\n(.*?)^```$", (ROOT / "docs/commands.md").read_text("utf-8"))
HELP_LINES = list(dict.fromkeys(line for text in REFERENCE for line in text.splitlines()))
HELP_NOT_RUN = {
    "* --run": "It hands the terminal to an agent. tests/clients does that",
    "backstory mcp *": "It serves until stdin closes. test_mcp.py runs it",
    "* | backstory fix -": "It needs a shell. test_answers.py pipes into it",
    "backstory completion * > *": "It needs a shell. test_command_line.py loads it into each",
    "backstory demo": "It is run for the README's quotation",
}
PLAN = 'plan "Ship authentication" --step Analyze --step Implement --step Verify'
# What an example takes for granted. `k3f9` is the planned task, and `7d90` a decision.
BEFORE = {
    "add *": ["add 'Design the schema'"],
    "done *": [f"step complete k3f9 {step}" for step in ("Analyze", "Implement", "Verify")],
    "task release *": ["task start k3f9"],
    "task reopen *": ["task cancel k3f9"],
    "task unblock *": ["block k3f9 Later"],
    "task edit *": ["task edit k3f9 --depends-on 'Alert on retries'"],
    "step complete": ["step start k3f9"],
    "step complete k3f9 *": ["step complete k3f9 Analyze", "step complete k3f9 Implement"],
    "step reopen *": ["step cancel k3f9 Verify"],
    "step start k3f9 *": ["step complete k3f9 Analyze"],
    "cap restore *": ["cap archive 7d90"],
    "fact edit *": ["remember 'I live in Lyon' --slug home"],
    "fact supersede *": ["remember 'I live in Lyon' --slug lives_lyon --valid-from 2020-01-01"],
    "project delete *": ["use --clear"],
    "restore-edit *": ["index"],
    "trust*": ["project create --in-repo"],
    "sync": ["sync git@example.com:me/memory.git"],
    "restore *.zip *": ["export backup ~/backstory.zip"],
}


@pytest.mark.parametrize(
    "line", [one for one in HELP_LINES if not any(fnmatchcase(one, no) for no in HELP_NOT_RUN)]
)
@pytest.mark.slow
def test_the_examples_of_help_run(user, line):
    typed, memory = line.removeprefix("backstory "), user.memory
    if re.search("k3f9|^step", typed):
        user.types(f"backstory {PLAN}")
        id = memory.tasks.get("Ship authentication").task.id
        user.stand_ins |= {"k3f9": lambda: id[:4], "task:k3f9a2c1": lambda: f"task:{id}"}
    if "7d90" in typed:
        named = (
            memory.tasks.get("Alert").task
            if "k3f9" in typed
            else memory.captures.get("Use PostgreSQL")
        )
        user.stand_ins["7d90"] = lambda: named.id[:4]
    user.stand_ins["3f2a9c1d7e"] = lambda: memory.facts.log()[1].commit[:10]
    user.stand_ins["5be1"] = lambda: memory.lessons.list()[0].ref[7:11]
    user.stand_ins["9c1d"] = lambda: memory.facts.review()[0].id[:4]
    if re.match("doctor --live|detect", typed):
        with_a_model(user)
    if "restore-edit" in typed:
        user.home.claude(cwd=user.folder).user("Fix it").edit(
            user.folder / "src/export.py", "a", "b"
        )
    for earlier in (one for key, some in BEFORE.items() if fnmatchcase(typed, key) for one in some):
        user.types(f"backstory {earlier}")

    assert user.types(line).strip()


def test_a_line_that_fails_or_is_another_programs_would_be_noticed(user):
    for line in ("backstory show task:zzzzzz", "backstory digest --weekly", "make install"):
        with pytest.raises(AssertionError, match=line):
            user.types(line)


def test_the_lines_that_are_not_run_name_real_scripts_and_options():
    for line in (line for _, line in LINES if is_listed(line)):
        if script := re.search(r"(benchmarks|scripts)/\S+", line):
            source = (ROOT / script[0]).read_text("utf-8")
            assert all(f'"{one}"' in source for one in re.findall(r"--[\w-]+", line)), line


CHECKED = []


def checks(page, language):
    """Gives the test the page's next block in that language, as `example`."""
    texts = [text for *place, text in BLOCKS if place == [page, language]]
    CHECKED.append((page, language))
    text = texts[CHECKED.count((page, language)) - 1]
    return pytest.mark.parametrize("example", [text], ids=[page])


def block(page, language):
    return next(text for *place, text in BLOCKS if place == [page, language])


@checks("models", "toml")
def test_the_variables_for_a_model_are_valid_settings(home, example):
    home.configure(example)

    assert "ANTHROPIC_API_KEY" in home.json("config", "get", "summarizer.environment")["value"]


def test_every_other_block_has_a_check_or_a_reason_and_no_entry_is_stale():
    others = [(page, language) for page, language, _ in BLOCKS if language != "sh"]
    lines = {line for _, line in LINES}

    assert sorted(others) == sorted([*CHECKED, *BLOCKS_NOT_RUN])
    assert PRINTS.keys() <= lines and SETTING.keys() <= {page for page, _ in LINES}
    assert all(any(fnmatchcase(line, one) for line in lines) for one in LINES_NOT_RUN)
    for one in (*HELP_NOT_RUN, *(f"backstory {key}" for key in BEFORE)):
        assert any(fnmatchcase(line, one) for line in HELP_LINES), one


@checks("README", "text")
@pytest.mark.slow
def test_the_demo_recalls_what_the_readme_shows_and_leaves_nothing(home, example):
    def undated(text):
        return re.sub(r"\d{4}-\d\d-\d\d|claude-code:\S+|(?m:^ +)", "", text)

    output = home.run("demo").stdout

    assert undated(example) in undated(output)
    assert "Backstory adds nothing" in output
    assert list(home.path.iterdir()) == []


@checks("configuration", "toml")
def test_the_documented_settings_are_all_the_settings_with_their_defaults(tmp_path, example):
    (tmp_path / "config.toml").write_text(example)

    assert load_settings(tmp_path / "config.toml") == Settings()
    assert len(re.findall(r"(?m)^\w+ = ", example)) == len(Settings._fields)


@checks("privacy", "toml")
def test_the_exclusions_keep_sessions_and_calls_out(home, example):
    home.configure(example)
    home.claude("by-name", cwd="/code/client-a").turn("Hello")
    home.codex("by-remote", cwd="/code/site", remote="https://github.com/acme/site").turn("Hello")
    home.claude("by-path", cwd=home.path / "private/diary").turn("Hello")
    kept = home.claude("kept").user("Hello")
    kept.command("cat config/.env").command("cat key.pem").command("make").answer("Built.")

    home.memory.index()

    assert [one.id for one in home.memory.sessions()] == ["kept"]
    assert home.said("kept", "command") == ["make"]


@checks("agents", "json")
def test_the_transcript_of_any_other_agent_is_read(home, example):
    (folder := home.data.with_name("backstory-transcripts")).mkdir(parents=True)
    (folder / "bot.jsonl").write_text(example)

    home.memory.index()

    records = [json.loads(line) for line in example.splitlines()]
    assert [(one.role, one.text) for one in home.memory.show("my-bot:s1").messages] == [
        (one["role"], one.get("text") or one["path"]) for one in records
    ]


@checks("digest", "markdown")
def test_a_session_gives_the_entry_of_the_digest(shop, example):
    start = datetime(2026, 3, 31, 9, 12, tzinfo=UTC)
    shop.clock.now = start + timedelta(hours=2)
    agent = shop.home.claude("6e3af3aa", cwd=shop.folder, start=start, branch="fix/export")
    agent.user("The invoice export crashes on Turkish customer names")
    for name in ("src/export.py", "src/export.py", "tests/test_export.py"):
        agent.edit(shop.folder / name, "old", "new")
    agent.command("pytest -q", "3 passed").command("ruff check .", "Found 1 error.", code=1)
    agent.command("git commit -am x", "[fix/export 1a2b3c4] Write exports as UTF-8")
    agent.command("gh pr create --fill", "https://github.com/dev/shop/pull/41")
    agent.at(start.replace(hour=10, minute=40))
    agent.answer("The CSV writer used the locale's encoding. It now opens the file as utf-8-sig.")

    shop.memory.index()

    assert example in "".join(shop.layers().values())


@checks("org-files", "org")
def test_the_org_file_is_read(shop, example):
    shop.write(example)

    assert (shop.task("k3f9").progress, shop.events("k3f9")) == ("1/2", ["step-completed"])


@checks("org-files", "org")
def test_the_dates_are_read(shop, example):
    shop.write(example)
    task = shop.task("Renew")

    assert (task.waiting_until, task.deadline) == ("2026-08-17 09:00", "2026-08-31")


@checks("ingest", "markdown")
def test_the_plan_is_read(shop, example):
    task = shop.ingest(f"## Task 1: First\n{example}").tasks[1]

    assert (len(task.files), task.status, task.priority) == (2, "waiting", "high")


@checks("fact-files", "markdown")
def test_the_file_of_a_fact_is_read(shop, example):
    shop.fact_file("release", example)

    assert shop.facts.get("release").triggers == ("release", "cut a tag")


@checks("search", "python")
def test_the_python_for_search_runs(home, capsys, example):
    session = home.claude().turn("The login failed")

    exec(example, {"path": home.path})

    assert capsys.readouterr().out == f"claude-code:{session.id} The login failed\n"


@checks("work", "python")
def test_the_python_for_work_runs(home, capsys, example):
    exec(example, {"path": home.path})

    assert capsys.readouterr().out == "['Export invoices']\n"


@checks("facts", "python")
def test_the_python_for_facts_runs(home, capsys, example):
    exec(example, {"path": home.path})

    assert capsys.readouterr().out == "['fact:people/sam/time_zone']\n"
