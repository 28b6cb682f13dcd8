"""Independent answers: plain loops over every assignment, and a textbook belief propagation. They share no code with
the package."""

import itertools
import math
from dataclasses import dataclass

import numpy as np
from scipy.special import logsumexp

import pgmlang


@dataclass
class Graph:
    sizes: list
    factors: list  # (scope, log-table)

    def score(self, states):
        return sum(float(table[tuple(states[v] for v in scope)]) for scope, table in self.factors)

    def scores(self, given=None, soft=None):
        """The score of every assignment, with an axis for each variable."""
        scores = np.full(self.sizes, -np.inf)
        for states in itertools.product(*map(range, self.sizes)):
            if all(states[v] == state for v, state in (given or {}).items()):
                extra = sum(math.log(w[states[v]]) if w[states[v]] else -math.inf for v, w in (soft or {}).items())
                scores[states] = self.score(states) + extra
        return scores

    def model(self):
        """The same graph in the language, with its tables as constants."""
        lines = [f"var v{v} : 0..{size - 1}" for v, size in enumerate(self.sizes)]
        for at, (scope, _) in enumerate(self.factors):
            lines += [f"const t{at} = 0", f"factor f{at} = t{at}[{', '.join(f'v{v}' for v in scope)}]"]
        return pgmlang.compile("\n".join(lines), {f"t{at}": table for at, (_, table) in enumerate(self.factors)})


def marginal(scores, variables):
    weights = np.exp(scores - logsumexp(scores))
    return np.einsum(weights, range(scores.ndim), list(variables))


def loopy_bp(unary, edges, tables, sweeps, maximise=False):
    """Undamped parallel BP in float64 logs on a pairwise graph. Returns normalised log-beliefs and the Bethe log Z."""
    reduce = np.max if maximise else logsumexp
    a, b = edges.T
    to_a, to_b = np.zeros((2, len(edges), unary.shape[1]))

    def beliefs():
        total = unary.copy()
        np.add.at(total, a, to_a)
        np.add.at(total, b, to_b)
        return total

    for _ in range(sweeps):
        total = beliefs()
        from_a, from_b = total[a] - to_a, total[b] - to_b
        to_a, to_b = reduce(tables + from_b[:, None, :], axis=2), reduce(tables + from_a[:, :, None], axis=1)
        to_a, to_b = to_a - to_a.max(axis=1, keepdims=True), to_b - to_b.max(axis=1, keepdims=True)
    total = beliefs()
    nodes = total - reduce(total, axis=1, keepdims=True)
    pairs = tables + (total[a] - to_a)[:, :, None] + (total[b] - to_b)[:, None, :]
    pairs -= logsumexp(pairs, axis=(1, 2), keepdims=True)

    def expected(logs, values):
        return np.exp(logs) * np.where(logs > -np.inf, values, 0)

    degree = np.bincount(edges.ravel(), minlength=len(unary))[:, None]
    energy = expected(nodes, unary).sum() + expected(pairs, tables).sum()
    return nodes, energy - expected(pairs, pairs).sum() + ((degree - 1) * expected(nodes, nodes)).sum()
