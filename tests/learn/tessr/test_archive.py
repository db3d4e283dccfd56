from tessr_codegen.expressions.ast import make_call, make_column
from tessr_codegen.learn.tessr.complexity import Complexity
from tessr_codegen.learn.tessr.search.archive import Archive


def test_a_rejected_tree_leaves_no_empty_level():
    column = make_column(0)
    archive = Archive(Complexity(30), satisfies_constraint=lambda tree: tree == column)
    archive.add_tree(column, 2.0)
    archive.add_tree(make_call("mul", column, column), 1.0)
    assert archive.get_front() == [column]
