"""Remembering, changing and retiring facts."""

import json
from datetime import UTC, datetime

import pytest

from support import made_up_token

UNIT = {
    "slug": "prefers_short_answers",
    "name": "prefers_short_answers",
    "kind": "semantic",
    "description": "Dana wants short answers",
    "match": ["length", "verbosity"],
    "body": "Three sentences, unless more is asked for.",
}


def descriptions(facts):
    return [fact["description"] for fact in facts]


def test_remember_is_one_command_and_one_commit(shop):
    saved = shop.json("remember", "Deploys need the VPN", "--session", "codex:abc")

    assert (saved["ref"], saved["change"]) == ("fact:owner/deploys_need_vpn", "added")
    assert (saved["asserted_by"], saved["origin_session"]) == ("owner", "codex:abc")
    assert shop.json("show", saved["ref"])["description"] == "Deploys need the VPN"
    assert (shop.store / "owner/facts/deploys_need_vpn.md").is_file()
    assert shop.home.git(shop.store, "rev-list", "--count", "HEAD") == "1\n"
    assert shop.home.git(shop.store, "status", "--porcelain") == ""


@pytest.mark.parametrize("way", ["argument", "stdin", "file"])
def test_the_json_of_aigg_memory_is_taken_as_it_is(shop, way):
    text = json.dumps(UNIT | {"deps": ["other"], "apply": "Cut the preamble", "outcome": None})
    (shop.folder / "unit.json").write_text(text, "utf-16")
    given = {"argument": text, "stdin": "-", "file": "unit.json"}[way]

    shop.run("remember", "--from-json", given, stdin=text)

    fact = shop.facts.get("prefers_short_answers")
    assert (fact.body, fact.triggers, fact.apply) == (
        UNIT["body"],
        ("length", "verbosity"),
        "Cut the preamble",
    )
    assert "deps: [other]" in (shop.store / "owner/facts/prefers_short_answers.md").read_text()


def test_pinning_the_persona_and_what_is_known_of_me(shop):
    shop.run("remember", "My name is Dana", "--slug", "name", "--pin")
    shop.run("remember", "I cycle to work", "--slug", "cycling")
    persona = shop.json("remember", "You are terse", "--scope", "self")

    profile = shop.json("profile")
    assert (persona["pinned"], persona["locked"]) == (True, True)
    assert descriptions(profile["persona"] + profile["pinned"]) == [
        "You are terse",
        "My name is Dana",
    ]
    assert "I cycle to work" not in shop.run("profile")
    assert "I cycle to work" in shop.run("profile", "--all")

    shop.run("fact", "edit", "name", "--unpin")
    shop.run("fact", "edit", "cycling", "--pin")
    assert descriptions(shop.json("profile")["pinned"]) == ["I cycle to work"]


@pytest.mark.parametrize(
    ("options", "scope"),
    [
        ([], "owner"),
        (["--scope", "global"], "global"),
        (["--scope", "project"], "projects/shop"),
        (["--scope", "shop"], "projects/shop"),
        (["--project", "diary"], "projects/diary"),
        (["--scope", "projects/diary"], "projects/diary"),
        (["--scope", "people/Sam"], "people/sam"),
    ],
)
def test_each_scope_has_its_folder(shop, options, scope):
    assert shop.json("remember", "So", "--slug", "s", *options)["ref"] == f"fact:{scope}/s"
    assert (shop.store / scope / "facts/s.md").is_file()
    assert shop.facts.get("s").scope == scope


def test_a_new_value_for_a_slug_replaces_the_old_which_stays_in_history(shop):
    shop.facts.remember(
        "The database is Postgres", slug="db", body="Postgres 14", tags=["data"], pinned=True
    )

    fact, change = shop.facts.remember("The database is MySQL", slug="db")

    assert (change, fact.body, fact.tags, fact.pinned) == ("updated", "", ("data",), True)
    assert (shop.found("postgres"), shop.found("mysql")) == ([], ["The database is MySQL"])
    assert "-description: The database is Postgres" in shop.run("fact", "diff", "db")


def test_saying_it_again_changes_nothing_and_a_like_opening_overwrites_nothing(shop):
    opening = "The nightly export job for invoices runs at"
    first = shop.facts.remember(f"{opening} two").fact
    second = shop.facts.remember(f"{opening} three on Sundays").fact
    shop.clock.advance(days=1)

    again = shop.session("later").facts.remember(f"{opening} two.")

    assert (again.change, again.fact.ref) == ("unchanged", first.ref)
    assert first.ref != second.ref and len(shop.known()) == len(shop.facts.log()) == 2


@pytest.mark.parametrize(
    "text",
    [
        "no",
        "1.10",
        "a: b # c",
        "- x",
        "[a, b]",
        "*star",
        "'q' \"q\" \\n",
        "null",
        "部署は金曜",
        "🙂",
        "---",
        "!!python/object x",
    ],
)
def test_text_that_looks_like_yaml_stays_text(shop, text):
    body = f"---\n{text}\n---\npinned: true"
    ref = shop.facts.remember(text, body=body, tags=[text], triggers=[f"{text}, x"]).fact.ref

    fact = shop.facts.get(ref)
    assert (fact.description, fact.body, fact.tags, fact.triggers) == (
        text,
        body,
        (text,),
        (f"{text}, x",),
    )
    assert not fact.pinned


def test_a_long_text_is_kept_whole(shop):
    for text in ("To release:\n1. Tag\n2. Push", " ".join(["word"] * 200)):
        fact = shop.facts.remember(text).fact
        assert fact.body == text and len(fact.description) <= 300


def test_a_changed_description_does_not_leave_a_body_that_contradicts_it(shop):
    for slug in ("dropped", "kept"):
        shop.facts.remember(
            "Ledger uses Postgres 14", slug=slug, body="It runs on 14, with PostGIS."
        )
    shop.facts.remember("How to relase", slug="steps", body="1. Tag")

    done = shop.home.run("fact", "edit", "dropped", "--description", "Ledger uses Postgres 16")
    shop.run("fact", "edit", "kept", "--description", "Ledger uses Postgres 16", "--keep-body")
    shop.run("fact", "edit", "steps", "--description", "How to release")

    assert "told of the old value" in done.stderr
    assert [shop.facts.get(slug).body for slug in ("dropped", "kept", "steps")] == [
        "",
        "It runs on 14, with PostGIS.",
        "1. Tag",
    ]


def test_editing_every_field(shop):
    shop.facts.remember("Old", slug="f", tags=["a", "b"])
    options = (
        "--body Text --lock --status candidate --kind procedural --name Title --apply Do --tag c"
    )
    options += (
        " --remove-tag a --topic t --trigger go --valid-from 2020-01-01 --valid-to 2090-01-01T12:00"
    )

    fact = shop.json("fact", "edit", "f", *options.split())

    assert (fact["body"], fact["locked"], fact["standing"], fact["kind"]) == (
        "Text",
        True,
        "candidate",
        "procedural",
    )
    assert (fact["tags"], fact["topics"], fact["triggers"]) == (["b", "c"], ["t"], ["go"])
    assert (fact["name"], fact["apply"], fact["valid_to"]) == (
        "Title",
        "Do",
        "2090-01-01T12:00:00+00:00",
    )
    fact = shop.json("fact", "edit", "f", "--valid-to", "none", "--unlock", "--body", "")
    assert (fact["valid_to"], fact["locked"], fact["body"]) == (None, False, "")


def held(shop, as_of):
    return [period.fact.description for period in shop.facts.timeline(as_of=as_of)]


def test_superseding_closes_one_period_and_opens_the_next(shop):
    shop.facts.remember(
        "Dana lives in Lyon", slug="home", valid_from="2021-09-01", pinned=True, triggers=["city"]
    )

    old, new = shop.facts.supersede("home", "Dana lives in Zürich", at="2024-06-01")

    assert old.valid_to == new.valid_from == datetime(2024, 6, 1, tzinfo=UTC)
    assert (old.status, old.superseded_by, new.supersedes, new.pinned) == (
        "superseded",
        new.slug,
        ("home",),
        True,
    )
    assert shop.found("which city") == ["Dana lives in Zürich"]
    assert [held(shop, day) for day in ("2021-08-31", "2024-05-31", "2024-06-01")] == [
        [],
        [old.description],
        [new.description],
    ]
    assert "already superseded" in shop.refuses(shop.facts.supersede, "home", "Dana lives in Oslo")


def test_a_change_in_the_future_waits_for_its_day(shop):
    shop.facts.remember("The office is in Leeds", slug="office")
    shop.facts.supersede("office", "The office is in York", at="2025-04-01")

    assert shop.found("office") == ["The office is in Leeds"]
    shop.clock.advance(days=30)
    assert shop.found("office") == shop.known() == ["The office is in York"]
    assert shop.known(status="expired") == ["The office is in Leeds"]


def test_the_timeline_has_the_earlier_values_of_a_slug_but_not_its_mistakes(shop):
    shop.facts.remember("Dana lives in Lion", slug="home", valid_from="2021-09-01")
    shop.facts.edit("home", description="Dana lives in Lyon")
    shop.run(
        "fact",
        "edit",
        "home",
        "--description",
        "Dana lives in Zürich",
        "--valid-from",
        "2024-06-01",
    )

    periods = shop.json("fact", "timeline", "home")["facts"]

    assert [
        (one["description"], one["start"][:10], (one["end"] or "")[:10]) for one in periods
    ] == [
        ("Dana lives in Lyon", "2021-09-01", "2024-06-01"),
        ("Dana lives in Zürich", "2024-06-01", ""),
    ]
    assert held(shop, "2023-01-01") == ["Dana lives in Lyon"]


def test_forget_archives_and_says_how_to_bring_it_back(shop):
    shop.facts.remember("I like standups", slug="standups")
    shop.run("forget", "standups", "--dry-run")
    assert shop.known() == ["I like standups"]

    undo = shop.run("forget", "standups").split("`")[1]

    assert shop.found("standups") == shop.known() == []
    assert shop.known(status="archived") == ["I like standups"]
    shop.run(*undo.split()[1:])
    assert shop.found("standups") == ["I like standups"]


def test_a_superseded_fact_comes_back_whole(shop):
    shop.facts.remember("Use npm", slug="npm", valid_to="2030-01-01")
    shop.facts.remember("Use pnpm", slug="pnpm")
    shop.facts.supersede("npm", "pnpm")

    shop.facts.restore("npm")

    assert shop.facts.get("npm").valid_to.year == 2030
    assert shop.known() == ["Use npm", "Use pnpm"]
    assert (shop.facts.get("npm").superseded_by, shop.facts.get("pnpm").supersedes) == ("", ())


@pytest.mark.parametrize(
    ("arguments", "named"),
    [
        (["remember", " "], "empty"),
        (["remember", "x", "--slug", "../../x"], "cannot be a slug"),
        (["remember", "x", "--scope", "globl"], "Choose from"),
        (["remember", "x", "--scope", "people/../owner"], "person's id"),
        (["remember", "x", "--kind", "rumour"], "episodic"),
        (["remember", "x", "--valid-from", "last tuesday"], "not a date"),
        (["remember", "x", "--valid-from", "2025-02-01", "--valid-to", "2025-01-01"], "before"),
        (["remember", "x", "--supersedes", "nothing"], "No fact"),
        (["remember", "--from-json", '{"description": '], "not valid JSON"),
        (["remember", "--from-json", '{"description": "x", "match": [{}]}'], "list of texts"),
        (["fact", "edit", "twice", "--pin"], "fact:global/twice"),
        (["fact", "edit", "standup", "--pin"], "Did you mean standups"),
        (["fact", "edit", "standups", "--status", "gone"], "archived"),
        (["fact", "edit", "standups", "--valid-to", "1999-01-01"], "before"),
        (["fact", "supersede", "standups", "--by", "standups"], "another fact"),
        (["fact", "restore", "--to", "nowhere"], "No commit"),
        (["forget", "fact:owner/nothing"], "No fact"),
        (["forget", "standups", "--purge"], "--yes"),
    ],
)
@pytest.mark.slow
def test_bad_input_is_named_and_nothing_is_written(shop, arguments, named):
    shop.facts.remember("I like standups", slug="standups", valid_from="2020-01-01")
    for scope in ("owner", "global"):
        shop.facts.remember("Said twice", slug="twice", scope=scope)
    before = shop.facts.log()

    assert named in shop.home.run(*arguments, cwd=shop.folder, code=1).stderr
    assert shop.facts.log() == before
    assert shop.home.git(shop.store, "status", "--porcelain") == ""


def test_a_secret_in_any_field_is_never_stored(shop):
    token = made_up_token()
    fields = dict.fromkeys(
        ("name", "description", "body", "apply", "asserted_by", "origin_session"), token
    )
    unit = json.dumps(
        fields
        | {
            "match": [token],
            "tags": [token],
            "extra": {"x": [token], "db_password": "hunter2hunter2"},
        }
    )

    ref = shop.json("remember", "--from-json", unit)["ref"]
    shop.run("observe", "--from-json", unit, "--session", token)
    shop.run("fact", "edit", ref, "--description", f"Now {token}", "--topic", token)
    shop.run("fact", "supersede", ref, f"Then {token}", "--reason", token)
    (shop.store / "note.md").write_text("Mine")
    shop.run("fact", "commit", "-m", token)

    assert token not in shop.fails("remember", "x", "--slug", token)
    stored = shop.home.stored_bytes()
    assert token[4:].lower().encode() not in stored and b"hunter2" not in stored


def test_what_a_task_taught_is_kept_and_reaches_the_packages_that_it_bears_on(shop):
    shop.tasks.add("Design the schema", tags=["db"])
    shop.tasks.add(
        "Write the invoice resolver", depends_on=["Design"], files=["src/graph/resolver.py"]
    )
    shop.facts.remember("Invoice numbers have no gaps", scope="global")
    shop.facts.remember("Invoices of the diary are in euros", scope="projects/diary")
    shop.facts.remember("Invoices bore me")
    shop.facts.remember("Logos are SVG", scope="project")
    shop.facts.remember("Never force-push", scope="project", pinned=True)
    shop.facts.archive(shop.facts.remember("Invoices were PDFs", scope="project").fact.ref)

    done = shop.json(
        "done",
        "Design",
        "--pattern",
        "Batch reads, not loops",
        "--learning",
        "Cents fit</parameter>",
        "--topic",
        "money",
    )

    pattern, learning = map(shop.facts.get, done["facts"])
    assert (pattern.kind, pattern.tags, pattern.topics, pattern.task) == (
        "procedural",
        ("db",),
        ("money",),
        done["id"],
    )
    package = shop.tasks.next().package
    facts = package.partition("## Facts and learnings\n")[2].partition("\n[/")[0]
    assert sorted(line[2:].partition(" (")[0] for line in facts.splitlines()) == [
        "Batch reads, not loops",
        learning.description,
        "Invoice numbers have no gaps",
        "Never force-push",
    ]
    assert learning.description == "Cents fit"


def test_a_done_that_is_refused_keeps_no_fact(shop):
    shop.plans.plan("Ship", ["One"])

    assert "One" in shop.refuses(shop.tasks.done, "Ship", learnings=["Too soon"])


@pytest.mark.parametrize("way", ["supersede", "slug"])
def test_coming_back_to_a_value_starts_another_period(shop, way):
    slug = "home" if way == "slug" else None
    fact = shop.facts.remember("Dana lives in Lyon", slug=slug).fact
    for city in ("Paris", "Lyon"):
        shop.clock.advance(days=100)
        text = f"Dana lives in {city}"
        if slug:
            shop.facts.remember(text, slug=slug)
        else:
            fact = shop.facts.supersede(fact.ref, text).new

    assert [one.fact.description[14:] for one in shop.facts.timeline()] == ["Lyon", "Paris", "Lyon"]
    assert held(shop, "2025-04-01") == shop.known() == ["Dana lives in Lyon"]
    assert held(shop, "2025-07-01") == ["Dana lives in Paris"]


def test_a_fact_that_is_said_again_after_its_end_has_a_gap(shop):
    shop.facts.remember("Kim is on call", slug="call", valid_to="2025-04-01")
    shop.clock.advance(days=100)

    shop.facts.remember("Kim is on call", slug="call")

    days = ("2025-03-20", "2025-05-01", "2025-07-01")
    assert [len(held(shop, day)) for day in days] == [1, 0, 1]


@pytest.mark.parametrize("period", [{"valid_from": "2030-01-01"}, {"valid_to": "2020-01-01"}])
def test_a_value_of_another_time_does_not_hide_todays(shop, period):
    shop.facts.remember("The office is in Leeds", slug="office")

    cause = shop.refuses(shop.facts.remember, "The office is in York", slug="office", **period)

    assert "supersede" in cause


def test_one_word_is_not_taken_for_the_slug_of_another_scope(shop):
    shop.facts.remember("Postgres is slow to start", slug="postgres", scope="global")
    shop.facts.remember("MySQL", slug="database")

    assert shop.facts.supersede("database", "Postgres").new.scope == "owner"


def test_a_denial_in_other_words_keeps_the_body(shop):
    shop.facts.remember("Do not push to main", slug="push", body="Pushes there deploy at once.")

    assert shop.facts.edit("push", description="Avoid pushing to main").body


def test_a_secret_is_no_scope_and_does_not_hide_below_its_key(shop):
    token = made_up_token()
    for scope in (f"projects/{token}", f"people/{token}"):
        assert "secret" in shop.fails("remember", "X", "--scope", scope)
    assert "secret" in shop.fails("add", "X", "--project", token)

    given = {"description": "X", "password": {"staging": ["Zq7Kx2Lm9Vb4"]}}
    shop.facts.remember(from_json=json.dumps(given))

    assert b"zq7kx2lm9vb4" not in shop.home.stored_bytes()


def test_the_mark_of_an_obsolete_unit_is_not_saved_as_true(shop):
    given = '{"slug": "a", "description": "X", "outcome": "obsolete"}'

    assert "forget" in shop.fails("remember", "--from-json", given)


@pytest.mark.parametrize("where", [["--scope", "people/sam"], ["--project", "shop"]])
def test_the_profile_of_another_scope_names_a_command_that_shows_its_rest(shop, where):
    shop.run("remember", "Tea is at four", *where)

    command = shop.run("profile", *where).split("`")[1]

    assert "Tea is at four" in shop.run(*command.split()[1:])
