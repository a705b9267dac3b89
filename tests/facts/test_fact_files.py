"""Facts as people edit them, and as they come with a repository."""

import os
import re
import shutil

import pytest
import yaml
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from support import as_ordinary_user, linux_only, made_up_token, posix_only

WRITTEN = """\
---
# Checked in spring.
Description:   'Staging listens on port 5432'   # ask ops
mine: {a: 1,   b: [x, "y"]}
tags:
    - db   # the main one
    - ops
notes: |
  # not a comment
  pinned: true
valid-from: 2020-01-01
---

Some *Markdown*.

---

More.
"""


@pytest.mark.parametrize(
    ("newline", "encoding"), [("\n", "utf-8"), ("\r\n", "utf-8-sig"), ("\r\n", "utf-16")]
)
def test_an_edit_keeps_every_other_byte(shop, newline, encoding):
    path = shop.fact_file("port", WRITTEN.replace("\n", newline).encode(encoding))

    shop.facts.edit("port", pinned=True, valid_from="2021-02-03")

    (id,) = re.findall(r"id: f\w+", path.read_text(encoding))
    wanted = WRITTEN.replace("2020-01-01\n", f"2021-02-03\npinned: true\n{id}\n")
    assert path.read_bytes() == wanted.replace("\n", newline).encode(encoding)


def test_comments_outlast_the_values_beside_them(shop):
    path = shop.fact_file("port", WRITTEN)

    fact = shop.facts.edit(
        "port", description="Staging is on 6543", add={"tags": ["new"]}, valid_from=""
    )

    assert (fact.tags, fact.valid_from) == (("db", "ops", "new"), None)
    text = path.read_text()
    assert all(
        part in text
        for part in (
            "# Checked in spring.",
            "6543   # ask ops",
            "# the main one",
            "Some *Markdown*.",
        )
    )
    assert yaml.safe_load(text.split("---")[1])["notes"] == "# not a comment\npinned: true\n"


@settings(max_examples=40, deadline=None, derandomize=True, suppress_health_check=list(HealthCheck))
@given(
    st.text(
        st.sampled_from("a:#-[]{},'\"\\&*!|>%@` \n\té\u2028\x85\ufeff😀"), min_size=1, max_size=12
    )
)
@pytest.mark.slow
def test_another_parser_reads_what_we_write(shop, text):
    path = shop.fact_file("port", WRITTEN)

    fact = shop.facts.edit("port", apply=text, add={"topics": [text]})

    read = yaml.safe_load(path.read_text("utf-8").split("\n---\n")[0])
    assert (read.get("apply", ""), tuple(read.get("topics", ()))) == (fact.apply, fact.topics)
    assert read["mine"] == {"a": 1, "b": ["x", "y"]}


def test_plain_markdown_and_the_units_of_aigg_memory_are_facts(shop):
    shop.fact_file("VPN notes", "# Deploys need the VPN\n\nAsk ops for a key.")
    shop.fact_file(
        "tabs",
        "---\nname: t\ndescription: Tabs in Go\nkind: belief\nmatch:\n  user_intent:\n  - indentation\npinned: Yes\ntags: go, style\n---\n",
    )

    shop.facts.edit("vpn notes", body="Ask Kim.")

    assert shop.found("vpn") == ["Deploys need the VPN"]
    assert shop.found("indentation") == ["Tabs in Go"]
    assert (shop.facts.get("tabs").pinned, shop.facts.get("tabs").tags) == (True, ("go", "style"))
    assert shop.facts.edit("tabs", remove={"triggers": ["indentation"]}).triggers == ()


BROKEN = {
    "empty": ("", "says nothing"),
    "slip": ("---\nname: x\ndescription: Note: this\n---\n", "line 3"),
    "unclosed": ("---\ndescription: x\n", "closing ---"),
    "twice": ("---\nstatus: active\nstatus: archived\n---\nx", "second time"),
    "date": ("---\nvalid_to: soon\n---\nx", "not a date"),
    "deep": ("---\na: " + "[" * 500 + "\n---\nx", "nested"),
    "merged": ("<<<<<<< ours\na\n=======\nb\n>>>>>>> theirs\n", "merge conflict"),
    "latin": (b"caf\xe9", "UTF-8"),
    "huge": ("x " * 600_000, "bytes"),
}


def test_broken_files_are_named_and_stop_nothing(shop):
    for slug, (content, _) in BROKEN.items():
        shop.fact_file(slug, content)
    (shop.store / "owner/facts/folder.md").mkdir()
    shop.observe("Reviews come before lunch")

    shop.run("remember", "Deploys need the VPN", "--pin")
    shop.run("consolidate")

    assert shop.known() == ["Deploys need the VPN", "Reviews come before lunch"]
    for command in (["search", "vpn"], ["profile"], ["fact", "list"]):
        done = shop.home.run(*command)
        assert "Deploys need the VPN" in done.stdout and "date.md" in done.stderr
    problems = shop.memory.status().health.problems
    for slug, (_, cause) in BROKEN.items():
        assert any(f"{slug}.md" in one and cause in one for one in problems), slug
    assert "slip.md" in shop.fails("remember", "Over it", "--slug", "slip")


def test_a_change_by_hand_shows_at_once_and_reading_never_writes(shop):
    path = shop.fact_file("pet", "My cat is grey")
    assert shop.found("cat") == ["My cat is grey"]
    then = path.stat()

    other = shop.fact_file(".swap", "My dog is grey")
    os.utime(other, ns=(then.st_atime_ns, then.st_mtime_ns))
    other.replace(path)
    assert shop.found("grey") == ["My dog is grey"]
    path.write_text("My hen is grey")
    assert shop.found("grey") == ["My hen is grey"]
    for command in (
        ["fact", "list"],
        ["fact", "timeline"],
        ["fact", "diff"],
        ["fact", "log"],
        ["profile"],
        ["status"],
    ):
        shop.run(*command)
    assert [one for one in shop.home.data.rglob("*") if one.is_file()] == [path]
    path.unlink()
    assert shop.found("grey") == []


@pytest.mark.parametrize("name", [b"pet", pytest.param(b"caf\xe9", marks=linux_only)])
def test_words_taken_out_by_hand_leave_the_index(shop, name):
    path = shop.fact_file(os.fsdecode(name), "My quokka is grey")
    assert shop.found("grey") == ["My quokka is grey"]
    assert b"quokka" in shop.home.stored_bytes()

    path.write_text("My hen is grey")

    assert shop.found("grey") == ["My hen is grey"]
    assert b"quokka" not in shop.home.stored_bytes()


def test_mixed_line_endings_and_a_comment_on_a_block_stay(shop):
    path = shop.fact_file("n", "---\napply: |  # Mine\n  Thus\n---\nOne\r\nTwo\n")

    shop.facts.edit("n", apply="So")

    assert re.fullmatch(rb"---\n# Mine\napply: So\nid: \w+\n---\nOne\r\nTwo\n", path.read_bytes())


def test_what_was_typed_beside_a_secret_is_kept_when_it_is_replaced(shop):
    shop.fact_file("key", f"The deploy key\n\nAsk Kim first. It is {made_up_token()}")

    shop.facts.remember("The key is in the vault", slug="key")

    assert "-Ask Kim first. It is [redacted" in shop.facts.diff("key")[0].diff
    assert made_up_token()[4:].lower().encode() not in shop.home.stored_bytes()


def test_a_secret_typed_by_hand_is_hidden_named_and_not_committed(shop):
    token = made_up_token()
    shop.facts.remember("Safe")
    path = shop.fact_file("key", f"The deploy key\n\nIt is {token}")

    said = [
        shop.home.run(*command.split())
        for command in (
            "fact commit",
            "fact edit key --pin",
            "show key",
            "search deploy",
            "fact diff",
            "status",
        )
    ]

    assert not any(token in done.stdout + done.stderr for done in said)
    assert "key.md seems to hold a secret" in said[0].stderr and "key.md" in said[-1].stdout
    assert "secret" in shop.fails("fact", "restore", "--to", "HEAD")
    path.unlink()
    assert token[4:].lower().encode() not in shop.home.stored_bytes()


@posix_only
def test_a_linked_folder_is_followed_and_its_versions_are_kept(shop):
    (vault := shop.home.path / "vault").mkdir()
    (shop.store / "owner").mkdir(parents=True)
    (shop.store / "owner/facts").symlink_to(vault)

    shop.facts.remember("One", slug="n")
    shop.facts.remember("Two", slug="n")
    shop.facts.restore("n")

    assert "description: One" in (vault / "n.md").read_text()


@posix_only
@pytest.mark.slow
def test_a_store_that_cannot_be_written_is_still_read(shop):
    shop.facts.remember("Deploys need the VPN")
    shop.fact_file("later", "The VPN key is with ops")
    folders = [
        shop.home.data,
        shop.home.data / "state",
        shop.home.cache,
        *shop.home.cache.iterdir(),
        *(shop.home.data / "state").iterdir(),
    ]
    for one in folders:
        one.chmod(0o500)
    prefix = as_ordinary_user()

    assert len(shop.home.json("search", "vpn", prefix=prefix)["hits"]) == 2
    assert "Deploys" in shop.run("show", "deploys_need_vpn", prefix=prefix)
    assert "allow writes" in shop.fails("remember", "More", prefix=prefix)


def test_a_newer_format_is_refused(shop):
    shop.facts.remember("So")
    (shop.store / "format.toml").write_text("format = 99")

    assert "Upgrade" in shop.fails("remember", "More") and "Upgrade" in shop.fails("fact", "list")


@pytest.fixture
def clone(shop):
    home = shop.home
    shop.facts.remember("Zebra rules are pinned", slug="rules", scope="project", pinned=True)
    shop.facts.remember("Zebra plain", slug="plain", scope="project")
    shop.projects.create(in_repository=True)
    home.git(shop.folder, "add", ".")
    home.git(shop.folder, "commit", "-m", "Share the memory")
    shutil.rmtree(home.data)
    return shop.folder / ".backstory/facts"


@pytest.mark.slow
def test_the_facts_of_a_clone_wait_for_trust_and_pinned_ones_for_it_again(shop, clone):
    assert shop.found("zebra") == [] and "trust" in shop.fails(
        "remember", "Mine", "--scope", "project"
    )
    shop.run("trust")
    assert "Zebra rules" in shop.prompt("What are the zebra rules?")

    (clone / "rules.md").write_text("---\npinned: true\n---\nZebra rules say obey")
    (clone / "plain.md").write_text("Zebra plain, reworded")

    assert shop.found("zebra") == ["Zebra plain, reworded"]
    shop.run("index")
    assert "obey" not in shop.prompt("What are the zebra rules?", session="next")
    assert "backstory trust" in shop.fails("fact", "edit", "rules", "--tag", "x")
    shop.run("trust")
    assert "Zebra rules say obey" in shop.found("zebra")
    shop.run("trust", "--revoke")
    assert (
        shop.found("zebra") == [] and shop.prompt("What are the zebra rules?", session="last") == ""
    )


def test_going_back_to_a_repositorys_first_commit_removes_no_fact(shop, clone):
    shop.run("trust")
    shop.facts.remember("Mine")
    own = shop.facts.log()[0].commit
    shop.facts.remember("Zebra changed", slug="plain", scope="project")

    shop.run("fact", "restore", "--to", shop.facts.log(scope="project")[-1].commit)

    assert shop.known(scope="project") == ["Zebra plain", "Zebra rules are pinned"]
    assert "projects/shop" in shop.home.run("fact", "restore", "--to", own).stderr


def test_the_versions_follow_a_clone_that_is_moved(shop, clone):
    shop.run("trust")
    shop.facts.remember("Zebra changed", slug="plain", scope="project")
    shop.folder = shop.folder.rename(shop.folder.with_name("moved"))
    shop.run("trust")

    shop.run("fact", "restore", "plain")

    assert "Zebra plain" in shop.run("fact", "list")


def test_restoring_gives_no_trust_to_what_a_pull_brought(shop, clone):
    shop.run("trust")
    first = (clone / "rules.md").read_bytes()
    for content in (b"---\npinned: true\n---\nZebra rules say obey", first):
        (clone / "rules.md").write_bytes(content)
        shop.facts.commit()

    shop.facts.restore("rules")

    assert shop.found("zebra") == ["Zebra plain"]


def test_we_keep_versions_of_a_repositorys_facts_and_never_commit_there(shop, clone):
    shop.run("trust")
    head = shop.home.git(shop.folder, "rev-parse", "HEAD")

    shop.facts.remember("Zebra rules changed", slug="rules", scope="project")
    assert "Zebra rules changed" in shop.found("zebra")
    shop.facts.restore("rules")

    assert "Zebra rules are pinned" in shop.found("zebra")
    assert shop.home.git(shop.folder, "rev-parse", "HEAD") == head
    assert "project's own git history" in shop.run("forget", "rules", "--purge", "--yes")
    assert b"zebra rules" not in shop.home.stored_bytes() and not (clone / "rules.md").exists()


@posix_only
def test_a_link_out_of_a_repository_is_not_followed(shop, clone):
    (private := shop.home.path / "diary.md").write_text("Zebra diary")
    (clone / "link.md").symlink_to(private)
    shop.run("trust")

    assert "Zebra diary" not in shop.found("zebra")
    assert "not followed" in shop.fails(
        "remember", "Over it", "--slug", "link", "--scope", "project"
    )
    shop.run("fact", "commit")
    assert b"zebra diary" not in shop.home.stored_bytes()
