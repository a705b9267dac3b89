"""Find where Backstory is not sure which project is which, with the command that settles it."""

import shlex
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import permutations

from backstory.history.joins import GroupReader
from backstory.history.reader import History
from backstory.projects.checkout import looks_renamed, network_remote, repository_path
from backstory.projects.evidence import GIT_DIR, REMOTE, Group, began_apart
from backstory.projects.groups import load_joins
from backstory.projects.joining import Doubt, find_doubts
from backstory.projects.request_context import RequestContext


@dataclass(frozen=True)
class ProjectDoubt:
    """A project that may be part of another, or may be two."""

    project: str
    message: str
    remedy: str
    command: str
    """The command that the remedy names first."""


def list_project_doubts(ctx: RequestContext, history: History) -> list[ProjectDoubt]:
    """Return the doubts about the projects that are not hidden, by the evidence so far."""
    if not ctx.settings.share_worktrees:
        return []
    reader = GroupReader(history.db, ctx.environment, ctx.settings)
    groups = reader.read(load_joins(history.db), ctx.request.cwd)
    visible = [group for group in groups if not group.is_hidden]
    doubts = [_describe_join(doubt) for doubt in find_doubts(groups) if doubt.loose.sessions]
    for group in visible:
        doubts += _find_parted_clones(group)
    with_git = [group for group in visible if group.values[GIT_DIR]]
    for group, other in permutations(with_git, 2):
        doubts += _find_changed_remotes(group, other)
    return doubts


def _describe_join(doubt: Doubt) -> ProjectDoubt:
    """Describe a group that may be part of another."""
    loose, other, reason = doubt
    if other.is_hidden:
        message = f"{loose.name} seems to be part of a project that is excluded or forgotten."
        command = f"backstory forget --project {shlex.quote(loose.name)}"
        return ProjectDoubt(loose.name, message, f"`{command}` keeps it out too.", command)
    command = _format_join(loose, other)
    message = f"{loose.name} may be part of {other.name}: {reason}."
    return ProjectDoubt(loose.name, message, f"If so: `{command}`", command)


def _find_parted_clones(group: Group) -> Iterator[ProjectDoubt]:
    """Yield a doubt if a project's clones on disk have different remotes."""
    by_path = {
        repository_path(remote): clone.checkout
        for clone in group.clones
        if (remote := network_remote(clone.checkout))
    }
    if len(by_path) > 1:
        first, *_, last = by_path.values()
        command = f"backstory project split {shlex.quote(last.root)}"
        message = (
            f"{group.name} has checkouts with different remotes: {first.root} and {last.root}."
        )
        remedy = f"If they are two repositories: `{command}`. If not, give both the same remote."
        yield ProjectDoubt(group.name, message, remedy, command)


def _find_changed_remotes(group: Group, other: Group) -> Iterator[ProjectDoubt]:
    """Yield a doubt for a clone that has left `other`, or has the remote that `other` once had."""
    if began_apart(group, other):
        return  # The folder was used again, for another repository.
    for clone in group.clones:
        checkout = clone.checkout
        join = _format_join(group, other)
        remote = network_remote(checkout)
        if checkout.git_dir in other.values[GIT_DIR] and remote not in other.values[REMOTE]:
            split = f"backstory project split {shlex.quote(checkout.root)}"
            message = f"{checkout.root} was in {other.name} until its remote changed."
            remedy = (
                f"`{split}` brings its earlier sessions, and with `--move REF` its tasks and "
                f"facts. If the repository was only renamed: `{join}`"
            )
            yield ProjectDoubt(group.name, message, remedy, split)
        elif remote in other.values[REMOTE]:
            present = {network_remote(theirs.checkout) for theirs in other.clones} - {"", remote}
            if any(looks_renamed(remote, new) for new in present):
                message = f"{checkout.root} has a remote that {other.name} no longer has."
                yield ProjectDoubt(group.name, message, f"If it was only renamed: `{join}`", join)


def _format_join(source: Group, target: Group) -> str:
    """Return the command that joins two groups. One that is not recorded yet goes by its folder."""
    names = (
        group.name if group.places or group.is_declared else group.clones[0].checkout.root
        for group in (source, target)
    )
    return shlex.join(["backstory", "project", "join", *names])
