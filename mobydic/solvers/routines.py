"""BLAS and LAPACK routines, called in place on views and without the GIL.

SciPy's Python wrappers copy a view, and hold the GIL. So they cannot share work among threads, and
while one runs neither Ctrl-C nor the line of progress can act. These are the same routines, through
the pointers that SciPy publishes for Cython. Nothing checks the sizes that a caller passes.
"""

import ctypes
from functools import cache
from typing import Any

import numpy as np
from numba.extending import get_cython_function_address
from numpy.typing import NDArray

Argument = str | int | float | NDArray[Any]


def call_blas(name: str, *arguments: Argument) -> None:
    """Call a routine with its documented arguments, less each matrix's leading dimension."""
    _routine("blas", name)(*_by_reference(arguments))


def call_lapack(name: str, *arguments: Argument) -> int:
    """Do the same for LAPACK, and return the routine's last argument, `info`."""
    info = ctypes.c_int()
    _routine("lapack", name)(*_by_reference(arguments), ctypes.byref(info))
    return info.value


@cache
def _routine(library: str, name: str) -> Any:
    return ctypes.CFUNCTYPE(None)(
        get_cython_function_address(f"scipy.linalg.cython_{library}", name)
    )


def _by_reference(arguments: tuple[Argument, ...]) -> list[Any]:
    pointers: list[Any] = []
    for argument in arguments:
        if isinstance(argument, str):
            pointers.append(argument.encode())
        elif isinstance(argument, float):
            pointers.append(ctypes.byref(ctypes.c_double(argument)))
        elif isinstance(argument, np.ndarray):
            pointers.append(ctypes.c_void_p(argument.ctypes.data))
            if argument.ndim == 2:
                pointers.append(ctypes.byref(ctypes.c_int(_leading_dimension(argument))))
        else:
            pointers.append(ctypes.byref(ctypes.c_int(argument)))
    return pointers


def _leading_dimension(matrix: NDArray[Any]) -> int:
    (rows, columns), (down, across) = matrix.shape, matrix.strides
    assert matrix.dtype == np.float64
    assert rows < 2 or down == matrix.itemsize, "The columns must be contiguous"
    return max(across // matrix.itemsize if columns > 1 else rows, rows, 1)
