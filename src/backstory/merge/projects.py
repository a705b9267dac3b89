"""Tell which projects are the same on each side, and give each one name and one id.

This also maps paths across a project's rename, and reads, edits and merges TOML files such as
`project.toml`.
"""

from collections.abc import Callable, Collection, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

import tomlkit
from tomlkit.exceptions import TOMLKitError

from backstory.core.errors import BadInput
from backstory.core.files import decode_text, encode_like
from backstory.core.settings import parse_toml
from backstory.facts import scopes
from backstory.facts.tombstones import DELETED, Tombstone, tombstone_hash, version_hash
from backstory.merge import values
from backstory.merge.values import MemoryFiles
from backstory.org.files import ORG_SUFFIXES
from backstory.projects.model import PROJECT_FILE, project_name_key, slugify_project_name


class ProjectVersion(NamedTuple):
    """A project as one copy of `memory/` has it: its folder's name and its `project.toml`."""

    name: str
    table: dict[str, Any]

    @property
    def id(self) -> str:
        """The id in `project.toml`, or the project's name if there is none."""
        return str(self.table.get("id") or self.name)

    @property
    def ids(self) -> set[str]:
        """The project's present id and all its former ones."""
        return {self.id, *self.get_list("former_ids")}

    def get_list(self, key: str) -> list[str]:
        """Return a key of `project.toml` as a list of strings, even if it has a single value."""
        value = self.table.get(key, [])
        return [str(one) for one in (value if isinstance(value, list) else [value])]


class ProjectPairing(NamedTuple):
    """One project's versions in the base and on both sides, and its name after the merge."""

    base: ProjectVersion | None
    a: ProjectVersion | None
    b: ProjectVersion | None
    name: str

    @property
    def ids(self) -> set[str]:
        """Every id that the project has or had, in the base or on either side."""
        return {id for one in self[:3] if one for id in one.ids}


class ScopeKeys:
    """The keys under which tombstones know each scope. A project has one for each id it has had."""

    def __init__(self, ids_by_project: Mapping[str, Collection[str]]) -> None:
        self._ids_by_project = ids_by_project

    @classmethod
    def of(cls, *copies: MemoryFiles) -> "ScopeKeys":
        """Return the keys of the projects in these copies of `memory/`, by any of their names."""
        ids: dict[str, set[str]] = {}
        for project in (project for files in copies for project in list_project_versions(files)):
            for name in (project.name, *project.get_list("former_names")):
                ids.setdefault(name, set()).update(project.ids)
        return cls(ids)

    def for_scope(self, scope: str) -> list[str]:
        """Return a scope's keys, sorted. Any scope but a project's is its own key."""
        ids = self._ids_by_project.get(scopes.project_name(scope))
        return sorted(map(scopes.project_scope, ids)) if ids else [scope]

    def name_tombstone(self, path: str, name: str, text: str) -> Tombstone:
        """Return the tombstone that deletes a file, or the heading `name` in it that has no id.

        Its ids are hashes of that place, and outlast the renaming of a project.
        """
        project = project_name_in_path(path)
        place = path_after_rename(path, {project: "-"}) if project else path
        keys = self.for_scope(scopes.project_scope(project)) if project else [""]
        ids = frozenset(f"name:{tombstone_hash(key, f'{place} {name}')}" for key in keys)
        return Tombstone(DELETED, ids, frozenset([version_hash(text)]))


def parse_toml_bytes(content: bytes | None) -> dict[str, Any]:
    """Parse a TOML file's content, taking None as empty. Raise `BadInput` if it is invalid."""
    try:
        return parse_toml(decode_text(content or b"", Path("it")))
    except ValueError:
        raise BadInput("it is not TOML") from None


def project_name_in_path(path: str) -> str:
    """Return the name of the project whose folder a path in `memory/` is in, or "" if none."""
    parts = path.split("/")
    return parts[1] if parts[0] == "projects" and len(parts) > 2 else ""


def list_project_versions(files: MemoryFiles) -> list[ProjectVersion]:
    """List the projects that have files here, by name. An invalid `project.toml` reads as empty."""
    found = []
    for name in sorted({*map(project_name_in_path, files)} - {""}):
        found.append(ProjectVersion(name, {}))
        with suppress(BadInput):
            found[-1] = ProjectVersion(
                name, parse_toml_bytes(files.get(f"projects/{name}/{PROJECT_FILE}"))
            )
    return found


def _shares(a: ProjectVersion, b: ProjectVersion, key: str) -> bool:
    """Return whether two projects have a value in common under this key of `project.toml`."""
    return not set(a.get_list(key)).isdisjoint(b.get_list(key))


def _may_be_one(a: ProjectVersion, b: ProjectVersion) -> bool:
    """Return whether two projects may be the same, by their remotes or else their root commits.

    A fork, or a stranger with the same folder name, is another project.
    """
    for key in ("remotes", "root_commits"):
        if a.get_list(key) and b.get_list(key):
            return _shares(a, b, key)
    return True


def _is_namesake(a: ProjectVersion, b: ProjectVersion) -> bool:
    """Return whether two projects have the same name, once the names are normalised."""
    return project_name_key(a.name) == project_name_key(b.name)


def _was_named(a: ProjectVersion, b: ProjectVersion) -> bool:
    """Return whether the name of project `b` is one of the former names of project `a`."""
    return project_name_key(b.name) in map(project_name_key, a.get_list("former_names"))


_Test = Callable[[ProjectVersion, ProjectVersion], bool]
_BY_ID: tuple[_Test, ...] = (
    lambda a, b: bool(a.ids & b.ids) and a.name == b.name,
    lambda a, b: bool(a.ids & b.ids),
    lambda a, b: a.name == b.name and not (a.table.get("id") and b.table.get("id")),
)
_BY_LIKENESS: tuple[_Test, ...] = (
    lambda a, b: _is_namesake(a, b) and _may_be_one(a, b),
    lambda a, b: _shares(a, b, "remotes"),
    lambda a, b: _shares(a, b, "root_commits") and _may_be_one(a, b),
    lambda a, b: (_was_named(a, b) or _was_named(b, a)) and _may_be_one(a, b),
)


def pair_projects(
    left: list[ProjectVersion], right: list[ProjectVersion], tests: tuple[_Test, ...] = _BY_ID
) -> dict[str, ProjectVersion]:
    """Map the name of each project on the left to the project on the right that matches it.

    The tests are tried in order, so the surer ones choose first. No project is paired twice.
    """
    pairs, free = dict[str, ProjectVersion](), list(right)
    for test in tests:
        for one in left:
            if one.name not in pairs and (other := next((o for o in free if test(one, o)), None)):
                pairs[one.name] = other
                free.remove(other)
    return pairs


def find_project_renames(before: MemoryFiles, after: MemoryFiles) -> dict[str, str]:
    """Map the name of each project in `before` to its name in `after`, even if that is the same.

    A project that is no longer there is left out.
    """
    return {
        old: one.name
        for old, one in pair_projects(
            list_project_versions(before), list_project_versions(after)
        ).items()
    }


def match_projects(base: MemoryFiles, a: MemoryFiles, b: MemoryFiles) -> list[ProjectPairing]:
    """Match the projects of both sides with each other and the base, and name each uniquely."""
    old, left, right = (
        list_project_versions(base),
        list_project_versions(a),
        list_project_versions(b),
    )
    pairs = pair_projects(left, right, _BY_ID + _BY_LIKENESS)
    couples: list[tuple[ProjectVersion | None, ProjectVersion | None]] = [
        (p, pairs.get(p.name)) for p in left
    ]
    couples += [(None, one) for one in right if one not in pairs.values()]
    before_a, before_b = pair_projects(left, old), pair_projects(right, old)
    found = []
    for first, second in couples:
        was = (first and before_a.get(first.name)) or (second and before_b.get(second.name))
        found.append(ProjectPairing(was, first, second, _name(was, first, second)))
    taken: set[str] = set()
    # One that a side has deleted gives way to a new one of its name.
    for at, one in sorted(enumerate(found), key=lambda one: not (one[1].a and one[1].b)):
        name = one.name
        while project_name_key(name) in taken:
            name += f"-{slugify_project_name(min(one.ids))[:4] or 'other'}"
        taken.add(project_name_key(name))
        found[at] = one._replace(name=name)
    return found


def _name(base: ProjectVersion | None, a: ProjectVersion | None, b: ProjectVersion | None) -> str:
    """Choose a merged project's name: that of `b` if only `b` has renamed it, else that of `a`."""
    if not (a and b):
        return next(one.name for one in (a, b) if one)
    return b.name if (base.name == a.name if base else _was_named(b, a)) else a.name


def path_after_rename(path: str, renamed: Mapping[str, str]) -> str:
    """Return a path with its project's folder, and that project's Org file, under the new name."""
    if (old := project_name_in_path(path)) not in renamed:
        return path
    new, rest = renamed[old], path.split("/", 2)[2]
    if rest.removeprefix(old) in ORG_SUFFIXES:
        rest = new + rest.removeprefix(old)
    return f"projects/{new}/{rest}"


def add_former_names(match: ProjectPairing, content: bytes) -> bytes:
    """Return a merged `project.toml` with the names and ids that the merge dropped listed in it."""
    with suppress(BadInput):
        now, sides = (
            ProjectVersion(match.name, parse_toml_bytes(content)),
            [p for p in match[1:3] if p],
        )
        former = {
            "former_names": [p.name for p in sides if not _is_namesake(p, now)],
            "former_ids": [p.id for p in sides if p.table.get("id") and p.id != now.id],
        }
        lists = {key: [*dict.fromkeys(now.get_list(key) + more)] for key, more in former.items()}
        wanted: dict[str, Any] = {key: lists[key] for key, more in former.items() if more}
        return with_toml_values(content, wanted | _break_ties(match))
    return content


def _break_ties(match: ProjectPairing) -> dict[str, Any]:
    """Choose between two sides' ids, or lists, that say the same in another way.

    The choice ignores the base, or two remotes could hand the two ways back and forth for ever.
    """
    _, a, b, _ = match
    if not (a and b):
        return {}
    chosen: dict[str, Any] = {"id": min(a.id, b.id)} if a.id != b.id and a.ids == b.ids else {}
    for key in a.table:
        ours, theirs = a.get_list(key), b.get_list(key)
        if ours != theirs and sorted(ours) == sorted(theirs):
            chosen[key] = min(ours, theirs)
    return chosen


def with_toml_values(content: bytes, wanted: Mapping[str, Any]) -> bytes:
    """Return a TOML file's content with these keys set, keeping comments. None removes a key."""
    table = parse_toml_bytes(content)
    if not (changes := {key: one for key, one in wanted.items() if table.get(key) != one}):
        return content
    try:
        document = tomlkit.parse(decode_text(content, Path("it")))
        for key, value in changes.items():
            if value is None:
                del document[key]
            else:
                document[key] = value
    except TOMLKitError:
        raise BadInput("it is not TOML") from None
    return encode_like(content, tomlkit.dumps(document))


def merge_toml(base: bytes | None, a: bytes, b: bytes) -> tuple[bytes, bytes]:
    """Merge a TOML file key by key, and return two contents that differ only in a conflict.

    Where both sides changed one key, the first has the value of `a` and the second that of `b`.
    """
    was, first, second = map(parse_toml_bytes, (base, a, b))
    kept, other = {}, {}
    for key in first | second:
        old, ours, theirs = was.get(key), first.get(key), second.get(key)
        if not values.has_conflict(old, ours, theirs) or key == "id":
            kept[key] = values.pick_changed(old, ours, theirs)
        elif all(map(_is_texts, (old or [], ours or [], theirs or []))):
            kept[key] = values.merge_as_set(old or [], ours or [], theirs or [])
        else:
            kept[key], other[key] = ours, theirs
    return with_toml_values(a, kept), with_toml_values(a, kept | other)


def _is_texts(value: object) -> bool:
    """Return whether a value is a list of strings."""
    return isinstance(value, list) and all(isinstance(one, str) for one in value)
