"""The difference between two commands word by word, whatever the program and the error are."""

import re
from collections.abc import Sequence
from difflib import SequenceMatcher
from itertools import pairwise
from typing import NamedTuple

from backstory.lessons.mistakes import causes
from backstory.lessons.mistakes.commands import Command, unquote
from backstory.lessons.mistakes.failures import Failure
from backstory.lessons.mistakes.notes import DOUBTFUL, LIKELY, SURE, UNTRUSTED
from backstory.lessons.mistakes.safety import drops_guard, show_words
from backstory.lessons.mistakes.vocabulary import OUTWARD_VERBS

_MAX_CHANGED_WORDS = 6
_MAX_ADDED_OPERANDS = 1
_NAME_SIMILARITY = 0.6
# These change what is printed or make a plain retry, and so cannot be what fixed a command.
_IDLE_OPTION = (
    r"-[vqsx]+|--(?:verbose|quiet|silent|debug|tb|reporter|stacktrace|info)(?:[= ].*)?"
    r"|--?(?:count|re-?runs?|retry|retries)\b.*"
)
# A check that runs less has been skipped, and not fixed.
_SELECTING_OPTION = (
    r"(?i)-(?:[kmtpwe]|pl|run|short|Dtest)(?:[= ].*)?"
    r"|--(?:filter|grep|only|exclude|lib|bins?|tests?|tag|example|package|lf|co\b|dry-run).*"
)
_TERMINAL_OPTIONS = frozenset(("-i", "-it", "-t", "-ti", "--interactive", "--tty"))


class Difference(NamedTuple):
    """A change to a command."""

    advice: str
    """Such as "use `python3`"."""
    new_words: Sequence[str] = ()
    is_folder: bool = False
    trust: str = SURE
    """The most that its shape allows."""


def compare_words(failure: Failure, later: Command, root: str) -> Difference | None:
    """Describe the few words that were added, dropped or replaced in the same command."""
    failed = failure.command
    old, new = failed.words, later.words
    is_wrapped = 0 < len(new) - len(old) <= _MAX_CHANGED_WORDS and new[-len(old) :] == old
    if not (is_wrapped or old[0] == new[0]) or later.is_listing > failed.is_listing:
        return None
    if is_wrapped:
        if len(old) == 1:  # A lone name may be the other command's operand.
            return None
        prefix = new[: -len(old)]
        advice = f"run `{show_words([*prefix, *failed.head], root)}`"
        return Difference(advice, prefix, trust=LIKELY)
    dropped, added = _subtract(old, new), _subtract(new, old)
    if not (dropped or added) or max(len(dropped), len(added)) > _MAX_CHANGED_WORDS:
        return None
    if added and all(word != unquote(word) in old for word in added):
        return Difference("put its arguments in quotes")
    if failed.job and any(re.fullmatch(_SELECTING_OPTION, item) for item in _pair_up(added)):
        return None
    if not dropped:
        return _describe_addition(failed, added, root)
    if dropped[0][0] == "-":
        return _describe_dropped_options(failure, dropped, added, root)
    return _describe_renaming(failure, later, dropped, added, root)


def _subtract(words: Sequence[str], others: Sequence[str]) -> list[str]:
    """Return the words that the others lack, without the options that cannot matter."""
    lacking = [word for word in words if word not in others]
    items = (item for item in _pair_up(lacking) if not re.fullmatch(_IDLE_OPTION, item))
    return [word for item in items for word in (item.split(" ", 1) if item[0] == "-" else [item])]


def _pair_up(words: Sequence[str]) -> list[str]:
    """Join each option to the value that follows it."""
    items: list[str] = []
    for before, word in pairwise(["", *words]):
        if re.fullmatch(r"--?\w[\w-]*", before) and word[0] != "-":
            items[-1] += f" {word}"
        else:
            items.append(word)
    return items


def _describe_addition(failed: Command, added: list[str], root: str) -> Difference | None:
    """Describe words that were only added. A check that is given an operand checks less."""
    is_option = added[0][0] in "-+"
    operands = [item for item in _pair_up(added) if item[0] not in "-+"]
    if len(operands) > (0 if failed.job else _MAX_ADDED_OPERANDS):
        return None
    trust = SURE if is_option else DOUBTFUL
    return Difference(f"add `{show_words(added, root)}`", added, trust=trust)


def _describe_dropped_options(
    failure: Failure, dropped: list[str], added: list[str], root: str
) -> Difference | None:
    """Describe options that were left out or replaced, which may have been there to check."""
    failed = failure.command
    if drops_guard(dropped, added) or any(item[0] != "-" for item in _pair_up(dropped)):
        return None
    names = [word.partition("=")[0] for word in dropped if word[0] == "-"]
    pattern = "|".join(rf"(?:-|-- \W?){re.escape(name.lstrip('-'))}(?![\w-])" for name in names)
    is_blamed = re.search(pattern, failure.line) or _TERMINAL_OPTIONS.issuperset(dropped)
    if added and not is_blamed:
        return None
    is_safe = is_blamed and not failed.job and OUTWARD_VERBS.isdisjoint(failed.head)
    before, after = show_words(dropped, root), show_words(added, root)
    advice = f"use `{after}` in place of `{before}`" if added else f"run it without `{before}`"
    return Difference(advice, added, trust=LIKELY if is_safe else UNTRUSTED)


def _are_alike(names: Sequence[str], others: Sequence[str]) -> bool:
    """Return whether names are spelled much like others, as `job ls` and `jobs list` are."""
    return SequenceMatcher(None, "".join(names), "".join(others)).ratio() >= _NAME_SIMILARITY


def _describe_renaming(
    failure: Failure, later: Command, dropped: list[str], added: list[str], root: str
) -> Difference | None:
    """Describe names put in place of one that the error has, or of subcommands much like them.

    Any other change of operands is other work.
    """
    failed = failure.command
    if failed.job or later.job:
        return None
    old, new = (re.findall(r"\w[\w-]*", " ".join(words)) for words in (dropped, added))
    wrong = [name for name in old if name not in new]
    right = [name for name in new if name not in old]
    if not (wrong and right):
        return None
    # An error of usage names the word in any case, so there the next command may be any other.
    named = [] if failure.kind in causes.USAGE_KINDS else re.findall(r"\w+", failure.line)
    is_named = len(wrong) == len(right) == 1 and wrong[0].isalpha() and wrong[0] in named
    is_subcommand = set(dropped) <= set(failed.head) and failed.words[-1] == later.words[-1]
    if not (is_named or (is_subcommand and _are_alike(wrong, right))):
        return None
    shown = show_words(later.words, root)
    if not all(name in shown for name in right):  # It is a password or an account.
        return None
    advice = f"use `{show_words(right, root)}` in place of `{show_words(wrong, root)}`"
    return Difference(advice, right, trust=DOUBTFUL)
