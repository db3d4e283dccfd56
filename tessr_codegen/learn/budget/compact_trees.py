"""Boosted trees that suit the rank table: few thresholds, of two bytes, and leaves of one."""

import math
from collections.abc import Sequence

import lightgbm
import numpy as np
from scipy.special import softmax

from tessr_codegen.ir.ordering import decode_order_keys, encode_order_keys
from tessr_codegen.ir.types import Array, Type
from tessr_codegen.learn.tuning import Settings

# These limits let a split's subtree size, operand and rank share 16 bits, for up to 32 inputs.
MAX_TREE_LEAVES = 32
_MAX_BINS_OF_ALL_INPUTS = 2**11
_MAX_BINS_RANGE = (64, 255)
_MIN_BINS = 4
_CODE_BYTES = 500
_THRESHOLD_FRACTION = 0.22
_BYTES_PER_THRESHOLD = 2
_MAX_ROUNDING_ERROR = 0.02
"""The RMS change of the scores that rounded thresholds may cause, over their deviation."""
_BYTES_PER_LEAF = 3
_PILOT_ROUNDS = 20
_REFIT_SWEEPS = 4
_BYTE_LEAF_QUANTILE = 0.8
"""The fraction of trees whose leaves fit one byte. The table gives the others a second byte."""


def estimate_leaf_count(table_bytes: int) -> int:
    leaf_bytes = (1 - _THRESHOLD_FRACTION) * table_bytes - _CODE_BYTES
    return max(int(leaf_bytes / _BYTES_PER_LEAF), 16)


def allocate_bins(
    inputs: Array, target: Array, parameters: Settings, table_bytes: int
) -> list[int]:
    """Return each input's bin count, which limits its distinct thresholds.

    The squared error of b bins is proportional to gain / b**2, so the total for a fixed number of
    bins is lowest with b proportional to the cube root of the input's gain in a pilot model.
    """
    parameters = parameters | {"verbosity": -1, "deterministic": True, "force_col_wise": True}
    pilot = lightgbm.train(
        parameters | {"learning_rate": 0.3, "num_leaves": 16},
        lightgbm.Dataset(inputs, target),
        _PILOT_ROUNDS,
    )
    weights = np.cbrt(pilot.feature_importance("gain"))
    weights = weights if weights.any() else np.ones(len(weights))
    threshold_count = _THRESHOLD_FRACTION * table_bytes / _BYTES_PER_THRESHOLD
    max_bins = np.clip(_MAX_BINS_OF_ALL_INPUTS >> (len(weights) - 1).bit_length(), *_MAX_BINS_RANGE)
    bins = np.clip(1 + threshold_count * weights / weights.sum(), _MIN_BINS, max_bins)
    return [int(count) for count in bins]


def refit_leaves(
    booster: lightgbm.Booster, inputs: Array, target: Array, penalty: float, thread_count: int
) -> None:
    """Refit all leaves jointly, by backfitting with an L2 `penalty` on each leaf's change.

    The loss is the squared error, or the multiclass log loss if `booster` has several outputs.
    """
    output_count = booster.num_model_per_iteration()
    predicted = booster.predict(inputs, pred_leaf=True, num_threads=thread_count)
    leaf_indices = np.ascontiguousarray(np.reshape(predicted, (len(inputs), -1)).T, np.intp)
    initial = _read_leaves(booster)
    leaves = [values.copy() for values in initial]
    scores = np.zeros((output_count, len(inputs)))
    for tree, indices in enumerate(leaf_indices):
        scores[tree % output_count] += leaves[tree][indices]
    max_step = math.inf if output_count == 1 else 0.5
    for output in list(range(output_count)) * _REFIT_SWEEPS:
        if output_count == 1:
            gradient, hessian = scores[0] - target, np.ones(len(inputs))
        else:
            probability = softmax(scores, axis=0)[output]
            gradient, hessian = probability - (target == output), probability * (1 - probability)
        for tree in range(output, len(leaves), output_count):
            indices, values = leaf_indices[tree], leaves[tree]
            slope = np.bincount(indices, gradient, len(values)) + penalty * (values - initial[tree])
            curvature = np.bincount(indices, hessian, len(values)) + penalty
            step = np.clip(-slope / curvature, -max_step, max_step)
            values += step
            row_steps = step[indices]
            scores[output] += row_steps
            gradient += hessian * row_steps
    _write_leaves(booster, leaves)


def quantise_leaves(booster: lightgbm.Booster) -> None:
    """Round the leaves to multiples of a power of two. Rounding keeps a tree monotone."""
    leaves = _read_leaves(booster)
    leaf_range = float(np.quantile([np.ptp(values) for values in leaves], _BYTE_LEAF_QUANTILE))
    # The integer sums of different classes can differ in scale, which takes one more bit.
    level_count = 254 if booster.num_model_per_iteration() == 1 else 126
    if leaf_range > 0:
        step = 2.0 ** math.ceil(math.log2(leaf_range / level_count))
        _write_leaves(booster, [np.rint(values / step) * step for values in leaves])


def round_thresholds(booster: lightgbm.Booster, inputs: Array) -> lightgbm.Booster:
    """Return `booster` with each input's thresholds on a grid that a table stores in 16 bits.

    If that changes the scores of `inputs` too much, return `booster` itself.
    """
    # The byte sizes of the trees are optional, and would be wrong.
    lines = [x for x in booster.model_to_string().splitlines() if not x.startswith("tree_sizes=")]
    features, thresholds = (_parse_arrays(lines, key) for key in ("split_feature", "threshold"))
    all_features, rounded = np.concatenate(features), np.concatenate(thresholds)
    for feature in np.unique(all_features):
        rounded[all_features == feature] = _round_to_grid(rounded[all_features == feature])
    by_tree = iter(np.split(rounded, np.cumsum([len(values) for values in thresholds])))
    lines = [
        f"threshold={' '.join(map(repr, next(by_tree).tolist()))}"
        if line.startswith("threshold=")
        else line
        for line in lines
    ]
    result = lightgbm.Booster(model_str="\n".join(lines) + "\n")
    before, after = (
        np.asarray(model.predict(inputs, raw_score=True, num_threads=1))
        for model in (booster, result)
    )
    max_variance = _MAX_ROUNDING_ERROR**2 * before.var(axis=0).mean()
    return result if np.mean((after - before) ** 2) <= max_variance else booster


def _round_to_grid(thresholds: Array) -> Array:
    """Round `thresholds` to float32 values whose order keys have 2**16 equally spaced levels."""
    # LightGBM treats magnitudes up to 1e-35 as zero, so no threshold may stay among them.
    magnitudes = np.clip(np.abs(thresholds), 2e-35, 1e38)
    keys = encode_order_keys(np.copysign(magnitudes, thresholds), Type.F32)
    step = 1 << (int(np.ptp(keys)) // (2**16 - 2)).bit_length()
    return decode_order_keys((keys + step // 2) // step * step, Type.F32)


def _parse_arrays(lines: Sequence[str], key: str) -> list[Array]:
    """Return the numbers of `key` for each tree in the `lines` of a model's text."""
    return [
        np.array(line.removeprefix(f"{key}=").split(), np.float64)
        for line in lines
        if line.startswith(f"{key}=")
    ]


def _read_leaves(booster: lightgbm.Booster) -> list[Array]:
    return _parse_arrays(booster.model_to_string().splitlines(), "leaf_value")


def _write_leaves(booster: lightgbm.Booster, leaves: list[Array]) -> None:
    for tree, values in enumerate(leaves):
        for leaf, value in enumerate(values.tolist()):
            booster.set_leaf_output(tree, leaf, value)
