"""The usual test, build and lint tools: how each is run, and what it prints when it ends."""

import re
from functools import cache
from typing import NamedTuple

from backstory.core.patterns import lazy_regex
from backstory.history.analysis import ran_tests
from backstory.history.analysis.ran_tests import Runner

TEST, BUILD, LINT = "test", "build", "lint"


class CheckTool(NamedTuple):
    """Regular expressions that recognise a tool's command, and its failure or success."""

    kind: str
    command_pattern: str
    failure_pattern: str
    success_pattern: str = ""
    """Empty for a tool that prints nothing when all is well."""
    final_success_pattern: str = ""
    """A closing message of success, which counts even after lines that look like failure."""
    reports_in_parts: bool = False
    """Whether a line of success may be about one package or file, while another has failed."""
    uncut_success_pattern: str = ""
    """A line of success that counts only in a whole output, since a failure would come above it."""
    runners: tuple[Runner, ...] = ()
    """Those whose reports say whether the tool ran any test."""
    needs_test: bool = True
    """False if it does more than test. It then counts unless it says that there was no test."""
    no_input_pattern: str = ""
    """How a linter or a compiler says that it was given no file."""
    is_script: bool = False
    """Whether it is a project's own script, which may run any of the tools, or none."""
    is_program: bool = False
    """Whether such a script is a program in Python or JavaScript, which does its own checking."""


_N = r"[1-9]\d*"  # A count other than zero.
_GO_POSITION = r"^(?:vet: )?\S+\.go:\d+:\d+: "
_GO_SETUP_ERROR = r"^go: (?!downloading|finding|added|upgraded|extracting)|^pattern \S+: "
_RUST_ERROR = r"^error(?:\[E\d+\])?: (?!failed to push)"
_CARGO_FINISHED = r"^\s*Finished (?!in )"  # mise says "Finished in" of each task.
_C_ERROR = r"^\S+:\d+:(?:\d+:)? (?:fatal )?error\b|undefined reference to|^ninja: build stopped"
_TYPESCRIPT_ERROR = r"\berror TS\d+"
_JS_FAILS = (
    rf"^\s*FAIL |^\s*(?:Tests?|Test (?:Suites|Files)):? +{_N} failed|^\s*{_N} fail(?:ing|ed)$"
    rf"|^not ok \d|^[#ℹ] fail {_N}|^\s*{_N} (?:fail|errors?)$|^\(fail\) |^✖ failing tests:"
)
_JS_PASSES = (
    r"^\s*Test (?:Suites|Files):? +\d+ (?:passed|skipped)|^\s*\d+ (?:tests? )?pass(?:ing|ed)\b"
    r"|^\s*0 fail$|^[#ℹ] fail +0|^ok \| \d+ passed"
)
# Jest and Vitest count a file that does not load only in the line above this one.
_JS_TESTS_PASS = rf"^\s*Tests:? +(?:\d+ \w+, )*{_N} passed"
_GO_NO_PACKAGES = r"^go: warning: .* matched no packages"

_CHECK_TOOLS = (
    CheckTool(
        TEST,
        r"pytest|py\.test",
        rf"^(?:FAILED|ERROR) \S+\.py|^[= ]*(?:\d+ \w+, )*{_N} (?:failed|errors?)\b|^ERROR: "
        r"|^E {3}\w",
        rf"^[= ]*{_N} passed\b",
        runners=(ran_tests.PYTEST,),
    ),
    CheckTool(
        TEST,
        r"unittest|(?:python[\d.]* )?manage\.py test",
        r"^FAILED \(|^(?:FAIL|ERROR): ",
        r"^OK\b",
        runners=(ran_tests.UNITTEST,),
    ),
    CheckTool(
        TEST,
        r"tox|nox",
        r": FAIL code|evaluation failed|Session \S+ failed",
        r"congratulations|was successful",
        runners=(ran_tests.PYTEST, ran_tests.UNITTEST),
        needs_test=False,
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
        no_input_pattern="^warning: No Python files found",
    ),
    CheckTool(
        LINT,
        r"(?:ruff format|black)(?: \S+)* --check",
        r"[Ww]ould (?:be )?reformat",
        r"already formatted|left unchanged",
        no_input_pattern="No Python files (?:found|are present)",
    ),
    CheckTool(LINT, r"flake8|pylint", r"^\S+\.py:\d+:\d+: [A-Z]+\d+"),
    CheckTool(
        TEST,
        r"jest|vitest|mocha|ava|node --test|(?:playwright|deno|bun) test",
        _JS_FAILS,
        _JS_PASSES,
        reports_in_parts=True,
        uncut_success_pattern=_JS_TESTS_PASS,
        runners=(ran_tests.JAVASCRIPT,),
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
        reports_in_parts=True,
        runners=(ran_tests.GO,),
    ),
    CheckTool(
        BUILD,
        r"go build",
        rf"^\S+(?<!_test)\.go:\d+:\d+: .*(?<!\))$|{_GO_SETUP_ERROR}",
        no_input_pattern=_GO_NO_PACKAGES,
    ),
    CheckTool(
        LINT,
        r"go vet|staticcheck",
        f"{_GO_POSITION}|{_GO_SETUP_ERROR}",
        no_input_pattern=_GO_NO_PACKAGES,
    ),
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
        reports_in_parts=True,
        runners=(ran_tests.CARGO,),
    ),
    CheckTool(BUILD, r"cargo (?:build|check)", _RUST_ERROR, _CARGO_FINISHED),
    CheckTool(
        LINT,
        r"cargo (?:clippy|fmt(?: \S+)* --check)",
        rf"{_RUST_ERROR}|^Diff in ",
        _CARGO_FINISHED,
    ),
    CheckTool(
        TEST,
        r"mvnw?(?: \S+)*? (?:test|verify|package|install|compile)",
        r"BUILD FAILURE|^\[ERROR\] ",
        "BUILD SUCCESS",
        final_success_pattern="BUILD SUCCESS",
        runners=(ran_tests.JAVA,),
        needs_test=False,
    ),
    CheckTool(
        TEST,
        r"gradlew?(?: \S+)*? [\w:]*(?:[tT]est|build|check|assemble)\w*",
        r"BUILD FAILED|^FAILURE: ",
        "BUILD SUCCESSFUL",
        final_success_pattern="BUILD SUCCESSFUL",
        runners=(ran_tests.JAVA,),
        needs_test=False,
    ),
    CheckTool(BUILD, r"javac", r"\.java:\d+: error"),
    CheckTool(BUILD, r"gcc|g\+\+|cc|clang(?:\+\+)?", _C_ERROR),
    CheckTool(
        BUILD,
        r"ninja|cmake --build",
        rf"{_C_ERROR}|^g?make\S*: \*\*\*",
        r"\[100%\] Built target|no work to do",
    ),
    CheckTool(
        TEST, r"ctest", rf"{_N} tests failed", r"100% tests passed", runners=(ran_tests.OTHER,)
    ),
    CheckTool(LINT, r"shellcheck", r"\bSC\d{4}\b"),
    CheckTool(
        TEST,
        r"rspec|phpunit|(?:dotnet|swift|mix|bazel) test",
        rf"\b{_N} failures?\b|^FAILURES!|^Failed!",
        r"\b0 failures|^OK \(|^Passed!",
        runners=(ran_tests.OTHER,),
    ),
)

_TASK_NAME = (
    r"(?:[\w:-]*[:_-])?(?:tests?|spec|(?:type)?check|lint|build|verify|compile|ci)(?:[:_-][\w:-]*)?"
)
_SCRIPT_NAME = r"(?:run[_-])?(?:test|check|lint)[\w-]*\.(?:py|sh|m?js)"
# A task runner or a script may run any of the tools above.
_SCRIPT = CheckTool(
    TEST,
    rf"(?!npm ci)(?:npm|pnpm|yarn|bun|make|just|mise|task|rake)"
    rf"(?: (?:run|clean|-j ?\d*|--?[\w=.-]+(?: (?:[\w./@-]+|'[^']*'|\"[^\"]*\"))??))*"
    rf" {_TASK_NAME}|make(?: -j ?\d*)?$"
    rf"|(?:(?:python[\d.]*|node|bash|sh)(?: -\w+)* (?:\S*/)?)?{_SCRIPT_NAME}",
    failure_pattern=r"^npm (?:ERR!|error)|ELIFECYCLE|ERROR +(?:task|run) failed|^g?make\S*: \*\*\*"
    r'|^error: script ".*" exited with code|^error: [Rr]ecipe .* failed|^Exited with code [1-9]'
    r"|^error Command failed|^error\[E\d+\]|^error: (?:could not compile|test failed|\d+ target)"
    rf"|^\s*{_N} errors?$",
    reports_in_parts=True,
    no_input_pattern=r"^g?make\S*: Nothing to be done|^\s*Tasks: +0 successful, 0 total",
    is_script=True,
)
_ALL_TOOLS = (*_CHECK_TOOLS, _SCRIPT)
# Each tool has one group, so the group that matches tells the tool.
_ANY_TOOL = "(?:" + "|".join(f"({tool.command_pattern})" for tool in _ALL_TOOLS) + ")(?= |$)"

_INFO_ONLY_OPTION = lazy_regex(
    r" (?:--version|--help|-h|--collect-only|--co|--?list|--listTests|--dry-run)\b|^make .*-n\b"
)
# What a script's name says that it does.
_TESTS_NAME = lazy_regex(r"test|spec")
_LINT_NAME = lazy_regex(r"lint|type-?check|tsc|fmt|format")
_BUILD_NAME = lazy_regex(r"build|compile|^make$|^-?j?\d+$|^-j$")
_ALL_ROUND_NAME = lazy_regex(r"[ /](?:check|verify|ci)$")


def identify_tool(program: str, text: str = "") -> tuple[CheckTool, str] | None:
    """Return the check tool that a step's program is and the words that name it, or None.

    `text` is the step as it was typed.
    """
    if _INFO_ONLY_OPTION.search(program):
        return None
    if match := re.match(_ANY_TOOL, program, re.M):
        tool = _ALL_TOOLS[(match.lastindex or 1) - 1]
    # A script needs its folder, since `test` alone is the shell's own command.
    elif match := re.match(r"\S*/(?:test|check|lint|build)(?= |$)", text):
        tool = _SCRIPT
    else:
        return None
    if tool.is_script:
        tool = _describe_script(re.split("[ /]", match[0])[-1])
    return tool, match[0]


def covers_kind(name: str, kind: str, other_kind: str) -> bool:
    """Return whether a tool does the work of a kind of check. One like `make check` does all."""
    return kind == other_kind or (kind == TEST and _ALL_ROUND_NAME.search(name) is not None)


@cache
def _describe_script(name: str) -> CheckTool:
    """Return the tool for a script, going by its name. Only one for tests has to show a test.

    A command may run several checks into one output, so each kind goes by its own tools' lines.
    """
    if _TESTS_NAME.search(name):
        kind, succeeding, failing = TEST, {TEST}, {TEST, BUILD, LINT}
    elif _LINT_NAME.search(name):
        kind, succeeding, failing = LINT, {LINT}, {BUILD, LINT}
    elif _BUILD_NAME.search(name):
        kind, succeeding, failing = BUILD, {BUILD}, {TEST, BUILD, LINT}
    else:
        kind, succeeding, failing = TEST, {TEST, LINT}, {TEST, BUILD, LINT}
    successes = [tool.success_pattern for tool in _CHECK_TOOLS if tool.kind in succeeding]
    failures = "|".join(tool.failure_pattern for tool in _CHECK_TOOLS if tool.kind in failing)
    # Many a passing test logs a line that starts with `error:`, as Rust's errors do.
    failures = failures.replace(f"|{_RUST_ERROR}", "")
    return _SCRIPT._replace(
        kind=kind,
        failure_pattern=f"{failures}|{_SCRIPT.failure_pattern}",
        success_pattern="|".join(filter(None, successes)),
        uncut_success_pattern=_JS_TESTS_PASS if kind == TEST else "",
        runners=ran_tests.ALL_RUNNERS if kind == TEST else (),
        needs_test=succeeding == {TEST},
        is_program=name.endswith((".py", "js")),
    )
