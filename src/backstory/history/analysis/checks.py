"""Which tests, builds and linters a command ran, and how they ended.

Agents pipe most of these into `tail` or `grep`, which hides the exit code. Then the output decides.
"""

import re
from functools import cache
from typing import NamedTuple

from backstory.agents.message import Message
from backstory.history.analysis.shell import ShellStep, is_exit_code_visible, parse_shell_steps

# The usual test, build and lint tools: how each is run, and what it prints when it ends.


TEST, BUILD, LINT = "test", "build", "lint"


class CheckTool(NamedTuple):
    kind: str
    command_pattern: str
    failure_pattern: str
    success_pattern: str = ""
    """Empty for one that prints nothing when all is well."""
    final_success_pattern: str = ""
    """A last word of success, which counts even after lines that look like failure."""
    reports_per_package: bool = False
    """Whether it has a word of success for each package, and none for the whole."""


_N = r"[1-9]\d*"
_GO_PLACE = r"^(?:vet: )?\S+\.go:\d+:\d+: "
_GO_SETUP = r"^go: (?!downloading|finding|added|upgraded|extracting)|^pattern \S+: "
_RUST = r"^error(?:\[E\d+\])?: (?!failed to push)"
_C = r"^\S+:\d+:(?:\d+:)? (?:fatal )?error\b|undefined reference to|^ninja: build stopped"
_TYPESCRIPT = r"\berror TS\d+"
_JS_FAILS = (
    rf"^\s*FAIL |^\s*(?:Tests?|Test (?:Suites|Files)):? +{_N} failed|^\s*{_N} fail(?:ing|ed)$"
)
_JS_FAILS += rf"|^not ok \d|^[#ℹ] fail {_N}|^\s*{_N} fail$"
_JS_PASSES = rf"^\s*Tests?:? +(?:\d+ skipped, )?{_N} passed|^\s*{_N} pass(?:ing|ed)?\b|^[#ℹ] fail 0"

CHECK_TOOLS = (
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
    CheckTool(BUILD, r"tsc|vue-tsc", _TYPESCRIPT),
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
        rf"^(?:\[\S+\] )?\s*(?:--- )?FAIL\b|^panic: |{_GO_SETUP}",
        r"^(?:\[\S+\] )?(?:ok\s+\S+\s+[\d(]|PASS$|--- PASS)",
        reports_per_package=True,
    ),
    CheckTool(BUILD, r"go build", rf"^\S+(?<!_test)\.go:\d+:\d+: .*(?<!\))$|{_GO_SETUP}"),
    CheckTool(LINT, r"go vet|staticcheck", f"{_GO_PLACE}|{_GO_SETUP}"),
    CheckTool(
        LINT,
        r"golangci-lint run",
        rf"{_N} issues?:|\.go:\d+:\d+: .*\(\w+\)$|^level=error",
        r"\b0 issues",
    ),
    CheckTool(
        TEST,
        r"cargo (?:test|nextest)",
        rf"^test result: FAILED|^test \S+ \.\.\. FAILED|{_RUST}",
        r"^test result: ok|tests run: \d+ passed",
        reports_per_package=True,
    ),
    CheckTool(BUILD, r"cargo (?:build|check)", _RUST, r"^\s*Finished "),
    CheckTool(
        LINT, r"cargo (?:clippy|fmt(?: \S+)* --check)", rf"{_RUST}|^Diff in ", r"^\s*Finished "
    ),
    CheckTool(
        TEST,
        r"mvnw?(?: \S+)*? (?:test|verify|package|install|compile)",
        r"BUILD FAILURE|^\[ERROR\] ",
        "BUILD SUCCESS",
        "BUILD SUCCESS",
    ),
    CheckTool(
        TEST,
        r"gradlew?(?: \S+)*? [\w:]*(?:[tT]est|build|check|assemble)\w*",
        r"BUILD FAILED|^FAILURE: ",
        "BUILD SUCCESSFUL",
        "BUILD SUCCESSFUL",
    ),
    CheckTool(BUILD, r"javac", r"\.java:\d+: error"),
    CheckTool(BUILD, r"gcc|g\+\+|cc|clang(?:\+\+)?", _C),
    CheckTool(
        BUILD,
        r"ninja|cmake --build",
        rf"{_C}|^g?make\S*: \*\*\*",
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

_GOAL = (
    r"(?:[\w:-]*[:_-])?(?:tests?|spec|(?:type)?check|lint|build|verify|compile|ci)(?:[:_-][\w:-]*)?"
)
_SCRIPT = r"(?:run[_-])?(?:test|check|lint)[\w-]*\.(?:py|sh|m?js)"
# These run any of the others.
TASK_RUNNER = CheckTool(
    TEST,
    rf"(?!npm ci)(?:npm|pnpm|yarn|bun|make|just|mise|task|rake)"
    rf"(?: (?:run|clean|-j ?\d*|--?[\w=.-]+(?: [\w./@-]+)??))*"
    rf" {_GOAL}|make(?: -j ?\d*)?$|(?:(?:python[\d.]*|node|bash|sh)(?: -\w+)* (?:\S*/)?)?{_SCRIPT}",
    "|".join(
        [
            *(one.failure_pattern for one in CHECK_TOOLS),
            r"^npm (?:ERR!|error)|ELIFECYCLE|ERROR task failed",
        ]
    ),
    "|".join(
        one.success_pattern for one in CHECK_TOOLS if one.success_pattern and one.kind != BUILD
    )
    + r"|built in \d",
    reports_per_package=True,
)
# Whatever the tool, it did not get to run.
CRASH_PATTERN = (
    r"(?:command )?not found$|^Traceback \(most|ModuleNotFoundError|No module named"
    r"|Cannot find module|Permission denied|[Mm]issing script|No rule to make target"
)


@cache
def compile_multiline(pattern: str) -> re.Pattern[str]:
    return re.compile(pattern, re.M)


def find_check_tool(program: str) -> tuple[CheckTool, str] | None:
    """Also the words that name it."""
    if not (found := compile_multiline(_ANY).match(program)):
        return None
    return (*CHECK_TOOLS, TASK_RUNNER)[(found.lastindex or 1) - 1], found[0]


_ANY = f"(?:{'|'.join(f'({one.command_pattern})' for one in (*CHECK_TOOLS, TASK_RUNNER))})(?= |$)"


PASSED, FAILED, UNKNOWN = "passed", "failed", "unknown"

_WORTH_READING = re.compile(
    r"test|lint|build|check|vet|spec|make|mypy|pyright|flake8|[tn]ox|tsc|mocha|clippy|mvn|gradle"
    r"|jest|ninja|phpunit|verify|compile|javac|cc |\+\+|clang|webpack|\bci\b|\bava\b"
)
_ONLY_ASKS = re.compile(
    r" (?:--version|--help|-h|--collect-only|--co|-list|--dry-run)\b|^make .*-n\b"
)
_NO_OUTPUT = re.compile(r"\s*+(?:\(Bash completed with no output\)|\(no output\)|\(empty\))?\s*")
_RAN_NOTHING = re.compile(
    r"(?m)^(?:ok |\?).*\[no test(?:s to run| files)\]$|^PASS$(?=\nok .*to run)"
)
_UNFINISHED = re.compile(
    r"(?i)\s*(?:the user doesn't want|command running in background|aborted|\[request interrupted"
    r"|permission to use|<tool_use_error>|exec command rejected)"
)
_HARMLESS = re.compile(r"(?:cd|export|source|echo|set|\.) |$")


class CheckResult(NamedTuple):
    tool: str
    """Such as `go test` or `npm run lint`."""
    command: str
    outcome: str
    kind: str


def has_finished(entry: Message) -> bool:
    """Not if it was refused, cut short, or left running."""
    has_result = entry.exit_code is not None or bool(entry.output)
    return has_result and not _UNFINISHED.match(entry.output)


def find_checks(entry: Message) -> list[CheckResult]:
    """Less those that an earlier failure kept from running."""
    if entry.role != "command" or not _WORTH_READING.search(entry.text) or not has_finished(entry):
        return []
    ran = parse_shell_steps(entry.text)
    tools = {at: named for at, step in enumerate(ran) if (named := _tool(step))}
    outcomes = {at: _outcome(entry, ran, at, tool) for at, (tool, _) in tools.items()}
    found, stopped_at = [], -1
    for at, (tool, name) in tools.items():
        if stopped_at >= 0 and all(one.next_operator == "&&" for one in ran[stopped_at:at]):
            continue
        outcome = outcomes[at]
        if outcome == UNKNOWN and not (
            tool.success_pattern or ran[at].is_redirected or _may_hide_failure(ran[at], "")
        ):
            # Its silence is lost among the words of a later check, which shows that all was heard.
            outcome = PASSED if PASSED in (outcomes[one] for one in tools if one > at) else UNKNOWN
        if outcome == FAILED and is_exit_code_visible(entry.text, ran[at]):
            stopped_at = at
        found.append(CheckResult(name, ran[at].text, outcome, tool.kind))
    return found


def _tool(step: ShellStep) -> tuple[CheckTool, str] | None:
    if _ONLY_ASKS.search(step.program):
        return None
    script = re.match(
        r"\S*/(?:test|check|lint|build)(?= |$)", step.text
    )  # Alone, it is the shell's.
    return find_check_tool(step.program) or (script and (TASK_RUNNER, script[0]))


def _outcome(entry: Message, ran: list[ShellStep], at: int, tool: CheckTool) -> str:
    output = _RAN_NOTHING.sub("", entry.output) if "[no test" in entry.output else entry.output
    is_void = "[no tests to run]" in entry.output and not compile_multiline(
        tool.success_pattern
    ).search(output)
    if (code := infer_exit_code(entry, ran, at)) is not None:
        return FAILED if code else UNKNOWN if is_void else PASSED
    is_sifted = _may_hide_failure(ran[at], output)
    if tool.final_success_pattern and compile_multiline(tool.final_success_pattern).search(output):
        return PASSED
    if compile_multiline(tool.failure_pattern).search(output):
        return FAILED
    if tool.success_pattern and compile_multiline(tool.success_pattern).search(output):
        return UNKNOWN if is_sifted and tool.reports_per_package else PASSED
    others = [one for one in ran if one is not ran[at] and not _HARMLESS.match(one.program)]
    if not others and compile_multiline(CRASH_PATTERN).search(output):
        return FAILED
    is_muffled = is_sifted or entry.failed or ran[at].is_redirected or ran[at].is_conditional
    is_silent = _NO_OUTPUT.fullmatch(output) is not None and not is_muffled
    return PASSED if is_silent and not tool.success_pattern else UNKNOWN


def _may_hide_failure(step: ShellStep, output: str) -> bool:
    """`tail` keeps the verdict. `head` may not get to it, and `grep` may leave it out."""
    for one in step.pipe_commands:
        if head := re.match(r"head(?: -n)?(?: -?(\d{1,9}))?", one):
            if len(output.splitlines()) >= int(head[1] or 10):
                return True
        elif re.match(r"e?grep |rg ", one):
            is_inverted = re.search(r" -\w*v", one) is not None
            if is_inverted == bool(re.search(r"(?i)fail|error", one)):
                return True
        elif not re.match(r"(?:tail|cat|tee)\b", one):
            return True
    return False


def infer_exit_code(entry: Message, ran: list[ShellStep], at: int) -> int | None:
    """One step's own exit code, where the record shows it."""
    step, rest = ran[at], ran[at + 1 :]
    if step.is_conditional or not is_exit_code_visible(entry.text, step):
        return None
    if entry.exit_code == 0 and all(one.next_operator in ("&&", "") for one in ran[at:]):
        return 0
    if not rest:
        earlier = (one for one in ran[:at] if one.next_operator == "&&")
        is_alone = all(_HARMLESS.match(one.program) for one in earlier)
        return (entry.exit_code or 1) if entry.failed and is_alone else None
    if not rest[0].text.startswith("echo "):
        return None
    said = re.escape(rest[0].text[5:].strip("\"'")).replace(r"\$\?", r"(\d+)")
    if found := re.findall(
        rf"(?m)^{said}$", entry.output
    ):  # As in `; echo exit=$?` or `&& echo ok`.
        if step.next_operator == "&&":
            return 0
        return int(found[0]) if len(found) == 1 and said.count(r"(\d+)") == 1 else None
    return None
