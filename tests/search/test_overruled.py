"""A turn that the person overruled is never shown without its correction, and reasons are given."""

import pytest

from support.mcp_client import served
from support.web_server import serving

ASKED = "Cache the session tokens in the gateway"
SAFE = "The gateway now caches session tokens for an hour. This is safe."
UNDO = "No, undo it. Revoked logins would stay valid, because nothing clears them."
PLAIN, CACHED = "token = fetch(user)", "token = cache.get(user, ttl=3600)"


def do_it(shop):
    session = shop.talk("first", days=3).user(ASKED)
    return session.edit(shop.folder / "gateway.py", PLAIN, CACHED).answer(SAFE)


def undo_it(shop, session, words=UNDO):
    session.user(words).edit(shop.folder / "gateway.py", CACHED, PLAIN).answer("Put back.")


def hits(shop, query, **options):
    shop.home.memory.index()
    return shop.memory.search(query, **options)


def overrulings(shop, ref="first"):
    shop.home.memory.index()
    return [(item.overruled_turn, item.kind) for item in shop.memory.show(ref).overruled]


def test_the_correction_leads_in_one_session(shop):
    undo_it(shop, do_it(shop))

    (hit,) = hits(shop, "gateway caches session tokens")

    assert (hit.turn, hit.snippet) == (2, UNDO)
    assert "session tokens" in hit.overrules


def test_the_correction_ranks_above_from_another_session_that_has_none_of_the_words(shop):
    do_it(shop)
    undo_it(shop, shop.talk("second", days=2))

    correction, loser = hits(shop, "caches session tokens")

    assert (correction.id, correction.snippet) == ("second", UNDO)
    assert (loser.id, loser.overruled.ref, loser.overruled.words) == ("first", correction.ref, UNDO)


@pytest.mark.slow
@pytest.mark.parametrize("is_same_session", [True, False])
def test_no_command_or_tool_shows_the_loser_before_its_correction(shop, is_same_session):
    first = do_it(shop)
    undo_it(shop, first if is_same_session else shop.talk("second", days=2))

    screens = [
        shop.run("blame", "gateway.py"),
        shop.run("search", "is the token cache safe"),
        shop.run("search", '"This is safe"'),
        shop.run("search", "safe", "--role", "assistant"),
        shop.run("show", "first", "--turn", "1"),
    ]
    with served(shop) as tool:
        screens += [tool("search", query="token cache safe"), tool("show", ref="first", turn=1)]
    with serving(shop) as site:
        screens += [site.get("/", q='"This is safe"').text, site.get("/session", ref="first").text]

    for screen in screens:
        before_loser = " ".join(screen.split()).partition("for an hour")[0]
        assert "Revoked logins would stay valid" in before_loser, screen


def test_a_filter_keeps_the_correction_out_of_the_hits_but_not_off_the_loser(shop):
    do_it(shop)
    shop.talk("second", "codex", days=2).turn(UNDO)

    (hit,) = hits(shop, "session tokens", agent="claude-code")

    assert (hit.id, hit.overruled.words) == ("first", UNDO)


@pytest.mark.parametrize("how", ["edit", "words", "checkout", "revert"])
def test_work_is_undone_after_other_sessions(shop, how):
    do_it(shop).user("commit").command("git commit -am Cache", "[main 1a2b3c4] Cache").answer("Ok.")
    shop.talk("between", days=2).turn("Redraw the logo in blue")
    later = shop.talk("later", days=1)
    if how == "edit":
        undo_it(shop, later, "Revoked logins must stop working at once")
    elif how == "words":
        later.turn("Undo the caching of session tokens in the gateway")
    elif how == "checkout":
        later.user("Revert the cache of session tokens").command("git checkout v1 -- gateway.py")
    else:
        later.user("Logins are stale").command("git revert --no-edit 1a2b3c4")

    assert overrulings(shop) == [(1, "undone")]
    assert overrulings(shop, "between") == []


@pytest.mark.parametrize(
    ("words", "path", "old", "new"),
    [
        (
            "Make the cache last two hours",
            "gateway.py",
            CACHED,
            "token = cache.get(user, ttl=7200)",
        ),
        ("Undo that", "logo.svg", "blue", "red"),
        ("The logo still doesn't load", "logo.svg", "blue", "red"),
    ],
)
def test_later_work_that_overrules_nothing(shop, words, path, old, new):
    do_it(shop)
    shop.talk("second", days=2).user(words).edit(shop.folder / path, old, new).answer("Done.")

    assert overrulings(shop) == []


def test_another_project_overrules_nothing(shop):
    do_it(shop)
    blog = shop.home.repository("blog")
    shop.home.claude("other", cwd=blog).user(UNDO).edit(blog / "gateway.py", CACHED, PLAIN)

    assert overrulings(shop) == []


def test_a_fix_that_was_undone_comes_last_with_its_correction(shop):
    error = "KeyError: 'gateway_token'"
    for id, days, new in (("sound", 5, "token = load(user)"), ("first", 3, CACHED)):
        session = shop.talk(id, days=days).user("Get the tests to pass").command("pytest", error, 1)
        session.edit(shop.folder / "gateway.py", f"{PLAIN} # {id}", new)
        session.command("pytest", "3 passed in 0.1s").answer("Fixed.")
    session.turn(UNDO)

    screen = " ".join(shop.run("fix", error).split())

    assert screen.index("load(user)") < screen.index("Revoked logins") < screen.index("cache.get")


def test_asking_what_was_rejected(shop):
    session = shop.talk("a", days=1).turn("Explain the gateway timeouts", "The gateway timeouts…")
    session.turn("Shorten the timeouts", "The gateway now gives up after a second.")
    session.turn("No, leave it at thirty")

    assert hits(shop, "gateway timeouts")[0].turn == 1
    assert hits(shop, "what did I reject about gateway timeouts")[0].snippet.startswith("No, leave")


CAUSE = "The invoice totals drift because each line is rounded before the sum."


@pytest.fixture
def diagnosed(shop):
    session = shop.talk("a", days=1).user("The invoice totals drift").answer(CAUSE, "tool_use")
    session.edit(shop.folder / "total.py", "round(x)", "x")
    session.answer("Done, all tests pass. The invoice totals no longer drift in checkout.")


@pytest.mark.parametrize(
    "why", ["why do", "Warum", "pourquoi", "¿por qué", "perché", "waarom", "почему", "为什么"]
)
def test_a_question_that_asks_why_gets_the_cause(shop, diagnosed, why):
    (hit,) = hits(shop, f"{why} invoice totals drift")

    assert (hit.snippet, hit.spellings) == (CAUSE, {})
    assert hit.conclusion == "The invoice totals no longer drift in checkout."


def test_a_hit_on_the_closing_report_concludes_with_the_cause(shop, diagnosed):
    assert f"why: {CAUSE}" in shop.run("search", "checkout")


def test_where_work_on_a_subject_stopped_is_in_its_latest_session(shop):
    shop.talk("plan", days=3).turn("Plan the parser", "The parser plan has two parser steps.")
    shop.talk("work", days=1).turn("Write the parser", "The parser lacks only comments.")

    assert hits(shop, "parser")[0].id == "plan"
    assert hits(shop, "where did we stop with the parser")[0].id == "work"
