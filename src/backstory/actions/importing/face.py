"""`Backstory.import_from`, and finding the stores that there are to import."""

import json
from collections.abc import Iterator
from contextlib import nullcontext, suppress
from pathlib import Path

from backstory.actions import knowledge
from backstory.actions.configuring import set_setting
from backstory.actions.desk import Desk
from backstory.actions.importing import digests, facts, journal, work
from backstory.actions.importing.placing import Placing
from backstory.actions.importing.run import Imported, Run
from backstory.actions.locking import memory_lock
from backstory.actions.request import Request
from backstory.base.errors import BackstoryError, BadInput, NotFound
from backstory.base.redaction.texts import safe
from backstory.base.settings import flatten, read_toml
from backstory.transfer.importers import form
from backstory.transfer.importers.registry import IMPORTERS, tool_named


def import_from(request: Request, tool: str, given: str, *, dry_run: bool) -> Imported:
    """The source is only read, and before any lock is taken."""
    tool, desk = tool_named(tool), Desk(request)
    path = desk.cwd / desk.environment.expand(given)
    if not path.exists():
        raise NotFound(f"{path} does not exist. `backstory import` lists the stores that it finds.")
    found = IMPORTERS[tool].read(path, desk.environment)
    if not found.items:
        cause = "".join(f" {one}" for one in found.problems[:1])
        advice = cause or f" Give {IMPORTERS[tool].expects}."
        raise BadInput(safe(f"Nothing of {tool}'s could be read in {path}.{advice}"))
    run = Run(request, tool, found, dry_run=dry_run)
    with nullcontext() if dry_run else memory_lock(request), run.recording():
        placing = Placing(run, desk := Desk(request))
        _bring_memory(run, desk, placing)
    knowledge.write_through(desk)
    with run.recording():
        with run.attempt("The digest"):
            digests.bring(run, placing.names)
        with run.attempt("The model's calls"):
            digests.bring_costs(run)
    return run.result(path)


def _bring_memory(run: Run, desk: Desk, placing: Placing) -> None:
    for setting in run.of(form.Setting):
        with run.attempt(setting.key):
            _set(run, setting)
    for description in run.of(form.Description):
        with run.attempt(description.key):
            placing.describe(description)
    for identity in run.of(form.Identity):
        with run.attempt(identity.key):
            placing.identify(identity)
    work.bring(run, desk, placing)
    with run.attempt("The journal"):
        journal.bring(run, desk)
    arrivals = facts.Arrivals(run, desk, placing)
    with run.attempt("The facts"):
        arrivals.bring_facts()
    with run.attempt("The observations"):
        arrivals.bring_observations()


def _set(run: Run, setting: form.Setting) -> None:
    """What the user has set here stays."""
    if not run.is_new(setting):
        return
    environment, (key, value) = run.request.environment, setting
    said, own = f"{key} = {json.dumps(value)}", dict(flatten(read_toml(environment.config_file)))
    if key not in own:
        if not run.dry_run:
            set_setting(environment, key, value)
        run.report("setting", "", said)
    elif own[key] != value:
        run.remarks.append(f"It had {said}. Your own setting stays.")


def importable(request: Request, tool: str | None = None) -> list[Imported]:
    """A preview of each store in a usual place: under the home, or in a project's folder."""
    previews = []
    for name, path in _stores(request, tool_named(tool) if tool else None):
        with suppress(BackstoryError, OSError):
            preview = import_from(request._replace(project=None), name, str(path), dry_run=True)
            previews += [preview] * bool(preview.items or preview.known)
    return previews


def _stores(request: Request, tool: str | None) -> Iterator[tuple[str, Path]]:
    directory = Desk(request).directory
    declared = filter(None, map(directory.declared, directory.names))
    places = (directory.place, *directory.history_places, *(p for d in declared for p in d.places))
    folders = {Path(one) for place in places for one in (place.root, place.cwd)}
    near = sorted(one for one in folders if one.is_absolute())
    for name, importer in IMPORTERS.items():
        paths: dict[Path, Path] = {}
        for path in (
            importer.usual_places(request.environment, near) if tool in (None, name) else ()
        ):
            with suppress(OSError, RuntimeError):
                paths.setdefault(path.resolve(strict=True), path)
        yield from ((name, path) for path in paths.values())
