"""The board and sessions as files that other programs read."""

from html.parser import HTMLParser

import pytest
import yaml
from markdown_it import MarkdownIt

from backstory import BackstoryError

from support import FIX, PROBLEM, made_up_token

HOSTILE = [
    "</pre></div></details><script>alert(1)</script><img src=x onerror=alert(1)>",
    "```\n# Heading\n````\n<b>bold</b>\n~~~\n[link](javascript:x) ![image](http://example.com/x)",
    "a\n---\nid: other\n===\n1. one\n- two\n> three\n| a | b |\n|---|---|\n[ref]: /x",
    "{{ 7 * 7 }} &amp; *stars* _under_ __dunder__ `ticks` ~~gone~~ back\\slash\\",
    "Code:\n    indented <i>\n\t```\nafter",
]


def as_read(markdown):
    """The kinds of element that a Markdown reader finds, its headings, and all its text."""
    tokens = MarkdownIt("commonmark").enable(["table", "strikethrough"]).parse(markdown)
    leaves = [leaf for one in tokens for leaf in one.children or [one]]
    kinds = {one.type.removesuffix("_open").removesuffix("_close") for one in leaves}
    headings = [
        tokens[at + 1].content for at, one in enumerate(tokens) if one.type == "heading_open"
    ]
    return kinds, headings, " ".join(" ".join(one.content for one in leaves).split())


def parted(path):
    front, body = path.read_text("utf-8").removeprefix("---\n").split("\n---\n", 1)
    return yaml.safe_load(front), body


class Page(HTMLParser):
    def __init__(self, html):
        super().__init__()
        self.tags, self.attributes, self.text, self.folded, self._fold = set(), set(), "", "", False
        self.feed(html)

    def handle_starttag(self, tag, attributes):
        self.tags.add(tag)
        self.attributes |= {name for name, _ in attributes}

    def handle_endtag(self, tag):
        self._fold = {"summary": True, "details": False}.get(tag, self._fold)

    def handle_data(self, data):
        self.text += data
        self.folded += data * self._fold


def test_each_task_is_a_file_with_its_steps_decisions_and_history(shop):
    first = shop.json("add", "Design the schema")["id"]
    second = shop.json("add", "Export invoices", "--depends-on", first, "--priority", "high")["id"]
    shop.write(
        shop.text().replace("* Human Notes", "*** DONE Write it\n*** TODO Ship it\n* Human Notes")
    )
    shop.run("done", first, "--decision", "Use Postgres, not SQLite")

    result = shop.json("export", "board", "out")

    folder = shop.folder / "out"
    assert sorted(result["files"]) == sorted(map(str, folder.iterdir()))
    fields, body = parted(folder / f"{second}.md")
    assert (fields["id"], fields["priority"], fields["depends_on"]) == (second, "high", [first])
    assert "## Steps\n\n- [x] Write it\n- [ ] Ship it\n" in body
    fields, body = parted(folder / f"{first}.md")
    assert (fields["title"], fields["state"]) == ("Design the schema", "DONE")
    assert "## Decisions\n\n- Use Postgres, not SQLite" in body
    assert all(event in body.partition("## History")[2] for event in shop.events(first))


@pytest.mark.parametrize("text", HOSTILE)
def test_a_tasks_text_stays_text(shop, text):
    task = shop.tasks.add(text, notes=text, criteria=[text])

    (path,) = shop.memory.exports.board("out").files

    fields, body = parted(path)
    kinds, headings, said = as_read(body)
    assert (fields["id"], fields["title"]) == (task.id, text)
    assert headings[1:] == ["Acceptance criteria", "History"]
    assert kinds <= {
        "heading",
        "paragraph",
        "text",
        "hardbreak",
        "fence",
        "bullet_list",
        "list_item",
    }
    assert said.count(" ".join(text.split())) >= 3


def test_ids_typed_by_hand_stay_in_the_folder_and_secrets_stay_out(shop):
    ids = ["../../escape", "Same", "same"]
    tasks = (f"** TODO Key {made_up_token()}\n:PROPERTIES:\n:WORK_ID: {id}\n:END:\n" for id in ids)
    shop.tasks.add("Start the project")
    shop.write("* Tasks\n" + "".join(tasks))

    shop.memory.exports.board("out")

    files = list((shop.folder / "out").iterdir())
    assert len({path.name.casefold() for path in files}) == 3
    assert not any(made_up_token() in path.read_text("utf-8") for path in files)


def test_a_users_file_is_replaced_only_by_force(shop):
    shop.tasks.add("One")
    shop.tasks.add("Two")
    exports = shop.memory.exports
    first, second = exports.board("out").files
    assert exports.board("out").files == [first, second]
    first.unlink()
    second.write_text("Mine")

    assert "--force" in shop.refuses(exports.board, "out")
    assert (first.exists(), second.read_text()) == (False, "Mine")
    assert "own store" in shop.refuses(exports.board, shop.store / "owner/facts")
    assert "not a folder" in shop.refuses(exports.board, second)
    exports.board("out", force=True)
    assert parted(second)[0]["title"] == "Two"


def test_a_session_is_a_page_with_commands_and_diffs_folded(home):
    talk = home.claude("s1").user(PROBLEM).command("pytest -q", "1 failed in 0.2s", code=1)
    talk.edit("/code/shop/export.py", "keep\nopen(path)", "keep\nopen(path, 'w')").answer(FIX)
    home.memory.index()

    assert home.json("export", "session", "s1", "--output", "s1.html")["format"] == "html"
    markdown = home.run("export", "session", "s1").stdout

    page = Page((home.path / "s1.html").read_text("utf-8"))
    assert FIX in page.text
    assert FIX not in page.folded
    assert "1 failed in 0.2s" in page.folded
    assert " keep\n-open(path)\n+open(path, 'w')" in page.folded
    assert "open" not in page.attributes
    assert "**Ran** exit 1\n\n```sh\npytest -q\n```" in markdown
    assert "```diff\n keep\n-open(path)\n+open(path, 'w')\n```" in markdown
    assert "--force" in home.fails(
        "export", "session", "s1", "--format", "markdown", "-o", "s1.html"
    )


@pytest.mark.parametrize("text", HOSTILE)
def test_a_sessions_text_stays_text(home, text):
    talk = home.claude("s1", branch=text).user(f"Look: {text}").command(text, text)
    talk.edit(text, "old", text).call(text, value=text).result(text).answer(text)
    home.memory.index()

    page = Page(home.memory.exports.session("s1", format="html").text)
    kinds, headings, said = as_read(home.memory.exports.session("s1").text)

    assert not page.tags & {"script", "img", "i", "link", "iframe"}
    assert not page.attributes & {"src", "onerror"}
    assert page.text.count(text) >= 4
    assert len(headings) == 2
    assert kinds <= {"heading", "paragraph", "text", "strong", "fence", "bullet_list", "list_item"}
    assert said.count(" ".join(text.split())) >= 6


def test_what_is_excluded_is_not_exported(home):
    home.claude("s1", cwd="/code/client").turn(PROBLEM)
    home.claude("s2").user(PROBLEM).command("cat .env", "WALRUS=1").answer(FIX)
    home.memory.index()
    home.configure('[exclude]\nprojects = ["client"]\npaths = [".env"]')

    with pytest.raises(BackstoryError, match="No session matches"):
        home.memory.exports.session("s1")
    assert "WALRUS" not in home.memory.exports.session("s2").text


def test_a_guest_is_refused(home):
    home.env["BACKSTORY_PRINCIPAL"] = "sam"

    for words in ("export board out", "export session s1", "export backup out", "restore out"):
        assert "the owner's" in home.fails(*words.split())
    assert not (home.path / "out").exists()
