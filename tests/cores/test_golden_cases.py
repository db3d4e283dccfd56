"""Every model family and precision gives the interpreter's bits on the cores that ECUs use."""

import pytest

from tessr_codegen import export
from tessr_codegen.artifacts.export_directory import open_export
from tessr_codegen.cores.catalog import find_core
from tessr_codegen.ir import interpreter
from tessr_codegen.targets.build import Build
from tessr_codegen.targets.calls import create_entry_calls
from tessr_codegen.targets.symbols import find_external_symbols
from tessr_codegen.targets.toolchain import STRICT_FLAGS, find_toolchain
from tests.golden.cases import CASES, MODELS
from tests.support.builds import assert_same_bits

TARGETS = ("cortex-m3", "cortex-m33", "cortex-r5f", "cortex-r5f-be", "powerpc-e200", "rv32imafc")


@pytest.fixture(scope="module")
def exports(tmp_path_factory):
    """Export each case once for a core with an FPU, and once for a core without."""
    directories = {}

    def get_exports(target):
        export_target = "cortex-m33" if find_core(target).float_bits else "cortex-m3"
        if export_target not in directories:
            directories[export_target] = directory = tmp_path_factory.mktemp(export_target)
            for name, (source, options) in CASES.items():
                model = source() if callable(source) else MODELS / source
                # Constant time is refused without an FPU, but the bits must still agree.
                case_target = "cortex-m33" if options.get("optimize") == "time" else export_target
                export(model, directory, name=name, **options | {"target": case_target})
        return [open_export(directories[export_target], name) for name in CASES]

    return get_exports


@pytest.mark.slow
@pytest.mark.parametrize("target", TARGETS)
def test_every_golden_case_has_the_interpreters_bits(exports, target):
    directories = exports(target)
    calls = {
        f"{directory.name}_{entry}": call
        for directory in directories
        for entry, call in create_entry_calls(directory.program, directory.name).items()
    }
    toolchain = find_toolchain(target, flags=STRICT_FLAGS)
    with Build([directory.source for directory in directories], calls, toolchain) as build:
        assert find_external_symbols(build.objects) == []
        for directory in directories:
            rows = directory.vectors.rows
            for entry, expected in interpreter.evaluate_program(directory.program, rows).items():
                key = f"{directory.name}_{entry}"
                assert_same_bits(build.run(key, rows), expected, key)


@pytest.mark.parametrize(
    ("target", "expected"), [("cortex-r5f", "MSB_LAST"), ("cortex-r5f-be", "MSB_FIRST")]
)
def test_the_a2l_has_the_byte_order_of_the_target(tmp_path, target, expected):
    export(MODELS / "switch.eq", tmp_path, precision="float32", calibratable=True, target=target)
    assert f"BYTE_ORDER {expected}\n" in (tmp_path / "switch.a2l").read_text("utf-8")
