"""Entries of another journal, each under its own day in ours."""

from datetime import datetime

from backstory.actions.desk import Desk
from backstory.actions.importing import marks
from backstory.actions.importing.run import Run
from backstory.actions.importing.work import derived_id
from backstory.actions.knowledge import JOURNAL
from backstory.base.errors import BadInput
from backstory.transfer.importers import form
from backstory.work import journal
from backstory.work.org import files
from backstory.work.org.heading import Heading, read_time, write_time
from backstory.work.org.outline import shifted


def bring(run: Run, desk: Desk) -> None:
    if not (items := run.of(form.JournalEntry)):
        return
    path = desk.directory.locations.journal
    if any(one.resolve() == path.resolve() for one in {item.file for item in items}):
        run.remarks.append(f"{path} is in use where it is, so it needs no import.")
        return
    file = files.load(path)
    outline, here = file.outline, {one.id for one, _ in journal.entries(file.outline)}
    by_place: dict[tuple[datetime, bool], list[Heading]] = {}
    for item in items:
        heading = item.entry.heading
        id = heading.get("CAPTURE_ID") or derived_id(run.mark(item) + marks.version(item))
        with run.attempt(f"{item.file}, {item.day}"):
            if not (day := read_time(item.day)):
                raise BadInput("That is not a day.")
            if run.is_new(item) and id not in here:
                time = read_time(f"{item.day} {heading.title[:5]}") or day
                created = heading.get("CREATED") or write_time(time)
                heading = heading.with_properties(CAPTURE_ID=id, CREATED=created)
                if heading.get("PROJECT_MEMORY") and (project := journal.project_of(item.entry)):
                    name = desk.directory.known_as(project)
                    link = name and journal.link_to(desk.directory.file(name), path)
                    heading = heading.with_property("PROJECT_MEMORY", link) if link else heading
                tree = [
                    Heading(one.text, outline.keywords) for one in (heading, *item.entry.tree[1:])
                ]
                by_place.setdefault((day, bool(heading.keyword)), []).extend(shifted(tree, 1))
                title = item.entry.title if heading.keyword else item.entry.text
                run.report("journal entry", "", title, f"capture:{id}")
    for (day, is_todo), headings in sorted(by_place.items()):
        outline = journal.keep(outline, day, headings, is_todo=is_todo)
    if by_place and not run.dry_run:
        files.save(file, outline)
        desk.changed[JOURNAL] = None
