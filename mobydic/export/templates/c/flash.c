{# Constants in flash. Most targets put them there unasked, but an AVR would copy them to its RAM. #}
{% set LOADS = {
    "signed char": "byte", "unsigned char": "byte", "int": "word", "int16_t": "word",
    "uint16_t": "word", "int32_t": "dword", "uint32_t": "dword", "float": "float",
} %}

{% macro place() %}{{ NAME }}_FLASH{% endmacro %}

{% macro reader(type) %}{{ NAME }}_READ_{{ type | replace("_t", "") | replace(" ", "_") | upper }}{% endmacro %}

{% macro read(type, constant) %}{{ reader(type) }}({{ constant }}){% endmacro %}

{# Defines the place, and a reader for each of these types. #}
{% macro definitions(types, size=0) %}
/* On an AVR, constants stay in flash only if they are marked, and are read with its own loads. */
#ifdef __AVR__
{% if size >= 2 ** 16 %}
#error "These constants reach past the 64 KB of flash that an AVR's pointers can address."
{% endif %}
#include <avr/pgmspace.h>
#define {{ place() }} PROGMEM
{% for type in types | unique %}
{% if type in LOADS %}
#define {{ reader(type) }}(constant) (({{ type }})pgm_read_{{ LOADS[type] }}(&(constant)))
{% else %}
#define {{ reader(type) }}(constant) \
    __extension__({ {{ type }} copy; memcpy_P(&copy, &(constant), sizeof copy); copy; })
{% endif %}
{% endfor %}
#else
#define {{ place() }}
{% for type in types | unique %}
#define {{ reader(type) }}(constant) (constant)
{% endfor %}
#endif
{% endmacro %}
