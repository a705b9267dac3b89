"""Read plans from files, folders or a session's text, each by the reader that knows its format."""

import os
import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

from backstory.core.errors import BadInput
from backstory.core.files import decode_text
from backstory.store.screening import screen_text
from backstory.tasks.plans.formats import cursor, gsd_plan, gsd_roadmap, kiro, openspec
from backstory.tasks.plans.formats.speckit import tasks as speckit
from backstory.tasks.plans.leftovers import add_leftovers
from backstory.tasks.plans.markdown import MarkdownDocument, parse_markdown, strip_markdown
from backstory.tasks.plans.model import Plan
from backstory.tasks.plans.reader import guess_plan
from backstory.tasks.plans.sections import read_whole_plan_as_task

_MAX_PLAN_BYTES = 10_000_000
_MAX_LINE_LENGTH = 20_000
_MAX_FILES = 500
_FORMAT_READERS = (cursor.read, gsd_plan.read, speckit.read, kiro.read, openspec.read)
# The names that the known formats give their files.
_PLAN_FILE = re.compile(r"(?i)tasks\.md|roadmap\.md|\d.*-plan\.md|.*\.plan\.md")
_OTHER_PLAN_FILE = re.compile(r"(?i)(?!readme|agents\.|claude\.|changelog).*\.md")
# Where the tools put away finished plans and keep their templates, and what is not the project's.
_PASSED_FOLDERS = ("archive", "milestones", "templates", "commands", "node_modules", "vendor")
_TOOL_FOLDERS = (".planning", ".kiro", ".cursor", "openspec")


def read_plan_files(paths: Sequence[Path]) -> tuple[list[Plan], list[str]]:
    """Read, redact and parse the plans in these files and folders. Return them, and warnings.

    Raise BadInput if a file is too large or not text, or if one that was named has no task.
    """
    named = {path.resolve() for path in paths}
    files = list(dict.fromkeys(file.resolve() for path in paths for file in _find_files(path)))
    if len(files) > _MAX_FILES:
        raise BadInput(f"That is over {_MAX_FILES} plans. Name a smaller folder.")
    documents = {file: _parse(_read_text(file), file.name) for file in files}
    plans: dict[Path, Plan] = {}
    # A roadmap leaves out the plans that come with it, so those are read first.
    for file in sorted(files, key=lambda file: gsd_roadmap.is_roadmap(documents[file], file)):
        with naming_errors(file.name):
            plans[file] = _read_document(documents[file], file, list(plans.values()))
    warnings = []
    for file, plan in plans.items():
        if not (plan.tasks or plan.format):
            if file in named or not any(other.tasks for other in plans.values()):
                raise BadInput(f"{file} has no tasks. {_advise_on_no_tasks(plan)}")
            warnings.append(f"{plan.name} has no tasks.")
    return [plan for plan in plans.values() if plan.tasks or plan.format], warnings


def read_session_plan(text: str, ref: str) -> Plan:
    """Parse a plan that an agent wrote in a session. It is one task if no parts are found."""
    document = _parse(text, ref)
    with naming_errors(ref):
        plan = _drop_untitled_tasks(guess_plan(document))
    if not plan.tasks:
        title = document.title or strip_markdown(text.strip().partition("\n")[0]).lstrip("# ")
        plan = Plan(title, [read_whole_plan_as_task(document.root, title)], taken="the whole plan")
        add_leftovers(plan, document)
    plan.session = ref
    plan.has_steps = True
    return plan


@contextmanager
def naming_errors(name: str) -> Iterator[None]:
    """Put a plan's name before the message of any BadInput."""
    try:
        yield
    except BadInput as error:
        raise BadInput(f"{name}: {error}") from None


def _find_files(path: Path) -> list[Path]:
    """Return a file itself, or a folder's plans: those of a known name, else all its Markdown."""
    if not path.is_dir():
        return [path]
    files = []
    for folder, subfolders, names in os.walk(path):
        subfolders[:] = sorted(
            name
            for name in subfolders
            if name in _TOOL_FOLDERS or not (name.startswith(".") or name in _PASSED_FOLDERS)
        )
        files += [Path(folder, name) for name in sorted(names) if _PLAN_FILE.fullmatch(name)]
    if not files and path.name not in _TOOL_FOLDERS:
        files = sorted(file for file in path.iterdir() if _OTHER_PLAN_FILE.fullmatch(file.name))
    if not files:
        raise BadInput(f"{path} has no plans, outside folders such as archive/. Name a file.")
    return files


def _read_text(path: Path) -> str:
    """Return a file's text without secrets. Raise BadInput if it is too large or not text."""
    try:
        with path.open("rb") as file:
            content = file.read(_MAX_PLAN_BYTES + 1)
    except OSError as error:
        raise BadInput(f"Cannot read {path}: {error.strerror}.") from None
    if len(content) > _MAX_PLAN_BYTES:
        raise BadInput(
            f"{path} is over {_MAX_PLAN_BYTES // 10**6} MB, which is too large for a plan."
        )
    text = decode_text(content, path)
    if "\0" in text:
        raise BadInput(f"{path} has NUL bytes, so it is not Markdown. Save it as UTF-8.")
    return screen_text(text)


def _parse(text: str, name: str) -> MarkdownDocument:
    """Parse a plan's Markdown. Raise BadInput if a line is too long or a list too deep."""
    with naming_errors(name):
        for number, line in enumerate(text.split("\n"), 1):
            if len(line) > _MAX_LINE_LENGTH:
                raise BadInput(f"line {number} has over {_MAX_LINE_LENGTH:,} characters.")
        return parse_markdown(text.replace("\xa0", " "))


def _read_document(document: MarkdownDocument, path: Path, others: list[Plan]) -> Plan:
    """Read a file by the first format that knows it, or else by guessing."""
    known = (read(document, path) for read in _FORMAT_READERS)
    plan = gsd_roadmap.read(document, path, others) or next(filter(None, known), None)
    if not plan:
        plan = guess_plan(document)
        if speckit.is_in_place(path):
            speckit.order_guess(plan, document)
    plan.has_steps |= path.parent.parts[-2:] == (".claude", "plans")
    for variant in filter(None, (plan, plan.agendum_variant)):
        variant.path = path
    return _drop_untitled_tasks(plan)


def _drop_untitled_tasks(plan: Plan) -> Plan:
    """Replace each task that has no title with a warning, since no command could name it."""
    for variant in filter(None, (plan, plan.agendum_variant)):
        variant.warnings += [
            f"line {task.line}: this has no title, so it was not taken for a task."
            for task in variant.tasks
            if not task.title
        ]
        variant.tasks = [task for task in variant.tasks if task.title]
    return plan


def _advise_on_no_tasks(plan: Plan) -> str:
    """Say how to mark tasks, and which sections were passed over."""
    advice = "Give each a heading, or an item in a numbered or checkbox list."
    if titles := [strip_markdown(section.title) for section in plan.left_out[:8]]:
        advice += f" These sections read as prose: {', '.join(titles)}."
    return advice
