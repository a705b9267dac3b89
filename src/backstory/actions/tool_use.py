"""What happens after a tool call. Most calls get nothing, and must cost next to nothing."""

import re
from functools import cache, partial
from pathlib import Path
from zlib import crc32

from backstory.actions.occasions import change_since, standpoint_of
from backstory.agents.entries import Entry
from backstory.agents.speaker import OWNER, speaker_of
from backstory.base.access import is_there
from backstory.base.environment import Environment
from backstory.base.frame import frame
from backstory.base.settings import Settings, load_settings
from backstory.context.prompt import Prompt

_WAIT_SECONDS = 0.3
_FILES_TRIED = 4
_MAY_BE_TROUBLE = re.compile(
    r"(?i)error|fail|fatal|panic|exception|not found|denied|no such|refused|rejected"
)


def tool_used(environment: Environment, where: Prompt, call: Entry, paths: list[str]) -> str:
    """At most one item. `call` is the command, if it was one, and `paths` the files it touched."""
    if not where.session or speaker_of(environment, None, where.session) != OWNER:
        return ""
    settings = load_settings(environment.config_file)
    if not settings.features_hints:
        return ""
    text = ""
    if call.text and (call.failed or _MAY_BE_TROUBLE.search(call.output)):
        text = _fix(environment, settings, where, call)
    if call.role == "edit":
        text = _collision(environment, settings, where, paths)
    if not text and is_there(environment.memory):
        text = _note(environment, settings, where, paths or _read_by(call.text))
    return frame(text) if text else ""


def _fix(environment: Environment, settings: Settings, where: Prompt, call: Entry) -> str:
    from backstory.base.text import without_controls
    from backstory.history.errors import errors_in, sought_in
    from backstory.history.runs import has_failed, runs_in

    runs = runs_in(call := call._replace(output=without_controls(call.output[-200_000:])))
    if not (has_failed(call, runs) or (runs and call.exit_code is None)):
        return ""
    from backstory.history.cleaning import clean_text

    errors = errors_in(output := clean_text(call.output, 6_000))
    if not errors or errors[0].is_of_code:
        return ""
    from backstory.context.after_command import known_fix
    from backstory.search.postings import PostingsUnusable

    try:
        return known_fix(environment, settings, where, call, sought_in(output))
    except PostingsUnusable:  # The end of the turn has them made again.
        return ""


def _collision(
    environment: Environment, settings: Settings, where: Prompt, paths: list[str]
) -> str:
    from backstory.base.times import aware
    from backstory.context import collisions
    from backstory.context.injections import Injection, Injections
    from backstory.projects.checkout import inspect

    def project_id() -> str:
        at = standpoint_of(environment, f"{where.agent}:{where.session}", where.cwd)
        return found.id if (found := at.directory.declared(at.choice.name)) else ""

    top = Path(inspect(where.cwd, environment.home).root or where.cwd).resolve()
    files = [Path(where.cwd, one).resolve() for one in paths if one.isprintable()]
    files = [one for one in files if one.is_relative_to(top)]
    if (settings.exclude_projects or settings.exclude_paths) and not _sources(
        environment, settings, where
    ):
        return ""
    for file in files:
        collisions.note_edit(environment, where, file)
    for file in files[:_FILES_TRIED]:
        path = file.relative_to(top).as_posix()
        for ref, said in collisions.others_at(environment, settings, where, file, path, project_id):
            text = f"{said} Read the file again before you change more of it."
            one = Injection(aware(None), where.agent, where.session, ref, 0, 1.0, 1.0, [path], text)
            if Injections(environment).claim(one, f"{crc32(path.encode()):08x}", replaces=False):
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
    from backstory.base.times import aware, to_milliseconds
    from backstory.context.at_file import tied_to
    from backstory.context.injections import Injection, Injections
    from backstory.projects.checkout import inspect
    from backstory.search.knowledge import as_it_is

    place = inspect(where.cwd, environment.home)
    top, now = Path(place.root or where.cwd).resolve(), aware(None)
    change = partial(change_since, environment, f"{where.agent}:{where.session}", where.cwd)
    sources = cache(lambda: _sources(environment, settings, where))
    with as_it_is(environment.cache, wait=_WAIT_SECONDS) as knowledge:
        for file in (Path(where.cwd, one).resolve() for one in paths[:_FILES_TRIED]):
            if not (knowledge and file.is_relative_to(top)):
                continue
            path = file.relative_to(top).as_posix()
            if found := tied_to(knowledge, path, sources, to_milliseconds(now), change):
                text, injections = f"About {path}:\n{found[1]}", Injections(environment)
                one = Injection(
                    now, where.agent, where.session, found[0], 0, 1.0, 1.0, [path], text
                )
                if injections.claim(one):
                    return text
    return ""


def _sources(environment: Environment, settings: Settings, where: Prompt) -> list[str]:
    from backstory.actions.facts.shelves import Shelves
    from backstory.projects.exclusions import Exclusions
    from backstory.search.fact_index import source_of

    at = standpoint_of(environment, f"{where.agent}:{where.session}", where.cwd)
    if Exclusions(settings, environment).cover_place(at.choice.name, at.directory.place):
        return []
    return [at.choice.name, *map(source_of, Shelves(at).near())]
