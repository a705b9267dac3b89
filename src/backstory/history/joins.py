"""Put the sessions whose folders are gone in their repository's project, by their own evidence.

What is settled goes to the archive's `meta` table, where regrouping and hooks find it.
"""

import json
import sqlite3
import zlib
from collections import Counter, defaultdict
from pathlib import Path

from backstory.core.paths import Environment
from backstory.core.settings import Settings, load_settings
from backstory.history.checkouts import CheckoutTable, save_joins
from backstory.history.sign_cache import erase_sign_cache, gather_signs, load_signs, open_sign_cache
from backstory.projects import signs
from backstory.projects.checkout import (
    Checkout,
    find_root_commit,
    inspect_checkout,
    repository_name,
)
from backstory.projects.clones import Clone, find_nearby_checkouts
from backstory.projects.evidence import REMOTE, Group
from backstory.projects.groups import (
    Joins,
    KnownProjects,
    build_project_matcher,
    load_joins,
    load_names_for_regroup,
    regroup_checkouts,
)
from backstory.projects.joining import join_groups
from backstory.projects.layouts import read_layout
from backstory.projects.model import load_project_configs, slugify_project_name
from backstory.store.history_db import (
    get_meta,
    is_corruption_error,
    load_tombstones,
    set_meta,
    transaction,
)

_REMOTE_KINDS = (signs.ORIGIN, signs.PULL_REQUEST, signs.NEW_LOCATION)


class GroupReader:
    """Builds the groups of checkouts that git alone gives, each with its sessions' evidence."""

    def __init__(
        self, db: sqlite3.Connection, environment: Environment, settings: Settings
    ) -> None:
        self._db = db
        self._environment = environment
        self._settings = settings
        self.projects = KnownProjects(db, environment, settings)
        self._configs = load_project_configs(environment)
        self._matcher = build_project_matcher(self._configs, environment, share_worktrees=True)
        self._groups: dict[str, Group] = {}
        self.by_place: dict[int, Group] = {}
        """The group that each checkout was read into, by its id."""
        self._git_dirs: set[str] = set()
        self._departed: list[Checkout] = []  # Clones that are no longer in their group.

    def read(self, joins: Joins, cwd: Path | None) -> list[Group]:
        """Return the groups, as `joins` leaves them, with the repositories found near or at `cwd`.

        What the user has tied to a project or moved there is in no group, and is no evidence.
        """
        checkouts = load_names_for_regroup(self._db)
        for id, name in sorted(regroup_checkouts(checkouts, self._matcher, joins).items()):
            checkout, _ = checkouts[id]
            if checkout.cwd and not (checkout.moved_to or self._matcher.find_by_alias(checkout)):
                self.by_place[id] = self._add_checkout(checkout, name)
                self.by_place[id].places.append(id)
        for config in self._configs:
            for checkout in config.list_clues():
                if not (checkout.cwd and self._matcher.find_by_alias(checkout)):
                    self._add_checkout(checkout, config.name)
            if config.name in self._groups:
                self._groups[config.name].is_declared = True
        self._add_unrecorded_clones(cwd)
        self._add_restrictions()
        self._add_sessions()
        return list(self._groups.values())

    def _add_checkout(self, checkout: Checkout, name: str) -> Group:
        """Add a checkout to the group of this name, with its clone if that is still on disk."""
        group = self._groups.setdefault(name, Group(name))
        group.add_checkout(checkout)
        if checkout.git_dir and checkout.git_dir not in self._git_dirs:
            main = checkout.git_dir.removesuffix(".git") if checkout.linked else checkout.root
            present = inspect_checkout(main, self._environment.home)
            if present.git_dir == checkout.git_dir and self._matcher.find(present) == name:
                self._git_dirs.add(checkout.git_dir)
                group.clones.append(Clone(present._replace(cwd=present.root)))
                group.add_checkout(present)
            elif present.git_dir == checkout.git_dir and present not in self._departed:
                self._departed.append(present)
        return group

    def _add_unrecorded_clones(self, cwd: Path | None) -> None:
        """Add the repositories that have no sessions, at `cwd` or beside a missing folder.

        So are the clones that have left their project, and have had no session since.
        """
        home = self._environment.home
        found = [inspect_checkout(str(cwd), home)] if cwd else []
        for id, group in self.by_place.items():
            if not group.clones:
                found += find_nearby_checkouts(self.projects.checkouts[id][0].cwd, home)
        for checkout in (*found, *self._departed):
            is_new = checkout.root and checkout.git_dir not in self._git_dirs
            if is_new and not self._matcher.find_by_alias(checkout):
                if self._matcher.has_new_remote(checkout) or checkout in self._departed:
                    checkout = checkout._replace(root_commit=find_root_commit(checkout))
                self._add_checkout(checkout, self._matcher.assign(checkout))

    def _add_restrictions(self) -> None:
        """Mark the groups that are excluded or forgotten, as the archive's projects are now."""
        checkouts = self.projects.checkouts
        hidden = set(self.projects.hidden_checkout_ids)
        cutoffs: dict[str, int] = defaultdict(int)
        for tombstone in load_tombstones(self._db):
            if tombstone.checkout_id:
                _, name = checkouts[tombstone.checkout_id]
                cutoffs[name] = max(cutoffs[name], tombstone.cutoff_time)
        is_excluded = self.projects.exclusions.excludes_checkout
        for group in self._groups.values():
            if group.places:
                group.is_hidden = hidden.issuperset(group.places)
                group.forgotten_before = max(cutoffs[checkouts[id][1]] for id in group.places)
            else:
                remotes = [Checkout("", remote) for remote in (*group.values[REMOTE], "")]
                clues = [*remotes, *(clone.checkout for clone in group.clones)]
                group.is_hidden = any(is_excluded(group.name, clue) for clue in clues)

    def _add_sessions(self) -> None:
        """Count each group's sessions, and give it their signs."""
        hidden = set(self.projects.hidden_checkout_ids)
        by_session: dict[int, Group] = {}
        query = "SELECT id, place, started FROM sessions WHERE started IS NOT NULL"
        for session, place, started in self._db.execute(query):
            if group := self.by_place.get(place):
                group.sessions += 1
                group.first_time = min(group.first_time, started)
                if place not in hidden:
                    by_session[session] = group
        remotes: dict[Group, dict[int, dict[str, set[str]]]] = defaultdict(dict)
        for session, kind, value in load_signs(self._db, self._environment, self._settings):
            if group := by_session.get(session):
                group.values[kind].add(value)
                if kind in _REMOTE_KINDS:
                    remotes[group].setdefault(session, defaultdict(set))[kind].add(value)
        for group, shown in remotes.items():
            group.add_shown_remotes(shown.values())


def update_joins(
    db: sqlite3.Connection,
    environment: Environment,
    settings: Settings,
    cwd: Path | None = None,
    deadline: float | None = None,
) -> None:
    """Gather new evidence, and join the projects that it shows to be one.

    The caller holds the history's lock. `deadline` is on the monotonic clock.
    """
    if not settings.share_worktrees:
        return  # The evidence cannot tell a worktree from its main checkout.
    try:
        _update_joins(db, environment, settings, cwd, deadline)
    except sqlite3.DatabaseError as error:
        if not is_corruption_error(error):
            raise
        erase_sign_cache(environment)
        _update_joins(db, environment, settings, cwd, deadline)


def erase_evidence(db: sqlite3.Connection, environment: Environment) -> None:
    """Erase what forgotten sessions have shown, by gathering all again. No join is undone."""
    erase_sign_cache(environment)
    joins = load_joins(db)
    if joins.remotes:
        save_joins(db, joins._replace(remotes=()))
    update_joins(db, environment, load_settings(environment.config_file))


def _update_joins(
    db: sqlite3.Connection,
    environment: Environment,
    settings: Settings,
    cwd: Path | None,
    deadline: float | None,
) -> None:
    """Do what `update_joins` says. The evidence is weighed only if the answer may have changed."""
    projects = KnownProjects(db, environment, settings)
    loose = {id for id, (checkout, _) in projects.checkouts.items() if not checkout.root}
    if not loose:
        return
    here = inspect_checkout(str(cwd), environment.home) if cwd else Checkout("")
    is_new_here = here.root and all(
        checkout.git_dir != here.git_dir for checkout, _ in projects.checkouts.values()
    )
    with open_sign_cache(db, environment, settings) as cache:
        gained = gather_signs(db, cache, projects, deadline)
        if gained is None or gained & loose:
            set_meta(cache, "weighed", "")
        is_weighed = get_meta(cache, "weighed") == _stamp_places(db)
        is_tried = not is_new_here or get_meta(cache, "tried") == _stamp_clone(here)
        if gained is None or (is_weighed and is_tried):
            return
        reader = GroupReader(db, environment, settings)
        groups = join_groups(reader.read(Joins(), cwd), load_joins(db).links)
        with transaction(db):
            _save_groups(db, environment, reader, groups)
        set_meta(cache, "weighed", _stamp_places(db))
        set_meta(cache, "tried", _stamp_clone(here))


def _stamp_places(db: sqlite3.Connection) -> str:
    """Return a value that changes with the checkouts, the joins or a project's configuration."""
    (last_place,) = db.execute("SELECT max(id) FROM places").fetchone()
    return f"{last_place} {get_meta(db, 'grouped')} {zlib.crc32(get_meta(db, 'joins').encode())}"


def _stamp_clone(checkout: Checkout) -> str:
    """Return a value that differs for another clone, and after git has written to this one."""
    git_dir = Path(checkout.git_dir)
    changed = git_dir.stat().st_mtime_ns if checkout.git_dir and git_dir.is_dir() else 0
    return str(zlib.crc32(ascii((checkout.git_dir, changed)).encode()))


def _save_groups(
    db: sqlite3.Connection, environment: Environment, reader: GroupReader, groups: list[Group]
) -> None:
    """Store the links, remotes and names of these groups, and regroup the archive by them."""
    projects = reader.projects
    table = CheckoutTable(db, environment, share_worktrees=True)
    owners = Counter(remote for group in groups for remote in group.values[REMOTE])
    names = {name.casefold() for _, name in projects.checkouts.values()}
    names |= {group.name.casefold() for group in groups if group.is_declared}
    links: list[tuple[int, int]] = []
    remotes: list[tuple[int, str]] = []
    for group in groups:
        checkouts = {id: projects.checkouts[id][0] for id in group.places}
        loose = [id for id, checkout in checkouts.items() if not checkout.root]
        if not loose and len({reader.by_place[id] for id in checkouts}) < 2:
            continue
        name = _choose_name(group, projects, names)
        names.add(name.casefold())
        # A link needs a place at its other end, and a clone without sessions has none yet.
        anchors = [id for id in group.places if id not in loose]
        if group.clones and not anchors:
            anchors = [table.find_or_add(group.clones[0].checkout.root, "")]
        hub = min(anchors or loose)
        links += [
            (hub, id)
            for id in sorted(checkouts.keys() - {hub})
            if id in loose or reader.by_place[id] is not reader.by_place.get(hub)
        ]
        if group.is_hidden:  # Its sessions are no longer read, and a remote may be what hides it.
            remotes += [(hub, url) for id, url in load_joins(db).remotes if id in checkouts]
        else:
            remotes += [
                (hub, url)
                for url in sorted(group.values[REMOTE])
                if owners[url] == 1 or projects.exclusions.excludes_project("", Checkout("", url))
            ]
        db.execute(
            "UPDATE places SET project = ? WHERE id IN (SELECT value FROM json_each(?))",
            (name, json.dumps([hub, *group.places])),
        )
    save_joins(db, Joins(links, remotes))
    table.regroup()


def _choose_name(group: Group, projects: KnownProjects, taken: set[str]) -> str:
    """Return a joined group's name: that of its files or its clone, or else of its repository.

    `taken` has the names in use, in lower case.
    """
    if group.is_declared:
        return group.name
    places = [projects.checkouts[id] for id in group.places]
    own = Counter(name for _, name in places)
    recorded = [name for checkout, name in places if checkout.root or checkout.remote]
    if recorded or group.is_hidden:
        return (recorded or list(own))[0]
    # A pull request goes to the repository's present name, even through an old remote.
    remotes = sorted(
        group.values[REMOTE], key=lambda url: (url not in group.values[signs.PULL_REQUEST], url)
    )
    wanted = [
        *map(repository_name, remotes),
        *(repository_name(clone.checkout.root) for clone in group.clones),
        *(read_layout(checkout.cwd).name for checkout, _ in places),
    ]
    spellings = {name.casefold(): name for name in own}
    for name in filter(None, map(slugify_project_name, wanted)):
        if name.casefold() in spellings:
            return spellings[name.casefold()]
        if name.casefold() not in taken and not projects.exclusions.excludes_project(
            name, Checkout("")
        ):
            return name
    return own.most_common(1)[0][0]
