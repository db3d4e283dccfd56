"""Lowering of a real-valued graph to int32 arithmetic, with an error bound for each node."""

import math
from collections.abc import Callable
from dataclasses import replace
from fractions import Fraction
from typing import Any

import numpy as np

from tessr_codegen.analysis.diagnostics import format_term
from tessr_codegen.analysis.error_bounds import (
    COMPARISONS,
    ValueBounds,
    bound_select,
    propagate_error,
)
from tessr_codegen.analysis.intervals import Interval
from tessr_codegen.errors import TessrError
from tessr_codegen.ir.builder import Builder, Value
from tessr_codegen.ir.node import Node, Origin
from tessr_codegen.ir.rewrite import copy_node
from tessr_codegen.ir.types import Type
from tessr_codegen.transforms.fixed_point.arithmetic import discontinuities, selection
from tessr_codegen.transforms.fixed_point.arithmetic.affine_forms import (
    AffineForm,
    ScaledWord,
    align_forms,
    materialize_at_scale,
    materialize_word,
    narrow_word_range,
    select_natural_scale,
)
from tessr_codegen.transforms.fixed_point.arithmetic.filters import FilterLowering
from tessr_codegen.transforms.fixed_point.arithmetic.products import multiply_words
from tessr_codegen.transforms.fixed_point.arithmetic.words import INT32_MAX, Word
from tessr_codegen.transforms.fixed_point.interpolation import ParameterLowering
from tessr_codegen.transforms.fixed_point.origins import compute_origins
from tessr_codegen.transforms.fixed_point.plan import FixedPointPlan
from tessr_codegen.transforms.fixed_point.sources import (
    BOOLEAN_INTERVAL,
    SOURCE_OPERATIONS,
    SourceLowering,
    UnscaledValue,
)
from tessr_codegen.transforms.fixed_point.tabulation import Tabulator

_TRANSPARENT_OPERATIONS = frozenset({"add", "sub", "neg", "mul", "div", "min", "max"})


class Lowering:
    """Lowers nodes on demand; `tolerances` is the error that each node may add in each box."""

    def __init__(self, plan: FixedPointPlan, tolerances: list[Any], tabulator: Tabulator) -> None:
        self.builder = Builder()
        self.sources = SourceLowering(plan, self.builder)
        self._plan, self._nodes, self._tabulator = plan, plan.graph.nodes, tabulator
        self._tolerances = tolerances
        self._filters = FilterLowering(self.builder)
        self._parameters = ParameterLowering(self.builder, self._nodes, self.get_tolerance)
        self.origins = compute_origins(plan)
        self._lowered: dict[int, Any] = {}
        self._words: dict[int, ScaledWord] = {}
        self._rejected_curves: set[int] = set()

    def get_tolerance(self, index: int) -> float:
        return float(np.min(self._tolerances[index]))

    def lower_node(self, target: int) -> Any:
        """Lower `target` to an AffineForm or UnscaledValue, skipping nodes inside curves."""
        pending = [target]
        while pending:
            index = pending[-1]
            root = None if index in self._rejected_curves else self._tabulator.roots.get(index)
            needed = self._get_live_operands(index) if root is None else (root,)
            if index in self._lowered:
                pending.pop()
            elif missing := [arg for arg in needed if arg not in self._lowered]:
                pending += reversed(missing)
            elif root is None:
                self._lowered[index] = self._lower_with_origin(
                    index, self._lower_operation, self._nodes[index]
                )
            elif (form := self._lower_with_origin(index, self._lower_curve, root)) is not None:
                self._lowered[index] = form
            else:
                self._rejected_curves.add(index)
        return self._lowered[target]

    def _lower_with_origin[T](self, index: int, lower: Callable[[int, T], Any], argument: T) -> Any:
        """Return `lower(index, argument)`, whose new nodes take the origin of node `index`."""
        origin, first_new_index = self.origins[index], len(self.builder.nodes)
        with self.builder.use_origin(origin):
            form = lower(index, argument)
        if isinstance(form, AffineForm) and len(form.terms) == 1:
            ((word, scale),) = form.terms.items()
            if word.value.index >= first_new_index:
                word.value.add_origin(Origin(name=origin.name, scale=float(scale)))
        return form

    def describe_term(self, index: int) -> str:
        return format_term(self._plan.program, self._plan.graph, index)

    def find_dominant_term(self, index: int) -> int:
        """Descend through sums, constant factors and clamps to the term with the largest error."""
        while (node := self._nodes[index]).op in _TRANSPARENT_OPERATIONS:
            operands = [arg for arg in node.args if self._nodes[arg].op != "const"]
            is_nonlinear = node.op in ("mul", "div") and (
                len(operands) > 1 or (node.op == "div" and node.args[1] in operands)
            )
            lowered = [arg for arg in operands if arg in self._lowered]
            if is_nonlinear or not lowered:
                break
            largest = max(lowered, key=lambda arg: np.max(self._lowered[arg].error))
            if not self._nodes[largest].args:
                break
            index = largest
        return index

    def _get_interval(self, index: int) -> Interval:
        return self._plan.node_bounds[index].interval

    def _get_live_operands(self, index: int) -> tuple[int, ...]:
        """Return the operands of node `index`, except those that the ranges exclude."""
        node = self._nodes[index]
        if node.op == "state" and (variable := self._plan.graph.state[node.attr]).filter:
            return (variable.next,)
        intervals = [self._get_interval(arg) for arg in node.args]
        if node.op == "select" and (np.all(intervals[0].low > 0) or np.all(intervals[0].high == 0)):
            return (node.args[1 if np.all(intervals[0].low > 0) else 2],)
        if node.op in ("min", "max"):
            for small in (0, 1):
                if np.all(intervals[small].high <= intervals[1 - small].low):
                    return (node.args[small if node.op == "min" else 1 - small],)
        return node.args

    def _get_scaled_word(self, index: int) -> ScaledWord:
        if index not in self._words:
            form, origin = self._lowered[index], self.origins[index]
            with self.builder.use_origin(origin):
                scaled = materialize_word(self.builder, form, self.get_tolerance(index))
            if len(form.terms) > 1:
                scaled.word.value.add_origin(Origin(name=origin.name))
            self._words[index] = self._narrow_range(scaled, index)
        return self._words[index]

    def _narrow_range(self, scaled: ScaledWord, index: int) -> ScaledWord:
        return narrow_word_range(
            scaled, self._get_interval(index).low, self._get_interval(index).high
        )

    def _lower_curve(self, index: int, root: int) -> AffineForm | None:
        if self._tabulator.needs_angle_reduction(index) and self._lowered[root].terms:
            argument = discontinuities.reduce_angle(
                self.builder, self._lowered[root], self.get_tolerance(root)
            )
        else:
            argument = self._get_scaled_word(root)
        return self._tabulator.tabulate_node(index, root, argument, self.get_tolerance(index))

    def _lower_operation(self, index: int, node: Node) -> Any:
        operands = self._get_live_operands(index)
        args = [self._lowered[arg] for arg in operands]
        if len(operands) < len(node.args):
            return args[0]
        if node.op == "const" and not np.isfinite(node.constant):
            raise self._create_unsupported_error(index)
        if node.op == "state" and (variable := self._plan.graph.state[node.attr]).filter:
            is_waiting = self.sources.missing.build_waiting_test(node.attr)
            operand = self._get_scaled_word(variable.next)
            return self._filters.lower_filter(variable.name, variable.filter, operand, is_waiting)
        if node.op in SOURCE_OPERATIONS:
            return self.sources.lower_node(node, self._plan.node_bounds[index], args)
        if node.op in COMPARISONS and isinstance(args[0], AffineForm):
            return self._lower_comparison(index, node, args[0] - args[1])
        if not node.type.is_float and all(isinstance(arg, UnscaledValue) for arg in args):
            return self._lower_unscaled(index, node, args)
        match node.op:
            case "add":
                return args[0] + args[1]
            case "sub":
                return args[0] - args[1]
            case "neg":
                return -args[0]
            case "div" if self._nodes[node.args[1]].op == "const" and args[1].offset:
                inverse = 1 / args[1].offset
                factor = AffineForm(
                    {}, inverse, 2 * args[1].error * float(inverse) * float(inverse)
                )
                return self._multiply_by_constant(node.args[0], factor)
            case "mul":
                return self._lower_multiply(index, *node.args)
            case "abs":
                return self._lower_abs(node.args[0])
            case "min" | "max" | "select":
                return self._lower_selection(index, node, args)
            case "parameter":
                return self._parameters.lower_constant(node.attr)
            case "interpolate":
                words = [self._get_scaled_word(arg) for arg in node.args]
                return self._parameters.lower_interpolation(node.attr, words)
            case "floor":
                return self._lower_floor(node.args[0])
            case "cast" if (
                node.type.is_float and np.max(args[0].bounds.interval.magnitude) <= INT32_MAX
            ):
                low, high = args[0].bounds.interval.extent
                word = Word(args[0].value.cast(Type.I32), math.floor(low), math.ceil(high))
                return AffineForm.from_word(word, Fraction(1), error=args[0].bounds.error)
        root = self._tabulator.find_variable_operand(index)
        is_conversion = node.op in ("cast", "lookup", "bitcast")
        if is_conversion or root is None or (form := self._lower_curve(index, root)) is None:
            raise self._create_unsupported_error(index)
        return form

    def _create_unsupported_error(self, index: int) -> TessrError:
        term = self.describe_term(index)
        return TessrError(f"--precision fixed does not support {term}; use --precision float32")

    def _lower_unscaled(self, index: int, node: Node, args: list[UnscaledValue]) -> UnscaledValue:
        value = copy_node(self.builder, node, [arg.value for arg in args])
        assert isinstance(value, Value)
        if node.op == "select":
            return UnscaledValue(value, bound_select(*(arg.bounds for arg in args)))
        interval, is_uncertain = (
            self._get_interval(index),
            sum(arg.bounds.error for arg in args) > 0,
        )
        if node.type is Type.BOOL:
            interval = BOOLEAN_INTERVAL.where(is_uncertain | ~interval.is_finite, interval)
        return UnscaledValue(
            value, ValueBounds(interval, np.where(is_uncertain, interval.width, 0.0))
        )

    def _lower_comparison(self, index: int, node: Node, difference: AffineForm) -> UnscaledValue:
        tolerance = max(self.get_tolerance(arg) for arg in node.args)
        is_smooth = index not in self._plan.discontinuous_nodes
        condition, uncertainty = discontinuities.compare_with_zero(
            self.builder, node.op, difference, tolerance, is_smooth
        )
        interval = (
            self._get_interval(node.args[0]) - self._get_interval(node.args[1])
        ).widen_absolute(uncertainty)
        is_undecided = interval.contains(0)
        is_true = interval.high < 0 if node.op in ("lt", "le") else node.op == "ne"
        interval = BOOLEAN_INTERVAL.where(is_undecided, Interval.from_point(is_true))
        return UnscaledValue(
            condition, ValueBounds(interval, 1.0 * (is_undecided & (uncertainty > 0)))
        )

    def _lower_floor(self, operand: int) -> AffineForm:
        is_smooth = operand not in self._plan.discontinuous_nodes
        form, tolerance = self._lowered[operand], self.get_tolerance(operand)
        floored, uncertainty = discontinuities.lower_floor(self.builder, form, tolerance, is_smooth)
        bounds = propagate_error(
            "floor",
            [ValueBounds(self._get_interval(operand).widen_absolute(uncertainty), uncertainty)],
        )
        return replace(floored, error=bounds.error)

    def _compute_magnitude(self, index: int) -> Any:
        """Return an upper bound on the real magnitude of node `index` in each box."""
        form = self._lowered[index]
        return np.fmin(self._get_interval(index).magnitude, form.magnitude + form.error)

    def _multiply_by_constant(self, index: int, constant: AffineForm) -> AffineForm:
        product: AffineForm = self._lowered[index] * constant.offset
        if not np.any(constant.error):
            return product
        return replace(
            product, error=product.error + constant.error * self._compute_magnitude(index)
        )

    def _lower_multiply(self, index: int, first: int, second: int) -> AffineForm:
        for factor, other in ((first, second), (second, first)):
            if not self._lowered[factor].terms:
                return self._multiply_by_constant(other, self._lowered[factor])
        sizes = self._compute_magnitude(first), self._compute_magnitude(second)
        return multiply_words(
            self._get_scaled_word(first),
            self._get_scaled_word(second),
            sizes,
            self._tolerances[index],
        )

    def _lower_abs(self, operand: int) -> AffineForm:
        form: AffineForm = self._lowered[operand]
        low, high = self._get_interval(operand).extent
        if low >= 0 or high <= 0:
            return form if low >= 0 else -form
        if not form.terms:
            return replace(form, offset=abs(form.offset))
        scaled = self._get_scaled_word(operand)
        # The word, its offset and their sum must each fit an int32.
        bound = max(scaled.form.term_bound, *map(abs, (scaled.offset, *scaled.bounds)))
        scale, tolerance = select_natural_scale(scaled.form, bound), self.get_tolerance(operand)
        return selection.lower_abs(
            materialize_at_scale(self.builder, scaled.form, scale, tolerance)
        )

    def _lower_selection(self, index: int, node: Node, args: list[Any]) -> AffineForm:
        operands = node.args[-2:]
        # Narrow a single word's range first; a sum is more accurate if computed at the common
        # scale.
        forms = [
            self._get_scaled_word(arg).form
            if len(self._lowered[arg].terms) == 1
            else self._lowered[arg]
            for arg in operands
        ]
        aligned_words = align_forms(self.builder, forms[0], forms[1], self.get_tolerance(index))
        branches = list(map(self._narrow_range, aligned_words, operands, strict=False))
        intervals = list(map(self._get_interval, operands))
        if node.op == "select":
            return selection.lower_select(args[0], branches, intervals)
        return selection.lower_min_max(node.op, branches, intervals)
