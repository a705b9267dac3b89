"""A mistake that people make gets its cause, and changes nothing."""

import shlex

import pytest

from support import Home, Shop, snapshot

REFUSED = {
    "blame ''": "Give the path",
    "how ''": "Give a command",
    "handoff": "has no session",
    "export backup .": "is not a file",
    "export backup ''": "The path is empty",
    "fact edit tea --remove-tag hot": "has no 'hot' among its tags",
    "fact edit tea --description ' '": "is empty",
    "fact supersede tea 'I like coffee' --by tea": "not both",
    "fact restore tea": "no earlier version",
    "import agendum nowhere": "does not exist",
    "import backup": "Give its file",
    "ingest nul.md": "NUL bytes",
    "project alias shop store --remove": "has no alias",
    "project alias shop ledger": "already stands for the project ledger",
    "sync ''": "git URL or a path",
    "task unblock Announce": "not blocked, but waiting",
    "step add Export Check --after Write --before Write": "not both",
    "step reopen Export Write": "is not finished",
    "remember --from-json []": "must be one object",
    """remember --from-json '{"description": "Tea", "slug": 7}'""": "must be text",
    "mcp --call search": "not JSON",
}
MISUSED = {
    "handoff --run": "needs --to",
    "fact edit tea": "Say what to change",
    "task edit Export": "Say what to change",
    "fact restore": "Name a fact",
    "forget tea --before 2020-01-01": "are for sessions",
    "forget --purge": "need a fact",
    "forget --lift 1 --dry-run": "no dry run",
    "remember": "Give the text",
    "task block Export": "give the reason",
}


@pytest.fixture(scope="module")
def shop(tmp_path_factory):
    shop = Shop(Home(tmp_path_factory.mktemp("refusals") / "Zoë Ünal"))
    shop.run("plan", "Export", "--step", "Write")
    shop.tasks.add("Announce", depends_on=["Export"])
    shop.projects.create("ledger")
    shop.facts.remember("I like tea", slug="tea")
    shop.home.claude("elsewhere", cwd="/code/blog").turn("Fix the feed")
    shop.memory.index()
    (shop.folder / "nul.md").write_text("1. Draw\0 the schema\n")
    return shop


@pytest.mark.parametrize(("line", "cause"), (REFUSED | MISUSED).items())
@pytest.mark.slow
def test_it_says_why_and_writes_nothing(shop, line, cause):
    before = snapshot(shop.store)

    code = 1 if line in REFUSED else 2
    ended = shop.home.run(*shlex.split(line), code=code, cwd=shop.folder, stdin="Not JSON")
    shop.home.wait_for_jobs()

    assert cause in ended.stderr and not ended.stdout and snapshot(shop.store) == before
    if line in REFUSED:
        assert len(ended.stderr.splitlines()) == 1
