"""The cache of lessons, and of the notes on each session that they are derived from.

Lessons are written under the history's lock. Deleting the cache loses nothing.
"""

import json
import sqlite3
import zlib
from collections.abc import Callable, Container, Iterable, Iterator, Mapping, Sequence
from contextlib import closing, contextmanager, suppress
from pathlib import Path
from typing import TypeVar

from backstory.core.files import PRIVATE_FILE_MODE, make_private_folder, path_exists
from backstory.core.paths import Environment
from backstory.core.settings import Settings
from backstory.lessons.model import CANDIDATE, Evidence, Lesson, ObservedSession, Suggestion
from backstory.store.history_db import HOOK_DB_TIMEOUT, connect_read_only, get_meta, set_meta

T = TypeVar("T")

# Raise it when the tables or a learner change, and everything is learned again.
LESSONS_VERSION = 1
_FILE_PREFIX = "lessons-"
_TABLES = """
CREATE TABLE IF NOT EXISTS meta (key TEXT PRIMARY KEY, value TEXT NOT NULL);
CREATE TABLE IF NOT EXISTS sessions (
    ref TEXT PRIMARY KEY, project TEXT NOT NULL, stamp TEXT NOT NULL, started INTEGER NOT NULL,
    ended INTEGER NOT NULL);
CREATE INDEX IF NOT EXISTS of_project ON sessions (project, started);
CREATE TABLE IF NOT EXISTS notes (
    ref TEXT NOT NULL, kind TEXT NOT NULL, notes TEXT NOT NULL, PRIMARY KEY (ref, kind));
CREATE TABLE IF NOT EXISTS due (project TEXT NOT NULL, kind TEXT NOT NULL, UNIQUE (project, kind));
CREATE TABLE IF NOT EXISTS lessons (
    project TEXT NOT NULL, kind TEXT NOT NULL, status TEXT NOT NULL, of_machine INTEGER NOT NULL,
    lesson TEXT NOT NULL);
CREATE INDEX IF NOT EXISTS in_project ON lessons (project, status);
CREATE INDEX IF NOT EXISTS on_machine ON lessons (status) WHERE of_machine;
CREATE TABLE IF NOT EXISTS successes (
    form TEXT NOT NULL, project TEXT NOT NULL, time INTEGER NOT NULL, PRIMARY KEY (form, project));
CREATE TABLE IF NOT EXISTS contested (project TEXT PRIMARY KEY, subjects TEXT NOT NULL);
CREATE TABLE IF NOT EXISTS suggestions (
    project TEXT NOT NULL, key TEXT NOT NULL, wording TEXT NOT NULL, sessions INTEGER NOT NULL,
    PRIMARY KEY (project, key));
"""


class LessonCache:
    """The tables of the cache, through one connection."""

    def __init__(self, db: sqlite3.Connection) -> None:
        self.db = db

    def load_stamps(self) -> dict[str, tuple[str, str]]:
        """Return the project and the stamp that each session had when it was last read."""
        rows = self.db.execute("SELECT ref, project, stamp FROM sessions")
        return {ref: (project, stamp) for ref, project, stamp in rows}

    def save_session(self, session: ObservedSession, project: str, stamp: str) -> None:
        """Store a session's notes, which are given by kind, and mark what they change as due."""
        before = dict(
            self.db.execute("SELECT kind, notes FROM notes WHERE ref = ?", (session.ref,))
        )
        after = {kind: json.dumps(notes) for kind, notes in session.notes.items() if notes}
        row = self.db.execute(
            "SELECT project FROM sessions WHERE ref = ?", (session.ref,)
        ).fetchone()
        projects = {project, row[0] if row else project}
        for kind in before.keys() | after.keys():
            if len(projects) > 1 or before.get(kind) != after.get(kind):
                self._mark_due(projects, kind)
        self.db.execute("DELETE FROM notes WHERE ref = ?", (session.ref,))
        rows = [(session.ref, kind, notes) for kind, notes in after.items()]
        self.db.executemany("INSERT INTO notes VALUES (?, ?, ?)", rows)
        self.db.execute(
            "INSERT OR REPLACE INTO sessions VALUES (?, ?, ?, ?, ?)",
            (session.ref, project, stamp, session.started, session.ended),
        )

    def remove_session(self, ref: str, project: str) -> None:
        """Remove a session with its notes, and mark what was derived from them as due."""
        self.save_session(ObservedSession(ref, 0, 0, {}), project, "")
        self.db.execute("DELETE FROM sessions WHERE ref = ?", (ref,))

    def list_due(self) -> list[tuple[str, str]]:
        """Return each project and kind whose notes have changed since its lessons were derived."""
        return self.db.execute("SELECT project, kind FROM due").fetchall()

    def load_notes(self, project: str, kind: str, limit: int) -> list[ObservedSession]:
        """Return one learner's notes on a project's latest sessions, the oldest first."""
        rows = self.db.execute(
            "SELECT ref, started, ended, notes FROM sessions JOIN notes USING (ref)"
            " WHERE project = ? AND kind = ? ORDER BY started DESC, ref LIMIT ?",
            (project, kind, limit),
        ).fetchall()
        return [
            ObservedSession(ref, started, ended, json.loads(notes))
            for ref, started, ended, notes in reversed(rows)
        ]

    def replace_contested(self, project: str, kind: str, subjects: Iterable[str]) -> None:
        """Store a project's contested subjects, which come from the notes of this kind."""
        self.db.execute("DELETE FROM due WHERE project = ? AND kind = ?", (project, kind))
        self.db.execute("REPLACE INTO contested VALUES (?, ?)", (project, "\n".join(subjects)))

    def replace_lessons(self, project: str, kind: str, lessons: Iterable[Lesson]) -> None:
        """Store all of a project's lessons of one kind, in place of the earlier ones."""
        self.db.execute("DELETE FROM lessons WHERE project = ? AND kind = ?", (project, kind))
        self.db.execute("DELETE FROM due WHERE project = ? AND kind = ?", (project, kind))
        rows = [
            (project, kind, lesson.status, bool(lesson.machine_text), json.dumps(lesson._asdict()))
            for lesson in lessons
        ]
        self.db.executemany("INSERT INTO lessons VALUES (?, ?, ?, ?, ?)", rows)

    def replace_successes(self, project: str, times: Mapping[str, int]) -> None:
        """Store when each of the system's commands last worked in a project."""
        self.db.execute("DELETE FROM successes WHERE project = ?", (project,))
        rows = [(form, project, time) for form, time in times.items()]
        self.db.executemany("INSERT INTO successes VALUES (?, ?, ?)", rows)

    def load_lessons(self, projects: Sequence[str], statuses: Sequence[str]) -> list[Lesson]:
        """Return these projects' lessons, and every project's lessons about the machine."""
        rows = self.db.execute(
            "SELECT project, lesson FROM lessons WHERE project IN (SELECT value FROM json_each(?1))"
            " AND status IN (SELECT value FROM json_each(?2)) AND NOT of_machine"
            " UNION ALL SELECT project, lesson FROM lessons WHERE of_machine",
            (json.dumps(projects), json.dumps(statuses)),
        )
        lessons = [_parse_lesson(project, json.loads(fields)) for project, fields in rows]
        lessons = [self._add_success(item) if item.machine_text else item for item in lessons]
        return [
            self._add_suggestion(lesson) if lesson.status == CANDIDATE else lesson
            for lesson in lessons
        ]

    def _add_success(self, lesson: Lesson) -> Lesson:
        """Return a lesson about the machine, with when its form last worked in another project."""
        (time,) = self.db.execute(
            "SELECT max(time) FROM successes WHERE form = ? AND project != ?",
            (lesson.detail["disproof"], lesson.project),
        ).fetchone()
        return lesson._replace(worked_elsewhere=time or 0)

    def _add_suggestion(self, lesson: Lesson) -> Lesson:
        """Return a candidate with what a model made of it, unless its evidence has doubled."""
        row = self.db.execute(
            "SELECT wording, sessions FROM suggestions"
            " WHERE project = ? AND key = ? AND 2 * sessions > ?",
            (lesson.project, lesson.key, lesson.sessions),
        ).fetchone()
        return lesson._replace(suggestion=Suggestion._make(row)) if row else lesson

    def _mark_due(self, projects: Iterable[str], kind: str) -> None:
        """Record that these projects' lessons of one kind must be derived again."""
        rows = [(project, kind) for project in projects]
        self.db.executemany("INSERT OR IGNORE INTO due VALUES (?, ?)", rows)


@contextmanager
def open_cache_for_writing(
    environment: Environment, settings: Settings, generation: str
) -> Iterator[LessonCache]:
    """Open the cache. It starts empty after history was erased, or the exclusions have changed."""
    path = _cache_file(environment)
    expected = {"generation": generation, "excluded": _describe_exclusions(settings)}
    if not _has_meta(path, expected):
        erase_lesson_cache(environment)
        make_private_folder(path.parent)
        path.touch(PRIVATE_FILE_MODE)
    with closing(sqlite3.connect(path, isolation_level=None, timeout=30)) as db:
        db.execute("PRAGMA journal_mode = WAL")
        db.execute("PRAGMA synchronous = NORMAL")
        db.execute("PRAGMA secure_delete = ON")
        db.executescript(_TABLES)
        for key, value in expected.items():
            if get_meta(db, key) != value:
                set_meta(db, key, value)
        yield LessonCache(db)


def read_cached_lessons(
    environment: Environment, settings: Settings, projects: Sequence[str], statuses: Sequence[str]
) -> list[Lesson]:
    """Return what `LessonCache.load_lessons` does, or nothing if the cache is not usable."""
    return _query(environment, settings, lambda cache: cache.load_lessons(projects, statuses)) or []


def read_contested_subjects(
    environment: Environment, settings: Settings, projects: Container[str]
) -> list[str] | None:
    """Return these projects' contested subjects, or None if the cache is not usable."""
    rows = _query(
        environment, settings, lambda cache: cache.db.execute("SELECT * FROM contested").fetchall()
    )
    if rows is None:
        return None
    return [line for project, lines in rows if project in projects for line in lines.splitlines()]


def list_cached_projects(environment: Environment, settings: Settings) -> list[str]:
    """Return the projects that have lessons, the one with the latest session first."""
    query = (
        "SELECT project FROM sessions WHERE project IN (SELECT project FROM lessons)"
        " GROUP BY project ORDER BY max(ended) DESC"
    )
    rows = _query(environment, settings, lambda cache: cache.db.execute(query).fetchall())
    return [project for (project,) in rows or ()]


def is_cache_usable(environment: Environment, settings: Settings) -> bool:
    """Return whether the cache exists, is sound, and was built under the present exclusions."""
    check = "PRAGMA quick_check(lessons)"
    return _query(environment, settings, lambda cache: cache.db.execute(check).fetchone()) == (
        "ok",
    )


def save_suggestions(
    environment: Environment, project: str, suggestions: Mapping[str, Suggestion], generation: str
) -> None:
    """Store a model's suggestions by key, unless history has been erased since `generation`."""
    uri = f"{_cache_file(environment).as_uri()}?mode=rw"
    with suppress(sqlite3.Error), closing(sqlite3.connect(uri, uri=True, timeout=30)) as db, db:
        if get_meta(db, "generation") == generation:
            rows = [(project, key, *suggestion) for key, suggestion in suggestions.items()]
            db.executemany("INSERT OR REPLACE INTO suggestions VALUES (?, ?, ?, ?)", rows)


def read_generation(environment: Environment, settings: Settings) -> str:
    """Return the generation of the archive that the cache was built from, or ""."""
    return _query(environment, settings, lambda cache: get_meta(cache.db, "generation")) or ""


def erase_lesson_cache(environment: Environment) -> None:
    """Delete the cache, with those of earlier versions."""
    for file in environment.cache_dir.glob(f"{_FILE_PREFIX}*"):
        file.unlink(missing_ok=True)


def _query(
    environment: Environment, settings: Settings, query: Callable[[LessonCache], T]
) -> T | None:
    """Run a query. Return None if the cache is missing or damaged, or has other exclusions."""
    path = _cache_file(environment)
    if not path_exists(path):
        return None
    with suppress(sqlite3.Error), closing(connect_read_only(path, timeout=HOOK_DB_TIMEOUT)) as db:
        if get_meta(db, "excluded") == _describe_exclusions(settings):
            return query(LessonCache(db))
    return None


def _cache_file(environment: Environment) -> Path:
    """Return the path of this version's cache."""
    return environment.cache_dir / f"{_FILE_PREFIX}{LESSONS_VERSION}.db"


def _describe_exclusions(settings: Settings) -> str:
    """Return a checksum of the exclusions, which does not name them."""
    return str(zlib.crc32(ascii((settings.exclude_projects, settings.exclude_paths)).encode()))


def _has_meta(path: Path, expected: Mapping[str, str]) -> bool:
    """Return whether the cache exists, can be read, and has these values in its `meta` table."""
    with suppress(sqlite3.Error), closing(connect_read_only(path, timeout=30)) as db:
        return all(get_meta(db, key) == value for key, value in expected.items())
    return False


def _parse_lesson(project: str, fields: dict[str, object]) -> Lesson:
    """Rebuild a lesson of this project from its JSON."""
    lesson = Lesson._make(fields[name] for name in Lesson._fields)
    return lesson._replace(
        project=project, evidence=[Evidence._make(row) for row in lesson.evidence]
    )
