"""How well facts are found, recalled and compared, on three model-labelled sets.

python benchmarks/fact_quality.py [--semantic]
"""

import json
import re
import sys
import tarfile
from collections import Counter
from pathlib import Path
from typing import Any

from backstory import Backstory
from backstory.context.handlers import handle_prompt

from measure import datasets, scratch_home, use_semantic_extra


def recalled(memory: Backstory, session: str, prompt: str) -> set[str]:
    text = handle_prompt(memory.environment, "codex", session, "", prompt)
    return set(re.findall(r"fact:owner/([\w-]+)", text))


def searching(memory: Backstory, data: dict[str, Any]) -> None:
    def found(query: str) -> list[str]:
        return [hit.id for hit in memory.search(query, kind="fact", limit=5)]

    answers = [(question["slug"], found(question["query"])) for question in data["questions"]]
    first = sum(ids[:1] == [slug] for slug, ids in answers)
    among = sum(slug in ids for slug, ids in answers)
    print(f"  search: first {first}, in five {among}, of {len(answers)}")
    silent = sum(not found(query) for query in data["unrelated"])
    print(f"  unrelated queries with no hit: {silent} of {len(data['unrelated'])}")


def recalling(memory: Backstory, data: dict[str, Any], foreign: dict[str, list[str]]) -> None:
    offers = [
        (set(case["slugs"]), recalled(memory, f"own-{number}", case["prompt"]))
        for number, case in enumerate(data["prompts"])
    ]
    helped = [bool(wanted & given) for wanted, given in offers if wanted]
    bothered = [bool(given) for wanted, given in offers if not wanted]
    needless = sum(len(given - wanted) for wanted, given in offers)
    print(f"  prompts that got a fact they need: {sum(helped)} of {len(helped)}")
    print(f"  prompts that need none and got one: {sum(bothered)} of {len(bothered)}")
    print(f"  facts given to those prompts that they do not need: {needless}")
    for history, prompts in foreign.items():
        spoken = [bool(recalled(memory, f"{history}-{n}", text)) for n, text in enumerate(prompts)]
        print(f"  prompts of {history} that got one: {sum(spoken)} of {len(spoken)}")


def comparing(pairs: list[dict[str, str]]) -> None:
    """Each pair has a scope of its own."""
    with scratch_home() as home:
        memory = Backstory.open(home=home, cwd=home)
        for number, pair in enumerate(pairs):
            for side in "ab":
                memory.facts.remember(pair[side], slug=side, scope=f"people/{number}")
        result = memory.consolidate()
    held = Counter(pair["label"] for pair in pairs)
    for done, refs in (
        ("folded", [one.ref for one in result.folded]),
        ("queued", [one.a.ref for one in result.conflicts]),
    ):
        labels = Counter(pairs[int(ref.split("/")[1])]["label"] for ref in refs)
        print(f"  {done}:", ", ".join(f"{labels[one]} of {held[one]} {one}" for one in held))


def load_typed_prompts(archive_path: Path) -> list[str]:
    """Return the distinct prompts that a person typed in one real history."""
    with scratch_home() as home, tarfile.open(archive_path) as archive:
        archive.extractall(home, filter="data")
        real = Backstory.open(home=home)
        real.index()
        sessions = (real.show(session.ref) for session in real.sessions())
        messages = (message for session in sessions for message in session.messages)
        return list(dict.fromkeys(message.text for message in messages if message.role == "user"))


def main() -> None:
    archives = sorted(datasets().glob("real-*/**/home.tar.xz"))
    foreign = {archive.parent.name: load_typed_prompts(archive) for archive in archives}
    if "--semantic" in sys.argv:
        use_semantic_extra()
    for path in sorted((Path(__file__).parent / "fact_sets").glob("*.json")):
        print(path.stem)
        data = json.loads(path.read_bytes())
        with scratch_home() as home:
            memory = Backstory.open(home=home, cwd=home)
            for fact in data["facts"]:
                memory.facts.remember(from_json=json.dumps(fact))
            memory.index()
            if "questions" in data:
                searching(memory, data)
            recalling(memory, data, foreign)
        if "pairs" in data:
            comparing(data["pairs"])


if __name__ == "__main__":
    main()
