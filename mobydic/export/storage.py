"""How fixed-point C stores a table: in the fewest bytes, or so that a product may rewrite it.

Both use the arithmetic of `compact`, whose error in output codes is at most

    1/2 + the weights' rounding + what moving the knots changes + rises * the fractions' error

where the rises are the largest across a cell, along each axis.
"""

from collections.abc import Iterator
from dataclasses import replace
from itertools import product
from typing import NamedTuple

import numpy as np

from mobydic.arguments import FloatArray, IntArray
from mobydic.errors import InputError
from mobydic.export.compact import CodeAxis, CompactFixedPoint, walked_axes
from mobydic.export.fixed_point import SCALING_ROUNDING, FixedPoint, guard_bits_for, rounded_weights
from mobydic.export.layout import TableLayout
from mobydic.export.scaling import ShortWordError
from mobydic.simplicial.grid import EPSILON

FRACTION_BITS = (16, 32)  # the quicker first
WEIGHT_BITS = (8, 16, 32)
FEW_CODES = 2**16  # input codes times outputs, which can all be tried in some milliseconds


class HeldKnots(NamedTuple):
    """A function on the knots that the C holds."""

    axes: tuple[CodeAxis, ...]
    fraction_bits: int
    layout: TableLayout
    """Its tables have the values to store, before they are rounded."""
    error: FloatArray
    """Each output's whole error but for the weights' rounding, in codes."""


def compact_forms(
    model: FixedPoint, allowed: FloatArray, weight_bits: int | None = None
) -> Iterator[CompactFixedPoint]:
    """Yield the compact forms of a model that are within `allowed` codes, narrowest weights first.

    Args:
        model: Gives the function and its scaling.
        allowed: The largest `error_codes` of each output.
        weight_bits: The only width to try, with as many guard bits as it holds.
    """
    held = [_held_knots(model, places) for places in FRACTION_BITS]
    for width, knots in product(WEIGHT_BITS if weight_bits is None else [weight_bits], held):
        if knots is None or width > knots.fraction_bits or (knots.error > allowed).any():
            continue
        most = _most_guard_bits(model, knots, width)
        usual = guard_bits_for(len(model.layout.tables))
        # With few guard bits the weights can be the codes themselves, which need no offset.
        for guard_bits in sorted({0, usual, most}) if weight_bits is None else [most]:
            if guard_bits > most:
                break
            found = _stored(model, knots, width, guard_bits)
            if found and (found.error_codes > allowed).any():
                found = _with_exact_error(found)
            if found and (found.error_codes <= allowed).all():
                yield found
                break


def rewritable(model: FixedPoint, allowed: FloatArray) -> CompactFixedPoint:
    """Return the form whose weights are output codes, and whose code holds for any such weights.

    Its fractions have 16 places if, with any weights, that keeps the result within `allowed` codes
    of the table that the array holds. Otherwise they have 32.
    """
    layout, word = model.layout, model.y.word
    if not model.y.is_stated:
        pairs = list(zip(model.y.step.tolist(), model.y.offset.tolist(), strict=True))
        raise InputError(
            "storage='ram' needs an output_scaling, since the automatic one follows the weights. "
            f"Leave room for later values: output_scaling={pairs} just holds the present ones"
        )
    places, axes = 16, _code_axes(model, 16, 16)
    if not axes or word.bits > 16 or (_any_weights_error(model, axes) > allowed).any():
        places, axes = 32, _code_axes(model, 32, 32)
    if not axes:
        raise InputError(
            "storage='ram' holds knots as codes, and two of these are too close to tell apart. "
            "Use a finer input_scaling, or floating point"
        )
    exact = _terms_in_codes(model)
    weights = tuple(np.rint(table).astype(np.int64) for table in exact)
    error = _arithmetic_error(model, layout, axes, places) + _moving_error(model, axes)
    error += sum(np.abs(w - table).max(axis=0) for w, table in zip(weights, exact, strict=True))
    lowest, highest = np.repeat(np.array(word.limits)[:, None], layout.function.outputs, axis=1)
    y, zero = replace(model.y, lowest=lowest, highest=highest), np.zeros_like(lowest)
    return CompactFixedPoint(
        layout,
        model.x,
        y,
        weights,
        guard_bits=0,
        fraction_bits=places,
        error_codes=error + _truncation(layout, places),
        axes=axes,
        stored_width=word.bits,
        zero_codes=zero,
        is_rewritable=True,
    )


def _code_axes(model: FixedPoint, even_bits: int, uneven_bits: int) -> tuple[CodeAxis, ...]:
    """Return every axis in codes, or none if one does not fit `even_bits`, the fractions' width."""
    found = [CodeAxis.of(axis, model.x, even_bits, uneven_bits) for axis in model.layout.axes]
    axes = tuple(axis for axis in found if axis and axis.bits <= even_bits)
    return axes if len(axes) == len(found) else ()


def _held_knots(model: FixedPoint, fraction_bits: int) -> HeldKnots | None:
    """Put the knots on codes.

    Uneven knots between codes get 16 bits. More would need a division of 64 bits, which is far
    slower than the segments of `FixedPoint`.
    """
    layout, axes = model.layout, _code_axes(model, fraction_bits, 16)
    if not axes:
        return None
    moving = _moving_error(model, axes)
    if moving.any() and model.y.is_stated and all(len(t.axes) == 1 for t in layout.tables):
        layout, moving = _resampled(model, axes)
    error = moving + _arithmetic_error(model, layout, axes, fraction_bits)
    return HeldKnots(axes, fraction_bits, layout, error)


def _moving_error(model: FixedPoint, axes: tuple[CodeAxis, ...]) -> FloatArray:
    """Bound what moving the knots changes, in codes: no point moves further than its knots do."""
    moved = np.zeros(model.layout.function.inputs)
    np.maximum.at(moved, [axis.column for axis in axes], [axis.moved for axis in axes])
    return model.layout.input_error(moved * model.x.step) / model.y.step


def _resampled(model: FixedPoint, axes: tuple[CodeAxis, ...]) -> tuple[TableLayout, FloatArray]:
    """Read a sum of curves at the moved knots, and return that with its distance in codes.

    A knot then slides along its curve, which changes it far less than a move sideways. The
    difference is linear between the old and new knots, so it is largest at a code beside one.
    """
    layout, tables = model.layout, []
    error = np.zeros(layout.function.outputs)
    for table in layout.tables:
        axis = axes[table.axes[0]]
        own = model.x[axis.column : axis.column + 1]
        old, new = own.unrounded(layout.axes[table.axes[0]].knots), axis.codes
        beside = np.concatenate([np.floor([old, new]), np.ceil([old, new])], axis=None)
        values = np.column_stack([np.interp(new, old, column) for column in table.weights.T])
        for k, (before, after) in enumerate(zip(table.weights.T, values.T, strict=True)):
            error[k] += np.abs(np.interp(beside, old, before) - np.interp(beside, new, after)).max()
        tables.append(replace(table, weights=values))
    return replace(layout, tables=tuple(tables)), error / model.y.step


def _arithmetic_error(
    model: FixedPoint, layout: TableLayout, axes: tuple[CodeAxis, ...], fraction_bits: int
) -> FloatArray:
    """Bound what the last rounding and the fractions add, in codes."""
    fractions = np.array([axis.fraction_error(fraction_bits) for axis in axes])
    from_fractions = fractions @ layout.sensitivity / model.y.step * 2.0**-fraction_bits
    return np.asarray(0.5 + from_fractions + SCALING_ROUNDING * 2.0**model.y.word.bits)


def _any_weights_error(model: FixedPoint, axes: tuple[CodeAxis, ...]) -> FloatArray:
    """Bound the error of 16-bit arithmetic in codes, where a cell may rise by the whole word."""
    cells = [
        axis.fraction_error(16) / 2**16 + axis.moved / np.diff(axis.codes).min() for axis in axes
    ]
    total = sum(cells[number] for table in model.layout.tables for number in table.axes)
    return np.asarray(0.5 + total * (2**16 - 1) + _truncation(model.layout, 16))


def _truncation(layout: TableLayout, shift: int) -> float:
    """Bound what cutting the blends off loses, in codes, where a sum has `shift` places."""
    return float(sum(len(t.axes) - walked_axes(t) for t in layout.tables) * 2.0**-shift)


def _most_guard_bits(model: FixedPoint, knots: HeldKnots, width: int) -> int:
    """Return the most places below a code at which each weight, and the terms' sum, still fit."""
    tables, _ = rounded_weights(knots.layout, model.y, 0)
    tops = np.array([table.max(axis=0) for table in tables])
    for_each = width - int(tops.max()).bit_length()
    return min(for_each, knots.fraction_bits - int(tops.sum(axis=0).max() + 1).bit_length(), width)


def _stored(
    model: FixedPoint, knots: HeldKnots, width: int, guard_bits: int
) -> CompactFixedPoint | None:
    """Round the weights, or return None if they or their rounded sum would overflow after all."""
    layout, places, y = knots.layout, knots.fraction_bits, model.y
    weights, rounding = rounded_weights(layout, y, guard_bits)
    tops, shift = np.array([table.max(axis=0) for table in weights]), places + guard_bits
    total = int(tops.sum(axis=0).max())
    limit = 2**places - 2.0 ** (guard_bits - 1)  # leaves room for the half code that rounds a sum
    if shift < 1 or tops.max() >= 2**width or total >= limit:
        return None
    base: IntArray = model.base
    if guard_bits >= 0 and base.min() >= 0 and base.max() < 2**width >> guard_bits:
        raised = base << guard_bits  # held in the weights, this saves an addition
        if (raised + tops[0]).max() < 2**width and (raised + tops.sum(axis=0)).max() < limit:
            weights, base = (weights[0] + raised, *weights[1:]), np.zeros_like(base)
    error = knots.error + rounding * 2.0**-guard_bits + _truncation(layout, shift)
    return CompactFixedPoint(
        model.layout,
        model.x,
        y,
        weights,
        guard_bits,
        fraction_bits=places,
        error_codes=error,
        axes=knots.axes,
        stored_width=width,
        zero_codes=base,
    )


def _with_exact_error(form: CompactFixedPoint) -> CompactFixedPoint:
    """Replace the bound of a form with 16-bit fractions by its worst error, if there are few codes.

    The bound adds up errors that seldom meet, so it can miss by a little what the form achieves.
    """
    x, layout = form.x, form.layout
    counts = np.where(np.isin(range(len(x.step)), layout.columns), x.highest - x.lowest + 1, 1)
    if form.fraction_bits > 16 or counts.prod(dtype=float) * len(form.base) > FEW_CODES:
        return form
    codes = x.lowest + np.arange(counts.prod())[:, None] // (counts.cumprod() // counts) % counts
    exact = layout.of_codes(np.clip(x.decode(codes), *layout.function.domain))
    worst = np.abs(form.y.decode(form(codes)) - exact).reshape(len(codes), -1).max(axis=0)
    sizes = np.nan_to_num(np.abs(layout.function.domain).max(axis=0), posinf=0) + np.abs(x.offset)
    in_doubles = layout.python_error + layout.input_error(4 * EPSILON * sizes)
    in_doubles += 4 * EPSILON * (np.abs(layout.output_range).max(axis=0) + np.abs(form.y.offset))
    return replace(form, error_codes=(worst + in_doubles) / form.y.step)


def _terms_in_codes(model: FixedPoint) -> list[FloatArray]:
    """Return each term's table in output codes, before rounding. The first carries the offset.

    If a term does not fit the word, constants move from the later terms to the first, which then
    lies within the range of the sum.
    """
    y, (least, most) = model.y, model.y.word.limits
    first, *rest = (table.weights for table in model.layout.tables)
    middle = 0.5 if y.word.signed else 0.0  # the share of its range at which a shifted term is zero
    for shifts in ([0.0] * len(rest), [t.min(axis=0) + middle * np.ptp(t, axis=0) for t in rest]):
        exact = [y.unrounded(first + sum(shifts))]
        exact += [(table - shift) / y.step for table, shift in zip(rest, shifts, strict=True)]
        if all(least <= np.rint(t.min()) and np.rint(t.max()) <= most for t in exact):
            return exact
    raise ShortWordError("A term of the sum does not fit the word. Use a coarser output_scaling")
