"""The difference that matters between a command that failed and a later one."""

from collections.abc import Sequence
from difflib import SequenceMatcher

from backstory.history.analysis.paths import ProjectRoots
from backstory.lessons.mistakes import causes
from backstory.lessons.mistakes.commands import Command, base_name, name_parts, unquote
from backstory.lessons.mistakes.failures import Failure
from backstory.lessons.mistakes.notes import DOUBTFUL, SURE
from backstory.lessons.mistakes.safety import ELLIPSIS, drops_guard, show_words
from backstory.lessons.mistakes.vocabulary import JOB_WORDS, LAUNCHING_WORDS, PREPARING_VERBS, TOOLS
from backstory.lessons.mistakes.word_changes import Difference, compare_words

_MAX_PREFIX_WORDS = 8
_MAX_ADDED_WORDS = 3
_TYPO_SIMILARITY = 0.8
_OF_FOLDERS = (causes.SCRIPT, causes.FOLDER)


def find_difference(failure: Failure, later: Command, root: str) -> Difference | None:
    """Return how a later command does the failed one's job another way, or None if it does not."""
    failed = failure.command
    if later.is_inquiry and not (failed.is_inquiry and later.head == failed.head):
        return None
    if failure.kind == causes.IGNORED:
        is_retry = "add" in later.head and not any(failure.name in word for word in later.words)
        return Difference("leave it out") if is_retry else None
    if failure.kind == causes.OPTION and later.program == failed.program:
        return _compare_option(failure, later, root)
    if failed.is_filter and failure.kind in causes.USAGE_KINDS:
        return _compare_pipes(failure, later, root) or _compare_launchers(failure, later, root)
    return _compare_by_cause(failure, later, root) or compare_words(failure, later, root)


def is_rerun(later: Command, failed: Command) -> bool:
    """Return whether a command does what the failed one did, on the same files or on all."""
    if later.head != failed.head:
        return False
    operands = _list_files(later.operands)
    return not operands or (bool(failed.operands) and operands >= _list_files(failed.operands))


def _compare_by_cause(failure: Failure, later: Command, root: str) -> Difference | None:
    """Describe another launcher, script, variable or folder, as far as the cause allows one."""
    failed = failure.command
    if later.words[0] != failed.words[0] or later.head[1:2] == ["-m"] != failed.head[1:2]:
        return _compare_launchers(failure, later, root)
    is_moved = failure.kind == causes.SCRIPT and failure.name in later.head
    if later.head != failed.head and not (is_moved and later.folder != failed.folder):
        return _compare_names(failure, later, root)
    if failure.kind in causes.USAGE_KINDS or is_rerun(later, failed):
        return _compare_surroundings(failure, later, root)
    return None


def _compare_launchers(failure: Failure, later: Command, root: str) -> Difference | None:
    """Describe a prefix that was dropped or added, or a program that was replaced."""
    old, new = failure.command.words, later.words
    start, later_start = _align(old, new)
    dropped, added = old[:start], new[:later_start]
    is_aligned = start < len(old)
    is_same_job = is_aligned and _list_files(old[start:]) == _list_files(new[later_start:])
    is_usage = failure.kind in causes.USAGE_KINDS
    if _are_related(old[0], new[0]) and old[0] != new[0] and (is_same_job or is_usage):
        added = added if is_same_job and dropped and added else new[:1]
        is_typo = _is_typo(base_name(old[0]), later.program)
        return Difference(f"use `{show_words(added, root)}`", added, trust=_doubt(is_typo))
    files = _list_files(old[1:])
    is_reordered = not is_same_job and files and files == _list_files(new[1:])
    if failure.kind == causes.PROGRAM and is_reordered:
        return Difference(f"use `{show_words(new[:1], root)}`", new[:1])
    if not (is_same_job or (is_aligned and is_usage and not (dropped and added))):
        return None
    if not added:
        if failure.kind == causes.PROGRAM:
            return Difference("run the command without it")
        prefix, program = show_words(dropped, root), show_words(new[:1], root)
        return Difference(f"drop `{prefix}` and run `{program} {ELLIPSIS}`")
    if not PREPARING_VERBS.isdisjoint(added) and PREPARING_VERBS.isdisjoint(dropped):
        return None  # It installs the program, and does not run it.
    if dropped:
        # Unless the program is missing, another one may as well do another job on the same file.
        is_guess = _is_typo(old[0], new[0]) or failure.kind == causes.OTHER
        return Difference(f"use `{show_words(added, root)}`", added, trust=_doubt(is_guess))
    if LAUNCHING_WORDS.isdisjoint(added):
        return None
    rest = old[:1] if failure.kind == causes.PROGRAM else failure.command.head
    return Difference(f"run `{show_words([*added, *rest], root)}`", added)


def _compare_pipes(failure: Failure, later: Command, root: str) -> Difference | None:
    """Describe the one program that was replaced in a pipeline which is otherwise the same."""
    old, new = failure.command.step, later.step
    old_programs = [text.partition(" ")[0] for text in old.pipe_commands]
    programs = [text.partition(" ")[0] for text in new.pipe_commands]
    expected = [
        later.words[0] if name == failure.command.words[0] else name for name in old_programs
    ]
    was_there = later.words[0] in (*old_programs, *failure.command.words)  # As behind a prefix.
    if old.text != new.text or programs != expected or was_there:
        return None
    words = [later.words[0], *later.options[:_MAX_ADDED_WORDS]]
    return Difference(f"use `{show_words(words, root)}`", words)


def _compare_option(failure: Failure, later: Command, root: str) -> Difference | None:
    """Describe what took the place of an option that a program does not know."""
    failed = failure.command
    owner, _, option = failure.form.rpartition(" ")
    if not later.form_with("").startswith(f"{owner} "):
        return None
    if failure.form in later.list_forms():
        # It is still there, so only an empty argument after it can be the difference.
        rest = later.words[later.words.index(option) + 1 :] if option in later.words else ()
        is_completed = rest and not unquote(rest[0]) and rest[0] not in failed.words
        return Difference(f"use `{failure.form} ''`") if is_completed else None
    added = [word for word in later.options if word not in failed.options][:_MAX_ADDED_WORDS]
    if drops_guard([option], added):
        return None
    if added and later.form_with("") == f"{owner} ":
        advice = f"use `{show_words([*owner.split(), *added], root)}`"
        return Difference(advice, added, trust=_doubt(_is_typo(option, added[0])))
    is_same_job = set(later.words[1:]) <= set(failed.words) and len(later.words) > 1
    return Difference(f"run it without `{option}`") if is_same_job else None


def _compare_names(failure: Failure, later: Command, root: str) -> Difference | None:
    """Describe a subcommand or a script that was replaced by one with a similar name."""
    old_head, new_head = failure.command.head, later.head
    old = [word for word in old_head if word not in new_head]
    new = [word for word in new_head if word not in old_head]
    is_typo = bool(old and new) and _is_typo(old[0], new[0])
    if failure.kind in (causes.SUBCOMMAND, causes.SCRIPT):
        shares_part = set(name_parts(failure.name)) & set(name_parts(" ".join(new_head[1:])))
        is_related = new and (shares_part or is_typo)
    else:  # Another script mostly runs other tests. Only one that sets variables helps.
        is_related = failure.kind == causes.VARIABLE and new and "env" in name_parts(new[-1])
    if not is_related:
        return None
    # Any agent will try `test`. A rarer name may have been one agent's guess.
    is_guess = failure.kind == causes.SCRIPT and failure.name not in JOB_WORDS
    return Difference(f"run `{show_words(new_head, root)}`", new, trust=_doubt(is_typo or is_guess))


def _compare_surroundings(failure: Failure, later: Command, root: str) -> Difference | None:
    """Describe a variable or a folder that the same command was given."""
    failed = failure.command
    if variables := [word for word in later.variables if word not in failed.variables]:
        if failure.kind == causes.CACHE:  # That holds for all of the program's commands.
            return Difference(f"set `{show_words(variables[:_MAX_ADDED_WORDS], root)}`", variables)
        advice = f"run `{show_words([*variables[:_MAX_ADDED_WORDS], *later.head], root)}`"
        return Difference(advice, variables)
    # The folder on record may lag behind the shell's, so a new `cd` counts wherever it leads.
    is_new_cd = later.follows_cd > failed.follows_cd and failure.kind in _OF_FOLDERS
    if later.folder != failed.folder or is_new_cd:
        folder = ProjectRoots([root]).relative_path(f"{later.folder}/")
        if folder is None or ELLIPSIS in show_words([folder or "."], root):
            return None
        place = f"in `{folder.rstrip('/')}`" if folder else "from the project root"
        return Difference(f"run it {place}", is_folder=True)
    return None


def _doubt(may_be_chance: bool) -> str:
    """Return the trust that a difference's shape allows."""
    return DOUBTFUL if may_be_chance else SURE


def _align(old: Sequence[str], new: Sequence[str]) -> tuple[int, int]:
    """Return where two commands begin to agree, or their lengths if they never do."""
    later_words = [unquote(word).removeprefix("./") for word in new[: _MAX_PREFIX_WORDS + 1]]
    for start, word in enumerate(old[:_MAX_PREFIX_WORDS]):
        plain = unquote(word).removeprefix("./")
        if plain in later_words and (start, later_words.index(plain)) != (0, 0):
            return start, later_words.index(plain)
    return len(old), len(new)


def _list_files(words: Sequence[str]) -> set[str]:
    """Return the last parts of the words that are no options, which no change of folder alters."""
    return {base_name(word.rstrip("/")) for word in words if not word.startswith("-")}


def _are_related(program: str, other: str) -> bool:
    """Return whether two programs are variants of one, as `python3` and `gsed` are."""
    short, long = sorted((base_name(program), base_name(other)), key=len)
    return short == long or (
        len(short) > 2 and short in (long[1:], long.rstrip("w.0123456789").removesuffix(".bat"))
    )


def _is_typo(wrong: str, right: str) -> bool:
    """Return whether a word is a slip of the finger for another, and no name in its own right."""
    if wrong in TOOLS or wrong == right or (_are_related(wrong, right) and right not in TOOLS):
        return False
    is_similar = SequenceMatcher(None, wrong, right).ratio() >= _TYPO_SIMILARITY
    return sorted(wrong) == sorted(right) or (is_similar and len(wrong.lstrip("-")) > 2)
