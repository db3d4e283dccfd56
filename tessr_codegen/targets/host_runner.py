"""Running a host build through cffi."""

import signal
import sys
from collections.abc import Callable
from pathlib import Path

import numpy as np

from tessr_codegen.files import PathLike
from tessr_codegen.ir.types import Array
from tessr_codegen.targets import host_child
from tessr_codegen.targets.calls import Call, RunError
from tessr_codegen.targets.tools import run_with_watchdog


def run_in_subprocess(library: Path, loop: str, call: Call, rows: Array) -> Array:
    """Run `loop` of `library` on `rows` in a subprocess; raise RunError on a crash or hang."""
    x, y, remaining_rows = paths = [
        library.with_name(name) for name in ("x.bin", "y.bin", "left.bin")
    ]
    x.write_bytes(rows.tobytes() or b"\0")
    y.write_bytes(call.create_result_buffer(len(rows)))
    np.uint32(len(rows)).tofile(remaining_rows)

    def count_completed_rows() -> int:
        return len(rows) - int(np.fromfile(remaining_rows, np.uint32)[0])

    command: list[PathLike] = [
        sys.executable,
        "-P",
        host_child.__file__,
        library,
        loop,
        str(rows.shape[1]),
        *paths,
    ]
    log = library.with_suffix(".log")
    status = run_with_watchdog(command, log, count_completed_rows)
    if status is None:
        raise RunError("did not return", count_completed_rows())
    if status < 0:
        raise RunError(f"crashed ({signal.strsignal(-status)})", count_completed_rows())
    if status or count_completed_rows() < len(rows):
        last_line = log.read_text("utf-8", "replace").strip().splitlines()[-1:]
        raise RunError(f"stopped ({''.join(last_line) or status})", count_completed_rows())
    return call.read_results(y.read_bytes())


def load_batch_function(library: Path, loop: str, call: Call) -> Callable[[Array], Array]:
    """Return an in-process batch prediction function, for C that is trusted not to crash."""
    ffi, handle = host_child.load_loop(str(library), loop)

    def predict_rows(rows: Array) -> Array:
        table = call.convert_rows(rows)
        results = np.empty((len(table), call.outputs), call.output_type.dtype)
        x, y, remaining_rows = (
            ffi.from_buffer(table),
            ffi.from_buffer(results),
            ffi.new("uint32_t *", len(table)),
        )
        getattr(handle, loop)(x, y, table.shape[1], remaining_rows)
        return results

    return predict_rows
