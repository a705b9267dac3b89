"""Check a remote's URL, and fetch from it and push to it through a scratch git repository.

So nothing that is fetched enters the repository of `memory/` unread.
"""

import os
import re
import shutil
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from datetime import datetime
from pathlib import Path

from backstory.core.errors import BadInput, LockBusy, StoreError, join_names
from backstory.core.files import make_private_folder
from backstory.core.paths import Environment
from backstory.core.process import run_with_limits
from backstory.redaction.user_text import redact
from backstory.store.git import GitRepository, can_sync, fast_import_data, quote_git_path
from backstory.store.request import Request

SYNC_BRANCH = "refs/heads/backstory"
# A random word for each push. They outlast a rewrite, which the ids of commits do not.
_PUSHES = ".pushes"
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
            if (self._scratch.git_dir / "HEAD").exists():
                raise
            raise InterruptedByPurge from None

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
            telling = [one.strip() for one in said if one.strip() and not one.startswith("To ")]
            cause = "; ".join(one.removeprefix("fatal: ").rstrip(".") for one in telling[:2])[:300]
        doing = "push to" if verb == "push" else "read"
        raise RemoteUnreachable(f"Cannot {doing} {self.url}: {cause}. Nothing has changed here.")

    def fetch(self, *, full_history: bool = False) -> str:
        """Fetch the remote's `backstory` branch, and return its tip's id, or "" if there is none.

        With `full_history`, earlier commits come too, and a repository that lacks the branch gives
        its HEAD or else `main`.
        """
        wanted = [SYNC_BRANCH, "HEAD", "refs/heads/main"] if full_history else [SYNC_BRANCH]
        options = [
            "--quiet",
            "--no-tags",
            "--no-recurse-submodules",
            *["--depth=1"] * (not full_history),
        ]
        with self._unless_overtaken():
            offered = self._network("ls-remote", refs=" ".join(wanted)).decode(errors="replace")
            if not (ref := next((one for one in wanted if one in offered.split()), None)):
                return ""
            self._network("fetch", *options, refs=f"+{ref}:refs/incoming")
        return self._git("rev-parse", "--verify", "refs/incoming^{commit}").decode().strip()

    def read_files(self, tip: str, notify: Callable[[str], None]) -> dict[str, bytes]:
        """Return the content of each file in a fetched commit, by path.

        Links, submodules, oversized files and whatever has no place in `memory/` are skipped, with
        a warning.
        """
        ids, refused = {}, []
        listed = self._git("ls-tree", "-r", "-z", "-l", tip) if tip else b""
        for row in filter(None, listed.decode(errors="surrogateescape").split("\0")):
            about, _, path = row.partition("\t")
            mode, _, id, size = about.split()
            if mode.startswith("100") and can_sync(path) and int(size) <= _FILE_BYTES_AT_MOST:
                ids[path] = id
            elif path != _PUSHES:
                refused.append(repr(redact(path)[:100]))
        if refused:
            notify(f"Passed over in {self.url}, as no plain file of memory: {join_names(refused)}.")
        with self._unless_overtaken():
            contents = self._scratch.read_blobs(ids.values())
            return {path: contents[id] for path, id in ids.items()}

    def list_pushes(self, tip: str) -> list[str]:
        """List the push ids in a fetched commit's `.pushes` file, the oldest first.

        Among them are the longer names of the backups that the pushes came after.
        """
        asked = ("cat-file", "blob", f"{tip}:{_PUSHES}")
        text = self._git(*asked, may_fail=True).decode(errors="replace") if tip else ""
        return re.findall(r"(?m)^[0-9a-f]{12,64}$", text)

    def list_commits(self, tip: str) -> list[str]:
        """List the ids of the fetched commits up to `tip`, the oldest first."""
        return self._git("rev-list", "--topo-order", "--reverse", tip).decode().split()

    def push(
        self,
        tip: str,
        changes: Mapping[str, bytes | None],
        pushes: list[str],
        now: datetime,
        *,
        drop_history: bool,
    ) -> None:
        """Commit the changes and the list of pushes, and push if the branch is still at `tip`.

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
        listed = "".join(f"{one}\n" for one in pushes).encode()
        for path, content in {**changes, _PUSHES: listed}.items():
            if content is None:
                stream.append(b"D %b\n" % quote_git_path(path))
            else:
                stream.append(
                    b"M 100644 inline %b\n%b" % (quote_git_path(path), fast_import_data(content))
                )
        lease = f"--force-with-lease={SYNC_BRANCH}:{tip}"
        with self._unless_overtaken():
            self._scratch.fast_import(b"".join(stream), "--force")
            self._network("push", "--quiet", lease, refs=f"{_OUTGOING}:{SYNC_BRANCH}")
