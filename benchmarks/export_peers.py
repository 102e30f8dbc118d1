"""Multilinear lookups in C, for export.py to race against.

Each has the grid as compile-time constants, clamps its inputs, gives NaN for NaN, divides nowhere,
and does the least arithmetic possible: 2^n - 1 linear interpolations.
"""

import numpy as np
from jinja2 import Template

from mobydic import PWASFunction

PEERS = ("Loops", "Unrolled", "Unrolled, our search")
SOURCE = Template("""
#define N {{ strides | length }}
static const float weights[] = { {{ weights | join(", ") }} };
static const float low[N] = { {{ low | join(", ") }} }, scale[N] = { {{ scale | join(", ") }} };
static const int cells[N] = { {{ cells | join(", ") }} };
static const int corners[1 << N] = { {{ corners | join(", ") }} };

static inline float lerp(float a, float b, float t) { return a + t * (b - a); }

static inline float locate(const float *x, int i, int *cell)
{
    float position = (x[i] - low[i]) * scale[i];
{% if propagate and (style == "Unrolled" or strides | length != 4) %}
    if (position >= (float)cells[i]) { *cell = cells[i] - 1; return 1.0f; }
    if (position > 0.0f) { *cell = (int)position; return position - (float)*cell; }
    *cell = 0;
    return position < 0.0f ? 0.0f : position;
{% elif propagate %}
    const float capped = position > (float)cells[i] ? (float)cells[i] : position;
    const int whole = (int)(position > 0.0f ? capped : 0.0f);
    *cell = whole - (whole == cells[i]);
    return (position < 0.0f ? 0.0f : capped) - (float)*cell;
{% else %}
    position = position > 0.0f ? position : 0.0f;
    position = position < (float)cells[i] ? position : (float)cells[i];
    *cell = (int)position - ((int)position == cells[i]);
    return position - (float)*cell;
{% endif %}
}

void table(const float *x, float *y)
{
    float f[N];
    int cell[N];
{% if not propagate %}
    if (0{% for i in axes %} || x[{{ i }}] != x[{{ i }}]{% endfor %}) { *y = 0.0f / 0.0f; return; }
{% endif %}
{% if style == "Unrolled" %}
    {% for i in axes %}f[{{ i }}] = locate(x, {{ i }}, &cell[{{ i }}]); {% endfor %}
{% else %}
    for (int i = 0; i < N; i++) f[i] = locate(x, i, &cell[i]);
{% endif %}
    const float *w = &weights[0{% for i in axes %} + {{ strides[i] }} * cell[{{ i }}]{% endfor %}];
{% if style == "Loops" %}
    float v[1 << (N - 1)];
    for (int k = 0; k < 1 << (N - 1); k++)
        v[k] = lerp(w[corners[2 * k]], w[corners[2 * k] + 1], f[0]);
    for (int i = 1; i < N; i++)
        for (int k = 0; k < 1 << (N - 1 - i); k++) v[k] = lerp(v[2 * k], v[2 * k + 1], f[i]);
    *y = v[0];
{% else %}
    *y = {{ tree }};
{% endif %}
}
""")


def multilinear(f: PWASFunction, style: str, propagate: bool) -> str:
    """Return the source of `void table(const float *x, float *y)` for a table on even knots.

    A NaN is tested for first or, with `propagate`, carried through the arithmetic.
    """
    grid = f.basis.terms[0].grid
    corners = [0]
    for stride in grid.strides:
        corners += [corner + stride for corner in corners]
    values = [f"w[{corner}]" for corner in corners]
    for i in range(grid.dims):
        values = [f"lerp({a}, {b}, f[{i}])" for a, b in zip(values[::2], values[1::2], strict=True)]
    return SOURCE.render(
        style=style,
        propagate=propagate,
        axes=range(grid.dims),
        weights=f.weights.astype(np.float32),
        low=grid.domain[0],
        scale=grid.intervals / np.ptp(grid.domain, axis=0),
        cells=grid.intervals,
        strides=grid.strides,
        corners=corners,
        tree=values[0],
    )
