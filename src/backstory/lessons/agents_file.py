"""Keep the confirmed lessons in a marked block of `AGENTS.md`, and leave the rest of it alone."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from difflib import unified_diff
from pathlib import Path

from backstory.core.errors import BadInput
from backstory.core.files import (
    decode_text,
    detect_newline,
    encode_like,
    path_exists,
    write_atomically,
)
from backstory.lessons.model import BLOCK_END, BLOCK_START

AGENTS_FILE = "AGENTS.md"
_BLOCK_HEADING = "## Lessons"
_BLOCK_NOTE = "<!-- `backstory lessons export` rewrites this block. -->"


@dataclass(frozen=True)
class AgentsFileChange:
    """What writing the block does to the file."""

    path: str
    lessons: int
    diff: str
    """Empty if the file is up to date."""


def write_lessons_block(
    root: Path, name: str, texts: Sequence[str], *, dry_run: bool, expected_diff: str | None = None
) -> AgentsFileChange:
    """Put these lines in the block of a file in the repository, or remove it if there are none.

    With `expected_diff`, refuse to make any other change than the one that was shown.
    """
    path = root / name
    if not path.resolve().is_relative_to(root.resolve()):
        raise BadInput(f"{path} leads out of {root}, and is left alone.")
    is_new = not path_exists(path)
    content = b"" if is_new else path.read_bytes()
    old = decode_text(content, path)
    new = _replace_block(old, texts, path)
    diff = "\n".join(unified_diff(old.splitlines(), new.splitlines(), name, name, lineterm=""))
    if expected_diff is not None and diff != expected_diff:
        raise BadInput(f"{name} or the lessons have changed meanwhile. Nothing was written.")
    if diff and not dry_run:
        if is_new:
            path.touch()  # With the usual mode, which the write then keeps.
        write_atomically(path, encode_like(content, new))
    return AgentsFileChange(str(path), len(texts), diff)


def _replace_block(text: str, lessons: Sequence[str], path: Path) -> str:
    """Return a file's text with its block replaced, or with one added at the end."""
    newline = detect_newline(text)
    # In Markdown, `<!--` would hide the lines after it, and `@path` makes a client load that file.
    bullets = [f"- {_make_inert(lesson)}" for lesson in lessons]
    lines = [BLOCK_START, _BLOCK_NOTE, _BLOCK_HEADING, "", *bullets, BLOCK_END]
    block = newline.join(lines) if lessons else ""
    starts, ends = (
        list(re.finditer(rf"(?im)^[ \t]*{marker}(?=[ \t]*\r?$)", text))
        for marker in (BLOCK_START, BLOCK_END)
    )
    if not (starts or ends):
        if not block:
            return text
        missing = 2 - text[len(text.rstrip("\r\n")) :].count(newline) if text else 0
        return text + newline * missing + block + newline
    if len(starts) != 1 or len(ends) != 1 or starts[0].start() > ends[0].start():
        raise BadInput(f"{path} needs `{BLOCK_START}` once, and then `{BLOCK_END}` once.")
    before, after = text[: starts[0].start()], text[ends[0].end() :]
    if not (block or after.strip()):
        return before.removesuffix(newline)
    return before + block + after


def _make_inert(lesson: str) -> str:
    """Escape, outside code spans, the marks that Markdown or a client would act on."""
    parts = re.split(r"(`[^`]*`)", lesson)
    parts[::2] = [re.sub(r"<|(?<!\S)@", r"\\\g<0>", part) for part in parts[::2]]
    return "".join(parts)
