"""Which edits and words are about one file, across a project's worktrees and clones."""

import os
import re
from collections.abc import Iterator
from pathlib import Path

from backstory.actions.standpoint import RequestContext
from backstory.agents.entries import Message
from backstory.base.errors import BadInput
from backstory.history.paths import (
    ProjectRoots,
    compile_path_pattern,
    is_absolute,
    to_absolute_path,
)
from backstory.history.sessions import History, Session
from backstory.projects.checkout import inspect_checkout
from backstory.search import calls
from backstory.search.postings import HistoryFilter, HistoryIndex


class FileMatcher:
    def __init__(self, at: RequestContext, history: History, given: str) -> None:
        """Where the project has no history, all are looked in, for a path that ends like this."""
        if not given.strip():
            raise BadInput("Give the path of a file.")
        self._history, known = history, history.projects
        given = re.sub(r":\d+(?::\d+|-\d+)?$", "", given.strip())
        full = Path(os.path.normpath(at.cwd / at.environment.expand_user(given)))
        place, project = inspect_checkout(str(full.parent), at.environment.home), at.project
        is_named, is_relative = (
            at.project_choice.source == "explicit",
            not is_absolute(given.replace("\\", "/")),
        )
        if place.root and not is_named:
            project = at.resolver.match_checkout(place).name
        self._project = project
        self.places = known.checkout_ids_of(project) or ([] if is_named else None)
        ids = known.checkouts if self.places is None else self.places
        places = [known.checkouts[id][0] for id in ids]
        is_here = self.places and (not is_named or at.resolver.is_current(project))
        self._roots = ProjectRoots(
            [*(one.root or one.cwd for one in places), *[place.root or str(at.cwd)] * bool(is_here)]
        )
        resolved = Path(os.path.realpath(full.parent), full.name).as_posix()
        named = (
            (resolved, full.as_posix())
            if is_here or not is_relative
            else (to_absolute_path(given, ""),)
        )
        inside = next(filter(None, map(self._roots.relative_path, named)), None)
        self.path = inside or to_absolute_path(given if not is_relative else named[-1], "")
        self.is_loose = self.places is None or (
            not full.exists() and is_relative and "/" not in given
        )
        self.name = self.path.rpartition("/")[2]
        self._mention = compile_path_pattern(self.path)

    def edited_path(self, entry: Message, *, in_project: bool) -> str:
        """The path within the project, if this is an edit of the file or of one in the folder."""
        if entry.role != "edit" or entry.failed or self.name not in entry.text:
            return ""
        full = to_absolute_path(entry.text, entry.cwd)
        if (inside := self._roots.relative_path(full)) is None and in_project and not self.is_loose:
            # Its session is the project's, so it is in a checkout that we have not seen.
            inside = ProjectRoots([entry.cwd], with_siblings=True).relative_path(full)
        if not (in_project or (inside and is_absolute(full)) or full == self.path):
            return ""
        path = inside or full
        is_it = self.path in (path, full) or path.startswith(f"{self.path}/")
        return path if is_it or (self.is_loose and full.endswith(f"/{self.path}")) else ""

    def is_in_project(self, session: Session) -> bool:
        return self.places is None or session.project == self._project

    def is_mentioned_in(self, text: str) -> bool:
        return self.name in text and self._mention.search(text) is not None

    def candidate_sessions(
        self, index: HistoryIndex, *, by_mention: bool
    ) -> Iterator[tuple[int, Session]]:
        """Those that may have it, the latest first."""
        field, kinds = ("say", ("user", "answer")) if by_mention else ("cmd", ("edit",))
        # A session that began elsewhere may have edited it too, which its whole path shows.
        scope = HistoryFilter(checkout_ids=self.places if by_mention else None, kinds=kinds)
        query = calls.build_all_words_query(index, field, self.name)
        found = index.count_by_session(query, scope)
        history = self._history
        yield from history.load_sessions(
            row for row in history.list_session_rows() if row in found
        ).items()
