"""Claude Code's own memory: `projects/<slug>/memory/`, a file a memory, and `MEMORY.md`."""

import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from itertools import islice
from pathlib import Path
from typing import Any

from backstory.agents.claude_code import claude_config_folder
from backstory.core import front_matter
from backstory.core.errors import BadInput
from backstory.core.paths import Environment
from backstory.facts.scopes import GLOBAL
from backstory.importers.files import (
    coerce_strings,
    coerce_text,
    coerce_time,
    glob_files,
    has_prose,
    modified_time,
    parse_document,
    parse_json_object,
    project_from_slug,
    read_store_file,
    split_sections,
    strip_title,
)
from backstory.importers.records import Fact, Importer, SourceProject, StoreContents
from backstory.store.request import OWNER

_AGENT, _INDEX = "claude-code", "MEMORY.md"
_POINTER = re.compile(r"(?m)^ *[-*+] +\[[^\]\n]*\]\((?:\./)?([^)\n]+\.md)\).*\n?")
_LINES_TRIED = 30


def read_claude_code_store(path: Path, _: Environment) -> StoreContents:
    """The path is `~/.claude`, or any folder from there down to one `memory/`."""
    found = StoreContents(name_keyed_types=(Fact,))
    patterns = (".claude/projects/*/memory", "projects/*/memory", "*/memory", "memory")
    candidates = (sorted(filter(_is_claudes, path.glob(one))) for one in patterns)
    folders = next(filter(None, candidates), [])
    for folder in folders or [path] * (path.name == "memory" or (path / _INDEX).exists()):
        if not (memories := glob_files(folder, "**/*.md")):
            continue
        slug = folder.parent.name
        is_of_project = _is_of_project(folder)
        scope = project_from_slug(slug, _worked_in(folder.parent)) if is_of_project else GLOBAL
        for file in memories:
            with found.collect_errors(file):
                key, text = (
                    f"{slug}/{file.relative_to(folder).as_posix()}",
                    read_store_file(file),
                )
                if file.name == _INDEX:
                    found.items += _in_index(file, text, key, scope)
                elif text.strip():
                    found.items.append(_memory(file, text, key, scope))
    return found


def _is_of_project(folder: Path) -> bool:
    above = folder.parent
    return bool(re.match(r"(?:[A-Za-z]-)?-", above.name)) or any(above.glob("*.jsonl"))


def _is_claudes(folder: Path) -> bool:
    """Other tools have a `memory/` too. One that is named outright is taken on trust."""
    return _is_of_project(folder) or (folder / _INDEX).exists() or ".claude" in folder.parts


def _worked_in(folder: Path) -> Iterator[str]:
    for transcript in glob_files(folder, "*.jsonl"):
        with suppress(OSError), transcript.open(encoding="utf-8", errors="replace") as lines:
            for text in islice(lines, _LINES_TRIED):
                with suppress(BadInput):
                    if cwd := coerce_text(parse_json_object(text).get("cwd")):
                        yield cwd
                        break


def _document(text: str) -> tuple[dict[str, Any], str]:
    """A model writes the front matter, and often leaves a colon or a quote in it bare."""
    parts = front_matter.split_front_matter(text)
    try:
        return parse_document(text)
    except BadInput:
        if not (pairs := re.findall(r"(?m)^[ \t]*([\w-]+): +(.*\S)", parts.yaml_text)):
            raise
        return {
            front_matter.normalize_yaml_key(key): value for key, value in pairs
        }, parts.body.strip("\n")


def _memory(file: Path, text: str, key: str, scope: SourceProject | str) -> Fact:
    matter, body = _document(text)
    if isinstance(nested := matter.get("metadata"), dict):
        del matter["metadata"]
        matter = {
            front_matter.normalize_yaml_key(name): one for name, one in nested.items()
        } | matter
    type, session = (
        coerce_text(matter.pop("type", "")),
        coerce_text(matter.pop("originsessionid", "")),
    )
    description = coerce_text(matter.get("description"))
    values = matter | {
        "description": description or body or coerce_text(matter.get("name")),
        "body": body if description else "",
        "tags": [*coerce_strings(matter.get("tags")), *filter(None, [type])],
        "asserted_by": _AGENT,
        "origin_session": session and f"{_AGENT}:{session}",
    }
    time = coerce_time(values.pop("modified", "")) or modified_time(file)
    project = scope if isinstance(scope, SourceProject) else None
    return Fact(key, OWNER if type == "user" else scope, values, file.stem, time, project=project)


def _in_index(file: Path, text: str, key: str, scope: SourceProject | str) -> Iterator[Fact]:
    """Its lines point to the other files. At first it held the notes themselves."""
    beside = {one.relative_to(file.parent).as_posix() for one in glob_files(file.parent, "**/*.md")}
    rest = _POINTER.sub(lambda found: "" if found[1] in beside else found[0], text)
    parts: dict[str, list[str]] = {}
    for heading, prose in split_sections(rest):
        if has_prose(prose):
            parts.setdefault(heading, []).append(strip_title(prose))
    for heading, texts in parts.items():
        body = "\n\n".join(texts)
        opening = re.sub(r"^[-*+#]+ +", "", body.partition("\n")[0])
        values = {
            "description": f"{heading}: {opening}" if heading else opening,
            "body": body if "\n" in body else "",
            "asserted_by": _AGENT,
        }
        yield Fact(f"{key}/{heading}", scope, values, time=modified_time(file))


def _usual_places(environment: Environment, _: Sequence[Path]) -> list[Path]:
    return [claude_config_folder(environment) / "projects"]


CLAUDE_CODE_IMPORTER = Importer(
    read_claude_code_store, _usual_places, "~/.claude, or a memory folder below it"
)
