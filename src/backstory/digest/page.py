"""One file of the digest, as sections under `##` headings. A person may be editing it too."""

import re
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

from backstory.base.errors import Busy
from backstory.base.files import decode, newline_of, write_atomically

_KEEP_INVALID_BYTES = "surrogateescape"


@dataclass(eq=False)
class Section:
    heading: str
    lines: list[str] = field(default_factory=list)
    """Without the blank ones at either end."""


class Page:
    def __init__(self, path: Path, title: str) -> None:
        self.path, self._title = path, title
        self._content = content = _read(path)
        text, self._encoding = decode(content, path, _KEEP_INVALID_BYTES)
        self._newline = newline_of(text)
        self.top, self.sections = Section(""), list[Section]()
        lines = re.split(r"\r\n?|\n", text)
        if lines[0].rstrip() == title or not text.strip():
            del lines[0]
        else:
            self._title = ""
        for line in lines:
            if line.startswith("## "):
                self.sections.append(Section(line.rstrip()))
            else:
                (self.sections[-1] if self.sections else self.top).lines.append(line)
        for section in (self.top, *self.sections):
            section.lines = trimmed(section.lines)
        self._saved = self._text()

    def section(self, heading: str) -> Section:
        """It is added if need be."""
        if not (found := next((one for one in self.sections if one.heading == heading), None)):
            self.sections.append(found := Section(heading))
        return found

    def _text(self) -> str:
        parts = ["\n".join(self.top.lines)]
        parts += ["\n".join([one.heading, *one.lines]) for one in self.sections]
        return "\n\n".join(filter(None, [self._title, *parts])) + "\n" if any(parts) else ""

    def save(self, *, durable: bool = True) -> None:
        """Only if something has changed. A page with nothing on it goes."""
        if (text := self._text()) == self._saved:
            return
        if text or self.path.is_symlink():
            content = self._encoding.encode(text.replace("\n", self._newline), _KEEP_INVALID_BYTES)
            durable = durable or bool(self._content)
            write_atomically(
                self.path, content, durable=durable, last_check=self._require_unchanged
            )
        else:
            self._require_unchanged()
            self.path.unlink(missing_ok=True)
            content = b""
        self._content, self._saved = content, text

    def _require_unchanged(self) -> None:
        if _read(self.path) != self._content:
            raise Busy(f"Another program has just saved {self.path}.")


def _read(path: Path) -> bytes:
    with suppress(FileNotFoundError, NotADirectoryError):
        return path.read_bytes() if path.is_file() else b""
    return b""


def trimmed(lines: list[str]) -> list[str]:
    filled = [at for at, line in enumerate(lines) if line.strip()]
    return lines[filled[0] : filled[-1] + 1] if filled else []
