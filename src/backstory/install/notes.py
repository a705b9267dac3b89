"""The notes in `state/backups/` that let an uninstall undo an install. They hold no secret."""

import json
import os
from contextlib import suppress
from hashlib import sha256
from pathlib import Path
from typing import Any

from backstory.core.errors import BadInput
from backstory.core.files import (
    decode_with_encoding,
    path_exists,
    remove_temp_files,
    write_atomically,
)
from backstory.core.paths import Environment
from backstory.store.locks import file_lock

LOCK_TIMEOUT_SECONDS = 30
_NOTE_SUFFIX = ".note"


class InstallNote:
    """The outline of a client's file from before the install, and the paths that were created.

    It is kept until the uninstall, so a note that `exists` shows an installation.
    """

    def __init__(self, environment: Environment, path: Path) -> None:
        path_hash = sha256(os.fsencode(path)).hexdigest()[:12]
        self._path = path
        # Backstory 0.1.0 kept a copy of the whole file here, and no outline in the note.
        self._copy_file = _get_folder(environment) / f"{path_hash}-{path.name}"
        self._note_file = self._copy_file.with_suffix(_NOTE_SUFFIX)

    @property
    def exists(self) -> bool:
        """Whether a note has been saved and not yet discarded."""
        return path_exists(self._note_file)

    def save(self, content: bytes | None) -> None:
        """Note the outline of the file's content (None if it is absent), and the missing paths."""
        self.discard()
        paths = (self._path, *self._path.parents)
        missing = [str(path) for path in paths if not os.path.lexists(path)]
        self._write({"of": str(self._path), "created": missing}, content or b"")

    def outline(self) -> str:
        """Return the outline of the file from before the install.

        If that is unknown, it is `{}` for a JSON file that the install did not create, and else "".
        """
        if isinstance(outline := _read_note(self._note_file).get("outline"), str):
            return outline
        if path_exists(self._copy_file):
            return self._make_outline(self._copy_file.read_bytes())
        is_json = self._path.suffix.startswith(".json")
        return "{}\n" if is_json and self._path not in self.created_paths() else ""

    def created_paths(self) -> list[Path]:
        """Return the file and folders that the install created, innermost first."""
        return [Path(path) for path in _read_note(self._note_file).get("created", [])]

    def add_outline_of_copy(self) -> None:
        """Put the outline of the copy, if there is one that can be read, in the note."""
        with suppress(FileNotFoundError, BadInput, ValueError):
            self._write(_read_note(self._note_file), self._copy_file.read_bytes())

    def discard(self) -> None:
        """Delete the note, and any copy."""
        for path in (self._copy_file, self._note_file):
            remove_temp_files(path)
            path.unlink(missing_ok=True)

    def _write(self, note: dict[str, Any], content: bytes) -> None:
        """Write the note, with the outline of `content`."""
        note = note | {"outline": self._make_outline(content)}
        write_atomically(self._note_file, json.dumps(note).encode())

    def _make_outline(self, content: bytes) -> str:
        """Return the outline of the file's bytes, in whichever encoding they are."""
        from backstory.install.outline import make_outline  # Every job imports this module.

        text, _ = decode_with_encoding(content, self._path)
        return make_outline(self._path, text)


def get_install_lock_file(environment: Environment) -> Path:
    """Return the file that is locked while clients' files or the notes of them are written."""
    return environment.state_dir / "install.lock"


def replace_copies_with_outlines(environment: Environment) -> None:
    """Delete the copies of clients' files that Backstory 0.1.0 made, keeping their outlines.

    Whatever is not a note goes, since an interrupted install may have left a copy without one.
    """
    folder = _get_folder(environment)
    if all(path.suffix == _NOTE_SUFFIX for path in folder.glob("*")):
        return
    with file_lock(get_install_lock_file(environment), timeout=LOCK_TIMEOUT_SECONDS):
        for note_file in list(folder.glob(f"*{_NOTE_SUFFIX}")):
            if isinstance(client_file := _read_note(note_file).get("of"), str):
                InstallNote(environment, Path(client_file)).add_outline_of_copy()
        for path in list(folder.iterdir()):
            if path.suffix != _NOTE_SUFFIX and path.is_file():
                path.unlink(missing_ok=True)


def _get_folder(environment: Environment) -> Path:
    """Return the folder of the notes."""
    return environment.state_dir / "backups"


def _read_note(path: Path) -> dict[str, Any]:
    """Return a note's fields, or none if it is missing or damaged."""
    with suppress(OSError, ValueError):
        if isinstance(note := json.loads(path.read_bytes()), dict):
            return note
    return {}
