"""The tools that can be imported from."""

import json
from collections.abc import Iterator
from contextlib import nullcontext, suppress
from pathlib import Path

from backstory.core.errors import BackstoryError, BadInput, NotFound
from backstory.core.settings import flatten_toml, read_toml
from backstory.importers import agendum, aigg_memory, claude_code, deja, org_agent_memory, ostinote
from backstory.importers.records import Description, Identity, Setting
from backstory.importers.run import ImportResult, ImportRun
from backstory.importers.save_facts import FactImporter
from backstory.importers.save_projects import ProjectMapper, import_digests, import_model_costs
from backstory.importers.save_tasks import import_boards, import_journal
from backstory.redaction.user_text import redact
from backstory.search.refresh import index_changed_boards
from backstory.store.config_file import set_setting
from backstory.store.request import Request
from backstory.store.transaction import memory_lock
from backstory.tasks.store import TaskStore

IMPORTERS = {
    "agendum": agendum.AGENDUM_IMPORTER,
    "aigg-memory": aigg_memory.AIGG_MEMORY_IMPORTER,
    "claude-code": claude_code.CLAUDE_CODE_IMPORTER,
    "deja": deja.DEJA_IMPORTER,
    "org-agent-memory": org_agent_memory.ORG_MEMORY_IMPORTER,
    "ostinote": ostinote.OSTINOTE_IMPORTER,
}
BACKUP_TOOL = "backup"
"""Stands where a tool does, for a file of our own."""
_OTHER_NAMES = {
    "aigg": "aigg-memory",
    "claude": "claude-code",
    "deja-vu": "deja",
    "remember": "ostinote",
    "claude-remember": "ostinote",
}


def is_backup_tool(given: str) -> bool:
    return given.strip().lower() == BACKUP_TOOL


def resolve_tool_name(given: str) -> str:
    if is_backup_tool(given):
        raise BadInput(
            "A backup has no usual place. Give its file: `backstory import backup FILE`."
        )
    name = given.strip().lower()
    if (name := _OTHER_NAMES.get(name, name)) not in IMPORTERS:
        raise BadInput(
            f"Unknown tool {given!r}. Choose from {', '.join(IMPORTERS)}, {BACKUP_TOOL}."
        )
    return name


# `Backstory.import_from`, and finding the stores that there are to import.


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
    index_changed_boards(desk)
    with run.record_hashes():
        with run.collect_errors("The digest"):
            import_digests(run, placing.project_names)
        with run.collect_errors("The model's calls"):
            import_model_costs(run)
    return run.build_result(path)


def _bring_memory(run: ImportRun, desk: TaskStore, placing: ProjectMapper) -> None:
    for setting in run.items_of_type(Setting):
        with run.collect_errors(setting.key):
            _set(run, setting)
    for description in run.items_of_type(Description):
        with run.collect_errors(description.key):
            placing.import_description(description)
    for identity in run.items_of_type(Identity):
        with run.collect_errors(identity.key):
            placing.import_identity(identity)
    import_boards(run, desk, placing)
    with run.collect_errors("The journal"):
        import_journal(run, desk)
    arrivals = FactImporter(run, desk, placing)
    with run.collect_errors("The facts"):
        arrivals.import_facts()
    with run.collect_errors("The observations"):
        arrivals.import_observations()


def _set(run: ImportRun, setting: Setting) -> None:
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
