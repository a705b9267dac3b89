"""Parse a shell command far enough to tell which programs it ran, and whether it edited files.

The command is never run.
"""

import re
from functools import lru_cache
from itertools import dropwhile
from typing import NamedTuple

from backstory.core.patterns import lazy_regex

_MAX_COMMAND_CHARS = 20_000
_HEREDOC = lazy_regex(r"""<<(?<!<<<)-?\s*(["']?)(\w+)\1([^\n]*)\n(?:[^\n]*+\n)+?[^\S\n]*\2\b""")
_TOKEN = lazy_regex(
    r"""(?s)(?P<word>(?>(?:[^\s'"\\|&;()<>]++|'[^']*+'|"""
    r""""(?>(?:[^"\\]++|\\.)*)"|\\.|[<>]&?|&>)+))"""
    r"|(?P<sign>&&|\|\||\|&?|[;\n&])"
)
_VARIABLE = lazy_regex(r"[A-Za-z_]\w*=")
_REDIRECTION = lazy_regex(r"(?:\d?>>?|&>>?|<+)(.*)", re.S)
_WRAPPERS = {"time", "env", "command", "exec", "nice", "nohup", "sudo", "do", "then", "if", "{"}
_BLOCK_OPENERS = ("if", "for", "while", "until", "case")
_BLOCK_CLOSERS = ("fi", "done", "esac")
_RUNNERS = lazy_regex(
    r"(?:(?:uv|poetry|pipenv|pdm|hatch) run|uvx|npx|bunx|(?:pnpm|bundle|npm) exec|mise exec --"
    r"|python[\d.]* -m|g?timeout \S+|docker[ -]compose (?:exec|run)(?: -\S+)* \S+"
    r"|(?:yarn|pnpm)(?= (?:jest|vitest|tsc|eslint|mocha|playwright)))"
    r" (?:--(?:with|extra|group|python|package|project|directory) \S+ |--?[\w=-]+ )*"
)

# The usual ways in which a shell command changes a project's files.
FORMATTER_COMMAND = lazy_regex(
    r"(?:gofmt|goimports|gofumpt|black|isort|prettier|rustfmt|clang-format"
    r"|[\w ]*\b(?:fmt|format))(?: |$)"
)
_CHECK_ONLY_OPTION = lazy_regex(r" (?:--check|--diff|--dry-run|-[ld])(?: |$)")
_EDITING_COMMAND = lazy_regex(
    r"(?:xargs(?: -\S+)* )?(?:sed|perl)(?: \S+)*? (?:-[a-zA-Z]*i|--in-place)"
    r"|(?:apply_)?patch(?: |$)"
    r"|git (?:apply|am|cherry-pick|revert|restore(?! --staged)|(?:checkout|switch)(?! -[bBc] \S+$)"
    r"|stash(?! list| show)|reset --hard|pull|merge|rebase|mv|rm(?! --cached))(?: |$)"
    r"|.* --(?:fix|write)(?: |$)"
)
# Not a scratch file, a log or a program that was built.
_SOURCE_FILE = lazy_regex(
    r"(?!/tmp/|/dev/|/private/|/var/|\$\{?TMP).*\.(?!(?:log|out|txt|tmp|bak|prof|test)$)[A-Za-z]\w*$"
)


class ShellStep(NamedTuple):
    """The first command of one pipeline, less its redirections."""

    text: str
    """As it was typed, with the variables that it sets."""
    program: str
    """The text without variables, wrappers such as `uv run`, and the program's folder."""
    pipe_commands: tuple[str, ...]
    """The commands that its output is piped through."""
    next_operator: str
    """The operator that follows the pipeline: `&&`, `||`, `;` or `&`. Empty for the last."""
    output_file: str
    """The file that its output goes to, if any."""
    is_conditional: bool
    """Whether it follows `||`, or is in an `if` or a loop, and so may not have run."""

    @property
    def is_piped(self) -> bool:
        """Whether the step's output is piped into another command."""
        return bool(self.pipe_commands)

    @property
    def is_redirected(self) -> bool:
        """Whether the step's output is sent to a file."""
        return bool(self.output_file)


def parse_shell_steps(command: str) -> list[ShellStep]:
    """Split a command line into one step for each pipeline, ignoring comments and heredocs."""
    text = command[:_MAX_COMMAND_CHARS].replace("\\\n", " ")
    if "<<" in text:
        text = _HEREDOC.sub(r"\3", text)
    if "#" in text:
        text = re.sub(r"(?m)^[^\S\n]*#.*", "", text)
    steps: list[ShellStep] = []
    words: list[str] = []
    pipe_commands: list[str] = []
    depth = 0
    for word, operator in [*_TOKEN.findall(text), ("", ";")]:
        if word and pipe_commands:
            pipe_commands[-1] = f"{pipe_commands[-1]} {word}".lstrip()
        elif word:
            words.append(word)
        elif operator in ("|", "|&"):
            pipe_commands.append("")
        elif words:
            if words[0] in _BLOCK_OPENERS:
                depth += 1
            elif words[0] in _BLOCK_CLOSERS:
                depth -= 1
            is_conditional = depth > 0 or (bool(steps) and steps[-1].next_operator == "||")
            next_operator = ";" if operator == "\n" else operator
            step = _make_step(tuple(words), tuple(pipe_commands), next_operator, is_conditional)
            steps.append(step)
            words, pipe_commands = [], []
    if steps and steps[-1].next_operator == ";":
        steps[-1] = steps[-1]._replace(next_operator="")
    return steps


def split_words(command: str) -> list[str]:
    """Return the words of one simple command, each with its quotes."""
    return [word for word, _ in _TOKEN.findall(command) if word]


def is_exit_code_visible(command: str, step: ShellStep) -> bool:
    """Return whether the shell sees a step's exit code, which a pipe hides without `pipefail`."""
    return not step.is_piped or "pipefail" in command


def is_editing_step(step: ShellStep) -> bool:
    """Return whether a step changes source files, by a formatter, a redirection, git or a patch."""
    if FORMATTER_COMMAND.match(step.program):
        return " -w" in step.program or not _CHECK_ONLY_OPTION.search(step.program)
    commands = (step.program, *step.pipe_commands)
    targets = [step.output_file]
    targets += [text.split()[-1] for text in commands if re.match(r"(?:rm|cp|mv|tee) ", text)]
    writes_source = any(_SOURCE_FILE.match(target.strip("\"'")) for target in targets)
    return writes_source or any(map(_EDITING_COMMAND.match, commands))


def is_editing_command(command: str) -> bool:
    """Return whether any step of a shell command changes source files."""
    return any(map(is_editing_step, parse_shell_steps(command)))


@lru_cache(2_048)  # Agents run the same few steps again and again.
def _make_step(
    words: tuple[str, ...], pipe_commands: tuple[str, ...], next_operator: str, is_conditional: bool
) -> ShellStep:
    """Build a step from a command's words, dropping redirections and wrappers such as `sudo`."""
    # `command -v` only looks a program up, and does not run it.
    wrappers = _WRAPPERS - {"command"} if "-v" in words[:3] else _WRAPPERS
    command_words: list[str] = []
    output_file = ""
    remaining = iter(words)
    for word in remaining:
        if redirection := _REDIRECTION.fullmatch(word):
            file = redirection[1] or next(remaining, "")
            if re.match(r"[1&]?>(?!&)", word):
                output_file = file
        elif command_words or word not in wrappers:
            command_words.append(word)
    return ShellStep(
        text=" ".join(command_words),
        program=_extract_program(command_words),
        pipe_commands=pipe_commands,
        next_operator=next_operator,
        output_file=output_file,
        is_conditional=is_conditional,
    )


def _extract_program(words: list[str]) -> str:
    """Return a command without its variables, its program's folder, or a runner like `uv run`."""
    executable, *arguments = list(dropwhile(_VARIABLE.match, words)) or [""]
    name = re.split(r"[/\\]", executable)[-1].strip("\"'").removesuffix(".exe")
    program = " ".join([name, *arguments]).strip()
    while runner := _RUNNERS.match(program):
        program = program[runner.end() :]
    return re.sub(r"^cargo \+\S+", "cargo", program)
