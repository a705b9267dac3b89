"""Make use of the parts of a plan that are not tasks.

They are reported as left out, searched for dependencies, and kept as the tasks' background.
"""

import re
from bisect import bisect_left
from collections.abc import Iterable, Iterator, Sequence

from backstory.tasks.plans.markdown import (
    MarkdownBlock,
    MarkdownDocument,
    MarkdownSection,
    parse_table_rows,
    strip_markdown,
)
from backstory.tasks.plans.model import Plan, PlannedTask
from backstory.tasks.plans.titles import parse_title
from backstory.tasks.plans.vocabulary import (
    is_checks_title,
    is_context_title,
    is_file_list_title,
    is_order_title,
    is_prose_title,
)

CONTEXT = "Context"
APPROACH = "Approach"
VERIFICATION = "Verification"


def add_leftovers(plan: Plan, document: MarkdownDocument) -> None:
    """Fill in what a plan leaves out, its dependency lines and its background, given its tasks."""
    plan.left_out = find_left_out(document.root, plan.tasks)
    plan.dependency_lines = list_dependency_lines(plan.left_out)
    plan.background = _collect_background(document.root, plan)
    plan.warnings += [*document.warnings, *_warn_of_checkboxes(plan)]


def find_left_out(root: MarkdownSection, tasks: Sequence[PlannedTask]) -> list[MarkdownSection]:
    """Return the outermost sections that have no task in them, and are not part of one."""
    lines = sorted(line for task in tasks for line in (task.line, *task.other_lines))

    def has_task(start: int, end: int) -> bool:
        return bisect_left(lines, start) < bisect_left(lines, end)

    def search(section: MarkdownSection) -> Iterator[MarkdownSection]:
        for child in section.children:
            if not has_task(child.line, _find_end(child)):
                yield child
            elif not has_task(child.line, child.line + 1):
                yield from search(child)

    return list(search(root))


def list_dependency_lines(sections: Iterable[MarkdownSection]) -> list[str]:
    """Return the plain lines of the sections like "Dependencies" or "Execution order"."""
    return [
        strip_markdown(line)
        for section in sections
        if is_order_title(section.title)
        for block in section.all_blocks()
        for line in _list_sentences(block)
    ]


def _find_end(section: MarkdownSection) -> int:
    """Return the number of the line after a section's last, subsections included."""
    if section.children:
        return _find_end(section.children[-1])
    return max([section.line + 1, *(block.line + len(block.lines) for block in section.blocks)])


def _collect_background(root: MarkdownSection, plan: Plan) -> dict[str, str]:
    """Sort the plan's prose into its context, its approach and its verification."""
    opening = [block for block in root.blocks if block.kind == "text"]
    parts = {CONTEXT: ["\n".join(block.lines) for block in opening], APPROACH: [], VERIFICATION: []}
    # A list of all the plan's files says least, so it is the first to be cut.
    for section in sorted(plan.left_out, key=lambda section: is_file_list_title(section.title)):
        title = parse_title(section.title).title
        if is_context_title(title):
            part = CONTEXT
        else:
            part = VERIFICATION if is_checks_title(title) else APPROACH
        if text := section.to_text():
            parts[part].append(text if title == part else f"**{title}**\n\n{text}")
    return {name: "\n\n".join(texts) for name, texts in parts.items() if texts}


def _warn_of_checkboxes(plan: Plan) -> Iterator[str]:
    """Yield a warning for each section that is left out with open checkboxes, and may be work."""
    for section in plan.left_out:
        title = parse_title(section.title).title
        items = (item for block in section.all_blocks() for item in block.items)
        is_prose = is_prose_title(title) or (plan.format and is_checks_title(title))
        if not is_prose and any(item.text.startswith("[ ]") for item in items):
            advice = "give them numbers" if plan.format else 'end that heading with "tasks"'
            yield (
                f"line {section.line}: the checkboxes under {strip_markdown(section.title)!r} "
                f"were not taken for tasks. If they are, {advice}."
            )


def _list_sentences(block: MarkdownBlock) -> Iterable[str]:
    """Return a block's lines, with a table's rows as sentences and wrapped items joined."""
    if block.kind == "table":
        return _table_to_sentences(block)
    if block.kind == "list":
        return re.sub(r"\n +(?![ *+-]|\d+\. )", " ", "\n".join(block.lines)).split("\n")
    return block.lines


def _table_to_sentences(table: MarkdownBlock) -> Iterator[str]:
    """Yield "A depends on B" for each cell B of a dependency column, where A starts its row."""
    header, *rows = parse_table_rows(table)
    is_dependency = [re.search(r"(?i)depend|blocked", name) for name in header]
    for row in rows:
        for cell, matches in zip(row[1:], is_dependency[1:], strict=False):
            if matches:
                yield f"{row[0]} depends on {cell}"
