"""What happens after a tool call. Most calls get nothing, and must cost next to nothing."""

import re
from functools import cache, partial
from pathlib import Path
from zlib import crc32

from backstory.actions.occasions import describe_changes_for_hook, make_hook_context
from backstory.agents.entries import Message
from backstory.agents.speaker import OWNER, resolve_speaker
from backstory.base.access import path_exists
from backstory.base.environment import Environment
from backstory.base.frame import wrap_in_frame
from backstory.base.settings import Settings, load_settings
from backstory.context.prompt import Prompt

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
    from backstory.base.text import strip_control_chars
    from backstory.history.errors import build_error_queries, find_errors
    from backstory.history.runs import find_runs, has_failed

    runs = find_runs(call := call._replace(output=strip_control_chars(call.output[-200_000:])))
    if not (has_failed(call, runs) or (runs and call.exit_code is None)):
        return ""
    from backstory.history.cleaning import clean_text

    errors = find_errors(output := clean_text(call.output, 6_000))
    if not errors or errors[0].is_code_error:
        return ""
    from backstory.context.after_command import build_fix_hint
    from backstory.search.postings import HistoryIndexUnusable

    try:
        return build_fix_hint(environment, settings, where, call, build_error_queries(output))
    except HistoryIndexUnusable:  # The end of the turn has them made again.
        return ""


def _collision(
    environment: Environment, settings: Settings, where: Prompt, paths: list[str]
) -> str:
    from backstory.base.times import aware_or_now
    from backstory.context import collisions
    from backstory.context.injections import Injection, InjectionLog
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
        collisions.record_file_edit(environment, where, file)
    for file in files[:_FILES_TRIED]:
        path = file.relative_to(top).as_posix()
        for ref, said in collisions.find_edit_collisions(
            environment, settings, where, file, path, project_id
        ):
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
    from backstory.base.times import aware_or_now, to_milliseconds
    from backstory.context.at_file import find_file_hint
    from backstory.context.injections import Injection, InjectionLog
    from backstory.projects.checkout import inspect_checkout
    from backstory.search.knowledge import open_without_refresh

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
    from backstory.actions.facts.shelves import FactStore
    from backstory.projects.exclusions import Exclusions
    from backstory.search.fact_index import fact_source_key

    at = make_hook_context(environment, f"{where.agent}:{where.session}", where.cwd)
    if Exclusions(settings, environment).excludes_checkout(
        at.project_choice.name, at.resolver.current_checkout
    ):
        return []
    return [at.project_choice.name, *map(fact_source_key, FactStore(at).relevant_folders())]
