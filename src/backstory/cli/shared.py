"""What the commands have in common: three options, the filters, JSON output and confirmation."""

import json
import sys
from collections.abc import Callable
from dataclasses import dataclass, field, fields, is_dataclass
from datetime import datetime
from functools import cache
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeVar

import click

from backstory.cli.help import CommandWithExamples, SuggestingGroup
from backstory.core.errors import BackstoryError, BadInput
from backstory.core.files import decode_text
from backstory.core.time import aware_or_now, parse_time

if TYPE_CHECKING:
    from backstory.api.backstory import Backstory


F = TypeVar("F", bound=Callable[..., Any])

# The shell completes what has one of these placeholders. Checking the path is the library's job.
_PATHS = ("PATH", "FILE", "FOLDER", "PLAN.md")
_ANY_PATH = click.Path(readable=False)


@dataclass
class GlobalOptions:
    """The options that may stand before or after the verb."""

    project: str | None = None
    session: str | None = None
    json: bool = False
    warnings: list[str] = field(default_factory=list)
    """Printed after a success. A failure prints its cause alone."""


def _remember(context: click.Context, option: click.Parameter, value: object) -> None:
    if value == "":
        raise click.BadParameter("It is empty.")
    if value:
        setattr(context.ensure_object(GlobalOptions), option.name or "", value)


def _shared(name: str, help: str, metavar: str | None = None) -> click.Option:
    is_flag = metavar is None or None  # To click, False means that the value may be left out.
    return click.Option(
        [name], help=help, metavar=metavar, is_flag=is_flag, expose_value=False, callback=_remember
    )


GLOBAL_OPTIONS = (
    _shared("--project", "The project: its name, or a path in it.", "NAME"),
    _shared("--session", "The agent session that this is about.", "ID"),
    _shared("--json", "Print one JSON object."),
)


def _placeholder(parameter: click.Parameter) -> str:
    return parameter.metavar or (parameter.name or "").upper()


def make_group(name: str, help: str) -> click.Group:
    return SuggestingGroup(name, help=help, params=list(GLOBAL_OPTIONS))


def cli_command(
    name: str, parent: click.Group | None = None, **settings: Any
) -> Callable[[Callable[..., None]], click.Command]:
    """Declare a command. Its function is handed the `Shared` options first."""

    def declare(function: Callable[..., None]) -> click.Command:
        with_shared = click.make_pass_decorator(GlobalOptions, ensure=True)(function)
        declared: click.Command = click.command(name, CommandWithExamples, **settings)(with_shared)
        for parameter in declared.params:
            if parameter.type is click.STRING and _placeholder(parameter) in _PATHS:
                parameter.type = _ANY_PATH
        declared.params.extend(GLOBAL_OPTIONS)
        if parent:
            parent.add_command(declared)
        return declared

    return declare


def open_backstory(shared: GlobalOptions, project: str | None = None) -> "Backstory":
    """The library, for a caller at a terminal. `project` is one that was given as an argument."""
    from backstory.api.backstory import Backstory

    if project and shared.project and project != shared.project:
        raise click.UsageError("Give the project once.")

    @cache
    def terminal() -> str:
        from backstory.core.terminal import terminal_session_id

        return terminal_session_id()

    return Backstory.open(
        project=project or shared.project,
        session=shared.session,
        notify=shared.warnings.append,
        anonymous=terminal,
    )


def time_option(name: str, help: str, *, end_of_day: bool = False) -> Callable[[F], F]:
    def parse(_: click.Context, __: click.Parameter, text: str | None) -> datetime | None:
        try:
            return (
                None
                if text is None
                else parse_time(text, aware_or_now(None), end_of_day=end_of_day)
            )
        except BadInput as error:
            raise click.BadParameter(str(error)) from None

    return click.option(name, metavar="WHEN", callback=parse, help=help)


def limit_option(default: int) -> Callable[[F], F]:
    kind = click.IntRange(1, 1_000_000)
    return click.option(
        "--limit", type=kind, default=default, metavar="N", help=f"Default {default}."
    )


def session_filter_options(function: F) -> F:
    function = time_option("--until", "Up to this day or time.", end_of_day=True)(function)
    function = time_option("--since", "From this day or time: 2026-03-31, yesterday, 7d.")(function)
    return click.option("--agent", metavar="NAME", help="Only this agent's sessions.")(function)


def print_json(value: object) -> None:
    click.echo(json.dumps(to_jsonable(value), ensure_ascii=False))


def to_jsonable(value: Any) -> Any:
    """Records as dictionaries, and times in ISO form."""
    if is_dataclass(value):
        return {one.name: to_jsonable(getattr(value, one.name)) for one in fields(value)}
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
    """`-` is stdin."""
    content = sys.stdin.buffer.read() if file == "-" else Path(file).read_bytes()
    return decode_text(content, Path("stdin" if file == "-" else file))


def ask_yes_no(question: str) -> bool:
    """No answer, as from a script, is a no."""
    click.echo(f"{question} [y/N] ", nl=False, err=True)
    answer = sys.stdin.readline() if sys.stdin else ""
    is_yes = answer.strip().lower() in ("y", "yes")
    if not (is_yes or (answer and sys.stdin.isatty())):
        click.echo(err=True)
    return is_yes


def confirm_or_abort(question: str) -> None:
    if not ask_yes_no(question):
        raise BackstoryError("Nothing was changed. Pass --yes to go ahead without being asked.")
