"""Models whose imported program differs from the original in one constant, threshold or input."""

from dataclasses import dataclass, fields, replace

import numpy as np

from tessr_codegen.ir.kernels.forest import Forest
from tessr_codegen.ir.rewrite import inline_program
from tessr_codegen.verification.test_vectors import create_program_oracle

MUTATION_KINDS = ("constant", "threshold", "input")


@dataclass
class ImportedModel:
    """An adapter that passes a Model to `export` and `verify` unchanged."""

    model: object

    def to_model(self, options):
        return self.model


def create_mutant(model, kind, random):
    """Return a mutant that matches its oracle, or None if `model` has no site of `kind`."""
    program = model.build_program()
    nodes = list(program.nodes)
    if not (sites := find_sites(program, kind)):
        return None
    index = random.choice(sites)
    node = nodes[index]
    if node.op == "input":
        nodes[index] = node._replace(attr=(node.attr + 1) % len(program.inputs))
    elif node.op == "const":
        value = node.type.dtype.type(perturb_number(node.constant, random))
        nodes[index] = node._replace(attr=int(value.view(node.type.unsigned.dtype)))
    else:
        nodes[index] = node._replace(attr=mutate_kernel(node.attr, kind, random))
    mutated = replace(program, nodes=tuple(nodes))
    mutant = replace(
        model, build_results=lambda inputs: inline_program(mutated, inputs), recorded=None
    )
    return replace(mutant, oracle=create_program_oracle(mutant.build_program()))


def find_sites(program, kind):
    nodes = program.nodes
    if kind == "input":
        return [index for index, node in enumerate(nodes) if node.op == "input"]
    constants = {
        index
        for index, node in enumerate(nodes)
        if node.op == "const" and node.type.is_float and abs(node.constant) < 1e15
    }
    compared = {arg for node in nodes if node.op in ("lt", "le", "min", "max") for arg in node.args}
    if kind == "threshold":
        forests = [i for i, kernel in program.kernels.items() if isinstance(kernel, Forest)]
        return sorted(constants & compared) + forests
    return sorted(constants - compared) + list(program.kernels)


def perturb_number(value, random):
    return value + random.choice([-1, 1]) * random.choice([0.03, 0.1, 0.5]) * (abs(value) or 1)


def perturb_array(array, random):
    changed = array.copy()
    index = random.integers(changed.size)
    changed.flat[index] = perturb_number(changed.flat[index], random)
    return changed


def mutate_kernel(kernel, kind, random):
    if not isinstance(kernel, Forest):
        tables = {field.name: getattr(kernel, field.name) for field in fields(kernel)}
        names = [n for n, t in tables.items() if isinstance(t, np.ndarray) and t.dtype.kind == "f"]
        name = random.choice(names)
        return replace(kernel, **{name: perturb_array(tables[name], random)})
    trees = list(kernel.trees)
    index = random.integers(len(trees))
    if kind == "constant":
        trees[index] = replace(trees[index], leaves=perturb_array(trees[index].leaves, random))
    else:
        moved = perturb_array(trees[index].threshold, random)
        threshold = np.where(moved == trees[index].threshold, moved, moved.astype(np.float32))
        trees[index] = replace(trees[index], threshold=threshold)
    return replace(kernel, trees=tuple(trees))
