"""The parts of `state/` that mean something on another machine. The caller holds the memory lock.

Trust, selections, the switch and injections belong to one machine.
"""

import os
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any

from backstory.base import records
from backstory.base.environment import Environment
from backstory.base.files import write_atomically
from backstory.facts.evidence import ObservationStore
from backstory.facts.queue import ReviewQueue
from backstory.facts.scopes import project_scope
from backstory.facts.tombstones import Tombstones
from backstory.llm.ledger import LEDGER_FILE, RUNNING, CallLedger
from backstory.projects.declared import ProjectConfig, load_project_configs
from backstory.transfer.project_ids import replace_project_ids

_PLACES = "project-places.json"
_TABLES = ("claims.json", "suggested.json", "noticed.json")
_AS_THEY_ARE = ("uses", "speakers/*", "imported/*.json")


def portable_state_files(state: Path) -> Iterator[Path]:
    for pattern in (*_TABLES, *_AS_THEY_ARE, _PLACES, "evidence.jsonl", "review.json", LEDGER_FILE):
        yield from filter(Path.is_file, state.glob(pattern))


def merge_state(theirs: Path, their_home: str, environment: Environment) -> None:
    """Where both have a value, ours stays. `memory/` must have both sides' tombstones by now."""
    ours, projects = environment.state_dir, load_project_configs(environment)
    in_use = {one.id for one in projects}
    replace_project_ids(
        theirs, {old: one.id for one in projects for old in set(one.former_ids) - in_use}
    )
    for name in _TABLES:
        _add(ours / name, records.read_json_state(theirs / name))
    _add(
        ours / _PLACES, _at_home(records.read_json_state(theirs / _PLACES), their_home, environment)
    )
    for path in (one for pattern in _AS_THEY_ARE for one in theirs.glob(pattern)):
        if path.is_file() and not (target := ours / path.relative_to(theirs)).exists():
            write_atomically(target, path.read_bytes())
    if calls := [one for one in CallLedger(theirs).read_calls() if one.outcome != RUNNING]:
        CallLedger(ours).import_calls(calls)
    _merge_doubts(theirs, ours, Tombstones(environment.memory_dir), projects)


def _add(path: Path, table: dict[str, Any]) -> None:
    if table.keys() - (held := records.read_json_state(path)).keys():
        records.write_json_state(path, table | held)


def _at_home(table: dict[str, Any], their_home: str, environment: Environment) -> dict[str, Any]:
    """A project in `~/notes` there is also looked for in `~/notes` here, unless ours is."""
    home, taken = os.path.realpath(environment.home), set()
    for seen in records.read_json_state(environment.state_dir / _PLACES).values():
        with suppress(TypeError, LookupError):
            taken |= {place["cwd"] for place in seen["places"]}

    def moved(value: object) -> object:
        is_inside = isinstance(value, str) and value.startswith(their_home + os.sep)
        return home + str(value).removeprefix(their_home) if is_inside else value

    for seen in table.values():
        with suppress(TypeError, LookupError, AttributeError):
            for place in list(seen["places"]):
                here = {key: moved(value) for key, value in place.items()}
                if here not in seen["places"] and here["cwd"] not in taken:
                    seen["places"].append(here)
    return table


def _merge_doubts(
    theirs: Path, ours: Path, buried: Tombstones, projects: list[ProjectConfig]
) -> None:
    former = {project_scope(one.id): [*map(project_scope, one.former_ids)] for one in projects}

    def is_purged(key: str, description: str, *slugs: str) -> bool:
        return buried.matches([key, *former.get(key, ())], description, *slugs)

    evidence = ObservationStore(ours)
    both = {one.id: one for one in (*evidence.observations, *ObservationStore(theirs).observations)}
    kept = [one for one in both.values() if not is_purged(one.scope, one.description, one.slug)]
    if kept != evidence.observations:
        evidence.observations = sorted(kept, key=lambda one: one.time)
        evidence.save()
    queue, other = ReviewQueue(ours), ReviewQueue(theirs)
    for id in other.resolved.keys() - queue.resolved.keys():
        queue.resolve(id, other.resolved[id])
    for doubt in other.pending.values():
        if not is_purged(doubt.scope, doubt.observed_text, *doubt.facts):
            queue.add(doubt)
    queue.save()
