"""Model files with a few of their values changed. FUZZ_SEEDS=100000 makes a long search."""

import json
import os
from copy import deepcopy
from functools import reduce
from operator import getitem
from pathlib import Path

VERSIONS = Path(__file__).parent / "versions"
KINDS = ("function", "sensor", "controller")
SEEDS = range(int(os.environ.get("FUZZ_SEEDS", 400)))
NUMBERS = [0, 1, -1, 2, 3, 0.5, 1000, 10**4, 1e15, 1e154, 1e308, -1e308, 1e-308, 5e-324]
OTHERS = ["nan", "inf", "-inf", None, True, "", "u", "\ud800", "raise", "nan", [], [[]], {}]


def places(value):
    for key in value if isinstance(value, dict) else range(len(value)):
        yield (key,)
        if isinstance(value[key], dict | list):
            yield from ((key, *rest) for rest in places(value[key]))


def damaged(kind, chance):
    content = json.loads((VERSIONS / f"1-{kind}.json").read_text())
    del content["checksum"]
    for _ in range(chance.choice([1, 1, 2, 3])):
        *path, last = chance.choice(list(places(content)))
        holder = reduce(getitem, path, content)
        if chance.random() < 0.1:
            del holder[last]
        else:
            holder[last] = _changed(holder[last], chance)
    return content


def _changed(value, chance):
    if chance.random() < 0.15:
        return deepcopy(chance.choice(OTHERS))
    if isinstance(value, bool):
        return not value
    if isinstance(value, list):
        factor = chance.choice(NUMBERS)
        scaled = [
            factor * x if isinstance(x, float) and abs(factor * x) < 1.7e308 else x for x in value
        ]
        return deepcopy(chance.choice([value[::-1], value[1:], value + value[-1:], scaled, scaled]))
    return chance.choice(NUMBERS)
