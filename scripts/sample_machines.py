"""Write two machines that sync, their remote and a backup, as the installed release stores them.

    python scripts/sample_machines.py /home/dev tests/releases/format-N/machines.tar.gz

The desk is behind: the laptop has purged, deleted and pushed since they last met.
"""

import subprocess
import sys
import tarfile
from datetime import UTC, datetime, timedelta
from itertools import count
from pathlib import Path

from backstory import Backstory

START = datetime(2025, 3, 1, 9, tzinfo=UTC)
MINUTES = count()


def git(folder: Path, *arguments: str) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    identity = ["-c", "user.name=Dev", "-c", "user.email=dev@example.com"]
    subprocess.run(["git", "-C", folder, *identity, *arguments], check=True, capture_output=True)


def open_in(home: Path, project: str) -> Backstory:
    """Open Backstory in a project's repository, which is made if need be."""
    folder = home / project
    if not folder.exists():
        git(folder, "init", "--template=")
        git(folder, "remote", "add", "origin", f"https://example.com/dev/{project}.git")
        git(folder, "commit", "--allow-empty", "-m", "Start")
    return Backstory.open(
        home, cwd=folder, session="me", clock=lambda: START + timedelta(minutes=next(MINUTES))
    )


def delete_by_hand(home: Path, title: str) -> None:
    board = home / ".local/share/backstory/memory/projects/shop/shop.org"
    before, _, rest = board.read_text().partition(f"** TODO {title}\n")
    board.write_text(before + rest[rest.index("\n*") + 1 :])


def fill(root: Path) -> None:
    remote = root / "remote"
    git(remote, "init", "--bare", "--template=")
    desk, laptop = open_in(root / "desk", "shop"), open_in(root / "laptop", "shop")
    for title in ("Export invoices", "Fix the login", "Dropped on the laptop", "Cut on the desk"):
        desk.tasks.add(title)
    desk.captures.add("decision", "Use PostgreSQL")
    desk.captures.add("journal", "Counted the stock")
    desk.facts.remember("Deploys need the VPN", slug="vpn", scope="project")
    desk.facts.remember("I am seeing Dr Quillfeather", slug="doctor")
    desk.facts.remember("I am seeing Dr Quillfeather on Fridays", slug="doctor")
    desk.facts.remember("The safe is behind the walrus", slug="safe")
    desk.facts.remember("Tea is at four", slug="tea")
    desk.facts.remember("Tea is at five", slug="tea")
    by_hand = root / "desk/.local/share/backstory/memory/global/facts/paper.md"
    by_hand.parent.mkdir(parents=True)
    by_hand.write_text("Invoices are printed on A4.\n")
    for machine in (desk, laptop, desk):
        machine.sync(remote, approve=lambda _: True)
    desk.exports.backup(root / "desk.zip")

    for slug in ("doctor", "safe"):
        laptop.facts.purge(slug)
    delete_by_hand(root / "laptop", "Dropped on the laptop")
    laptop.tasks.edit("Fix the login", priority="high")
    laptop.sync(approve=lambda _: True)

    desk.facts.remember("The safe is in the cellar", slug="safe")
    delete_by_hand(root / "desk", "Cut on the desk")
    desk.tasks.start("Export invoices")
    desk.facts.observe("Reviews are wanted before lunch")
    garden = open_in(root / "desk", "garden")
    garden.tasks.add("Sow the beans")
    garden.facts.remember("Beans need a trellis", slug="beans", scope="project", pinned=True)
    garden.projects.create(in_repository=True)
    git(root / "desk/garden", "config", "--remove-section", "merge.backstory")  # It names Python.


def without_owner(member: tarfile.TarInfo) -> tarfile.TarInfo | None:
    member.uid = member.gid = 0
    member.uname = member.gname = ""
    return None if ".cache" in member.name else member


if __name__ == "__main__":
    root, target = map(Path, sys.argv[1:])
    fill(root)
    with tarfile.open(target, "w:gz") as packed:
        packed.add(root, ".", filter=without_owner)
