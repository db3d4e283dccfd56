"""Tree models against tl2cgen, m2cgen and emlearn: modelled cycles, flash and stack.

python -m benchmarks.trees [--models A,B] [--cores A,B] [--held-out] [--clang] [--layouts]
                           [--early-exit] [--max-ram BYTES] [--peers A,B] [--cache DIR]
"""

import argparse
from dataclasses import dataclass
from itertools import product
from statistics import geometric_mean

import joblib
import numpy as np
from lightgbm import LGBMClassifier, LGBMRegressor
from sklearn.ensemble import ExtraTreesRegressor, RandomForestClassifier, RandomForestRegressor
from xgboost import XGBClassifier, XGBRegressor

from benchmarks.build_cache import find_caching_toolchain
from benchmarks.datasets import load_dataset
from benchmarks.tree_peers import create_peers
from tessr_codegen.codegen.options import CodeStyle
from tessr_codegen.codegen.source import emit_sources
from tessr_codegen.compiler.pipeline import compile_program
from tessr_codegen.errors import TessrError
from tessr_codegen.importers.registry import import_model
from tessr_codegen.ir import interpreter
from tessr_codegen.ir.types import have_same_bits
from tessr_codegen.modeling.import_options import ImportOptions
from tessr_codegen.targets.build import Build
from tessr_codegen.targets.calls import BuildError, create_entry_calls
from tessr_codegen.transforms.forest.layouts import LAYOUTS
from tessr_codegen.transforms.forest.selection import get_layouts
from tessr_codegen.transforms.options import CompileOptions

QUIET = {"verbose": -1, "n_jobs": 1, "random_state": 0}
MODELS = {
    "diesel-lightgbm-10": ("diesel", LGBMRegressor(n_estimators=10, **QUIET)),
    "diesel-lightgbm-100": ("diesel", LGBMRegressor(**QUIET)),
    "diesel-lightgbm-500": ("diesel", LGBMRegressor(n_estimators=500, **QUIET)),
    "diesel-xgboost-100": ("diesel", XGBRegressor()),
    "diesel-forest-20": ("diesel", RandomForestRegressor(20, max_depth=7, random_state=0)),
    "scania-lightgbm-100": ("scania", LGBMClassifier(**QUIET)),
    "scania-xgboost-100": ("scania", XGBClassifier()),
    "scania-forest-10": ("scania", RandomForestClassifier(10, max_depth=8, random_state=0)),
    "steel-lightgbm-7x20": ("steel_plates", LGBMClassifier(n_estimators=20, **QUIET)),
}
HELD_OUT = {
    "tower-lightgbm-60": ("tower", LGBMRegressor(n_estimators=60, num_leaves=63, **QUIET)),
    "turbine-xgboost-200": ("gas_turbine", XGBRegressor(n_estimators=200, max_depth=4)),
    "plant-extra-trees-30": (
        "power_plant",
        ExtraTreesRegressor(30, max_leaf_nodes=64, random_state=0),
    ),
    "airpath-xgboost-8x15": ("airpath", XGBClassifier(n_estimators=15, max_depth=5)),
}
"""Models that the cost model and the layouts were not tuned on."""

MODES = [(precision, goal) for goal in ("speed", "size") for precision in ("exact", "float32")]
ROWS = 300
EARLY_EXIT_ROWS = 1000  # enough to include a rare class


@dataclass(frozen=True)
class TreeResult:
    mean: float
    cold: float
    worst: int
    flash: int
    stack: int
    remark: str


def sample_test_rows(name, count):
    test_rows = np.asarray(load_dataset((MODELS | HELD_OUT)[name][0]).split_train_test()[1])
    indices = np.random.default_rng(0).choice(len(test_rows), min(count, len(test_rows)), False)
    # Every exporter gets the same numbers, whichever float type it takes.
    return test_rows[indices].astype(np.float32).astype(np.float64)


def fit_model(name):
    dataset, estimator = (MODELS | HELD_OUT)[name]
    X_train, _, y_train, _ = (np.asarray(part) for part in load_dataset(dataset).split_train_test())
    if hasattr(estimator, "predict_proba"):
        y_train = np.unique(y_train, return_inverse=True)[1]
    return estimator.fit(X_train, y_train), sample_test_rows(name, ROWS)


def predict_expected(model, rows):
    return getattr(model, "predict_proba", model.predict)(rows).reshape(len(rows), -1)


def summarise_measurement(measured, expected, remark=""):
    expected = expected[:, -measured.outputs.shape[1] :]
    close = np.isclose(measured.outputs, expected, rtol=1e-4, atol=1e-4).all(axis=1).mean()
    same = (measured.outputs == expected).all(axis=1).mean()
    remark = f"{close:.0%} close, {same:.0%} equal{remark}"
    return TreeResult(
        measured.mean_cycles,
        measured.mean_cold_cycles,
        measured.worst_cycles,
        measured.flash,
        measured.stack,
        remark,
    )


def measure_peers(name, core, peer_names, cache):
    model, rows = joblib.Memory(cache, verbose=0).cache(fit_model)(name)
    expected = predict_expected(model, rows)
    libc = ["--specs=picolibc.specs"] if core == "rv32imac" else []
    libs = ["-lm", "-lc"] if libc else ["-lm", "-lc", "-lnosys"]
    results = {}
    for peer in create_peers(model, expected.shape[1], peer_names):
        toolchain = find_caching_toolchain(core, "gcc", ["-fhosted", *libc, *peer.flags], cache)
        try:
            with Build(peer.sources, {"predict": peer.call}, toolchain, libs) as build:
                results[peer.name] = summarise_measurement(build.measure("predict", rows), expected)
        except BuildError as error:
            print(f"{name}, {core}: {peer.name} does not build: {str(error)[-300:]}")
    return results


def build_tessr(program, options, arguments):
    cc = None if arguments.clang else "gcc"
    toolchain = find_caching_toolchain(options.target, cc, (), arguments.cache)
    sources = emit_sources(program, CodeStyle("model"), options)
    return Build(sources, create_entry_calls(program, "model"), toolchain)


def measure_tessr(name, core, modes, arguments):
    model, rows = joblib.Memory(arguments.cache, verbose=0).cache(fit_model)(name)
    source = import_model(model, ImportOptions()).build_program()
    results = {}
    for precision, goal in modes:
        for layout in (None, *LAYOUTS) if arguments.layouts and goal == "speed" else (None,):
            options = CompileOptions(
                precision, goal, core, layout=layout, code_ram=arguments.max_ram
            )
            try:
                program = compile_program(source, options)
            except TessrError:
                if layout is None:
                    raise
                continue
            (plan,) = get_layouts(program)
            label = " ".join(filter(None, (precision, goal, layout)))
            with build_tessr(program, options, arguments) as build:
                measured = build.measure("predict", rows)
                if arguments.early_exit and "classify" in program.entries:
                    print(
                        f"{name}, {core}, {label}: {compare_entries(build, program, model, name)}"
                    )
            expected = interpreter.evaluate_program(program, rows)["predict"]
            assert have_same_bits(measured.outputs, expected).all()
            remark = f"; {plan.name}, expected {plan.cycles:,} and {plan.flash:,} B"
            remark += f", RAM {measured.ram:,} B" if measured.ram else ""
            results[label] = summarise_measurement(measured, predict_expected(model, rows), remark)
    return results


def compare_entries(build, program, model, name):
    """Describe the cycles of `classify` against those of the full sum.

    The worst case includes rows near the decision boundary, on which no check can succeed.
    """
    rows = sample_test_rows(name, EARLY_EXIT_ROWS)
    full_entry = "score" if "score" in program.entries else "predict"
    all_rows = np.concatenate([rows, find_boundary_rows(program, rows)])
    early, full = (build.profile(entry, all_rows) for entry in ("classify", full_entry))
    assert (early.outputs == interpreter.evaluate_program(program, all_rows)["classify"]).all()
    agreement = (early.outputs[:, 0] == model.predict(all_rows))[: len(rows)].mean()
    early_mean, full_mean = (profile.cycles[: len(rows)].mean() for profile in (early, full))
    return (
        f"classify {early_mean:,.0f} / {full_entry} {full_mean:,.0f} = {early_mean / full_mean:.2f}"
        f"; worst {early.cold_cycles.max() / full.cold_cycles.max():.2f}"
        f"; worst on one row {(early.cold_cycles / full.cold_cycles).max():.2f}"
        f"; {agreement:.0%} of labels equal"
    )


def find_boundary_rows(program, rows, count=30):
    """Bisect between rows of different labels."""

    def classify_rows(table):
        return interpreter.evaluate_program(program, table, ["classify"])["classify"]

    labels = classify_rows(rows)[:, 0]
    random = np.random.default_rng(0)
    inside, outside = (
        random.choice(rows[m], count) for m in (labels == labels[0], labels != labels[0])
    )
    for _ in range(16):
        middle = np.where(random.random(inside.shape) < 0.5, inside, outside)
        is_inside = classify_rows(middle) == labels[0]
        inside, outside = np.where(is_inside, middle, inside), np.where(is_inside, outside, middle)
    return np.concatenate([inside, outside])


def compute_gains(tessr_results, peer_results, mode):
    """Return the best eligible peer's cycles, cold cycles and flash over tessr's in `mode`."""
    precision, goal = mode
    eligible_peers = [
        r for n, r in peer_results.items() if n != "emlearn" or mode == ("float32", "speed")
    ]
    fastest = min(eligible_peers, key=lambda peer: peer.mean)
    cold = min(peer.cold for peer in eligible_peers)
    flash = fastest.flash if goal == "speed" else min(peer.flash for peer in peer_results.values())
    ours = tessr_results[f"{precision} {goal}"]
    return fastest.mean / ours.mean, cold / ours.cold, flash / ours.flash


def parse_arguments():
    def split_names(text):
        return text.split(",")

    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--models", type=split_names)
    parser.add_argument(
        "--cores", type=split_names, default="cortex-m4f,cortex-m0plus,rv32imac,stm32f407,rp2040"
    )
    parser.add_argument("--peers", type=split_names, default="tl2cgen,m2cgen,emlearn")
    parser.add_argument("--precision", choices=("exact", "float32"))
    parser.add_argument("--goal", choices=("speed", "size"))
    parser.add_argument("--held-out", action="store_true", help="models that were not tuned on")
    parser.add_argument("--clang", action="store_true", help="build ours with the bundled Clang")
    parser.add_argument("--layouts", action="store_true", help="measure every layout of ours")
    parser.add_argument("--early-exit", action="store_true", help="compare classify with score")
    parser.add_argument("--max-ram", type=int, default=0, help="RAM for our code, as estimated")
    parser.add_argument("--jobs", type=int, default=1)
    parser.add_argument("--cache", help="a directory that caches models and object files")
    return parser.parse_args()


def main():
    arguments = parse_arguments()
    names = arguments.models or list(HELD_OUT if arguments.held_out else MODELS)
    modes = [
        (precision, goal)
        for precision, goal in MODES
        if arguments.goal in (None, goal) and arguments.precision in (None, precision)
    ]
    cases = [(name, core) for name in names for core in arguments.cores]

    def measure_case(name, core):
        peer_results = measure_peers(name, core, arguments.peers, arguments.cache)
        return measure_tessr(name, core, modes, arguments), peer_results

    runs = joblib.Parallel(arguments.jobs, return_as="generator")(
        joblib.delayed(measure_case)(*case) for case in cases
    )
    ratios = {}
    for (name, core), (tessr_results, peer_results) in zip(cases, runs, strict=True):
        print(
            f"\n{name + ', ' + core:38}{'mean':>9}{'cold':>9}{'worst':>9}{'flash':>10}{'stack':>6}"
        )
        for label, r in (peer_results | tessr_results).items():
            figures = f"{r.mean:9,.0f}{r.cold:9,.0f}{r.worst:9,}{r.flash:10,}{r.stack:6}"
            print(f"  {label:36}{figures}  {r.remark}", flush=True)
        if peer_results:
            ratios[name, core] = [compute_gains(tessr_results, peer_results, m) for m in modes]

    print(
        "\nTimes fewer modelled cycles (with cold caches) / times less flash than the best peer\n"
    )
    print("| Model | Target | " + " | ".join(", ".join(mode) for mode in modes) + " |")
    print("|---" * (len(modes) + 2) + "|")
    for (group, models), core in product(
        {"tuned": MODELS, "held-out": HELD_OUT}.items(), arguments.cores
    ):
        boosted = [n for n in models if "lightgbm" in n or "xgboost" in n]
        if rows := [ratios[name, core] for name in boosted if (name, core) in ratios]:
            label = f"geometric mean of {len(rows)} boosted, {group}"
            ratios[label, core] = np.apply_along_axis(geometric_mean, 0, rows)
    for case, row in ratios.items():
        cells = (f"{warm:.1f} ({cold:.1f}) / {flash:.1f}" for warm, cold, flash in row)
        print("| " + " | ".join([*case, *cells]) + " |")


if __name__ == "__main__":
    main()
