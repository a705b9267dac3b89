"""The tools that can be imported from, and the entry points that find and import their stores."""

import json
from collections.abc import Iterator
from contextlib import nullcontext, suppress
from pathlib import Path

from backstory.core.errors import BackstoryError, BadInput, NotFound
from backstory.core.settings import flatten_toml, read_toml
from backstory.importers import (
    agendum,
    aigg_memory,
    beads,
    claude_code,
    deja,
    org_agent_memory,
    ostinote,
    taskmaster,
)
from backstory.importers.records import Description, Identity, Setting
from backstory.importers.run import ImportResult, ImportRun, item_content
from backstory.importers.save_facts import FactImporter
from backstory.importers.save_projects import ProjectMapper, import_digests, import_model_costs
from backstory.importers.save_tasks import import_boards, import_journal
from backstory.importers.trackers import match_earlier_imports
from backstory.redaction.user_text import redact
from backstory.search.refresh import index_changed_boards
from backstory.store.config_file import set_setting
from backstory.store.request import Request
from backstory.store.screening import screen_text
from backstory.store.transaction import memory_lock
from backstory.tasks.store import TaskStore

IMPORTERS = {
    "agendum": agendum.AGENDUM_IMPORTER,
    "aigg-memory": aigg_memory.AIGG_MEMORY_IMPORTER,
    "beads": beads.BEADS_IMPORTER,
    "claude-code": claude_code.CLAUDE_CODE_IMPORTER,
    "deja": deja.DEJA_IMPORTER,
    "org-agent-memory": org_agent_memory.ORG_MEMORY_IMPORTER,
    "ostinote": ostinote.OSTINOTE_IMPORTER,
    "taskmaster": taskmaster.TASKMASTER_IMPORTER,
}
BACKUP_TOOL = "backup"
"""Given in place of a tool's name to import one of Backstory's own backups."""
_TOOL_ALIASES = {
    "aigg": "aigg-memory",
    "bd": "beads",
    "claude": "claude-code",
    "deja-vu": "deja",
    "remember": "ostinote",
    "claude-remember": "ostinote",
    "task-master": "taskmaster",
}


def is_backup_tool(tool: str) -> bool:
    """Return whether the name given as a tool is "backup", which means Backstory's own backup."""
    return tool.strip().lower() == BACKUP_TOOL


def run_import(request: Request, tool: str, store_path: str, *, dry_run: bool) -> ImportResult:
    """Import what is new in a tool's store. The store is only read, before any lock is taken."""
    tool = _resolve_tool_name(tool)
    task_store = TaskStore(request)
    path = task_store.cwd / task_store.environment.expand_user(store_path)
    if not path.exists():
        raise NotFound(f"{path} does not exist. `backstory import` lists the stores that it finds.")
    contents = IMPORTERS[tool].read(path, task_store.environment)
    if not contents.items:
        advice = contents.problems[0] if contents.problems else f"Give {IMPORTERS[tool].path_hint}."
        raise BadInput(redact(f"Nothing of {tool}'s could be read in {path}. {advice}"))
    for item in contents.items:
        screen_text(item_content(item))
    run = ImportRun(request, tool, contents, dry_run=dry_run)
    with nullcontext() if dry_run else memory_lock(request), run.record_hashes():
        task_store = TaskStore(request)  # A new one, which has read nothing from before the lock.
        projects = ProjectMapper(run, task_store)
        if run.tracker:
            match_earlier_imports(run, task_store, projects)
        _import_memory(run, task_store, projects)
    index_changed_boards(task_store)
    with run.record_hashes():
        with run.collect_errors("The digest"):
            import_digests(run, projects.project_names)
        with run.collect_errors("The model's calls"):
            import_model_costs(run)
    return run.build_result(path)


def find_importable_stores(request: Request, tool: str | None = None) -> list[ImportResult]:
    """Return a dry run of each store in a usual place: under the home, or in a project's folder."""
    previews = []
    for name, path in _iter_store_paths(request, _resolve_tool_name(tool) if tool else None):
        with suppress(BackstoryError, OSError):
            preview = run_import(request._replace(project=None), name, str(path), dry_run=True)
            if preview.items or preview.known:
                previews.append(preview)
    return previews


def _resolve_tool_name(tool: str) -> str:
    """Return the key in IMPORTERS for a name or an alias as the user typed it."""
    if is_backup_tool(tool):
        raise BadInput(
            "A backup has no usual place. Give its file: `backstory import backup FILE`."
        )
    name = tool.strip().lower()
    name = _TOOL_ALIASES.get(name, name)
    if name not in IMPORTERS:
        raise BadInput(f"Unknown tool {tool!r}. Choose from {', '.join(IMPORTERS)}, {BACKUP_TOOL}.")
    return name


def _import_memory(run: ImportRun, task_store: TaskStore, projects: ProjectMapper) -> None:
    """Import the items that need the memory lock: all except the digest and the model costs."""
    for setting in run.items_of_type(Setting):
        with run.collect_errors(setting.key):
            _import_setting(run, setting)
    for description in run.items_of_type(Description):
        with run.collect_errors(description.key):
            projects.import_description(description)
    for identity in run.items_of_type(Identity):
        with run.collect_errors(identity.key):
            projects.import_identity(identity)
    import_boards(run, task_store, projects)
    with run.collect_errors("The journal"):
        import_journal(run, task_store)
    fact_importer = FactImporter(run, task_store, projects)
    with run.collect_errors("The facts"):
        fact_importer.import_facts()
    with run.collect_errors("The observations"):
        fact_importer.import_observations()


def _import_setting(run: ImportRun, setting: Setting) -> None:
    """Write a setting to the user's config, unless the user has already set it there."""
    if not run.record_if_new(setting):
        return
    environment = run.request.environment
    key, value = setting
    assignment = f"{key} = {json.dumps(value)}"
    user_settings = dict(flatten_toml(read_toml(environment.config_file)))
    if key not in user_settings:
        if not run.dry_run:
            set_setting(environment, key, value)
        run.report_item("setting", "", assignment)
    elif user_settings[key] != value:
        run.warnings.append(f"It had {assignment}. Your own setting stays.")


def _iter_store_paths(request: Request, tool: str | None) -> Iterator[tuple[str, Path]]:
    """Yield the tool's name and the path for each default store path that exists, once each."""
    resolver = TaskStore(request).resolver
    configs = filter(None, map(resolver.get_config, resolver.project_names))
    checkouts = [resolver.current_checkout, *resolver.history_checkouts]
    checkouts += [checkout for config in configs for checkout in config.checkouts]
    folders = {Path(folder) for checkout in checkouts for folder in (checkout.root, checkout.cwd)}
    project_folders = sorted(folder for folder in folders if folder.is_absolute())
    for name, importer in IMPORTERS.items():
        if tool and tool != name:
            continue
        paths_by_target: dict[Path, Path] = {}
        for path in importer.default_paths(request.environment, project_folders):
            with suppress(OSError, RuntimeError):
                paths_by_target.setdefault(path.resolve(strict=True), path)
        for path in paths_by_target.values():
            yield name, path
