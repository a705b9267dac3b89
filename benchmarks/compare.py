"""The CPU that this build takes, as a ratio to another installed build, on the real histories.

python benchmarks/compare.py OTHER/bin [--repeats 15] [--sessions N]

Each build has a scratch home with the same transcripts. They take turns at each step, so that
drift hits them alike. `--sessions` takes that many synthetic sessions instead.
"""

import argparse
import json
import os
import shutil
import tarfile
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, datetime
from functools import partial
from pathlib import Path
from statistics import median
from typing import NamedTuple
from uuid import uuid4

from make_corpus import write_corpus
from workloads import list_typed_prompts

from measure import BIN, claude_line, datasets, run, scratch_home

_FAILURE = {
    "tool_input": {"command": "bun run lint"},
    "error": "Exit code 1\nerror: no such script",
}
_SUCCESS = {"tool_input": {"command": "ls"}, "tool_response": {"stdout": "README.md\nsrc"}}


class Build(NamedTuple):
    """An installed Backstory and its scratch home. The methods return seconds of CPU."""

    bin: Path
    home: Path

    def command(self, *arguments: str) -> float:
        return run([self.bin / "backstory", *arguments], self.home).cpu

    def hook(self, event: dict[str, object]) -> float:
        return run([self.bin / "backstory-hook", "claude-code"], self.home, json.dumps(event)).cpu


Step = Callable[[Build], float]


def list_steps(home: Path, repeats: int) -> Iterator[tuple[str, list[Step]]]:
    """Yield the name and the runs of each thing to measure after the full index."""
    transcripts = sorted(home.glob(".claude/projects/*/*.jsonl"))
    prompts = [prompt for path in transcripts for prompt in list_typed_prompts(path)]
    prompts = prompts[:: max(1, len(prompts) // repeats)][:repeats]

    def hooks(name: str, **fields: object) -> list[Step]:
        events = (
            {"hook_event_name": name, "session_id": str(uuid4()), "cwd": cwd, "prompt": text}
            for text, cwd in prompts
        )
        return [partial(Build.hook, event=event | fields) for event in events]

    def append_turn(build: Build, number: int) -> float:
        path = build.home / transcripts[number % len(transcripts)].relative_to(home)
        with path.open("a", encoding="utf-8") as file:
            for offset, role in enumerate(("user", "assistant")):
                text = f"Look at the retry logic again, part {number}."
                file.write(
                    claude_line(path.stem, 2 * number + offset, role, text, datetime.now(UTC))
                )
        return build.command("index")

    yield "Index, nothing new", [lambda build: build.command("index")] * repeats
    yield "Search, nothing new", [lambda build: build.command("search", "retry")] * repeats
    yield "Refresh after one turn", [partial(append_turn, number=n) for n in range(repeats)]
    # The jobs that these start end while the other hooks run, and are not counted.
    yield "Start hook", hooks("SessionStart", source="startup")
    yield "Subagent hook", hooks("SubagentStart")
    yield "Prompt hook", hooks("UserPromptSubmit")
    yield "After a read", hooks("PostToolUse", tool_name="Read", tool_input={"file_path": "a/b.ts"})
    yield "After a command", hooks("PostToolUse", tool_name="Bash", **_SUCCESS)
    yield "After a failed command", hooks("PostToolUseFailure", tool_name="Bash", **_FAILURE)


def index_side_by_side(builds: list[Build]) -> list[float]:
    """Index with all builds at once. On Linux they share one core, and so its noise too."""
    pin = ["taskset", "-c", str(min(os.sched_getaffinity(0)))] if shutil.which("taskset") else []

    def index(build: Build) -> float:
        return run([*pin, build.bin / "backstory", "index"], build.home).cpu

    with ThreadPoolExecutor() as pool:
        return list(pool.map(index, builds))


def print_row(name: str, ours: float, theirs: float, ratio: float) -> None:
    print(f"{name:24}{ours * 1000:12,.0f}{theirs * 1000:12,.0f}{ratio:8.2f}", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("other", type=Path, help="the folder of the other build's commands")
    parser.add_argument("--repeats", type=int, default=15)
    parser.add_argument("--sessions", type=int)
    options = parser.parse_args()
    with scratch_home() as home, scratch_home() as other_home:
        if options.sessions:
            write_corpus(home, options.sessions, seed=1)
        else:
            for path in sorted(datasets().glob("real-*/**/home.tar.xz")):
                with tarfile.open(path) as archive:
                    archive.extractall(home, filter="data")
        shutil.copytree(home, other_home, dirs_exist_ok=True)
        builds = [Build(BIN, home), Build(options.other.absolute(), other_home)]
        print(f"{'CPU in ms':24}{'this build':>12}{'the other':>12}{'ratio':>8}")
        ours, theirs = index_side_by_side(builds)
        print_row("Full index", ours, theirs, ours / theirs)
        for name, steps in list_steps(home, options.repeats):
            pairs = [[step(build) for build in builds] for step in steps]
            ours, theirs = map(median, zip(*pairs, strict=True))
            print_row(name, ours, theirs, median(first / second for first, second in pairs))


if __name__ == "__main__":
    main()
