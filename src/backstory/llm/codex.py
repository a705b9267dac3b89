"""Prepare a call to Codex that has the user's login and provider, and nothing else of theirs.

Codex has no switch that leaves out the AGENTS.md in its home. So each call gets a home of its
own, whose settings are ours apart from those that say which model to reach, and how.
"""

import sys
from pathlib import Path
from typing import Any

import tomlkit

from backstory.core.errors import BadInput, ModelError
from backstory.core.paths import Environment
from backstory.core.settings import read_toml

_PROVIDER_KEYS = (
    *("model", "model_provider", "model_providers", "openai_base_url", "chatgpt_base_url"),
    *("forced_login_method", "forced_chatgpt_workspace_id"),
)
# These are linked, because Codex writes a renewed login in place, and the old one stops working.
_SHARED_FILES = ("auth.json", "auth.lock", ".env", "managed_config.toml")
_FEATURES_OFF = ("hooks", "shell_tool", "shell_snapshot", "plugins", "apps", "image_generation")
_OUR_SETTINGS = {
    "model_reasoning_effort": "low",
    "web_search": "disabled",
    "project_root_markers": [],  # Or a repository around the folder would count as the project.
    "project_doc_max_bytes": 0,
    "include_environment_context": False,
    "check_for_update_on_startup": False,
    "analytics": {"enabled": False},
    "agents": {"enabled": False},
    "skills": {"include_instructions": False, "bundled": {"enabled": False}},
    "features": dict.fromkeys(_FEATURES_OFF, False),
}


def build_codex_arguments(model: str) -> list[str]:
    """Return the arguments that run `codex` read-only, with no transcript, on standard input."""
    arguments = ["exec", "--ephemeral", "--json", "--skip-git-repo-check", "-s", "read-only"]
    return [*arguments, "-m", model, "-"] if model else [*arguments, "-"]


def make_codex_home(folder: Path, instructions: str, environment: Environment) -> Path:
    """Create a home for one call inside `folder`, and return it."""
    users_home = environment.path_from_variable("CODEX_HOME") or environment.home / ".codex"
    provider = _read_provider_settings(users_home)
    home = folder / "codex"
    home.mkdir()
    instructions_file = home / "instructions.md"
    instructions_file.write_text(instructions, "utf-8")
    config = provider | _OUR_SETTINGS | {"model_instructions_file": str(instructions_file)}
    (home / "config.toml").write_text(tomlkit.dumps(config), "utf-8")
    for name in _SHARED_FILES:
        if not (users_home / name).exists():
            continue
        if sys.platform == "win32":  # A symbolic link needs a privilege there.
            (home / name).hardlink_to(users_home / name)
        else:
            (home / name).symlink_to(users_home / name)
    return home


def _read_provider_settings(users_home: Path) -> dict[str, Any]:
    """Return the user's choice of model and provider, or raise `ModelError` if it is unusable."""
    try:
        config = read_toml(users_home / "config.toml")
    except BadInput as error:
        raise ModelError(str(error)) from None
    profiles = config.get("profiles")
    profile = profiles.get(str(config.get("profile"))) if isinstance(profiles, dict) else None
    if isinstance(profile, dict):
        config |= profile
    is_in_keyring = config.get("cli_auth_credentials_store") in ("keyring", "auto")
    has_other_provider = config.get("model_provider", "openai") != "openai"
    if is_in_keyring and not (has_other_provider or (users_home / "auth.json").exists()):
        raise ModelError(
            "its login is in the keyring, which gives it only to Codex's own folder. Log in with "
            "another folder as CODEX_HOME, and name that in summarizer.environment"
        )
    return {key: config[key] for key in _PROVIDER_KEYS if key in config}
