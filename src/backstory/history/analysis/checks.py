"""Find the checks (tests, builds and linters) that a command ran, and how they ended.

Agents pipe most of these into `tail` or `grep`, which hides the exit code. Then the output decides.
"""

import re
from functools import cache
from typing import NamedTuple

from backstory.agents.message import Message
from backstory.core.patterns import lazy_regex
from backstory.history.analysis.shell import ShellStep, is_exit_code_visible, parse_shell_steps

TEST, BUILD, LINT = "test", "build", "lint"
PASSED, FAILED, UNKNOWN = "passed", "failed", "unknown"


class CheckTool(NamedTuple):
    """Regular expressions that recognise a tool's command, and its failure or success."""

    kind: str
    command_pattern: str
    failure_pattern: str
    success_pattern: str = ""
    """Empty for a tool that prints nothing when all is well."""
    final_success_pattern: str = ""
    """A closing message of success, which counts even after lines that look like failure."""
    reports_per_package: bool = False
    """Whether it reports success for each package, and not for the whole run."""


class CheckResult(NamedTuple):
    """One run of a test, build or lint tool, and how it ended."""

    tool: str
    """Such as `go test` or `npm run lint`."""
    command: str
    outcome: str
    kind: str


_N = r"[1-9]\d*"  # A count other than zero.
_GO_POSITION = r"^(?:vet: )?\S+\.go:\d+:\d+: "
_GO_SETUP_ERROR = r"^go: (?!downloading|finding|added|upgraded|extracting)|^pattern \S+: "
_RUST_ERROR = r"^error(?:\[E\d+\])?: (?!failed to push)"
_C_ERROR = r"^\S+:\d+:(?:\d+:)? (?:fatal )?error\b|undefined reference to|^ninja: build stopped"
_TYPESCRIPT_ERROR = r"\berror TS\d+"
_JS_FAILS = (
    rf"^\s*FAIL |^\s*(?:Tests?|Test (?:Suites|Files)):? +{_N} failed|^\s*{_N} fail(?:ing|ed)$"
    rf"|^not ok \d|^[#ℹ] fail {_N}|^\s*{_N} (?:fail|errors?)$"
)
_JS_PASSES = rf"^\s*Tests?:? +(?:\d+ skipped, )?{_N} passed|^\s*{_N} pass(?:ing|ed)?\b|^[#ℹ] fail 0"

# The usual test, build and lint tools: how each is run, and what it prints when it ends.
_CHECK_TOOLS = (
    CheckTool(
        TEST,
        r"pytest|py\.test",
        rf"^(?:FAILED|ERROR) \S+\.py|^[= ]*(?:\d+ \w+, )*{_N} (?:failed|errors?)\b|^ERROR: "
        r"|^E {3}\w|no tests ran",
        rf"^[= ]*{_N} passed\b",
    ),
    CheckTool(
        TEST,
        r"unittest|(?:python[\d.]* )?manage\.py test",
        r"^FAILED \(|^(?:FAIL|ERROR): ",
        r"^OK\b",
    ),
    CheckTool(
        TEST,
        r"tox|nox",
        r": FAIL code|evaluation failed|Session \S+ failed",
        r"congratulations|was successful",
    ),
    CheckTool(
        LINT, r"mypy", r"^Found \d+ errors? in|^\S+\.pyi?:\d+: error", r"^Success: no issues"
    ),
    CheckTool(LINT, r"pyright|basedpyright", rf"^{_N} errors?,", r"^0 errors,"),
    CheckTool(
        LINT,
        r"ruff check",
        r"^Found \d+ errors?(?:\.| \(\d+ fixed, [1-9])",
        r"^All checks passed|0 remaining\)",
    ),
    CheckTool(
        LINT,
        r"(?:ruff format|black)(?: \S+)* --check",
        r"[Ww]ould (?:be )?reformat",
        r"already formatted|left unchanged",
    ),
    CheckTool(LINT, r"flake8|pylint", r"^\S+\.py:\d+:\d+: [A-Z]+\d+"),
    CheckTool(
        TEST,
        r"jest|vitest|mocha|ava|node --test|(?:playwright|deno|bun) test",
        _JS_FAILS,
        _JS_PASSES,
    ),
    CheckTool(BUILD, r"tsc|vue-tsc", _TYPESCRIPT_ERROR),
    CheckTool(
        LINT, r"eslint|biome (?:check|lint)", rf"\({_N} errors?,|^Oops! |^\s+\d+:\d+ +error "
    ),
    CheckTool(
        BUILD,
        r"(?:vite|next) build|webpack",
        r"Failed to compile|error during build|^ERROR in ",
        r"built in \d|[Cc]ompiled successfully",
    ),
    CheckTool(
        TEST,
        r"go test",
        rf"^(?:\[\S+\] )?\s*(?:--- )?FAIL\b|^panic: |{_GO_SETUP_ERROR}",
        r"^(?:\[\S+\] )?(?:ok\s+\S+\s+[\d(]|PASS$|--- PASS)",
        reports_per_package=True,
    ),
    CheckTool(BUILD, r"go build", rf"^\S+(?<!_test)\.go:\d+:\d+: .*(?<!\))$|{_GO_SETUP_ERROR}"),
    CheckTool(LINT, r"go vet|staticcheck", f"{_GO_POSITION}|{_GO_SETUP_ERROR}"),
    CheckTool(
        LINT,
        r"golangci-lint run",
        rf"{_N} issues?:|\.go:\d+:\d+: .*\(\w+\)$|^level=error",
        r"\b0 issues",
    ),
    CheckTool(
        TEST,
        r"cargo (?:test|nextest)",
        rf"^test result: FAILED|^test \S+ \.\.\. FAILED|{_RUST_ERROR}",
        r"^test result: ok|tests run: \d+ passed",
        reports_per_package=True,
    ),
    CheckTool(BUILD, r"cargo (?:build|check)", _RUST_ERROR, r"^\s*Finished "),
    CheckTool(
        LINT,
        r"cargo (?:clippy|fmt(?: \S+)* --check)",
        rf"{_RUST_ERROR}|^Diff in ",
        r"^\s*Finished ",
    ),
    CheckTool(
        TEST,
        r"mvnw?(?: \S+)*? (?:test|verify|package|install|compile)",
        r"BUILD FAILURE|^\[ERROR\] ",
        "BUILD SUCCESS",
        final_success_pattern="BUILD SUCCESS",
    ),
    CheckTool(
        TEST,
        r"gradlew?(?: \S+)*? [\w:]*(?:[tT]est|build|check|assemble)\w*",
        r"BUILD FAILED|^FAILURE: ",
        "BUILD SUCCESSFUL",
        final_success_pattern="BUILD SUCCESSFUL",
    ),
    CheckTool(BUILD, r"javac", r"\.java:\d+: error"),
    CheckTool(BUILD, r"gcc|g\+\+|cc|clang(?:\+\+)?", _C_ERROR),
    CheckTool(
        BUILD,
        r"ninja|cmake --build",
        rf"{_C_ERROR}|^g?make\S*: \*\*\*",
        r"\[100%\] Built target|no work to do",
    ),
    CheckTool(TEST, r"ctest", rf"{_N} tests failed", r"100% tests passed"),
    CheckTool(LINT, r"shellcheck", r"\bSC\d{4}\b"),
    CheckTool(
        TEST,
        r"rspec|phpunit|(?:dotnet|swift|mix|bazel) test",
        rf"\b{_N} failures?\b|^FAILURES!|^Failed!",
        r"\b0 failures|^OK \(|^Passed!",
    ),
)

_TASK_NAME = (
    r"(?:[\w:-]*[:_-])?(?:tests?|spec|(?:type)?check|lint|build|verify|compile|ci)(?:[:_-][\w:-]*)?"
)
_SCRIPT_NAME = r"(?:run[_-])?(?:test|check|lint)[\w-]*\.(?:py|sh|m?js)"
# A task runner or a script may run any of the tools above.
_TASK_RUNNER = CheckTool(
    TEST,
    rf"(?!npm ci)(?:npm|pnpm|yarn|bun|make|just|mise|task|rake)"
    rf"(?: (?:run|clean|-j ?\d*|--?[\w=.-]+(?: [\w./@-]+)??))*"
    rf" {_TASK_NAME}|make(?: -j ?\d*)?$"
    rf"|(?:(?:python[\d.]*|node|bash|sh)(?: -\w+)* (?:\S*/)?)?{_SCRIPT_NAME}",
    "|".join(tool.failure_pattern for tool in _CHECK_TOOLS)
    + r"|^npm (?:ERR!|error)|ELIFECYCLE|ERROR task failed",
    "|".join(
        tool.success_pattern for tool in _CHECK_TOOLS if tool.success_pattern and tool.kind != BUILD
    )
    + r"|built in \d",
    reports_per_package=True,
)
_ALL_TOOLS = (*_CHECK_TOOLS, _TASK_RUNNER)
# Each tool has one group, so the group that matches tells the tool.
_ANY_TOOL = "(?:" + "|".join(f"({tool.command_pattern})" for tool in _ALL_TOOLS) + ")(?= |$)"
# Output which shows that a tool, whichever it is, did not get to run.
_CRASH_PATTERN = (
    r"(?:command )?not found$|^Traceback \(most|ModuleNotFoundError|No module named"
    r"|Cannot find module|Permission denied|[Mm]issing script|No rule to make target"
)

# A quick filter, so that most commands need no parsing. Every choice starts with a plain
# character, which lets the search skip ahead.
_MAY_BE_CHECK = lazy_regex(
    r"test|lint|build|check|vet|spec|make|mypy|pyright|flake8|tox|nox|tsc|mocha|clippy|mvn|gradle"
    r"|jest|ninja|phpunit|verify|compile|javac|cc |\+\+|clang|webpack|ci\b(?<!\wci)|ava\b(?<!\wava)"
)
_INFO_ONLY_OPTION = lazy_regex(
    r" (?:--version|--help|-h|--collect-only|--co|-list|--dry-run)\b|^make .*-n\b"
)
_NO_OUTPUT = lazy_regex(r"\s*+(?:\(Bash completed with no output\)|\(no output\)|\(empty\))?\s*")
_NO_TESTS_LINE = lazy_regex(
    r"(?m)^(?:ok |\?).*\[no test(?:s to run| files)\]$|^PASS$(?=\nok .*to run)"
)
_UNFINISHED = lazy_regex(
    r"(?i)\s*(?:the user doesn't want|command running in background|aborted|\[request interrupted"
    r"|permission to use|<tool_use_error>|exec command rejected)"
)
_SETUP_COMMAND = lazy_regex(r"(?:cd|export|source|echo|set|\.) |$")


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
    tools = {index: tool for index, tool in enumerate(map(_identify_tool, steps)) if tool}
    outcomes = {i: _infer_outcome(message, steps, i, tool) for i, (tool, _) in tools.items()}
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
            has_later_pass = any(outcomes[later] == PASSED for later in tools if later > index)
            if has_later_pass and not (step.is_redirected or _may_hide_failure(step, output="")):
                outcome = PASSED
        if outcome == FAILED and is_exit_code_visible(message.text, step):
            failed_index = index
        checks.append(CheckResult(name, step.text, outcome, tool.kind))
    return checks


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


def _identify_tool(step: ShellStep) -> tuple[CheckTool, str] | None:
    """Return the check tool that a step runs and the words that name it, or None."""
    if _INFO_ONLY_OPTION.search(step.program):
        return None
    if match := re.match(_ANY_TOOL, step.program, re.M):
        return _ALL_TOOLS[(match.lastindex or 1) - 1], match[0]
    # A script needs its folder, since `test` alone is the shell's own command.
    script = re.match(r"\S*/(?:test|check|lint|build)(?= |$)", step.text)
    return (_TASK_RUNNER, script[0]) if script else None


def _infer_outcome(message: Message, steps: list[ShellStep], index: int, tool: CheckTool) -> str:
    """Return PASSED, FAILED or UNKNOWN for a check, by its exit code or else by the output."""
    step = steps[index]
    output = message.output
    if "[no test" in output:
        output = _NO_TESTS_LINE.sub("", output)
    lines = f"\n{output}"

    def output_matches(pattern: str) -> bool:
        return any(part.search(lines) for part in _compile_choices(pattern))

    code = infer_exit_code(message, steps, index)
    if code:
        return FAILED
    if code == 0:
        if "[no tests to run]" in message.output and not output_matches(tool.success_pattern):
            return UNKNOWN
        return PASSED
    is_filtered = _may_hide_failure(step, output)
    if tool.final_success_pattern and output_matches(tool.final_success_pattern):
        return PASSED
    if output_matches(tool.failure_pattern):
        return FAILED
    if tool.success_pattern and output_matches(tool.success_pattern):
        return UNKNOWN if is_filtered and tool.reports_per_package else PASSED
    is_alone = all(other is step or _SETUP_COMMAND.match(other.program) for other in steps)
    if is_alone and output_matches(_CRASH_PATTERN):
        return FAILED
    is_uncertain = is_filtered or message.failed or step.is_redirected or step.is_conditional
    is_silent = _NO_OUTPUT.fullmatch(output) is not None and not is_uncertain
    return PASSED if is_silent and not tool.success_pattern else UNKNOWN


def _may_hide_failure(step: ShellStep, output: str) -> bool:
    """Return whether a step's pipeline may have filtered a failure out of its output.

    `tail` keeps the verdict. `head` may not get to it, and `grep` may leave it out.
    """
    for command in step.pipe_commands:
        if head := re.match(r"head(?: -n)?(?: -?(\d{1,9}))?", command):
            if len(output.splitlines()) >= int(head[1] or 10):
                return True
        elif re.match(r"e?grep |rg ", command):
            is_inverted = re.search(r" -\w*v", command) is not None
            names_failure = re.search(r"(?i)fail|error", command) is not None
            if is_inverted == names_failure:
                return True
        elif not re.match(r"(?:tail|cat|tee)\b", command):
            return True
    return False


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
