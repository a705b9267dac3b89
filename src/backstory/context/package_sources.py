"""The sources of a work package: our own, those of installed plug-ins, and a program's."""

import filecmp
import re
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from functools import cache, partial
from itertools import islice
from pathlib import Path, PurePath
from typing import TYPE_CHECKING

from backstory.answers.blame import FileMatcher, blame_file
from backstory.answers.describe import describe_fix
from backstory.answers.how import find_command_usages
from backstory.context.attempts import format_attempt
from backstory.context.recall_facts import format_fact_for_model
from backstory.context.work_package import (
    GatherItems,
    PackageSource,
    WorkPackage,
    build_work_package,
    list_finish_commands,
    show_task_command,
)
from backstory.core.errors import BadInput
from backstory.core.files import decode_with_encoding, path_exists
from backstory.core.terms import split_terms
from backstory.core.text import format_turn_ref, shorten_line
from backstory.core.time import from_milliseconds, to_milliseconds
from backstory.facts import scopes
from backstory.facts.index import FactIndex, fact_source_key
from backstory.facts.model import Fact
from backstory.facts.store import FactStore
from backstory.history.access import query_history
from backstory.history.analysis import errors
from backstory.history.analysis.errors import find_fix_steps
from backstory.history.reader import History
from backstory.projects import trust
from backstory.projects.request_context import describe_staleness
from backstory.projects.trust import is_within_repo
from backstory.redaction.user_text import redact
from backstory.search.history_index import (
    HistoryFilter,
    HistoryIndex,
    HistoryIndexUnusable,
    KnownFix,
    build_all_words_query,
    find_known_fixes,
    find_newest_blocks,
    open_history_index,
)
from backstory.search.keywords import KeywordSearch
from backstory.search.refresh import refresh_board_index
from backstory.store.memory_index import IndexRow, MemoryIndex, query_memory_index
from backstory.tasks import ids
from backstory.tasks.entries import DONE
from backstory.tasks.model import EVIDENCE_LABELS, Attempt, Capture, Task, make_capture_view
from backstory.tasks.store import TaskStore

if TYPE_CHECKING:
    from importlib.metadata import EntryPoint


# A project's standing rules for agents, from the files that the clients themselves read.


RULE_FILES = ("CLAUDE.md", ".claude/CLAUDE.md", "AGENTS.md")
_BYTES_READ = 1_000_000


def read_paragraphs(path: Path) -> list[str]:
    if path.stat().st_size > _BYTES_READ:
        raise BadInput(f"{path.name} is over {_BYTES_READ // 10**6} MB")
    text = redact(decode_with_encoding(path.read_bytes(), path)[0])  # A key can span paragraphs.
    return [part.strip("\n") for part in re.split(r"\n\s*\n", text) if part.strip()]


def read_project_rules(root: Path, name: str) -> list[str]:
    """Nothing for a file that only imports another, or is the same as one before it."""
    path = root / name
    if not path.is_file():
        return []
    if not is_within_repo(path, root) or path.resolve().suffix.lower() not in (".md", ".mdc"):
        raise BadInput(f"{path.name} is a link out of the project, or to another kind of file")
    earlier = (root / one for one in RULE_FILES[: RULE_FILES.index(name)])
    if any(one.is_file() and filecmp.cmp(one, path, shallow=False) for one in earlier):
        return []
    return [part for part in read_paragraphs(path) if not re.fullmatch(r"\s*@\S+\.md\s*", part)]


# What the history has on a task's files: who changed them, known fixes, and how tests are run.


TESTS_HEADING, FIXES_HEADING, FILES_HEADING = (
    "How tests are run here",
    "Known fixes",
    "History of its files",
)
_FILES_READ, _COMMANDS_READ, _FAILURES_READ = 3, 500, 30


def find_related_history(
    desk: TaskStore, task: Task, attempts: Sequence[Attempt]
) -> dict[str, list[str]]:
    """Lines, by heading."""

    def ask(history: History) -> dict[str, list[str]]:
        if not (places := history.projects.checkout_ids_of(task.project)):
            return {}
        scope = HistoryFilter(checkout_ids=places)
        with (
            suppress(HistoryIndexUnusable),
            open_history_index(history.db, desk.environment.cache_dir) as index,
        ):
            tests = find_command_usages(
                index, history, "test", scope, 2, max_commands=_COMMANDS_READ
            )
            fixes = dict.fromkeys(islice(_fixes(index, history, scope, task, attempts), 3))
            return {
                TESTS_HEADING: [f"- `{one.command}`" for one in tests if one.passed],
                FIXES_HEADING: list(fixes),
                FILES_HEADING: list(
                    _changes(desk, index, history, task, {one.ref for one in attempts})
                ),
            }
        return {}

    return query_history(desk, ask, {})


def _changes(
    desk: TaskStore, index: HistoryIndex, history: History, task: Task, told: set[str]
) -> Iterator[str]:
    place = desk.resolver.find_checkout(task.project)
    at = TaskStore(
        desk.request._replace(
            project=task.project, cwd=Path(place.root or place.cwd) if place else None
        )
    )
    told = told | {desk.caller.ref}
    for path in task.files[:_FILES_READ]:
        visits = blame_file(index, history, FileMatcher(at, history, path), 3).sessions
        for one in [one for one in visits if one.edits and one.ref not in told][:2]:
            told.add(one.ref)
            said = shorten_line(
                f"{one.asked} → {one.concluded or one.aim}".removesuffix(" → "), 300
            )
            where = format_turn_ref(one.ref, one.turn)
            yield f"- {path}, {one.time.astimezone().date()}: {said} ({where})"


def _fixes(
    index: HistoryIndex,
    history: History,
    scope: HistoryFilter,
    task: Task,
    attempts: Sequence[Attempt],
) -> Iterator[str]:
    """For the errors that stopped an attempt, then for those that named one of its files."""
    unmended = [f.error for one in attempts for f in one.failures if not f.is_mended][:2]
    for line in unmended:
        found = find_known_fixes(
            index, history, errors.build_error_queries(line), scope, _FAILURES_READ
        )
        yield from (_fix_line(history, one) for one in islice(found, 1))
    for name in (one.rstrip("/").rpartition("/")[2] for one in task.files[:_FILES_READ]):
        yield from (
            _fix_line(history, one) for one in islice(_naming(index, history, scope, name), 1)
        )


def _naming(
    index: HistoryIndex, history: History, scope: HistoryFilter, name: str
) -> Iterator[KnownFix]:
    query, scope = (
        build_all_words_query(index, "out", name),
        scope._replace(kinds=("command",)),
    )
    for block, positions in find_newest_blocks(index, history, query, scope, _FAILURES_READ):
        for at in (at for at in positions if name in block.messages[at].output):
            for error in errors.find_errors((failure := block.messages[at]).output)[:1]:
                found = find_fix_steps(
                    failure, history.read_messages_after(block, at), error.signature
                )
                # A slip of the keys that the compiler caught will not come again.
                if found and found.is_short and (found.is_setup_only or not error.is_code_error):
                    yield KnownFix(block, failure, error.line, found)


def _fix_line(history: History, found: KnownFix) -> str:
    ref = history.load_sessions([found.block.session])[found.block.session].ref
    day = from_milliseconds(found.fix_steps.time).astimezone().date()
    where = f"{day}, {format_turn_ref(ref, found.block.turn)}"
    return f"- {shorten_line(found.error_line, 140)}\n  {shorten_line(describe_fix(found.fix_steps), 350)} ({where})"


PACKAGE_SOURCES_GROUP = "backstory.package_sources"
_RELEVANT_AT_MOST = 5
_ITEM_AT_MOST = 500
# Titles are full of these, whatever they are about.
_VAGUE = re.compile(r'(?i)\b(?:build|implement|init|index|set|support|test|write)s?\b|["“”]')


def build_task_package(
    desk: TaskStore,
    task: Task,
    extra: Mapping[str, GatherItems | None],
    closing: GatherItems | None,
) -> WorkPackage:
    """A source in `extra` replaces ours of that name, and None turns it off."""
    tried = cache(partial(_attempts, desk, task))
    known, show = (
        cache(lambda: _related(desk, task, tried())),
        show_task_command(task),
    )

    def from_history(heading: str) -> PackageSource:
        return PackageSource(heading, lambda _: known().get(heading, ()), show, weight=1)

    sources = {
        source.name: source
        for source in (
            PackageSource(
                "About this project", partial(_identity, desk), trust.IDENTITY_FILE, False
            ),
            *(
                PackageSource(f"Rules in {one}", partial(_rules, desk, one), one, False)
                for one in RULE_FILES
            ),
            PackageSource(
                "Earlier attempts", lambda _: map(format_attempt, tried()), show, weight=6
            ),
            PackageSource(
                "What it depends on", partial(_dependencies, desk), "backstory show task:ID"
            ),
            PackageSource("Decisions and notes", partial(_relevant, desk), "backstory cap list"),
            PackageSource("Facts and learnings", partial(_facts, desk), "backstory fact list"),
            *map(from_history, ("How tests are run here", "Known fixes", "History of its files")),
            *(PackageSource(point.name, partial(_from_plug_in, point)) for point in _plug_ins()),
        )
    }
    for name, gather in extra.items():
        if gather:
            sources[name] = PackageSource(name, gather)
        else:
            sources.pop(name, None)
    return build_work_package(
        task,
        list(sources.values()),
        closing or list_finish_commands,
        is_project_guessed=desk.project_choice == (task.project, "folder"),
    )


def _attempts(desk: TaskStore, task: Task) -> list[Attempt]:
    from backstory.context.attempts import find_attempts

    return find_attempts(desk, desk.get_board(task.project), task.id, skip_current=True)


def _related(desk: TaskStore, task: Task, tried: list[Attempt]) -> dict[str, list[str]]:
    if not path_exists(desk.environment.history_file):
        return {}

    return find_related_history(desk, task, tried)


@cache
def _plug_ins() -> list["EntryPoint"]:
    from importlib.metadata import entry_points  # Slow to import, and only `next` needs it.

    return list(entry_points(group=PACKAGE_SOURCES_GROUP))


def _from_plug_in(point: "EntryPoint", task: Task) -> Iterable[str]:
    gather: GatherItems = point.load()
    return gather(task)


def _identity(desk: TaskStore, task: Task) -> list[str]:
    directory = desk.resolver
    folder = directory.trusted_folder(task.project)
    path = (folder or directory.private_folder(task.project)) / trust.IDENTITY_FILE
    if not path.exists():
        return []
    if folder and not directory.trust.is_file_trusted(path, folder):
        raise BadInput(f"{trust.IDENTITY_FILE} has changed. Read it, then run `backstory trust`")
    return read_paragraphs(path)


def _rules(desk: TaskStore, name: str, task: Task) -> Iterable[str]:
    place = desk.resolver.find_checkout(task.project)
    return read_project_rules(Path(place.root or place.cwd), name) if place else ()


def _dependencies(desk: TaskStore, task: Task) -> Iterator[str]:
    graph = desk.build_graph(desk.get_board(task.project))
    for id in task.depends_on:
        if not (dependency := graph.get_task(id)):
            yield f"- {id} is on no board."
            continue
        board = desk.get_board(dependency.project)
        view = desk.task_view(board, dependency.id)
        standing = view.status.replace("_", " ")
        if view.state == DONE:
            standing += f", {EVIDENCE_LABELS[view.evidence]}"
        decisions = [
            make_capture_view(one, board.project) for one in board.active_decisions(dependency)
        ]
        lines = [
            f"Decided{_dated(one)}{change and f' ({change})'}: {_joined(one.title, one.body)}"
            for one in decisions
            for change in [describe_staleness(desk, one.cites)]
        ]
        lines += [f"Outcome: {text}" for text in view.outcome[-1:]]
        lines += [f"Changed: {', '.join(view.changed_files)}"] if view.changed_files else []
        details = (f"\n  {shorten_line(line, _ITEM_AT_MOST)}" for line in lines)
        yield f"- {ids.format_label(dependency)}: {standing}{''.join(details)}"


def _dated(capture: Capture) -> str:
    return f" on {capture.created:%Y-%m-%d}" if capture.created else ""


def _joined(title: str, body: str) -> str:
    is_opening = body.startswith(title.removesuffix("…"))
    return body if is_opening else f"{title}. {body}" if body else title


def _relevant(desk: TaskStore, task: Task) -> Iterator[str]:
    """The task's own decisions, then those that share its words. Its dependencies' are above."""
    board = desk.get_board(task.project)
    candidates = {
        f"capture:{id}": one
        for id, one in board.captures.items()
        if one.is_active and one.type != "inbox" and one.task_id not in task.depends_on
    }
    own = [ref for ref, one in candidates.items() if one.task_id == task.id]

    def keep(entry: IndexRow) -> bool:
        return entry.project == task.project and entry.ref in candidates

    def ask(index: MemoryIndex) -> list[str]:
        refresh_board_index(desk, index, task.project)
        return _sharing_words(index, task, "capture", keep)

    related = (
        query_memory_index(desk.environment.cache_dir, ask) if len(candidates) > len(own) else []
    )
    for ref in dict.fromkeys([*own, *related]):
        one = make_capture_view(candidates[ref], task.project)
        by = f" by {one.author}" if one.author else ""
        text = shorten_line(_joined(one.title, one.body), _ITEM_AT_MOST)
        about = filter(
            None, [describe_staleness(desk, one.cites), f"capture:{ids.shorten_id(one.id)}"]
        )
        yield f"- {one.type.capitalize()}{by}{_dated(one)}: {text} ({', '.join(about)})"


def _sharing_words(
    index: MemoryIndex, task: Task, kind: str, keep: Callable[[IndexRow], bool]
) -> list[str]:
    stems = (PurePath(path).stem for path in task.files)
    about = " ".join([task.title, *task.tags, *stems])
    besides = " ".join([*task.criteria, *task.constraints, task.notes[:1000]])
    found: list[str] = []
    for text, needed in ((about, 1), (besides, 2)):
        keywords = KeywordSearch(
            index, _VAGUE.sub(" ", text), kind=kind, match_prefixes=needed == 1
        )
        close = (
            one.entry.ref
            for one in keywords.find_matches(keep, task.project, drop_weak_facts=False)
            if one.matched_count >= needed
        )
        found += islice(close, _RELEVANT_AT_MOST)
    return list(dict.fromkeys(found))[:_RELEVANT_AT_MOST]


def _facts(desk: TaskStore, task: Task) -> list[str]:
    """The project's pinned facts, what its dependencies taught, then those that share its words."""
    every = FactStore(desk)
    shelves = [
        every.folder_for(scopes.project_scope(task.project)),
        every.folder_for(scopes.GLOBAL),
    ]
    sources, now = set(map(fact_source_key, shelves)), to_milliseconds(desk.now)

    def ask(index: MemoryIndex) -> list[Fact]:
        facts = FactIndex(index)
        facts.refresh(shelves)
        triggered = index.find_triggered_rows(
            split_terms(
                "\n".join([task.title, *task.tags, *task.files, *task.criteria, task.notes[:1000]])
            )
        )
        related = [entry.ref for row in triggered if (entry := index.load_row(row))]
        related += _sharing_words(
            index, task, "fact", lambda one: one.source in sources and one.is_valid_at(now)
        )
        return facts.find_relevant_facts(shelves, [task.id, *task.depends_on], related)

    found = (
        query_memory_index(desk.environment.cache_dir, ask)
        if any(one.path.exists() for one in shelves)
        else []
    )
    return [
        format_fact_for_model(one, _ITEM_AT_MOST, describe_staleness(desk, one.cites))
        for one in found
        if one.is_in_effect(desk.now)
    ]
