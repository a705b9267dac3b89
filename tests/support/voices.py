"""Say in short what a session holds of the person's own words."""

from datetime import timedelta

from support.transcripts import START


def heard(home):
    """Index, and return each prompt, refused call and interruption of the only session."""
    assert home.memory.index().problems == []
    (conversation,) = home.everything()
    return [
        (
            message.occasion or message.origin,
            message.text if message.role == "user" else message.role,
        )
        for message in conversation.messages
        if message.occasion or message.role in ("user", "task")
    ]


def assert_same_line_by_line(home, other_home, path):
    """Check that a log which is indexed after each of its lines gives what one pass gave."""

    def held(home):
        return [
            (shown.session.title, shown.session.prompts, shown.messages)
            for shown in home.everything()
        ]

    copy = other_home.path / path.relative_to(home.path)
    copy.parent.mkdir(parents=True)
    for line in path.read_bytes().splitlines(keepends=True):
        with copy.open("ab") as file:
            file.write(line)
        other_home.memory.index()
    assert held(other_home) == held(home) != []


def moment(seconds):
    """Return the time, in milliseconds, that is this many seconds into the usual story."""
    return int((START + timedelta(seconds=seconds)).timestamp() * 1000)
