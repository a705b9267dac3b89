"""Whether each client is wired to us, for `doctor`."""

import shutil
from collections.abc import Iterator, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

from backstory.agents import codex, signs
from backstory.agents.registry import AGENT_TITLES
from backstory.base.environment import Environment
from backstory.base.errors import BadInput
from backstory.base.files import decode_with_encoding
from backstory.base.findings import FAULT, OK, WARNING, Finding
from backstory.base.settings import read_toml
from backstory.install import codex_trust, hook_file
from backstory.install.backup import ConfigBackup
from backstory.install.clients import CLIENTS
from backstory.install.hook_file import HooksPart, InstalledHook
from backstory.install.json_file import ListItemPart
from backstory.install.site import InstallPart, InstallTarget

_SLACK = 60_000


def check_clients(
    environment: Environment, project: Path | None, last_started: Mapping[str, int]
) -> Iterator[Finding]:
    """`last_started` is when each agent's latest session began."""
    sites = [InstallTarget(environment)]
    sites += [InstallTarget(environment, project)] * bool(project and project != environment.home)
    for agent, client in CLIENTS.items():
        if not client.is_present(environment):
            continue
        pieces = [(site, one) for site in sites for one in client.build_parts(site)]
        found = [
            finding
            for site, piece in pieces
            if not isinstance(piece, ListItemPart)
            for finding in _check(site, agent, piece, last_started.get(agent, 0))
        ]
        hooks = (one for _, one in pieces if found and isinstance(one, HooksPart))
        for path in dict.fromkeys(path for one in hooks for path in one.override_files):
            with suppress(BadInput, OSError, ValueError):
                if setting := hook_file.find_disabling_setting(
                    decode_with_encoding(path.read_bytes(), path)[0]
                ):
                    yield Finding(agent, FAULT, f"{path} sets {setting}.", "Take that out.")
        absent = f"Backstory is not installed in {client.title}."
        yield from dict.fromkeys(found) or [
            Finding(agent, WARNING, absent, f"Run `backstory install {agent}`.")
        ]


def _check(
    site: InstallTarget, agent: str, piece: InstallPart, last_started: int
) -> Iterator[Finding]:
    environment, path = site.environment, piece.path
    named = f"{agent} --scope project" if site.project else agent
    again = f"Run `backstory install {named}`."
    try:
        text = decode_with_encoding(path.read_bytes(), path)[0] if path.exists() else ""
        is_ours, programs = piece.is_installed(text), piece.find_programs(text)
        setting = hook_file.find_disabling_setting(text) if isinstance(piece, HooksPart) else ""
    except (BadInput, OSError, ValueError) as error:
        yield Finding(agent, FAULT, f"{path} cannot be read: {error}", f"Mend it. {again}")
        return
    if setting:
        yield Finding(agent, FAULT, f"{path} sets {setting}.", "Take that out.")
    if lost := [one for one in programs if not _can_run(environment, one)]:
        said = f"For {piece.label}, {path} names {lost[0]}, which cannot be run."
        mend = again if is_ours else "Correct its path, or take it out."
        yield Finding(agent, FAULT, said, mend)
    elif not (is_ours or programs):
        if ConfigBackup(environment, path).exists:
            mend = f"{again} If that was meant, run `backstory uninstall {named}`."
            yield Finding(agent, FAULT, f"{path} has lost {piece.label}.", mend)
    elif not isinstance(piece, HooksPart):
        yield Finding(agent, OK, f"{path} has {piece.label}.")
    elif missing := piece.timeouts.keys() - {one.event for one in piece.find_hooks(text)}:
        yield Finding(agent, FAULT, f"{path} has no hook for {', '.join(sorted(missing))}.", again)
    elif not setting:
        installed, ran = path.stat().st_mtime_ns // 1_000_000, signs.last_run_at(environment, agent)
        is_skipped = not site.project and last_started > max(installed, ran) + _SLACK
        hooks = piece.find_hooks(text)
        yield from _check_use(environment, agent, path, hooks, is_skipped=is_skipped)


def _check_use(
    environment: Environment,
    agent: str,
    path: Path,
    hooks: list[InstalledHook],
    *,
    is_skipped: bool,
) -> Iterator[Finding]:
    try:
        config = _codex_config(environment) if agent == "codex" else None
    except (BadInput, OSError) as error:
        yield Finding(agent, FAULT, str(error), "Mend it, or Codex will not start.")
        return
    if config is not None and codex_trust.get_toml_table(config, "features").get("hooks") is False:
        mend = "Take `hooks = false` out of [features] in its config.toml."
        yield Finding(agent, FAULT, "Codex has hooks switched off.", mend)
    elif config is not None and not all(
        codex_trust.is_codex_hook_trusted(config, path, one) for one in hooks
    ):
        said = f"Codex does not trust the hooks in {path} yet, and skips them."
        mend = "Start `codex`, and accept when it asks."
        yield Finding(agent, FAULT if is_skipped else WARNING, said, mend)
    elif is_skipped:
        said = f"The latest session of {AGENT_TITLES[agent]} did not run the hooks in {path}."
        mend = "Start it again, with the same HOME and BACKSTORY_HOME as this command."
        yield Finding(agent, WARNING, said, mend)
    else:
        yield Finding(
            agent, OK, f"The hooks are in {path}{', and trusted' * (config is not None)}."
        )


def _can_run(environment: Environment, program: str) -> bool:
    return shutil.which(program, path=environment.variables.get("PATH", "")) is not None


def _codex_config(environment: Environment) -> dict[str, Any]:
    return read_toml(codex.codex_config_folder(environment) / "config.toml")
