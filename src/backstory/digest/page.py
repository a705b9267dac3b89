"""One file of the digest, as sections under `##` headings. A person may be editing it too."""

import re
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

from backstory.base.errors import LockBusy
from backstory.base.files import decode_with_encoding, detect_newline, write_atomically

_KEEP_INVALID_BYTES = "surrogateescape"


@dataclass(eq=False)
class DigestSection:
    heading: str
    lines: list[str] = field(default_factory=list)
    """Without the blank ones at either end."""


class DigestFile:
    def __init__(self, path: Path, title: str) -> None:
        self.path, self._title = path, title
        self._content = content = _read(path)
        text, self._encoding = decode_with_encoding(content, path, _KEEP_INVALID_BYTES)
        self._newline = detect_newline(text)
        self.preamble, self.sections = DigestSection(""), list[DigestSection]()
        lines = re.split(r"\r\n?|\n", text)
        if lines[0].rstrip() == title or not text.strip():
            del lines[0]
        else:
            self._title = ""
        for line in lines:
            if line.startswith("## "):
                self.sections.append(DigestSection(line.rstrip()))
            else:
                (self.sections[-1] if self.sections else self.preamble).lines.append(line)
        for section in (self.preamble, *self.sections):
            section.lines = strip_blank_lines(section.lines)
        self._saved = self._text()

    def get_or_add_section(self, heading: str) -> DigestSection:
        """It is added if need be."""
        if not (found := next((one for one in self.sections if one.heading == heading), None)):
            self.sections.append(found := DigestSection(heading))
        return found

    def _text(self) -> str:
        parts = ["\n".join(self.preamble.lines)]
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
                self.path, content, durable=durable, before_replace=self._require_unchanged
            )
        else:
            self._require_unchanged()
            self.path.unlink(missing_ok=True)
            content = b""
        self._content, self._saved = content, text

    def _require_unchanged(self) -> None:
        if _read(self.path) != self._content:
            raise LockBusy(f"Another program has just saved {self.path}.")


def _read(path: Path) -> bytes:
    with suppress(FileNotFoundError, NotADirectoryError):
        return path.read_bytes() if path.is_file() else b""
    return b""


def strip_blank_lines(lines: list[str]) -> list[str]:
    filled = [at for at, line in enumerate(lines) if line.strip()]
    return lines[filled[0] : filled[-1] + 1] if filled else []
