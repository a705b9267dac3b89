"""The tools that can be imported from."""

from backstory.base.errors import BadInput
from backstory.transfer.importers import (
    agendum,
    aigg_memory,
    claude_code,
    deja,
    org_agent_memory,
    ostinote,
)

IMPORTERS = {
    "agendum": agendum.AGENDUM_IMPORTER,
    "aigg-memory": aigg_memory.AIGG_MEMORY_IMPORTER,
    "claude-code": claude_code.CLAUDE_CODE_IMPORTER,
    "deja": deja.DEJA_IMPORTER,
    "org-agent-memory": org_agent_memory.ORG_MEMORY_IMPORTER,
    "ostinote": ostinote.OSTINOTE_IMPORTER,
}
BACKUP_TOOL = "backup"
"""Stands where a tool does, for a file of our own."""
_OTHER_NAMES = {
    "aigg": "aigg-memory",
    "claude": "claude-code",
    "deja-vu": "deja",
    "remember": "ostinote",
    "claude-remember": "ostinote",
}


def is_backup_tool(given: str) -> bool:
    return given.strip().lower() == BACKUP_TOOL


def resolve_tool_name(given: str) -> str:
    if is_backup_tool(given):
        raise BadInput(
            "A backup has no usual place. Give its file: `backstory import backup FILE`."
        )
    name = given.strip().lower()
    if (name := _OTHER_NAMES.get(name, name)) not in IMPORTERS:
        raise BadInput(
            f"Unknown tool {given!r}. Choose from {', '.join(IMPORTERS)}, {BACKUP_TOOL}."
        )
    return name
