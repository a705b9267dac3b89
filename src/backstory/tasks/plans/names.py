"""Parse and classify the titles in a plan, and define the records that a plan is read into.

A title, of a heading or a list item, may have a number, a checkbox, a priority and dependencies.
Its English words tell whether it names work, a section of tasks, or prose such as "Risks".
"""

import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import NamedTuple

from backstory.tasks.entries import lookup_priority
from backstory.tasks.plans.details import PlanTaskDetails, TaskMention
from backstory.tasks.plans.markdown import strip_markdown

TASK_WORDS = ("task", "step", "ticket", "story", "issue", "item", "pr", "t")
GROUP_WORDS = ("phase", "stage", "milestone", "part", "sprint", "wave", "epic", "week", "chunk")
TASK_NUMBER_PATTERN = r"(?:\d{1,9}[a-z]?|(?-i:[A-Z]\d*|[IVX]+))(?:\.\d+[a-z]?)*(?![\w'’/])"

# The label that numbers a title. The groups are pairs of a word and a number, for each of the forms
# "Task 1", "T003", and "1." or "DB-1:", which have no word.
_LABEL = re.compile(
    rf"(?i)(?:({'|'.join(TASK_WORDS[:-1] + GROUP_WORDS)})(?:[ -]#?({TASK_NUMBER_PATTERN})|(?=:))"
    r"|(t)-?(\d+(?:\.\d+)*)\b|()(\d{1,3}(?:\.\d+)+\b|\d{1,3}(?=[.):] )"
    r"|(?-i:[A-Z]{1,5}-?\d+(?:\.\d+)*)(?=[.:] | [—–-] )|(?-i:[A-Z])(?=[.)] )))[\s.:)—–-]*"
)
_CHECKBOX = re.compile(r"\[([ xX~/-]?)\](?!\()\*?\s*|([✅✔☑])\ufe0f?\s*|[☐⬜]\s*")
_STATUS = re.compile(
    r"(?i)(?:[(\[](?:x|done|completed?)[)\]]|[✅✔✓]\ufe0f?"
    r"(?: ?\(?(?:done|completed?)\)?)?|(\[ \])|(?-i:[—–-] (?:DONE|COMPLETED?)))$"
)
_DECORATION = re.compile(r"^[^\w\s`\"'(\[.<#$@/~*-]+\s*")
_FLAGS = re.compile(r"^(?:\[(?:P|US\d+)\]\s*)+")  # Spec Kit's marks for parallel work and stories.
_PRIORITY = re.compile(
    r"(?i)[(\[](?:priority:? )?(critical|high|medium|low|p[0-3])(?: priority)?[)\]]"
)
_DEPENDENCY = re.compile(
    r"(?i)[(\[](?:[^()\[\]]{1,30}[,;] )?[*_]*(?:depends(?: on)?|dependencies|deps|blocked by"
    r"|(?:requires|needs|after)(?= (?:task|step|phase|#?[a-z]?\d))):? ([^()\[\]]+)[)\]]"
    r"|(?:(?:[—–,;.]| -) (?:this (?:task |step )?)?[*_]*| [*_]+| (?=depends on:))"
    r"(?:depends on|depends:|blocked by):? (.+)$"
)
_DATE_STAMP = re.compile(r"^\(\d{4}-\d\d-\d\d[^()]{0,12}\) ")


def _split_phrases(text: str) -> frozenset[str]:
    """Split comma-separated text into a set of phrases, stripped of surrounding whitespace."""
    return frozenset(phrase.strip() for phrase in text.split(","))


# Titles of sections that hold the tasks, from the surest to the least sure.
_TASK_SECTION_TITLES = (
    _split_phrases("""tasks, task list, task breakdown, todo, to do, todos, todo list, work items,
    backlog, action items, implementation tasks, subtasks, tickets, work breakdown"""),
    _split_phrases("""steps, plan, implementation, implementation plan, implementation steps,
    action plan, implementation phases, implementation checklist, implementation details,
    execution plan, changes, key changes, proposed changes, required changes, changes required,
    code changes, implementation changes, detailed changes, detailed plan, detailed steps,
    checklist, phases, milestones, roadmap, work, work plan, remaining work, plan of work,
    migration steps, step by step, step by step plan, in progress, progress, concrete steps"""),
    _split_phrases("""approach, proposed approach, solution, proposed solution, proposal,
    next steps, fix"""),
)
_PROSE_TITLES = _split_phrases("""about, appendix, architecture, changelog, conclusion, constraints,
    contents, table of contents, current state, current behavior, current behaviour,
    definition of done, deliverables, dependencies, dependency graph, description, design,
    desired end state, effort, estimate, estimates, execution order, implementation order, faq,
    files, future work, future, glossary, goal, goals, impact, intro, introduction, later, legend,
    links, motivation, non goals, objective, objectives, out of scope, in scope, outcome,
    prerequisites, problem, purpose, problem statement, progress, rationale, related, related work,
    requirements, resources, rollback, rollback plan, root cause, scope, see also, status,
    success metrics, tech stack, timeline, tl dr, tldr, unknowns, edge cases, follow ups,
    file structure, project structure, affected files, critical files, key files, relevant files,
    files changed, files to modify, files to change, files to create, dependency order, prior art,
    pros, cons, caveats, decision log, surprises, outcomes, follow up, security, performance,
    stakeholders, compatibility, backwards compatibility, backward compatibility, user stories,
    benefits""")
_PROSE_ENDINGS = _split_phrases("""alternatives, assumptions, challenges, concerns, considered,
    considerations, conventions, decisions, findings, limitations, mitigation, mitigations,
    overview, principles, questions, risk, risks, tradeoffs, offs""")
# These end a prose title only alone or after a qualifier: "Technical context" is prose, but
# "Theme context" is work.
_QUALIFIED_ENDINGS = _split_phrases("""analysis, assessment, background, constraints, context,
    criteria, decision, note, notes, references, strategy, summary""")
_QUALIFIERS = _split_phrases("""acceptance, additional, architecture, business, cause, current,
    deployment, design, executive, exit, final, general, global, impact, implementation, important,
    key, migration, other, performance, plan, problem, project, risk, rollback, rollout, security,
    status, success, task, technical, test, testing, verification""")
# These are work when they are numbered among the tasks, and otherwise prose about the tasks.
_CLOSING_TITLES = _split_phrases(
    "verification, validation, test plan, testing plan, verification plan, rollout plan"
)
_POSTPONED = re.compile(r"(?:follow ?up|future|deferred|later|out of scope|nice to have)s?\b")
ACTION_VERBS = _split_phrases("""add, adopt, allow, audit, bump, change, clean, configure, connect,
    convert, create, define, delete, deploy, deprecate, disable, document, drop, enable, ensure,
    expose, extend, extract, fix, generate, handle, harden, implement, improve, initialize, install,
    integrate, introduce, investigate, make, migrate, modify, move, optimize, port, prepare,
    publish, refactor, register, remove, rename, replace, rewrite, run, set, ship, simplify, split,
    switch, update, upgrade, validate, verify, wire, write, build""")
# Before one of these, a verb is used as a noun: "Build order".
_NOUN_PHRASE_ENDINGS = ("status", "order", "plan", "strategy", "overview", "notes", "commands")


class ParsedTitle(NamedTuple):
    """The text of a heading or a list item, split into the title proper and the marks around it."""

    title: str
    prefix_word: str
    """`task`, `phase` or the like, if such a word introduces the number."""
    number: str
    checked: bool | None
    """None without a checkbox."""
    priority: str = ""
    dependency_text: str = ""
    """The words after "depends on" or the like."""

    @property
    def mentions(self) -> list[TaskMention]:
        """The dependency text as a list of at most one mention."""
        text = self.dependency_text
        return [TaskMention(text, must_resolve=True)] if text else []

    @property
    def is_task(self) -> bool:
        """Whether it is labelled with a word like "Task" or "Step"."""
        return self.prefix_word in TASK_WORDS

    @property
    def is_group(self) -> bool:
        """Whether it is labelled with a word like "Phase" or "Milestone"."""
        return self.prefix_word in GROUP_WORDS

    @property
    def label(self) -> str:
        """The word and the number, as in "Task 2A"."""
        return f"{self.prefix_word.capitalize()} {self.number.upper()}".strip()


@dataclass(eq=False)
class PlanGroup:
    """A phase, or any other heading or list item that has tasks under it."""

    name: ParsedTitle
    parent: "PlanGroup | None"
    depends_on: list[TaskMention] = field(default_factory=list)
    is_done: bool = False
    unrecognized_status: str = ""

    def apply_details(self, details: PlanTaskDetails) -> "PlanGroup":
        """Set the group's dependencies and status from its details and title, and return self."""
        self.depends_on = [*details.depends_on, *self.name.mentions]
        self.is_done = details.is_done or bool(self.name.checked)
        self.unrecognized_status = details.unrecognized.get("status", "")
        return self


@dataclass(eq=False)
class PlannedTask:
    """A task as the plan states it, before it is on a board."""

    name: ParsedTitle
    details: PlanTaskDetails
    line: int
    group: PlanGroup | None
    is_explicit: bool = True
    """Whether the plan's own structure says that it is a task."""
    is_certain: bool = True
    """False for a heading that is taken for a task only because nothing better was found."""
    is_list_item: bool = False

    @property
    def title(self) -> str:
        """The task's title, or its label, such as "Task 3", if the plan gives it no title."""
        return self.name.title or self.name.label

    def parent_groups(self) -> Iterator[PlanGroup]:
        """Yield the groups that contain the task, innermost first."""
        group = self.group
        while group:
            yield group
            group = group.parent

    @property
    def is_done(self) -> bool:
        """Whether the task is marked done or, if it has no checkbox, a group around it is."""
        if self.details.is_done:
            return True
        if self.name.checked is not None:
            return self.name.checked
        return any(group.is_done for group in self.parent_groups())

    @property
    def unrecognized(self) -> dict[str, str]:
        """The status and priority that the board cannot show. The status may be a group's."""
        for group in self.parent_groups():
            if group.unrecognized_status:
                return {"status": group.unrecognized_status} | self.details.unrecognized
        return self.details.unrecognized

    @property
    def phase(self) -> str:
        """The name of the nearest group, passing over general ones such as "Tasks"."""
        for group in self.parent_groups():
            name = group.name
            if name.prefix_word:
                return f"{name.label}: {name.title}" if name.title else name.label
            if not task_section_rank(name.title):
                return name.title
        return ""


@dataclass
class Plan:
    """The tasks read from a Markdown plan, and what was passed over."""

    title: str
    tasks: list[PlannedTask]
    skipped: list[str] = field(default_factory=list)
    """The titles of the sections that were taken for prose."""
    dependency_lines: list[str] = field(default_factory=list)
    """The lines of the skipped sections that are about dependencies."""
    warnings: list[str] = field(default_factory=list)
    agendum_variant: "Plan | None" = None
    """The plan with every heading numbered, if it refers to tasks but does not number them."""
    resolved_mentions: set[TaskMention] = field(default_factory=set)
    """After resolving: the mentions that became dependencies and say nothing more."""


def parse_title(text: str) -> ParsedTitle:
    """Split a heading or a list item into title, label, checkbox, priority and dependencies."""
    title = strip_markdown(text)
    checked = None
    word = number = ""
    for _ in range(2):  # The checkbox may stand before the number or after it.
        if box := _CHECKBOX.match(title):
            title = strip_markdown(title[box.end() :])
            checked = bool(box[2]) or box[1] in ("x", "X")
        title = _DECORATION.sub("", title)
        label = None if word or number else _LABEL.match(title)
        if label and not _is_part_of_title(label):
            word = (label[1] or label[3] or "").lower()
            number = normalize_task_number(label[2] or label[4] or label[6] or "")
            title = title[label.end() :]
    if status := _STATUS.search(title):
        title = title[: status.start()]
        checked = not status[1]  # The group matches only an empty checkbox.
    if re.fullmatch(r"(?:\[ \] )?~~[^~]+~~", text.strip()):
        checked = True
    title = _DATE_STAMP.sub("", title)
    priority = _PRIORITY.search(title)
    dependency = _DEPENDENCY.search(title)
    return ParsedTitle(
        title=_tidy_title(_PRIORITY.sub("", _DEPENDENCY.sub("", title))),
        prefix_word=word,
        number=number,
        checked=checked,
        priority=(lookup_priority(priority[1]) or "") if priority else "",
        dependency_text=(dependency[1] or dependency[2]) if dependency else "",
    )


def normalize_task_number(number: str) -> str:
    """Return the number in lower case and without leading zeros: "01.02A" becomes "1.2a"."""
    return re.sub(r"(?<!\d)0+(?=\d)", "", number.lower())


def is_action_title(title: str) -> bool:
    """Return whether the title is an instruction that starts with a verb, like "Add a cache"."""
    first, *rest = _extract_subject(title).split() or [""]
    is_noun_phrase = len(rest) == 1 and rest[0] in _NOUN_PHRASE_ENDINGS
    return len(title.split()) > 1 and first in ACTION_VERBS and not is_noun_phrase


def task_section_rank(title: str) -> int:
    """Rank how surely a title heads a section of tasks, or return 0 if it does not.

    The surest is 1 ("Tasks"), then 2 ("Steps"), then 3 ("Approach").
    """
    subject = _extract_subject(title)
    if _POSTPONED.match(subject):
        return 0
    if re.fullmatch(
        r"what (?:\w+ ){0,3}(?:to|ll|will) (?:do|change|build|be done)|what changes", subject
    ):
        return 2
    if subject.endswith(" tasks") and not is_action_title(title):
        return 3 if subject.startswith(("summary", "overview")) else 1
    for rank, titles in enumerate(_TASK_SECTION_TITLES, 1):
        if subject in titles:
            return rank
    return 0


def is_prose_title(title: str, *, is_numbered: bool = False, is_among_tasks: bool = False) -> bool:
    """Return whether the title heads prose, such as "Background", rather than work.

    Among tasks, "Dependencies" or "Edge cases" is work too, but "Risks" never is.
    """
    subject = _extract_subject(title)
    if subject in _CLOSING_TITLES:
        return not is_numbered
    if is_action_title(title) or not subject:
        return False
    words = subject.split()
    if _POSTPONED.match(subject):
        return True
    if subject in _PROSE_TITLES and not is_among_tasks:
        # "Design and build the API" only starts like such a section.
        return len(title.split()) <= len(words) + 3 or ":" in title or "(" in title
    is_question = words[0] in ("why", "what", "how") or title.endswith("?")
    if is_question and not task_section_rank(title):
        return True
    is_qualified = words[-1] in _QUALIFIED_ENDINGS and (len(words) == 1 or words[-2] in _QUALIFIERS)
    return len(words) <= 4 and (is_qualified or words[-1] in _PROSE_ENDINGS)


def _is_part_of_title(label: re.Match[str]) -> bool:
    """Return whether a seeming label is just how the title starts, as in "2.0 release notes"."""
    has_no_punctuation = label[0].rstrip()[-1].isalnum()
    runs_on = has_no_punctuation and label.string[label.end() :][:1].islower()
    return runs_on and (label[1] or "").lower() not in ("task", "step", "phase")


def _tidy_title(title: str) -> str:
    """Remove leading flags, trailing punctuation, extra spaces, and backticks around the whole."""
    title = _FLAGS.sub("", title.strip())
    title = re.sub(r"(?<!\S)(?:\*\*?|__?)(?!\S)$", "", title).rstrip(" :—–-")
    if ". " not in title and ".." not in title:
        title = title.removesuffix(".")
    return re.sub(r"^`([^`]+)`$", r"\1", " ".join(title.split()))


def _extract_subject(title: str) -> str:
    """Return a title's first subject in lower case: "risks" for "Risks and mitigations (draft)"."""
    first = re.split(r" and | & | ?/ ?|[:(,]| [—–-] ", title.lower())[0]
    return " ".join(re.findall(r"[^\W_]+", first)).removeprefix("the ")
