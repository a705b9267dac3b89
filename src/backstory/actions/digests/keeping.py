"""Bring the digest in step with the archive, with no model. The caller holds the history's lock.

An entry is known by its day and session, and is saved before its position. So after a kill it is
drawn again in its own place, and never twice.
"""

import time
import zlib
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import NamedTuple

from backstory.actions.digests.homes import Home, Homes
from backstory.agents import signs
from backstory.base import log, switch
from backstory.base.files import write_atomically
from backstory.base.text import counted
from backstory.base.times import to_milliseconds
from backstory.digest.drawing import Day, days_of
from backstory.digest.entry import SUMMARY, Entry, Key, days_before, label_of
from backstory.digest.folder import NOW, day_file, day_of_file
from backstory.digest.layers import RECENT_DAYS, Layers
from backstory.digest.positions import Position, Positions
from backstory.history.database import get_meta
from backstory.history.sessions import History, Outline
from backstory.history.tombstones import has_tombstones
from backstory.llm.engines import engine_of

_DAY = 24 * 3600 * 1000
_LIVE_DAYS = 7
_ZONE_SLACK = _DAY // 2  # It may have been drawn in another time zone.
_END_SLACK = 5_000  # A client may write a last line after its last hook.


class Waiting(NamedTuple):
    session: str
    reason: str


class Kept(NamedTuple):
    saved: list[tuple[str, Entry]]
    """Each with its project."""
    waiting: list[Waiting]
    aged: list[Entry]
    """Those that have left `now.md`."""
    for_model: list[Key]


class Asked(NamedTuple):
    """What a person wants beyond the usual."""

    covers: Callable[[str], bool] = lambda _: False
    force: bool = False
    age_all: bool = False
    dry_run: bool = False
    latest: str = ""
    """Of the sessions that it covers. This one is saved and summarised however old it is."""


class Keeper:
    """For one project."""

    def __init__(self, homes: Homes, home: Home, history: History, positions: Positions) -> None:
        self._homes, self.home, self._history, self._positions = homes, home, history, positions
        self._environment, self._settings = homes.at.environment, home.settings
        self._now = to_milliseconds(homes.at.now)
        self._today = home.calendar.day(self._now)
        zone = [home.calendar.moment(day) for day in ("2025-01-01", "2025-07-01")]
        excluded = (home.settings.exclude_projects, home.settings.exclude_paths)
        self._settings_sum = zlib.crc32(ascii((zone, home.settings.time_format, excluded)).encode())
        self.layers = Layers(home.folder, positions)
        self._moves: dict[str, Position] = {}
        self._earlier: dict[str, Layers] = {}
        self._drafts: list[Entry] = []
        self._kept = Kept([], [], [], [])

    def keep(
        self,
        sessions: list[Outline],
        held: dict[str, Position],
        asked: Asked,
        deadline: float | None,
    ) -> Kept:
        """`sessions` has the latest first."""
        began = int(self._positions["began"] or self._now)
        days, is_lost = self._settings.thresholds_backfill_days, not self.home.folder.exists()
        oldest = min(began, sessions[0].ended - days * _DAY) if days and sessions else began
        if not asked.dry_run:
            self._sweep()
        for session in sessions:
            if deadline and time.monotonic() > deadline:
                break
            position = held.get(session.ref)
            is_named = session.ref == asked.latest
            if position:
                position = self._restyled(session, self._fetched(session, position), is_lost)
            elif session.ended < oldest and not (is_named or self._was_seen(session)):
                continue
            if not position or position.seen != _seen(session) or (is_named and asked.force):
                self._grow(session, position or Position(), began, asked)
        is_due = (lambda _: True) if asked.age_all else self._is_due
        self._kept.aged.extend(self.layers.age(is_due))
        if not asked.dry_run:
            self._save(held, is_first=is_lost, roll=asked.age_all)
        return self._kept

    # One session.

    def days(self, session: Outline, since: int = 0, until: int | None = None) -> dict[str, Day]:
        described = self._history.describe([session.row])[session.row]._replace(title=session.title)
        since = max(since, self._positions.untold_since(session.ref))
        record = self._history.entries_of(session.row, since, until)
        return days_of(described, record, self.home.calendar)

    def drawn(self, session: Outline, day: Day) -> Entry:
        """With the summary that it has."""
        old = self.layers.find((day.day, session.ref))
        through = self._positions.summarised_through((day.day, session.ref))
        return day.entry(old.field(SUMMARY) if old else "", through)

    def put(self, entry: Entry) -> None:
        self.layers.put(entry, is_fresh=not self._is_due(entry))

    def _is_due(self, entry: Entry) -> bool:
        idle = (self._now - entry.ended(self.home.calendar)) / 1000
        settings = self._settings
        is_cold = (
            settings.features_hourly_compression and idle >= settings.cooldowns_compress_seconds
        )
        return entry.day < self._today or is_cold

    def _fetched(self, session: Outline, position: Position) -> Position:
        """From the folder that it was in before a rename, a new match or a new `data_dir`."""
        if position.folder == str(self.home.folder):
            return position
        if position.folder not in self._earlier:
            self._earlier[position.folder] = Layers(Path(position.folder), self._positions)
        earlier = self._earlier[position.folder]
        is_same = earlier.path.resolve() == self.home.folder.resolve()
        for day in () if is_same else position.days:
            if entry := earlier.find((day, session.ref)):
                self.layers.adopt(entry, is_fresh=not self._is_due(entry))
                earlier.take((day, session.ref))
        if not earlier.path.exists():
            position = position._replace(days=(), style="")
        self._moves[session.ref] = position._replace(folder=str(self.home.folder))
        return self._moves[session.ref]

    def _restyled(self, session: Outline, position: Position, is_lost: bool) -> Position:
        """Draw again what is saved, if a setting or its title has changed or the folder is gone."""
        is_lost = is_lost and session.ref not in self._moves and bool(position.days)
        if position.style == self._style(session) and not is_lost:
            return position
        days = self.days(session, until=position.until)
        for day in days.values():
            if is_lost or day.day not in position.days or self.layers.find((day.day, session.ref)):
                self.put(self.drawn(session, day))
        for gone in (one for one in position.days if one not in days):
            self._refile((gone, session.ref), [*days])
        self._moves[session.ref] = position._replace(style=self._style(session), days=tuple(days))
        return self._moves[session.ref]

    def _refile(self, key: Key, days: list[str]) -> None:
        """In another time zone its day is gone. What cannot be drawn again goes to the nearest."""
        old, near = self.layers.find(key), (days_before(key[0], count) for count in (1, -1))
        new = next(
            filter(None, (self.layers.find((one, key[1])) for one in near if one in days)), None
        )
        if old and new:
            summary = [one for one in old.lines if label_of(one) == SUMMARY]
            lines = [
                *(one for one in summary if one not in self.layers.theirs(old)),
                *self.layers.theirs(old),
            ]
            self.layers.place(
                new._replace(lines=(*new.lines, *lines)), is_fresh=not self._is_due(new)
            )
            self.layers.take(key)
        else:
            self.layers.drop(key.__eq__, [day_file(key[0])])

    def _sweep(self) -> None:
        """What was forgotten while this folder was elsewhere, or not known to us."""
        db, key = self._history.db, f"swept {self.home.folder}"
        if self._positions[key] == (generation := get_meta(db, "generation")):
            return
        if has_tombstones(db):
            starts = self._history.start_times()
            first = {
                ref: self.home.calendar.day(at - _ZONE_SLACK) if at else "~"
                for ref, at in starts.items()
            }
            self.layers.drop(lambda one: one[0] < first.get(one[1], ""), self.layers.stamps())
            self.layers.save()
        if self.home.folder.exists():
            self._positions[key] = generation

    def _style(self, session: Outline) -> str:
        return f"{zlib.crc32(ascii(session.title).encode(), self._settings_sum):x}"

    def _grow(self, session: Outline, position: Position, began: int, asked: Asked) -> None:
        calendar, is_named = self.home.calendar, asked.covers(session.ref)
        since = calendar.moment(calendar.day(position.until)) if position.until else 0
        days = self.days(session, since)
        grown = [day for day in days.values() if max(day.times) > position.until]
        is_past = not position.until and session.ended < began
        reason = (
            ""
            if asked.force and is_named
            else self._reason_to_wait(session, position, grown, is_past)
        )
        if self._settings.debug and not asked.dry_run:
            record = {"session": session.ref, "outcome": reason or "saved"}
            log.append(self._environment.logs, "digest", record)
        if reason:
            self._kept.waiting.append(Waiting(session.ref, reason))
            self._drafts += [self.drawn(session, day) for day in grown]
            return
        for day in days.values():
            if day in grown or self.layers.find((day.day, session.ref)):
                self.put(entry := self.drawn(session, day))
                self._kept.saved.append((self.home.project, entry))
        if engine_of(self._settings) and self._settings.features_summaries:
            self._kept.for_model.extend(
                self._for_model(session, [*days.values()], position, began, asked)
            )
        self._moves[session.ref] = Position(
            str(self.home.folder),
            _seen(session),
            self._style(session),
            max(session.ended, position.until),
            self._now,
            tuple(sorted({*position.days, *days})),
        )

    def _for_model(
        self, session: Outline, days: list[Day], position: Position, began: int, asked: Asked
    ) -> Iterator[Key]:
        """Never what is filled in from the past, or was done while off, unless it is asked for."""
        start = max(began, switch.last_turned_on(self._environment), self._now - _LIVE_DAYS * _DAY)
        for day in days:
            key, end, is_last = (day.day, session.ref), max(day.times), day is days[-1]
            is_live = end > position.until and (
                end >= start or (is_last and self._was_seen(session))
            )
            is_asked = is_last and session.ref == asked.latest
            if is_live or (is_asked and end > self._positions.summarised_through(key)):
                yield key

    def _was_seen(self, session: Outline) -> bool:
        """By a hook, while Backstory was on."""
        return bool(self._homes.seen) and signs.file_name(session.id) in self._homes.seen

    def _reason_to_wait(
        self, session: Outline, position: Position, grown: list[Day], is_past: bool
    ) -> str:
        settings, end = self._settings, signs.ended_at(self._environment, session.id)
        has_ended = end and (end + _END_SLACK >= session.ended or session.ended > self._now)
        is_idle = self._now - session.ended >= settings.thresholds_idle_seconds * 1000
        if not grown or has_ended or (is_idle and (settings.features_recovery or is_past)):
            return ""
        prompts = sum(time > position.until for day in grown for time in day.prompts)
        lines = sum(time > position.until for day in grown for time in day.times)
        if (
            prompts < settings.thresholds_min_human_messages
            and lines < settings.thresholds_delta_lines_trigger
        ):
            return f"it is still going, and has only {counted(prompts, 'new prompt')}"
        if 0 <= self._now - position.saved < settings.cooldowns_save_seconds * 1000:
            return f"it was saved less than {settings.cooldowns_save_seconds} seconds ago"
        return ""

    # The project.

    def _save(self, held: dict[str, Position], *, is_first: bool, roll: bool) -> None:
        if self._moves:
            self.home.prepare()
        self.layers.save(durable=not is_first or bool(self._earlier))
        after = held | self._moves
        for folder, earlier in self._earlier.items():
            earlier.save()
            is_left = all(one.folder != folder for one in after.values())
            if is_left and earlier.path.resolve() != self.home.folder.resolve():
                earlier.hand_over(self.layers)
                self.layers.save()
                earlier.save()
                earlier.remove_if_empty()
        for ref, position in self._moves.items():
            self._positions.move_to(ref, position)
        for key in self._kept.for_model:
            self._positions.want_summary(key, self._now)
        self._positions.commit()
        held |= self._moves
        self.roll(force=roll)
        self._save_drafts()

    def roll(self, *, force: bool = False) -> None:
        """Only if a past day has changed or aged."""
        key = f"rolled {self.home.folder}"
        if force or (
            self._settings.features_consolidation and self._positions[key] != self._past()
        ):
            self.layers.roll(self._today)
            self.layers.save()
            self._positions[key] = self._past()
            self._positions.commit()

    def _past(self) -> str:
        oldest = days_before(self._today, RECENT_DAYS)
        past = [
            (name, stamp, day_of_file(name) < oldest)
            for name, stamp in sorted(self.layers.stamps().items())
            if name != NOW and day_of_file(name) < self._today
        ]
        return f"{zlib.crc32(ascii(past).encode()):x}"

    def _save_drafts(self) -> None:
        """The next conversation may start before these are saved, and must know of them."""
        path = self._homes.drafts(self.home.project).path / NOW
        text = "\n\n".join("\n".join([one.heading, *one.lines]) for one in self._drafts)
        if not text:
            path.unlink(missing_ok=True)
        elif not path.exists() or path.read_bytes() != text.encode(errors="replace"):
            write_atomically(path, text.encode(errors="replace"), durable=False)


def _seen(session: Outline) -> str:
    return f"{session.ended} {session.length}"
