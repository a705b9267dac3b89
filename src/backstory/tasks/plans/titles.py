"""Split the text of a heading or a list item into its title and the marks around it.

A title may have a number, a checkbox, a priority, dependencies and the paths of files.
"""

import re
from collections.abc import Sequence
from typing import NamedTuple

from backstory.tasks.entries import lookup_priority
from backstory.tasks.plans.details import TaskMention
from backstory.tasks.plans.markdown import strip_markdown
from backstory.tasks.plans.vocabulary import GROUP_WORDS, TASK_WORDS, TRANSLATED_LABELS

TASK_NUMBER_PATTERN = r"(?:\d{1,9}[a-z]?|(?-i:[A-Z]\d*|[IVX]+))(?:\.\d+[a-z]?)*(?![\w'’/])"
LABEL_WORD_PATTERN = "|".join([*TASK_WORDS[:-1], *GROUP_WORDS, *TRANSLATED_LABELS])

# The label that numbers a title: "Task 1", "T003", or "1." and "DB-1:", which have no word.
_LABEL = re.compile(
    rf"(?i)(?:(?P<word>{LABEL_WORD_PATTERN})"
    rf"(?:(?:[ -]#?|(?<=[^a-z]))(?P<number>{TASK_NUMBER_PATTERN})|(?=:))"
    r"|t-?(?P<t_number>\d+(?:\.\d+)*)\b"
    r"|(?P<bare>\d{1,3}(?:\.\d+)+[a-z]?\b|\d{1,3}[a-z]?(?=[.):] |、)"
    r"|[一二三四五六七八九十]{1,3}(?=、)"
    r"|(?-i:[A-Z]{1,5}-?\d+(?:\.\d+)*)(?=[.:] | [—–-] )|(?-i:[A-Z])(?=[.)] )))[\s.:：、)—–-]*"
)
_CHECKBOX = re.compile(r"\[([ xX~/!>?✓✔✅-]?)\](?!\()\*?\s*|([✅✔☑])\ufe0f?\s*|[☐⬜]\s*")
_STATUS = re.compile(
    r"(?i)(?:(?:[✅✔✓]\ufe0f? ?)?[(\[](?:x|done|completed?)[)\]]|[✅✔✓]\ufe0f? ?(?:done|completed?)"
    r"|(\[ \])|(?-i:[—–-] (?:DONE|COMPLETED?)))(?: ?[✅✔✓]\ufe0f?)?$"
)
_DECORATION = re.compile(r"^[^\w\s`\"'(\[.<#$@/~*-]+\s*")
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
# Without a folder, only an extension tells `engine.ts` from `console.log`.
_FILE_NAME = re.compile(
    r"[\w@.\[\]/-]*\w\]?\.(?:[cm]?[jt]sx?|pyi?|go|rs|rb|java|kts?|swift|cs|c|cc|cpp|h|hpp|php|exs?"
    r"|dart|vue|svelte|astro|s?css|html?|sql|sh|ps1|mdx?|rst|txt|jsonc?|ya?ml|toml|ini|xml|proto"
    r"|prisma|graphql|tf)|[\w@.\[\]-]+/[\w@.\[\]()/-]*\.[a-z]{2,8}"
    r"|[\w./-]+/(?:Docker|Make)file|Dockerfile\.\w+"
)
_NOT_A_FILE = re.compile(r"/|[A-Z]\w*\.js$")  # A route, or a name such as Node.js.
_URL = re.compile(r"://\S+")


class ParsedTitle(NamedTuple):
    """The text of a heading or a list item, split into the title proper and the marks around it."""

    title: str
    prefix_word: str = ""
    """`task`, `phase` or the like, if such a word introduces the number."""
    number: str = ""
    checked: bool | None = None
    """None without a checkbox."""
    priority: str = ""
    dependency_text: str = ""
    """The words after "depends on" or the like."""
    unclear_mark: str = ""
    """A mark that may or may not mean that it is finished, such as `[~]` or a closing ✅."""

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


def parse_title(text: str, *, is_numbered: bool = False) -> ParsedTitle:
    """Split a heading or a list item into title, label, checkbox, priority and dependencies.

    A number before a small letter, as in "2.0 release notes", is a label only if `is_numbered`.
    """
    title = strip_markdown(text)
    checked = None
    word = number = unclear_mark = ""
    for _ in range(2):  # The checkbox may stand before the number or after it.
        if box := _CHECKBOX.match(title):
            title = strip_markdown(title[box.end() :])
            checked = bool(box[2]) or box[1] in ("x", "X", "✓", "✔", "✅")
            unclear_mark = f"[{box[1]}]" if not checked and (box[1] or "").strip() else ""
        title = _DECORATION.sub("", title)
        label = None if word or number else _LABEL.match(title)
        if label and (is_numbered or not _runs_into_title(label)):
            word = "t" if label["t_number"] else (label["word"] or "").lower()
            word = TRANSLATED_LABELS.get(word, word)
            number = label["number"] or label["t_number"] or label["bare"] or ""
            title = title[label.end() :]
    if status := _STATUS.search(title):
        title = title[: status.start()]
        checked = not status[1]  # The group matches only an empty checkbox.
    if re.fullmatch(r"(?:\[ \] )?~~[^~]+~~", text.strip()):
        checked = True
    if checked is None and (tick := re.search(r"([✅✔✓])\ufe0f?$", title)):
        unclear_mark = tick[1]  # It may be what the task is about: "Mark paid rows with ✅".
    title = _DATE_STAMP.sub("", title)
    priority = _PRIORITY.search(title)
    dependency = _DEPENDENCY.search(title)
    return ParsedTitle(
        title=_tidy_title(_PRIORITY.sub("", _DEPENDENCY.sub("", title))),
        prefix_word=word,
        number=normalize_task_number(number),
        checked=checked,
        priority=(lookup_priority(priority[1]) or "") if priority else "",
        dependency_text=(dependency[1] or dependency[2]) if dependency else "",
        unclear_mark=unclear_mark,
    )


def are_numbered(texts: Sequence[str]) -> bool:
    """Return whether several of these sibling titles start with what may be a number."""
    return sum(bool(parse_title(text, is_numbered=True).number) for text in texts[:20]) > 1


def normalize_task_number(number: str) -> str:
    """Return the number in lower case and without leading zeros: "01.02A" becomes "1.2a"."""
    return re.sub(r"(?<!\d)0+(?=\d)", "", number.lower())


def find_paths(title: str) -> list[str]:
    """Return the paths of the files that a title names, with or without backticks."""
    paths = []
    # A path is ASCII here, since Chinese and Japanese put no space between it and the next word.
    for word in re.findall(r"[\w@.\[\]()/*<>{}$~-]+", _URL.sub("", title), re.ASCII):
        name = word.lstrip("(*").rstrip("().*")
        if len(name) < 250 and _FILE_NAME.fullmatch(name) and not _NOT_A_FILE.match(name):
            paths.append(name)
    return list(dict.fromkeys(paths))


def _runs_into_title(label: re.Match[str]) -> bool:
    """Return whether a seeming label is just how the title starts, as in "2.0 release notes"."""
    has_no_punctuation = label[0].rstrip()[-1].isalnum()
    runs_on = has_no_punctuation and label.string[label.end() :][:1].islower()
    return runs_on and (label["word"] or "").lower() not in ("task", "step", "phase")


def _tidy_title(title: str) -> str:
    """Remove trailing punctuation, extra spaces, and backticks around the whole."""
    title = re.sub(r"(?<!\S)(?:\*\*?|__?)(?!\S)$", "", title.strip()).rstrip(" :：—–-")
    if ". " not in title and ".." not in title:
        title = title.removesuffix(".")
    return re.sub(r"^`([^`]+)`$", r"\1", " ".join(title.split()))
