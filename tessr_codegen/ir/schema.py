"""The names under which records and their fields are stored.

They are the file format and enter the model hash, so they never change. A Python name can.
"""

from dataclasses import MISSING, dataclass, field, fields
from functools import cached_property
from typing import Any, get_type_hints

import msgspec

from tessr_codegen.ir.kernels.dense import Dense
from tessr_codegen.ir.kernels.elementwise import Elementwise, Gather
from tessr_codegen.ir.kernels.forest import DecisionTree, Forest, ForestLayout, LabelRule
from tessr_codegen.ir.kernels.integer_products import IntegerProducts
from tessr_codegen.ir.kernels.kernel_sum import KernelSum
from tessr_codegen.ir.kernels.linear_leaves import LinearLeaves
from tessr_codegen.ir.kernels.neighbours import Neighbours
from tessr_codegen.ir.kernels.windows import Convolution, Pooling, Window
from tessr_codegen.ir.node import Function, LookupTable
from tessr_codegen.ir.parameters import Parameter
from tessr_codegen.ir.program import (
    ErrorBound,
    Port,
    Program,
    Signal,
    SignalInterface,
    StateVariable,
)
from tessr_codegen.ir.state.filters import Filter
from tessr_codegen.ir.vectors import ExpectedOutput, ValidationVectors


@dataclass(frozen=True)
class RecordSchema:
    stored_name: str
    record_type: type[Any]
    required: str
    """The stored field names of format version 1, separated by spaces."""
    optional: str = ""
    """Later fields. They are omitted at their defaults, so that a model keeps its hash."""
    attributes: dict[str, str] = field(default_factory=dict)
    """The Python attribute of each stored field that has a different name."""

    @cached_property
    def attribute_names(self) -> dict[str, str]:
        """The Python attribute of every stored field."""
        stored_names = (*self.required.split(), *self.optional.split())
        names = {stored: self.attributes.get(stored, stored) for stored in stored_names}
        if difference := set(names.values()) ^ {
            record_field.name for record_field in fields(self.record_type)
        }:
            raise TypeError(f"the schema of {self.stored_name} does not cover {sorted(difference)}")
        return names

    @cached_property
    def _defaults(self) -> dict[str, Any]:
        defaults = {
            record_field.name: record_field.default
            if record_field.default_factory is MISSING
            else record_field.default_factory()
            for record_field in fields(self.record_type)
        }
        return {stored: defaults[self.attribute_names[stored]] for stored in self.optional.split()}

    @cached_property
    def _validator(self) -> type[msgspec.Struct]:
        hints = get_type_hints(self.record_type)
        members = [(stored, hints[name]) for stored, name in self.attribute_names.items()]
        return msgspec.defstruct(self.stored_name, members, forbid_unknown_fields=True)

    def get_stored_fields(self, record: Any) -> dict[str, Any]:
        values = {stored: getattr(record, name) for stored, name in self.attribute_names.items()}
        for stored, default in self._defaults.items():
            if type(values[stored]) is type(default) and values[stored] == default:
                del values[stored]
        return values

    def create_record(self, stored_fields: dict[str, Any]) -> Any:
        """Raise msgspec.ValidationError if a field is unknown, missing or of the wrong type."""
        msgspec.convert(self._defaults | stored_fields, self._validator)
        # The values are used as stored: msgspec's would turn 0 into 0.0 and change the hash.
        return self.record_type(**{self.attribute_names[k]: v for k, v in stored_fields.items()})


SCHEMAS = (
    RecordSchema("Table", LookupTable, "name values"),
    RecordSchema(
        "Parameter",
        Parameter,
        "name kind values",
        "axes unit limits description is_calibratable scale offset period input_index",
    ),
    RecordSchema("Function", Function, "name parameters nodes result comment"),
    RecordSchema(
        "Program",
        Program,
        "nodes input_type inputs outputs entries scores classes state sample_period warm_up "
        "missing_code description equations operation_count may_reorder notes bounds",
        "interface tolerances",
    ),
    RecordSchema(
        "Signal",
        Signal,
        "name unit low high scale offset categories",
        "domain domain_has_missing missing_codes max_valid_code",
    ),
    RecordSchema("Interface", SignalInterface, "uses_structs inputs outputs"),
    RecordSchema("Port", Port, "index type missing_code"),
    RecordSchema("Slot", StateVariable, "name initial next", "delay filter"),
    RecordSchema("Filter", Filter, "kind length gain low high initial", "gain_parameter"),
    RecordSchema("Bound", ErrorBound, "entry index error proven condition needs_ranges"),
    RecordSchema(
        "Vectors",
        ValidationVectors,
        "rows answers",
        "jumps",
        attributes={"answers": "expected_outputs", "jumps": "discontinuity_tolerances"},
    ),
    RecordSchema("Answer", ExpectedOutput, "values allowed", attributes={"allowed": "tolerance"}),
    RecordSchema(
        "Forest", Forest, "features trees base missing_code", "leaf_scales signals layout"
    ),
    RecordSchema(
        "ForestLayout",
        ForestLayout,
        "name encodings cycles flash",
        "emulates_sum min_hot_visits ram label_rule stages uses_assembly",
    ),
    RecordSchema("LabelRule", LabelRule, "result low high margin"),
    RecordSchema(
        "Tree",
        DecisionTree,
        "feature threshold nan_left left right leaves output categories weights",
    ),
    RecordSchema(
        "LinearLeaves",
        LinearLeaves,
        "outputs feature_count first_leaf constants fallbacks first_term features coefficients",
    ),
    RecordSchema("Dense", Dense, "weights bias activation often_zero"),
    RecordSchema("Window", Window, "input_length width stride dilation"),
    RecordSchema("Convolution", Convolution, "window weights bias group_count activation"),
    RecordSchema("Pooling", Pooling, "window channel_count reduction element_type"),
    RecordSchema("Elementwise", Elementwise, "function operand_shapes constants"),
    RecordSchema("Gather", Gather, "indices source_sizes element_type"),
    RecordSchema(
        "IntegerProducts",
        IntegerProducts,
        "weights bias operand_size position_count position_stride shift is_rectified "
        "is_saturating has_signed_operands",
    ),
    RecordSchema("KernelSum", KernelSum, "points weights measure similarity"),
    RecordSchema("Neighbours", Neighbours, "points targets count measure weight"),
)
