"""The line that tells a mistake: what fails, why, and what to do."""

import re

from backstory.lessons.mistakes import causes
from backstory.lessons.mistakes.notes import Occurrence
from backstory.lessons.mistakes.safety import MACHINE_BIN, is_inert_name
from backstory.lessons.mistakes.vocabulary import SYSTEM_WORDS

MAX_LESSON_CHARS = 160
# The shell's own ways, whose remedy is always the same.
SHELL_LESSONS = {
    causes.GLOB: "zsh aborts a command whose glob matches nothing; quote `*`, `?` and `[ ]` "
    "in arguments, and use `find` for files that may not exist.",
    causes.SEPARATOR: "This PowerShell has no `&&` or `||`; run the commands one by one.",
}
# Each reason, and its name for the thing if the output's name cannot be shown.
_REASONS = {
    causes.PROGRAM: ("not on the PATH", ""),
    causes.SUBCOMMAND: ("unknown subcommand", ""),
    causes.OPTION: ("unsupported option", ""),
    causes.SCRIPT: ("script not found", ""),
    causes.TOOL: ("{} is not installed", "a tool"),
    causes.MODULE: ("{} cannot be found", "a dependency"),
    causes.VARIABLE: ("{} is not set", "a variable"),
    causes.SERVICE: ("a service is not running", ""),
    causes.FOLDER: ("wrong folder", ""),
    causes.VERSION: ("wrong version of the toolchain", ""),
    causes.PERMISSION: ("not executable", ""),
    causes.MANAGED: ("the system's Python takes no packages", ""),
    causes.CACHE: ("it cannot write its cache", ""),
    causes.DATABASE: ("migrations are pending", ""),
    causes.IGNORED: ("{} is ignored by git", "a path"),
    causes.LEFTOVER: ("leftover files in {}", "the project's temporary folder"),
}


def word_lesson(occurrence: Occurrence, *, is_always: bool) -> str:
    """Return the line for a failure and its remedy. `is_always` if the form can never work."""
    kind, name = occurrence.kind, occurrence.name
    if kind in SHELL_LESSONS:
        return SHELL_LESSONS[kind]
    reason = ""
    if kind in _REASONS:
        template, unnamed = _REASONS[kind]
        reason = f" ({template.format(f'`{name}`' if is_inert_name(name) else unnamed)})"
    form = f"{occurrence.form} …" if kind == causes.SUBCOMMAND else occurrence.form
    advice = f"; {occurrence.remedy.advice}" if occurrence.remedy else ""
    return f"`{form}` {'fails' if is_always else 'can fail'} here{reason}{advice}."


def has_only_system_words(text: str) -> bool:
    """Return whether all that a line quotes is the system's programs and their options."""
    words = " ".join(re.findall(r"`([^`]*)`", text)).split()
    return all(
        re.sub(f"^{MACHINE_BIN}", "", word) in SYSTEM_WORDS
        or re.fullmatch(r"-[A-Za-z]{1,9}|--[a-z]+(?:-[a-z]+)?|''|…", word)
        for word in words
    )
