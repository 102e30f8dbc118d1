"""`ridgeRegression` and `hierarchicalRidgeRegression`. The first is the second with one term."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from mobydic.arguments import FloatArray, entries, is_sequence, real_array
from mobydic.data.columns import Columns, in_row_order
from mobydic.data.reading import streamed_if_mapped
from mobydic.data.rows import Rows, Samples
from mobydic.dependence.examining import with_copies_counted_once
from mobydic.errors import InputError
from mobydic.matlab.call_forms import Call, parse_call
from mobydic.matlab.constraint_structs import read_constraints
from mobydic.matlab.functions import pwas, pwasFunction
from mobydic.matlab.options import cell, is_cell, is_empty
from mobydic.penalties.quadratic import edge_sum
from mobydic.progress import working
from mobydic.regression.lambda_selection import select_lambda
from mobydic.regression.problem import assemble, solve
from mobydic.regression.spec import FitSpec
from mobydic.simplicial import Basis, Grid, PWASFunction
from mobydic.simplicial.partition import (
    checked_axes,
    checked_domain,
    flat_axes,
    grid_over,
    require_span,
    spanned,
)
from mobydic.simplicial.points import is_dask, is_dask_frame, is_pandas

Info = dict[str, Any]


@working("Fitting")
def ridgeRegression(X: Any, Y: Any, *arguments: Any, **keywords: Any) -> tuple[Any, Info]:
    """Minimise |G w - Y|^2 + lambda w'Qw over the weights of one PWAS function.

        fpwas, info = ridgeRegression(X, Y, P, [Xt, Yt], [D], [options])   # gives a pwas
        fpwas, info = ridgeRegression(X, Y, opts)                          # gives a pwasFunction

    G is the N x vertices matrix of the basis at X. Q is the identity for `order` 0, and `QMatrix`
    for order 1. Without `lambda`, the error on Xt and Yt chooses it, or else GCV does, guarded
    against copied rows and against its false minimum.

    Args:
        X: N x n, with a row a sample.
        Y: The N targets.
        *arguments: P is one count of intervals, or a count or knots for each axis. Xt and Yt are a
            test set. D is the 2 x n domain, minima over maxima. The options are `order`, `lambda`,
            `gamma`, `nsplits`, `solver`, `constraints` and `verbose`. `lambda` may name any rule
            of `mobydic.fit`, with the options `noise`, `folds` and `repeats`. `opts` holds `np`
            (that is, P), `D` and the options.
        **keywords: The same arguments by name.

    Returns:
        The function, and `info` with `wnorm`, `residual`, `test_error`, `lambda` and the `solver`
        that ran.

    Example:
        >>> X, Y = [[0], [1], [2], [3]], [1, 3, 5, 7]
        >>> fpwas, info = ridgeRegression(X, Y, 1, [[0], [3]], {"lambda": 1e-9})
        >>> fpwas.eval([0.5, 2.5]).round(6)
        array([2., 6.])
    """
    call = parse_call(arguments, keywords)
    call = replace(call, P=[call.P], D=[call.D], Xt=None if call.Xt is None else [call.Xt])
    functions, info = _regress([X], Y, call, [""])
    return functions[0], info


@working("Fitting")
def hierarchicalRidgeRegression(
    X: Any, Y: Any, *arguments: Any, **keywords: Any
) -> tuple[list[Any], Info]:
    """Fit a list of PWAS functions whose sum approximates Y, in the forms of `ridgeRegression`.

    X, Xt and D are lists with an entry a function, and so is P unless it is one count. With
    order 1 a constant could move freely between the functions: the first one takes it, and the
    weights of each other function average to zero.

    Args:
        X: For each function, a matrix of its inputs with a row for each of the N samples.
        Y: The N targets of the sum.
        *arguments: As for `ridgeRegression`.
        **keywords: The same arguments by name.

    Example:
        >>> a, b, Y = [[0], [1], [0], [1]], [[0], [0], [1], [1]], [0, 2, 10, 12]
        >>> options = {"order": 1, "lambda": 1e-9, "gamma": 1}
        >>> parts, info = hierarchicalRidgeRegression([a, b], Y, 1, options)
        >>> [part.getWeights().round(6) for part in parts]
        [array([5., 7.]), array([-5.,  5.])]
    """
    call, inputs = parse_call(arguments, keywords), cell(X, "X")
    count = len(inputs)
    if not count:
        raise InputError("X must hold a matrix for each function, but is empty")
    partitions = entries(call.P) if is_sequence(call.P) else [call.P]
    if len(partitions) == 1 and _length(partitions[0]) == 1:
        partitions *= count
    if count == 1 < len(partitions):  # the entries are then the axes of the only function
        partitions = [call.P]
    call = replace(
        call,
        P=_each(partitions, count, call.partition_name),
        D=[None] * count if call.D is None else _each(call.D, count, "D"),
        Xt=None if call.Xt is None else _each(call.Xt, count, "Xt"),
    )
    return _regress(inputs, Y, call, [f"{{{i + 1}}}" for i in range(count)])


def _regress(X: list[Any], Y: Any, call: Call, cells: list[str]) -> tuple[list[Any], Info]:
    """Fit the sum. In messages, `cells` follows a name for each function, as in X{2}."""
    report = print if call.verbose else lambda _: None
    samples = _samples(X, Y, "", cells)
    test = None if call.Xt is None else _samples(call.Xt, call.Yt, "t", cells)
    if test is not None:
        test.require_like(samples)
    basis = Basis.of(*_grids(samples, test, call, cells))
    given = call.lam or ("local" if test is None else "test")
    noise, folds, repeats = (
        in_row_order(getattr(call, name), name, _labelled(X), _vectors(Y)[0])
        for name in ("noise", "folds", "repeats")
    )
    rows, spec = FitSpec.checked(
        samples, test, lam=given, noise=noise, folds=folds, repeats=repeats
    )
    spec = replace(
        spec,
        lam_per_weight=False,
        needs_dof=False,
        constraints=read_constraints(call.constraints, samples, test),
        backend=call.backend,
    )
    if given in ("auto", "local"):
        rows = with_copies_counted_once(rows)

    report(f"Summing {samples.rows} rows over {basis.size} vertices")
    data = np.inf if isinstance(given, str) else samples.rows / basis.size / given
    problem = assemble(basis, edge_sum(basis, call.order, data), rows, towards="zero")
    report(f"Choosing lambda by the {given} rule" if isinstance(given, str) else "Solving")
    problem, lam = select_lambda(problem, spec)
    found = solve(problem, lam, spec)
    info = {
        "wnorm": float(np.sqrt(problem.system.roughness(found.weights)[0])),
        "residual": float(np.sqrt(found.rss[0])),
        "test_error": None if test is None else _error(basis, found.weights, test),
        "lambda": float(found.lam[0]),
        "solver": found.solver,
    }
    report(f"Solved by {found.solver}: lambda {info['lambda']:g}, residual {info['residual']:g}")

    # A script that holds Y as a column subtracts it from columns, so the values follow its shape.
    weights = found.weights if _is_column(_vectors(Y)[0]) else found.weights[:, 0]
    kind = pwas if call.version == 1 else pwasFunction
    parts = zip(basis.terms, basis.slices, strict=True)
    return [kind.of(PWASFunction(Basis.of(term.grid), weights[span])) for term, span in parts], info


def _each(value: Any, count: int, name: str) -> list[Any]:
    listed = cell(value, name)
    if len(listed) != count:
        raise InputError(
            f"{name} needs an entry for each of the {count} functions, not {len(listed)}"
        )
    return listed


def _samples(X: list[Any], Y: Any, suffix: str, cells: list[str]) -> Rows:
    if any(map(is_dask, [*X, *_vectors(Y)])):
        from mobydic.data.dask_rows import Argument, DaskRows

        inputs = [Argument(x, f"X{suffix}{at}") for x, at in zip(X, cells, strict=True)]
        return DaskRows(
            inputs, Argument(_vector(Y, f"Y{suffix}", _labelled(X)), f"Y{suffix}"), first=1
        )
    names, owner = [f"X{suffix}{at}" for at in cells], _labelled(X)
    parts = tuple(
        Columns.of(in_row_order(x, name, owner), name, first=1)
        for x, name in zip(X, names, strict=True)
    )
    targets = Columns.of(_vector(Y, f"Y{suffix}", owner), f"Y{suffix}", first=1)
    return streamed_if_mapped(Samples(parts, targets))


def _labelled(X: list[Any]) -> Any:
    """Return the first matrix whose rows may have labels, by which the others are paired."""
    return next((x for x in X if is_pandas(x) or is_dask(x)), None)


def _vector(Y: Any, name: str, X: Any) -> Any:
    """Return Y as one vector or column in the row order of X. A Dask collection stays one."""
    first, *others = (
        y if is_dask(y) else real_array(in_row_order(y, name, X), name) for y in _vectors(Y)
    )
    if not all(other is first or _same(first, other) for other in others):
        raise InputError(
            f"{name} holds different vectors, but the sum of the functions fits one. To give each "
            "function a target of its own, call ridgeRegression for each"
        )
    if is_dask(first) and first.shape[1:] in ((), (1,)):
        return first
    if is_dask_frame(first):
        raise InputError(f"{name} must be one column. mobydic.fit takes several outputs")
    if first.size != max(first.shape, default=1):
        raise InputError(
            f"{name} must be one vector, not of shape {first.shape}. "
            "mobydic.fit takes several outputs"
        )
    return first.reshape(-1)


def _same(one: Any, other: Any) -> bool:
    return np.array_equal(np.asarray(one).ravel(), np.asarray(other).ravel(), equal_nan=True)


def _vectors(Y: Any) -> list[Any]:
    """The toolbox's manual calls Y a cell array, so take that as well as a vector."""
    if not is_cell(Y) or is_empty(Y):
        return [Y]
    return entries(Y) if is_dask(first := entries(Y)[0]) or _length(first) > 1 else [Y]


def _is_column(Y: Any) -> bool:
    return bool((Y.ndim if is_dask(Y) else np.ndim(Y)) == 2)


def _length(value: Any) -> int:
    return len(entries(value)) if is_sequence(value) else 1


def _grids(samples: Rows, test: Rows | None, call: Call, cells: Sequence[str]) -> list[Grid]:
    """Return each function's grid: over its D, or else its knots or the data's stretched box."""
    grids, first = [], 0
    for part, P, D, at in zip(samples.parts, call.P, call.D, cells, strict=True):
        dims, name = part.width, call.partition_name + at
        axes = checked_axes(P, dims, name)
        if is_empty(D):
            domain = spanned(
                axes, _stretched_box(samples, test, call.gamma)[:, first : first + dims]
            )
            if flat := flat_axes(domain):
                raise InputError(
                    f"{part.name} is constant in {part.label(flat[0])}, so it gives no domain. "
                    "Remove the column, or give D"
                )
        else:
            domain = checked_domain(D, dims, f"D{at}")
            require_span(axes, domain, name)
        grids.append(grid_over(domain, axes))
        first += dims
    return grids


def _stretched_box(samples: Rows, test: Rows | None, gamma: float) -> FloatArray:
    """Return the 2 x n box around all rows, stretched about its centre by `gamma`."""
    boxes = np.vstack([rows.box for rows in (samples, test) if rows is not None])
    low, high = boxes.min(axis=0), boxes.max(axis=0)
    margin = (gamma - 1) / 2 * (high - low)
    return np.array([low - margin, high + margin])


def _error(basis: Basis, weights: FloatArray, test: Rows) -> float:
    """Return |f(Xt) - Yt|. A test row outside the domain is an error that names it."""
    squares = test.residual_squares(PWASFunction(basis, weights, outside="nan"))[0]
    if not np.isfinite(squares):
        test.check(basis)
    return float(np.sqrt(squares))
