"""Tell from a test runner's output whether it ran any test.

Most runners end well when every test was skipped or a filter matched none. So a run counts only if
its output shows a test that passed. `tests/history/check_samples/` has real output of each kind.
"""

import re
from typing import NamedTuple

from backstory.core.patterns import lazy_regex

_N = r"[1-9]\d*"  # A count other than zero.
_UNITTEST_SUMMARY = lazy_regex(r"(?m)^Ran (\d+) tests? in .*\n\s*OK\b(?: \((.*)\))?")
_GO_PACKAGE_OK = lazy_regex(
    r'(?m)(?:^|"Output":")ok(?:\s|\\t)+[^\s\\]+(?:\s|\\t)+[\d(](?!.*\[no tests to run\])'
)
_GO_NAMES_TESTS = lazy_regex(r"=== RUN |--- SKIP: |testing: warning: no tests to run")
# Node counts a file in which no test ran as one test, under the file's name.
_NODE_FILE_PASSED = lazy_regex(r"(?m)^(?:✔|ok \d+ -) \S+\.[cm]?[jt]sx?(?: \([\d.]+ms\))?$")
_NODE_PASS_COUNT = lazy_regex(r"(?m)^[#ℹ] pass +(\d+)$")


class Runner(NamedTuple):
    """Regular expressions for the lines in which a family of test runners tells what ran."""

    some_passed: str
    none_ran: str
    """In a run of several packages, this may be said of one while another has tests."""


PYTEST = Runner(
    rf"^[= ]*(?:\d+ \w+, )*{_N} passed\b|::\S.* PASSED\b|^(?:\S+\.py )?[sx]*\.[.sx]* +\[ *\d+%\]",
    r"^[= ]*(?:no tests ran|\d+ (?:skipped|deselected|xfailed))\b|^[sx]+ +\[100%\]",
)
UNITTEST = Runner(r"^\w+ \(.*\) \.\.\. ok$", r"^Ran \d+ tests? in .*\n\s*OK\b")
GO = Runner(
    # A test that only holds subtests is said to pass even if they were all skipped.
    r"--- PASS: (\S+) (?!.*\n\s*--- \w+: \1/)",
    r"\[no test(?:s to run| files)\]|--- SKIP: |^testing: warning: no tests to run"
    r"|^\t\S+\t+coverage: ",
)
CARGO = Runner(
    rf"^test result: ok\. {_N} passed|^test \S.* \.\.\. ok$|tests? run: {_N} passed",
    r"^test result: ok\. 0 passed|^\s*Summary .* 0 tests run",
)
JAVASCRIPT = Runner(
    rf"^\s*Tests:? +(?:\d+ \w+, )*{_N} passed|^\s*{_N} (?:tests? )?pass(?:ing|ed)?\b"
    rf"|^\(pass\) |^ {_N} expect\(\) calls|^ok \| {_N} passed",
    r"^\s*Tests:? +\d+ (?:skipped|todo|total)|^\s*0 pass(?:ing|ed)?\b|^[#ℹ] pass +\d+$"
    r"|No test(?:s| files| suite) found|^\s*\d+ skipped$|^ok \| 0 passed"
    r"|^error: (?:0 test files matching|regex .* matched 0 tests)",
)
JAVA = Runner(
    r"Tests run: (?P<run>[1-9]\d*), Failures: 0, Errors: 0, Skipped: (?!(?P=run)\b)"
    r"|^> Task \S*:test(?: UP-TO-DATE| FROM-CACHE)?$",
    r"Tests run: \d|No tests to run|Tests are skipped|^> Task \S*:test (?:NO-SOURCE|SKIPPED)",
)
OTHER = Runner(
    r"\b(?P<all>[1-9]\d*) (?:examples?|tests?|runs, \d+ assertions), (?:with )?0 failures"
    r"(?!.*\b(?P=all) (?:pending|skip|excluded))"
    rf"|^OK \({_N} test|^Passed! .*Passed: +{_N}|^100% tests passed"
    rf"|\b{_N} (?:tests?|specs?|checks?) pass(?:ed|es)?\b|^Files=\d+, Tests={_N}"
    r"|^ok \d+ (?!- \S+\.[cm]?[jt]sx?$)(?!.*# (?i:skip|todo))",
    r"\b\d+ (?:examples?|tests?), (?:with )?0 failures|^No tests (?:executed|were found)"
    r"|^No test (?:is available|matches)",
)
ALL_RUNNERS = (PYTEST, UNITTEST, GO, CARGO, JAVASCRIPT, JAVA, OTHER)

# A runner's own count of failures. A test's log is unlikely to have such a line.
FAILURE_COUNT = lazy_regex(
    rf"(?m)^[= ]*(?:\d+ \w+, )*{_N} (?:failed|errors?)\b.* in [\d.]+s|^FAILED \(\w+=|^FAIL\t"
    rf"|^test result: FAILED|^\s*(?:Tests|Test Suites|Test Files):? +{_N} failed"
    rf"|^ +{_N} fail(?:ing)?$|^[#ℹ] fail +{_N}$"
)


def has_passed_test(runner: Runner, output: str) -> bool:
    """Return whether an output shows at least one test that ran and passed."""
    if runner is GO and _has_go_package_passed(output):
        return True
    if runner is UNITTEST and _count_unittest_passes(output) > 0:
        return True
    if runner is JAVASCRIPT and _count_node_passes(output) > 0:
        return True
    return re.search(runner.some_passed, output, re.M) is not None


def says_none_ran(runner: Runner, output: str) -> bool:
    """Return whether an output with no passed test says that there was none to run."""
    return re.search(runner.none_ran, output, re.M) is not None


def _has_go_package_passed(output: str) -> bool:
    """Return whether Go says `ok` of a package with tests, in an output that names no test.

    That is all that it prints without `-v`, even if every test skipped itself.
    """
    return not _GO_NAMES_TESTS.search(output) and _GO_PACKAGE_OK.search(output) is not None


def _count_unittest_passes(output: str) -> int:
    """Count the tests that unittest ran, less those that it skipped or expected to fail."""
    return sum(
        max(0, int(total[:9]) - sum(map(int, re.findall(r"=(\d{1,9})", exceptions))))
        for total, exceptions in _UNITTEST_SUMMARY.findall(output)
    )


def _count_node_passes(output: str) -> int:
    """Count the tests that passed under `node --test`, or another runner that prints TAP."""
    counted = sum(int(count[:9]) for count in _NODE_PASS_COUNT.findall(output))
    return counted - len(_NODE_FILE_PASSED.findall(output)) if counted else 0
