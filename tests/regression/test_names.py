"""One spelling of a column serves every option, in Python as in the command."""

import numpy as np
import pandas as pd
import pytest
from matplotlib.figure import Figure

import mobydic
from mobydic import Bounds, InputError, Monotone, Times
from mobydic.sklearn import PWASRegressor


@pytest.fixture
def cell(rng):
    """A simulated battery log, with units in its names."""
    soc, current = rng.uniform(10, 90, 300), rng.uniform(-5, 3, 300)
    volts = 3 + 0.01 * soc + 0.02 * current + rng.normal(0, 0.002, 300)
    return pd.DataFrame({"SOC (%)": soc, "Cell current [A]": current, "U [V]": volts})


@pytest.fixture(params=["frame", "file"])
def source(request, cell, tmp_path):
    cell.to_csv(tmp_path / "cell.csv", index=False)
    return cell if request.param == "frame" else tmp_path / "cell.csv"


def test_every_option_takes_a_name_without_its_unit_or_case(source, cell):
    def fitted(rows, soc, current, volts):
        resistance = Times(current, soc)
        return mobydic.fit(
            rows,
            volts,
            terms=[soc, resistance],
            grid={soc: 3},
            domain={soc: (0, 100)},
            constraints=[Monotone(soc, term=0), Bounds(0, term=resistance, output=volts)],
            lam=1e-6,
        ).function

    short, exact = fitted(source, "soc", "Cell current", "u"), fitted(cell, *cell.columns)
    assert (*short.input_names, *short.output_names) == tuple(cell.columns)
    np.testing.assert_allclose(short.weights, exact.weights)


def test_a_name_that_fits_two_columns_or_has_another_unit_is_refused(cell):
    cell.columns = ["p [bar]", "p [kPa]", "y"]
    with pytest.raises(InputError, match=r"could be any of 'p \[bar\]', 'p \[kPa\]'"):
        mobydic.fit(cell, "y", grid=2, constraints=Monotone("p"))
    with pytest.raises(InputError, match="Unknown column in grid"):
        mobydic.fit(cell, "y", grid={"p [psi]": 2})


def test_an_exact_name_wins_over_another_case(cell):
    cell.columns = ["T", "t", "y"]
    assert mobydic.fit(cell, "y", inputs="t", grid=2).function.input_names == ("t",)


@pytest.mark.parametrize("options", [{"grid": 3}, {"terms": [0, 1]}, {"grid": {0: [0, 50, 100]}}])
def test_a_domain_may_name_some_inputs_only(cell, options):
    found = mobydic.fit(cell, "U", domain={"soc": (0, 100)}, **options).function.domain
    unstated = mobydic.fit(cell, "U", **options).function.domain
    assert found[:, 0].tolist() == [0, 100]
    np.testing.assert_array_equal(found[:, 1], unstated[:, 1])


def test_a_domain_by_name_equals_the_two_rows(cell):
    X, y = cell.iloc[:, :2], cell.iloc[:, 2]
    named, rows = {1: (-9, 9), "soc": (0, 100)}, [[0, -9], [100, 9]]
    expected = mobydic.fit(X, y, grid=3, domain=rows).function
    estimator = PWASRegressor(grid=3, domain=named).fit(X, y)
    growing = mobydic.IncrementalFit(grid=3, domain=named).partial_fit(X, y)
    for function in (estimator.function_, growing.result.function):
        np.testing.assert_allclose(function(X), expected(X))
    inverse = mobydic.invert(expected, "soc", domain={"soc": (20, 60)})
    assert inverse.function.domain[:, 1].tolist() == [-9, 9]
    assert inverse.function.domain[1, 0] == pytest.approx(expected([60, 9]))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"domain": {"soc": (20, 100)}}, "outside the domain"),
        ({"domain": {"soc": (0, 50, 100)}}, "must be a pair"),
        ({"domain": {"soc": (100, 0)}}, "greater maxima"),
        ({"domain": {"soc": (0, 100), 0: (0, 99)}}, "twice"),
        ({"domain": {"sock": (0, 100)}}, "Unknown input in domain"),
        ({"domain": {"soc": (0, 100)}, "grid": {"soc": [0, 95]}}, "must start and end"),
    ],
)
def test_a_wrong_domain_is_refused(cell, options, message):
    with pytest.raises(InputError, match=message):
        mobydic.fit(cell, "U", **{"grid": 2} | options)


def test_a_plot_takes_the_rows_as_fit_does(source, cell):
    result = mobydic.fit(source, "U", grid=2)
    ax = mobydic.plot.residuals(result, source, "U", ax=Figure().subplots())
    with pytest.raises(InputError, match="y must name the column"):
        mobydic.plot.slices(result, "cell.csv")
    drawn = np.sort(ax.collections[0].get_offsets()[:, 1])
    np.testing.assert_allclose(drawn, np.sort(cell["U [V]"] - result.function(cell)), atol=1e-12)


def test_a_table_that_an_input_multiplies_is_named_as_a_ratio(cell):
    result = mobydic.fit(cell, "U", terms=["soc", Times("Cell current", "soc")], grid=2, lam=0)
    names = [table.output_names for table in result.function.tables]
    assert names == [("U [V]",), ("U per Cell current",)]


def test_a_name_may_lack_its_unit_and_have_underscores_at_once(source):
    result = mobydic.fit(source, "u", inputs=["cell_current"], grid=2, lam=1e-6)
    assert result.function.input_names == ("Cell current [A]",)
    with pytest.raises(InputError, match="Unknown"):
        mobydic.fit(source, "u", inputs=["cell_current [mA]"], grid=2, lam=1e-6)
