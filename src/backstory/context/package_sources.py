"""Gather a task's work package, and the related history that is shown with the task.

The package's sources are Backstory's own, those of installed plug-ins, and a calling program's.
"""

from __future__ import annotations

import filecmp
import re
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import cache, partial
from itertools import chain, islice
from pathlib import Path, PurePath
from typing import TYPE_CHECKING

from backstory.answers.blame import FileMatcher, blame_file
from backstory.answers.blame_target import split_line_numbers
from backstory.answers.describe import describe_fix
from backstory.answers.how import find_command_usages
from backstory.context.attempts import find_attempts, format_attempt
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
from backstory.core.text import format_turn_ref, shorten_line
from backstory.core.time import from_milliseconds, to_local, to_milliseconds
from backstory.facts import scopes
from backstory.facts.index import FactIndex, fact_source_key
from backstory.facts.model import Fact
from backstory.facts.store import FactStore
from backstory.history.access import query_history
from backstory.history.analysis.errors import build_error_queries, find_errors, find_fix_steps
from backstory.history.reader import History
from backstory.projects.request_context import describe_staleness
from backstory.projects.trust import IDENTITY_FILE, is_within_repo
from backstory.redaction.user_text import redact
from backstory.search.history_index import (
    HistoryFilter,
    HistoryIndex,
    HistoryIndexUnusable,
    build_all_words_query,
    find_newest_blocks,
    open_history_index,
)
from backstory.search.keywords import KeywordSearch
from backstory.search.known_fixes import KnownFix, find_known_fixes
from backstory.search.refresh import refresh_board_index
from backstory.search.triggers import find_triggered_facts
from backstory.store.memory_index import IndexRow, MemoryIndex, query_memory_index
from backstory.store.state import record_uses
from backstory.tasks import ids
from backstory.tasks.board import Board
from backstory.tasks.changes import Assignment
from backstory.tasks.entries import DONE, OrgCapture
from backstory.tasks.model import EVIDENCE_LABELS, Attempt, Capture, Task, make_capture_view
from backstory.tasks.plans.background import find_background, get_origin
from backstory.tasks.queries import TaskDetails
from backstory.tasks.store import TaskStore

if TYPE_CHECKING:
    from importlib.metadata import EntryPoint


PACKAGE_SOURCES_GROUP = "backstory.package_sources"
# The files of standing rules that the clients themselves read.
_RULE_FILES = ("CLAUDE.md", ".claude/CLAUDE.md", "AGENTS.md")
_TESTS_HEADING = "How tests are run here"
_FIXES_HEADING = "Known fixes"
_FILES_HEADING = "History of its files"

_MAX_FILE_BYTES = 1_000_000
_MAX_FILES_READ = 3
_MAX_COMMANDS_READ = 500
_MAX_FAILURES_READ = 30
_MAX_RELATED_REFS = 5
_MAX_ITEM_LENGTH = 500
_PLAN_PART_CHARS = 1_200
# Titles are full of these, whatever they are about.
_VAGUE_WORDS = re.compile(r'(?i)\b(?:build|implement|init|index|set|support|test|write)s?\b|["“”]')


def build_assignment(
    store: TaskStore,
    board: Board,
    task_id: str,
    *,
    claimed: bool,
    sources: Mapping[str, GatherItems | None] | None,
    closing: GatherItems | None,
) -> Assignment:
    """Build a task's work package. If `claimed`, the facts and captures in it count as used."""
    task = store.task_view(board, task_id)
    package = _build_task_package(store, task, sources or {}, closing)
    if claimed:
        refs = re.findall(r"(?m)\b(fact:\S+|capture:\w+)\)$", package.text)
        record_uses(store.environment.state_dir, dict.fromkeys(refs), to_milliseconds(store.now))
    return Assignment(
        task=task,
        package=package.text,
        claimed=claimed,
        complexity=package.complexity,
        budget=package.budget,
        skipped=package.skipped,
    )


def add_task_history(store: TaskStore, board: Board, details: TaskDetails) -> TaskDetails:
    """Return `details` with the earlier attempts at the task and the related history filled in."""
    attempts = find_attempts(store, board, details.task.id, skip_current=False)
    sections = _find_related_history(store, details.task, attempts)
    related = {heading: lines for heading, lines in sections.items() if lines}
    return replace(details, attempts=attempts, related=related)


def _build_task_package(
    store: TaskStore,
    task: Task,
    extra: Mapping[str, GatherItems | None],
    closing: GatherItems | None,
) -> WorkPackage:
    """Return a task's work package, from our sources, the plug-ins' and those in `extra`.

    A source in `extra` replaces ours of that name, and None turns it off.
    """
    sources = {source.name: source for source in _list_builtin_sources(store, task)}
    for plugin in _find_plugins():
        sources[plugin.name] = PackageSource(plugin.name, partial(_gather_from_plugin, plugin))
    for name, gather in extra.items():
        if gather:
            sources[name] = PackageSource(name, gather)
        else:
            sources.pop(name, None)
    return build_work_package(
        task,
        list(sources.values()),
        closing or list_finish_commands,
        is_project_guessed=store.project_choice == (task.project, "folder"),
    )


def _find_related_history(
    store: TaskStore, task: Task, attempts: Sequence[Attempt]
) -> dict[str, list[str]]:
    """Return bullets by heading: how tests are run, known fixes, and past changes to its files."""

    def gather(history: History) -> dict[str, list[str]]:
        if not (checkout_ids := history.projects.checkout_ids_for_project(task.project)):
            return {}
        scope = HistoryFilter(checkout_ids=checkout_ids)
        with (
            suppress(HistoryIndexUnusable),
            open_history_index(history.db, store.environment.cache_dir) as index,
        ):
            tests = find_command_usages(
                index, history, "test", scope, 2, max_commands=_MAX_COMMANDS_READ
            )
            fixes = islice(_find_task_fixes(index, history, scope, task, attempts), 3)
            return {
                _TESTS_HEADING: [f"- `{usage.command}`" for usage in tests if usage.passed],
                _FIXES_HEADING: list(dict.fromkeys(_format_fix(history, fix) for fix in fixes)),
                _FILES_HEADING: list(_describe_past_changes(store, index, history, task, attempts)),
            }
        return {}

    return query_history(store, gather, {})


def _list_builtin_sources(store: TaskStore, task: Task) -> list[PackageSource]:
    """Return Backstory's own sources for a task, in the order of their sections."""

    @cache
    def get_attempts() -> list[Attempt]:
        return find_attempts(store, store.get_board(task.project), task.id, skip_current=True)

    @cache
    def get_related_history() -> dict[str, list[str]]:
        attempts = get_attempts()
        has_history = path_exists(store.environment.history_file)
        return _find_related_history(store, task, attempts) if has_history else {}

    def gather_attempts(task: Task) -> Iterable[str]:
        return map(format_attempt, get_attempts())

    def gather_history(heading: str, task: Task) -> list[str]:
        return get_related_history().get(heading, [])

    show_command = show_task_command(task)
    gather_identity = partial(_gather_identity, store)
    gather_dependencies = partial(_gather_dependencies, store)
    return [
        *_list_plan_sources(store, task),
        PackageSource("About this project", gather_identity, IDENTITY_FILE, is_history=False),
        *(
            PackageSource(
                f"Rules in {name}", partial(_gather_rules, store, name), name, is_history=False
            )
            for name in _RULE_FILES
        ),
        PackageSource("Earlier attempts", gather_attempts, show_command, weight=6),
        PackageSource("What it depends on", gather_dependencies, "backstory show task:ID"),
        PackageSource(
            "Decisions and notes", partial(_gather_captures, store), "backstory cap list"
        ),
        PackageSource("Facts and learnings", partial(_gather_facts, store), "backstory fact list"),
        *(
            PackageSource(heading, partial(gather_history, heading), show_command, weight=1)
            for heading in (_TESTS_HEADING, _FIXES_HEADING, _FILES_HEADING)
        ),
    ]


def _list_plan_sources(store: TaskStore, task: Task) -> Iterator[PackageSource]:
    """Yield a source for the context, the approach and the verification of the task's plan."""
    if not task.plan:
        return
    board = store.get_board(task.project)
    for part, note in find_background(board, {get_origin(board.tasks[task.id])}).items():
        yield PackageSource(
            f"{part}, from the plan",
            partial(_gather_paragraphs, note),
            f"backstory show capture:{ids.shorten_id(note.id)}",
            is_history=False,
            weight=3,
            extra_chars=_PLAN_PART_CHARS,
        )


def _gather_paragraphs(note: OrgCapture, task: Task) -> list[str]:
    """Return the paragraphs of a note, without secrets."""
    return re.split(r"\n\s*\n", redact(note.text))


@cache
def _find_plugins() -> list[EntryPoint]:
    """Return the entry points of the installed packages that add a source."""
    from importlib.metadata import entry_points  # Slow to import, and only `next` needs it.

    return list(entry_points(group=PACKAGE_SOURCES_GROUP))


def _gather_from_plugin(plugin: EntryPoint, task: Task) -> Iterable[str]:
    """Load a plugin's function, and return the items that it gives for the task's package."""
    gather: GatherItems = plugin.load()
    return gather(task)


def _gather_identity(store: TaskStore, task: Task) -> list[str]:
    """Return the paragraphs of the project's `identity.md`. Raise `BadInput` if it is untrusted."""
    resolver = store.resolver
    folder = resolver.trusted_folder(task.project)
    path = (folder or resolver.private_folder(task.project)) / IDENTITY_FILE
    if not path.exists():
        return []
    if folder and not resolver.trust.is_file_trusted(path, folder):
        raise BadInput(f"{IDENTITY_FILE} has changed. Read it, then run `backstory trust`")
    return _read_redacted_paragraphs(path)


def _gather_rules(store: TaskStore, name: str, task: Task) -> list[str]:
    """Return the paragraphs of one of the project's rule files, such as `AGENTS.md`.

    A file that only imports another, or is the same as an earlier one, gives nothing.
    """
    if not (checkout := store.resolver.find_checkout(task.project)):
        return []
    root = Path(checkout.root or checkout.cwd)
    path = _find_in_any_case(root, name)
    if not path.is_file():
        return []
    if not is_within_repo(path, root) or path.resolve().suffix.lower() not in (".md", ".mdc"):
        raise BadInput(f"{path.name} is a link out of the project, or to another kind of file")
    earlier_files = [
        _find_in_any_case(root, earlier) for earlier in _RULE_FILES[: _RULE_FILES.index(name)]
    ]
    if any(file.is_file() and filecmp.cmp(file, path, shallow=False) for file in earlier_files):
        return []
    paragraphs = _read_redacted_paragraphs(path)
    return [text for text in paragraphs if not re.fullmatch(r"\s*@\S+\.md\s*", text)]


def _find_in_any_case(root: Path, name: str) -> Path:
    """Return the path with this name below `root` or, failing that, one in other letter case."""
    pattern = re.sub("[A-Za-z]", lambda letter: f"[{letter[0].upper()}{letter[0].lower()}]", name)
    return root / name if (root / name).is_file() else min(root.glob(pattern), default=root / name)


def _read_redacted_paragraphs(path: Path) -> list[str]:
    """Return a file's paragraphs without secrets. Raise `BadInput` if it is too large."""
    if path.stat().st_size > _MAX_FILE_BYTES:
        raise BadInput(f"{path.name} is over {_MAX_FILE_BYTES // 10**6} MB")
    text = redact(decode_with_encoding(path.read_bytes(), path)[0])  # A key can span paragraphs.
    return [part.strip("\n") for part in re.split(r"\n\s*\n", text) if part.strip()]


def _gather_dependencies(store: TaskStore, task: Task) -> Iterator[str]:
    """Yield a bullet for each task that this one depends on: its status, decisions and outcome."""
    graph = store.build_graph(store.get_board(task.project))
    for id in task.depends_on:
        if not (dependency := graph.get_task(id)):
            yield f"- {id} is on no board."
            continue
        board = store.get_board(dependency.project)
        view = store.task_view(board, dependency.id)
        status = view.status.replace("_", " ")
        if view.state == DONE:
            status += f", {EVIDENCE_LABELS[view.evidence]}"
        lines = []
        for capture in board.active_decisions(dependency):
            decision = make_capture_view(capture, board.project)
            staleness = describe_staleness(store, decision.cites)
            caveat = f" ({staleness})" if staleness else ""
            lines.append(
                f"Decided{_format_on_date(decision)}{caveat}: {_join_title_and_body(decision)}"
            )
        if view.outcome:
            lines.append(f"Outcome: {view.outcome[-1]}")
        if view.changed_files:
            lines.append(f"Changed: {', '.join(view.changed_files)}")
        details = "".join(f"\n  {shorten_line(line, _MAX_ITEM_LENGTH)}" for line in lines)
        yield f"- {ids.format_label(dependency)}: {status}{details}"


def _gather_captures(store: TaskStore, task: Task) -> Iterator[str]:
    """Yield bullets for the task's own decisions and notes, then for those that share its words.

    Those of its dependencies are left out, since they have their own section.
    """
    candidates = {
        f"capture:{id}": capture
        for id, capture in store.get_board(task.project).captures.items()
        if capture.is_active and capture.type != "inbox" and capture.task_id not in task.depends_on
    }
    refs = [ref for ref, capture in candidates.items() if capture.task_id == task.id]

    def is_candidate(row: IndexRow) -> bool:
        return row.project == task.project and row.ref in candidates

    def search(index: MemoryIndex) -> list[str]:
        refresh_board_index(store, index, task.project)
        return _find_refs_sharing_words(index, task, "capture", is_candidate)

    if len(candidates) > len(refs):
        refs += query_memory_index(store.environment.cache_dir, search)
    for ref in dict.fromkeys(refs):
        capture = make_capture_view(candidates[ref], task.project)
        by_author = f" by {capture.author}" if capture.author else ""
        label = f"{capture.type.capitalize()}{by_author}{_format_on_date(capture)}"
        text = shorten_line(_join_title_and_body(capture), _MAX_ITEM_LENGTH)
        notes = [describe_staleness(store, capture.cites), f"capture:{ids.shorten_id(capture.id)}"]
        yield f"- {label}: {text} ({', '.join(filter(None, notes))})"


def _format_on_date(capture: Capture) -> str:
    """Return " on 2026-03-31" for the day that a capture was made, or "" if it has no date."""
    return f" on {capture.created:%Y-%m-%d}" if capture.created else ""


def _join_title_and_body(capture: Capture) -> str:
    """Return a capture's title and body as one text, without a title that the body repeats."""
    if capture.body.startswith(capture.title.removesuffix("…")):
        return capture.body
    return f"{capture.title}. {capture.body}" if capture.body else capture.title


def _gather_facts(store: TaskStore, task: Task) -> list[str]:
    """Return bullets for the pinned facts, what its dependencies taught, then matching facts."""
    fact_store = FactStore(store)
    folders = [
        fact_store.folder_for(scopes.project_scope(task.project)),
        fact_store.folder_for(scopes.GLOBAL),
    ]
    if not any(folder.path.exists() for folder in folders):
        return []
    sources = {fact_source_key(folder) for folder in folders}
    now = to_milliseconds(store.now)

    def search(index: MemoryIndex) -> list[Fact]:
        fact_index = FactIndex(index)
        fact_index.refresh(folders)
        text = "\n".join([task.title, *task.tags, *task.files, *task.criteria, task.notes[:1000]])
        triggered = find_triggered_facts(index, text)
        refs = [row.ref for row in map(index.load_row, triggered) if row]
        refs += _find_refs_sharing_words(
            index, task, "fact", lambda row: row.source in sources and row.is_valid_at(now)
        )
        return fact_index.find_relevant_facts(folders, [task.id, *task.depends_on], refs)

    return [
        format_fact_for_model(fact, _MAX_ITEM_LENGTH, describe_staleness(store, fact.cites))
        for fact in query_memory_index(store.environment.cache_dir, search)
        if fact.is_in_effect(store.now)
    ]


def _find_refs_sharing_words(
    index: MemoryIndex, task: Task, kind: str, keep: Callable[[IndexRow], bool]
) -> list[str]:
    """Return the refs of the few facts or captures that best share a task's words.

    One word of its title, tags or file names is enough. Of its other text, two are needed.
    """
    file_stems = (PurePath(path).stem for path in task.files)
    subject = " ".join([task.title, *task.tags, *file_stems])
    details = " ".join([*task.criteria, *task.constraints, task.notes[:1000]])
    refs: list[str] = []
    for text, min_words in ((subject, 1), (details, 2)):
        query = _VAGUE_WORDS.sub(" ", text)
        search = KeywordSearch(index, query, kind=kind, match_prefixes=min_words == 1)
        matches = search.find_matches(keep, task.project, drop_weak_facts=False)
        close_refs = (match.entry.ref for match in matches if match.matched_count >= min_words)
        refs += islice(close_refs, _MAX_RELATED_REFS)
    return list(dict.fromkeys(refs))[:_MAX_RELATED_REFS]


def _describe_past_changes(
    store: TaskStore, index: HistoryIndex, history: History, task: Task, attempts: Sequence[Attempt]
) -> Iterator[str]:
    """Yield bullets for other sessions that edited the task's files, apart from its attempts."""
    checkout = store.resolver.find_checkout(task.project)
    cwd = Path(checkout.root or checkout.cwd) if checkout else None
    project_store = TaskStore(store.request._replace(project=task.project, cwd=cwd))
    shown_refs = {store.caller.ref, *(attempt.ref for attempt in attempts)}
    for path in task.files[:_MAX_FILES_READ]:
        matcher = FileMatcher(project_store, history, split_line_numbers(project_store, path)[0])
        sessions = blame_file(index, history, matcher, 3).sessions
        editors = [
            session for session in sessions if session.edits and session.ref not in shown_refs
        ]
        for session in editors[:2]:
            shown_refs.add(session.ref)
            summary = f"{session.asked} → {session.concluded or session.aim}".removesuffix(" → ")
            if overruling := session.overruled:
                summary = (
                    f"Overruled by: {overruling.words or overruling.outcome} It was: {summary}"
                )
            day = to_local(session.time).date()
            turn_ref = format_turn_ref(session.ref, session.turn)
            yield f"- {path}, {day}: {shorten_line(summary, 300)} ({turn_ref})"


def _find_task_fixes(
    index: HistoryIndex,
    history: History,
    scope: HistoryFilter,
    task: Task,
    attempts: Sequence[Attempt],
) -> Iterator[KnownFix]:
    """Yield a fix for each error that stopped an attempt, then for errors that named its files."""
    failures = chain.from_iterable(attempt.failures for attempt in attempts)
    unfixed_errors = [failure.error for failure in failures if not failure.is_mended]
    for error in unfixed_errors[:2]:
        queries = build_error_queries(error)
        yield from islice(find_known_fixes(index, history, queries, scope, _MAX_FAILURES_READ), 1)
    for path in task.files[:_MAX_FILES_READ]:
        file_name = path.rstrip("/").rpartition("/")[2]
        if fix := _find_fix_naming_file(index, history, scope, file_name):
            yield fix


def _find_fix_naming_file(
    index: HistoryIndex, history: History, scope: HistoryFilter, file_name: str
) -> KnownFix | None:
    """Return the newest short fix of a failed command whose output named the file."""
    query = build_all_words_query(index, "out", file_name)
    scope = scope._replace(kinds=("command",))
    for block, positions in find_newest_blocks(index, history, query, scope, _MAX_FAILURES_READ):
        for position in positions:
            failure = block.messages[position]
            errors = find_errors(failure.output) if file_name in failure.output else []
            if not errors:
                continue
            error = errors[0]
            later_messages = history.read_messages_after(block, position)
            steps = find_fix_steps(failure, later_messages, error.signature)
            # A typing mistake that the compiler caught will not come again.
            if steps and steps.is_short and (steps.is_setup_only or not error.is_code_error):
                return KnownFix(block, failure, error.line, steps)
    return None


def _format_fix(history: History, fix: KnownFix) -> str:
    """Return a bullet with an error, and under it what fixed it, when and in which turn."""
    ref = history.load_sessions([fix.block.session])[fix.block.session].ref
    day = to_local(from_milliseconds(fix.fix_steps.time)).date()
    steps = shorten_line(describe_fix(fix.fix_steps), 350)
    turn_ref = format_turn_ref(ref, fix.block.turn)
    return f"- {shorten_line(fix.error_line, 140)}\n  {steps} ({day}, {turn_ref})"
