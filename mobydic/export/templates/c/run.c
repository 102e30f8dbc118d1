/* Calls {{ name }}() for each row of inputs in the file "inputs", and writes the file "outputs". */
#include "{{ interface.stem }}.h"

#include <stdio.h>

static void (*const {{ name }}_under_test)({{ input_type }} *, {{ T }} *) = {{ name }};

int main(void)
{
    FILE *inputs = fopen("inputs", "rb"), *outputs = fopen("outputs", "wb");
    {{ T }} x[{{ NAME }}_INPUTS], y[{{ NAME }}_OUTPUTS];

    if (!inputs || !outputs) {
        return 1;
    }
    while (fread(x, sizeof x, 1, inputs) == 1) {
        {{ name }}_under_test(x, y);
        fwrite(y, sizeof y, 1, outputs);
    }
    return fclose(inputs) | fclose(outputs);
}
