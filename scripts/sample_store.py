"""Write this release's sample store, which every later release must open whole.

.venv/bin/python scripts/sample_store.py /home/dev

The folder must not exist. It is the invented user's home, is removed afterwards, and its path
stays in the store, so give one that says nothing about you or your machine.
"""

import json
import shutil
import sys
import tarfile
from datetime import UTC, datetime
from importlib.metadata import version
from pathlib import Path
from typing import Any

from backstory import Backstory
from backstory.api.demo import DemoClock
from backstory.cli.shared import to_jsonable

from invented import CODEX, fill, move_into

RELEASES = Path(__file__).resolve().parent.parent / "tests/releases"
_SCOPES = ("owner", "global", "project")
_BEGAN = datetime(2025, 3, 10, 9, tzinfo=UTC)
_READ_AT = datetime(2025, 3, 10, 10, tzinfo=UTC)


def opened(home: Path, session: str = CODEX, **more: Any) -> Backstory:
    return Backstory.open(home, session=session, clock=lambda: _READ_AT, **more)


def contents(home: Path) -> Any:
    """All that is stored, as the library reads it. Nothing here is ranked or rendered."""
    memory = opened(home, project="shop")
    tasks = memory.tasks.board().tasks
    details = [memory.tasks.get(one.id) for one in tasks]
    everything = {
        "sessions": memory.sessions(),
        "messages": [memory.show(one.ref).messages for one in memory.sessions()],
        "tombstones": memory.tombstones(),
        "digest": memory.digest.read(since="2025-01-01").entries,
        "projects": memory.projects.list(),
        "selected": opened(home, "elsewhere").projects.current().project,
        "tasks": tasks,
        "log": [one.history for one in details],
        "captures": memory.captures.list(),
        "archived captures": memory.captures.list(archived=True),
        "journal": memory.captures.list(type="journal"),
        "facts": [memory.facts.list(scope=one, status="all") for one in _SCOPES],
        "a guest's facts": opened(home, "guest", principal="sam").facts.list(),
        "commits": [memory.facts.log(scope=one) for one in _SCOPES],
        "doubts": [(one.id, one.a.ref, one.b.ref) for one in memory.facts.review()],
        "injections": memory.why().injections,
        "settings": {one.key: one.value for one in memory.config.all() if one.source == "user"},
    }
    text = json.dumps(to_jsonable(everything))
    # The same wherever the store is, and whatever separates the parts of a path.
    data = json.dumps(str(memory.environment.data_dir))[1:-1]
    return json.loads(text.replace(data, "DATA").replace("\\\\", "/"))


def _anonymous(member: tarfile.TarInfo) -> tarfile.TarInfo | None:
    member.uid, member.gid, member.uname, member.gname = 0, 0, "", ""
    # git's own sample hooks, and its reflog, which names the machine.
    return None if member.name.endswith((".sample", ".git/logs")) else member


def main(home: Path) -> None:
    archive = RELEASES / f"{version('backstory')}.tar.gz"
    if archive.exists():
        sys.exit(f"{archive} exists. The store of a release is never written again.")
    home.mkdir()
    move_into(home)
    try:
        fill(home, DemoClock(_BEGAN))
        with tarfile.open(archive, "w:gz") as packed:
            for name in (".config/backstory", ".local/share/backstory"):
                packed.add(home / name, name, filter=_anonymous)
        text = json.dumps(contents(home), indent=1, ensure_ascii=False) + "\n"
        (RELEASES / f"{version('backstory')}.json").write_text(text, "utf-8", newline="\n")
    finally:
        shutil.rmtree(home)


if __name__ == "__main__":
    if len(sys.argv) != 2:
        sys.exit(__doc__)
    main(Path(sys.argv[1]).absolute())
