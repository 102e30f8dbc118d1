/* Gives Python one run of {{ name }}, a tick a call. */
#include "{{ name }}.h"

{% set type = "int32_t" if codes else T %}
int mobydic_tick(const {{ type }} *inputs, {{ type }} *outputs)
{
    static {{ name }}_state state;
    static int started;

    if (!started) {
        {{ name }}_init(&state);
        started = 1;
    }
    return {{ name }}_step{{ "_codes" if codes else "" }}(&state, inputs, outputs);
}
