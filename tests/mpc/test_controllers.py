"""The search for a controller, its audit and its certificate, against independent simulations."""

import ctypes
import json
from dataclasses import replace
from functools import cache

import numpy as np
import pytest

import mobydic
from mobydic import InputError
from mobydic.control.mpc import (
    MPC,
    AuditWarning,
    Limit,
    LinearSystem,
    approximate_mpc,
    audit,
    simulate,
)
from mobydic.export import VerificationError
from mobydic.export.verification import build_library
from mobydic.simplicial import Projection
from tests.export.support import needs
from tests.mpc import plants
from tests.mpc.problems import INTEGRATOR

SPRING = [[0, 1], [-1, -0.05]], [0, 1]


def heavy(speed=1.1):
    """A mass that hits a wall unless the input starts to brake long before its affine law would."""
    return plants.plant(
        [[0, 1], [0, 0.3]],
        [0, 1],
        0.2,
        [10, 0.01],
        0.1,
        (-1, 1.5),
        plants.within(1, speed),
        12,
        100,
    )


@cache
def built(name):
    plant = {"heavy": heavy, "tanks": plants.tanks, "mass": plants.double_integrator}[name]()
    return plant, approximate_mpc(plant.mpc)


def starts_of(plant, count=1500):
    return np.random.default_rng(5).uniform(*plant.starts, (count, plant.starts.shape[1]))


def bare(controller):
    """Return its affine law, clipped, with no table and no rows."""
    box = controller.function.projection.box
    return replace(controller.function, table=None, coordinates=None, projection=Projection(box))


@pytest.mark.exhaustive(sample=3)
@pytest.mark.parametrize("name", ["heavy", "tanks", "mass"])
def test_every_run_settles_within_the_limits_at_little_extra_cost(name):
    plant, controller = built(name)
    found = plants.audit(plant, controller.function, runs=200)
    assert found["settle"] == found["keep limits"] == 1
    assert found["cost"] < 1.01
    assert controller.audit.passed
    assert "Audit passed" in str(controller)


@pytest.mark.parametrize("name", ["heavy", "tanks", "mass"])
def test_near_the_equilibria_it_is_the_exact_law(name):
    plant, controller = built(name)
    points = 1e-3 * starts_of(plant, 50)
    if plant.track is not None:
        points[:, [plant.track, -1]] += np.linspace(-7, 7, 50)[:, None]
    np.testing.assert_allclose(controller(points), plant.mpc(points), atol=1e-12)


@pytest.mark.exhaustive
def test_the_form_shrinks_to_the_problem_and_to_max_bytes(tmp_path):
    assert built("mass")[1].size == 0 < built("tanks")[1].size
    small = approximate_mpc(plants.tanks().mpc, max_bytes=600)
    assert mobydic.export_c(small, tmp_path).bytes == small.bytes <= 600 < built("tanks")[1].bytes
    with pytest.raises(InputError, match="the smallest controller takes"):
        approximate_mpc(small.mpc, max_bytes=50)


def test_the_audit_agrees_with_an_independent_one_on_a_bad_law():
    plant, controller = built("heavy")
    law = bare(controller)
    ours, theirs = audit(controller, law=law), plants.audit(plant, law, runs=1000)
    assert theirs["keep limits"] < 0.95
    assert ours.settled == pytest.approx(theirs["settle"], abs=0.025)
    assert ours.kept == pytest.approx(theirs["keep limits"], abs=0.025)
    assert "FAILED" in str(ours)
    states, _ = plants.run(plant, law, ours.failing_start[None])
    assert (np.abs(states) > plant.high).any()


def test_a_controller_that_fails_its_audit_comes_with_a_warning():
    mpc = heavy(speed=2).mpc
    with pytest.warns(AuditWarning, match="a failing start"):
        starved = approximate_mpc(mpc, max_bytes=110)  # which leaves no room for a cut
    assert not starved.audit.passed
    assert not starved.certificate.contains(starved.audit.failing_start)
    assert approximate_mpc(mpc).audit.passed


def test_the_report_says_when_the_exact_law_does_not_settle():
    limits = [Limit("u", -1, 1), Limit("x", -2, 2)]
    out_of_reach = MPC(([[1, 0], [0, -1]], [0, 1]), 10, 1, 0.1, dt=0.1, limits=limits)
    with pytest.warns(AuditWarning, match="not even under the exact law"):
        controller = approximate_mpc(out_of_reach, 4, samples=4)
    assert np.isnan(controller.settled)
    assert not controller.certificate.contains([0, 0])


@pytest.mark.exhaustive(sample=3)
@pytest.mark.filterwarnings("ignore::mobydic.control.mpc.AuditWarning")
@pytest.mark.parametrize(
    ("system", "dt", "lowest"), [(SPRING, 0.3, 0), (SPRING, 0.3, -0.003), (INTEGRATOR, 1, -0.03)]
)
def test_a_regulator_on_a_grid_settles_at_or_beside_an_input_limit(system, dt, lowest):
    limits = [Limit("u", lowest, 1), Limit("x", [-2, -2], [3, 2])]
    controller = approximate_mpc(MPC(system, 10, 1, 0.1, dt=dt, limits=limits), 5, samples=5)
    run = simulate(controller, [0.03, 0], steps=400)
    assert np.abs(run.state[-1]).max() < 1e-4
    assert run.input.min() >= lowest
    assert controller.settled > 0.95


def test_the_audit_takes_the_users_own_plant():
    plant, controller = built("heavy")
    model = audit(controller, lambda X, u: X @ plant.A.T + u @ plant.B.T, runs=200)
    assert model.passed
    assert model.extra_cost == pytest.approx(audit(controller, runs=200).extra_cost, abs=1e-4)
    stronger = LinearSystem(plant.A, 1.1 * plant.B, dt=0.2)
    as_function = audit(controller, lambda X, u: X @ plant.A.T + 1.1 * u @ plant.B.T, runs=200)
    assert audit(controller, stronger, runs=200).extra_cost == pytest.approx(as_function.extra_cost)
    assert as_function.extra_cost != pytest.approx(model.extra_cost)
    with pytest.raises(InputError, match="plant must return 2 states"):
        audit(controller, lambda X, u: u, runs=5)


def worst_case(controller, seed):
    """Return the law with errors of random signs, as large as the certificate allows for."""
    function, rounding = controller.function, controller.certificate.rounding
    rng = np.random.default_rng(seed)

    def law(X):
        values = function.unprojected(X) + rounding.first * rng.choice([-1, 1], (len(X), 1))
        shifts = rounding.signals[: X.shape[1]] * rng.choice([-1, 1], X.shape)
        return function.projection(X + shifts, values)

    return law


def assert_safe(plant, law, starts, within=1e-4):
    states, _ = plants.run(plant, law, starts)
    assert ((states[1:] >= plant.low) & (states[1:] <= plant.high)).all()
    goal = np.zeros_like(states[-1])
    if plant.track is not None:
        goal[:, plant.track] = starts[:, -1]
    assert (np.abs(states[-1] - goal) < within * (plant.high - plant.low)).all()


@pytest.mark.parametrize("name", ["heavy", "tanks", "mass"])
def test_no_certified_start_fails(name):
    plant, controller = built(name)
    starts = starts_of(plant)
    assert controller.certificate.coverage > 0.9
    certified = starts[controller.certificate.contains(starts)]
    assert (
        len(certified)
        > 0.9 * controller.audit.runs / 1000 * np.isfinite(plant.mpc(starts)[:, 0]).sum()
    )
    assert_safe(plant, worst_case(controller, 0), certified)


def test_the_certificate_follows_the_law_that_it_holds():
    plant, controller = built("heavy")
    worse, starts = replace(controller, function=bare(controller)), starts_of(plant, 4000)
    certified = worse.certificate.contains(starts)
    assert 0 < certified.sum() < controller.certificate.contains(starts).sum()
    assert_safe(plant, worse.function, starts[certified])


@needs("gcc")
def test_no_certified_start_fails_in_c_and_a_short_word_needs_room(tmp_path):
    plant, controller = built("heavy")
    plant, starts = plant._replace(steps=60), starts_of(plant, 600)
    law = compiled(mobydic.export_c(controller, tmp_path, "single"), np.float32)
    assert_safe(plant, law, starts[controller.certificate.contains(starts)])
    roomy = approximate_mpc(plant.mpc, bits=16)
    report = mobydic.export_c(roomy, tmp_path, "roomy", "int16")
    certified, call = roomy.certificate.contains(starts), compiled(report, np.int16)
    assert (certified == roomy.certificate.allowing(report).contains(starts)).mean() > 0.99
    x, y = report.model.x, report.model.y
    assert_safe(plant, lambda X: y.decode(call(x.encode(X))), starts[certified], within=2e-3)
    tight = controller.certificate.allowing(
        mobydic.export_c(controller, tmp_path, "tight", "int16")
    )
    assert tight.contains(starts).sum() < certified.sum()
    with pytest.raises(InputError, match="of this controller"):
        controller.certificate.allowing(report)


def compiled(report, dtype):
    """Return the exported C as a function of rows."""
    library = build_library(report.files[1:2], report.files[1].with_suffix(".so"))
    entry = getattr(ctypes.CDLL(str(library)), report.name)

    def call(X):
        rows = np.ascontiguousarray(X, dtype)
        results = np.empty((len(rows), report.numbers.layout.function.outputs), dtype)
        for row, result in zip(rows, results, strict=True):
            entry(ctypes.c_void_p(row.ctypes.data), ctypes.c_void_p(result.ctypes.data))
        return results

    return call


def test_a_file_keeps_everything_and_a_false_certificate_is_found_out(tmp_path):
    plant, controller = built("tanks")
    path, starts = mobydic.save(controller, tmp_path / "tanks.json"), starts_of(plant, 100)
    loaded = mobydic.load(path)
    assert str(loaded) == str(controller)
    np.testing.assert_array_equal(loaded(starts), controller(starts))
    assert loaded.certificate.check() == controller.certificate.check() < 1
    for key, wrong in (
        ("root", np.diag([1e-3, 1, 1e-3, 1]) + np.eye(4, k=1)),
        ("equilibria", np.ones((4, 1))),
    ):
        content = json.loads(path.read_text())
        content["controller"]["certificate"][key] = wrong.tolist()
        del content["checksum"]
        (tmp_path / "edited.json").write_text(json.dumps(content))
        with pytest.raises(VerificationError):
            mobydic.load(tmp_path / "edited.json").certificate.contains(starts)


@pytest.mark.exhaustive
def test_a_limit_on_the_rate_holds_from_the_previous_input(tmp_path):
    limits = [Limit("u", -1, 1), Limit("du", -0.3, 0.2), Limit("x", [-3, -1], [3, 1])]
    mpc = MPC(INTEGRATOR, 12, [1, 0.1], 0.1, dt=0.4, limits=limits)
    controller = mobydic.load(mobydic.save(approximate_mpc(mpc), tmp_path / "rate.json"))
    for law in (mpc, controller):
        run = simulate(law, [2.5, 0, 0.1], steps=100)
        changes = np.diff(run.input[:, 0], prepend=0.1)
        np.testing.assert_allclose([changes.min(), changes.max()], [-0.3, 0.2], atol=1e-4)
        assert np.abs(run.state[-1]).max() < 1e-6
    X = np.random.default_rng(0).uniform(*controller.function.domain, (5000, 3))
    assert (np.abs(controller(X)[:, 0] - X[:, 2] + 0.05) <= 0.25).all()
    assert audit(controller, INTEGRATOR, runs=100).settled > 0.95


def test_tracked_outputs_end_on_their_reference(tmp_path):
    system = LinearSystem([[-1, 0], [1, -0.5]], [1, 0], C=[[0.2, 1]], D=0.1, Ex=[0, 1], Gy=0.3)
    limits = [Limit("u", -2, 2), Limit("x", -3, 3), Limit("r", -2, 2), Limit("p", -0.2, 0.2)]
    mpc = MPC(system, 8, 1, 0.1, dt=0.3, track_outputs=0, limits=limits)
    controller = mobydic.load(mobydic.save(approximate_mpc(mpc), tmp_path / "outputs.json"))
    for law in (mpc, controller):
        short, long = (simulate(law, [0, 0], steps=n, p=0.15, reference=-1.5) for n in (100, 200))
        assert long.output[-1] == pytest.approx(-1.5)
        assert long.cost == pytest.approx(short.cost)
    with pytest.raises(InputError, match="cannot hold the tracked outputs"):
        MPC(INTEGRATOR, 5, 1, 1, dt=1, track_outputs=1)


def test_a_nonlinear_law_is_pinned_and_clipped_in_a_small_table(tmp_path):
    def exact(X):
        return np.clip(-9 * np.sin(X[:, 0]) - 4 * X[:, 0] - 3 * X[:, 1], -8, 8)

    def plant(X, u):
        return X + 0.05 * np.column_stack([X[:, 1], 9 * np.sin(X[:, 0]) + u[:, 0]])

    domain = [[-1.5, -3], [2, 4]]
    plain = mobydic.approximate(exact, domain, max_error=0.5)
    result = mobydic.approximate(exact, domain, max_error=0.5, equilibrium=[0, 0], clip=(-8, 8))
    X = np.random.default_rng(0).uniform(*domain, (100_000, 2))
    assert np.abs(result.function(X) - exact(X)).max() <= 0.5
    assert np.abs(result.function(X)).max() == 8
    assert abs(result.function([0, 0])) < 1e-9
    assert 4 * result.function.size < plain.function.size
    near = {"exact": exact, "domain": [[-0.5, -1], [0.5, 1]], "runs": 100}
    assert audit(result, plant, **near).passed
    assert audit(result, plant, law=lambda X: exact(X) + 0.1, **near).settled == 0
    for _ in range(2):
        result = mobydic.load(mobydic.save(result, tmp_path / "law.json"))
    assert 0.25 < mobydic.export_c(result, tmp_path).approximation_error <= 0.5


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"clip": 3}, "clip must be"),
        ({"clip": (1, 0)}, "lower limit below"),
        ({"clip": (0, 1), "outside": "extend"}, "clip needs"),
        ({"equilibrium": [2]}, "one point of the domain"),
    ],
)
def test_bad_pins_and_clips_are_refused(options, message):
    with pytest.raises(InputError, match=message):
        mobydic.approximate(lambda X: X[:, 0], [[0], [1]], 2, **options)


def test_a_soft_limit_is_followed_although_breaking_it_would_cost_less():
    limits = [
        Limit("u", -1, 1),
        Limit("x", [-4, -1.1], [4, 1.1], steps=0),
        Limit("x", -0.6, 0.6, index=1, soft=True),
    ]
    mpc = MPC(INTEGRATOR, 6, [1, 0.1], 0.1, dt=0.4, limits=limits)
    for law in (mpc, approximate_mpc(mpc)):
        speed = simulate(law, [3.5, 0], steps=60).state[:, 1]
        assert np.abs(speed).max() == pytest.approx(0.6, abs=0.01)


def test_an_audits_failing_start_can_be_simulated_as_it_is():
    limits = [Limit("u", -1, 1), Limit("x", -5, 5), Limit("r", -2, 2)]
    plant = LinearSystem(A=1, B=1, dt=1)
    controller = approximate_mpc(MPC(plant, 3, Q=1, R=1, track=0, limits=limits))

    def stuck(points):
        return np.zeros((len(points), 1))

    start = audit(controller, law=stuck, runs=20).failing_start
    run = simulate(controller, start, steps=30)
    assert np.allclose(run.state[[0, -1], 0], start)  # from its x to its r


def test_a_run_marks_the_state_behind_a_tracked_output_for_the_plot():
    plant = LinearSystem(A=[[0, 0], [1, 0]], B=[1, 0], C=[0, 2])
    run = simulate(MPC(plant, 5, Q=1, R=1, dt=1, track_outputs=0), 0, steps=3, reference=6)
    assert run.tracked == (1,)
    assert np.allclose(run.reference[:, 1], 3)


@pytest.mark.filterwarnings("ignore::mobydic.control.mpc.AuditWarning")
def test_the_summary_says_when_the_exact_law_itself_is_unstable():
    plant = LinearSystem(A=1.5, B=1, dt=1)
    law = MPC(plant, 1, Q=1, R=4, limits=Limit("u", -1, 1))  # u = -0.3 x
    assert "a pole of size 1.2." in str(approximate_mpc(law, domain=[[-1], [1]]))
