"""Read a shell command far enough to tell which programs it ran. It is never run."""

import posixpath
import re
from collections.abc import Iterable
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


# The usual ways in which a shell command changes a project's files.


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


# A file's path within its project, whichever worktree or clone it was reached through.


_AGENTS_WORKTREE = re.compile(r"^\.(?:claude|codex)/worktrees/[^/]+/|^\.worktrees/[^/]+/")
_HOME = re.compile(r"(?:~|\$HOME|\$\{HOME\})(?=/|$)")
_USUAL_HOME = re.compile(r"(?:[A-Za-z]:|/var)?/(?:home|Users)/[^/]+|/root(?=/|$)")


def is_absolute(path: str) -> bool:
    return re.match(r"/|[A-Za-z]:/", path) is not None


def to_absolute_path(path: str, cwd: str) -> str:
    """With forward slashes. It stays relative if the folder is not known."""
    path, cwd = path.replace("\\", "/"), cwd.replace("\\", "/")
    if is_absolute(cwd) and (home := _HOME.match(path)):
        path = _from_home(path[home.end() :], cwd)
    full = posixpath.normpath(path if is_absolute(path) or not cwd else f"{cwd}/{path}")
    return full[0].upper() + full[1:] if full[1:3] == ":/" else full


def _from_home(rest: str, cwd: str) -> str:
    """A transcript does not name its user's home, which may have been on another machine."""
    if usual := _USUAL_HOME.match(cwd):
        return usual[0] + rest
    above, shared, _ = f"{cwd}/".partition(f"/{rest[1:].partition('/')[0]}/")
    return (above if shared else "/~") + rest


class ProjectRoots:
    def __init__(self, folders: Iterable[str], *, with_siblings: bool = False) -> None:
        self._with_siblings = with_siblings
        named = {to_absolute_path(one, "").rstrip("/") for one in folders if one} - {""}
        self._starts = sorted((f"{one}/" for one in named), key=len, reverse=True)

    def relative_path(self, path: str) -> str | None:
        """None for an absolute path that is under none of them."""
        if not is_absolute(path):
            return path
        start = next((one for one in self._starts if path.startswith(one)), None)
        if start:
            return _AGENTS_WORKTREE.sub("", path[len(start) :])
        # A worktree is commonly put beside its checkout, and named after it.
        beside = (re.match(rf"{re.escape(one[:-1])}[-_.][^/]+/(.+)", path) for one in self._starts)
        return next((one[1] for one in beside if one and self._with_siblings), None)


def compile_path_pattern(path: str) -> re.Pattern[str]:
    """Finds the path, or an end of it with no other folder before it, but not a plain word."""
    parts = path.split("/")
    ends = ["/".join(parts[at:]) for at in range(len(parts))]
    named = (
        "|".join(re.escape(one) for one in ends if not (one.isalpha() and one.islower())) or "$^"
    )
    within = f"|(?<=/){re.escape(path)}" * (len(parts) > 1)
    return re.compile(rf"(?:(?<![\w./-])(?:\./)?(?:{named}){within})(?![\w/-]|\.\w)")
