"""Which transcripts exist, and which of them have something new."""

import os
import re
import sqlite3
import stat
import zlib
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from backstory.agents.reader import parse_timestamp
from backstory.agents.registry import AGENT_TITLES, LogAgent, StoreAgent, load_agent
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

# The folders of projects, in which some agents keep their history.


_DEPTH = 3
_NOT_PROJECTS = ("node_modules", "vendor", "venv", "target", "build", "dist", "__pycache__")


def list_project_folders(
    db: sqlite3.Connection, environment: Environment, settings: Settings, cwd: Path | None
) -> list[Path]:
    """The current one, those that history knows, and those under `index.roots`."""
    names = [name for row in db.execute("SELECT cwd, root FROM places") for name in row]
    names += [str(cwd), inspect_checkout(str(cwd), environment.home).root] if cwd else []
    for given in settings.index_roots:
        names += _below(
            str(environment.config_file.parent / environment.expand_user(given)), _DEPTH
        )
    return [folder for name in dict.fromkeys(names) if (folder := Path(name)).is_absolute()]


def _below(folder: str, depth: int) -> Iterator[str]:
    yield folder
    with suppress(OSError), os.scandir(folder) as listing:
        for one in list(listing) if depth else ():
            if one.name[0] != "." and one.name not in _NOT_PROJECTS and one.is_dir():
                yield from _below(one.path, depth - 1)


_FIRST_TIME = re.compile(rb'"timestamp": ?"([^"]{10,40})"')
_PEEK_BYTES = 16_000


class TranscriptFile(NamedTuple):
    agent: str
    path: bytes
    size: int
    stamp: str
    """Changes whenever the file does: size, inode, and the times of its content and metadata."""


class PendingRead(NamedTuple):
    job: ReadJob
    stamp: str
    version: str
    unread_bytes: int


class AgentSources(NamedTuple):
    agent: str
    folders: list[str]
    files: int
    bytes: int
    pending: int
    """Files that have changed since they were last read."""
    sessions: int
    problems: list[TranscriptProblem]


TranscriptRoot = tuple[str, Path]
"""An agent, and a folder or a file."""


def find_transcript_roots(
    db: sqlite3.Connection, environment: Environment, settings: Settings, cwd: Path | None
) -> list[TranscriptRoot]:
    """Those that exist.

    They are remembered, because the job that one client starts lacks the variables that moved
    another client's files.
    """
    known = [(agent, Path(os.fsdecode(path))) for agent, path in db.execute("SELECT * FROM roots")]
    agents = {name: load_agent(name) for name in AGENT_TITLES}
    usual = [(name, root) for name, agent in agents.items() for root in agent.roots(environment)]
    inside = {
        name: agent.patterns
        for name, agent in agents.items()
        if isinstance(agent, StoreAgent) and agent.has_project_roots
    }
    usual += [
        (name, folder)
        for folder in list_project_folders(db, environment, settings, cwd)
        for name, patterns in inside.items()
        if any(_matching(folder, patterns))
    ]
    found: dict[object, TranscriptRoot] = {}
    for name, root in usual + known:
        if name in agents and os.path.exists(root):  # noqa: PTH110 (Path's raises where it may not look)
            is_walked = isinstance(agents[name], LogAgent)  # pi and omp may be sent to one folder.
            if not is_walked or root.is_dir():
                found.setdefault((is_walked or name, root.resolve()), (name, root.resolve()))
        elif name in agents and has_unreadable_parent(root):
            found.setdefault((name, root), (name, root))
    return list(found.values())


def save_transcript_roots(db: sqlite3.Connection, found: list[TranscriptRoot]) -> None:
    rows = [(agent, os.fsencode(root)) for agent, root in found]
    db.executemany("INSERT OR IGNORE INTO roots VALUES (?, ?)", rows)


def scan_transcripts(
    transcript_roots: list[TranscriptRoot],
) -> tuple[list[TranscriptFile], list[TranscriptProblem]]:
    """Every transcript, and every folder that could not be listed."""
    found, problems = dict[bytes, TranscriptFile](), []
    visited: set[str] = set()
    for name, root in transcript_roots:
        if isinstance(agent := load_agent(name), StoreAgent):
            if has_unreadable_parent(root) or is_unreadable(root):
                problems.append(
                    TranscriptProblem(
                        name, replace_surrogates(str(root)), describe_file_problem("listed")
                    )
                )
                continue
            for one in _stores(name, agent, root):
                found.setdefault(one.path, one)
            continue
        for path, status in _walk(str(root), agent.is_transcript, visited):
            if isinstance(status, OSError):
                reason = describe_file_problem("listed", status.strerror)
                problems.append(TranscriptProblem(name, replace_surrogates(path), reason))
            else:
                one = TranscriptFile(
                    name, os.fsencode(path), status.st_size, transcript_stamp(status)
                )
                found[one.path] = one
    return list(found.values()), problems


def _matching(root: Path, patterns: Iterable[str]) -> Iterator[Path]:
    for pattern in patterns:
        with suppress(OSError, ValueError):
            if "*" in pattern:
                yield from sorted(root.glob(pattern))
            elif (root / pattern).exists():
                yield root / pattern


def _stores(name: str, agent: StoreAgent, root: Path) -> Iterator[TranscriptFile]:
    for path in [root] if root.is_file() else _matching(root, agent.patterns):
        with suppress(OSError):
            if not (stat.S_ISREG((status := path.stat()).st_mode) and agent.is_best_copy(path)):
                continue
            others = []
            for other in (Path(f"{path}-wal"), *agent.related_files(path)):
                with suppress(OSError):
                    others.append(f"{(found := other.stat()).st_size}:{found.st_mtime_ns}")
            stamp = f"{transcript_stamp(status)}:{zlib.crc32(' '.join(others).encode())}"
            yield TranscriptFile(name, os.fsencode(path), status.st_size, stamp)


def transcript_stamp(status: os.stat_result) -> str:
    return f"{status.st_size}:{status.st_ino}:{status.st_mtime_ns}:{status.st_ctime_ns}"


def _walk(
    folder: str, is_transcript: Callable[[str], bool], visited: set[str]
) -> Iterator[tuple[str, os.stat_result | OSError]]:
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
                yield from _walk(path, is_transcript, visited)
            elif is_transcript(item.name) and stat.S_ISREG((status := item.stat()).st_mode):
                yield item.path, status
        except OSError:
            continue  # Deleted since the listing, or a broken link.


def find_pending_reads(db: sqlite3.Connection, files: list[TranscriptFile]) -> list[PendingRead]:
    """What has to be read, oldest session first, so that an original comes before its forks."""
    versions = {
        name: f"{load_agent(name).version}.{CLEANING_VERSION}"
        for name in {one.agent for one in files}
    }
    rows = db.execute("SELECT path, stamp, version FROM sources")
    known = {path: (stamp, version) for path, stamp, version in rows}
    work = []
    for file in files:
        version = versions[file.agent]
        old_stamp, old_version = known.get(file.path, ("", ""))
        if (old_stamp, old_version) == (file.stamp, version):
            continue
        cursor = TranscriptCursor()
        is_whole = isinstance(load_agent(file.agent), StoreAgent)
        if old_version == version and (is_whole or _may_have_only_grown(old_stamp, file.stamp)):
            columns = ", ".join(TranscriptCursor._fields)
            query = f"SELECT {columns} FROM sources WHERE path = ?"
            cursor = TranscriptCursor(*db.execute(query, (file.path,)).fetchone())
        job = ReadJob(file.agent, file.path, cursor)
        work.append(PendingRead(job, file.stamp, version, max(0, file.size - cursor.offset)))
    return sorted(work, key=_age) if len(work) > 1 else work


def _may_have_only_grown(old: str, new: str) -> bool:
    if not old:  # An interrupted reading; the cursor's fingerprint decides.
        return True
    (old_size, old_inode, *_), (size, inode, *_) = old.split(":"), new.split(":")
    return inode == old_inode and int(size) > int(old_size)


def _age(work: PendingRead) -> tuple[int, float, bytes]:
    """A fork may start with the very lines of its original; then the file's own age decides."""
    try:
        with open(work.job.path, "rb") as file:  # noqa: PTH123 (the path is bytes)
            first = _FIRST_TIME.search(file.read(_PEEK_BYTES))
            status = os.fstat(file.fileno())
    except OSError:
        return 0, 0, work.job.path
    born = getattr(status, "st_birthtime", status.st_mtime)
    started = parse_timestamp(first[1].decode(errors="replace")) if first else 0
    if not started and (named := re.search(rb"(\d{4}-\d\d-\d\d)T\d\d-", work.job.path)):
        started = parse_timestamp(named[1].decode()) - 86_400_000  # Compressed, and so not recent.
    return started or int(born * 1000), born, work.job.path


def load_transcript_problems(
    db: sqlite3.Connection, found: list[TranscriptFile]
) -> list[TranscriptProblem]:
    """What is wrong with the transcripts that still exist."""
    existing = {file.path for file in found}
    rows = db.execute("SELECT agent, path, problem FROM sources WHERE problem != '' ORDER BY +path")
    return [
        TranscriptProblem(agent, path.decode(errors="replace"), problem)
        for agent, path, problem in rows
        if path in existing
    ]


def summarize_sources(
    db: sqlite3.Connection,
    environment: Environment,
    settings: Settings,
    cwd: Path | None,
    session_counts: dict[str, int],
) -> list[AgentSources]:
    folders = find_transcript_roots(db, environment, settings, cwd)
    found, unlisted = scan_transcripts(folders)
    waiting, faults = find_pending_reads(db, found), unlisted + load_transcript_problems(db, found)
    return [
        AgentSources(
            agent=agent,
            folders=[replace_surrogates(str(root)) for owner, root in folders if owner == agent],
            files=sum(file.agent == agent for file in found),
            bytes=sum(file.size for file in found if file.agent == agent),
            pending=sum(work.job.agent == agent for work in waiting),
            sessions=session_counts.get(agent, 0)
            + (agent == "other")
            * sum(session_counts[one] for one in session_counts.keys() - AGENT_TITLES),
            problems=[fault for fault in faults if fault.agent == agent],
        )
        for agent in AGENT_TITLES
    ]
