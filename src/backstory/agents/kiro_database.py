"""The database of Kiro's classic CLI: a row of JSON a conversation. Its logins are never read."""

from collections.abc import Iterator
from typing import Any

from backstory.agents import kiro_calls, loose
from backstory.agents.recorder import parse_timestamp
from backstory.agents.store import AgentStore, Conversation

_TABLE = "conversations_v2"


def read_kiro_database(store: AgentStore) -> Iterator[Conversation]:
    homes = store.path.parents[:4]
    logged = {log.stem for one in homes for log in one.glob(".kiro/sessions/cli/*.jsonl")}
    with store.open_database(_TABLE, "conversations") as database:
        rows = database.rows(_TABLE, "key conversation_id created_at updated_at")
        # A conversation that goes on in another folder gets another row.
        in_order = sorted(rows, key=lambda row: parse_timestamp(row["updated_at"]))
        for id, row in {loose.get_id(one, "conversation_id"): one for one in in_order}.items():
            if id in logged:  # The log is the better copy.
                store.allow_empty()
            elif id and store.has_changed(id, (row["key"], row["updated_at"])):
                where = ("WHERE key = ? AND conversation_id = ?", (row["key"], id))
                for whole in database.rows(_TABLE, "value", *where):
                    yield _conversation(store, id, row, loose.maybe_json(whole["value"]))


def _conversation(store: AgentStore, id: str, row: dict[str, Any], value: object) -> Conversation:
    conversation = store.new_conversation(
        id, cwd=loose.get_str(row, "key"), started=row["created_at"]
    )
    identity = ""
    for exchange in loose.get_list(value, "history"):
        user, reply = loose.get_dict(exchange, "user"), loose.get_dict(exchange, "assistant")
        conversation.set_context(time := loose.get_str(user, "timestamp"))
        # Compaction drops the first exchanges, so a repeated prompt is known by its time.
        identity = f"{id}@{time}" if time else identity
        for content in loose.get_dict(user, "content").values():
            for result in loose.get_list(content, "tool_use_results"):
                parts = [
                    part
                    for one in loose.get_list(result, "content")
                    for part in loose.get_dict(one).values()
                ]
                failed = loose.get_str(result, "status") == "Error"
                kiro_calls.finish_kiro_call(
                    conversation, loose.get_id(result, "tool_use_id"), parts, failed=failed
                )
            conversation.add_user(loose.get_str(content, "prompt"), identity)
        conversation.set_context(reply.get("timestamp"))
        said = loose.get_dict(reply, "Response") or loose.get_dict(reply, "ToolUse")
        conversation.add_assistant(loose.get_str(said, "content"), identity)
        for use in loose.get_list(said, "tool_uses"):
            name, given = loose.get_str(use, "name"), loose.get_value(use, "args")
            kiro_calls.add_kiro_call(conversation, loose.get_id(use, "id"), name, given, identity)
    return conversation
