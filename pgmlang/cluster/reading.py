"""Gives each worker its share of a data set to read."""

from __future__ import annotations

import logging
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager
from logging.handlers import BufferingHandler
from threading import get_ident
from typing import TypeVar

from pgmlang.cluster import shares
from pgmlang.cluster.connection import Client, some_workers
from pgmlang.cluster.crew import Crew
from pgmlang.cluster.merging import Outline
from pgmlang.cluster.shares import Files, Share
from pgmlang.compiler.compiled import Compiled, Weights
from pgmlang.errors import Error
from pgmlang.ir.examples import Examples
from pgmlang.limits import Budget

Data = Files | Examples
Note = tuple[int, str]  # a level, and a message
_MOST_NOTES = 1000

log = logging.getLogger("pgmlang")


class Reader:
    """On a worker."""

    examples: Examples

    def __init__(self, compiled: Compiled, share: Share, budget: Budget) -> None:
        self.compiled, self.share, self.budget = compiled, share, budget

    def read(self, labelled: bool) -> tuple[Outline, list[Note]]:
        with _noting() as notes:
            self.examples, counts = self.share.read(self.compiled, labelled)
        return Outline.of(self.share.key, self.examples, counts, self.compiled.fields), notes


R = TypeVar("R", bound=Reader)


@contextmanager
def _noting() -> Iterator[list[Note]]:
    """A reader's guesses are for the user, who does not see a worker's log."""
    handler, notes = BufferingHandler(_MOST_NOTES), list[Note]()
    log.setLevel(log.level or logging.INFO)
    log.addHandler(handler)
    try:
        yield notes
        notes += [(own.levelno, own.getMessage()) for own in handler.buffer if own.thread == get_ident()]
    finally:
        log.removeHandler(handler)


def check_backend(backend: str) -> None:
    if backend == "cuda":
        raise Error("a cluster's workers use the CPU, so the back end cannot be 'cuda'", hint="use 'cpu' or 'auto'")


def bare(compiled: Compiled) -> Compiled:
    """Reading and grounding need the schema, but not the weights."""
    return compiled.with_weights(Weights(compiled.weights.schema, {})) if compiled.weights else compiled


def cut(client: Client, compiled: Compiled, data: Data) -> list[Share]:
    """A share for each worker that the cluster has now."""
    workers = some_workers(client)
    if isinstance(data, Examples):
        return shares.of_examples(compiled, data, len(workers))
    with closing(Crew(client, [files := data.absolute()], workers)) as scout:
        return shares.of_files(files, scout.ask(Files.sizes)[0], len(workers))


@contextmanager
def readers(
    client: Client, member: Callable[[Share], R], parts: list[Share], labelled: bool
) -> Iterator[tuple[Crew[R], list[Outline]]]:
    """Those that have any examples, once they have read them."""
    with closing(Crew(client, list(map(member, parts)), some_workers(client) * len(parts))) as crew:
        outlines, notes = zip(*crew.establish(Reader.read, labelled), strict=True)
        for level, message in dict.fromkeys(note for own in notes for note in own):
            log.log(level, "%s", message)
        crew.keep([own.count for own in outlines])
        yield crew, [own for own in outlines if own.count]
