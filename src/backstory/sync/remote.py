"""Check a remote's URL, and fetch from it and push to it through a scratch git repository.

So nothing that is fetched enters the repository of `memory/` unread.
"""

import os
import re
import shutil
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from datetime import datetime
from pathlib import Path

from backstory.core.errors import BadInput, LockBusy, StoreError, join_names
from backstory.core.files import make_private_folder
from backstory.core.paths import Environment
from backstory.core.process import command_output, run_with_limits
from backstory.records.bases import ANCESTRY_FILE, State, format_ancestry, parse_ancestry
from backstory.redaction.user_text import redact
from backstory.store.git import GitRepository, can_sync, fast_import_data, fast_import_file
from backstory.store.request import Request

SYNC_BRANCH = "refs/heads/backstory"
_OWNERS_FILE = ".owners"
_NAME_VARIABLES = (
    ("git", "GIT_AUTHOR_NAME"),
    ("git", "GIT_AUTHOR_EMAIL"),
    ("login", "USER"),
    ("login", "USERNAME"),
)
_OUTGOING = "refs/outgoing"
_FILE_BYTES_AT_MOST = 200_000_000
_OUTPUT_BYTES_AT_MOST = 10_000_000
# These would point git at the repository of whoever called us, as in a git hook.
_OF_A_REPOSITORY = re.compile(
    r"GIT_(?:DIR|WORK_TREE|INDEX_FILE|\w*OBJECT_DIRECTOR\w+|COMMON_DIR|NAMESPACE|SHALLOW_FILE"
    r"|GRAFT_FILE|PREFIX|QUARANTINE_PATH)"
)


class RemoteUnreachable(StoreError):
    """Git could not fetch or push."""


class InterruptedByPurge(LockBusy):
    """A purge ran during a sync and deleted its scratch repository, so the sync must restart."""

    def __init__(self) -> None:
        super().__init__("Something was purged here meanwhile. Try again.")


def resolve_remote_url(request: Request, given: str | os.PathLike[str]) -> str:
    """Return a git URL as it is, or a path made absolute. Refuse one that holds a secret."""
    text = os.fspath(given).strip()
    if not text or text.startswith("-") or not text.isprintable():
        raise BadInput("Give the remote as a git URL or a path.")
    if redact(text) != text:
        raise BadInput("That URL seems to hold a secret. Leave it to git's credential helper.")
    if re.match(r"[^/\\]{2,}:", text):
        return text
    environment = request.environment
    return os.path.normpath((request.cwd or environment.home) / environment.expand_user(text))


@contextmanager
def open_remote(environment: Environment, url: str, seconds: float) -> Iterator["Remote"]:
    """Yield a `Remote` with a new scratch repository, which is deleted afterwards.

    The caller holds the sync lock.
    """
    folder = environment.sync_temp_dir
    shutil.rmtree(folder, ignore_errors=True)
    try:
        yield Remote(environment, url, make_private_folder(folder), seconds)
    finally:
        shutil.rmtree(folder, ignore_errors=True)


class Remote:
    """Another git repository of memory, read and pushed to through a local scratch repository."""

    def __init__(self, environment: Environment, url: str, folder: Path, seconds: float) -> None:
        self.url = url
        self.owners: set[str] = set()
        """The hashes of the names of whoever owns it."""
        self._seconds = seconds
        self._scratch = GitRepository(folder)
        self._scratch.git("init", "--quiet", "--template=")
        given = environment.variables or {
            "HOME": str(environment.home),
            **{name: os.environ[name] for name in ("PATH", "SYSTEMROOT") if name in os.environ},
        }
        self._variables = {k: v for k, v in given.items() if not _OF_A_REPOSITORY.fullmatch(k)}
        self._variables |= {"GIT_TERMINAL_PROMPT": "0"}

    @contextmanager
    def _unless_overtaken(self) -> Iterator[None]:
        """Replace any failure with `InterruptedByPurge` if the scratch repository is gone."""
        try:
            yield
        except (StoreError, OSError, LookupError):
            self.require_no_purge_since()
            raise

    def _git(self, *arguments: str, may_fail: bool = False) -> bytes:
        """Run a local git command in the scratch repository, and return its output."""
        with self._unless_overtaken():
            return self._scratch.git(*arguments, may_fail=may_fail)

    def _network(self, verb: str, *options: str, refs: str) -> bytes:
        """Run a git command against the remote, with the user's own settings and credentials.

        Return its output, or raise `RemoteUnreachable` if it fails or takes too long.
        """
        command = ["git", f"--git-dir={self._scratch.git_dir}", "-c", "gc.auto=0"]
        command += ["-c", "maintenance.auto=false", verb, *options, "--", self.url, *refs.split()]
        try:
            done = run_with_limits(
                command,
                b"",
                self._variables,
                cwd=self._scratch.folder,
                timeout=self._seconds,
                max_bytes=_OUTPUT_BYTES_AT_MOST,
            )
        except (TimeoutError, OverflowError):
            cause = f"it did not finish within {self._seconds:g} seconds"
        else:
            if not done.returncode:
                return done.stdout
            said = redact(done.stderr.decode(errors="replace")).split("\n")
            causes = [line.strip() for line in said if line.strip() and not line.startswith("To ")]
            cause = "; ".join(line.removeprefix("fatal: ").rstrip(".") for line in causes[:2])[:300]
        doing = "push to" if verb == "push" else "read"
        raise RemoteUnreachable(f"Cannot {doing} {self.url}: {cause}. Nothing has changed here.")

    def require_no_purge_since(self) -> None:
        """Raise `InterruptedByPurge` if a purge has deleted the scratch repository."""
        if not (self._scratch.git_dir / "HEAD").exists():
            raise InterruptedByPurge

    def list_user_names(self) -> list[tuple[str, str]]:
        """Return what the user is called, each name with its source: `git` or `login`."""
        command = ["git", f"--git-dir={self._scratch.git_dir}", "config", "--get-regexp"]
        settings = command_output([*command, r"^user\.(name|email)$"], self._variables, timeout=20)
        names = [("git", line.partition(" ")[2]) for line in (settings or "").splitlines()]
        names += [(source, self._variables.get(name, "")) for source, name in _NAME_VARIABLES]
        return [(source, name.strip()) for source, name in names if name.strip()]

    def fetch(self) -> str:
        """Fetch the remote's `backstory` branch. Return its tip's id, or "" if it has none."""
        options = ("--quiet", "--no-tags", "--no-recurse-submodules", "--depth=1")
        with self._unless_overtaken():
            if SYNC_BRANCH.encode() not in self._network("ls-remote", refs=SYNC_BRANCH).split():
                return ""
            self._network("fetch", *options, refs=f"+{SYNC_BRANCH}:refs/incoming")
        return self._git("rev-parse", "--verify", "refs/incoming^{commit}").decode().strip()

    def read_state(self, tip: str, notify: Callable[[str], None]) -> State:
        """Return the files of a fetched commit with their ancestry, and note its `owners`.

        Links, submodules, oversized files and whatever has no place in `memory/` are skipped, with
        a warning.
        """
        ids, refused = {}, []
        listed = self._git("ls-tree", "-r", "-z", "-l", tip) if tip else b""
        for row in filter(None, listed.decode(errors="surrogateescape").split("\0")):
            about, _, path = row.partition("\t")
            mode, _, id, size = about.split()
            is_wanted = can_sync(path) or path in (ANCESTRY_FILE, _OWNERS_FILE)
            if mode.startswith("100") and is_wanted and int(size) <= _FILE_BYTES_AT_MOST:
                ids[path] = id
            else:
                refused.append(repr(redact(path)[:100]))
        if refused:
            notify(f"Passed over in {self.url}, as no plain file of memory: {join_names(refused)}.")
        with self._unless_overtaken():
            contents = self._scratch.read_blobs(ids.values())
            files = {path: contents[id] for path, id in ids.items()}
        self.owners = set(files.pop(_OWNERS_FILE, b"").decode(errors="replace").splitlines())
        return State(parse_ancestry(files.pop(ANCESTRY_FILE, b"")), files)

    def push(
        self,
        tip: str,
        changes: Mapping[str, bytes | None],
        ancestry: Sequence[str],
        now: datetime,
        *,
        drop_history: bool,
    ) -> None:
        """Commit the changes with their ancestry, and push if the branch is still at `tip`.

        With `drop_history`, the new commit replaces all the branch's earlier commits.
        """
        signature = f"Backstory <backstory@localhost> {int(now.timestamp())} +0000"
        stream = [
            f"commit {_OUTGOING}\ncommitter {signature}\n".encode(),
            fast_import_data(b"Sync"),
        ]
        if tip and drop_history:
            tree = self._git("rev-parse", f"{tip}^{{tree}}").strip()
            stream.append(b'M 040000 %b ""\n' % tree)
        elif tip:
            stream.append(f"from {tip}\n".encode())
        files = {**changes, ANCESTRY_FILE: format_ancestry(ancestry)}
        if self.owners:
            files[_OWNERS_FILE] = "".join(f"{name}\n" for name in sorted(self.owners)).encode()
        stream += [fast_import_file(path, content) for path, content in files.items()]
        lease = f"--force-with-lease={SYNC_BRANCH}:{tip}"
        with self._unless_overtaken():
            self._scratch.fast_import(b"".join(stream), "--force")
            self._network("push", "--quiet", lease, refs=f"{_OUTGOING}:{SYNC_BRANCH}")
