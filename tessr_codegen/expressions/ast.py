"""The expression AST, shared by the parser, the importers, the search and the compiler."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from functools import reduce
from typing import Any, NamedTuple


class Expression(NamedTuple):
    """An operator of `operators.OPERATORS` on `args`, or one of four nodes that have a `value`.

    These are "const" (a number), "name" (an input or an earlier line) and, in the search, "input"
    (a column index) and "power" (a fixed integer exponent). `columns` converts between the two.

    Comparison and hashing are structural and recursive, which the search relies on. A parsed
    expression can exceed the recursion limit, so traverse it with `fold_expression`.
    """

    op: str
    args: tuple[Expression, ...] = ()
    value: Any = 0


def make_constant(number: float) -> Expression:
    return Expression("const", (), float(number))


def make_name(text: str) -> Expression:
    return Expression("name", (), text)


def make_column(index: int) -> Expression:
    return Expression("input", (), int(index))


def make_power(base: Expression, exponent: int) -> Expression:
    return base if exponent == 1 else Expression("power", (base,), exponent)


def make_call(op: str, *args: Expression | float) -> Expression:
    return Expression(
        op, tuple(arg if isinstance(arg, Expression) else make_constant(arg) for arg in args)
    )


def chain_operands(op: str, operands: Iterable[Expression]) -> Expression:
    return reduce(lambda left, right: Expression(op, (left, right)), operands)


def make_weighted_sum(
    weights: Iterable[float], terms: Iterable[Expression], offset: float = 0.0
) -> Expression:
    products = (make_call("mul", weight, term) for weight, term in zip(weights, terms, strict=True))
    return chain_operands("add", [make_constant(offset), *products])


def iterate_subtrees(tree: Expression) -> Iterator[Expression]:
    """Yield every node in post-order, which defines the node indices. This recurses."""
    for arg in tree.args:
        yield from iterate_subtrees(arg)
    yield tree


def transform_tree(tree: Expression, rule: Callable[[Expression], Expression]) -> Expression:
    """Apply `rule` to every node in post-order."""
    if tree.args:
        tree = Expression(
            tree.op, tuple([transform_tree(arg, rule) for arg in tree.args]), tree.value
        )
    return rule(tree)


def replace_subtree(tree: Expression, index: int, replacement: Expression) -> Expression:
    indices = iter(range(1 << 30))
    return transform_tree(tree, lambda node: replacement if next(indices) == index else node)


def replace_columns(
    tree: Expression, create_replacement: Callable[[int], Expression]
) -> Expression:
    return transform_tree(
        tree, lambda node: create_replacement(int(node.value)) if node.op == "input" else node
    )


def find_used_columns(tree: Expression) -> set[int]:
    return {int(node.value) for node in iterate_subtrees(tree) if node.op == "input"}


def get_structure(tree: Expression) -> tuple[tuple[str, float], ...]:
    """Return a key that is equal for trees that differ only in their constants."""
    return tuple((n.op, 0 if n.op == "const" else n.value) for n in iterate_subtrees(tree))


def iterate_unique_nodes(root: Expression) -> Iterator[Expression]:
    """Yield each node object once in post-order, without recursion."""
    seen: set[int] = set()
    pending = [(root, False)]
    while pending:
        node, is_ready = pending.pop()
        if is_ready:
            yield node
        elif id(node) not in seen:
            seen.add(id(node))
            pending += [(node, True), *((arg, False) for arg in reversed(node.args))]


def fold_expression[T](root: Expression, visit: Callable[[Expression, list[T]], T]) -> T:
    """Call `visit(node, operand_results)` in post-order; return the result for `root`."""
    results: dict[int, T] = {}
    for node in iterate_unique_nodes(root):
        results[id(node)] = visit(node, [results[id(arg)] for arg in node.args])
    return results[id(root)]


def collect_names(root: Expression) -> list[str]:
    return list(dict.fromkeys(n.value for n in iterate_unique_nodes(root) if n.op == "name"))


def replace_names(root: Expression, names: Mapping[str, str]) -> Expression:
    def replace_in_node(node: Expression, args: list[Expression]) -> Expression:
        value = names.get(node.value, node.value) if node.op == "name" else node.value
        return Expression(node.op, tuple(args), value)

    return fold_expression(root, replace_in_node)
