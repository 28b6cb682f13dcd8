"""`bp` finds the best assignment of a tree with special factors, however many are equally good."""

import itertools

import numpy as np
import pytest

import pgmlang


def noisy_or(random):
    p = random.choice([0.3, 0.5, 0.5, 0.9, 1.0], 5)
    off = "0.9 * " + " * ".join(f"(1 - {own} * {{{at}}})" for at, own in enumerate(p, 1))
    return 6, f"log(where({{0}}, 1 - {off}, {off}))", lambda x: np.log(abs(x[0] - 0.9 * (1 - p * x[1:].T).prod(1)))


def count(random):
    odd, total = random.choice([3, 5, 7]), " + ".join(f"{{{at}}}" for at in range(6))
    return 6, f"-abs(2 * ({total}) - {odd})", lambda x: -abs(2 * x.sum(0) - odd)


def pair(random):
    sign = random.choice([-1, 1])
    return 2, f"{sign} * ({{0}} == {{1}})", lambda x: sign * (x[0] == x[1])


def triple(_):
    return 3, "{0} * {1} == {2}", lambda x: x[0] * x[1] == x[2]


@pytest.mark.parametrize(
    "kinds", [(noisy_or,), (noisy_or, noisy_or), (count, pair, count), (count, triple, noisy_or, pair)]
)
def test_counts_and_noisy_ors_on_a_tree(kinds):
    for seed in range(25):
        random = np.random.default_rng(seed)
        factors = [kind(random) for kind in kinds]
        size = 1 + sum(arity - 1 for arity, _, _ in factors)
        names, own = random.permutation(size), random.integers(-1, 2, size) * random.choice([0, 0.1, 1])
        states, lines, used = np.indices([2] * size).reshape(size, -1), [], 1
        scores = own @ states
        for arity, formula, score in factors:
            scope = names[random.permutation([random.integers(used), *range(used, used + arity - 1)])]
            lines.append(f"factor f{used} = " + formula.format(*(f"x[{at}]" for at in scope)))
            with np.errstate(divide="ignore"):
                scores, used = scores + score(states[scope]), used + arity - 1
        head = f"const u = 0\nvar x[{size}] : 0..1\nfactor own = u[i] * x[i] for i in {size}"
        model = pgmlang.compile("\n".join([head, *lines]), {"u": own})
        assert len(model.ground().special) == sum(kind in (noisy_or, count) for kind in kinds)
        assert model.map(method="bp").score == pytest.approx(scores.max(), abs=1e-6), seed


@pytest.mark.parametrize(("values", "leaves"), [(6, False), (7, False), (6, True)])
def test_one_all_different_on_a_tree(values, leaves):
    source = f"const u = 0\nconst t = 0\nvar x[6] : 0..{values - 1}\nfactor f = u[i, x[i]] for i in 6\n"
    source += "require all_different(x)" + "\nvar z[6] : 0..2\nfactor g = t[i, x[i], z[i]] for i in 6" * leaves
    orders = np.array(list(itertools.permutations(range(values), 6)))
    for seed in range(10):
        random = np.random.default_rng(seed)
        u, t = random.integers(3, size=(6, values)), random.integers(3, size=(6, values, 3))
        best = (u + leaves * t.max(axis=2))[range(6), orders].sum(axis=1).max()
        assert pgmlang.compile(source, {"u": u, "t": t}).map(method="bp").score == best, seed
