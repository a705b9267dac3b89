"""Find the transcripts on disk, and tell which of them have something new."""

import os
import re
import sqlite3
import stat
import zlib
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from backstory.agents.fields import parse_timestamp
from backstory.agents.reader import LogAgent
from backstory.agents.registry import AGENT_TITLES, load_agent
from backstory.agents.store_reader import StoreAgent
from backstory.core.files import has_unreadable_parent, is_unreadable
from backstory.core.paths import Environment
from backstory.core.settings import Settings
from backstory.core.text import replace_surrogates
from backstory.history.clean import CLEANING_VERSION
from backstory.history.transcripts import (
    ReadJob,
    TranscriptCursor,
    TranscriptProblem,
    describe_file_problem,
)
from backstory.projects.checkout import inspect_checkout

_MAX_PROJECT_DEPTH = 3  # In folders below each of `index.roots`.
_NOT_PROJECTS = ("node_modules", "vendor", "venv", "target", "build", "dist", "__pycache__")
_TIMESTAMP = re.compile(rb'"timestamp": ?"([^"]{10,40})"')
_PEEK_BYTES = 16_000
_DAY_MS = 86_400_000

TranscriptRoot = tuple[str, Path]
"""An agent, and a folder or a file in which it keeps transcripts."""


class TranscriptFile(NamedTuple):
    """A transcript that was found on disk."""

    agent: str
    path: bytes
    size: int
    stamp: str
    """Changes whenever the file does: size, inode, and the times of its content and metadata."""


class PendingRead(NamedTuple):
    """A transcript that needs reading, with the stamp and reader version to record afterwards."""

    job: ReadJob
    stamp: str
    version: str
    unread_bytes: int
    was_read_before: bool
    has_new_reader: bool
    """Whether the reader has changed, while the file is as it was or has only grown."""
    may_be_damaged: bool
    """Whether a change of the file, and nothing else, may be why it is read again."""


class AgentSources(NamedTuple):
    """Where one agent's transcripts are, and how much of them has been read."""

    agent: str
    folders: list[str]
    files: int
    bytes: int
    pending: int
    """Files that have changed since they were last read."""
    sessions: int
    problems: list[TranscriptProblem]


def find_transcript_roots(
    db: sqlite3.Connection, environment: Environment, settings: Settings, cwd: Path | None
) -> list[TranscriptRoot]:
    """Return the places that hold transcripts: agents' usual ones, projects' and saved ones.

    A place that does not exist is left out, unless an unreadable folder may be hiding it.
    """
    saved_roots = load_transcript_roots(db)
    agents = {name: load_agent(name) for name in AGENT_TITLES}
    roots = [(name, root) for name, agent in agents.items() for root in agent.roots(environment)]
    project_patterns = {
        name: agent.patterns
        for name, agent in agents.items()
        if isinstance(agent, StoreAgent) and agent.has_project_roots
    }
    for folder in _list_project_folders(db, environment, settings, cwd):
        for name, patterns in project_patterns.items():
            if any(_glob_patterns(folder, patterns)):
                roots.append((name, folder))
    unique: dict[object, TranscriptRoot] = {}
    for name, root in roots + saved_roots:
        if name not in agents:
            continue
        if not os.path.exists(root):  # noqa: PTH110 (Path's raises where it may not look)
            if has_unreadable_parent(root):
                unique.setdefault((name, root), (name, root))
        elif not isinstance(agents[name], LogAgent):
            unique.setdefault((name, root.resolve()), (name, root.resolve()))
        elif root.is_dir():  # pi and omp may be sent to one folder, which is walked only once.
            unique.setdefault(root.resolve(), (name, root.resolve()))
    return list(unique.values())


def save_transcript_roots(db: sqlite3.Connection, roots: list[TranscriptRoot]) -> None:
    """Remember where transcripts were found.

    The job that one client starts lacks the variables that moved another client's files.
    """
    rows = [(agent, os.fsencode(root)) for agent, root in roots]
    db.executemany("INSERT OR IGNORE INTO roots VALUES (?, ?)", rows)


def load_transcript_roots(db: sqlite3.Connection) -> list[TranscriptRoot]:
    """Return the places in which earlier runs found transcripts."""
    return [(agent, Path(os.fsdecode(path))) for agent, path in db.execute("SELECT * FROM roots")]


def scan_transcripts(
    roots: list[TranscriptRoot],
) -> tuple[list[TranscriptFile], list[TranscriptProblem]]:
    """Return every transcript under the roots, and a problem for each unlistable folder."""
    files: dict[bytes, TranscriptFile] = {}
    problems = []
    visited: set[str] = set()
    for name, root in roots:
        agent = load_agent(name)
        if not isinstance(agent, StoreAgent):
            for path, status in _walk_transcripts(str(root), agent.is_transcript, visited):
                if isinstance(status, OSError):
                    reason = describe_file_problem("listed", status.strerror)
                    problems.append(TranscriptProblem(name, replace_surrogates(path), reason))
                else:
                    stamp = log_stamp(agent, path, status)
                    file = TranscriptFile(name, os.fsencode(path), status.st_size, stamp)
                    files[file.path] = file
        elif has_unreadable_parent(root) or is_unreadable(root):
            reason = describe_file_problem("listed")
            problems.append(TranscriptProblem(name, replace_surrogates(str(root)), reason))
        else:
            for file in _find_store_files(name, agent, root):
                files.setdefault(file.path, file)
    return list(files.values()), problems


def transcript_stamp(status: os.stat_result) -> str:
    """Return a string that changes whenever the file does."""
    return f"{status.st_size}:{status.st_ino}:{status.st_mtime_ns}:{status.st_ctime_ns}"


def log_stamp(agent: LogAgent | StoreAgent, path: str, status: os.stat_result) -> str:
    """Return a log's stamp, which also changes with any title that its client keeps elsewhere."""
    title = agent.find_title(path) if isinstance(agent, LogAgent) else ""
    suffix = f":{zlib.crc32(title.encode(errors='replace'))}" if title else ""
    return transcript_stamp(status) + suffix


def get_modified_time(path: bytes) -> int:
    """Return when a file or its write-ahead log last changed, in milliseconds, or 0 if gone."""
    times = [0]
    for name in (path, path + b"-wal"):
        with suppress(OSError):
            times.append(Path(os.fsdecode(name)).stat().st_mtime_ns // 1_000_000)
    return max(times)


def find_pending_reads(db: sqlite3.Connection, files: list[TranscriptFile]) -> list[PendingRead]:
    """Return a read for each file that is new, has changed, or has a newer reader.

    The oldest session is first, so that an original is stored before its forks.
    """
    agents = {file.agent for file in files}
    versions = {name: f"{load_agent(name).version}.{CLEANING_VERSION}" for name in agents}
    rows = db.execute("SELECT path, stamp, version FROM sources")
    last_read = {path: (stamp, version) for path, stamp, version in rows}
    reads = []
    for file in files:
        version = versions[file.agent]
        old_stamp, old_version = last_read.get(file.path, ("", ""))
        if (old_stamp, old_version) == (file.stamp, version):
            continue
        cursor = TranscriptCursor()
        is_store = isinstance(load_agent(file.agent), StoreAgent)
        if old_version == version and (is_store or _may_have_only_grown(old_stamp, file.stamp)):
            query = f"SELECT {', '.join(TranscriptCursor._fields)} FROM sources WHERE path = ?"
            cursor = TranscriptCursor(*db.execute(query, (file.path,)).fetchone())
        job = ReadJob(file.agent, file.path, cursor)
        is_intact = bool(old_stamp) and (
            old_stamp == file.stamp or _may_have_only_grown(old_stamp, file.stamp)
        )
        reads.append(
            PendingRead(
                job,
                file.stamp,
                version,
                unread_bytes=max(0, file.size - cursor.offset),
                was_read_before=bool(old_stamp),
                has_new_reader=is_intact and old_version not in ("", version),
                may_be_damaged=old_version == version or bool(old_version and not is_intact),
            )
        )
    return sorted(reads, key=_age_sort_key) if len(reads) > 1 else reads


def load_transcript_problems(
    db: sqlite3.Connection, files: list[TranscriptFile]
) -> list[TranscriptProblem]:
    """Return the problems that were recorded when these files were last read."""
    paths = {file.path for file in files}
    rows = db.execute("SELECT agent, path, problem FROM sources WHERE problem != '' ORDER BY +path")
    return [
        TranscriptProblem(agent, path.decode(errors="replace"), problem)
        for agent, path, problem in rows
        if path in paths
    ]


def summarize_sources(
    db: sqlite3.Connection,
    environment: Environment,
    settings: Settings,
    cwd: Path | None,
    session_counts: dict[str, int],
) -> list[AgentSources]:
    """Scan the disk and return a summary for every agent. Unknown agents count as "other"."""
    roots = find_transcript_roots(db, environment, settings, cwd)
    files, problems = scan_transcripts(roots)
    pending_reads = find_pending_reads(db, files)
    problems += load_transcript_problems(db, files)
    unknown = sum(count for agent, count in session_counts.items() if agent not in AGENT_TITLES)
    return [
        AgentSources(
            agent=agent,
            folders=[replace_surrogates(str(root)) for owner, root in roots if owner == agent],
            files=sum(file.agent == agent for file in files),
            bytes=sum(file.size for file in files if file.agent == agent),
            pending=sum(pending.job.agent == agent for pending in pending_reads),
            sessions=session_counts.get(agent, 0) + (unknown if agent == "other" else 0),
            problems=[problem for problem in problems if problem.agent == agent],
        )
        for agent in AGENT_TITLES
    ]


def _list_project_folders(
    db: sqlite3.Connection, environment: Environment, settings: Settings, cwd: Path | None
) -> list[Path]:
    """Return the folders that the archive knows, the current one, and those in `index.roots`.

    Some agents keep their history inside the project.
    """
    names = [name for row in db.execute("SELECT cwd, root FROM places") for name in row]
    if cwd:
        names += [str(cwd), inspect_checkout(str(cwd), environment.home).root]
    for index_root in settings.index_roots:
        top = environment.config_file.parent / environment.expand_user(index_root)
        names += _walk_folders(str(top), _MAX_PROJECT_DEPTH)
    return [folder for folder in map(Path, dict.fromkeys(names)) if folder.is_absolute()]


def _walk_folders(folder: str, depth: int) -> Iterator[str]:
    """Yield a folder and its subfolders down to `depth`, except hidden and generated ones."""
    yield folder
    if not depth:
        return
    with suppress(OSError), os.scandir(folder) as listing:
        for item in list(listing):
            if not item.name.startswith(".") and item.name not in _NOT_PROJECTS and item.is_dir():
                yield from _walk_folders(item.path, depth - 1)


def _glob_patterns(root: Path, patterns: Iterable[str]) -> Iterator[Path]:
    """Yield the existing paths under `root` that match the patterns, ignoring errors."""
    for pattern in patterns:
        with suppress(OSError, ValueError):
            if "*" in pattern:
                yield from sorted(root.glob(pattern))
            elif (root / pattern).exists():
                yield root / pattern


def _find_store_files(name: str, agent: StoreAgent, root: Path) -> Iterator[TranscriptFile]:
    """Yield an agent's store files at `root`, with stamps that also cover their side files."""
    paths = [root] if root.is_file() else _glob_patterns(root, agent.patterns)
    for path in paths:
        with suppress(OSError):
            status = path.stat()
            if not (stat.S_ISREG(status.st_mode) and agent.is_best_copy(path)):
                continue
            side_stamps = []
            for side_file in (Path(f"{path}-wal"), *agent.related_files(path)):
                with suppress(OSError):
                    side_status = side_file.stat()
                    side_stamps.append(f"{side_status.st_size}:{side_status.st_mtime_ns}")
            stamp = f"{transcript_stamp(status)}:{zlib.crc32(' '.join(side_stamps).encode())}"
            yield TranscriptFile(name, os.fsencode(path), status.st_size, stamp)


def _walk_transcripts(
    folder: str, is_transcript: Callable[[str], bool], visited: set[str]
) -> Iterator[tuple[str, os.stat_result | OSError]]:
    """Yield each transcript below a folder with its status, or a folder with its listing error."""
    if folder in visited:  # Symlinks are followed, and may loop.
        return
    visited.add(folder)
    try:
        with os.scandir(folder) as listing:
            items = list(listing)
    except OSError as error:
        yield folder, error
        return
    for item in items:
        try:
            if item.is_dir():
                path = os.path.realpath(item.path) if item.is_symlink() else item.path
                yield from _walk_transcripts(path, is_transcript, visited)
            elif is_transcript(item.name):
                status = item.stat()
                if stat.S_ISREG(status.st_mode):
                    yield item.path, status
        except OSError:
            continue  # Deleted since the listing, or a broken link.


def _may_have_only_grown(old_stamp: str, new_stamp: str) -> bool:
    """Return whether a file is the same one and longer, so that its cursor may still hold."""
    if not old_stamp:  # An interrupted reading; the cursor's fingerprint decides.
        return True
    old_size, old_inode, *_ = old_stamp.split(":")
    size, inode, *_ = new_stamp.split(":")
    return inode == old_inode and int(size) > int(old_size)


def _age_sort_key(pending: PendingRead) -> tuple[int, float, bytes]:
    """Return a key that sorts transcripts by their first timestamp, the oldest first.

    A fork may start with the very lines of its original; then the file's own age decides.
    """
    path = pending.job.path
    try:
        with open(path, "rb") as file:  # noqa: PTH123 (the path is bytes)
            timestamp = _TIMESTAMP.search(file.read(_PEEK_BYTES))
            status = os.fstat(file.fileno())
    except OSError:
        return 0, 0, path
    created = getattr(status, "st_birthtime", status.st_mtime)
    started = parse_timestamp(timestamp[1].decode(errors="replace")) if timestamp else 0
    if not started:
        date_in_name = re.search(rb"(\d{4}-\d\d-\d\d)T\d\d-", path)
        if date_in_name:  # The file is compressed, and so not recent.
            started = parse_timestamp(date_in_name[1].decode()) - _DAY_MS
    return started or int(created * 1000), created, path
