"""CPU and memory of the installed commands, beside a bare interpreter in the same run.

python benchmarks/speed.py [--sessions 5000] [--only corpus|large]

Exits with 1 if a target is missed.
"""

import argparse
import json
import random
import sys
from datetime import UTC, datetime, timedelta
from pathlib import Path
from statistics import median

from make_corpus import write_corpus

from measure import BIN, Cost, claude_line, run, scratch_home

HOOK_TIMES_BARE_AT_MOST = 7
LARGE_MEGABYTES_AT_MOST = 500


def corpus(home: Path, sessions: int) -> bool:
    size = write_corpus(home, sessions, seed=1)
    queries = json.loads((home / "queries.json").read_bytes())
    first = run([BIN / "backstory", "index", "--json"], home, memory=True)
    stored = sum(
        path.stat().st_size
        for top in (".local", ".cache")
        for path in (home / top).rglob("*")
        if path.is_file()
    )
    print(
        f"index {json.loads(first.output)['sessions']} sessions, {size / 1e6:.0f} MB: "
        f"{first.cpu:.1f} s CPU, {first.wall:.1f} s wall, {first.peak_megabytes:.0f} MB peak, "
        f"{stored / 1e6:.0f} MB stored"
    )

    def hook(number: int, prompt: str, cwd: str) -> Cost:
        event = {"hook_event_name": "UserPromptSubmit", "session_id": f"s{number}", "cwd": cwd}
        return run(
            [BIN / "backstory-hook", "claude-code"], home, json.dumps(event | {"prompt": prompt})
        )

    def search(query: str) -> Cost:
        return run([BIN / "backstory", "search", query, "--json"], home)

    def refresh(number: int) -> Cost:
        path = min((home / ".claude/projects").glob("*/*.jsonl"))
        with path.open("a", encoding="utf-8") as file:
            file.write(claude_line(path.stem, number, "user", "one more", datetime.now(UTC)))
        return run([BIN / "backstory", "index"], home)

    costs: dict[str, list[Cost]] = {}
    pairs = zip(queries["needles"], queries["ordinary"], strict=False)
    for number, (needle, ordinary) in enumerate(pairs):  # In turn, so that drift hits all alike.
        unrelated = queries["unrelated"][number % len(queries["unrelated"])]
        for name, cost in {
            "python -c pass": run([sys.executable, "-c", "pass"], home),
            "hook, a prompt with an answer": hook(3 * number, needle["prompt"], needle["cwd"]),
            "hook, 20 ordinary words": hook(3 * number + 1, ordinary["prompt"], ordinary["cwd"]),
            "hook, an unrelated prompt": hook(3 * number + 2, unrelated, ordinary["cwd"]),
            "search, one rare word": search(needle["query"].split()[0]),
            "search, 20 words": search(ordinary["prompt"]),
        }.items():
            costs.setdefault(name, []).append(cost)
    costs["index, one new message"] = [refresh(number) for number in range(10)]

    bare, is_met = median(cost.cpu for cost in costs["python -c pass"]), True
    print(f"{'median of each':32} CPU ms  wall ms  x bare")
    for name, runs in costs.items():
        cpu, wall = median(cost.cpu for cost in runs), median(cost.wall for cost in runs)
        note = ""
        if name.startswith("hook"):
            is_met &= cpu / bare <= HOOK_TIMES_BARE_AT_MOST
            note = f"  spoke {sum(bool(cost.output) for cost in runs)} of {len(runs)} times"
        print(f"{name:32} {cpu * 1000:6.0f} {wall * 1000:8.0f} {cpu / bare:7.1f}{note}")
    return is_met


def large(home: Path) -> bool:
    """One 250 MB transcript of ordinary turns, with a 20 MB line in the middle."""
    rng, start = random.Random(1), datetime(2026, 1, 1, tzinfo=UTC)
    words = ["".join(rng.choices("aeioubcdfgklmnprst", k=rng.randint(3, 9))) for _ in range(50_000)]
    path = home / ".claude/projects/notes/large.jsonl"
    path.parent.mkdir(parents=True)
    with path.open("w", encoding="utf-8") as file:
        number, has_long_line = 0, False
        while file.tell() < 250_000_000:
            is_long = not has_long_line and file.tell() > 100_000_000
            has_long_line |= is_long
            output = " ".join(rng.choices(words, k=3_000_000 if is_long else 1_500))
            call = {
                "type": "tool_use",
                "id": f"c{number}",
                "name": "Bash",
                "input": {"command": "make"},
            }
            for role, content in (
                ("user", " ".join(rng.choices(words, k=40))),
                ("assistant", [call]),
                ("user", [{"type": "tool_result", "tool_use_id": call["id"], "content": output}]),
                ("assistant", " ".join(rng.choices(words, k=200))),
            ):
                number += 1
                file.write(
                    claude_line("large", number, role, content, start + timedelta(seconds=number))
                )
        file.write(claude_line("large", 0, "user", "the closing words", start + timedelta(days=9)))
    cost = run([BIN / "backstory", "index"], home, memory=True)
    is_whole = "closing" in run([BIN / "backstory", "search", "closing", "--json"], home).output
    print(
        f"index one {path.stat().st_size / 1e6:.0f} MB transcript with a 20 MB line: "
        f"{cost.cpu:.1f} s CPU, {cost.peak_megabytes:.0f} MB peak"
    )
    return is_whole and 0 < cost.peak_megabytes <= LARGE_MEGABYTES_AT_MOST


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--sessions", type=int, default=5_000)
    parser.add_argument("--only", choices=("corpus", "large"))
    options = parser.parse_args()
    is_met = True
    if options.only != "large":
        with scratch_home() as home:
            is_met &= corpus(home, options.sessions)
    if options.only != "corpus":
        with scratch_home() as home:
            is_met &= large(home)
    sys.exit(0 if is_met else "A target was missed.")


if __name__ == "__main__":
    main()
