"""Import of the expressions of fitted Operon, gplearn and PySR estimators."""

import re
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from tessr_codegen.errors import TessrError
from tessr_codegen.expressions.ast import (
    Expression,
    chain_operands,
    make_call,
    make_constant,
    make_name,
)
from tessr_codegen.expressions.equations import Equations
from tessr_codegen.expressions.expression_parser import (
    IDENTIFIER_PATTERN,
    ExpressionParser,
    refuse_template_expression,
)
from tessr_codegen.expressions.operators import ARITY
from tessr_codegen.expressions.sympy_conversion import from_sympy
from tessr_codegen.importers.equations.hall_of_fame import HallOfFameEntry, select_row_index
from tessr_codegen.modeling.import_options import ImportOptions

_OPERON_COMPOSITE_OPERATORS: dict[str, Callable[..., Expression]] = {
    "aq": lambda a, b: make_call(
        "div",
        a,
        make_call("sqrt", make_call("add", make_constant(1), make_call("square", b))),
    ),
    "logabs": lambda a: make_call("log", make_call("abs", a)),
    "sqrtabs": lambda a: make_call("sqrt", make_call("abs", a)),
    "powabs": lambda a, b: make_call("pow", make_call("abs", a), b),
}
_MIN_MAX_OPERATORS = ("fmin", "fmax")
_GPLEARN_OPERATORS = {
    "sig": "sigmoid",
    **{op: f"protected_{op}" for op in ("div", "sqrt", "log", "inv")},
}


def get_input_names(estimator: Any) -> list[str]:
    for attribute in ("feature_names_in_", "feature_names"):
        if (names := getattr(estimator, attribute, None)) is not None:
            return [str(text) for text in names]
    return [f"x{index}" for index in range(estimator.n_features_in_)]


def convert_operon_tree(estimator: Any, tree: Any, inputs: Sequence[str]) -> Expression:
    """Convert `tree` of the fitted Operon `estimator`, without rounding its constants."""
    from pyoperon import NodeType

    variables = dict(zip(estimator.variables_, inputs, strict=True))
    stack: list[Expression] = []
    for node in tree.Nodes:
        if node.IsConstant:
            stack.append(make_constant(node.Value))
            continue
        if node.IsVariable:
            term = make_name(variables[node.HashValue])
        else:
            args = [stack.pop() for _ in range(node.Arity)]  # the first operand is stored last
            op = NodeType(node.Type).name.lower()
            term = _convert_operon_operation(
                _detect_min_or_max(estimator, node) if op in _MIN_MAX_OPERATORS else op, args
            )
        stack.append(term if node.Value == 1 else make_call("mul", make_constant(node.Value), term))
    return stack[0]


def _detect_min_or_max(estimator: Any, node: Any) -> str:
    """Return the operator that `node` computes: pyoperon 0.6 swaps Fmin and Fmax."""
    from pyoperon import Node, NodeType, Tree

    probe = Node(NodeType(node.Type))
    tree = Tree([Node.Constant(1.0), Node.Constant(2.0), probe]).UpdateNodes()
    return "fmin" if estimator.evaluate_model(tree, np.ones((2, 2)))[0] == 1 else "fmax"


def _convert_operon_operation(op: str, args: list[Expression]) -> Expression:
    if op in _OPERON_COMPOSITE_OPERATORS:
        return _OPERON_COMPOSITE_OPERATORS[op](*args)
    if op in ("sub", "div"):
        if len(args) == 1:
            return make_call("neg" if op == "sub" else "inv", *args)
        return make_call(op, args[0], chain_operands("add" if op == "sub" else "mul", args[1:]))
    if op in ("add", "mul", *_MIN_MAX_OPERATORS):
        return chain_operands(op, args)
    if ARITY.get(op) != len(args):
        raise TessrError(f"Operon's operator {op} is not supported; fit without it")
    return make_call(op, *args)


def convert_gplearn_program(program: Any, inputs: Sequence[str]) -> Expression:
    """Convert a gplearn `program` to an Expression, keeping its protected operators."""
    from gplearn import functions

    builtin_functions = [*functions._function_map.values(), functions.sig1]
    stack: list[Expression] = []
    for node in reversed(program.program):
        if not hasattr(node, "arity"):
            stack.append(make_name(inputs[node]) if isinstance(node, int) else make_constant(node))
        elif any(node.function is f.function and node.name == f.name for f in builtin_functions):
            args = [stack.pop() for _ in range(node.arity)]
            stack.append(make_call(_GPLEARN_OPERATORS.get(node.name, node.name), *args))
        else:
            raise TessrError(
                f"the custom gplearn function {node.name!r} is Python code, which cannot be "
                "exported; write the equation in an .eq file"
            )
    return stack[0]


def import_operon(estimator: Any, options: ImportOptions) -> tuple[Equations, list[str]]:
    _require_fitted(estimator, "model_")
    inputs = get_input_names(estimator)
    front = [
        HallOfFameEntry(
            row["length"],
            row["mean_squared_error"],
            convert_operon_tree(estimator, row["tree"], inputs),
        )
        for row in estimator.pareto_front_
    ]
    default_term = convert_operon_tree(estimator, estimator.model_, inputs)
    index = select_row_index(front, options)
    notes = ["Operon computes in float32; this is the same equation in the export's precision."]
    if index is not None:
        notes.append(f"Row {index} of Operon's front.")
    return Equations.from_term(default_term if index is None else front[index].term, inputs), notes


def import_gplearn(estimator: Any, options: ImportOptions) -> tuple[Equations, list[str]]:
    """Import a gplearn regressor, or a transformer with one output per component."""
    if hasattr(estimator, "predict_proba"):
        raise TessrError(
            "gplearn's SymbolicClassifier is not supported; write its program in an .eq file"
        )
    is_transformer = hasattr(estimator, "transform")
    _require_fitted(estimator, "_best_programs" if is_transformer else "_program")
    inputs = get_input_names(estimator)
    programs = estimator._best_programs if is_transformer else [estimator._program]
    return Equations.from_terms(
        [convert_gplearn_program(program, inputs) for program in programs], inputs
    ), []


def import_pysr(estimator: Any, options: ImportOptions) -> tuple[Equations, list[str]]:
    """Import a PySR estimator, with one output per target."""
    _require_fitted(estimator, "equations_")
    inputs = get_input_names(estimator)
    tables, best_entries = (
        attribute_value if isinstance(attribute_value, list) else [attribute_value]
        for attribute_value in (estimator.equations_, estimator.get_best())
    )
    terms = []
    for table, best_entry in zip(tables, best_entries, strict=True):
        front = [
            HallOfFameEntry(
                entry["complexity"], entry["loss"], _convert_pysr_equation(estimator, entry, inputs)
            )
            for _, entry in table.iterrows()
        ]
        index = select_row_index(front, options)
        terms.append(
            _convert_pysr_equation(estimator, best_entry, inputs)
            if index is None
            else front[index].term
        )
    notes = []
    if getattr(estimator, "selection_mask_", None) is not None:
        notes.append("The inputs are only the features that PySR selected.")
    return Equations.from_terms(terms, inputs), notes


def _convert_pysr_equation(estimator: Any, entry: Any, inputs: Sequence[str]) -> Expression:
    """Parse the Julia text of `entry`, or its SymPy form if it uses a custom operator."""
    refuse_template_expression(entry["equation"])
    custom_operators = getattr(estimator, "extra_sympy_mappings", None) or {}
    if any(
        identifier in custom_operators
        for identifier in re.findall(IDENTIFIER_PATTERN, entry["equation"])
    ):
        return from_sympy(entry["sympy_format"])
    return ExpressionParser(inputs, julia=True).parse_expression(entry["equation"])


def _require_fitted(estimator: Any, attribute: str) -> None:
    if getattr(estimator, attribute, None) is None:
        raise TessrError(f"the {type(estimator).__name__} is not fitted; call fit first")
