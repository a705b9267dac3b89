"""Make a merge's result the content of `memory/`. The caller holds the memory lock.

All of it is written down first. If the process dies on the way, the next writer finishes it.
"""

import os
from collections.abc import Iterator, Mapping
from contextlib import suppress
from pathlib import Path

import msgspec

from backstory.actions import derivations, relocating
from backstory.actions.desk import Desk
from backstory.actions.facts import purging
from backstory.actions.facts.committing import commit_folder
from backstory.actions.facts.shelves import Shelves
from backstory.actions.facts.writing import Writer
from backstory.actions.syncing import bases
from backstory.base.environment import Environment
from backstory.base.errors import may_pass
from backstory.base.files import remove_drafts, write_atomically
from backstory.base.redaction.texts import safe
from backstory.base.versions.repository import Repository
from backstory.facts import purges, scopes, tombstones
from backstory.facts.fact import ref_of
from backstory.facts.purges import Purge
from backstory.facts.shelf import fact_at, slug_of
from backstory.transfer.merging import memory, projects, purged
from backstory.transfer.merging.values import Files
from backstory.transfer.project_ids import follow_ids
from backstory.work.erasing import observed_in


class Plan(msgspec.Struct):
    changes: dict[str, tuple[bytes | None, bytes | None]]
    """Each file before and after."""
    facts: dict[str, list[str]]
    """By scope, the names of the files to purge."""
    captures: set[str]
    checks: set[str]
    """The sessions whose observed checks go."""
    names: dict[str, str]
    ids: dict[str, str]
    """What the projects' names and ids become."""
    ref: str
    base: dict[str, bytes]


def _file(environment: Environment) -> Path:
    return environment.state / "arriving"


def is_under_way(environment: Environment) -> bool:
    return _file(environment).exists()


def planned(desk: Desk, before: Files, after: Files, ref: str, base: Files) -> Plan:
    """`base` is kept under `ref`, less whatever has been purged since it was made."""
    old, new = projects.declared(before), projects.declared(after)
    pairs = projects.paired(old, new)
    keys = {
        scopes.of_project(one.name): [*map(scopes.of_project, pairs.get(one.name, one).ids)]
        for one in (*projects.declared(base), *old)
    }
    news = purged.unheard(before, after)
    facts = _purged_here(desk, news, keys) if any(one.marks for one in news) else {}
    gone = {f"{scope}/{scopes.FOLDER}/{name}" for scope, names in facts.items() for name in names}
    changes = {
        path: (None if path in gone else before.get(path), after.get(path))
        for path in sorted({*before, *after})
        if path in gone or before.get(path) != after.get(path)
    }
    return Plan(
        changes,
        facts,
        {id for one in news for id in one.captures},
        {id for one in news for id in one.checks},
        {name: one.name for name, one in pairs.items() if one.name != name},
        {p.id: pairs[p.name].id for p in old if p.name in pairs and pairs[p.name].id != p.id},
        ref,
        purged.without(base, purged.unheard(base, after), lambda scope: keys.get(scope, [scope])),
    )


def _purged_here(
    desk: Desk, news: list[Purge], keys: Mapping[str, list[str]]
) -> dict[str, list[str]]:
    """Also those that are only in the history."""
    repository = Repository(desk.environment.memory)
    changes = (one for commit in repository.log(["--all"], []) for one in commit.changes)
    versions = {(one.path, one.after) for one in changes if one.after and fact_at(one.path)}
    contents, found = repository.contents(id for _, id in versions), {}
    for shelf in Shelves(desk).readable():
        held = [(name, shelf.readable_content(name)) for name in shelf.names()]
        # In a repository, another fact that has the name by now could not be put back.
        taken = set(shelf.names()) if shelf.trusted is not None else set()
        earlier = ((shelf.name_at(path), id) for path, id in versions)
        held += [(name, contents.get(id)) for name, id in earlier if name and name not in taken]
        known = keys.get(shelf.scope, [shelf.key])
        if names := {n for n, text in held if text and purges.cover(news, known, slug_of(n), text)}:
            found[shelf.scope] = sorted(names)
    return found


def erased_by(desk: Desk, plan: Plan) -> list[str]:
    """Asked before it is carried out."""
    found = [ref_of(scope, slug_of(name)) for scope, names in plan.facts.items() for name in names]
    for board in desk.other_boards() if plan.captures or plan.checks else ():
        found += [f"capture:{id}" for id in board.captures if id in plan.captures]
        found += [
            f"check:{id}" for id, one in board.tasks.items() if observed_in(one) in plan.checks
        ]
    return [*map(safe, found)]


def carry_out(desk: Desk, plan: Plan) -> None:
    if plan.changes:
        commit_folder(Writer(Shelves(desk)))
    remove_drafts(_file(desk.environment))
    write_atomically(_file(desk.environment), msgspec.msgpack.encode(plan))
    relocating.arrive(desk)


def finish(desk: Desk) -> None:
    """Safe to run again."""
    path = _file(desk.environment)
    if path.exists():
        try:
            _finish(desk, msgspec.msgpack.decode(path.read_bytes(), type=Plan))
        except Exception as error:
            if not may_pass(error):
                path.unlink()  # Nobody will take it up again, and a purge must reach its text.
            raise
        path.unlink()


def _finish(desk: Desk, plan: Plan) -> None:
    environment, repository = desk.environment, Repository(desk.environment.memory)
    # A purge's record is written after it has been carried out, or it would count as heard.
    for scope, names in plan.facts.items():
        purging.erase(desk, desk.request.speaker, scope, names, is_news=False)
    if plan.captures or plan.checks:
        derivations.erase_from_boards(desk, plan.captures, plan.checks)
    for path, (before, after) in sorted(plan.changes.items(), key=lambda one: one[1][1] is None):
        _write(environment.memory, path, before, after)
    _clear_folders(environment.memory, plan)
    for state in filter(
        None, (environment.state, environment.folder("ORG_AGENT_MEMORY_STATE_DIR"))
    ):
        follow_ids(state, plan.ids)
    desk.look_again()
    if plan.changes:
        commit_folder(Writer(Shelves(desk)), "Merge changes from another machine")
    if any(map(purges.is_record, plan.changes)):
        # What was purged elsewhere may be no more than an observation here.
        keys = {one.key: one.keys for one in Shelves(desk).readable()}
        tombstones.Buried(environment.memory).drop_observed(environment.state, keys)
    if plan.ref:
        bases.keep(repository, plan.ref, plan.base, desk.now)
        line = plan.ref.rpartition("-")[0]
        older = [ref for ref in bases.refs(repository) if ref.startswith(line) and ref != plan.ref]
        bases.drop(repository, [] if line.endswith(bases.MERGED_IN) else older)


def _write(folder: Path, path: str, before: bytes | None, after: bytes | None) -> None:
    """An editor takes no lock, so what it has saved meanwhile is merged in."""
    now = (folder / path).read_bytes() if (folder / path).is_file() else None
    merged = memory.merged_file(path, before, now, after)
    for name, content in merged.items():
        if (name, content) != (path, now):
            remove_drafts(folder / name)
            write_atomically(folder / name, content)
    if path not in merged:
        (folder / path).unlink(missing_ok=True)


def _clear_folders(folder: Path, plan: Plan) -> None:
    """An empty folder would still be a project. What does not travel follows a rename."""
    for old, new in plan.names.items():
        source, target = (folder / "projects" / name for name in (old, new))
        if not (source / "project.toml").exists():
            for path in list(_entries(source)):
                if not os.path.lexists(moved := target / path.relative_to(source)):
                    os.renames(path, moved)
    for name, (_, after) in plan.changes.items():
        for parent in Path(name).parents[:-1] if after is None else ():
            with suppress(OSError):
                (folder / parent).rmdir()


def _entries(folder: Path) -> Iterator[Path]:
    return (one for one in folder.rglob("*") if one.is_symlink() or not one.is_dir())
