"""`blame` for lines and commits, in real repositories."""

import pytest

pytestmark = pytest.mark.slow

START = "import csv\n\ndef read():\n    return None\n\nTIMEOUT = 30\n"
WRITER = 'def write(path):\n    out = open(path, encoding="utf-8-sig")\n    return None\n'
WHY = "The root cause is that Excel reads a file without a byte order mark as Latin-1 text."


def edit(session, file, old, new):
    file.write_text(file.read_text().replace(old, new, 1))
    return session.edit(file, old, new)


def commit(shop, subject, folder=None):
    shop.home.git(folder or shop.folder, "commit", "-am", subject)
    return shop.home.git(folder or shop.folder, "rev-parse", "HEAD").strip()


def work(shop, folder):
    """Write lines 6 to 8 in one session, and change a part of line 10 in another."""
    file = folder / "export.py"
    first = shop.home.claude("writer", cwd=folder).turn("Explain the reader")
    first.user("Exports show wrong letters in Excel").answer(WHY, "tool_use")
    edit(first, file, "TIMEOUT", f"{WRITER}\nTIMEOUT").answer("Done, all tests pass.")
    second = shop.home.claude("timeout", cwd=folder, start=first.time).user("Give up sooner")
    edit(second, file, "30", "5").answer("Done.")
    return second


def writers(shop, target):
    sessions = shop.json("blame", target)["sessions"]
    return [(item["ref"].partition(":")[2], item["turn"], item["lines"]) for item in sessions]


@pytest.fixture(autouse=True)
def started(shop):
    return shop.commit("export.py", START)


@pytest.mark.parametrize("state", ["uncommitted", "committed", "formatted", "renamed", "squashed"])
def test_each_line_leads_to_the_turn_that_wrote_it(shop, state):
    git, name = shop.home.git, "export.py"
    if state == "squashed":
        git(shop.folder, "worktree", "add", "-b", "topic", tree := shop.home.path / "tree")
        work(shop, tree)
        commit(shop, "Work", tree)
        shop.home.run("index")
        git(shop.folder, "merge", "--squash", "topic")
        git(shop.folder, "worktree", "remove", tree)
    else:
        work(shop, shop.folder)
    if state != "uncommitted":
        commit(shop, "Export for Excel")
    if state == "formatted":
        text = (shop.folder / name).read_text()
        shop.commit(name, text.replace('"', "'").replace("    ", "\t"))
    elif state == "renamed":
        git(shop.folder, "mv", name, name := "sheets.py")
        commit(shop, "Rename")

    assert writers(shop, f"{name}:1-10") == [("writer", 2, [6, 7, 8]), ("timeout", 1, [10])]
    screen = " ".join(shop.run("blame", f"{name}:7").split())
    assert WHY in screen
    assert ("is not committed" in screen) == (state == "uncommitted")


def test_a_line_that_no_session_wrote_though_one_wrote_its_like(shop, started):
    work(shop, shop.folder)

    screen = shop.run("blame", "export.py:4")

    assert f'is from {started[:7]} "Change export.py"' in screen
    assert "No session wrote it" in screen
    assert "claude-code" not in screen


def test_writing_the_whole_file_again_does_not_take_its_lines_over(shop):
    last = work(shop, shop.folder)
    file = shop.folder / "export.py"
    file.write_text(text := f"{file.read_text()}RETRIES = 3\n")
    last.user("Add retries").call("Write", file_path=str(file), content=text).result("ok")

    assert writers(shop, "export.py:7") == [("writer", 2, [7])]
    assert writers(shop, "export.py:11") == [("timeout", 2, [11])]
    assert writers(shop, "export.py:1") == []


def test_a_line_written_from_the_shell(shop):
    (shop.folder / "run.sh").write_text("exec gunicorn --workers 4\n")
    shop.talk("shell", days=1).user("Add a start script").command(
        "cat > run.sh <<'EOF'\nexec gunicorn --workers 4\nEOF"
    )

    assert writers(shop, "run.sh:1") == [("shell", 1, [1])]


def test_the_ways_of_writing_a_line_number(shop):
    work(shop, shop.folder)

    for target in ("export.py:7:12", "export.py:7:", "./export.py#L7", "export.py:7,7"):
        assert writers(shop, target) == [("writer", 2, [7])]
    assert "has 10 lines, so this is for the whole file" in shop.run("blame", "export.py:99")


def test_a_commit_leads_to_the_turns_that_wrote_it(shop, started):
    work(shop, shop.folder)
    id = commit(shop, "Export for Excel")

    for target in (id, id[:8].upper(), "HEAD"):
        assert writers(shop, target) == [("writer", 2, []), ("timeout", 1, [])]
    assert WHY in " ".join(shop.run("blame", id).split())
    assert "No session wrote it" in shop.run("blame", started)


def test_a_commit_that_only_the_history_has(shop):
    session = work(shop, shop.folder).user("commit")
    session.command("git commit -am Sooner", "[topic 1a2b3c4e] Sooner").answer("Committed.")

    assert writers(shop, "1a2b3c4e5f60") == [("timeout", 1, [])]
    assert "No session made a commit 9f9f9f9" in shop.run("blame", "9f9f9f9")


def test_files_whose_names_look_like_a_commit_or_a_line(shop, started):
    for name in (started, "gone:1", "deadbeef"):
        shop.talk(name.replace(":", "-"), days=1).user("Add it").edit(shop.folder / name, "", "x")
    (shop.folder / started).write_text("x")

    for name in (started, "gone:1", "deadbeef"):
        assert writers(shop, name) == [(name.replace(":", "-"), 1, [])]


def test_blame_for_a_file_gives_the_reason(shop):
    session = shop.talk("a", days=1).user("Exports show wrong letters in Excel")
    session.answer(WHY, "tool_use").answer("Reading the writer.", "tool_use")
    session.answer("Now the writer:", "tool_use").edit(shop.folder / "export.py", "a", "b")

    assert shop.json("blame", "export.py")["sessions"][0]["why"] == WHY


def test_fix_and_how_read_what_is_new(shop):
    session = shop.talk("a", days=1).user("Deploy").command("make deploy", "deployed")
    assert "make deploy" in shop.run("how", "make")

    error = "Error: the bucket assets-prod has no upload permission"
    cause = "The upload fails because the deploy role lacks permission on the bucket assets-prod."
    session.command("gh run view --log", error).answer(cause, "tool_use")
    session.edit(shop.folder / "role.tf", "read", "write").answer("Done.")
    assert cause in " ".join(shop.run("fix", error).split())


def test_a_file_is_told_by_the_turn_that_made_it_and_not_by_a_later_rewrite_of_one_line(shop):
    body = "".join(f"rate_{number} = {number}\n" for number in range(20))
    talk = shop.talk("old").user("Add a table of postage rates for parcels")
    talk.edit(shop.folder / "rates.py", "", body).answer("Added.")
    talk.user("Give the module a licence header comment")
    talk.edit(shop.folder / "rates.py", "", f"# MIT\n{body}").answer("Added.")
    shop.memory.index()

    (session,) = shop.memory.answers.blame("rates.py").sessions

    assert (session.turn, session.asked) == (1, "Add a table of postage rates for parcels")
