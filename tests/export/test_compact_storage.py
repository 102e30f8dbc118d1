"""Tables in few bytes, and weights that a running program rewrites."""

import re
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from mobydic import Basis, Grid, InputError, PWASFunction, Times, fit, identify
from mobydic.export import export_c
from mobydic.export.compact import CompactFixedPoint
from tests.export.support import STRICT, error_in_codes, needs, random_codes, run
from tests.export.test_c_targets import passes_on_avr

CODES = {"input_scaling": (1, 0), "output_scaling": (1, 0)}
SPACINGS = {
    "shift": lambda rng: 100 + 2.0 ** rng.integers(0, 10) * np.arange(rng.integers(2, 6)),
    "even": lambda rng: np.linspace(7, rng.integers(20, 30_000), rng.integers(2, 6)),
    "even between codes": lambda rng: np.linspace(0.3, rng.uniform(500, 4000), 4),
    "8 bits": lambda rng: np.sort(rng.permutation(256)[:4]),
    "codes": lambda rng: np.sort(rng.permutation(30_000)[:5]),
    "between codes": lambda rng: np.cumsum(rng.uniform(50, 900, 4)),
}


def on_codes(seed, terms, spacings, outputs=1, size=3000.0, interpolation="simplicial", low=0):
    """Return a rough sum whose inputs and outputs are in codes, from `low` up."""
    rng = np.random.default_rng(seed)
    knots = [low + SPACINGS[spacing](rng) for spacing in spacings]
    grids = [(Grid([knots[k] for k in columns]), columns) for columns in terms]
    basis = Basis(grids, interpolation=interpolation)
    weights = (low + rng.uniform(0, size, (basis.size, outputs))) / len(terms)
    return PWASFunction(basis, weights[:, 0] if outputs == 1 else weights)


def near_knots(f, model, count=2000):
    """Return codes from all over the word, in the domain, and beside the knots."""
    rng, (low, high) = np.random.default_rng(3), (model.x.lowest, model.x.highest)
    inside = rng.integers(low, high + 1, (count, f.inputs))
    for grid, columns in f.basis.terms:
        for k, knots in zip(columns, grid.knots, strict=True):
            rows = rng.random(count) < 0.3
            inside[rows, k] = np.rint(rng.choice(knots, rows.sum())) + rng.integers(
                -1, 2, rows.sum()
            )
    return np.vstack([np.clip(inside, *model.x.word.limits), random_codes(model, 200)])


TABLES = st.fixed_dictionaries(
    {
        "seed": st.integers(0, 10**6),
        "terms": st.lists(
            st.lists(st.integers(0, 3), min_size=1, max_size=4, unique=True), min_size=1, max_size=3
        ),
        "spacings": st.lists(st.sampled_from(list(SPACINGS)), min_size=4, max_size=4),
        "outputs": st.integers(1, 2),
        "size": st.sampled_from([100.0, 3000.0, 32_000.0]),
        "interpolation": st.sampled_from(["simplicial", "multilinear"]),
    }
)
WORDS = st.sampled_from(["int16", "uint16", "int32", "uint32"])
OPTIONS = st.sampled_from([{}, {"tolerance": 900}, {"storage": "ram"}])


def exported(table, dtype, options, folder):
    f = on_codes(**table, low=0 if dtype.startswith("u") else -3000)
    return f, export_c(f, folder, dtype=dtype, **CODES, **options)


@settings(max_examples=100)
@given(TABLES, WORDS, OPTIONS)
def test_the_bound_holds(tmp_path_factory, table, dtype, options):
    f, report = exported(table, dtype, options, tmp_path_factory.mktemp("c"))
    model = report.model
    codes = near_knots(f, model, 400)
    assert (error_in_codes(f, model, codes, model(codes)) <= model.error_codes).all()
    if "storage" not in options:
        assert model.error_codes.max() <= options.get("tolerance", 1)


@pytest.mark.exhaustive
@needs("gcc")
@settings(max_examples=20)
@given(TABLES, WORDS, OPTIONS)
def test_the_c_is_bit_exact_under_the_sanitizers(tmp_path_factory, table, dtype, options):
    f, report = exported(table, dtype, options, tmp_path_factory.mktemp("c"))
    codes = near_knots(f, report.model)
    np.testing.assert_array_equal(report.run(codes, sanitize=True), report.model(codes))


@needs("avr-gcc", "simavr")
@settings(max_examples=15)
@given(TABLES, WORDS, OPTIONS)
def test_the_c_is_bit_exact_where_int_has_16_bits(tmp_path_factory, table, dtype, options):
    folder = tmp_path_factory.mktemp("c")
    small = table | {"terms": [columns[:2] for columns in table["terms"]]}
    exported(small, dtype, options, folder)
    assert passes_on_avr(folder, "table_self_test() == 0")


def test_knots_take_their_codes_width_and_equal_lists_are_stored_once(tmp_path, rng):
    wide, narrow = [0, 300, 1000, 4095], [3, 10, 200]
    f = PWASFunction.from_table([wide, wide, narrow], rng.integers(0, 5000, (4, 4, 3)))
    report = export_c(f, tmp_path, dtype="int16", **CODES)
    assert report.bytes == 2 * 48 + 2 * len(wide) + len(narrow)
    assert export_c(f, tmp_path).bytes == 4 * (48 + len(wide) + len(narrow))


def test_weights_take_8_bits_if_that_loses_nothing_or_the_tolerance_allows(tmp_path, rng):
    def size(values, **options):
        f = PWASFunction.from_table([64 * np.arange(20)], values)
        return export_c(f, tmp_path, dtype="int16", **CODES, **options).bytes

    assert size(rng.integers(-9000, -8750, 20)) == 20
    assert size(values := rng.integers(0, 2000, 20)) == 40
    assert size(values, tolerance=10) == 20


def test_a_sum_takes_the_word_asked_for_if_the_tolerance_allows(tmp_path, rng):
    basis = Basis([(Grid([np.linspace(0, 1, 9)] * 2), columns) for columns in [(0, 1), (1, 2)]])
    f = PWASFunction(basis, rng.random(basis.size))
    assert export_c(f, tmp_path, dtype="int16").bytes >= 4 * f.size
    report = export_c(f, tmp_path, dtype="int16", tolerance=1e-3)
    X = rng.random((5000, 3))
    assert report.bytes == 2 * f.size
    assert np.abs(report.model.predict(X) - f(X)).max() <= 1e-3


def test_knots_between_codes_use_the_words_spare_bits(tmp_path):
    knots = 135 + 3842 * np.linspace(0, 1, 30) ** 1.5
    f = PWASFunction.from_table(knots, 400 - 2.5 * np.sqrt(knots))
    report = export_c(f, tmp_path, dtype="uint16", input_scaling=(1, 0), output_scaling=(0.01, 0))
    codes = np.arange(4096)
    assert isinstance(report.model, CompactFixedPoint)
    assert report.bytes == 4 * 30
    assert np.abs(report.model(codes) - 100 * f(codes)).max() <= 1


@needs("gcc")
@pytest.mark.parametrize("interpolation", ["simplicial", "multilinear"])
@pytest.mark.parametrize("options", [{}, {"storage": "ram"}], ids=["flash", "ram"])
def test_a_table_that_an_input_multiplies_is_compact_too(interpolation, options, tmp_path, rng):
    X = rng.integers(0, 1000, (400, 3)).astype(float)
    f = fit(
        *(X, X[:, 0] + X[:, 2] * np.sin(X[:, 1] / 300)),
        terms=[(0,), Times(2, (0, 1))],
        grid=[[0, 300, 1000], 4, 1],
        domain=[[0] * 3, [1000] * 3],
        interpolation=interpolation,
        lam=1e-6,
    ).function
    report = export_c(f, tmp_path, dtype="int16", **CODES, **options)
    assert isinstance(report.model, CompactFixedPoint)
    assert report.verify(sanitize=True).error <= report.rounding_error


@needs("gcc")
def test_a_tolerance_narrows_a_sensors_table(tmp_path, rng):
    u = rng.uniform(-1, 1, 600)
    z = np.tanh(u) + 0.5 * np.roll(u, 1) ** 2
    sensor = identify(u, None, z, windows=(2, 0, 0), structure="additive", grid=8)
    wide = export_c(sensor, tmp_path, dtype="int16")
    narrow = export_c(sensor, tmp_path, dtype="int16", tolerance=1e-3)
    assert narrow.table.bytes <= wide.table.bytes / 4
    assert narrow.verify(u, sanitize=True).error <= 1e-3
    with pytest.raises(InputError, match="no storage"):
        export_c(sensor, tmp_path, storage="ram")


def without_weights(report):
    return [
        re.sub(r"(_weights\d*\[\d+\] = )\{[^}]*\}", r"\1", report.files[k].read_text())
        for k in (0, 1, 3)
    ]


@pytest.mark.parametrize("dtype", ["float", "double", "int16", "uint32"])
def test_rewritable_code_does_not_depend_on_the_weights(dtype, tmp_path):
    options = {"dtype": dtype, "storage": "ram"} | (CODES if "int" in dtype else {})
    f = on_codes(0, [(0, 1), (2,)], ["codes", "even", "between codes"])
    other = replace(f, weights=np.full(f.size, 77.0))
    first, second = (
        export_c(g, tmp_path / k, **options) for g, k in zip((f, other), "ab", strict=True)
    )
    assert without_weights(first) == without_weights(second)
    assert first.files[1].read_text() != second.files[1].read_text()


REWRITING = """
#include "table.h"
#include <stdio.h>
int main(void)
{
    %(T)s x[TABLE_INPUTS], y;
    FILE *in = fopen("in", "rb"), *out = fopen("out", "wb");
    if (%(reads)s) return 1;
    while (fread(x, sizeof x, 1, in)) {
        table(x, &y);
        fwrite(&y, sizeof y, 1, out);
    }
    return fclose(in) | fclose(out);
}
"""


@needs("gcc")
@pytest.mark.parametrize("dtype", ["int16", "uint16", "int32", "float32"])
@pytest.mark.parametrize(
    ("terms", "interpolation"),
    [([(0,)], "simplicial"), ([(0, 1)], "multilinear"), ([(0, 1), (2,), (1,)], "simplicial")],
)
def test_the_most_extreme_weights_overflow_nothing(dtype, terms, interpolation, tmp_path, rng):
    f = on_codes(1, terms, ["codes", "even", "shift"], interpolation=interpolation)
    is_fixed = "int" in dtype
    report = export_c(f, tmp_path, dtype=dtype, storage="ram", **(CODES if is_fixed else {}))
    limits = np.iinfo(dtype) if is_fixed else np.finfo(dtype)
    ends = np.array([limits.min, limits.max], dtype)
    weights, X = rng.choice(ends, f.size), np.rint(rng.uniform(*f.domain, (3000, f.inputs)))
    (tmp_path / "in").write_bytes(weights.tobytes() + X.astype(dtype).tobytes())
    arrays = re.findall(r"extern \w+ (\w+)\[", report.files[0].read_text())
    reads = " || ".join(f"!fread({array}, sizeof {array}, 1, in)" for array in arrays)
    (tmp_path / "main.c").write_text(REWRITING % {"T": report.dtype, "reads": reads})
    checks = ["-fsanitize=address,undefined", "-fno-sanitize-recover=all"]
    run("gcc", *STRICT, *checks, "main.c", "table.c", folder=tmp_path)
    run("./a.out", folder=tmp_path)
    expected = np.clip(replace(f, weights=weights.astype(float))(X), *ends.astype(float))
    # With 32 bits, a fraction has no more places than a weight, so each axis may add a code.
    allowed = {"int32": 0.5 + sum(map(len, terms)), "float32": 2e-5 * float(limits.max)}
    results = np.fromfile(tmp_path / "out", dtype)
    np.testing.assert_allclose(results, expected, rtol=0, atol=allowed.get(dtype, 1))


def test_terms_that_pass_the_word_trade_constants(tmp_path):
    basis = Basis([(Grid([[0, 64]]), [0]), (Grid([[0, 64]]), [1])])
    f = PWASFunction(basis, [70_000, 70_100, -69_000, -68_000])
    model = export_c(f, tmp_path, dtype="uint16", storage="ram", **CODES).model
    assert model([[0, 0], [64, 32]]).tolist() == [1000, 1600]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"dtype": "int16", "storage": "ram"}, "needs an output_scaling"),
        ({"dtype": "fixed", "storage": "ram", **CODES}, "Name the word"),
        ({"dtype": "int16", "storage": "ram", "weight_bits": 8, **CODES}, "no weight_bits"),
        ({"storage": "eeprom"}, "storage"),
        ({"section": ".cal"}, "storage='ram'"),
        ({"storage": "ram", "section": '"))) int x; //'}, "section must be"),
    ],
)
def test_what_cannot_be_stored_so_is_refused(options, message, tmp_path):
    with pytest.raises(InputError, match=message):
        export_c(on_codes(0, [(0,)], ["codes"]), tmp_path, **options)
    assert not list(tmp_path.iterdir())


def a2ltool(*arguments, folder):
    """Merge the fragment into an empty project with an independent parser. Return its words."""
    program = Path(sys.executable).with_name("a2ltool")
    command = [program, "--create", "--strict", "--merge", "table.a2l", "--check", *arguments]
    done = subprocess.run([*command, "-o", "all.a2l"], cwd=folder, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    assert "No problems found" in done.stdout, done.stdout
    return re.sub(r"/\*.*?\*/", "", (folder / "all.a2l").read_text(), flags=re.DOTALL).split()


@needs("arm-none-eabi-gcc")
def test_a_calibration_tool_finds_the_array_in_its_section(tmp_path):
    f = PWASFunction.from_table(
        [[800, 2000, 6000], [0, 1]], [[1, 2], [3, 4], [5, 6]], input_names=['n "*/\\', "λ"]
    )
    scalings = {"input_scaling": [(0.25, 0), (0.01, 0)], "output_scaling": (0.5, -40)}
    export_c(
        f, tmp_path, dtype="int16", storage="ram", section=".cal", output_units=["°C"], **scalings
    )
    link = ["-g", "-Os", "-nostdlib", "-Wl,-e,table,--section-start=.cal=0x20004000"]
    run("arm-none-eabi-gcc", *STRICT, *link, "table.c", "-lgcc", folder=tmp_path)
    text = " ".join(a2ltool("--elffile", "a.out", "--update", "ADDRESSES", folder=tmp_path))
    assert "MAP 0x20004000 table_layout" in text
    assert "SWORD ROW_DIR" in text
    assert "COEFFS_LINEAR 0.5 -40 " in text
    assert re.findall(r"begin FIX_AXIS_PAR_LIST (.*?) /end", text) == ["3200 8000 24000", "0 100"]


@pytest.mark.parametrize("dtype", ["float", "double", "uint32"])
@pytest.mark.parametrize("outputs", [1, 2])
def test_the_fragment_of_any_sum_parses(dtype, outputs, tmp_path):
    f = on_codes(0, [(0,), (0, 1, 2), (0, 1, 2, 3, 4)], ["shift", "8 bits", *["even"] * 3], outputs)
    export_c(f, tmp_path, dtype=dtype, storage="ram", **(CODES if "int" in dtype else {}))
    kinds = [["CURVE", "CUBOID", "CUBE_5"], ["MAP", "CUBE_4", "VAL_BLK"]][outputs - 1]
    assert set(kinds) <= set(a2ltool(folder=tmp_path))
