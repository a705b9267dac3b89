"""Real Emacs is the judge of what an Org file says."""

import json
import re
import shutil
import subprocess
from datetime import UTC, datetime

import pytest

from support.org_texts import BY_HAND, HOSTILE

pytestmark = pytest.mark.skipif(not shutil.which("emacs"), reason="Emacs is not installed")

DUMP = """
(princ (json-encode (vconcat (org-element-map (org-element-parse-buffer) 'headline
  (lambda (h)
    (goto-char (org-element-property :begin h))
    `((level . ,(org-element-property :level h))
      (state . ,(org-element-property :todo-keyword h))
      (done . ,(org-entry-is-done-p))
      (priority . ,(org-entry-get nil "PRIORITY"))
      (title . ,(org-element-property :raw-value h))
      (tags . ,(vconcat (org-element-property :tags h)))
      (commented . ,(org-element-property :commentedp h))
      (scheduled . ,(org-entry-get nil "SCHEDULED"))
      (timestamp . ,(org-entry-get nil "TIMESTAMP"))
      (files . ,(vconcat (org-entry-get-multivalued-property nil "FILES")))
      (properties . ,(org-entry-properties nil 'standard))))))))
"""


def emacs(home, path, *forms):
    """Visit the file as a person would. One that asks to run code is an error."""
    program = f"""(progn (require 'org) (require 'json)
      (setq make-backup-files nil org-enforce-todo-dependencies t)
      (advice-add 'hack-local-variables-confirm :override (lambda (&rest _) (kill-emacs 3)))
      (find-file (getenv "FILE")) {" ".join(forms)})"""
    done = subprocess.run(
        [shutil.which("emacs"), "-Q", "--batch", "--eval", program],
        env=home.env | {"FILE": str(path), "LC_ALL": "C.UTF-8"},
        stdin=subprocess.DEVNULL,
        capture_output=True,
        encoding="utf-8",
        timeout=120,
    )
    assert done.returncode == 0, done.stderr
    return done.stdout


def at(text):
    return f'(goto-char (point-min)) (search-forward "{text}") (org-back-to-heading)'


def assert_agree(shop):
    """Returns Emacs's headings."""
    ours = shop.tasks.board().tasks
    headings = json.loads(emacs(shop.home, shop.file, DUMP))
    theirs = [one for one in headings if one["state"]]
    assert [one["state"] for one in theirs] == [
        one.state for task in ours for one in (task, *task.steps)
    ]
    rest = iter(theirs)
    for task in ours:
        heading, steps = next(rest), [next(rest) for _ in task.steps]
        assert heading["properties"].get("WORK_ID", task.id) == task.id
        assert (
            heading["priority"]
            == {"critical": "A", "high": "B", "medium": "C", "low": "D"}[task.priority]
        )
        assert heading["properties"].get("DEPENDS_ON", "").split() == task.depends_on
        assert len(heading["tags"]) == len(task.tags)
        assert [
            step["properties"].get("STEP_ID", our.id)
            for step, our in zip(steps, task.steps, strict=True)
        ] == [step.id for step in task.steps]
        title = heading["title"].replace("\u200b", "").replace("↵", "\n")
        assert title == task.title.replace("\u200b", "").replace("↵", "\n") + (
            f" [{task.progress}]" if steps else ""
        )
    return headings


@pytest.mark.slow
def test_emacs_agrees_on_states_properties_and_progress(shop):
    shop.tasks.add(
        "Schema",
        priority="critical",
        tags=["db", "needs-review"],
        files=["a.py", "my file.py"],
        type="ops",
    )
    shop.tasks.add(
        "Export", priority="low", depends_on=["Schema"], criteria=["Fast"], notes="Words"
    )
    shop.tasks.block(shop.tasks.add("Tax", priority="high").id, "No sandbox")
    shop.tasks.cancel(shop.tasks.add("XLS").id)
    shop.tasks.done("Schema", verified=True, decisions=["Cents"])
    shop.plans.plan("Ship", list("ABCDE"))
    shop.plans.complete_step("Ship")
    shop.plans.cancel_step("Ship", "b")
    shop.plans.start_step("Ship")

    headings = assert_agree(shop)

    by_title = {one["title"]: one for one in headings}
    assert [one["title"] for one in headings if one["level"] == 1] == [
        "Inbox",
        "Tasks",
        "Human Notes",
        "Decisions",
        "Archived Captures",
        "Log",
    ]
    assert by_title["Schema"]["files"] == ["a.py", "my file.py"]
    assert by_title["Schema"]["tags"] == ["db", "needs_review"]
    assert by_title["Schema"]["properties"].items() >= {"TYPE": "ops", "VERIFIED": "yes"}.items()
    assert by_title["Tax"]["properties"]["BLOCKED_REASON"] == "No sandbox"
    assert by_title["Cents"]["properties"]["CAPTURE_TYPE"] == "decision"
    assert [one["title"] for one in headings if one["done"]] == ["Schema", "XLS", "A", "B"]
    counted_again = emacs(
        shop.home, shop.file, "(org-update-statistics-cookies t) (princ (buffer-string))"
    )
    assert "Ship [2/5]" in counted_again
    assert re.sub(" +", " ", counted_again) == re.sub(" +", " ", shop.text())


@pytest.mark.slow
def test_emacs_finds_no_structure_in_our_texts(shop):
    for text in HOSTILE:
        task = shop.tasks.add(
            text, notes=text, criteria=[text], files=[text], tags=[text], steps=[text]
        )
        shop.tasks.block(task.id, text)
        shop.captures.add("n", text, body=text)
    shop.captures.add("n", "x", body="x\nLocal Variables:\neval: (boom)\nEnd:".replace("x\n", ""))

    headings = assert_agree(shop)

    assert len(headings) == 6 + 1 + 2 + len(HOSTILE) * (3 + 3)
    assert not any(one["commented"] or one["scheduled"] or one["timestamp"] for one in headings)
    assert {one["priority"] for one in headings} == {"C"}
    assert sum(bool(one["tags"]) for one in headings) == len(HOSTILE)
    assert not any(one["properties"].get("WORK_ID") == "forged" for one in headings)


@pytest.mark.slow
def test_we_agree_after_emacs_has_changed_the_file(shop):
    shop.tasks.add("Schema")
    shop.tasks.add("Export", depends_on=["Schema"], notes="Words")
    shop.plans.plan("Ship", ["Analyze", "Implement"])
    shop.captures.add("i", "An idea")

    emacs(
        shop.home, shop.file,
        "(setq org-log-done 'time org-adapt-indentation t)",
        at("TODO Schema"), '(org-todo "DONE")',
        at("TODO Export"), '(org-priority ?A) (org-set-tags \'("csv")) (org-schedule nil "2025-01-06")',
        '(org-set-property "Effort" "2:00") (org-clock-in) (org-clock-out)',
        at("TODO Analyze"), '(org-todo "DONE")',
        at("TODO Implement"), '(org-insert-todo-heading-respect-content) (insert "Deploy")',
        at("Ship ["), '(org-insert-todo-heading-respect-content) (insert "Added in Emacs")',
        "(save-buffer)",
    )  # fmt: skip

    assert_agree(shop)
    board = shop.board()
    assert list(board) == ["Schema", "Export", "Ship", "Added in Emacs"]
    assert (board["Export"].status, board["Export"].tags, board["Export"].notes) == (
        "ready",
        ["csv"],
        "Words",
    )
    assert board["Ship"].progress == "1/3"
    assert shop.tasks.next().task.title == "Export"
    shop.tasks.done("Export", notes="Good", from_git=False)
    shop.tasks.edit("Added in Emacs", add={"depends_on": ["Ship"]})
    shop.plans.complete_step("Ship")
    export = next(one for one in assert_agree(shop) if one["title"] == "Export")
    assert (export["scheduled"], export["properties"]["EFFORT"]) == ("<2025-01-06 Mon>", "2:00")
    assert "CLOCK: [" in shop.text()


@pytest.mark.slow
def test_emacs_enforces_the_same_order_of_steps(shop):
    shop.plans.plan("Ship", ["Analyze", "Implement"])

    blocked = emacs(
        shop.home,
        shop.file,
        *(
            f"{at(title)} (princ (org-entry-blocked-p))"
            for title in ("TODO Analyze", "TODO Implement", "Ship [")
        ),
    )

    assert blocked == "niltt"


@pytest.mark.slow
def test_emacs_reads_our_changes_to_a_hand_written_file(shop):
    shop.write(BY_HAND.replace("\n", "\r\n").encode("utf-8-sig"))
    shop.tasks.block("Pay the invoice", "No money")
    typed = shop.tasks.start("Typed without an id").task

    by_title = {one["title"]: one for one in json.loads(emacs(shop.home, shop.file, DUMP))}

    pay = by_title["Pay the invoice"]
    assert (pay["state"], pay["scheduled"], pay["tags"]) == (
        "BLOCKED",
        "<2026-02-20 Fri>",
        ["money", "urgent"],
    )
    assert pay["properties"].items() >= {"BLOCKED_REASON": "No money", "X-OWNER": "Ana"}.items()
    assert (by_title[typed.title]["state"], by_title[typed.title]["properties"]["WORK_ID"]) == (
        "NEXT",
        typed.id,
    )


@pytest.mark.slow
def test_the_journal_is_a_date_tree_to_emacs(shop):
    shop.captures.add("J", "Write release notes")
    shop.captures.add("j", "Prose")
    journal = shop.home.data / "memory/journal.org"
    before = journal.read_text("utf-8")

    found = emacs(
        shop.home,
        journal,
        "(require 'org-datetree) (org-datetree-find-date-create '(3 10 2025)) (widen) (princ (buffer-string))",
    )

    assert found == before
    todo = next(one for one in json.loads(emacs(shop.home, journal, DUMP)) if one["state"])
    assert (todo["title"], todo["scheduled"]) == ("Write release notes", "<2025-03-10 Mon>")
    assert "CAPTURE_ID" in todo["properties"]


@pytest.mark.slow
@pytest.mark.parametrize(
    ("setting", "command"),
    [
        ("", "org-archive-subtree"),
        ("#+ARCHIVE: old_%s::datetree/\n", "org-archive-subtree"),
        ("#+PROPERTY: ARCHIVE ::* Old\n", "org-archive-subtree"),
        ("", "org-archive-to-archive-sibling"),
        ("", "org-toggle-archive-tag"),
    ],
)
def test_what_emacs_archives_is_finished_and_keeps_its_id(shop, setting, command):
    shop.write(f"{setting}* Tasks\n** DONE Typed by hand\n")
    shop.tasks.add("Schema")
    shop.tasks.add("Given up")
    shop.tasks.add("Export", depends_on=["Schema", "Given up"], steps=["Skipped", "Write"])
    shop.tasks.done("Schema", notes="Totals are in cents")
    ids = {title: task.id for title, task in shop.board().items()}

    headlines = ("DONE Typed by hand", "DONE Schema", "TODO Given up", "TODO Skipped")
    forms = [f"{at(headline)} ({command})" for headline in headlines]
    emacs(shop.home, shop.file, "(require 'org-archive)", *forms, "(save-some-buffers t)")

    assert {title: (task.id, task.status) for title, task in shop.board().items()} == {
        "Typed by hand": (ids["Typed by hand"], "done"),
        "Schema": (ids["Schema"], "done"),
        "Given up": (ids["Given up"], "cancelled"),
        "Export": (ids["Export"], "ready"),
    }
    assert shop.found("cents", kind="task") == ["Schema"]
    assert "Totals are in cents" in shop.tasks.next().package
    assert shop.plans.start_step().step.title == "Write"
    assert shop.memory.status().health.problems == []


@pytest.mark.slow
def test_a_date_counts_on_the_days_that_the_agenda_shows_it(shop):
    stamps = [
        f"{keyword}: <2025-{day}{cookie}>"
        for keyword in ("SCHEDULED", "DEADLINE")
        for day in ("02-08", "03-03", "03-09", "03-10", "03-11", "03-17", "03-24", "03-25", "04-09")
        for cookie in ("", " +1w", " .+2d", " -1d", " --2d", " ++1m -1w", " -1m", " -36h")
    ]
    shop.write("".join(f"* TODO t{n}.\n{stamp}\n" for n, stamp in enumerate(stamps)))
    agenda = emacs(
        shop.home,
        shop.file,
        "(require 'org-agenda)",
        "(advice-add 'org-today :override (lambda () (calendar-absolute-from-gregorian '(3 10 2025))))",
        "(princ (org-agenda-get-day-entries buffer-file-name '(3 10 2025) :deadline :scheduled))",
    )
    ours = [
        title
        for title, task in shop.board().items()
        if task.due or (task.scheduled and task.status == "ready")
    ]
    assert sorted(ours) == sorted(re.findall(r"t\d+\.", agenda))


def test_a_time_with_its_offset_is_still_a_timestamp(shop):
    shop.home.configure('timezone = "America/Los_Angeles"\n')
    shop.clock.now = datetime(2026, 7, 28, 3, 40, tzinfo=UTC)
    shop.tasks.add("Export invoices")
    read = """(let ((stamp (org-timestamp-from-string (org-entry-get nil "CREATED"))))
      (princ (format-time-string "%F %R " (org-timestamp-to-time stamp))))"""
    found = r"""(princ (length (org-map-entries t "CREATED=\"[2026-07-27 Mon 20:40]\"")))"""
    a_day_later = '(search-forward "-07-2") (org-timestamp-up-day) (save-buffer)'

    output = emacs(shop.home, shop.file, at("Export invoices"), read, found, a_day_later)

    assert output == "2026-07-27 20:40 1"
    assert shop.task("Export").created == datetime(2026, 7, 29, 3, 40, tzinfo=UTC)
