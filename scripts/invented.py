"""An invented user with some of everything that Backstory stores."""

import json
import os
import shutil
import subprocess
import sys
import time
from datetime import timedelta
from pathlib import Path

from backstory import Backstory
from backstory.api.demo import DemoClock, FakeClaudeCode, FakeCodex

CLAUDE = "claude-code:6e3af3aa-0000-4000-8000-000000000001"
CODEX = "codex:01a2ab9d-0000-7000-8000-000000000002"
FORGOTTEN = "codex:0f0f0f0f-0000-7000-8000-000000000003"
ERROR = "ModuleNotFoundError: No module named 'yaml'"
LESSON = "lesson:a521e159"  # That `ruff` is not on the PATH.
_PROBLEM = "Some customers are charged twice when the payment webhook times out."


def move_into(home: Path, zone: str = "UTC") -> None:
    """From now on, this process and its children know nothing of the real user."""
    kept = {name: os.environ[name] for name in ("SYSTEMROOT",) if name in os.environ}
    kept["PATH"] = os.pathsep.join([str(Path(shutil.which("git") or "").parent), os.defpath])
    os.environ.clear()
    os.environ.update(kept, HOME=str(home), USERPROFILE=str(home), TZ=zone)
    if sys.platform != "win32":
        time.tzset()


def git(folder: Path, *arguments: str) -> None:
    identity = ["-c", "user.name=Dev", "-c", "user.email=dev@example.com"]
    subprocess.run(["git", "-C", folder, *identity, *arguments], check=True, capture_output=True)


def fill(home: Path, clock: DemoClock) -> Path:
    """Returns the folder of the project, `shop`."""
    shop = home / "shop"
    shop.mkdir(parents=True)
    (shop / "webhook.py").write_text("charge(amount, key=event.id)\n")
    git(shop, "init")
    git(shop, "remote", "add", "origin", "https://example.com/dev/shop.git")
    git(shop, "add", ".")
    git(shop, "commit", "-m", "Add the webhook")

    def caller(session: str, principal: str | None = None) -> Backstory:
        return Backstory.open(home, cwd=shop, session=session, clock=clock, principal=principal)

    memory = caller(CLAUDE)
    memory.config.set("work.stalled_days", 5)
    _work(memory, FakeClaudeCode(home, shop, CLAUDE.partition(":")[2], clock))
    _talk(home, shop, clock)
    memory.index(vectors=False)
    memory.forget(FORGOTTEN)
    for session in (CLAUDE, CODEX):
        caller(session).digest.save(force=True)
    _facts(memory, caller(CODEX), caller("guest", "sam"))
    caller(CODEX).tasks.start("Export invoices")
    memory.projects.create("ledger", description="Invoices and payouts")
    caller("elsewhere").projects.use("ledger")
    _prompt(shop)
    memory.index(vectors=False)
    return shop


def _work(memory: Backstory, agent: FakeClaudeCode) -> None:
    tasks, captures = memory.tasks, memory.captures
    tasks.add("Stop charging twice", priority="critical", files=["webhook.py"], tags=["billing"])
    tasks.add("Export invoices", depends_on=["Stop charging twice"], criteria=["Çelik is spelt so"])
    tasks.add("Email the customers", depends_on=["Export invoices"])
    tasks.add("Take payments by post")
    tasks.cancel("Take payments by post", "Nobody asks for it")
    tasks.add("Alert on retries")
    tasks.block("Alert on retries", "Waiting for a pager")
    memory.plans.plan("Ship refunds", ["Analyze", "Implement", "Verify"])
    memory.plans.complete_step("Ship refunds", "Analyze")

    agent.write_message("user", _PROBLEM)
    tasks.start("Stop charging twice")
    agent.write_command("pytest", f"E   {ERROR}\n1 failed", 1)
    agent.write_command("pip install pyyaml", "Successfully installed pyyaml", 0)
    agent.write_edit("webhook.py", "charge(amount)", "charge(amount, key=event.id)")
    agent.write_command("pytest", "3 passed", 0)
    agent.write_message(
        "assistant",
        "The gateway retries a webhook that times out, and each retry made a duplicate charge. "
        "The event id is now the idempotency key. TODO: refund the duplicate charges.",
    )
    tasks.done("Stop charging twice", decisions=["Money is stored as integer cents"])

    captures.add("note", "Ask Ops before changing the schema", tags=["storage"])
    captures.add("inbox", "Look at the slow checkout")
    captures.add("journal", "The schema is settled")
    old = captures.add("decision", "Use SQLite", body="One service writes to it")
    captures.supersede(old.id, "Use PostgreSQL", body="Two services write to it")


def _talk(home: Path, shop: Path, clock: DemoClock) -> None:
    codex = FakeCodex(home, shop, CODEX.partition(":")[2], clock)
    codex.write_message("user", "Why does the invoice export crash on Çelik and 山田?")
    codex.write_command("pytest", f"E   {ERROR}\n1 failed", 1)
    codex.write_edit("export.py", "open(path, 'w')", "open(path, 'w', encoding='utf-8')")
    codex.write_message("assistant", "The writer used the locale's encoding. It now writes UTF-8.")
    for days, page in ((3, "receipt"), (40, "catalogue")):  # For the digest's older layers.
        id = f"{days:08}-0000-7000-8000-000000000004"
        earlier = FakeCodex(home, shop, id, DemoClock(clock.now - timedelta(days=days)))
        # The later one points at the earlier one, which gives `backtest` an example.
        pointer = ". Do you remember the catalogue's prices without tax?" if days == 3 else ""
        earlier.write_message("user", f"The {page} page shows prices without tax{pointer}")
        earlier.write_command("ruff check .", "zsh: command not found: ruff", 127)
        earlier.write_command("uv run ruff check .", "All checks passed!", 0)
        earlier.write_edit(f"{page}.html", "{{ net }}", "{{ gross }}")
        earlier.write_message("assistant", f"The {page} page now shows the gross price.")
    write_forgotten(home, shop, clock)


def write_forgotten(home: Path, shop: Path, clock: DemoClock) -> None:
    agent = FakeCodex(home, shop, FORGOTTEN.partition(":")[2], clock)
    agent.write_message("user", "Plan the surprise party")
    agent.write_message("assistant", "Book the boathouse.")


def _facts(memory: Backstory, other: Backstory, guest: Backstory) -> None:
    facts = memory.facts
    facts.remember("I prefer metric units", slug="units", pinned=True)
    facts.remember("Staging listens on port 6543", slug="staging_port", scope="project")
    facts.edit("staging_port", description="Staging listens on port 7654")
    facts.remember("I live in Lyon", slug="lives_lyon")
    facts.supersede("lives_lyon", "I live in Zürich")
    facts.remember("Releases are cut on Tuesdays", scope="global", triggers=["cut a release"])
    facts.remember("The office has a blue door", slug="door")
    facts.purge("door")
    facts.remember("Deploys need the VPN", slug="vpn", scope="project")
    facts.remember("Deploys do not need the VPN", slug="no_vpn", scope="project")
    other.facts.observe("Reviews are wanted before lunch", slug="review_time")
    guest.facts.remember("I am in Lisbon's time zone", slug="time_zone")
    memory.consolidate()


def _prompt(shop: Path) -> None:
    """One prompt that gets a lead, and one that gets none. The hook's deadline is left out."""
    hook = [
        sys.executable,
        "-c",
        "from backstory.hooks.events import handle_hook_event; handle_hook_event(['claude'])",
    ]
    for prompt in ("Customers get charged twice when the payment webhook times out", "Add a logo"):
        event = {"hook_event_name": "UserPromptSubmit", "session_id": "later", "cwd": str(shop)}
        given = json.dumps(event | {"prompt": prompt}).encode()
        subprocess.run(hook, input=given, check=True, capture_output=True)
