"""The files that an export writes for the user."""

import os
from pathlib import Path

from backstory.base.environment import Environment
from backstory.base.errors import BadInput
from backstory.base.files import write_atomically


def check_output_path(path: Path, environment: Environment, *, force: bool) -> None:
    if path.resolve().is_relative_to(environment.data_dir.resolve()):
        raise BadInput(f"{path} is inside Backstory's own store. Choose another place.")
    if path.exists() and not path.is_file():
        raise BadInput(f"{path} is not a file. Give the name of a file to write.")
    if os.path.lexists(path) and not force:
        raise BadInput(f"{path} exists. Pass --force to replace it.")


def write_export_files(pages: dict[Path, str], environment: Environment, *, force: bool) -> None:
    """None is written if one is in the way. One that already has its text is left alone."""
    contents = {path: text.encode(errors="replace") for path, text in pages.items()}
    due = {
        path: content
        for path, content in contents.items()
        if not (path.is_file() and path.read_bytes() == content)
    }
    for path in due:
        check_output_path(path, environment, force=force)
    for path, content in due.items():
        write_atomically(path, content, durable=path.exists())
