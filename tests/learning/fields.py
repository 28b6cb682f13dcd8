"""Small conditional random fields, with each objective written out from its formula. No code is the package's."""

from dataclasses import dataclass

import numpy as np
from scipy.optimize import minimize
from scipy.special import logsumexp, softmax

import pgmlang


@dataclass
class Field:
    """Factor c scores `x[c] * t_c[scope]`, where the input x differs among the examples."""

    sizes: list
    joining: list

    @property
    def scopes(self):
        return [(v,) for v in range(len(self.sizes))] + self.joining

    def model(self, scaled=True, extra=""):
        lines = [f"input x[{len(self.scopes)}] : real"]
        lines += [f"var v{v} : 0..{size - 1}" for v, size in enumerate(self.sizes)]
        for c, scope in enumerate(self.scopes):
            lines += [
                f"param t{c}{[self.sizes[v] for v in scope]}",
                f"factor f{c} = {f'x[{c}] * ' * scaled}t{c}[{', '.join(f'v{v}' for v in scope)}]",
            ]
        return pgmlang.compile("\n".join([*lines, extra]))

    def weights(self, spread=0.7, seed=1):
        rng = np.random.default_rng(seed)
        return {f"t{c}": rng.normal(0, spread, [self.sizes[v] for v in scope]) for c, scope in enumerate(self.scopes)}

    def data(self, count, hidden=0.0):
        rng, weights, examples = np.random.default_rng(0), self.weights(), []
        for x in rng.uniform(0.5, 1.5, (count, len(self.scopes))):
            chances = softmax(self.scores(weights, x))
            states = np.unravel_index(rng.choice(chances.size, p=chances.ravel()), chances.shape)
            examples.append({"x": x} | {f"v{v}": None if rng.random() < hidden else s for v, s in enumerate(states)})
        return examples

    def spread(self, table, scope):
        """With an axis for every variable."""
        shape = [size if v in scope else 1 for v, size in enumerate(self.sizes)]
        return np.transpose(table, np.argsort(scope)).reshape(shape)

    def tables(self, weights, x):
        """By set of variables, since factors with the same variables are one."""
        merged = {}
        for c, scope in enumerate(self.scopes):
            merged[frozenset(scope)] = merged.get(frozenset(scope), 0) + x[c] * self.spread(weights[f"t{c}"], scope)
        return merged

    def scores(self, weights, x):
        return sum(self.tables(weights, x).values())

    def others(self, scope):
        return tuple(v for v in range(len(self.sizes)) if v not in scope)

    def labels(self, example):
        values = (example[f"v{v}"] for v in range(len(self.sizes)))
        return tuple(slice(None) if value is None else slice(value, value + 1) for value in values)

    def loss(self, normaliser, weights, data):
        """The loss and its gradient. `normaliser` gives log Z, or what stands for it, and each table's belief."""
        loss, gradient = 0.0, {name: np.zeros(own.shape) for name, own in weights.items()}
        for example in data:
            tables, labels = self.tables(weights, example["x"]), self.labels(example)
            log_z, beliefs = normaliser(self, tables)
            labelled, scores = np.zeros(self.sizes), sum(tables.values())[labels]
            labelled[labels] = softmax(scores)
            loss += log_z - logsumexp(scores)
            for c, scope in enumerate(self.scopes):
                surplus = beliefs[frozenset(scope)] - labelled.sum(self.others(scope), keepdims=True)
                gradient[f"t{c}"] += example["x"][c] * np.einsum(surplus, range(surplus.ndim), scope)
        return loss, gradient

    def optimum(self, normaliser, data, l2):
        first = self.weights(0.0)

        def unpacked(point):
            parts = np.split(point, np.cumsum([own.size for own in first.values()])[:-1])
            return {name: part.reshape(own.shape) for (name, own), part in zip(first.items(), parts, strict=True)}

        def objective(point):
            loss, gradient = self.loss(normaliser, unpacked(point), data)
            return loss + l2 / 2 * point @ point, flat(gradient) + l2 * point

        found = minimize(objective, flat(first), jac=True, method="L-BFGS-B", tol=1e-12)
        return found.fun, found.x


def flat(arrays):
    return np.concatenate(list(arrays.values()), axis=None)


def enumeration(field, tables):
    scores = sum(tables.values())
    return logsumexp(scores), {scope: softmax(scores).sum(field.others(scope), keepdims=True) for scope in tables}


def pieces(field, tables):
    return sum(map(logsumexp, tables.values())), {scope: softmax(table) for scope, table in tables.items()}


def _passing(field, tables, sign):
    """Messages, for an entropy that counts each factor once and each variable 1 − degree (sign 1) or once (sign 0)."""
    sent = {(scope, v): 0.0 for scope in tables if len(scope) > 1 for v in scope}

    def node(v):
        return tables[frozenset([v])] + sum(message for (_, to), message in sent.items() if to == v)

    def factor(scope):
        return tables[scope] + sum(sign * node(v) - sent[scope, v] for v in scope)

    for _ in range(500):
        change = 0.0
        for scope, v in sent:
            gap = np.log(softmax(factor(scope)).sum(field.others([v]), keepdims=True) / softmax(node(v)))
            sent[scope, v], change = sent[scope, v] + gap / (2 - sign), max(change, np.abs(gap).max())
        if change < 1e-8:
            break
    beliefs = {scope: softmax(factor(scope) if len(scope) > 1 else node(*scope)) for scope in tables}
    counts = {scope: 1 - sign * sum(scope == {v} for _, v in sent) for scope in tables}
    return sum((own * (tables[scope] - counts[scope] * np.log(own))).sum() for scope, own in beliefs.items()), beliefs


def bethe(field, tables):
    """Loopy belief propagation."""
    return _passing(field, tables, 1)


def simple(field, tables):
    """The most of expected score plus the entropies of all the pieces, among beliefs that agree."""
    return _passing(field, tables, 0)


TREE = Field([2, 3, 2, 4], [(1, 0), (1, 2), (3, 1), (0, 1)])
SECOND_ORDER = Field([2, 3, 2, 2], [(0, 1, 2), (1, 2, 3)])
PAIRS = Field([3, 2, 3, 2], [(0, 1), (2, 1), (2, 3), (3, 0), (0, 2), (2, 0), (0, 1)])
TRIPLE = Field([2, 3, 2, 3], [(2, 0, 1), (2, 3), (3, 0)])
LOOPY = {"pairs": PAIRS, "triple": TRIPLE}
