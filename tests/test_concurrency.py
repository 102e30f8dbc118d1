"""The library from several threads at once, and from workers of every kind."""

import multiprocessing
import os
import subprocess
import sys
from functools import partial

import joblib
import numpy as np
import pytest
from numpy.testing import assert_allclose

from mobydic import threads
from tests.workloads import JOBS, all_at_once, search, write_table

forks = pytest.mark.skipif(sys.platform != "linux", reason="needs fork")
pytestmark = pytest.mark.filterwarnings("ignore:.*multi-threaded:DeprecationWarning")


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    write_table(path := tmp_path_factory.mktemp("log"))
    return path


@pytest.fixture(scope="module")
def expected(folder):
    """Finding these also leaves this process's pools in use, before any fork."""
    return [job(folder) for job in JOBS]


def assert_same(found, expected):
    for own, alone in zip(found, expected, strict=True):
        assert_allclose(own, alone, rtol=1e-7, atol=1e-9)


def python(*arguments, **environment):
    environment = os.environ | environment | {"PYTHONPATH": os.pathsep.join(sys.path)}
    command = [sys.executable, *map(str, arguments)]
    return subprocess.check_output(command, env=environment, text=True, timeout=300)


def test_threads_in_a_process_that_has_imported_nothing_yet(folder, expected):
    python("-m", "tests.workloads", folder)
    assert_same(np.load(folder / "found.npz").values(), expected)


@pytest.mark.exhaustive
def test_threads_that_all_compile_the_same_kernels(tmp_path):
    script = (
        "from tests.workloads import *; print(*np.ravel(all_at_once([matlab] * 3, None)), sep=',')"
    )
    found = python("-c", script, NUMBA_CACHE_DIR=str(tmp_path)).split(",")
    assert_allclose(np.array(found, float), [JOBS[-1](None)[0]] * 3)


def test_a_thread_that_outlives_the_main_one(expected):
    script = (
        "import threading; from tests.workloads import many_rows; many_rows(None)\n"
        "def late(): threading.main_thread().join(); print(many_rows(None)[0])\n"
        "threading.Thread(target=late).start()"
    )
    assert float(python("-c", script)) == pytest.approx(expected[0][0])


@forks
def test_forked_workers_and_their_threads(folder, expected):
    with multiprocessing.get_context("fork").Pool(1) as pool:
        assert_same(pool.apply_async(all_at_once, (JOBS, folder)).get(120), expected)


@forks
def test_a_fork_while_another_thread_limits_blas(folder, expected):
    with threads._limit_lock:
        pool = multiprocessing.get_context("fork").Pool(1)
    with pool:
        assert_same([pool.apply_async(search, (folder,)).get(60)], [expected[JOBS.index(search)]])


def test_joblib_workers(folder, expected):
    tasks = (joblib.delayed(partial(job, folder))() for job in JOBS)
    assert_same(joblib.Parallel(n_jobs=2, timeout=120)(tasks), expected)
