"""The plain integer lookup that an engineer would write, for export_targets.py to compare with.

It has the export's interface and clamps its inputs. Weights and knots are 16-bit codes, in flash.
It finds a cell by a shift, by a multiplication with a reciprocal, or by bisection and a division,
whichever the knots allow. It then interpolates along each axis in turn, with 32-bit products, and
does not round.
"""

import numpy as np
from jinja2 import Template

from mobydic import PWASFunction

SOURCE = Template("""
#include <stdint.h>
#ifdef __AVR__
#include <avr/pgmspace.h>
#define READ(a) pgm_read_word(&(a))
#else
#define PROGMEM
#define READ(a) (a)
#endif

static const uint16_t weights[] PROGMEM = { {{ weights | join(", ") }} };
{% for axis in knots if spacing == "uneven" %}
static const uint16_t knots{{ loop.index0 }}[] PROGMEM = { {{ axis | join(", ") }} };
{% endfor %}

static unsigned search(uint16_t x, const uint16_t *knots, unsigned high)
{
    unsigned low = 0;
    while (high - low > 1) {
        unsigned middle = (low + high) / 2;
        if (x < READ(knots[middle])) high = middle; else low = middle;
    }
    return low;
}

static uint16_t lerp(uint16_t a, uint16_t b, uint16_t f)
{
    return a + (((uint32_t)b - a) * f >> {{ places }});
}

void table(const uint16_t *x, uint16_t *y)
{
{% for axis in knots %}{% set i, cells = loop.index0, axis | length - 1 %}
    uint16_t x{{ i }} = x[{{ i }}];
    if (x{{ i }} < {{ axis[0] }}) x{{ i }} = {{ axis[0] }};
  {% if spacing == "power of two" %}
    if (x{{ i }} > {{ axis[-1] - 1 }}) x{{ i }} = {{ axis[-1] - 1 }};
    unsigned i{{ i }} = x{{ i }} >> {{ places }};
    uint16_t f{{ i }} = x{{ i }} & {{ 2 ** places - 1 }};
  {% elif spacing == "even" %}
    if (x{{ i }} > {{ axis[-1] }}) x{{ i }} = {{ axis[-1] }};
    uint32_t p{{ i }} = x{{ i }} * {{ (cells * 2 ** 24 - 1) // axis[-1] }}UL >> 8;
    unsigned i{{ i }} = p{{ i }} >> 16;
    uint16_t f{{ i }} = p{{ i }};
  {% else %}
    if (x{{ i }} > {{ axis[-1] - 1 }}) x{{ i }} = {{ axis[-1] - 1 }};
    unsigned i{{ i }} = search(x{{ i }}, knots{{ i }}, {{ cells }});
    uint16_t left{{ i }} = READ(knots{{ i }}[i{{ i }}]);
    uint16_t width{{ i }} = READ(knots{{ i }}[i{{ i }} + 1]) - left{{ i }};
    uint16_t f{{ i }} = ((uint32_t)(x{{ i }} - left{{ i }}) << 16) / width{{ i }};
  {% endif %}
{% endfor %}
    const uint16_t *w = weights{% for n in strides %} + {{ n }} * i{{ loop.index0 }}{% endfor %};
    *y = {{ tree }};
}
""")


def plain_lookup(f: PWASFunction, spacing: str) -> str:
    """Return C for a table on 12-bit codes, with "power of two", "even" or "uneven" spacing."""
    grid = f.basis.terms[0].grid
    corners = [0]
    for stride in grid.strides:
        corners += [corner + stride for corner in corners]
    values = [f"READ(w[{corner}])" for corner in corners]
    for i in range(grid.dims):
        values = [f"lerp({a}, {b}, f{i})" for a, b in zip(values[::2], values[1::2], strict=True)]
    knots = [np.rint(axis).astype(int).tolist() for axis in grid.knots]
    return SOURCE.render(
        spacing=spacing,
        places=knots[0][1].bit_length() - 1 if spacing == "power of two" else 16,
        weights=np.rint(f.weights).astype(int),
        knots=knots,
        strides=grid.strides,
        tree=values[0],
    )
