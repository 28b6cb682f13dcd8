"""The log-densities of the named distributions, as expressions of their operands."""

from __future__ import annotations

import math

import numpy as np

from pgmlang.autodiff import build
from pgmlang.base.errors import Error, Span
from pgmlang.graph import expr as ex
from pgmlang.graph.arrays import Array, correlations, distinct_rows

_STEEPNESS = 10.0  # of the penalty on a spread below its floor


def normal(value: ex.Expr, mean: ex.Expr, sd: ex.Expr, floors: Array | None, builder: build.Builder) -> ex.Expr:
    """With `floors`, the log-density is less κ·max(0, u)², where u = log(floor / sd) + 1 / 2κ.

    It gains at most 1 for each unit that log sd falls, and at the floor the penalty's slope is 1.
    See `language.variance_floors`.
    """
    score = builder.apply("normal_log_density", value, mean, sd)
    if floors is None:
        return score
    start = build.per_row(np.log(floors) + 1 / (2 * _STEEPNESS))
    below = builder.apply("relu", _minus(start, builder.apply("log", sd), builder))
    return builder.apply("+", score, builder.apply("*", below, below, build.const(-_STEEPNESS)))


def log_factorials(counts: Array) -> Array:
    distinct, places = np.unique(counts, return_inverse=True)
    return np.fromiter(map(math.lgamma, distinct + 1.0), float, len(distinct))[places]


def poisson(counts: Array, rate: ex.Expr, builder: build.Builder) -> ex.Expr:
    """A rate of 0 allows only the count 0, and a negative rate gives NaN."""
    log_rate = builder.apply("log", rate)
    gain = builder.apply("*", build.per_row(counts.astype(float)), log_rate)
    gain = builder.apply("where", build.per_row(counts > 0), gain, build.const(0.0))
    return _minus(
        builder.apply("+", gain, build.per_row(-log_factorials(counts))), builder.apply("exp", log_rate), builder
    )


def mvnormal(
    seen: ex.Expr, present: Array, mean: ex.Expr, cov: ex.Expr, floors: Array | None, builder: build.Builder
) -> ex.Expr:
    """Return the log-density of those entries of the vectors `seen` that are `present`, [rows or 1, D].

    It is the sum over the entries of each one's density given those before it. Gaussian elimination on the covariance
    finds those, once for each pattern of gaps, and a gap is left out by not eliminating it.
    """
    size = present.shape[1]
    one_of, pattern = distinct_rows(list(present.T), len(present))
    what = f"a covariance of {size:,} columns with {len(one_of):,} patterns of gaps"
    builder.budget.require(80.0 * len(one_of) * size**3, what, builder.span)
    identity, shape = build.const(np.eye(size)[:, None]), (size, len(one_of), size)
    # Both matrices have the axes [row, pattern, column]. `whiten` turns residuals into independent ones.
    halves = [build.insert_axes(half, 1, 1) for half in (cov, builder.transpose(cov, [-1, -2]))]
    left = builder.apply("*", builder.apply("+", *halves), build.const(np.full(shape, 0.5)))
    whiten: ex.Expr = build.const(np.broadcast_to(identity.value[0], shape))
    for at in range(size - 1):
        column = builder.transpose(builder.gather(left, [build.const(at)]), [-1, -2])
        later = build.const(np.outer(np.arange(size) > at, present[one_of, at]) * -1.0)
        pivot = build.insert_axes(builder.gather(column, [build.const(at)]), 0, 1)
        gain = build.insert_axes(builder.apply("/", builder.apply("*", column, later), pivot), 2, 1)
        left, whiten = (
            builder.apply(
                "+", m, builder.apply("*", gain, build.insert_axes(builder.gather(m, [build.const(at)]), 0, 1))
            )
            for m in (left, whiten)
        )
    variances = builder.reduce("sum", builder.apply("*", left, identity), [-1])
    which = [build.per_row(pattern if len(one_of) > 1 else pattern[:1])]
    sd = builder.gather(builder.transpose(builder.apply("sqrt", variances), [-1, -2]), which)
    whiten = builder.gather(builder.transpose(whiten, [-2, -3, -1]), which)
    surprise = build.reshape(builder.matmul(whiten, build.insert_axes(_minus(seen, mean, builder), 1, 1)), (size,))
    scores = normal(seen, _minus(seen, surprise, builder), sd, floors, builder)
    if not present.all():
        scores = builder.apply("where", build.per_row(present), scores, build.const(np.zeros(1)))
    return builder.reduce("sum", scores, [-1])


def check_covariance(cov: ex.Expr, span: Span, learned: bool) -> None:
    """Refuse matrices that are known by now and are no covariances. Any others give NaN when they are scored."""
    shape = cov.shape
    while isinstance(cov, ex.Gather):
        cov = cov.args[0]
    if not (isinstance(cov, ex.Const) and cov.shape[-2:] == shape and cov.value.size):
        return
    matrices = correlations(cov.value.astype(float))
    mirrored = matrices.swapaxes(-1, -2)
    if np.linalg.eigvalsh(matrices / 2 + mirrored / 2).min() <= 0 or not (learned or np.allclose(matrices, mirrored)):
        hint = "train the model first, or give the parameter first values such as eye(D)" if learned else None
        raise Error(f"the covariance '{span.text}' is not symmetric and positive definite", span, hint)


def _minus(a: ex.Expr, b: ex.Expr, builder: build.Builder) -> ex.Expr:
    return builder.apply("+", a, builder.apply("negative", b))
