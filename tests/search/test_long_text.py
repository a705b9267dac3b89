"""The middle of long output, edits and calls is found like their ends."""

import pytest

FILLER = "all is well here\n" * 120
MIDDLE = f"{FILLER}the walrus ate my parseLedger in C++, 部署\n{FILLER}"
WRITERS = {
    "output": lambda session: session.command("make", MIDDLE),
    "call": lambda session: session.command(f"echo {MIDDLE}"),
    "new text": lambda session: session.edit("/a.py", "", MIDDLE),
    "replaced text": lambda session: session.edit("/a.py", MIDDLE, "gone"),
}


@pytest.mark.parametrize("place", WRITERS)
@pytest.mark.slow
def test_the_middle_is_found_by_words_and_by_phrase(home, place):
    session = WRITERS[place](home.claude().user("Go"))

    for query in (
        "walrus",
        "walr",
        "ledger",
        "C++",
        "部署",
        '"署"',
        '"the walrus ate my"',
        "walrsu",
    ):
        (hit,) = home.memory.search(query)
        assert hit.id == session.id
        assert "the walrus ate" in hit.snippet
        assert hit.highlights
    assert home.ids('"ate walrus"') == []


@pytest.mark.slow
def test_a_phrase_is_found_wherever_the_text_is_cut(home):
    words = [f"w{number}x" for number in range(420)]
    text = " ".join(words)
    ran = home.claude().user("Go").command(text)
    printed = home.claude().user("Go").command("make", text)

    for start in (*range(92, 112), *range(328, 356)):
        phrase = " ".join(words[start : start + 3])
        assert set(home.ids(f'"{phrase}"')) == {ran.id, printed.id}, phrase


def test_what_was_said_ranks_above_the_middle_of_a_log(home):
    said = home.claude().turn("Who fed the walrus?")
    logged = home.claude().user("Go").command("make", MIDDLE)

    assert home.ids("walrus") == [said.id, logged.id]


def test_forgetting_erases_the_middle(home):
    session = home.claude().user("Go").command("make", MIDDLE)
    home.claude().turn("Stay")
    home.memory.index()
    assert b"walrus" in home.stored_bytes()

    home.memory.forget(session.id)

    assert home.ids("walrus") == []
    assert b"walrus" not in home.stored_bytes()
