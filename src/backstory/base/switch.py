"""The one switch for every integration. It is a file, so it works even if the settings do not."""

from backstory.base.access import path_exists
from backstory.base.environment import Environment
from backstory.base.files import PRIVATE_FILE_MODE, make_private_folder


def is_switched_on(environment: Environment) -> bool:
    return not path_exists(environment.state_dir / "off")


def set_switch(environment: Environment, *, on: bool) -> None:
    if not on:
        (make_private_folder(environment.state_dir) / "off").touch(PRIVATE_FILE_MODE)
    elif not is_switched_on(environment):
        (environment.state_dir / "off").replace(environment.state_dir / "on")
        (environment.state_dir / "on").touch()


def last_switched_on_at(environment: Environment) -> int:
    """In milliseconds; 0 if it has never been off."""
    try:
        return (environment.state_dir / "on").stat().st_mtime_ns // 1_000_000
    except OSError:
        return 0
