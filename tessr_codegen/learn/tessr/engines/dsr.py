"""Deep symbolic regression (Petersen et al., 2021).

A recurrent network generates a tree in prefix order, with each token's parent and left sibling as
input. It is trained by the risk-seeking policy gradient, which uses only the best trees of a batch.
"""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from tessr_codegen.expressions.ast import Expression, make_column, make_constant
from tessr_codegen.ir.types import Array
from tessr_codegen.learn.tessr.engines.candidates import fit_scale_and_offset
from tessr_codegen.learn.tessr.search.archive import Archive
from tessr_codegen.learn.tessr.workers.task import SearchTask

_FUNCTIONS = {"add": 2, "sub": 2, "mul": 2, "div": 2, "log": 1, "exp": 1, "const": 0}
_LOG, _EXP, _CONST = 4, 5, 6
_MAX_TOKENS = 15
_HIDDEN_SIZE = 32
_BATCH_SIZE = 100
_ELITE_FRACTION = 0.1
_ENTROPY_BONUS = 0.005
_LEARNING_RATE = 0.01


@dataclass(frozen=True, eq=False)
class TokenBatch:
    """Each array has shape (steps, trees, ...). A finished tree's tokens are -1."""

    tokens: Array
    observations: Array
    """Row indices into the input weights: one for the parent, one for the sibling."""
    allowed: Array


class Policy:
    def __init__(self, input_count: int, rng: np.random.Generator) -> None:
        self.arity = np.array([*_FUNCTIONS.values(), *[0] * input_count])
        token_count = len(self.arity)
        self.weights = [
            rng.normal(0, 0.5, (2 * token_count + 2, _HIDDEN_SIZE)),
            rng.normal(0, 0.5 / np.sqrt(_HIDDEN_SIZE), (_HIDDEN_SIZE, _HIDDEN_SIZE)),
            np.zeros((_HIDDEN_SIZE, token_count)),
        ]
        # Initially a leaf is as probable as a function, for any input count.
        self._prior = -np.log(np.where(self.arity, _CONST, input_count + 1))
        self._moments = [np.zeros((2, *weights.shape)) for weights in self.weights]
        self._update_count = 0

    def compute_step(
        self, hidden: Array, observations: Array, allowed: Array
    ) -> tuple[Array, Array]:
        """Return the next hidden state and each token's probability."""
        input_weights, recurrent_weights, output_weights = self.weights
        hidden = np.tanh(input_weights[observations].sum(axis=1) + hidden @ recurrent_weights)
        logits = np.where(allowed, hidden @ output_weights + self._prior, -np.inf)
        exponentials = np.exp(logits - logits.max(axis=1, keepdims=True))
        return hidden, exponentials / exponentials.sum(axis=1, keepdims=True)

    def sample_batch(self, count: int, rng: np.random.Generator) -> TokenBatch:
        empty_token, steps = len(self.arity), list[tuple[Array, Array, Array]]()
        # For each tree, a stack of pending operands as [parent, left sibling, is first of two].
        stacks = [[[empty_token, empty_token, 0]] for _ in range(count)]
        hidden = np.zeros((count, _HIDDEN_SIZE))
        while any(stacks):
            parent, sibling, _ = np.array(
                [s[-1] if s else [empty_token, empty_token, 0] for s in stacks]
            ).T
            remaining_tokens = _MAX_TOKENS - len(steps) - np.array([len(s) for s in stacks])
            allowed = self.arity <= remaining_tokens[:, None]
            unary = (parent == _LOG) | (parent == _EXP)
            allowed[unary, _LOG : _CONST + 1] = False
            allowed[(sibling == _CONST) | (parent == empty_token), _CONST] = False
            observations = np.column_stack([parent, empty_token + 1 + sibling])
            hidden, probabilities = self.compute_step(hidden, observations, allowed)
            tokens = np.argmax(np.log(probabilities) + rng.gumbel(size=probabilities.shape), axis=1)
            tokens[[not s for s in stacks]] = -1
            for stack, token in zip(stacks, tokens.tolist(), strict=True):
                if stack:
                    if stack.pop()[2]:
                        stack[-1][1] = token
                    stack += [[token, empty_token, side] for side in range(self.arity[token])]
            steps.append((tokens, observations, allowed))
        return TokenBatch(*map(np.array, zip(*steps, strict=True)))

    def compute_gradient(self, batch: TokenBatch, advantages: Array) -> list[Array]:
        """Return the gradient of sum(advantage * log probability + entropy bonus) over `batch`."""
        states, logit_gradients = [np.zeros((len(advantages), _HIDDEN_SIZE))], []
        for tokens, observations, allowed in zip(
            batch.tokens, batch.observations, batch.allowed, strict=True
        ):
            hidden, probabilities = self.compute_step(states[-1], observations, allowed)
            surprisal = -np.log(np.where(probabilities > 0, probabilities, 1))
            entropy = (probabilities * surprisal).sum(axis=1, keepdims=True)
            logit_gradient = advantages[:, None] * (np.eye(len(self.arity))[tokens] - probabilities)
            logit_gradient += _ENTROPY_BONUS * probabilities * (surprisal - entropy)
            states.append(hidden)
            logit_gradients.append(logit_gradient * (tokens >= 0)[:, None])
        input_gradient, recurrent_gradient, output_gradient = (
            np.zeros_like(weights) for weights in self.weights
        )
        hidden_gradient = np.zeros_like(states[0])
        for step in reversed(range(len(logit_gradients))):
            output_gradient += states[step + 1].T @ logit_gradients[step]
            activation_gradient = (logit_gradients[step] @ self.weights[2].T + hidden_gradient) * (
                1 - states[step + 1] ** 2
            )
            np.add.at(input_gradient, batch.observations[step], activation_gradient[:, None])
            recurrent_gradient += states[step].T @ activation_gradient
            hidden_gradient = activation_gradient @ self.weights[1].T
        return [input_gradient, recurrent_gradient, output_gradient]

    def apply_adam_step(self, gradient: list[Array]) -> None:
        """Update the weights by one Adam step of gradient ascent."""
        self._update_count += 1
        for weights, (mean, square), weight_gradient in zip(
            self.weights, self._moments, gradient, strict=True
        ):
            mean += 0.1 * (weight_gradient - mean)
            square += 0.001 * (weight_gradient**2 - square)
            denominator = np.sqrt(square / (1 - 0.999**self._update_count)) + 1e-8
            weights += _LEARNING_RATE * mean / (1 - 0.9**self._update_count) / denominator


def search(task: SearchTask) -> Iterator[list[Expression]]:
    rng, archive = np.random.default_rng(task.seed), Archive(task.complexity)
    policy, reward_cache = Policy(len(task.sample.columns), rng), dict[Expression, float]()

    def compute_reward(tree: Expression) -> float:
        task.budget.spent += 1
        if tree not in reward_cache:
            fitted, error = fit_scale_and_offset(tree, task)
            archive.add_tree(fitted, error)
            reward_cache[tree] = 1 / (1 + np.sqrt(error / task.sample.variance))
        return reward_cache[tree]

    while True:
        batch = policy.sample_batch(_BATCH_SIZE, rng)
        rewards = np.array(
            [compute_reward(_decode_tree(iter(tokens))) for tokens in batch.tokens.T.tolist()]
        )
        yield archive.get_front()
        if task.budget.is_over:
            return
        baseline = np.quantile(rewards, 1 - _ELITE_FRACTION)
        is_elite = rewards >= baseline
        elite = TokenBatch(
            batch.tokens[:, is_elite], batch.observations[:, is_elite], batch.allowed[:, is_elite]
        )
        policy.apply_adam_step(policy.compute_gradient(elite, rewards[is_elite] - baseline))


def _decode_tree(tokens: Iterator[int]) -> Expression:
    token = next(tokens)
    if token >= _CONST:
        return make_constant(1.5) if token == _CONST else make_column(token - _CONST - 1)
    op, arity = list(_FUNCTIONS.items())[token]
    return Expression(op, tuple(_decode_tree(tokens) for _ in range(arity)))
