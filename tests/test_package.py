import re
import subprocess
import sys
from collections import Counter
from pathlib import Path

import mobydic


def test_importing_loads_nothing_heavy():
    script = "import sys, mobydic; print(*sys.modules)"
    loaded = set(subprocess.check_output([sys.executable, "-c", script], text=True).split())
    assert "mobydic" in loaded
    assert not loaded & {"cvxpy", "matplotlib", "pandas", "sklearn", "dask", "osqp", "highspy"}


def test_no_two_classes_have_the_same_name():
    sources = (path.read_text("utf-8") for path in Path(mobydic.__file__).parent.rglob("*.py"))
    names = Counter(name for text in sources for name in re.findall(r"^class (\w+)", text, re.M))
    assert [name for name, count in names.items() if count > 1] == []


def test_a_small_fit_from_cached_kernels_loads_only_what_it_needs():
    script = "import sys, mobydic; mobydic.fit([[0], [1], [2]], [0, 1, 4], grid=2, lam=1)"
    command = [sys.executable, "-c", script + "; print(*sys.modules)"]
    subprocess.run(command, check=True, capture_output=True)  # which fills the cache
    loaded = set(subprocess.check_output(command, text=True).split())
    assert "numba" in loaded
    assert not loaded & {"numba.np.random.generator_core", "scipy.fft", "scipy.sparse.csgraph"}
