"""Read org-agent-memory's files: one for each project, laid out like a board, and a journal."""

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
from backstory.store.screening import screen_text
from backstory.tasks import entries, journal, log
from backstory.tasks.board import LOG_SECTION, Board


def read_org_memory_store(path: Path, environment: Environment) -> StoreContents:
    """Read one Org file, the folder of the projects' files, or the folder above that."""
    contents = StoreContents()
    top_files = [path] if path.is_file() else glob_files(path, "*.org")
    nested_files = glob_files(path, "*/*.org")
    with suppress(BadInput):
        # The tool's journal may be kept outside its folder.
        locations = OrgLocations(environment, Settings())
        journal_file = locations.journal
        is_foreign = journal_file.is_file() and journal_file.parent != environment.memory_dir
        if is_foreign and locations.folder == path and journal_file not in top_files:
            top_files.append(journal_file)
    for file in (*top_files, *nested_files):
        with contents.collect_errors(file):
            parsed = files.parse_org_file(file, screen_text(read_store_file(file)).encode())
            if parsed.conflict_line:
                raise BadInput(f"it has a merge conflict at line {parsed.conflict_line}")
            board = Board(file.stem, parsed)
            is_project = len(board.sections) > 1 or "WORK_ID" in parsed.outline.to_bytes().decode()
            days = list(_find_days(parsed.outline))
            if days and not board.sections:
                _read_journal(file, parsed.outline, days, contents)
            elif is_project or file == path or (board.sections and file in top_files):
                contents.items += _read_board(board, SourceProject(file.stem, file=file))
            elif parsed.outline.headings:
                contents.warnings.append(
                    f"{file} is neither a project nor a journal, and was left."
                )
    return contents


def _read_board(board: Board, project: SourceProject) -> Iterator[ImportItem]:
    """Yield a board's tasks, captures and Log entries, and all its other text as one leftover."""
    name = project.name
    headings = board.outline.headings
    section_headings = (headings[index] for index in board.sections.values())
    covered = {heading for heading in section_headings if not heading.section.strip()}
    for entry in sorted(board.positions, key=board.positions.__getitem__):
        covered.update(entry.subtree)
        yield OrgEntry(f"{name}/{entry.KIND}/{entry.id}", project, entry)
    key_counts = Counter[str]()
    for record in reversed(list(log.iter_newest_first(board))):
        covered.update(record.subtree)
        key = f"{name}/{record.day}/{record.heading.title}/{record.heading.get_property('WORK_ID')}"
        key_counts[key] += 1
        yield OrgRecord(f"{key}/{key_counts[key]}", project, record)
    if LOG_SECTION in board.sections:
        for index in board.outline.children(board.sections[LOG_SECTION]):
            day = headings[index]
            if journal.DAY_PATTERN.match(day.title) and not day.section.strip():
                covered.add(day)
    preamble = re.sub(r"(?m)^#(?:\+| ).*\n?", "", board.outline.preamble)
    other_text = "".join(heading.text for heading in headings if heading not in covered)
    if rest := (preamble + other_text).strip():
        yield Leftover(f"{name}/rest", project, f"the rest of {name}.org", rest)


def _find_days(outline: Outline) -> Iterator[tuple[str, int]]:
    """Yield the date and the index of each heading that stands for a day."""
    for index, heading in enumerate(outline.headings):
        match = journal.DAY_PATTERN.match(heading.title)
        if match and not heading.keyword:
            yield match[1], index


def _read_journal(
    file: Path, outline: Outline, days: list[tuple[str, int]], contents: StoreContents
) -> None:
    """Add a journal's captures, and the entries under each day's Logs and Tasks, to `contents`.

    The file may be a diary too, so only what the tool may have written is taken.
    """
    headings = outline.headings
    captures = {entry.heading for entry, _ in journal.iter_entries(outline)}
    covered: set[Heading] = set()
    key_counts = Counter[str]()
    has_other_text = False
    for day, day_index in days:
        for child in outline.children(day_index):
            is_list = headings[child].title.lower() in ("logs", "tasks")
            entry_indexes = outline.children(child) if is_list else [child]
            for index in entry_indexes:
                if headings[index] in covered:
                    continue
                if not (is_list or headings[index] in captures):
                    has_other_text = True
                    continue
                tree = headings[index : outline.subtree_end(index)]
                covered.update(tree)
                key = f"{day}/{headings[index].title}"
                key_counts[key] += 1
                entry = entries.OrgCapture("", tree, "journal", is_archived=False)
                contents.items.append(JournalEntry(f"{key}/{key_counts[key]}", file, day, entry))
    if has_other_text:
        contents.warnings.append(f"What is not under a day's Logs or Tasks was left in {file}.")


def _list_default_paths(environment: Environment, _: Sequence[Path]) -> list[Path]:
    """List org-agent-memory's configured or default folder, or none if its config is invalid."""
    base = environment.path_from_variable("XDG_DATA_HOME") or environment.home / ".local/share"
    with suppress(BadInput):
        return [OrgLocations(environment, Settings()).folder or base / "org-agent-memory"]
    return []


ORG_MEMORY_IMPORTER = Importer(
    read_org_memory_store, _list_default_paths, "its folder of Org files, or one of them"
)
