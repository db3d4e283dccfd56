"""Wait states, prefetch and caches, against stall counts worked out by hand."""

import numpy as np
import pytest

from tessr_codegen.cores.catalog import find_core
from tessr_codegen.errors import TessrError
from tessr_codegen.ir.types import Type
from tessr_codegen.targets.build import measure
from tessr_codegen.targets.calls import Call

CALL = Call("f", Type.I32, Type.I32)
CHIP_FILE = """name = "board"
core = "cortex-m4f"
clock_mhz = 100
[flash]
wait_states = 3
line_bytes = 16
"""


def measure_assembly(target, code, attributes=""):
    text = "\\n".join([*code.split(";"), "bx lr"])
    source = (
        f'__attribute__((naked, aligned(16){attributes})) void f(void) {{ __asm__("{text}"); }}'
    )
    return measure({"f.c": source}, CALL, np.zeros((2, 1)), str(target))


def count_stalls(target, core, code, attributes=""):
    """Return the warm and the cold stall cycles."""
    chip, bare = (measure_assembly(name, code, attributes) for name in (target, core))
    return chip.mean_cycles - bare.mean_cycles, chip.worst_cycles - bare.worst_cycles


def repeat_code(count, code):
    return f".rept {count};{code};.endr"


@pytest.mark.parametrize(
    ("chip", "core", "code", "expected"),
    [
        # 10 lines of 8 bytes.
        ("rp2040", "cortex-m0plus", repeat_code(39, "nop"), (0, 500)),
        # Twice the cache: each line is evicted before its next use.
        ("rp2040", "cortex-m0plus", repeat_code(16383, "nop"), (4096 * 50, 4096 * 50)),
        # Eight cycles a line hide the prefetch, so only the first line stalls.
        ("stm32f407", "cortex-m4f", repeat_code(79, "nop"), (0, 5)),
        # Four cycles a line leave two of the six that a prefetch takes.
        ("stm32f407", "cortex-m4f", repeat_code(39, "nop.w"), (9 * 2, 5 + 9 * 2)),
        # Each of 10 jumps skips a line.
        ("stm32f407", "cortex-m4f", repeat_code(10, "b 1f;.space 30;1:"), (0, 11 * 5)),
        ("stm32f407", "cortex-m4f", repeat_code(64, "b 1f;.space 30;1:"), (65 * 5, 65 * 5)),
        ("s32k144", "cortex-m4f", repeat_code(64, "b 1f;.space 30;1:"), (0, 65 * 2)),
    ],
)
def test_code_stalls_for_each_line_that_misses(chip, core, code, expected):
    assert count_stalls(chip, core, code) == expected


@pytest.mark.parametrize(("line_count", "warm_misses"), [(8, 0), (9, 9)])
def test_constants_stall_when_they_exceed_the_data_cache(line_count, warm_misses):
    def count_table_stalls(qualifier):
        source = f"""__attribute__((aligned(16))) {qualifier} int table[40] = {{1}};
        void f(const int *x, int *y) {{
            int sum = 0;
            _Pragma("nounroll") for (int i = 0; i < x[0]; i++) sum += table[4 * i];
            y[0] = sum;
        }}"""
        result = measure({"f.c": source}, CALL, np.full((2, 1), line_count), "stm32f407")
        return np.array([result.mean_cycles, result.mean_cold_cycles])

    stalls = count_table_stalls("const") - count_table_stalls("")
    assert stalls == pytest.approx([5 * warm_misses, 5 * line_count], abs=5)


def test_code_in_a_ram_section_has_no_wait_states_and_counts_as_ram():
    section = ', section(".ramfunc")'
    assert count_stalls("rp2040", "cortex-m0plus", repeat_code(39, "nop"), section) == (0, 0)
    assert measure_assembly("rp2040", repeat_code(39, "nop"), section).ram == 80


def test_a_toml_file_describes_a_chip(tmp_path):
    (path := tmp_path / "board.toml").write_text("\ufeff" + CHIP_FILE, newline="\r\n")
    assert count_stalls(path, "cortex-m4f", repeat_code(79, "nop")) == (30, 30)
    assert find_core(str(path)).clock_mhz == 100


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("wait_states", "waits", "unknown field `waits`"),
        ("= 16", "= 12", "power of two"),
        ("= 3", "= -3", "wait_states"),
        ("cortex-m4f", "avr", 'core "avr" is unknown'),
        ('"board"', '"../board"', "name"),
        ('"board"', '"rp2040"', "built-in target"),
        ("= 100", "=", "not valid TOML"),
        ("= 16", "= 16\ncache = {size_bytes = 100, ways = 2}", "not a multiple"),
    ],
)
def test_an_invalid_chip_file_is_refused_with_the_cause(tmp_path, old, new, message):
    (path := tmp_path / "board.toml").write_text(CHIP_FILE.replace(old, new))
    with pytest.raises(TessrError, match=message):
        find_core(str(path))
