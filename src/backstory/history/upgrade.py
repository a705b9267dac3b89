"""Apply today's rules to what an earlier release stored. The caller holds the writer's lock.

This runs once for each version of the rules, before any transcript is read. A transcript that
still exists is then read again, and adds what only it can tell.
"""

import json
import sqlite3
import time
from collections.abc import Iterator

from backstory.agents.claude_responses import REFUSAL_FORM, parse_answer_text, parse_answers_so_far
from backstory.agents.message import PROGRAM, REFUSAL, SPEECH_ROLES, TYPED, Message
from backstory.agents.private import strip_private
from backstory.agents.prompts import ATTENDED, parse_prompt
from backstory.agents.recorder import make_prompt_messages, make_response_key
from backstory.agents.responses import (
    make_answer_messages,
    make_refusal_messages,
)
from backstory.history.blocks import find_key_owners, strip_cursor_branches
from backstory.history.clean import CLEANING_VERSION, clean_label, clean_message
from backstory.history.forget import record_erasure
from backstory.history.threads import StoredThread, ThreadEntry
from backstory.history.totals import update_session_totals
from backstory.store.history_db import (
    TITLE_FROM_AGENT,
    TITLE_FROM_PROMPT,
    get_meta,
    set_meta,
    start_generation,
    transaction,
)

# Raise it when the rules for prompts and responses improve.
_PROMPT_RULES_VERSION = 1
_SESSIONS_PER_COMMIT = 20


class MessageUpgrader:
    """Rewrites the stored messages of one session, which are given to it in order."""

    def __init__(self, stored_version: str) -> None:
        # Since the first version, the reader has told who was at the client, and knew better.
        self._attendance = ATTENDED if stored_version else ""
        self._is_program_turn = False
        self._has_private_text = False
        self.has_removed_text = False
        """Whether a secret or private text was taken out, so that its copies must go too."""

    def upgrade(self, stored: Message) -> list[Message]:
        """Return what a message is today: itself, then the person's responses to it; or nothing."""
        messages = []
        for number, part in enumerate(self._split(stored)):
            if number:
                self._is_program_turn = False
                key = make_response_key(stored.key, number - 1)
                part = part.with_context(
                    stored.time, key, stored.cwd, stored.branch, stored.subagent
                )
            elif self._is_program_turn and not stored.subagent:
                part = part._replace(origin=PROGRAM)
            cleaned = clean_message(part)
            self.has_removed_text |= cleaned != part
            if cleaned:
                messages.append(cleaned)
        return messages

    def upgrade_title(self, title: str, rank: int) -> tuple[str, int]:
        """Return a title and its rank, once the messages that it may sum up have been upgraded."""
        if rank == TITLE_FROM_AGENT and self._has_private_text:
            return "", TITLE_FROM_PROMPT
        return self.upgrade_label(strip_private(title)), rank

    def upgrade_label(self, label: str) -> str:
        """Return a title or a branch without its secrets."""
        cleaned = clean_label(label)
        self.has_removed_text |= cleaned != label
        return cleaned

    def _split(self, stored: Message) -> list[Message]:
        """Return a message without the person's responses in it, and then those."""
        if stored.opens_turn:
            self._is_program_turn = False
        if stored.role == "user" and stored.opens_turn and stored.occasion != REFUSAL:
            return self._split_prompt(stored)
        if stored.role == "task" and stored.subagent:
            return [stored] if parse_prompt(stored.text).text else []
        if stored.role in SPEECH_ROLES or stored.role == "edit":
            return [stored]
        has_not_run = stored.failed and stored.exit_code is None
        if has_not_run and (words := REFUSAL_FORM.parse(stored, stored.output)) is not None:
            if parse_answers_so_far(None, words) is not None:  # These are the client's words.
                return [stored]
            self._note_private_text(words)
            call = stored._replace(output="", exit_code=None, occasion=REFUSAL)
            return [call, *make_refusal_messages(words)]
        if answers := parse_answer_text(stored, stored.output):
            self._note_private_text(stored.output)
            return [stored._replace(output=""), *make_answer_messages(answers)]
        return [stored]

    def _split_prompt(self, stored: Message) -> list[Message]:
        """Return a prompt that was stored as typed, as whatever it turns out to be."""
        self._note_private_text(stored.text)
        prompt = parse_prompt(stored.text, stored.cwd, self._attendance)
        if not prompt.text:
            return []
        self._is_program_turn = prompt.origin == PROGRAM
        if prompt.origin == TYPED and prompt.text == stored.text:
            return [stored]
        attached = "\n".join(filter(None, [stored.output, prompt.attached]))
        message, *feedback = make_prompt_messages(
            prompt._replace(attached=attached), stored.occasion
        )
        context = (stored.time, stored.key, stored.cwd, stored.branch, stored.subagent)
        return [message.with_context(*context), *feedback]

    def _note_private_text(self, text: str) -> None:
        """Remember if the person marked a part of this text as private."""
        if strip_private(text) != text:
            self._has_private_text = self.has_removed_text = True


def get_rules_version(db: sqlite3.Connection) -> str:
    """Return the version of the rules that all of an archive has met, or "" for none."""
    return get_meta(db, "rules")


def make_upgrader(db: sqlite3.Connection) -> MessageUpgrader | None:
    """Return an upgrader for one of an archive's sessions, or None if they need none."""
    version = get_rules_version(db)
    return None if version == _format_current_version() else MessageUpgrader(version)


def upgrade_history(db: sqlite3.Connection, deadline: float | None = None) -> bool:
    """Upgrade the stored sessions until `deadline`, and return whether all of them are done.

    Each batch is a transaction, and the next call carries on after the last one.
    """
    stored_version, version = get_rules_version(db), _format_current_version()
    if stored_version == version:
        return True
    progress_key = f"upgraded to {version}"
    query = "SELECT id FROM sessions WHERE id > ? ORDER BY id LIMIT ?"
    last = int(get_meta(db, progress_key) or 0)
    while batch := db.execute(query, (last, _SESSIONS_PER_COMMIT)).fetchall():
        with transaction(db):
            for (last,) in batch:
                _upgrade_session(db, last, MessageUpgrader(stored_version))
            set_meta(db, progress_key, str(last))
        if deadline is not None and time.monotonic() > deadline:
            return False
    with transaction(db):
        db.execute("DELETE FROM meta WHERE key GLOB 'upgraded to *'")
        set_meta(db, "rules", version)
        if list_cleaned_sessions(db):
            start_generation(db)  # An index keeps the terms of the documents that it deletes.
    return True


def list_cleaned_sessions(db: sqlite3.Connection) -> list[str]:
    """Return the refs of the sessions that have lost text of which there may still be copies."""
    refs: list[str] = json.loads(get_meta(db, "cleaned") or "[]")
    return refs


def add_cleaned_session(db: sqlite3.Connection, ref: str) -> None:
    """Record that the copies of what a session has lost must be erased."""
    set_meta(db, "cleaned", json.dumps([*list_cleaned_sessions(db), ref]))


def clear_cleaned_sessions(db: sqlite3.Connection) -> None:
    """Record that no copy is left of what the upgrade removed."""
    set_meta(db, "cleaned", "")


def _format_current_version() -> str:
    """Return the version of this release's rules."""
    return f"{_PROMPT_RULES_VERSION}.{CLEANING_VERSION}"


def _upgrade_session(db: sqlite3.Connection, session: int, upgrader: MessageUpgrader) -> None:
    """Upgrade a session's threads, title, branch and totals."""
    ref, title, rank, branch, started = db.execute(
        "SELECT agent || ':' || native_id, title, title_rank, branch, started FROM sessions"
        " WHERE id = ?",
        (session,),
    ).fetchone()
    is_empty = True
    sources: set[int | None] = set()
    for (thread,) in db.execute("SELECT id FROM threads WHERE session = ?", (session,)).fetchall():
        stored = StoredThread(db, session=session, thread=thread)
        entries = list(_upgrade_entries(db, stored.entries, upgrader))
        stored.replace(entries)
        is_empty = is_empty and not entries
        sources.update(entry.source for entry in stored.entries)
    db.execute(
        "UPDATE sessions SET title = ?, title_rank = ?, branch = ? WHERE id = ?",
        (*upgrader.upgrade_title(title, rank), upgrader.upgrade_label(branch), session),
    )
    update_session_totals(db, session)
    if upgrader.has_removed_text:
        add_cleaned_session(db, ref)
        for source in filter(None, sources):
            strip_cursor_branches(db, "id = ?", source)
    if is_empty and sources and started is not None:  # It was all notices, as is its digest.
        record_erasure(db, [ref])


def _upgrade_entries(
    db: sqlite3.Connection, entries: list[ThreadEntry], upgrader: MessageUpgrader
) -> Iterator[ThreadEntry]:
    """Yield the upgraded entries, less any response that is stored elsewhere or forgotten."""
    for entry in entries:
        for message in upgrader.upgrade(entry.message):
            if message.key == entry.message.key or not find_key_owners(db, [message.key]):
                yield entry._replace(message=message)
