import os
from collections import Counter

import numpy as np
import pytest
from hypothesis import settings

os.environ.setdefault("MPLBACKEND", "agg")


def pytest_addoption(parser):
    parser.addoption(
        "--exhaustive", action="store_true", help="run the slow tests too, and every case of each"
    )


def pytest_configure(config):
    config.addinivalue_line(
        "markers",
        "exhaustive(sample=None): needs --exhaustive. With sample=n, every n-th case always runs",
    )
    examples = 30 if config.getoption("--exhaustive", False) else 10
    settings.register_profile(
        "seeded", derandomize=True, deadline=None, max_examples=examples, database=None
    )
    settings.load_profile("seeded")
    if config.getoption("numprocesses", None):  # the workers inherit it, and share the cores
        os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")


def pytest_collection_modifyitems(config, items):
    if config.getoption("--exhaustive", False):
        return
    kept, left, seen = [], [], Counter()
    for item in items:
        mark, test = item.get_closest_marker("exhaustive"), item.nodeid.partition("[")[0]
        sample = mark.kwargs.get("sample") if mark else 1
        (kept if sample and seen[test] % sample == 0 else left).append(item)
        seen[test] += 1
    config.hook.pytest_deselected(items=left)
    items[:] = kept


@pytest.fixture
def rng():
    return np.random.default_rng(0)
