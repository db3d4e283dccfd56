"""Fast estimates of a network's cycles, operations and RAM. The final front is measured."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from tessr_codegen.cores.operation_costs import estimate_operation_cycles
from tessr_codegen.expressions.ast import iterate_unique_nodes
from tessr_codegen.ir.types import Array
from tessr_codegen.learn.tessr.dynamics.network import Network
from tessr_codegen.learn.tessr.dynamics.sources import Source

_EXP_WEIGHTS = 10  # exp costs about as many multiply-adds


@dataclass(frozen=True, eq=False)
class CostModel:
    """The cost of each part of a network in one resource."""

    sources: Sequence[Source]
    source_costs: Array
    input: float = 0
    output: float = 0
    weight: float = 0
    unit: float = 0
    link: float = 0
    lowpass: float = 0
    clamp: float = 0
    tap: float = 0
    delay_line: float = 0
    delay_row: float = 0

    def estimate_cost(self, network: Network) -> float:
        used = np.unique(network.sources).tolist()
        inputs = {index for source in used for index in self.sources[source].inputs}
        lengths = np.zeros(len(self.sources))
        np.maximum.at(lengths, network.sources, np.rint(network.delays))
        is_direct = network.readout[:, : network.feature_count].any(axis=0)
        return float(
            self.output * len(network.offsets)
            + self.input * len(inputs)
            + self.source_costs[used].sum()
            + self.weight * (np.count_nonzero(network.hidden) + np.count_nonzero(network.readout))
            + self.unit * network.unit_count
            + self.link * np.count_nonzero(network.curvatures)
            + self.lowpass * np.count_nonzero(network.feature_taus)
            + self.clamp * np.count_nonzero(network.feature_taus * is_direct)
            + (self.lowpass + self.clamp) * np.count_nonzero(network.channel_taus)
            + self.tap * np.count_nonzero(np.rint(network.delays))
            + self.delay_line * np.count_nonzero(lengths)
            + self.delay_row * lengths.sum()
        )

    def estimate_delay_costs(self, network: Network) -> Array:
        delays = np.rint(network.delays)
        return np.asarray((self.tap + self.delay_line / 2) * (delays > 0) + self.delay_row * delays)

    def estimate_feature_costs(self, network: Network) -> Array:
        """Estimate each feature's cost without its weights, with its share of its source."""
        shares = np.bincount(network.sources, minlength=len(self.sources))[network.sources]
        is_input = np.array([self.sources[k].kind == "input" for k in network.sources], bool)
        source_costs = self.source_costs[network.sources] + self.input * is_input
        filter_costs = self.lowpass * (network.feature_taus > 0)
        return np.asarray(source_costs / shares + filter_costs + self.estimate_delay_costs(network))


def create_cycle_model(sources: Sequence[Source], core: str) -> CostModel:
    add, mul, div, compare, load, select = (
        estimate_operation_cycles(core, op, "float32")
        for op in ("add", "mul", "div", "lt", "load", "select")
    )
    clamp, lowpass = 2 * (compare + select + load), 4 * add + mul + 2 * compare + 6 * load
    costs = {"input": 0, "product": 2 * add + mul + 2 * load + clamp}
    costs |= dict.fromkeys(("integral", "start"), lowpass + clamp)
    source_costs = [
        costs.get(
            source.kind,
            clamp * (1 + len(source.inputs)) + _count_term_operations(source) * (div + load),
        )
        for source in sources
    ]
    return CostModel(
        sources,
        np.array(source_costs, float),
        input=clamp + 2 * (compare + select) + 3 * load,
        output=clamp + 10 * load,
        weight=add + mul + load,
        unit=div + add + load + 1,
        link=_EXP_WEIGHTS * (add + mul + load) + clamp,
        lowpass=lowpass,
        clamp=clamp,
        tap=3 * load,
        delay_line=6 * load,
    )


def create_operation_model(sources: Sequence[Source]) -> CostModel:
    """Count arithmetic only: filters and guards count in cycles."""
    costs = [3 * (source.kind == "product") + _count_term_operations(source) for source in sources]
    return CostModel(sources, np.array(costs, float), weight=2, unit=3, link=3)


def create_ram_model(sources: Sequence[Source]) -> CostModel:
    costs = [8 * (source.kind in ("integral", "start")) for source in sources]
    return CostModel(sources, np.array(costs, float), input=4, lowpass=8, delay_line=8, delay_row=4)


def _count_term_operations(source: Source) -> int:
    nodes = () if source.term is None else iterate_unique_nodes(source.term)
    return sum(bool(node.args) for node in nodes)
