import re
import subprocess
import sys

import lightgbm
import numpy as np
import pytest
import ziglang
from elftools.elf.elffile import ELFFile

import tessr_codegen
from tests.golden.cases import CASES, MODELS

MEMMAP = "".join(
    f"#if defined(Sensor_START_SEC_{kind})\n#undef Sensor_START_SEC_{kind}\n"
    f'#pragma clang section {contents}=".{kind.lower()}"\n'
    f"#elif defined(Sensor_STOP_SEC_{kind})\n#undef Sensor_STOP_SEC_{kind}\n"
    f'#pragma clang section {contents}=""\n#endif\n'
    for kind, contents in (("CODE", "text"), ("CONST_UNSPECIFIED", "rodata"))
)


def find_standard_words(export_directory):
    text = "".join((export_directory / file).read_text() for file in ("model.h", "model.c"))
    code = re.sub(r'/\*.*?\*/|"[^"\n]*"|<float.h>', "", text, flags=re.DOTALL)
    return re.findall(r"\b(u?int\d+_t|float|double|bool|true|false)\b", code)


@pytest.fixture(scope="module")
def model():
    X = np.random.default_rng(0).normal(size=(500, 3))
    return lightgbm.LGBMClassifier(n_estimators=5, verbose=-1).fit(X, X[:, 0] * X[:, 1] > 0)


@pytest.mark.parametrize("optimize", ["speed", "size"])
def test_platform_types_replace_all_others_and_change_no_bit(model, tmp_path, optimize):
    tessr_codegen.export(model, tmp_path, optimize=optimize, autosar_types=True, memmap=True)
    assert find_standard_words(tmp_path) == []
    assert tessr_codegen.verify(tmp_path).passed


@pytest.mark.parametrize("name", CASES)
def test_no_family_or_layout_prints_a_standard_type(name, tmp_path):
    source, options = CASES[name]
    model = source() if callable(source) else MODELS / source
    tessr_codegen.export(model, tmp_path, name="model", **options | {"autosar_types": True})
    assert find_standard_words(tmp_path) == []


def test_a_projects_memmap_header_places_all_code_and_tables(model, tmp_path):
    tessr_codegen.export(model, tmp_path, name="Sensor", optimize="size", memmap=True)
    (tmp_path / "Sensor_MemMap.h").write_text(MEMMAP)
    clang = [sys.executable, "-m", "ziglang", "clang", "--target=thumbv7em-none-eabihf"]
    include = f"{ziglang.__path__[0]}/lib/include"
    flags = ["-O0", "-ffreestanding", "-isystem", include, "-c", "Sensor.c", "-o", "Sensor.o"]
    subprocess.run([*clang, *flags], cwd=tmp_path, check=True)
    with (tmp_path / "Sensor.o").open("rb") as stream:
        loaded = [s for s in ELFFile(stream).iter_sections() if s["sh_flags"] & 2 and s["sh_size"]]
        assert {s.name for s in loaded if "ARM" not in s.name} == {".code", ".const_unspecified"}
