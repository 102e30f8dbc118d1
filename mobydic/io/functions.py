"""The "function" of a model file."""

from typing import Any

import numpy as np

from mobydic.errors import InputError, TooLargeError
from mobydic.io.json_text import Fields
from mobydic.simplicial import Basis, Grid, PWASFunction

# Every term takes memory for every input, even one that it does not read. So a small file could
# ask for much memory, unless these are limited.
MAX_COLUMNS, MAX_TERMS_BY_COLUMNS = 10_000, 2**25


def written(function: PWASFunction) -> dict[str, Any]:
    """Return the fields. Each term has its own weights, a list an output."""
    basis, weights = function.basis, function.weights.reshape(function.basis.size, -1)
    names = {"input_names": function.input_names, "output_names": function.output_names}
    return {
        "inputs": function.inputs,
        "outputs": function.outputs,
        "scalar": function.weights.ndim == 1,
        **{key: value for key, value in names.items() if value is not None},
        "outside": function.outside,
        **(
            {} if function.interpolation == "simplicial" else {"interpolation": basis.interpolation}
        ),
        "terms": [
            {"columns": term.columns, "knots": term.grid.knots, "weights": weights[span].T}
            for term, span in zip(basis.terms, basis.slices, strict=True)
        ],
    }


def read(fields: Fields) -> PWASFunction:
    """Return the function."""
    inputs, outputs = fields.count("inputs", MAX_COLUMNS), fields.count("outputs")
    terms: list[tuple[Grid, tuple[int, ...]]] = []
    tables = []
    for term in fields.parts("terms"):
        if (len(terms) + 1) * inputs > MAX_TERMS_BY_COLUMNS:
            raise TooLargeError(f"its terms times its inputs pass {MAX_TERMS_BY_COLUMNS:,}")
        grid = Grid(term.arrays("knots"))
        terms.append((grid, term.counts("columns", inputs - 1)))
        tables.append(term.matrix("weights", outputs, grid.size))
    interpolation = fields.text("interpolation") if fields.has("interpolation") else "simplicial"
    basis = Basis(terms, inputs, interpolation=interpolation[:80])
    weights, scalar = np.hstack(tables).T, fields.flag("scalar")
    if scalar and outputs != 1:
        raise InputError(f"a scalar function has one output, not {outputs}")
    return PWASFunction(
        basis,
        weights[:, 0] if scalar else weights,
        outside=fields.text("outside"),
        **{key: fields.texts(key) for key in ("input_names", "output_names") if fields.has(key)},
    )
