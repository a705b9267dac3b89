"""Why a command could not work, as one of a fixed set of causes.

An output gives a lesson nothing but the cause and one short name, such as that of a variable.
"""

import re
from functools import cache
from typing import NamedTuple

from ahocorasick_rs import BytesAhoCorasick, Implementation

from backstory.history.analysis.errors import PASSING_TEST_LINE

# The command itself is wrong.
PROGRAM, SUBCOMMAND, OPTION, SCRIPT = "program", "subcommand", "option", "script"
USAGE_KINDS = (PROGRAM, SUBCOMMAND, OPTION, SCRIPT)
# The shell did not take it.
GLOB, SEPARATOR = "glob", "separator"
# Something around it is not as it needs.
TOOL, MODULE, VARIABLE, SERVICE = "tool", "module", "variable", "service"
FOLDER, VERSION, PERMISSION, MANAGED = "folder", "version", "permission", "managed"
DATABASE, IGNORED, LEFTOVER, CACHE = "database", "ignored", "leftover", "cache"
OTHER = "other"

_MAX_LINE_CHARS = 400
_MAX_LINES_PER_SIGN = 4
_Q = "[\"'`‘’]?"
_NAME = rf"{_Q}(?P<name>[\w@][\w@./:+-]{{0,59}}(?<![.:])){_Q}"
_FLAG = rf"{_Q}(?P<name>-{{0,2}}[A-Za-z][\w-]{{0,29}})"
_VARIABLE = rf"{_Q}\$?(?P<name>(?-i:[A-Z][A-Z\d]*(?:_[A-Z\d]+)+|[A-Z]{{4,}}))\b{_Q}"
_ENV_VARIABLE = rf"{_VARIABLE}(?: env\w*)?(?: var\w*)?"
_BAD_WORDS = (
    "illegal", "invalid", "unknown", "unrecognized", "unrecognised", "unexpected", "bad", "no such",
)  # fmt: skip
_OPTION_WORDS = ("option", "flag", "argument", "switch", "shorthand flag")
_BAD = f"(?:{'|'.join(_BAD_WORDS)})"
_BAD_OPTION = rf"{_BAD} (?:{'|'.join(_OPTION_WORDS)})s?:? (?:-- )?{_FLAG}"
_BAD_SUBCOMMAND = rf"{_BAD} (?:sub)?command:? {_NAME}"

# Each cause, with a lowercase sign that is quick to look for, and the pattern of a line with it.
_SIGNS = (
    (PROGRAM, "not found", rf"command not found: {_NAME}"),
    (PROGRAM, "not found", rf"(?:^|: ){_NAME}: (?:command )?not found$"),
    (PROGRAM, "not recognized", rf"{_NAME} is not recognized as"),
    (PROGRAM, "executable", rf"(?:locate|find) executable {_NAME}"),
    (PROGRAM, "executable", rf"{_NAME}: executable file not found"),
    (PROGRAM, "failed to spawn", rf"failed to spawn:? {_NAME}"),
    *((OPTION, f"{bad} {thing}", _BAD_OPTION) for bad in _BAD_WORDS for thing in _OPTION_WORDS),
    (OPTION, "not defined", rf"flag provided but not defined: {_FLAG}"),
    (OPTION, "unknown p", rf"{_FLAG}: unknown primary"),
    (OPTION, "parameter name", rf"matches parameter name {_FLAG}"),
    (OPTION, 'sed: 1: "', r'^sed: 1: "'),
    *((SUBCOMMAND, f"{bad} command", _BAD_SUBCOMMAND) for bad in _BAD_WORDS),
    *((SUBCOMMAND, f"{bad} subcommand", _BAD_SUBCOMMAND) for bad in _BAD_WORDS),
    (SUBCOMMAND, "is not a ", rf"{_NAME} is not a \w+ command"),
    (SUBCOMMAND, "invalid choice", rf"invalid choice: {_NAME}"),
    (SCRIPT, "missing script", rf"missing script: {_NAME}"),
    (SCRIPT, "script not found", rf"script not found {_NAME}"),
    (SCRIPT, "not found", rf"(?:command|task) (?=[\"']){_NAME} not found"),
    (SCRIPT, "no rule to make", rf"no rule to make target {_NAME}"),
    (SCRIPT, "know how to build", rf"know how to build task {_NAME}"),
    (SCRIPT, "recipe", rf"does not contain recipe {_NAME}"),
    (GLOB, "no matches found: ", r"^(?:zsh|\(eval\))(?::\d+)?: no matches found: "),
    (SEPARATOR, "statement separator", r"'(?:&&|\|\|)' is not a valid statement separator"),
    (IGNORED, "are ignored by", r"are ignored by one of your \.gitignore"),
    (MODULE, "no module named", rf"no module named {_NAME}"),
    (MODULE, "cannot find ", rf"cannot find (?:module|package) (?=[\"']){_NAME}"),
    (MODULE, "cannot load such", rf"cannot load such file -- {_NAME}"),
    (MODULE, "could not find ", rf"could not find (?:gem |(?=\S+ in (?:any|locally))){_NAME}"),
    (MODULE, "could not ", r"could not (?:resolve dependencies|find artifact)"),
    (MODULE, "already activated", rf"already activated {_NAME}"),
    (MODULE, "go.sum", r"missing go\.sum entry"),
    (VARIABLE, "missing", rf"missing (?:required )?(?:env\w* )?(?:var\w*:? )?{_VARIABLE}"),
    (VARIABLE, "not set", rf"{_ENV_VARIABLE} (?:is )?not set"),
    (VARIABLE, "must be set", rf"{_ENV_VARIABLE} must be set"),
    (VARIABLE, "is required", rf"{_ENV_VARIABLE} is required"),
    (VARIABLE, "is missing", rf"{_ENV_VARIABLE} is missing"),
    (VARIABLE, "environment variable", rf"environment variable(?: not found:)? {_VARIABLE}"),
    (VARIABLE, "unbound variable", rf"{_VARIABLE}: unbound variable"),
    (VARIABLE, "keyerror", rf"KeyError\W+(?:key not found: )?{_VARIABLE}"),
    (SERVICE, "refused", r"connection refused|ECONNREFUSED|actively refused"),
    (SERVICE, "connect to", r"(?:cannot|can't|could not|couldn't|failed to|unable to) connect to"),
    (SERVICE, "is not running", r"(?:service|container|daemon)\b.{0,80} is not running"),
    (FOLDER, "cargo.toml", r"could not find `Cargo\.toml`"),
    (FOLDER, "go.mod file", r"go\.mod file not found"),
    (FOLDER, "main module", r"does not contain main module"),
    (FOLDER, "package.json", r"(?:could ?n.t (?:read|find)|enoent|no ).{0,200}package\.json"),
    (FOLDER, "no pom", r"there is no POM in this directory"),
    (FOLDER, "gradle build", r"does not contain a Gradle build"),
    (FOLDER, "gemfile", r"could not locate Gemfile"),
    (FOLDER, "pyproject.toml", r"(?:no|could not find a) `?pyproject\.toml"),
    (FOLDER, "no makefile", r"no makefile found"),
    (FOLDER, "no configuration file", r"no configuration file provided"),
    (VERSION, "unsupportedclass", r"UnsupportedClassVersionError"),
    (VERSION, "unsupported class", r"unsupported class file major version"),
    (VERSION, " not supported", r"release version \d+ not supported"),
    (VERSION, " version is ", r"your \w+ version is"),
    (VERSION, "requires ", r"requires (?:a different )?(?:python|node|ruby|rustc|go|java)\b"),
    (VERSION, "is incompatible", r"the engine .{0,20} is incompatible"),
    (VERSION, " release: ", r"invalid (?:source|target) release"),
    (VERSION, "nightly", r"(?:requires|only accepted on|only available on) .{0,12}nightly"),
    (PERMISSION, "permission denied", r"permission denied: \./|\./[\w./-]+: permission denied"),
    (CACHE, "not permitted", r"cache.{0,200}operation not permitted"),
    (CACHE, "permission denied", r"cache.{0,200}permission denied|permission denied.{0,200}cache"),
    (CACHE, "read-only file", r"cache.{0,200}read-only file|read-only file.{0,200}cache"),
    (MANAGED, "externally-managed", r"externally-managed-environment"),
    (DATABASE, "migration", r"pending ?migration|migrations are pending|unapplied migration"),
)


class Sign(NamedTuple):
    """A line of output that names a cause."""

    kind: str
    name: str
    """The program, option, module or variable that it is about, if it names one."""
    line: str


def find_signs(output: str) -> list[Sign]:
    """Return the distinct causes that an output names, those of usage first."""
    data = output.encode(errors="replace")
    positions: dict[int, list[int]] = {}
    for row, at, _ in _build_finder().find_matches_as_indexes(data.lower(), overlapping=True):
        positions.setdefault(row, []).append(at)
    signs: dict[tuple[str, str], Sign] = {}
    for row in sorted(positions):
        kind, _, pattern = _SIGNS[row]
        for at in reversed(positions[row][-_MAX_LINES_PER_SIGN:]):
            earliest = max(0, at - _MAX_LINE_CHARS // 2)
            start = data.rfind(b"\n", earliest, at) + 1 or earliest
            text = data[start : start + _MAX_LINE_CHARS].decode(errors="ignore")
            line, _, rest = text.partition("\n")
            match = re.search(pattern, line.strip(), re.I)
            if match and not PASSING_TEST_LINE.search(line):
                name = _read_name(kind, match, rest)
                signs.setdefault((kind, name), Sign(kind, name, line.strip()))
    return list(signs.values())


@cache
def _build_finder() -> BytesAhoCorasick:
    """Return what finds all the signs in one pass."""
    signs = [sign.encode() for _, sign, _ in _SIGNS]
    return BytesAhoCorasick(signs, implementation=Implementation.DFA)


def _read_name(kind: str, match: re.Match[str], rest: str) -> str:
    """Return the name that a line gives. An option's has no dashes, which many leave out."""
    if kind == IGNORED:  # git lists the paths below.
        return rest.partition("\n")[0].strip()
    name = match.groupdict().get("name") or ""
    if kind == OPTION:
        # BSD's sed names no option: it has taken the script for the argument of `-i`.
        return name.lstrip("-") or "i"
    return name
