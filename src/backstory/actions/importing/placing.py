"""Which of our projects each of the source's is, and what a project has besides its entries."""

from collections.abc import Iterator
from pathlib import Path

from backstory.actions.desk import TaskStore
from backstory.actions.importing.run import LEFT_AS_IS, ImportRun
from backstory.base.errors import BadInput, join_names
from backstory.base.files import write_atomically
from backstory.base.redaction import texts
from backstory.base.text import shorten_line
from backstory.projects import declaring, names, trust
from backstory.projects.checkout import Checkout, clone_fingerprint, inspect_checkout
from backstory.projects.declared import ProjectConfig
from backstory.projects.exclusions import Exclusions
from backstory.transfer.importers import form, reading, slugs
from backstory.transfer.importers.form import SourceProject


def get_item_project(item: form.ImportItem) -> SourceProject | None:
    if isinstance(item, form.Fact) and isinstance(item.scope, SourceProject):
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
                f"{texts.redact(join_names([one.name for one in projects]))}."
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
        if texts.redact(name) != name:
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
        if not (slug := project.slug or slugs.path_to_slug(project.folder)):
            return directory.resolve(names.validate_project_name(project.name))
        if seen := next(
            (name for one, name in self._seen() if slugs.path_to_slug(one) == slug), None
        ):
            return seen
        name = directory.resolve(names.validate_project_name(project.name))
        if project.slug:
            ends = [
                one
                for one in directory.project_names
                if slug.endswith(f"-{slugs.path_to_slug(one)}")
            ]
            name = max(ends, key=len, default=name)
        if self._gone.setdefault(name, slug) != slug:  # Two folders of one name are two projects.
            name = names.validate_project_name(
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
            declaring.record_checkouts(
                desk.environment, declared, places, share_worktrees=shared, clone=clone
            )
            desk.reload_projects()
        return declared

    def _is_kept_as_text(
        self, item: form.Description | form.Identity, title: str, is_taken: bool
    ) -> bool:
        """A project has one of each, and the one that was here first stays."""
        run, text = self._run, form.Leftover(item.key, item.project, title, item.text)
        is_kept = run.was_imported(text) or (is_taken and not run.was_imported(item))
        run.items += [text] * is_kept
        return is_kept

    def import_description(self, item: form.Description) -> None:
        run, name = self._run, self.project_names[item.project]
        declared, text = (
            self._desk.resolver.get_config(name),
            shorten_line(texts.redact(item.text), 2_000),
        )
        here = declared.description if declared else ""
        if self._is_kept_as_text(item, "its description", here not in ("", text)):
            return
        if run.record_if_new(item) and not here:
            if not run.dry_run:
                declaring.update_project_config(
                    self._desk.environment, self.ensure_project(name), description=text
                )
            run.report_item("description", name, text)

    def import_identity(self, item: form.Identity) -> None:
        run, name, directory = self._run, self.project_names[item.project], self._desk.resolver
        repository = directory.trusted_folder(name)
        path = (repository or directory.private_folder(name)) / trust.IDENTITY_FILE
        text = texts.clean_body_text(item.text)
        here = reading.read_store_file(path) if path.exists() else None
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
