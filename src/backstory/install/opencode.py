"""opencode, which has plugins in place of hooks."""

import json
from contextlib import suppress
from pathlib import Path

from backstory.base.environment import Environment
from backstory.base.errors import BadInput
from backstory.base.files import decode_with_encoding
from backstory.install.json_file import McpServerPart
from backstory.install.own_file import OwnFilePart, read_asset, skill_part
from backstory.install.site import ClientSpec, InstallPart, InstallTarget, make_presence_check

_BARE = '{\n  "$schema": "https://opencode.ai/config.json"\n}\n'


class _Server(McpServerPart):
    """opencode writes `$schema` into a file that lacks it, which would then outlive us."""

    def add_to(self, text: str) -> str:
        return super().add_to(text or _BARE)

    def remove_from(self, text: str, original: str) -> str:
        left = super().remove_from(text, original)
        return "" if left == _BARE and not original else left


def _folder(environment: Environment) -> Path:
    configs = environment.path_from_variable("XDG_CONFIG_HOME") or environment.home / ".config"
    return environment.path_from_variable("OPENCODE_CONFIG_DIR") or configs / "opencode"


def _settings(folders: list[Path]) -> Path:
    """They are all read. The one that has our server already, or else the one that wins."""
    paths = [one / name for one in folders for name in ("opencode.jsonc", "opencode.json")]
    for path in paths:
        with suppress(BadInput, OSError, ValueError):
            if McpServerPart(path, "mcp", {}).find_entry(
                decode_with_encoding(path.read_bytes(), path)[0]
            ):
                return path
    return next(filter(Path.exists, paths), paths[1])


def _pieces(site: InstallTarget) -> list[InstallPart]:
    folder = site.scoped_path(_folder(site.environment), ".opencode")
    program = json.dumps(site.program_path("backstory-hook"), ensure_ascii=False)
    plugin = read_asset("opencode.js").replace('"backstory-hook"', program)
    entry = {"type": "local", "command": [site.program_path(), "mcp"]}
    more = {"environment": site.path_variables} if site.path_variables else {}
    return [
        OwnFilePart(folder / "plugins/backstory.js", plugin, "the plugin"),
        _Server(_settings([folder, *filter(None, [site.project])]), "mcp", entry | more),
        skill_part(site, folder),
    ]


OPENCODE_CLIENT = ClientSpec("opencode", make_presence_check("opencode", _folder), _pieces)
