import subprocess
import sys

import numba
import numpy as np

from mobydic.compiling import compiled


def test_importing_loads_nothing_heavy():
    script = "import sys, mobydic; print(*sys.modules)"
    loaded = set(subprocess.check_output([sys.executable, "-c", script], text=True).split())
    assert "mobydic" in loaded
    assert not loaded & {"cvxpy", "matplotlib", "pandas", "sklearn", "dask", "osqp", "highspy"}


def test_kernels_compile_where_no_cache_can_be_written(monkeypatch):
    monkeypatch.setattr(numba.core.caching.CacheImpl, "_locator_classes", [])
    assert compiled(lambda x: 2 * x[0])(np.ones(1)) == 2
