import numpy as np
import pytest
from scipy.special import expit, softmax

from tessr_codegen.artifacts.migration import migrate_program
from tessr_codegen.ir import interpreter
from tessr_codegen.ir.builder import Builder
from tessr_codegen.ir.kernels.dense import Dense
from tessr_codegen.ir.links import expand_links
from tessr_codegen.ir.types import Type
from tessr_codegen.modeling import layers, links
from tessr_codegen.modeling.model import create_numbered_signals
from tessr_codegen.transforms.expand_math import expand_math
from tessr_codegen.transforms.scalarize import scalarize_small_layers

ROWS = np.random.default_rng(0).normal(0, 5, (50, 3))


def build_program(compute_results, type_=Type.F64):
    builder = Builder()
    results = compute_results([builder.add_input(index, type_) for index in range(3)])
    return builder.build_program(
        {"predict": results},
        input_type=type_,
        inputs=create_numbered_signals("x", 3),
        outputs=create_numbered_signals("y", len(results)),
    )


def predict_rows(program):
    return interpreter.evaluate_program(program, ROWS)["predict"]


@pytest.mark.parametrize(("type_", "working"), [(Type.F64, None), (Type.F32, Type.F64)])
def test_migration_restores_the_links_of_an_expanded_program(type_, working):
    program = build_program(lambda x: [*links.softmax(x, working), links.sigmoid(x[0])], type_)
    expanded = expand_links(program)
    assert not {"sigmoid", "softmax"} & {node.op for node in expanded.nodes}
    assert migrate_program(expanded).nodes == program.nodes
    expected = np.column_stack([softmax(ROWS, axis=1), expit(ROWS[:, 0])])
    for form in (program, expand_math(program)):
        np.testing.assert_allclose(predict_rows(form), expected, rtol=1e-5)


def test_scalarizing_a_small_dense_layer_keeps_its_bits():
    weights, bias = np.random.default_rng(1).normal(size=(3, 4)), np.arange(4.0)
    program = build_program(lambda x: layers.apply_affine(x, weights, bias, links.sigmoid))
    assert [type(kernel) for kernel in program.kernels.values()] == [Dense]
    scalarized = scalarize_small_layers(program)
    assert not scalarized.kernels
    np.testing.assert_array_equal(predict_rows(scalarized), predict_rows(program))
    np.testing.assert_allclose(predict_rows(scalarized), expit(ROWS @ weights + bias))
