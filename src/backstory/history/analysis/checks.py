"""Find the checks (tests, builds and linters) that a command ran, and how they ended.

Agents pipe most of these into `tail` or `grep`, which hides the exit code. Then the output decides.
Ending well is not yet passing: the output must also show that something was checked.
"""

import re
from functools import cache
from typing import NamedTuple

from backstory.agents.message import Message
from backstory.core.patterns import lazy_regex
from backstory.history.analysis.check_tools import (
    TEST,
    CheckTool,
    identify_tool,
)
from backstory.history.analysis.ran_tests import FAILURE_COUNT, has_passed_test, says_none_ran
from backstory.history.analysis.shell import (
    ShellStep,
    is_exit_code_visible,
    parse_shell_steps,
    split_words,
)

PASSED, FAILED, UNKNOWN = "passed", "failed", "unknown"
EMPTY = "empty"
"""It did not fail, and checked nothing: it found no test, skipped them all, or only echoes."""
UNPROVEN = "unproven"
"""It ended well, but its output does not show whether it checked anything."""
ENDED_WELL = (PASSED, UNPROVEN)


class CheckResult(NamedTuple):
    """One run of a test, build or lint tool, and how it ended."""

    tool: str
    """Such as `go test` or `npm run lint`."""
    command: str
    outcome: str
    kind: str


# Output which shows that a tool, whichever it is, did not get to run.
_CRASH_PATTERN = (
    r"(?:command )?not found$|^Traceback \(most|ModuleNotFoundError|No module named"
    r"|Cannot find module|Permission denied|[Mm]issing script|No rule to make target"
    r"|^error: Script not found"
)

# A quick filter, so that most commands need no parsing. Every choice starts with a plain
# character, which lets the search skip ahead.
_MAY_BE_CHECK = lazy_regex(
    r"test|lint|build|check|vet|spec|make|mypy|pyright|flake8|tox|nox|tsc|mocha|clippy|mvn|gradle"
    r"|jest|ninja|phpunit|verify|compile|javac|cc |\+\+|clang|webpack|ci\b(?<!\wci)|ava\b(?<!\wava)"
)
_NO_OUTPUT = lazy_regex(r"\s*+(?:\(Bash completed with no output\)|\(no output\)|\(empty\))?\s*")
_UNFINISHED = lazy_regex(
    r"(?i)\s*(?:the user doesn't want|command running in background|aborted|\[request interrupted"
    r"|permission to use|<tool_use_error>|exec command rejected)"
)
_SETUP_COMMAND = lazy_regex(r"(?:cd|export|source|echo|set|\.) |$")
# What turbo, pnpm, bun and mise put before each line of a package's or a task's output.
_TASK_PREFIX = lazy_regex(
    r"(?m)^(?:\[[a-z][\w:.-]*\]"
    r"|[\w@./-]+[ :](?:[\w-]+:)?(?:test|lint|build|(?:type)?check)[\w:-]*:) "
)
# A task runner prints a script before it runs it. Above that, npm prints the package's name.
_SHOWN_SCRIPT = lazy_regex(r"(?m)^(?:\$ |> (?!.*\n> ))(.+)")
_IDLE_COMMAND = lazy_regex(r"(?:echo|printf|true|:|exit|cd)(?: |$)|$")
_MANY_PACKAGES_OPTION = lazy_regex(r" (?:-ws|--workspaces|--filter|--no-bail)\b")
# Claude Code keeps only the start of a long output, and the archive only its two ends.
_CUT_OUTPUT = lazy_regex(
    r"<persisted-output>|\n\[…\]\n|(?:lines?|tokens|chars|characters) truncated"
)
_MAX_RECIPE_LINES = 40
_MAX_DROPPED_LINES = 2


def has_finished(message: Message) -> bool:
    """Return whether a command ran to its end, and was not refused, cut short or left running."""
    has_result = message.exit_code is not None or bool(message.output)
    return has_result and not _UNFINISHED.match(message.output)


def find_checks(message: Message) -> list[CheckResult]:
    """Return the checks that a command ran, less those that an earlier failure skipped."""
    may_be_check = message.role == "command" and _MAY_BE_CHECK.search(message.text)
    if not (may_be_check and has_finished(message)):
        return []
    steps = parse_shell_steps(message.text)
    found = (identify_tool(step.program, step.text) for step in steps)
    tools = {index: tool for index, tool in enumerate(found) if tool}
    outcomes = {
        index: _infer_outcome(message, steps, index, tool, is_only_check=len(tools) == 1)
        for index, (tool, _) in tools.items()
    }
    checks = []
    failed_index = None
    for index, (tool, name) in tools.items():
        if failed_index is not None and all(
            step.next_operator == "&&" for step in steps[failed_index:index]
        ):
            continue
        step = steps[index]
        outcome = outcomes[index]
        if outcome == UNKNOWN and not tool.success_pattern:
            # This tool passes silently. A later check's pass shows that no output was cut off.
            has_later_pass = any(outcomes[later] in ENDED_WELL for later in tools if later > index)
            if has_later_pass and not (
                step.is_redirected or _may_hide_failure(step, "", tool.kind)
            ):
                outcome = PASSED
        if outcome == FAILED and is_exit_code_visible(message.text, step):
            failed_index = index
        checks.append(CheckResult(name, step.text, outcome, tool.kind))
    return checks


def has_checked_nothing(message: Message, step: ShellStep) -> bool:
    """Return whether a step of a command is a check that found nothing to check."""
    return any(
        (check.command, check.outcome) == (step.text, EMPTY) for check in find_checks(message)
    )


def is_passing_test(message: Message) -> bool:
    """Return whether a command ran tests and all its checks passed, whatever errors it printed."""
    checks = [] if message.failed else find_checks(message)
    has_test = any(check.kind == TEST for check in checks)
    return has_test and all(check.outcome == PASSED for check in checks)


def infer_exit_code(message: Message, steps: list[ShellStep], index: int) -> int | None:
    """Return the exit code of one step of a command, or None if the message does not show it."""
    step = steps[index]
    if step.is_conditional or not is_exit_code_visible(message.text, step):
        return None
    if message.exit_code == 0 and all(later.next_operator in ("&&", "") for later in steps[index:]):
        return 0
    if index + 1 < len(steps):
        return _read_echoed_exit_code(step, steps[index + 1], message.output)
    prerequisites = (earlier for earlier in steps[:index] if earlier.next_operator == "&&")
    if message.failed and all(_SETUP_COMMAND.match(earlier.program) for earlier in prerequisites):
        return message.exit_code or 1
    return None


def _read_echoed_exit_code(step: ShellStep, next_step: ShellStep, output: str) -> int | None:
    """Return a step's exit code if the next step prints it, as `; echo $?` and `&& echo ok` do."""
    if not next_step.text.startswith("echo "):
        return None
    echoed = next_step.text.removeprefix("echo ").strip("\"'")
    pattern = re.escape(echoed).replace(r"\$\?", r"(\d+)")
    matches = re.findall(rf"(?m)^{pattern}$", output)
    if matches and step.next_operator == "&&":
        return 0
    return int(matches[0]) if len(matches) == 1 and pattern.count(r"(\d+)") == 1 else None


def _infer_outcome(
    message: Message, steps: list[ShellStep], index: int, tool: CheckTool, *, is_only_check: bool
) -> str:
    """Return a check's outcome, from how it ended and from what its output shows that it did."""
    step = steps[index]
    output = _TASK_PREFIX.sub("", message.output) if tool.is_script else message.output
    ending = _infer_ending(message, steps, index, tool, output)
    if ending == FAILED:
        return FAILED
    if tool.is_script and tool.runners and FAILURE_COUNT.search(output):
        return FAILED if is_only_check else UNKNOWN  # As when the script ends in `|| true`.
    work = _infer_work(tool, output, is_only_check=is_only_check)
    if work == EMPTY:
        # What was cut off may have been another package's tests.
        return UNKNOWN if tool.reports_in_parts and _is_output_cut(step, output) else EMPTY
    return work if ending == PASSED else UNKNOWN


def _infer_ending(
    message: Message, steps: list[ShellStep], index: int, tool: CheckTool, output: str
) -> str:
    """Return PASSED, FAILED or UNKNOWN for a check, by its exit code or else by the output."""
    step = steps[index]
    code = infer_exit_code(message, steps, index)
    if code is not None:
        return FAILED if code else PASSED
    if _matches(tool.final_success_pattern, output):
        return PASSED
    if _matches(tool.failure_pattern, output):
        return FAILED
    is_filtered = _may_hide_failure(step, output, tool.kind)
    is_cut = _is_output_cut(step, output)
    if _matches(tool.success_pattern, output) or (
        not is_cut and _matches(tool.uncut_success_pattern, output)
    ):
        # Codex hands over what a command has printed so far, and then gives no exit code.
        is_running = message.exit_code is None and message.tool == "exec_command"
        # These go on after a package has failed, and do not repeat that at the end.
        has_no_summary = _MANY_PACKAGES_OPTION.search(step.program) and tool.is_script
        is_partial = is_filtered or is_running or (has_no_summary and is_cut)
        return UNKNOWN if is_partial and tool.reports_in_parts else PASSED
    is_alone = all(other is step or _SETUP_COMMAND.match(other.program) for other in steps)
    if is_alone and _matches(_CRASH_PATTERN, output):
        return FAILED
    is_uncertain = is_filtered or message.failed or step.is_redirected or step.is_conditional
    is_silent = _NO_OUTPUT.fullmatch(output) is not None and not is_uncertain
    return PASSED if is_silent and not tool.success_pattern else UNKNOWN


def _infer_work(tool: CheckTool, output: str, *, is_only_check: bool) -> str:
    """Return PASSED if a tool that did not fail checked something, else EMPTY or UNPROVEN."""
    if not tool.is_script and _matches(tool.no_input_pattern, output):
        return EMPTY
    shown_scripts = _find_shown_scripts(output) if tool.is_script else []
    idle_scripts = list(filter(_does_nothing, shown_scripts))
    if is_only_check and idle_scripts and idle_scripts == shown_scripts:
        return EMPTY
    if any(has_passed_test(runner, output) for runner in tool.runners):
        return PASSED
    if any(says_none_ran(runner, output) for runner in tool.runners):
        return EMPTY
    if not tool.is_script:
        return UNPROVEN if tool.runners and tool.needs_test else PASSED
    # Of several scripts in one command, any may be the one that does nothing.
    is_in_doubt = bool(idle_scripts) and not is_only_check
    if not (tool.needs_test or is_in_doubt) and _shows_tool(tool, output, shown_scripts):
        return PASSED
    return EMPTY if _matches(tool.no_input_pattern, output) else UNPROVEN


def _find_shown_scripts(output: str) -> list[str]:
    """Return the scripts that a task runner printed, less those that only call other scripts."""
    scripts = []
    for script in _SHOWN_SCRIPT.findall(output):
        found = [identify_tool(step.program) for step in parse_shell_steps(script)]
        if not all(item and item[0].is_script for item in found):
            scripts.append(script)
    return scripts


def _does_nothing(script: str) -> bool:
    """Return whether a script, as a task runner prints it, only echoes and exits."""
    steps = parse_shell_steps(script)
    return all(_IDLE_COMMAND.match(step.program) and not step.is_piped for step in steps)


def _shows_tool(script: CheckTool, output: str, shown_scripts: list[str]) -> bool:
    """Return whether a script's output shows a program that it ran, or a tool's own success."""
    if script.is_program or not all(map(_does_nothing, shown_scripts)):
        return True
    if _matches(script.success_pattern, output):
        return True
    # `make` and `just` print each command bare.
    lines = output.splitlines()[:_MAX_RECIPE_LINES]
    steps = (step for line in lines for step in parse_shell_steps(line))
    found = filter(None, (identify_tool(step.program) for step in steps))
    return any(not tool.is_script for tool, _ in found)


def _is_output_cut(step: ShellStep, output: str) -> bool:
    """Return whether any of a step's output may be missing."""
    for command in step.pipe_commands:
        if limit := re.fullmatch(r"(?:head|tail)(?:(?: -n ?| -)(\d{1,9}))?", command):
            # Clients drop the blank lines at both ends.
            if len(output.splitlines()) >= int(limit[1] or 10) - _MAX_DROPPED_LINES:
                return True
        elif not re.match(r"(?:cat|tee)\b", command):
            return True
    return step.is_redirected or _CUT_OUTPUT.search(output) is not None


def _matches(pattern: str, output: str) -> bool:
    """Return whether an output has any of a pattern's choices. An empty pattern has none."""
    lines = f"\n{output}"
    return bool(pattern) and any(part.search(lines) for part in _compile_choices(pattern))


def _may_hide_failure(step: ShellStep, output: str, kind: str) -> bool:
    """Return whether a step's pipeline may have filtered a failure out of its output.

    `tail` keeps the verdict. `head` may not get to it, and `grep` may leave it out.
    """
    for command in step.pipe_commands:
        if head := re.match(r"head(?: -n)?(?: -?(\d{1,9}))?", command):
            if len(output.splitlines()) >= int(head[1] or 10):
                return True
        elif re.match(r"e?grep |rg ", command):
            if _may_drop_failure(command, kind):
                return True
        elif not re.match(r"(?:tail|cat|tee)\b", command):
            return True
    return False


def _may_drop_failure(grep: str, kind: str) -> bool:
    """Return whether a `grep` command may leave out the lines that report a failure."""
    if re.search(r" -\w*v", grep):
        return re.search(r"(?i)fail|error", grep) is not None
    # One of its choices must be the word alone, since `cart.*fail` shows only some failures.
    word = r"fail\w*" if kind == TEST else r"fail\w*|errors?(?: ts)?"
    choices = "|".join(text for text in split_words(grep)[1:] if not text.startswith("-"))
    letters = (" ".join(re.findall(r"(?<!\\)[a-z]+", text)) for text in choices.lower().split("|"))
    return not any(re.fullmatch(word, text) for text in letters)


@cache
def _compile_choices(pattern: str) -> list[re.Pattern[str]]:
    """Compile a pattern's choices for a text that starts with a newline, those with `^` apart.

    A search skips from one newline to the next, but would try each `^` at every character.
    """
    choices = [""]
    depth = 0
    for token in re.findall(r"\\.|\[(?:\\.|[^\]])+\]|.", pattern):
        depth += (token == "(") - (token == ")")
        if token == "|" and not depth:
            choices.append("")
        else:
            choices[-1] += token
    patterns = [choice for choice in dict.fromkeys(choices) if not choice.startswith("^")]
    if anchored := [choice[1:] for choice in dict.fromkeys(choices) if choice.startswith("^")]:
        patterns.insert(0, f"\n(?:{'|'.join(anchored)})")
    return [re.compile(text, re.M) for text in patterns]
