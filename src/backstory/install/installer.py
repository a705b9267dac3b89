"""Install Backstory in clients, uninstall it, and check an installation for `doctor`.

Before a client's file is first changed, a note is made of what undoing that needs.
"""

import os
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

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
from backstory.install.notes import (
    LOCK_TIMEOUT_SECONDS,
    InstallNote,
    get_install_lock_file,
    replace_copies_with_outlines,
)
from backstory.install.site import (
    InstallPart,
    InstallTarget,
    OwnFilePart,
    is_runnable,
    read_config_text,
)
from backstory.projects.checkout import inspect_checkout
from backstory.store.locks import file_lock
from backstory.store.markers import last_run_at

INSTALL_SCOPES = ("user", "project")

# A session that starts more than this long after the install and the last hook has skipped hooks.
_HOOK_GRACE_MILLISECONDS = 60_000


@dataclass(frozen=True)
class InstallChange:
    """What an install or uninstall did to one of a client's files, or would do in a dry run."""

    agent: str
    path: Path
    action: str
    """`create`, `update`, `delete`, `none`, or `refused` with the reason in `advice`."""
    events: list[str]
    command: str
    """The hooks' events and their command, if this file has them."""
    advice: list[str]
    parts: list[str]


class _FilePlan(NamedTuple):
    """A change to one file, with its bytes before and after. None stands for no file."""

    change: InstallChange
    old: bytes | None = None
    new: bytes | None = None
    needs_note: bool = False
    """Whether this is an install into a file that has nothing of ours yet."""


class Installer:
    """Adds Backstory to clients' settings or removes it, for the user or for one project."""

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
        """Install in the named clients, or with None in every client found on this machine."""
        target = InstallTarget(self._environment, self._project, is_installing=True)
        present = [name for name, client in CLIENTS.items() if client.is_present(self._environment)]
        return self._edit_clients(target, agents, default_agents=present, dry_run=dry_run)

    def uninstall(self, agents: Sequence[str] | None, *, dry_run: bool) -> list[InstallChange]:
        """Uninstall from the named clients, or with None from all of them."""
        target = InstallTarget(self._environment, self._project)
        changes = self._edit_clients(target, agents, default_agents=CLIENTS, dry_run=dry_run)
        if not dry_run:
            self._clean_up([change.path for change in changes if change.action != "refused"])
        return changes

    def _edit_clients(
        self,
        target: InstallTarget,
        agents: Sequence[str] | None,
        *,
        default_agents: Iterable[str],
        dry_run: bool,
    ) -> list[InstallChange]:
        """Plan the changes to the clients' files, and make them unless this is a dry run."""
        chosen = default_agents if agents is None else map(resolve_client_name, agents)
        names = list(dict.fromkeys(chosen))
        if agents:
            unsupported = [name for name in names if not CLIENTS[name].build_parts(target)]
            if unsupported:
                raise BadInput(f"{CLIENTS[unsupported[0]].title} has no settings in a project.")
        if not dry_run:
            replace_copies_with_outlines(self._environment)
        plans = list(_plan_clients(target, names))
        if not dry_run and any(plan.old != plan.new for plan in plans):
            lock_file = get_install_lock_file(self._environment)
            with file_lock(lock_file, timeout=LOCK_TIMEOUT_SECONDS):
                # Plan again under the lock, since the files may have changed meanwhile.
                plans = [self._apply_plan(plan) for plan in _plan_clients(target, names)]
        return [plan.change for plan in plans]

    def _apply_plan(self, plan: _FilePlan) -> _FilePlan:
        """Write or delete the plan's file. Return the plan, or a refusal if that fails."""
        path = plan.change.path
        if plan.old == plan.new:
            return plan
        remove_temp_files(path)
        try:
            if plan.needs_note:
                InstallNote(self._environment, path).save(plan.old)
            if plan.new is None:
                path.unlink()
            else:
                write_atomically(
                    path, plan.new, before_replace=lambda: _require_unchanged(path, plan.old)
                )
        except (BadInput, OSError) as error:
            return _make_refusal(plan.change.agent, path, error)
        return plan

    def _clean_up(self, paths: list[Path]) -> None:
        """Delete these files' notes, and the empty folders that the install created for them.

        This also covers files that somebody else has already taken our entries out of.
        """
        notes = [InstallNote(self._environment, path) for path in paths]
        # The first of the created paths is the file itself.
        folders = [folder for note in notes for folder in note.created_paths()[1:]]
        for folder in sorted(folders, reverse=True):
            with suppress(OSError):  # The client has put its own files there since.
                folder.rmdir()
        for note in notes:
            note.discard()


def check_clients(
    environment: Environment, project: Path | None, last_started: Mapping[str, int]
) -> Iterator[Finding]:
    """Yield findings on whether Backstory is installed and working in each client that is present.

    `last_started` has the time in milliseconds when each agent's latest session began.
    """
    targets = [InstallTarget(environment)]
    if project and project != environment.home:
        targets.append(InstallTarget(environment, project))
    for agent, client in CLIENTS.items():
        if not client.is_present(environment):
            continue
        parts = [(target, part) for target in targets for part in client.build_parts(target)]
        findings: list[Finding] = []
        for target, part in parts:
            if not isinstance(part, ListItemPart):
                findings += _check_part(target, agent, part, last_started.get(agent, 0))
        if findings:
            yield from _check_override_files(agent, [part for _, part in parts])
            yield from dict.fromkeys(findings)
        else:
            message = f"Backstory is not installed in {client.title}."
            yield Finding(agent, WARNING, message, f"Run `backstory install {agent}`.")


def _plan_clients(target: InstallTarget, agents: Iterable[str]) -> Iterator[_FilePlan]:
    """Yield a plan for each file of each client. A broken file does not hold up the others."""
    for agent in agents:
        client = CLIENTS[agent]
        parts_by_path: dict[Path, list[InstallPart]] = {}
        for part in client.build_parts(target):
            parts_by_path.setdefault(part.path, []).append(part)
        for index, (path, parts) in enumerate(parts_by_path.items()):
            try:
                plan = _plan_file(target, agent, path, parts)
            except ValueError as error:
                cause = BadInput(f"{path} was left alone: {error}. Mend it and try again.")
                plan = _make_refusal(agent, path, cause)
            except (BadInput, OSError) as error:
                plan = _make_refusal(agent, path, error)
            if index == 0 and client.advice and target.is_installing and plan.old != plan.new:
                plan.change.advice.insert(0, client.advice)
            yield plan


def _plan_file(
    target: InstallTarget, agent: str, path: Path, parts: list[InstallPart]
) -> _FilePlan:
    """Work out a file's content once `parts` are added or removed, without writing anything."""
    old = _read_if_exists(path)
    note = InstallNote(target.environment, path)
    text, encoding = decode_with_encoding(old or b"", path)
    if not target.is_installing and "backstory" not in text:
        # Do not parse it: however broken it may be, there is nothing of ours to remove.
        change = InstallChange(agent, path, "none", events=[], command="", advice=[], parts=[])
        return _FilePlan(change, old, old)
    edited = _add_parts(parts, text) if target.is_installing else _remove_parts(parts, text, note)
    new: bytes | None = encoding.encode(edited)
    if edited == text:
        action, new = "none", old
    elif not edited and (path in note.created_paths() or isinstance(parts[0], OwnFilePart)):
        action, new = "delete", None
    else:
        action = "create" if old is None else "update"
    if action != "none" and old is not None and not os.access(path, os.W_OK):
        raise BadInput(f"{path} is read-only, so it was left alone.")
    hooks = next((part for part in parts if isinstance(part, HooksPart)), None)
    change = InstallChange(
        agent=agent,
        path=path,
        action=action,
        events=list(hooks.timeouts) if hooks else [],
        command=hooks.command if hooks and target.is_installing else "",
        advice=list(_find_warnings(target, path, parts, edited)) if target.is_installing else [],
        parts=[part.label for part in parts],
    )
    needs_note = target.is_installing and not any(part.is_installed(text) for part in parts)
    return _FilePlan(change, old, new, needs_note)


def _make_refusal(agent: str, path: Path, error: Exception) -> _FilePlan:
    """Return a plan that leaves the file alone and gives the error as the reason."""
    reason = f"{path}: {error.strerror}." if isinstance(error, OSError) else str(error)
    change = InstallChange(agent, path, "refused", events=[], command="", advice=[reason], parts=[])
    return _FilePlan(change)


def _read_if_exists(path: Path) -> bytes | None:
    """Return a file's bytes, or None if it does not exist."""
    return path.read_bytes() if path.exists() else None


def _require_unchanged(path: Path, content: bytes | None) -> None:
    """Raise `BadInput` if the file no longer holds `content`."""
    if _read_if_exists(path) != content:
        raise BadInput(f"{path} was changed meanwhile, so it was left alone. Try again.")


def _add_parts(parts: list[InstallPart], text: str) -> str:
    """Return a file's text with each of the parts added or updated."""
    for part in parts:
        text = part.add_to(text)
    return text


def _remove_parts(parts: list[InstallPart], text: str, note: InstallNote) -> str:
    """Return a file's text without the parts."""
    original = note.outline()
    if not any(part.is_installed(text) for part in parts) and not note.exists:
        return text
    if note.exists and _add_parts(parts, original) == text:
        return original  # The file held nothing that an outline leaves out.
    for part in reversed(parts):
        text = part.remove_from(text, original)
    return text


def _find_warnings(
    target: InstallTarget, path: Path, parts: list[InstallPart], text: str
) -> Iterator[str]:
    """Yield what the user should know about a file's `text` after an install.

    That is a setting that turns hooks off, their own version of a part, or a path not to commit.
    """
    for part in parts:
        setting = find_disabling_setting(text) if isinstance(part, HooksPart) else ""
        if setting:
            yield f"{path} sets {setting}, so nothing is recalled until that goes."
        if not (isinstance(part, ListItemPart) or part.is_installed(text)):
            yield f"{path} has your own version of {part.label}, which was left alone."
    if target.project:
        yield f"{path} names a path on this machine. Keep it out of shared commits."


def _check_override_files(agent: str, parts: list[InstallPart]) -> Iterator[Finding]:
    """Yield a fault for each of the client's other settings files that turns our hooks off."""
    hooks_parts = [part for part in parts if isinstance(part, HooksPart)]
    for path in dict.fromkeys(path for part in hooks_parts for path in part.override_files):
        with suppress(BadInput, OSError, ValueError):
            if setting := find_disabling_setting(read_config_text(path)):
                yield Finding(agent, FAULT, f"{path} sets {setting}.", "Take that out.")


def _check_part(
    target: InstallTarget, agent: str, part: InstallPart, last_started: int
) -> Iterator[Finding]:
    """Yield findings on whether a part is in its file and can run; none if never installed."""
    environment = target.environment
    path = part.path
    arguments = f"{agent} --scope project" if target.project else agent
    reinstall = f"Run `backstory install {arguments}`."
    try:
        text = read_config_text(path) if path.exists() else ""
        is_installed = part.is_installed(text)
        programs = part.find_programs(text)
        disabling_setting = find_disabling_setting(text) if isinstance(part, HooksPart) else ""
    except (BadInput, OSError, ValueError) as error:
        yield Finding(agent, FAULT, f"{path} cannot be read: {error}", f"Mend it. {reinstall}")
        return
    if disabling_setting:
        yield Finding(agent, FAULT, f"{path} sets {disabling_setting}.", "Take that out.")
    if broken := [program for program in programs if not is_runnable(program, environment)]:
        message = f"For {part.label}, {path} names {broken[0]}, which cannot be run."
        remedy = reinstall if is_installed else "Correct its path, or take it out."
        yield Finding(agent, FAULT, message, remedy)
    elif not (is_installed or programs):
        if InstallNote(environment, path).exists:
            remedy = f"{reinstall} If that was meant, run `backstory uninstall {arguments}`."
            yield Finding(agent, FAULT, f"{path} has lost {part.label}.", remedy)
    elif not isinstance(part, HooksPart):
        yield Finding(agent, OK, f"{path} has {part.label}.")
    elif missing := part.timeouts.keys() - {hook.event for hook in part.find_hooks(text)}:
        message = f"{path} has no hook for {', '.join(sorted(missing))}."
        yield Finding(agent, FAULT, message, reinstall)
    elif not disabling_setting:
        installed_at = path.stat().st_mtime_ns // 1_000_000
        deadline = max(installed_at, last_run_at(environment, agent)) + _HOOK_GRACE_MILLISECONDS
        were_skipped = not target.project and last_started > deadline
        hooks = part.find_hooks(text)
        yield _check_hooks_run(environment, agent, path, hooks, were_skipped=were_skipped)


def _check_hooks_run(
    environment: Environment,
    agent: str,
    path: Path,
    hooks: list[InstalledHook],
    *,
    were_skipped: bool,
) -> Finding:
    """Report whether the client runs the hooks installed in `path`. Codex must also trust them.

    `were_skipped` says that the client's latest session started without running a hook.
    """
    if agent == "codex":
        try:
            config = read_toml(codex.codex_config_folder(environment) / "config.toml")
        except (BadInput, OSError) as error:
            return Finding(agent, FAULT, str(error), "Mend it, or Codex will not start.")
        if get_toml_table(config, "features").get("hooks") is False:
            remedy = "Take `hooks = false` out of [features] in its config.toml."
            return Finding(agent, FAULT, "Codex has hooks switched off.", remedy)
        if not all(is_codex_hook_trusted(config, path, hook) for hook in hooks):
            message = f"Codex does not trust the hooks in {path} yet, and skips them."
            remedy = "Start `codex`, and accept when it asks."
            return Finding(agent, FAULT if were_skipped else WARNING, message, remedy)
    if were_skipped:
        message = f"The latest session of {AGENT_TITLES[agent]} did not run the hooks in {path}."
        remedy = "Start it again, with the same HOME and BACKSTORY_HOME as this command."
        return Finding(agent, WARNING, message, remedy)
    trusted = ", and trusted" if agent == "codex" else ""
    return Finding(agent, OK, f"The hooks are in {path}{trusted}.")
