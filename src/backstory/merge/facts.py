"""Merge the facts of two copies of `memory/`: match their files by id, and merge each key by key.

A slug is only a name. Two facts that end up with one name become one fact if somebody chose that
name or they say the same; otherwise the later one is renamed.
"""

import json
import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any

from backstory.core.errors import BadInput
from backstory.core.front_matter import YamlValue
from backstory.facts.format import (
    CONFLICTS_KEY,
    DELETED_KEY,
    append_yaml_comments,
    edit_fact_content,
    fact_front_matter,
    parse_fact,
    read_fact_conflicts,
    read_raw_keys,
    set_raw_keys,
)
from backstory.facts.ids import ID_KEYS, read_created, read_fact_ids, with_fact_ids
from backstory.facts.model import FACT_LIST_FIELDS, FACT_SUFFIX, normalize_sentence, parse_fact_path
from backstory.facts.tombstones import fact_tombstone
from backstory.facts.values import make_fact_slug
from backstory.merge import values
from backstory.merge.deletions import Deletions, Fate
from backstory.merge.values import MemoryFiles, keep_both_files
from backstory.merge.verdicts import find_opposite_verdicts

# These say when and where a value was given, and go with the value that is kept.
PROVENANCE_KEYS = (
    "created",
    "updated",
    "origin_session",
    "origin_turn",
    "asserted_by",
    "cites",
    "imported",
)
_COMMENT = re.compile(r"(?m)(?:^|(?<=\s))#.*")
_BASE, _A, _B = range(3)


@dataclass(eq=False)
class _Versions:
    """One fact's files in the base and on both sides, each by the number of its side."""

    paths: dict[int, str] = field(default_factory=dict)
    contents: dict[int, bytes] = field(default_factory=dict)
    ids: set[str] = field(default_factory=set)
    notes: list[dict[str, Any]] = field(default_factory=list)
    """Conflicts to note in the merged file, besides those of its own keys."""

    @property
    def path(self) -> str:
        """The path after the merge, which follows a rename on either side."""
        a, b = self.paths.get(_A), self.paths.get(_B)
        if a and b:
            return values.pick_changed(self.paths.get(_BASE), min(a, b), max(a, b)) or a
        return a or b or ""


def merge_facts(sides: Sequence[MemoryFiles], deletions: Deletions) -> dict[str, bytes]:
    """Merge the fact files that differ between the base and both sides, and return them by path."""
    facts = [fact for fact in _match_by_id(sides) if _survives(fact, deletions)]
    shared = [fact for fact in facts if {_A, _B} <= fact.contents.keys()]
    for first, second, dispute in find_opposite_verdicts([(f.paths, f.contents) for f in shared]):
        shared[first].contents |= dispute.first_contents
        shared[second].contents |= dispute.second_contents
        shared[first].notes.append(dispute.note)
    by_path: dict[str, list[_Versions]] = {}
    for fact in sorted(facts, key=_rank_for_name):
        by_path.setdefault(fact.path, []).append(fact)
    result: dict[str, bytes] = {}
    renamed = []
    for path, (fact, *namesakes) in by_path.items():
        merged = _merge_versions(fact, path)
        for other in namesakes:
            if _are_one_fact(path, merged[path], _merge_versions(other, path)[path]):
                fact = _join(fact, other, merged[path])
                merged = _merge_versions(fact, path)
            else:
                new_path = f"{path[: -len(FACT_SUFFIX)]}_{min(other.ids)[1:7]}{FACT_SUFFIX}"
                result |= _merge_versions(other, new_path)
                renamed.append((other, new_path))
        result |= merged
    for other, new_path in renamed:
        result |= _follow_rename(other, new_path, facts, result)
    return result


def merge_fact_file(base: bytes | None, a: bytes, b: bytes) -> bytes:
    """Merge a fact's file that both sides have changed, key by key, and the body by line.

    In a conflict the later value is kept, and the other is noted. Raises `BadInput` if a side
    cannot be read as a fact.
    """
    a, b = sorted((a, b), key=_lateness, reverse=True)
    first, second = read_raw_keys(a), read_raw_keys(b)
    was = _read_base_keys(base, first, second)
    keys: dict[str, Any] = {}
    other: dict[str, Any] = {}
    for key in first | second:
        old, ours, theirs = (side.get(key, "") for side in (was, first, second))
        is_list = isinstance(ours, list) and isinstance(theirs, list)
        if key in ID_KEYS:
            continue
        if not values.has_conflict(old, ours, theirs):
            keys[key] = values.pick_changed(old, ours, theirs)
        elif is_list or key in (*FACT_LIST_FIELDS, CONFLICTS_KEY):
            items = values.merge_as_set(_items(old or ""), _items(ours), _items(theirs))
            keys[key] = [json.loads(item) for item in items]
        elif key == "body" and old:
            keys[key], rival = values.merge_lines(str(old), str(ours), str(theirs))
            other |= {key: rival} if rival != keys[key] else {}
        else:
            keys[key], other[key] = ours, theirs
    if "description" in other and first["body"] != second["body"]:  # It goes with its own words.
        keys["body"], other["body"] = first["body"], second["body"]
    try:
        result = _with_note(a, keys, other)
        parse_fact(result, "", "")
    except BadInput:  # Each change was sound alone, such as a later start and an earlier end.
        other = {key: second.get(key, "") for key in keys if first.get(key) != second.get(key)}
        other.pop(CONFLICTS_KEY, None)
        result = _with_note(a, first | {CONFLICTS_KEY: keys.get(CONFLICTS_KEY, "")}, other)
    return _with_comments(result, base or b"", b)


def _match_by_id(sides: Sequence[MemoryFiles]) -> list[_Versions]:
    """Group the three sides' files by the ids that they share. One with no id goes by its path."""
    facts: list[_Versions] = []
    by_id: dict[str, _Versions] = {}
    for side, files in enumerate(sides):
        for path, content in sorted(files.items()):
            ids = read_fact_ids(content)
            known = (by_id[id] for id in ids or [path] if id in by_id)
            fact = next((fact for fact in known if side not in fact.paths), None)
            if not fact:
                facts.append(fact := _Versions())
            fact.paths[side], fact.contents[side] = path, content
            fact.ids.update(ids)
            by_id |= dict.fromkeys(ids or [path], fact)
    return facts


def _survives(fact: _Versions, deletions: Deletions) -> bool:
    """Return whether a fact is in the merge's result, and note a disputed deletion on it."""
    holders = [side for side in (_A, _B) if side in fact.contents]
    if len(holders) != 1:
        return bool(holders)
    content = fact.contents[holders[0]]
    fate = deletions.judge(
        fact_tombstone(keys=[""], slug=fact.path, content=content),
        holder=holders[0] - _A,
        is_in_base=_BASE in fact.contents,
        is_changed=content != fact.contents.get(_BASE),
    )
    if fate is Fate.DISPUTED and deletions.NOTES_CONFLICTS:
        fact.notes.append({DELETED_KEY: "true"})
    return fate is not Fate.GOES


def _merge_versions(fact: _Versions, path: str) -> dict[str, bytes]:
    """Return a fact's merged file, with a copy beside it if the two sides cannot be merged."""
    base, a, b = (fact.contents.get(side) for side in (_BASE, _A, _B))
    if a is None or b is None:
        content = a or b or b""
    elif not values.has_conflict(base, a, b):
        content = b if a == base else a
    else:
        try:
            content = merge_fact_file(base, a, b)
        except (BadInput, UnicodeError):
            return keep_both_files(path, *sorted((a, b)))
    for note in fact.notes:
        with suppress(BadInput):
            content = _with_note(content, read_raw_keys(content), note)
    return {path: with_fact_ids(content, sorted(fact.ids)) if fact.ids else content}


def _rank_for_name(fact: _Versions) -> tuple[bool, list[str]]:
    """Return the key that puts first, of two facts with one name, the one that has had it."""
    return fact.paths.get(_BASE) != fact.path, sorted(fact.ids)


def _are_one_fact(path: str, a: bytes, b: bytes) -> bool:
    """Return whether two facts with one slug are one: it was chosen, or they say the same."""
    _, slug = parse_fact_path(path) or ("", "")
    if not (read_fact_ids(a) and read_fact_ids(b) and read_created(a) and read_created(b)):
        return True  # A person named that file.
    with suppress(BadInput):
        facts = [parse_fact(content, scope="", slug="") for content in (a, b)]
        is_chosen = all(
            fact.name == slug
            or (fact.name and not slug.startswith(make_fact_slug(fact.description)))
            for fact in facts
        )
        return is_chosen or len({normalize_sentence(fact.description) for fact in facts}) == 1
    return False


def _join(fact: _Versions, other: _Versions, merged: bytes) -> _Versions:
    """Return the versions of one fact, with `merged` on one side and `other` on the other."""
    contents = {_A: merged, _B: _merge_versions(other, fact.path)[fact.path]}
    base = fact.contents.get(_BASE)
    return _Versions(
        paths={_A: fact.path},
        contents=contents if base is None else contents | {_BASE: base},
        ids=fact.ids | other.ids,
    )


def _follow_rename(
    renamed: _Versions, new_path: str, facts: Sequence[_Versions], result: MemoryFiles
) -> Iterator[tuple[str, bytes]]:
    """Yield each merged fact whose link meant the renamed fact, with the link changed."""
    folder, _, old_name = renamed.path.rpartition("/")
    old, new = old_name[: -len(FACT_SUFFIX)], new_path[len(folder) + 1 : -len(FACT_SUFFIX)]
    side = _A if _A in renamed.paths else _B
    for fact in facts:
        if fact.path.startswith(f"{folder}/") and side in fact.contents and fact is not renamed:
            with suppress(BadInput):
                own = parse_fact(fact.contents[side], scope="", slug="")
                changes: dict[str, Any] = {}
                if own.superseded_by == old:
                    changes["superseded_by"] = new
                if old in own.supersedes:
                    changes["supersedes"] = [new if s == old else s for s in own.supersedes]
                if changes:
                    yield fact.path, edit_fact_content(result[fact.path], changes)


def _read_base_keys(
    base: bytes | None, first: Mapping[str, YamlValue], second: Mapping[str, YamlValue]
) -> dict[str, YamlValue | None]:
    """Return the base's keys, with None for each whose conflict both sides have settled since.

    Keeping the value in use is a decision too, so it must not pass for no change.
    """
    keys: dict[str, YamlValue] = {}
    with suppress(BadInput):
        keys = read_raw_keys(base) if base else {}
    still_open = read_fact_conflicts(first) + read_fact_conflicts(second)
    settled = [key for note in read_fact_conflicts(keys) if note not in still_open for key in note]
    return {**keys, **dict.fromkeys(settled)}


def _lateness(content: bytes) -> tuple[float, bytes]:
    """Return the key that sorts versions of a fact by their time, and then by their content."""
    time = parse_fact(content, "", "").time
    return time.timestamp() if time else 0, content


def _items(value: YamlValue | None) -> list[str]:
    """Return the items of a YAML list or a comma-separated string, each encoded as JSON."""
    items = [*filter(None, map(str.strip, value.split(",")))] if isinstance(value, str) else value
    return [json.dumps(item) for item in (items if isinstance(items, list) else [items])]


def _with_note(content: bytes, keys: Mapping[str, Any], other: Mapping[str, Any]) -> bytes:
    """Return a fact's file with `keys` set, and the values in `other` noted as a conflict."""
    notes = read_fact_conflicts(keys)
    if other.keys() - set(PROVENANCE_KEYS) and other not in notes:
        keys = {**keys, CONFLICTS_KEY: [*notes, dict(other)]}
    return set_raw_keys(content, keys)


def _with_comments(result: bytes, base: bytes, other: bytes) -> bytes:
    """Return the merged fact with the YAML comments that the other side has added."""
    known = fact_front_matter(result) + str(read_raw_keys(other))
    with suppress(BadInput):
        known += fact_front_matter(base)
    comments = _COMMENT.findall(fact_front_matter(other))
    new_comments = [comment for comment in comments if comment.rstrip("'\"]") not in known]
    return append_yaml_comments(result, new_comments)
