"""Propagate the category tables of a composite's submodels to the composite's inputs."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from tessr_codegen.errors import TessrError
from tessr_codegen.ir.builder import Builder, Value
from tessr_codegen.ir.node import find_reachable_nodes
from tessr_codegen.ir.program import Signal
from tessr_codegen.ir.vectors import ExpectedOutput
from tessr_codegen.modeling.categories import (
    UNKNOWN_LABEL,
    CategoryTable,
    add_unknown_label,
    encode_label,
    merge_category_tables,
    uses_codes,
)
from tessr_codegen.modeling.model import Model, Results
from tessr_codegen.modeling.oracles.composable import (
    ComposableOracle,
    ExpectedOutputs,
    query_oracle,
)


def route_chain_categories(first: Model, second: Model) -> tuple[Signal, ...]:
    """Return the inputs of `first`, with the category tables that `second` requires."""
    inputs = list(first.inputs)
    if not any(signal.categories for signal in (*inputs, *second.inputs)):
        return first.inputs
    sources = _find_output_sources(first)
    for index, (source, signal) in enumerate(zip(sources, second.inputs, strict=True)):
        original_table = () if source is None else inputs[source].categories
        if not uses_codes(signal.categories) and not uses_codes(original_table):
            if source is not None and signal.categories:
                # `first` may impute a missing value, so an unknown number must not become one.
                table = add_unknown_label(
                    merge_category_tables([original_table, signal.categories])
                )
                inputs[source] = replace(inputs[source], categories=table)
        elif source is not None and not original_table:
            inputs[source] = replace(inputs[source], categories=signal.categories)
        elif signal.categories:
            if not set(signal.categories) <= set(original_table):
                raise _create_code_error(second, signal)
        elif source is not None and index in _find_numeric_inputs(second):
            raise _create_code_error(first, inputs[source])
    return tuple(inputs)


def unify_member_categories(members: Sequence[Model]) -> list[Model]:
    """Return the members with one table for each input. Folds can each miss some categories."""
    tables = []
    for signals in zip(*(member.inputs for member in members), strict=True):
        table = merge_category_tables(signal.categories for signal in signals)
        # A member without a table needs the number itself, even if it is no category.
        is_also_number = table and not uses_codes(table) and not all(s.categories for s in signals)
        tables.append(add_unknown_label(table) if is_also_number else table)
    return [_recode_inputs(member, tables) for member in members]


def _find_output_sources(model: Model) -> list[int | None]:
    """Return the input index that each result repeats, apart from imputation, or None."""
    return [_find_source(value) for value in _trace_model(model)["predict"]]


def _find_source(value: Value) -> int | None:
    while True:
        if value.node.op == "cast" and value.args[0].type.is_float:
            value = value.args[0]
        elif value.node.op == "select" and value.args[0].node.op in ("isnan", "eq"):
            value = value.args[2]
        else:
            return value.node.attr if value.node.op == "input" else None


def _trace_model(model: Model) -> Results:
    builder = Builder()
    return model.build_results(
        [builder.add_input(k, model.input_type) for k in range(len(model.inputs))]
    )


def _find_numeric_inputs(model: Model) -> set[int]:
    """Return the indices of the inputs that `model` computes with, rather than passes on."""
    values = [value for entry in _trace_model(model).values() for value in entry]
    nodes = values[0].builder.nodes
    computed = [value.index for value in values if value.node.op != "input"]
    return {nodes[k].attr for k in find_reachable_nodes(nodes, computed) if nodes[k].op == "input"}


def _recode_inputs(member: Model, tables: Sequence[CategoryTable]) -> Model:
    # By input index: the member's number for each shared number, and for any other number.
    mappings: dict[int, tuple[dict[float, float], float]] = {}
    shared_codes = []
    for index, (signal, table) in enumerate(zip(member.inputs, tables, strict=True)):
        original_table = signal.categories
        if original_table == table or not (uses_codes(original_table) or uses_codes(table)):
            continue
        if original_table:
            mapping = {number: encode_label(original_table, label) for label, number in table}
            mappings[index] = mapping, encode_label(original_table, UNKNOWN_LABEL)
        else:
            shared_codes.append(index)
    if shared_codes and (
        conflicting_indices := _find_numeric_inputs(member).intersection(shared_codes)
    ):
        raise _create_code_error(member, member.inputs[min(conflicting_indices)])
    inputs = tuple(replace(s, categories=t) for s, t in zip(member.inputs, tables, strict=True))

    def build_results(values: Sequence[Value]) -> Results:
        recoded = list(values)
        for index, (mapping, default) in mappings.items():
            value = values[index]
            recoded[index] = value.builder.add_constant(default, value.type)
            for number, member_number in mapping.items():
                recoded[index] = value.eq(number).select(member_number, recoded[index])
            recoded[index] = value.apply("isnan").select(np.nan, recoded[index])
        return member.build_results(recoded)

    def compute_expected(inputs_with_tolerance: ExpectedOutput) -> ExpectedOutputs:
        rows = inputs_with_tolerance.values.copy()
        for index, (mapping, default) in mappings.items():
            numbers = rows[:, index].tolist()
            rows[:, index] = [n if np.isnan(n) else mapping.get(n, default) for n in numbers]
        return query_oracle(member, ExpectedOutput(rows, inputs_with_tolerance.tolerance))

    if not mappings:
        return replace(member, inputs=inputs)
    return replace(
        member,
        inputs=inputs,
        build_results=build_results,
        oracle=ComposableOracle(compute_expected),
    )


def _create_code_error(model: Model, signal: Signal) -> TessrError:
    return TessrError(
        f'"{signal.name}" holds named categories, whose codes cannot also serve as numbers '
        f"({model.description}); fit on numeric codes, or put an encoder in front"
    )
