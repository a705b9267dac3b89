"""Read Claude Code's own memory as facts.

Each `projects/<slug>/memory/` has a file for each memory, and an index, `MEMORY.md`.
"""

import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from itertools import islice
from pathlib import Path
from typing import Any

from backstory.agents.claude_code import claude_config_folder
from backstory.core.errors import BadInput
from backstory.core.front_matter import normalize_yaml_key, split_front_matter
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

_AGENT = "claude-code"
_INDEX_FILE = "MEMORY.md"
_INDEX_LINK = re.compile(r"(?m)^ *[-*+] +\[[^\]\n]*\]\((?:\./)?([^)\n]+\.md)\).*\n?")
_MAX_LINES_BEFORE_CWD = 30


def read_claude_code_store(path: Path, _: Environment) -> StoreContents:
    """Read the memories below `~/.claude`, or below any folder from there down to one `memory/`."""
    contents = StoreContents(name_keyed_types=(Fact,))
    for folder in _find_memory_folders(path):
        files = glob_files(folder, "**/*.md")
        if not files:
            continue
        slug = folder.parent.name
        scope: SourceProject | str = GLOBAL
        if _belongs_to_project(folder):
            scope = project_from_slug(slug, _iter_session_folders(folder.parent))
        for file in files:
            with contents.collect_errors(file):
                key = f"{slug}/{file.relative_to(folder).as_posix()}"
                text = read_store_file(file)
                if file.name == _INDEX_FILE:
                    contents.items += _parse_index(file, text, key, scope)
                elif text.strip():
                    contents.items.append(_parse_memory(file, text, key, scope))
    return contents


def _find_memory_folders(path: Path) -> list[Path]:
    """Return Claude Code's `memory/` folders below the path, or else the path if it may be one."""
    for pattern in (".claude/projects/*/memory", "projects/*/memory", "*/memory", "memory"):
        if folders := sorted(filter(_is_claude_memory, path.glob(pattern))):
            return folders
    # A folder that the user names outright is taken on trust.
    return [path] if path.name == "memory" or (path / _INDEX_FILE).exists() else []


def _is_claude_memory(folder: Path) -> bool:
    """Return whether a `memory/` folder looks like Claude Code's, as other tools have one too."""
    return (
        _belongs_to_project(folder) or (folder / _INDEX_FILE).exists() or ".claude" in folder.parts
    )


def _belongs_to_project(folder: Path) -> bool:
    """Return whether the folder's parent is named like a path's slug, or holds transcripts."""
    parent = folder.parent
    return bool(re.match(r"(?:[A-Za-z]-)?-", parent.name)) or any(parent.glob("*.jsonl"))


def _iter_session_folders(transcript_folder: Path) -> Iterator[str]:
    """Yield the working directory that each transcript names in its first lines."""
    for transcript in glob_files(transcript_folder, "*.jsonl"):
        with suppress(OSError), transcript.open(encoding="utf-8", errors="replace") as lines:
            for line in islice(lines, _MAX_LINES_BEFORE_CWD):
                with suppress(BadInput):
                    if cwd := coerce_text(parse_json_object(line).get("cwd")):
                        yield cwd
                        break


def _parse_document_leniently(text: str) -> tuple[dict[str, Any], str]:
    """Return the front matter and the body, reading plain `key: value` lines if the YAML is bad.

    A model writes the front matter, and often leaves a colon or a quote in it unescaped.
    """
    parts = split_front_matter(text)
    try:
        return parse_document(text)
    except BadInput:
        pairs = re.findall(r"(?m)^[ \t]*([\w-]+): +(.*\S)", parts.yaml_text)
        if not pairs:
            raise
        return {normalize_yaml_key(key): value for key, value in pairs}, parts.body.strip("\n")


def _parse_memory(file: Path, text: str, key: str, scope: SourceProject | str) -> Fact:
    """Turn one memory file into a fact. A memory of type `user` goes to the owner's scope."""
    matter, body = _parse_document_leniently(text)
    if isinstance(matter.get("metadata"), dict):
        nested = matter.pop("metadata")
        matter = {normalize_yaml_key(name): value for name, value in nested.items()} | matter
    memory_type = coerce_text(matter.pop("type", ""))
    session = coerce_text(matter.pop("originsessionid", ""))
    description = coerce_text(matter.get("description"))
    tags = coerce_strings(matter.get("tags"))
    values = matter | {
        "description": description or body or coerce_text(matter.get("name")),
        "body": body if description else "",
        "tags": [*tags, memory_type] if memory_type else tags,
        "asserted_by": _AGENT,
        "origin_session": f"{_AGENT}:{session}" if session else "",
    }
    time = coerce_time(values.pop("modified", "")) or modified_time(file)
    project = scope if isinstance(scope, SourceProject) else None
    if memory_type == "user":
        scope = OWNER
    return Fact(key, scope, values, slug=file.stem, time=time, project=project)


def _parse_index(file: Path, text: str, key: str, scope: SourceProject | str) -> Iterator[Fact]:
    """Yield a fact for each section of `MEMORY.md` that has more than links to the other files.

    In early releases the index held the notes themselves.
    """
    folder = file.parent
    siblings = {path.relative_to(folder).as_posix() for path in glob_files(folder, "**/*.md")}
    without_links = _INDEX_LINK.sub(lambda link: "" if link[1] in siblings else link[0], text)
    texts_by_heading: dict[str, list[str]] = {}
    for heading, prose in split_sections(without_links):
        if has_prose(prose):
            texts_by_heading.setdefault(heading, []).append(strip_title(prose))
    for heading, texts in texts_by_heading.items():
        body = "\n\n".join(texts)
        opening = re.sub(r"^[-*+#]+ +", "", body.partition("\n")[0])
        values = {
            "description": f"{heading}: {opening}" if heading else opening,
            "body": body if "\n" in body else "",
            "asserted_by": _AGENT,
        }
        yield Fact(f"{key}/{heading}", scope, values, time=modified_time(file))


def _list_default_paths(environment: Environment, _: Sequence[Path]) -> list[Path]:
    """List where Claude Code keeps its memory: `projects` in its config folder."""
    return [claude_config_folder(environment) / "projects"]


CLAUDE_CODE_IMPORTER = Importer(
    read_claude_code_store, _list_default_paths, "~/.claude, or a memory folder below it"
)
