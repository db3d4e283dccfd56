"""What a calibration tool does, from only the A2L file as pya2ldb parses it."""

import math
from contextlib import chdir
from dataclasses import dataclass, replace

import numpy as np

from tessr_codegen.targets.emulator import Emulator
from tests.support.builds import build_c

DTYPES = {"UWORD": "<u2", "SLONG": "<i4", "FLOAT32_IEEE": "<f4", "FLOAT64_IEEE": "<f8"}


@dataclass
class CalibrationObject:
    kind: str
    unit: str
    limits: tuple
    symbol: str
    offset: int
    dtype: np.dtype
    count: int
    axes: list
    input_name: str
    conversion: object

    def read_values(self, binary):
        section, start = self._locate_element(binary, 0)
        stored = np.frombuffer(section.content, self.dtype, self.count, start)
        if self.conversion is None:
            return stored
        return stored * self.conversion.coeffs_linear.a + self.conversion.coeffs_linear.b

    def patch_element(self, binary, index, value):
        """Return `binary` with the physical `value` in element `index`."""
        if self.conversion is not None and self.conversion.conversionType == "FORM":
            value = eval(self.conversion.formula.formula_inv.g_x, {"exp": math.exp, "X1": value})
        elif self.conversion is not None:
            value = (value - self.conversion.coeffs_linear.b) / self.conversion.coeffs_linear.a
        stored = np.array(value if self.dtype.kind == "f" else round(value), self.dtype).tobytes()
        section, start = self._locate_element(binary, index)
        content = section.content[:start] + stored + section.content[start + len(stored) :]
        sections = (replace(s, content=content) if s is section else s for s in binary.sections)
        return replace(binary, sections=tuple(sections))

    def _locate_element(self, binary, index):
        address = binary.symbols[self.symbol] + self.offset + index * self.dtype.itemsize
        (section,) = (s for s in binary.sections if 0 <= address - s.address < s.size)
        return section, address - section.address


def read_a2l(path):
    """Return each CHARACTERISTIC and AXIS_PTS by name."""
    from pya2l import import_a2l, model

    with chdir(path.parent):
        session = import_a2l(str(path), in_memory=True, progress_bar=False)
    layouts, conversions, axes = (
        {item.name: item for item in session.query(table)}
        for table in (model.RecordLayout, model.CompuMethod, model.AxisPts)
    )
    objects = {}
    for item in (*axes.values(), *session.query(model.Characteristic)):
        is_axis = item.name in axes
        layout = layouts[item.depositAttr if is_axis else item.deposit]
        assert is_axis or layout.fnc_values.indexMode == "COLUMN_DIR"  # the last axis is fastest
        assert item.address == item.symbol_link.offset
        names = [] if is_axis else [axis.axis_pts_ref.axisPoints for axis in item.axis_descr]
        objects[item.name] = CalibrationObject(
            "AXIS_PTS" if is_axis else item.type,
            item.phys_unit.unit if item.phys_unit else "",
            (item.lowerLimit, item.upperLimit),
            item.symbol_link.symbolName,
            item.address,
            np.dtype(DTYPES[(layout.axis_pts_x if is_axis else layout.fnc_values).datatype]),
            math.prod(axes[name].maxAxisPoints for name in names or [item.name] * is_axis),
            names,
            item.inputQuantity if is_axis else "",
            None if item.conversion == "NO_COMPU_METHOD" else conversions[item.conversion],
        )
    return objects


def run_with_patched_element(directory, rows, parameter, index, value):
    """Return the first output on cortex-m0plus, before and after a write to the emulated memory."""
    with build_c(directory, "cortex-m0plus") as build:
        before = build.run("predict", rows)[:, 0]
        patched = parameter.patch_element(build.emulated_binary, index, value)
        build._emulator = Emulator(patched, build.disassembler)
        return before, build.run("predict", rows)[:, 0]
