"""The "function" of a model file."""

from dataclasses import asdict
from typing import Any

import numpy as np

from mobydic.errors import InputError, TooLargeError
from mobydic.io.json_text import Fields
from mobydic.simplicial import Basis, ComposedFunction, Grid, Projection, PWASFunction
from mobydic.simplicial.composed import AnyFunction
from mobydic.simplicial.levels import Levels
from mobydic.simplicial.projection import Stage
from mobydic.simplicial.times import Factor

# Every term takes memory for every input, even one that it does not read. So a small file could
# ask for much memory, unless these are limited.
MAX_COLUMNS, MAX_TERMS_BY_COLUMNS = 10_000, 2**25


def written(function: AnyFunction) -> dict[str, Any]:
    """Return the fields of a plain table, or of a composed function around one."""
    if isinstance(function, PWASFunction):
        return _written_table(function)
    table, projection = function.table, function.projection
    optional = {
        "input_names": function.input_names,
        "output_names": function.output_names,
        "outside": None if function.outside == "clamp" else function.outside,
        "affine": function.affine,
        "coordinates": function.coordinates,
        "table": table and _written_table(table),
    }
    return {
        "domain": function.domain,
        "limits": projection.box,
        "scalar": function.scalar,
        **{key: value for key, value in optional.items() if value is not None},
        "stages": [asdict(stage) for stage in projection.stages],
    }


def read(fields: Fields) -> AnyFunction:
    """Return the function. Only a composed one has "stages"."""
    if not fields.has("stages"):
        return _read_table(fields)
    stages = tuple(
        Stage(own.array("direction"), own.matrix("rows"), own.array("lower"), own.array("upper"))
        for own in fields.parts("stages")
    )
    optional: dict[str, Any] = {
        k: fields.matrix(k) for k in ("affine", "coordinates") if fields.has(k)
    }
    optional |= {k: fields.texts(k) for k in ("input_names", "output_names") if fields.has(k)}
    return ComposedFunction(
        fields.matrix("domain", 2),
        Projection(fields.matrix("limits", 2), stages),
        _read_table(fields.part("table")) if fields.has("table") else None,
        scalar=fields.flag("scalar"),
        outside=fields.text("outside") if fields.has("outside") else "clamp",
        **optional,
    )


def _written_table(function: PWASFunction) -> dict[str, Any]:
    """Return the fields. Each term has its own weights, a list an output."""
    basis, weights = function.basis, function.weights.reshape(function.basis.size, -1)
    names = {"input_names": function.input_names, "output_names": function.output_names}
    levels = [{"column": k, "labels": own.labels} for k, own in sorted(basis.levels.items())]
    return {
        "inputs": function.inputs,
        "outputs": function.outputs,
        "scalar": function.weights.ndim == 1,
        **{key: value for key, value in names.items() if value is not None},
        "outside": function.outside,
        **(
            {} if function.interpolation == "simplicial" else {"interpolation": basis.interpolation}
        ),
        **({"levels": levels} if levels else {}),
        "terms": [
            {"columns": term.columns, "knots": term.grid.knots}
            | ({"factor": factor.column, "factor_range": factor[1:3]} if factor else {})
            | {"weights": weights[span].T}
            for term, factor, span in zip(basis.terms, basis.factors, basis.slices, strict=True)
        ],
    }


def _read_table(fields: Fields) -> PWASFunction:
    inputs, outputs = fields.count("inputs", MAX_COLUMNS), fields.count("outputs")
    terms: list[tuple[Grid, tuple[int, ...]]] = []
    tables, factors = [], []
    for term in fields.parts("terms"):
        if (len(terms) + 1) * inputs > MAX_TERMS_BY_COLUMNS:
            raise TooLargeError(f"its terms times its inputs pass {MAX_TERMS_BY_COLUMNS:,}")
        grid = Grid(term.arrays("knots"))
        terms.append((grid, term.counts("columns", inputs - 1)))
        tables.append(term.matrix("weights", outputs, grid.size))
        factors.append(_factor(term, inputs))
    levels = {
        own.count("column", inputs - 1): Levels(own.texts("labels"))
        for own in (fields.parts("levels") if fields.has("levels") else ())
    }
    interpolation = fields.text("interpolation") if fields.has("interpolation") else "simplicial"
    basis = Basis(terms, inputs, interpolation=interpolation[:80], factors=factors, levels=levels)
    weights, scalar = np.hstack(tables).T, fields.flag("scalar")
    if scalar and outputs != 1:
        raise InputError(f"a scalar function has one output, not {outputs}")
    return PWASFunction(
        basis,
        weights[:, 0] if scalar else weights,
        outside=fields.text("outside"),
        **{key: fields.texts(key) for key in ("input_names", "output_names") if fields.has(key)},
    )


def _factor(term: Fields, inputs: int) -> Factor | None:
    if not term.has("factor"):
        return None
    return Factor(term.count("factor", inputs - 1), *term.array("factor_range", 2).tolist())
