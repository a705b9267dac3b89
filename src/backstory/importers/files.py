"""Another tool's files, as people and older releases have left them."""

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

_BYTES_AT_MOST = 200_000_000


def _content(path: Path, within: Path | None) -> bytes:
    if within and not Path(os.path.realpath(path)).is_relative_to(within):
        raise BadInput("it is a link that leads out of the store")
    if not path.is_file():
        raise BadInput("it is not a file")
    if path.stat().st_size > _BYTES_AT_MOST:
        raise BadInput(f"it is over {_BYTES_AT_MOST // 10**6} MB")
    return path.read_bytes()


def _plain(content: bytes, path: Path) -> str:
    text = decode_text(content, path)
    if "\0" in text:
        raise BadInput("it is not text")
    return text


def read_store_file(path: Path, within: Path | None = None) -> str:
    """`within` is for a store that may have come with a clone, whose links could lead anywhere."""
    return _plain(_content(path, within), path)


def parse_document(text: str) -> tuple[dict[str, Any], str]:
    """The front matter, with every scalar as text, and the body."""
    parts = front_matter.split_front_matter(text)
    return front_matter.parse_front_matter(parts.yaml_text), parts.body.strip("\n")


def parse_json_object(text: str) -> dict[str, Any]:
    try:
        value = json.loads(text)
    except (ValueError, RecursionError):
        raise BadInput("it is not valid JSON") from None
    if not isinstance(value, dict):
        raise BadInput("it is not a JSON object")
    return value


def read_json_lines(path: Path, found: StoreContents) -> Iterator[dict[str, Any]]:
    """A line that is cut off, even within a letter, costs only itself."""
    lines: list[bytes] = []
    with found.collect_errors(path):
        content = _content(path, None)
        is_wide = content[:2] in (b"\xff\xfe", b"\xfe\xff")
        lines = (_plain(content, path).encode() if is_wide else content).splitlines()
    for number, line in enumerate(lines, 1):
        record = None
        with found.collect_errors(f"{path}, line {number}"):
            text = _plain(line, Path("it"))
            record = parse_json_object(text) if text.strip() else None
        if record is not None:
            yield record


def glob_files(folder: Path, pattern: str) -> list[Path]:
    """With numbers in their order, and without what editors leave."""
    found = (one for one in folder.glob(pattern) if one.name[0] not in ".#")
    return sorted(found, key=lambda one: re.sub(r"\d+", lambda n: n[0].zfill(12), str(one)))


def list_subfolders(parent: Path) -> list[Path]:
    return [one for one in glob_files(parent, "*") if one.is_dir()]


def split_sections(text: str) -> list[tuple[str, str]]:
    """Each `##` heading with its text. What stands before the first has an empty heading."""
    found: list[tuple[str, list[str]]] = [("", [])]
    is_fenced = False
    may_fence = len(re.findall(r"(?m)^ *```", text)) % 2 == 0  # One left open would hide the rest.
    for line in text.split("\n"):
        is_fenced ^= may_fence and line.lstrip(" ").startswith("```")
        if line.startswith("## ") and not is_fenced:
            found.append((line[3:].strip(), []))
        else:
            found[-1][1].append(line)
    return [(heading, "\n".join(lines).strip("\n").rstrip()) for heading, lines in found]


def split_bullets(text: str) -> list[str]:
    """Each item of a list with the lines that continue it, and each paragraph between them."""
    parts = re.split(r"(?m)^[-*+] +|(?<!\s)[^\S\n]*\n\s*\n(?=\S)", text)
    return [re.sub(r"(?m)^  ", "", one).strip() for one in parts if one.strip()]


def strip_title(text: str) -> str:
    return re.sub(r"\A\s*# .*", "", text).strip()


def has_prose(text: str) -> bool:
    return any(line.strip() and not re.match(r"#+ ", line) for line in text.split("\n"))


def coerce_text(value: Any) -> str:
    if isinstance(value, str | None):
        return (value or "").strip()
    return json.dumps(value, ensure_ascii=False)


def coerce_strings(value: Any) -> list[str]:
    """A bare value stands for a list of one."""
    return list(filter(None, map(coerce_text, value if isinstance(value, list) else [value])))


def coerce_bool(value: Any) -> bool:
    return coerce_text(value).lower() in ("true", "yes", "on")


def format_key_values(values: Mapping[str, Any]) -> str:
    """Keys that mean nothing to us, a line each."""
    said = ((key, ", ".join(coerce_strings(value))) for key, value in values.items())
    return "\n".join(f"{key}: {value}" for key, value in said if value)


def coerce_time(value: Any) -> datetime | None:
    with suppress(BadInput, ValueError, OverflowError, OSError):
        if type(value) in (int, float):
            return (
                parse_fact_time("time", datetime.fromtimestamp(value, UTC)) if value > 0 else None
            )
        return parse_fact_time("time", value)
    return None


def modified_time(path: Path) -> datetime | None:
    return coerce_time(path.stat().st_mtime)


# Folders named after a path, with a dash for all but letters and digits, as Claude Code's are.


_ABOVE_PROJECTS = re.compile(
    r"(?i)^(?:[a-z]-)?-(?:(?:home|users)-[^-]+-|root-)?"
    r"(?:(?:src|code|dev|git|github|repos?|projects?|work(?:spaces?)?|documents|desktop)-)*"
)


def path_to_slug(path: Path | str) -> str:
    return re.sub(r"[^A-Za-z0-9]", "-", str(path))


def project_from_folder(folder: str) -> SourceProject:
    """The path may be another system's."""
    return SourceProject(re.split(r"[/\\]", folder.rstrip("/\\"))[-1], folder)


def project_from_slug(slug: str, worked_in: Iterable[str]) -> SourceProject:
    """A slug cannot be reversed, so the folders of its sessions are tried, and then the disk."""
    elsewhere = ""
    for cwd in worked_in:
        elsewhere = elsewhere or cwd
        start = cwd[: len(slug)]
        if path_to_slug(start) == slug and cwd[len(slug) :][:1] in ("", "/", "\\"):
            return project_from_folder(start)
    drive = re.match(r"([A-Za-z])--", slug)
    top = Path(f"{drive[1]}:\\" if drive else "/")
    on_disk = list(_below(top, slug)) if top.is_absolute() else []
    if folder := str(on_disk[0]) if len(on_disk) == 1 else elsewhere:
        return project_from_folder(folder)
    return SourceProject(_ABOVE_PROJECTS.sub("", slug).strip("-") or slug, slug=slug)


def _below(folder: Path, slug: str) -> Iterator[Path]:
    with suppress(OSError):
        for child in folder.iterdir():
            if f"{slug}-".startswith(f"{path_to_slug(child)}-") and child.is_dir():
                yield from [child] if path_to_slug(child) == slug else _below(child, slug)
