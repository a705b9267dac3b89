"""The sources of a work package: our own, those of installed plug-ins, and a program's."""

import re
from collections.abc import Callable, Iterable, Iterator, Mapping
from functools import cache, partial
from itertools import islice
from pathlib import Path, PurePath
from typing import TYPE_CHECKING

from backstory.actions import knowledge
from backstory.actions.desk import TaskStore
from backstory.actions.facts.shelves import FactStore
from backstory.actions.staleness import describe_staleness
from backstory.base.access import path_exists
from backstory.base.errors import BadInput
from backstory.base.text import shorten_line
from backstory.base.times import to_milliseconds
from backstory.context import package, rules
from backstory.context.attempt import Attempt, format_attempt
from backstory.context.fact_lines import format_fact_for_model
from backstory.context.package import GatherItems, PackageSource, WorkPackage
from backstory.facts import scopes
from backstory.facts.fact import Fact
from backstory.projects import trust
from backstory.search.fact_index import FactIndex, fact_source_key
from backstory.search.keywords import KeywordSearch
from backstory.search.knowledge import IndexRow, MemoryIndex, query_memory_index
from backstory.search.terms import split_terms
from backstory.work import ids, views
from backstory.work.vocabulary import DONE

if TYPE_CHECKING:
    from importlib.metadata import EntryPoint


PACKAGE_SOURCES_GROUP = "backstory.package_sources"
_RELEVANT_AT_MOST = 5
_ITEM_AT_MOST = 500
# Titles are full of these, whatever they are about.
_VAGUE = re.compile(r'(?i)\b(?:build|implement|init|index|set|support|test|write)s?\b|["“”]')


def build_task_package(
    desk: TaskStore,
    task: views.Task,
    extra: Mapping[str, GatherItems | None],
    closing: GatherItems | None,
) -> WorkPackage:
    """A source in `extra` replaces ours of that name, and None turns it off."""
    tried = cache(partial(_attempts, desk, task))
    known, show = (
        cache(lambda: _related(desk, task, tried())),
        package.show_task_command(task),
    )

    def from_history(heading: str) -> PackageSource:
        return PackageSource(heading, lambda _: known().get(heading, ()), show, weight=1)

    sources = {
        source.name: source
        for source in (
            PackageSource(
                "About this project", partial(_identity, desk), trust.IDENTITY_FILE, False
            ),
            *(
                PackageSource(f"Rules in {one}", partial(_rules, desk, one), one, False)
                for one in rules.RULE_FILES
            ),
            PackageSource(
                "Earlier attempts", lambda _: map(format_attempt, tried()), show, weight=6
            ),
            PackageSource(
                "What it depends on", partial(_dependencies, desk), "backstory show task:ID"
            ),
            PackageSource("Decisions and notes", partial(_relevant, desk), "backstory cap list"),
            PackageSource("Facts and learnings", partial(_facts, desk), "backstory fact list"),
            *map(from_history, ("How tests are run here", "Known fixes", "History of its files")),
            *(PackageSource(point.name, partial(_from_plug_in, point)) for point in _plug_ins()),
        )
    }
    for name, gather in extra.items():
        if gather:
            sources[name] = PackageSource(name, gather)
        else:
            sources.pop(name, None)
    return package.build_work_package(
        task,
        list(sources.values()),
        closing or package.list_finish_commands,
        is_project_guessed=desk.project_choice == (task.project, "folder"),
    )


def _attempts(desk: TaskStore, task: views.Task) -> list[Attempt]:
    from backstory.actions.attempts import find_attempts

    return find_attempts(desk, desk.get_board(task.project), task.id, skip_current=True)


def _related(desk: TaskStore, task: views.Task, tried: list[Attempt]) -> dict[str, list[str]]:
    if not path_exists(desk.environment.history_file):
        return {}
    from backstory.actions.related import find_related_history

    return find_related_history(desk, task, tried)


@cache
def _plug_ins() -> list["EntryPoint"]:
    from importlib.metadata import entry_points  # Slow to import, and only `next` needs it.

    return list(entry_points(group=PACKAGE_SOURCES_GROUP))


def _from_plug_in(point: "EntryPoint", task: views.Task) -> Iterable[str]:
    gather: GatherItems = point.load()
    return gather(task)


def _identity(desk: TaskStore, task: views.Task) -> list[str]:
    directory = desk.resolver
    folder = directory.trusted_folder(task.project)
    path = (folder or directory.private_folder(task.project)) / trust.IDENTITY_FILE
    if not path.exists():
        return []
    if folder and not directory.trust.is_file_trusted(path, folder):
        raise BadInput(f"{trust.IDENTITY_FILE} has changed. Read it, then run `backstory trust`")
    return rules.read_paragraphs(path)


def _rules(desk: TaskStore, name: str, task: views.Task) -> Iterable[str]:
    place = desk.resolver.find_checkout(task.project)
    return rules.read_project_rules(Path(place.root or place.cwd), name) if place else ()


def _dependencies(desk: TaskStore, task: views.Task) -> Iterator[str]:
    graph = desk.build_graph(desk.get_board(task.project))
    for id in task.depends_on:
        if not (dependency := graph.get_task(id)):
            yield f"- {id} is on no board."
            continue
        board = desk.get_board(dependency.project)
        view = desk.task_view(board, dependency.id)
        standing = view.status.replace("_", " ")
        if view.state == DONE:
            standing += f", {views.EVIDENCE_LABELS[view.evidence]}"
        decisions = [
            views.make_capture_view(one, board.project)
            for one in board.active_decisions(dependency)
        ]
        lines = [
            f"Decided{_dated(one)}{change and f' ({change})'}: {_joined(one.title, one.body)}"
            for one in decisions
            for change in [describe_staleness(desk, one.cites)]
        ]
        lines += [f"Outcome: {text}" for text in view.outcome[-1:]]
        lines += [f"Changed: {', '.join(view.changed_files)}"] if view.changed_files else []
        details = (f"\n  {shorten_line(line, _ITEM_AT_MOST)}" for line in lines)
        yield f"- {ids.format_label(dependency)}: {standing}{''.join(details)}"


def _dated(capture: views.Capture) -> str:
    return f" on {capture.created:%Y-%m-%d}" if capture.created else ""


def _joined(title: str, body: str) -> str:
    is_opening = body.startswith(title.removesuffix("…"))
    return body if is_opening else f"{title}. {body}" if body else title


def _relevant(desk: TaskStore, task: views.Task) -> Iterator[str]:
    """The task's own decisions, then those that share its words. Its dependencies' are above."""
    board = desk.get_board(task.project)
    candidates = {
        f"capture:{id}": one
        for id, one in board.captures.items()
        if one.is_active and one.type != "inbox" and one.task_id not in task.depends_on
    }
    own = [ref for ref, one in candidates.items() if one.task_id == task.id]

    def keep(entry: IndexRow) -> bool:
        return entry.project == task.project and entry.ref in candidates

    def ask(index: MemoryIndex) -> list[str]:
        knowledge.refresh_board_index(desk, index, task.project)
        return _sharing_words(index, task, "capture", keep)

    related = (
        query_memory_index(desk.environment.cache_dir, ask) if len(candidates) > len(own) else []
    )
    for ref in dict.fromkeys([*own, *related]):
        one = views.make_capture_view(candidates[ref], task.project)
        by = f" by {one.author}" if one.author else ""
        text = shorten_line(_joined(one.title, one.body), _ITEM_AT_MOST)
        about = filter(
            None, [describe_staleness(desk, one.cites), f"capture:{ids.shorten_id(one.id)}"]
        )
        yield f"- {one.type.capitalize()}{by}{_dated(one)}: {text} ({', '.join(about)})"


def _sharing_words(
    index: MemoryIndex, task: views.Task, kind: str, keep: Callable[[IndexRow], bool]
) -> list[str]:
    stems = (PurePath(path).stem for path in task.files)
    about = " ".join([task.title, *task.tags, *stems])
    besides = " ".join([*task.criteria, *task.constraints, task.notes[:1000]])
    found: list[str] = []
    for text, needed in ((about, 1), (besides, 2)):
        keywords = KeywordSearch(
            index, _VAGUE.sub(" ", text), kind=kind, match_prefixes=needed == 1
        )
        close = (
            one.entry.ref
            for one in keywords.find_matches(keep, task.project, drop_weak_facts=False)
            if one.matched_count >= needed
        )
        found += islice(close, _RELEVANT_AT_MOST)
    return list(dict.fromkeys(found))[:_RELEVANT_AT_MOST]


def _facts(desk: TaskStore, task: views.Task) -> list[str]:
    """The project's pinned facts, what its dependencies taught, then those that share its words."""
    every = FactStore(desk)
    shelves = [
        every.folder_for(scopes.project_scope(task.project)),
        every.folder_for(scopes.GLOBAL),
    ]
    sources, now = set(map(fact_source_key, shelves)), to_milliseconds(desk.now)

    def ask(index: MemoryIndex) -> list[Fact]:
        facts = FactIndex(index)
        facts.refresh(shelves)
        triggered = index.find_triggered_rows(
            split_terms(
                "\n".join([task.title, *task.tags, *task.files, *task.criteria, task.notes[:1000]])
            )
        )
        related = [entry.ref for row in triggered if (entry := index.load_row(row))]
        related += _sharing_words(
            index, task, "fact", lambda one: one.source in sources and one.is_valid_at(now)
        )
        return facts.find_relevant_facts(shelves, [task.id, *task.depends_on], related)

    found = (
        query_memory_index(desk.environment.cache_dir, ask)
        if any(one.path.exists() for one in shelves)
        else []
    )
    return [
        format_fact_for_model(one, _ITEM_AT_MOST, describe_staleness(desk, one.cites))
        for one in found
        if one.is_in_effect(desk.now)
    ]
