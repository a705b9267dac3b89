"""Read other tools' files leniently, as people and older releases have left them."""

import json
import os
import re
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

from backstory.core import front_matter
from backstory.core.errors import BadInput
from backstory.core.files import decode_text
from backstory.facts.values import parse_fact_time
from backstory.importers.records import SourceProject, StoreContents

_MAX_FILE_BYTES = 200_000_000
_UTF16_BYTE_ORDER_MARKS = (b"\xff\xfe", b"\xfe\xff")
# The start of a slug that stands for the folders above a project, such as `-home-ann-src-`.
_SLUG_PARENT_FOLDERS = re.compile(
    r"(?i)^(?:[a-z]-)?-(?:(?:home|users)-[^-]+-|root-)?"
    r"(?:(?:src|code|dev|git|github|repos?|projects?|work(?:spaces?)?|documents|desktop)-)*"
)


def read_store_file(path: Path, within: Path | None = None) -> str:
    """Return a file's text. Raise BadInput if it is too large, not text, or outside `within`.

    Give `within` for a store that may have come with a clone, whose links could lead anywhere.
    """
    return _decode(_read_bytes(path, within), path)


def parse_document(text: str) -> tuple[dict[str, Any], str]:
    """Return a Markdown file's front matter, with every scalar as text, and its body."""
    parts = front_matter.split_front_matter(text)
    return front_matter.parse_front_matter(parts.yaml_text), parts.body.strip("\n")


def parse_json_object(text: str) -> dict[str, Any]:
    """Parse JSON, and raise BadInput unless it is a valid object."""
    try:
        value = json.loads(text)
    except (ValueError, RecursionError) as error:
        line = getattr(error, "lineno", 1)
        raise BadInput("it is not valid JSON" + (f", at line {line}" if line > 1 else "")) from None
    if not isinstance(value, dict):
        raise BadInput("it is not a JSON object")
    return value


def read_json_lines(
    path: Path, contents: StoreContents, within: Path | None = None
) -> Iterator[dict[str, Any]]:
    """Yield the JSON object on each line, and add what is unreadable to the store's problems.

    A line that is cut off, even within a character, does not affect the others.
    """
    lines: list[bytes] = []
    with contents.collect_errors(path):
        data = _read_bytes(path, within)
        if data.startswith(_UTF16_BYTE_ORDER_MARKS):
            data = _decode(data, path).encode()
        lines = data.splitlines()
    for number, line in enumerate(lines, 1):
        record = None
        with contents.collect_errors(f"{path}, line {number}"):
            text = _decode(line, Path("it"))  # The message calls the line "it", not a file.
            record = parse_json_object(text) if text.strip() else None
        if record is not None:
            yield record


def read_json_records(
    path: Path, contents: StoreContents, within: Path | None = None
) -> Iterable[dict[str, Any]]:
    """Return the objects of a file that is one JSON array, or else has one on each line."""
    with suppress(BadInput, OSError, ValueError, RecursionError):  # Reading by line reports it.
        if isinstance(records := json.loads(read_store_file(path, within)), list | dict):
            return coerce_objects(records)
    return read_json_lines(path, contents, within)


def glob_files(folder: Path, pattern: str) -> list[Path]:
    """Return the matching paths with numbers in numeric order, without hidden or editors' files."""

    def pad_numbers(path: Path) -> str:
        return re.sub(r"\d+", lambda digits: digits[0].zfill(12), str(path))

    paths = (path for path in folder.glob(pattern) if path.name[0] not in ".#")
    return sorted(paths, key=pad_numbers)


def list_subfolders(parent: Path) -> list[Path]:
    """Return the folders directly in `parent`, sorted, without hidden ones."""
    return [path for path in glob_files(parent, "*") if path.is_dir()]


def split_sections(text: str) -> list[tuple[str, str]]:
    """Return each `##` heading with its text. The text before the first has the heading ""."""
    sections: list[tuple[str, list[str]]] = [("", [])]
    lines = sections[0][1]
    in_fence = False
    # Unbalanced code fences are ignored, since the one left open would hide the rest.
    fences_are_balanced = len(re.findall(r"(?m)^ *```", text)) % 2 == 0
    for line in text.split("\n"):
        if fences_are_balanced and line.lstrip(" ").startswith("```"):
            in_fence = not in_fence
        if line.startswith("## ") and not in_fence:
            lines = []
            sections.append((line[3:].strip(), lines))
        else:
            lines.append(line)
    return [(heading, "\n".join(lines).strip("\n").rstrip()) for heading, lines in sections]


def split_bullets(text: str) -> list[str]:
    """Return each list item with the lines that continue it, and each paragraph between items."""
    parts = re.split(r"(?m)^[-*+] +|(?<!\s)[^\S\n]*\n\s*\n(?=\S)", text)
    return [re.sub(r"(?m)^  ", "", part).strip() for part in parts if part.strip()]


def split_criteria(value: Any) -> list[str]:
    """Return the items of a list, or of a text with bullets, without their checkboxes."""
    items = (item for text in coerce_strings(value) for item in split_bullets(text))
    return coerce_strings([re.sub(r"^\[[ xX]\] ", "", item) for item in items])


def join_sections(sections: Iterable[tuple[str, Any]]) -> str:
    """Join the texts that are not empty into paragraphs, each below its label if it has one."""
    texts = ((label, coerce_text(value)) for label, value in sections)
    return "\n\n".join(f"{label}:\n{text}" if label else text for label, text in texts if text)


def strip_title(text: str) -> str:
    """Remove a leading `# Title` line and the whitespace around the rest."""
    return re.sub(r"\A\s*# .*", "", text).strip()


def has_prose(text: str) -> bool:
    """Return whether the text has anything besides headings and blank lines."""
    return any(line.strip() and not re.match(r"#+ ", line) for line in text.split("\n"))


def coerce_text(value: Any) -> str:
    """Return a string stripped, None as "", and any other value as JSON."""
    if isinstance(value, str | None):
        return (value or "").strip()
    return json.dumps(value, ensure_ascii=False)


def coerce_strings(value: Any) -> list[str]:
    """Return a list's members as non-empty strings. Any other value stands for a list of one."""
    return list(filter(None, map(coerce_text, value if isinstance(value, list) else [value])))


def coerce_objects(value: Any) -> list[dict[str, Any]]:
    """Return a list's members that are JSON objects. Any other value stands for a list of one."""
    members = value if isinstance(value, list) else [value]
    return [member for member in members if isinstance(member, dict)]


def coerce_bool(value: Any) -> bool:
    """Return whether the value reads as true, yes or on."""
    return coerce_text(value).lower() in ("true", "yes", "on")


def coerce_time(value: Any) -> datetime | None:
    """Return the time that a text or a Unix timestamp gives, or None if it is not a valid one."""
    with suppress(BadInput, ValueError, OverflowError, OSError):
        if type(value) not in (int, float):
            return parse_fact_time("time", value)
        if value > 0:
            return parse_fact_time("time", datetime.fromtimestamp(value, UTC))
    return None


def modified_time(path: Path) -> datetime | None:
    """Return the time when the file was last modified, or None if it is not a usable time."""
    return coerce_time(path.stat().st_mtime)


def format_key_values(values: Mapping[str, Any]) -> str:
    """Format values that have no field of their own as `key: value` lines, skipping empty ones."""
    texts = {key: ", ".join(coerce_strings(value)) for key, value in values.items()}
    return "\n".join(f"{key}: {text}" for key, text in texts.items() if text)


def path_to_slug(path: Path | str) -> str:
    """Replace all but letters and digits with dashes, as Claude Code does to name its folders."""
    return re.sub(r"[^A-Za-z0-9]", "-", str(path))


def project_from_folder(folder: str) -> SourceProject:
    """Return a project named after the last part of a path, which may be another system's."""
    return SourceProject(re.split(r"[/\\]", folder.rstrip("/\\"))[-1], folder)


def project_from_slug(slug: str, session_folders: Iterable[str]) -> SourceProject:
    """Return the project whose path a slug was made from.

    A slug cannot be reversed, so the folders that its sessions ran in are tried, and then the disk.
    Failing both, the project is the first session's folder, or is named after the end of the slug.
    """
    first_folder = ""
    for cwd in session_folders:
        first_folder = first_folder or cwd
        start, rest = cwd[: len(slug)], cwd[len(slug) :]
        if path_to_slug(start) == slug and rest[:1] in ("", "/", "\\"):
            return project_from_folder(start)
    drive = re.match(r"([A-Za-z])--", slug)
    root = Path(f"{drive[1]}:\\" if drive else "/")
    on_disk = list(_find_folders_with_slug(root, slug)) if root.is_absolute() else []
    if len(on_disk) == 1:
        return project_from_folder(str(on_disk[0]))
    if first_folder:
        return project_from_folder(first_folder)
    return SourceProject(_SLUG_PARENT_FOLDERS.sub("", slug).strip("-") or slug, slug=slug)


def _find_folders_with_slug(parent: Path, slug: str) -> Iterator[Path]:
    """Yield the folders at any depth below `parent` whose paths make this slug."""
    with suppress(OSError):
        for child in parent.iterdir():
            child_slug = path_to_slug(child)
            if child_slug == slug and child.is_dir():
                yield child
            elif slug.startswith(f"{child_slug}-") and child.is_dir():
                yield from _find_folders_with_slug(child, slug)


def _read_bytes(path: Path, within: Path | None = None) -> bytes:
    """Return a regular file's bytes, unless it is too large or links to outside `within`."""
    if within and not Path(os.path.realpath(path)).is_relative_to(within):
        raise BadInput("it is a link that leads out of the store")
    if not path.is_file():
        raise BadInput("it is not a file")
    if path.stat().st_size > _MAX_FILE_BYTES:
        raise BadInput(f"it is over {_MAX_FILE_BYTES // 10**6} MB")
    return path.read_bytes()


def _decode(data: bytes, path: Path) -> str:
    """Decode a file's bytes, and raise BadInput if they are not text."""
    text = decode_text(data, path)
    if "\0" in text:
        raise BadInput("it is not text")
    return text
