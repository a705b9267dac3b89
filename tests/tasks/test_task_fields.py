"""Every field in the table of `work/fields.py` can be set, is shown everywhere, and merges."""

import pytest

from backstory.tasks.fields import FIELDS, Merge, labelled

from support.machines import agree
from support.web_server import serving


def each(fields):
    return pytest.mark.parametrize("field", fields, ids=lambda field: field.name)


def change(machine, field, text):
    given = {"add": {field.name: [text]}} if field.is_list else {field.name: text}
    machine.tasks.edit("Export", **given)


@each(labelled())
def test_a_field_is_set_shown_and_emptied(shop, tmp_path, field):
    flag = field.option.flags[0]

    added = shop.json("add", "Export", flag, "walrus tusk")

    assert added[field.name] == (["walrus tusk"] if field.is_list else "walrus tusk")
    shop.memory.exports.board(tmp_path / "export")
    assert "walrus tusk" in (tmp_path / "export" / f"{added['id']}.md").read_text("utf-8")
    package = shop.tasks.next(peek=True).package
    assert f"## {field.package_label or field.label}\n- walrus tusk" in package
    with serving(shop) as ui:
        page = ui.get("/task", ref=added["ref"], project="shop").text
    for text in (page, shop.run("task", "show", "Export")):
        assert "walrus tusk" in text.partition(field.label)[2]
    assert bool(shop.memory.search("walrus", kind="task")) == field.is_searched

    emptying = [field.option.remove_flag, "walrus tusk"] if field.is_list else [flag, ""]
    assert not shop.json("task", "edit", "Export", *emptying)[field.name]


@each([*labelled(), FIELDS["tags"], FIELDS["notes"]])
def test_two_machines_changes_merge_by_the_fields_rule(pair, field):
    a, b = pair
    a.tasks.add("Export")
    agree(a, b)
    change(a, field, "walrus")
    change(b, field, "narwhal")

    conflicts = agree(a, b).conflicts

    value = getattr(a.task("Export"), field.name)
    if field.merge is Merge.CONFLICT:
        (conflict,) = conflicts
        assert {value, conflict.b} == {"walrus", "narwhal"}
    else:
        items = value if field.merge is Merge.UNION else value.splitlines()
        assert (sorted(items), conflicts) == (["narwhal", "walrus"], [])
