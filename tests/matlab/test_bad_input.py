"""Good calls of every MATLAB name, spoiled by generated input. Only a MobydicError may come out.

The calls run in a child process under caps on memory and time. For a longer search, run
`python -m tests.matlab.test_bad_input EXAMPLES SEED`.
"""

import os
import signal
import subprocess
import sys
import traceback
import warnings
from contextlib import chdir, redirect_stdout, suppress
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import pytest
from hypothesis import HealthCheck, given, seed, settings
from hypothesis import strategies as st
from scipy import sparse

from mobydic import MobydicError
from mobydic import matlab as m

PACKAGE = str(Path(m.__file__).parents[1])
MEMORY, SECONDS = 2**30, 60  # beyond what is in use at the start; for one call

NUMBERS = st.sampled_from(
    [0, 1, 2, 3, -1, 0.5, 7.0, True, 1j, 10**9, 10**400, 1e18, 1e300, -1e308, 1e-300, 5e-324]
) | st.sampled_from([np.nan, np.inf, -np.inf])
WORDS = st.sampled_from(
    [
        "",
        "ct",
        "dt",
        "alpha",
        "gcv",
        "kfold",
        "chi2",
        "rows",
        "bounds",
        "A",
        "x",
        "u1",
        "r",
        "\0",
        "y" * 300,
    ]
)
ASSIGNMENTS = st.lists(
    st.sampled_from([*"xX()= -+.eEd01293\n٣", "==", "1e999", "9" * 5000]), max_size=8
).map(lambda parts: "x" + "".join(parts))
ARRAYS = st.builds(
    np.full,
    st.lists(st.integers(0, 3), max_size=3),
    NUMBERS | st.sampled_from(["x1", None, np.float32(1), np.uint8(200)]),
)
ODD = st.sampled_from(
    [None, b"x", {1}, range(3), sparse.eye_array(2), np.zeros(2, [("type", "O")]), object()]
)
JUNK = st.recursive(
    NUMBERS | WORDS | ASSIGNMENTS | ARRAYS | ODD,
    lambda inner: (
        st.lists(inner, max_size=3)
        | st.dictionaries(
            st.sampled_from(["np", "xmin", "Hd", "type", "zmin", 1]), inner, max_size=2
        )
    ),
    max_leaves=4,
)


def good_calls():
    """Return each call's function and arguments. A method's function also builds its object."""
    X = np.random.default_rng(0).random((30, 2))
    Y, D, box = X.sum(axis=1), [[0, 0], [1, 1]], {"xmin": [0, 0], "xmax": [1, 1]}
    options = {"order": 1, "lambda": 0.1, "gamma": 1.2, "nsplits": 2, "verbose": 0}
    rule = {"lambda": "kfold", "folds": 3, "noise": [], "repeats": []}
    limited = {
        "solver": "quadprog",
        "constraints": [
            {"type": "bounds", "lbound": 0, "ubound": 1.5},
            {"type": "equality", "variables": ["x1 = 0.5", "x2 = 0"], "value": 1},
        ],
    }
    f1, f2 = m.pwas(D, 1, [0, 1, 2, 4]), m.pwasFunction(box, 1, [0, 1, 2, 4])
    G, parts, halves = f2.alphaBasis(X), np.hsplit(X, 2), [[0, 1], [0, 1]]
    c = {"folder": "code", "dtype": "float", "tolerance": 0.1}
    vhdl = {
        "folder": "code",
        "architecture": "small",
        "frequency": 1e6,
        "inputRange": {"min": 0, "max": 100},
        "outputRange": {"min": 0, "max": 100},
        **{f"{side}Resolution": 8 for side in ("input", "coeff", "output")},
        **{f"{side}Representation": "signed" for side in ("input", "output")},
    }
    new = m.virtualSensor(1, 1, 1, 2, 1, 1, {"reducedComplexity": 1})
    u, y = X.T
    identify = {"np": 2, "Ts": 0.1, "domain": {"umin": 0, "umax": 1, "zmin": 0}, **options}
    sensor = new.identify(u, y, Y, identify)
    exact = m.nonlinFunction(2, 1, partial(np.prod, axis=0), box)
    region = {"H": [[1, 0], [-1, 0], [0, 1], [0, -1]], "K": [1, 0, 1, 0], "F": [1, 1], "G": 0}
    plant = m.ltiSys(1, 1, 1, 1, 0, "ct").setMatrices("A", -1).setMatrices("B", 1)
    free = m.constraints(1, 1, 1, 1, 0, 1, 2)
    limits = free.setConstraints("x", -1, 1).setConstraints("p", 0, 1).setConstraints("r", -1, 1)
    mpc = {"N": 2, "Nu": 1, "Q": 1, "R": 1, "P": 1, "K": 0, "O": 0, "uref": 0, "ref": 0}
    mpc |= {"tracking": 1, "trackvariable": 1, "constantInputAfterNu": 0}
    ctrl = m.explicitMPCctrl(plant, 1, limits, mpc)
    table = {"np": 1, "nsamples": 2, "domain": {"xmin": [-1, 0, -1], "xmax": [1, 1, 1]}}

    seen = plant.setMatrices("C", 1)
    observer = m.kalmanFilter(seen, 0.5, 1, 1)
    watched = seen.setController(ctrl).setObserver(observer)
    ranges = {f"{k}{end}": v for k in "xupy" for end, v in (("min", -1), ("max", 1))}
    converters = {"folder": "code", "range": ranges, "inputRange": {"min": 0, "max": 100}}
    converters |= {"inputResolution": 8, "defaultOutput": 0, "ADMMparameters": {"maxIter": 9}}

    def controlled(*arguments):
        return m.explicitMPCctrl(*arguments).eval(0.5, 0.5, 0.5)

    def printed(kind):
        return lambda *arguments: repr(kind(*arguments))

    return {
        "ridgeRegression": (m.ridgeRegression, X, Y, [2, 2], X, Y, D, options),
        "ridgeRegression constrained": (m.ridgeRegression, X, Y, {"np": 2, "D": D, **limited}),
        "ridgeRegression rule": (m.ridgeRegression, X, Y, [[0, 0.5, 1], 2], rule),
        "hierarchicalRidgeRegression": (
            *(m.hierarchicalRidgeRegression, parts, [Y, Y], [2, 2]),
            *(parts, Y, halves, options | limited),
        ),
        "QMatrix": (m.QMatrix, D, [2, [0, 0.3, 1]]),
        "GCVcost": (m.GCVcost, G.T @ G, np.eye(4), G, Y, [0, 1, 1, 2], 0.1),
        "pwas": (printed(m.pwas), D, [1, [0, 1]], [0, 1, 2, 4], "alpha"),
        "pwas eval": (f1.eval, X),
        "pwas setWeights": (f1.setWeights, [0, 1, 2, 4]),
        "pwas of": (m.pwas.of, f1.function),
        "pwasFunction": (printed(m.pwasFunction), box, [1, 1], [0, 1, 2, 4]),
        "pwasFunction eval": (f2.eval, X.T, [1]),
        "pwasFunction alphaBasis": (f2.alphaBasis, X, 3),
        "pwasFunction names": (f2.setInputNames, ["a", "b"]),
        "pwasFunction generateC": (f2.generateC, c | {"generateMain": 1}),
        "pwasFunction generateVHDL": (f2.generateVHDL, [1], vhdl),
        "virtualSensor": (printed(m.virtualSensor), 1, 2, 1, 2, [1, 1], 1, {"current": 0}),
        "virtualsensor": (m.virtualsensor(1, 1, 1, 1, 1, 0).identify, u, y, Y, 2, u, y, Y, D, {}),
        "virtualSensor identify": (new.identify, [u, u], [y, y], [Y, Y], identify),
        "virtualSensor eval": (sensor.eval, u, y, 1),
        "virtualSensor validate": (sensor.validate, u, y, Y, {"plot": 0, "initialCondition": 1}),
        "virtualSensor names": (sensor.setInputNames, ["a"]),
        "virtualSensor generateC": (sensor.generateC, c),
        "virtualSensor generateVHDL": (sensor.generateVHDL, vhdl),
        "nonlinFunction": (printed(m.nonlinFunction), 2, 1, np.sin, box),
        "nonlinFunction eval": (exact.eval, X.T),
        "nonlinFunction approximate": (exact.approximate, {"np": 2, "nsamples": 3, "domain": box}),
        "pwagFunction": (
            lambda *arguments: m.pwagFunction(*arguments).approximate({"np": 1}),
            *([region, region], {"Hd": region["H"], "Kd": region["K"]}),
        ),
        "ltiSys": (printed(m.ltiSys), 2, 1, 1, 1, 0, "dt", 0.1),
        "ltiSys of": (m.ltiSys.of, ([[1]], [1], [[1]], [0]), 1),
        "ltiSys setMatrices": (plant.setMatrices, "Ex", [[1]]),
        "ltiSys getMatrices": (plant.getMatrices, "A"),
        "ltiSys names": (plant.setStateNames, ["a"]),
        "ltiSys discretize": (plant.discretize, 0.1),
        "ltiSys setController": (plant.setController, ctrl),
        "ltiSys sim": (plant.setController(ctrl).sim, 3, [0.5], [0.5], [], [0.5]),
        "constraints": (printed(m.constraints), 2, 1, 1, 1, 0, 1, 3),
        "constraints by label": (free.setConstraints, "x1", [-1], [1], [0, 1]),
        "constraints by rows": (free.setSoftConstraints, [[1, 0, 0, 0, 1]], [1], [1]),
        "explicitMPCctrl": (controlled, plant, 1, limits, mpc),
        "explicitMPCctrl eval": (ctrl.eval, [[0, 0.5]], [0.5], [], [0.5]),
        "implicitMPCctrl": (m.implicitMPCctrl, plant, 1, limits, mpc | {"norm": 2, "rho": 10}),
        "constraints getAllConstraints": (limits.getAllConstraints, "hard", 1),
        "kalmanPredictor": (printed(m.kalmanPredictor), seen, 0.5, [[1]], [[1]]),
        "kalmanFilter": (printed(m.kalmanFilter), seen, 0.5, [[0.5]]),
        "kalmanFilter predict": (observer.predict, [0], [1], [0.5], [1]),
        "kalmanFilter generateC": (observer.generateC, converters | {"generate_main": 1}),
        "kalmanFilter generateVHDL": (observer.generateVHDL, vhdl | {"range": ranges}),
        "embeddedSystem": (printed(m.embeddedSystem), watched, ranges),
        "ltiSys evaluate": (plant.evaluate, [0], [1], [0.5], []),
        "ltiSys sim observed": (watched.sim, 3, [0.5], [0.5], [], [0.5], {"xest0": [0.1]}),
        "ApproxMPCctrl": (m.ApproxMPCctrl, ctrl, table),
    }


def places(value, above=()):
    """Yield the path to each part of some arguments, and that part."""
    is_list = isinstance(value, list | tuple)
    for key in range(len(value)) if is_list else value if isinstance(value, dict) else ():
        yield (*above, key), value[key]
        yield from places(value[key], (*above, key))


def with_part(value, path, parts):
    """Return a copy in which the part at a path gives way to none, one or two others."""
    key, *deeper = path
    parts = [with_part(value[key], deeper, parts)] if deeper else parts
    if isinstance(value, dict):
        return {k: v for k, v in value.items() if k != key} | dict.fromkeys(
            [key][: len(parts)], *parts[-1:]
        )
    return type(value)([*value[:key], *parts, *value[key + 1 :]])


def near_misses(array):
    marked = [array.copy() for _ in range(4)]
    for copy, value in zip(marked, [np.nan, np.inf, 1e300, -1.7e308], strict=True):
        copy.flat[0] = value
    scaled = [array * factor for factor in (0, 1e300, 1e-320)]
    return [*marked, *scaled, array.T, array[:1], array[1:], array[None]]


@st.composite
def spoiled(draw, arguments):
    """Replace, drop or add one part of the arguments."""
    path, part = draw(st.sampled_from(list(places(arguments))))
    if isinstance(part, np.ndarray) and part.dtype == float and part.ndim and part.size:
        alike = st.sampled_from(near_misses(part))
    else:
        alike = ASSIGNMENTS | WORDS if isinstance(part, str) else NUMBERS
    other = draw(st.sampled_from([alike, JUNK]).flatmap(lambda kind: kind))
    return with_part(arguments, path, draw(st.sampled_from([[other]] * 6 + [[], [part, other]])))


def fault_of(function, arguments):
    """Return the place and the error, if a call fails with anything but a MobydicError."""
    signal.alarm(SECONDS)
    try:
        with suppress(MobydicError), redirect_stdout(None):
            function(*arguments)
    except Exception as error:
        frames = traceback.extract_tb(error.__traceback__)
        ours = [f"{at.filename}:{at.lineno}" for at in frames if at.filename.startswith(PACKAGE)]
        if ours or not isinstance(error, TypeError):  # else Python itself counted the arguments
            return f"{ours[-1:]} {error!r:.150}"
    finally:
        signal.alarm(0)
    return None


def impose_caps():
    import resource

    def time_out(*_):
        raise TimeoutError

    in_use = int(Path("/proc/self/statm").read_text().split()[0]) * resource.getpagesize()
    resource.setrlimit(resource.RLIMIT_AS, (in_use + MEMORY,) * 2)
    signal.signal(signal.SIGALRM, time_out)


def search(examples, start):
    """Print each distinct fault, and return them."""
    calls, faults = good_calls(), set()
    for function, *arguments in calls.values():
        function(*arguments)
    impose_caps()

    @seed(start)
    @settings(
        max_examples=examples, deadline=None, database=None, suppress_health_check=HealthCheck
    )
    @given(st.data())
    def attempt(name, data):
        function, *arguments = calls[name]
        arguments = data.draw(spoiled(arguments))
        if (fault := fault_of(function, arguments)) and fault not in faults:
            faults.add(fault)
            with np.printoptions(threshold=4, edgeitems=1):
                print(fault, name, *f"{arguments!r:.700}".split(), flush=True)

    for name in calls:
        attempt(name)
    return faults


def test_every_name_has_a_call():
    assert {name.split()[0] for name in good_calls()} == set(m.__all__) - {"dropin"}


@pytest.mark.exhaustive
@pytest.mark.skipif(sys.platform != "linux", reason="the caps are those of Linux")
def test_bad_input_gets_a_clear_error():
    done = subprocess.run(
        [sys.executable, "-m", "tests.matlab.test_bad_input", "40", "0"],
        cwd=Path(__file__).parents[2],
        env=os.environ | {"MPLBACKEND": "agg"},
        capture_output=True,
        text=True,
        timeout=600,
    )
    assert done.returncode == 0, done.stdout + done.stderr


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    with TemporaryDirectory() as scratch, chdir(scratch):
        sys.exit(bool(search(*map(int, sys.argv[1:]))))
