"""Find in messages the signs of which repository their session was working in.

Only what was done in the session's own folder counts, and only with its own `origin`. A session
that looks at, clones or reviews another repository shows nothing of its own by that.
"""

import re
from collections.abc import Iterator, Sequence
from itertools import islice

from backstory.agents.message import Message
from backstory.core.patterns import lazy_regex
from backstory.projects.checkout import is_local_remote, normalize_remote, use_forward_slashes

# The kinds of sign. Of a commit or a file, only the first sign in a session counts.
ORIGIN = "origin"
PULL_REQUEST = "pull request"
"""The repository in which a pull request was opened. For a fork, that is not the origin."""
NEW_LOCATION = "new location"
"""Where the server says that the origin has moved to."""
BRANCH = "branch"
MADE_COMMIT = "made commit"
SEEN_COMMIT = "seen commit"
MADE_FILE = "made file"
SEEN_FILE = "seen file"

HASH_LENGTH = 7
_MAX_COMMAND_CHARS = 20_000
_MAX_COMMITS_PER_OUTPUT = 20

_ABSOLUTE_PATH = lazy_regex(r"[/~]|[A-Za-z]:")
_TELLING_CALL = lazy_regex(
    r"g(?:h pr create|it (?:-|push|pull|fetch|remote|co[nm]|log|show|rev-p))"
)
_GIT_CALL = lazy_regex(
    r"(?:^|[\s;&|(])(git|gh)((?: +(?:-[Cc] +\S+|--[\w-]+(?:=\S+)?))*) +([\w-]+)([^\n;&|]*)"
)
_CHANGE_OF_FOLDER = lazy_regex(r"""(?:(?:^|[\s;&|(])(?:cd|pushd)|git -C) +("[^"]*"|[^\s;&|)]+)""")
_ELSEWHERE = lazy_regex(
    r"(?:^|[;&|(\n]) *(?:ssh|docker|kubectl|podman|Set-Location) |GIT_DIR=|GH_REPO=|--git-dir"
    r"|(?:git|gh repo) (?:clone|submodule) "
)
_QUOTED = lazy_regex(r""""[^"]*"|'[^']*'""")
_OTHER_REVISION = lazy_regex(r"--all|--remotes|FETCH_HEAD|upstream|(?<!\S)(?!origin/)[\w-]+/\S")
_TRANSFER = lazy_regex(r"(?m)^(?:To|From) (\S+)\r?$")
_LISTED_ORIGIN = lazy_regex(r"(?m)^origin\s+(\S+) \(fetch\)")
_BARE_URL = lazy_regex(r"(?m)^((?:\w+://|git@)\S+)\r?$")
_PULL_REQUEST = lazy_regex(r"(?m)^(https://\S+)/pull/\d+\r?$")
_PULL_REQUEST_HINT = lazy_regex(r"(?m)^remote: +(https://\S+?)/(?:pull/new/|-/merge_requests/new)")
_NEW_LOCATION = lazy_regex(r"repository moved[^\n]*\nremote: +(\S+)")
_NEW_COMMIT = lazy_regex(r"(?m)^\[[^\]\n]+ ([0-9a-f]{7,40})\] ")
_LOGGED_COMMIT = lazy_regex(r"(?m)^[*|\\/ ]{0,20}(?:commit )?([0-9a-f]{7,40})(?!\S)")
_USUAL_BRANCH = lazy_regex(
    r"(?i)(?:main|master|trunk|head|default|dev|devel|develop|development|next|staging|stable|prod"
    r"|production|test|testing|wip|tmp|temp|work|fix|fixes|feature|docs|gh-pages|release\b.*"
    r"|v?[\d.x]+)"
)
# The stems of the files that many repositories have.
_USUAL_FILE = lazy_regex(
    r"(?i)(?:test_)?(?:readme|index|main|app|application|mod|lib|utils?|helpers?|types?|config"
    r"|settings|constants|__init__|__main__|conftest|setup|package|tsconfig|pyproject|cargo|go"
    r"|makefile|dockerfile|changelog|license|contributing|claude|agents|skill|page|layout|routes?"
    r"|router|server|client|cli|api|db|auth|models?|views|urls|schema|styles?|globals|middleware)"
)


def find_signs(messages: Sequence[Message], folder: str) -> Iterator[tuple[str, str]]:
    """Yield the kind and the value of each sign in messages of a session that began in `folder`.

    A subfolder may hold another repository, so branches and git's output count only in `folder`.
    """
    folder = use_forward_slashes(folder)
    cwds = {cwd: use_forward_slashes(cwd) or folder for cwd in {item.cwd for item in messages}}
    branches = {message.branch for message in messages if cwds[message.cwd] == folder}
    yield from ((BRANCH, name) for name in branches if name and not _USUAL_BRANCH.fullmatch(name))
    paths = set()
    for message in messages:
        role, text = message.role, message.text
        if role == "command":
            command = text[:_MAX_COMMAND_CHARS]
            is_here = cwds[message.cwd] == folder
            if is_here and _TELLING_CALL.search(command) and _stays_in(command, folder):
                yield from _read_git_output(command, message.output)
        elif role in ("read", "edit") and text not in paths and not message.failed:
            paths.add(text)
            path = use_forward_slashes(text)
            path = path if _ABSOLUTE_PATH.match(path) else f"{cwds[message.cwd]}/{path}"
            relative = path.removeprefix(f"{folder}/")
            if relative != path and _is_distinctive_file(relative):
                is_whole = role == "edit" and message.output and not message.replaced
                yield MADE_FILE if is_whole else SEEN_FILE, relative


def _is_distinctive_file(path: str) -> bool:
    """Return whether a relative path is one that few repositories have."""
    folder, _, name = path.rpartition("/")
    if not folder or path.startswith(".") or "node_modules/" in path or "../" in path:
        return False
    return not _USUAL_FILE.fullmatch(name.partition(".")[0])


def _stays_in(command: str, folder: str) -> bool:
    """Return whether all of a command line runs in `folder`, on the repository that is there."""
    targets = (target.strip("\"'") for target in _CHANGE_OF_FOLDER.findall(command))
    is_here = all(use_forward_slashes(target) in (folder, ".") for target in targets)
    return is_here and not _ELSEWHERE.search(command)


def _read_git_output(command: str, output: str) -> Iterator[tuple[str, str]]:
    """Yield the signs in what a command line printed, going by its calls of `git` and `gh`."""
    calls: dict[str, list[str]] = {}
    for program, _, verb, arguments in _GIT_CALL.findall(command):
        calls.setdefault(f"{program} {verb}", []).append(arguments)
    urls: list[tuple[str, str]] = []
    transfers = [
        text for verb in ("push", "fetch", "pull") for text in calls.get(f"git {verb}", ())
    ]
    if transfers and all(map(_is_with_origin, transfers)) and "submodule" not in output:
        origins = _TRANSFER.findall(output) or _PULL_REQUEST_HINT.findall(output)
        urls += [(ORIGIN, url) for url in origins]
        urls += [(NEW_LOCATION, url) for url in _NEW_LOCATION.findall(output)]
    if "git remote" in calls:
        urls += [(ORIGIN, url) for url in _LISTED_ORIGIN.findall(output)]
    if "get-url origin" in command or "remote.origin.url" in command:
        bare = _BARE_URL.findall(output)
        urls += [(ORIGIN, url) for url in bare if len(bare) == 1]
    pull_requests = calls.get("gh pr", [])
    is_opening = pull_requests and all(text.split()[:1] == ["create"] for text in pull_requests)
    if is_opening and not re.search(r" (?:-R|--repo)\b", _QUOTED.sub("", command)):
        urls += [(PULL_REQUEST, url) for url in _PULL_REQUEST.findall(output)]
    for kind, url in urls:
        remote = normalize_remote(url)
        if ":" in url and "/" in remote and not is_local_remote(remote):
            yield kind, remote
    if "git commit" in calls:
        yield from ((MADE_COMMIT, hash[:HASH_LENGTH]) for hash in _NEW_COMMIT.findall(output))
    listings = [
        text for verb in ("log", "show", "rev-parse") for text in calls.get(f"git {verb}", ())
    ]
    if listings and not any(_OTHER_REVISION.search(text.partition(" -- ")[0]) for text in listings):
        for match in islice(_LOGGED_COMMIT.finditer(output), _MAX_COMMITS_PER_OUTPUT):
            yield SEEN_COMMIT, match[1][:HASH_LENGTH]


def _is_with_origin(arguments: str) -> bool:
    """Return whether a push, a fetch or a pull with these arguments goes to `origin` alone."""
    words = arguments.split()
    named = [word for word in words if not word.startswith("-") and ">" not in word]
    return named[:1] in ([], ["origin"]) and not {"--all", "--multiple"} & set(words)
