"""Import of equations: `.eq` text, SymPy expressions, PySR halls of fame and fitted engines."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from tessr_codegen.errors import TessrError
from tessr_codegen.expressions.ast import Expression, make_constant
from tessr_codegen.expressions.equations import Equations
from tessr_codegen.expressions.parser import has_inputs_line, parse_equations, parse_expression
from tessr_codegen.expressions.sympy_conversion import from_sympy
from tessr_codegen.files import read_file
from tessr_codegen.importers.equations import engines
from tessr_codegen.importers.equations.hall_of_fame import import_hall_of_fame
from tessr_codegen.modeling.equation_model import create_equation_model
from tessr_codegen.modeling.import_options import ImportOptions
from tessr_codegen.modeling.model import Model

_ENGINES = {
    "pyoperon": ("Operon", engines.import_operon),
    "gplearn": ("gplearn", engines.import_gplearn),
    "pysr": ("PySR", engines.import_pysr),
}


def from_file(path: Path, options: ImportOptions) -> Model:
    content = read_file(path)
    try:
        text = content.decode("utf-8-sig")
        if path.name.lower().endswith((".csv", ".csv.bak", ".csv.bkup")):
            equations, notes = import_hall_of_fame(text, options)
            return create_equation_model(equations, "PySR equation", notes)
        inputs = None if has_inputs_line(text) else options.consume_option("inputs")
        return create_equation_model(parse_equations(text, inputs))
    except UnicodeDecodeError:
        raise TessrError(f"{path} is not UTF-8 text; save it as UTF-8") from None
    except TessrError as error:
        raise TessrError(f"{path}: {error}") from None


def from_object(model: Any, options: ImportOptions) -> Model:
    """Import a fitted engine, an expression, a list of expressions or a dict by output name."""
    for base_class in type(model).__mro__:
        if engine_entry := _ENGINES.get(str(base_class.__module__).partition(".")[0]):
            engine, extract = engine_entry
            equations, notes = extract(model, options)
            return create_equation_model(equations, f"{engine} equation", notes)
    if _is_sympy(model, "Lambda"):
        inputs = [str(symbol) for symbol in model.variables]
        return create_equation_model(_convert_expressions(model.expr, inputs))
    return create_equation_model(_convert_expressions(model, options.consume_option("inputs")))


def _convert_expressions(model: Any, inputs: list[str] | None) -> Equations:
    is_sequence = isinstance(model, list | tuple) or _is_sympy(model, "Tuple", "MatrixBase")
    expressions = list(model) if is_sequence else [model]
    if expressions and all(
        _is_sympy(expression, "Equality") and expression.lhs.is_Symbol for expression in expressions
    ):
        model = {expression.lhs: expression.rhs for expression in expressions}
        if len(model) < len(expressions):
            raise TessrError("two equations define the same name; rename one")
    if isinstance(model, Mapping):
        known_names = [*(inputs or ()), *map(str, model)]
        return Equations.from_lines(
            {
                str(key): _convert_to_term(expression, known_names)
                for key, expression in model.items()
            },
            inputs,
        )
    return Equations.from_terms(
        [_convert_to_term(expression, inputs or []) for expression in expressions], inputs
    )


def _convert_to_term(expression: Any, known_names: list[str]) -> Expression:
    if isinstance(expression, str):
        return parse_expression(expression, known_names)
    if isinstance(expression, int | float):
        return make_constant(expression)
    if not _is_sympy(expression, "Basic"):
        raise TessrError(
            f"a {type(expression).__name__} is not a SymPy expression or a supported model"
        )
    return from_sympy(expression)


def _is_sympy(value: object, *class_names: str) -> bool:
    return any(
        base_class.__name__ in class_names and str(base_class.__module__).startswith("sympy.")
        for base_class in type(value).__mro__
    )
