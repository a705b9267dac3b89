"""Make docs/images/board.png from an invented project. It needs Chromium on PATH.

.venv/bin/python scripts/screenshot.py
"""

import json
import os
import shutil
import subprocess
import sys
from datetime import UTC, datetime, timedelta
from pathlib import Path
from tempfile import TemporaryDirectory

from playwright.sync_api import sync_playwright

from backstory import Backstory
from backstory.api.demo import DemoClock, FakeClaudeCode, FakeCodex

TARGET = Path(__file__).resolve().parent.parent / "docs/images/board.png"
# Title, priority, tag, and the first words of those that it depends on.
TASKS = [
    ("Store money as integer cents", "high", "billing", []),
    ("Write down the refund policy", "medium", "docs", []),
    ("Stop charging twice when a webhook times out", "critical", "billing", ["Store money"]),
    ("Refund the duplicate charges", "high", "billing", ["Stop charging", "Write down"]),
    ("Export invoices as UTF-8", "medium", "export", ["Store money"]),
    ("Email the customers who were refunded", "medium", "support", ["Refund the"]),
    ("Reconcile payouts every night", "medium", "billing", ["Refund the", "Export invoices"]),
    ("Alert when webhooks are retried", "high", "ops", ["Stop charging"]),
    ("Rotate the gateway's signing key", "high", "ops", []),
    ("Show tax on each line of an invoice", "medium", "export", ["Store money"]),
    ("Drop the old orders table", "low", "ops", []),
    ("Send finance a monthly report", "low", "export", ["Reconcile payouts"]),
    ("Accept payments in francs", "medium", "billing", ["Store money"]),
]


def invent(home: Path, shop: Path) -> None:
    clock = DemoClock(datetime.now(UTC) - timedelta(minutes=10))
    codex, claude = (
        FakeCodex(home, shop, "7c41e2b9", clock),
        FakeClaudeCode(home, shop, "d05a93f1", clock),
    )
    own, of_codex, of_claude = (
        Backstory.open(home, cwd=shop, session=one, clock=clock).tasks
        for one in (None, codex.ref, claude.ref)
    )
    for title, priority, tag, needs in TASKS:
        own.add(title, priority=priority, tags=[tag], depends_on=needs)
    own.done("Write down", verified=True)
    for title, name in (("Store money", "money"), ("Stop charging", "webhook")):
        claude.write_message("user", "Take the next task.")
        of_claude.start(title)
        claude.write_edit(f"{name}.py", "charge(order)", "charge(order, key=event.id)")
        claude.write_command(f"pytest tests/test_{name}.py", "4 passed in 0.2s", 0)
        of_claude.done(verified=True)
        claude.write_message("assistant", "It is in, and the tests pass.")
    of_claude.start("Refund the")
    codex.write_message("user", "Take the export.")
    of_codex.start("Export invoices")
    own.block("Rotate the", "The provider has not issued the new key")
    own.block("Accept payments", "Finance must choose a source of exchange rates")


def main() -> None:
    with TemporaryDirectory() as folder, sync_playwright() as playwright:
        (shop := Path(folder, "shop")).mkdir()
        invent(Path(folder), shop)
        command = [sys.executable, "-m", "backstory", "ui", "--no-open", "--json"]
        variables = {"HOME": folder, "PATH": os.defpath}
        with subprocess.Popen(command, cwd=shop, env=variables, stdout=subprocess.PIPE) as server:
            try:
                url = json.loads(server.stdout.readline())["url"]
                browser = playwright.chromium.launch(executable_path=shutil.which("chromium"))
                size = {"width": 1280, "height": 640}
                page = browser.new_page(viewport=size, device_scale_factor=1.25)
                page.goto(url.replace("/?", "/board?"))
                page.screenshot(path=TARGET)
            finally:
                server.terminate()


if __name__ == "__main__":
    main()
