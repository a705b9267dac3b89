"""The types that describe a client's installation: where it goes, and the parts that it adds."""

import json
import re
import shlex
import shutil
import sys
import sysconfig
import zlib
from collections.abc import Callable, Sequence
from importlib.resources import files
from pathlib import Path
from typing import Any, NamedTuple, Protocol

from backstory.core.errors import NotFound
from backstory.core.files import (
    decode_with_encoding,
)
from backstory.core.paths import Environment

# A client may start the server without these variables, and it would then use another store.
_PATH_VARIABLES = (
    *("BACKSTORY_HOME", "XDG_CONFIG_HOME", "XDG_DATA_HOME", "XDG_CACHE_HOME", "ORG_WORKLOG_DIR"),
    *(f"ORG_AGENT_MEMORY_{suffix}" for suffix in ("DIR", "JOURNAL", "CONFIG", "STATE_DIR")),
)
_NOTICE = "Written by `backstory install`; once edited, it is no longer updated or removed."
_CHECKSUM_LINE = re.compile(
    r"(?m)^[^\w\n]{1,80}Written by `backstory install`.* \[([0-9a-f]{8})\]\W*\Z"
)
_QUOTED_PROGRAM = re.compile(r'"((?:[^"\\\n]|\\.)*/backstory(?:-hook)?(?i:\.exe)?)"')


class InstallPart(Protocol):
    """One thing that Backstory adds to one of a client's files, such as its hooks.

    The methods take the file's text, and raise `ValueError` if they cannot parse it.
    """

    @property
    def path(self) -> Path:
        """The client's file that this part goes in."""

    @property
    def label(self) -> str:
        """The part's name in messages, such as "the MCP server"."""

    def is_installed(self, text: str) -> bool:
        """Return whether the text has this part, in a form that Backstory wrote."""

    def add_to(self, text: str) -> str:
        """Return the text with this part added or updated, or unchanged if it is up to date."""

    def remove_from(self, text: str, original: str) -> str:
        """Return the text without this part. `original` is its outline from before the install."""

    def find_programs(self, text: str) -> list[str]:
        """Return the programs that this part, as the text has it, tells the client to run."""


class InstallTarget(NamedTuple):
    """Where to install (for the user or in a project), and the commands to give a client."""

    environment: Environment
    project: Path | None = None
    """The project's root folder, or None for the user's own settings."""
    is_installing: bool = False
    """False when uninstalling or checking."""

    def scoped_path(self, user_path: Path, project_path: str) -> Path:
        """Return `project_path` under the project if there is one, or else `user_path`."""
        return self.project / project_path if self.project else user_path

    def program_path(self, name: str = "backstory") -> str:
        """Return the absolute path of one of our programs, since a client may have another PATH.

        The path has forward slashes. A missing program raises `NotFound` when installing, and
        otherwise gives its bare name.
        """
        launcher_folder = str(Path(sys.argv[0]).absolute().parent)
        for folder in (sysconfig.get_path("scripts"), launcher_folder, None):  # None is the PATH.
            if path := shutil.which(name, path=folder):
                return Path(path).absolute().as_posix()
        if self.is_installing:
            raise NotFound(f"The {name} command is missing. Install backstory again.")
        return name

    def hook_command(self, agent: str) -> str:
        """Return the shell command that runs `backstory-hook` for an agent."""
        program = self.program_path("backstory-hook")
        # Double quotes suit every shell, unless a POSIX one would expand something inside them.
        if sys.platform == "win32" or set(program).isdisjoint('$`"\\!'):
            return f'"{program}" {agent}'
        return f"{shlex.quote(program)} {agent}"

    def failsafe_hook_command(self, agent: str, *, for_powershell: bool) -> str:
        """Return a hook command that exits 0 even if the program is gone.

        This is for clients that take a hook's failure as a veto.
        """
        if not for_powershell:
            return f"{self.hook_command(agent)}; exit 0"
        program = self.program_path("backstory-hook").replace("'", "''")
        return f"& '{program}' {agent}; exit 0"

    @property
    def path_variables(self) -> dict[str, str]:
        """The environment variables that are set and locate the store, to pass to the server."""
        variables = {}
        for name in _PATH_VARIABLES:
            value = self.environment.variables.get(name)
            # The XDG specification says to ignore a relative path.
            if value and (not name.startswith("XDG") or Path(value).is_absolute()):
                variables[name] = str(self.environment.path_from_variable(name))
        return variables

    @property
    def server_entry(self) -> dict[str, Any]:
        """The MCP server's settings, in the form that most clients take."""
        entry: dict[str, Any] = {"command": self.program_path(), "args": ["mcp"]}
        if variables := self.path_variables:
            entry["env"] = variables
        return entry


class ClientSpec(NamedTuple):
    """How to detect a client on this machine, and what to install in it."""

    title: str
    is_present: Callable[[Environment], bool]
    build_parts: Callable[[InstallTarget], Sequence[InstallPart]]
    """Returns no parts for a project if the client has no project settings."""
    advice: str = ""
    """Shown to the user when an install changes the client's first file."""


class OwnFilePart(NamedTuple):
    """A file that Backstory writes whole.

    Its last line has a checksum, so that a file which the user has edited is left alone.
    """

    path: Path
    content: str
    label: str

    def is_installed(self, text: str) -> bool:
        """Return whether the text ends in our checksum line and has not been edited since."""
        match = _CHECKSUM_LINE.search(text)
        return match is not None and match[1] == _compute_checksum(text[: match.start()])

    def add_to(self, text: str) -> str:
        """Return our content with a checksum line, or the text as it is if it is the user's."""
        if text.strip() and not self.is_installed(text):
            return text
        notice = f"{_NOTICE} [{_compute_checksum(self.content)}]"
        comment = f"<!-- {notice} -->" if self.path.suffix == ".md" else f"// {notice}"
        return f"{self.content}{comment}\n"

    def remove_from(self, text: str, original: str) -> str:
        """Return "" if the file is ours and unedited, or else the text as it is."""
        return "" if self.is_installed(text) else text

    def find_programs(self, text: str) -> list[str]:
        """Return the paths of `backstory` and `backstory-hook` that are quoted in the text."""
        return [json.loads(f'"{escaped}"') for escaped in _QUOTED_PROGRAM.findall(text)]


def make_presence_check(
    program: str, get_folder: Callable[[Environment], Path]
) -> Callable[[Environment], bool]:
    """Return a test of whether a client's folder exists or its program is on the PATH."""

    def is_present(environment: Environment) -> bool:
        return get_folder(environment).is_dir() or is_runnable(program, environment)

    return is_present


def is_runnable(program: str, environment: Environment) -> bool:
    """Return whether `program` is the path of an executable, or the name of one on the PATH."""
    return shutil.which(program, path=environment.variables.get("PATH", "")) is not None


def is_our_server(entry: object) -> bool:
    """Return whether an MCP server's entry runs `backstory mcp` by a path, as ours do."""
    if not isinstance(entry, dict):
        return False
    command = entry.get("command")
    words = list(command) if isinstance(command, list) else [command]
    if isinstance(entry.get("args"), list):
        words += entry["args"]
    return words[1:] == ["mcp"] and bool(re.search(r"[/\\]backstory(?i:\.exe)?$", str(words[0])))


def read_config_text(path: Path) -> str:
    """Read a client's file as text, in whichever encoding it was saved."""
    text, _ = decode_with_encoding(path.read_bytes(), path)
    return text


def read_asset(name: str) -> str:
    """Return the text of a file in this package's `assets` folder."""
    return files("backstory.install").joinpath("assets", name).read_text("utf-8")


def make_skill_part(target: InstallTarget, client_folder: Path) -> OwnFilePart:
    """Return the part that puts our skill, with the program's path, in the client's `skills/`."""
    program = json.dumps(target.program_path(), ensure_ascii=False)
    path_hint = f"If `backstory` is not on the PATH, it is {program}."
    content = f"{read_asset('backstory/SKILL.md')}\n{path_hint}\n\n"
    return OwnFilePart(client_folder / "skills/backstory/SKILL.md", content, "the skill")


def _compute_checksum(text: str) -> str:
    """Return the text's CRC-32 in hex, ignoring differences in whitespace."""
    return f"{zlib.crc32(' '.join(text.split()).encode(errors='replace')):08x}"
