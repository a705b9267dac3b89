"""What the commands have in common: their declaration, options, output and questions."""

import copy
import json
import sys
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field, fields, is_dataclass
from datetime import datetime
from functools import cache, wraps
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple, TypeVar

import click

from backstory.cli.help import CommandWithExamples, SuggestingGroup
from backstory.core.errors import BackstoryError, BadInput
from backstory.core.files import decode_text
from backstory.core.time import aware_or_now, parse_time

if TYPE_CHECKING:
    from backstory.api.backstory import Backstory


F = TypeVar("F", bound=Callable[..., Any])

# The shell completes paths for a parameter with one of these placeholders.
_PATH_PLACEHOLDERS = ("PATH", "FILE", "FOLDER", "PLAN...")
_UNCHECKED_PATH = click.Path(readable=False)  # Checking the path is the library's job.


@dataclass
class GlobalOptions:
    """The options that may stand before or after the verb, and the warnings of this run."""

    project: str | None = None
    session: str | None = None
    json: bool = False
    as_typed: bool = False
    """Only the commands that save text have this option."""
    warnings: list[str] = field(default_factory=list)
    """Printed after a success. A failure prints its cause alone."""


class OptionRule(NamedTuple):
    """Which of `--project` and `--session` a command ignores or refuses."""

    ignores: tuple[str, ...] = ()
    """The options that are accepted and not used, because that misleads nobody."""
    refuses: tuple[str, ...] = ()
    """The options that are a usage error, because the command would do more than was asked."""
    reason: str = ""
    """The first sentence of that usage error."""


_PROJECT = ("project",)
_SESSION = ("session",)
_BOTH = ("project", "session")

# A command that is not listed works on the project that `--project` names, and acts as the session
# that `--session` names. A key that is not a command's name is one use of that command, which the
# command checks by calling `refuse_global_options`.
OPTION_RULES = {
    # These have nothing to do with the user's data.
    "help": OptionRule(ignores=_BOTH),
    "completion": OptionRule(ignores=_BOTH),
    "demo": OptionRule(ignores=_BOTH),
    # Their arguments name the one thing that they work on.
    "export session": OptionRule(ignores=_PROJECT),
    "use": OptionRule(ignores=_PROJECT),
    "project alias": OptionRule(ignores=_PROJECT),
    "project delete": OptionRule(ignores=_PROJECT),
    "project join": OptionRule(ignores=_PROJECT),
    "project rename": OptionRule(ignores=_PROJECT),
    "merge-driver": OptionRule(ignores=_BOTH),
    "install": OptionRule(ignores=_SESSION),
    "uninstall": OptionRule(ignores=_SESSION),
    # These list every project by name, or do what the background job does anyway.
    "projects": OptionRule(ignores=_PROJECT),
    "index": OptionRule(ignores=_PROJECT),
    "fact commit": OptionRule(ignores=_PROJECT),
    # These would write, send or erase more than was asked for.
    "setup": OptionRule(
        ignores=_SESSION,
        refuses=_PROJECT,
        reason="`setup` installs for all projects, and indexes them all.",
    ),
    "project split": OptionRule(refuses=_PROJECT, reason="Name the checkout by its folder."),
    "on": OptionRule(refuses=_BOTH, reason="The switch is for all projects and sessions."),
    "off": OptionRule(refuses=_BOTH, reason="The switch is for all projects and sessions."),
    "config set": OptionRule(
        ignores=_SESSION, refuses=_PROJECT, reason="Your settings hold everywhere."
    ),
    "config unset": OptionRule(
        ignores=_SESSION, refuses=_PROJECT, reason="Your settings hold everywhere."
    ),
    "export backup": OptionRule(refuses=_SESSION, reason="`export session` writes one session."),
    "restore": OptionRule(refuses=_BOTH, reason="A backup is restored as a whole."),
    "sync": OptionRule(refuses=_PROJECT, reason="`sync` exchanges every project."),
    "missing": OptionRule(refuses=_PROJECT, reason="Name what to restore or delete by its ref."),
    "trust": OptionRule(refuses=_PROJECT, reason="`trust` is for the repository that you are in."),
    "import with no project in the store": OptionRule(
        refuses=_PROJECT, reason="Nothing in this store belongs to a project."
    ),
    "forget without REF": OptionRule(
        refuses=_SESSION, reason="This erases all the sessions that match; `forget REF` erases one."
    ),
    # Their answers would pass for filtered ones.
    "sources": OptionRule(refuses=_PROJECT, reason="`sources` counts all projects together."),
    "why": OptionRule(refuses=_PROJECT, reason="`why` can be narrowed only by --session."),
    "status --costs": OptionRule(refuses=_BOTH, reason="Costs are only counted by day."),
}


def refuse_global_options(options: GlobalOptions, use: str) -> None:
    """Raise a usage error if an option was given that `OPTION_RULES` refuses for this use."""
    rule = OPTION_RULES.get(use, OptionRule())
    if flags := [f"--{name}" for name in rule.refuses if getattr(options, name)]:
        raise click.UsageError(f"{rule.reason} Leave out {' and '.join(flags)}.")


def _store_global_option(context: click.Context, option: click.Parameter, value: object) -> None:
    """Copy an option's value, if it was given, to the `GlobalOptions` of this run."""
    if value == "":
        raise click.BadParameter("It is empty.")
    if value:
        setattr(context.ensure_object(GlobalOptions), option.name or "", value)


def _make_global_option(flag: str, **settings: Any) -> click.Option:
    """Return an option whose value goes to `GlobalOptions`, and not to the command's function."""
    return click.Option([flag], expose_value=False, callback=_store_global_option, **settings)


GLOBAL_OPTIONS = (
    _make_global_option(
        "--project", metavar="NAME", help="The project: its name, or a path in it."
    ),
    _make_global_option("--session", metavar="ID", help="The agent session to act as."),
    _make_global_option("--json", is_flag=True, help="Print one JSON object."),
)


as_typed_option = click.option(
    "--as-typed",
    is_flag=True,
    expose_value=False,
    callback=_store_global_option,
    help="Keep what looks like a secret, instead of redacting it.",
)


def make_group(name: str, help: str) -> click.Group:
    """Return a command group that takes the global options."""
    return SuggestingGroup(name, help=help, params=list(GLOBAL_OPTIONS))


def cli_command(
    name: str, parent: click.Group | None = None, **settings: Any
) -> Callable[[Callable[..., None]], click.Command]:
    """Return a decorator that makes a command of a function, which gets `GlobalOptions` first.

    The global options that the command refuses are checked before the function runs. Those that
    it refuses or ignores are left out of its help.
    """
    full_name = f"{parent.name} {name}" if parent else name
    rule = OPTION_RULES.get(full_name, OptionRule())

    def declare(function: Callable[..., None]) -> click.Command:
        @click.make_pass_decorator(GlobalOptions, ensure=True)
        @wraps(function)
        def callback(options: GlobalOptions, /, **parameters: Any) -> None:
            refuse_global_options(options, full_name)
            function(options, **parameters)

        command: click.Command = click.command(name, CommandWithExamples, **settings)(callback)
        for parameter in command.params:
            placeholder = parameter.metavar or (parameter.name or "").upper()
            if parameter.type is click.STRING and placeholder in _PATH_PLACEHOLDERS:
                parameter.type = _UNCHECKED_PATH
        for option in GLOBAL_OPTIONS:
            if option.name in (*rule.ignores, *rule.refuses):
                option = copy.copy(option)
                option.hidden = True
            command.params.append(option)
        if parent:
            parent.add_command(command)
        return command

    return declare


def open_backstory(options: GlobalOptions, project: str | None = None) -> "Backstory":
    """Open the library with the global options. `project` is one that was given as an argument."""
    from backstory.api.backstory import Backstory

    if project and options.project and project != options.project:
        raise click.UsageError("Give the project once.")

    @cache
    def get_terminal_session() -> str:
        from backstory.core.terminal import terminal_session_id

        return terminal_session_id()

    memory = Backstory.open(
        project=project or options.project,
        session=options.session,
        notify=options.warnings.append,
        anonymous=get_terminal_session,
    ).keeping_new_entries()  # Somebody who uses no hooks has no background job.
    return memory.as_typed() if options.as_typed else memory


def combine_options(*decorators: Callable[[Any], Any]) -> Callable[[F], F]:
    """Return one decorator that adds all these options, in this order in `--help`."""

    def decorate(function: F) -> F:
        for decorator in reversed(decorators):
            function = decorator(function)
        return function

    return decorate


def time_option(flag: str, help: str, *, end_of_day: bool = False) -> Callable[[F], F]:
    """Return an option that parses a day, a time or an age such as `7d` into a datetime."""

    def parse(_: click.Context, __: click.Parameter, text: str | None) -> datetime | None:
        if text is None:
            return None
        try:
            return parse_time(text, aware_or_now(None), end_of_day=end_of_day)
        except BadInput as error:
            raise click.BadParameter(str(error)) from None

    return click.option(flag, metavar="WHEN", callback=parse, help=help)


def limit_option(default: int) -> Callable[[F], F]:
    """Return the `--limit N` option, which takes a number from 1 to a million."""
    allowed = click.IntRange(1, 1_000_000)
    help = f"Default {default}."
    return click.option("--limit", type=allowed, default=default, metavar="N", help=help)


session_filter_options = combine_options(
    click.option("--agent", metavar="NAME", help="Only this agent's sessions."),
    time_option("--since", "From this day or time: 2026-03-31, yesterday, 7d."),
    time_option("--until", "Up to this day or time.", end_of_day=True),
)


def print_result(options: GlobalOptions, record: object, text: str) -> None:
    """Print `record` as JSON if `--json` was given, and otherwise print `text`."""
    if options.json:
        print_json(record)
    else:
        click.echo(text)


def print_lines(lines: Iterable[str], if_empty: str = "") -> None:
    """Print the lines, or `if_empty` if there is nothing in them."""
    click.echo("\n".join(lines) or if_empty)


def print_json(value: object) -> None:
    """Print a value, which may hold records, as one line of JSON."""
    click.echo(json.dumps(to_jsonable(value), ensure_ascii=False))


def to_jsonable(value: Any) -> Any:
    """Convert records to dictionaries, and times and paths to strings, at any depth."""
    if is_dataclass(value):
        return {member.name: to_jsonable(getattr(value, member.name)) for member in fields(value)}
    if hasattr(value, "_asdict"):
        return to_jsonable(value._asdict())
    if isinstance(value, dict):
        return {key: to_jsonable(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [to_jsonable(item) for item in value]
    if isinstance(value, datetime):
        return value.isoformat(timespec="seconds")
    return str(value) if isinstance(value, Path) else value


def read_file_or_stdin(file: str) -> str:
    """Return the text of a file, or of stdin if `file` is `-`."""
    if file == "-":
        return decode_text(sys.stdin.buffer.read(), Path("stdin"))
    return decode_text(Path(file).read_bytes(), Path(file))


def ask_yes_no(question: str) -> bool:
    """Ask on stderr, and return whether the answer is yes. No answer, as in a script, is a no."""
    click.echo(f"{question} [y/N] ", nl=False, err=True)
    answer = sys.stdin.readline() if sys.stdin else ""
    is_yes = answer.strip().lower() in ("y", "yes")
    if not (is_yes or (answer and sys.stdin.isatty())):
        click.echo(err=True)  # No terminal has echoed a newline to end the question's line.
    return is_yes


def confirm_or_abort(question: str) -> None:
    """Ask the question, and raise an error unless the answer is yes."""
    if not ask_yes_no(question):
        raise BackstoryError("Nothing was changed. Pass --yes to go ahead without being asked.")
