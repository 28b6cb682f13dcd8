"""Belief propagation in JAX, as PGMax does it: float32 log-messages, a scatter for the beliefs, and plain tables.

PGMax itself builds a Python object for each factor, which at eight million takes longer than the whole benchmark may.
"""

import os

os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")  # or JAX takes most of the GPU's memory

import jax
import jax.numpy as jnp
from jax.scipy.special import logsumexp


def _beliefs(unary, ends, messages):
    return unary.at[ends.ravel()].add(messages.reshape(-1, unary.shape[1]))


@jax.jit
def _marginals(unary, ends, table, sweeps):
    def sweep(_, messages):
        first, second = _beliefs(unary, ends, messages)[ends] - messages
        fresh = jnp.stack([logsumexp(table + second[:, None, :], 2), logsumexp(table + first[:, :, None], 1)])
        return 0.5 * messages + 0.5 * (fresh - fresh.max(2, keepdims=True))

    messages = jax.lax.fori_loop(0, sweeps, sweep, jnp.zeros((*ends.shape, unary.shape[1]), jnp.float32))
    return jax.nn.softmax(_beliefs(unary, ends, messages))


def runner(case):
    """A function from the number of sweeps to the marginals, which stay on the device; and that device."""
    unary, table = (jnp.asarray(own, jnp.float32) for own in (case.unary, case.tables))
    ends = jnp.asarray(case.edges.T, jnp.int32)
    return lambda sweeps: _marginals(unary, ends, table, sweeps).block_until_ready(), jax.default_backend()
