"""The brief's sections from the digest: where work stands, the person's choices, and other work.

Each entry's outline was made when it was indexed. What is left for here is to see what has been
settled since, by later sessions or by a commit in git.
"""

from collections import Counter
from collections.abc import Iterator, Sequence
from functools import cached_property

from backstory.context.brief_parts import DIGEST_COMMAND, BriefItem, BriefSection, shorten_ref
from backstory.core.time import Calendar
from backstory.digest.model import CHOICE_MARK, EntryOutline
from backstory.projects.checkout import Checkout, current_branch, find_last_commit_time

_MAX_STANDING = 3
_MAX_OTHER_BRANCHES = 1
_MAX_LATER_SESSIONS = 2  # After more than these on a branch, the person has moved on.
_MAX_OTHER_WORK = 3
_MAX_SESSIONS_WITH_CHOICES = 10
_MAX_CHOICES = 3
_MAX_NOTE_LINES = 10
_RECENT_MS = 7 * 24 * 3600 * 1000  # Counted back from the newest work, however old that is.


class RecentWork:
    """A project's newest digest entries, as seen from one checkout."""

    def __init__(
        self, entries: Sequence[EntryOutline], checkout: Checkout, calendar: Calendar
    ) -> None:
        """`entries` has the newest first."""
        self._entries = entries
        self._sessions = [entry for entry in entries if entry.session]
        self._checkout = checkout
        self._calendar = calendar
        self._branch = current_branch(checkout)
        self._since = self._sessions[0].time - _RECENT_MS if self._sessions else 0

    def build_standing_section(self, heading: str) -> BriefSection:
        """Return the section of the latest work on this branch, and of what else is unfinished."""
        items = [
            BriefItem(
                self._describe(entry, unfinished, in_full=False),
                self._describe(entry, unfinished, in_full=True),
                is_essential=number == 0,
                rank=1,
                refs=(entry.session,),
            )
            for number, (entry, unfinished) in enumerate(self._standing)
        ]
        return BriefSection(heading, items, 0.35, DIGEST_COMMAND)

    def list_choices(self) -> list[BriefItem]:
        """Return the person's latest choices, those on this branch first."""
        askings = Counter(
            choice.partition(CHOICE_MARK)[0] for entry in self._sessions for choice in entry.choices
        )
        recent = [
            entry
            for entry in self._sessions[:_MAX_SESSIONS_WITH_CHOICES]
            if entry.time >= self._since
        ]
        items = []
        for entry in sorted(recent, key=lambda entry: not self._is_here(entry)):
            for choice in reversed(entry.choices):
                question, mark, _ = choice.partition(CHOICE_MARK)
                if mark and askings[question] > 1:  # What is asked again and again is routine.
                    continue
                about = "" if mark or not entry.title else f" on: {entry.title}"
                text = f"- {choice}{about} ({entry.day}, {shorten_ref(entry.session)})"
                items.append(BriefItem(text, refs=(entry.session,)))
        return items[:_MAX_CHOICES]

    def build_other_work_section(self) -> BriefSection:
        """Return the section with a few words on each other session, and with a person's notes."""
        told = {entry.session for entry, _ in self._standing}
        items = []
        sessions_left = _MAX_OTHER_WORK
        for entry in self._entries:
            if not sessions_left and entry.time < self._since and entry.day:
                continue
            if not entry.session:
                label = f"{entry.day} Note" if entry.day else "Note"
                items += [BriefItem(f"- {label}: {note}") for note in _get_notes(entry)]
            elif not any(entry is other for other, _ in self._standing):
                is_named = sessions_left and entry.session not in told
                name = self._name(entry) if is_named else ""
                if text := " — ".join(filter(None, [name, *_get_notes(entry)])):
                    line = f"- {entry.day} {text} ({shorten_ref(entry.session)})"
                    items.append(BriefItem(line, refs=(entry.session,)))
                    told.add(entry.session)
                    sessions_left = max(0, sessions_left - 1)
        return BriefSection("# Other recent work", items, 0.15, DIGEST_COMMAND)

    @cached_property
    def _standing(self) -> list[tuple[EntryOutline, list[str]]]:
        """The entries to tell of at length, each with what is still unfinished of it."""
        here: list[tuple[EntryOutline, list[str]]] = []
        elsewhere: list[tuple[EntryOutline, list[str]]] = []
        for entry, later in self._iter_latest_of_branches():
            is_here, is_recent = self._is_here(entry), entry.time >= self._since
            is_latest = not later and (is_here or entry is self._sessions[0])
            if is_latest or is_recent:
                unfinished = self._list_unfinished(entry, later)
                if unfinished or (is_latest and is_recent):
                    (here if is_here else elsewhere).append((entry, unfinished))
        return (here + elsewhere[: _MAX_OTHER_BRANCHES + (not here)])[:_MAX_STANDING]

    def _iter_latest_of_branches(self) -> Iterator[tuple[EntryOutline, list[EntryOutline]]]:
        """Yield the last entry of each branch's last few sessions, with the branch's later ones."""
        by_branch: dict[str, list[EntryOutline]] = {}
        seen = set()
        for entry in self._sessions:
            if entry.session in seen or not (entry.title or entry.result or entry.last_word):
                continue
            seen.add(entry.session)
            later = by_branch.setdefault(entry.branch, [])
            if len(later) <= _MAX_LATER_SESSIONS:
                yield entry, list(later)
                later.append(entry)

    def _list_unfinished(self, entry: EntryOutline, later: list[EntryOutline]) -> list[str]:
        """Return what a session left unfinished, less what has been dealt with since."""
        if any(other.has_commits and other.started >= entry.time for other in later):
            return []
        settled = [
            plan
            for other in self._sessions
            if other.time >= entry.time and other is not entry
            for plan in other.begun_plans
        ]
        settled += [check for other in later for check in other.passed_checks]
        items = [text for text, edited in entry.unfinished if not edited]
        items = [text for text in items if not text.startswith(tuple(settled))]
        if not any(other.has_commits for other in later):
            items += self._find_uncommitted(entry)
        return items

    def _find_uncommitted(self, entry: EntryOutline) -> list[str]:
        """Return a session's latest item about uncommitted edits, unless git has a commit since."""
        for day in (other for other in self._sessions if other.session == entry.session):
            for text, edited in day.unfinished:
                if edited:
                    return (
                        [text] if find_last_commit_time(self._checkout, day.branch) < edited else []
                    )
            if day.has_commits:
                break
        return []

    def _is_here(self, entry: EntryOutline) -> bool:
        """Return whether an entry is of the branch that is checked out, or may be."""
        return entry.branch == self._branch or not (entry.branch and self._branch)

    def _is_disputed(self, entry: EntryOutline) -> bool:
        """Return whether the next session on the branch began by disputing earlier work."""
        following = [
            other
            for other in self._sessions
            if other.branch == entry.branch and other.started >= entry.time and other is not entry
        ]
        return bool(following) and following[-1].disputes

    def _name(self, entry: EntryOutline) -> str:
        """Return an entry's title. One that is only a summary has none, and goes by its result."""
        return entry.title or ("" if self._is_disputed(entry) else entry.result)

    def _describe(self, entry: EntryOutline, unfinished: list[str], *, in_full: bool) -> str:
        """Return an entry's bullet. `in_full`, it has what the agent and the person last said."""
        last_word = entry.last_word if in_full and unfinished else ""
        is_delivered = entry.has_commits and not unfinished
        branch = "this branch" if entry.branch == self._branch else f"branch {entry.branch}"
        heading = f"- {entry.day} {self._calendar.format_time(entry.time)}"
        heading += f", {branch}" if entry.branch else ""
        heading += f": {entry.title}" if entry.title not in last_word else ""
        lines = [f"{heading} ({shorten_ref(entry.session)}){', committed' if is_delivered else ''}"]
        if last_word:
            lines.append(f'The person\'s last word: "{last_word}"')
        # One claim is enough, except where there is nothing else to tell.
        is_wanted = in_full and (entry is self._standing[0][0] or not unfinished)
        if is_wanted and entry.result and not (is_delivered or self._is_disputed(entry)):
            lines.append(f"The agent said: {entry.result}")
        if unfinished:
            lines.append(f"Unfinished: {' | '.join(unfinished)}")
        if in_full:
            lines += [f"Note: {note}" for note in _get_notes(entry)]
        return "\n  ".join(lines)


def _get_notes(entry: EntryOutline) -> Sequence[str]:
    """Return the last of the lines that a person has added."""
    return entry.notes[-_MAX_NOTE_LINES:]
