"""`Backstory.digest`."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from datetime import datetime

from backstory.actions import archive, writer
from backstory.actions.digests import rounds, summarising
from backstory.actions.digests.homes import Home, Homes
from backstory.actions.digests.keeping import Asked, Kept, Waiting
from backstory.actions.indexing import index, serve_requests
from backstory.actions.request import Request
from backstory.actions.standpoint import Standpoint
from backstory.agents.caller import named_caller
from backstory.base.access import is_there
from backstory.base.errors import BadInput, NoMatch
from backstory.base.redaction.texts import safe
from backstory.base.times import from_milliseconds, parse_time
from backstory.digest import entry, positions
from backstory.digest.entry import Entry
from backstory.digest.folder import NOW, Folder, day_of_file
from backstory.history.sessions import History
from backstory.search import digest_index


@dataclass(frozen=True)
class DigestEntry:
    ref: str
    project: str
    day: str
    session: str
    """Its ref. Empty for a person's notes."""
    agent: str
    branch: str
    times: str
    ended: datetime | None
    title: str
    summary: str
    """By the model."""
    asked: list[str]
    changed: str
    checks: str
    commits: list[str]
    outcome: str
    last: str
    """The closing answer, if the outcome is an earlier one."""
    notes: list[str]
    text: str
    """As it is in the file."""


@dataclass(frozen=True)
class DigestPage:
    entries: list[DigestEntry]
    """By project, then the latest day first, and within it in order."""


@dataclass(frozen=True)
class Saving:
    saved: list[DigestEntry]
    waiting: list[Waiting]
    extracts: list[str]
    """After a dry run, what the model would be sent."""
    dry_run: bool


def view(home: Home, one: Entry, page: str = "") -> DigestEntry:
    one = one._replace(
        heading=safe(one.heading), lines=tuple(safe("\n".join(one.lines)).split("\n"))
    )
    asked, commits = (
        list(filter(None, one.field(label).split(entry.BETWEEN)))
        for label in (entry.ASKED, entry.COMMITS)
    )
    return DigestEntry(
        ref=digest_index.ref_of(home.project, one.day, one.session or page.removesuffix(".md")),
        project=home.project,
        day=one.day,
        session=one.session,
        agent=one.session.partition(":")[0],
        branch="".join(one.where[1:]),
        times=one.times,
        ended=from_milliseconds(one.ended(home.calendar)) if one.session else None,
        title=one.headline,
        summary=one.field(entry.SUMMARY),
        asked=asked,
        changed=one.field(entry.CHANGED),
        checks=one.field(entry.CHECKS),
        commits=commits,
        outcome=one.field(entry.OUTCOME),
        last=one.field(entry.LAST),
        notes=one.notes,
        text="\n".join([one.heading, *one.lines]),
    )


@contextmanager
def opened_homes(request: Request) -> Iterator[tuple[Homes, History]]:
    """For reading. What a new exclusion covers leaves the digest first."""
    at = Standpoint(request)
    if is_there(at.environment.history_file) and not digest_index.heeds_exclusions(
        at.environment.cache, at.settings
    ):
        keep(request, Asked())
    with archive.reading(at.environment, at.settings) as history:
        yield Homes(at, history), history


def keep(request: Request, asked: Asked) -> Kept:
    with writer.writing(request.environment, wait=archive.WRITE_WAIT_SECONDS) as db:
        kept = rounds.keep_digest(db, request, asked)
    serve_requests(request.environment)
    return kept


class Digest:
    def __init__(self, request: Request) -> None:
        request.require_owner()
        self._request = request

    def read(
        self, *, since: datetime | str | None = None, all_projects: bool = False
    ) -> DigestPage:
        """Whole days. By default: today, and the last day before it on which work was done."""
        with archive.guarded(self._request), opened_homes(self._request) as (homes, _):
            names = homes.projects if all_projects else {homes.at.project} & set(homes.projects)
            wanted = [homes.of(name) for name in names]
            last = max((_last_day_worked(homes, home) for home in wanted), default="")
            return DigestPage(
                [
                    one
                    for home in wanted
                    for one in _entries(homes, home, _first_day(homes, home, since) or last)
                ]
            )

    def get(self, ref: str) -> DigestPage:
        """`digest:PROJECT/DAY`, or one entry of that day."""
        start = ref.strip().rstrip("/")
        project, _, rest = start.removeprefix("digest:").partition("/")
        with archive.guarded(self._request), opened_homes(self._request) as (homes, _):
            day = rest[:10] if entry.is_day(rest[:10]) else ""
            held = _entries(homes, homes.of(project), day) if project in homes.projects else []
        if not (found := [one for one in held if rest and one.ref.startswith(start)]):
            raise NoMatch(f"The digest has nothing for {ref!r}. `backstory digest` shows it.")
        return DigestPage(found)

    def save(
        self, *, session: str | None = None, force: bool = False, dry_run: bool = False
    ) -> Saving:
        """Read what is new, and save this session, else the calling one, else the project's.

        A dry run shows what a forced one would write. It changes only the history.
        """
        with archive.guarded(self._request):
            return self._save(session, force=force, dry_run=dry_run)

    def _save(self, session: str | None, *, force: bool, dry_run: bool) -> Saving:
        request, at = self._request, Standpoint(self._request)
        if not at.settings.features_digest:
            raise BadInput(f"The digest is off: {at.environment.config_file} sets features.digest.")
        index(at.environment, wait=archive.WRITE_WAIT_SECONDS, request=None)
        with archive.reading(at.environment, at.settings) as history:
            covered = self._covered(history, session)
        kept = keep(
            request,
            Asked(
                covered.__contains__,
                force or dry_run,
                dry_run=dry_run,
                latest=next(iter(covered), ""),
            ),
        )
        entries = {one[:2]: (project, one) for project, one in kept.saved if one.session in covered}
        if not dry_run:
            entries |= {one[:2]: (project, one) for project, one in summarising.summarise(request)}
        with archive.reading(at.environment, at.settings) as history:
            homes = Homes(at, history)
            saved = [view(homes.of(project), one) for project, one in sorted(entries.values())]
            extracts = _extracts(homes, history, kept) if dry_run else []
        waiting = [one for one in kept.waiting if one.session in covered]
        return Saving(saved, waiting, extracts, dry_run)

    def _covered(self, history: History, ref: str | None) -> list[str]:
        """The latest first."""
        request, sessions = self._request, history.outlines()[0]
        if ref:
            row = history.resolve(ref)[0]
            return [one.ref for one in sessions if one.row == row]
        caller = named_caller(request.session, request.environment.variables)
        is_meant = request.session or not request.project
        own = [one.ref for one in sessions if is_meant and caller and one.id == caller.id]
        project = Standpoint(request).project
        return own or [one.ref for one in sessions if one.project == project]


def _extracts(homes: Homes, history: History, kept: Kept) -> list[str]:
    sessions = {one.ref: one for one in history.outlines()[0]}
    with positions.opened(homes.at.environment.state, as_copy=True) as table:
        return [
            safe(summarising.extract(homes, history, table, sessions[ref], day, None))
            for day, ref in kept.for_model
        ]


def _first_day(homes: Homes, home: Home, since: datetime | str | None) -> str:
    """Text is a day, `yesterday` or an age such as `7d`, in the digest's time zone."""
    if isinstance(since, str) and not entry.is_day(since := since.strip()):
        since = parse_time(since, home.calendar.local(homes.at.now))
    return home.calendar.day(since) if isinstance(since, datetime) else since or ""


def _last_day_worked(homes: Homes, home: Home) -> str:
    today = home.calendar.day(homes.at.now)
    return max((day for day in days_worked(homes, home) if day < today), default="")


def days_worked(homes: Homes, home: Home) -> set[str]:
    folder = Folder(home.folder)
    fresh = (*folder.entries(NOW), *homes.drafts(home.project).entries(NOW))
    return {*map(day_of_file, folder.stamps()), *(one.day for one in fresh if one.session)} - {""}


def _entries(homes: Homes, home: Home, since: str) -> list[DigestEntry]:
    return [view(home, *one) for one in entries_between(homes, home, since)]


def entries_between(
    homes: Homes, home: Home, since: str, until: str = "~"
) -> list[tuple[Entry, str]]:
    """Each with its page. Both days are included, and so are notes that have no day."""
    folder, found = Folder(home.folder), dict[tuple[str, str], tuple[Entry, str]]()
    pages = [(folder, name) for name in sorted(folder.stamps(), key=NOW.__eq__)]
    for source, name in [*pages, (homes.drafts(home.project), NOW)]:
        for one in source.entries(name) if since <= (day_of_file(name) or since) <= until else ():
            if since <= (one.day or since) <= until:
                found[one.day, one.session or name] = (one, name)
    in_order = sorted(found.values(), key=lambda one: (not one[0].session, one[0].minutes))
    in_order.sort(key=lambda one: one[0].day or "~", reverse=True)
    return in_order
