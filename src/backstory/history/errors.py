"""The lines of an output that name its error, in a form that other runs of it share."""

import re
from typing import NamedTuple

_LINES_AT_MOST, _LINE_AT_MOST, _ERRORS_COMPARED = 400, 400, 3
_PREFIX = re.compile(
    r"^(?:\[[\w:.-]+\] +|\d{4}[-/]\d\d[-/]\d\d[ T][\d:.,]+Z? +|E {3,}|npm (?:ERR!|error) |[>●] )+"
)
_PLACE = re.compile(
    r"^(?:vet: )?(?:[A-Za-z]:)?[^\s:(]+\.\w{1,5}"
    r"(?::\d+(?::\d+)?|\(\d+,\d+\)|:\[\d+,\d+\]):? (?:- )?|^\d+:\d+ +(?=error )"
)
_TYPED = re.compile(
    r"(?:Caused by: |Exception in thread \S+ )?[\w.$]+(?:Error|Exception)\b.{0,30}?: "
)
_STATED = re.compile(
    r"(?i:(?:panic|fatal(?: error)?|(?:uncaught |unhandled )?error(?: ?\[\w+\])?) ?[:!]) "
    r"|[\w./ -]{1,40}: (?:(?:fatal |internal )?error|Error response from daemon): "
    r"|Error response from daemon: |! \[(?:remote )?rejected\]|Exception: "
    r"|.*: (?:command )?not found$"
)
_LINTED = re.compile(r"[A-Z]{1,4}\d{3,4} ")
_TROUBLE = re.compile(
    r"(?i)not found|no such file|permission denied|not permitted|refused|already (?:in use|exists)"
    r"|cannot |can't |could not |couldn't |unable to |failed to |timed out|not set\b|is required"
    r"|undefined|denied|missing|invalid|is locked|unknown (?:flag|command|option)"
    r"|not a git|(?-i:\bE(?!RROR)[A-Z]{4,}\b)"
)
# These say that something failed, and not what.
_EMPTY = re.compile(
    r"(?i)(?:error:? |fatal:? )*(?:(?:command|process|task|test|build|script|lint|exit)s? ?)*"
    r"(?:failed|exit(?:ed)?|status|code|with|\W|\d)*$|in \S+$|code \w+$|warning|note"
    r"|.*(?:could not compile|aborting due to|failed to push some refs|test failed, to rerun"
    r"|a complete log of this run|(?:setup|build) failed\]|ld returned \d|suite failed to run"
    r"|linker command failed|could not determine the dependencies|error while importing)"
)
_OF_CODE = re.compile(
    r"error(?:\[E\d+\]| TS\d+)|(?:Syntax|Indentation|Name|Type|Reference|Attribute|Assertion)Error"
)
_NOT_INSTALLED = re.compile(
    r"(?i)no such file or directory|cannot find (?:module|package|implementation)|TS7016|stubs not"
    r"|no required module|missing go\.sum|can't find crate|package \S+ does not exist"
)
_URL = re.compile(r"\b[a-z][a-z+]*://(?:[^\s/@'\"]*@)?")
_SEGMENT = r"[\w.@~+%-]+"
# The folders of a path. Those of a package, such as `@babel/core`, are part of its name.
_FOLDERS = re.compile(
    rf"(?<![\w@.])(?:[A-Za-z]:|~|\.\.?)?[/\\]+(?:{_SEGMENT}(?: [A-Z]{_SEGMENT})?[/\\]+)*"
    rf"|(?<![\w@./-])(?:[\w.-]+[/\\])+(?=[\w.-]+\.[A-Za-z]\w{{0,4}}\b(?![/\\]))"
)
_IDS = re.compile(
    r"(?i:\b0x[0-9a-f]+|\b[0-9a-f]{8}(?:-[0-9a-f]{4}){3}-\w{12}\b)"
    r"|\b(?=[a-z]*\d)[0-9a-f]{7,}\b|\btmp\w{6,}|\b(?=(?:[a-z_]*\d){3})(?=\w*\d[a-z]+\d)\w+"
)
_NUMBERS = re.compile(
    r"(?P<status>(?i:status|code|http(?:/[\d.]+)?|error)[: =]+[1-5]\d\d\b)"
    r"|(?<![A-Za-z\d])\d+(?:\.\d+)*(?:ms|[smh]\b)?|(?<=[a-z])\d{3,}"
)


class ErrorLine(NamedTuple):
    line: str
    signature: str
    is_code_error: bool
    """A compiler's, a linter's or a test's, which only an edit mends."""
    is_explicit: bool
    """Called an error, and not only worded like one."""
    is_distinctive: bool
    """It has a type or a position, so the lines around it are not needed to tell it apart."""


class ErrorQuery(NamedTuple):
    signature: str
    other_signatures: tuple[str, ...] = ()
    """The signatures that the same failure would have too."""


def error_signature(line: str) -> str:
    """Without its position, folders, numbers and ids. Names stay, since they tell errors apart."""
    text = _URL.sub(" ", _PLACE.sub("", _PREFIX.sub("", line.strip())[:_LINE_AT_MOST]))
    text = _NUMBERS.sub(lambda one: one["status"] or "0", _IDS.sub("0", _FOLDERS.sub(" ", text)))
    return " ".join(re.findall(r"\w+", text.lower()))


def find_errors(output: str) -> list[ErrorLine]:
    """The most telling first: what is called an error, then a compiler's or an assertion's line."""
    lines = output.splitlines()
    lines = [*lines[:_LINES_AT_MOST], *lines[_LINES_AT_MOST:][-_LINES_AT_MOST:]]
    found = filter(None, map(_ranked, lines, [*lines[1:], ""][: len(lines)]))
    first: dict[str, ErrorLine] = {}
    for _, error in sorted(found, key=lambda one: one[0]):
        first.setdefault(error.signature, error)
    return list(first.values())


def _ranked(raw: str, following: str) -> tuple[int, ErrorLine] | None:
    line = _PREFIX.sub("", raw.strip())[:_LINE_AT_MOST]
    place = _PLACE.match(line)
    said = line[place.end() :] if place else line
    is_linted = following.lstrip().startswith("--> ") and _LINTED.match(line) is not None
    is_typed, is_trouble = _TYPED.match(said) is not None, _TROUBLE.search(said)
    is_stated = is_typed or _STATED.match(said) is not None
    is_placed = bool(place) or is_linted or raw.startswith("E  ")
    rank = 0 if is_stated and not place else 1 if is_placed else 2
    if (rank == 2 and not is_trouble) or _EMPTY.match(said):
        return None
    if len(_words(mark := error_signature(line))) < 2:
        return None
    # A test may fail for want of a setting, and then its message says what is wrong.
    is_compiled = is_linted or (place is not None and (place[0].count(":") > 2 or "(" in place[0]))
    is_of_code = is_compiled or bool(_OF_CODE.search(line)) or (rank == 1 and not is_trouble)
    is_of_code &= not _NOT_INSTALLED.search(said)
    return rank, ErrorLine(line, mark, is_of_code, is_stated, is_typed or is_placed or is_of_code)


def _words(mark: str) -> list[str]:
    return [word for word in mark.split() if word != "0"]


def build_error_queries(text: str) -> list[ErrorQuery]:
    """For an output, one line of one, or a part of a line.

    Many a line is the same whatever went wrong, so it counts only with the others.
    """
    if len(text.strip().splitlines()) == 1:
        words = _words(mark := error_signature(text))
        is_a_name = len(words) == 1 and len(words[0]) > 7 and not text.strip().islower()
        is_telling = not _EMPTY.match(text.strip()) and (len(words) >= 2 or is_a_name)
        return [ErrorQuery(mark)] * is_telling
    found = find_errors(text)[:_ERRORS_COMPARED]
    if not found or found[0].is_distinctive:
        return [ErrorQuery(one.signature) for one in found if one.is_distinctive]
    return [ErrorQuery(found[0].signature, tuple(one.signature for one in found[1:]))]


def find_error_line(output: str, wanted_signature: str) -> str:
    """The line of an output that has this signature in it, or else nothing."""
    longest = max((one for one in wanted_signature.split() if "0" not in one), key=len, default="")
    lines = (one for one in output.splitlines() if longest in one.lower())
    return next(
        (one.strip() for one in lines if f" {wanted_signature} " in f" {error_signature(one)} "), ""
    )
