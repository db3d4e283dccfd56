"""PySR, in this interpreter or in the one whose command line TESSR_PYSR holds."""

import json
import math
import os
import shlex
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from importlib.util import find_spec
from pathlib import Path

import numpy as np

from tessr_codegen.errors import MissingExtraError, TessrError
from tessr_codegen.expressions.ast import Expression
from tessr_codegen.expressions.expression_parser import ExpressionParser
from tessr_codegen.learn.tessr.engines.extraction import validate_front
from tessr_codegen.learn.tessr.workers.task import SearchTask

_PASSES_PER_EVALUATION = 20


def search(task: SearchTask) -> Iterator[list[Expression]]:
    command = shlex.split(os.environ.get("TESSR_PYSR", ""))
    if not command and find_spec("pysr") is None:
        raise MissingExtraError(
            'pysr is not installed; run: pip install ".[pysr]", or set TESSR_PYSR to the command '
            "of an interpreter that has it"
        )
    seconds, passes = task.budget.seconds, task.budget.evaluations * _PASSES_PER_EVALUATION
    settings = {
        "timeout_in_seconds": seconds if math.isfinite(seconds) else None,
        "max_evals": math.ceil(passes) if math.isfinite(passes) else None,
        "maxsize": int(np.clip(task.complexity.max_operations, 10, 60)),
        "random_state": task.seed,
    }
    job = {"rows": task.sample.columns.T.tolist(), "target": task.sample.target.tolist()}
    with tempfile.TemporaryDirectory(dir=".") as temporary_directory:
        work_directory = Path(temporary_directory).absolute()
        (work_directory / "job.json").write_text(json.dumps(job | {"settings": settings}))
        # Run a copy of the script: in this directory, `import pysr` would import this module.
        script = work_directory / "run.py"
        script.write_bytes(Path(__file__).with_name("pysr_script.py").read_bytes())
        process = subprocess.run(
            [*(command or [sys.executable]), str(script)],
            cwd=work_directory,
            env={key: value for key, value in os.environ.items() if key != "PYTHONPATH"},
            stdin=subprocess.DEVNULL,
            capture_output=True,
            encoding="utf-8",
            errors="replace",
        )
        if process.returncode:
            raise TessrError(f"exit status {process.returncode}: {process.stderr.strip()[-200:]}")
        front = json.loads((work_directory / "front.json").read_text())
    candidates = (
        (ExpressionParser(julia=True).parse_expression(text), np.array(predictions))
        for text, predictions in front
    )
    yield validate_front(candidates, task.sample)
