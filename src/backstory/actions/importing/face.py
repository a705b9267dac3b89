"""`Backstory.import_from`, and finding the stores that there are to import."""

import json
from collections.abc import Iterator
from contextlib import nullcontext, suppress
from pathlib import Path

from backstory.actions import knowledge
from backstory.actions.configuring import set_setting
from backstory.actions.desk import TaskStore
from backstory.actions.importing import digests, facts, journal, work
from backstory.actions.importing.placing import ProjectMapper
from backstory.actions.importing.run import ImportResult, ImportRun
from backstory.actions.locking import memory_lock
from backstory.actions.request import Request
from backstory.base.errors import BackstoryError, BadInput, NotFound
from backstory.base.redaction.texts import redact
from backstory.base.settings import flatten_toml, read_toml
from backstory.transfer.importers import form
from backstory.transfer.importers.registry import IMPORTERS, resolve_tool_name


def run_import(request: Request, tool: str, given: str, *, dry_run: bool) -> ImportResult:
    """The source is only read, and before any lock is taken."""
    tool, desk = resolve_tool_name(tool), TaskStore(request)
    path = desk.cwd / desk.environment.expand_user(given)
    if not path.exists():
        raise NotFound(f"{path} does not exist. `backstory import` lists the stores that it finds.")
    found = IMPORTERS[tool].read(path, desk.environment)
    if not found.items:
        cause = "".join(f" {one}" for one in found.problems[:1])
        advice = cause or f" Give {IMPORTERS[tool].path_hint}."
        raise BadInput(redact(f"Nothing of {tool}'s could be read in {path}.{advice}"))
    run = ImportRun(request, tool, found, dry_run=dry_run)
    with nullcontext() if dry_run else memory_lock(request), run.record_hashes():
        placing = ProjectMapper(run, desk := TaskStore(request))
        _bring_memory(run, desk, placing)
    knowledge.index_changed_boards(desk)
    with run.record_hashes():
        with run.collect_errors("The digest"):
            digests.import_digests(run, placing.project_names)
        with run.collect_errors("The model's calls"):
            digests.import_model_costs(run)
    return run.build_result(path)


def _bring_memory(run: ImportRun, desk: TaskStore, placing: ProjectMapper) -> None:
    for setting in run.items_of_type(form.Setting):
        with run.collect_errors(setting.key):
            _set(run, setting)
    for description in run.items_of_type(form.Description):
        with run.collect_errors(description.key):
            placing.import_description(description)
    for identity in run.items_of_type(form.Identity):
        with run.collect_errors(identity.key):
            placing.import_identity(identity)
    work.import_boards(run, desk, placing)
    with run.collect_errors("The journal"):
        journal.import_journal(run, desk)
    arrivals = facts.FactImporter(run, desk, placing)
    with run.collect_errors("The facts"):
        arrivals.import_facts()
    with run.collect_errors("The observations"):
        arrivals.import_observations()


def _set(run: ImportRun, setting: form.Setting) -> None:
    """What the user has set here stays."""
    if not run.record_if_new(setting):
        return
    environment, (key, value) = run.request.environment, setting
    said, own = (
        f"{key} = {json.dumps(value)}",
        dict(flatten_toml(read_toml(environment.config_file))),
    )
    if key not in own:
        if not run.dry_run:
            set_setting(environment, key, value)
        run.report_item("setting", "", said)
    elif own[key] != value:
        run.warnings.append(f"It had {said}. Your own setting stays.")


def find_importable_stores(request: Request, tool: str | None = None) -> list[ImportResult]:
    """A preview of each store in a usual place: under the home, or in a project's folder."""
    previews = []
    for name, path in _stores(request, resolve_tool_name(tool) if tool else None):
        with suppress(BackstoryError, OSError):
            preview = run_import(request._replace(project=None), name, str(path), dry_run=True)
            previews += [preview] * bool(preview.items or preview.known)
    return previews


def _stores(request: Request, tool: str | None) -> Iterator[tuple[str, Path]]:
    directory = TaskStore(request).resolver
    declared = filter(None, map(directory.get_config, directory.project_names))
    places = (
        directory.current_checkout,
        *directory.history_checkouts,
        *(p for d in declared for p in d.checkouts),
    )
    folders = {Path(one) for place in places for one in (place.root, place.cwd)}
    near = sorted(one for one in folders if one.is_absolute())
    for name, importer in IMPORTERS.items():
        paths: dict[Path, Path] = {}
        for path in (
            importer.default_paths(request.environment, near) if tool in (None, name) else ()
        ):
            with suppress(OSError, RuntimeError):
                paths.setdefault(path.resolve(strict=True), path)
        yield from ((name, path) for path in paths.values())
