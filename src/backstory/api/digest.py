"""`Backstory.digest`: read and save the digest. Also builds the brief for `Backstory.brief`."""

from dataclasses import dataclass
from datetime import datetime

from backstory.api.base import OwnerAPI
from backstory.core.errors import BadInput, NoMatch
from backstory.core.time import from_milliseconds
from backstory.digest.entries import (
    ASKED,
    CHANGED,
    CHECKS,
    CHOSE,
    COMMITS,
    LAST,
    LAST_WORD,
    OUTCOME,
    SUMMARY,
    UNFINISHED,
    DigestEntry,
    is_iso_date,
)
from backstory.digest.index import make_digest_ref
from backstory.digest.locations import (
    DigestLocation,
    DigestLocator,
    find_last_day_worked,
    parse_first_day,
    read_entries_between,
)
from backstory.digest.summarize import preview_summary_inputs
from backstory.digest.update import DigestOptions, WaitingSession, reindex_digests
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
from backstory.store.memory_index import MemoryIndex, query_memory_index
from backstory.store.request import Request, identify_caller

_ISO_DATE_LENGTH = len("2026-03-31")


@dataclass(frozen=True)
class ShownDigestEntry:
    """What one session did on one day, or a person's notes, with secrets redacted."""

    ref: str
    project: str
    day: str
    session: str
    """The session's ref. Empty for a person's notes."""
    agent: str
    branch: str
    times: str
    ended: datetime | None
    title: str
    summary: str
    """Written by the model, if there is one."""
    asked: list[str]
    changed: str
    checks: str
    commits: list[str]
    outcome: str
    last: str
    """The closing answer, if the outcome is an earlier one."""
    chose: list[str]
    """The choices that the person made, in answers and corrections."""
    unfinished: list[str]
    last_word: str
    """What the person typed last, if anything is unfinished."""
    notes: list[str]
    text: str
    """The whole entry, as it is in the file."""


@dataclass(frozen=True)
class DigestPage:
    """Digest entries by project, then with the latest day first, and in order within a day."""

    entries: list[ShownDigestEntry]


@dataclass(frozen=True)
class DigestSaveResult:
    """The entries that a save wrote, and the sessions that are not due to be saved yet."""

    saved: list[ShownDigestEntry]
    waiting: list[WaitingSession]
    extracts: list[str]
    """After a dry run, the texts that the model would be sent."""
    dry_run: bool


class DigestAPI(OwnerAPI):
    """The digest: a day-by-day record of what each session of a project did."""

    def read(
        self, *, since: datetime | str | None = None, all_projects: bool = False
    ) -> DigestPage:
        """Return the entries of whole days, from `since` on.

        As text, `since` is a date, `yesterday` or an age such as `7d`. The default gives today,
        and the last day before it on which work was done.
        """
        with guard_history_access(self._request), open_digests(self._request) as (locator, _):
            if all_projects:
                locations = [locator.locate(name) for name in locator.projects]
            else:
                project = locator.ctx.project
                locations = [locator.locate(project)] if project in locator.projects else []
            last_days = (find_last_day_worked(locator, location) for location in locations)
            default_day = max(last_days, default="")
            entries = []
            for location in locations:
                first_day = parse_first_day(locator, location, since) or default_day
                entries += _read_shown_entries(locator, location, first_day)
            return DigestPage(entries)

    def get(self, ref: str) -> DigestPage:
        """Return the entries of the day `digest:PROJECT/DAY`, or one entry by its own ref."""
        prefix = ref.strip().rstrip("/")
        project, _, rest = prefix.removeprefix("digest:").partition("/")
        day = rest[:_ISO_DATE_LENGTH]
        with guard_history_access(self._request), open_digests(self._request) as (locator, _):
            entries = []
            if project in locator.projects:
                first_day = day if is_iso_date(day) else ""
                entries = _read_shown_entries(locator, locator.locate(project), first_day)
        matches = [entry for entry in entries if entry.ref.startswith(prefix)]
        if not rest or not matches:
            raise NoMatch(f"The digest has nothing for {ref!r}. `backstory digest` shows it.")
        return DigestPage(matches)

    def save(
        self, *, session: str | None = None, force: bool = False, dry_run: bool = False
    ) -> DigestSaveResult:
        """Index what is new, and write the digest entries of `session` now.

        The default is the calling session, or else all of the project's. `force` also saves
        sessions that are not due yet. A dry run shows what a forced save would write, and changes
        only the history.
        """
        request = self._request
        with guard_history_access(request):
            ctx = RequestContext(request)
            if not ctx.settings.features_digest:
                config_file = ctx.environment.config_file
                raise BadInput(f"The digest is off: {config_file} sets features.digest.")
            index_history(ctx.environment, timeout=HISTORY_WRITE_TIMEOUT, request=None)
            with open_history(ctx.environment, ctx.settings) as history:
                refs = self._select_sessions(history, session)
            options = DigestOptions(
                lambda ref: ref in refs,
                force=force or dry_run,
                dry_run=dry_run,
                latest_session=refs[0] if refs else "",
            )
            update = lock_and_update_digests(request, options)
            written = [(project, entry) for project, entry in update.saved if entry.session in refs]
            if not dry_run:
                written += summarize_pending(request, sessions=refs)
            # An entry with its summary replaces the same entry without.
            latest = {(entry.day, entry.session): (project, entry) for project, entry in written}
            with open_history(ctx.environment, ctx.settings) as history:
                locator = DigestLocator(ctx, history)
                saved = [
                    to_shown_entry(locator.locate(project), entry)
                    for project, entry in sorted(latest.values())
                ]
                extracts = preview_summary_inputs(locator, history, update) if dry_run else []
            waiting = [item for item in update.waiting if item.session in refs]
            return DigestSaveResult(saved, waiting, extracts, dry_run)

    def _select_sessions(self, history: History, ref: str | None) -> list[str]:
        """Return the refs of the sessions that `save` covers, the latest first."""
        request = self._request
        sessions, _ = history.load_outlines()
        if ref:
            row, _ = history.resolve_ref(ref)
            return [session.ref for session in sessions if session.row == row]
        caller = identify_caller(request.session, request.environment.variables)
        caller_refs = []
        if caller and (request.session or not request.project):
            caller_refs = [session.ref for session in sessions if session.id == caller.id]
        project = RequestContext(request).project
        return caller_refs or [session.ref for session in sessions if session.project == project]


def to_shown_entry(
    location: DigestLocation, entry: DigestEntry, filename: str = ""
) -> ShownDigestEntry:
    """Redact an entry and split it into fields. `filename` names an entry with no session."""
    lines = redact("\n".join(entry.lines)).split("\n")
    entry = entry._replace(heading=redact(entry.heading), lines=tuple(lines))

    name = entry.session or filename.removesuffix(".md")
    return ShownDigestEntry(
        ref=make_digest_ref(location.project, entry.day, name),
        project=location.project,
        day=entry.day,
        session=entry.session,
        agent=entry.session.partition(":")[0],
        branch="".join(entry.agent_and_branch[1:]),
        times=entry.time_range,
        ended=from_milliseconds(entry.end_time(location.calendar)) if entry.session else None,
        title=entry.headline,
        summary=entry.get_field(SUMMARY),
        asked=entry.get_items(ASKED),
        changed=entry.get_field(CHANGED),
        checks=entry.get_field(CHECKS),
        commits=entry.get_items(COMMITS),
        outcome=entry.get_field(OUTCOME),
        last=entry.get_field(LAST),
        chose=entry.get_items(CHOSE),
        unfinished=entry.get_items(UNFINISHED),
        last_word=entry.get_field(LAST_WORD),
        notes=entry.notes,
        text="\n".join([entry.heading, *entry.lines]),
    )


def build_fresh_brief(request: Request, trigger: str) -> str:
    """Build the brief after indexing every edit made by hand, which a hook has no time for."""
    from backstory.context.brief import BriefBuilder
    from backstory.facts.index import FactIndex
    from backstory.facts.store import FactStore
    from backstory.search.refresh import refresh_board_index
    from backstory.tasks.store import TaskStore

    ctx = RequestContext(request)
    fact_store = FactStore(ctx)

    def refresh_and_build(index: MemoryIndex) -> str:
        FactIndex(index).refresh(fact_store.relevant_folders())
        fact_store.warn_about_skipped(FactIndex(index), fact_store.relevant_folders())
        if fact_store.is_owner:
            refresh_board_index(TaskStore(request), index, ctx.project)
            with open_digests(request) as (locator, _):
                reindex_digests(locator, index)
        return BriefBuilder(ctx, trigger).build(index).text

    return query_memory_index(ctx.environment.cache_dir, refresh_and_build)


def _read_shown_entries(
    locator: DigestLocator, location: DigestLocation, since: str
) -> list[ShownDigestEntry]:
    """Return a project's entries from the day `since` on, as the API's records."""
    pairs = read_entries_between(locator, location, since)
    return [to_shown_entry(location, entry, filename) for entry, filename in pairs]
