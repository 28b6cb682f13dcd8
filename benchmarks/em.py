"""Expectation maximisation beside hmmlearn, on Gaussian HMMs, and beside pyAgrum, on the tables of `alarm`.

Each time is that of a whole fit from data in memory, from the library's own start. pgmlang has its default
tolerance, 10⁻⁸ of the objective, and its default restarts.
hmmlearn runs to its default tolerance, 0.01, with the quicker of its two
implementations, and from uniform transitions, since its random ones often end in a poor optimum.
pyAgrum runs to a change of 10⁻⁴ of its log-likelihood. All log-likelihoods are computed by pgmlang.

python benchmarks/em.py [hmm [STEPS ...]] [alarm] [rows]
"""

import logging
import re
import sys
from functools import partial

import numpy as np
from common import fastest, need_data, table, timed

import pgmlang

STATES = 3


def series(steps, seed=0):
    """Return the measurements of a chain that stays in its state nine times in ten."""
    random = np.random.default_rng(seed)
    states = np.cumsum((random.random(steps) < 0.1) * random.integers(1, STATES, steps)) % STATES
    return random.normal(np.array([-2.0, 0.5, 3.0])[states], np.array([0.7, 1.0, 1.3])[states])


def hmm(lengths):
    from hmmlearn.hmm import GaussianHMM

    model = pgmlang.load("hmm", {"K": STATES})
    headings = "steps", "pgmlang, s", "with no restarts", "hmmlearn, s", "times faster", "log-likelihood", "hmmlearn's"
    row = table(f"A Gaussian HMM with {STATES} states", *headings)
    for steps in lengths:
        x, fits = series(steps), {}

        def ours(x=x, fits=fits):
            fits["ours"] = model.fit([{"x": x}])

        def theirs(x=x, fits=fits):
            peer = GaussianHMM(STATES, n_iter=1000, implementation="scaling", init_params="mc", random_state=0)
            peer.startprob_, peer.transmat_ = np.full(STATES, 1 / STATES), np.full((STATES, STATES), 1 / STATES)
            fits["theirs"] = peer.fit(x[:, None])

        if steps == lengths[0]:
            fastest(partial(ours, series(5000)), partial(theirs, series(200)), rounds=1)  # loads the kernels
        once = partial(model.fit, [{"x": x}], restarts=0)
        seconds, single, peer_seconds = fastest(ours, once, theirs, rounds=5 if steps < 10_000 else 2)
        peer = fits["theirs"]
        tables = {"start": peer.startprob_, "move": peer.transmat_}
        weights = {name: np.log(np.maximum(values, 1e-30)) for name, values in tables.items()}
        weights |= {"mean": peer.means_.ravel(), "log_sd": np.log(peer.covars_.ravel()) / 2}
        scores = (f"{-fit.loss([{'x': x}])[0]:,.2f}" for fit in (fits["ours"], model.with_params(weights)))
        row(f"{steps:,}", seconds, single, peer_seconds, peer_seconds / seconds, *scores)


def alarm_rows(rows):
    """Return the network in both libraries, and rows drawn from it: whole, and with a fifth of the values left out."""
    import pandas
    import pyagrum

    path = need_data() / "bif" / "alarm.bif"
    truth, network = pgmlang.load(path), pyagrum.loadBN(str(path))
    draws = truth.sample(n=rows, seed=0)
    whole = pandas.DataFrame({name: draws[name] for name in network.names()}).sort_index(axis=1)
    gaps = whole.mask(np.random.default_rng(0).random(whole.shape) < 0.2)
    return truth, network, whole, gaps


def alarm(rows=200):
    import pyagrum

    _, network, whole, gaps = alarm_rows(rows)
    lines = [f"var {name} : {{{', '.join(map(repr, network[name].labels()))}}}" for name in whole]
    parents = {name: network.cpt(name).names[:0:-1] for name in whole}
    lines += [re.sub(r" \| $", "", f"prob {name} | {', '.join(parents[name])}") for name in whole]
    model = pgmlang.compile("\n".join(lines))  # it starts from uniform tables, not from those of the file
    model.fit(gaps, iterations=2)
    headings = "gaps", "pgmlang, s", "pyAgrum, s", "times faster", "log-likelihood", "pyAgrum's", "largest difference"
    row = table(f"The tables of `alarm` from {rows:,} rows, with one count added to each cell", *headings)
    for share, data in (("none", whole), ("20%", gaps)):

        def theirs(data=data):
            learner = pyagrum.BNLearner(data.fillna("?"), network, ["?"])
            learner.useSmoothingPrior(1)
            if data is gaps:
                learner.useEM(1e-4)
            return learner.learnParameters(network.dag())

        (seconds, fitted), (peer_seconds, peer) = timed(lambda data=data: model.fit(data)), timed(theirs)
        tables = (peer.cpt(name).reorganize([name, *parents[name][::-1]]).toarray() for name in whole)
        other = model.with_params(dict(zip(model.params, map(np.log, tables), strict=True)))
        scores = (f"{fit.evaluate(data)['log_likelihood']:,.1f}" for fit in (fitted, other))
        gap = max(np.abs(np.exp(fitted.params[name]) - np.exp(other.params[name])).max() for name in model.params)
        row(share, seconds, peer_seconds, peer_seconds / seconds, *scores, float(gap))


def classify(rows=100_000, peer_rows=1000, target="HYPOVOLEMIA"):
    import pyagrum

    model, network, whole, gaps = alarm_rows(rows)
    model.predict(gaps[:2000], target=[target], marginals=True)
    title = f"P({target}) in `alarm` given the rest of each row: pgmlang on {rows:,} rows, pyAgrum on {peer_rows:,}"
    row = table(title, "gaps", "pgmlang, µs a row", "pyAgrum, µs a row", "times faster", "largest difference")
    engine = pyagrum.LazyPropagation(network)
    engine.addTarget(target)

    def posterior(case):
        engine.setEvidence(case)
        return engine.posterior(target).tolist()

    for share, data in (("none", whole), ("20%", gaps)):
        records = data[:peer_rows].drop(columns=target).to_dict("records")
        cases = [{name: value for name, value in record.items() if isinstance(value, str)} for record in records]
        predict = partial(model.predict, data, target=[target], marginals=True)
        predictions, expected = predict(), list(map(posterior, cases))
        seconds, peer_seconds = fastest(predict, lambda cases=cases: list(map(posterior, cases)), rounds=3)
        ours, theirs = 1e6 * seconds / rows, 1e6 * peer_seconds / peer_rows
        gap = np.abs(np.array([one[target] for one in predictions[:peer_rows]]) - expected).max()
        row(share, ours, round(theirs), theirs / ours, float(gap))


if __name__ == "__main__":
    logging.disable(logging.WARNING)
    jobs = sys.argv[1:] or ["hmm", "alarm", "rows"]
    if "hmm" in jobs:
        hmm([int(word) for word in jobs if word.isdigit()] or [200, 2000, 20_000, 200_000, 1_000_000])
    if "alarm" in jobs:
        alarm()
    if "rows" in jobs:
        classify()
