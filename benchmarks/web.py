"""The cost of each view of the web page, beside starting a bare interpreter in the same run.

python benchmarks/web.py [--size 5000] [--home FOLDER]

That many sessions, tasks and facts. `--home` takes a scratch home that `brief.fill` has made, and
changes it. Exits with 1 if a target is missed.
"""

import argparse
import json
import os
import re
import subprocess
import sys
import time
from html import unescape
from pathlib import Path
from statistics import median
from urllib.parse import urlencode
from urllib.request import HTTPCookieProcessor, ProxyHandler, Request, build_opener

import psutil
from brief import fill

from backstory import Backstory
from backstory.context.injections import Injection, InjectionLog

from measure import BIN, run, scratch_home

ROUNDS = 11
TIMES_BARE_AT_MOST, KILOBYTES_AT_MOST = 25, 500
# The fifth page of hits finds the four before it too.
ALLOWED_MORE = {"search, last page": 2}


def views(home: Path) -> dict[str, str]:
    memory = Backstory.open(home=home, project="shop")
    longest = max(memory.sessions(), key=lambda one: one.prompts)
    query = json.loads((home / "queries.json").read_bytes())["needles"][0]["query"]
    task = memory.tasks.next(peek=True).task
    for session in memory.sessions(limit=500):  # As if every tenth session had been given a lead.
        lead = (session.ended, session.agent, session.id, longest.ref, 1, 1.2, 1.0, [], query * 20)
        InjectionLog(memory.environment).claim(Injection(*lead))
    return {
        "latest sessions": "/",
        "sessions, last page": "/?page=99999",
        "search": f"/?{urlencode({'q': query})}",
        "search, last page": f"/?{urlencode({'q': query, 'page': 99999})}",
        "longest session": f"/session?ref={longest.ref}",
        "board": "/board?project=shop",
        "column, last page": "/board?project=shop&status=waiting&page=99999",
        "graph": "/graph?project=shop",
        "graph, last page": "/graph?project=shop&page=99999",
        "task": f"/task?project=shop&ref={task.ref}",
        "facts": "/facts",
        "fact": "/fact?ref=fact_1",
        "review": "/review",
        "digest, all projects": "/digest",
        "injected": "/why",
    }


def measure(home: Path, url: str, server: psutil.Process) -> bool:
    client, origin = build_opener(ProxyHandler({}), HTTPCookieProcessor()), url.partition("/?")[0]
    client.open(url).close()
    costs: dict[str, list[tuple[float, float, int]]] = {}

    def ask(name: str, path: str, **form: str) -> str:
        body = urlencode(form).encode() or None
        cpu, wall = sum(server.cpu_times()[:4]), time.perf_counter()
        with client.open(Request(origin + path, body, {"Origin": origin})) as reply:
            page = reply.read()
        cost = sum(server.cpu_times()[:4]) - cpu, time.perf_counter() - wall, len(page)
        costs.setdefault(name, []).append(cost)
        return page.decode()

    paths, bare = views(home), []
    for number in range(ROUNDS):  # In turn, so that drift hits all alike.
        bare.append(run([sys.executable, "-c", "pass"], home).cpu)
        pages = {name: ask(name, path) for name, path in paths.items()}
        fields = re.findall(r'type="hidden" name="(\w+)" value="([^"]*)"', pages["task"])
        form = {name: unescape(value) for name, value in fields} | {"back": paths["board"]}
        ask("move, then the board", "/task/move", **form, state=("NEXT", "TODO")[number % 2])

    print(f"python -c pass: {median(bare) * 1000:.0f} ms of CPU")
    print(f"{'median of each':22} CPU ms  x bare  wall ms    kB  first, CPU ms")
    is_met = True
    for name, runs in costs.items():
        cpu, wall, size = map(median, zip(*runs, strict=True))
        times = cpu / median(bare)
        is_met &= times <= TIMES_BARE_AT_MOST * ALLOWED_MORE.get(name, 1)
        is_met &= size <= KILOBYTES_AT_MOST * 1000
        row = f"{cpu * 1000:6.0f} {times:7.1f} {wall * 1000:8.0f} {size / 1000:5.0f}"
        print(f"{name:22} {row} {runs[0][0] * 1000:14.0f}")
    print(f"resident: {server.memory_info().rss / 1e6:.0f} MB")
    return is_met


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--size", type=int, default=5_000)
    parser.add_argument("--home", type=Path)
    given = parser.parse_args()
    with scratch_home() as scratch:
        if not given.home:
            fill(scratch, given.size)
        home = (given.home or scratch).absolute()
        with subprocess.Popen(
            [BIN / "backstory", "ui", "--no-open", "--json"],
            stdout=subprocess.PIPE,
            cwd=home / "shop",
            env={"HOME": str(home), "PATH": os.defpath},
        ) as server:
            try:
                url = json.loads(server.stdout.readline())["url"]
                is_met = measure(home, url, psutil.Process(server.pid))
            finally:
                server.terminate()
    sys.exit(0 if is_met else "A target was missed.")


if __name__ == "__main__":
    main()
