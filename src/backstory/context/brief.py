"""The brief: what a new conversation, a subagent or a compacted one is told about the project.

A hook reads the indexes as they are; a command first refreshes them. What only a compaction needs
is imported when one happens.
"""

import re
import shlex
import sqlite3
import zlib
from collections.abc import Callable, Iterable
from contextlib import closing, suppress
from itertools import chain, filterfalse
from pathlib import Path
from typing import NamedTuple

from backstory.agents.message import Message
from backstory.context import brief_parts
from backstory.context.brief_lessons import build_lessons_section
from backstory.context.brief_parts import Brief, BriefItem, BriefSection, fit_brief, shorten_ref
from backstory.context.brief_work import RecentWork
from backstory.context.injections import Injection, InjectionLog
from backstory.core.errors import BackstoryError, BadInput
from backstory.core.files import decode_text, write_atomically
from backstory.core.settings import Settings
from backstory.core.text import replace_surrogates
from backstory.core.time import Calendar
from backstory.digest.index import has_applied_exclusions, load_latest_digest_entries
from backstory.digest.model import EntryOutline
from backstory.facts import scopes
from backstory.facts.index import fact_source_key
from backstory.facts.model import FactFolder
from backstory.facts.store import FactStore
from backstory.projects import trust
from backstory.projects.checkout import Checkout
from backstory.projects.request_context import RequestContext, describe_staleness
from backstory.redaction import RULES_VERSION
from backstory.store import log
from backstory.store.history_db import HOOK_DB_TIMEOUT, open_history_for_reading
from backstory.store.memory_index import MemoryIndex
from backstory.store.state_db import StateTable

BRIEF_START = "start"
BRIEF_COMPACTION = "compaction"
BRIEF_SUBAGENT = "subagent"

_WHEN_TO_SEARCH = (
    "If the person points at earlier work, or a problem may have come up before, search first: "
    "`backstory search WORDS`, then `backstory show ID`."
)
# These begin a context, so what earlier briefs said is gone.
_WHOLE_BRIEFS = (f"{BRIEF_START} brief", f"{BRIEF_COMPACTION} brief")
_MAX_DIGEST_ENTRIES = 80
_MAX_LATE_BRIEF_CHARS = 1_400
_MAX_IDENTITY_CHARS = 40_000
_MAX_COMMANDS = 8
_MAX_COMMAND_CHARS = 200
_MAX_FILES = 12
_MAX_NAME_WORD_CHARS = 15
# These only look around, or are the same in every project.
_ORDINARY_PROGRAM = (
    r"(?:cd|ls|cat|head|tail|sed|awk|grep|rg|find|fd|echo|printf|pwd|which|wc|sort|diff|git|gh|nl"
    r"|sleep|mkdir|rm|mv|cp|touch|tree|stat|file|jq|test|\[|true|for|done|fi|else|while|set|export"
    r"|backstory|(?:python[\d.]*|node|perl|ruby)(?: -[ce]|(?: -\w*)?$))(?: |$)"
)
_ONE_OFF_COMMAND = r"\n|\b(?:rm|mv|sed -i|git (?:add|commit|checkout|stash|reset)) "


class BriefBuilder(NamedTuple):
    """Gathers the sections of one brief."""

    ctx: RequestContext
    trigger: str
    """`BRIEF_START`, `BRIEF_COMPACTION` or `BRIEF_SUBAGENT`."""
    transcript: Path | None = None

    def send(self, index: MemoryIndex | None) -> str:
        """Return the brief for a hook to send, and record it for `why`."""
        return self._record(f"{self.trigger} brief", lambda: self.build(index))

    def send_late(self, index: MemoryIndex, since: int, until: int) -> str:
        """Return and record a small brief of the work between two times, which the first missed."""
        return self._record("late brief", lambda: self._build_late(index, since, until))

    def build(self, index: MemoryIndex | None) -> Brief:
        """Return the brief. A guest gets only the persona and their own facts."""
        ctx = self.ctx
        fact_store = FactStore(ctx)
        if not fact_store.is_owner:
            sections = self._build_fact_sections(index, fact_store, [fact_store.speaker_folder])
            title = f"The speaker is {fact_store.speaker}."
            return fit_brief(title, sections, self._get_budget(ctx.settings))
        project = ctx.project
        settings = ctx.settings_or_fallback(project)
        if self._is_project_excluded() or not settings.features_brief:
            return Brief()
        calendar = Calendar(settings)
        name = replace_surrogates(project)
        guess = "" if ctx.project_choice.is_confirmed else " (guessed from the folder)"
        title = f"Project {name}{guess}. Today is {calendar.format_day(ctx.now)}."
        fact_folders = [
            fact_store.folder_for(scopes.project_scope(project)),
            fact_store.speaker_folder,
            fact_store.folder_for(scopes.GLOBAL),
        ]
        lessons, told_facts = build_lessons_section(ctx, self._list_history_names(project))
        sections = [lessons, *self._build_identity_sections(project)]
        for section in self._build_fact_sections(index, fact_store, fact_folders):
            items = [item for item in section.items if told_facts.isdisjoint(item.refs)]
            sections.append(section._replace(items=items))
        if not index:
            sections += self._build_compaction_sections()
            return fit_brief(title, sections, self._get_budget(settings))
        tasks = brief_parts.build_own_task_section(
            index, name, self._list_claimed_task_ids(project)
        )
        if self.trigger == BRIEF_SUBAGENT:
            return fit_brief(title, [*sections, tasks], self._get_budget(settings))
        if not tasks.items:
            heading = "# In progress, and not claimed by this session"
            tasks = brief_parts.build_state_section(index, name, "NEXT", heading)
        entries = self._load_entries(index, with_own=self.trigger == BRIEF_START)
        work = RecentWork(entries, ctx.resolver.current_checkout, calendar)
        sections += [
            tasks,
            brief_parts.build_due_section(index, name, ctx.now, told=tasks),
            *self._build_compaction_sections(),
            work.build_standing_section("# Where work stands"),
            brief_parts.build_state_section(index, name, "BLOCKED", "# Blocked"),
            brief_parts.build_decisions_section(
                index, name, calendar, self._describe_staleness, work.list_choices()
            ),
            work.build_other_work_section(),
        ]
        if entries:
            title += f"\n{_WHEN_TO_SEARCH}"
        return fit_brief(title, sections, self._get_budget(settings))

    def newest_indexed_time(self, index: MemoryIndex | None) -> int:
        """Return the time of the project's newest digest entry in the index, or 0."""
        names = self._list_history_names(self.ctx.project)
        entries = load_latest_digest_entries(index, names, 1) if index else []
        return max((entry.time for entry in entries), default=0)

    def _build_late(self, index: MemoryIndex, since: int, until: int) -> Brief:
        """Return a small brief of other sessions' work between two times."""
        ctx = self.ctx
        settings = ctx.settings_or_fallback(ctx.project)
        if not (settings.features_brief and FactStore(ctx).is_owner) or self._is_project_excluded():
            return Brief()
        entries = self._load_entries(index, with_own=False)
        missed = [entry for entry in entries if entry.session and since < entry.time <= until]
        work = RecentWork(missed, ctx.resolver.current_checkout, Calendar(settings))
        sections = [
            work.build_standing_section("# Recent work that was not yet known at the start"),
            work.build_other_work_section(),
        ]
        budget = min(settings.brief_characters, _MAX_LATE_BRIEF_CHARS)
        return fit_brief(f"Project {ctx.project}.", sections, budget)

    def _record(self, kind: str, build: Callable[[], Brief]) -> str:
        """Build a brief, record it and return its text. Failing to record it does not stop it."""
        ctx = self.ctx
        records = InjectionLog(ctx.environment)
        erasure = records.stamp_last_erasure()
        brief = build()
        if not ctx.caller.id:
            return brief.text
        with suppress(OSError):
            if kind in _WHOLE_BRIEFS:
                records.record_briefed(ctx.caller.id, brief.refs)
            if brief.text:
                text = _redact_project_name(brief.text, ctx.project_choice.name)
                agent, session = ctx.caller.agent, ctx.caller.id
                record = Injection.of_brief(ctx.now, agent, session, kind, text, brief.refs)
                records.record_brief(record, erasure)
        return brief.text

    def _load_entries(self, index: MemoryIndex, *, with_own: bool) -> list[EntryOutline]:
        """Return the project's newest digest entries; none while they may have what is excluded."""
        ctx = self.ctx
        if not has_applied_exclusions(ctx.environment.cache_dir, ctx.settings):
            return []
        names = self._list_history_names(ctx.project)
        entries = load_latest_digest_entries(index, names, _MAX_DIGEST_ENTRIES)
        own = None if with_own else ctx.caller.ref or None
        return [entry for entry in entries if entry.session != own]

    def _get_budget(self, settings: Settings) -> int:
        """Return how many characters this brief may have, which is 0 if briefs are off."""
        budget = settings.brief_characters if settings.features_brief else 0
        if self.trigger == BRIEF_SUBAGENT:
            return min(budget, settings.brief_subagent_characters)
        return budget

    def _is_project_excluded(self) -> bool:
        """Return whether the settings exclude the project, or its folder if none was named."""
        ctx = self.ctx
        if not (ctx.settings.exclude_projects or ctx.settings.exclude_paths):
            return False
        from backstory.projects.groups import Exclusions

        checkout = ctx.resolver.current_checkout if ctx.request.project is None else Checkout("")
        exclusions = Exclusions(ctx.settings, ctx.environment)
        return exclusions.excludes_checkout(ctx.project_choice.name, checkout)

    def _list_history_names(self, project: str) -> list[str]:
        """Return every name under which the history may have the project's sessions.

        The history knows a session by its folder, and learns of a rename only at the next index.
        """
        resolver = self.ctx.resolver
        names = [project]
        if config := resolver.get_config(project):
            names += [name for name in config.former_names if name not in resolver.project_names]
        return names

    def _build_identity_sections(self, project: str) -> list[BriefSection]:
        """Return the section for the project's `identity.md`; none if it is absent or untrusted."""
        resolver = self.ctx.resolver
        folder = resolver.trusted_folder(project)
        path = (folder or resolver.private_folder(project)) / trust.IDENTITY_FILE
        cache_name = f"{zlib.crc32(ascii(project).encode()):x}"
        cache_file = self.ctx.environment.cache_dir / "identities" / cache_name
        with suppress(BackstoryError, OSError):
            if not path.is_file() or (folder and not resolver.trust.is_file_trusted(path, folder)):
                cache_file.unlink(missing_ok=True)
            elif text := _read_redacted(path, cache_file):
                return [brief_parts.build_identity_section(text, replace_surrogates(str(path)))]
        return []

    def _build_fact_sections(
        self, index: MemoryIndex | None, fact_store: FactStore, folders: list[FactFolder]
    ) -> list[BriefSection]:
        """Return the sections for the persona and for the pinned facts of these folders."""
        if not index:
            return []
        persona = [fact_source_key(fact_store.folder_for(scopes.SELF))]
        others = [fact_source_key(folder) for folder in folders]
        return [
            brief_parts.build_pinned_section(
                index, heading, sources, self.ctx.now, self._describe_staleness
            )
            for heading, sources in (("# Persona", persona), ("# Pinned facts", others))
        ]

    def _describe_staleness(self, cites: str) -> str:
        """Say what has become of the cited files. A guest is told nothing."""
        return describe_staleness(self.ctx, cites) if FactStore(self.ctx).is_owner else ""

    def _list_claimed_task_ids(self, project: str) -> list[str]:
        """Return the ids of the project's tasks that this session has claimed, the latest first."""
        if not (config := self.ctx.resolver.get_config(project)):
            return []
        claims = StateTable(self.ctx.environment.state_dir, "claims").read()
        task_ids = []
        for key, claim in reversed(claims.items()):
            is_own = isinstance(claim, dict) and claim.get("session") == self.ctx.caller.session
            if is_own and key.startswith(f"{config.id}/"):
                task_ids.append(key.partition("/")[2])
        return task_ids

    def _build_compaction_sections(self) -> list[BriefSection]:
        """Return the sections of the session's commands and edited files, after a compaction."""
        ctx = self.ctx
        caller = ctx.caller
        if self.trigger != BRIEF_COMPACTION or not caller.id:
            return []
        from backstory.history.reader import History

        history_file = ctx.environment.history_file
        try:
            with closing(open_history_for_reading(history_file, timeout=HOOK_DB_TIMEOUT)) as db:
                history = History(db, ctx.environment, ctx.settings)
                messages = history.read_last_messages(caller.agent, caller.id)
                # A compaction comes in the middle of a turn, which only the transcript has.
                if self.transcript:
                    from backstory.history.live import read_unarchived_messages

                    newer = read_unarchived_messages(
                        db, ctx.environment, caller.agent, self.transcript
                    )
                    messages = chain(
                        messages, filterfalse(history.projects.is_message_excluded, newer)
                    )
                return build_carry_over_sections(messages, str(ctx.cwd), caller.ref)
        except (BackstoryError, sqlite3.Error, OSError) as error:
            log.report_error(ctx.environment.logs_dir, "hook after compaction", error)
            return []


def build_carry_over_sections(
    messages: Iterable[Message], cwd: str, ref: str, *, session_label: str = "this"
) -> list[BriefSection]:
    """Return what a session's summary loses: the commands that worked, and the files it edited."""
    from backstory.history.analysis.activity import SessionActivity

    activity = SessionActivity(cwd)
    is_check_by_command: dict[str, bool] = {}  # In the order of their last runs.
    seen_keys = set()
    for message in messages:
        if message.is_own_call or message.key in seen_keys:
            continue
        seen_keys.add(message.key)
        if message.role == "edit":
            activity.add(message)
        elif message.role == "command":
            has_worked, is_check = _judge_command(message)
            command = f"`{message.text.removeprefix(f'cd {message.cwd} && ').strip()}`"
            is_short = len(command) <= _MAX_COMMAND_CHARS
            if has_worked and is_short and not re.search(_ONE_OFF_COMMAND, command):
                is_check_by_command.pop(command, None)
                is_check_by_command[command] = is_check
    # Checks first, and within each kind the latest first.
    commands = sorted(is_check_by_command, key=lambda command: is_check_by_command[command])[::-1]
    files = sorted(activity.last_edit_times, key=lambda path: -activity.last_edit_times[path])

    def make_section(heading: str, lines: list[str], limit: int, share: float) -> BriefSection:
        items = [BriefItem(f"- {line}") for line in lines[:limit]]
        show_command = f"`backstory show {shlex.quote(shorten_ref(ref))}`"
        return BriefSection(heading, items, share, show_command, omitted_count=len(lines[limit:]))

    commands_heading = f"# Commands that worked in {session_label} session"
    files_heading = f"# Files that {session_label} session edited, the latest first"
    return [
        make_section(commands_heading, commands, _MAX_COMMANDS, 0.15),
        make_section(files_heading, files, _MAX_FILES, 0.1),
    ]


def _judge_command(command: Message) -> tuple[bool, bool]:
    """Return whether a command was seen to work, and whether it runs a check such as the tests.

    It must have steps that are particular to this project, and each must be seen to succeed.
    """
    from backstory.history.analysis.checks import (
        EMPTY,
        PASSED,
        find_checks,
        has_finished,
        infer_exit_code,
    )
    from backstory.history.analysis.shell import parse_shell_steps

    steps = parse_shell_steps(command.text)
    outcomes = {check.command: check.outcome for check in find_checks(command)}
    particular = [
        number
        for number, step in enumerate(steps)
        if step.program and not re.match(_ORDINARY_PROGRAM, step.program)
    ]
    successes = (
        outcomes.get(steps[number].text) == PASSED or infer_exit_code(command, steps, number) == 0
        for number in particular
    )
    has_worked = bool(
        particular and has_finished(command) and not command.failed and all(successes)
    )
    return has_worked and EMPTY not in outcomes.values(), bool(outcomes)


def _redact_project_name(brief: str, name: str) -> str:
    """Redact a brief if its project's name, which may come straight from a folder, is unusual."""
    words = re.split(r"[ ._-]", name)
    if all(
        len(word) <= _MAX_NAME_WORD_CHARS and re.fullmatch(r"[^\W\d]*\d{0,4}", word)
        for word in words
    ):
        return brief  # This spares the hook loading the rules.
    from backstory.redaction.user_text import redact

    return redact(brief)


def _read_redacted(path: Path, cache_file: Path) -> str:
    """Return a file's text without secrets. Redaction is slow to load, so the result is cached."""
    content = path.read_bytes()
    # The cached copy begins and ends with this, so a stale or a cut copy is not used.
    checksum = b"%x %d %d\n" % (zlib.crc32(content), len(content), RULES_VERSION)
    with suppress(OSError, ValueError):
        cached = cache_file.read_bytes()
        if cached.startswith(checksum) and cached.endswith(checksum):
            return cached[len(checksum) : -len(checksum)].decode()
    from backstory.redaction.user_text import redact

    try:
        lines = decode_text(content, Path(path.name)).splitlines()
    except BadInput as error:  # Left out without a word, the file would seem to be in force.
        return f"Not read: {error}"
    text = redact("\n".join(lines)[:_MAX_IDENTITY_CHARS])
    with suppress(OSError):
        write_atomically(cache_file, checksum + text.encode() + checksum, durable=False)
    return text
