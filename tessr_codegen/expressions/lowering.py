"""Lowering of expressions to IR nodes, preserving the order of operations."""

import math
from collections.abc import Sequence
from functools import reduce
from operator import or_

from tessr_codegen.expressions.ast import Expression
from tessr_codegen.expressions.declarations import (
    PARAMETER_OPS,
    find_compiled_constants,
    require_known,
)
from tessr_codegen.expressions.equations import Equations
from tessr_codegen.expressions.filters import FILTER_ARITIES, build_filter, hold_missing
from tessr_codegen.expressions.operators import OPERATORS
from tessr_codegen.ir.builder import Value
from tessr_codegen.ir.node import Origin
from tessr_codegen.ir.types import Type


def build_equations(equations: Equations, inputs: Sequence[Value], type_: Type) -> list[Value]:
    """Return one Value per output of `equations`, computed in `type_`."""
    builder = inputs[0].builder
    compiled_constants = find_compiled_constants(equations.lines.values())

    def lower_term(term: Expression, args: list[Value]) -> Value:
        if term.op == "const":
            return builder.add_constant(term.value, type_)
        if term.op in PARAMETER_OPS:
            parameter = require_known(term.value)
            if not args and (parameter.is_pinned or parameter in compiled_constants):
                return builder.add_constant(parameter.values[0], type_)
            stored = parameter.as_float32 if type_ is Type.F32 else parameter
            return builder.add_node(term.op, type_, args, stored)
        if term.op in FILTER_ARITIES:
            return build_filter(term.op, args, equations.period)
        lower = OPERATORS[term.op].lower
        return builder.apply(term.op, *args) if lower is None else lower(*args)

    def propagate_missing(result: Value, indices: set[int]) -> Value:
        tests = [values[index].apply("isnan") for index in sorted(indices)]
        return reduce(or_, tests).select(math.nan, result) if tests else result

    values, held_inputs = [value.cast(type_) for value in inputs], equations.find_held_inputs()
    operands = list(values)
    for index in sorted(set[int]().union(*held_inputs)):
        operands[index] = hold_missing(equations.inputs[index], values[index])
    results = equations.fold_lines(
        operands, lower_term, lambda value, name: value.add_origin(Origin(name=name))
    )
    return list(map(propagate_missing, results, held_inputs, strict=True))
