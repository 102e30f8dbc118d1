"""Codes whose step and offset the user states."""

import re
from ast import literal_eval
from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from mobydic import InputError, PWASFunction
from mobydic.export import FixedPoint, export_c, export_vhdl
from mobydic.export.layout import TableLayout
from mobydic.export.scaling import Word
from tests.export.support import FUNCTIONS, error_in_codes, needs, random_codes, random_points


def kelvin(codes):
    """A simulated 10 kOhm thermistor with B = 3950 K, in a divider on a 12-bit converter."""
    return 1 / (1 / 298.15 + np.log(codes / (4096 - codes)) / 3950)


KNOTS = np.unique(np.rint(2056 - 1921 * np.cos(np.linspace(0, np.pi, 80))))
THERMISTOR = PWASFunction.from_table(KNOTS, kelvin(KNOTS))
RAW = {"input_scaling": [(1, 0)], "output_scaling": [(0.01, 0)]}


def some_scalings(f, word, seed):
    """Return scalings under which each range takes a random part of the word's codes."""
    rng, (least, most), found = np.random.default_rng(seed), word.limits, []
    for low, high in (
        np.where(np.isfinite(f.domain), f.domain, [[0], [1]]),
        TableLayout.of(f).output_range,
    ):
        first, last = least + (most - least) * rng.uniform(
            [[0], [0.6]], [[0.4], [1]], (2, len(low))
        )
        step = (high - low) / (last - first)
        found.append(np.column_stack([step, low - step * first]))
    return found


@settings(max_examples=100)
@given(FUNCTIONS, st.integers(4, 32), st.booleans(), st.integers(0, 99))
def test_any_scaling_is_kept_and_the_error_stays_within_one_code(f, bits, signed, seed):
    word = Word(bits, signed)
    scalings = some_scalings(f, word, seed)
    model = FixedPoint.of(TableLayout.of(f), word, word, scalings=scalings)
    for scaling, pairs in zip((model.x, model.y), scalings, strict=True):
        np.testing.assert_array_equal([scaling.step, scaling.offset], pairs.T)
    ends = [model.x.lowest, model.x.lowest + 1, model.x.highest - 1, model.x.highest]
    codes = np.vstack([random_codes(model, 500), *ends])
    results = model(codes)
    assert (error_in_codes(f, model, codes, results) <= model.error_codes).all()
    assert (model.error_codes <= 1).all()
    assert ((model.y.lowest <= results) & (results <= model.y.highest)).all()
    points = random_points(f, 500)
    assert (
        np.abs(model.predict(points) - f(points)) <= model.worst_error + model.input_error
    ).all()


@needs("gcc", "ghdl")
@settings(max_examples=6)
@given(FUNCTIONS, st.sampled_from([16, 32]), st.sampled_from(["fast", "small"]))
def test_the_c_and_the_vhdl_follow_the_model(tmp_path_factory, f, bits, architecture):
    folder = tmp_path_factory.mktemp("code")
    options = dict(zip(RAW, some_scalings(f, Word(bits), 0), strict=True))
    c = export_c(f, folder, dtype=f"int{bits}", **options)
    vhdl = export_vhdl(f, folder, bits=bits, architecture=architecture, **options)
    assert (c.verify(sanitize=True).error <= c.model.y.step).all()
    assert (vhdl.verify(random_points(f, 50, reach=0.2)).error <= vhdl.model.y.step).all()


@needs("gcc")
def test_raw_codes_give_hundredths_of_a_kelvin(tmp_path):
    report, codes = export_c(THERMISTOR, tmp_path, dtype="uint16", **RAW), np.arange(4096)
    assert np.abs(report.run(codes) / 100 - kelvin(np.clip(codes, 135, 3977))).max() < 0.1
    assert report.input_error == 0


@pytest.mark.parametrize(
    ("export", "options"), [(export_c, {"dtype": "uint16"}), (export_vhdl, {"signed": False})]
)
def test_a_table_on_codes_is_not_stretched_and_both_cures_work(export, options, tmp_path):
    with pytest.raises(InputError, match="input_codes would stretch input 0") as refusal:
        export(THERMISTOR, tmp_path, input_codes=(0, 4095), **options)
    raw, stretched = (
        export(THERMISTOR, tmp_path, input_scaling=literal_eval(advice), **options).model
        for advice in re.findall(r"input_scaling=(\[.*?\])", str(refusal.value))
    )
    assert raw.y.decode(raw([500])) == pytest.approx(kelvin(500), abs=0.1)
    assert (stretched.x.lowest, stretched.x.highest) == (0, 4095)
    own = export(THERMISTOR, tmp_path, input_codes=(135, 3977), **options).model
    assert own([500]) == raw([500])


def test_a_converter_may_stop_one_code_short_of_the_domain(tmp_path):
    f = PWASFunction.from_table([0, 3.3], [0, 33])
    model = export_vhdl(f, tmp_path, signed=False, input_scaling=(3.3 / 4096, 0)).model
    assert model.y.decode(model([4095])) == pytest.approx(33 * 4095 / 4096, abs=model.y.step[0])
    assert model.input_error == pytest.approx(33 / 4096)


def test_the_shortest_word_that_holds_a_scaling_is_chosen(tmp_path):
    assert export_c(THERMISTOR, tmp_path, dtype="fixed", **RAW).dtype == "int32_t"
    assert export_vhdl(THERMISTOR, tmp_path, tolerance=0.01, **RAW).model.y.word.bits == 17


def test_a_scaling_that_does_not_fit_is_refused_with_one_that_does(tmp_path):
    with pytest.raises(InputError, match="output 0 runs from code") as refusal:
        export_c(THERMISTOR, tmp_path, dtype="int16", **RAW)
    advice = literal_eval(str(refusal.value).split("such as ")[1])
    report = export_c(THERMISTOR, tmp_path, dtype="int16", output_scaling=advice)
    assert report.worst_error <= advice[0] < 0.01


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"input_scaling": (0, 0)}, "a step above 0"),
        ({"output_scaling": [(1, 0), (1, 0)]}, "output_scaling must be a pair"),
        ({"input_scaling": (1, np.nan)}, "input_scaling must be finite"),
        ({"input_scaling": (5000, 0)}, "wider than the range of input 0"),
        ({"input_scaling": (1e-320, 0)}, "runs from code inf"),
        ({"input_scaling": (1, 0), "input_codes": (0, 9)}, "without input_codes"),
        ({"input_scaling": (1, 0), "dtype": "float"}, "for fixed point"),
    ],
)
def test_bad_scalings_are_named(options, message, tmp_path):
    with pytest.raises(InputError, match=message):
        export_c(THERMISTOR, tmp_path, **{"dtype": "int16"} | options)


def test_codes_outside_the_domain_cannot_extend(tmp_path):
    with pytest.raises(InputError, match="input_scaling leaves codes outside"):
        export_c(replace(THERMISTOR, outside="extend"), tmp_path, dtype="uint16", **RAW)
