"""The usual ways in which a shell command changes a project's files."""

import re

from backstory.history.shell import ShellStep, parse_shell_steps

FORMATTER_COMMAND = re.compile(
    r"(?:gofmt|goimports|gofumpt|black|isort|prettier|rustfmt|clang-format"
    r"|[\w ]*\b(?:fmt|format))(?: |$)"
)
_ONLY_LOOKS = re.compile(r" (?:--check|--diff|--dry-run|-[ld])(?: |$)")
_EDITS = re.compile(
    r"(?:xargs(?: -\S+)* )?(?:sed|perl)(?: \S+)*? (?:-[a-zA-Z]*i|--in-place)"
    r"|(?:apply_)?patch(?: |$)"
    r"|git (?:apply|am|cherry-pick|revert|restore(?! --staged)|(?:checkout|switch)(?! -[bBc] \S+$)"
    r"|stash(?! list| show)|reset --hard|pull|merge|rebase|mv|rm(?! --cached))(?: |$)"
    r"|.* --(?:fix|write)(?: |$)"
)
# Not a scratch file, a log or a program that was built.
_SOURCE = re.compile(
    r"(?!/tmp/|/dev/|/private/|/var/|\$\{?TMP).*\.(?!(?:log|out|txt|tmp|bak|prof|test)$)[A-Za-z]\w*$"
)


def is_editing_step(step: ShellStep) -> bool:
    program = step.program
    if FORMATTER_COMMAND.match(program):
        return " -w" in program or not _ONLY_LOOKS.search(program)
    copying = (one for one in (program, *step.pipe_commands) if re.match(r"(?:rm|cp|mv|tee) ", one))
    targets = [step.output_file, *(one.split()[-1] for one in copying)]
    is_written = any(_SOURCE.match(one.strip("\"'")) for one in targets)
    return is_written or any(map(_EDITS.match, (program, *step.pipe_commands)))


def is_editing_command(command: str) -> bool:
    return any(map(is_editing_step, parse_shell_steps(command)))
