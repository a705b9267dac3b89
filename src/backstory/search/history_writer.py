"""Keep the history index in step with the archive. The caller holds the history's write lock."""

import json
import shutil
import sqlite3
from collections.abc import Sequence
from pathlib import Path
from types import TracebackType

from tantivy import Document, FieldType, Index, IndexWriter, Query

from backstory.agents.message import PROGRAM, SPEECH_ROLES, Message
from backstory.core.files import PRIVATE_FILE_MODE, make_private_folder, write_atomically
from backstory.core.paths import Environment
from backstory.core.settings import Settings
from backstory.core.terms import get_analyzer, join_distinct_terms, prepare_for_index
from backstory.history.blocks import MAX_INDEXED_CALL_CHARS
from backstory.history.reader import History, HistoryBlock
from backstory.search.history_index import (
    ANALYZER_NAME,
    ANSWER_KIND,
    BUILDING_MARKER_FILE,
    INDEX_FOLDER_PREFIX,
    PROGRESS_FILE,
    REST_FIELD,
    UNBOUNDED,
    VECTORS_FILE_PREFIX,
    HistoryIndexUnusable,
    build_index_schema,
    catch_index_damage,
    document_id,
    history_index_folder,
    open_history_index,
    read_last_indexed_block,
    vectors_file_prefix,
)
from backstory.search.semantic.passages import keep_valid_vectors

_HEAP_BYTES = 48_000_000
_BLOCKS_PER_COMMIT = 4_000
# Waking tantivy's thread for each single document costs a tenth of the work on it.
_DOCUMENTS_PER_BURST = 500
_OUTPUT_END_CHARS = 500
_MAX_WHOLE_OUTPUT_CHARS = 2 * _OUTPUT_END_CHARS + 100
_MAX_ERROR_CHARS = 1_000
# A long paste before a message would drown the message's own words.
_MAX_CONTEXT_CHARS = 4_000
_ERROR_WORDS = ("error", "fail", "panic", "fatal", "exception")


class HistoryIndexWriter:
    """A context manager that updates the index. It opens tantivy's writer only when it must."""

    def __init__(self, db: sqlite3.Connection, environment: Environment) -> None:
        self._db = db
        self._environment = environment
        self._folder = history_index_folder(db, environment.cache_dir)
        self._schema = build_index_schema()
        self._writer: IndexWriter | None = None
        self._documents: list[Document] = []
        self._last_block = 0
        self._uncommitted_blocks = 0

    def __enter__(self) -> "HistoryIndexWriter":
        remove_stale_indexes(self._db, self._environment)
        last_indexed = read_last_indexed_block(self._folder)
        row = self._db.execute("SELECT seq FROM sqlite_sequence WHERE name = 'blocks'").fetchone()
        last_archived = row[0] if row else 0
        # An index that reaches past the archive was built from a later copy of the archive.
        if last_indexed is None or last_indexed > last_archived or not self._can_open_index():
            self._reset_index()
        else:
            self._last_block = last_indexed
        return self

    def __exit__(
        self, kind: type[BaseException] | None, error: BaseException | None, _: TracebackType | None
    ) -> None:
        """Commit the changes unless the block raised, and release tantivy's writer."""
        if self._writer and error is None:
            with catch_index_damage(self._folder, is_writing=True):
                self._commit()
                self._writer.wait_merging_threads()
            for file in self._folder.iterdir():
                file.chmod(PRIVATE_FILE_MODE)
        self._writer = None  # Dropping the writer releases tantivy's own lock.

    def catch_up(self) -> None:
        """Delete the documents of replaced messages, and index the archive's new blocks."""
        history = History(self._db, self._environment, Settings())  # Exclusions apply to queries.
        with catch_index_damage(self._folder, is_writing=True):
            for block_id, position in self._db.execute("SELECT * FROM retired").fetchall():
                self._delete_range(document_id(block_id, position), document_id(block_id + 1, 0))
            contexts = _ContextTracker(history)
            for block in history.read_blocks_after(self._last_block):
                self._open_writer()
                for position, message in enumerate(block.messages):
                    if message.is_own_call or message.role == "notice":
                        continue
                    is_speech = message.role in SPEECH_ROLES
                    context = contexts.advance(block, position) if is_speech else ""
                    self._documents.append(_build_document(block, position, context))
                if len(self._documents) >= _DOCUMENTS_PER_BURST:
                    self._add_documents()
                self._last_block = block.id
                self._uncommitted_blocks += 1
                if self._uncommitted_blocks >= _BLOCKS_PER_COMMIT:
                    self._commit()
            self._add_documents()
            building_marker = self._folder / BUILDING_MARKER_FILE
            if building_marker.exists():
                if self._writer:
                    self._commit()
                building_marker.unlink()

    def _can_open_index(self) -> bool:
        """Return whether the index on disk is usable, even if it is only partly built."""
        try:
            with open_history_index(self._db, self._environment.cache_dir, allow_partial=True):
                return True
        except HistoryIndexUnusable:
            return False

    def _reset_index(self) -> None:
        """Replace the index with an empty one that is marked as being built."""
        if self._folder.exists():
            shutil.rmtree(self._folder)
        with catch_index_damage(self._folder, is_writing=True):
            Index(self._schema, str(make_private_folder(self._folder)), reuse=False)
        (self._folder / BUILDING_MARKER_FILE).touch()
        _write_progress(self._folder, 0)

    def _open_writer(self) -> IndexWriter:
        """Return tantivy's writer. The first call opens it and deletes unrecorded documents."""
        if self._writer is None:
            index = Index.open(str(self._folder))
            index.config_reader(reload_policy="manual")
            index.register_tokenizer(ANALYZER_NAME, get_analyzer())
            self._writer = index.writer(_HEAP_BYTES, num_threads=1)
            # A run that was killed between its commit and its progress file left these.
            self._delete_range(document_id(self._last_block + 1, 0), UNBOUNDED)
        return self._writer

    def _add_documents(self) -> None:
        """Hand the documents that are waiting to tantivy."""
        for document in self._documents:
            self._open_writer().add_document(document)
        self._documents.clear()

    def _delete_range(self, first_id: int, end_id: int) -> None:
        """Delete the documents from `first_id` up to, but not including, `end_id`."""
        query = Query.range_query(self._schema, "id", FieldType.Integer, first_id, end_id - 1)
        self._open_writer().delete_documents_by_query(query)

    def _commit(self) -> None:
        """Commit the index, then record its progress and clear the archive's pending deletions."""
        self._add_documents()
        self._open_writer().commit()
        _write_progress(self._folder, self._last_block)
        self._db.execute("DELETE FROM retired")
        self._uncommitted_blocks = 0


class _ContextTracker:
    """Remembers a thread's latest messages, so that few contexts need a query of the archive."""

    def __init__(self, history: History) -> None:
        self._history = history
        self._thread = 0
        self._prompt: Message | None = None
        self._previous: Message | None = None

    def advance(self, block: HistoryBlock, position: int) -> str:
        """Move on to this message, and return the text that is indexed together with it.

        That is the turn's prompt for a final answer, and otherwise the previous message.
        """
        if block.thread != self._thread:
            self._thread = block.thread
            self._prompt = self._previous = None
        message = block.messages[position]
        remembered = self._prompt if message.final else self._previous
        preceding = remembered or self._history.find_preceding_message(block, position)
        self._previous = message
        if message.opens_turn:
            self._prompt = message
        return preceding.text[:_MAX_CONTEXT_CHARS] if preceding else ""


def remove_stale_indexes(db: sqlite3.Connection, environment: Environment) -> None:
    """Delete the indexes and vector files of other generations, keeping the vectors that hold."""
    current = history_index_folder(db, environment.cache_dir)
    for folder in environment.cache_dir.glob(f"{INDEX_FOLDER_PREFIX}*"):
        if folder != current:
            shutil.rmtree(folder)
    for file in sorted(environment.cache_dir.glob(f"{VECTORS_FILE_PREFIX}*")):
        if not file.name.startswith(vectors_file_prefix(db)):
            if file.suffix == ".db":  # It sorts before its journal, which SQLite may need.
                keep_valid_vectors(History(db, environment, Settings()), file)
            file.unlink(missing_ok=True)


def _build_document(block: HistoryBlock, position: int, context: str) -> Document:
    """Build the index document for one message. Speech is indexed with `context` before it."""
    message = block.messages[position]
    document = Document()
    document.add_integer("id", document_id(block.id, position))
    document.add_integer("time", message.time)
    document.add_integer("sess", block.session)
    document.add_integer("place", block.checkout_id)
    document.add_text("agent", block.agent)
    if message.origin == PROGRAM:  # Found like a tool's output, and so never recalled.
        document.add_text("kind", "tool")
        whole = f"{message.text} {message.output}"
        document.add_text("out", prepare_for_index(_trim_output(whole)))
        _add_rest(document, _cut_middle(whole))
        return document
    document.add_text("kind", ANSWER_KIND if message.final else message.role)
    if message.role in SPEECH_ROLES:
        document.add_text("say", prepare_for_index(f"{context}\n{message.text}"))
        if message.output:
            document.add_text("out", prepare_for_index(_trim_output(message.output)))
            _add_rest(document, _cut_middle(message.output))
        return document
    document.add_text("cmd", prepare_for_index(message.text[:MAX_INDEXED_CALL_CHARS]))
    _add_rest(document, _cut_call_tail(message.text), _cut_middle(message.output), message.replaced)
    if message.output:
        document.add_text("out", prepare_for_index(_trim_output(message.output)))
    return document


def _add_rest(document: Document, *texts: str) -> None:
    """Add to a document the words of the texts that its other fields leave out."""
    if any(texts):
        document.add_text(REST_FIELD, join_distinct_terms(" ".join(texts)))


def _cut_call_tail(call: str) -> str:
    """Return the part of a long call that `cmd` lacks, from the start of a word."""
    if len(call) <= MAX_INDEXED_CALL_CHARS:
        return ""
    return call[call.rfind(" ", 0, MAX_INDEXED_CALL_CHARS) + 1 :]


def _cut_middle(output: str) -> str:
    """Return what lies between the ends that `_trim_output` keeps, in whole words."""
    if len(output) <= _MAX_WHOLE_OUTPUT_CHARS:
        return ""
    start = output.rfind(" ", 0, _OUTPUT_END_CHARS) + 1
    end = output.find(" ", len(output) - _OUTPUT_END_CHARS)
    return output[start:end] if end >= 0 else output[start:]


def _trim_output(output: str) -> str:
    """Cut a long output down to its two ends and the lines between them that report errors."""
    if len(output) <= _MAX_WHOLE_OUTPUT_CHARS:
        return output
    # Cut at a space, if there is one nearby.
    head_end = max(output.find(" ", _OUTPUT_END_CHARS, _OUTPUT_END_CHARS + 50), _OUTPUT_END_CHARS)
    tail_start = len(output) - _OUTPUT_END_CHARS
    tail_start = output.rfind(" ", tail_start - 50, tail_start) + 1 or tail_start
    error_lines = []
    error_chars = 0
    cursor = head_end
    lowered = output.lower()
    error_words: Sequence[str] = _ERROR_WORDS
    # Lowering lengthens a few characters, and then its offsets do not fit the original.
    while error_chars < _MAX_ERROR_CHARS and len(lowered) == len(output):
        # A search for each word is five times as fast as a pattern of them all.
        offsets = {word: lowered.find(word, cursor, tail_start) for word in error_words}
        if not (error_words := [word for word in error_words if offsets[word] >= 0]):
            break
        word_start = min(map(offsets.__getitem__, error_words))
        start = max(output.rfind("\n", 0, word_start), word_start - 150, 0)
        newline = output.find("\n", word_start)
        cursor = min(newline if newline >= 0 else len(output), word_start + 250)
        error_lines.append(output[start:cursor])
        error_chars += cursor - start
    return "\n".join([output[:head_end], *error_lines, output[tail_start:]])


def _write_progress(folder: Path, last_block: int) -> None:
    """Record in the index's folder the last block of the archive that has been indexed."""
    progress = json.dumps({"last_block": last_block}).encode()
    write_atomically(folder / PROGRESS_FILE, progress, durable=False)
