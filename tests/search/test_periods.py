"""Questions about a time, and about where the work stopped."""

from datetime import UTC, datetime, timedelta

import pytest

NOW = datetime(2025, 6, 20, 15, tzinfo=UTC)
MAY = datetime(2025, 5, 2, 9, tzinfo=UTC)


@pytest.mark.parametrize("question", ["what did I do in May", "in may?", "what did we do on 2 May"])
def test_may_lists_its_sessions(home, question):
    home.claude("may", start=MAY).turn("Mend the fence")
    home.claude("june", start=NOW).turn("What did I do in May?")

    assert home.ids(question, now=NOW) == ["may"]


@pytest.mark.parametrize(
    ("question", "first"),
    [
        ("upload in May", "may"),
        ("upload in may with retries", "may"),
        ("upload 2 may fail", "june"),
        ("the upload we put in may be slow", "june"),
        ("the upload we put in may or may not work", "june"),
        ("May 2 threads upload", "june"),
    ],
)
def test_may_the_verb_is_no_date(home, question, first):
    home.claude("may", start=MAY).turn("Check the upload")
    home.claude("june", start=NOW).turn("Check the upload")

    assert home.ids(question, now=NOW)[0] == first


@pytest.mark.parametrize(
    "question",
    [
        "where did I stop yesterday",
        "Where did we leave off yesterday?",
        "yesterday, where was I?",
        "what was I working on yesterday afternoon",
        "how far did we get yesterday",
    ],
)
@pytest.mark.slow
def test_where_work_stopped_shows_how_that_periods_sessions_ended(shop, question):
    home = shop.home
    home.claude("old", start=MAY).turn("Stop the server; we get off work")
    long = home.claude("long", start=NOW - timedelta(days=1))
    long.turn("Mend the fence", "Begun.").turn("Now the gate", "The hinge is left.")
    long.at(NOW).turn("Paint it", "Painted today.")
    home.claude("cut", start=NOW - timedelta(hours=26)).turn("Dig", "Dug.").user("Plant a tree")
    shop.tasks.add("Stop the leak, leave work, get far")

    hits = shop.memory.search(question, now=NOW)

    assert [(hit.id, hit.turn, hit.snippet) for hit in hits] == [
        ("long", 2, "The hinge is left."),
        ("cut", 2, "Plant a tree"),
    ]


def test_where_work_stopped_may_name_a_subject_or_nothing(home):
    home.claude("fence", start=MAY).turn("Mend the fence").turn("Go on", "One post is left.")
    home.claude("server", start=NOW).turn("Stop the server", "It is down.").turn("Thanks", "Bye.")

    def shown(question):
        return [hit.snippet for hit in home.memory.search(question, now=NOW)]

    assert shown("where did we leave off") == ["Bye.", "One post is left."]
    assert shown("where did we stop with the fence") == ["One post is left."]
    assert shown("where did we stop the server") == ["Stop the server"]
