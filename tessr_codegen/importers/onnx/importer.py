"""Import of an ONNX network, as a function of a whole window or of one time step."""

import math
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from importlib.metadata import version
from pathlib import Path
from typing import Any

import numpy as np

from tessr_codegen.errors import TessrError, import_extra
from tessr_codegen.ir.program import Program
from tessr_codegen.ir.rewrite import inline_program
from tessr_codegen.ir.types import Type
from tessr_codegen.ir.vectors import Oracle
from tessr_codegen.modeling import layers
from tessr_codegen.modeling.import_options import ImportOptions
from tessr_codegen.modeling.malformed_models import report_malformed_model
from tessr_codegen.modeling.model import Model

onnx = import_extra("onnx", "onnx")

from onnx.inliner import inline_local_functions  # noqa: E402

from tessr_codegen.importers.onnx import graph, operators, oracle, runtime  # noqa: E402
from tessr_codegen.importers.onnx.translation import MAX_INPUT_MAGNITUDE, Translation  # noqa: E402

_MIN_OPSET = 7
_MAX_NODE_COUNT = 10_000
_MIN_TRACED_STEPS = 3
_SEQUENCE_AXES = {2: [(0, 2, 1), (1, 0, 2)], 3: [(1, 0, 2), (0, 1, 2), (2, 0, 1)]}
"""By the input's rank, the (time, batch, feature) axes to try."""


def from_file(path: Path, options: ImportOptions) -> Model:
    from google.protobuf.message import DecodeError

    with report_malformed_model(path, DecodeError, OSError, onnx.checker.ValidationError):
        model = onnx.load(path, format="protobuf", load_external_data=False)
        _check_size(model)
        with report_malformed_model(f"the external data of {path}", ValueError):
            onnx.load_external_data_for_model(model, str(path.parent))
    return from_object(model, options)


def from_object(model: Any, options: ImportOptions) -> Model:
    if not isinstance(model, onnx.ModelProto):
        raise TessrError(f"a {type(model).__name__} is not a model; give an ONNX ModelProto")
    model = _validate_model(model)
    # onnxruntime runs each input shape first. It thereby rejects an invalid graph, and any other
    # exception in the translation is an internal error.
    session = runtime.Session(runtime.remove_declared_shapes(model))
    shapes = [graph.get_declared_shape(entry) for entry in graph.get_graph_inputs(model)]
    has_fixed_shape = all(all(shape[1:]) for shape in shapes)
    is_recurrent = any(node.op_type in graph.RECURRENT_OPERATORS for node in model.graph.node)
    mode = options.consume_option("sequence")
    if mode == "window" and not has_fixed_shape:
        raise TessrError("--sequence window needs fixed sizes on all input axes but the first")
    if mode == "window" or (mode is None and has_fixed_shape and not is_recurrent):
        return _import_window(model, session)
    try:
        return _import_sequence(model, session, is_recurrent)
    except TessrError as error:
        if mode == "step" or not has_fixed_shape:
            raise
        return _import_window(model, session, error)


def _check_size(model: Any) -> None:
    constants = (a.t for node in model.graph.node for a in node.attribute if a.HasField("t"))
    count = sum(math.prod(tensor.dims) for tensor in (*model.graph.initializer, *constants))
    layers.check_parameter_count("the ONNX model", count)
    if (node_count := len(model.graph.node)) > _MAX_NODE_COUNT:
        raise TessrError(
            f"the ONNX model has {node_count:,} nodes, over the limit of {_MAX_NODE_COUNT:,}"
        )


def _validate_model(model: Any) -> Any:
    """Return `model` with its local functions inlined, or raise TessrError."""
    _check_size(model)
    with report_malformed_model("the ONNX model", onnx.checker.ValidationError):
        onnx.checker.check_model(model)
    if model.functions:
        model = inline_local_functions(model)
        _check_size(model)
    operators.require_supported_operators(model)
    if (opset := operators.get_opset(model)) < _MIN_OPSET:
        raise TessrError(f"the ONNX model has opset {opset}; export it with {_MIN_OPSET} or later")
    inputs = graph.get_graph_inputs(model)
    if not inputs or not model.graph.output:
        raise TessrError("the ONNX model has no input or no output")
    for entry in inputs:
        if entry.type.tensor_type.elem_type != onnx.TensorProto.FLOAT:
            raise TessrError(f'the ONNX input "{entry.name}" is not float32')
        size = math.prod(graph.get_static_shape(entry))
        layers.check_parameter_count(f'the ONNX input "{entry.name}"', size)
    return model


def _create_zero_inputs(model: Any) -> dict[str, Any]:
    inputs = graph.get_graph_inputs(model)
    return {entry.name: np.zeros(graph.get_static_shape(entry), np.float32) for entry in inputs}


def _import_window(
    model: Any, session: runtime.Session, step_error: TessrError | None = None
) -> Model:
    """Import a function of the whole inputs. `step_error` is the reason not to import one step."""
    feeds = _create_zero_inputs(model)
    translation = Translation(model)
    try:
        session.run(None, feeds)
    except TessrError as error:
        raise step_error or error from None
    program = translation.build_program()
    if step_error and translation.tensors.unrolled_step_count == 1:
        raise step_error  # the dynamic first axis was the time axis
    notes = []
    if len(feeds) > 1 or any(x.size > max(x.shape, default=1) for x in feeds.values()):
        tensors = ", then ".join(f'"{name}" of shape {x.shape}' for name, x in feeds.items())
        notes.append(f"The inputs are the ONNX model's {tensors}, in row-major order.")
    if step_error:
        notes.append(f"A call takes a whole window, because of {step_error}.")
    return _create_model(
        model, program, oracle.WindowOracle(translation, len(program.outputs)), notes
    )


def _import_sequence(model: Any, session: runtime.Session, is_recurrent: bool) -> Model:
    failures: list[tuple[int, TessrError]] = []
    for layout in _list_layouts(model, is_recurrent):
        translation = Translation(model, layout)
        try:
            program = _translate_sequence(translation, session)
        except TessrError as error:
            failures.append((translation.evaluator.translated_node_count, error))
        else:
            return _create_sequence_model(translation, program, session)
    if failures:  # the layout that fits the most nodes is the likeliest to be the intended one
        raise max(failures, key=lambda failure: failure[0])[1]
    raise TessrError(
        f'the ONNX input "{graph.get_graph_inputs(model)[0].name}" must have a fixed shape, or a '
        "time axis, at most one batch axis and a fixed number of features"
    )


def _list_layouts(model: Any, is_recurrent: bool) -> Iterator[graph.SequenceLayout]:
    declared_shape = graph.get_declared_shape(graph.get_graph_inputs(model)[0])
    rank = len(declared_shape)
    dynamic_length = _MIN_TRACED_STEPS + _sum_convolution_spans(model)
    for axes in _SEQUENCE_AXES.get(rank, ()):
        step_count, batch_size, feature_count = ((*declared_shape, 1)[axis] for axis in axes)
        # A recurrent layer identifies the time axis. Without one, the first axis is the batch.
        if feature_count and (is_recurrent or (axes[0] > 0 and step_count != 1)):
            yield graph.SequenceLayout(
                step_count or dynamic_length, batch_size or 1, feature_count, axes, rank
            )


def _sum_convolution_spans(model: Any) -> int:
    """Return an upper bound on the number of earlier steps that one result reads."""
    convolutions = [node for node in model.graph.node if node.op_type == "Conv"]
    if not convolutions:
        return 0
    inferred = onnx.shape_inference.infer_shapes(model).graph
    shapes = {entry.name: graph.get_declared_shape(entry) for entry in inferred.value_info}
    shapes |= {tensor.name: tuple(tensor.dims) for tensor in inferred.initializer}
    total = 0
    for node in convolutions:
        attributes = graph.read_attributes(node)
        widths = attributes.get("kernel_shape", shapes.get(node.input[1], ())[2:])
        total += (max(widths, default=1) - 1) * max(attributes.get("dilations", [1]))
    return total


def _translate_sequence(translation: Translation, session: runtime.Session) -> Program:
    layout, feeds = translation.layout, _create_zero_inputs(translation.model)
    assert layout is not None
    size = layout.step_count * layout.batch_size * layout.feature_count
    layers.check_parameter_count("the sequence that covers the convolutions", size)
    feeds[next(iter(feeds))] = layout.arrange_rows(np.zeros((layout.step_count, 1, 1), np.float32))
    session.run(None, feeds)
    return translation.build_program()


def _translate_with_step_count(
    translation: Translation, session: runtime.Session, step_count: int
) -> Translation | None:
    """Return the translation for `step_count` steps, or None if the graph has a fixed length."""
    assert translation.layout is not None
    other = Translation(translation.model, replace(translation.layout, step_count=step_count))
    with suppress(TessrError):
        _translate_sequence(other, session)
        return other
    return None


def _create_sequence_model(
    translation: Translation, program: Program, session: runtime.Session
) -> Model:
    model, layout, tensors = translation.model, translation.layout, translation.tensors
    assert layout is not None
    length, output_count = layout.step_count, len(program.outputs)
    notes = [
        "Step n after a reset gives the ONNX model's last result for a sequence of those n rows."
    ]
    model_oracle: Oracle
    if tensors.recurrent_states and not tensors.history_length:
        # With windows of one step, the oracle covers every step.
        single_step = _translate_with_step_count(translation, session, 1)
        model_oracle = oracle.RecurrentOracle(single_step or translation, output_count)
        notes.append(
            f"A step with a NaN, or an input beyond {MAX_INPUT_MAGNITUDE:g}, "
            "writes NaN and keeps the state."
        )
    else:
        takes_any_length = _translate_with_step_count(translation, session, length + 1) is not None
        if tensors.recurrent_states and not takes_any_length:
            raise TessrError("convolutions with a recurrent layer need a dynamic time axis")
        model_oracle = oracle.StreamOracle(translation, output_count, takes_any_length)
        notes.append(f"A NaN input affects its own step and up to {tensors.history_length} more.")
    declared_shape = graph.get_declared_shape(graph.get_graph_inputs(model)[0])
    warm_up = tensors.warm_up
    if declared_shape[layout.axes[0]] > 1:
        warm_up = length - 1
        notes.append(
            f"The ONNX model takes windows of {length} rows: reset before each to match it."
        )
    return _create_model(model, program, model_oracle, notes if program.state else [], warm_up)


def _create_model(
    model: Any, program: Program, model_oracle: Oracle, notes: Sequence[str], warm_up: int = 0
) -> Model:
    return Model(
        description=_describe_network(model),
        inputs=program.inputs,
        input_type=Type.F32,
        build_results=lambda values: inline_program(program, values),
        oracle=model_oracle,
        outputs=program.outputs,
        metadata={"notes": tuple(notes), "warm_up": warm_up},
        versions={name: version(name) for name in ("onnx", "onnxruntime")},
    )


def _describe_network(model: Any) -> str:
    cells = [node for node in model.graph.node if node.op_type in graph.RECURRENT_OPERATORS]
    if cells:
        sizes = "-".join(str(graph.read_attributes(node).get("hidden_size")) for node in cells)
        return f"{cells[0].op_type} of {sizes} units from ONNX"
    is_convolutional = any(node.op_type == "Conv" for node in model.graph.node)
    return f"{'Convolutional' if is_convolutional else 'Feed-forward'} network from ONNX"
