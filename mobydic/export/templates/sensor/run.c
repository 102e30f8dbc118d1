/* Runs {{ name }} over the file "samples", from the values in "given", and writes "outputs". */
#include "{{ name }}.h"

#include <stdio.h>

int main(void)
{
    FILE *samples = fopen("samples", "rb"), *given = fopen("given", "rb");
    FILE *estimates = fopen("outputs", "wb");
    {{ T }} x[{{ NAME }}_NU + {{ NAME }}_NY], z[{{ NAME }}_NZ];
    {{ name }}_state state;

    if (!samples || !given || !estimates) {
        return 1;
    }
    {{ name }}_init(&state);
    while (fread(x, sizeof x, 1, samples) == 1) {
        if (fread(z, sizeof z, 1, given) == 1) {
            {{ name }}_seed(&state, x, x + {{ NAME }}_NU, z);
        } else {
            {{ name }}_step(&state, x, x + {{ NAME }}_NU, z);
        }
{% for k in range(signals.z | length) %}
{% if model and model.extra_bits %}
        fwrite(&z[{{ k }}], sizeof z[0], 1, estimates);
{% else %}
        fwrite(state.z{{ k }}, sizeof z[0], 1, estimates);
{% endif %}
{% endfor %}
    }
    return fclose(samples) | fclose(given) | fclose(estimates);
}
