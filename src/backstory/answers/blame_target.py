"""Tell whether `blame` was given a file, some of its lines or a commit, and answer for that."""

import re
from dataclasses import replace
from os.path import lexists, realpath
from pathlib import Path

from backstory.answers.blame import Blame, FileMatcher, blame_file
from backstory.answers.blame_commit import SHORT_ID_CHARS, blame_commit
from backstory.answers.blame_lines import blame_lines
from backstory.answers.git_origins import find_commit
from backstory.core.errors import BadInput
from backstory.core.files import decode_lossy
from backstory.core.text import pluralize
from backstory.history.reader import History
from backstory.projects.checkout import inspect_checkout
from backstory.projects.request_context import RequestContext
from backstory.search.history_index import HistoryIndex

_MAX_LINES = 5_000
# As editors, compilers, grep and GitHub write them: `:12`, `:12:5`, `:12:`, `:12-20`, `#L12-L20`.
_LINE_NUMBERS = re.compile(r"(.+?)(?::L?|#L)([0-9]{1,9})(?:[-,]L?([0-9]{1,9})|:[0-9]+)?:?")
_COMMIT_ID = re.compile(rf"[0-9a-fA-F]{{{SHORT_ID_CHARS},64}}")


def blame_target(
    ctx: RequestContext, index: HistoryIndex, history: History, target: str, limit: int
) -> Blame:
    """Describe what is behind a file, its lines or a commit. A file of that very name wins."""
    target = target.strip()
    path, numbers = split_line_numbers(ctx, target)
    file = _locate(ctx, path)

    def blame_whole(name: str) -> Blame:
        return blame_file(index, history, FileMatcher(ctx, history, name), limit)

    if numbers and file.is_file():
        try:
            lines = decode_lossy(file.read_bytes()).removesuffix("\n").split("\n")
        except OSError as error:
            raise BadInput(f"Cannot read {path}: {error.strerror}.") from None
        if not (numbers := range(max(1, numbers.start), min(numbers.stop, len(lines) + 1))):
            note = f"{path} has {pluralize(len(lines), 'line')}, so this is for the whole file."
            return replace(blame_whole(path), note=note)
        if len(numbers) > _MAX_LINES:
            raise BadInput(f"Give at most {_MAX_LINES:,} lines, or the file without any.")
        file = Path(realpath(file))
        return blame_lines(
            ctx, index, history, file=file, lines=lines, numbers=numbers, limit=limit
        )
    whole = blame_whole(target)
    if lexists(_locate(ctx, target)) or any(session.edits for session in whole.sessions):
        return whole
    if numbers:
        whole = blame_whole(path)
        note = f"{path} is not a file here, so this is for all its lines."
        return replace(whole, note=note) if whole.sessions else whole
    root = inspect_checkout(str(ctx.cwd), ctx.environment.home).root
    commit = find_commit(root, target) if root and target.isprintable() else None
    if not (commit or _COMMIT_ID.fullmatch(target)):
        return whole
    id = commit.id if commit else target.lower()
    found = blame_commit(ctx, index, history, root=root, id=id, commit=commit, limit=limit)
    note = f"No session made a commit {target}, or changed a file of that name."
    return found or replace(whole, note=note)


def split_line_numbers(ctx: RequestContext, target: str) -> tuple[str, range | None]:
    """Split any line numbers off a path, unless a file has them in its name."""
    match = _LINE_NUMBERS.fullmatch(target.strip())
    if not match or lexists(_locate(ctx, target.strip())):
        return target, None
    first, last = sorted((int(match[2]), int(match[3] or match[2])))
    return match[1], range(first, last + 1)


def _locate(ctx: RequestContext, path: str) -> Path:
    """Return where a path that was typed leads."""
    return ctx.cwd / ctx.environment.expand_user(path)
