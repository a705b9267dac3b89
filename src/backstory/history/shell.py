"""Read a shell command far enough to tell which programs it ran. It is never run."""

import re
from typing import NamedTuple

_AT_MOST = 20_000
_HEREDOC = re.compile(r"""(?s)(?<!<)<<-?\s*(["']?)(\w+)\1([^\n]*)\n.*?\n[^\S\n]*\2\b""")
_TOKEN = re.compile(
    r"""(?s)(?P<word>(?:'[^']*'|"(?:\\.|[^"\\])*"|\\.|[<>]&|&>|[^\s'"\\|&;()])+)"""
    r"|(?P<sign>&&|\|\||\|&?|[;\n&])"
)
_VARIABLE = re.compile(r"[A-Za-z_]\w*=")
_REDIRECTION = re.compile(r"(?:\d?>>?|&>>?|<+)(.*)", re.S)
_WRAPPERS = {"time", "env", "command", "exec", "nice", "nohup", "sudo", "do", "then", "if", "{"}
_OPENS, _CLOSES = ("if", "for", "while", "until", "case"), ("fi", "done", "esac")
_RUNNERS = re.compile(
    r"(?:(?:uv|poetry|pipenv|pdm|hatch) run|uvx|npx|bunx|(?:pnpm|bundle|npm) exec|mise exec --"
    r"|python[\d.]* -m|g?timeout \S+|docker[ -]compose (?:exec|run)(?: -\S+)* \S+"
    r"|(?:yarn|pnpm)(?= (?:jest|vitest|tsc|eslint|mocha|playwright)))"
    r" (?:--(?:with|extra|group|python|package|project|directory) \S+ |--?[\w=-]+ )*"
)


class ShellStep(NamedTuple):
    """The first command of one pipeline, less its redirections."""

    text: str
    """As it was typed, with the variables that it sets."""
    program: str
    """The same, less variables, wrappers such as `uv run`, and the program's folder."""
    pipe_commands: tuple[str, ...]
    """The commands that its output is piped through."""
    next_operator: str
    """The sign that follows the pipeline: `&&`, `||`, `;` or `&`. Empty for the last."""
    output_file: str
    """The file that its output goes to, if any."""
    is_conditional: bool
    """Whether it follows `||`, or is in an `if` or a loop, and so may not have run."""

    @property
    def is_piped(self) -> bool:
        return bool(self.pipe_commands)

    @property
    def is_redirected(self) -> bool:
        return bool(self.output_file)


def is_exit_code_visible(command: str, step: ShellStep) -> bool:
    """Whether the shell takes notice of its exit code."""
    return not step.is_piped or "pipefail" in command


def parse_shell_steps(command: str) -> list[ShellStep]:
    text = command[:_AT_MOST].replace("\\\n", " ")
    text = _HEREDOC.sub(r"\3", text) if "<<" in text else text
    found: list[ShellStep] = []
    words: list[str] = []
    filters, depth = list[str](), 0
    for word, sign in [*_TOKEN.findall(re.sub(r"(?m)^[^\S\n]*#.*", "", text)), ("", ";")]:
        if word and filters:
            filters[-1] = f"{filters[-1]} {word}".lstrip()
        elif word:
            words.append(word)
        elif sign in ("|", "|&"):
            filters.append("")
        elif words:
            depth += (words[0] in _OPENS) - (words[0] in _CLOSES)
            is_optional = depth > 0 or (bool(found) and found[-1].next_operator == "||")
            found.append(_step(words, tuple(filters), sign.replace("\n", ";"), is_optional))
            words, filters = [], []
    if found and found[-1].next_operator == ";":
        found[-1] = found[-1]._replace(next_operator="")
    return found


def _step(words: list[str], filters: tuple[str, ...], then: str, is_optional: bool) -> ShellStep:
    kept, rest, target = list[str](), iter(words), ""
    wrappers = _WRAPPERS - {"command"} if "-v" in words[:3] else _WRAPPERS  # That only asks.
    for word in rest:
        if not (redirection := _REDIRECTION.fullmatch(word)):
            kept += [word] if kept or word not in wrappers else []
            continue
        file = redirection[1] or next(rest, "")
        target = file if re.match(r"[1&]?>(?!&)", word) else target
    start = next((at for at, one in enumerate(kept) if not _VARIABLE.match(one)), len(kept))
    name = (
        re.split(r"[/\\]", "".join(kept[start : start + 1]))[-1].strip("\"'").removesuffix(".exe")
    )
    program = " ".join([name, *kept[start + 1 :]]).strip()
    while runner := _RUNNERS.match(program):
        program = program[runner.end() :]
    return ShellStep(
        " ".join(kept),
        re.sub(r"^cargo \+\S+", "cargo", program),
        filters,
        then,
        target,
        is_optional,
    )
