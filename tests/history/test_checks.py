"""How a check ended, judged on what the real runners print."""

import json
import subprocess
from pathlib import Path

import pytest

from backstory.agents.message import Message
from backstory.history.analysis.checks import find_checks
from backstory.history.clean import clean_message

from support import posix_only

FILES = sorted(Path(__file__).with_name("check_samples").glob("*.jsonl"))
FILTERS = [
    "tail -20", "tail -5", "tail -4", "tail -1", "head -5", "head -50", "grep -i pass",
    "grep -E 'pass|ok|FAIL|fail'", "grep -E 'pass|ok|error'", "grep -v SKIP", "grep -c ok",
]  # fmt: skip
# These print the same whether or not anything was checked, or run nothing by design.
SAYS_NOTHING = (
    "--test-reporter=dot", "--silent", "--if-present", "--no-run", "go test -c ", "--list",
    "--collect-only",
)  # fmt: skip


def load(file):
    return [json.loads(line) for line in file.read_text("utf-8").splitlines()]


def judge(command, output, code=0, **fields):
    message = Message("command", command, output=output, exit_code=code, failed=bool(code))
    checks = find_checks(clean_message(message._replace(**fields)))
    return checks[-1].outcome if checks else "no check"


def is_same_as_a_pass(sample, output):
    """Go's `ok` and Node's count of passes stand for empty runs too, once other lines are gone."""
    if "go test" in sample["command"] + sample["output"]:
        is_bare_ok = "ok " in output and "RUN" not in output and "no test" not in output
        return (is_bare_ok or "--- PASS" in output) and "SKIP" not in output
    return "ℹ pass 1" in output and "cart.test.js" not in output


@pytest.mark.parametrize("file", FILES, ids=lambda file: file.stem)
def test_a_run_is_judged_as_what_it_was(file):
    wrong = []
    for sample in load(file):
        command, output, code = sample["command"], sample["output"], sample["exit_code"]
        allowed = ["failed"] if code else [sample["truth"]]
        is_hidden_echo = sample["project"] == "only echoes" and "echo " not in output
        if (
            any(part in command for part in SAYS_NOTHING)
            or is_hidden_echo
            or command == "make lint"
        ):
            allowed += ["unproven", "no check"]
        if sample["project"] == "all skipped" and is_same_as_a_pass(sample, output):
            allowed = ["passed"]
        if (outcome := judge(command, output, code)) not in allowed:
            wrong.append((sample["project"], command, outcome))

    assert wrong == []


@posix_only
@pytest.mark.slow
@pytest.mark.parametrize("file", FILES, ids=lambda file: file.stem)
def test_a_pipe_may_hide_the_outcome_but_never_makes_a_pass(file):
    wrong, passes = [], 0
    for sample in load(file):
        for pipe in FILTERS:
            shown = subprocess.run(
                ["sh", "-c", pipe], input=sample["output"], capture_output=True, encoding="utf-8"
            )
            outcome = judge(f"{sample['command']} 2>&1 | {pipe}", shown.stdout, shown.returncode)
            forbidden = {
                "passed": ["failed", "empty"],
                "failed": ["passed", "unproven"],
                "empty": [] if is_same_as_a_pass(sample, shown.stdout) else ["passed"],
            }
            passes += outcome == "passed"
            if outcome in forbidden[sample["truth"]]:
                wrong.append((sample["project"], sample["command"], pipe, outcome))

    assert wrong == []
    assert passes or file.stem == "scripts"


@pytest.mark.parametrize(
    "file", [file for file in FILES if file.stem != "scripts"], ids=lambda file: file.stem
)
def test_a_pass_is_seen_through_a_tail_that_keeps_the_summary(file):
    sample = load(file)[0]
    end = "\n".join(sample["output"].splitlines()[-20:])

    assert judge(f"{sample['command']} 2>&1 | tail -20", end) == "passed"


@pytest.mark.parametrize(
    ("command", "output", "outcome"),
    [
        ("pytest >/dev/null", "", "unproven"),
        ("make lint", "ruff check .\nAll checks passed!", "passed"),
        ("python3 -B check.py", "", "passed"),
        ("python3 test_cart.py", "", "unproven"),
        ("make", "cc -o cart cart.c", "passed"),
        ("npm run lint", "> shop@1.0.0 lint\n> npm run lint:js\n\n> shop@1.0.0 lint:js\n> echo ok\n\nok", "empty"),
        ("npm test", "> test\n> echo 5 passed\n\n5 passed", "empty"),
        ("bun run typecheck && bun run lint", "$ tsc\n$ echo ok\nok", "unproven"),
        ("bun run test", "@shop/api:test:  0 pass\n@shop/api:test:  0 fail", "empty"),
        ("bun run test | tail -30", "@shop/api:test:  3 pass\n@shop/api:test:  0 fail", "passed"),
        ("bun test | grep -E 'pass|cart.*fail'", " 3 pass\n 0 fail", "unknown"),
        ("bun run test | tail", "error: logged on purpose\n 3 pass\n 0 fail", "passed"),
        ("bun test; bun run lint | tail -2", " 3 pass\n 0 fail\nFound 2 problems", "unknown"),
        ("ruff check docs", "warning: No Python files found under the given path(s)\nAll checks passed!", "empty"),
        ("mvn test", "[INFO] No tests to run.\n[INFO] BUILD SUCCESS", "empty"),
        ("mvn test", "Tests run: 2, Failures: 0, Errors: 0, Skipped: 2\nBUILD SUCCESS", "empty"),
        ("mvn test", "Tests run: 2, Failures: 0, Errors: 0, Skipped: 0\nBUILD SUCCESS", "passed"),
        ("rspec", "0 examples, 0 failures", "empty"),
        ("rspec", "2 examples, 0 failures, 2 pending", "empty"),
        ("rspec", "3 examples, 0 failures, 2 pending", "passed"),
    ],
)  # fmt: skip
def test_other_tools_and_scripts(command, output, outcome):
    assert judge(command, output) == outcome


def test_a_command_that_codex_left_running_has_not_passed():
    so_far = "ok  \tshop/api\t0.1s\n"

    assert judge("go test ./...", so_far, None, tool="exec_command") == "unknown"
