"""Generated C on its targets: simulated on an AVR, where int has 16 bits, and built for Arm."""

import re

import numpy as np
import pytest

from mobydic import PWASFunction
from mobydic.export import export_c
from tests.export.support import STRICT, needs, random_function, run

AVR = ["avr-gcc", *STRICT, "-Os", "-mmcu=atmega328p"]
AVR_MAIN = """
#include <avr/interrupt.h>
#include <avr/io.h>
#include <avr/sleep.h>
#include "table.h"

int main(void)
{
    %(setup)s
    const char *verdict = %(condition)s ? "PASS\\n" : "FAIL\\n";
    UCSR0B = 1 << TXEN0;
    while (*verdict) {
        loop_until_bit_is_set(UCSR0A, UDRE0);
        UDR0 = (uint8_t)*verdict++;
    }
    cli();
    sleep_mode(); /* ends the simulation */
    return 0;
}
"""


def passes_on_avr(folder, condition, setup=""):
    (folder / "main.c").write_text(AVR_MAIN % {"condition": condition, "setup": setup})
    run(*AVR, "main.c", "table.c", "table_test.c", "-o", "test.elf", folder=folder)
    return "PASS" in run("simavr", "-m", "atmega328p", "-f", "16000000", "test.elf", folder=folder)


@needs("avr-gcc", "simavr")
@pytest.mark.parametrize("dtype", ["float", "int16", "uint16", "int32"])
@pytest.mark.parametrize("terms", [[(0, 1, 2)], [(0, 1), (1,)]], ids=["single", "sum"])
def test_the_vectors_pass_where_int_has_16_bits(terms, dtype, tmp_path):
    export_c(random_function(5, terms, outputs=2, outside="nan"), tmp_path, dtype=dtype)
    assert passes_on_avr(tmp_path, "table_self_test() == 0")


def rough(*axes, outputs=(), level=0.0):
    values = np.random.default_rng(0).normal(level, 1, (*map(len, axes), *outputs))
    return PWASFunction.from_table(axes, values)


EVEN, UNEVEN = np.linspace(0, 1, 24), np.geomspace(1, 9, 24)
EVERY_KIND_OF_CONSTANT = {
    "24 x 24": (rough(EVEN, EVEN), {}),
    "knots": (rough(UNEVEN, UNEVEN), {}),
    "excess": (rough(np.linspace(1000.1, 1001.3, 200)), {}),
    "base": (rough(EVEN, outputs=[2], level=1000), {}),
    "order in 8 bits": (rough(*[range(5)] * 4), {}),
    "order in 16 bits": (rough(*[range(5)] * 4, outputs=[2]), {}),
    "segments": (rough(UNEVEN, EVEN), {"dtype": "int16"}),
    "7 bits": (rough(EVEN, EVEN), {"dtype": "int16", "weight_bits": 7}),
    "8 bits": (rough(EVEN, EVEN), {"dtype": "uint16", "weight_bits": 8}),
    "64 bits": (rough(UNEVEN, EVEN), {"dtype": "int32"}),
}


@needs("avr-gcc", "simavr")
@pytest.mark.parametrize("kind", EVERY_KIND_OF_CONSTANT)
def test_constants_take_none_of_an_avrs_ram(kind, tmp_path):
    f, options = EVERY_KIND_OF_CONSTANT[kind]
    export_c(f, tmp_path, **options)
    assert passes_on_avr(tmp_path, "table_self_test() == 0")
    _, data, bss = run("avr-size", "test.elf", folder=tmp_path).split()[6:9]
    assert int(data) + int(bss) == len("PASS\n\0FAIL\n\0")


@needs("avr-gcc")
def test_constants_that_an_avr_cannot_address_do_not_compile(tmp_path):
    export_c(rough(range(90), range(90), outputs=[3]), tmp_path)
    with pytest.raises(AssertionError, match="past the 64 KB"):
        run(*AVR, "-c", "table.c", folder=tmp_path)


@needs("gcc")
@pytest.mark.parametrize("kind", ["order in 8 bits", "7 bits", "8 bits"])
def test_it_compiles_where_there_is_no_8_bit_type(kind, tmp_path):
    f, options = EVERY_KIND_OF_CONSTANT[kind]
    report = export_c(f, tmp_path, **options)
    assert re.search("signed char .*=", report.files[1].read_text())
    (tmp_path / "dsp.h").write_text("#include <stdint.h>\n#pragma GCC poison int8_t uint8_t\n")
    sources = ["-DTABLE_TEST_MAIN", "table.c", "table_test.c"]
    run("gcc", *STRICT, "-include", "stdio.h", "-include", "dsp.h", *sources, folder=tmp_path)
    assert "PASS" in run("./a.out", folder=tmp_path)


@needs("avr-gcc", "simavr")
def test_a_table_as_wide_as_the_word_gives_zero_midway(tmp_path):
    f = PWASFunction.from_table([[0, 1]], [-30000, 30000])
    report = export_c(f, tmp_path, dtype="int16", output_codes=(-30000, 30000))
    assert report.model.x.encode(0.5) == 0
    assert report.model.y.decode(0) == 0
    assert passes_on_avr(
        tmp_path, "(table(&x, &y), y == 0) && table_self_test() == 0", "int16_t x = 0, y = 1;"
    )


@needs("avr-gcc")
def test_double_does_not_compile_where_it_has_32_bits(tmp_path):
    export_c(random_function(0, [(0,)]), tmp_path, dtype="double")
    with pytest.raises(AssertionError, match="needs a 64-bit double"):
        run(*AVR, "-c", "table.c", folder=tmp_path)


@needs("arm-none-eabi-gcc")
@pytest.mark.parametrize("dtype", ["float", "double", "int16", "int32"])
@pytest.mark.parametrize("cpu", ["cortex-m0", "cortex-m4"])
def test_it_links_for_cortex_m_with_no_c_library(cpu, dtype, tmp_path):
    export_c(random_function(5, [(0, 1), (1, 2)], outputs=2), tmp_path, dtype=dtype)
    flags = [f"-mcpu={cpu}", "-mthumb", "-Os", "-ffreestanding", "-nostdlib", "-Wl,-e,table"]
    run("arm-none-eabi-gcc", *STRICT, *flags, "table.c", "-lgcc", folder=tmp_path)
    _, data, bss = run("arm-none-eabi-size", "a.out", folder=tmp_path).split()[6:9]
    assert (data, bss) == ("0", "0")
