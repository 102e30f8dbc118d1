"""Every kind of model through every plot and export: each pair works, or is refused at once."""

from dataclasses import replace
from functools import cache, partial

import matplotlib.pyplot as plt
import numpy as np
import pytest
from matplotlib.figure import Figure
from numpy.testing import assert_allclose

import mobydic
from mobydic import InputError, matlab, plot
from mobydic.control.mpc import MPC, Limit, approximate_mpc
from mobydic.sklearn import PWASRegressor
from tests.export.support import needs, random_function, random_points

X = np.random.default_rng(0).random((60, 2))
Y = np.sin(3 * X[:, 0]) + X[:, 1]
BOX = {"xmin": [0, 0], "xmax": [1, 1]}
table = partial(random_function, 1, [(0, 1)], uneven=0)


@cache
def exact_controller():
    sys = matlab.ltiSys(1, 1, 1, "dt", 1).setMatrices("A", 0.9).setMatrices("B", 1)
    limits = matlab.constraints(1, 1, 1, 2).setConstraints("x", -1, 1)
    return matlab.explicitMPCctrl(sys, 1, limits, {"N": 2, "Q": 1, "R": 1})


def toolbox_sensor():
    return matlab.virtualSensor(1, 0, 1, 1, 0, 1)


def on_combinations():
    """The third input is constant, and so is not read."""
    points = np.c_[X, np.ones(len(X))]
    return mobydic.fit(points, np.sin(3 * X[:, 0] - 2 * X[:, 1]), combinations=True)


FUNCTIONS = {
    "table": table,
    "curve": lambda: random_function(1, [(0,)]),
    "sum": lambda: random_function(2, [(0, 1, 4), (3,), (1,)]),
    "outputs": lambda: table(outputs=2),
    "uneven": lambda: table(uneven=1),
    **{rule: partial(table, outside=rule) for rule in ("extend", "nan", "raise")},
    "constant": lambda: replace(table(), weights=np.full(table().size, 100.0)),
    "Adapter": lambda: mobydic.Adapter(table()),
    "pwas": lambda: matlab.ridgeRegression(X, Y, 2)[0],
    "pwasFunction": lambda: matlab.pwasFunction(BOX, 1, [0, 1, 2, 4]),
    "list of pwas": lambda: matlab.hierarchicalRidgeRegression([X[:, :1], X[:, 1:]], Y, 2)[0],
    "TableController": lambda: approximate_mpc(
        MPC(([[-1]], [1]), 2, 1, 1, dt=1, limits=Limit("x", -1, 1)), 2
    ),
    "ApproxMPCctrl": lambda: matlab.ApproxMPCctrl(exact_controller(), {"np": 2}),
}
FITS = {
    "Fit": lambda: mobydic.fit(X, Y, grid=3),
    "Fit on combinations": on_combinations,
    "constant Fit": lambda: mobydic.fit(X, np.full(len(X), 5.0), grid=2),
    "PWASRegressor": lambda: PWASRegressor(grid=3).fit(X, np.c_[Y, -Y]),
    "IncrementalFit": lambda: mobydic.IncrementalFit(grid=2, domain=[[0, 0], [1, 1]]).partial_fit(
        X, Y
    ),
    "Approximation": lambda: mobydic.approximate(lambda x: x[:, 0] * x[:, 1], [[0, 0], [1, 1]], 2),
}
SENSORS = {
    "VirtualSensor": lambda: mobydic.identify(
        X[:, 0], None, Y, windows=1, structure="full", grid=2, lam=1e-3
    ),
    "virtualSensor": lambda: toolbox_sensor().identify(X[:, 0], [], Y, {"np": 2, "Ts": 1}),
}
NO_TABLES = {
    "explicitMPCctrl": exact_controller,
    "MPC": lambda: exact_controller().controller,
    "nonlinFunction": lambda: matlab.nonlinFunction(2, 1, np.prod, BOX),
    "pwagFunction": lambda: matlab.pwagFunction({"H": 1, "K": 1, "F": 1, "G": 0}),
    "ltiSys": lambda: matlab.ltiSys(1, 1, 1, "ct"),
    "constraints": lambda: matlab.constraints(1, 1, 1, 2),
    "empty pwas": matlab.pwas,
    "new virtualSensor": toolbox_sensor,
    "new PWASRegressor": PWASRegressor,
    "new IncrementalFit": lambda: mobydic.IncrementalFit(grid=2, domain=[[0, 0], [1, 1]]),
    "a model's class": lambda: PWASRegressor,
    "list of fits": lambda: [built("Fit"), built("Fit")],  # only the toolbox's lists are sums
}
MODELS = FUNCTIONS | FITS | SENSORS

WITH_DATA = [plot.curve, plot.slices, plot.contour, plot.surface, plot.terms, plot.function]
PLOTS = [*WITH_DATA, plot.residuals, plot.partition, plot.coverage, plot.lambda_curve]
CODE = [
    mobydic.export_c,
    partial(mobydic.export_c, dtype="int16"),
    mobydic.export_vhdl,
    mobydic.export_matlab,
]
SUFFIXES = [".json", ".m", ".mat", ".csv", ".tsv", ".xlsx"]


@cache
def built(name):
    return (MODELS | NO_TABLES)[name]()


@pytest.fixture(scope="module")
def loaded(tmp_path_factory):
    """Return what a model comes back as from its file."""
    folder = tmp_path_factory.mktemp("models")
    return cache(lambda name: mobydic.load(mobydic.save(built(name), folder / f"{name}.json")))


@pytest.fixture(autouse=True)
def close_figures():
    yield
    plt.close("all")


def written(export, model, folder):
    return {path.name: path.read_bytes() for path in export(model, folder).files}


def drawn(draw, model, function):
    points = random_points(function, 20)
    data = (points, function(points)) if draw in (*WITH_DATA, plot.residuals) else ()
    return np.ravel(draw(model, *data))


@pytest.mark.parametrize("name", MODELS)
def test_each_export_gives_the_same_files_before_and_after_a_save(name, loaded, tmp_path):
    model, copy = built(name), loaded(name)
    for export in CODE:
        files = written(export, model, tmp_path / "before")
        assert files == written(export, copy, tmp_path / "after")
        assert any(b"sensor" in text for text in files.values()) == (name in SENSORS)
    for each in (model, copy):
        for suffix in SUFFIXES:
            path = tmp_path / f"model{suffix}"
            if name in SENSORS and suffix == ".mat":
                with pytest.raises(InputError, match="a sensor is more than that"):
                    mobydic.save(each, path)
                assert not path.exists()
            elif name == "Fit on combinations" and suffix not in (".json", ".m"):
                with pytest.raises(InputError, match="combinations=False"):
                    mobydic.save(each, path)
                assert not path.exists()
            else:
                assert mobydic.save(each, path).stat().st_size
    if name not in (*SENSORS, "Fit on combinations"):
        function = getattr(copy, "function", copy)
        points = random_points(function, 20)
        assert_allclose(mobydic.load(tmp_path / "model.mat")(points), function(points), rtol=1e-15)


@needs("gcc")
@pytest.mark.parametrize(
    "name", ["list of pwas", "PWASRegressor", "Fit on combinations", "ApproxMPCctrl", *SENSORS]
)
def test_the_c_of_a_holder_runs(name, tmp_path):
    assert mobydic.export_c(built(name), tmp_path).verify().error.max() < 1e-5


@pytest.mark.parametrize("name", MODELS)
def test_each_plot_draws_or_is_refused_with_no_figure(name, loaded):
    copy = loaded(name)
    function = getattr(copy, "function", copy)
    of_fits = {plot.coverage, plot.lambda_curve}
    refused = set() if name in FITS else set(of_fits)
    refused |= {plot.lambda_curve} if name == "Approximation" else set()
    refused |= {plot.contour, plot.surface} if function.inputs == 1 else set()
    cases = [(draw, built(name), draw in refused) for draw in PLOTS]
    # Whatever is loaded is one of the kinds that go through every plot.
    for draw, model, is_refused in [*cases, (plot.curve, copy, False), (plot.coverage, copy, True)]:
        if is_refused:
            with pytest.raises(InputError, match=r"needs|has no penalty"):
                drawn(draw, model, function)
            assert not plt.get_fignums()
        else:
            assert all(ax.has_data() and ax.get_xlabel() for ax in drawn(draw, model, function))
            plt.close("all")


@pytest.mark.parametrize("name", NO_TABLES)
def test_what_holds_no_table_is_refused_before_any_work(name, tmp_path):
    calls = [partial(export, folder=tmp_path / "code") for export in CODE]
    calls += [partial(mobydic.save, path=tmp_path / f"model{suffix}") for suffix in SUFFIXES]
    calls += [partial(draw, X=X, y=Y) if draw is plot.residuals else draw for draw in PLOTS]
    for call in [*calls, plot.validation, plot.closed_loop]:
        with pytest.raises(InputError):
            call(built(name))
    assert not list(tmp_path.iterdir())
    assert not plt.get_fignums()


C_OPTIONS = {
    "name": "other",
    "dtype": "int32",
    "tolerance": 1e-9,
    "input_codes": (0, 99),
    "output_codes": (0, 99),
    "input_scaling": (1e-9, 0),
    "output_scaling": (0.5, 0),
    "weight_bits": 9,
    "input_units": ["m", "s"],
    "output_units": ["K"],
}
VHDL_OPTIONS = {key: value for key, value in C_OPTIONS.items() if key != "dtype"} | {
    "bits": 9,
    "architecture": "small",
    "signed": False,
    "default_output": 0.1,
    "output_bits": 9,
    "output_signed": False,
}
MATLAB_OPTIONS = {key: C_OPTIONS[key] for key in ("name", "input_units", "output_units")}


@pytest.mark.parametrize("name", ["table", "VirtualSensor"])
@pytest.mark.parametrize(
    ("export", "options"),
    list(zip(CODE, [C_OPTIONS, C_OPTIONS, VHDL_OPTIONS, MATLAB_OPTIONS], strict=True)),
)
def test_an_option_changes_the_code_or_is_refused_by_name(name, export, options, tmp_path):
    plain = written(export, built(name), tmp_path)
    for key, value in options.items():
        try:
            outcome = written(partial(export, **{key: value}), built(name), tmp_path / key)
        except InputError as error:
            outcome = str(error)
        refused = isinstance(outcome, str)
        assert key in outcome if refused else outcome != plain
        assert (tmp_path / key).exists() != refused


def test_only_a_fit_to_data_has_a_band():
    def labels(name):
        return plot.curve(built(name), ax=Figure().add_subplot()).get_legend_handles_labels()[1]

    assert "95% band" in labels("PWASRegressor")
    assert "95% band" not in labels("Approximation")


def test_a_plot_runs_along_the_inputs_that_are_not_held():
    ax = plot.function(built("Fit"), at={0: 0.25})
    assert (ax.get_xlabel(), ax.get_title()) == ("x1", "at x0 = 0.25")
    for draw in (plot.contour, plot.terms):
        with pytest.raises(InputError, match="at cannot hold x0"):
            draw(built("Fit"), at={0: 0.25})
