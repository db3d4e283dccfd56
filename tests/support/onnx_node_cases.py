"""The onnx package's own node tests, run through the importer and the interpreter."""

import copy
import warnings
from collections import Counter
from importlib import import_module

import numpy as np
from onnx import TensorProto, helper, numpy_helper
from onnx.backend.test.case import node as node_cases

from tessr_codegen import TessrError
from tessr_codegen.importers.onnx.operators import TRANSLATORS
from tessr_codegen.importers.onnx.translation import Translation
from tessr_codegen.ir.interpreter import evaluate_program
from tessr_codegen.transforms.expand_math import expand_math

_MODULE_NAMES = {
    "BatchNormalization": "batch_normalization",
    "InstanceNormalization": "instance_normalization",
}
_VARIADIC_OPERATORS = {"Add", "Sub", "Mul", "Div", "Pow", "PRelu", "Sum", "Mean", "Min", "Max"}
_VARIADIC_OPERATORS |= {"Concat", "Gemm", "MatMul"}


def load_cases():
    """Return the single-node cases of every supported operator. Importing a module records them."""
    with warnings.catch_warnings(action="ignore"), np.errstate(all="ignore"):
        for op in TRANSLATORS:
            import_module(f"{node_cases.__name__}.{_MODULE_NAMES.get(op, op.lower())}")
    return [
        case
        for case in node_cases._NodeTestCases
        if "expanded" not in case.name
        and [node.op_type in TRANSLATORS for node in case.model.graph.node] == [True]
    ]


def convert_to_array(value):
    return numpy_helper.to_array(value) if isinstance(value, TensorProto) else value


def prepend_quantizer(model, inputs):
    """Feed a DequantizeLinear's integers as float32, since a model's inputs are float32."""
    graph, integers = model.graph, inputs[0]
    name = graph.input[0].name
    for constant, value in (("one", np.float32(1)), ("zero", np.zeros((), integers.dtype))):
        graph.initializer.append(numpy_helper.from_array(np.asarray(value), constant))
    graph.node.insert(0, helper.make_node("QuantizeLinear", ["real", "one", "zero"], [name]))
    graph.input[0].name = "real"
    inputs[0] = integers.astype(np.float32)


def run_case(case, variable_count):
    """Assert the expected outputs. The inputs after `variable_count` become initializers."""
    model = copy.deepcopy(case.model)
    inputs, expected = ([*map(convert_to_array, values)] for values in case.data_sets[0])
    if model.graph.node[0].op_type == "DequantizeLinear":
        prepend_quantizer(model, inputs)
    if any(getattr(x, "dtype", None) != np.float32 for x in inputs[:variable_count]):
        raise TessrError("not float32")
    for entry, value in list(zip(model.graph.input, inputs, strict=True))[variable_count:]:
        model.graph.initializer.append(numpy_helper.from_array(np.asarray(value), entry.name))
    if any(not x.size for x in inputs[:variable_count]):
        raise TessrError("empty input")
    program = expand_math(Translation(model).build_program())
    actual = evaluate_program(program, np.concatenate(inputs[:variable_count], axis=None)[None])[
        "predict"
    ]
    expected_row = np.concatenate([np.ravel(y).astype(np.float64) for y in expected])
    np.testing.assert_allclose(actual[0], expected_row, case.rtol, 2e-6, err_msg=case.name)


def count_results(cases):
    """Return the passed cases by operator, and the refused ones by operator and reason."""
    passed, refused = Counter(), Counter()
    for case in cases:
        op = case.model.graph.node[0].op_type
        try:
            run_case(case, 1)
            is_float32 = all(np.asarray(x).dtype == np.float32 for x in case.data_sets[0][0])
            if op in _VARIADIC_OPERATORS and is_float32:
                run_case(case, len(case.data_sets[0][0]))
        except TessrError as error:
            refused[op, str(error).rpartition(": ")[2]] += 1
        else:
            passed[op] += 1
    return passed, refused
