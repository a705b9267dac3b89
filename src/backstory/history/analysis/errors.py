"""The lines of an output that name its error, in a form that other runs of it share."""

import re
from collections import Counter
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from backstory.agents.message import Message
from backstory.history.analysis.checks import (
    FAILED,
    PASSED,
    UNKNOWN,
    find_checks,
    has_finished,
    infer_exit_code,
)
from backstory.history.analysis.shell import (
    FORMATTER_COMMAND,
    ShellStep,
    is_editing_step,
    parse_shell_steps,
)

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


# A command as something that worked or failed, leaving out the steps that only look around.


_PROBE = re.compile(
    r"(?:cd|ls|cat|head|tail|less|bat|grep|rg|ag|find|fd|echo|printf|pwd|which|type|wc|sort|diff|nl"
    r"|awk|cut|sleep|tree|stat|file|jq|test|\[\[?|true|false|for|while|done|fi|else|set|date|ps|du"
    r"|command|printenv|lsof|xxd|od|backstory"
    r"|sed(?! -\w*i)|go (?:doc|list|env|version)|gofmt(?! -\w*w)"
    r"|git(?: -[Cc] \S+| --no-pager)* (?:status|log|diff|show|blame|grep|ls-\w+|rev-\w+|cat-file"
    r"|check-\w+"
    r"|describe|merge-base|reflog|for-each-ref|branch(?: -[arv]+| --show-current| --list|$)"
    r"|remote(?: -v|$)|stash list|config (?:--get|--list|-l)\S*)|gh \w+ (?:view|list|diff|checks)"
    r"|gh api|\})(?: |$)|$"
)
TEST_FILTER_OPTION = re.compile(
    r"-(?:run|skip|k|t|m|-grep|-testNamePattern|-ignore|-deselect)(?:=|$)"
)


class CommandRun(NamedTuple):
    step: ShellStep
    name: str
    """The tool, or the program with its verb: `pytest`, `git commit`."""
    outcome: str
    kind: str
    """A check's; otherwise empty."""
    cd_command: str
    """The last `cd` before it, as it was typed."""

    @property
    def folder(self) -> str:
        return _unquoted(self.cd_command.removeprefix("cd "))


def is_read_only_step(step: ShellStep) -> bool:
    return _PROBE.match(step.program) is not None


def command_name(step: ShellStep) -> str:
    first, *rest = re.sub(r" -[Cc] \S+", "", step.program).split() or [""]
    verbs = [one for one in rest if not one.startswith("-")][:1]
    return " ".join([first, *(one for one in verbs if re.fullmatch(r"[\w./:-]{1,40}", one))])


def run_targets(run: CommandRun) -> set[str]:
    """What it was run on. For a check, nothing means everything."""
    words = run.step.program.removeprefix(run.name).split()
    found = {
        one.rstrip("/") for one in words if not one.startswith("-") or TEST_FILTER_OPTION.match(one)
    }
    return found - {"./...", ".", "tests", "test"}


def find_runs(entry: Message, *, include_read_only: bool = False) -> list[CommandRun]:
    if entry.role != "command" or entry.is_own_call or not has_finished(entry):
        return []
    ran, checks = parse_shell_steps(entry.text), {one.command: one for one in find_checks(entry)}
    own = [
        at
        for at, step in enumerate(ran)
        if step.program and (include_read_only or not is_read_only_step(step))
    ]
    found, is_stopped = [], False
    for at in own:
        step = ran[at]
        moves = [one.text for one in ran[:at] if one.text.startswith("cd ")]
        if check := checks.get(step.text):
            name, outcome, kind = check.tool, check.outcome, check.kind
        elif is_stopped:
            continue
        else:
            name, outcome, kind = command_name(step), _outcome(entry, ran, at, own), ""
        is_stopped |= outcome == FAILED and step.next_operator == "&&" and not step.is_piped
        found.append(CommandRun(step, name, outcome, kind, "".join(moves[-1:])))
    return found


def _unquoted(word: str) -> str:
    return re.sub(r"""'([^']*)'|"([^"]*)"|\\( )""", r"\1\2\3", word)


def _outcome(entry: Message, ran: list[ShellStep], at: int, own: list[int]) -> str:
    if (code := infer_exit_code(entry, ran, at)) is not None:
        return FAILED if code else PASSED
    # What a probe beside it printed may be anything, such as a log that is full of errors.
    is_alone = own == [at] and all(
        re.match(r"(?:cd|echo|set) ", one.text) for one in ran if one is not ran[at]
    )
    if is_alone and not ran[at].is_conditional and (errors := find_errors(entry.output)):
        return FAILED if errors[0].is_explicit or "npm error" in entry.output else UNKNOWN
    return UNKNOWN


def has_failed(entry: Message, runs: list[CommandRun]) -> bool:
    """A `grep` that finds nothing is no failure."""
    if any(one.outcome == FAILED for one in runs):
        return True
    return entry.failed and any(one.outcome == UNKNOWN for one in runs)


# What was done between an error and the same command's success.


_STEPS_AT_MOST = 20
_SETTINGS_FILE = re.compile(
    r"(?:^|[/\\])(?:\.env[\w.]*|\.\w+rc|requirements[\w-]*\.txt|go\.mod|Makefile|Dockerfile|pom\.xml"
    r"|[\w.-]+\.(?:toml|ya?ml|ini|cfg|conf|properties|gradle)|(?:package|tsconfig|\w*config|settings)\.json)$"
)
_PRIVATE_FILE = r"(?:^|[/\\])(?:\.env[\w.-]*|[\w.-]+\.env|[._](?:npm|net|pypi)rc)$"
# A line, and in it the name if there is one. Base64 ends in = too, but nothing else follows that.
_SETTING = r"(?m)^(?=.*\S)( *(?:export )?(?:(?://|@)[\w./:-]+|[\w.-]+) *=(?= *[^=\s]))?.*"
# These come between as a matter of course, and mend nothing.
_ROUTINE = re.compile(r"git (?:add|commit|push)|gh |(?:python[\d.]*|node|perl|ruby)(?: -\w*)?$")
_OF_THE_MACHINE = re.compile(r"operation not permitted|no such host|network is unreachable")
_GIVES_UP = re.compile(r" --(?:abort|quit|skip|help|version|dry-run)\b")


class FixSteps(NamedTuple):
    edits: list[Message]
    commands: list[str]
    """Those that were run in between."""
    failed_command: str
    passing_command: str
    """The command that then worked."""
    is_command_changed: bool
    """Whether that had a variable, an option or a folder that the failing one lacked."""
    time: int
    has_shell_edits: bool
    """Whether a command changed the files, or went to another version of them."""

    @property
    def is_setup_only(self) -> bool:
        return not self.has_shell_edits and all(
            _SETTINGS_FILE.search(one.text) for one in self.edits
        )

    @property
    def is_short(self) -> bool:
        """So little was done that all of it can be told, and is likely to have mattered."""
        return len(self.commands) + len(self.edits) <= 3


def mask_config_values(path: str, text: str) -> str:
    """Redaction misses a secret that has no telling name, and these files are full of those.

    Only names are kept, since an edit may hold a value alone, or one line of a long one.
    """
    return re.sub(_SETTING, r"\1…", text) if re.search(_PRIVATE_FILE, path) else text


def find_fix_steps(failure: Message, later: Sequence[Message], signature: str) -> FixSteps | None:
    """None unless the error is seen to go, after something that could have caused that."""
    runs = find_runs(failure)
    if not has_failed(failure, runs):
        return None
    failing = [one for one in runs if one.outcome == FAILED]
    failing = failing or [one for one in runs if one.outcome != PASSED]
    edits, between, is_gone = list[Message](), list[tuple[Message, CommandRun]](), False
    for entry in _steps_in(later):
        if entry.role == "edit":
            edits += [entry] * (not (is_gone or entry.failed))
        elif has_failed(entry, find_runs(entry)) and find_error_line(entry.output, signature):
            return None  # That one is nearer to the fix, and is a failure of its own.
        for run in find_runs(entry):
            if not (before := next((one for one in failing if is_rerun_of(run, one)), None)):
                between += [(entry, run)] * (not is_gone and _may_mend(entry, run))
            elif _GIVES_UP.search(run.step.text):
                return None
            elif run.outcome == PASSED or _is_quiet(entry, run, signature):
                is_changed = not is_gone and _is_changed(run, before)
                found = _told(edits, between, before, run, entry.time, is_changed=is_changed)
                # No edit of code lifts a sandbox or brings a network back.
                is_chance = _OF_THE_MACHINE.search(signature) and not (
                    is_changed or found.commands or found.is_setup_only
                )
                return found if (edits or found.commands or is_changed) and not is_chance else None
            elif run.outcome == FAILED and (edits or between):
                is_gone = True  # What follows is for another error.
    return None


def _steps_in(later: Sequence[Message]) -> Iterator[Message]:
    counts: Counter[str] = Counter()
    for entry in (one for one in later if one.role == "edit" or find_runs(one)):
        counts[entry.role] += 1
        if counts[entry.role] > _STEPS_AT_MOST:
            return
        yield entry


def _told(
    edits: list[Message],
    between: list[tuple[Message, CommandRun]],
    before: CommandRun,
    run: CommandRun,
    time: int,
    *,
    is_changed: bool,
) -> FixSteps:
    done = (
        one.step.text
        for _, one in between
        if not (edits and FORMATTER_COMMAND.match(one.step.program))
    )
    is_edited = not before.name.startswith("git ") and any(
        is_editing_step(step)
        for entry, _ in between
        for step in parse_shell_steps(entry.text)
        if not _SETTINGS_FILE.search(step.output_file)
    )
    commands, rerun = [*dict.fromkeys(done)], _typed(run, before)
    return FixSteps(edits, commands, before.step.text, rerun, is_changed, time, is_edited)


def _is_quiet(entry: Message, run: CommandRun, mark: str) -> bool:
    """Behind `tail`, a tool with no word for success has none for failure either."""
    if run.outcome == FAILED or entry.failed or run.step.is_redirected:
        return False
    is_all_seen = re.search(r"2>&1 *\| *(?:tail|tee|cat)\b[^|;&]*$", entry.text.strip())
    is_clean = not (find_errors(entry.output) or find_error_line(entry.output, mark))
    return bool(is_all_seen) and is_clean and not re.search(r"(?i)\bfail", entry.output)


def _may_mend(entry: Message, run: CommandRun) -> bool:
    is_done = run.outcome == PASSED or not (entry.failed or run.outcome == FAILED)
    return is_done and not run.kind and not _ROUTINE.match(run.step.program)


def is_rerun_of(run: CommandRun, before: CommandRun) -> bool:
    if run.name != before.name:
        return False
    if not run.kind:
        is_free = (
            run.name in ("git commit", "git push")
            or "--continue" in run.step.text
            or _GIVES_UP.search(run.step.text)
        )
        return bool(is_free) or run_targets(before) <= run_targets(run)
    own, earlier = run_targets(run), run_targets(before)
    is_wider = not own or (
        bool(earlier) and own >= earlier and not any(map(TEST_FILTER_OPTION.match, own - earlier))
    )
    return (
        is_wider
        or (own <= earlier and any(map(TEST_FILTER_OPTION.match, earlier - own)))
        or own == earlier
    )


def _is_changed(run: CommandRun, before: CommandRun) -> bool:
    def settings(one: CommandRun) -> set[str]:
        words = one.step.text.split()
        front = words[: max(0, len(words) - len(one.step.program.split()))]
        options = () if one.kind else (word for word in words if re.match(r"--?\w|\w[\w.]*=", word))
        return {*front, *options}

    has_moved = bool(run.folder) and run.folder != before.folder
    return has_moved or bool(settings(run) - settings(before) - {"-m", "-q", "-v", "-F"})


def _typed(run: CommandRun, before: CommandRun) -> str:
    has_moved = run.folder and run.folder != before.folder
    return f"{run.cd_command} && {run.step.text}" if has_moved else run.step.text
