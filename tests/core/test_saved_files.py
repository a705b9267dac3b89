"""Files that people edit read the same however they were saved, or the cause is named."""

import re
import subprocess

import pytest

from support import BIN, Home, Shop

FORMS = {
    "crlf": lambda text: text.replace("\n", "\r\n").encode(),
    "cr": lambda text: text.replace("\n", "\r").encode(),
    "bom": lambda text: text.encode("utf-8-sig"),
    "utf-16": lambda text: f"\ufeff{text}".replace("\n", "\r\n").encode("utf-16-le"),
    "utf-16-be": lambda text: f"\ufeff{text}".encode("utf-16-be"),
    "spaces": lambda text: text.replace("\n", " \t\n").encode(),
    "blank lines": lambda text: f"\n\n{text}\n\n".encode(),
}
every_form = pytest.mark.parametrize("saved", FORMS.values(), ids=FORMS)

CURSOR = """\
---
name: Billing
todos:
  - id: schema
    content: Design the schéma
    status: completed
  - id: export
    content: Export invoices
    dependencies: [schema]
  - id: old
    content: Dropped
    status: cancelled
---
# Billing

## Write the overview
"""


def check_cursor_plan(plan):
    schema, export = plan.tasks
    assert (schema.title, schema.state) == ("Design the schéma", "DONE")
    assert (export.title, export.depends_on) == ("Export invoices", [schema.id])


@every_form
def test_a_plans_front_matter(shop, saved):
    check_cursor_plan(shop.ingest(saved(CURSOR)))


def test_a_plans_front_matter_in_other_letter_case_and_after_a_comment(shop):
    text = re.sub(r"\w+:|completed|cancelled", lambda word: word[0].capitalize(), CURSOR)

    check_cursor_plan(shop.ingest(text))
    check_cursor_plan(shop.ingest(CURSOR.replace("name:", "# Mine\n\nname:")))


def test_a_fault_in_a_plans_front_matter_is_named_by_its_line(shop):
    assert "at line 5" in shop.refuses(shop.ingest, "\n---\ntodos:\n  - id: a\n\tcontent: b\n---\n")


@every_form
def test_a_folded_plan(shop, saved):
    text = "<details>\n<summary>More</summary>\n- [ ] Model\n- [ ] View\n</details>\n"

    assert [task.title for task in shop.ingest(saved(text)).tasks] == ["Model", "View"]


@every_form
def test_a_project_file_is_changed_as_it_was_saved(shop, saved):
    shop.tasks.add("First")
    path = shop.file.with_name("project.toml")
    text = f'# Café\n{path.read_text("utf-8")}description = "Tills"\n'
    path.write_bytes(saved(text))

    shop.projects.rename("shop", "store")

    before, after = saved(text), (shop.store / "projects/store/project.toml").read_bytes()
    encoding = "utf-16" if before[0] >= 0xFE else "utf-8"
    old, new = before.decode(encoding), after.decode(encoding)
    assert after[:3] == before[:3]
    assert set(new.splitlines()) - set(old.splitlines()) == {'former_names = ["shop"]'}
    assert set(old.splitlines()) <= set(new.splitlines())
    assert set(re.findall(r"\r\n?|\n", new)) == set(re.findall(r"\r\n?|\n", old))


@pytest.mark.slow
def test_a_project_file_in_utf_16_is_merged_by_sync(shop, tmp_path):
    shop.home.git(tmp_path, "init", "--bare", remote := tmp_path / "remote.git")
    shop.tasks.add("First")
    path, other = shop.file.with_name("project.toml"), Shop(Home(tmp_path / "other"))
    shop.run("sync", remote, "--yes")
    other.run("sync", remote, "--yes")
    theirs, text = other.file.with_name("project.toml"), path.read_text("utf-8")
    path.write_bytes(f'{text}description = "Café"\n'.encode("utf-16"))
    theirs.write_bytes(f'{text}aliases = ["till"]\n'.encode())

    other.run("sync", "--yes")
    shop.run("sync", "--yes")

    content = path.read_bytes()
    merged = content.decode("utf-16" if content[0] >= 0xFE else "utf-8")
    assert 'description = "Café"' in merged and 'aliases = ["till"]' in merged


def test_a_project_files_key_in_other_letter_case_is_named(shop):
    shop.tasks.add("First")
    with shop.file.with_name("project.toml").open("a") as file:
        file.write('Aliases = ["till"]\n')

    assert "write Aliases as aliases" in shop.run("status")


@every_form
def test_an_identity(shop, saved):
    shop.tasks.add("First")
    shop.file.with_name("identity.md").write_bytes(saved("You run the café.\nBe brief.\n"))

    assert re.search(r"\nYou run the café\.[ \t]*\nBe brief\.", shop.memory.brief())


def test_an_identity_in_another_encoding_is_named(shop):
    shop.tasks.add("First")
    shop.file.with_name("identity.md").write_bytes("You run the café.".encode("cp1252"))

    assert "identity.md is not valid UTF-8 at byte 15" in shop.memory.brief()


def test_the_byte_at_fault_is_counted_from_the_start_of_the_file(shop):
    path = shop.fact_file("menu", "Soup")
    path.write_bytes(content := b"\xef\xbb\xbfCaf\xe9 au lait")

    assert "not valid UTF-8 at byte 6" in shop.refuses(shop.facts.edit, "menu", pinned=True)
    assert path.read_bytes() == content


@pytest.mark.parametrize("line", ["description:\xa0Tills", "tags: [a]\nkind:\xa0episodic\nname: b"])
def test_a_no_break_space_in_front_matter_is_named(shop, line):
    shop.fact_file("pasted", f"---\n{line}\n---\nText\n")

    number = 2 + ("\n" in line)
    assert f"Line {number} has a no-break space" in shop.refuses(shop.facts.get, "pasted")


def test_an_edit_that_would_hide_the_closing_line_is_refused(shop):
    shop.fact_file("odd", "---\nname: Tills\n\x85apply: Always\n---\nText\n")

    assert "cannot be changed safely" in shop.refuses(shop.facts.edit, "odd", apply="")


def test_opencodes_server_is_found_in_a_file_in_utf_16(home):
    home.memory.install(["opencode"])
    path = home.path / ".config/opencode/opencode.json"
    path.write_bytes(path.read_text("utf-8").encode("utf-16"))
    path.with_suffix(".jsonc").write_text("{}")

    home.memory.uninstall(["opencode"])

    assert not path.exists() or "backstory" not in path.read_text("utf-16")


@pytest.mark.parametrize("line", ["description: Tills\t", "description:\tTills\t# Ours"])
def test_a_fact_with_tabs_is_edited_and_keeps_them(shop, line):
    path = shop.fact_file("tabbed", f"---\n{line}\n---\n")

    assert shop.facts.edit("tabbed", pinned=True).description == "Tills"
    assert line in path.read_text("utf-8")


@pytest.mark.parametrize("encoding", ["utf-16", "utf-8-sig", "latin-1"])
@pytest.mark.slow
def test_a_capture_from_stdin(shop, encoding):
    command, text = [BIN / "backstory", "cap", "note", "-"], "Müller\r\n".encode(encoding)

    done = subprocess.run(
        command, input=text, env=shop.home.env, cwd=shop.folder, capture_output=True
    )

    is_refused = encoding == "latin-1"
    assert (done.returncode, b"at byte 1" in done.stderr) == (is_refused, is_refused)
    assert [one.title for one in shop.captures.list()] == ["Müller"] * (not is_refused)
