"""The passage of a turn that gives its cause or its decision."""

import pytest

from backstory.agents.message import ANSWER, ANSWER_MARK, PLAN, Message
from backstory.core.terms import split_terms
from backstory.history.analysis.reasons import find_reason

DONE = Message("assistant", "Done. The export is updated, and all tests pass.", final=True)
CAUSE = "The writer opens the file in the locale's encoding, which has no Turkish letters."


def said(text):
    return Message("assistant", text)


def test_the_diagnosis_is_preferred_to_the_closing_report():
    turn = [
        Message("user", "The export crashes"),
        said("Let me look at the writer, because it is the last in the trace."),
        said(f"Found the issue. {CAUSE} Let me change that."),
        DONE,
    ]

    assert find_reason(turn).text == f"Found the issue. {CAUSE}"


def test_a_plan_gives_its_context():
    plan = f"# Write UTF-8\n## Context\n{CAUSE}\n## Steps\n- Edit export.py"

    assert find_reason([Message("task", plan, origin=PLAN), DONE]).text == CAUSE


def test_a_persons_choice_is_a_reason():
    choice = Message("user", f"Which encoding?{ANSWER_MARK}UTF-8 with a mark", occasion=ANSWER)

    assert find_reason([choice, DONE]).text == "Which encoding? → UTF-8 with a mark"


def test_a_turn_that_only_reports_has_no_reason():
    log = Message("command", "make", output="failed because the disk is full")

    assert find_reason([Message("user", "Update the export"), log, DONE]) is None


def test_the_words_looked_for_choose_between_reasons():
    retries = "I kept three retries because the bank's gateway drops the first request."
    turn = [said(f"The root cause is plain. {CAUSE}"), said(retries), DONE]

    assert CAUSE in find_reason(turn).text
    reason = find_reason(turn, split_terms("why three retries"))
    assert (reason.text, reason.coverage) == (retries, 1)


def test_a_passage_keeps_to_its_size():
    assert len(find_reason([said(f"The cause is this: {CAUSE * 9}")], max_chars=120).text) <= 120


@pytest.mark.parametrize(
    "text",
    [
        "Der Export bricht ab, weil die Datei als ASCII geöffnet wird.",
        "L'export échoue parce que le fichier est ouvert en ASCII.",
        "La exportación falla porque el archivo se abre en ASCII.",
        "Экспорт падает, потому что файл открыт в ASCII.",
        "导出失败是因为文件以 ASCII 打开。",
        "原因はファイルを ASCII で開いていることです。",
    ],
)
def test_reasons_in_other_languages(text):
    assert find_reason([said(text), DONE]).text == text
