"""Weigh the evidence that two groups of checkouts are one repository.

A wrong join gives one project's text to another's model, so it takes one sign that only the same
repository shows, or two of different sorts. Anything less is a doubt, for the user to settle.
"""

import re
from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from typing import NamedTuple

from backstory.projects import signs
from backstory.projects.checkout import (
    Checkout,
    looks_renamed,
    network_remote,
    repository_name,
    use_forward_slashes,
)
from backstory.projects.clones import Clone
from backstory.projects.layouts import read_layout

# What else a group is known by, beside its signs.
NAME = "name"
LAYOUT_NAME = "layout name"
FOLDER = "folder"
MAIN_FOLDER = "main folder"
CONTAINER = "container"
REMOTE = "remote"
GIT_DIR = "git folder"
ROOT_COMMIT = "root commit"

_MIN_SHARED_FILES = 2
_MIN_MADE_FILES = 3
_MAX_FILES_LOOKED_UP = 200
# One short hash in common is a sign only among this few pairs: 1 in 10,000 matches by chance.
_MAX_PAIRS_FOR_ONE_HASH = 16**signs.HASH_LENGTH // 10_000
_USUAL_NAME = re.compile(
    r"(?:my|new)?(?:api|app|web|www|site|website|frontend|backend|server|client|src|code|repo|lib"
    r"|project|work|workspace|main|master|docs|tests?|demo|tmp|temp|scratch|infra|core|cli|ui|)"
)
_HOME = re.compile(r"(?i).*/(?:users|home)(?:/[^/]+)?|/root")
_WORKTREE_WORD = re.compile(r"\d+|wt\d*|worktree|copy|clone")


@dataclass(eq=False)
class Group:
    """Checkouts that are known to be of one project, with all that they have shown."""

    name: str
    places: list[int] = field(default_factory=list)
    """The archive's ids of its checkouts."""
    values: defaultdict[str, set[str]] = field(default_factory=lambda: defaultdict(set))
    """By kind: the signs of its sessions, and its names, folders and remotes."""
    clones: list[Clone] = field(default_factory=list)
    """Its repositories that are on disk."""
    sessions: int = 0
    is_declared: bool = False
    """Whether it has files in `memory/`."""
    is_hidden: bool = False
    """Whether it is excluded, or was forgotten as a whole."""
    is_mixed: bool = False
    """Whether its folder has held several repositories."""
    forgotten_before: int = 0
    first_time: int = 2**63

    def add_checkout(self, checkout: Checkout) -> None:
        """Note what a checkout's path and remote say."""
        folder = use_forward_slashes(checkout.root or checkout.cwd)
        layout = read_layout(folder)
        found = {
            FOLDER: folder,
            GIT_DIR: checkout.git_dir,
            ROOT_COMMIT: checkout.root_commit,
            MAIN_FOLDER: layout.main,
            CONTAINER: layout.container or layout.main,
            LAYOUT_NAME: _name_key(layout.name),
            # A launcher gives the same names to the worktrees of different repositories.
            NAME: _name_key(layout.name or folder.rpartition("/")[2]),
        }
        for kind, value in found.items():
            if value:
                self.values[kind].add(value)
        if remote := network_remote(checkout):
            self.add_remote(remote)

    def add_remote(self, remote: str) -> None:
        """Note a remote as this project's."""
        self.values[REMOTE].add(remote)
        self.values[NAME] |= {_name_key(repository_name(remote))} - {""}

    def add_shown_remotes(self, by_session: Iterable[dict[str, set[str]]]) -> None:
        """Note the remotes that its sessions have shown, each session's by kind of sign.

        Unless those are one repository under several names, none of them is believed.
        """
        recorded = set(self.values[REMOTE])
        repositories = [recorded] if recorded else []
        opened_in: set[str] = set()
        for shown in by_session:
            origins, pull_requests = shown[signs.ORIGIN], shown[signs.PULL_REQUEST]
            opened_in |= pull_requests
            for origin in origins:
                same = {origin}
                if len(origins) == 1:  # A pull request under the same owner shows a rename.
                    owner = origin.rpartition("/")[0]
                    same |= {url for url in pull_requests if url.rpartition("/")[0] == owner}
                    same |= shown[signs.NEW_LOCATION]
                names = set(map(repository_name, same))
                related = [
                    known for known in repositories if names & {*map(repository_name, known)}
                ]
                repositories = [known for known in repositories if known not in related]
                repositories.append(same.union(*related))
        repositories = repositories or [{remote} for remote in opened_in]
        if recorded:
            repositories = [known for known in repositories if known & recorded]
        self.is_mixed = len(repositories) > 1
        if len(repositories) == 1:
            for remote in repositories[0]:
                self.add_remote(remote)

    def absorb(self, other: "Group") -> None:
        """Take in all that another group has."""
        self.places += other.places
        self.clones += other.clones
        for kind, values in other.values.items():
            self.values[kind] |= values
        self.sessions += other.sessions
        if other.is_declared:
            self.name, self.is_declared = other.name, True
        self.forgotten_before = max(self.forgotten_before, other.forgotten_before)
        self.first_time = min(self.first_time, other.first_time)

    def union(self, *kinds: str) -> set[str]:
        """Return its values of any of these kinds."""
        return set().union(*(self.values[kind] for kind in kinds))


class Verdict(NamedTuple):
    """How sure it is that two groups are one repository, and why they may be."""

    is_sure: bool
    reason: str


def are_rivals(first: Group, second: Group) -> bool:
    """Return whether two groups have different remotes, or git has kept them apart."""
    if _are_apart_in_git(first, second):
        return True
    ours, theirs = first.values[REMOTE], second.values[REMOTE]
    return bool(ours and theirs) and not _address_keys(ours) & _address_keys(theirs)


def began_apart(first: Group, second: Group) -> bool:
    """Return whether two groups have different root commits."""
    ours, theirs = first.values[ROOT_COMMIT], second.values[ROOT_COMMIT]
    return bool(ours and theirs) and ours.isdisjoint(theirs)


def would_hide(first: Group, second: Group) -> bool:
    """Return whether one's exclusion or tombstone would come to cover sessions of the other."""
    return any(
        ours.is_hidden or ours.forgotten_before > max(theirs.first_time, theirs.forgotten_before)
        for ours, theirs in ((first, second), (second, first))
    )


def weigh(loose: Group, other: Group) -> Verdict | None:
    """Judge whether `loose`, which has no clone on disk, is the same repository as `other`."""
    if _are_apart_in_git(loose, other):
        return None
    if shared := loose.values[REMOTE] & other.values[REMOTE]:
        return Verdict(True, f"they have the remote {min(shared)}")
    if loose.values[REMOTE] and other.values[REMOTE]:
        pairs = ((ours, theirs) for ours in loose.values[REMOTE] for theirs in other.values[REMOTE])
        is_alike = not are_rivals(loose, other)
        may_be_renamed = is_alike or any(looks_renamed(*pair) for pair in pairs)
        if may_be_renamed and _compare_commits(loose, other):
            remotes = "remotes that are spelled alike" if is_alike else "different remotes"
            return Verdict(is_alike, f"they have the same commits, and {remotes}")
        return Verdict(False, "their remotes are spelled alike") if is_alike else None
    commits = _compare_commits(loose, other)
    content = [verdict for verdict in (commits, _compare_files(loose, other)) if verdict]
    verdicts = [*content, *_compare_places(loose, other)]
    if sure := next((verdict for verdict in verdicts if verdict.is_sure), None):
        return sure
    # Clones of one starter have both its commits and its files, so those two count as one.
    reasons = [verdict.reason for verdict in (*content[:1], *verdicts[len(content) :])]
    if branches := _find_shared_branches(loose, other):
        reasons.append(f"they have the branch {min(branches)}")
    return Verdict(len(reasons) > 1, ", and ".join(reasons)) if reasons else None


def list_lookup_keys(group: Group) -> Iterator[tuple[str, str]]:
    """Yield the keys by which to find the groups without clones that `weigh` may relate."""
    sorts = {
        "commit": (signs.MADE_COMMIT, signs.SEEN_COMMIT),
        "file": (signs.MADE_FILE, signs.SEEN_FILE),
        "folder": (FOLDER, MAIN_FOLDER, CONTAINER),
        "name": (NAME, REMOTE),
        "branch": (signs.BRANCH,),
    }
    for sort, kinds in sorts.items():
        yield from ((sort, value) for value in group.union(*kinds))


def list_enclosing_folders(folder: str) -> Iterator[str]:
    """Yield the folders above this one, up to a home, which may be in git and hold any project."""
    while (folder := folder.rpartition("/")[0]) and not _HOME.fullmatch(folder):
        yield folder


def _are_apart_in_git(first: Group, second: Group) -> bool:
    """Return whether both are on disk, a clone has left one for the other, or they began apart."""
    if (first.clones and second.clones) or first.values[GIT_DIR] & second.values[GIT_DIR]:
        return True
    return began_apart(first, second)


def _compare_commits(loose: Group, other: Group) -> Verdict | None:
    """Judge by commits. It is sure if one has a commit that was made in the other.

    A repository made from a starter has the starter's commits too, but also some that it lacks.
    """
    made = loose.values[signs.MADE_COMMIT]
    known = loose.union(signs.MADE_COMMIT, signs.SEEN_COMMIT)
    if not known:
        return None
    seen_there = other.union(signs.MADE_COMMIT, signs.SEEN_COMMIT)
    known_there = [seen_there, *(clone.commits for clone in other.clones)]
    shared = set[str]().union(*(known & commits for commits in known_there))
    pairs = len(known) * sum(map(len, known_there))
    if not shared or (len(shared) == 1 and pairs > _MAX_PAIRS_FOR_ONE_HASH):
        return None
    made_there = other.values[signs.MADE_COMMIT]
    if other.clones:  # A clone tells all that it has, and sessions only what they came across.
        made_there = made_there.union(*(shared & clone.made_commits for clone in other.clones))
        is_sure = bool(shared & made or (shared & made_there and shared == known))
    else:
        is_sure = _has_work_of(made, made_there, shared) or _has_work_of(made_there, made, shared)
    return Verdict(is_sure, "they have the same commits")


def _compare_files(loose: Group, other: Group) -> Verdict | None:
    """Judge by distinctive files. It is sure if one went on with several that the other wrote."""
    files = loose.union(signs.MADE_FILE, signs.SEEN_FILE)
    shared = files & other.union(signs.MADE_FILE, signs.SEEN_FILE)
    for clone in other.clones[:1]:
        shared |= clone.find_files(sorted(files)[:_MAX_FILES_LOOKED_UP])
    if len(shared) < _MIN_SHARED_FILES:
        return None
    made, made_there = loose.values[signs.MADE_FILE], other.values[signs.MADE_FILE]
    # A starter's files are there in a project made from it, but are not most of what it works on.
    taken_up = shared & (made ^ made_there)
    smaller = min(len(files), len(other.union(signs.MADE_FILE, signs.SEEN_FILE)) or len(files))
    is_sure = len(taken_up) >= _MIN_MADE_FILES and 2 * len(shared) > smaller
    return Verdict(is_sure, "they have the same files")


def _has_work_of(made: set[str], made_by_other: set[str], shared: set[str]) -> bool:
    """Return whether the other has commits in `made`, and has not gone its own way from them."""
    return bool(made & shared) and (not made_by_other or bool(made_by_other & shared))


def _compare_places(loose: Group, other: Group) -> Iterator[Verdict]:
    """Yield the one best verdict that the groups' folders and names give, if any."""
    folders, their_folders = loose.values[FOLDER], other.values[FOLDER]
    if any(folders & clone.worktrees for clone in other.clones):
        yield Verdict(True, "git lists the folder of one as a worktree of the other")
    elif (
        loose.values[CONTAINER] & other.values[CONTAINER]
        or loose.values[MAIN_FOLDER] & their_folders
        or other.values[MAIN_FOLDER] & folders
    ):
        yield Verdict(True, "their folders are laid out as worktrees of one repository")
    elif subfolders := _find_subfolders(loose, other):
        # A subfolder may hold another repository, which the outer one's sessions leave alone.
        files = other.union(signs.MADE_FILE, signs.SEEN_FILE)
        is_worked_in = any(path.startswith(subfolders) for path in files)
        yield Verdict(is_worked_in, "the folder of one lies in the other's repository")
    elif names := loose.values[NAME] & other.values[NAME]:
        # A layout names the repository, and `other` is one if it has a clone or a remote.
        is_named = bool(
            names & loose.values[LAYOUT_NAME] and (other.clones or other.values[REMOTE])
        )
        yield Verdict(is_named, "their folders or remotes have the same name")
    elif branches := _find_shared_branches(loose, other):
        triples = ((a, b, branch) for a in folders for b in their_folders for branch in branches)
        if any(_is_worktree_beside(*triple) for triple in triples):
            yield Verdict(False, "one is beside the other and named as its worktree")


def _find_subfolders(loose: Group, other: Group) -> tuple[str, ...]:
    """Return the folders of `loose` that lie in the other's repository, as in `web/`."""
    tops = other.values[FOLDER] if other.values[REMOTE] else set()
    return tuple(
        folder.removeprefix(f"{top}/") + "/"
        for folder in loose.values[FOLDER]
        for top in tops.intersection(list_enclosing_folders(folder))
    )


def _is_worktree_beside(folder: str, main: str, branch: str) -> bool:
    """Return whether `folder` is beside `main`, and named after it and `branch` or only `branch`.

    So `shop-fix-login` is, and `shop-admin` is not, though it may have a branch of the same name.
    """
    (parent, _, name), (main_parent, _, main_name) = folder.rpartition("/"), main.rpartition("/")
    if parent != main_parent:
        return False
    words = _split_words(name.removeprefix(main_name))
    in_branch = _split_words(branch)
    return bool(words) and all(
        word in in_branch or _WORKTREE_WORD.fullmatch(word) for word in words
    )


def _find_shared_branches(loose: Group, other: Group) -> set[str]:
    """Return the branches of `loose` that the other's sessions were on, or that its clones have."""
    branches = loose.values[signs.BRANCH]
    in_clones = (branches & clone.branches for clone in other.clones if branches)
    return (branches & other.values[signs.BRANCH]).union(*in_clones)


def _split_words(name: str) -> list[str]:
    """Return the words of a folder's or a branch's name, in lower case."""
    return re.findall(r"[^\W_]+", name.casefold())


def _name_key(name: str) -> str:
    """Return a name without its punctuation, or "" if many folders have that name."""
    key = "".join(_split_words(name))
    return "" if _USUAL_NAME.fullmatch(key) else key


def _address_keys(remotes: Iterable[str]) -> set[tuple[str, ...]]:
    """Return each remote's owner and name without punctuation, which a mirror has too."""
    return {
        tuple("".join(_split_words(part)) for part in remote.split("/")[-2:]) for remote in remotes
    }
