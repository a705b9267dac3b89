"""Read the files of instructions that a client loads from a checkout when a session starts."""

import re
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

_MAX_FILES = 40
_MAX_FILE_CHARS = 100_000
_AGENTS = "AGENTS.md"
# What each client loads from every folder between the checkout's top and the working folder.
# Of names joined by `|`, it loads the first that exists. A file that a client loads only in some
# versions is left out, since to repeat a rule costs less than to lose it.
_FILES_BY_CLIENT = {
    "claude-code": ("CLAUDE.md", "CLAUDE.local.md", ".claude/CLAUDE.md", ".claude/rules/**/*.md"),
    "codex": (f"AGENTS.override.md|{_AGENTS}",),
    "copilot-cli": (
        *(_AGENTS, "CLAUDE.md", "GEMINI.md", ".github/copilot-instructions.md"),
        ".github/instructions/**/*.instructions.md",
    ),
    "cursor": (_AGENTS, ".cursorrules", ".cursor/rules/**/*.mdc"),
    "gemini": ("GEMINI.md",),
    "omp": (_AGENTS,),
    "opencode": (f"{_AGENTS}|CLAUDE.md",),
    "pi": (f"{_AGENTS}|CLAUDE.md",),
    "qwen": ("QWEN.md", _AGENTS),
}
_CLIENTS_WITH_IMPORTS = ("claude-code", "gemini", "qwen")
_IMPORT = r"(?<!\S)@([\w./-]+\.md)\b"


def read_loaded_instructions(agent: str, root: Path, cwd: Path) -> Iterator[str]:
    """Yield the text of each file that the client loads, with the files that those import."""
    folders = [folder for folder in (cwd, *cwd.parents) if folder.is_relative_to(root)]
    patterns = _FILES_BY_CLIENT.get(agent, ())
    files = [file for folder in folders for names in patterns for file in _find(folder, names)]
    for number, file in enumerate(files):  # Imports are appended as they are found.
        if number == _MAX_FILES:
            return
        text = _read(file)
        if _is_always_loaded(file, text):
            yield text
            if agent in _CLIENTS_WITH_IMPORTS and "@" in text:
                imports = (file.parent / name for name in re.findall(_IMPORT, text))
                files += [path for path in imports if path not in files]


def _find(folder: Path, names: str) -> list[Path]:
    """Return the files that match the first of the `|`-separated patterns to match any."""
    for name in names.split("|"):
        with suppress(OSError):
            paths = folder.glob(name) if "*" in name else [folder / name]
            if found := [path for path in paths if path.is_file()]:
                return found
    return []


def _read(file: Path) -> str:
    """Return the start of a regular file, or "" if it cannot be read."""
    with suppress(OSError):
        if file.is_file():
            with file.open(encoding="utf-8-sig", errors="replace") as stream:
                return stream.read(_MAX_FILE_CHARS)
    return ""


def _is_always_loaded(file: Path, text: str) -> bool:
    """Return whether a file is loaded in every session, and not only for some paths."""
    front_matter = text[3:].partition("\n---")[0] if text.startswith("---") else ""
    if file.suffix == ".mdc":
        return bool(re.search(r"(?m)^alwaysApply: *true", front_matter))
    if file.name.endswith(".instructions.md"):
        return bool(re.search(r"""(?m)^applyTo: *["']?\*\*(?:/\*)?["']? *$""", front_matter))
    return "\npaths:" not in front_matter
