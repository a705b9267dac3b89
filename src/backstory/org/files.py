"""Org files on disk. Each is saved with the encoding, mark and line ends that it came with.

Every load reads the bytes, so a change by anyone shows at once. Only the parsing is remembered.
"""

import os
import re
import zlib
from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import pairwise
from pathlib import Path
from typing import NamedTuple

from backstory.core.errors import BadInput, LockBusy, StoreError
from backstory.core.files import Encoding, decode_with_encoding, remove_temp_files, write_atomically
from backstory.org.heading import Heading

# An Org text as a flat list of headings, which joined again give the same text.


# Each with whether it counts as finished.
TODO_KEYWORDS = {"TODO": False, "NEXT": False, "BLOCKED": False, "DONE": True, "CANCELLED": True}
TODO_KEYWORD_LINE = "#+TODO: TODO NEXT BLOCKED | DONE CANCELLED\n"

_LEVELS = 100
_BOUNDARY = re.compile(rf"\n(?=\*{{1,{_LEVELS}}} )")
_TOP_OR_STATE = "[\\x02" + "".join(f"\\u{2 * n + 1:04x}" for n in range(1, 2 * _LEVELS)) + "]"
_DECLARATION = re.compile(r"#\+(?i:(?:SEQ_|TYP_)?TODO):(.*)")
_FILE_DRAWER = re.compile(r"(?is)(?:#(?: [^\n]*)?\n)*(?:[ \t]*:PROPERTIES:.*?:END:[^\n]*\n)?")


class Splice(NamedTuple):
    """Put `headings` in the place of those from `start` up to `end`."""

    start: int
    end: int
    headings: Sequence[Heading]


class Outline:
    def __init__(
        self, preamble: str, headings: list[Heading], declared: dict[str, bool], shape: str = ""
    ) -> None:
        self.preamble = preamble
        self.headings = headings
        self._declared = declared
        self.keywords: Mapping[str, bool] = declared | TODO_KEYWORDS
        # A character for each heading, so that a long Log is searched and not walked.
        self._shape = shape or _shape(headings)

    @classmethod
    def parse(cls, text: str, earlier: "Outline | None" = None) -> "Outline":
        """The headings of an `earlier` version are used again, with all that is known of them."""
        starts = [found.start() for found in _BOUNDARY.finditer(f"\n{text}")]
        declared = _declared(text)
        known: dict[str, Heading] = {}
        keywords = declared | TODO_KEYWORDS
        if earlier and earlier.keywords == keywords:
            known = {heading.text: heading for heading in earlier.headings}
        parts = (text[start:end] for start, end in pairwise([*starts, len(text)]))
        headings = [known.pop(one) if one in known else Heading(one, keywords) for one in parts]
        return cls(text[: starts[0]] if starts else text, headings, declared)

    def to_bytes(self) -> bytes:
        return b"".join([self.preamble.encode(), *[heading.utf8 for heading in self.headings]])

    def _first(self, pattern: str, after: int) -> int:
        found = re.compile(pattern).search(self._shape, after + 1)
        return found.start() if found else len(self._shape)

    def subtree_end(self, at: int) -> int:
        """Where the subtree of this heading ends."""
        return self._first(f"[\\x00-\\U{2 * self.headings[at].level + 1:08x}]", at)

    def next_with_state(self, after: int) -> int:
        """The next heading that has a state, or is at the top."""
        return self._first(_TOP_OR_STATE, after)

    def children(self, at: int | None) -> Iterator[int]:
        """Those of a heading, or with None the headings at the top."""
        child, level = (0, 0) if at is None else (at + 1, self.headings[at].level)
        while child < len(self.headings) and self.headings[child].level > level:
            yield child
            child = self.subtree_end(child)

    def with_splices(self, splices: Iterable[Splice]) -> "Outline":
        """Splices at one place keep their order. None may overlap another."""
        headings: list[Heading] = []
        done, shapes, states = 0, [], set()
        for start, end, new in sorted(splices, key=lambda splice: splice[:2]):
            assert start >= done, "splices overlap"
            headings += self.headings[done:start]
            shapes += [self._shape[done:start], _shape(new)]
            for heading in new:
                if headings:
                    headings[-1] = headings[-1].with_final_newline()
                headings.append(heading)
                states.add(heading.keyword)
            if new and end < len(self.headings):
                headings[-1] = headings[-1].with_final_newline()
            done = end
        headings += self.headings[done:]
        preamble, declared = self.preamble, self._declared
        if headings and preamble and not preamble.endswith("\n"):
            preamble += "\n"
        if states - {"", *(declared or ("TODO", "DONE"))}:  # Emacs would not know them.
            # A mode line and the file's own properties count only at the very top.
            top = _FILE_DRAWER.match(preamble)
            at = top.end() if top else 0
            at = preamble.index("\n") + 1 if not at and "-*-" in preamble.partition("\n")[0] else at
            preamble, declared = (
                preamble[:at] + TODO_KEYWORD_LINE + preamble[at:],
                declared | TODO_KEYWORDS,
            )
        return Outline(preamble, headings, declared, "".join(shapes) + self._shape[done:])


def _shape(headings: Iterable[Heading]) -> str:
    return "".join([chr(2 * heading.level + bool(heading.keyword)) for heading in headings])


def _declared(text: str) -> dict[str, bool]:
    keywords: dict[str, bool] = {}
    for found in _DECLARATION.finditer(text):
        if not text[text.rfind("\n", 0, found.start()) + 1 : found.start()].strip():
            words = [word.partition("(")[0] for word in found[1].split()]
            bar = words.index("|") if "|" in words else len(words) - 1
            keywords |= {word: at >= bar for at, word in enumerate(words) if word not in ("|", "")}
    return keywords


def shift_to_level(tree: Sequence[Heading], level: int) -> list[Heading]:
    """A subtree with its top at this level."""
    by = level - tree[0].level
    return [heading.with_level(heading.level + by) if by else heading for heading in tree]


def normalize_subtree(tree: Sequence[Heading]) -> str:
    """The same for two copies of a subtree, whatever their level and their line ends."""
    return "".join(heading.text for heading in shift_to_level(tree, 2)).replace("\r", "").rstrip()


_BYTES_AT_MOST = 200_000_000
_FILES_REMEMBERED = 64
_CONFLICT = re.compile(r"\n>>>>>>> ")


class OrgFile(NamedTuple):
    path: Path
    content: bytes | None
    """None if there is no such file yet."""
    outline: Outline
    encoding: Encoding = Encoding()
    newline: str = "\n"
    conflict_line: int = 0
    """Where a merge left its markers, if one did."""
    checksum: str = ""


_remembered: dict[Path, OrgFile] = {}


def read_org_bytes(path: Path) -> bytes | None:
    try:
        if path.stat().st_size > _BYTES_AT_MOST:
            raise BadInput(f"{path} is over {_BYTES_AT_MOST // 10**6} MB, which is too large.")
        if not path.is_file():
            raise BadInput(f"{path} is a folder or a device, where an Org file should be.")
        return path.read_bytes()
    except FileNotFoundError:
        return None
    except OSError as error:
        raise StoreError(f"Cannot read {path}: {error.strerror}.") from error


def load_org_file(path: Path, *, template: str = "") -> OrgFile:
    """A file that is missing or empty reads as `template`."""
    content, earlier = read_org_bytes(path), _remembered.get(path)
    if not content:
        return OrgFile(path, content, Outline.parse(template))
    if earlier and earlier.content == content:
        return earlier
    return _remember(parse_org_file(path, content, earlier))


def parse_org_file(path: Path, content: bytes, earlier: OrgFile | None = None) -> OrgFile:
    text, encoding = decode_with_encoding(content, path)
    if "\0" in text:
        raise BadInput(f"{path} has NUL bytes, so it is not Org text. Save it as UTF-8.")
    newline = "\n"
    if "\r" in text:  # Mixed line ends stay as they are, which is also what Emacs does.
        breaks = text.count("\n")
        newline = "\r" if not breaks else "\r\n" if text.count("\r\n") == breaks else "\n"
    text = text.replace(newline, "\n")
    outline = Outline.parse(text, earlier.outline if earlier else None)
    return OrgFile(path, content, outline, encoding, newline, _conflict(text))


def _conflict(text: str) -> int:
    if not (end := _CONFLICT.search(text)):
        return 0
    start = f"\n{text}".rfind("\n<<<<<<< ", 0, end.start())
    return text.count("\n", 0, start) + 1 if start >= 0 else 0


def check_org_writable(file: OrgFile) -> None:
    if file.conflict_line:
        raise BadInput(
            f"{file.path} has a merge conflict at line {file.conflict_line}. Resolve it first."
        )
    if file.content is not None and not os.access(file.path, os.W_OK):
        raise StoreError(f"{file.path} is read-only.")


def encode_org_file(file: OrgFile, outline: Outline) -> bytes:
    content = outline.to_bytes()
    if (file.encoding, file.newline) == (Encoding(), "\n"):
        return content
    return file.encoding.encode(content.decode().replace("\n", file.newline))


def save_org_file(file: OrgFile, outline: Outline) -> OrgFile:
    """The caller holds the lock. An editor takes none, so the file is compared once more."""
    check_org_writable(file)
    if (content := encode_org_file(file, outline)) == file.content:
        return file

    def check_unchanged() -> None:
        if read_org_bytes(file.path) != file.content:
            raise LockBusy(f"Another program has just saved {file.path}, so nothing was written.")

    try:
        remove_temp_files(file.path)
        write_atomically(file.path, content, before_replace=check_unchanged)
    except OSError as error:
        raise StoreError(f"Cannot write {file.path}: {error.strerror}.") from error
    return _remember(file._replace(content=content, outline=outline))


def org_checksum(content: bytes | None) -> str:
    return f"{len(content)}-{zlib.crc32(content)}" if content else ""


def _remember(file: OrgFile) -> OrgFile:
    file = file._replace(checksum=org_checksum(file.content))
    if len(_remembered) >= _FILES_REMEMBERED and file.path not in _remembered:
        _remembered.clear()
    _remembered[file.path] = file
    return file
