"""Join projects, split them, and move tasks, captures, facts and sessions between them.

Whatever moves is written to its new place before it leaves the old, so a kill loses nothing and
the command can be run again.
"""

import sqlite3
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path

from backstory.api.show import show_ref
from backstory.core.errors import BadInput
from backstory.core.files import path_exists
from backstory.digest.update import update_digests
from backstory.facts import scopes
from backstory.facts.model import Fact, slug_from_filename
from backstory.facts.store import FactStore
from backstory.facts.writer import FactWriter
from backstory.history import refile
from backstory.history.access import HISTORY_WRITE_TIMEOUT, ShownConversation, open_history
from backstory.history.checkouts import CheckoutTable
from backstory.history.joins import update_joins
from backstory.history.reader import History, Session
from backstory.jobs.index import refresh_history_index, run_pending_catch_ups
from backstory.lessons.learn import update_lessons
from backstory.projects.checkout import (
    Checkout,
    find_root_commit,
    inspect_checkout,
    network_remote,
    normalize_remote,
    use_forward_slashes,
)
from backstory.projects.create import record_checkouts, remove_checkouts, update_project_config
from backstory.projects.groups import build_project_matcher
from backstory.projects.model import (
    ProjectConfig,
    format_folder_alias,
    is_path_like,
    load_project_configs,
    validate_project_name,
)
from backstory.search.refresh import index_changed_boards
from backstory.store.history_db import transaction
from backstory.store.request import Request
from backstory.store.transaction import memory_lock, open_locked_history
from backstory.tasks.board import section_for_capture
from backstory.tasks.changes import adapt_entry_to_board, move_tasks
from backstory.tasks.model import Capture
from backstory.tasks.queries import TaskDetails
from backstory.tasks.store import TaskStore


@dataclass
class RefileResult:
    """The project that gained something, and the refs of what it gained."""

    project: str
    moved: list[str] = field(default_factory=list)
    remarks: list[str] = field(default_factory=list)


@dataclass
class _Items:
    """What is to move. A task, a capture or a fact is given as its project and its id or slug."""

    tasks: list[tuple[str, str]] = field(default_factory=list)
    captures: list[tuple[str, str]] = field(default_factory=list)
    facts: list[tuple[str, str]] = field(default_factory=list)
    sessions: list[Session] = field(default_factory=list)


def move_to_project(request: Request, name: str, refs: Sequence[str]) -> RefileResult:
    """Move tasks, captures, facts and sessions to the project with this name, or at this path."""
    items = _find_items(request, refs)
    with _lock_store(request) as store:
        target, checkouts = _resolve_with_checkouts(store, name)
        _record(store, store.ensure_project(target), checkouts)
    return _move_items(request, items, target)


def join_projects(request: Request, source: str, target: str) -> RefileResult:
    """Make the project `source` part of `target`, with its folders, history, tasks and facts."""
    store = TaskStore(request)
    (source, source_checkouts), (target, target_checkouts) = (
        _resolve_with_checkouts(store, name) for name in (source, target)
    )
    if source == target:
        raise BadInput(f"Both are the project {target} already.")
    if folder := store.resolver.trusted_folder(source):
        raise BadInput(f"{source} is kept in {folder}. Join {target} to it instead.")
    with open_history(store.environment, store.settings) as history:
        for ours, theirs in ((source, target), (target, source)):
            refile.require_not_hidden(history, ours)
            rows = history.list_session_rows(project=ours, with_programs=True)
            refile.require_not_covered(history, rows, ours, theirs)
    before = _list_session_refs(store, target)
    result = RefileResult(target)
    with _lock_store(request) as store:
        old = store.resolver.get_config(source)
        _record(store, store.ensure_project(target), target_checkouts)
        if old or source in store.resolver.project_names:
            result.moved = _move_content(store, _list_content(store, source), target)
            folder = store.resolver.private_folder(source)
            result.remarks.append(f"The Log of {source}, and any other file, stays in {folder}.")
        project = _take_over(store, source, source_checkouts, target)
    with _refiling_history(request) as history:
        if old:
            refile.redirect_moved_sessions(history.db, old.id, project.id)
    result.moved += sorted(_list_session_refs(store, target) - before)
    return result


def split_project(
    request: Request, folder: str, name: str | None, refs: Sequence[str]
) -> RefileResult:
    """Make the checkout at `folder` a project of its own, with its sessions and these items."""
    store = TaskStore(request)
    items = _find_items(request, refs)
    path = (store.cwd / store.environment.expand_user(folder)).resolve()
    checkout = inspect_checkout(str(path), store.environment.home)
    leaving = _find_checkouts_at(store, checkout)
    target = _choose_split_name(store, checkout, leaving, name)
    sources = set(leaving.values()) - {target}
    before = _list_session_refs(store, target)
    with open_history(store.environment, store.settings) as history:
        for project in (*sources, target):
            refile.require_not_hidden(history, project)
        ids = [id for id, (place, _) in history.projects.checkouts.items() if place in leaving]
        for source in sources:
            rows = refile.list_sessions_at(history.db, ids)
            refile.require_not_covered(history, rows, source, target)
    if ids:
        with _lock_history(request) as db, transaction(db):
            for source in sources:
                history = History(db, store.environment, store.settings)
                refile.keep_tombstones_on_both_sides(history, source, ids)
    with _lock_store(request) as store:
        _detach(store, checkout, leaving, target)
    result = _move_items(request, items, target)
    gained = _list_session_refs(store, target) - before
    result.moved += sorted(gained.difference(result.moved))
    for source in sorted(sources.intersection(store.resolver.project_names)):
        result.remarks.append(
            f"Other tasks and facts stay in {source}. `backstory project move {target} REF` "
            "brings them over."
        )
    return result


@contextmanager
def _lock_store(request: Request) -> Iterator[TaskStore]:
    """Yield a new task store under the memory lock, then index the boards that changed."""
    with memory_lock(request):
        store = TaskStore(request)
        yield store
    index_changed_boards(store)


@contextmanager
def _lock_history(request: Request) -> Iterator[sqlite3.Connection]:
    """Yield the archive under its lock, then run any catch-up that was asked for meanwhile."""
    with open_locked_history(request.environment, timeout=HISTORY_WRITE_TIMEOUT) as db:
        yield db
    run_pending_catch_ups(request.environment)


@contextmanager
def _refiling_history(request: Request) -> Iterator[History]:
    """Yield the archive in a transaction, then have all that is made from it follow the change."""
    environment, settings = request.environment, TaskStore(request).settings
    if not path_exists(environment.history_file):
        with open_history(environment, settings) as history:
            yield history
        return
    with _lock_history(request) as db:
        with transaction(db):
            yield History(db, environment, settings)
            CheckoutTable(db, environment, share_worktrees=settings.share_worktrees).regroup()
        refresh_history_index(db, environment)
        update_joins(db, environment, settings, request.cwd)
        update_lessons(db, environment, settings)
        update_digests(db, request)


def _list_session_refs(store: TaskStore, project: str) -> set[str]:
    """Return the refs of a project's sessions."""
    with open_history(store.environment, store.settings) as history:
        outlines, _ = history.load_outlines()
    return {outline.ref for outline in outlines if outline.project == project}


def _record(store: TaskStore, project: ProjectConfig, checkouts: Sequence[Checkout]) -> None:
    """Record these checkouts as the project's."""
    share_worktrees = store.settings.share_worktrees
    record_checkouts(store.environment, project, checkouts, share_worktrees=share_worktrees)
    store.reload_projects()


def _resolve_with_checkouts(store: TaskStore, name_or_path: str) -> tuple[str, list[Checkout]]:
    """Return the name of the project that is meant, and its checkouts, bar those of aliases."""
    resolver = store.resolver
    matched = resolver.current_project
    if is_path_like(name_or_path):
        name = resolver.resolve(name_or_path)
        folder = store.cwd / store.environment.expand_user(name_or_path)
        matched = resolver.match_checkout(inspect_checkout(str(folder), store.environment.home))
    else:
        name = resolver.require(resolver.resolve(name_or_path))
    checkouts = [place for place, owner in resolver.history_checkouts.items() if owner == name]
    checkouts += [matched.checkout] if matched.name == name else []
    own = [checkout for checkout in checkouts if not resolver.match_alias(checkout)]
    return name, [*resolver.list_clues(name), *own]


def _take_over(
    store: TaskStore, source: str, checkouts: list[Checkout], target: str
) -> ProjectConfig:
    """Give the source's checkouts and names to the target, and return the target's config."""
    environment = store.environment
    old = store.resolver.get_config(source)
    project = store.ensure_project(target)
    aliases = [*project.aliases, *(old.aliases if old else ())]
    if project.remotes:  # An alias records that the user wants these remotes in one project.
        aliases += sorted(set(map(network_remote, checkouts)) - {"", *project.remotes})
    _record(store, project, checkouts)
    if aliases:
        update_project_config(environment, project, aliases=list(dict.fromkeys(aliases)))
    if old:
        remove_checkouts(environment, old, old.checkouts)
        update_project_config(environment, old, remotes=[], root_commits=[], aliases=[])
    return project


def _find_checkouts_at(store: TaskStore, checkout: Checkout) -> dict[Checkout, str]:
    """Return the recorded checkouts of this clone or in this folder, each with its project.

    Raise `BadInput` for a folder that is no project's, such as one that holds several.
    """
    folder = use_forward_slashes(checkout.root or checkout.cwd)
    recorded = dict(store.resolver.history_checkouts)
    for config in load_project_configs(store.environment):
        recorded |= dict.fromkeys(config.checkouts, config.name)

    found = {}
    for other, name in recorded.items():
        is_inside = f"{use_forward_slashes(other.cwd)}/".startswith(f"{folder}/")
        if not other.moved_to and (
            is_inside or (other.git_dir and other.git_dir == checkout.git_dir)
        ):
            found[other] = name
    own = {
        name
        for other, name in found.items()
        if use_forward_slashes(other.root or other.cwd) == folder
        or (other.git_dir and other.git_dir == checkout.git_dir)
    }
    if not (own or checkout.root):
        raise BadInput(f"{folder} is neither a git checkout nor a folder that a session began in.")
    if nested := set(found.values()) - own:
        raise BadInput(f"{folder} holds other projects, such as {min(nested)}. Name one checkout.")
    return found


def _choose_split_name(
    store: TaskStore, checkout: Checkout, leaving: dict[Checkout, str], name: str | None
) -> str:
    """Return the name for the part that is split off, which may be a project already."""
    resolver = store.resolver
    if name is not None:
        return resolver.resolve(validate_project_name(name))
    current = resolver.match_checkout(checkout)
    others = [clue for clue in resolver.list_clues(current.name) if clue.cwd]
    others += [
        place for place, owner in resolver.history_checkouts.items() if owner == current.name
    ]
    if all(other in leaving or other.moved_to for other in others):
        return current.name  # It has this project to itself.
    matcher = build_project_matcher([], store.environment, share_worktrees=True)
    for taken in (*resolver.project_names, *resolver.history_checkouts.values()):
        matcher.start_project(taken)
    default = matcher.default_name(checkout)
    return matcher.assign(checkout._replace(remote="") if default == current.name else checkout)


def _detach(
    store: TaskStore, checkout: Checkout, leaving: dict[Checkout, str], target: str
) -> None:
    """Tie a clone's folders to the target by aliases, and give it the remote if that is its own."""
    environment = store.environment
    roots = {checkout.root or checkout.cwd, *(other.root for other in leaving if other.root)}
    aliases = [format_folder_alias(Path(root), environment) for root in sorted(roots)]
    remote = normalize_remote(checkout.remote)
    staying = [*store.resolver.history_checkouts]
    configs = load_project_configs(environment)
    staying += [other for config in configs for other in config.checkouts]
    is_shared = any(
        normalize_remote(other.remote) == remote and other.git_dir and other not in leaving
        for other in staying
    )
    project = store.ensure_project(target)
    update_project_config(
        environment, project, aliases=list(dict.fromkeys([*project.aliases, *aliases]))
    )
    own = checkout._replace(root_commit=find_root_commit(checkout))
    _record(store, project, [own._replace(remote="", root_commit="") if is_shared else own])
    for config in configs:
        if config.name != target:
            if config.name in leaving.values():
                remove_checkouts(environment, config, [*leaving, checkout])
            if set(aliases) & set(config.aliases):
                kept = [alias for alias in config.aliases if alias not in aliases]
                update_project_config(environment, config, aliases=kept)


def _find_items(request: Request, refs: Sequence[str]) -> _Items:
    """Look up what these refs name. Raise if one names nothing that a project can hold."""
    items = _Items()
    for ref in refs:
        found = show_ref(request, ref, turn=None)
        if isinstance(found, ShownConversation):
            items.sessions.append(found.session)
        elif isinstance(found, TaskDetails):
            if found.task.archived:
                raise BadInput(f"{ref} is archived, and stays in its project's archive.")
            items.tasks.append((found.task.project, found.task.id))
        elif isinstance(found, Capture) and found.project:
            items.captures.append((found.project, found.id))
        elif isinstance(found, Fact) and scopes.project_name(found.scope):
            items.facts.append((scopes.project_name(found.scope), found.slug))
        else:
            raise BadInput(f"{ref} is not a project's task, capture, fact or session.")
    return items


def _list_content(store: TaskStore, project: str) -> _Items:
    """Return all of a project's tasks, captures and facts."""
    board = store.get_board(project)
    filenames = FactStore(store).folder_for(scopes.project_scope(project)).list_filenames()
    return _Items(
        tasks=[(project, id) for id in board.tasks],
        captures=[(project, id) for id in board.captures],
        facts=[(project, slug_from_filename(name)) for name in filenames],
    )


def _move_items(request: Request, items: _Items, target: str) -> RefileResult:
    """Move items to the target. A session that may not move stops all of them."""
    store = TaskStore(request)
    sessions = [session for session in items.sessions if session.project != target]
    with open_history(store.environment, store.settings) as history:
        rows = [history.resolve_ref(session.ref)[0] for session in sessions]
        for row, session in zip(rows, sessions, strict=True):
            refile.require_not_hidden(history, target)
            refile.require_not_covered(history, [row], session.project, target)
    with _lock_store(request) as store:
        project = store.ensure_project(target)
        moved = _move_content(store, items, target)
    with _refiling_history(request) as history:
        if rows:
            refile.move_sessions(history, rows, target, project.id)
    return RefileResult(target, list(dict.fromkeys([*moved, *(item.ref for item in sessions)])))


def _move_content(store: TaskStore, items: _Items, target: str) -> list[str]:
    """Move tasks, captures and facts to the target, and return their refs there."""
    writer = FactWriter(FactStore(store))
    facts = [_stage_fact(writer, *fact, target) for fact in items.facts if fact[0] != target]
    tasks = [store.get_board(name).tasks[id] for name, id in items.tasks if name != target]
    move_tasks(store, list(dict.fromkeys(tasks)), target)
    captures = [(name, id) for name, id in items.captures if name != target]
    for source in dict(captures):
        _move_captures(store, source, [id for name, id in captures if name == source], target)
    writer.save("Move facts to another project")
    return [
        *(f"task:{task.id}" for task in tasks),
        *(f"capture:{id}" for _, id in captures),
        *facts,
    ]


def _move_captures(store: TaskStore, source: str, ids: list[str], target: str) -> None:
    """Move those of these captures that have not gone with their tasks."""
    old, new = store.get_board(source), store.get_board(target)
    removal, addition = store.begin_edit(old), store.begin_edit(new)
    captures = [old.captures[id] for id in dict.fromkeys(ids) if id in old.captures]
    for capture in captures:
        existing = new.captures.get(capture.id)
        if existing and (existing.title, existing.text) != (capture.title, capture.text):
            raise BadInput(f"{target} has another capture with the id {capture.id}.")
        if old.has_nested_entries(capture):
            raise BadInput(f"capture:{capture.id} has entries under it. Move it in an editor.")
        if not existing:
            section = section_for_capture(capture.type, is_archived=capture.is_archived)
            addition.add_entry(section, adapt_entry_to_board(capture, new))
        removal.replace_entry(capture, [])
    if captures:
        store.save(addition)
        store.save(removal)


def _stage_fact(writer: FactWriter, source: str, slug: str, target: str) -> str:
    """Stage the move of a fact's file, and return its new ref. It gains no trust by moving."""
    fact_store = writer.fact_store
    old = fact_store.folder_for(scopes.project_scope(source))
    new = fact_store.check_writable(fact_store.folder_for(scopes.project_scope(target)))
    name = old.find_filename(slug) or ""
    content = old.read_file(name)
    if old.trusted_hashes is not None and not writer.ctx.resolver.trust.was_fact_trusted(
        old.path.parent, name, content or b""
    ):
        raise BadInput(f"{old.path / name} came with a pull. Read it, then run `backstory trust`.")
    taken = writer.find_file_name(new, slug)
    if taken and new.read_file(taken) != content:
        raise BadInput(
            f"{new.ref_for(taken)} exists already. Rename {old.path / name}, and try again."
        )
    if not taken:
        writer.stage(new, name, None, content)
    writer.stage(old, name, content, None)
    return new.ref_for(name)
