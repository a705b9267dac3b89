"""What a client's description is made from: where to install, and the commands to give it."""

import json
import os
import re
import shlex
import shutil
import sys
import sysconfig
import zlib
from collections.abc import Callable, Sequence
from contextlib import suppress
from hashlib import sha256
from importlib.resources import files
from pathlib import Path
from typing import Any, NamedTuple, Protocol

from backstory.core.errors import NotFound
from backstory.core.files import (
    decode_with_encoding,
    path_exists,
    remove_temp_files,
    write_atomically,
)
from backstory.core.paths import Environment

# A client may start the server without these, and it would then use another store.
_PATH_VARIABLES = (
    *("BACKSTORY_HOME", "XDG_CONFIG_HOME", "XDG_DATA_HOME", "XDG_CACHE_HOME", "ORG_WORKLOG_DIR"),
    *(f"ORG_AGENT_MEMORY_{one}" for one in ("DIR", "JOURNAL", "CONFIG", "STATE_DIR")),
)


class InstallPart(Protocol):
    """Something of ours in one file. A text that cannot be understood raises `ValueError`."""

    @property
    def path(self) -> Path: ...

    @property
    def label(self) -> str:
        """What it is, for a message."""

    def is_installed(self, text: str) -> bool: ...

    def add_to(self, text: str) -> str:
        """The same text if it is there as it should be."""

    def remove_from(self, text: str, original: str) -> str:
        """`original` is the file as it was before anything of ours went in."""

    def find_programs(self, text: str) -> list[str]:
        """Those that it has the client run."""


class InstallTarget(NamedTuple):
    environment: Environment
    project: Path | None = None
    """None for the user's own settings."""
    is_installing: bool = False

    def scoped_path(self, user_path: Path, project_path: str) -> Path:
        return self.project / project_path if self.project else user_path

    def program_path(self, name: str = "backstory") -> str:
        """An absolute path with forward slashes, since a client may have another PATH."""
        folders = (sysconfig.get_path("scripts"), str(Path(sys.argv[0]).absolute().parent), None)
        found = next(filter(None, (shutil.which(name, path=one) for one in folders)), None)
        if not found and self.is_installing:
            raise NotFound(f"The {name} command is missing. Install backstory again.")
        return Path(found).absolute().as_posix() if found else name

    def hook_command(self, agent: str) -> str:
        program = self.program_path("backstory-hook")
        # Double quotes suit every shell, unless a POSIX one would expand something inside them.
        is_plain = sys.platform == "win32" or not set(program) & set('$`"\\!')
        return f'"{program}" {agent}' if is_plain else f"{shlex.quote(program)} {agent}"

    def failsafe_hook_command(self, agent: str, *, for_powershell: bool) -> str:
        """It exits 0 even once the program is gone, for clients that take a failure as a veto."""
        if not for_powershell:
            return f"{self.hook_command(agent)}; exit 0"
        program = self.program_path("backstory-hook").replace("'", "''")
        return f"& '{program}' {agent}; exit 0"

    @property
    def path_variables(self) -> dict[str, str]:
        given, paths = self.environment.variables, self.environment.path_from_variable
        return {
            name: str(paths(name))
            for name in _PATH_VARIABLES
            if given.get(name) and (name[:3] != "XDG" or Path(given[name]).is_absolute())
        }

    @property
    def server_entry(self) -> dict[str, Any]:
        """The entry that most clients take."""
        entry: dict[str, Any] = {"command": self.program_path(), "args": ["mcp"]}
        return entry | ({"env": self.path_variables} if self.path_variables else {})


class ClientSpec(NamedTuple):
    title: str
    is_present: Callable[[Environment], bool]
    build_parts: Callable[[InstallTarget], Sequence[InstallPart]]
    """None at all if it has no settings in a project."""
    advice: str = ""
    """Said once its first file has changed."""


def make_presence_check(
    program: str, folder: Callable[[Environment], Path]
) -> Callable[[Environment], bool]:
    def is_present(environment: Environment) -> bool:
        on_path = shutil.which(program, path=environment.variables.get("PATH", ""))
        return folder(environment).is_dir() or on_path is not None

    return is_present


def is_our_server(entry: object) -> bool:
    if not isinstance(entry, dict):
        return False
    command, more = entry.get("command"), entry.get("args", [])
    words = [
        *(command if isinstance(command, list) else [command]),
        *(more if isinstance(more, list) else []),
    ]
    return words[1:] == ["mcp"] and bool(re.search(r"[/\\]backstory(?i:\.exe)?$", str(words[0])))


# A whole file of ours. Its last line has a checksum, so that an edited one is left alone.


_NOTICE = "Written by `backstory install`; once edited, it is no longer updated or removed."
_LAST_LINE = re.compile(
    r"(?m)^[^\w\n]{1,80}Written by `backstory install`.* \[([0-9a-f]{8})\]\W*\Z"
)
_PROGRAM = re.compile(r'"((?:[^"\\\n]|\\.)*/backstory(?:-hook)?(?i:\.exe)?)"')


class OwnFilePart(NamedTuple):
    path: Path
    content: str
    label: str

    def is_installed(self, text: str) -> bool:
        found = _LAST_LINE.search(text)
        return found is not None and found[1] == _checksum(text[: found.start()])

    def add_to(self, text: str) -> str:
        if text.strip() and not self.is_installed(text):
            return text
        line = f"{_NOTICE} [{_checksum(self.content)}]"
        return self.content + (
            f"<!-- {line} -->\n" if self.path.suffix == ".md" else f"// {line}\n"
        )

    def remove_from(self, text: str, original: str) -> str:
        return "" if self.is_installed(text) else text

    def find_programs(self, text: str) -> list[str]:
        return [json.loads(f'"{one}"') for one in _PROGRAM.findall(text)]


def _checksum(text: str) -> str:
    return f"{zlib.crc32(' '.join(text.split()).encode(errors='replace')):08x}"


def read_asset(name: str) -> str:
    return files("backstory.install").joinpath("assets", name).read_text("utf-8")


def skill_part(site: InstallTarget, folder: Path) -> OwnFilePart:
    """`folder` is the client's own, which holds `skills/`."""
    program = json.dumps(site.program_path(), ensure_ascii=False)
    where = f"If `backstory` is not on the PATH, it is {program}."
    content = f"{read_asset('backstory/SKILL.md')}\n{where}\n\n"
    return OwnFilePart(folder / "skills/backstory/SKILL.md", content, "the skill")


# A file as it was before anything of ours went in.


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
