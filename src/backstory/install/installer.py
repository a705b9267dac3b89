"""Install and uninstall. A file is backed up before it is first changed."""

import os
import shutil
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import reduce
from pathlib import Path
from typing import Any, NamedTuple

from backstory.agents import codex
from backstory.agents.registry import AGENT_TITLES
from backstory.core.errors import FAULT, OK, WARNING, BadInput, Finding
from backstory.core.files import decode_with_encoding, remove_temp_files, write_atomically
from backstory.core.paths import Environment
from backstory.core.settings import read_toml
from backstory.install.clients import CLIENTS, resolve_client_name
from backstory.install.codex_config import get_toml_table, is_codex_hook_trusted
from backstory.install.json_file import (
    HooksPart,
    InstalledHook,
    ListItemPart,
    find_disabling_setting,
)
from backstory.install.site import ConfigBackup, InstallPart, InstallTarget, OwnFilePart
from backstory.projects.checkout import inspect_checkout
from backstory.store.locks import file_lock
from backstory.store.markers import last_run_at

INSTALL_SCOPES = ("user", "project")
_WAIT_SECONDS = 30


@dataclass(frozen=True)
class InstallChange:
    agent: str
    path: Path
    action: str
    """`create`, `update`, `delete`, `none`, or `refused` with the reason in `advice`."""
    events: list[str]
    command: str
    """The hooks' events and their command, if this file has them."""
    advice: list[str]
    parts: list[str]


class _Plan(NamedTuple):
    change: InstallChange
    old: bytes | None = None
    new: bytes | None = None
    is_first: bool = False
    """Whether the file had nothing of ours."""


def group_parts_by_file(pieces: Sequence[InstallPart]) -> dict[Path, list[InstallPart]]:
    return {one.path: [other for other in pieces if other.path == one.path] for one in pieces}


class Installer:
    def __init__(self, environment: Environment, scope: str, cwd: Path | None) -> None:
        if scope not in INSTALL_SCOPES:
            raise BadInput(f"Unknown scope {scope!r}. Choose from {', '.join(INSTALL_SCOPES)}.")
        self._environment = environment
        self._project: Path | None = None
        if scope == "project":
            if cwd is None:
                raise BadInput("The project scope needs a current folder.")
            self._project = Path(inspect_checkout(str(cwd), environment.home).root or cwd)
            if self._project.resolve() == environment.home.resolve():
                raise BadInput("Your home folder is not a project. Run this inside one.")

    def install(self, agents: Sequence[str] | None, *, dry_run: bool) -> list[InstallChange]:
        """None stands for every client on this machine."""
        site = InstallTarget(self._environment, self._project, is_installing=True)
        present = [name for name, one in CLIENTS.items() if one.is_present(self._environment)]
        return self._carry_out(site, agents, present, dry_run)

    def uninstall(self, agents: Sequence[str] | None, *, dry_run: bool) -> list[InstallChange]:
        return self._carry_out(
            InstallTarget(self._environment, self._project), agents, CLIENTS, dry_run
        )

    def _carry_out(
        self,
        site: InstallTarget,
        named: Sequence[str] | None,
        otherwise: Iterable[str],
        dry_run: bool,
    ) -> list[InstallChange]:
        names = list(dict.fromkeys(otherwise if named is None else map(resolve_client_name, named)))
        if named and (bare := [one for one in names if not CLIENTS[one].build_parts(site)]):
            raise BadInput(f"{CLIENTS[bare[0]].title} has no settings in a project.")
        plans = [plan for name in names for plan in _plans(site, name)]
        if not dry_run and any(plan.old != plan.new for plan in plans):
            with file_lock(self._environment.state_dir / "install.lock", timeout=_WAIT_SECONDS):
                plans = [self._apply(one) for name in names for one in _plans(site, name)]
        if not (site.is_installing or dry_run):
            self._clear_away([one.change.path for one in plans if one.change.action != "refused"])
        return [plan.change for plan in plans]

    def _apply(self, plan: _Plan) -> _Plan:
        path = plan.change.path
        if plan.old == plan.new:
            return plan
        remove_temp_files(path)
        try:
            if plan.is_first:
                ConfigBackup(self._environment, path).save(plan.old)
            if plan.new is None:
                path.unlink()
            else:
                write_atomically(path, plan.new, before_replace=lambda: _check_same(path, plan.old))
        except (BadInput, OSError) as error:
            return _refusal(plan.change.agent, path, error)
        return plan

    def _clear_away(self, paths: list[Path]) -> None:
        """Also where somebody else has taken our entries out."""
        backups = [ConfigBackup(self._environment, path) for path in paths]
        for folder in sorted((one for b in backups for one in b.created_paths()[1:]), reverse=True):
            with suppress(OSError):  # The client has put its own files there since.
                folder.rmdir()
        for one in backups:
            one.discard()


def _content(path: Path) -> bytes | None:
    return path.read_bytes() if path.exists() else None


def _check_same(path: Path, content: bytes | None) -> None:
    if _content(path) != content:
        raise BadInput(f"{path} was changed meanwhile, so it was left alone. Try again.")


def _refusal(agent: str, path: Path, error: Exception) -> _Plan:
    cause = f"{path}: {error.strerror}." if isinstance(error, OSError) else str(error)
    return _Plan(InstallChange(agent, path, "refused", [], "", [cause], []))


def _plans(site: InstallTarget, agent: str) -> Iterator[_Plan]:
    """One broken file does not hold up the others."""
    advice = CLIENTS[agent].advice
    for path, pieces in group_parts_by_file(CLIENTS[agent].build_parts(site)).items():
        try:
            plan = _edit(site, agent, path, pieces)
        except ValueError as error:
            cause = BadInput(f"{path} was left alone: {error}. Mend it and try again.")
            plan = _refusal(agent, path, cause)
        except (BadInput, OSError) as error:
            plan = _refusal(agent, path, error)
        if advice and site.is_installing and plan.old != plan.new:
            plan.change.advice.insert(0, advice)
        advice = ""
        yield plan


def _edit(site: InstallTarget, agent: str, path: Path, pieces: list[InstallPart]) -> _Plan:
    old, backup = _content(path), ConfigBackup(site.environment, path)
    text, encoding = decode_with_encoding(old or b"", path)
    if not (
        site.is_installing or "backstory" in text
    ):  # However broken, it is none of our business.
        return _Plan(InstallChange(agent, path, "none", [], "", [], []), old, old)
    edited = _added(pieces, text) if site.is_installing else _removed(pieces, text, backup)
    new: bytes | None = encoding.encode(edited)
    if edited == text:
        action, new = "none", old
    elif not edited and (path in backup.created_paths() or isinstance(pieces[0], OwnFilePart)):
        action, new = "delete", None
    else:
        action = "create" if old is None else "update"
    if action != "none" and old is not None and not os.access(path, os.W_OK):
        raise BadInput(f"{path} is read-only, so it was left alone.")
    hooks = [one for one in pieces if isinstance(one, HooksPart)]
    events = [event for one in hooks for event in one.timeouts]
    command = "".join(one.command for one in hooks if site.is_installing)
    advice = list(_advice(site, path, pieces, edited)) if site.is_installing else []
    change = InstallChange(
        agent, path, action, events, command, advice, [one.label for one in pieces]
    )
    is_first = site.is_installing and not any(one.is_installed(text) for one in pieces)
    return _Plan(change, old, new, is_first)


def _added(pieces: list[InstallPart], text: str) -> str:
    return reduce(lambda so_far, piece: piece.add_to(so_far), pieces, text)


def _removed(pieces: list[InstallPart], text: str, backup: ConfigBackup) -> str:
    original = backup.original_text()
    if not any(one.is_installed(text) for one in pieces) and not backup.exists:
        return text
    if backup.exists and _added(pieces, original) == text:
        return original
    return reduce(lambda so_far, piece: piece.remove_from(so_far, original), reversed(pieces), text)


def _advice(site: InstallTarget, path: Path, pieces: list[InstallPart], text: str) -> Iterator[str]:
    for piece in pieces:
        if isinstance(piece, HooksPart) and (setting := find_disabling_setting(text)):
            yield f"{path} sets {setting}, so nothing is recalled until that goes."
        if not (isinstance(piece, ListItemPart) or piece.is_installed(text)):
            yield f"{path} has your own version of {piece.label}, which was left alone."
    if site.project:
        yield f"{path} names a path on this machine. Keep it out of shared commits."


# Whether each client is wired to us, for `doctor`.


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
                if setting := find_disabling_setting(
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
        setting = find_disabling_setting(text) if isinstance(piece, HooksPart) else ""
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
        installed, ran = path.stat().st_mtime_ns // 1_000_000, last_run_at(environment, agent)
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
    if config is not None and get_toml_table(config, "features").get("hooks") is False:
        mend = "Take `hooks = false` out of [features] in its config.toml."
        yield Finding(agent, FAULT, "Codex has hooks switched off.", mend)
    elif config is not None and not all(is_codex_hook_trusted(config, path, one) for one in hooks):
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
