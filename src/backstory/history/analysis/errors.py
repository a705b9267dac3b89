"""Find the errors in a command's output, and what was done until the command worked.

An error is known by its signature: its line, in a form that other runs of the same error share.
"""

import re
from collections import Counter
from collections.abc import Iterator, Sequence
from itertools import pairwise
from typing import NamedTuple

from backstory.agents.message import Message
from backstory.core.patterns import lazy_regex
from backstory.history.analysis.checks import (
    EMPTY,
    ENDED_WELL,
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

_MAX_LINES = 400  # Read from each end of an output.
_MAX_LINE_CHARS = 400
_MAX_ERRORS_COMPARED = 3
_MAX_STEPS = 20  # How many edits, and how many commands, may lie between an error and its fix.
_MAX_SHORT_FIX_STEPS = 3
# How well a line identifies an error, the best first.
_RANK_EXPLICIT, _RANK_LOCATED, _RANK_WORDING = range(3)

_LOG_PREFIX = lazy_regex(
    r"^(?:\[[\w:.-]+\] +|\d{4}[-/]\d\d[-/]\d\d[ T][\d:.,]+Z? +|E {3,}|npm (?:ERR!|error) |[>●] )+"
)
_FILE_POSITION = lazy_regex(
    r"^(?:vet: )?(?:[A-Za-z]:)?[^\s:(]+\.\w{1,5}"
    r"(?::\d+(?::\d+)?|\(\d+,\d+\)|:\[\d+,\d+\]):? (?:- )?|^\d+:\d+ +(?=error )"
)
_EXCEPTION_TYPE = lazy_regex(
    r"(?:Caused by: |Exception in thread \S+ )?[\w.$]+(?:Error|Exception)\b.{0,30}?: "
)
_ERROR_LABEL = lazy_regex(
    r"(?i:(?:panic|fatal(?: error)?|(?:uncaught |unhandled )?error(?: ?\[\w+\])?) ?[:!]) "
    r"|[\w./ -]{1,40}: (?:(?:fatal |internal )?error|Error response from daemon): "
    r"|Error response from daemon: |! \[(?:remote )?rejected\]|Exception: "
    r"|.*: (?:command )?not found$"
)
# A test's name may well be worded like an error.
PASSING_TEST_LINE = lazy_regex(r"\(pass\)|[✓✔]|--- PASS\b|\bPASSED\b|\.\.\. ok$")
_LINT_CODE = lazy_regex(r"[A-Z]{1,4}\d{3,4} ")
_FAILURE_WORDING = lazy_regex(
    r"(?i)not found|no such file|permission denied|not permitted|refused|already (?:in use|exists)"
    r"|cannot |can't |could not |couldn't |unable to |failed to |timed out|not set\b|is required"
    r"|undefined|denied|missing|invalid|is locked|unknown (?:flag|command|option)"
    r"|not a git|(?-i:\bE(?!RROR)[A-Z]{4,}\b)"
)
# These say that something failed, and not what.
_GENERIC_FAILURE = lazy_regex(
    r"(?i)(?:error:? |fatal:? )*(?:(?:command|process|task|test|build|script|lint|exit)s? ?)*"
    r"(?:failed|exit(?:ed)?|status|code|with|\W|\d)*$|in \S+$|code \w+$|warning|note"
    r"|.*(?:could not compile|aborting due to|failed to push some refs|test failed, to rerun"
    r"|a complete log of this run|(?:setup|build) failed\]|ld returned \d|suite failed to run"
    r'|"[\w:.-]+" exited with code'
    r"|linker command failed|could not determine the dependencies|error while importing)"
)
_CODE_ERROR = lazy_regex(
    r"error(?:\[E\d+\]| TS\d+)|(?:Syntax|Indentation|Name|Type|Reference|Attribute|Assertion)Error"
)
_NOT_INSTALLED = lazy_regex(
    r"(?i)no such file or directory|cannot find (?:module|package|implementation)|TS7016|stubs not"
    r"|no required module|missing go\.sum|can't find crate|package \S+ does not exist"
)
_URL = lazy_regex(r"\b[a-z][a-z+]*://(?:[^\s/@'\"]*@)?")
_SEGMENT = r"[\w.@~+%-]+"
# The folders of a path. Those of a package, such as `@babel/core`, are part of its name.
_FOLDERS = lazy_regex(
    rf"(?<![\w@.])(?:[A-Za-z]:|~|\.\.?)?[/\\]+(?:{_SEGMENT}(?: [A-Z]{_SEGMENT})?[/\\]+)*"
    rf"|(?<![\w@./-])(?:[\w.-]+[/\\])+(?=[\w.-]+\.[A-Za-z]\w{{0,4}}\b(?![/\\]))"
)
_IDS = lazy_regex(
    r"(?i:\b0x[0-9a-f]+|\b[0-9a-f]{8}(?:-[0-9a-f]{4}){3}-\w{12}\b)"
    r"|\b(?=[a-z]*\d)[0-9a-f]{7,}\b|\btmp\w{6,}|\b(?=(?:[a-z_]*\d){3})(?=\w*\d[a-z]+\d)\w+"
)
_NUMBERS = lazy_regex(
    r"(?P<status>(?i:status|code|http(?:/[\d.]+)?|error)[: =]+[1-5]\d\d\b)"
    r"|(?<![A-Za-z\d])\d+(?:\.\d+)*(?:ms|[smh]\b)?|(?<=[a-z])\d{3,}"
)

_READ_ONLY_COMMAND = lazy_regex(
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
_TEST_FILTER = lazy_regex(r"-(?:run|skip|k|t|m|-grep|-testNamePattern|-ignore|-deselect)(?:=|$)")

_SETTINGS_FILE = lazy_regex(
    r"(?:^|[/\\])(?:\.env[\w.]*|\.\w+rc|requirements[\w-]*\.txt|go\.mod|Makefile|Dockerfile|pom\.xml"
    r"|[\w.-]+\.(?:toml|ya?ml|ini|cfg|conf|properties|gradle)|(?:package|tsconfig|\w*config|settings)\.json)$"
)
_PRIVATE_FILE = r"(?:^|[/\\])(?:\.env[\w.-]*|[\w.-]+\.env|[._](?:npm|net|pypi)rc)$"
# A line, with the setting's name as a group. Base64 ends in = too, but nothing follows that.
_SETTING_LINE = r"(?m)^(?=.*\S)( *(?:export )?(?:(?://|@)[\w./:-]+|[\w.-]+) *=(?= *[^=\s]))?.*"
# These are often run between an error and its fix, and fix nothing.
_ROUTINE = lazy_regex(r"git (?:add|commit|push)|gh |(?:python[\d.]*|node|perl|ruby)(?: -\w*)?$")
_MACHINE_ERROR = lazy_regex(r"operation not permitted|no such host|network is unreachable")
_GIVE_UP_OPTION = lazy_regex(r" --(?:abort|quit|skip|help|version|dry-run)\b")


class ErrorLine(NamedTuple):
    """A line of output that reports an error."""

    line: str
    signature: str
    is_code_error: bool
    """Whether it is a compiler's, a linter's or a test's, which only an edit can fix."""
    is_explicit: bool
    """Whether it is called an error, and not only worded like one."""
    is_distinctive: bool
    """Whether it has a type or a position, and so needs no other lines to tell it apart."""


class ErrorQuery(NamedTuple):
    """An error to look for in earlier sessions."""

    signature: str
    other_signatures: tuple[str, ...] = ()
    """The signatures that the same failure would have too."""


class CommandRun(NamedTuple):
    """One step of a shell command, and whether it passed or failed."""

    step: ShellStep
    name: str
    """The tool, or the program with its verb: `pytest`, `git commit`."""
    outcome: str
    kind: str
    """TEST, BUILD or LINT for a check, and otherwise empty."""
    cd_command: str
    """The last `cd` before it, as it was typed."""

    @property
    def folder(self) -> str:
        """The folder of the last `cd` before it, unquoted, or empty if there was none."""
        quoted = self.cd_command.removeprefix("cd ")
        return re.sub(r"""'([^']*)'|"([^"]*)"|\\( )""", r"\1\2\3", quoted)


class FixSteps(NamedTuple):
    """What was done between an error and the same command's success."""

    edits: list[Message]
    commands: list[str]
    """The commands that were run in between."""
    failed_command: str
    passing_command: str
    is_command_changed: bool
    """Whether the passing command had a variable, option or folder that the failed one lacked."""
    time: int
    has_shell_edits: bool
    """Whether a command changed the files, or went to another version of them."""

    @property
    def is_setup_only(self) -> bool:
        """Whether no files but settings were changed."""
        return not self.has_shell_edits and all(
            _SETTINGS_FILE.search(edit.text) for edit in self.edits
        )

    @property
    def is_short(self) -> bool:
        """Whether so little was done that all of it can be shown, and probably mattered."""
        return len(self.commands) + len(self.edits) <= _MAX_SHORT_FIX_STEPS


def error_signature(line: str) -> str:
    """Return an error line's lowercase words, without its position, folders, numbers and ids.

    Numbers and ids become "0". Names stay, since they tell errors apart.
    """
    text = _FILE_POSITION.sub("", _strip_log_prefix(line))
    text = _FOLDERS.sub(" ", _URL.sub(" ", text))
    text = _NUMBERS.sub(lambda match: match["status"] or "0", _IDS.sub("0", text))
    return " ".join(re.findall(r"\w+", text.lower()))


def list_indexed_words(signature: str) -> str:
    """Return the words of a signature that an index has: not the 0 for each number and id."""
    return " ".join(word for word in signature.split() if "0" not in word)


def find_errors(output: str) -> list[ErrorLine]:
    """Return the distinct errors in an output, the most telling first.

    Lines that are called errors come first, then compilers' and assertions' lines, then the rest.
    """
    lines = output.splitlines()
    lines = lines[:_MAX_LINES] + lines[_MAX_LINES:][-_MAX_LINES:]
    ranked = (_parse_error_line(line, next_line) for line, next_line in pairwise([*lines, ""]))
    by_signature: dict[str, ErrorLine] = {}
    for _, error in sorted(filter(None, ranked), key=lambda pair: pair[0]):
        by_signature.setdefault(error.signature, error)
    return list(by_signature.values())


def build_error_queries(text: str) -> list[ErrorQuery]:
    """Return the queries for the errors in a whole output, a single line, or a part of a line.

    Many lines are the same whatever went wrong, so such a line counts only with the others.
    """
    stripped = text.strip()
    if len(stripped.splitlines()) == 1:
        signature = error_signature(text)
        words = _signature_words(signature)
        is_long_name = len(words) == 1 and len(words[0]) > 7 and not stripped.islower()
        is_specific = not _GENERIC_FAILURE.match(stripped) and (len(words) >= 2 or is_long_name)
        return [ErrorQuery(signature)] if is_specific else []
    errors = find_errors(text)[:_MAX_ERRORS_COMPARED]
    if not errors or errors[0].is_distinctive:
        return [ErrorQuery(error.signature) for error in errors if error.is_distinctive]
    return [ErrorQuery(errors[0].signature, tuple(error.signature for error in errors[1:]))]


def find_error_line(output: str, signature: str) -> str:
    """Return the first line of an output whose signature contains this one, or else ""."""
    # Signatures are slow to compute, so only lines with the longest word get one.
    longest_word = max((word for word in signature.split() if "0" not in word), key=len, default="")
    for line in output.splitlines():
        if longest_word in line.lower() and f" {signature} " in f" {error_signature(line)} ":
            return line.strip()
    return ""


def is_read_only_step(step: ShellStep) -> bool:
    """Return whether a step only looks around, as `ls`, `grep` and `git status` do."""
    return _READ_ONLY_COMMAND.match(step.program) is not None


def find_runs(message: Message, *, include_read_only: bool = False) -> list[CommandRun]:
    """Return the steps that a finished command ran, each with its outcome."""
    if message.role != "command" or message.is_own_call or not has_finished(message):
        return []
    steps = parse_shell_steps(message.text)
    checks = {check.command: check for check in find_checks(message)}
    indexes = [
        index
        for index, step in enumerate(steps)
        if step.program and (include_read_only or not is_read_only_step(step))
    ]
    runs = []
    is_stopped = False
    for index in indexes:
        step = steps[index]
        cd_commands = [earlier.text for earlier in steps[:index] if earlier.text.startswith("cd ")]
        cd_command = cd_commands[-1] if cd_commands else ""
        if check := checks.get(step.text):
            run = CommandRun(step, check.tool, check.outcome, check.kind, cd_command)
        elif is_stopped:
            continue
        else:
            outcome = _infer_outcome(message, steps, index, is_only_run=len(indexes) == 1)
            run = CommandRun(step, _command_name(step), outcome, kind="", cd_command=cd_command)
        is_stopped |= run.outcome == FAILED and step.next_operator == "&&" and not step.is_piped
        runs.append(run)
    return runs


def has_failed(message: Message, runs: list[CommandRun]) -> bool:
    """Return whether a command failed in one of its runs, and not just in a `grep` or the like."""
    if any(run.outcome == FAILED for run in runs):
        return True
    return message.failed and any(run.outcome == UNKNOWN for run in runs)


def is_rerun_of(run: CommandRun, earlier: CommandRun) -> bool:
    """Return whether a run repeats an earlier one, on at least the same files or tests."""
    if run.name != earlier.name:
        return False
    targets = _find_targets(run)
    earlier_targets = _find_targets(earlier)
    if not run.kind:
        return (
            run.name in ("git commit", "git push")
            or "--continue" in run.step.text
            or _GIVE_UP_OPTION.search(run.step.text) is not None
            or targets >= earlier_targets
        )
    if not targets:  # A check without targets covers everything.
        return True
    if earlier_targets and targets >= earlier_targets:
        return not any(map(_TEST_FILTER.match, targets - earlier_targets))
    has_dropped_filter = any(map(_TEST_FILTER.match, earlier_targets - targets))
    return targets <= earlier_targets and has_dropped_filter


def mask_config_values(path: str, text: str) -> str:
    """Replace every value by "…" if the text is from a private file such as `.env`.

    Redaction misses a secret that has no telling name, and these files are full of those. Only
    names are kept, since an edit may hold a value alone, or one line of a long one.
    """
    return re.sub(_SETTING_LINE, r"\1…", text) if re.search(_PRIVATE_FILE, path) else text


def find_fix_steps(failure: Message, later: Sequence[Message], signature: str) -> FixSteps | None:
    """Return what was done in `later` until a failed command worked.

    Return None unless the error is seen to go away, after something that could have caused that.
    """
    runs = find_runs(failure)
    if not has_failed(failure, runs):
        return None
    failed_runs = [run for run in runs if run.outcome == FAILED]
    failed_runs = failed_runs or [run for run in runs if run.outcome not in ENDED_WELL]
    edits: list[Message] = []
    between: list[tuple[Message, CommandRun]] = []
    is_error_gone = False
    for message, runs in _take_edits_and_commands(later):
        if message.role == "edit":
            if not (is_error_gone or message.failed):
                edits.append(message)
        elif has_failed(message, runs) and find_error_line(message.output, signature):
            return None  # That failure is nearer to the fix, and is found by itself.
        for run in runs:
            failed_run = next((failed for failed in failed_runs if is_rerun_of(run, failed)), None)
            if not failed_run:
                if not is_error_gone and _may_be_fix(message, run):
                    between.append((message, run))
            elif _GIVE_UP_OPTION.search(run.step.text):
                return None
            elif run.outcome in ENDED_WELL or _has_passed_quietly(message, run, signature):
                is_changed = not is_error_gone and _is_command_changed(run, failed_run)
                fix = _build_fix(
                    edits, between, failed_run, run, time=message.time, is_changed=is_changed
                )
                return fix if _can_explain(fix, signature) else None
            elif run.outcome == FAILED and (edits or between):
                is_error_gone = True  # What follows is for another error.
    return None


def _strip_log_prefix(line: str) -> str:
    """Remove a leading timestamp or tag from a line, and cut it to the length limit."""
    return _LOG_PREFIX.sub("", line.strip())[:_MAX_LINE_CHARS]


def _parse_error_line(raw_line: str, next_line: str) -> tuple[int, ErrorLine] | None:
    """Return a line's rank (lower is more telling) and its error, or None if it names no error."""
    line = _strip_log_prefix(raw_line)
    position = _FILE_POSITION.match(line)
    text = line[position.end() :] if position else line
    is_lint = next_line.lstrip().startswith("--> ") and _LINT_CODE.match(line) is not None
    has_type = _EXCEPTION_TYPE.match(text) is not None
    has_failure_wording = _FAILURE_WORDING.search(text) is not None
    is_explicit = has_type or _ERROR_LABEL.match(text) is not None
    is_located = bool(position) or is_lint or raw_line.startswith("E  ")  # pytest prints the E.
    if is_explicit and not position:
        rank = _RANK_EXPLICIT
    elif is_located:
        rank = _RANK_LOCATED
    elif has_failure_wording:
        rank = _RANK_WORDING
    else:
        return None
    if _GENERIC_FAILURE.match(text) or PASSING_TEST_LINE.search(line):
        return None
    signature = error_signature(line)
    if len(_signature_words(signature)) < 2:
        return None
    # Compilers give a column as well as a line: `a.go:1:2:` or `a.ts(1,2)`.
    has_column = position is not None and (position[0].count(":") > 2 or "(" in position[0])
    # A test may fail for lack of a setting, and then its message says what is wrong.
    is_assertion = rank == _RANK_LOCATED and not has_failure_wording
    is_code_error = is_lint or has_column or is_assertion or bool(_CODE_ERROR.search(line))
    is_code_error = is_code_error and not _NOT_INSTALLED.search(text)
    is_distinctive = has_type or is_located or is_code_error
    return rank, ErrorLine(line, signature, is_code_error, is_explicit, is_distinctive)


def _signature_words(signature: str) -> list[str]:
    """Return a signature's words, without the placeholders for numbers and ids."""
    return [word for word in signature.split() if word != "0"]


def _command_name(step: ShellStep) -> str:
    """Return a step's program with its first plain argument, such as `git commit`."""
    program, *arguments = re.sub(r" -[Cc] \S+", "", step.program).split() or [""]
    verb = next((argument for argument in arguments if not argument.startswith("-")), "")
    return f"{program} {verb}" if re.fullmatch(r"[\w./:-]{1,40}", verb) else program


def _find_targets(run: CommandRun) -> set[str]:
    """Return a run's plain arguments and test filters, less those that mean "everything"."""
    words = run.step.program.removeprefix(run.name).split()
    targets = [word for word in words if not word.startswith("-") or _TEST_FILTER.match(word)]
    return {target.rstrip("/") for target in targets} - {"./...", ".", "tests", "test"}


def _infer_outcome(
    message: Message, steps: list[ShellStep], index: int, *, is_only_run: bool
) -> str:
    """Return PASSED, FAILED or UNKNOWN for a step that is no check, by exit code or by output."""
    code = infer_exit_code(message, steps, index)
    if code is not None:
        return FAILED if code else PASSED
    step = steps[index]
    # A read-only step beside it may have printed anything, such as a log that is full of errors.
    is_alone = is_only_run and all(
        other is step or re.match(r"(?:cd|echo|set) ", other.text) for other in steps
    )
    if is_alone and not step.is_conditional:
        errors = find_errors(message.output)
        if errors and (errors[0].is_explicit or "npm error" in message.output):
            return FAILED
    return UNKNOWN


def _take_edits_and_commands(
    messages: Sequence[Message],
) -> Iterator[tuple[Message, list[CommandRun]]]:
    """Yield the edits, and the commands with their runs, until there are too many of either."""
    counts: Counter[str] = Counter()
    for message in messages:
        runs = find_runs(message)
        if runs or message.role == "edit":
            counts[message.role] += 1
            if counts[message.role] > _MAX_STEPS:
                return
            yield message, runs


def _may_be_fix(message: Message, run: CommandRun) -> bool:
    """Return whether a run could be a fix: it worked, and is not a check or a routine step."""
    has_worked = run.outcome == PASSED or not (message.failed or run.outcome == FAILED)
    return has_worked and not run.kind and not _ROUTINE.match(run.step.program)


def _has_passed_quietly(message: Message, run: CommandRun, signature: str) -> bool:
    """Return whether a run passed, going by the lack of errors in what `tail` or the like shows."""
    if run.outcome in (FAILED, EMPTY) or message.failed or run.step.is_redirected:
        return False
    shows_stderr = re.search(r"2>&1 *\| *(?:tail|tee|cat)\b[^|;&]*$", message.text.strip())
    output = message.output
    return bool(shows_stderr) and not (
        find_errors(output)
        or find_error_line(output, signature)
        or re.search(r"(?i)\bfail", output)
    )


def _is_command_changed(run: CommandRun, earlier: CommandRun) -> bool:
    """Return whether a rerun has another folder, or a new variable, wrapper or option."""
    added = _find_modifiers(run) - _find_modifiers(earlier) - {"-m", "-q", "-v", "-F"}
    return _has_changed_folder(run, earlier) or bool(added)


def _has_changed_folder(run: CommandRun, earlier: CommandRun) -> bool:
    """Return whether a command ran in a known folder that differs from the earlier run's."""
    return bool(run.folder) and run.folder != earlier.folder


def _find_modifiers(run: CommandRun) -> set[str]:
    """Return the words before a run's program and, unless it is a check, its options."""
    words = run.step.text.split()
    modifiers = set(words[: max(0, len(words) - len(run.step.program.split()))])
    if not run.kind:
        modifiers |= {word for word in words if re.match(r"--?\w|\w[\w.]*=", word)}
    return modifiers


def _build_fix(
    edits: list[Message],
    between: list[tuple[Message, CommandRun]],
    failed_run: CommandRun,
    passing_run: CommandRun,
    *,
    time: int,
    is_changed: bool,
) -> FixSteps:
    """Assemble a fix from the edits and runs between two runs. With edits, omit formatters."""
    commands = [
        run.step.text
        for _, run in between
        if not (edits and FORMATTER_COMMAND.match(run.step.program))
    ]
    steps = (step for message, _ in between for step in parse_shell_steps(message.text))
    has_shell_edits = not failed_run.name.startswith("git ") and any(
        is_editing_step(step) for step in steps if not _SETTINGS_FILE.search(step.output_file)
    )
    passing_command = passing_run.step.text
    if _has_changed_folder(passing_run, failed_run):
        passing_command = f"{passing_run.cd_command} && {passing_command}"
    return FixSteps(
        edits=edits,
        commands=list(dict.fromkeys(commands)),
        failed_command=failed_run.step.text,
        passing_command=passing_command,
        is_command_changed=is_changed,
        time=time,
        has_shell_edits=has_shell_edits,
    )


def _can_explain(fix: FixSteps, signature: str) -> bool:
    """Return whether the fix holds anything that could have made this error go away."""
    if fix.commands or fix.is_command_changed:
        return True
    # No edit of code lifts a sandbox or brings a network back.
    return bool(fix.edits) and (fix.is_setup_only or not _MACHINE_ERROR.search(signature))
