"""GSD's `01-02-PLAN.md`: front matter, then tags such as `<objective>` and `<task>`.

The tags only look like XML: what is in them is Markdown and code, with nothing escaped. A plan's
tasks are done in order, and all are finished once a `SUMMARY.md` of the same name is beside it.
"""

import re
import textwrap
from collections.abc import Iterator
from itertools import zip_longest
from pathlib import Path
from typing import NamedTuple

from backstory.core.text import shorten_line
from backstory.tasks.plans.details import PlanTaskDetails, extract_paths
from backstory.tasks.plans.leftovers import APPROACH, CONTEXT, VERIFICATION
from backstory.tasks.plans.markdown import MarkdownDocument
from backstory.tasks.plans.model import Plan, PlannedTask
from backstory.tasks.plans.order import put_in_order
from backstory.tasks.plans.reader import guess_plan
from backstory.tasks.plans.titles import normalize_task_number, parse_title

FORMAT = "GSD plan"
# The phase and the plan, as in `02.1-03`.
PLAN_ID = re.compile(r"(?<![\w.])(\d{1,3}[A-Za-z]?(?:\.\d+)*)-(\d{1,3}[a-z]?)(?![\d.]*\d)")
_MAX_TITLE_LENGTH = 160
# A test-driven plan has one `<feature>` in place of tasks.
_TASK_START = re.compile(r"(?m)^[ \t]*<(task|feature)(\s[^<>]*)?>")
# A checkpoint has no name. Its title is the first of these that it has, after the words given.
_CHECKPOINT_TITLES = {"decision": "Decide: ", "what-built": "Check: ", "action": ""}
_BACKGROUND_TAGS = {
    CONTEXT: ("objective",),
    APPROACH: ("context", "interfaces"),
    VERIFICATION: ("verification", "success_criteria"),
}


class _Element(NamedTuple):
    """A task's tag and what is in it, with its line and its span in the text."""

    attributes: str
    body: str
    line: int
    start: int
    end: int


def read(document: MarkdownDocument, path: Path) -> Plan | None:
    """Return the plan of the `<task>` tags. A file that has headings instead is guessed at."""
    elements = list(_find_task_elements(document.text))
    has_front_matter = all(_get_value(document, key) for key in ("phase", "plan"))
    is_gsd = has_front_matter or (".planning" in path.parts and get_plan_id(path))
    if elements and (is_gsd or "<name>" in elements[0].body):
        plan = Plan("", [_read_task(element) for element in elements], format=FORMAT)
        plan.background = _read_background(document.text, elements)
        objective = plan.background.get(CONTEXT, "").partition("\n")[0]
        plan.title = document.title or shorten_line(objective, _MAX_TITLE_LENGTH)
    elif is_gsd:
        plan = guess_plan(document)
        plan.has_steps = False
        plan.agendum_variant = None
    else:
        return None
    put_in_order([task] for task in plan.tasks)
    for task in plan.tasks:
        task.details.is_done |= is_finished(path)
    for name in re.findall(r"\d[\w.-]*", _get_value(document, "depends_on")):
        if earlier := _find_plan_file(path, name):
            plan.earlier_plans[earlier] = is_finished(earlier)
        else:
            plan.warnings.append(f"It depends on plan {name}, whose file is not there.")
    return plan


def get_plan_id(path: Path) -> tuple[str, str] | None:
    """Return the numbers of the phase and of the plan in a name like `01-02-PLAN.md`, or None."""
    match = PLAN_ID.match(path.name) if path.name.upper().endswith("PLAN.MD") else None
    return (normalize_task_number(match[1]), normalize_task_number(match[2])) if match else None


def is_finished(path: Path) -> bool:
    """Return whether GSD has written the summary of the plan in this file."""
    name = re.sub(r"(?i)PLAN(?=\.md$)", "SUMMARY", path.name)
    if name != path.name and path.with_name(name).is_file():
        return True
    plan_id = get_plan_id(path)
    return bool(plan_id) and plan_id in map(get_summary_id, path.parent.glob("*-SUMMARY.md"))


def get_summary_id(path: Path) -> tuple[str, str] | None:
    """Return the numbers of the plan that `01-02-SUMMARY.md` or `01-login-02-SUMMARY.md` is of."""
    match = PLAN_ID.match(re.sub(r"^([\d.]+)-[^\W\d][\w-]*?(-\d+-SUMMARY)", r"\1\2", path.name))
    return (normalize_task_number(match[1]), normalize_task_number(match[2])) if match else None


def _find_plan_file(path: Path, name: str) -> Path | None:
    """Return the file of the plan that `depends_on` names, as `01-02` or, in one phase, as `02`."""
    if match := PLAN_ID.match(name):
        wanted = (normalize_task_number(match[1]), normalize_task_number(match[2]))
    else:
        wanted = ((get_plan_id(path) or ("", ""))[0], normalize_task_number(name))
    files = [*path.parent.glob("*.md"), *path.parent.parent.glob("[0-9]*/*.md")]
    return next((file for file in files if get_plan_id(file) == wanted and file != path), None)


def _get_value(document: MarkdownDocument, key: str) -> str:
    """Return the text of a key in the front matter, without comments.

    Agents write this YAML too loosely for a parser, and GSD does not use one either.
    """
    match = re.search(rf"(?im)^{key} *:(.*(?:\n[ \t]*-.*|\n[ \t]+.*)*)", document.front_matter)
    return re.sub(r"#.*", "", match[1]).strip() if match else ""


def _find_task_elements(text: str) -> Iterator[_Element]:
    """Yield each task's tag with what is in it."""
    starts = list(_TASK_START.finditer(text))
    if any(start[1] == "task" for start in starts):
        starts = [start for start in starts if start[1] == "task"]
    line, counted = 1, 0
    for start, following in zip_longest(starts, starts[1:]):
        line += text.count("\n", counted, start.start())
        counted = start.start()
        rest = text[start.end() : following.start() if following else None]
        body = rest.partition(f"</{start[1]}>")[0]
        yield _Element(start[2] or "", body, line, start.start(), start.end() + len(body))


def _split_tags(text: str) -> dict[str, str]:
    """Return what is in each outermost tag of a text, by the tag's name."""
    contents: dict[str, str] = {}
    last_closings = {match[1]: match.start() for match in re.finditer(r"</([\w-]+)>", text)}
    position = 0
    for opening in re.finditer(r"<([\w-]+)(?:\s[^<>]*)?>", text):
        name = opening[1]
        if opening.start() >= position and last_closings.get(name, 0) >= opening.end():
            position = text.index(f"</{name}>", opening.end())
            content = textwrap.dedent(text[opening.end() : position].strip("\n")).strip()
            contents[name] = f"{contents.get(name, '')}\n{content}".strip()
    return contents


def _read_task(element: _Element) -> PlannedTask:
    """Read a task's name, files and criteria from their tags. The other tags become its notes."""
    tags = _split_tags(element.body)
    titles = (tags.pop(name, "") or _get_attribute(element, name) for name in ("name", "title"))
    title = next(filter(None, titles), "")
    for tag, words in _CHECKPOINT_TITLES.items():
        if not title and tags.get(tag):
            title = words + tags[tag].partition("\n")[0]
    details = PlanTaskDetails()
    for line in _list_lines(tags.pop("files", "")):
        details.files += [path for path in extract_paths(line) if re.search(r"[./]\w|file", path)]
    for tag in ("acceptance_criteria", "done"):
        details.criteria += _list_lines(tags.pop(tag, ""))
    if _get_attribute(element, "type").startswith("checkpoint"):
        details.tags.append("checkpoint")
        details.add_note("This is a checkpoint: ask the person, and wait for their answer.")
    if action := tags.pop("action", ""):
        details.add_note(action)
    for tag, text in tags.items():
        text = re.sub(r"[ \t]*</?(?:automated|manual)>", "", text).strip()
        details.add_note(f"**{re.sub('[_-]', ' ', tag).capitalize()}:** {text}")
    name = parse_title(title or element.body.strip().partition("\n")[0])
    name = name._replace(title=shorten_line(name.title, _MAX_TITLE_LENGTH))
    return PlannedTask(name, details, element.line, group=None)


def _get_attribute(element: _Element, name: str) -> str:
    """Return the value of an attribute of a task's tag, or ""."""
    match = re.search(rf"""\b{name}=(?:"([^"]*)"|'([^']*)')""", element.attributes)
    return (match[1] or match[2] or "") if match else ""


def _list_lines(text: str) -> list[str]:
    """Return a text's bullets, or else its lines, without their bullets and checkboxes."""
    bullet = r"(?m)^[ \t]*[-*] +(?:\[.\] )?"
    parts = re.split(bullet, text) if re.search(bullet, text) else text.split("\n")
    return [" ".join(part.split()) for part in parts if part.strip()]


def _read_background(text: str, elements: list[_Element]) -> dict[str, str]:
    """Return the plan's objective, context and verification, from the tags around its tasks."""
    tags = _split_tags(text[: elements[0].start] + text[elements[-1].end :])
    parts = {
        part: "\n\n".join(filter(None, map(tags.get, names)))
        for part, names in _BACKGROUND_TAGS.items()
    }
    return {part: text for part, text in parts.items() if text}
