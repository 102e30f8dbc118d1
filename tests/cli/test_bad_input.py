"""Generated flags and damaged models: a command works, or says in one line why it cannot."""

import json
import random
import re
import shlex
from pathlib import Path

import pytest

from mobydic.cli import main
from mobydic.cli.commands import mobydic as commands
from tests.io.damage import KINDS, SEEDS, damaged

WORDS = [
    *["", " ", "0", "1", "2", "3", "-1", "0.5", "1e308", "-1e308", "1e-320", "1e15", "9" * 400],
    *["nan", "inf", "-inf", "speed", "load", "torque", "flow", "level", "level[t-1]", "flow[t-"],
    *["gcv", "test", "none", "full", "utf-16", "hex", "decreasing", "int16", "a.png"],
    *["~x", ".", "é", "²", "\udcff", "\n", '"', "%s", "{", "$\\x$"],
]
ARGUMENTS = [
    *["0", "1", "-1", "2", "0.5", "1e308", "1e999", "1e-320", "9" * 400, "1j", "inf", "-inf", "-x"],
    *["None", "True", "...", "b'a'", "''", "speed", "'load'", "torque", "[]", "{}", "[[0]]", "*a"],
    *["[0, 1]", "[0, [1]]", "{0: 0.5}", "{speed: 0, 0: 1}", "{None: 0}", "{[0]: 0}", "{**a}", "("],
]
KEYWORDS = ["", "", "", "", "output=", "label=", "min_slope=", "max_slope=", "value=", "upper="]
FILES = ["data.csv", "log.csv", "model.json", "long.html", "."]
GOOD = [
    "fit data.csv -t torque --grid 2",
    "predict model.json data.csv",
    "export model.json -o code",
    "export model.json -o code -f vhdl",
    "export sensor.json -o code",
    "predict sensor.json log.csv",
    "plot model.json data.csv -o a.svg",
    "columns data.csv",
    "identify log.csv -u flow -z level --structure linear --windows 1 --no-refine",
]


@pytest.fixture
def survives(run, engine, log, capsys):
    run("fit data.csv -t torque --grid 2 -o model.json")
    run(f"{GOOD[-1]} -o sensor.json")
    Path("long.html").write_text("<p>1, 2\n" + "a" * 200_000)

    def check(words):
        """Return whether the command worked."""
        status = main(words)
        errors = re.sub(r"(?m)^mobydic: warning: .*\n", "", capsys.readouterr().err)
        if status:
            assert re.fullmatch(r"mobydic: error: .+\n", errors), words
            assert "enough memory" not in errors, words
        return not status

    return check


def some_value(chance):
    parts = chance.choices(WORDS, k=chance.choice([1, 1, 1, 2, 2, 3, 4]))
    return "".join(part + chance.choice(",::=") for part in parts)[:-1]


def some_flags(chance):
    words = shlex.split(chance.choice(GOOD))
    flags = [each for each in commands.commands[words[0]].params if each.opts[0][0] == "-"]
    for flag in chance.sample(flags, chance.choice([1, 1, 2])):
        choices = FILES if flag.name == "test" else getattr(flag.type, "choices", None)
        value = chance.choice(choices) if choices else some_value(chance)
        words += flag.opts[-1:] if flag.is_flag else [flag.opts[-1], value]
    return words


def some_constraint(chance):
    kind = chance.choice(["Bounds", "Monotone", "Convex", "Concave", "Fixed"])
    listed = [chance.choice(KEYWORDS) + each for each in chance.choices(ARGUMENTS, k=3)]
    text = f"{kind}({', '.join(listed[: chance.choice([1, 2, 2, 3])])})"
    return [*shlex.split(chance.choice([GOOD[0], GOOD[-1]])), "--constraint", text]


def some_model(chance):
    Path("damaged.json").write_text(json.dumps(damaged(chance.choice(KINDS), chance)))
    Path("rows.csv").write_text("speed,T,load,u,x0\n0.5,1,0,1,2\n-9,1e308,,-1e308,7\n")
    line = chance.choice(["info", "predict rows.csv", "export -o code", "export -o c -f vhdl"])
    command, *rest = line.split()
    return [command, "damaged.json", *rest]


def test_a_page_is_not_a_table(survives):
    assert not survives(["columns", "long.html"])


@pytest.mark.exhaustive(sample=3)
@pytest.mark.filterwarnings("default::RuntimeWarning")  # as users have it
@pytest.mark.parametrize("generate", [some_flags, some_constraint, some_model])
def test_no_input_gets_a_traceback(survives, generate):
    worked = [survives(generate(random.Random(seed))) for seed in SEEDS]
    assert 0 < sum(worked) < len(worked)
