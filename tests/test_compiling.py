"""The kernels run whatever the state of numba's cache and settings."""

import errno
import os
import subprocess
import sys

import numba
import numpy as np
import pytest
from numba.core import caching

from mobydic.compiling import compiled


def double(x):
    return 2 * x[0]


def hits():
    """Run the function as a new process would, and count its loads from the cache."""
    function = compiled(double)
    assert function(np.ones(1)) == 2
    return function.stats.cache_hits.total()


def changed(data, at):
    return data[:at] + bytes([data[at] ^ 0x10]) + data[at + 1 :]


DAMAGE = {
    "empty": lambda data: b"",
    "cut": lambda data: data[: len(data) // 2],
    "zeros": lambda data: bytes(len(data)),
    "one bit": lambda data: changed(data, len(data) // 10),
}


@pytest.fixture
def folder(tmp_path, monkeypatch):
    monkeypatch.setattr(numba.config, "CACHE_DIR", str(tmp_path))
    return tmp_path


@pytest.mark.parametrize("suffix", ["nbi", "nbc"])
@pytest.mark.parametrize("damage", DAMAGE.values(), ids=DAMAGE)
def test_a_damaged_cache_is_rebuilt(folder, suffix, damage):
    assert hits() == 0
    (file,) = folder.rglob(f"*.{suffix}")
    file.write_bytes(damage(file.read_bytes()))
    assert [hits(), hits()] == [0, 1]


def test_the_code_of_another_signature_is_not_run(folder):
    assert [hits(), compiled(double)(np.ones(1, np.int8))] == [0, 2]
    own, other = sorted(folder.rglob("*.nbc"))
    own.write_bytes(other.read_bytes())
    assert [hits(), hits()] == [0, 1]


def test_a_full_disk(folder, monkeypatch):
    def full(*_):
        raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr(caching.IndexDataCacheFile, "_open_for_write", full)
    assert [hits(), hits()] == [0, 0]


def test_no_folder_for_a_cache(monkeypatch):
    monkeypatch.setattr(caching.CacheImpl, "_locator_classes", [])
    assert [hits(), hits()] == [0, 0]


@pytest.mark.exhaustive
def test_numba_disable_jit_is_left_to_the_users_own_code(tmp_path):
    script = (
        "import mobydic, numba\n"
        "print(mobydic.PWASFunction.from_table([0, 2], [1, 5])(0.5), numba.njit(lambda: 0))"
    )
    settings = {"NUMBA_DISABLE_JIT": "1", "NUMBA_CACHE_DIR": str(tmp_path)}
    printed = subprocess.check_output([sys.executable, "-c", script], env=os.environ | settings)
    assert printed.startswith(b"2.0 <function <lambda>")
