"""pi and omp, which take the same extension. It is kept as modules and installed as one file."""

import json
import re
from pathlib import Path

from backstory.base.environment import Environment
from backstory.install.own_file import OwnFilePart, read_asset
from backstory.install.site import ClientSpec, InstallPart, InstallTarget, make_presence_check

_MODULES = ("host", "command", "display", "events", "tools", "capture", "backstory")
_OWN_IMPORT = re.compile(r'(?m)^import [^;]* from "\./\w+\.ts";\n')
_BLANK = "= null; // `backstory install` fills this in."
_FILE = "extensions/backstory.ts"


def _extension(site: InstallTarget, path: Path) -> OwnFilePart:
    main, hook = (json.dumps(site.program_path(one)) for one in ("backstory", "backstory-hook"))
    # With its slashes escaped, `doctor` does not take a folder named backstory for a program.
    variables = json.dumps(site.path_variables).replace("/", r"\/")
    filled = f"= {{\n  main: {main},\n  hook: {hook},\n  variables: {variables},\n}};"
    source = "\n".join(_OWN_IMPORT.sub("", read_asset(f"pi/{name}.ts")) for name in _MODULES)
    return OwnFilePart(path, source.replace(_BLANK, filled) + "\n", "the extension")


def _pi_folder(environment: Environment) -> Path:
    return environment.path_from_variable("PI_CODING_AGENT_DIR") or environment.home / ".pi/agent"


def _omp_root(environment: Environment) -> Path:
    return environment.home / (environment.variables.get("PI_CONFIG_DIR") or ".omp")


def _omp_folder(environment: Environment) -> Path:
    variables = environment.variables
    profile = variables.get("OMP_PROFILE", variables.get("PI_PROFILE", "")).strip()
    if profile != "default" and re.fullmatch(r"[a-z0-9][a-z0-9._-]*", profile):
        return _omp_root(environment) / "profiles" / profile / "agent"
    return environment.path_from_variable("PI_CODING_AGENT_DIR") or _omp_root(environment) / "agent"


def _pi(site: InstallTarget) -> list[InstallPart]:
    return [_extension(site, site.scoped_path(_pi_folder(site.environment), ".pi") / _FILE)]


def _omp(site: InstallTarget) -> list[InstallPart]:
    """It is added to the active profile, and checked in and removed from them all."""
    paths = [site.scoped_path(_omp_folder(site.environment), ".omp") / _FILE]
    if not (site.is_installing or site.project):
        root = _omp_root(site.environment)
        paths += sorted([*root.glob(f"agent/{_FILE}"), *root.glob(f"profiles/*/agent/{_FILE}")])
    return [_extension(site, path) for path in dict.fromkeys(paths)]


PI_CLIENT = ClientSpec(
    "pi", make_presence_check("pi", _pi_folder), _pi, "In a pi that is running, type /reload."
)
OMP_CLIENT = ClientSpec("omp", make_presence_check("omp", _omp_root), _omp)
