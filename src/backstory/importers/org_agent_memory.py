"""org-agent-memory: an Org file a project, in the layout that ours have, and a journal."""

import re
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import suppress
from pathlib import Path

from backstory.core.errors import BadInput
from backstory.core.paths import Environment
from backstory.core.settings import Settings
from backstory.importers.files import glob_files, read_store_file
from backstory.importers.records import (
    Importer,
    ImportItem,
    JournalEntry,
    Leftover,
    OrgEntry,
    OrgRecord,
    SourceProject,
    StoreContents,
)
from backstory.org import files
from backstory.org.files import Outline
from backstory.org.heading import Heading
from backstory.projects.model import OrgLocations
from backstory.redaction.user_text import redact
from backstory.tasks import entries, journal, log
from backstory.tasks.board import LOG_SECTION, Board


def read_org_memory_store(path: Path, environment: Environment) -> StoreContents:
    """The path is a file, the folder of the projects' files, or the folder above that."""
    found = StoreContents()
    paths = [path] if path.is_file() else glob_files(path, "*.org")
    beneath = glob_files(path, "*/*.org")
    with suppress(BadInput):
        theirs = OrgLocations(environment, Settings())
        is_own = theirs.journal.is_file() and theirs.journal.parent != environment.memory_dir
        paths += [theirs.journal] * (
            is_own and theirs.folder == path and theirs.journal not in paths
        )
    for file in (*paths, *beneath):
        with found.collect_errors(file):
            parsed = files.parse_org_file(file, redact(read_store_file(file)).encode())
            if parsed.conflict_line:
                raise BadInput(f"it has a merge conflict at line {parsed.conflict_line}")
            board = Board(file.stem, parsed)
            is_project = len(board.sections) > 1 or "WORK_ID" in parsed.outline.to_bytes().decode()
            days = list(_days(parsed.outline))
            if days and not board.sections:
                _journal(file, parsed.outline, days, found)
            elif is_project or file == path or (board.sections and file in paths):
                found.items += _project(board, SourceProject(file.stem, file=file))
            elif parsed.outline.headings:
                found.warnings.append(f"{file} is neither a project nor a journal, and was left.")
    return found


def _project(board: Board, project: SourceProject) -> Iterator[ImportItem]:
    headings, name = board.outline.headings, project.name
    taken = {headings[at] for at in board.sections.values() if not headings[at].section.strip()}
    for entry in sorted(board.positions, key=board.positions.__getitem__):
        taken.update(entry.subtree)
        yield OrgEntry(f"{name}/{entry.KIND}/{entry.id}", project, entry)
    seen = Counter[str]()
    for record in reversed(list(log.iter_newest_first(board))):
        taken.update(record.subtree)
        key = f"{name}/{record.day}/{record.heading.title}/{record.heading.get_property('WORK_ID')}"
        seen[key] += 1
        yield OrgRecord(f"{key}/{seen[key]}", project, record)
    if LOG_SECTION in board.sections:
        days = (headings[at] for at in board.outline.children(board.sections[LOG_SECTION]))
        taken.update(
            one for one in days if journal.DAY_PATTERN.match(one.title) and not one.section.strip()
        )
    preamble = re.sub(r"(?m)^#(?:\+| ).*\n?", "", board.outline.preamble)
    if rest := "".join([preamble, *(one.text for one in headings if one not in taken)]).strip():
        yield Leftover(f"{name}/rest", project, f"the rest of {name}.org", rest)


def _days(outline: Outline) -> Iterator[tuple[str, int]]:
    for at, heading in enumerate(outline.headings):
        if not heading.keyword and (day := journal.DAY_PATTERN.match(heading.title)):
            yield day[1], at


def _journal(
    file: Path, outline: Outline, days: list[tuple[str, int]], found: StoreContents
) -> None:
    """It may be a diary too, so only what the tool may have written is taken."""
    headings, seen, others = outline.headings, Counter[str](), 0
    captured = {one.heading for one, _ in journal.iter_entries(outline)}
    taken: set[Heading] = set()
    for day, start in days:
        for part in outline.children(start):
            is_list = headings[part].title.lower() in ("logs", "tasks")
            for at in outline.children(part) if is_list else [part]:
                if headings[at] in taken:
                    continue
                if not (is_list or headings[at] in captured):
                    others += 1
                    continue
                taken.update(tree := headings[at : outline.subtree_end(at)])
                seen[key := f"{day}/{tree[0].title}"] += 1
                entry = entries.OrgCapture("", tree, "journal", is_archived=False)
                found.items.append(JournalEntry(f"{key}/{seen[key]}", file, day, entry))
    if others:
        found.warnings.append(f"What is not under a day's Logs or Tasks was left in {file}.")


def _usual_places(environment: Environment, _: Sequence[Path]) -> list[Path]:
    base = environment.path_from_variable("XDG_DATA_HOME") or environment.home / ".local/share"
    with suppress(BadInput):
        return [OrgLocations(environment, Settings()).folder or base / "org-agent-memory"]
    return []


ORG_MEMORY_IMPORTER = Importer(
    read_org_memory_store, _usual_places, "its folder of Org files, or one of them"
)
