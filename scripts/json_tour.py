"""Run the commands with `--json` for an invented user, to see which keys they print."""

import io
import json
import shlex
import subprocess
import sys
from collections.abc import Iterator
from contextlib import chdir, redirect_stderr, redirect_stdout
from datetime import UTC, datetime, timedelta
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from backstory.api.demo import DemoClock
from backstory.cli.root import run
from backstory.cli.shared import OPTION_RULES

from invented import CLAUDE, CODEX, ERROR, LESSON, fill, git, move_into

_VERDICTS = {"verdicts": [{"pair": 1, "relation": "conflict", "current": "a", "confidence": 0.5}]}
_ANSWER = f"import sys; sys.stdin.buffer.read(); print({json.dumps(_VERDICTS)!r})"
_MODEL = shlex.join([sys.executable, "-c", _ANSWER])
# Each is its name in the snapshot, then what else is typed.
TOUR = [
    ("index", ""),
    ("search", "webhook"),
    ("show", CLAUDE),
    ("sessions", ""),
    ("sources", ""),
    ("digest", "--since 7d"),
    ("save", "--force"),
    ("brief", ""),
    ("why", ""),
    ("backtest", ""),
    ("blame", "webhook.py"),
    ("fix", shlex.quote(ERROR)),
    ("how", "test"),
    ("stats", ""),
    ("lessons", "--all"),
    ("lessons confirm", LESSON),
    ("lessons reword", f"{LESSON} 'Lint with `uv run ruff`'"),
    ("lessons export", "--dry-run"),
    ("lessons dismiss", LESSON),
    ("resume", CODEX),
    ("handoff", f"{CLAUDE} --to codex"),
    ("restore-edit", "webhook.py"),
    ("restore-edit --list", "webhook.py"),
    ("status", ""),
    ("status --costs", ""),
    ("board", "--all"),
    ("add", "Audit --priority critical --file webhook.py --step Read"),
    ("task add", "Publish --depends-on Audit"),
    ("task edit", "Publish --tag docs"),
    ("next", ""),
    ("task release", "Audit"),
    ("block", "Audit Later"),
    ("task unblock", "Audit"),
    ("task start", "Audit"),
    ("step complete", "Audit Read"),
    ("done", "Audit --verified --decision 'Audits are yearly' --learning 'Read the logs first'"),
    ("task block", "Publish Later"),
    ("task cancel", "Publish"),
    ("task reopen", "Publish"),
    ("task done", "Publish"),
    ("task show", "'Stop charging twice'"),
    ("ingest", "PLAN.md"),
    ("plan", "Move --step Pack --step Drive"),
    ("steps", "Move"),
    ("step add", "Move Unpack"),
    ("step start", "Move Pack"),
    ("step block", "Move Pack Later"),
    ("step cancel", "Move Drive"),
    ("step reopen", "Move Drive"),
    ("cap decision", "'Use tabs'"),
    ("cap supersede", "'Use tabs' 'Use spaces'"),
    ("cap archive", "'Use spaces'"),
    ("cap restore", "'Use spaces'"),
    ("cap list", ""),
    ("inbox", ""),
    ("inbox --suggest", ""),
    ("remember", "'Invoices are numbered by year' --slug numbers --tag billing"),
    ("observe", "'Lunch is at noon'"),
    ("profile", ""),
    ("fact list", ""),
    ("fact show", "numbers"),
    ("fact edit", "numbers --pin"),
    ("fact diff", "numbers"),
    ("fact restore", "numbers"),
    ("fact supersede", "numbers 'Invoices are numbered by month'"),
    ("fact timeline", ""),
    ("fact log", ""),
    ("fact commit", ""),
    ("consolidate", ""),
    ("review", "--list"),
    ("projects", "--tasks"),
    ("project list", ""),
    ("project create", "garden"),
    ("project join", "garden shop"),
    ("project alias", "garden yard"),
    ("project rename", "garden park"),
    ("project delete", "park"),
    ("project show", "shop"),
    ("project move", "shop Publish"),
    ("project split", "--name shop"),
    ("use", "ledger"),
    ("orient", "Finish the export for shop"),
    ("correct-project", "shop"),
    ("current-project", ""),
    ("export board", "../board"),
    ("export session", f"{CODEX} -o ../session.md"),
    ("export backup", "../backup.zip"),
    ("restore", "../backup.zip"),
    ("import", ""),
    ("import claude-code", "../notes/memory"),
    ("sync", "../remote --yes"),
    ("cap delete", "'Use spaces'"),
    ("task delete", "Move"),
    ("missing", ""),
    ("forget", f"{CODEX} --yes"),
    ("forget units", ""),
    ("forget --list", ""),
    ("config", ""),
    ("config show", ""),
    ("config set", "debug false"),
    ("config get", "debug"),
    ("config unset", "debug"),
    ("off", ""),
    ("on", ""),
    ("doctor", ""),
    ("setup", "--yes"),
    ("install", "codex"),
    ("uninstall", "codex"),
    ("completion", "fish"),
    ("help", "--all"),
    ("mcp --list", ""),
    ("demo", ""),
    ("ui", "--no-open"),
    ("config set summarizer.command", shlex.quote(_MODEL)),
    ("detect-contradictions", ""),
    ("project create --in-repo", ""),
    ("trust", ""),
]


def answers() -> Iterator[tuple[str, Any]]:
    """It takes over the process's environment."""
    now = datetime.now(UTC)
    with TemporaryDirectory() as scratch:
        home = Path(scratch).resolve()
        move_into(home, f"NOON{now.hour - 12:+d}")  # So that no midnight falls inside the tour.
        shop = fill(home, DemoClock(now - timedelta(minutes=90)))
        _add_inputs(home, shop)
        with chdir(shop):
            for name, rest in TOUR:
                if name == "task done":  # It reports the commits made since the task was added.
                    git(shop, "commit", "--allow-empty", "-m", "Publish")
                words = [*name.split(), *shlex.split(rest)]
                yield name, _announcement(words) if name == "ui" else _answer(words)


def refuses_session(words: list[str]) -> bool:
    """Return whether the command that these words start with refuses `--session`."""
    rules = (OPTION_RULES.get(" ".join(words[:length])) for length in (1, 2))
    return any(rule and "session" in rule.refuses for rule in rules)


def _add_inputs(home: Path, shop: Path) -> None:
    (shop / "PLAN.md").write_text("## Task 1: Schema\n\n## Task 2: Report\nDepends on: Task 1\n")
    (notes := home / "notes/memory").mkdir(parents=True)
    (notes / "tea.md").write_text("---\nname: tea\ndescription: Tea is at four\n---\nDaily.\n")
    git(home, "init", "--bare", "remote")


def _answer(words: list[str]) -> Any:
    is_anonymous = words[0] in ("why", "save") or refuses_session(words)
    session = [] if is_anonymous else ["--session", "tour"]
    with redirect_stdout(io.StringIO()) as output, redirect_stderr(io.StringIO()) as errors:
        code = run(["--json", *session, *words])
    if code:
        sys.exit(f"`backstory {shlex.join(words)}` failed: {errors.getvalue()}{output.getvalue()}")
    return json.loads(output.getvalue())


def _announcement(words: list[str]) -> Any:
    """What a server prints before it waits."""
    command = [sys.executable, "-m", "backstory", "--json", *words]
    with subprocess.Popen(command, stdout=subprocess.PIPE) as server:
        try:
            return json.loads(server.stdout.readline() if server.stdout else "")
        finally:
            server.terminate()
