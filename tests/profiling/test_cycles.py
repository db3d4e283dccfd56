"""The cycle model against sequences whose timing the cores' manuals state."""

import numpy as np
import pytest

from tessr_codegen.cores.catalog import CORES
from tessr_codegen.cores.operation_costs import estimate_operation_cycles
from tessr_codegen.ir.operations import OPERATIONS
from tessr_codegen.ir.types import Type
from tessr_codegen.targets.build import measure
from tessr_codegen.targets.calls import Call

CALL = Call("f", Type.I32, Type.I32)
RETURN_CYCLES = {"cortex-m0plus": 2, "cortex-m4f": 3, "cortex-m7": 3, "rv32imac": 2}
RETURN_CYCLES |= {"cortex-m3": 3, "cortex-m33": 3, "rv32imafc": 2}


def run_assembly(target, code, values=(0,)):
    return_instruction = "ret" if target.startswith("rv32") else "bx lr"
    text = "\\n".join([*code.split(";"), return_instruction])
    source = f'__attribute__((naked)) void f(void) {{ __asm__("{text}"); }}'
    return measure({"f.c": source}, CALL, np.array(values)[:, None], target)


def measure_cycles(target, code, values=(0,)):
    return (run_assembly(target, code, values).cycles - RETURN_CYCLES[target]).tolist()


@pytest.mark.parametrize(
    ("target", "code", "expected"),
    [
        ("cortex-m0plus", "movs r2, #1; muls r2, r2", 2),
        ("cortex-m0plus", "ldr r2, [r0]; ldr r3, [r0]; str r2, [r1]", 6),
        ("cortex-m0plus", "push {r4, r5}; pop {r4, r5}", 6),
        ("cortex-m0plus", "mov r3, lr; bl 1f; b 2f; nop; 1: bx lr; 2: mov lr, r3", 9),
        ("cortex-m4f", "ldr r2, [r0]; ldr r3, [r0]; ldr r2, [r0]", 4),
        ("cortex-m4f", "ldr r2, [r0]; ldr r3, [r0, r2]", 4),
        ("cortex-m4f", "ldr r2, [r0]; str r2, [r1]", 3),
        ("cortex-m4f", "ldrd r2, r3, [r0]; umull r2, r3, r2, r3", 4),
        ("cortex-m4f", "vpush {d8, d9}; vpop {d8, d9}", 10),
        ("cortex-m4f", "vadd.f32 s0, s1, s2; vmul.f32 s3, s1, s2", 2),
        ("cortex-m4f", "vadd.f32 s0, s1, s2; vmul.f32 s3, s0, s2", 3),
        ("cortex-m4f", "vdiv.f32 s0, s1, s2; vfma.f32 s3, s1, s2", 17),
        ("cortex-m4f", "movs r2, #0; tbb [pc, r2]; .byte 1, 0", 7),
        ("cortex-m4f", "adr r2, 1f + 1; str r2, [r1]; ldr pc, [r1]; nop; 1:", 7),
        ("cortex-m3", "umull r2, r3, r0, r1; mla r2, r0, r1, r2; muls r2, r0", 7),
        ("cortex-m33", "ldr r2, [r0]; ldr r3, [r0]; vdiv.f32 s0, s1, s2", 17),
        ("rv32imafc", "lw a2, 0(a0); add a3, a2, a2; lw a2, 0(a0); mulhu a3, a3, a3", 9),
        ("rv32imafc", "flw fa0, 0(a0); fdiv.s fa0, fa0, fa0; fadd.s fa0, fa0, fa0", 22),
        ("cortex-m7", "adds r2, #1; adds r3, #1; adds r2, #1; adds r3, #1", 2),
        ("cortex-m7", "vadd.f32 s0, s1, s2; vadd.f32 s0, s0, s2; adds r2, #1", 4),
        ("rv32imac", "lw a2, 0(a0); mul a2, a2, a2; mulhu a3, a2, a2; sw a2, 0(a1)", 11),
        ("rv32imac", "divu a2, a0, a1; addi a2, a2, 1; slli a2, a2, 1; lui a2, 5", 41),
    ],
)
def test_straight_line_code_takes_its_documented_cycles(target, code, expected):
    assert measure_cycles(target, code) == [expected]


@pytest.mark.parametrize(
    ("target", "code", "expected"),
    [
        ("cortex-m0plus", "ldr r2, [r0]; 1: subs r2, #1; bne 1b", [4, 3001]),
        ("cortex-m4f", "ldr r2, [r0]; 1: subs r2, #1; bne 1b", [4, 4000]),
        ("cortex-m7", "ldr r2, [r0]; 1: subs r2, #1; bne 1b", [8, 1007]),
        ("rv32imac", "lw a2, 0(a0); 1: addi a2, a2, -1; bnez a2, 1b", [4, 4000]),
    ],
)
def test_a_branch_costs_more_when_taken_or_mispredicted(target, code, expected):
    assert measure_cycles(target, code, (1, 1000)) == expected


def test_an_instruction_skipped_in_an_it_block_takes_one_cycle():
    code = "ldr r2, [r0]; cmp r2, #0; ite eq; vdiveq.f32 s0, s1, s2; ldrne r3, [r0]"
    result = run_assembly("cortex-m4f", code, (0, 1))
    assert result.cycles.tolist() == [2 + 1 + 14 + 1 + 3, 2 + 1 + 1 + 2 + 3]
    assert result.mean_instructions == 6


def test_a_rows_cycles_do_not_depend_on_the_rows_between():
    code = "ldr r2, [r0]; cmp r2, #0; beq 1f; adds r3, #1; 1: adds r2, #1; adds r3, #1; adds r2, #1"
    first, _, repeated = measure_cycles("cortex-m7", code, (0, 1, 0))
    assert first == repeated


def test_a_conditional_return_ends_the_call_only_when_it_runs():
    assert measure_cycles(
        "cortex-m4f", "ldr r2, [r0]; cmp r2, #0; it eq; bxeq lr; nop", (0, 1)
    ) == [3, 5]


@pytest.mark.parametrize(
    ("target", "code"),
    [
        ("cortex-m0plus", "push {r4, r5}; sub sp, #40; add sp, #40; pop {r4, r5}"),
        ("cortex-m4f", "vpush {d8}; sub.w sp, sp, #36; str r2, [sp, #-4]!; add sp, #48"),
        ("rv32imac", "addi sp, sp, -48; addi sp, sp, 48"),
    ],
)
def test_stack_counts_even_where_it_is_never_written(target, code):
    assert run_assembly(target, code).stack == 48


def test_flash_includes_the_helpers_but_not_unused_functions():
    unused = "const char big[9000] = {1}; int other(int i) { return big[i]; }"
    plain, divided = (
        measure(
            {"f.c": f"int n = 1; void f(const float *x, float *y) {{ n++; y[0] = {y}; }} {unused}"},
            Call("f", Type.F32, Type.F32),
            np.array([[1.0, 4.0]]),
            "cortex-m0plus",
        )
        for y in ("x[0]", "x[0] / x[1]")
    )
    assert plain.flash < 40 < 200 < divided.flash < 1000
    assert (plain.ram, divided.outputs[0, 0]) == (4, 0.25)


def test_glue_is_not_counted():
    glue = "volatile double half = x[0] / 2.0; y[0] = f((int)half);"
    call = Call("f", Type.I32, Type.I32, declarations="int f(int);", glue=glue)
    result = measure({"f.c": "int f(int x) { return x + 1; }"}, call, np.array([[10]]))
    assert (result.outputs[0, 0], result.worst_cycles, result.flash) == (6, 4, 4)


@pytest.mark.system
@pytest.mark.parametrize("delay", [10, 200_000])
def test_avr_cycles_are_those_of_the_compilers_own_delay(require_program, delay):
    require_program("avr-gcc"), require_program("simavr")
    source = f"void f(const void *x, void *y) {{ __builtin_avr_delay_cycles({delay}); }}"
    assert (
        measure({"f.c": source}, CALL, np.zeros((3, 1)), "avr").cycles.tolist() == [delay + 4] * 3
    )


def test_every_operation_has_an_estimated_cost_that_reflects_a_missing_fpu():
    assert all(
        estimate_operation_cycles(core, op, "uint32") > 0 for core in CORES for op in OPERATIONS
    )
    for core in CORES.values():
        for bits in (32, 64):
            is_fast = estimate_operation_cycles(core.name, "mul", f"float{bits}") < 10
            assert is_fast == (core.float_bits >= bits)
