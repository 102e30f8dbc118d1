"""How the numba kernels are compiled: on first use, once, and cached where that is possible."""

import pickle
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import cache
from typing import Any
from zlib import crc32

import numba
from llvmlite import ir
from numba import types
from numba.core import cgutils, config
from numba.core.caching import FunctionCache, IndexDataCacheFile
from numba.core.compiler_lock import global_compiler_lock
from numba.core.runtime import rtsys
from numba.extending import intrinsic

from mobydic.progress import announce

Function = Callable[..., Any]

COMPILING = "mobydic is compiling code for this machine, which takes a few seconds. "
_announce_once = cache(announce)

UNROLLED = object()
"""Stands in a kernel's types for a tuple whose length is a constant of the compiled code."""


class _CheckedFiles(IndexDataCacheFile):
    """numba's cache files with a checksum, so that a damaged one is compiled again and not run."""

    def save(self, key: Any, data: Any) -> None:
        code = self._dump(data)
        super().save(key, (self._checksum(key, code), code))

    def load(self, key: Any) -> Any:
        with suppress(Exception):  # a damaged pickle can raise anything
            checksum, code = super().load(key)
            if checksum == self._checksum(key, code):
                return pickle.loads(code)
        return None

    def _load_index(self) -> Any:
        with suppress(Exception):
            return dict(super()._load_index())
        return {}

    def _checksum(self, key: Any, code: bytes) -> int:
        """The key is covered too, since two processes may save different entries to one file."""
        return crc32(code, crc32(repr((key, self._source_stamp)).encode()))


class _Cache(FunctionCache):
    """A cache that never fails a run: at worst, the function is compiled again."""

    def __init__(self, function: Function) -> None:
        super().__init__(function)
        stamp = self._impl.locator.get_source_stamp()
        self._cache_file = _CheckedFiles(self.cache_path, self._impl.filename_base, stamp)

    def load_overload(self, signature: Any, context: Any) -> Any:
        """Load the code without numba's own first step, which sets up the whole compiler.

        That takes a quarter of a short run, and machine code needs only the memory manager.
        """
        rtsys.initialize(context)
        found = None
        with self._guard_against_spurious_io_errors():
            found = self._load_overload(signature, context)
        if found is None:
            _announce_once(COMPILING + "Later runs reuse the result.")
        return found

    def save_overload(self, signature: Any, result: Any) -> None:
        with suppress(Exception):  # such as a full disk, or an index that names no file
            super().save_overload(signature, result)


@contextmanager
def _jit_enabled() -> Iterator[None]:
    """Set NUMBA_DISABLE_JIT aside for our kernels, whose intrinsics exist only as machine code."""
    with global_compiler_lock:
        disabled, config.DISABLE_JIT = config.DISABLE_JIT, False
        try:
            yield
        finally:
            config.DISABLE_JIT = disabled


def compiled(function: Function, reorder_sums: bool = False) -> Any:
    """Return a numba function that releases the GIL, and is cached on disk if a folder allows.

    `reorder_sums` lets the compiler reassociate additions, which a sum needs to be vectorised.
    """
    # Not full fastmath: the kernels rely on NaN comparing as IEEE 754 says.
    liberties = {"contract", "reassoc"} if reorder_sums else {"contract"}
    with _jit_enabled():
        dispatcher = numba.njit(nogil=True, error_model="numpy", fastmath=liberties)(function)
    try:
        dispatcher._cache = _Cache(function)
    except (RuntimeError, OSError):  # no folder is writable
        _announce_once(COMPILING + "To keep the result, set NUMBA_CACHE_DIR to a writable folder.")
    return dispatcher


def kernel(
    *signature: Any, reorder_sums: bool = False, checked: bool = True
) -> Callable[[Function], Callable[..., Function]]:
    """Decorate a function to be compiled on first use, for one signature alone.

    The decorated name is a factory: `name()(*arguments)` runs the kernel. If the signature has
    `UNROLLED`, `name(n)` gives the kernel compiled for a tuple of length n in that place.

    Args:
        signature: numba's type for each argument. Arrays that fit these types are converted to
            them, where numba would otherwise compile again.
        reorder_sums: As in `compiled`.
        checked: False skips numba's check of the arguments, which saves 0.4 microseconds a call.
            The caller must then pass exactly these dtypes and layouts.
    """

    def decorate(function: Function) -> Callable[..., Function]:
        @cache
        def specialised(length: int = 1) -> Any:
            dispatcher = compiled(function, reorder_sums)
            counter = types.UniTuple(types.int64, length)
            with _jit_enabled():
                entry = dispatcher.compile(
                    tuple(counter if kind is UNROLLED else kind for kind in signature)
                )
            dispatcher.disable_compile()
            return dispatcher if checked else entry

        return specialised

    return decorate


def reads(dtype: types.Type, ndim: int, layout: str = "C") -> types.Array:
    """The type of an array that a kernel only reads. Layout "A" takes any strides."""
    return types.Array(dtype, ndim, layout, readonly=True, aligned=layout != "A")


def writes(dtype: types.Type, ndim: int) -> types.Array:
    """The type of a contiguous array that a kernel fills."""
    return types.Array(dtype, ndim, "C")


@intrinsic
def registers(typing: Any, like: Any, dtype: Any) -> Any:
    """Return a scratch array on the stack, as long as the tuple `like`, for use in a kernel.

    Once loops over it are unrolled, LLVM holds it in registers, which a heap array never allows.
    """

    def build(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return cgutils.alloca_once(builder, context.get_data_type(dtype.dtype), size=len(like))

    return types.CPointer(dtype.dtype)(like, dtype), build


@intrinsic
def prefetch(typing: Any, address: Any) -> Any:
    """Ask the processor to start loading an address. It need not be valid."""

    def build(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        word, pointer = ir.IntType(32), cgutils.voidptr_t
        kind = ir.FunctionType(ir.VoidType(), [pointer, word, word, word])
        hint = cgutils.get_or_insert_function(builder.module, kind, "llvm.prefetch.p0")
        read, keep_close, data = word(0), word(3), word(1)
        builder.call(hint, [builder.inttoptr(arguments[0], pointer), read, keep_close, data])

    return types.void(types.int64), build


def _row_operation(adds: bool) -> Any:
    """Make an intrinsic for `target[i] = factor * source[j]`, or `+=`, as one vector operation.

    i and j index rows of float64 that are as long as the tuple `like`. Either side is a contiguous
    array, or comes from `registers`.
    """

    def operation(
        typing: Any, like: Any, target: Any, i: Any, factor: Any, source: Any, j: Any
    ) -> Any:
        def build(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
            row = ir.VectorType(ir.DoubleType(), len(like))

            def address(place: int) -> Any:
                (kind, index_kind), (data, index) = (
                    each[place : place + 2] for each in (signature.args, arguments)
                )
                if isinstance(kind, types.Array):
                    data = context.make_array(kind)(context, builder, data).data
                index = context.cast(builder, index, index_kind, types.intp)
                first = builder.gep(data, [builder.mul(index, index.type(len(like)))])
                return builder.bitcast(first, row.as_pointer())

            factors = row(ir.Undefined)
            for lane in range(len(like)):
                factors = builder.insert_element(factors, arguments[3], ir.IntType(32)(lane))
            value = builder.fmul(factors, builder.load(address(4), align=8), flags=["contract"])
            if adds:
                value = builder.fadd(builder.load(address(1), align=8), value, flags=["contract"])
            builder.store(value, address(1), align=8)

        return types.void(like, target, i, types.float64, source, j), build

    return intrinsic(operation)


set_row, add_row = _row_operation(adds=False), _row_operation(adds=True)
