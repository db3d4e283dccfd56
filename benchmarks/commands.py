"""Time and peak memory of each command, on a small input, a usual one and one ten times larger.

python -m benchmarks.commands [COMMAND ...]

Each runs once, in a process of its own. CPU time includes its compilers and workers.
"""

import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

SIZES = {"small": (500, 10), "usual": (10_000, 100), "large": (100_000, 1000)}
"""Rows of the log, and trees of the model."""

COMMANDS = {
    "help": "--help",
    "export": "export model.txt -o out",
    "export float32": "export model.txt -o single --precision float32 --data log.csv",
    "export fixed": "export model.txt -o fixed --precision fixed --data log.csv",
    "export equation": "export model.eq -o equation --precision fixed --data log.csv",
    "predict": "predict model.txt log.csv -o out.csv",
    "verify": "verify out",
    "verify data": "verify equation --data log.csv",
    "bench": "bench out",
    "firmware": "firmware out",
    "report": "report out --target cortex-m4f",
    "select": "select log.csv --predict y",
    "fit tessr": "fit log.csv --predict y -o tessr.json --evaluations 20000",
    "fit lightgbm": "fit log.csv --predict y -o lightgbm.json --method lightgbm --evaluations 3",
    "fit stacking": "fit log.csv --predict y -o stacking.json --method stacking",
    "fit selbagging": "fit faults.csv --predict y -o bag.json --method selbagging",
    "compare": "compare log.csv --predict y --methods linear,lightgbm --trials 2",
}

PREPARE_SCRIPT = """
import sys, lightgbm, pandas
from sklearn.datasets import make_friedman1
rows, trees = map(int, sys.argv[1:])
X, y = make_friedman1(rows, 12, noise=0.5, random_state=7)
log = pandas.DataFrame(X.round(4), columns=list("abcdefghijkl"))
lightgbm.train({"verbose": -1}, lightgbm.Dataset(log, y), trees).save_model("model.txt")
log.assign(y=y).to_csv("log.csv", index=False)
log.assign(y=pandas.qcut(y, 3, ["low", "fine", "high"])).to_csv("faults.csv", index=False)
open("model.eq", "w").write("y = 10*sin(3.14*a*b) + 20*(c - 0.5)**2 + 10*d + 5*e")
"""


def measure_command(command: str, directory: Path) -> str:
    start = time.perf_counter()
    arguments = [sys.executable, "-m", "tessr_codegen", *command.split()]
    process = subprocess.Popen(arguments, cwd=directory, stdout=subprocess.DEVNULL)
    _, status, usage = os.wait4(process.pid, 0)
    if status:
        return f"exit {os.waitstatus_to_exitcode(status)}"
    cpu_seconds, elapsed = usage.ru_utime + usage.ru_stime, time.perf_counter() - start
    return f"{cpu_seconds:.1f} s ({elapsed:.1f}), {usage.ru_maxrss / 1024:.0f} MB"


def main() -> None:
    selected = [name for name in COMMANDS if not sys.argv[1:] or name.split()[0] in sys.argv[1:]]
    with tempfile.TemporaryDirectory() as root:
        directories = [Path(root, size) for size in SIZES]
        for directory, size in zip(directories, SIZES.values(), strict=True):
            directory.mkdir()
            subprocess.run(
                [sys.executable, "-c", PREPARE_SCRIPT, *map(str, size)], cwd=directory, check=True
            )
        print("| Command: CPU time (elapsed), peak memory | " + " | ".join(SIZES) + " |")
        print("|---" * (len(SIZES) + 1) + "|")
        for name in selected:
            cells = (measure_command(COMMANDS[name], directory) for directory in directories)
            print(f"| `{COMMANDS[name]}` | " + " | ".join(cells) + " |", flush=True)


if __name__ == "__main__":
    main()
