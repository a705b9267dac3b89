"""What two changed copies of `memory/` merge to."""

import random
import re
from pathlib import Path

import pytest

from backstory.facts.format import parse_fact, read_raw_keys
from backstory.merge.conflicts import list_merge_conflicts
from backstory.merge.deletions import Deletions, DeletionsByAbsence
from backstory.merge.memory import merge_memory
from backstory.org import files
from backstory.tasks.board import Board

ORG, FACT = "projects/shop/shop.org", "owner/facts/port.md"
BOARD = """\
#+TODO: TODO NEXT BLOCKED | DONE CANCELLED
#+TITLE: Shop

* Inbox
** Call the bank
:PROPERTIES:
:CAPTURE_ID: c1
:END:
* Tasks
** TODO [#C] Export [0/2] :billing:old:
SCHEDULED: <2025-03-10 Mon>
:PROPERTIES:
:WORK_ID: t1
:FILES: a.py b.py
:END:
:LOGBOOK:
CLOCK: [2025-03-01 Sat 09:00]
:END:

First line.
Second line.
Third line.

Acceptance criteria:
- [ ] Fast
- [ ] Small

*** TODO Write
:PROPERTIES:
:STEP_ID: write
:END:
*** TODO Ship
:PROPERTIES:
:STEP_ID: ship
:END:
** TODO Typed by hand
* Human Notes
* Recipes
Soup.
* Log
** 2025-03-10
*** 09:00 task-added — Export
"""
PORT = "---\ndescription: It is 1\ntags: [a, b]\nupdated: 2025-01-01\n---\n\nOne.\nTwo.\nThree.\n"


def changed(text, *pairs):
    for old, new in zip(pairs[::2], pairs[1::2], strict=True):
        assert old in text
        text = text.replace(old, new, 1)
    return text


def merge(base, a, b, deletions=DeletionsByAbsence):
    """In both orders, which must agree. What a side lacks is deleted, as for git's merge driver."""
    base, a, b = (
        {path: one if isinstance(one, bytes) else one.encode() for path, one in side.items()}
        for side in (base, a, b)
    )
    result = merge_memory(base, a, b, deletions)
    assert result == merge_memory(base, b, a, deletions)
    return result


def both(a, b, path=ORG, base=BOARD):
    result = merge({path: base}, {path: changed(base, *a)}, {path: changed(base, *b)})
    return result[path].decode(), [
        (one.field, {one.a, one.b}) for one in list_merge_conflicts(result)
    ]


def board(text):
    return Board("shop", files.parse_org_file(Path(ORG), text.encode()))


CHANGES = {
    "title": ("Export [", "Export all ["),
    "state": ("** TODO [", "** NEXT ["),
    "priority": ("[#C]", "[#A]"),
    "tag": (":old:", ":"),
    "planning": ("<2025-03-10 Mon>", "<2025-03-11 Tue>"),
    "property": (":FILES: a.py b.py\n", ":FILES: a.py b.py\n:MINE: yes\n"),
    "clock": (":LOGBOOK:\n", ":LOGBOOK:\nCLOCK: [2025-03-02 Sun 09:00]\n"),
    "first line": ("First line.", "Line one."),
    "third line": ("Third line.", "Line three."),
    "checkbox": ("[ ] Fast", "[X] Fast"),
    "criterion": ("- [ ] Small\n", "- [ ] Small\n- Correct\n"),
    "step": ("TODO Write", "NEXT Write"),
    "no id": ("TODO Typed", "DONE Typed"),
    "unknown heading": ("Soup.\n", "Soup.\n** Bread\nFlour.\n"),
    "preamble": ("TITLE: Shop", "TITLE: The shop"),
    "log": ("— Export\n", "— Export\n*** 10:00 task-edited — Export\n"),
}


@pytest.mark.parametrize("name", CHANGES)
def test_changes_to_different_parts_are_both_made_and_nothing_else_is(name):
    for other in CHANGES.keys() - {name}:
        expected = changed(BOARD, *CHANGES[name], *CHANGES[other])
        assert both(CHANGES[name], CHANGES[other]) == (expected, []), other


def test_lists_merge_as_sets():
    text, conflicts = both(
        (":old:", ":x:", "a.py b.py", "b.py c.py", "- [ ] Fast\n", "- One\n"),
        (":billing:", ":billing:y:", "a.py b.py", "a.py b.py d.py", "Small\n", "Small\n- Two\n"),
    )
    task = board(text).tasks["t1"]

    assert (set(task.heading.tags), set(task.files)) == (
        {"billing", "x", "y"},
        {"b.py", "c.py", "d.py"},
    )
    assert (task.body.list_items("Acceptance criteria"), conflicts) == (["One", "Small", "Two"], [])


def test_progress_is_counted_again():
    text, _ = both(
        ("TODO Write", "DONE Write", "[0/2]", "[1/2]"),
        (
            "TODO Ship",
            "DONE Ship",
            "[0/2]",
            "[1/3]",
            "** TODO Typed",
            "*** TODO Tell\n** TODO Typed",
        ),
    )

    assert "Export [2/3]" in text


def test_both_logs_are_kept_in_order_of_time():
    end = "— Export\n"
    text, _ = both(
        (end, f"{end}*** 09:10 a\n*** 09:30 a\n** 2025-03-12\n*** 08:00 a\n"),
        (end, f"{end}*** 09:20 b\n** 2025-03-11\n*** 07:00 b\n** 2025-03-12\n*** 07:30 b\n"),
    )

    assert re.findall(r"\* ([\d:-]+)", text) == [
        *("2025-03-10", "09:00", "09:10", "09:20", "09:30"),
        *("2025-03-11", "07:00", "2025-03-12", "07:30", "08:00"),
    ]


@pytest.mark.parametrize(
    ("old", "a", "b", "field", "values"),
    [
        ("Export [", "One [", "Two [", "title", {"One", "Two"}),
        ("TODO [#C]", "NEXT [#C]", "DONE [#C]", "state", {"NEXT", "DONE"}),
        (":WORK_ID:", ":K: 1\n:WORK_ID:", ":K: 2\n:WORK_ID:", "K", {"1", "2"}),
        ("10 Mon>", "11 Tue>", "12 Wed>", "scheduled", {"<2025-03-11 Tue>", "<2025-03-12 Wed>"}),
        ("Soup.", "Stew.\nHot.", "", "notes", {"Stew.\nHot.", ""}),
    ],
)
def test_a_true_conflict_keeps_both_values(old, a, b, field, values):
    text, conflicts = both((old, a), (old, b))

    assert conflicts == [(field, values)]
    assert len(board(text).outline.headings) == len(board(BOARD).outline.headings)


def test_a_deletion_holds_unless_the_other_side_has_worked_on_the_entry():
    task = BOARD[BOARD.index("** TODO [#C]") : BOARD.index("** TODO Typed")]

    assert both((task, ""), ("Soup", "Stew")) == (changed(BOARD, task, "", "Soup", "Stew"), [])
    text, conflicts = both((task, ""), ("TODO Ship", "NEXT Ship"))
    assert [step.state for step in board(text).tasks["t1"].steps] == ["TODO", "NEXT"]
    assert [field for field, _ in conflicts] == ["deleted"]


def test_without_a_tombstone_a_file_that_is_cut_anywhere_between_entries_deletes_nothing():
    edited = changed(BOARD, "Soup", "Stew")

    for end in (0, *(BOARD.index(start) for start in ("* Tasks", "** TODO Typed", "* Log"))):
        result = merge(
            {ORG: BOARD}, {ORG: BOARD[:end] or "#+TITLE: Shop\n"}, {ORG: edited}, Deletions
        )

        assert result[ORG].decode().partition("* Inbox")[2] == edited.partition("* Inbox")[2]


def test_an_edit_follows_its_entry_to_another_section_or_project():
    capture = BOARD[BOARD.index("** Call") : BOARD.index("* Tasks")]
    task = BOARD[BOARD.index("** TODO [#C]") : BOARD.index("** TODO Typed")]
    moved = changed(BOARD, task, "", capture, "", "* Human Notes\n", f"* Human Notes\n{capture}")
    edits = ("the bank", "the shop"), ("TODO Ship", "NEXT Ship")

    result = merge(
        {ORG: BOARD},
        {ORG: moved, "projects/api/api.org": f"* Tasks\n{task}"},
        {ORG: changed(BOARD, *edits[0], *edits[1])},
    )

    assert result[ORG].decode() == changed(moved, *edits[0])
    assert result["projects/api/api.org"].decode() == changed(f"* Tasks\n{task}", *edits[1])


def test_a_heading_that_gains_its_id_is_still_the_same_task():
    (id,) = board(BOARD).tasks.keys() - {"t1"}
    named = f"Renamed\n:PROPERTIES:\n:WORK_ID: {id}\n:END:\n"

    text, conflicts = both(("Typed by hand\n", named), ("TODO Typed", "DONE Typed"))

    assert (text, conflicts) == (changed(BOARD, "TODO Typed by hand\n", f"DONE {named}"), [])


def test_two_tasks_put_below_each_other_both_stay():
    one, two = (f" TODO {id}\n:PROPERTIES:\n:WORK_ID: {id}\n:END:\n" for id in "xy")

    result = merge({ORG: f"*{one}*{two}"}, {ORG: f"*{one}**{two}"}, {ORG: f"*{two}**{one}"})

    assert sorted(re.findall(rb"TODO (\w)", result[ORG])) == [b"x", b"y"]


@pytest.mark.parametrize(("encoding", "newline"), [("utf-8", "\r\n"), ("utf-16-le", "\n")])
def test_the_form_of_a_file_stays(encoding, newline):
    def saved(*pairs):
        return {ORG: ("\ufeff" + changed(BOARD, *pairs).replace("\n", newline)).encode(encoding)}

    a, b = CHANGES["title"], CHANGES["state"]
    assert merge(saved(), saved(*a), saved(*b)) == saved(*a, *b)


@pytest.mark.parametrize("seed", range(4))
def test_random_edits_by_hand_lose_no_new_word(seed):
    dice = random.Random(seed)
    shapes = ["* {}", "** TODO {}", "*** {}", "**** DONE {}", "{}", "- {}", ":K: {}", "{}\n"]

    def edited(name):
        lines = BOARD.split("\n")
        for number in range(dice.randint(1, 6)):
            at = dice.randrange(len(lines))
            new = dice.choice(shapes).format(f"{name}{number}q")
            lines[at : at + dice.randint(0, 2)] = [new] * dice.randint(0, 1)
        return "\n".join(lines)

    for _ in range(60):
        a, b = edited("left"), edited("right")
        text = merge({ORG: BOARD}, {ORG: a}, {ORG: b})[ORG].decode()
        lost = [word for word in re.findall(r"(?:left|right)\dq", a + b) if word not in text]
        assert not lost, f"{a}\n\n{b}\n\n{text}"


def test_facts_merge_by_key_and_keep_comments():
    text, conflicts = both(
        ("[a, b]", "[b, c]  # From ops", "One.", "Un.", "01-01", "01-02\nmine: 1.10"),
        ("[a, b]", "[a, b, d]\npinned: true", "Three.", "Trois.", "01-01", "01-03"),
        FACT,
        PORT,
    )
    fact = parse_fact(text.encode(), "owner", "port")

    assert (set(fact.tags), fact.pinned, fact.body) == ({*"bcd"}, True, "Un.\nTwo.\nTrois.")
    assert "mine: 1.10\n" in text and "# From ops" in text and "updated: 2025-01-03" in text
    assert not conflicts


@pytest.mark.parametrize("other", ["It is 2", "'a: [b], #c'", '"---\\n{x}"', "no"])
def test_the_later_value_of_a_fact_is_used_and_the_other_stays_text(other):
    text, conflicts = both(("It is 1", other), ("It is 1", "It is 3", "01-01", "01-02"), FACT, PORT)
    given = read_raw_keys(changed(PORT, "It is 1", other).encode())["description"]

    assert parse_fact(text.encode(), "owner", "port").description == "It is 3"
    assert conflicts == [("description", {"It is 3", given})]


def test_changes_that_are_sound_only_apart_are_a_conflict():
    text, conflicts = both(
        ("tags:", "valid_from: 2025-06-01\ntags:"),
        ("tags:", "valid_to: 2025-02-01\ntags:"),
        FACT,
        PORT,
    )

    assert parse_fact(text.encode(), "owner", "port")
    assert [values for _, values in conflicts] == [{"2025-06-01", "2025-02-01"}]


@pytest.mark.parametrize("path", ["projects/shop/identity.md", FACT, ORG, "notes.json"])
def test_a_file_that_cannot_be_merged_keeps_both_versions(path):
    a, b = b"---\n[one", b"---\n\xfftwo"

    result = merge({path: "---\n"}, {path: a}, {path: b})

    assert sorted(result.values()) == [a, b] and len(list_merge_conflicts(result)) == 1


def test_strangers_with_one_name_stay_two_projects():
    def api(owner):
        described = f'id = "{owner}1234"\nremotes = ["example.com/{owner}/api"]\n'
        return {"projects/api/project.toml": described, "projects/api/api.org": f"* TODO {owner}\n"}

    result = merge({}, api("x"), api("y"))

    boards = {Path(path).parent.name: one for path, one in result.items() if path.endswith(".org")}
    assert sorted(boards.values()) == [b"* TODO x\n", b"* TODO y\n"] and "api" in boards
