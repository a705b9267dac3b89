"""blame, fix, how, resume, handoff, restore-edit and stats."""

import shlex
import shutil
from datetime import timedelta

import pytest

from backstory import BackstoryError

from support import START, as_ordinary_user, made_up_token, posix_only

REMOTE = "https://example.com/dev/shop.git"
NO_YAML = """Traceback (most recent call last):
  File "{}/export.py", line {}, in <module>
ModuleNotFoundError: No module named 'yaml'"""


def answers(shop):
    shop.home.memory.index()
    return shop.memory.answers


# blame


def test_blame_tells_what_was_asked_and_concluded_and_the_commit(shop):
    one = shop.talk("one", days=3).turn("What does the exporter do?", "It writes CSV.")
    one.user("Make the export keep Turkish letters").answer(
        "Switching the writer to an explicit encoding, with a byte order mark.", "tool_use"
    )
    one.edit(shop.folder / "src/export.py", "open(p)", "open(p, encoding='utf-8-sig')")
    one.command("git commit -am 'Export as UTF-8'", "[main 1a2b3c4] Export as UTF-8")
    one.answer("The export now writes UTF-8.")
    one.user("Now the logo").edit(shop.folder / "logo.svg", "a", "b")
    one.command("git commit -am 'Redraw'", "[main 9f9f9f9] Redraw").answer("Redrawn.")
    shop.talk("two", "codex", days=1).turn("Is src/export.py thread safe?", "Nothing is shared.")
    shop.talk("other").user("Tidy").edit(shop.folder / "docs/export.py", "a", "b").answer("Tidied.")

    changed, discussed = answers(shop).blame("src/export.py").sessions

    assert (changed.ref, changed.turn, changed.edits) == ("claude-code:one", 2, 1)
    assert changed.asked == "Make the export keep Turkish letters"
    assert changed.aim.startswith("Switching the writer")
    assert changed.concluded == "The export now writes UTF-8."
    assert [commit.id for commit in changed.commits] == ["1a2b3c4"]
    assert (discussed.ref, discussed.edits) == ("codex:two", 0)
    assert "Export as UTF-8 (1a2b3c4)" in shop.run("blame", "src/export.py:12")
    assert shop.json("blame", "src", "--limit", "1")["sessions"][0]["paths"] == ["src/export.py"]


def test_blame_looks_across_worktrees_and_clones_but_not_other_projects(home):
    first, clone = (home.repository(name, REMOTE) for name in ("shop", "second/copy"))
    home.git(first, "worktree", "add", tree := home.path / "tree")
    stranger = home.repository("blog", "https://example.com/dev/blog.git")
    edited = {
        "clone": (clone, clone),
        "tree": (tree, tree),
        "inner": (first, first / ".claude/worktrees/fix"),
        "beside": (first, home.path / "shop-review"),
        "from-afar": (stranger, first),
        "stranger": (stranger, stranger),
    }
    for id, (cwd, top) in edited.items():
        home.claude(id, cwd=cwd).user("Round").edit(top / "src/cart.py", "a", "b").answer("Done.")
    home.run("index")
    (first / "src").mkdir()

    for given, cwd in (("src/cart.py", first), ("cart.py", first / "src"), ("src/cart.py", tree)):
        found = home.json("blame", given, cwd=cwd)["sessions"]
        assert {one["ref"].partition(":")[2] for one in found} == edited.keys() - {"stranger"}


def test_a_refused_edit_changed_nothing(shop):
    talk = shop.talk("one").user("Round it")
    talk.call("Edit", file_path=str(shop.folder / "cart.py"), old_string="a", new_string="b")
    talk.result("The user doesn't want to proceed", failed=True).answer("Stopped.")

    assert answers(shop).blame("cart.py").sessions == []
    assert "no replaced text" in shop.home.fails("restore-edit", "cart.py", cwd=shop.folder)


# fix


def test_a_fix_is_found_despite_other_paths_lines_and_ids(shop):
    talk = shop.talk("one", "codex").user("Export it")
    talk.command("python export.py", NO_YAML.format("/code/shop", 3), code=1)
    talk.command("ls", "export.py").command("pip install pyyaml", "Successfully installed")
    talk.command("python export.py", "3 rows")
    talk.command("deploy", "Error: lock /tmp/a81f/run-4411.pid is held by 9c1d2e3f4a", code=1)
    talk.command("deploy --steal-lock").answer("Done.")
    found = answers(shop)

    (install,) = found.fix(NO_YAML.format("C:\\elsewhere", 71))
    (option,) = found.fix("Error: lock /var/x/run-7.pid is held by 00ff11aa22")

    assert (install.commands, install.passed) == (["pip install pyyaml"], "python export.py")
    assert (option.commands, option.passed) == ([], "deploy --steal-lock")
    assert "Ran: pip install pyyaml" in shop.run("fix", "-", stdin=NO_YAML.format("/x", 1))
    assert shop.run("fix", "No module named 'toml'") == "No fix is known.\n"


@pytest.mark.parametrize("folder", ["api", "'a;b'", "'$(x) y'", '"$HOME/my api"', r"my\ api"])
def test_a_fix_that_is_another_folder_names_it_as_it_was_typed(shop, folder):
    talk = shop.talk("one").user("Export it")
    talk.command("python export.py", NO_YAML.format("/code/shop", 3), code=1)
    talk.command(passed := f"cd {folder} && python export.py", "3 rows").answer("Done.")

    assert [one.passed for one in answers(shop).fix(NO_YAML.format("/x", 1))] == [passed]


OUTCOMES = [
    ("pytest -q", "E   ValueError: bad price\n1 failed in 0.1s", "4 passed in 0.1s"),
    ("mypy .", "a.py:3: error: bad price\nFound 1 error in 1 file", "Success: no issues found"),
    ("npx jest", "FAIL a.test.js\n  TypeError: bad price", "Tests:       4 passed, 4 total"),
    ("npm run build", "a.ts(3,1): error TS2304: bad price", "✓ built in 2s"),
    ("go test ./...", "--- FAIL: TestA\n    a_test.go:9: bad price\nFAIL", "ok  \tshop\t0.1s"),
    ("go vet ./...", "./a.go:3:1: bad price", ""),
    ("cargo test", "error[E0425]: bad price\nerror: could not compile", "test result: ok. 4"),
    ("mvn test", "[ERROR] A.java:[3,1] bad price\n[INFO] BUILD FAILURE", "[INFO] BUILD SUCCESS"),
    ("./gradlew build", "A.java:3: error: bad price\nBUILD FAILED in 1s", "BUILD SUCCESSFUL"),
    ("gcc a.c", "a.c:3:1: error: bad price", ""),
]


@pytest.mark.parametrize(("command", "failure", "success"), OUTCOMES)
@pytest.mark.slow
def test_behind_a_pipe_the_output_tells_how_it_ended(shop, command, failure, success):
    piped, talk = f"{command} 2>&1 | tail -20", shop.talk("one").user("Mend it")
    talk.command(piped, failure).edit(shop.folder / "a.txt", "wrong", "right")
    talk.command(piped, success).answer("Mended.")

    (fix,), (usage,) = answers(shop).fix(failure), shop.memory.answers.how(command)

    assert [(one.path, one.old, one.new) for one in fix.edits] == [("a.txt", "wrong", "right")]
    assert (usage.command, usage.passed, usage.failed) == (command, 1, 1)


@pytest.mark.parametrize(
    "after",
    [
        [("pytest", "4 passed")],  # It went by itself.
        [("make data", "")],  # It was never run again.
        [("make data", ""), ("pytest -k other", "1 passed")],
        [("make data", ""), ("pytest | head -1", "collecting")],
        [("make data", ""), ("pytest | tail", "E   OSError: the price list is locked\n1 failed")],
        [*((f"touch {n}", "") for n in range(25)), ("pytest", "4 passed")],
    ],
)
def test_fix_says_nothing_unless_the_error_was_seen_to_go(shop, after):
    talk = shop.talk("one").user("Test it")
    talk.command("pytest", "E   OSError: the price list is locked\n1 failed", code=1)
    for command, output in after:
        talk.command(command, output)
    talk.answer("Stopping.")

    assert answers(shop).fix("OSError: the price list is locked") == []


# The command, its error, the same from elsewhere, and another that shares a line with it.
ERRORS = [
    ("pytest", "t.py:9: in <module>\nE   ModuleNotFoundError: No module named 'yaml'\n1 error", ("t.py:9", "u.py:2"), ("yaml", "boto3")),
    ("make", "a.c:(.text+0x1): undefined reference to `PQexec'\ncollect2: error: ld returned 1 exit status", ("0x1", "0x9f"), ("PQexec", "sqrt")),
    ("npm start", "npm error code ENOENT\nnpm error enoent Could not read package.json", ("", ""), ("Could not read package.json", "spawn git ENOENT")),
    ("npx jest", "FAIL a.js\n  ● Test suite failed to run\n    Cannot find module '@babel/core'", ("a.js", "b.js"), ("@babel", "@acme")),
    ("node a.js", "AxiosError: Request failed with status code 500\n  at run (/a/b.js:1:2)", ("/a/", "/c/"), ("500", "401")),
    ("git push", "fatal: could not read Username for 'https://github.com': No such device\n", ("", ""), ("github.com", "gitlab.com")),
    ("git push", "To host:a.git\n ! [rejected] main -> main (fetch first)\nerror: failed to push some refs", ("a.git", "b.git"), ("fetch first", "stale info")),
    ("docker ps -a", "Cannot connect to the Docker daemon at unix:///var/run/docker.sock. Is it running?", ("/var/run", "/Users/Ann Lee/.docker"), ("Docker daemon", "agent")),
    ("ruff check", "F401 [*] `os` imported but unused\n --> a.py:1:8\nFound 1 error.", ("a.py:1", "b.py:7"), ("F401 [*] `os` imported but unused", "E501 Line too long")),
    ("eslint .", "/a/b.js\n  1:7  error  'x' is never used  no-unused-vars\n✖ 1 problem (1 error, 0 warnings)", ("1:7", "22:3"), ("is never used", "is not defined")),
    ("./run", "Error: the job did not finish\nreason: cannot open the price list", ("", ""), ("open the price list", "reach the queue")),
]  # fmt: skip


@pytest.mark.parametrize(("command", "error", "elsewhere", "another"), ERRORS)
@pytest.mark.slow
def test_the_same_error_is_found_and_one_that_shares_a_line_is_not(
    shop, command, error, elsewhere, another
):
    talk = shop.talk("one").user("Go").command(command, error, 1)
    talk.command("mend it").command(command).answer("Done.")

    assert [one.commands for one in answers(shop).fix(error.replace(*elsewhere))] == [["mend it"]]
    assert shop.memory.answers.fix(error.replace(*another)) == []


def test_behind_tail_an_error_that_is_no_longer_printed_has_gone(shop):
    talk, command = shop.talk("one").user("Go"), "npm install 2>&1 | tail -5"
    talk.command(command, "npm error code ERESOLVE\nnpm error unable to resolve dependency tree")
    talk.command("npm config set legacy-peer-deps true").command(command, "added 9 packages")
    talk.command("git merge vendor", "fatal: refusing to merge unrelated histories", 128)
    talk.command("git merge --no-ff feature").answer("Done.")

    assert len(answers(shop).fix("unable to resolve dependency tree")) == 1
    assert shop.memory.answers.fix("refusing to merge unrelated histories") == []


def test_giving_up_is_no_fix_and_an_empty_error_matches_nothing(shop):
    talk = shop.talk("one").user("Rebase")
    talk.command("git rebase main", "error: could not apply 1a2b3c4... Round\nexit status 1", 1)
    talk.edit(shop.folder / "a.py", "a", "b").command("git rebase --abort").answer("Aborted.")
    talk.user("Build").command("./go", "exit status 1", 1).command("touch x").command("./go")

    assert answers(shop).fix("error: could not apply 1a2b3c4... Round") == []
    assert shop.memory.answers.fix("exit status 1") == []
    assert "Give the error" in shop.home.fails("fix", " ")


def test_the_edit_that_bears_on_the_error_comes_first(shop):
    talk = shop.talk("one").user("Lint")
    talk.command("go vet", "a.go:1:1: unused variable x\nb.go:2:1: undefined: plumbing", 1)
    talk.edit(shop.folder / "a.go", "x := 1", "").edit(shop.folder / "b.go", "", '"git/plumbing"')
    talk.command("gofmt -w a.go").command("go vet").answer("Clean.")

    (fix,) = answers(shop).fix("c.go:7:7: undefined: plumbing")

    assert ([one.path for one in fix.edits], fix.commands) == (["b.go", "a.go"], [])


# how


def test_how_ranks_by_success_frequency_and_recency_in_this_project(shop):
    runs = {
        "DB=memory uv run pytest -q": [(0, 1), (0, 2), (0, 3)],
        "pytest -x": [(0, 1), (0, 2)],
        "pytest --old": [(0, 300), (0, 301)],
        "pytest --flaky": [(0, 1), (1, 2), (1, 3)],
        "pytest --broken": [(1, 1), (1, 2)],
        "pytest tests/once.py": [(0, 1)],
        "pytest --version": [(0, 1), (0, 2)],
        "command -v pytest": [(0, 1), (0, 2)],
        "cat pytest.ini": [(0, 1), (0, 2)],
    }
    for command, ends in runs.items():
        for code, days in ends:
            shop.talk(None, days=days).user("Test").command(command, "ran", code).answer("Ran.")
    shop.home.claude(cwd="/code/blog").user("Test").command("cargo test").answer("Ran.")

    found = [one.command for one in answers(shop).how("pytest")]

    assert found == ["DB=memory uv run pytest -q", "pytest -x", "pytest --flaky", "pytest --old"]
    assert [one.command for one in shop.memory.answers.how("run the tests")] == found
    assert "No command with those words" in shop.run("how", "cargo")
    assert shop.json("how", "cargo", "--all-projects")["commands"][0]["command"] == "cargo test"


@pytest.mark.parametrize("user", ["/home/dev", "/Users/dev", "/root", "C:\\Users\\dev", "/srv/dev"])
def test_a_path_from_the_home_folder_is_the_same_file(home, user):
    talk = home.claude("one", cwd=f"{user}/code/shop").user("Export it")
    talk.command("python export.py", NO_YAML.format("/code/shop", 3), code=1)
    talk.edit("~/code/shop/export.py", "yaml", "json").command("python export.py", "3 rows")
    talk.answer("Done.")
    home.memory.index()

    (fix,) = home.memory.answers.fix(NO_YAML.format("/x", 1))

    assert [one.path for one in fix.edits] == ["export.py"]


def test_how_gives_the_folder_and_prefers_the_very_command(shop):
    talk = shop.talk("one").user("Ship")
    talk.command(f"cd {shlex.quote(str(shop.folder))}/web && npm run build 2>&1", "built in 2s")
    talk.command("git stash push").command("git push -u origin main").command("go test -race ./...")
    talk.command("rm -rf build").command("go test -coverprofile=c.out -run TestIntegration")
    talk.command(r".venv\Scripts\pytest.exe -q").command("git commit -m 'A private remark'").answer(
        "Shipped."
    )

    def how(text):
        return [one.command for one in answers(shop).how(text)]

    assert how("build") == ["cd web && npm run build"]
    assert how("git push") == ["git push -u origin main"]
    assert how("race detector") == how("race") == ["go test -race ./..."]
    assert how("coverage") == how("integration tests") == how("run a single test") != []
    assert how("push to main") == how("git push")
    assert how("pytest") == [r".venv\Scripts\pytest.exe -q"]
    assert how("git commit") == ['git commit -m "…"']


def test_how_counts_a_run_once_when_it_has_only_some_of_the_words(shop):
    shop.talk("one").user("Test").command("go test -race detector.go", "ok").answer("It passes.")

    (usage,) = answers(shop).how("race detector")

    assert (usage.passed, usage.failed, usage.unknown) == (1, 0, 0)


# resume and handoff


def fake(home, name):
    (folder := home.path / "bin").mkdir()
    (folder / name).write_text('#!/bin/sh\npwd\nprintf "<%s>" "$@"\n')
    (folder / name).chmod(0o755)
    home.env["PATH"] = f"{folder}:{home.env['PATH']}"


@posix_only
def test_resume_prints_or_runs_the_agents_own_command(shop):
    home = shop.home
    shop.talk("a1;$(x)", "codex").turn("Hello")
    home.claude("b2", cwd="/gone").turn("Hello")
    home.run("index")
    assert "codex is not installed" in home.fails("resume", "codex:a1", "--run")
    fake(home, "codex")

    printed = shlex.split(home.run("resume", "codex:a1").stdout)
    gone = home.run("resume", "b2")

    assert printed == ["cd", str(shop.folder), "&&", "codex", "resume", "a1;$(x)"]
    assert home.run("resume", "codex:a1", "--run").stdout == f"{shop.folder}\n<resume><a1;$(x)>"
    assert gone.stdout == "claude --resume b2\n" and "folder is gone" in gone.stderr


@posix_only
def test_handoff_packs_what_another_agent_needs(shop):
    tasks = shop.session("one").tasks
    shop.run("add", "Round the totals")
    tasks.next()
    shop.run("cap", "d", "Money is whole cents")
    shop.talk("older", days=2).turn("Draw a logo")
    talk = shop.talk("one").turn("Make the cart round its totals correctly", "Which way?")
    talk.user("Let's go with banker's rounding").command("make db", "ready")
    todos = [{"content": "Round", "status": "completed"}, {"content": "Docs", "status": "pending"}]
    talk.call("TodoWrite", todos=todos).result("ok").edit(shop.folder / "cart.py", "a", "b")
    talk.command("ruff check", "All checks passed!")
    talk.command("pytest | tail", "E   ValueError: half a cent\n1 failed").answer("One test fails.")
    shop.run("index")
    fake(shop.home, "codex")

    text = shop.run("handoff")

    wanted = ["round its totals", "banker's rounding", "whole cents", "cart.py", "`ruff check`"]
    wanted += ["`pytest` last failed: ValueError: half a cent", "- Docs", "task Round the totals"]
    assert [one for one in wanted if one not in text] == []
    assert "- Round\n" not in text and "logo" not in text
    assert shop.run("handoff", "--to", "codex", "--run") == f"{shop.folder}\n<{text.rstrip()}>"
    assert "logo" in shop.run("handoff", "older")
    assert "Unknown agent" in shop.home.fails("handoff", "--to", "hal", cwd=shop.folder)


def test_a_long_session_gives_a_short_handoff(shop):
    talk = shop.talk("one")
    for number in range(80):
        talk.user(f"Never use widget {number} " + "word " * 60)
        talk.edit(shop.folder / f"file{number}.py", "a", "b").answer("Noted. " * 900)

    assert 2_000 < len(answers(shop).handoff().text) < 6_200


# restore-edit


def test_restore_edit_hands_back_old_text_and_overwrites_nothing(shop):
    (file := shop.folder / "cart.py").write_text("now")
    first = "def total():\r\n\treturn 'é'  \n"
    shop.talk("one", days=1).user("Go").edit(file, first, "b").answer("Done.")
    shop.talk("two").user("Go").edit(file, f"key = '{made_up_token()}'", "now").answer("Done.")
    shop.run("index")

    latest = shop.home.run("restore-edit", "cart.py", cwd=shop.folder)
    shop.run("restore-edit", "cart.py", "--number", "2", "--output", "old.txt")

    assert "[redacted:" in latest.stdout and "secret" in latest.stderr
    assert (shop.folder / "old.txt").read_bytes() == first.encode()
    listed = shop.json("restore-edit", "cart.py", "--list")["replacements"]
    assert [one["is_exact"] for one in listed] == [False, True]
    refusal = shop.home.fails("restore-edit", "cart.py", "--output", "cart.py", cwd=shop.folder)
    assert "never overwritten" in refusal and file.read_text() == "now"


# stats


def test_stats_counts_activity_and_the_errors_that_come_back(shop):
    for id, agent, days in (("a", "claude", 0), ("b", "codex", 0), ("c", "codex", 1)):
        talk = shop.talk(id, agent, days=days).turn(f"First {id}").user("Second")
        talk.command("python export.py", NO_YAML.format(f"/{id}", days), code=1)
        talk.command("make", f"Error: only in {id * 5}", code=1).command("grep x y", "", code=1)
        talk.command("go test | cat", "ok  entire.io/shop 0.3s\nFAIL").answer("Stuck.")
    shop.home.claude(cwd="/code/blog").turn("Post")

    found = answers(shop).stats()

    def rows(table):
        return [(one.name, one.sessions, one.prompts) for one in table]

    assert rows(found.days) == [("2025-03-10", 3, 5), ("2025-03-09", 1, 2)]
    assert rows(found.agents) == [("codex", 2, 4), ("claude-code", 2, 3)]
    assert rows(found.projects) == [("shop", 3, 6), ("blog", 1, 1)]
    assert [(one.error, one.sessions) for one in found.errors] == [(NO_YAML.splitlines()[-1], 3)]
    recent = shop.memory.answers.stats(agent="codex", since=START - timedelta(hours=1))
    assert (recent.sessions, recent.errors) == (1, [])
    assert "No module named 'yaml'" in shop.run("stats")


# All of them


ASKING = [["blame", "cart.py"], ["fix", "OSError: no till"], ["how", "till"], ["stats"]]


@pytest.mark.parametrize("arguments", ASKING)
@pytest.mark.slow
def test_an_empty_history_is_no_error_and_an_excluded_one_is_not_told(shop, arguments):
    empty = shop.json(*arguments)
    talk = shop.talk("one").user("Go").command("till", "OSError: no till", 1)
    talk.edit(shop.folder / "cart.py", "a", "b").command("till").answer("Done.")
    shop.run("index")
    assert shop.json(*arguments) != empty

    shop.home.configure('exclude.projects = ["shop"]')

    assert shop.json(*arguments) == empty


@posix_only
def test_an_index_that_is_behind_answers_when_the_archive_cannot_be_written(shop, tmp_path):
    home = shop.home
    shop.talk("one").user("Go").command("till open").answer("Done.")
    home.memory.index()
    shutil.copytree(home.cache, tmp_path / "behind")
    shop.talk("two").turn("Later")
    home.memory.index()
    shutil.rmtree(home.cache)
    shutil.copytree(tmp_path / "behind", home.cache)
    for file in home.data.glob("history.db*"):
        file.chmod(0o400)
    home.data.chmod(0o500)

    for command in ("search", "how"):
        assert "till open" in shop.run(command, "till", prefix=as_ordinary_user())


def test_a_guest_gets_no_answer(shop):
    with pytest.raises(BackstoryError, match="owner"):
        shop.session("guest", principal="dana").answers.stats()
