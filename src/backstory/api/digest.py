"""`Backstory.digest`."""

from dataclasses import dataclass
from datetime import datetime

from backstory.context.brief import BriefBuilder
from backstory.core.errors import BadInput, NoMatch
from backstory.core.time import from_milliseconds, parse_time
from backstory.digest.entries import (
    ASKED,
    CHANGED,
    CHECKS,
    COMMITS,
    ITEM_SEPARATOR,
    LAST,
    NOW_FILE,
    OUTCOME,
    SUMMARY,
    DigestEntry,
    DigestFolder,
    is_iso_date,
    parse_file_day,
)
from backstory.digest.index import make_digest_ref
from backstory.digest.locations import DigestLocation, DigestLocator
from backstory.digest.summarize import build_summary_input
from backstory.digest.update import (
    DigestOptions,
    DigestUpdateResult,
    WaitingSession,
    reindex_digests,
)
from backstory.facts.index import FactIndex
from backstory.facts.store import FactStore
from backstory.history.access import HISTORY_WRITE_TIMEOUT, guard_history_access, open_history
from backstory.history.reader import History
from backstory.jobs.index import (
    index_history,
    lock_and_update_digests,
    open_digests,
    summarize_pending,
)
from backstory.projects.request_context import RequestContext
from backstory.redaction.user_text import redact
from backstory.search.refresh import refresh_board_index
from backstory.store.digest_positions import open_digest_positions
from backstory.store.memory_index import MemoryIndex, query_memory_index
from backstory.store.request import Request, identify_caller
from backstory.tasks.store import TaskStore


@dataclass(frozen=True)
class ShownDigestEntry:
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
    entries: list[ShownDigestEntry]
    """By project, then the latest day first, and within it in order."""


@dataclass(frozen=True)
class DigestSaveResult:
    saved: list[ShownDigestEntry]
    waiting: list[WaitingSession]
    extracts: list[str]
    """After a dry run, what the model would be sent."""
    dry_run: bool


def to_shown_entry(home: DigestLocation, one: DigestEntry, page: str = "") -> ShownDigestEntry:
    one = one._replace(
        heading=redact(one.heading), lines=tuple(redact("\n".join(one.lines)).split("\n"))
    )
    asked, commits = (
        list(filter(None, one.get_field(label).split(ITEM_SEPARATOR))) for label in (ASKED, COMMITS)
    )
    return ShownDigestEntry(
        ref=make_digest_ref(home.project, one.day, one.session or page.removesuffix(".md")),
        project=home.project,
        day=one.day,
        session=one.session,
        agent=one.session.partition(":")[0],
        branch="".join(one.agent_and_branch[1:]),
        times=one.time_range,
        ended=from_milliseconds(one.end_time(home.calendar)) if one.session else None,
        title=one.headline,
        summary=one.get_field(SUMMARY),
        asked=asked,
        changed=one.get_field(CHANGED),
        checks=one.get_field(CHECKS),
        commits=commits,
        outcome=one.get_field(OUTCOME),
        last=one.get_field(LAST),
        notes=one.notes,
        text="\n".join([one.heading, *one.lines]),
    )


class DigestAPI:
    def __init__(self, request: Request) -> None:
        request.require_owner()
        self._request = request

    def read(
        self, *, since: datetime | str | None = None, all_projects: bool = False
    ) -> DigestPage:
        """Whole days. By default: today, and the last day before it on which work was done."""
        with guard_history_access(self._request), open_digests(self._request) as (homes, _):
            names = homes.projects if all_projects else {homes.ctx.project} & set(homes.projects)
            wanted = [homes.locate(name) for name in names]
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
        with guard_history_access(self._request), open_digests(self._request) as (homes, _):
            day = rest[:10] if is_iso_date(rest[:10]) else ""
            held = _entries(homes, homes.locate(project), day) if project in homes.projects else []
        if not (found := [one for one in held if rest and one.ref.startswith(start)]):
            raise NoMatch(f"The digest has nothing for {ref!r}. `backstory digest` shows it.")
        return DigestPage(found)

    def save(
        self, *, session: str | None = None, force: bool = False, dry_run: bool = False
    ) -> DigestSaveResult:
        """Read what is new, and save this session, else the calling one, else the project's.

        A dry run shows what a forced one would write. It changes only the history.
        """
        with guard_history_access(self._request):
            return self._save(session, force=force, dry_run=dry_run)

    def _save(self, session: str | None, *, force: bool, dry_run: bool) -> DigestSaveResult:
        request, at = self._request, RequestContext(self._request)
        if not at.settings.features_digest:
            raise BadInput(f"The digest is off: {at.environment.config_file} sets features.digest.")
        index_history(at.environment, timeout=HISTORY_WRITE_TIMEOUT, request=None)
        with open_history(at.environment, at.settings) as history:
            covered = self._covered(history, session)
        kept = lock_and_update_digests(
            request,
            DigestOptions(
                covered.__contains__,
                force or dry_run,
                dry_run=dry_run,
                latest_session=next(iter(covered), ""),
            ),
        )
        entries = {one[:2]: (project, one) for project, one in kept.saved if one.session in covered}
        if not dry_run:
            entries |= {one[:2]: (project, one) for project, one in summarize_pending(request)}
        with open_history(at.environment, at.settings) as history:
            homes = DigestLocator(at, history)
            saved = [
                to_shown_entry(homes.locate(project), one)
                for project, one in sorted(entries.values())
            ]
            extracts = _extracts(homes, history, kept) if dry_run else []
        waiting = [one for one in kept.waiting if one.session in covered]
        return DigestSaveResult(saved, waiting, extracts, dry_run)

    def _covered(self, history: History, ref: str | None) -> list[str]:
        """The latest first."""
        request, sessions = self._request, history.load_outlines()[0]
        if ref:
            row = history.resolve_ref(ref)[0]
            return [one.ref for one in sessions if one.row == row]
        caller = identify_caller(request.session, request.environment.variables)
        is_meant = request.session or not request.project
        own = [one.ref for one in sessions if is_meant and caller and one.id == caller.id]
        project = RequestContext(request).project
        return own or [one.ref for one in sessions if one.project == project]


def _extracts(homes: DigestLocator, history: History, kept: DigestUpdateResult) -> list[str]:
    sessions = {one.ref: one for one in history.load_outlines()[0]}
    with open_digest_positions(homes.ctx.environment.state_dir, as_copy=True) as table:
        return [
            redact(build_summary_input(homes, history, table, sessions[ref], day, None))
            for day, ref in kept.to_summarize
        ]


def _first_day(homes: DigestLocator, home: DigestLocation, since: datetime | str | None) -> str:
    """Text is a day, `yesterday` or an age such as `7d`, in the digest's time zone."""
    if isinstance(since, str) and not is_iso_date(since := since.strip()):
        since = parse_time(since, home.calendar.to_local(homes.ctx.now))
    return home.calendar.format_day(since) if isinstance(since, datetime) else since or ""


def _last_day_worked(homes: DigestLocator, home: DigestLocation) -> str:
    today = home.calendar.format_day(homes.ctx.now)
    return max((day for day in list_days_worked(homes, home) if day < today), default="")


def list_days_worked(homes: DigestLocator, home: DigestLocation) -> set[str]:
    folder = DigestFolder(home.folder)
    fresh = (
        *folder.read_entries(NOW_FILE),
        *homes.unsaved_folder(home.project).read_entries(NOW_FILE),
    )
    return {
        *map(parse_file_day, folder.file_stamps()),
        *(one.day for one in fresh if one.session),
    } - {""}


def _entries(homes: DigestLocator, home: DigestLocation, since: str) -> list[ShownDigestEntry]:
    return [to_shown_entry(home, *one) for one in read_entries_between(homes, home, since)]


def read_entries_between(
    homes: DigestLocator, home: DigestLocation, since: str, until: str = "~"
) -> list[tuple[DigestEntry, str]]:
    """Each with its page. Both days are included, and so are notes that have no day."""
    folder, found = DigestFolder(home.folder), dict[tuple[str, str], tuple[DigestEntry, str]]()
    pages = [(folder, name) for name in sorted(folder.file_stamps(), key=NOW_FILE.__eq__)]
    for source, name in [*pages, (homes.unsaved_folder(home.project), NOW_FILE)]:
        for one in (
            source.read_entries(name) if since <= (parse_file_day(name) or since) <= until else ()
        ):
            if since <= (one.day or since) <= until:
                found[one.day, one.session or name] = (one, name)
    in_order = sorted(found.values(), key=lambda one: (not one[0].session, one[0].minutes_of_day))
    in_order.sort(key=lambda one: one[0].day or "~", reverse=True)
    return in_order


# The brief for a command, which unlike a hook has time to see every change by hand.


def build_fresh_brief(request: Request, occasion: str) -> str:
    at = RequestContext(request)
    shelves = FactStore(at)

    def ask(index: MemoryIndex) -> str:
        FactIndex(index).refresh(shelves.relevant_folders())
        shelves.warn_about_skipped(FactIndex(index), shelves.relevant_folders())
        if shelves.is_owner:
            refresh_board_index(TaskStore(request), index, at.project)
            with open_digests(request) as (homes, _):
                reindex_digests(homes, index)
        return BriefBuilder(at, occasion).build(index)

    return query_memory_index(at.environment.cache_dir, ask)
