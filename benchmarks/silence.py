"""How often recall speaks: each real prompt against what was on disk when its session began.

python benchmarks/silence.py [--show]
"""

import json
import re
import sys
from datetime import datetime
from pathlib import Path

from backstory import Backstory
from backstory.actions.occasions import prompt_typed

from measure import datasets, real_sessions, scratch_home

_TIME = re.compile(rb'"timestamp": ?"(\d{4}-[^"]+)"')


def grow(source: Path, target: Path, unwritten: dict[Path, list[bytes]], until: datetime) -> None:
    """Append to each transcript the lines that it had by then."""
    for path, lines in unwritten.items():
        times = (_TIME.search(line) for line in lines)
        later = (
            at
            for at, time in enumerate(times)
            if time and datetime.fromisoformat(time[1].decode()) >= until
        )
        if count := next(later, len(lines)):
            copy = target / path.relative_to(source)
            copy.parent.mkdir(parents=True, exist_ok=True)
            with copy.open("ab") as file:
                file.writelines(lines[:count])
            del lines[:count]


def main() -> None:
    with real_sessions() as source, scratch_home() as home:
        whole, growing = Backstory.open(home=source), Backstory.open(home=home)
        unwritten = {path: path.read_bytes().splitlines(True) for path in source.rglob("*.jsonl")}
        whole.index()
        prompts = spoken = 0
        for session in sorted(whole.sessions(), key=lambda session: session.started):
            grow(source, home, unwritten, session.started)
            growing.index()
            for message in whole.show(session.ref).messages:
                if message.role != "user":
                    continue
                where = (session.agent, session.id, session.cwd)
                lead = prompt_typed(growing.environment, *where, message.text)
                prompts, spoken = prompts + 1, spoken + bool(lead)
                if lead and "--show" in sys.argv:
                    why = growing.why(limit=1).injections[0]
                    print(
                        f"\n=== {spoken}. {message.text[:400]}\n{why.score} {why.matched}\n{lead}"
                    )
        print(f"real prompts: spoke on {spoken} of {prompts}")

        rows = (datasets() / "longmemeval/questions.jsonl").read_bytes().splitlines()
        spoken = sum(
            bool(
                prompt_typed(
                    whole.environment, "codex", f"other-{n}", "", json.loads(row)["question"]
                )
            )
            for n, row in enumerate(rows)
        )
        print(f"questions from another domain: spoke on {spoken} of {len(rows)}")


if __name__ == "__main__":
    main()
