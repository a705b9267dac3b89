"""How often the right session comes first, through transcript files and the shipped `search`.

python benchmarks/ranking.py [real] [locomo] [longmemeval] [bugs]
"""

import bz2
import json
import re
import sys
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from datetime import UTC, datetime, timedelta
from hashlib import sha256
from typing import Any

from backstory import Backstory

from measure import claude_line, datasets, real_sessions, scratch_home

Chat = tuple[str, datetime, list[tuple[str, str]]]


def rank(memory: Backstory, query: str, correct: Iterable[str], now: datetime | None = None) -> int:
    """From 1; 0 if no correct session is among the first twenty."""
    found = [hit.id for hit in memory.search(query, limit=20, now=now)]
    return min((found.index(id) + 1 for id in correct if id in found), default=0)


def opaque(id: str) -> str:
    """Some sets' ids give the answer away."""
    return sha256(id.encode()).hexdigest()[:16]


@contextmanager
def indexed(chats: Iterable[Chat]) -> Iterator[Backstory]:
    with scratch_home() as home, Backstory.open(home=home) as memory:
        folder = home / ".claude/projects/notes"
        folder.mkdir(parents=True)
        for id, start, messages in chats:
            lines = (
                claude_line(opaque(id), number, role, text, start + timedelta(seconds=number))
                for number, (role, text) in enumerate(messages)
            )
            (folder / f"{opaque(id)}.jsonl").write_text("".join(lines), encoding="utf-8")
        memory.index()
        yield memory


def records(name: str) -> list[dict[str, Any]]:
    data = (datasets() / name).read_bytes()
    return [
        json.loads(row)
        for row in (bz2.decompress(data) if name.endswith("bz2") else data).splitlines()
    ]


def moment(text: str, form: str) -> datetime:
    return datetime.strptime(text, form).replace(tzinfo=UTC)


def real() -> Iterator[int]:
    with real_sessions() as home, Backstory.open(home=home) as memory:
        memory.index()
        for item in json.loads((datasets() / "real-sessions/queries.json").read_bytes()):
            yield rank(memory, item["query"], item["sessions"])


def locomo() -> Iterator[int]:
    for sample in json.loads((datasets() / "locomo/locomo-dev.json").read_bytes()):
        talk = sample["conversation"]
        chats = [
            (
                name.removeprefix("session_"),
                moment(talk[f"{name}_date_time"], "%I:%M %p on %d %B, %Y"),
                [("user", f"{turn['speaker']}: {turn['text']}") for turn in turns],
            )
            for name, turns in talk.items()
            if re.fullmatch(r"session_\d+", name)
        ]
        with indexed(chats) as memory:
            for item in sample["qa"]:
                if correct := re.findall(r"D(\d+):\d+", str(item["evidence"])):
                    now = max(start for _, start, _ in chats)
                    yield rank(memory, item["question"], map(opaque, correct), now)


def longmemeval() -> Iterator[int]:
    form = "%Y/%m/%d (%a) %H:%M"
    sessions = {
        row["key"]: [(turn["role"], turn["content"]) for turn in row["turns"]]
        for part in range(1, 7)
        for row in records(f"longmemeval/sessions-{part}.jsonl.bz2")
    }
    for item in records("longmemeval/questions.jsonl"):
        if not item["question_id"].endswith("_abs"):
            dated = zip(item["haystack_session_ids"], item["haystack_dates"], strict=True)
            with indexed((id, moment(day, form), sessions[id]) for id, day in dated) as memory:
                correct = map(opaque, item["answer_session_ids"])
                yield rank(memory, item["question"], correct, moment(item["question_date"], form))


def bugs() -> Iterator[int]:
    start = datetime(2020, 1, 1, tzinfo=UTC)
    chats = (
        (str(row["id"]), start, [("user", row["title"]), ("assistant", row["body"])])
        for row in records("gitbugs/hadoop-reports.jsonl.bz2")
    )
    with indexed(chats) as memory:
        for item in records("gitbugs/hadoop-queries.jsonl"):
            yield rank(memory, item["title"], [opaque(str(item["duplicate_of"]))])


SETS: dict[str, Callable[[], Iterator[int]]] = {
    one.__name__: one for one in (real, locomo, longmemeval, bugs)
}

if __name__ == "__main__":
    print(f"{'set':12} queries  hit@1  hit@5    MRR")
    for name in sys.argv[1:] or SETS:
        ranks = list(SETS[name]())
        first, five = (100 * sum(0 < at <= k for at in ranks) / len(ranks) for k in (1, 5))
        reciprocal = sum(1 / at for at in ranks if at) / len(ranks)
        print(f"{name:12} {len(ranks):7} {first:6.1f} {five:6.1f} {reciprocal:6.3f}", flush=True)
