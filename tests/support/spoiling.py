"""Seeded damage to JSON and to text."""

import json

WRONG = (
    None,
    7,
    -1.5,
    True,
    "",
    "x",
    [],
    {},
    [None, 1, "x", [], {}],
    {"type": [], "text": {}},
    10**30,
)


def spoiled(value, rng):
    if rng.random() < 0.08:
        return rng.choice(WRONG)
    if isinstance(value, dict):
        return {key: spoiled(one, rng) for key, one in value.items() if rng.random() > 0.03}
    if isinstance(value, list):
        return [spoiled(one, rng) for one in value]
    if isinstance(value, str) and value[:1] in ("{", "["):
        return spoiled_text(value, rng)
    return value


def spoiled_text(text, rng):
    try:
        return json.dumps(spoiled(json.loads(text), rng))
    except ValueError:
        lines = text.split("\n")
        if len(lines) == 1:
            return text
        return "\n".join(spoiled_text(one, rng) for one in lines if rng.random() > 0.1)


def mangled(text, pieces, rng, times=6):
    for _ in range(rng.randrange(times + 1)):
        start = rng.randrange(len(text) + 1)
        text = text[:start] + rng.choice(pieces) + text[start + rng.choice([0, 0, 1, 3, 20]) :]
    return text
