import os
import signal
import subprocess
import sys
import time

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal

import mobydic
from mobydic import InputError, OutsideDomainError, TooLargeError, fit
from mobydic.data import stream
from mobydic.data.assembly import trace_probes
from mobydic.data.reading import as_rows
from mobydic.data.stream import Mapped
from mobydic.regression import spec
from tests.big_data.cases import BOX, REREAD, SUMMABLE, assert_same_fit, cut, simulate

X, Y, W = simulate(3000)
y = Y[:, 0]
FIXED = {"grid": 4, "domain": BOX}

pytestmark = pytest.mark.usefixtures("small_pieces")


class Reiterable:
    def __init__(self, blocks):
        self.blocks, self.passes = blocks, 0

    def __iter__(self):
        self.passes += 1
        yield from self.blocks


@pytest.mark.parametrize(
    "options", [*SUMMABLE.values(), *REREAD.values()], ids=[*SUMMABLE, *REREAD]
)
def test_blocks_that_can_be_read_again_take_every_option(options):
    expected = fit(X, Y, weights=W, grid=4, **options)
    assert_same_fit(fit(cut((X, Y, W), 170), grid=4, **options), expected)


@pytest.mark.parametrize("options", SUMMABLE.values(), ids=SUMMABLE)
def test_a_generator_gives_the_batch_result(options):
    expected = fit(X, Y, weights=W, **FIXED, **options)
    assert_same_fit(fit(iter(cut((X, Y, W), 170)), **FIXED, **options), expected)


@given(st.lists(st.integers(0, 3000), max_size=6), st.sampled_from([list, iter, Reiterable]))
def test_any_cuts_give_the_dense_least_squares_solution(cuts, form):
    blocks = list(zip(*(np.split(own, sorted(cuts)) for own in (X, y, W)), strict=True))
    function = fit(form(blocks), grid=2, domain=BOX, lam=0).function
    rows = function.basis.matrix(X).toarray() * np.sqrt(W)[:, None]
    assert_allclose(function.weights, np.linalg.lstsq(rows, y * np.sqrt(W))[0], atol=1e-9)


def test_the_search_reads_a_function_of_blocks():
    options = {"max_weights": 60, "constraints": mobydic.Bounds(0, 2.5)}
    found = fit(lambda: iter(cut((X, y), 500)), **options)
    assert_same_fit(found, fit(X, y, **options), 1e-8)


def test_grid_and_domain_save_all_passes_but_one():
    fit(blocks := Reiterable(cut((X, y), 500)), **FIXED)
    assert blocks.passes == 1
    fit(blocks := Reiterable(cut((X, y), 500)), grid=4)
    assert blocks.passes == 2


def test_a_generator_may_refill_one_buffer():
    def refilled():
        own_X, own_y = np.empty((100, 3)), np.empty(100)
        for own_X[:], own_y[:] in cut((X, y), 100):
            yield own_X, own_y

    assert_same_fit(fit(refilled(), **FIXED), fit(X, y, **FIXED))
    assert_same_fit(fit(refilled, lam="kfold", **FIXED), fit(X, y, lam="kfold", **FIXED))


def test_data_frames_are_matched_by_name_and_may_hold_the_target():
    frame = pd.DataFrame(np.column_stack([X, y, W]), columns=[*"abc", "out", "w"])
    expected = fit(frame[[*"abc"]], frame.out, weights=frame.w, **FIXED)
    chunks = [frame[:1000], frame[:0], frame[1000:][["w", "c", "out", "b", "a"]]]
    for rows in (frame, iter(chunks)):
        found = fit(rows, "out", weights="w", **FIXED)
        assert_same_fit(found, expected)
        assert found.function.input_names == ("a", "b", "c")
        assert found.function.output_names == ("out",)
    assert fit(frame, "out", inputs=["c", "a"], grid=2).function.input_names == ("c", "a")


@pytest.mark.parametrize("noise", [1e-3, 1e-9, 0])
@pytest.mark.parametrize("offset", [0, 1e6])
@pytest.mark.parametrize("sweep", [False, True])
def test_one_pass_keeps_the_digits_of_a_near_exact_fit(rng, noise, offset, sweep):
    knots = [np.linspace(0, 1, 7)] * 3
    points = X[np.argsort(X[:, 0])] if sweep else X
    truth = mobydic.PWASFunction.from_table(knots, rng.normal(size=(7, 7, 7)))
    values = offset + truth(points) + noise * rng.normal(size=len(X))
    found = fit(iter(cut((points, values), 100)), grid=knots, lam=0)
    actual = np.sqrt(np.mean((found.function(points) - values) ** 2))
    floor = 3e-10 * values.std() * (noise == 0)  # as the docs state it
    assert found.rmse == pytest.approx(actual, rel=1e-3, abs=floor + 1e-15 * offset)
    assert actual <= 1.01 * noise + 1e-11 + 1e-15 * offset


def test_probes_do_not_depend_on_the_cuts_and_have_the_right_covariance():
    many = simulate(9000)
    basis = fit(X, y, grid=12, domain=BOX, lam=1).function.basis
    whole = trace_probes(basis, as_rows(*many, None).data)
    listed = as_rows(cut(many, 333), None, None, None).data
    one_shot = as_rows(iter(cut(many, 1234)), None, None, None).data
    for data in (listed, one_shot.summed(basis, searches=True)):
        assert_allclose(trace_probes(basis, data), whole, atol=1e-12)
    trace = many[2] @ basis.matrix(many[0]).power(2).sum(axis=1)
    assert np.mean(np.sum(whole**2, axis=0)) == pytest.approx(trace, rel=0.1)


def test_many_rows_are_dealt_to_folds_with_none_gathered(monkeypatch):
    listed = fit(X, y, weights=W, lam="kfold", **FIXED)
    monkeypatch.setattr(spec, "LISTED_ROWS", 100)
    monkeypatch.setattr(stream, "MOST_GATHERED", 100)
    dealt = fit(cut((X, y, W), 170), lam="kfold", **FIXED)
    assert_same_fit(dealt, fit(X, y, weights=W, lam="kfold", **FIXED))
    assert dealt.curve.score.min() == pytest.approx(listed.curve.score.min(), rel=0.03)
    with pytest.raises(TooLargeError, match='loss="huber" needs all the rows in memory'):
        fit(cut((X, y), 170), loss="huber", **FIXED)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({}, "grid and a domain up front"),
        ({"grid": [4, None, 4], "domain": BOX}, "grid and a domain up front"),
        ({"grid": 4}, "need the domain up front"),
        ({**FIXED, "loss": "huber"}, 'loss="huber" must read the rows again'),
        ({**FIXED, "lam": "loo"}, '"loo" must read'),
        ({**FIXED, "l1_ratio": 1}, '"kfold" must read'),
        ({**FIXED, "noise": W + 1}, "noise for each row must read"),
        ({**FIXED, "repeats": Y}, "repeats must read"),
        ({**FIXED, "weights": W}, "each brings its own weights"),
        ({**FIXED, "inputs": ["a"]}, "given by name"),
    ],
)
def test_what_one_pass_cannot_serve_is_refused_at_the_first_block(options, message):
    blocks = iter(cut((X, y), 100))
    with pytest.raises(InputError, match=message):
        fit(blocks, **options)
    assert len(list(blocks)) >= 29


@pytest.mark.parametrize("form", [list, iter])
def test_errors_name_the_row_among_all(form):
    def attempt(array, value):
        arrays = {"X": X.copy(), "y": y.copy(), "w": W + 1}
        arrays[array][2345] = value
        fit(form(cut(list(arrays.values()), 100)), **FIXED)

    with pytest.raises(OutsideDomainError, match=r"X has 1\.5 in row 2345, column 0"):
        attempt("X", 1.5)
    with pytest.raises(InputError, match="y has nan in row 2345"):
        attempt("y", np.nan)
    with pytest.raises(InputError, match=r"weights has -1\.0 in row 2345"):
        attempt("w", -1)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (([],), "hold no rows"),
        ((X,), "y is missing"),
        ((X.tolist(),), "y is missing"),
        (((X, y),), "must give blocks"),
        ((iter([X]), y), "y must be in them"),
        (([(X, y), (X[:, :2], y)],), "2 columns from row 3000 on, but 3 before"),
        (([(X, y), (X, y[:5])],), "y has 5 in the block from row 3000"),
        (([(X, y, 0 * W)],), "all zero"),
        ((iter([(X, y, 0 * W)]),), "all zero"),
    ],
)
def test_bad_blocks_are_explained(arguments, message):
    with pytest.raises(InputError, match=message):
        fit(*arguments, **FIXED)


def test_a_function_that_does_not_start_anew_is_caught():
    blocks = iter(cut((X, y), 100))
    with pytest.raises(InputError, match="gave 3,000 rows, and then 0"):
        fit(lambda: blocks, grid=4)


@pytest.mark.parametrize("mode", ["r", "r+", "c"])
def test_memory_maps(tmp_path, mode):
    np.save(tmp_path / "rows.npy", rows := np.column_stack([X, y]).astype(np.float32))
    mapped = np.load(tmp_path / "rows.npy", mmap_mode=mode)
    if mode != "r":
        mapped[::2, 3] = rows[::2, 3] = 0
    source = as_rows(mapped[:, :3], mapped[:, 3], None, None).data
    assert isinstance(source, Mapped) == (mode != "c" and os.name == "posix")
    for options in ({}, {"loss": "huber", "lam": 1e-3}):
        expected = fit(rows[:, :3], rows[:, 3], grid=4, **options)
        assert_same_fit(fit(mapped[:, :3], mapped[:, 3], grid=4, **options), expected)
    assert_array_equal(mapped, rows)


ENDLESS = """
import sys, numpy as np, mobydic
X = np.random.default_rng(0).random((10**5, 2))
mobydic.fit(X, X[:, 0], grid=8, lam=1)
assert not {"dask", "pyarrow", "pandas"} & set(sys.modules)
def blocks():
    for count in range(10**9):
        if count == 300:
            print("well under way", flush=True)
        yield X, X[:, 0] * X[:, 1]
mobydic.fit(blocks(), grid=8, domain=[[0, 0], [1, 1]])
"""


@pytest.mark.exhaustive
@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
def test_a_long_pass_keeps_to_its_memory_and_stops_on_ctrl_c():
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    script = "import signal; signal.signal(signal.SIGINT, signal.default_int_handler)" + ENDLESS
    with subprocess.Popen([sys.executable, "-c", script], **pipes) as process:
        try:
            assert process.stdout.readline(), process.stderr.read()
            with open(f"/proc/{process.pid}/status") as status:
                peak = next(int(line.split()[1]) for line in status if line.startswith("VmHWM"))
            process.send_signal(signal.SIGINT)
            assert "KeyboardInterrupt" in process.communicate(timeout=20)[1]
        finally:
            process.kill()
    assert peak < 500_000  # kB, of which the rows so far would take 720,000


def test_a_slow_pass_shows_its_progress_on_a_terminal(monkeypatch, capsys):
    def slowly():
        for block in cut((X, y), 1000):
            time.sleep(0.15)
            yield block

    monkeypatch.setattr("mobydic.progress.DELAY", 0.01)
    monkeypatch.setattr(sys.stderr, "isatty", lambda: True)
    fit(slowly, grid=4)
    shown = capsys.readouterr().err
    assert "Reading the rows: 2,000 rows" in shown
    assert "Reading the rows:  67%" in shown
