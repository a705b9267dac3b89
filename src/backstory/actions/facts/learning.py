"""Keep what a finished task taught as facts of its project."""

from collections.abc import Sequence

from backstory.actions.facts import remembering
from backstory.actions.facts.shelves import FactStore
from backstory.actions.facts.writing import FactWriter
from backstory.actions.standpoint import RequestContext
from backstory.base.redaction import texts
from backstory.base.tool_calls import strip_tool_call_tags
from backstory.facts import scopes
from backstory.facts.fact import Fact
from backstory.work.views import Task


def save_task_learnings(
    at: RequestContext,
    task: Task,
    patterns: Sequence[str],
    learnings: Sequence[str],
    topics: Sequence[str],
) -> list[Fact]:
    """The caller holds the lock."""
    common = {"tags": task.tags, "topics": topics, "task": task.id}
    said = [
        remembering.parse_fact_input(
            strip_tool_call_tags(text), None, {"kind": kind, "source": source, **common}
        )
        for source, kind, given in (
            ("pattern", "procedural", patterns),
            ("learning", "semantic", learnings),
        )
        for text in texts.clean_items(given, source)
    ]
    writer = FactWriter(FactStore(at))
    shelf = writer.fact_store.folder_for(scopes.project_scope(task.project))
    facts = [remembering.remember_fact(writer, shelf, one)[0].fact for one in said]
    writer.save("Keep what a task taught")
    return facts
