"""A shell call as its simple commands, each reduced to the words that another day would share."""

import re
import zlib
from collections.abc import Sequence
from functools import lru_cache
from itertools import pairwise
from typing import NamedTuple

from backstory.agents.message import Message
from backstory.core.patterns import lazy_regex
from backstory.history.analysis.errors import is_read_only_step
from backstory.history.analysis.paths import to_absolute_path
from backstory.history.analysis.shell import ShellStep, parse_shell_steps, split_words
from backstory.lessons.mistakes.vocabulary import (
    FETCHING_PROGRAMS,
    INTERPRETERS,
    JOB_WORDS,
    LISTING_VERBS,
    PREPARING_VERBS,
    UTILITIES,
)

_MAX_COMMANDS = 40
_MAX_LINE_CHARS = 20_000
_MAX_WORDS = 60
_MAX_HEAD_WORDS = 4
_CACHE_SIZE = 2_048  # Agents run the same few commands again and again.
_VARIABLE = lazy_regex(r"(?:\$env:)?[A-Za-z_]\w*=")
_NAME = lazy_regex(r"[a-zA-Z][a-zA-Z\d:_-]{0,29}")
_OPTION = lazy_regex(r"--?[A-Za-z][\w-]{0,29}")
_SCRIPT = lazy_regex(r"-m|[\w./-]+\.\w+")
_PARTICULAR_ARGUMENT = lazy_regex(
    r"""(?<![&;|]) (?:'[^']*+'|"(?>(?:[^"\\]++|\\.)*)"|"""
    r"(?:[\w@~]*+[./][\w@./*-]*+|-?\d++)(?![^\s|;&]))",
    re.S,
)
_SURROUNDINGS = lazy_regex(r"(?s)^cd \S+ && | (?:2>&1|\| ).*")
_JOB = lazy_regex("|".join(sorted(JOB_WORDS)))
_INQUIRIES = frozenset(("--help", "--version", "help", "logs"))


class Command(NamedTuple):
    """One program with its arguments."""

    words: tuple[str, ...]
    variables: tuple[str, ...]
    """The assignments before the program."""
    folder: str
    step: ShellStep
    """The pipeline that it is part of."""
    is_filter: bool
    """Whether it reads from a pipe."""
    follows_cd: bool

    @property
    def program(self) -> str:
        """The program's name, without its folder."""
        return base_name(self.words[0])

    @property
    def is_inquiry(self) -> bool:
        """Whether it asks for help or for a log, and so prints errors that are not its own."""
        return not _INQUIRIES.isdisjoint(self.words)

    @property
    def is_listing(self) -> bool:
        """Whether it only tells what exists, as `docker ps` and `kubectl get pods` do."""
        return any(
            word.partition("-")[0] in LISTING_VERBS
            or (word == "get" and self.program not in FETCHING_PROGRAMS)
            for word in self.head[1:]
        )

    @property
    def only_looks(self) -> bool:
        """Whether it changes and checks nothing."""
        return self.is_filter or self.is_inquiry or is_read_only_step(self.step)

    @property
    def options(self) -> list[str]:
        """Its options, without their values."""
        return [match[0] for match in map(_OPTION.match, self.words) if match]

    @property
    def operands(self) -> list[str]:
        """Its arguments after the head that are no options, such as files."""
        head = self.head
        return [unquote(word) for word in self.words if word not in head and word[0] != "-"]

    @property
    def head(self) -> list[str]:
        """The words that say what it does: `npm run test` of `npm run -w shop test a.js`."""
        return _find_head(self.words)

    @property
    def job(self) -> str:
        """The kind of check that its head names, such as `test`, or ""."""
        return _find_job(self.words)

    @property
    def preparing_verb(self) -> str:
        """The word by which it installs, builds or starts something, or ""."""
        if self.words[0] == ".":
            return "source"
        if _VARIABLE.match(self.words[0]):
            return "export"
        if self.program == "git":  # Its `add`, `restore` and `init` prepare nothing.
            return "submodule" if "submodule" in self.words else ""
        if self.is_listing:
            return ""
        parts = (part for word in self.head for part in name_parts(word))
        return next((part for part in parts if part in PREPARING_VERBS), "")

    def form_with(self, option: str) -> str:
        """Return an option with the program and subcommands that it belongs to: `git log -S`."""
        return f"{_find_option_owner(self.words)} {option}"

    def list_forms(self) -> frozenset[str]:
        """Return what is shown to exist if it works: its program, subcommands and options."""
        forms = _list_forms(self.words)
        return forms.union(variable.partition("=")[0] + "=" for variable in self.variables)


def parse_commands(message: Message) -> Sequence[Command]:
    """Return the simple commands of a shell call, those in pipes too, and no `cd`."""
    return _parse_line(message.text, normalize_folder(message.cwd))


@lru_cache(_CACHE_SIZE)
def _parse_line(command_line: str, folder: str) -> tuple[Command, ...]:
    """Return the simple commands of a line that starts in a folder."""
    commands = []
    follows_cd = False
    for step in _parse_steps(command_line):
        for position, text in enumerate((step.text, *step.pipe_commands)):
            variables, words = _split_command(text)
            if len(words) > 1 and words[0] in ("cd", "pushd", "Set-Location"):
                folder = to_absolute_path(unquote(words[-1]), folder)
                follows_cd = True
            elif words:
                commands.append(Command(words, variables, folder, step, position > 0, follows_cd))
    return tuple(commands)


def checksum_line(command_line: str) -> str:
    """Return a name for a line's one command, without a `cd` before it or a pipe after it."""
    command = _SURROUNDINGS.sub("", command_line).strip()
    return f"#{zlib.crc32(command.encode(errors='replace')):08x}"


@lru_cache(_CACHE_SIZE)
def mask_arguments(command_line: str) -> str:
    """Replace each quoted argument, file and number by 0, which makes many lines the same."""
    return _PARTICULAR_ARGUMENT.sub(" 0", command_line[:_MAX_LINE_CHARS])


@lru_cache(_CACHE_SIZE)
def normalize_folder(folder: str) -> str:
    """Return a working folder with forward slashes, or "" if none was recorded."""
    return to_absolute_path(folder, "") if folder else ""


@lru_cache(_CACHE_SIZE)
def base_name(word: str) -> str:
    """Return a program's or a file's name, without quotes, folders or `.exe`."""
    return unquote(word).replace("\\", "/").rpartition("/")[2].removesuffix(".exe")


def unquote(word: str) -> str:
    """Return a word without its quotes."""
    return word.replace('"', "").replace("'", "")


def name_parts(word: str) -> list[str]:
    """Return the lowercase parts of a name such as `test:unit`, or else the word itself."""
    return re.findall(r"[a-z\d]+", word.lower()) or [word]


def split_option(option: str) -> list[str]:
    """Return an option and, if it may be several letters run together, each of those."""
    is_cluster = option[1] != "-" and 2 < len(option) <= 5
    return [option, *(f"-{letter}" for letter in option[1:])] if is_cluster else [option]


def _parse_steps(command_line: str) -> tuple[ShellStep, ...]:
    """Return the first steps of a command line."""
    # The parser would take the words of `NAME=$(…)` for the command's.
    text = re.sub(r"=\$\([^()]{0,200}\)", "='$()'", command_line)
    return tuple(parse_shell_steps(text)[:_MAX_COMMANDS])


@lru_cache(_CACHE_SIZE)
def _split_command(text: str) -> tuple[tuple[str, ...], tuple[str, ...]]:
    """Return the assignments that begin a simple command, and its other words."""
    words = tuple(split_words(text)[:_MAX_WORDS])
    start = next((at for at, word in enumerate(words) if not _VARIABLE.match(word)), 0)
    return words[:start], words[start:]


@lru_cache(_CACHE_SIZE)
def _find_head(words: tuple[str, ...]) -> list[str]:
    """Return the program with its subcommands or its script, up to a job or a file."""
    head = [words[0]]
    program = base_name(words[0])
    if program in UTILITIES:
        return head
    for before, word in pairwise(words):
        is_name = _NAME.fullmatch(word) is not None
        is_job = is_name and name_parts(word)[0] in JOB_WORDS
        is_value = before[0] == "-" and before not in (*head, "--") and not is_job
        is_script = len(head) == 1 and program in INTERPRETERS and _SCRIPT.fullmatch(word)
        if not is_script and (word[0] in "-+" or is_value):
            continue
        if not (is_script or is_name):
            break
        head.append(word)
        if is_job or len(head) == _MAX_HEAD_WORDS:
            break
    return head


@lru_cache(_CACHE_SIZE)
def _find_job(words: tuple[str, ...]) -> str:
    """Return the last kind of check that a command's head names, or ""."""
    jobs = _JOB.findall(" ".join(_find_head(words)).lower())
    return str(jobs[-1]) if jobs else ""


def _find_option_owner(words: tuple[str, ...]) -> str:
    """Return the program, with the subcommands that come before any option."""
    leading = [word for word, own in zip(_find_head(words), words, strict=False) if word == own]
    return " ".join([base_name(words[0]), *leading[1:]])


@lru_cache(_CACHE_SIZE)
def _list_forms(words: tuple[str, ...]) -> frozenset[str]:
    """Return each beginning of a command's head, and each option with its owner."""
    head = _find_head(words)
    forms = [" ".join(head[:end]) for end in range(1, len(head) + 1)]
    if options := [match[0] for match in map(_OPTION.match, words) if match]:
        owner = _find_option_owner(words)
        forms += [f"{owner} {option}" for word in options for option in split_option(word)]
    return frozenset(forms)
