"""How often recall speaks, and helps: each real prompt against what was on disk when it was typed.

python benchmarks/silence.py [--threshold X] [--show [--blind]]

A lead is helpful if, as injected, it gives the agent a specific fact, cause, decision or piece of
earlier work on the same matter that it would otherwise have to find again. The same topic, a
repeated chore, and what the prompt or the conversation already says are not.
"""

import argparse
import json
import re
from collections import Counter
from collections.abc import Iterator
from datetime import datetime
from hashlib import sha256
from pathlib import Path
from typing import NamedTuple

from backstory import Backstory
from backstory.context.handlers import handle_prompt
from backstory.history.reader import Session

from measure import datasets, real_sessions, scratch_home

LABELS = Path(__file__).with_name("silence_labels.txt")
VERDICTS = ("helpful", "not helpful", "unlabelled")
_TIME = re.compile(rb'"timestamp": ?"(\d{4}-[^"]+)"')


class Typed(NamedTuple):
    time: datetime
    session: Session
    number: int
    text: str
    after: str
    """The last thing that the agent had said in that session."""


class Disk:
    """A home whose transcripts are those of `source`, as far as they had been written."""

    def __init__(self, source: Path, home: Path) -> None:
        self.memory = Backstory.open(home=home)
        self._unwritten = {
            home / path.relative_to(source): _dated(path) for path in source.rglob("*.jsonl")
        }

    def grow(self, until: datetime) -> None:
        for copy, lines in self._unwritten.items():
            later = (at for at, (time, _) in enumerate(lines) if time and time >= until)
            if count := next(later, len(lines)):
                copy.parent.mkdir(parents=True, exist_ok=True)
                with copy.open("ab") as file:
                    file.writelines(line for _, line in lines[:count])
                del lines[:count]
        self.memory.index()


def _dated(path: Path) -> list[tuple[datetime | None, bytes]]:
    return [
        (datetime.fromisoformat(time[1].decode()) if (time := _TIME.search(line)) else None, line)
        for line in path.read_bytes().splitlines(True)
    ]


def prompts_of(memory: Backstory, session: Session) -> Iterator[Typed]:
    number, after = 0, ""
    for message in memory.show(session.ref).messages:
        if message.role == "user":
            number += 1
            yield Typed(message.time, session, number, message.text, after)
        elif message.role == "assistant" and not message.subagent:
            after = message.text


def read_labels() -> dict[str, str]:
    lines = (line for line in LABELS.read_text().splitlines() if not line.startswith("#"))
    labels = {key: verdict for key, _, verdict in (line.partition(" ") for line in lines)}
    if unknown := set(labels.values()).difference(VERDICTS):
        raise SystemExit(f"{LABELS.name} has unknown labels: {sorted(unknown)}")
    return labels


def show(typed: Typed, heading: str, lead: str) -> None:
    print(f"\n=== {heading} (prompt {typed.number} of its session, {typed.time:%Y-%m-%d})")
    if typed.after:
        print(f"--- The agent had just said\n{typed.after[:1500]}")
    print(f"--- The prompt\n{typed.text[:3000]}\n--- The lead\n{lead}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--threshold", type=float, help="in place of the default recall.threshold")
    parser.add_argument("--show", action="store_true", help="print each lead with its key")
    parser.add_argument("--blind", action="store_true", help="hide the labels and their totals")
    options = parser.parse_args()
    labels = {} if options.blind else read_labels()
    rows = (datasets() / "longmemeval/questions.jsonl").read_bytes().splitlines()
    questions = [json.loads(row)["question"] for row in rows]
    halves: dict[str, Counter[str]] = {"earlier": Counter(), "later": Counter()}

    with real_sessions() as source, scratch_home() as home:
        whole, disk = Backstory.open(home=source), Disk(source, home)
        if options.threshold is not None:
            for config in (whole.environment.config_file, disk.memory.environment.config_file):
                config.parent.mkdir(parents=True, exist_ok=True)
                config.write_text(f"[recall]\nthreshold = {options.threshold}\n")
        whole.index()
        sessions = sorted(whole.sessions(), key=lambda session: session.started)
        earlier = sessions[: (len(sessions) + 1) // 2]
        prompts = [typed for session in sessions for typed in prompts_of(whole, session)]
        prompts.sort(key=lambda typed: typed.time)
        # Each opens a session in the midst of the project's work, where the gate is at its lowest.
        strangers = {len(prompts) * n // len(questions): one for n, one in enumerate(questions)}
        amid = 0
        for at, typed in enumerate(prompts):
            disk.grow(typed.time)
            environment, session = disk.memory.environment, typed.session
            counts = halves["earlier" if session in earlier else "later"]
            counts["prompts"] += 1
            where = (environment, session.agent, session.id, session.cwd)
            if lead := handle_prompt(*where, typed.text, typed.time):
                why = disk.memory.why(session=session.id, limit=1).injections[0]
                named = f"{session.ref} {typed.number} {why.ref} {why.turn}"
                key = sha256(named.encode()).hexdigest()[:12]
                verdict = labels.get(key, "unlabelled")
                counts.update(("spoke", verdict))
                if options.show:
                    show(typed, key if options.blind else f"{key} {verdict}", lead)
            if at in strangers:
                where = (environment, "codex", f"other-{at}", session.cwd)
                amid += bool(handle_prompt(*where, strangers[at], typed.time))
        after = sum(
            bool(handle_prompt(whole.environment, "codex", f"other-{n}", "", question))
            for n, question in enumerate(questions)
        )

    columns = ("prompts", "spoke", *(() if options.blind else VERDICTS))
    print("\nsessions" + "".join(f"{name:>13}" for name in columns))
    for name, counts in (halves | {"all": sum(halves.values(), Counter[str]())}).items():
        print(f"{name:8}" + "".join(f"{counts[column]:13}" for column in columns))
    print(f"questions from another domain, amid the sessions: spoke on {amid} of {len(strangers)}")
    print(f"questions from another domain, after them all: spoke on {after} of {len(questions)}")


if __name__ == "__main__":
    main()
