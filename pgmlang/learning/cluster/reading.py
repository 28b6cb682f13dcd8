"""Gives each worker its share of a data set to read."""

from __future__ import annotations

import logging
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager
from logging.handlers import BufferingHandler
from threading import get_ident
from typing import TypeVar

from pgmlang.base.errors import Error
from pgmlang.base.limits import Budget
from pgmlang.graph.examples import Examples
from pgmlang.language.compiled import Compiled, Weights
from pgmlang.learning.cluster import partition
from pgmlang.learning.cluster.connection import Client, some_workers
from pgmlang.learning.cluster.merging import Outline
from pgmlang.learning.cluster.partition import Files, Share
from pgmlang.learning.cluster.pool import WorkerPool

Data = Files | Examples
Note = tuple[int, str]  # a level, and a message
_MOST_NOTES = 1000

log = logging.getLogger("pgmlang")


class Reader:
    """Reads one share of the data on a worker, and keeps its examples."""

    examples: Examples

    def __init__(self, compiled: Compiled, share: Share, budget: Budget) -> None:
        self.compiled, self.share, self.budget = compiled, share, budget

    def read(self, labelled: bool) -> tuple[Outline, list[Note]]:
        with _captured_log() as notes:
            self.examples, counts = self.share.read(self.compiled, labelled)
        return Outline.of(self.share.key, self.examples, counts, self.compiled.fields), notes


R = TypeVar("R", bound=Reader)


@contextmanager
def _captured_log() -> Iterator[list[Note]]:
    """Collect this thread's log messages, for the driver to show: the user does not see a worker's log."""
    handler, notes = BufferingHandler(_MOST_NOTES), list[Note]()
    log.setLevel(log.level or logging.INFO)
    log.addHandler(handler)
    try:
        yield notes
        notes += [(entry.levelno, entry.getMessage()) for entry in handler.buffer if entry.thread == get_ident()]
    finally:
        log.removeHandler(handler)


def check_backend(backend: str) -> None:
    if backend == "cuda":
        raise Error("a cluster's workers use the CPU, so the back end cannot be 'cuda'", hint="use 'cpu' or 'auto'")


def without_weights(compiled: Compiled) -> Compiled:
    """Return the model without its weights. Reading and grounding need only its schema."""
    return compiled.with_weights(Weights(compiled.weights.schema, {})) if compiled.weights else compiled


def cut(client: Client, compiled: Compiled, data: Data) -> list[Share]:
    """Divide the data into a share for each worker that the cluster has now."""
    workers = some_workers(client)
    if isinstance(data, Examples):
        return partition.of_examples(compiled, data, len(workers))
    with closing(WorkerPool(client, [files := data.absolute()], workers)) as pool:
        return partition.of_files(files, pool.call(Files.sizes)[0], len(workers))


@contextmanager
def readers(
    client: Client, member: Callable[[Share], R], parts: list[Share], labelled: bool
) -> Iterator[tuple[WorkerPool[R], list[Outline]]]:
    """Have each share read on a worker. Yield the pool and the outlines of the shares that have examples."""
    with closing(WorkerPool(client, list(map(member, parts)), some_workers(client) * len(parts))) as pool:
        outlines, notes = zip(*pool.setup(Reader.read, labelled), strict=True)
        for level, message in dict.fromkeys(note for messages in notes for note in messages):
            log.log(level, "%s", message)
        pool.keep([outline.count for outline in outlines])
        yield pool, [outline for outline in outlines if outline.count]
