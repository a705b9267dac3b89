"""Folders named after a path, with a dash for all but letters and digits, as Claude Code's are."""

import re
from collections.abc import Iterable, Iterator
from contextlib import suppress
from pathlib import Path

from backstory.transfer.importers.form import SourceProject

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
