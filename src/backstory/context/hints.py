"""What happens after a tool call. Most calls get nothing, and must cost next to nothing."""

import os
import re
import sqlite3
import time
import zlib
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing, suppress
from functools import cache, partial
from pathlib import Path
from zlib import crc32

from backstory.agents.message import Message
from backstory.agents.registry import AGENT_TITLES
from backstory.answers.describe import describe_file_changes, describe_fix
from backstory.context.handlers import describe_changes_for_hook, make_hook_context
from backstory.context.injections import Injection, InjectionLog
from backstory.context.recall import Prompt
from backstory.core.errors import BackstoryError
from backstory.core.files import path_exists, write_atomically
from backstory.core.paths import Environment
from backstory.core.settings import Settings, load_settings
from backstory.core.text import format_turn_ref, shorten_line, truncate_bytes, wrap_in_frame
from backstory.core.time import aware_or_now, from_milliseconds
from backstory.history.analysis.errors import ErrorQuery
from backstory.history.analysis.shell import compile_path_pattern
from backstory.history.reader import History
from backstory.search.history_index import HistoryFilter, find_known_fixes, open_history_index
from backstory.store.history_db import HOOK_DB_TIMEOUT, open_history_for_reading
from backstory.store.markers import last_turn_at, session_ended_at
from backstory.store.memory_index import IndexRow, MemoryIndex
from backstory.store.request import OWNER, resolve_speaker, session_file_name
from backstory.store.state import read_json_state

# After a command fails with a known error: the command or setting that mended it.


_CANDIDATES, _BYTES_AT_MOST = 40, 700


def build_fix_hint(
    environment: Environment,
    settings: Settings,
    prompt: Prompt,
    failure: Message,
    error_queries: list[ErrorQuery],
) -> str:
    """An old edit of code is no help, so only a fix that left the code alone is told."""
    injections, marks = InjectionLog(environment), [one.signature for one in error_queries]
    with closing(open_history_for_reading(environment.history_file, timeout=HOOK_DB_TIMEOUT)) as db:
        history = History(db, environment, settings)
        known, lineage = history.projects, history.load_fork_chain(prompt.agent, prompt.session)
        if (
            not known.checkouts
            or known.is_folder_excluded(prompt.cwd)
            or known.is_message_excluded(failure)
        ):
            return ""
        here = known.checkout_ids_for_folder(prompt.cwd)
        scope = HistoryFilter(
            checkout_ids=here if settings.recall_scope == "project" else None,
            excluded_sessions=tuple(row for row in lineage.values() if row),
        )
        with open_history_index(db, environment.cache_dir) as index:
            found = [
                one
                for one in find_known_fixes(index, history, error_queries, scope, _CANDIDATES)
                if one.fix_steps.is_setup_only and one.fix_steps.is_short
            ]
        if not found:
            return ""
        best = max(found, key=lambda one: (one.block.checkout_id in here, one.fix_steps.time))
        session = history.load_sessions([best.block.session])[best.block.session]
        change = describe_file_changes(
            environment, history, best.block.checkout_id, prompt.cwd, best.fix_steps.edits
        )
    value = f"{zlib.crc32(marks[0].encode()):08x}"
    if injections.was_value_offered(value, lineage):
        return ""
    day = from_milliseconds(best.fix_steps.time).astimezone().date()
    agent = AGENT_TITLES.get(session.agent, session.agent)
    head = f"This error came up on {day}, in {agent}, project {session.project}:"
    tail = f"Take care: {change}.\n" * bool(change)
    tail += f"The whole turn: backstory show {format_turn_ref(session.ref, best.block.turn)}"
    text = "\n".join(
        [
            head,
            shorten_line(best.error_line, 160),
            truncate_bytes(describe_fix(best.fix_steps), _BYTES_AT_MOST - 250),
            tail,
        ]
    )
    one = Injection(
        aware_or_now(None),
        prompt.agent,
        prompt.session,
        session.ref,
        best.block.turn,
        1.0,
        1.0,
        marks[0].split(),
        text,
    )
    return text if injections.claim(one, value, replaces=False) else ""


# On first touching a file: the fact or the decision that is tied to it.


_AT_FILE_BYTES_AT_MOST = 450
_AT_FILE_CANDIDATES = 200


def find_file_hint(
    knowledge: MemoryIndex,
    path: str,
    sources: Callable[[], Sequence[str]],
    now: int,
    change_since: Callable[[str], str],
) -> tuple[str, str] | None:
    """Its ref and its line. `path` is within the project; `sources` is asked only if need be.

    What names the whole path comes before what names only the file, then the newest.
    """
    found = sorted(_naming(knowledge, path), key=lambda one: (one[0], one[2].time), reverse=True)
    for _, row, entry in (
        one for one in found if one[2].source in sources() and one[2].is_valid_at(now)
    ):
        change = entry.cites and change_since(entry.cites)
        if entry.kind == "capture":
            day = from_milliseconds(entry.time).astimezone().date()
            about = ", ".join(filter(None, [str(day), change, entry.ref]))
            return entry.ref, f"- Decided: {shorten_line(entry.title, 300)} ({about})"
        from backstory.context.recall import format_fact_for_model
        from backstory.facts.index import FactIndex

        if fact := FactIndex(knowledge).load_if_unchanged(row):
            return entry.ref, format_fact_for_model(fact, _AT_FILE_BYTES_AT_MOST, change)
    return None


def _naming(knowledge: MemoryIndex, path: str) -> Iterator[tuple[int, int, IndexRow]]:
    from backstory.core.terms import split_terms

    name_terms = split_terms(path.rpartition("/")[2])
    if not name_terms:
        return
    mention = compile_path_pattern(path)
    for kind in ("fact", "capture", "task"):
        for row in knowledge.ids_with_terms(kind, name_terms, _AT_FILE_CANDIDATES):
            entry = knowledge.load_row(row)
            if not entry:
                continue
            match = mention.search(f"{entry.title}\n{entry.text}\n{entry.detail}")
            if not match:
                continue
            if entry.kind == "fact" or entry.type == "decision":
                yield len(match[0]), row, entry
            elif entry.kind == "task":  # What was decided for a task bears on its files.
                for id in knowledge.decision_ids(entry.source, entry.ref):
                    if decision := knowledge.load_row(id):
                        yield 0, id, decision


# Another session that is at work on a file which this one has just edited.


_LIVE_MILLISECONDS = 30 * 60_000
_BLOCKS_READ = 40


def record_file_edit(environment: Environment, prompt: Prompt, file: Path) -> None:
    with suppress(OSError):
        mark = (
            environment.state_dir / "editing" / f"{_mark(file)}-{session_file_name(prompt.session)}"
        )
        ref = f"{prompt.agent}:{prompt.session}"
        write_atomically(mark, ref.encode(errors="replace"), durable=False)


def find_edit_collisions(
    environment: Environment,
    settings: Settings,
    prompt: Prompt,
    file: Path,
    path: str,
    project_id: Callable[[], str],
) -> Iterator[tuple[str, str]]:
    """Each one's ref, and what to say of it. `path` is within the project."""
    now = time.time_ns() // 1_000_000
    edits = [
        *_by_hooks(environment, file, now),
        *_in_history(environment, settings, prompt, file, now),
    ]
    for ref, edited in sorted(edits, key=lambda one: -one[1]):
        id = ref.partition(":")[2]
        if id != prompt.session and session_ended_at(environment, id) < edited:
            minutes = max(1, (now - edited) // 60_000)
            yield (
                ref,
                f"{_named(ref)} edited {path} within the last {minutes} min, and has not ended.",
            )
    lapses = now - settings.work_claim_minutes * 60_000
    for ref, project, task in _by_claims(environment, prompt.session, path, lapses):
        if project == project_id():
            yield ref, f"{_named(ref)} holds task:{task}, which lists {path}."


def _named(ref: str) -> str:
    agent = AGENT_TITLES.get(ref.partition(":")[0], "")
    return f"Another session ({', '.join(filter(None, [agent, ref]))})"


def _mark(file: Path) -> str:
    return f"{zlib.crc32(os.fsencode(file)):08x}"


def _by_hooks(environment: Environment, file: Path, now: int) -> Iterator[tuple[str, int]]:
    for mark in (environment.state_dir / "editing").glob(f"{_mark(file)}-*"):
        with suppress(OSError):
            is_live = (edited := mark.stat().st_mtime_ns // 1_000_000) > now - _LIVE_MILLISECONDS
            if is_live and (ref := mark.read_text("utf-8", "replace")):  # A crash can empty it.
                yield ref, edited


def _by_claims(
    environment: Environment, session: str, path: str, lapses: float
) -> Iterator[tuple[str, str, str]]:
    """The ref, the project's id and the task of each other session's claim that lists the path."""
    for key, claim in read_json_state(environment.state_dir / "claims.json").items():
        files = claim.get("files", ()) if isinstance(claim, dict) else ()
        if not any(f"{path}/".startswith(f"{str(one).rstrip('/')}/") for one in files):
            continue
        holder, ref = str(claim.get("session")), claim.get("ref")
        is_live = max(claim.get("renewed", 0), last_turn_at(environment, holder)) > lapses
        is_own = session in (*holder.split("+"), str(ref).partition(":")[2])
        if is_live and not is_own:
            project, _, task = key.partition("/")
            yield ref or holder, project, task


def _in_history(
    environment: Environment, settings: Settings, where: Prompt, file: Path, now: int
) -> Iterator[tuple[str, int]]:
    """For agents that have no hooks."""
    from backstory.store.history_db import recent_blocks

    with (
        suppress(BackstoryError, sqlite3.Error),
        closing(open_history_for_reading(environment.history_file, timeout=HOOK_DB_TIMEOUT)) as db,
    ):
        since = now - _LIVE_MILLISECONDS
        recent = recent_blocks(
            db, among_last=_BLOCKS_READ, since=since, except_session=where.session
        )
        if not recent:
            return

        history = History(db, environment, settings)
        for id, ref in recent:
            block = history.load_block(id)
            for one in (
                block.messages
                if block and block.checkout_id not in history.projects.hidden_checkout_ids
                else ()
            ):
                is_edit = one.role == "edit" and not one.failed and one.time > since
                if (
                    is_edit
                    and one.text.endswith(file.name)
                    and Path(one.cwd, one.text).resolve() == file
                ):
                    yield ref, one.time


_WAIT_SECONDS = 0.3
_FILES_TRIED = 4
_MAY_BE_TROUBLE = re.compile(
    r"(?i)error|fail|fatal|panic|exception|not found|denied|no such|refused|rejected"
)


def handle_tool_use(
    environment: Environment, where: Prompt, call: Message, paths: list[str]
) -> str:
    """At most one item. `call` is the command, if it was one, and `paths` the files it touched."""
    if not where.session or resolve_speaker(environment, None, where.session) != OWNER:
        return ""
    settings = load_settings(environment.config_file)
    if not settings.features_hints:
        return ""
    text = ""
    if call.text and (call.failed or _MAY_BE_TROUBLE.search(call.output)):
        text = _fix(environment, settings, where, call)
    if call.role == "edit":
        text = _collision(environment, settings, where, paths)
    if not text and path_exists(environment.memory_dir):
        text = _note(environment, settings, where, paths or _read_by(call.text))
    return wrap_in_frame(text) if text else ""


def _fix(environment: Environment, settings: Settings, where: Prompt, call: Message) -> str:
    from backstory.core.text import strip_control_chars
    from backstory.history.analysis.errors import (
        build_error_queries,
        find_errors,
        find_runs,
        has_failed,
    )

    runs = find_runs(call := call._replace(output=strip_control_chars(call.output[-200_000:])))
    if not (has_failed(call, runs) or (runs and call.exit_code is None)):
        return ""
    from backstory.history.clean import clean_text

    errors = find_errors(output := clean_text(call.output, 6_000))
    if not errors or errors[0].is_code_error:
        return ""
    from backstory.search.history_index import HistoryIndexUnusable

    try:
        return build_fix_hint(environment, settings, where, call, build_error_queries(output))
    except HistoryIndexUnusable:  # The end of the turn has them made again.
        return ""


def _collision(
    environment: Environment, settings: Settings, where: Prompt, paths: list[str]
) -> str:
    from backstory.projects.checkout import inspect_checkout

    def project_id() -> str:
        at = make_hook_context(environment, f"{where.agent}:{where.session}", where.cwd)
        return found.id if (found := at.resolver.get_config(at.project_choice.name)) else ""

    top = Path(inspect_checkout(where.cwd, environment.home).root or where.cwd).resolve()
    files = [Path(where.cwd, one).resolve() for one in paths if one.isprintable()]
    files = [one for one in files if one.is_relative_to(top)]
    if (settings.exclude_projects or settings.exclude_paths) and not _sources(
        environment, settings, where
    ):
        return ""
    for file in files:
        record_file_edit(environment, where, file)
    for file in files[:_FILES_TRIED]:
        path = file.relative_to(top).as_posix()
        for ref, said in find_edit_collisions(environment, settings, where, file, path, project_id):
            text = f"{said} Read the file again before you change more of it."
            one = Injection(
                aware_or_now(None), where.agent, where.session, ref, 0, 1.0, 1.0, [path], text
            )
            if InjectionLog(environment).claim(one, f"{crc32(path.encode()):08x}", replaces=False):
                return text
    return ""


def _read_by(command: str) -> list[str]:
    """Some agents read files only through the shell."""
    found = re.finditer(
        r"(?:^|[;&|]\s*)(?:cat|sed|head|tail|nl|bat)\b([^;&|<>\n]*)", command[:2_000]
    )
    words = (word.strip("\"'") for one in found for word in one[1].split())
    return [word for word in words if re.fullmatch(r"[\w./~@-]*\w\.\w+", word)]


def _note(environment: Environment, settings: Settings, where: Prompt, paths: list[str]) -> str:
    if not (paths := [one for one in paths if one.isprintable()]):
        return ""
    from backstory.core.time import to_milliseconds
    from backstory.projects.checkout import inspect_checkout
    from backstory.store.memory_index import open_without_refresh

    place = inspect_checkout(where.cwd, environment.home)
    top, now = Path(place.root or where.cwd).resolve(), aware_or_now(None)
    change = partial(
        describe_changes_for_hook, environment, f"{where.agent}:{where.session}", where.cwd
    )
    sources = cache(lambda: _sources(environment, settings, where))
    with open_without_refresh(environment.cache_dir, timeout=_WAIT_SECONDS) as knowledge:
        for file in (Path(where.cwd, one).resolve() for one in paths[:_FILES_TRIED]):
            if not (knowledge and file.is_relative_to(top)):
                continue
            path = file.relative_to(top).as_posix()
            if found := find_file_hint(knowledge, path, sources, to_milliseconds(now), change):
                text, injections = f"About {path}:\n{found[1]}", InjectionLog(environment)
                one = Injection(
                    now, where.agent, where.session, found[0], 0, 1.0, 1.0, [path], text
                )
                if injections.claim(one):
                    return text
    return ""


def _sources(environment: Environment, settings: Settings, where: Prompt) -> list[str]:
    from backstory.facts.index import fact_source_key
    from backstory.facts.store import FactStore
    from backstory.projects.groups import Exclusions

    at = make_hook_context(environment, f"{where.agent}:{where.session}", where.cwd)
    if Exclusions(settings, environment).excludes_checkout(
        at.project_choice.name, at.resolver.current_checkout
    ):
        return []
    return [at.project_choice.name, *map(fact_source_key, FactStore(at).relevant_folders())]
