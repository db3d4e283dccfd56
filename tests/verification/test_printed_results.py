"""The portable self-test, built and run outside the commands, and `verify --results`."""

import re

import numpy as np
import pytest

from tessr_codegen import firmware, verify
from tessr_codegen.errors import TessrError
from tessr_codegen.ir.types import Type
from tessr_codegen.targets.build import Build
from tessr_codegen.targets.calls import Call
from tessr_codegen.targets.toolchain import STRICT_FLAGS, find_toolchain

LOG_BYTES = 1 << 17
BOARD_CODE = """#include "self-test.h"
static unsigned char *next;
void self_test_write_byte(unsigned char byte) { *next++ = byte; }
void run_board(const unsigned char *x, unsigned char *y) { (void)x; next = y; self_test_run(); }
"""


def run_self_test(export_directory, target="powerpc-e200"):
    """Return the text that the portable self-test prints on an emulated big-endian core."""
    project = firmware(export_directory, target="portable", flash=4096).directory
    sources = {path.name: path.read_text("utf-8") for path in project.glob("*.[ch]")}
    calls = {"run": Call("run_board", Type.U8, Type.U8, LOG_BYTES)}
    with Build(
        sources | {"board.c": BOARD_CODE}, calls, find_toolchain(target, flags=STRICT_FLAGS)
    ) as build:
        return build.run("run", np.zeros((1, 1))).tobytes().rstrip(b"\xa5").decode()


@pytest.fixture
def log_verifier(tmp_path):
    def verify_log(export_directory, text):
        (tmp_path / "log.txt").write_bytes(text.encode("latin-1"))
        return verify(export_directory, results=tmp_path / "log.txt")

    return verify_log


@pytest.mark.parametrize("kind", ["forest", "forest_fixed", "stateful"])
def test_a_log_as_a_terminal_saves_it_passes(export_factory, log_verifier, kind):
    directory = export_factory(kind)
    text = "\xffboot\n" + run_self_test(directory).replace("\n", "\r\n[12:00:01] ")
    result = log_verifier(directory, text)
    assert result.passed
    assert {comparison.against for comparison in result.targets[0].comparisons} == {"twin", "model"}
    assert result.rows == {"stored": text.count("tessr predict ")}


def test_a_wrong_incomplete_or_stale_log_does_not_pass(
    export_factory, log_verifier, tessr, tmp_path
):
    directory = export_factory("equation32")
    text = run_self_test(directory)
    line = re.search(r"tessr predict (\w+);", text)
    flipped = text.replace(line[0], f"tessr predict {int(line[1], 16) ^ 1:08x};", 1)
    [target] = log_verifier(directory, flipped).targets
    assert (target.passed, target.comparisons[0].first_difference.row) == (False, 0)
    assert tessr("verify", directory, "--results", tmp_path / "log.txt")[0] == 1
    assert "intact lines" in log_verifier(directory, text.replace(line[0], "", 1)).targets[0].error
    assert "ends before" in log_verifier(directory, text.replace("tessr end;", "")).targets[0].error
    assert not log_verifier(directory, text + text[:200]).passed
    with pytest.raises(TessrError, match="no line"):
        log_verifier(directory, "")
    with pytest.raises(TessrError, match="excludes --target"):
        verify(directory, results=tmp_path / "log.txt", target="host")
    source = directory / "equation32.c"
    source.write_text(source.read_text() + "/* edited */\n")
    with pytest.raises(TessrError, match="printed for other C"):
        log_verifier(directory, text)
