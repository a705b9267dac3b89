"""Gather the brief. A hook reads the indexes as they are; a command first refreshes them."""

import re
import shlex
import sqlite3
import zlib
from collections.abc import Iterable, Iterator
from contextlib import closing, suppress
from itertools import chain
from pathlib import Path
from typing import NamedTuple

from backstory.agents.message import Message
from backstory.context import brief_parts
from backstory.context.brief_parts import BriefItem, BriefSection, fit_brief
from backstory.core.errors import BackstoryError, BadInput
from backstory.core.files import decode_text, write_atomically
from backstory.core.settings import Settings
from backstory.core.text import replace_surrogates
from backstory.core.time import Calendar
from backstory.digest.index import has_applied_exclusions, load_latest_digest_entries
from backstory.facts import scopes
from backstory.facts.index import fact_source_key
from backstory.facts.store import FactStore
from backstory.projects import trust
from backstory.projects.checkout import Checkout
from backstory.projects.request_context import RequestContext
from backstory.store import log
from backstory.store.history_db import open_history_for_reading
from backstory.store.memory_index import MemoryIndex
from backstory.store.state import read_json_state

# A project's `identity.md`. Redaction is slow to load, so its result is cached.


_CHARACTERS_AT_MOST = 40_000


def load_redacted_identity(path: Path | None, cache: Path, project: str) -> str:
    """None is for a project that has none, whose copy then goes too."""
    copy = cache / "identities" / f"{zlib.crc32(ascii(project).encode()):x}"
    if path is None:
        copy.unlink(missing_ok=True)
        return ""
    content = path.read_bytes()
    mark = b"%x %d\n" % (zlib.crc32(content), len(content))
    with suppress(OSError, ValueError):
        if (held := copy.read_bytes()).startswith(mark) and held.endswith(mark):
            return held[len(mark) : -len(mark)].decode()
    from backstory.redaction.user_text import redact

    try:
        lines = decode_text(content, Path(path.name)).splitlines()
    except BadInput as error:  # Left out without a word, it would seem to be in force.
        return f"Not read: {error}"
    text = redact("\n".join(lines)[:_CHARACTERS_AT_MOST])
    with suppress(OSError):
        write_atomically(copy, mark + text.encode() + mark, durable=False)
    return text


# What a compaction's summary loses: the commands that worked, and the files being edited.


_COMMANDS, _FILES, _COMMAND_CHARACTERS = 8, 12, 200
# These only look around, or are the same in every project.
_ORDINARY = (
    r"(?:cd|ls|cat|head|tail|sed|awk|grep|rg|find|fd|echo|printf|pwd|which|wc|sort|diff|git|gh|nl"
    r"|sleep|mkdir|rm|mv|cp|touch|tree|stat|file|jq|test|\[|true|for|done|fi|else|while|set|export"
    r"|backstory|(?:python[\d.]*|node|perl|ruby)(?: -[ce]|(?: -\w*)?$))(?: |$)"
)
_ONCE = r"\n|\b(?:rm|mv|sed -i|git (?:add|commit|checkout|stash|reset)) "


def build_carry_over_sections(
    messages: Iterable[Message], cwd: str, ref: str, *, session_label: str = "this"
) -> list[BriefSection]:
    from backstory.history.analysis.activity import SessionActivity

    doings, worked, seen = SessionActivity(cwd), dict[str, bool](), set()
    for entry in messages:
        if entry.is_own_call or entry.key in seen:
            continue
        seen.add(entry.key)
        if entry.role == "edit":
            doings.add(entry)
        elif entry.role == "command" and (passes := _has_worked(entry)) is not None:
            line = f"`{entry.text.removeprefix(f'cd {entry.cwd} && ').strip()}`"
            if len(line) <= _COMMAND_CHARACTERS and not re.search(_ONCE, line):
                worked.pop(line, None)
                worked[line] = passes
    commands = sorted(worked, key=worked.__getitem__)[::-1]
    files = sorted(doings.last_edit_times, key=lambda path: -doings.last_edit_times[path])
    more = f"`backstory show {shlex.quote(ref)}`"
    return [
        BriefSection(
            heading, [BriefItem(f"- {one}") for one in some[:most]], share, more, len(some[most:])
        )
        for heading, some, most, share in (
            (f"# Commands that worked in {session_label} session", commands, _COMMANDS, 0.15),
            (f"# Files that {session_label} session edited, the latest first", files, _FILES, 0.1),
        )
    ]


def _has_worked(entry: Message) -> bool | None:
    """None unless all that is particular to this project is seen to work. True if it is a check."""
    from backstory.history.analysis.checks import PASSED, find_checks, has_finished, infer_exit_code
    from backstory.history.analysis.shell import parse_shell_steps

    ran, checks = (
        parse_shell_steps(entry.text),
        {one.command: one.outcome for one in find_checks(entry)},
    )
    own = [at for at, one in enumerate(ran) if one.program and not re.match(_ORDINARY, one.program)]
    is_seen = (
        checks.get(ran[at].text) == PASSED or infer_exit_code(entry, ran, at) == 0 for at in own
    )
    return (
        bool(checks) if own and has_finished(entry) and not entry.failed and all(is_seen) else None
    )


BRIEF_START, BRIEF_COMPACTION, BRIEF_SUBAGENT = "start", "compaction", "subagent"
_WAIT_SECONDS = 0.3
_LATE_CHARACTERS = 1_400


class BriefBuilder(NamedTuple):
    ctx: RequestContext
    trigger: str
    transcript: Path | None = None

    def build(self, knowledge: MemoryIndex | None) -> str:
        at, shelves = self.ctx, FactStore(self.ctx)
        if not shelves.is_owner:
            sources = [
                [fact_source_key(one)]
                for one in (shelves.folder_for(scopes.SELF), shelves.speaker_folder)
            ]
            parts = self._facts(knowledge, *sources)
            return fit_brief(f"The speaker is {shelves.speaker}.", parts, self._budget(at.settings))
        settings = at.settings_or_fallback(project := at.project)
        if self._is_excluded() or not settings.features_brief:
            return ""
        calendar = Calendar(settings)
        own, shared = (
            shelves.folder_for(scopes.project_scope(project)),
            shelves.folder_for(scopes.GLOBAL),
        )
        sources = [
            [fact_source_key(shelves.folder_for(scopes.SELF))],
            [*map(fact_source_key, (own, shelves.speaker_folder, shared))],
        ]
        parts = [*self._identity(project), *self._facts(knowledge, *sources)]
        source = replace_surrogates(project)
        work = (
            brief_parts.build_task_sections(knowledge, source, self._held(project))
            if knowledge
            else []
        )
        parts += [*work[:1], *self._carried_over(), *work[1:]]
        if knowledge:
            parts.append(
                brief_parts.build_decisions_section(knowledge, source, calendar, self._change_since)
            )
        if knowledge and has_applied_exclusions(at.environment.cache_dir, at.settings):
            parts.append(
                brief_parts.build_digest_section(
                    knowledge,
                    self._names(project),
                    calendar.format_day(at.now),
                    at.caller.ref * (self.trigger != BRIEF_START),
                    is_small=self.trigger == BRIEF_SUBAGENT,
                )
            )
        guess = "" if at.project_choice.is_confirmed else " (guessed from the folder)"
        title = f"Project {source}{guess}. Today is {calendar.format_day(at.now)}."
        return fit_brief(title, parts, self._budget(settings))

    def newest_indexed_time(self, knowledge: MemoryIndex | None) -> int:
        """The time of the newest work that the index knows of."""
        names = self._names(self.ctx.project)
        return (
            max(
                (one.time for one in load_latest_digest_entries(knowledge, names, 1)),
                default=0,
            )
            if knowledge
            else 0
        )

    def build_late(self, knowledge: MemoryIndex, since: int, until: int) -> str:
        """The work between two times, which the job found only after the brief had gone out."""
        at, settings = self.ctx, self.ctx.settings_or_fallback(self.ctx.project)
        is_shown = settings.features_brief and has_applied_exclusions(
            at.environment.cache_dir, at.settings
        )
        if not (is_shown and FactStore(at).is_owner) or self._is_excluded():
            return ""
        part = brief_parts.build_missed_work_section(
            knowledge, self._names(at.project), at.caller.ref, since, until
        )
        return fit_brief(
            f"Project {at.project}.", [part], min(settings.brief_characters, _LATE_CHARACTERS)
        )

    def _budget(self, settings: Settings) -> int:
        whole = settings.brief_characters * settings.features_brief
        return (
            min(whole, settings.brief_subagent_characters)
            if self.trigger == BRIEF_SUBAGENT
            else whole
        )

    def _is_excluded(self) -> bool:
        at = self.ctx
        if not (at.settings.exclude_projects or at.settings.exclude_paths):
            return False
        from backstory.projects.groups import Exclusions

        place = at.resolver.current_checkout if at.request.project is None else Checkout("")
        return Exclusions(at.settings, at.environment).excludes_checkout(
            at.project_choice.name, place
        )

    def _names(self, project: str) -> list[str]:
        """History knows a session by its folder, and a rename only from the next index."""
        directory = self.ctx.resolver
        declared = directory.get_config(project)
        former = (
            [one for one in declared.former_names if one not in directory.project_names]
            if declared
            else []
        )
        is_chosen = self.ctx.project_choice.source in ("session", "environment")
        return [project, *former, *([directory.current_project.name] if is_chosen else [])]

    def _identity(self, project: str) -> Iterator[BriefSection]:
        directory = self.ctx.resolver
        folder = directory.trusted_folder(project)
        path = (folder or directory.private_folder(project)) / trust.IDENTITY_FILE
        with suppress(BackstoryError, OSError):
            is_there = path.is_file() and (
                not folder or directory.trust.is_file_trusted(path, folder)
            )
            if text := load_redacted_identity(
                path if is_there else None, self.ctx.environment.cache_dir, project
            ):
                yield brief_parts.build_identity_section(text, replace_surrogates(str(path)))

    def _facts(
        self, knowledge: MemoryIndex | None, persona: list[str], others: list[str]
    ) -> list[BriefSection]:
        wanted = (("# Persona", persona), ("# Pinned facts", others)) if knowledge else ()
        return [
            brief_parts.build_pinned_section(knowledge, *one, self.ctx.now, self._change_since)
            for one in wanted
            if knowledge
        ]

    def _change_since(self, cites: str) -> str:
        from backstory.projects.request_context import describe_staleness

        return describe_staleness(self.ctx, cites) if FactStore(self.ctx).is_owner else ""

    def _held(self, project: str) -> list[str]:
        """The ids of the session's tasks, the latest first."""
        declared, session = self.ctx.resolver.get_config(project), self.ctx.caller.session
        claims = read_json_state(self.ctx.environment.state_dir / "claims.json") if declared else {}
        return [
            key.partition("/")[2]
            for key, claim in reversed(claims.items())
            if declared and key.startswith(f"{declared.id}/")
            if isinstance(claim, dict) and claim.get("session") == session
        ]

    def _carried_over(self) -> list[BriefSection]:
        """A compaction comes in the middle of a turn, which only the transcript has."""
        at, caller = self.ctx, self.ctx.caller
        if self.trigger != BRIEF_COMPACTION or not caller.id:
            return []
        from backstory.history.reader import History

        try:
            with closing(
                open_history_for_reading(at.environment.history_file, timeout=_WAIT_SECONDS)
            ) as db:
                history = History(db, at.environment, at.settings)
                record = history.read_last_messages(caller.agent, caller.id)
                if self.transcript:
                    from backstory.history.live import read_unarchived_messages

                    unread = read_unarchived_messages(db, caller.agent, self.transcript)
                    is_excluded = history.projects.is_message_excluded
                    record = chain(record, (one for one in unread if not is_excluded(one)))
                return build_carry_over_sections(record, str(at.cwd), caller.ref)
        except (BackstoryError, sqlite3.Error, OSError) as error:
            log.report_error(at.environment.logs_dir, "hook after compaction", error)
            return []
