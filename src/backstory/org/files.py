"""Load, parse and save Org files, keeping each file's encoding, byte order mark and line ends.

Every load reads the bytes, so a change by anyone shows at once. Only the parsing is cached.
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

# Each keyword, with whether it counts as finished.
TODO_KEYWORDS = {"TODO": False, "NEXT": False, "BLOCKED": False, "DONE": True, "CANCELLED": True}
TODO_KEYWORD_LINE = "#+TODO: TODO NEXT BLOCKED | DONE CANCELLED\n"
_EMACS_DEFAULT_KEYWORDS = ("TODO", "DONE")

ORG_SUFFIXES = (".org", ".org_archive")
"""Emacs moves an archived entry to the second kind of file, beside the first."""

_MAX_FILE_BYTES = 200_000_000
_MAX_CACHED_FILES = 64
_MAX_LEVEL = 100

_BEFORE_HEADING = re.compile(rf"\n(?=\*{{1,{_MAX_LEVEL}}} )")
_KEYWORD_DECLARATION = re.compile(r"#\+(?i:(?:SEQ_|TYP_)?TODO):(.*)")
_FILE_DRAWER = re.compile(r"(?is)(?:#(?: [^\n]*)?\n)*(?:[ \t]*:PROPERTIES:.*?:END:[^\n]*\n)?")
_CONFLICT_END = re.compile(r"\n>>>>>>> ")
# In a shape (see `_encode_shape`), 2 is a top-level heading and an odd number has a keyword.
_TOP_LEVEL_OR_KEYWORD = (
    "[\\x02" + "".join(f"\\u{2 * level + 1:04x}" for level in range(1, 2 * _MAX_LEVEL)) + "]"
)

_file_cache: dict[Path, "OrgFile"] = {}


class Splice(NamedTuple):
    """An edit that puts `headings` in place of an outline's headings from `start` up to `end`."""

    start: int
    end: int
    headings: Sequence[Heading]


class Outline:
    """An Org text as a preamble and a flat list of headings, which join to the same text."""

    def __init__(
        self, preamble: str, headings: list[Heading], declared: dict[str, bool], shape: str = ""
    ) -> None:
        self.preamble = preamble
        self.headings = headings
        self._declared_keywords = declared
        self.keywords: Mapping[str, bool] = declared | TODO_KEYWORDS
        self._shape = shape or _encode_shape(headings)

    @classmethod
    def parse(cls, text: str, previous: "Outline | None" = None) -> "Outline":
        """Split Org text into headings, reusing those that `previous` has already parsed."""
        starts = [match.start() for match in _BEFORE_HEADING.finditer(f"\n{text}")]
        declared = _parse_declared_keywords(text)
        keywords = declared | TODO_KEYWORDS
        reusable: dict[str, Heading] = {}
        if previous and previous.keywords == keywords:
            reusable = {heading.text: heading for heading in previous.headings}
        parts = (text[start:end] for start, end in pairwise([*starts, len(text)]))
        headings = [
            reusable.pop(part) if part in reusable else Heading(part, keywords) for part in parts
        ]
        preamble = text[: starts[0]] if starts else text
        return cls(preamble, headings, declared)

    def to_bytes(self) -> bytes:
        """Return the whole text as UTF-8."""
        return b"".join([self.preamble.encode(), *[heading.utf8 for heading in self.headings]])

    def subtree_end(self, index: int) -> int:
        """Return the index just past the last descendant of the heading at `index`."""
        same_level_or_higher = f"[\\x00-\\U{2 * self.headings[index].level + 1:08x}]"
        return self._search_shape(same_level_or_higher, index)

    def next_with_state(self, after: int) -> int:
        """Return the index of the next heading with a keyword or at the top level, or the end."""
        return self._search_shape(_TOP_LEVEL_OR_KEYWORD, after)

    def children(self, parent: int | None) -> Iterator[int]:
        """Yield the indexes of a heading's direct children, or for None the top headings."""
        child = 0 if parent is None else parent + 1
        parent_level = 0 if parent is None else self.headings[parent].level
        while child < len(self.headings) and self.headings[child].level > parent_level:
            yield child
            child = self.subtree_end(child)

    def with_splices(self, splices: Iterable[Splice]) -> "Outline":
        """Return a new outline with the splices applied, and a `#+TODO:` line if it needs one.

        Splices at the same index keep their order. They must not overlap.
        """
        headings: list[Heading] = []
        shapes: list[str] = []
        new_keywords: set[str] = set()
        copied_up_to = 0
        for start, end, new in sorted(splices, key=lambda splice: (splice.start, splice.end)):
            assert start >= copied_up_to, "splices overlap"
            headings += self.headings[copied_up_to:start]
            shapes += [self._shape[copied_up_to:start], _encode_shape(new)]
            for heading in new:
                if headings:
                    headings[-1] = headings[-1].with_final_newline()
                headings.append(heading)
                new_keywords.add(heading.keyword)
            if new and end < len(self.headings):
                headings[-1] = headings[-1].with_final_newline()
            copied_up_to = end
        headings += self.headings[copied_up_to:]
        shapes.append(self._shape[copied_up_to:])
        preamble = self.preamble
        if headings and preamble and not preamble.endswith("\n"):
            preamble += "\n"
        declared = self._declared_keywords
        known_to_emacs = declared or _EMACS_DEFAULT_KEYWORDS
        if any(keyword and keyword not in known_to_emacs for keyword in new_keywords):
            preamble = _insert_keyword_line(preamble)
            declared = declared | TODO_KEYWORDS
        return Outline(preamble, headings, declared, "".join(shapes))

    def _search_shape(self, pattern: str, after: int) -> int:
        """Return the index of the next heading whose shape character matches, or the end."""
        match = re.compile(pattern).search(self._shape, after + 1)
        return match.start() if match else len(self._shape)


class OrgFile(NamedTuple):
    """An Org file as it was read, with what is needed to save it in the same form."""

    path: Path
    content: bytes | None
    """None if there is no such file yet."""
    outline: Outline
    encoding: Encoding = Encoding()
    newline: str = "\n"
    conflict_line: int = 0
    """The line where a merge left its conflict markers, or 0."""
    checksum: str = ""


def shift_to_level(tree: Sequence[Heading], level: int) -> list[Heading]:
    """Promote or demote a subtree so that its first heading is at `level`."""
    shift = level - tree[0].level
    return [heading.with_level(heading.level + shift) if shift else heading for heading in tree]


def normalize_subtree(tree: Sequence[Heading]) -> str:
    """Return a subtree's text in a form that is equal for copies at any level or line ending."""
    return "".join(heading.text for heading in shift_to_level(tree, 2)).replace("\r", "").rstrip()


def read_org_bytes(path: Path) -> bytes | None:
    """Return a file's bytes, or None if it is missing. Refuse a huge file, a folder or a device."""
    try:
        if path.stat().st_size > _MAX_FILE_BYTES:
            raise BadInput(f"{path} is over {_MAX_FILE_BYTES // 10**6} MB, which is too large.")
        if not path.is_file():
            raise BadInput(f"{path} is a folder or a device, where an Org file should be.")
        return path.read_bytes()
    except FileNotFoundError:
        return None
    except OSError as error:
        raise StoreError(f"Cannot read {path}: {error.strerror}.") from error


def load_org_file(path: Path, *, template: str = "") -> OrgFile:
    """Read and parse an Org file. One that is missing or empty reads as `template`."""
    content = read_org_bytes(path)
    if not content:
        return OrgFile(path, content, Outline.parse(template))
    cached = _file_cache.get(path)
    if cached and cached.content == content:
        return cached
    return _cache_file(parse_org_file(path, content, cached))


def parse_org_file(path: Path, content: bytes, previous: OrgFile | None = None) -> OrgFile:
    """Decode and parse the bytes of an Org file, reusing the unchanged headings of `previous`."""
    text, encoding = decode_with_encoding(content, path)
    if "\0" in text:
        raise BadInput(f"{path} has NUL bytes, so it is not Org text. Save it as UTF-8.")
    newline = _detect_newline(text)
    text = text.replace(newline, "\n")
    outline = Outline.parse(text, previous.outline if previous else None)
    conflict_line = _find_conflict_line(text)
    return OrgFile(
        path, content, outline, encoding=encoding, newline=newline, conflict_line=conflict_line
    )


def check_org_writable(file: OrgFile) -> None:
    """Raise if the file has a merge conflict or is read-only."""
    if file.conflict_line:
        raise BadInput(
            f"{file.path} has a merge conflict at line {file.conflict_line}. Resolve it first."
        )
    if file.content is not None and not os.access(file.path, os.W_OK):
        raise StoreError(f"{file.path} is read-only.")


def encode_org_file(file: OrgFile, outline: Outline) -> bytes:
    """Return the outline as bytes, in the encoding and line ends that `file` came with."""
    content = outline.to_bytes()
    if file.encoding == Encoding() and file.newline == "\n":
        return content
    return file.encoding.encode(content.decode().replace("\n", file.newline))


def save_org_file(file: OrgFile, outline: Outline) -> OrgFile:
    """Write the outline over the file atomically, and return the file as it now is.

    The caller holds the lock. An editor takes none, so the write is refused if the bytes on disk
    have changed since `file` was read.
    """
    check_org_writable(file)
    content = encode_org_file(file, outline)
    if content == file.content:
        return file

    def check_unchanged() -> None:
        if read_org_bytes(file.path) != file.content:
            raise LockBusy(f"Another program has just saved {file.path}, so nothing was written.")

    try:
        remove_temp_files(file.path)
        write_atomically(file.path, content, before_replace=check_unchanged)
    except OSError as error:
        raise StoreError(f"Cannot write {file.path}: {error.strerror}.") from error
    return _cache_file(file._replace(content=content, outline=outline))


def org_checksum(content: bytes | None) -> str:
    """Return the length and CRC-32 of the content, or an empty string if there is none."""
    return f"{len(content)}-{zlib.crc32(content)}" if content else ""


def _cache_file(file: OrgFile) -> OrgFile:
    """Cache a file for later loads, and return it with its checksum filled in."""
    file = file._replace(checksum=org_checksum(file.content))
    if len(_file_cache) >= _MAX_CACHED_FILES and file.path not in _file_cache:
        _file_cache.clear()
    _file_cache[file.path] = file
    return file


def _encode_shape(headings: Iterable[Heading]) -> str:
    """Encode each heading as one character: twice its level, plus one if it has a keyword.

    A regular expression searches this string much faster than Python walks a long Log.
    """
    return "".join([chr(2 * heading.level + bool(heading.keyword)) for heading in headings])


def _parse_declared_keywords(text: str) -> dict[str, bool]:
    """Return the keywords of the `#+TODO:` lines, each with whether it counts as finished."""
    keywords: dict[str, bool] = {}
    for match in _KEYWORD_DECLARATION.finditer(text):
        line_start = text.rfind("\n", 0, match.start()) + 1
        if text[line_start : match.start()].strip():
            continue
        words = [word.partition("(")[0] for word in match[1].split()]  # `WAIT(w)` has a shortcut.
        finished_from = words.index("|") if "|" in words else len(words) - 1
        for index, word in enumerate(words):
            if word not in ("|", ""):
                keywords[word] = index >= finished_from
    return keywords


def _insert_keyword_line(preamble: str) -> str:
    """Add our `#+TODO:` line below any mode line or file properties, which must stay on top."""
    top = _FILE_DRAWER.match(preamble)
    offset = top.end() if top else 0
    if not offset and "-*-" in preamble.partition("\n")[0]:
        offset = preamble.index("\n") + 1
    return preamble[:offset] + TODO_KEYWORD_LINE + preamble[offset:]


def _detect_newline(text: str) -> str:
    """Return the text's line ending. Mixed endings count as LF and are kept, as in Emacs."""
    if "\r" not in text:
        return "\n"
    line_feeds = text.count("\n")
    if not line_feeds:
        return "\r"
    return "\r\n" if text.count("\r\n") == line_feeds else "\n"


def _find_conflict_line(text: str) -> int:
    """Return the number of the line where git's first conflict starts, or 0."""
    if not (end := _CONFLICT_END.search(text)):
        return 0
    start = f"\n{text}".rfind("\n<<<<<<< ", 0, end.start())
    return text.count("\n", 0, start) + 1 if start >= 0 else 0
