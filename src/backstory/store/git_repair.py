"""Mend the git repository of `memory/`, keeping every version that can still be read.

The files in `memory/` are the truth and are never touched. The caller holds the memory lock.
"""

import os
import re
import shutil
import zlib
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from backstory.core.files import write_atomically
from backstory.core.text import pluralize
from backstory.store.git import KEPT_REF_PREFIX, GitRepository
from backstory.store.git_damage import (
    OBJECT_ID,
    PACKED_REF,
    find_bad_files,
    find_git_damage,
    hash_like,
    read_git_file,
)

# Other refs are the bases of merges, and a merge with no base is safer than with a wrong one.
_HISTORY_REFS = ("refs/heads/", "refs/backstory/", KEPT_REF_PREFIX)
_FOLDER_MODE = b"40000"
_PARENT = re.compile(rb"(?m)^parent (\w+)$")


def repair_git(memory_dir: Path) -> list[str]:
    """Mend the repository if it is damaged, and return sentences about what was done."""
    if not (damage := find_git_damage(memory_dir)):
        return []
    repository = GitRepository(memory_dir)
    git_dir = repository.git_dir
    _mend_files(repository)
    history = _History(repository)
    tips = history.find_tips()
    mended_tips = {ref: history.mend_ref(ref, tip) for ref, tip in tips.items()}
    for ref, tip in mended_tips.items():
        if tip:
            write_atomically(git_dir / ref, f"{tip}\n".encode())
        else:
            (git_dir / ref).unlink(missing_ok=True)
    (git_dir / "packed-refs").unlink(missing_ok=True)
    (git_dir / "index").unlink(missing_ok=True)
    (git_dir / "objects/info/commit-graph").unlink(missing_ok=True)
    shutil.rmtree(git_dir / "logs", ignore_errors=True)  # They may name commits that are lost.
    repository.git("read-tree", "--reset", "HEAD", may_fail=True)
    reports = [f"{path} was mended." for path, _ in damage[:1]]
    if len(damage) > 1:
        reports.append(f"So was the rest of {git_dir}: {pluralize(len(damage) - 1, 'file')}.")
    if history.lost:
        reports.append("Some earlier versions were lost. The present files are as they were.")
    return [" ".join(reports)]


def _mend_files(repository: GitRepository) -> None:
    """Replace or remove the damaged files, so that git opens the repository and its objects."""
    git_dir = repository.git_dir
    (git_dir / "refs/heads").mkdir(parents=True, exist_ok=True)
    bad = [path for path, _ in find_bad_files(git_dir)]
    if git_dir / "HEAD" in bad:
        logged = sorted(path.name for path in git_dir.glob("logs/refs/heads/*"))
        branch = logged[0] if logged and "main" not in logged else "main"
        write_atomically(git_dir / "HEAD", f"ref: refs/heads/{branch}\n".encode())
    if (config := git_dir / "config") in bad:
        with suppress(FileNotFoundError):  # A person may want their own settings from it.
            config.replace(config.with_suffix(".damaged"))
        repository.create()
    if (packed_refs := git_dir / "packed-refs") in bad:
        lines = filter(PACKED_REF.fullmatch, read_git_file(packed_refs).split("\n"))
        write_atomically(packed_refs, "".join(f"{line}\n" for line in lines).encode())
    packs = set()
    for path in bad:
        if path.parent == git_dir / "objects/pack":
            packs.add(path.with_suffix(".pack"))
        elif path.is_relative_to(git_dir / "objects"):
            path.unlink(missing_ok=True)
    for pack in packs:
        _unpack(repository, pack)


def _unpack(repository: GitRepository, pack: Path) -> None:
    """Turn the objects that can be read from a pack into loose ones, and remove the pack."""
    for path in list(pack.parent.glob(f"{pack.stem}.*")):
        if path != pack:
            path.unlink()  # git unpacks nothing that an index lists.
    with suppress(FileNotFoundError):
        repository.git("unpack-objects", "-q", "-r", stdin=pack.read_bytes(), may_fail=True)
        pack.unlink()


class _History:
    """A repository's objects, from which its branches are put together again.

    A file or folder that a commit has lost is taken to be as the commit before had it. A commit
    that is lost gives way to the one before it.
    """

    def __init__(self, repository: GitRepository) -> None:
        self._repository = repository
        self._git_dir = repository.git_dir
        listing = repository.git("cat-file", "--batch-all-objects", "--batch-check").decode()
        rows = [line.split() for line in listing.splitlines()]
        self._blobs = {id for id, kind, *_ in rows if kind == "blob"}
        self._trees = repository.read_blobs(id for id, kind, *_ in rows if kind == "tree")
        self._commits = repository.read_blobs(id for id, kind, *_ in rows if kind == "commit")
        self._whole_trees: set[str] = set()
        self._mended: dict[str, str] = {}
        self._head = read_git_file(self._git_dir / "HEAD").removeprefix("ref: ").strip()
        self._sample_id = next(iter(self._commits), "")
        self._files = dict(self._hash_files())
        self.lost = False
        """Whether any version could not be saved."""

    def find_tips(self) -> dict[str, str]:
        """Return the commit that each ref should name, or "" where that is not known."""
        lines = read_git_file(self._git_dir / "packed-refs").split("\n")
        packed = (line.split() for line in lines if PACKED_REF.fullmatch(line))
        tips = {words[1]: words[0] for words in packed if len(words) == 2}
        for path in self._git_dir.glob("refs/**/*"):
            text = read_git_file(path).strip() if path.is_file() else "ref: "
            if path.suffix != ".lock" and not text.startswith("ref: "):
                is_id = re.fullmatch(OBJECT_ID, text)
                tips[path.relative_to(self._git_dir).as_posix()] = text if is_id else ""
        if self._head.startswith("refs/heads/") and not tips.get(self._head):
            logged = self._read_log()
            tips[self._head] = logged[-1] if logged else self._find_loose_end(set(tips.values()))
        return tips

    def mend_ref(self, ref: str, tip: str) -> str:
        """Return a commit for a ref whose whole history can be read, or "" if there is none."""
        commits = [self._find_standing_in(tip)]
        while commits:  # Parents first, and without recursion, since a history is long.
            id = commits[-1]
            header = self._commits.get(id, b"").partition(b"\n\n")[0]
            parents = [self._find_standing_in(old.decode()) for old in _PARENT.findall(header)]
            if waiting := [parent for parent in parents if parent and parent not in self._mended]:
                commits += waiting
                continue
            commits.pop()
            if id and id not in self._mended:
                mended_parents = [self._mended[parent] for parent in parents if parent]
                self._mended[id] = self._mend_commit(id, mended_parents)
        mended = self._mended.get(self._find_standing_in(tip), "")
        if ref.startswith(_HISTORY_REFS):
            self.lost |= not mended and ref != self._head
            return mended
        is_same = tip in self._commits and self._tree_of(tip) == self._tree_of(mended)
        return mended if is_same else ""

    def _find_standing_in(self, id: str) -> str:
        """Return a commit's id if it can be read, or else the last one before it in git's log."""
        if not id or id in self._commits:
            return id
        self.lost = True
        logged = self._read_log()
        earlier = logged[: logged.index(id)] if id in logged else []
        return next((commit for commit in reversed(earlier) if commit in self._commits), "")

    def _read_log(self) -> list[str]:
        """Return the commits that the current branch has been at, the oldest first."""
        log = read_git_file(self._git_dir / "logs" / self._head)
        pairs = re.findall(rf"(?m)^({OBJECT_ID}) ({OBJECT_ID}) ", log)
        return [id for pair in pairs for id in pair if id.strip("0")]

    def _find_loose_end(self, named: set[str]) -> str:
        """Return the commit with the longest history among those that nothing leads to."""
        parents = {
            id.decode() for commit in self._commits.values() for id in _PARENT.findall(commit)
        }

        def count_ancestors(id: str) -> int:
            return int(self._repository.git("rev-list", "--count", id, may_fail=True) or 0)

        return max(sorted(self._commits.keys() - parents - named), key=count_ancestors, default="")

    def _mend_commit(self, id: str, parents: list[str]) -> str:
        """Return the id of a commit like this one that has these parents and a whole tree."""
        tree = self._mend_tree(self._tree_of(id), self._tree_of(parents[0]) if parents else "")
        header, _, message = self._commits[id].partition(b"\n\n")
        lines = [f"tree {tree or self._write('tree', b'')}".encode()]
        lines += [f"parent {parent}".encode() for parent in parents]
        lines += [line for line in header.split(b"\n")[1:] if not _PARENT.match(line)]
        content = b"\n".join(lines) + b"\n\n" + message
        return id if content == self._commits[id] else self._write("commit", content)

    def _mend_tree(self, id: str, earlier: str) -> str:
        """Return the id of a tree like this one, with what it has lost taken from `earlier`."""
        if id in self._whole_trees:
            return id
        if id not in self._trees:
            self.lost = True
            return earlier
        earlier_entries = dict(self._iter_entries(earlier))
        content = b""
        for label, child in self._iter_entries(id):
            earlier_child = earlier_entries.get(label, "")
            if label.startswith(_FOLDER_MODE + b" "):
                child = self._mend_tree(child, earlier_child)
            elif not self._has_blob(child):
                self.lost = True
                child = earlier_child
            if child:
                content += label + b"\0" + bytes.fromhex(child)
        mended = id if content == self._trees[id] else self._write("tree", content)
        self._whole_trees.add(mended)
        return mended

    def _has_blob(self, id: str) -> bool:
        """Return whether a version of a file is there, first storing it if a file still has it."""
        if id not in self._blobs and id in self._files:
            self._blobs.add(self._write("blob", self._files[id].read_bytes()))
        return id in self._blobs

    def _hash_files(self) -> Iterator[tuple[str, Path]]:
        """Yield the blob id and the path of each file in `memory/`."""
        for folder, subfolders, names in os.walk(self._repository.folder):
            subfolders[:] = [name for name in subfolders if name != ".git"]
            for path in filter(Path.is_file, (Path(folder, name) for name in names)):
                with suppress(OSError):
                    yield hash_like(_with_header("blob", path.read_bytes()), self._sample_id), path

    def _tree_of(self, commit: str) -> str:
        """Return the id of a commit's tree."""
        return self._commits[commit].split(maxsplit=2)[1].decode()

    def _iter_entries(self, tree: str) -> Iterator[tuple[bytes, str]]:
        """Yield the `MODE NAME` and the id of each entry of a tree. A missing tree has none."""
        entry = rb"(?s)([^\0]+)\0(.{%d})" % (len(tree) // 2)
        for label, id in re.findall(entry, self._trees.get(tree, b"")):
            yield label, id.hex()

    def _write(self, kind: str, content: bytes) -> str:
        """Store an object, and return its id."""
        data = _with_header(kind, content)
        id = hash_like(data, self._sample_id)
        path = self._git_dir / "objects" / id[:2] / id[2:]
        if not path.exists():
            write_atomically(path, zlib.compress(data))
        if kind != "blob":
            (self._trees if kind == "tree" else self._commits)[id] = content
        return id


def _with_header(kind: str, content: bytes) -> bytes:
    """Return an object as git hashes and stores it."""
    return b"%b %d\0%b" % (kind.encode(), len(content), content)
