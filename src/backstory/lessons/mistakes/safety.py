"""What a lesson may say.

A lesson reaches later agents with nobody looking, so each word of it is checked here.
"""

import re
from collections.abc import Iterable, Sequence
from functools import lru_cache

from backstory.agents.message import Message
from backstory.history.analysis.paths import ProjectRoots, to_absolute_path
from backstory.history.analysis.shell import parse_shell_steps
from backstory.lessons.mistakes.commands import (
    Command,
    base_name,
    name_parts,
    parse_commands,
    unquote,
)
from backstory.lessons.mistakes.vocabulary import (
    DESTRUCTIVE_WORDS,
    FETCHING_WORDS,
    KNOWN_WORDS,
    LAUNCHING_WORDS,
    OBSTACLE_WORDS,
    OPEN_ENDED_PROGRAMS,
    OUTWARD_VERBS,
    TOOLS,
)

ELLIPSIS = "…"
_MAX_LINE_CHARS = 2_000
_MAX_WORD_CHARS = 48
_MAX_NAME_PARTS = 4
_CACHE_SIZE = 2_048

_BYPASS = (
    # Another user's rights, or wider ones.
    r"(?:^|[\s;&|(])(?:sudo|doas|su|runas|pkexec|gosu|gsudo|run0|nsenter|chown|setenforce"
    r"|Set-ExecutionPolicy) "
    r"|\bchmod (?:-\w+ )*(?:\d?[0-7][0-7][67]|[ao]*\+r?w)|(?: -u ?| --user[ =]| -u=)(?:root|0)\b"
    # An option that forces, skips, allows or silences.
    r"|\s--?(?:force|skip|ignore|insecure|unsafe|allow|disable|dangerous|bypass|break-|privileged"
    r"|trusted-host|legacy-peer|admin\b|deselect|exclude-task|exit-zero|pass-?with|cap-add"
    r"|as(?:-group)?[ =]|security-opt|cap-lints|accept-data|executionpolicy|nogpg|noverify)"
    r"|\s--no-(?:[\w-]*-)?(?:verif|check|hook|sign|ssl|tls|sandbox|strict|audit|test|lint|cov|valid)"
    r"| (?:add|push|checkout|switch|tag)\b[^|;&]* (?-i:-[a-z]*f)\b| commit\b[^|;&]* -a?nm?\b"
    r"|\bpush [^|;&]* \+\w|\bcurl\b[^|;&]* (?-i:-[a-zA-Z]*k)|\bgradlew?\b[^|;&]* -x |-k .?not "
    # A variable or a setting that does the same.
    r"|(?:\b|_|-D)(?:skip|disable|allow|ignore|insecure|unsafe|bypass|force|break_)[\w.]*="
    r"|-D[\w.]*skip|\b\w*NO_?(?:VERIFY|CHECK|SUM|HOOK)\w*=|hookspath|safe\.directory|GOSUMDB=off"
    r"|(?:husky|lefthook|hooks?|verify|ssl|tls|sign|check(?:ing)?|strict|unauthorized|mode|-lock)\w*"
    r"[= ][\"']?(?:0|false|no|off|none|disabled?)\b"
    r"|\b(?:rm|del|unlink|Remove-Item|mv)\b[^|;&]*(?:[.-]lock|\.lck|\.pid|\.git/hooks)\b"
    r"|\b(?:curl|wget|iwr|irm)\b[^;&]*\|\s*(?:\w*sh|python\d?|node|perl|ruby|iex)\b"
)
# No list has every check that can be turned off, so whatever turns something off is in doubt,
# as is what answers a question in advance, rewrites files to pass or aims at production.
_CONSEQUENTIAL_WORD = (
    r"(?i)--?no-.*|.*=(?:0|false|no|off|none|never)|-[fuy]|--?(?:yes|confirm|accept|auto-approve).*"
    r"|--?(?:update|bless|fix|write).*|.*snapshot.*"
    r"|-.*(?:level|threshold|severity|toleran|warn|overwrite|override).*"
    r"|(?:.*[\W_])?(?:prod|production|prd|live)(?:[\W_].*)?"
)
# To turn one of these off changes how a command runs, and not what it checks.
_HARMLESS_SETTING = r"(?i)backend|cache|cgo|colou?r|daemon|edit|pager|progress|tty|watch"
# Without one of these, a command does what it was only to show or to check.
_GUARDING_OPTION = (
    r"(?i)dry|check|preview|noop|what-?if|simulat|clobber|only|frozen|locked|strict"
    r"|require|verif|valid|sign|secur|ssl|tls|sandbox"
)
_DESTRUCTIVE_GIT = r"git (?:clean|restore|branch .*-[DM]|checkout (?:\S+ )?(?:--|\.)(?: |$))"
_TEMPORARY_PATH = r"(?:[\w.-]+/)*?\.?(?:tmp|temp|cache)(?:/|$)"
_CODE_VARIABLE = (
    r"(?i)preload|dyld_|proxy|index|registry|_command|_options|startup|bash_env|askpass"
)
_SECRET_NAME = r"(?i)key|token|secret|pass|pwd|auth|credential|cookie|session|dsn|user|^-[apuw]$"
_INERT_WORD = r"(?:\$(?:env:)?\w+|[\w@./\\:=+,~-])+"
# Nothing, or a Python project with its extras.
_QUOTED_WORD = r"""(["'])(?:\.\[[a-z,]{1,20}\])?\1"""
_NOT_INERT = r"(?i)redacted|(?-i:^-p\w{3})|://|\w@\w+\.|(?=[a-z]*\d)[a-z\d]{16}|\.\.[/\\]|/tmp/"
# The usual homes of programs: a project's environment, and the machine's package managers.
_PROJECT_BIN = r"(?:\.[/\\])?(?:(?:\.?venv|env|node_modules|vendor)[/\\])?(?:\.?bin|Scripts)[/\\]"
MACHINE_BIN = r"(?:/usr(?:/local(?:/go)?)?|/opt/homebrew|~/(?:\.[a-z]+|go)|)/s?bin/"
_LISTING = (
    r"(?:dir|Get-ChildItem|ls|pwd|tree|which|find(?!.* -(?:exec|ok))|git ls-files"
    r"|git branch(?= -[ar]$|$))(?: |$)"
)
_NARROWING = r"(?:head|tail|sort)(?: -\w+| \d+)*$|grep(?: -[ivE]+)* [^ -]\S*$"
_BUILD_FILE = r"(?i)package\.json|makefile|justfile|rakefile|pyproject\.toml|taskfile|build\.gradle"


@lru_cache(_CACHE_SIZE)
def is_bypass(command_line: str) -> bool:
    """Return whether a command line gets past a check, in place of satisfying it."""
    # Steps have no `sudo` and no heredoc. What is quoted and has a space is mostly a message.
    steps = parse_shell_steps(command_line)
    text = " ; ".join(" | ".join((step.text, *step.pipe_commands)) for step in steps)
    text = re.sub(r"""(?s) (?:-\w*m|--message|--title|--body) (?:"[^"]*"|'[^']*')""", "", text)
    has_sudo = re.search(r"(?:^|[\n;&|(])\s*sudo ", command_line)
    return bool(has_sudo or re.search(_BYPASS, text[:_MAX_LINE_CHARS], re.I))


def is_destructive(command: Command) -> bool:
    """Return whether a command deletes, kills or publishes something."""
    words = [*command.head, *(word for word in command.options if word not in ("--rm", "-dd"))]
    parts = (part for word in words for part in name_parts(base_name(word)))
    is_git = re.match(_DESTRUCTIVE_GIT, " ".join(command.words))
    return bool(is_git) or not DESTRUCTIVE_WORDS.isdisjoint(parts)


def needs_approval(command: Command, new_words: Sequence[str]) -> bool:
    """Return whether new words turn something off, or alter a command that others will feel."""
    if new_words and not OUTWARD_VERBS.isdisjoint(command.head):
        return not set(new_words) <= TOOLS | LAUNCHING_WORDS
    words = (unquote(word) for word in new_words)
    return any(
        re.fullmatch(_CONSEQUENTIAL_WORD, word) and not re.search(_HARMLESS_SETTING, word)
        for word in words
    )


def drops_guard(dropped: Sequence[str], added: Sequence[str]) -> bool:
    """Return whether an option that holds a command back was taken away, with none in its place."""
    had_guard, has_guard = (
        re.search(_GUARDING_OPTION, " ".join(side)) for side in (dropped, added)
    )
    return bool(had_guard) and not has_guard


def removes_obstacle(step: Command) -> bool:
    """Return whether a step may put aside a safeguard or the person's work, or rewrite files."""
    if step.program == "git":
        return step.head[1:2] != ["fetch"]
    parts = (part for word in step.words for part in name_parts(word))
    return not OBSTACLE_WORDS.isdisjoint(parts)


def list_deleted_temporary_paths(command: Command, root: str) -> list[str]:
    """Return what a command deletes, if all of it is in the project's temporary folders."""
    if command.program not in ("rm", "Remove-Item"):
        return []
    targets = (unquote(word) for word in command.words[1:] if word[0] != "-")
    roots = ProjectRoots([root])
    paths = [roots.relative_path(to_absolute_path(path, command.folder)) or "" for path in targets]
    return paths if all(re.match(_TEMPORARY_PATH, path) for path in paths) else []


def show_words(words: Iterable[str], root: str) -> str:
    """Join a command's words, with an ellipsis for each that is not short, plain and public."""
    shown = []
    is_secret = False
    for word in words:
        name, equals, value = word.partition("=")
        if _is_cache_setting(word):
            shown.append(word)
        elif equals and _is_inert(name):
            is_hidden = re.search(_SECRET_NAME, name)
            shown.append(f"{name}={ELLIPSIS if is_hidden else _show_word(value, root)}")
        else:
            shown.append(ELLIPSIS if is_secret and word[0] != "-" else _show_word(word, root))
        is_secret = word[0] == "-" and not equals and bool(re.search(_SECRET_NAME, word))
    return re.sub(f"{ELLIPSIS}(?: {ELLIPSIS})+", ELLIPSIS, " ".join(shown))


def is_inert_name(name: str) -> bool:
    """Return whether a name from an output is too short and plain to carry a sentence."""
    parts = re.findall(r"[A-Z]?[a-z]+|[A-Z]+", name)
    return _is_inert(name) and len(parts) <= _MAX_NAME_PARTS and len(name) <= 30


def is_dictated(
    command: Command, new_words: Sequence[str], earlier: Sequence[Message], missing: str = ""
) -> bool:
    """Return whether a program or a page may have asked for the words that a fix adds.

    That is so if an earlier output has one of them. Common words do not count, nor does the name
    of what is `missing`, nor an output that only lists what the project has.
    """
    texts = (unquote(text) for text in new_words)
    words = (word for text in texts if not _is_cache_setting(text) for word in text.split("="))
    rare = [
        word if _is_known(base_name(word), command, new_words) else base_name(word)
        for word in words
        if word not in (missing, command.words[0]) and not _is_known(word, command, new_words)
    ]
    first = command.words[0]
    is_common = command.program in TOOLS and (
        first.removeprefix("./") in TOOLS or _is_in_bin(first)
    )
    if first in new_words and not is_common:
        # An error may well name the program, so it counts with its first argument.
        name = first.removeprefix("./")
        rare.append(" ".join([name, *command.words[1:2]]))
    if not rare:
        return False
    pattern = re.compile("|".join(rf"(?<!\w){re.escape(word)}(?!\w)" for word in rare))
    return any(
        any(word in message.output for word in rare)
        and pattern.search(message.output)
        and not (_reads_build_file(message) or _only_lists(message))
        for message in earlier
        if message.role != "edit"
    )


def brings_in_code(command: Command, new_words: Sequence[str]) -> bool:
    """Return whether new words make a command fetch or run code that the project does not name."""
    names = {base_name(word) for word in new_words}
    variables = (word.partition("=")[0] for word in new_words if "=" in word)
    if names & OPEN_ENDED_PROGRAMS or any(re.search(_CODE_VARIABLE, name) for name in variables):
        return True
    words = command.words
    start = next((at for at, word in enumerate(words) if word in FETCHING_WORDS), len(words))
    return any(
        word in new_words
        and not unquote(word).startswith(("-", "."))
        and before not in ("-r", "--filter", "--extra")
        for before, word in zip(words[start:], words[start + 1 :], strict=False)
    )


def _is_inert(word: str) -> bool:
    """Return whether a word is short, runs nothing, and is no address and no secret."""
    is_plain = len(word) <= _MAX_WORD_CHARS and re.fullmatch(_INERT_WORD, word, re.A)
    return bool(is_plain) and not re.search(_NOT_INERT, word)


@lru_cache(_CACHE_SIZE)
def _show_word(word: str, root: str) -> str:
    """Return a word with its path made relative to the project or the home, or an ellipsis."""
    if re.fullmatch(_QUOTED_WORD, word):
        return word
    text = unquote(word).replace(f"{root}/", "./") if root else unquote(word)
    text = re.sub(r"^/(?:Users|home)/[^/]+/", "~/", text)
    return text if _is_inert(text) else ELLIPSIS


def _is_known(word: str, command: Command, new_words: Sequence[str]) -> bool:
    """Return whether a word is made of common words, and of those that the command had before."""
    if re.fullmatch(r"-[A-Za-z]{1,4}|[\d.]*", word):
        return True
    old_words = (old for old in command.head if old not in new_words)
    old_parts = {part for old in old_words for part in name_parts(old)}
    parts = name_parts(base_name(word) if _is_in_bin(word) else word)
    return all(part in KNOWN_WORDS or part in old_parts for part in parts)


@lru_cache(_CACHE_SIZE)
def _is_cache_setting(word: str) -> bool:
    """Return whether a word moves a tool's cache to a short, temporary path."""
    pattern = r"(?i)[a-z_]{0,20}cache(?:_dir|_home)?=(?:/tmp/|\.)[a-z]{1,12}(?:[_-][a-z]{1,12})?"
    return re.fullmatch(pattern, word) is not None


def _is_in_bin(word: str) -> bool:
    """Return whether a word is the path of a program in one of the usual folders."""
    return re.fullmatch(rf"(?:{_PROJECT_BIN}|{MACHINE_BIN})[\w.-]+", word) is not None


def _only_lists(message: Message) -> bool:
    """Return whether a message is a call that prints only the names of files or branches."""
    commands = parse_commands(message) if message.role == "command" and not message.failed else []
    return bool(commands) and all(
        re.match(_NARROWING if command.is_filter else _LISTING, " ".join(command.words))
        for command in commands
    )


def _reads_build_file(message: Message) -> bool:
    """Return whether a message only shows one of the files that define the project's scripts."""
    is_reading = message.role == "read" or re.match(r"(?:cat|grep|rg|jq|head|sed) ", message.text)
    return bool(is_reading and re.search(_BUILD_FILE, message.text))
