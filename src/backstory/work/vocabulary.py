"""States, priorities and types: the words that people give, and what the file has."""

from collections.abc import Mapping

from backstory.base.errors import BadInput

TODO, NEXT, BLOCKED, DONE, CANCELLED = TASK_STATES = (
    "TODO",
    "NEXT",
    "BLOCKED",
    "DONE",
    "CANCELLED",
)
FINISHED_STATES = (DONE, CANCELLED)
PRIORITIES = {"critical": "A", "high": "B", "medium": "C", "low": "D"}
DEFAULT_PRIORITY = "medium"
TASK_TYPES = (
    *("dev", "docs", "email", "planning", "personal", "ops", "research", "review"),
    *("bug", "feature", "refactor", "test", "chore"),
)
DEFAULT_TASK_TYPE = "dev"

_STATE_WORDS = {state.lower(): state for state in TASK_STATES} | {
    "pending": TODO,
    "in_progress": NEXT,
    "started": NEXT,
    "doing": NEXT,
    "completed": DONE,
    "canceled": CANCELLED,
}
_PRIORITY_WORDS = {
    word: name
    for number, (name, letter) in enumerate(PRIORITIES.items())
    for word in (name, letter.lower(), f"p{number}")
} | {"urgent": "critical", "normal": "medium"}


def _key(word: str) -> str:
    return word.strip().lower().replace("-", "_").replace(" ", "_")


def lookup_state(word: str) -> str | None:
    return _STATE_WORDS.get(_key(word))


def lookup_priority(word: str) -> str | None:
    return _PRIORITY_WORDS.get(_key(word))


def keyword_to_state(keyword: str, keywords: Mapping[str, bool]) -> str:
    """A file's own open state, such as WAITING, is not ours to hand out, so it reads as blocked."""
    if not keyword or keyword in TASK_STATES:
        return keyword or TODO
    return lookup_state(keyword) or (DONE if keywords[keyword] else BLOCKED)


def parse_state(word: str, also: tuple[str, ...] = ()) -> str:
    if _key(word) in also:
        return _key(word)
    return lookup_state(word) or _refuse("state", word, (*TASK_STATES, *also))


def parse_priority(word: str) -> str:
    return lookup_priority(word) or _refuse("priority", word, tuple(PRIORITIES))


def parse_task_type(word: str) -> str:
    return _key(word) if _key(word) in TASK_TYPES else _refuse("type", word, TASK_TYPES)


def _refuse(what: str, word: str, choices: tuple[str, ...]) -> str:
    raise BadInput(f"Unknown {what} {word!r}. Choose from {', '.join(choices)}.")
