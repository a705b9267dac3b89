"""Searching the history with the `semantic` extra, and its real models."""

import sqlite3
from contextlib import closing
from datetime import timedelta

import pytest

from support import SEMANTIC, START, as_ordinary_user, posix_only

pytestmark = pytest.mark.semantic

SIGN_IN = "Nobody can sign in, the password form rejects everyone"
LOGIN = "login authentication failure"
OTHERS = (
    ("Make the header blue", "I changed the stylesheet."),
    ("Speed up the nightly report", "An index on the date column halves its time."),
    ("Translate the footer into French", "It is translated."),
)


@pytest.fixture
def extra(home):
    home.env |= {"PYTHONPATH": str(SEMANTIC / "packages"), "HF_HUB_OFFLINE": "1"}
    home.cache.mkdir(parents=True)
    (home.cache / "models").symlink_to(SEMANTIC / "models")
    for prompt, answer in OTHERS:
        home.claude().turn(prompt, answer)
    return home


def found(home, *arguments, **options):
    return [hit["id"] for hit in home.json("search", *arguments, **options)["hits"]]


def vectors(home):
    (file,) = home.cache.glob("vectors-*.db")
    with closing(sqlite3.connect(file)) as db:
        return db.execute("SELECT count(vector) FROM vectors").fetchone()[0]


@pytest.mark.slow
def test_a_session_in_other_words_is_found_within_the_filters(extra):
    session = extra.codex().turn("Hello").turn(SIGN_IN, "The session cookie had expired.")
    extra.run("index")

    (hit,) = extra.json("search", LOGIN)["hits"]

    assert (hit["id"], hit["turn"], extra.ids(LOGIN)) == (session.id, 2, [])
    assert found(extra, LOGIN, "--agent", "codex", "--until", "2025-04-01") == [session.id]
    for narrower in (["--agent", "claude"], ["--since", "2025-04-01"], ["--role", "command"]):
        assert found(extra, LOGIN, *narrower) == []
    assert found(extra, f'"{LOGIN}"') == found(extra, "who won the football match") == []
    assert extra.prompt(LOGIN) == ""
    extra.configure('exclude.projects = ["shop"]')
    assert found(extra, LOGIN) == []


@pytest.mark.slow
def test_the_cross_encoder_puts_the_answer_above_the_same_words(extra):
    question = "How long is a refresh token valid?"
    echo = extra.claude().turn("The valid refresh token is too long for the column")
    answer = extra.claude().turn("Each refresh token that we issue is valid for thirty days")
    extra.run("index")

    assert found(extra, question)[:2] == [answer.id, echo.id]
    extra.configure('semantic.reranker = ""')
    assert found(extra, question)[:2] == [echo.id, answer.id]
    extra.configure('semantic.reranker = "nowhere"')
    first, second = (extra.run("search", question) for _ in range(2))
    assert ("nowhere cannot be loaded" in first.stderr, second.stderr) == (True, "")
    assert echo.id in first.stdout


@pytest.mark.slow
def test_the_job_makes_vectors_and_a_search_adds_the_last_few(extra):
    for number in range(16):
        extra.claude().turn(f"Rename button {number}")
    extra.event("Stop")
    made = vectors(extra)
    assert made >= 16 + len(OTHERS)

    session = extra.claude(start=START + timedelta(days=1)).turn(SIGN_IN)
    extra.event("Stop")
    assert vectors(extra) == made
    assert found(extra, LOGIN) == [session.id]

    session.turn("Thanks")  # Its last block is replaced.
    extra.memory.index()
    assert found(extra, LOGIN) == [session.id]
    assert extra.memory.why().failures == []


@pytest.mark.slow
def test_a_forgotten_session_leaves_no_vector(extra):
    session = extra.claude().turn(SIGN_IN)
    extra.run("index")
    (file,) = extra.cache.glob("vectors-*")

    extra.memory.forget(f"claude-code:{session.id}")

    assert not file.exists()
    assert found(extra, LOGIN) == []


@pytest.mark.slow
def test_forgetting_keeps_just_the_vectors_that_owe_nothing_to_what_it_erases(extra):
    def stored():
        (file,) = extra.cache.glob("vectors-*")
        with closing(sqlite3.connect(file)) as db:
            return [vector for (vector,) in db.execute("SELECT vector FROM vectors ORDER BY block")]

    extra.memory.index()
    session = extra.claude().user(SIGN_IN)
    session.time += timedelta(hours=2)
    session.answer("The session cookie had expired.").turn("Thanks, now rename the button")
    extra.run("index")
    *others, of_forgotten_prompt, later = stored()

    extra.memory.forget(f"claude-code:{session.id}", before=START + timedelta(hours=1))

    assert stored() == [*others, later]
    assert of_forgotten_prompt.lower() not in extra.stored_bytes()


@posix_only
@pytest.mark.slow
def test_damaged_or_read_only_vectors_stop_no_search(extra):
    session = extra.claude().turn(SIGN_IN)
    extra.run("index")
    (file,) = extra.cache.glob("vectors-*")
    file.write_bytes(b"garbage" * 1000)

    assert found(extra, LOGIN) == [session.id]

    later = extra.claude().turn("The password form has a typo")
    extra.memory.index()
    file.chmod(0o400)
    assert {*found(extra, "password form", prefix=as_ordinary_user())} == {session.id, later.id}
