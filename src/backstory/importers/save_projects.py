"""Which of our projects each of the source's is, and what a project has besides its entries."""

from collections.abc import Iterator
from contextlib import ExitStack, closing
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
from backstory.redaction import user_text
from backstory.redaction.user_text import clean_body_text, redact
from backstory.store.digest_positions import open_digest_positions
from backstory.store.history_db import open_history_for_reading
from backstory.store.transaction import open_history_for_write
from backstory.tasks.store import TaskStore


def get_item_project(item: ImportItem) -> SourceProject | None:
    if isinstance(item, Fact) and isinstance(item.scope, SourceProject):
        return item.scope
    return getattr(item, "project", None)


class ProjectMapper:
    """What belongs to a project that cannot or may not be written is taken out of the run."""

    def __init__(self, run: ImportRun, desk: TaskStore) -> None:
        self._run, self._desk = run, desk
        self.project_names: dict[SourceProject, str] = {}
        self._places: dict[str, list[Checkout]] = {}
        self._gone: dict[str, str] = {}
        projects = list(dict.fromkeys(filter(None, map(get_item_project, run.items))))
        if run.request.project is not None and len(projects) > 1:
            raise BadInput(
                "--project is for a store with one project, and this has "
                f"{user_text.redact(join_names([one.name for one in projects]))}."
            )
        for project in projects:
            with run.collect_errors(project.name):
                self._place(project)
        run.items = [
            one for one in run.items if get_item_project(one) in (None, *self.project_names)
        ]

    def _place(self, project: SourceProject) -> None:
        desk, remarks = self._desk, self._run.warnings
        place = inspect_checkout(project.folder, desk.environment.home)
        name = desk.project_choice.name if desk.request.project else self._name(project, place)
        if user_text.redact(name) != name:
            raise BadInput("Its name seems to be a secret.")
        exclusions = Exclusions(desk.settings, desk.environment)
        if exclusions.excludes_checkout(name, place) or exclusions.excludes_project(
            project.name, place
        ):
            remarks.append(f"{project.name} is excluded by your settings, and was left.")
        elif project.file and project.file.resolve() == desk.resolver.board_path(name).resolve():
            remarks.append(f"{project.file} is in use where it is, so it needs no import.")
        elif (obstacle := desk.resolver.repo_folder_problem(name)) and not desk.resolver.board_path(
            name
        ).exists():
            raise BadInput(obstacle)
        else:
            self.project_names[project] = name

    def _seen(self) -> Iterator[tuple[str, str]]:
        """Each folder that a project is known to have had."""
        directory = self._desk.resolver
        places = [*directory.history_checkouts.items()]
        for declared in filter(None, map(directory.get_config, directory.project_names)):
            places += [(place, declared.name) for place in declared.checkouts]
        yield from ((one, name) for place, name in places for one in (place.root, place.cwd) if one)

    def _name(self, project: SourceProject, place: Checkout) -> str:
        directory = self._desk.resolver
        if project.folder and Path(project.folder).is_dir():
            located = directory.match_checkout(place)
            self._places.setdefault(located.name, []).extend(
                [located.checkout] * (not located.is_aliased)
            )
            return located.name
        if not (slug := project.slug or path_to_slug(project.folder)):
            return directory.resolve(validate_project_name(project.name))
        if seen := next((name for one, name in self._seen() if path_to_slug(one) == slug), None):
            return seen
        name = directory.resolve(validate_project_name(project.name))
        if project.slug:
            ends = [
                one for one in directory.project_names if slug.endswith(f"-{path_to_slug(one)}")
            ]
            name = max(ends, key=len, default=name)
        if self._gone.setdefault(name, slug) != slug:  # Two folders of one name are two projects.
            name = validate_project_name(
                f"{name}-{slug.removesuffix(f'-{name}').rpartition('-')[2]}"
            )
        if project.slug:
            self._run.warnings.append(
                f"The folder of {slug} was not found, so it is taken to be the project {name}."
            )
        return name

    def ensure_project(self, name: str) -> ProjectConfig:
        """Just before the first thing is written to it."""
        desk = self._desk
        declared = desk.ensure_project(name)
        if places := self._places.pop(name, None):
            shared, clone = desk.settings.share_worktrees, clone_fingerprint(places[0])
            record_checkouts(
                desk.environment, declared, places, share_worktrees=shared, clone=clone
            )
            desk.reload_projects()
        return declared

    def _is_kept_as_text(self, item: Description | Identity, title: str, is_taken: bool) -> bool:
        """A project has one of each, and the one that was here first stays."""
        run, text = self._run, Leftover(item.key, item.project, title, item.text)
        is_kept = run.was_imported(text) or (is_taken and not run.was_imported(item))
        run.items += [text] * is_kept
        return is_kept

    def import_description(self, item: Description) -> None:
        run, name = self._run, self.project_names[item.project]
        declared, text = (
            self._desk.resolver.get_config(name),
            shorten_line(user_text.redact(item.text), 2_000),
        )
        here = declared.description if declared else ""
        if self._is_kept_as_text(item, "its description", here not in ("", text)):
            return
        if run.record_if_new(item) and not here:
            if not run.dry_run:
                update_project_config(
                    self._desk.environment, self.ensure_project(name), description=text
                )
            run.report_item("description", name, text)

    def import_identity(self, item: Identity) -> None:
        run, name, directory = self._run, self.project_names[item.project], self._desk.resolver
        repository = directory.trusted_folder(name)
        path = (repository or directory.private_folder(name)) / trust.IDENTITY_FILE
        text = clean_body_text(item.text)
        here = read_store_file(path) if path.exists() else None
        is_taken = here is not None and here.strip() != text.strip()
        if self._is_kept_as_text(item, trust.IDENTITY_FILE, is_taken):
            return
        if change := run.decide_change(item, lambda: here):
            if change != LEFT_AS_IS and not run.dry_run:
                self.ensure_project(name)
                write_atomically(trust.require_within_repo(path, path.parent), f"{text}\n".encode())
                run.record_imported(item, text)
            if change != LEFT_AS_IS and repository:
                run.warnings.append(f"Read {path}, then run `backstory trust`.")
            run.report_item("identity", name, text, change=change)


# Entries of the digest, how far they tell of each session, and what their model cost.


def import_digests(run: ImportRun, names: dict[SourceProject, str]) -> None:
    wanted: list[ImportItem] = [
        *run.items_of_type(DigestEntry),
        *run.items_of_type(Position),
    ]
    if all(map(run.was_imported, wanted)):
        run.known_count += len(wanted)
        return
    at = RequestContext(run.request)
    with ExitStack() as held:
        db = held.enter_context(
            closing(open_history_for_reading(at.environment.history_file, timeout=10))
            if run.dry_run
            else open_history_for_write(at.environment, timeout=HISTORY_WRITE_TIMEOUT)
        )
        table = held.enter_context(
            open_digest_positions(at.environment.state_dir, as_copy=run.dry_run)
        )
        history = History(db, at.environment, at.settings)
        by_project: dict[str, list[DigestEntry]] = {}
        homes = DigestLocator(at, history)
        for item in run.items_of_type(DigestEntry):
            by_project.setdefault(names[item.project], []).append(item)
        for name, items in by_project.items():
            with run.collect_errors(f"The digest of {name}"):
                _entries(run, DigestUpdater(homes, homes.locate(name), history, table), items)
        for position in filter(run.record_if_new, run.items_of_type(Position)):
            table.record_imported_until(redact(position.session), to_milliseconds(position.time))
            run.report_item("session position", "", position.session)
        table.commit()
        if not run.dry_run:
            try_refresh_digest_index(homes)
    if not run.dry_run:
        run_pending_catch_ups(at.environment)


def _entries(run: ImportRun, keeper: DigestUpdater, items: list[DigestEntry]) -> None:
    home, has_news = keeper.location, False
    for item in filter(run.record_if_new, items):
        session = f"{run.tool}:{run.item_hash(item)[:8]}"
        if not keeper.layers.find_entry((item.day, session)):
            times = item.times or "00:00"
            heading = format_entry_heading(item.day, times, run.tool, redact(item.branch), session)
            lines = format_labelled_lines(
                [(TOPIC, redact(item.topic)), (SUMMARY, redact(item.text))]
            )
            keeper.layers.insert_entry(
                entries.DigestEntry(item.day, session, heading, lines), is_fresh=False
            )
            ref, has_news = make_digest_ref(home.project, item.day, session), True
            run.report_item("digest entry", home.project, item.text, ref)
    if has_news and not run.dry_run:
        # A project with no history is known by this folder, wherever its digest is.
        make_private_folder(default_digest_root(run.request.environment) / home.project)
        home.prepare_folder()
        keeper.layers.save()
        keeper.roll_up()


def import_model_costs(run: ImportRun) -> None:
    calls = [
        LedgerCall(
            run.item_hash(one)[:8], one.time, "digest", run.tool, run.tool, 0, ANSWERED, *one[2:]
        )
        for one in filter(run.record_if_new, run.items_of_type(ModelCall))
    ]
    if calls:
        if not run.dry_run:
            CallLedger(run.request.environment.state_dir).import_calls(calls)
        for one in calls:
            run.report_item("model call", "", f"{one.time:%Y-%m-%d %H:%M}, ${one.cost:.4f}")
        total = total_usage(calls)
        run.warnings.append(
            f"Its model took {total.input_tokens:,} tokens in and {total.output_tokens:,} out, for "
            f"${total.cost:.4f}. `backstory status --costs` counts those calls."
        )
