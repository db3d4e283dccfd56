"""Parsing of PySR's hall of fame, and selection of one equation from a Pareto front."""

import csv
import io
import math
import re
from collections.abc import Sequence
from itertools import pairwise
from typing import NamedTuple

from tessr_codegen.errors import TessrError
from tessr_codegen.expressions.ast import Expression, collect_names
from tessr_codegen.expressions.complexity import count_operations
from tessr_codegen.expressions.equations import Equations, infer_input_names
from tessr_codegen.expressions.expression_parser import ExpressionParser
from tessr_codegen.modeling.import_options import ImportOptions


class HallOfFameEntry(NamedTuple):
    complexity: int
    loss: float
    term: Expression


def read_hall_of_fame(text: str, inputs: Sequence[str] = ()) -> list[HallOfFameEntry]:
    delimiter = "|" if text.lstrip().startswith("Complexity|") else ","
    if delimiter == "|":  # the PySR versions that write this format define pow(x, y) as |x|^y
        text = re.sub(r"\bpow\(", "pow_abs(", text)
    try:
        header, *records = filter(
            None, csv.reader(io.StringIO(text), delimiter=delimiter, strict=True)
        )
    except (csv.Error, ValueError) as error:
        raise TessrError(f"the hall of fame is truncated or not valid CSV: {error}") from None
    columns = [
        {"mse": "loss"}.get(heading.lower(), heading.lower()) for heading in map(str.strip, header)
    ]
    if not {"complexity", "loss", "equation"} <= set(columns) or not records:
        raise TessrError(
            "the file is not a PySR hall of fame, which has the columns Complexity, Loss and "
            "Equation and at least one row; pass data files with --data"
        )
    reader = ExpressionParser(inputs, julia=True)
    rows = []
    for index, record in enumerate(records):
        try:
            if len(record) != len(columns):
                raise TessrError(f"expected {len(columns)} fields, got {len(record)}")
            fields = dict(zip(columns, record, strict=True))
            term = reader.parse_expression(fields["equation"])
            rows.append(HallOfFameEntry(int(fields["complexity"]), float(fields["loss"]), term))
        except ValueError as error:
            raise TessrError(f"row {index}: {error}") from None
    return rows


def select_pysr_best_row(rows: Sequence[HallOfFameEntry]) -> int:
    """Return the index of the row that PySR selects as "best".

    Among `rows` within 1.5 times the minimum loss, it has the largest decrease in log loss per unit
    of complexity.
    """
    scores = [0.0]
    for previous_row, row in pairwise(rows):
        complexity_increase = max(row.complexity - previous_row.complexity, 1)
        if row.loss <= 0:
            scores.append(math.inf)
        else:
            log_loss_decrease = (
                math.log(previous_row.loss) - math.log(row.loss)
                if previous_row.loss > 0
                else -math.inf
            )
            scores.append(log_loss_decrease / complexity_increase)
    min_loss = min(map(_get_sortable_loss, rows))
    candidate_indices = [
        index
        for index, row in enumerate(rows)
        if _get_sortable_loss(row) <= max(min_loss, 1.5 * min_loss)
    ]
    return max(candidate_indices, key=lambda index: scores[index])


def _get_sortable_loss(row: HallOfFameEntry) -> float:
    return math.inf if math.isnan(row.loss) else row.loss


def select_row_index(rows: Sequence[HallOfFameEntry], options: ImportOptions) -> int | None:
    """Return the row index that --row or --max-ops selects, or None if neither is set."""
    index, max_operations = options.consume_option("row"), options.consume_option("max_ops")
    if index is not None and max_operations is not None:
        raise TessrError("give --row or --max-ops, not both")
    if index is not None:
        if index not in range(len(rows)):
            raise TessrError(f"--row {index} does not exist; the rows are 0 to {len(rows) - 1}")
        return int(index)
    if max_operations is None:
        return None
    operation_counts = [count_operations(row.term) for row in rows]
    candidate_indices = [
        index for index, count in enumerate(operation_counts) if count <= max_operations
    ]
    if not candidate_indices:
        raise TessrError(
            f"--max-ops {max_operations} leaves no equation; "
            f"the simplest has {min(operation_counts)}"
        )
    return min(candidate_indices, key=lambda index: _get_sortable_loss(rows[index]))


def import_hall_of_fame(text: str, options: ImportOptions) -> tuple[Equations, list[str]]:
    """Import one row of `text`. All rows share their inputs, so the C interface is stable."""
    input_names = options.consume_option("inputs")
    rows = read_hall_of_fame(text, input_names or ())
    requested_index = select_row_index(rows, options)
    index = select_pysr_best_row(rows) if requested_index is None else requested_index
    inputs = input_names or infer_input_names(
        text for row in rows for text in collect_names(row.term)
    )
    row = rows[index]
    note = f"Row {index} of the hall of fame: complexity {row.complexity}, loss {row.loss:g}."
    return Equations.from_term(row.term, inputs or None), [note]
