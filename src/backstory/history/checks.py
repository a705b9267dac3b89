"""Which tests, builds and linters a command ran, and how they ended.

Agents pipe most of these into `tail` or `grep`, which hides the exit code. Then the output decides.
"""

import re
from typing import NamedTuple

from backstory.agents.entries import Message
from backstory.history.check_tools import (
    CRASH_PATTERN,
    TASK_RUNNER,
    CheckTool,
    compile_multiline,
    find_check_tool,
)
from backstory.history.shell import ShellStep, is_exit_code_visible, parse_shell_steps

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
