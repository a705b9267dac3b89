"""A file as it was before anything of ours went in."""

import json
import os
from contextlib import suppress
from hashlib import sha256
from pathlib import Path

from backstory.base.access import path_exists
from backstory.base.environment import Environment
from backstory.base.files import decode_with_encoding, remove_temp_files, write_atomically


class ConfigBackup:
    """Kept until they come out, so one that `exists` shows an installation."""

    def __init__(self, environment: Environment, path: Path) -> None:
        name = sha256(os.fsencode(path)).hexdigest()[:12]
        self._path = path
        self._copy = environment.state_dir / "backups" / f"{name}-{path.name}"
        self._note = self._copy.with_suffix(".note")

    def save(self, content: bytes | None) -> None:
        self.discard()
        if content is not None:
            write_atomically(self._copy, content)
        created = [str(p) for p in (self._path, *self._path.parents) if not os.path.lexists(p)]
        write_atomically(
            self._note, json.dumps({"of": str(self._path), "created": created}).encode()
        )

    @property
    def exists(self) -> bool:
        return path_exists(self._note)

    def original_text(self) -> str:
        if path_exists(self._copy):
            return decode_with_encoding(self._copy.read_bytes(), self._copy)[0]
        is_json = self._path.suffix.startswith(".json")
        return "{}\n" if is_json and self._path not in self.created_paths() else ""

    def created_paths(self) -> list[Path]:
        """The file and the folders that were not there before, innermost first."""
        with suppress(OSError, ValueError, LookupError):
            return [Path(path) for path in json.loads(self._note.read_bytes())["created"]]
        return []

    def discard(self) -> None:
        for path in (self._copy, self._note):
            remove_temp_files(path)
            path.unlink(missing_ok=True)
