"""What `done` calls observed: something ran and passed, and the files have not changed since."""

import json
import os
import shutil
import time
from datetime import UTC, datetime, timedelta
from functools import partial
from pathlib import Path

import pytest

from support import posix_only

PASS = "4 passed in 0.1s"
SAMPLES = Path(__file__).parents[1] / "history/check_samples"
as_root = pytest.mark.skipif(
    not hasattr(os, "geteuid") or os.geteuid() != 0, reason="Only root can give files away"
)
pytestmark = pytest.mark.slow


class Work:
    """An agent at a task, whose transcript has the real time, as the files have."""

    def __init__(self, shop, folder=None, **task):
        self.shop, self.folder = shop, folder or shop.folder
        start = datetime.now(UTC) - timedelta(seconds=5)
        self.talk = shop.home.claude("one", cwd=self.folder, start=start).user("Go")
        self.tasks = shop.session(
            "claude:one", cwd=self.folder, clock=partial(datetime.now, UTC)
        ).tasks
        self.tasks.add("A", **task)
        self.tasks.next()

    def now(self):
        time.sleep(0.03)  # A file's time comes from a coarser clock.
        return self.talk.at(datetime.now(UTC) - timedelta(seconds=1))

    def write(self, name, text="new"):
        self.now().call("Write", file_path=str(self.folder / name), content=text)
        (self.folder / name).write_text(text)
        self.now().result("ok")

    def run(self, command="pytest", output=PASS, effect=lambda: None):
        self.now().call("Bash", command=command)
        time.sleep(0.03)
        effect()
        self.now().result(output)
        time.sleep(0.03)

    def done(self):
        return self.tasks.done().task


@pytest.fixture
def work(shop):
    (shop.folder / "src").mkdir()
    for name in ("src/cart.py", "src/old.py"):
        shop.commit(name)
    shop.commit(".gitignore", "*.log\n")
    work = Work(shop)
    work.write("src/cart.py")
    work.write("src/new.py")
    return work


def git(work, *arguments):
    return work.shop.home.git(work.folder, *arguments)


def copy_with_old_time(work):
    (work.folder / "src/copy.py").write_text("x")
    os.utime(work.folder / "src/copy.py", (1e9, 1e9))


def commit_deletion(work):
    git(work, "rm", "-q", "src/old.py")
    git(work, "commit", "-m", "Drop it")


def commit_change(work):
    work.shop.commit("src/old.py", "changed")


@pytest.mark.parametrize(
    ("change", "said"),
    [
        (lambda work: (work.folder / "src/old.py").write_text("y"), "src/old.py was changed"),
        (lambda work: (work.folder / "größe.py").write_text("y"), "größe.py was changed"),
        (lambda work: (work.folder / "src/old.py").unlink(), "src/old.py was deleted"),
        (lambda work: (work.folder / "src/new.py").unlink(), "src/new.py was deleted"),
        (lambda work: shutil.rmtree(work.folder / "src"), "was deleted"),
        (lambda work: git(work, "checkout", "src/cart.py"), "src/cart.py was changed"),
        (lambda work: git(work, "rm", "-q", "src/old.py"), "src/old.py was deleted"),
        (commit_deletion, "src/old.py was deleted"),
        (commit_change, "src/old.py was changed"),
        (copy_with_old_time, "src/copy.py was changed"),
    ],
)
def test_a_persons_change_voids_the_check(work, change, said):
    work.run()
    change(work)

    task = work.done()

    assert task.evidence == "unverified"
    assert task.not_observed.startswith("`pytest` passed, but") and said in task.not_observed


@pytest.mark.parametrize("is_same_call", [False, True])
def test_a_scripts_change_voids_the_check(work, is_same_call):
    def generate():
        (work.folder / "src/old.py").write_text("generated")

    if is_same_call:
        work.run("pytest && python generate.py", effect=generate)
    else:
        work.run()
        work.run("python generate.py", "", generate)

    assert "src/old.py was changed after it" in work.done().not_observed


def test_running_the_check_again_makes_up_for_a_change(work):
    work.run()
    (work.folder / "src/old.py").write_text("y")
    work.run("pytest -q")

    assert work.done().observed == "pytest -q"


@pytest.mark.parametrize("is_indexed", [False, True])
def test_what_leaves_the_work_as_it_was_does_not_void_the_check(work, is_indexed):
    work.run("rm src/old.py", "", (work.folder / "src/old.py").unlink)
    work.run(effect=lambda: (work.folder / "coverage.xml").write_text("the check's own"))
    git(work, "add", "src")
    git(work, "commit", "-m", "Round")
    git(work, "switch", "-c", "rounding")
    (work.folder / "src/server.log").write_text("ignored")
    (work.folder / ".claude").mkdir()
    (work.folder / ".claude/settings.local.json").write_text("{}")
    git(work, "worktree", "add", "elsewhere")
    if is_indexed:
        work.shop.memory.index()

    assert work.done().observed == "pytest"


def test_a_file_from_the_future_does_not_void_every_check(work):
    os.utime(work.folder / "src/old.py", (time.time() + 86_400,) * 2)
    work.run()

    assert work.done().observed == "pytest"


@pytest.mark.parametrize(("changed", "evidence"), [("tree", "unverified"), ("main", "observed")])
def test_only_the_worktree_in_which_the_check_ran_counts(shop, changed, evidence):
    shop.commit("cart.py")
    tree = shop.folder.with_name("shop-rounding")
    shop.home.git(shop.folder, "worktree", "add", str(tree))
    work = Work(shop, tree)
    work.run()
    ((tree if changed == "tree" else shop.folder) / "cart.py").write_text("y")

    assert shop.json("done", "A")["evidence"] == evidence


@pytest.mark.parametrize(("name", "evidence"), [("a.py", "unverified"), ("a.log", "observed")])
def test_a_folder_with_no_repository_is_looked_at_too(shop, name, evidence):
    folder = shop.folder.with_name("plain")
    folder.mkdir()
    (folder / ".gitignore").write_text("*.log\n")
    work = Work(shop, folder)
    work.run()
    (folder / name).write_text("y")

    assert work.done().evidence == evidence


def test_making_a_repository_of_the_checked_files_is_no_change(shop):
    folder = shop.folder.with_name("plain")
    folder.mkdir()
    work = Work(shop, folder)
    work.write("cart.py")
    work.write("scratch.py")
    (folder / "scratch.py").unlink()
    work.run()
    git(work, "init")

    assert work.done().observed == "pytest"


def add_submodule(shop):
    library = shop.home.repository("library")
    (library / "money.py").write_text("x")
    shop.home.git(library, "add", ".")
    shop.home.git(library, "commit", "-m", "Money")
    allow = ("-c", "protocol.file.allow=always")
    shop.home.git(shop.folder, *allow, "submodule", "add", str(library), "library")


def test_a_change_in_a_submodule_voids_the_check(work):
    add_submodule(work.shop)
    work.run()
    (work.folder / "library/money.py").write_text("y")

    assert "library/money.py was changed" in work.done().not_observed


@pytest.mark.parametrize(
    "runner", ["pytest", "go", "cargo", "jest", "vitest", "mocha", "node", "bun"]
)
@pytest.mark.parametrize("project", ["passing", "all skipped"])
def test_only_a_run_in_which_a_test_passed_is_observed(work, runner, project):
    samples = map(json.loads, (SAMPLES / f"{runner}.jsonl").read_text("utf-8").splitlines())
    sample = [one for one in samples if one["project"] == project][1 if runner == "go" else 0]
    work.run(sample["command"], sample["output"])

    task = work.done()

    if project == "passing":
        assert task.observed == sample["command"]
    else:
        assert task.not_observed == f"`{sample['command']}` ran no tests."


@pytest.mark.parametrize(
    ("check", "output", "evidence"),
    [("make test", "fine", "observed"), ("make test", "3 skipped in 0.1s", "unverified")],
)
def test_a_tasks_own_check_needs_no_count_but_must_not_be_empty(shop, check, output, evidence):
    work = Work(shop, check=check)
    work.run(check, output)

    assert work.done().evidence == evidence


def test_skipping_a_failing_test_is_no_pass_anywhere(work):
    work.run("pytest | tail", "E   ValueError: half a cent\n1 failed in 0.1s")
    work.write("src/test_cart.py", "skip")
    work.run("pytest", "1 skipped in 0.1s")
    work.now().answer("It is green now.")
    shop = work.shop

    assert "no later run shows that it passes" in work.done().not_observed
    shop.run("index")
    (attempt,) = shop.json("show", shop.task("A").ref)["attempts"]
    assert (attempt["passed"], attempt["failures"][0]["is_mended"]) == ([], False)
    assert "`pytest` checked nothing" in shop.run("digest")
    assert "Then passed" not in shop.run("fix", "ValueError: half a cent")
    assert [usage["passed"] for usage in shop.json("how", "pytest")["commands"]] == [0]


def test_a_pass_that_an_edit_followed_is_called_that(work):
    work.run()
    work.run("sed -i s/a/b/ src/cart.py", "")
    work.now().answer("Done.")
    work.tasks.release()
    shop = work.shop
    shop.run("index")

    assert "`pytest` passed before the last edit" in shop.run("digest")
    assert shop.json("show", shop.task("A").ref)["attempts"][0]["passed"] == []


def test_a_linter_does_not_make_up_for_failed_tests(work):
    work.run("npm test | tail", "Tests:       1 failed, 1 total")
    work.write("src/cart.py", "again")
    work.run("npm run lint", "> shop@1.0.0 lint\n> eslint .\n")

    assert work.done().not_observed.startswith("`npm test` failed")


def test_runs_that_share_an_output_are_named_together(work):
    work.run("pytest unit && pytest live", f"{PASS}\n2 skipped in 0.1s")

    assert work.done().observed == "pytest unit && pytest live"


def test_with_no_check_no_session_is_named(work):
    shop = work.shop

    assert "Verification: unverified: No check was run\n" in shop.run("done", "A")
    assert "OBSERVED_IN" not in shop.text()
    shop.write(shop.text().replace(":NOT_OBSERVED:", ":OBSERVED_IN: ''\n:NOT_OBSERVED:"))
    assert shop.task("A").observed_in == ""


def give_away(folder):
    for path in (folder, *folder.rglob("*")):
        os.lchown(path, 4242, 4242)


@posix_only
@as_root
@pytest.mark.parametrize("is_packed", [False, True])
def test_another_users_repository_is_read_and_runs_nothing(shop, is_packed):
    add_submodule(shop)
    shop.commit("cart.py")
    shop.commit(".gitattributes", "* filter=theirs diff=theirs\n")
    work = Work(shop)
    commit = shop.commit("tax.py")
    if is_packed:
        git(work, "gc", "-q")
    ran = shop.home.path / "ran"
    (shop.folder / ".git/modules/library/info/attributes").write_text("* filter=theirs\n")
    for folder in (shop.folder / "library", shop.folder):
        for key in ("core.fsmonitor", "filter.theirs.clean", "diff.theirs.textconv"):
            shop.home.git(folder, "config", key, f"touch {ran}; cat")
    (shop.folder / "library/money.py").write_text("y")
    work.write("cart.py", "y")  # As long as before, so that git has to read it.
    work.write("new.py")
    give_away(shop.folder)
    work.run()
    index = (shop.folder / ".git/index").read_bytes()

    task = shop.json("done", "A")

    assert sorted(task["changed_files"]) == ["cart.py", "new.py", "tax.py"]
    assert (task["commits"], task["evidence"]) == ([commit], "observed")
    doctor = shop.home.run("doctor", cwd=shop.folder).stdout
    assert "another user owns it" in doctor and "safe.directory" in doctor
    assert not ran.exists() and (shop.folder / ".git/index").read_bytes() == index


@posix_only
@as_root
def test_a_change_voids_the_check_in_another_users_repository(work):
    give_away(work.folder)
    work.run()
    (work.folder / "src/old.py").unlink()

    assert "src/old.py was deleted" in work.done().not_observed


def test_done_and_doctor_say_when_git_cannot_read_the_repository(work):
    work.run()
    (work.folder / ".git/index").write_text("damaged")
    home = work.shop.home

    result = home.run("done", "A", cwd=work.folder)

    assert "no files or commits are recorded" in result.stderr
    assert "git cannot tell whether files have changed" in result.stdout
    assert "cannot record" in home.run("doctor", cwd=work.folder).stdout
