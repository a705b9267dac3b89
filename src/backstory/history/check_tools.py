"""The usual test, build and lint tools: how each is run, and what it prints when it ends."""

import re
from functools import cache
from typing import NamedTuple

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
