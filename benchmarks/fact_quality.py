"""How well facts are found, recalled and compared, on two model-labelled sets.

python benchmarks/fact_quality.py [--semantic]
"""

import json
import re
import sys
from collections import Counter
from pathlib import Path
from typing import Any

from backstory import Backstory
from backstory.context.handlers import handle_prompt

from measure import real_sessions, scratch_home, use_semantic_extra


def recalled(memory: Backstory, session: str, prompt: str) -> set[str]:
    text = handle_prompt(memory.environment, "codex", session, "", prompt)
    return set(re.findall(r"fact:owner/([\w-]+)", text))


def finding(data: dict[str, Any], foreign: list[str]) -> None:
    with scratch_home() as home:
        memory = Backstory.open(home=home, cwd=home)
        for fact in data["facts"]:
            memory.facts.remember(from_json=json.dumps(fact))
        memory.index()

        def found(query: str) -> list[str]:
            return [hit.id for hit in memory.search(query, kind="fact", limit=5)]

        answers = [(one["slug"], found(one["query"])) for one in data["questions"]]
        first = sum(ids[:1] == [slug] for slug, ids in answers)
        among = sum(slug in ids for slug, ids in answers)
        print(f"  search: first {first}, in five {among}, of {len(answers)}")
        silent = sum(not found(query) for query in data["unrelated"])
        print(f"  unrelated queries with no hit: {silent} of {len(data['unrelated'])}")

        offers = [
            (set(one["slugs"]), recalled(memory, f"own-{number}", one["prompt"]))
            for number, one in enumerate(data["prompts"])
        ]
        helped = [bool(wanted & given) for wanted, given in offers if wanted]
        bothered = [bool(given) for wanted, given in offers if not wanted]
        print(f"  prompts that got a fact they need: {sum(helped)} of {len(helped)}")
        print(f"  prompts that need none and got one: {sum(bothered)} of {len(bothered)}")
        spoken = [bool(recalled(memory, f"other-{n}", one)) for n, one in enumerate(foreign)]
        print(f"  another project's prompts that got one: {sum(spoken)} of {len(spoken)}")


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


def main() -> None:
    with real_sessions() as home:
        real = Backstory.open(home=home)
        real.index()
        messages = (one for session in real.sessions() for one in real.show(session.ref).messages)
        foreign = list(dict.fromkeys(one.text for one in messages if one.role == "user"))
    if "--semantic" in sys.argv:
        use_semantic_extra()
    for path in sorted((Path(__file__).parent / "fact_sets").glob("*.json")):
        print(path.stem)
        data = json.loads(path.read_bytes())
        finding(data, foreign)
        comparing(data["pairs"])


if __name__ == "__main__":
    main()
