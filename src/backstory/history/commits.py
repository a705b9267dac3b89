"""The commits and pull requests that a command made."""

import re
from itertools import chain, repeat
from typing import NamedTuple

from backstory.agents.entries import Message
from backstory.history.checks import has_finished, infer_exit_code
from backstory.history.shell import parse_shell_steps

_COMMITS = re.compile(
    r"git(?: -[Cc] \S+| --[\w-]+(?:=\S+)?)* (?:commit|revert|cherry-pick)\b(?!-)(?!.* --dry-run)"
)
_REPORTED = re.compile(r"(?m)^\[[^\]\n]+ ([0-9a-f]{7,40})\] (.+)")
_MESSAGE = re.compile(
    r"""\bcommit\b[^\n;&|]*?(?:<<-?\s*["']?\w+["']?[^\n]*\n\s*(?P<line>.+)"""
    r"""| (?:-\w*m|--message)[ =]?(?P<quote>["'])(?!\$\()(?P<text>(?:\\.|(?!(?P=quote)).)+))"""
)
_REFUSED = re.compile(
    r"(?m)nothing (?:added )?to commit|no changes added to commit|^fatal: |^- hook id: |^husky "
    r"|pre-commit|gpg failed"
)


class SessionCommit(NamedTuple):
    id: str
    """Empty if the output did not give it."""
    subject: str
    amends: bool


def find_commits(entry: Message) -> list[SessionCommit]:
    may_commit = entry.role == "command" and re.search(r"commit|revert|cherry-pick", entry.text)
    if not (may_commit and has_finished(entry)):
        return []
    ran = parse_shell_steps(entry.text)
    if not (made := [at for at, one in enumerate(ran) if _COMMITS.match(one.program)]):
        return []
    amends = [" --amend" in ran[at].program for at in made]
    if reported := _REPORTED.findall(entry.output):
        flags = chain(amends, repeat(False))
        return [SessionCommit(id[:8], subject.strip(), next(flags)) for id, subject in reported]
    found = []
    for at, amend, message in zip(made, amends, _MESSAGE.finditer(entry.text), strict=False):
        subject = (message["line"] or message["text"].replace('\\"', '"')).strip()
        listed = re.search(rf"(?m)^([0-9a-f]{{7,40}}) .*{re.escape(subject)}", entry.output)
        is_quiet = re.search(r" (?:-\w*q\w*|--quiet)\b", ran[at].program)
        went_on = not entry.failed or "failed to push" in entry.output
        is_likely = is_quiet and went_on and not _REFUSED.search(entry.output)
        if listed or is_likely or infer_exit_code(entry, ran, at) == 0:
            found.append(SessionCommit(listed[1][:8] if listed else "", subject, amend))
    return found


def find_pull_requests(entry: Message) -> list[str]:
    """Their numbers."""
    if entry.role != "command" or entry.failed or not re.search(r"\b[pm]r create", entry.text):
        return []
    return re.findall(r"(?m)^https?://\S+/(?:pull|merge_requests)/(\d+)\s*$", entry.output)
