"""Text stays text, and whatever a person has written in a file stays as it was."""

import random
import re
import shutil
from contextlib import suppress

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from backstory import BackstoryError

from support import SAMPLES, as_ordinary_user, made_up_token, posix_only, snapshot
from support.org_texts import BY_HAND, HOSTILE


def read_afresh(shop):
    """From a copy of the file, of which this process remembers nothing."""
    name = f"copy-{random.SystemRandom().random()}"
    (folder := shop.file.parent.with_name(name)).mkdir()
    shutil.copyfile(shop.file, folder / f"{name}.org")
    memory = shop.session("me", project=name)
    found = memory.tasks.board().tasks, memory.captures.list()
    shutil.rmtree(folder)
    return found


def assert_comes_back(shop, text):
    shop.file.unlink(missing_ok=True)
    lists = {name: [text] for name in ("criteria", "constraints", "files", "tags", "steps")}
    id = shop.tasks.add(text, notes=text, **lists).id
    shop.plans.complete_step(id, "1", verification=text)
    shop.tasks.done(id, notes=text, verification=text, decisions=[text], from_git=False)
    shop.tasks.block(shop.tasks.add("Other").id, text)
    shop.captures.add("n", text, body=text, tags=[text])

    (task, other), (note, decision) = read_afresh(shop)

    (step,) = task.steps
    assert (task.id, task.state, task.priority, task.progress) == (id, "DONE", "medium", "1/1")
    assert {
        task.title,
        task.notes,
        task.verification,
        step.title,
        step.verification,
        other.blocked_reason,
    } == {text}
    assert {note.title, note.body, decision.title} == {text}
    assert [task.criteria, task.constraints, task.files, task.tags, task.outcome, note.tags] == [
        [text]
    ] * 6


@pytest.mark.parametrize("text", HOSTILE)
@pytest.mark.slow
def test_text_that_looks_like_org_comes_back_as_given(shop, text):
    assert_comes_back(shop, text)
    assert shop.memory.status().health.problems == []


@settings(
    derandomize=True,
    max_examples=150,
    deadline=None,
    database=None,
    suppress_health_check=list(HealthCheck),
)
@given(
    st.lists(
        st.sampled_from([*HOSTILE, *"*:,#+[]%- \n\t\u200b↵\xa0a", "\n  ", "\n\n"]),
        min_size=1,
        max_size=6,
    )
)
@pytest.mark.slow
def test_any_mixture_of_it_does_too(shop, parts):
    if text := "".join(parts).strip():
        assert_comes_back(shop, text)


def test_a_hand_written_file_is_understood(shop):
    shop.write(BY_HAND)

    board = shop.board()

    assert {title: task.state for title, task in board.items()} == {
        "Pay the invoice": "TODO",
        "Typed without an id": "TODO",
        "Ship it": "NEXT",
        "Hear from the bank": "BLOCKED",
        "Old idea": "DONE",
        "Read the spec": "TODO",
    }
    pay, ship = board["Pay the invoice"], board["Ship it"]
    assert (pay.id, pay.priority, pay.tags, pay.criteria) == (
        "pay00001",
        "critical",
        ["money", "urgent"],
        ["Paid", "Filed"],
    )
    assert pay.notes.strip() == "Mind the *bold* words."
    assert ([step.id for step in ship.steps], ship.progress) == (
        ["old-step", "step-without-an-id"],
        "1/2",
    )
    assert [(one.type, one.title) for one in shop.captures.list()] == [
        ("inbox", "Ask about   VAT"),
        ("decision", "Use cents"),
    ]


def test_an_edit_changes_only_its_own_lines(shop):
    shop.write(BY_HAND)

    shop.tasks.edit(
        "pay",
        priority="low",
        notes="New words",
        add={"criteria": ["Sent"], "files": ["a.py"], "tags": ["q1"]},
    )
    shop.plans.complete_step("Ship it")

    expected = BY_HAND
    for old, new in [
        ("[#A]", "[#D]"),
        (":urgent:", ":urgent:q1:"),
        ("Ana\n", "Ana\n   :FILES: a.py\n"),
        ("   Mind the *bold* words.\t", "New words"),
        ("Filed\n", "Filed\n   - Sent\n"),
        ("[0%]", "[100%]"),
        ("09:00]\n", "09:00]\n:PROPERTIES:\n:STEP_ID: old-step\n:END:\n"),
        (
            "TODO Step without an id\n",
            "DONE Step without an id\n:PROPERTIES:\n:STEP_ID: step-without-an-id\n:END:\n",
        ),
    ]:
        expected = expected.replace(old, new)
    assert shop.text().partition("\n** 2025-03-10\n")[0] == expected


def test_reading_never_writes_and_a_typed_task_keeps_the_id_it_was_shown_with(shop):
    shop.write(BY_HAND)
    before = snapshot(shop.home.data)
    id = next(
        task["id"] for task in shop.json("board")["tasks"] if task["title"] == "Typed without an id"
    )
    for words in (
        "status",
        "next --peek",
        "cap list",
        "search invoice",
        "projects --tasks",
        f"show {id}",
        f"steps {id}",
        "orient pay",
        "board --graph",
    ):
        shop.run(*words.split())
    assert snapshot(shop.home.data) == before

    after = shop.tasks.add("After", depends_on=[id])
    shop.write(shop.text().replace("TODO Typed without an id", "TODO Renamed by hand"))

    assert (shop.task(id).title, shop.task(after.id).waiting_on) == ("Renamed by hand", [id])


def test_a_task_typed_at_the_very_end_or_with_a_state_in_small_letters_counts(shop):
    done = shop.tasks.add("Finished")
    shop.write(shop.text().replace("** TODO Finished", "** Done Finished") + "** TODO At the end\n")

    assert shop.tasks.next().task.title == "At the end"
    assert (shop.task(done.id).state, shop.task(done.id).title) == ("DONE", "Finished")
    assert shop.events("At the end") == ["task-started"]


def test_a_bare_file_gets_the_sections_and_states_that_it_needs(shop):
    shop.write("# -*- mode: org -*-\n* TODO Only this")

    shop.tasks.next()
    shop.captures.add("d", "Decided")
    shop.tasks.add("Added")

    assert re.findall(r"(?m)^(?:\* |#).*", shop.text()) == [
        *("# -*- mode: org -*-", "#+TODO: TODO NEXT BLOCKED | DONE CANCELLED"),
        *("* NEXT Only this", "* Tasks", "* Decisions", "* Log"),
    ]


SAVED_AS = {
    "lf": lambda text: text.encode(),
    "crlf": lambda text: text.replace("\n", "\r\n").encode(),
    "cr": lambda text: text.replace("\n", "\r").encode(),
    "bom": lambda text: text.encode("utf-8-sig"),
    "bom-crlf": lambda text: text.replace("\n", "\r\n").encode("utf-8-sig"),
    "utf-16": lambda text: text.replace("\n", "\r\n").encode("utf-16"),
}


@pytest.mark.parametrize("form", SAVED_AS)
def test_a_file_is_saved_in_the_form_that_it_came_in(shop, form):
    results = []
    for encode in (SAVED_AS["lf"], SAVED_AS[form]):
        shop.write(encode(BY_HAND))
        shop.tasks.done("pay", notes="Two\nlines", from_git=False)
        results.append(shop.file.read_bytes())

    assert results[1] == SAVED_AS[form](results[0].decode())


def random_change(shop, rng):
    """The entries that it may touch, and the change."""
    tasks, captures = (
        shop.tasks.board().tasks,
        [*shop.captures.list(), *shop.captures.list(archived=True)],
    )
    task, other, capture = rng.choice(tasks), rng.choice(tasks), rng.choice(captures)
    text, step = rng.choice(HOSTILE), rng.choice(["next", "1", "2"])
    on_task = [
        lambda: shop.tasks.edit(task.id, priority=rng.choice("ABCD"), type="ops"),
        lambda: shop.tasks.edit(
            task.id,
            notes=text,
            add={rng.choice(["criteria", "constraints", "tags", "files"]): [text]},
        ),
        lambda: shop.tasks.edit(task.id, clear=["criteria", "tags"]),
        lambda: shop.tasks.block(task.id, text),
        lambda: shop.tasks.unblock(task.id),
        lambda: shop.tasks.start(task.id),
        lambda: shop.tasks.release(task.id),
        lambda: shop.tasks.cancel(task.id, text),
        lambda: shop.tasks.reopen(task.id),
        lambda: shop.tasks.done(task.id, decisions=[text], notes=text, force=True, from_git=False),
        lambda: shop.plans.add_step(task.id, text),
        lambda: shop.plans.start_step(task.id, step),
        lambda: shop.plans.complete_step(task.id, step, verification=text),
        lambda: shop.plans.block_step(task.id, step, text),
        lambda: shop.plans.cancel_step(task.id, step),
    ]
    return rng.choice(
        [
            *(([task], change) for change in on_task),
            ([task, other], lambda: shop.tasks.edit(task.id, add={"depends_on": [other.id]})),
            ([], lambda: shop.tasks.add(text, notes=text, steps=[text] * rng.randrange(3))),
            ([], lambda: shop.captures.add(rng.choice("ind"), text, body=text)),
            ([capture], lambda: shop.captures.archive(capture.id)),
            ([capture], lambda: shop.captures.restore(capture.id)),
            ([capture], lambda: shop.captures.supersede(capture.id, text)),
        ]
    )


def essence(tasks):
    return [
        (one.title, one.status, one.notes, one.steps, one.criteria, one.depends_on) for one in tasks
    ]


def is_subsequence(parts, whole):
    rest = iter(whole)
    return all(part in rest for part in parts)


def untouched(text, entries):
    """The text's headings, less the subtrees of these entries; by a reading of the test's own."""
    kept, skipping, is_log = [], 0, False
    for part in re.split(r"(?m)^(?=\*+ )", text):
        level, headline = len(part) - len(part.lstrip("*")), part.partition("\n")[0]
        is_log |= headline.rstrip() == "* Log"
        if not (skipping and level > skipping):
            has_no_id = not re.search(r"(?i)_ID:", part)
            own_id = re.search(r"(?im)^ *:(?:CAPTURE|WORK)_ID: +(\w+)", part)
            is_named = any(
                entry.title in headline if has_no_id else own_id and own_id[1] == entry.id
                for entry in entries
            )
            skipping = level if is_named and not is_log else 0
        if not skipping:
            kept.append(part)
    return kept


@pytest.mark.parametrize("seed", range(12))
@pytest.mark.slow
def test_any_sequence_of_changes_leaves_all_other_bytes_as_they_were(shop, seed):
    rng = random.Random(seed)
    sample = (SAMPLES / "org-agent-memory/agent-worklogs/ledger.org").read_text("utf-8")
    start = [BY_HAND, sample][seed % 2].rstrip("\n") + "\n"
    if seed % 3 == 1:
        start = "\ufeff" + start.replace("\n", "\r\n")
    elif seed % 3 == 2:
        start = re.sub("\n", lambda _: rng.choice(["\n", "\r\n"]), start)
    shop.write(start)
    foreign = re.findall(
        r"(?m)^ *(?::Effort|:X-Owner|:LOGBOOK|CLOCK|DEADLINE|CLOSED|\| a|#\+|,\*).*\n", start
    )
    changed = 0

    for _ in range(60):
        before = shop.text()
        entries, change = random_change(shop, rng)
        try:
            change()
        except BackstoryError:
            assert shop.text() == before
        after = shop.text()
        changed += after != before
        assert is_subsequence(untouched(before, entries), re.split(r"(?m)^(?=\*+ )", after))
        assert is_subsequence(foreign, re.findall(r".*\n", after))
        assert after.partition("\n* Log")[2].startswith(
            before.partition("\n* Log")[2].partition("** 2026")[0]
        )
        shop.clock.advance(hours=rng.choice([0, 0, 0, 30]))
        # What this process remembers is what another would read.
        assert essence(shop.tasks.board().tasks) == essence(read_afresh(shop)[0])

    assert changed > 15


@pytest.mark.parametrize("seed", range(5))
@pytest.mark.slow
def test_a_mangled_file_is_read_and_written_or_refused(shop, seed):
    rng, written = random.Random(seed), 0
    for _ in range(25):
        lines = BY_HAND.split("\n")
        for _ in range(8):
            at = rng.randrange(len(lines))
            lines[at] = rng.choice(
                ["", lines[at][: rng.randrange(12)], rng.choice(lines), rng.choice(HOSTILE)]
            )
        shop.write("\n".join(lines))
        with suppress(BackstoryError):
            shop.memory.status()
            task = shop.tasks.add("Zebra", steps=["One"], notes="Stripes")
            shop.captures.add("d", "Decided")
            if chosen := shop.tasks.next().task:
                assert (
                    shop.tasks.done(chosen.id, force=True, notes="x", from_git=False).task.state
                    == "DONE"
                )
            assert [one.notes for one in read_afresh(shop)[0] if one.id == task.id] == ["Stripes"]
            written += 1
    assert written > 15


@posix_only
def test_a_symlinked_file_stays_one_and_keeps_its_mode(shop):
    (real := shop.home.path / "notes.org").write_text(BY_HAND, "utf-8")
    real.chmod(0o640)
    shop.file.parent.mkdir(parents=True)
    shop.file.symlink_to(real)

    shop.tasks.add("Through the link")

    assert shop.file.readlink() == real
    assert "Through the link" in real.read_text("utf-8")
    assert real.stat().st_mode & 0o777 == 0o640


@posix_only
def test_a_read_only_file_is_not_replaced(shop):
    shop.tasks.add("A")
    shop.file.chmod(0o444)

    assert "read-only" in shop.fails("add", "B", prefix=as_ordinary_user())


@pytest.mark.parametrize(
    ("content", "named"),
    [
        (b"* Tasks\n** TODO caf\xe9\n", "not valid UTF-8 at byte 19"),
        ("* Tasks\n".encode("utf-16-le"), "NUL bytes"),
        (
            b"* Tasks\n<<<<<<< HEAD\n** TODO A\n=======\n** DONE A\n>>>>>>> theirs\n",
            "merge conflict at line 2",
        ),
    ],
)
def test_a_file_that_is_not_safe_to_change_is_named_and_left(shop, content, named):
    shop.write(content)

    cause = shop.fails("add", "New")

    assert named in cause
    assert shop.file.name in cause


def test_a_newer_store_is_refused(shop):
    shop.tasks.add("A")
    (shop.home.data / "memory/format.toml").write_text("format = 3")

    assert "has format 3" in shop.fails("add", "B")
    assert "has format 3" in shop.fails("board")


def test_states_and_ids_count_wherever_a_person_has_put_them(shop):
    idea, decision = (
        shop.captures.add("i", "Idea"),
        shop.captures.add("d", "Use pg", body="Because"),
    )
    tasks = [shop.tasks.add(title) for title in ("Dropped", "Unknown")]
    text = (
        shop.text()
        .replace("** Idea", "** TODO Idea")
        .replace("** Use pg", "** Storage\n*** Use pg")
    )
    text = text.replace("TODO Dropped", "CANCELED Dropped").replace(
        "TODO Unknown", "SOMEDAY Unknown"
    )
    shop.write(text.replace("Because\n", "Because\n**** TODO Follow up\n"))

    assert {title: task.state for title, task in shop.board().items()} == {
        idea.title: "TODO", tasks[0].title: "CANCELLED", "SOMEDAY Unknown": "BLOCKED", "Follow up": "TODO",
    }  # fmt: skip
    assert [(one.id, one.body) for one in shop.captures.list()] == [(decision.id, "Because")]
    assert "below it" in shop.refuses(shop.captures.supersede, "Use pg", "Use SQLite")


def test_a_refiled_capture_changes_its_type_in_search(shop):
    shop.captures.add("i", "Zebra")

    shop.write(shop.text().replace("* Decisions\n", "").replace("* Inbox", "* Decisions"))

    assert [hit.role for hit in shop.memory.search("zebra")] == ["decision"]


def test_a_step_is_added_beside_children_of_uneven_depth(shop):
    shop.write("* Tasks\n** TODO T\n**** A note\n*** TODO One\n")

    assert [step.id for step in shop.plans.add_step("T", "Two").task.steps] == ["one", "two"]


def test_adding_to_notes_leaves_a_persons_own_org_alive(shop):
    own = "Due <2026-01-01 Thu>\n#+begin_src sh\n,* x\n#+end_src\n"
    shop.write(f"* TODO T\n{own}")

    shop.tasks.edit("T", notes=f"{shop.task('T').notes}\n#+TITLE: more")

    assert f"{own},#+TITLE: more\n" in shop.text()


def test_a_secret_typed_into_a_step_does_not_become_its_id(shop):
    shop.write(f"* TODO T\n** TODO Use {made_up_token()}\n")

    shown = shop.run("next") + shop.run("step", "start", "T")

    secret = made_up_token()[4:20].lower()
    assert (secret in shown.lower(), shop.text().lower().count(secret)) == (False, 1)


def test_a_headline_of_nothing_but_a_tag_stays_a_heading_without_it(shop):
    shop.tasks.add("First")
    typed = b"** :urgent:\n:PROPERTIES:\n:WORK_ID: typed123\n:END:\n"
    shop.file.write_bytes(shop.file.read_bytes().replace(b"* Tasks\n", b"* Tasks\n" + typed))

    shop.run("task", "edit", "typed123", "--remove-tag", "urgent")

    tasks = shop.json("board")["tasks"]
    assert [(task["title"], task["tags"]) for task in tasks] == [("", []), ("First", [])]
