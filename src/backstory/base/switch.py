"""The one switch for every integration. It is a file, so it works even if the settings do not."""

from backstory.base.access import is_there
from backstory.base.environment import Environment
from backstory.base.files import PRIVATE_FILE, make_private_folder


def is_on(environment: Environment) -> bool:
    return not is_there(environment.state / "off")


def switch(environment: Environment, *, on: bool) -> None:
    if not on:
        (make_private_folder(environment.state) / "off").touch(PRIVATE_FILE)
    elif not is_on(environment):
        (environment.state / "off").replace(environment.state / "on")
        (environment.state / "on").touch()


def last_turned_on(environment: Environment) -> int:
    """In milliseconds; 0 if it has never been off."""
    try:
        return (environment.state / "on").stat().st_mtime_ns // 1_000_000
    except OSError:
        return 0
