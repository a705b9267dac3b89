"""A session that is printed a piece at a time reads the same as one that is loaded whole."""

import pytest

pytestmark = pytest.mark.slow


@pytest.fixture
def ref(home):
    session = home.claude()
    for number in range(30):  # More blocks than stay unpacked.
        session.turn(f'Prompt {number}: "é" \\ 🎉', f"Answer {number}\nin two lines")
    home.memory.index()
    return f"claude-code:{session.id}"


def test_lazy_messages_can_be_read_in_any_order(home, ref):
    whole, lazy = home.memory.show(ref).messages, home.memory.show(ref, lazy=True).messages

    assert [message.text for message in whole[-2:]] == [
        'Prompt 29: "é" \\ 🎉',
        "Answer 29\nin two lines",
    ]
    assert (len(lazy), list(lazy), lazy[::-7], lazy[-1]) == (60, whole, whole[::-7], whole[-1])


def test_streamed_json_is_one_object(home, ref):
    shown, exported = home.json("show", ref), home.json("export", "session", ref)

    assert [message["text"] for message in shown["messages"]] == home.said(ref)
    assert exported == {
        "ref": ref,
        "format": "markdown",
        "path": None,
        "text": home.memory.exports.session(ref).text,
    }
