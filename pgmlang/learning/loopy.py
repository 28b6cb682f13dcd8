"""The double loop: belief propagation inside every evaluation of the likelihood.

Each evaluation starts from the messages of the last step that was taken, so a trial that went too far leaves no trace.
Where they do not converge, the gradient is not that of the value,
and the optimiser may find no step. They are then reset, and after that restarted at random.
"""

from __future__ import annotations

import numpy as np

from pgmlang.backends.cpu import team
from pgmlang.backends.cpu.bp_general import GeneralMessages, sum_messages
from pgmlang.backends.cpu.local import Local
from pgmlang.backends.cpu.spanning import forest_shares
from pgmlang.backends.cpu.tables import normalise
from pgmlang.ir.arrays import Array, ranges
from pgmlang.learning.graph import Graph, Piece, Scores
from pgmlang.learning.normaliser import Normaliser
from pgmlang.learning.options import Likelihood

_PROGRESS = 10  # steps since a failure, after which the next one counts as the first


class Loopy(Normaliser):
    def __init__(self, graph: Graph, options: Likelihood, seed: int) -> None:
        flat = graph.skeleton
        self.inference = "trw" if options.inference == "trw" else "bp"
        self._graph, self._options, self._random = graph, options, np.random.default_rng(seed)
        self._shares = forest_shares(flat) if self.inference == "trw" else np.ones(len(flat.table_at))
        self._local = Local(flat, self._shares)
        self._state_of = ranges(flat.state_at[flat.scope], flat.sizes[flat.scope])  # each entry of a message
        self._share_of = np.repeat(self._shares, np.diff(self._local.edge_at[flat.scope_at]))
        self._messages, self._kept = np.zeros((2, len(self._state_of)))
        self._pieces = [piece for piece in graph.pieces if len(piece.skeleton.table_at)]
        self._runs = self._converged = self._restarts = self._failures = self._steps = 0

    def _propagate(self, piece: Piece, scores: Scores) -> bool:
        options, edge_at = (
            self._options,
            self._local.edge_at[self._graph.skeleton.scope_at[[piece.factors.start, piece.factors.stop]]],
        )
        own = self._messages[edge_at[0] : edge_at[1]]
        messages = GeneralMessages(
            piece.flat(scores), piece.links, False, options.schedule, self._shares[piece.factors], own
        )
        return bool(messages.sweep(0, options.sweeps, options.damping, options.residual)[-1] < options.residual)

    def __call__(self, scores: Scores, multipliers: Array) -> tuple[Scores, Array]:
        graph, pieces = self._graph, self._pieces
        self._messages[:] = self._kept
        converged = team.share(lambda at: self._propagate(pieces[at], scores), len(pieces), 100.0 * len(self._messages))
        self._runs, self._converged, self.converged = (
            self._runs + len(pieces),
            self._converged + sum(converged),
            all(converged),
        )
        flat = graph.skeleton._replace(unary=scores.unary)
        beliefs = sum_messages(flat, self._messages, self._local.edge_at)
        marginals = beliefs.copy()
        log_z = normalise(flat, marginals)
        if not np.isfinite(log_z):
            return Scores(marginals, np.zeros(len(scores.tables)), -np.inf), multipliers
        firsts = flat.state_at[:-1]  # log-marginals, without the underflow that taking the logs would keep
        beliefs -= np.repeat(
            np.maximum.reduceat(beliefs, firsts) - np.log(np.maximum.reduceat(marginals, firsts)), flat.sizes
        )
        cavities = beliefs[self._state_of] * self._share_of
        np.subtract(cavities, self._messages, out=cavities, where=cavities > -np.inf)
        plain = graph.plain(scores.tables)
        value, _, tables = self._local.expectations(
            scores.tables, plain, plain.peaks[graph.table], graph.shared, cavities
        )
        return Scores(marginals, tables, log_z + value + scores.constant), multipliers

    def accept(self) -> None:
        self._kept[:] = self._messages
        self._steps += 1

    def recover(self) -> bool:
        self._failures, self._steps = 1 if self._steps >= _PROGRESS else self._failures + 1, 0
        if self._failures > 1 + self._options.restarts:
            return False
        self._kept[:] = self._random.normal(size=len(self._kept)) if self._failures > 1 else 0.0
        self._restarts += 1
        return True

    def report(self) -> dict[str, object]:
        return {"bp_converged": self._converged / self._runs if self._runs else 1.0, "restarts": self._restarts}
