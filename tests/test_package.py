import subprocess
import sys


def test_importing_loads_nothing_heavy():
    script = "import sys, mobydic; print(*sys.modules)"
    loaded = set(subprocess.check_output([sys.executable, "-c", script], text=True).split())
    assert "mobydic" in loaded
    assert not loaded & {"cvxpy", "matplotlib", "pandas", "sklearn", "dask", "osqp", "highspy"}
