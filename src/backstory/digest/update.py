"""Bring the digest in step with the archive, with no model. The caller holds the history's lock.

An entry is known by its day and session, and is saved before its session's position is. So after a
kill it is extracted again into the same place, and never appears twice.
"""

import shutil
import sqlite3
import time
import zlib
from collections.abc import Callable, Collection, Iterator
from contextlib import suppress
from operator import add
from pathlib import Path
from typing import NamedTuple

from backstory.core.errors import LockBusy
from backstory.core.files import write_atomically
from backstory.core.paths import Environment
from backstory.core.text import pluralize
from backstory.core.time import to_milliseconds
from backstory.digest.entries import (
    ARCHIVE_FILE,
    NOW_FILE,
    RECENT_FILE,
    SUMMARY,
    DigestEntry,
    day_file_name,
    parse_file_day,
    parse_line_label,
    subtract_days,
)
from backstory.digest.extract import SessionDay, split_session_by_day
from backstory.digest.files import RECENT_DAYS, DigestEditor
from backstory.digest.index import DigestToIndex, record_applied_exclusions, refresh_digest_index
from backstory.digest.locations import (
    DigestLocation,
    DigestLocator,
    default_digest_root,
    unsaved_digest_root,
)
from backstory.history.reader import History, SessionOutline
from backstory.llm.client import configured_engine
from backstory.projects.request_context import RequestContext
from backstory.store import log
from backstory.store.digest_positions import (
    DigestKey,
    DigestPosition,
    DigestPositions,
    open_digest_positions,
)
from backstory.store.history_db import get_meta, has_tombstones
from backstory.store.markers import last_turn_at, prune_marker_files, session_ended_at
from backstory.store.memory_index import MemoryIndex, open_memory_index, scrub_memory_index
from backstory.store.request import Request, session_file_name
from backstory.store.state import last_switched_on_at

_DAY_MS = 24 * 3600 * 1000
_MAX_SUMMARY_AGE_MS = 7 * _DAY_MS
_ZONE_SLACK_MS = _DAY_MS // 2  # An entry may have been extracted in another time zone.
_END_SLACK_MS = 5_000  # A client may write a last line after its last hook.
_MAX_TRIES = 3


class WaitingSession(NamedTuple):
    """A session with new messages that are not saved to the digest yet, and why not."""

    session: str
    reason: str


class DigestUpdateResult(NamedTuple):
    """What an update of the digest did, or in a dry run would do."""

    saved: list[tuple[str, DigestEntry]]
    """Each entry with its project."""
    waiting: list[WaitingSession]
    aged_out: list[DigestEntry]
    """The entries that have left `now.md`."""
    to_summarize: list[DigestKey]

    @classmethod
    def empty(cls) -> "DigestUpdateResult":
        """Return the result of an update that did nothing."""
        return cls(saved=[], waiting=[], aged_out=[], to_summarize=[])


class DigestOptions(NamedTuple):
    """What `save` or `consolidate` asks for beyond a routine update."""

    includes_session: Callable[[str], bool] = lambda _: False
    """Takes a session's ref, and says whether `save` was asked for that session."""
    force: bool = False
    """Skip the thresholds and the cooldown, for the included sessions."""
    age_all: bool = False
    """Empty `now.md` into the day files, and rebuild the roll-ups."""
    dry_run: bool = False
    latest_session: str = ""
    """The latest included session. It is saved and summarised however old it is."""


_ROUTINE_UPDATE = DigestOptions()


class DigestUpdater:
    """Updates one project's digest. A session's position records how far it has been saved."""

    def __init__(
        self,
        locator: DigestLocator,
        location: DigestLocation,
        history: History,
        positions: DigestPositions,
    ) -> None:
        self.location = location
        self.editor = DigestEditor(location.folder, positions)
        self._locator = locator
        self._history = history
        self._positions = positions
        self._environment = locator.ctx.environment
        self._settings = settings = location.settings
        self._calendar = location.calendar
        self._now = to_milliseconds(locator.ctx.now)
        self._today = self._calendar.format_day(self._now)
        # A midnight in winter and one in summer identify the time zone.
        zone = [self._calendar.timestamp_at(day) for day in ("2025-01-01", "2025-07-01")]
        excluded = (settings.exclude_projects, settings.exclude_paths)
        inputs = (zone, settings.time_format, excluded, get_meta(history.db, "rules"))
        self._settings_checksum = zlib.crc32(ascii(inputs).encode())
        self._new_positions: dict[str, DigestPosition] = {}
        self._old_folders: dict[str, DigestEditor] = {}
        self._unsaved_entries: list[DigestEntry] = []
        self._result = DigestUpdateResult.empty()

    def update(
        self,
        sessions: list[SessionOutline],
        saved_positions: dict[str, DigestPosition],
        options: DigestOptions,
        deadline: float | None,
    ) -> DigestUpdateResult:
        """Save what is new in `sessions`, which has the latest first, and age the older entries.

        `saved_positions` is updated in place. `deadline` is on the monotonic clock.
        """
        digest_began = int(self._positions["began"] or self._now)
        is_folder_missing = not self.location.folder.exists()
        backfill_from = digest_began
        if self._settings.thresholds_backfill_days and sessions:
            backfill_ms = self._settings.thresholds_backfill_days * _DAY_MS
            backfill_from = min(digest_began, sessions[0].ended - backfill_ms)
        if not options.dry_run:
            self._drop_forgotten_entries()
        for session in sessions:
            if deadline and time.monotonic() > deadline:
                break
            position = saved_positions.get(session.ref)
            is_requested = session.ref == options.latest_session
            if position:
                position = self._move_from_old_folder(session, position)
                position = self._regenerate_if_stale(session, position, is_folder_missing)
            elif session.ended < backfill_from and not (is_requested or self._was_seen(session)):
                continue
            is_up_to_date = position and position.session_stamp == _stamp_session(session)
            if not is_up_to_date or (is_requested and options.force):
                self._add_new_work(session, position or DigestPosition(), digest_began, options)
        is_due = (lambda _: True) if options.age_all else self._is_due_for_day_file
        self._result.aged_out.extend(self.editor.move_to_day_files(is_due))
        if not options.dry_run:
            self._save(saved_positions, is_new_folder=is_folder_missing)
            self.roll_up(force=options.age_all)
            self._cache_unsaved_entries()
        return self._result

    def extract_days(
        self, outline: SessionOutline, since: int = 0, until: int | None = None
    ) -> dict[str, SessionDay]:
        """Read a session between two times, by day. Skip what imported entries already cover."""
        session = self._history.load_sessions([outline.row])[outline.row]
        since = max(since, self._positions.time_after_import(outline.ref))
        messages = self._history.read_messages(outline.row, since, until)
        return split_session_by_day(session._replace(title=outline.title), messages, self._calendar)

    def build_entry(self, session: SessionOutline, day: SessionDay) -> DigestEntry:
        """Build the entry for a session's day, keeping the summary that its saved entry has."""
        key = (day.day, session.ref)
        old = self.editor.find_entry(key)
        summary = old.get_field(SUMMARY) if old else ""
        return day.build_entry(summary, self._positions.summarized_until(key))

    def put_entry(self, entry: DigestEntry) -> None:
        """Add or replace a generated entry, in `now.md` or its day file according to its age."""
        self.editor.update_entry(entry, is_fresh=not self._is_due_for_day_file(entry))

    def rewrite_entries(self, sessions: list[SessionOutline]) -> None:
        """Extract these sessions' saved entries again, without the model's summaries of them."""
        for session in sessions:
            for day in self.extract_days(session).values():
                if self.editor.find_entry((day.day, session.ref)):
                    self.put_entry(day.build_entry("", 0))
        self.editor.save()
        if {RECENT_FILE, ARCHIVE_FILE} & self.editor.file_stamps().keys():
            self.roll_up(force=True)

    def roll_up(self, *, force: bool = False) -> None:
        """Rebuild and save `recent.md` and `archive.md`, if a past day has changed or aged."""
        key = f"rolled {self.location.folder}"
        is_enabled = self._settings.features_consolidation
        if force or (is_enabled and self._positions[key] != self._stamp_past_pages()):
            self.editor.rebuild_rollups(self._today)
            self.editor.save()
            self._positions[key] = self._stamp_past_pages()
            self._positions.commit()

    def _is_due_for_day_file(self, entry: DigestEntry) -> bool:
        """Return whether an entry is from before today, or has been idle too long for `now.md`."""
        settings = self._settings
        idle_seconds = (self._now - entry.end_time(self._calendar)) / 1000
        is_idle = idle_seconds >= settings.cooldowns_compress_seconds
        return entry.day < self._today or (settings.features_hourly_compression and is_idle)

    def _move_from_old_folder(
        self, session: SessionOutline, position: DigestPosition
    ) -> DigestPosition:
        """Bring a session's entries here if they are in another folder. Return its new position.

        The folder changes with a rename, a match to another project, or a new `data_dir`.
        """
        if position.folder == str(self.location.folder):
            return position
        if position.folder not in self._old_folders:
            editor = DigestEditor(Path(position.folder), self._positions)
            self._old_folders[position.folder] = editor
        old = self._old_folders[position.folder]
        if old.path.resolve() != self.location.folder.resolve():
            for day in position.days:
                if entry := old.find_entry((day, session.ref)):
                    self.editor.import_entry(entry, is_fresh=not self._is_due_for_day_file(entry))
                    old.remove_moved_entry(entry.key)
        if not old.path.exists():
            position = position._replace(days=(), settings_stamp="")
        position = position._replace(folder=str(self.location.folder))
        self._new_positions[session.ref] = position
        return position

    def _regenerate_if_stale(
        self, session: SessionOutline, position: DigestPosition, is_folder_missing: bool
    ) -> DigestPosition:
        """Extract a session's saved entries again if need be, and return its new position.

        That is needed if a setting, the archive's rules or the session's title has changed, or the
        folder is gone.
        """
        has_just_moved = session.ref in self._new_positions
        is_lost = is_folder_missing and not has_just_moved and bool(position.days)
        stamp = self._stamp_settings(session)
        if position.settings_stamp == stamp and not is_lost:
            return position
        days = self.extract_days(session, until=position.saved_until)
        for day, session_day in days.items():
            # An entry that a person has deleted stays away.
            if is_lost or day not in position.days or self.editor.find_entry((day, session.ref)):
                self.put_entry(self.build_entry(session, session_day))
        for day in position.days:
            if day not in days:
                self._merge_into_adjacent_day(day, session.ref, days)
        position = position._replace(settings_stamp=stamp, days=tuple(days))
        self._new_positions[session.ref] = position
        return position

    def _merge_into_adjacent_day(self, day: str, ref: str, active_days: Collection[str]) -> None:
        """Remove the entry of a day on which a session is no longer active, as in a new time zone.

        Its summary and hand-written lines go to the session's entry for the day before or after.
        """
        key = (day, ref)
        old = self.editor.find_entry(key)
        adjacent_days = (subtract_days(day, 1), subtract_days(day, -1))
        adjacent_keys = [(other, ref) for other in adjacent_days if other in active_days]
        target = next(filter(None, map(self.editor.find_entry, adjacent_keys)), None)
        if not (old and target):
            self.editor.drop_entries(lambda other: other == key, [day_file_name(day)])
            return
        hand_written = self.editor.hand_written_lines(old)
        generated = [line for line in old.lines if line not in hand_written]
        summary = [line for line in generated if parse_line_label(line) == SUMMARY]
        merged = target._replace(lines=(*target.lines, *summary, *hand_written))
        self.editor.insert_entry(merged, is_fresh=not self._is_due_for_day_file(target))
        self.editor.remove_moved_entry(key)

    def _drop_forgotten_entries(self) -> None:
        """Erase the entries that were forgotten while this folder was elsewhere, or unknown."""
        db = self._history.db
        swept_key = f"swept {self.location.folder}"
        generation = get_meta(db, "generation")
        if self._positions[swept_key] == generation:
            return
        if has_tombstones(db):
            # "~" sorts after every day, so all entries of a session with no start go.
            first_days = {
                ref: self._calendar.format_day(start - _ZONE_SLACK_MS) if start else "~"
                for ref, start in self._history.start_times().items()
            }

            def is_forgotten(key: DigestKey) -> bool:
                day, ref = key
                return day < first_days.get(ref, "")

            self.editor.drop_entries(is_forgotten, self.editor.file_stamps())
            self.editor.save()
        if self.location.folder.exists():
            self._positions[swept_key] = generation

    def _stamp_settings(self, session: SessionOutline) -> str:
        """Return a checksum of the settings and the title that a session's entries depend on."""
        return f"{zlib.crc32(ascii(session.title).encode(), self._settings_checksum):x}"

    def _add_new_work(
        self,
        session: SessionOutline,
        position: DigestPosition,
        digest_began: int,
        options: DigestOptions,
    ) -> None:
        """Put a session's messages after `position` into its entries, unless it has to wait."""
        since = 0
        if position.saved_until:  # An entry covers a whole day, so start at that day's midnight.
            since = self._calendar.timestamp_at(self._calendar.format_day(position.saved_until))
        days = self.extract_days(session, since)
        changed_days = [day for day in days.values() if max(day.times) > position.saved_until]
        reason = ""
        if not (options.force and options.includes_session(session.ref)):
            is_backfill = not position.saved_until and session.ended < digest_began
            reason = self._find_reason_to_wait(session, position, changed_days, is_backfill)
        if self._settings.debug and not options.dry_run:
            record = {"session": session.ref, "outcome": reason or "saved"}
            log.append(self._environment.logs_dir, "digest", record)
        if reason:
            self._result.waiting.append(WaitingSession(session.ref, reason))
            self._unsaved_entries += [self.build_entry(session, day) for day in changed_days]
            return
        for day in days.values():
            if day in changed_days or self.editor.find_entry((day.day, session.ref)):
                entry = self.build_entry(session, day)
                self.put_entry(entry)
                self._result.saved.append((self.location.project, entry))
        if configured_engine(self._settings) and self._settings.features_summaries:
            self._result.to_summarize.extend(
                self._pick_for_summary(session, [*days.values()], position, digest_began, options)
            )
        self._new_positions[session.ref] = DigestPosition(
            folder=str(self.location.folder),
            session_stamp=_stamp_session(session),
            settings_stamp=self._stamp_settings(session),
            saved_until=max(session.ended, position.saved_until),
            saved_at=self._now,
            days=tuple(sorted({*position.days, *days})),
        )

    def _pick_for_summary(
        self,
        session: SessionOutline,
        days: list[SessionDay],
        position: DigestPosition,
        digest_began: int,
        options: DigestOptions,
    ) -> Iterator[DigestKey]:
        """Yield the keys of a session's entries that the model should summarise.

        Work filled in from the past, or done while Backstory was off, is only sent on request.
        """
        switched_on = last_switched_on_at(self._environment)
        live_since = max(digest_began, switched_on, self._now - _MAX_SUMMARY_AGE_MS)
        # Not `_was_seen`, whose cached answer misses a session that ended during this update.
        was_seen = last_turn_at(self._environment, session.id) > switched_on
        for day in days:
            key = (day.day, session.ref)
            end = max(day.times)
            is_last = day is days[-1]
            is_new = end > position.saved_until
            is_live = is_new and (end >= live_since or (is_last and was_seen))
            is_requested = is_last and session.ref == options.latest_session
            if is_live or (is_requested and end > self._positions.summarized_until(key)):
                yield key

    def _was_seen(self, session: SessionOutline) -> bool:
        """Return whether a hook has seen the session while Backstory was on."""
        seen = self._locator.seen_sessions
        return bool(seen) and session_file_name(session.id) in seen

    def _find_reason_to_wait(
        self,
        session: SessionOutline,
        position: DigestPosition,
        changed_days: list[SessionDay],
        is_backfill: bool,
    ) -> str:
        """Return why a session should not be saved yet, or "" if it should be saved now."""
        settings = self._settings
        end = session_ended_at(self._environment, session.id)
        has_ended = end and (end + _END_SLACK_MS >= session.ended or session.ended > self._now)
        is_idle = self._now - session.ended >= settings.thresholds_idle_seconds * 1000
        if (
            not changed_days
            or has_ended
            or (is_idle and (settings.features_recovery or is_backfill))
        ):
            return ""
        prompts = messages = 0
        for day in changed_days:
            prompts += sum(time > position.saved_until for time in day.prompt_times)
            messages += sum(time > position.saved_until for time in day.times)
        if (
            prompts < settings.thresholds_min_human_messages
            and messages < settings.thresholds_delta_lines_trigger
        ):
            return f"it is still going, and has only {pluralize(prompts, 'new prompt')}"
        if 0 <= self._now - position.saved_at < settings.cooldowns_save_seconds * 1000:
            return f"it was saved less than {settings.cooldowns_save_seconds} seconds ago"
        return ""

    def _save(self, saved_positions: dict[str, DigestPosition], *, is_new_folder: bool) -> None:
        """Write the pages, empty any old folder that no session uses, then save the positions."""
        if self._new_positions:
            self.location.prepare_folder()
        self.editor.save(durable=not is_new_folder or bool(self._old_folders))
        all_positions = saved_positions | self._new_positions
        for folder, old in self._old_folders.items():
            old.save()
            is_unused = all(position.folder != folder for position in all_positions.values())
            if is_unused and old.path.resolve() != self.location.folder.resolve():
                old.move_all_to(self.editor)
                self.editor.save()
                old.save()
                old.remove_if_empty()
        for ref, position in self._new_positions.items():
            self._positions.set_position(ref, position)
        for key in self._result.to_summarize:
            self._positions.request_summary(key, self._now)
        self._positions.commit()
        saved_positions.update(self._new_positions)

    def _stamp_past_pages(self) -> str:
        """Return a checksum that changes when a roll-up or a past day's file changes or ages."""
        first_recent_day = subtract_days(self._today, RECENT_DAYS)
        pages = [
            (name, stamp, parse_file_day(name) < first_recent_day)
            for name, stamp in sorted(self.editor.file_stamps().items())
            if name != NOW_FILE and parse_file_day(name) < self._today
        ]
        return f"{zlib.crc32(ascii(pages).encode()):x}"

    def _cache_unsaved_entries(self) -> None:
        """Write the waiting sessions' entries to the cache, so the next conversation sees them."""
        path = self._locator.unsaved_folder(self.location.project).path / NOW_FILE
        sections = ("\n".join([entry.heading, *entry.lines]) for entry in self._unsaved_entries)
        content = "\n\n".join(sections).encode(errors="replace")
        if not content:
            path.unlink(missing_ok=True)
        elif not path.exists() or path.read_bytes() != content:
            write_atomically(path, content, durable=False)


def update_digests(
    db: sqlite3.Connection,
    request: Request,
    options: DigestOptions = _ROUTINE_UPDATE,
    deadline: float | None = None,
) -> DigestUpdateResult:
    """Update every project's digest and its index, as after indexing or forgetting.

    A project whose folder cannot be written is named in a warning, and stops no other.
    """
    ctx = RequestContext(request)
    history = History(db, ctx.environment, ctx.settings)
    locator = DigestLocator(ctx, history)
    visible, hidden = history.load_outlines()
    by_project = _group_by_project(visible)
    total = DigestUpdateResult.empty()
    with open_digest_positions(ctx.environment.state_dir, as_copy=options.dry_run) as positions:
        positions["began"] = positions["began"] or str(to_milliseconds(ctx.now))
        saved_positions = positions.load_all()
        excluded = {session.ref for session in hidden} & saved_positions.keys()
        if excluded and not options.dry_run:
            folders = {Path(saved_positions[ref].folder) for ref in excluded}
            _erase_sessions(positions, excluded, folders)
        for project in locator.projects:
            location = locator.locate(project)
            if not location.settings.features_digest:
                continue
            sessions = by_project.get(project, [])
            for attempt in range(1, _MAX_TRIES + 1):
                try:
                    updater = DigestUpdater(locator, location, history, positions)
                    result = updater.update(sessions, saved_positions, options, deadline)
                except (LockBusy, OSError) as error:
                    if attempt == _MAX_TRIES:
                        request.notify(f"The digest of {project} was not saved: {error}")
                else:
                    total = DigestUpdateResult._make(map(add, total, result))  # Join each list.
                    break
        positions.commit()
    if not options.dry_run:
        prune_marker_files(ctx.environment)
        try_refresh_digest_index(locator)
        record_applied_exclusions(ctx.environment.cache_dir, ctx.settings)
    return total


def try_refresh_digest_index(locator: DigestLocator) -> None:
    """Reindex the digests, ignoring a failure: the index's next reader brings it up to date."""
    for _ in range(2):  # A damaged index is gone after the first try.
        with (
            suppress(sqlite3.Error, OSError),
            open_memory_index(locator.ctx.environment.cache_dir) as index,
        ):
            reindex_digests(locator, index)
            return


def reindex_digests(locator: DigestLocator, index: MemoryIndex) -> None:
    """Bring the index in step with the pages of every project that has its digest switched on."""
    digests = []
    for project in locator.projects:
        location = locator.locate(project)
        if location.settings.features_digest:
            unsaved = locator.unsaved_folder(project).path
            digests.append(DigestToIndex(project, location.folder, unsaved, location.calendar))
    refresh_digest_index(index, digests, locator.ctx.environment.cache_dir)


def erase_from_digests(environment: Environment, refs: Collection[str]) -> None:
    """Erase these sessions from the index, the cache, and every page of every digest.

    All pages are searched, since a person may have moved an entry.
    """
    with open_digest_positions(environment.state_dir) as positions:
        folders = {Path(position.folder) for position in positions.load_all().values()}
        folders.update(default_digest_root(environment).glob("*"))
        _erase_sessions(positions, set(refs), folders)
    _erase_cached_digests(environment)


def rewrite_digest_entries(db: sqlite3.Connection, request: Request, refs: Collection[str]) -> None:
    """Take out of these sessions' entries what the archive has lost. A person's lines stay.

    This also reaches the pages of a project whose digest has since been switched off.
    """
    update_digests(db, request)  # Brings each entry to its project's folder.
    ctx = RequestContext(request)
    history = History(db, ctx.environment, ctx.settings)
    locator = DigestLocator(ctx, history)
    visible, _ = history.load_outlines()
    wanted = set(refs)
    by_project = _group_by_project([session for session in visible if session.ref in wanted])
    with open_digest_positions(ctx.environment.state_dir) as positions:
        for project, sessions in by_project.items():
            updater = DigestUpdater(locator, locator.locate(project), history, positions)
            updater.rewrite_entries(sessions)
    _erase_cached_digests(ctx.environment)


def _group_by_project(sessions: list[SessionOutline]) -> dict[str, list[SessionOutline]]:
    """Return each project's sessions, in the order given."""
    by_project: dict[str, list[SessionOutline]] = {}
    for session in sessions:
        by_project.setdefault(session.project, []).append(session)
    return by_project


def _erase_cached_digests(environment: Environment) -> None:
    """Erase the cache's copies of every digest. The next update makes them again."""
    shutil.rmtree(unsaved_digest_root(environment), ignore_errors=True)
    with suppress(sqlite3.Error, OSError), open_memory_index(environment.cache_dir) as index:
        refresh_digest_index(index, [], environment.cache_dir)
    scrub_memory_index(environment.cache_dir)


def _erase_sessions(positions: DigestPositions, refs: set[str], folders: set[Path]) -> None:
    """Erase these sessions' entries from the pages in `folders`, and then their positions."""
    for folder in folders:
        editor = DigestEditor(folder, positions)
        editor.drop_entries(lambda key: key[1] in refs, editor.file_stamps())
        editor.save()
        editor.remove_if_empty()
    for ref in refs:
        positions.forget(ref)
    positions.commit()


def _stamp_session(session: SessionOutline) -> str:
    """Return a value that changes whenever the session gains or loses messages."""
    return f"{session.ended} {session.length}"
