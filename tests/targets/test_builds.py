"""The generated C under common compilers and build flags."""

import numpy as np
import pytest

from tessr_codegen.artifacts.export_directory import open_export
from tessr_codegen.ir import interpreter
from tessr_codegen.ir.types import Type, have_same_bits
from tessr_codegen.targets.build import Build
from tessr_codegen.targets.calls import BuildError, Call, RunError, create_entry_calls
from tessr_codegen.targets.symbols import find_external_symbols
from tessr_codegen.targets.toolchain import STRICT_FLAGS, find_toolchain
from tests.support.builds import CORES, UBSAN, assert_matches_interpreter, assert_same_bits, build_c

COMPILERS = [None, pytest.param("gcc", marks=pytest.mark.system)]
KINDS = ["forest", "forest32", "forest_fixed", "equation", "equation32", "stateful"]


@pytest.fixture
def toolchain(require_program):
    def get_toolchain(target, cc, flags=()):
        if cc:
            require_program(find_toolchain(target).core.gcc)
        return find_toolchain(target, cc, flags)

    return get_toolchain


def assert_build_matches(built, export_directory, prefix=""):
    rows = export_directory.vectors.rows
    for entry, expected in interpreter.evaluate_program(export_directory.program, rows).items():
        assert_same_bits(built.run(prefix + entry, rows), expected, entry)


@pytest.mark.parametrize("cc", COMPILERS)
@pytest.mark.parametrize("kind", KINDS)
def test_strict_warnings_pass_and_every_core_matches_the_interpreter(
    cached_export_factory, kind, cc
):
    export_directory = cached_export_factory(kind)
    assert_matches_interpreter(
        export_directory, open_export(export_directory).vectors.rows, CORES, cc=cc
    )


@pytest.mark.parametrize("cc", COMPILERS)
@pytest.mark.parametrize("level", ["-O0", "-O2", "-Os"])
@pytest.mark.parametrize("mode", ["-std=c99", "", "-ffp-contract=fast"])
def test_no_flags_fuse_a_multiply_and_an_add(cached_export_factory, toolchain, cc, level, mode):
    for kind in ("equation", "equation32"):
        export_directory = open_export(cached_export_factory(kind))
        compiler = toolchain("cortex-m7", cc, f"{level} {mode}")
        with Build(
            [export_directory.source], create_entry_calls(export_directory.program, kind), compiler
        ) as built:
            assert_build_matches(built, export_directory)


@pytest.mark.parametrize("cc", COMPILERS)
def test_the_emulated_core_fuses_code_without_contraction_guards(toolchain, cc):
    source = {"f.c": "void f(const float *x, float *y) { y[0] = x[0] * x[1] + x[2]; }"}
    rows = np.random.default_rng(0).normal(size=(100, 3)).astype(np.float32)
    with Build(source, {"f": Call("f", Type.F32, Type.F32)}, toolchain("cortex-m7", cc)) as built:
        assert not have_same_bits(
            built.run("f", rows)[:, 0], rows[:, 0] * rows[:, 1] + rows[:, 2]
        ).all()


@pytest.mark.parametrize("cc", COMPILERS)
def test_fast_math_stops_the_build(cached_export_factory, cc):
    with pytest.raises(BuildError, match="fast-math"):
        build_c(cached_export_factory("equation32"), "cortex-m4f", cc=cc, flags=["-ffast-math"])


@pytest.mark.parametrize("cc", COMPILERS)
@pytest.mark.parametrize("level", ["-O0", "-O3", "-Os"])
def test_no_hidden_library_call_even_where_the_compiler_may_add_one(
    cached_export_factory, toolchain, cc, level
):
    macros = ["-Dmemcpy=1", "-Dmemset=2", "-Dmin=3", "-Dmax=4", "-Dabs=5"]
    sources = [open_export(cached_export_factory(kind)).source for kind in KINDS]
    for hosted in ([], ["-fhosted"]):
        compiler = toolchain("cortex-m0plus", cc, [level, *hosted, *macros])
        with Build(sources, {}, compiler) as built:
            assert find_external_symbols(built.objects) == []


@pytest.mark.parametrize("cc", COMPILERS)
@pytest.mark.parametrize("combination", ["program", "translation unit", "C++"])
def test_several_exports_build_together(cached_export_factory, toolchain, cc, combination):
    export_directories = [open_export(cached_export_factory(kind)) for kind in KINDS]
    calls = {
        f"{export_directory.name}.{entry}": call
        for export_directory in export_directories
        for entry, call in create_entry_calls(
            export_directory.program, export_directory.name
        ).items()
    }
    sources = {
        path.name: path.read_text() for f in export_directories for path in (f.source, f.header)
    }
    compiler = toolchain("cortex-m7", cc, STRICT_FLAGS[1:])
    if combination != "program":
        sources = {name.replace(".c", ".inc"): text for name, text in sources.items()}
        sources["all.c"] = "".join(
            f'#include "{export_directory.name}.inc"\n' for export_directory in export_directories
        )
    with Build(sources, calls, compiler) as built:
        if combination == "C++":
            compiler.compile_source(
                built.directory / "all.c", built.objects[0], ["-x", "c++", "-std=c++17"]
            )
        for export_directory in export_directories:
            assert_build_matches(built, export_directory, f"{export_directory.name}.")


@pytest.mark.parametrize("kind", KINDS)
def test_no_undefined_behaviour_on_the_stored_rows(cached_export_factory, kind):
    assert_matches_interpreter(
        cached_export_factory(kind),
        open_export(cached_export_factory(kind)).vectors.rows,
        ubsan=True,
    )


@pytest.mark.parametrize("fault", ["(int)x[0]", "(x[0] > 9) * 2147483647 + (x[0] > 9)"])
def test_the_sanitizer_names_the_row_with_undefined_behaviour(fault):
    source = {"f.c": f"void f(const float *x, int *y) {{ y[0] = {fault}; }}"}
    calls = {"f": Call("f", Type.F32, Type.I32)}
    with pytest.raises(RunError, match="on row 2"):
        Build(source, calls, find_toolchain("host", None, UBSAN)).run(
            "f", np.array([[1], [2], [1e30]])
        )


def test_the_host_build_predicts_in_process_from_any_array_layout(
    cached_export_factory, classifier, table
):
    rows = np.asfortranarray(table[0])[::2]
    with build_c(cached_export_factory("forest")) as built:
        assert_same_bits(built.load("score")(rows), classifier.predict(rows, raw_score=True))


@pytest.mark.system
def test_double_stops_the_build_where_it_has_32_bits(cached_export_factory):
    with pytest.raises(BuildError, match="64-bit double"):
        build_c(cached_export_factory("equation"), "avr")


@pytest.mark.system
@pytest.mark.parametrize("kind", ["forest32", "forest_fixed", "equation32"])
def test_a_16_bit_int_changes_nothing(cached_export_factory, require_program, kind):
    require_program("simavr")
    assert_matches_interpreter(
        cached_export_factory(kind), open_export(cached_export_factory(kind)).vectors.rows, "avr"
    )


@pytest.mark.system
def test_avr_keeps_the_state_of_a_sequence_longer_than_its_flash(
    cached_export_factory, require_program
):
    require_program("simavr")
    rows = np.random.default_rng(0).normal(size=(35_000, 1))
    assert_matches_interpreter(cached_export_factory("stateful"), rows, "avr")


@pytest.mark.parametrize("target", ["cortex-m4f", "rp2040", "rv32imac"])
def test_each_emulated_run_starts_from_the_initial_memory(target):
    source = """#include <stdint.h>
        static int32_t total, step = 3;
        void add(const int32_t x[], int32_t y[]) { y[0] = total += x[0] * step++; }"""
    calls = {"add": Call("add", Type.I32, Type.I32)}
    with Build({"add.c": source}, calls, find_toolchain(target)) as build:
        first, other, repeated = (build.profile("add", np.full((2, 1), n)) for n in (1, 5, 1))
    assert [run.outputs[:, 0].tolist() for run in (first, other)] == [[3, 7], [15, 35]]
    assert repeated.outputs.tolist() == first.outputs.tolist()
    assert repeated.cold_cycles.tolist() == first.cold_cycles.tolist()
