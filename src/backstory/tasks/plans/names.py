"""What a heading or a list item says of itself: its number, its checkbox, and its kind."""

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

_MARKER = re.compile(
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
_AFTER = re.compile(
    r"(?i)[(\[](?:[^()\[\]]{1,30}[,;] )?[*_]*(?:depends(?: on)?|dependencies|deps|blocked by"
    r"|(?:requires|needs|after)(?= (?:task|step|phase|#?[a-z]?\d))):? ([^()\[\]]+)[)\]]"
    r"|(?:(?:[—–,;.]| -) (?:this (?:task |step )?)?[*_]*| [*_]+| (?=depends on:))"
    r"(?:depends on|depends:|blocked by):? (.+)$"
)
_STAMP = re.compile(r"^\(\d{4}-\d\d-\d\d[^()]{0,12}\) ")


def _set(text: str) -> frozenset[str]:
    return frozenset(word.strip() for word in text.split(","))


# Sections that hold the tasks, from the surest name to the least sure.
_HOLDERS = (
    _set("""tasks, task list, task breakdown, todo, to do, todos, todo list, work items, backlog,
    action items, implementation tasks, subtasks, tickets, work breakdown"""),
    _set("""steps, plan, implementation, implementation plan, implementation steps, action plan,
    implementation phases, implementation checklist, implementation details, execution plan,
    changes, key changes, proposed changes, required changes, changes required, code changes,
    implementation changes, detailed changes, detailed plan, detailed steps, checklist, phases,
    milestones, roadmap, work, work plan, remaining work, plan of work, migration steps,
    step by step, step by step plan, in progress, progress, concrete steps"""),
    _set("approach, proposed approach, solution, proposed solution, proposal, next steps, fix"),
)
_PROSE = _set("""about, appendix, architecture, changelog, conclusion, constraints, contents,
    table of contents, current state, current behavior, current behaviour, definition of done,
    deliverables, dependencies, dependency graph, description, design, desired end state, effort,
    estimate, estimates, execution order, implementation order, faq, files, future work, future,
    glossary, goal, goals, impact, intro, introduction, later, legend, links, motivation, non goals,
    objective, objectives, out of scope, in scope, outcome, prerequisites, problem, purpose,
    problem statement, progress, rationale, related, related work, requirements, resources,
    rollback, rollback plan, root cause, scope, see also, status, success metrics, tech stack,
    timeline, tl dr, tldr, unknowns, edge cases, follow ups, file structure, project structure,
    affected files, critical files, key files, relevant files, files changed, files to modify,
    files to change, files to create, dependency order, prior art, pros, cons, caveats,
    decision log, surprises, outcomes, follow up, security, performance, stakeholders,
    compatibility, backwards compatibility, backward compatibility, user stories, benefits""")
_PROSE_ENDINGS = _set("""alternatives, assumptions, challenges, concerns, considered,
    considerations, conventions, decisions, findings, limitations, mitigation, mitigations,
    overview, principles, questions, risk, risks, tradeoffs, offs""")
# "Technical context" is prose, and "Theme context" is work.
_QUALIFIED_ENDINGS = _set("""analysis, assessment, background, constraints, context, criteria,
    decision, note, notes, references, strategy, summary""")
_QUALIFIERS = _set("""acceptance, additional, architecture, business, cause, current, deployment,
    design, executive, exit, final, general, global, impact, implementation, important, key,
    migration, other, performance, plan, problem, project, risk, rollback, rollout, security,
    status, success, task, technical, test, testing, verification""")
# Work when it is numbered among the tasks, and else a remark on them.
_CLOSING = _set(
    "verification, validation, test plan, testing plan, verification plan, rollout plan"
)
_NOT_NOW = re.compile(r"(?:follow ?up|future|deferred|later|out of scope|nice to have)s?\b")
ACTION_VERBS = _set("""add, adopt, allow, audit, bump, change, clean, configure, connect, convert, create,
    define, delete, deploy, deprecate, disable, document, drop, enable, ensure, expose, extend,
    extract, fix, generate, handle, harden, implement, improve, initialize, install, integrate,
    introduce, investigate, make, migrate, modify, move, optimize, port, prepare, publish, refactor,
    register, remove, rename, replace, rewrite, run, set, ship, simplify, split, switch, update,
    upgrade, validate, verify, wire, write, build""")


class ParsedTitle(NamedTuple):
    title: str
    prefix_word: str
    """`task`, `phase` or the like, if the number is introduced by one."""
    number: str
    checked: bool | None
    """None without a checkbox."""
    priority: str = ""
    dependency_text: str = ""
    """What it says that it depends on."""

    @property
    def mentions(self) -> list[TaskMention]:
        return [TaskMention(self.dependency_text, True)] if self.dependency_text else []

    @property
    def is_task(self) -> bool:
        return self.prefix_word in TASK_WORDS

    @property
    def is_group(self) -> bool:
        return self.prefix_word in GROUP_WORDS

    @property
    def label(self) -> str:
        return f"{self.prefix_word.capitalize()} {self.number.upper()}".strip()


def parse_title(text: str) -> ParsedTitle:
    title, checked = strip_markdown(text), None
    word = number = ""
    for _ in range(2):  # The checkbox may stand before the number or after it.
        if box := _CHECKBOX.match(title):
            title, checked = (
                strip_markdown(title[box.end() :]),
                bool(box[2]) or box[1] in ("x", "X"),
            )
        title = _DECORATION.sub("", title)
        if not (word or number) and (marker := _MARKER.match(title)) and not _runs_on(marker):
            word = (marker[1] or marker[3] or "").lower()
            number = normalize_task_number(marker[2] or marker[4] or marker[6] or "")
            title = title[marker.end() :]
    if status := _STATUS.search(title):
        title, checked = title[: status.start()], not status[1]
    if re.fullmatch(r"(?:\[ \] )?~~[^~]+~~", text.strip()):
        checked = True
    title = _STAMP.sub("", title)
    priority, after = _PRIORITY.search(title), _AFTER.search(title)
    title = _FLAGS.sub("", _PRIORITY.sub("", _AFTER.sub("", title)).strip())
    title = re.sub(r"(?<!\S)(?:\*\*?|__?)(?!\S)$", "", title).rstrip(" :—–-")
    title = title.removesuffix(".") if ". " not in title and ".." not in title else title
    return ParsedTitle(
        re.sub(r"^`([^`]+)`$", r"\1", " ".join(title.split())),
        word,
        number,
        checked,
        (priority and lookup_priority(priority[1])) or "",
        (after[1] or after[2]) if after else "",
    )


def _runs_on(marker: re.Match[str]) -> bool:
    """As in "Part 2 of the docs" or "2.0 release notes", where the number belongs to the title."""
    is_plain = marker[0].rstrip()[-1].isalnum() and marker.string[marker.end() :][:1].islower()
    return is_plain and (marker[1] or "").lower() not in ("task", "step", "phase")


def normalize_task_number(number: str) -> str:
    return re.sub(r"(?<!\d)0+(?=\d)", "", number.lower())


def _key(title: str) -> str:
    """The first of several subjects: "Risks" in "Risks and mitigations (draft)"."""
    first = re.split(r" and | & | ?/ ?|[:(,]| [—–-] ", title.lower())[0]
    return " ".join(re.findall(r"[^\W_]+", first)).removeprefix("the ")


def is_action_title(title: str) -> bool:
    first, *rest = _key(title).split() or [""]
    is_label = len(rest) == 1 and rest[0] in (
        "status",
        "order",
        "plan",
        "strategy",
        "overview",
        "notes",
        "commands",
    )
    return len(title.split()) > 1 and first in ACTION_VERBS and not is_label


def task_section_rank(title: str) -> int:
    """1 to 3 for a title such as "Tasks" or "Approach", and 0 for any other."""
    key = _key(title)
    if _NOT_NOW.match(key):
        return 0
    if re.fullmatch(
        r"what (?:\w+ ){0,3}(?:to|ll|will) (?:do|change|build|be done)|what changes", key
    ):
        return 2
    if key.endswith(" tasks") and not is_action_title(title):
        return 3 if key.startswith(("summary", "overview")) else 1
    return next((rank for rank, names in enumerate(_HOLDERS, 1) if key in names), 0)


def is_prose_title(title: str, *, is_numbered: bool = False, is_among_tasks: bool = False) -> bool:
    """In a row of tasks, "Dependencies" or "Edge cases" is work too; "Risks" never is."""
    key = _key(title)
    if key in _CLOSING:
        return not is_numbered
    if is_action_title(title) or not key:
        return False
    words = key.split()
    if _NOT_NOW.match(key):
        return True
    if key in _PROSE and not is_among_tasks:
        # "Design and build the API" only starts like such a section.
        return len(title.split()) <= len(words) + 3 or ":" in title or "(" in title
    is_question = (
        words[0] in ("why", "what", "how") or title[-1] == "?"
    ) and not task_section_rank(title)
    is_qualified = words[-1] in _QUALIFIED_ENDINGS and _QUALIFIERS.issuperset(words[-2:-1])
    return is_question or (len(words) <= 4 and (is_qualified or words[-1] in _PROSE_ENDINGS))


# What is read from a plan.


@dataclass(eq=False)
class PlanGroup:
    """A phase, or any other heading or item that tasks stand under."""

    name: ParsedTitle
    parent: "PlanGroup | None"
    depends_on: list[TaskMention] = field(default_factory=list)
    is_done: bool = False
    unrecognized_status: str = ""

    def apply_details(self, details: PlanTaskDetails) -> "PlanGroup":
        self.depends_on = [*details.depends_on, *self.name.mentions]
        self.is_done = details.is_done or bool(self.name.checked)
        self.unrecognized_status = details.unrecognized.get("status", "")
        return self


@dataclass(eq=False)
class PlannedTask:
    name: ParsedTitle
    details: PlanTaskDetails
    line: int
    group: PlanGroup | None
    is_explicit: bool = True
    """The plan's own structure says that it is a task."""
    is_certain: bool = True
    """False for a heading that is only taken for a task for want of anything better."""
    is_list_item: bool = False

    @property
    def title(self) -> str:
        return self.name.title or self.name.label

    def parent_groups(self) -> Iterator[PlanGroup]:
        """The nearest first."""
        group = self.group
        while group:
            yield group
            group = group.parent

    @property
    def is_done(self) -> bool:
        if self.name.checked is not None or self.details.is_done:
            return bool(self.name.checked) or self.details.is_done
        return any(group.is_done for group in self.parent_groups())

    @property
    def unrecognized(self) -> dict[str, str]:
        """As in `Details`, with the status of its phase if it has none."""
        above = next(
            filter(None, (group.unrecognized_status for group in self.parent_groups())), ""
        )
        return ({"status": above} if above else {}) | self.details.unrecognized

    @property
    def phase(self) -> str:
        for name in (group.name for group in self.parent_groups()):
            if name.prefix_word or not task_section_rank(name.title):
                return ": ".join(filter(None, [name.prefix_word and name.label, name.title]))
        return ""


@dataclass
class Plan:
    title: str
    tasks: list[PlannedTask]
    skipped: list[str] = field(default_factory=list)
    """The sections that were taken for prose."""
    dependency_lines: list[str] = field(default_factory=list)
    """The lines of those sections that are about dependencies."""
    warnings: list[str] = field(default_factory=list)
    agendum_variant: "Plan | None" = None
    """With every heading counted, for a plan that refers to tasks and does not number them."""
    resolved_mentions: set[TaskMention] = field(default_factory=set)
    """Once it is resolved: the mentions that have become dependencies, and say nothing more."""
