"""Keep the postings in step with the archive. The caller holds the writer's lock."""

import json
import re
import shutil
import sqlite3
from pathlib import Path
from types import TracebackType

from tantivy import Document, FieldType, Index, IndexWriter, Query

from backstory.agents.message import SPEECH_ROLES, Message
from backstory.core.files import PRIVATE_FILE_MODE, make_private_folder, write_atomically
from backstory.core.paths import Environment
from backstory.core.settings import Settings
from backstory.core.terms import get_analyzer, prepare_for_index
from backstory.history.blocks import MAX_INDEXED_CALL_CHARS
from backstory.history.reader import History, HistoryBlock
from backstory.search.history_index import (
    ANALYZER_NAME,
    ANSWER_KIND,
    BUILDING_MARKER_FILE,
    INDEX_FOLDER_PREFIX,
    PROGRESS_FILE,
    HistoryIndexUnusable,
    build_index_schema,
    catch_index_damage,
    document_id,
    history_index_folder,
    open_history_index,
    read_last_indexed_block,
)
from backstory.search.semantic.vectors import remove_stale_vectors

_HEAP_BYTES = 48_000_000
_BLOCKS_PER_COMMIT = 4_000
_OUTPUT_ENDS = 500
_TROUBLE_AT_MOST = 1_000
_WORD = re.compile(r"[A-Za-z]\w{3,}", re.ASCII)
_TROUBLE = ("error", "fail", "panic", "fatal", "exception")
# A long paste before a message would drown the message's own words.
MAX_CONTEXT_CHARS = 4_000


def trim_output_for_index(output: str) -> str:
    """The two ends of an output, and the lines between them that report trouble."""
    if len(output) <= 2 * _OUTPUT_ENDS + 100:
        return output
    head = max(output.find(" ", _OUTPUT_ENDS, _OUTPUT_ENDS + 50), _OUTPUT_ENDS)
    tail = len(output) - _OUTPUT_ENDS
    tail = output.rfind(" ", tail - 50, tail) + 1 or tail
    trouble, size, at = [], 0, head
    lowered = output.lower()
    # A search for each word is five times as fast as a pattern of them all.
    while size < _TROUBLE_AT_MOST and len(lowered) == len(output):
        places = [place for word in _TROUBLE if (place := lowered.find(word, at, tail)) >= 0]
        if not places:
            break
        found = min(places)
        start = max(output.rfind("\n", 0, found), found - 150, 0)
        at = min(output.find("\n", found) % (len(output) + 1), found + 250)
        trouble.append(output[start:at])
        size += at - start
    return "\n".join([output[:head], *trouble, output[tail:]])


def _compound_names(code: str) -> list[str]:
    words = dict.fromkeys(_WORD.findall(code))
    return [word for word in words if "_" in word or not (word[1:].islower() or word.isupper())]


def remove_stale_indexes(db: sqlite3.Connection, environment: Environment) -> None:
    current = history_index_folder(db, environment.cache_dir)
    for folder in environment.cache_dir.glob(f"{INDEX_FOLDER_PREFIX}*"):
        if folder != current:
            shutil.rmtree(folder)
    remove_stale_vectors(db, environment.cache_dir)


class HistoryIndexWriter:
    """Opens tantivy's writer only when there is something to write."""

    def __init__(self, db: sqlite3.Connection, environment: Environment) -> None:
        self._db = db
        self._environment = environment
        self._folder = history_index_folder(db, environment.cache_dir)
        self._schema = build_index_schema()
        self._writer: IndexWriter | None = None
        self._last_block = 0
        self._uncommitted = 0

    def __enter__(self) -> "HistoryIndexWriter":
        remove_stale_indexes(self._db, self._environment)
        last = read_last_indexed_block(self._folder)
        issued = self._db.execute(
            "SELECT seq FROM sqlite_sequence WHERE name = 'blocks'"
        ).fetchone()
        # Postings that reach past the archive were made from a later copy of it.
        if last is None or last > (issued[0] if issued else 0) or not self._can_be_opened():
            self._start_afresh()
        else:
            self._last_block = last
        return self

    def __exit__(
        self, kind: type[BaseException] | None, error: BaseException | None, _: TracebackType | None
    ) -> None:
        if self._writer and error is None:
            with catch_index_damage(self._folder):
                self._commit()
                self._writer.wait_merging_threads()
            for file in self._folder.iterdir():
                file.chmod(PRIVATE_FILE_MODE)
        self._writer = None  # Dropping it releases tantivy's own lock.

    def catch_up(self) -> None:
        history = History(self._db, self._environment, Settings())  # Exclusions apply to queries.
        with catch_index_damage(self._folder):
            for block_id, position in self._db.execute("SELECT * FROM retired").fetchall():
                self._delete(document_id(block_id, position), document_id(block_id + 1, 0))
            before = _Before(history)
            for block in history.read_blocks_after(self._last_block):
                writer = self._open()
                for position, entry in enumerate(block.messages):
                    if not entry.is_own_call:
                        context = (
                            before.message(block, position) if entry.role in SPEECH_ROLES else ""
                        )
                        writer.add_document(_document(block, position, context))
                self._last_block = block.id
                self._uncommitted += 1
                if self._uncommitted >= _BLOCKS_PER_COMMIT:
                    self._commit()
            if (building := self._folder / BUILDING_MARKER_FILE).exists():
                if self._writer:
                    self._commit()
                building.unlink()

    def _can_be_opened(self) -> bool:
        try:
            with open_history_index(self._db, self._environment.cache_dir, allow_partial=True):
                return True
        except HistoryIndexUnusable:
            return False

    def _start_afresh(self) -> None:
        if self._folder.exists():
            shutil.rmtree(self._folder)
        with catch_index_damage(self._folder):
            Index(self._schema, str(make_private_folder(self._folder)), reuse=False)
        (self._folder / BUILDING_MARKER_FILE).touch()
        _write_progress(self._folder, 0)

    def _open(self) -> IndexWriter:
        if self._writer is None:
            index = Index.open(str(self._folder))
            index.config_reader(reload_policy="manual")
            index.register_tokenizer(ANALYZER_NAME, get_analyzer())
            self._writer = index.writer(_HEAP_BYTES, num_threads=1)
            # A run that was killed between its commit and its progress file left these.
            self._delete(document_id(self._last_block + 1, 0), 2**62)
        return self._writer

    def _delete(self, first: int, end: int) -> None:
        ids = Query.range_query(self._schema, "id", FieldType.Integer, first, end - 1)
        self._open().delete_documents_by_query(ids)

    def _commit(self) -> None:
        self._open().commit()
        _write_progress(self._folder, self._last_block)
        self._db.execute("DELETE FROM retired")
        self._uncommitted = 0


class _Before:
    """Finds what leads up to each message, without going back to the archive within a thread."""

    def __init__(self, history: History) -> None:
        self._history = history
        self._thread = 0
        self._prompt: Message | None = None
        self._previous: Message | None = None

    def message(self, block: HistoryBlock, position: int) -> str:
        if block.thread != self._thread:
            self._thread, self._prompt, self._previous = block.thread, None, None
        entry = block.messages[position]
        known = self._prompt if entry.final else self._previous
        leading = known or self._history.find_preceding_message(block, position)
        self._previous = entry
        if entry.role == "user":
            self._prompt = entry
        return leading.text[:MAX_CONTEXT_CHARS] if leading else ""


def _document(block: HistoryBlock, position: int, context: str) -> Document:
    entry = block.messages[position]
    document = Document()
    document.add_integer("id", document_id(block.id, position))
    document.add_integer("time", entry.time)
    document.add_integer("sess", block.session)
    document.add_integer("place", block.checkout_id)
    document.add_text("agent", block.agent)
    document.add_text("kind", ANSWER_KIND if entry.final else entry.role)
    if entry.role in SPEECH_ROLES:
        document.add_text("say", prepare_for_index(f"{context}\n{entry.text}"))
    else:
        document.add_text("cmd", prepare_for_index(entry.text[:MAX_INDEXED_CALL_CHARS]))
        output = trim_output_for_index(entry.output)
        if entry.role == "edit":  # Every name that it touched, also in the part that is left out.
            unseen = (
                entry.replaced if output is entry.output else f"{entry.replaced} {entry.output}"
            )
            output += " . " + " ".join(_compound_names(unseen))
        if output:
            document.add_text("out", prepare_for_index(output))
    return document


def _write_progress(folder: Path, last_block: int) -> None:
    progress = json.dumps({"last_block": last_block}).encode()
    write_atomically(folder / PROGRESS_FILE, progress, durable=False)
