"""The "function" of a model file."""

from typing import Any

import numpy as np

from mobydic.errors import InputError, TooLargeError
from mobydic.io.json_text import Fields
from mobydic.simplicial import Basis, Grid, PWASFunction
from mobydic.simplicial.levels import Levels
from mobydic.simplicial.times import Factor

# Every term takes memory for every input, even one that it does not read. So a small file could
# ask for much memory, unless these are limited.
MAX_COLUMNS, MAX_TERMS_BY_COLUMNS = 10_000, 2**25


def written(function: PWASFunction) -> dict[str, Any]:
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


def read(fields: Fields) -> PWASFunction:
    """Return the function."""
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
