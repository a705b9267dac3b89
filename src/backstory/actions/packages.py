"""The sources of a work package: our own, those of installed plug-ins, and a program's."""

import re
from collections.abc import Callable, Iterable, Iterator, Mapping
from functools import cache, partial
from itertools import islice
from pathlib import Path, PurePath
from typing import TYPE_CHECKING

from backstory.actions import knowledge
from backstory.actions.desk import Desk
from backstory.actions.facts.shelves import Shelves
from backstory.actions.staleness import change_since
from backstory.base.access import is_there
from backstory.base.errors import BadInput
from backstory.base.text import one_line
from backstory.base.times import to_milliseconds
from backstory.context import package, rules
from backstory.context.attempt import Attempt, attempt_text
from backstory.context.fact_lines import fact_line
from backstory.context.package import Gather, Package, Source
from backstory.facts import scopes
from backstory.facts.fact import Fact
from backstory.projects import trust
from backstory.search.fact_index import FactIndex, source_of
from backstory.search.keywords import Keywords
from backstory.search.knowledge import Entry, Knowledge, consult
from backstory.search.terms import terms
from backstory.work import ids, views
from backstory.work.vocabulary import DONE

if TYPE_CHECKING:
    from importlib.metadata import EntryPoint

ENTRY_POINTS = "backstory.package_sources"
_RELEVANT_AT_MOST = 5
_ITEM_AT_MOST = 500
# Titles are full of these, whatever they are about.
_VAGUE = re.compile(r'(?i)\b(?:build|implement|init|index|set|support|test|write)s?\b|["“”]')


def package_for(
    desk: Desk, task: views.Task, extra: Mapping[str, Gather | None], closing: Gather | None
) -> Package:
    """A source in `extra` replaces ours of that name, and None turns it off."""
    tried = cache(partial(_attempts, desk, task))
    known, show = (
        cache(lambda: _related(desk, task, tried())),
        package.show_command(task),
    )

    def from_history(heading: str) -> Source:
        return Source(heading, lambda _: known().get(heading, ()), show, weight=1)

    sources = {
        source.name: source
        for source in (
            Source("About this project", partial(_identity, desk), trust.IDENTITY, False),
            *(
                Source(f"Rules in {one}", partial(_rules, desk, one), one, False)
                for one in rules.FILES
            ),
            Source("Earlier attempts", lambda _: map(attempt_text, tried()), show, weight=6),
            Source("What it depends on", partial(_dependencies, desk), "backstory show task:ID"),
            Source("Decisions and notes", partial(_relevant, desk), "backstory cap list"),
            Source("Facts and learnings", partial(_facts, desk), "backstory fact list"),
            *map(from_history, ("How tests are run here", "Known fixes", "History of its files")),
            *(Source(point.name, partial(_from_plug_in, point)) for point in _plug_ins()),
        )
    }
    for name, gather in extra.items():
        if gather:
            sources[name] = Source(name, gather)
        else:
            sources.pop(name, None)
    return package.build(
        task,
        list(sources.values()),
        closing or package.commands_to_finish,
        is_guess=desk.choice == (task.project, "folder"),
    )


def _attempts(desk: Desk, task: views.Task) -> list[Attempt]:
    from backstory.actions.attempts import attempts

    return attempts(desk, desk.board(task.project), task.id, but_the_current=True)


def _related(desk: Desk, task: views.Task, tried: list[Attempt]) -> dict[str, list[str]]:
    if not is_there(desk.environment.history_file):
        return {}
    from backstory.actions.related import related

    return related(desk, task, tried)


@cache
def _plug_ins() -> list["EntryPoint"]:
    from importlib.metadata import entry_points  # Slow to import, and only `next` needs it.

    return list(entry_points(group=ENTRY_POINTS))


def _from_plug_in(point: "EntryPoint", task: views.Task) -> Iterable[str]:
    gather: Gather = point.load()
    return gather(task)


def _identity(desk: Desk, task: views.Task) -> list[str]:
    directory = desk.directory
    folder = directory.repository_folder(task.project)
    path = (folder or directory.private_folder(task.project)) / trust.IDENTITY
    if not path.exists():
        return []
    if folder and not directory.trust.vouches_for(path, folder):
        raise BadInput(f"{trust.IDENTITY} has changed. Read it, then run `backstory trust`")
    return rules.paragraphs(path)


def _rules(desk: Desk, name: str, task: views.Task) -> Iterable[str]:
    place = desk.directory.checkout(task.project)
    return rules.rules_in(Path(place.root or place.cwd), name) if place else ()


def _dependencies(desk: Desk, task: views.Task) -> Iterator[str]:
    graph = desk.graph(desk.board(task.project))
    for id in task.depends_on:
        if not (dependency := graph.lookup(id)):
            yield f"- {id} is on no board."
            continue
        board = desk.board(dependency.project)
        view = desk.view(board, dependency.id)
        standing = view.status.replace("_", " ")
        if view.state == DONE:
            standing += f", {views.EVIDENCE[view.evidence]}"
        decisions = [
            views.capture_view(one, board.project) for one in board.decisions_of(dependency)
        ]
        lines = [
            f"Decided{_dated(one)}{change and f' ({change})'}: {_joined(one.title, one.body)}"
            for one in decisions
            for change in [change_since(desk, one.cites)]
        ]
        lines += [f"Outcome: {text}" for text in view.outcome[-1:]]
        lines += [f"Changed: {', '.join(view.changed_files)}"] if view.changed_files else []
        details = (f"\n  {one_line(line, _ITEM_AT_MOST)}" for line in lines)
        yield f"- {ids.label(dependency)}: {standing}{''.join(details)}"


def _dated(capture: views.Capture) -> str:
    return f" on {capture.created:%Y-%m-%d}" if capture.created else ""


def _joined(title: str, body: str) -> str:
    is_opening = body.startswith(title.removesuffix("…"))
    return body if is_opening else f"{title}. {body}" if body else title


def _relevant(desk: Desk, task: views.Task) -> Iterator[str]:
    """The task's own decisions, then those that share its words. Its dependencies' are above."""
    board = desk.board(task.project)
    candidates = {
        f"capture:{id}": one
        for id, one in board.captures.items()
        if one.is_active and one.type != "inbox" and one.task not in task.depends_on
    }
    own = [ref for ref, one in candidates.items() if one.task == task.id]

    def keep(entry: Entry) -> bool:
        return entry.project == task.project and entry.ref in candidates

    def ask(index: Knowledge) -> list[str]:
        knowledge.refresh(desk, index, task.project)
        return _sharing_words(index, task, "capture", keep)

    related = consult(desk.environment.cache, ask) if len(candidates) > len(own) else []
    for ref in dict.fromkeys([*own, *related]):
        one = views.capture_view(candidates[ref], task.project)
        by = f" by {one.author}" if one.author else ""
        text = one_line(_joined(one.title, one.body), _ITEM_AT_MOST)
        about = filter(None, [change_since(desk, one.cites), f"capture:{ids.short(one.id)}"])
        yield f"- {one.type.capitalize()}{by}{_dated(one)}: {text} ({', '.join(about)})"


def _sharing_words(
    index: Knowledge, task: views.Task, kind: str, keep: Callable[[Entry], bool]
) -> list[str]:
    stems = (PurePath(path).stem for path in task.files)
    about = " ".join([task.title, *task.tags, *stems])
    besides = " ".join([*task.criteria, *task.constraints, task.notes[:1000]])
    found: list[str] = []
    for text, needed in ((about, 1), (besides, 2)):
        keywords = Keywords(index, _VAGUE.sub(" ", text), kind=kind, loosely=needed == 1)
        close = (
            one.entry.ref
            for one in keywords.matches(keep, task.project, floor=False)
            if one.matched >= needed
        )
        found += islice(close, _RELEVANT_AT_MOST)
    return list(dict.fromkeys(found))[:_RELEVANT_AT_MOST]


def _facts(desk: Desk, task: views.Task) -> list[str]:
    """The project's pinned facts, what its dependencies taught, then those that share its words."""
    every = Shelves(desk)
    shelves = [every.of(scopes.of_project(task.project)), every.of(scopes.GLOBAL)]
    sources, now = set(map(source_of, shelves)), to_milliseconds(desk.now)

    def ask(index: Knowledge) -> list[Fact]:
        facts = FactIndex(index)
        facts.refresh(shelves)
        triggered = index.triggered_by(
            terms(
                "\n".join([task.title, *task.tags, *task.files, *task.criteria, task.notes[:1000]])
            )
        )
        related = [entry.ref for row in triggered if (entry := index.entry(row))]
        related += _sharing_words(
            index, task, "fact", lambda one: one.source in sources and one.holds_at(now)
        )
        return facts.bearing_on(shelves, [task.id, *task.depends_on], related)

    found = (
        consult(desk.environment.cache, ask) if any(one.folder.exists() for one in shelves) else []
    )
    return [
        fact_line(one, _ITEM_AT_MOST, change_since(desk, one.cites))
        for one in found
        if one.holds(desk.now)
    ]
