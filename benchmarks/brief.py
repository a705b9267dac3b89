"""The cost of the brief, the tool hook and the work package, beside a bare interpreter.

python benchmarks/brief.py [--size 5000]

That many sessions, tasks and facts. Exits with 1 if the target is missed.
"""

import argparse
import json
import re
import subprocess
import sys
import time
from contextlib import suppress
from pathlib import Path
from statistics import median

import psutil
from facts import write_facts
from make_corpus import write_corpus
from work import write_plan

from backstory import Backstory

from measure import BIN, Cost, run, scratch_home

ROUNDS = 21
TIMES_BARE_AT_MOST = 7


def wait_for_jobs(home: Path) -> None:
    def is_ours(process: psutil.Process) -> bool:
        with suppress(psutil.Error):
            return process.environ().get("HOME") == str(home)
        return False

    while any(map(is_ours, psutil.process_iter())):
        time.sleep(0.1)


def fill(home: Path, size: int) -> tuple[Path, str]:
    """Returns the folder of a project that has every part of the brief, and a session of it."""
    write_corpus(home, size, seed=1)
    folder, cwd = home / "shop", b""
    subprocess.run(["git", "init", "--quiet", folder], check=True)
    for path in sorted(home.rglob("*.jsonl")):  # One of the projects becomes a real repository.
        content = path.read_bytes()
        cwd = cwd or re.findall(rb'"cwd": ?"([^"]+)"', content)[0]
        path.write_bytes(re.sub(cwd + rb"\b", bytes(folder), content))
    Backstory.open(home=home).index()
    latest = Backstory.open(home=home).sessions(project="shop", limit=1)[0]
    memory = Backstory.open(home=home, cwd=folder, session=latest.ref)
    decisions = write_plan(folder / "PLAN.md", size)
    tasks = memory.tasks.ingest("PLAN.md").tasks
    memory.tasks.next()
    sessions = memory.sessions(project="shop", limit=20)
    said = (one for session in sessions for one in memory.show(session.ref).messages)
    edited = list(dict.fromkeys(one.text for one in said if one.role == "edit"))
    memory.tasks.add("Rework these", priority="critical", files=edited[:3])
    for task, decision in zip(tasks[-8:], decisions, strict=False):
        memory.tasks.block(task.id, "It waits for a key")
        memory.captures.add("d", decision)
    project = memory.environment.memory_dir / "projects" / latest.project
    write_facts(project / "facts", size)
    for number in range(0, size, 250):
        memory.facts.edit(f"fact_{number}", pinned=True)
    (project / "identity.md").write_text("We build a shop for hats, and ship on Tuesdays.\n")
    memory.index()
    return folder, latest.ref


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--size", type=int, default=5_000)
    costs: dict[str, list[Cost]] = {}
    with scratch_home() as home:
        folder, ref = fill(home, parser.parse_args().size)
        agent, _, session = ref.partition(":")

        def hook(name: str, source: str, *wanted: str) -> Cost:
            event = {"hook_event_name": name, "session_id": session, "cwd": str(folder)}
            cost = run(
                [BIN / "backstory-hook", agent], home, json.dumps(event | {"source": source})
            )
            wait_for_jobs(home)
            if missing := [
                one for one in ("Identity", "Pinned", "task", *wanted) if one not in cost.output
            ]:
                sys.exit(f"The brief lacks {missing}.")
            return cost

        def tool(name: str, **given: object) -> Cost:
            event = {"hook_event_name": "PostToolUse", "session_id": "now", "cwd": str(folder)}
            event |= {"tool_name": name, "tool_input": given, "tool_response": {"stdout": "ok"}}
            return run([BIN / "backstory-hook", agent], home, json.dumps(event))

        def package() -> Cost:
            cost = run([BIN / "backstory", "next", "shop", "--peek", "--json"], home)
            given = json.loads(cost.output)
            if len(given["package"]) > given["budget"] or given["skipped"]:
                sys.exit(f"The package is over its budget, or lacks {given['skipped']}.")
            if "History of its files" not in given["package"]:
                sys.exit("The package has nothing from the history.")
            return cost

        for _ in range(ROUNDS):  # In turn, so that drift hits all alike.
            for name, cost in {
                "python -c pass": run([sys.executable, "-c", "pass"], home),
                "session start": hook(
                    "SessionStart", "startup", "Blocked", "decisions", "Where work stands"
                ),
                "subagent start": hook("SubagentStart", ""),
                "after compaction": hook("SessionStart", "compact"),
                "after a command": tool("Bash", command="ls"),
                "after a read": tool("Read", file_path="PLAN.md"),
                "after an edit": tool("Edit", file_path="PLAN.md"),
                "next --peek": package(),
                "index, with nothing new": run([BIN / "backstory", "index"], home),
            }.items():
                costs.setdefault(name, []).append(cost)

    cpu = {name: median(cost.cpu for cost in runs) for name, runs in costs.items()}
    print(f"{'median of each':24} CPU ms  x bare")
    for name, seconds in cpu.items():
        print(f"{name:24} {seconds * 1000:6.0f} {seconds / cpu['python -c pass']:7.1f}")
    is_met = cpu["session start"] <= TIMES_BARE_AT_MOST * cpu["python -c pass"]
    sys.exit(0 if is_met else "The target was missed.")


if __name__ == "__main__":
    main()
