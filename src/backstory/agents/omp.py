"""Read the sessions of omp (Oh My Pi), which writes pi's format under `~/.omp`.

Files in a folder named by pi's variables are found with pi's, and told apart by their first line.
"""

from pathlib import Path

from backstory.agents import pi
from backstory.core.paths import Environment


def _list_session_folders(environment: Environment) -> list[Path]:
    """Return omp's folders of sessions: the default one, each profile's and the XDG one."""
    base = environment.home / (environment.variables.get("PI_CONFIG_DIR") or ".omp")
    roots = [base / "agent" / "sessions", *sorted(base.glob("profiles/*/agent/sessions"))]
    if data := environment.path_from_variable("XDG_DATA_HOME"):
        roots.append(data / "omp" / "sessions")
    return roots


AGENT = pi.AGENT._replace(roots=_list_session_folders, resume_template="omp -r {}")
