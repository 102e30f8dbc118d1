import json
from pathlib import Path

import numpy as np
import pytest

import mobydic
from tests.io.test_model_file import bits

SMALL = "-u flow -z level --structure linear --windows 1"


def test_flags_give_the_sensor_of_the_python_options(run, log):
    run(
        "identify log.csv -u FLOW -z level --rows 11:300 --structure 'flow[t],level[t-1]' "
        "--grid 2 --lam 1e-6 --domain level=-2:2 --bounds -0.7: --monotone flow "
        "--no-refine -o s.json"
    )
    expected = mobydic.identify(
        log["flow"][10:300],
        None,
        log["level"][10:300],
        structure=[("flow[t]", "level[t-1]")],
        grid=2,
        lam=1e-6,
        domain={"level": (-2, 2)},
        constraints=[mobydic.Bounds(-0.7), mobydic.Monotone("flow")],
        refine=False,
    )
    sensor = mobydic.load("s.json")
    assert bits(sensor.function) == bits(expected.function)
    np.testing.assert_array_equal(sensor.limits, expected.limits)


@pytest.mark.parametrize("lost", [1, 30])
def test_no_lag_reaches_across_rows_that_the_clock_shows_lost(run, log, lost):
    before, after = log[:200], log[200 + lost :]
    log.assign(time=log.index / 10).drop(range(200, 200 + lost)).to_csv("gap.csv", index=False)
    run(f"identify gap.csv {SMALL} -o s.json")
    u, z = ([before[name], after[name]] for name in ("flow", "level"))
    expected = mobydic.identify(u, None, z, structure="linear", windows=1)
    np.testing.assert_allclose(mobydic.load("s.json").function.weights, expected.function.weights)


def test_a_clock_that_only_jitters_cuts_no_recording(run, log, rng):
    log.assign(time=log.index + rng.uniform(-0.3, 0.3, len(log))).to_csv("jitter.csv", index=False)
    run(f"identify jitter.csv {SMALL} -o jitter.json")
    run(f"identify log.csv {SMALL} -o s.json")
    assert bits(mobydic.load("jitter.json").function) == bits(mobydic.load("s.json").function)


def test_several_recordings_a_test_and_a_report(run, log):
    log.assign(level=log["level"].mask(log.index == 7)).to_csv("gaps.csv", index=False)
    log.set_axis(["a", "b"], axis=1).to_csv("test.csv", index=False)
    test = "--test test.csv --test-columns a,b --test-rows 101: --given 5"
    facts = json.loads(
        run(f"identify log.csv gaps.csv {SMALL} {test} -o s.json --json --report r.html")
    )
    flow, level = log[100:].to_numpy().T
    estimate = mobydic.load("s.json").simulate(flow, None, level[:5])
    assert facts["test"]["rmse"] == pytest.approx([np.sqrt(np.mean((estimate - level)[5:] ** 2))])
    assert (facts["rows"], facts["rows_with_gaps"]) == (800, 1)
    assert Path("r.html").read_text().count("<img") == 2
    run("plot s.json log.csv -o run.svg")
    assert "Free run" in Path("run.svg").read_text()


def test_a_window_may_be_left_open_and_a_test_on_training_rows_is_flagged(run, log):
    run("identify log.csv -u flow -z level --structure linear --windows 2,, --test-rows 301: -o s")
    assert "trained on too" in run.errors
    assert {"flow[t-1]", "level[t-1]"} <= set(mobydic.load("s").regressors)
    run(f"identify log.csv {SMALL} --rows :300 --test-rows 301:")
    assert not run.errors


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("-u flow", "has: flow, level"),
        ("-u flow -z flow", "named 'flow'"),
        (f"{SMALL} --rows 0:10", "within 1:400"),
        (f"{SMALL} --given 3", "needs a test"),
        (f"{SMALL} --test-columns flow", "each of flow, level"),
        (f"{SMALL} --grid flow=3", "each of flow, level"),
        (f"{SMALL} -o s.mat", ".json"),
    ],
)
def test_bad_input_gets_one_line(run, log, flags, message):
    assert message in run.fails(f"identify log.csv {flags}")
