"""Entries of another journal, each under its own day in ours."""

from datetime import datetime

from backstory.actions.desk import TaskStore
from backstory.actions.importing import marks
from backstory.actions.importing.run import ImportRun
from backstory.actions.importing.work import deterministic_id
from backstory.actions.knowledge import JOURNAL_SOURCE
from backstory.base.errors import BadInput
from backstory.transfer.importers import form
from backstory.work import journal
from backstory.work.org import files
from backstory.work.org.heading import Heading, format_org_time, parse_org_time
from backstory.work.org.outline import shift_to_level


def import_journal(run: ImportRun, desk: TaskStore) -> None:
    if not (items := run.items_of_type(form.JournalEntry)):
        return
    path = desk.resolver.locations.journal
    if any(one.resolve() == path.resolve() for one in {item.file for item in items}):
        run.warnings.append(f"{path} is in use where it is, so it needs no import.")
        return
    file = files.load_org_file(path)
    outline, here = file.outline, {one.id for one, _ in journal.iter_entries(file.outline)}
    by_place: dict[tuple[datetime, bool], list[Heading]] = {}
    for item in items:
        heading = item.entry.heading
        id = heading.get_property("CAPTURE_ID") or deterministic_id(
            run.item_hash(item) + marks.item_content(item)
        )
        with run.collect_errors(f"{item.file}, {item.day}"):
            if not (day := parse_org_time(item.day)):
                raise BadInput("That is not a day.")
            if run.record_if_new(item) and id not in here:
                time = parse_org_time(f"{item.day} {heading.title[:5]}") or day
                created = heading.get_property("CREATED") or format_org_time(time)
                heading = heading.with_properties(CAPTURE_ID=id, CREATED=created)
                if heading.get_property("PROJECT_MEMORY") and (
                    project := journal.entry_project(item.entry)
                ):
                    name = desk.resolver.canonical_name(project)
                    link = name and journal.make_file_link(desk.resolver.board_path(name), path)
                    heading = heading.with_property("PROJECT_MEMORY", link) if link else heading
                tree = [
                    Heading(one.text, outline.keywords)
                    for one in (heading, *item.entry.subtree[1:])
                ]
                by_place.setdefault((day, bool(heading.keyword)), []).extend(
                    shift_to_level(tree, 1)
                )
                title = item.entry.title if heading.keyword else item.entry.text
                run.report_item("journal entry", "", title, f"capture:{id}")
    for (day, is_todo), headings in sorted(by_place.items()):
        outline = journal.insert_entries(outline, day, headings, is_todo=is_todo)
    if by_place and not run.dry_run:
        files.save_org_file(file, outline)
        desk.changed_projects[JOURNAL_SOURCE] = None
