"""How often recall speaks, and helps: each real prompt against the history from before it.

python benchmarks/silence.py [HISTORY...] [--threshold X] [--show]

A lead *helps* if it gives the agent a cause, a decision or a piece of earlier work that the task
needs and that was not at hand. It *misleads* if following it would do harm. The same topic, a
repeated chore, and what the prompt or the conversation already says are *noise*.

It is `backstory backtest`, so facts and the brief play no part.
"""

import argparse
import json
import re
import tarfile
from collections import Counter
from datetime import datetime
from pathlib import Path
from typing import Any

from backstory import Backstory
from backstory.context.backtest import Backtest, BacktestExample

from measure import datasets, scratch_home

LABELS = Path(__file__).with_name("silence_labels.txt")
VERDICTS = ("helps", "noise", "misleads", "unlabelled")
COLUMNS = ("prompts", "spoke", *VERDICTS, "needed", "answered")


def list_archives() -> dict[str, Path]:
    """Return the archive of each real history, by its name."""
    archives = {path.parent.name: path for path in datasets().glob("real-projects/*/home.tar.xz")}
    return archives | {"git-sync": datasets() / "real-sessions/home.tar.xz"}


def replay(archive: Path, threshold: float | None) -> Backtest:
    """Index a history in a scratch home, and replay all its prompts."""
    with scratch_home() as home, tarfile.open(archive) as tar:
        tar.extractall(home, filter="data")
        memory = Backstory.open(home=home)
        memory.index()
        return memory.answers.backtest(threshold=threshold)


def read_labels() -> dict[str, str]:
    """Return the verdict on each lead, by the key that `name_lead` gives it."""
    lines = (line for line in LABELS.read_text().splitlines() if not line.startswith("#"))
    labels = {key: verdict for key, _, verdict in (line.rpartition(" ") for line in lines)}
    if unknown := set(labels.values()).difference(VERDICTS):
        raise SystemExit(f"{LABELS.name} has unknown labels: {sorted(unknown)}")
    return labels


def name_lead(lead: BacktestExample) -> str:
    """Return the prompt's session and time, and the session and turn that it was told of."""
    session, turn = re.findall(r"backstory show \S+?:(\S+) --turn (\d+)", lead.recall)[0]
    return f"{lead.ref.partition(':')[2][:13]} {lead.time:%Y-%m-%dT%H:%M:%S} {session[:13]} {turn}"


def is_answered(ask: dict[str, Any], leads: list[BacktestExample]) -> bool:
    """Return whether a prompt that needs the past got a right session and the words it needs."""
    return any(
        lead.ref.endswith(ask["session"])
        and lead.time == datetime.fromisoformat(ask["time"])
        and re.search(ask["words"], lead.recall, re.IGNORECASE | re.DOTALL | re.MULTILINE)
        and any(session[:8] in lead.recall for session in ask["answer_in"])
        for lead in leads
    )


def count_leads(name: str, result: Backtest, *, show: bool) -> Counter[str]:
    """Count one history's leads by their labels, and the prompts that needed one."""
    labels = read_labels()
    asks = json.loads((datasets() / "real-projects/labels/asks.json").read_text())
    needed = [ask for ask in asks if ask["corpus"] == name and ask["answer_in"]]
    counts = Counter(prompts=result.prompts, spoke=result.spoke, needed=len(needed))
    counts["answered"] = sum(is_answered(ask, result.examples) for ask in needed)
    for lead in reversed(result.examples):
        verdict = labels.get(name_lead(lead), "unlabelled")
        counts[verdict] += 1
        if show:
            print(f"\n=== {name_lead(lead)} {verdict}: {lead.reason}, {lead.score}")
            print(f"{lead.prompt}\n{lead.recall}")
    return counts


def main() -> None:
    archives = list_archives()
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", metavar="HISTORY", help=", ".join(sorted(archives)))
    parser.add_argument("--threshold", type=float, help="in place of the default recall.threshold")
    parser.add_argument("--show", action="store_true", help="print each lead with its key")
    options = parser.parse_args()
    rows = {
        name: count_leads(name, replay(archives[name], options.threshold), show=options.show)
        for name in options.names or sorted(archives)
    }
    print(f"\n{'history':18}" + "".join(f"{column:>11}" for column in COLUMNS))
    for name, counts in (rows | {"all": sum(rows.values(), Counter[str]())}).items():
        print(f"{name:18}" + "".join(f"{counts[column]:11}" for column in COLUMNS))


if __name__ == "__main__":
    main()
