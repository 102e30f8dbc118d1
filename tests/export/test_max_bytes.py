"""`max_bytes`, and approximations that aim at an export."""

import numpy as np
import pandas as pd
import pytest

import mobydic
from mobydic import InputError, Monotone, approximate, export_c
from mobydic.constraints import Fixed
from tests.export.support import needs, run

RAW = {"dtype": "uint16", "input_scaling": (1, 0), "output_scaling": (0.01, 0)}
THERMISTOR = [[135], [3977]]


def kelvin(codes):
    return 1 / (1 / 298.15 + np.log(codes[:, 0] / (4096 - codes[:, 0])) / 3950)


def waves(X):
    return np.sin(X[:, 0] / 40) * np.cos(X[:, -1] / 90)


def written(result, folder):
    report = export_c(result, folder, **result.exported.options)
    assert report.bytes == result.exported.bytes
    return report


@needs("gcc", "arm-none-eabi-gcc")
def test_a_thermistor_to_a_tenth_of_a_kelvin_takes_220_bytes_of_flash(tmp_path):
    result = approximate(kelvin, THERMISTOR, max_error=0.1, **RAW)
    report, codes = written(result, tmp_path), np.arange(135.0, 3978)[:, None]
    error = np.abs(0.01 * report.run(codes).ravel() - kelvin(codes)).max()
    assert result.exported.is_proven
    assert error <= report.worst_error[0] <= 0.1
    flags = ["-mcpu=cortex-m4", "-mthumb", "-Os", "-nostdlib", "-Wl,-e,table"]
    run("arm-none-eabi-gcc", *flags, "table.c", "-lgcc", folder=tmp_path)
    assert int(run("arm-none-eabi-size", "a.out", folder=tmp_path).split()[6]) <= 220


def test_every_code_is_checked(tmp_path):
    def spiked(X):  # at one code in a million, which no sampling finds
        assert (X % 1 == 0).all() or len(X) <= 2**15  # only the first scan lies between codes
        return X[:, 0] / 1e4 + 5.0 * (X[:, 0] == 654_321)

    result = approximate(spiked, [[0], [10**6]], max_error=0.1, dtype="int32", input_scaling=(1, 0))
    model, codes = written(result, tmp_path).model, np.arange(654_000.0, 655_000)[:, None]
    assert np.abs(model.predict(codes).ravel() - spiked(codes)).max() <= 0.1


def test_the_proof_covers_two_inputs_and_two_outputs(tmp_path):
    def both(X):
        return np.column_stack([waves(X), 100 * np.sqrt(X[:, 0] + X[:, 1] + 30)])

    options = {"dtype": "int16", "input_scaling": (1, 0)}
    result = approximate(both, [[0, 0], [127, 127]], max_error=[0.05, 9], **options)
    codes = np.indices((128, 128)).reshape(2, -1).T.astype(float)
    errors = np.abs(written(result, tmp_path).model.predict(codes) - both(codes)).max(axis=0)
    assert (errors <= result.exported.worst_error).all()
    assert (result.exported.worst_error <= [0.05, 9]).all()
    table_errors = np.abs(result.function(codes) - both(codes)).max(axis=0)
    np.testing.assert_allclose(result.max_error, table_errors)


def test_a_multilinear_table_keeps_within_the_bytes(tmp_path):
    options = {"dtype": "int16", "interpolation": "multilinear", "loss": "squared"}
    result = approximate(waves, [[0, 0], [255, 255]], max_bytes=120, **options)
    assert result.function.basis.is_multilinear
    assert 90 <= written(result, tmp_path).bytes <= 120


def test_spacing_and_width_follow_the_function(tmp_path):
    smooth = approximate(waves, [[0], [255]], max_error=0.03, dtype="int16")
    assert written(smooth, tmp_path).bytes == smooth.function.size  # even knots, 8-bit weights
    assert not smooth.exported.is_proven
    fine = approximate(kelvin, THERMISTOR, max_error=0.02, **RAW)
    assert fine.exported.bytes == 4 * fine.function.size  # 16 bits for a knot and for a weight


def test_the_word_is_chosen_too(tmp_path):
    for error, word in ((1e-3, "int16_t"), (1e-5, "int32_t")):
        result = approximate(waves, [[0], [99]], max_error=error, dtype="fixed")
        report = written(result, tmp_path)
        assert report.dtype == word
        assert report.bytes <= 8 * result.function.size


def test_constraints_keep_their_knots(tmp_path):
    rules = [Monotone(0, increasing=False), Fixed([[2048]], [298.15])]
    result = approximate(kelvin, THERMISTOR, max_error=0.2, constraints=rules, **RAW)
    model = written(result, tmp_path).model
    assert model([2048]) == 29815
    assert (np.diff(model(np.arange(4096))) <= 0).all()


@pytest.mark.parametrize("options", [{}, RAW, {"dtype": "int32"}], ids=["float", "raw", "int32"])
def test_more_bytes_buy_a_smaller_error(options, tmp_path):
    errors = []
    for budget in (60, 240):
        result = approximate(kelvin, THERMISTOR, max_bytes=budget, **options)
        assert 0.8 * budget <= written(result, tmp_path).bytes <= budget
        errors.append(result.exported.worst_error[0])
    assert errors[1] < errors[0] / 5


def test_a_given_grid_narrows_its_weights_to_fit(tmp_path):
    result = approximate(waves, [[0], [255]], 31, max_bytes=40, dtype="int16")
    assert written(result, tmp_path).bytes == 32


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"max_bytes": 3}, "smallest table takes"),
        ({"max_bytes": 50, "max_error": 0.1}, "max_error takes"),
        ({"max_bytes": 50, "grid": 40}, "this grid takes 176"),
        ({"max_bytes": 2.5}, "max_bytes"),
        ({"max_error": 0.004, **RAW}, "Rounding alone"),
        ({"input_scaling": (1, 0)}, "need a dtype"),
        ({"dtype": "int16", "output_scaling": (0.001, 0)}, "a scaling that fits"),
        ({"dtype": "int16", "outside": "extend"}, "cannot extend"),
    ],
)
def test_what_no_export_can_meet_is_refused(options, message):
    with pytest.raises(InputError, match=message):
        approximate(kelvin, THERMISTOR, **options)


@pytest.mark.parametrize(("dtype", "budget"), [(None, 100), (None, 400), ("int16", 300)])
def test_a_fit_keeps_within_the_exports_real_size(dtype, budget, tmp_path, rng):
    X = rng.uniform(0, 255, (1500, 2))
    result = mobydic.fit(X, waves(X), max_bytes=budget, dtype=dtype)
    assert budget / 2 <= export_c(result, tmp_path, dtype=dtype or "float").bytes <= budget


def test_a_fit_refuses_what_cannot_fit(rng):
    X = rng.random((200, 2))
    with pytest.raises(InputError, match="this model takes 348 in float"):
        mobydic.fit(X, X[:, 0], grid=8, max_bytes=300)
    with pytest.raises(InputError, match="smallest model"):
        mobydic.fit(X, X[:, 0], max_bytes=4)
    with pytest.raises(InputError, match="needs max_bytes"):
        mobydic.fit(X, X[:, 0], dtype="int16")


def test_the_export_that_was_aimed_at_is_the_default_even_from_a_file(tmp_path):
    curve = approximate(kelvin, {"code": (135, 3977)}, max_error=0.1, output_names="T", **RAW)
    loaded = mobydic.load(mobydic.save(curve, tmp_path / "a.json"))
    again = mobydic.load(mobydic.save(loaded, tmp_path / "b.json"))
    codes = np.arange(135, 3978)[:, None]
    for model, options in ((curve, {}), (loaded, {}), (again, {"dtype": np.uint16})):
        report = export_c(model, tmp_path, **options)
        assert report.bytes == curve.exported.bytes
        assert abs(0.01 * report.model(codes).ravel() - kelvin(codes)).max() <= 0.1
        assert all(f'"{name}"' in str(report) for name in ("code", "T"))
    assert export_c(loaded, tmp_path, dtype="float").model is None
    assert export_c(loaded, tmp_path, output_scaling=(1 / 128, 0)).model.y.step == 1 / 128
    assert export_c(loaded, tmp_path, output_codes=(0, 60000)).model.y.highest == 60000


def test_a_fit_is_approximated_with_its_names_and_ranges(rng):
    X = rng.uniform(0, 100, (300, 2))
    rows = pd.DataFrame({"a": X[:, 0], "b": X[:, 1], "v": waves(X)})
    fitted = mobydic.fit(rows, "v", grid=8, domain=[[0, 0], [100, 100]])
    small = approximate(
        fitted, {"b": (20, 50)}, max_error=0.05, constraints=mobydic.Bounds(-1, 1.1, output="v")
    ).function
    assert (small.input_names, small.output_names) == (("a", "b"), ("v",))
    assert small.domain.tolist() == [[0, 20], [100, 50]]
    inside = rows[rows.b.between(20, 50)]
    assert abs(small(inside) - fitted.function(inside)).max() <= 0.05
    with pytest.raises(InputError, match="does not read 'b'"):
        approximate(mobydic.fit(rows, "v", terms=["a"], grid=4))
    with pytest.raises(InputError, match="domain is needed"):
        approximate(waves)
    with pytest.raises(InputError, match="output_names must be 1 strings"):
        approximate(waves, [0, 1], grid=2, output_names=["u", "v"])
