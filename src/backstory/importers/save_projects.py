"""Map a store's projects to Backstory's, and save descriptions, identities, digests and costs."""

from contextlib import closing
from pathlib import Path

from backstory.core.errors import BadInput, join_names
from backstory.core.files import make_private_folder, write_atomically
from backstory.core.text import shorten_line
from backstory.core.time import to_milliseconds
from backstory.digest import entries
from backstory.digest.entries import SUMMARY, TOPIC, format_entry_heading, format_labelled_lines
from backstory.digest.index import make_digest_ref
from backstory.digest.locations import DigestLocator, default_digest_root
from backstory.digest.update import DigestUpdater, try_refresh_digest_index
from backstory.history.access import HISTORY_WRITE_TIMEOUT
from backstory.history.reader import History
from backstory.importers.files import path_to_slug, read_store_file
from backstory.importers.records import (
    CURRENT_PROJECT,
    Description,
    DigestEntry,
    Fact,
    Identity,
    ImportItem,
    Leftover,
    ModelCall,
    Position,
    SourceProject,
)
from backstory.importers.run import LEFT_AS_IS, ImportRun
from backstory.jobs.index import run_pending_catch_ups
from backstory.llm.ledger import ANSWERED, CallLedger, LedgerCall, total_usage
from backstory.projects import trust
from backstory.projects.checkout import Checkout, clone_fingerprint, inspect_checkout
from backstory.projects.create import record_checkouts, update_project_config
from backstory.projects.groups import Exclusions
from backstory.projects.model import ProjectConfig, validate_project_name
from backstory.projects.request_context import RequestContext
from backstory.redaction.user_text import clean_body_text, redact
from backstory.store.digest_positions import open_digest_positions
from backstory.store.history_db import open_history_for_reading
from backstory.store.transaction import open_locked_history
from backstory.tasks.store import TaskStore

_MAX_DESCRIPTION_LENGTH = 2_000


class ProjectMapper:
    """Decides which project here each of the store's projects is, and creates it when needed.

    The items of a project that cannot or may not be written are removed from the run.
    """

    def __init__(self, run: ImportRun, task_store: TaskStore) -> None:
        self._run = run
        self._store = task_store
        self.project_names: dict[SourceProject, str] = {}
        self._unrecorded_checkouts: dict[str, list[Checkout]] = {}
        self._slugs_of_missing_folders: dict[str, str] = {}
        projects = list(dict.fromkeys(filter(None, map(_get_item_project, run.items))))
        if run.request.project is not None and len(projects) > 1:
            names = redact(join_names([project.name for project in projects]))
            raise BadInput(f"--project is for a store with one project, and this has {names}.")
        for project in projects:
            with run.collect_errors(project.name):
                self._map_project(project)
        unmapped = set(projects) - self.project_names.keys()
        run.items = [item for item in run.items if _get_item_project(item) not in unmapped]

    def ensure_project(self, name: str) -> ProjectConfig:
        """Create the project if it is new, and record its checkouts. Call this before a write."""
        store = self._store
        config = store.ensure_project(name)
        if checkouts := self._unrecorded_checkouts.pop(name, None):
            record_checkouts(
                store.environment,
                config,
                checkouts,
                share_worktrees=store.settings.share_worktrees,
                clone=clone_fingerprint(checkouts[0]),
            )
            store.reload_projects()
        return config

    def import_description(self, item: Description) -> None:
        """Set a project's description. If it has a different one, keep the item as a note."""
        run = self._run
        name = self.project_names[item.project]
        config = self._store.resolver.get_config(name)
        text = shorten_line(redact(item.text), _MAX_DESCRIPTION_LENGTH)
        current = config.description if config else ""
        if self._divert_to_note(item, "its description", conflicts=current not in ("", text)):
            return
        if run.record_if_new(item) and not current:
            if not run.dry_run:
                config = self.ensure_project(name)
                update_project_config(self._store.environment, config, description=text)
            run.report_item("description", name, text)

    def import_identity(self, item: Identity) -> None:
        """Write a project's `identity.md`. If it has one of its own, keep the item as a note."""
        run = self._run
        name = self.project_names[item.project]
        repo_folder = self._store.resolver.trusted_folder(name)
        path = (repo_folder or self._store.resolver.private_folder(name)) / trust.IDENTITY_FILE
        text = clean_body_text(item.text)
        current = read_store_file(path) if path.exists() else None
        conflicts = current is not None and current.strip() != text.strip()
        if self._divert_to_note(item, trust.IDENTITY_FILE, conflicts=conflicts):
            return
        if change := run.decide_change(item, lambda: current):
            if change != LEFT_AS_IS and not run.dry_run:
                self.ensure_project(name)
                write_atomically(trust.require_within_repo(path, path.parent), f"{text}\n".encode())
                run.record_imported(item, text)
            if change != LEFT_AS_IS and repo_folder:
                run.warnings.append(f"Read {path}, then run `backstory trust`.")
            run.report_item("identity", name, text, change=change)

    def _divert_to_note(self, item: Description | Identity, title: str, *, conflicts: bool) -> bool:
        """Queue the item as a note, and return True, if it clashes now or did when first imported.

        A project has one description and one identity, and the one that was here first stays.
        """
        run = self._run
        note = Leftover(item.key, item.project, title, item.text)
        if run.was_imported(note) or (conflicts and not run.was_imported(item)):
            run.items.append(note)
            return True
        return False

    def _map_project(self, project: SourceProject) -> None:
        """Add a project to `project_names`, or warn or raise if it is not to be imported."""
        store = self._store
        checkout = inspect_checkout(project.folder, store.environment.home)
        if store.request.project or project == CURRENT_PROJECT:
            name = store.project_choice.name
        else:
            name = self._choose_name(project, checkout)
        if redact(name) != name:
            raise BadInput("Its name seems to be a secret.")
        exclusions = Exclusions(store.settings, store.environment)
        if exclusions.excludes_checkout(name, checkout) or exclusions.excludes_project(
            project.name, checkout
        ):
            self._run.warnings.append(f"{project.name} is excluded by your settings, and was left.")
            return
        resolver = store.resolver
        if project.file and project.file.resolve() == resolver.board_path(name).resolve():
            self._run.warnings.append(
                f"{project.file} is in use where it is, so it needs no import."
            )
            return
        problem = resolver.repo_folder_problem(name)
        if problem and not resolver.board_path(name).exists():
            raise BadInput(problem)
        self.project_names[project] = name

    def _choose_name(self, project: SourceProject, checkout: Checkout) -> str:
        """Return the name that a source project has here, going by its folder, slug or name."""
        resolver = self._store.resolver
        if project.folder and Path(project.folder).is_dir():
            match = resolver.match_checkout(checkout)
            if not match.is_aliased:
                self._unrecorded_checkouts.setdefault(match.name, []).append(match.checkout)
            return match.name
        slug = project.slug or path_to_slug(project.folder)
        if not slug:
            return resolver.resolve(validate_project_name(project.name))
        if known_name := self._find_project_by_slug(slug):
            return known_name
        name = resolver.resolve(validate_project_name(project.name))
        if project.slug:
            names = resolver.project_names
            endings = [other for other in names if slug.endswith(f"-{path_to_slug(other)}")]
            name = max(endings, key=len, default=name)
        if self._slugs_of_missing_folders.setdefault(name, slug) != slug:
            # Two folders of one name are two projects.
            parent_name = slug.removesuffix(f"-{name}").rpartition("-")[2]
            name = validate_project_name(f"{name}-{parent_name}")
        if project.slug:
            self._run.warnings.append(
                f"The folder of {slug} was not found, so it is taken to be the project {name}."
            )
        return name

    def _find_project_by_slug(self, slug: str) -> str | None:
        """Return the name of the project that is known to have had a folder with this slug."""
        resolver = self._store.resolver
        checkouts = list(resolver.history_checkouts.items())
        for config in filter(None, map(resolver.get_config, resolver.project_names)):
            checkouts += [(checkout, config.name) for checkout in config.checkouts]
        for checkout, name in checkouts:
            if slug in map(path_to_slug, filter(None, (checkout.root, checkout.cwd))):
                return name
        return None


def import_digests(run: ImportRun, project_names: dict[SourceProject, str]) -> None:
    """Add the new digest entries, and record how far they cover each session."""
    digest_entries = run.items_of_type(DigestEntry)
    positions = run.items_of_type(Position)
    if all(map(run.was_imported, digest_entries)) and all(map(run.was_imported, positions)):
        run.known_count += len(digest_entries) + len(positions)
        return
    ctx = RequestContext(run.request)
    environment = ctx.environment
    history_connection = (
        closing(open_history_for_reading(environment.history_file, timeout=10))
        if run.dry_run
        else open_locked_history(environment, timeout=HISTORY_WRITE_TIMEOUT)
    )
    with (
        history_connection as db,
        open_digest_positions(environment.state_dir, as_copy=run.dry_run) as table,
    ):
        history = History(db, environment, ctx.settings)
        locator = DigestLocator(ctx, history)
        by_project: dict[str, list[DigestEntry]] = {}
        for item in digest_entries:
            by_project.setdefault(project_names[item.project], []).append(item)
        for name, items in by_project.items():
            with run.collect_errors(f"The digest of {name}"):
                updater = DigestUpdater(locator, locator.locate(name), history, table)
                _add_digest_entries(run, updater, items)
        for position in filter(run.record_if_new, positions):
            table.record_imported_until(redact(position.session), to_milliseconds(position.time))
            run.report_item("session position", "", position.session)
        table.commit()
        if not run.dry_run:
            try_refresh_digest_index(locator)
    if not run.dry_run:
        run_pending_catch_ups(environment)


def import_model_costs(run: ImportRun) -> None:
    """Add the other tool's new model calls to the ledger of costs, and report their total."""
    calls = [
        LedgerCall(
            id=run.item_hash(item)[:8],
            time=item.time,
            purpose="digest",
            engine=run.tool,
            setup=run.tool,
            seconds=0,
            outcome=ANSWERED,
            input_tokens=item.input_tokens,
            output_tokens=item.output_tokens,
            cost=item.cost,
        )
        for item in filter(run.record_if_new, run.items_of_type(ModelCall))
    ]
    if not calls:
        return
    if not run.dry_run:
        CallLedger(run.request.environment.state_dir).import_calls(calls)
    for call in calls:
        run.report_item("model call", "", f"{call.time:%Y-%m-%d %H:%M}, ${call.cost:.4f}")
    total = total_usage(calls)
    run.warnings.append(
        f"Its model took {total.input_tokens:,} tokens in and {total.output_tokens:,} out, for "
        f"${total.cost:.4f}. `backstory status --costs` counts those calls."
    )


def _add_digest_entries(run: ImportRun, updater: DigestUpdater, items: list[DigestEntry]) -> None:
    """Insert the new entries into one project's digest, then save it and roll it up."""
    project = updater.location.project
    is_changed = False
    for item in filter(run.record_if_new, items):
        session = f"{run.tool}:{run.item_hash(item)[:8]}"
        if updater.editor.find_entry((item.day, session)):
            continue
        times = item.times or "00:00"
        heading = format_entry_heading(item.day, times, run.tool, redact(item.branch), session)
        lines = format_labelled_lines([(TOPIC, redact(item.topic)), (SUMMARY, redact(item.text))])
        entry = entries.DigestEntry(item.day, session, heading, lines)
        updater.editor.insert_entry(entry, is_fresh=False)
        is_changed = True
        ref = make_digest_ref(project, item.day, session)
        run.report_item("digest entry", project, item.text, ref)
    if is_changed and not run.dry_run:
        # A project with no history is known by this folder, wherever its digest is.
        make_private_folder(default_digest_root(run.request.environment) / project)
        updater.location.prepare_folder()
        updater.editor.save()
        updater.roll_up()


def _get_item_project(item: ImportItem) -> SourceProject | None:
    """Return the project in the other tool's store that an item belongs to, if any."""
    if isinstance(item, Fact) and isinstance(item.scope, SourceProject):
        return item.scope
    return getattr(item, "project", None)
