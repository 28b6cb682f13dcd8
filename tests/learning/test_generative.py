"""Learning `prob` tables, against counts, EM and the forward algorithm."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.special import logsumexp, softmax
from scipy.stats import norm

import pgmlang
from tests.language.batches import check_gradients, random_weights

NETWORK = """
    var a : {no, yes}
    var b : {low, mid, high}
    var c : {off, on}
    param pa[2], pb[2, 3], pc[3, 2, 2]
    prob a = softmax(pa)
    prob b | a = softmax(pb)
    prob c | b, a = softmax(pc)
"""
VALUES = [["no", "yes"], ["low", "mid", "high"], ["off", "on"]]
STATES = """
    var z[T] : 0..1
    param start[2], move[2, 2]
    prob z[0] = softmax(start)
    prob z[t] | z[s] = softmax(move) for s, t in chain(T)
"""
DISCRETE = "    input x[T] : 0..2" + STATES + "    param emit[2, 3]\n    prob x[t] | z[t] = softmax(emit) for t in T"
GAUSSIAN = (
    f"    input x[T] : real{STATES}    param centre[2], log_sd[2]\n"
    "    prob x[t] | z[t] = normal(centre[z[t]], exp(log_sd[z[t]])) for t in T"
)
MOVE, EMIT = np.array([[0.9, 0.1], [0.2, 0.8]]), np.array([[0.8, 0.15, 0.05], [0.1, 0.2, 0.7]])


def table(tmp_path, gaps):
    rng = np.random.default_rng(0)
    rows = np.transpose(np.unravel_index(rng.choice(12, 300, p=rng.dirichlet(np.full(12, 5))), (2, 3, 2)))
    rows[rng.random(rows.shape) < gaps] = -1
    lines = [",".join([*own, "?"][state] for own, state in zip(VALUES, row, strict=True)) for row in rows]
    (tmp_path / "rows.csv").write_text("\n".join(["a,b,c", *lines]))
    return rows, tmp_path / "rows.csv"


def joint(fitted):
    return np.einsum("a,ab,bac->abc", *(softmax(own, axis=-1) for own in fitted.params.values()))


@pytest.mark.parametrize("method", ["moments", "likelihood", "camel", "pseudolikelihood"])
def test_complete_data_gives_the_counts(tmp_path, method):
    (rows, path), counts = table(tmp_path, 0.0), np.zeros((2, 3, 2))
    np.add.at(counts, tuple(rows.T), 1)
    fitted = pgmlang.compile(NETWORK).fit(path, method=method)
    if method == "camel":  # its pieces form a loop, and only the beliefs of BP have the counts
        assert_allclose(fitted.infer(method="bp")["b"], counts.sum((0, 2)) / 300, atol=1e-2)
    else:
        assert_allclose(joint(fitted), counts / 300, atol=1e-12 if method == "moments" else 1e-4)


def test_smoothing_adds_to_each_count(tmp_path):
    rows, path = table(tmp_path, 0.0)
    fitted = pgmlang.compile(NETWORK).fit(path, method="moments", smoothing=2)
    assert_allclose(softmax(fitted.params["pa"]), (np.bincount(rows[:, 0]) + 2) / 304)


def test_a_table_with_gaps_gives_what_em_does(tmp_path):
    rows, path = table(tmp_path, 0.3)
    agree = np.array([((row == np.indices((2, 3, 2)).T) | (row < 0)).all(axis=-1).T for row in rows])
    chances = np.full((2, 3, 2), 1 / 12)
    for _ in range(300):
        chances = (agree * chances / (agree * chances).sum((1, 2, 3), keepdims=True)).mean(axis=0)
    fitted = pgmlang.compile(NETWORK).fit(path)
    assert_allclose(joint(fitted), chances, atol=2e-4)
    assert fitted.history[0]["objective"] == pytest.approx(-np.log((agree * chances).sum((1, 2, 3))).sum())
    assert_allclose(np.mean(fitted.sample(n=4000, seed=0)["c"] == "on"), chances[..., 1].sum(), atol=0.03)


def series(gaussian, count, length):
    rng, states = np.random.default_rng(0), np.zeros((length, count), int)
    for t in range(1, length):
        states[t] = rng.random(count) < MOVE[states[t - 1], 1]
    if gaussian:
        return {"x": rng.normal(np.array([-1.0, 2.0])[states.T], np.array([0.5, 1.0])[states.T])}
    return {"x": (rng.random((count, length, 1)) > EMIT.cumsum(axis=1)[states.T]).sum(axis=-1)}


def forward(params, x):
    if "emit" in params:
        emissions = np.log(softmax(params["emit"], axis=1)).T[x]
    else:
        emissions = norm.logpdf(x[:, None], params["centre"], np.exp(params["log_sd"]))
    alpha = np.log(softmax(params["start"])) + emissions[0]
    for own in emissions[1:]:
        alpha = logsumexp(alpha[:, None] + np.log(softmax(params["move"], axis=1)), axis=0) + own
    return logsumexp(alpha)


@pytest.mark.parametrize("source", [DISCRETE, GAUSSIAN], ids=["discrete", "gaussian"])
def test_the_loss_of_an_hmm_is_the_forward_algorithms(source):
    rng = np.random.default_rng(0)
    model = random_weights(pgmlang.compile(source), rng)
    data = [{"x": x[:length]} for x, length in zip(series(source is GAUSSIAN, 3, 9)["x"], (9, 1, 4), strict=True)]
    assert model.loss(data)[0] == pytest.approx(-sum(forward(model.params, own["x"]) for own in data))
    check_gradients(model, data, ["x"] * (source is GAUSSIAN), rng)


@pytest.mark.parametrize("seed", range(3))
def test_a_discrete_hmm_is_learned_without_labels(seed):
    fitted = pgmlang.compile(DISCRETE).fit(series(False, 40, 100), seed=seed)
    emit, move = (softmax(fitted.params[name], axis=1) for name in ("emit", "move"))
    order = np.argsort(-emit[:, 0])
    assert_allclose(emit[order], EMIT, atol=0.05)
    assert_allclose(move[order][:, order], MOVE, atol=0.05)


@pytest.mark.parametrize("seed", range(3))
def test_a_gaussian_hmm_is_learned_without_labels_and_sampled(seed):
    data = series(True, 20, 100)
    fitted = pgmlang.compile(GAUSSIAN, {"T": 100}).fit(data, seed=seed)
    order = np.argsort(fitted.params["centre"])
    assert_allclose(fitted.params["centre"][order], [-1, 2], atol=0.1)
    assert_allclose(np.exp(fitted.params["log_sd"][order]), [0.5, 1], atol=0.1)
    assert_allclose(softmax(fitted.params["move"], axis=1)[order][:, order], MOVE, atol=0.05)
    draws = fitted.sample(n=200, seed=0)["x"]
    assert_allclose([draws.mean(), draws.std()], [data["x"].mean(), data["x"].std()], atol=0.1)


def test_dev_data_is_judged_by_its_loss():
    data, dev = series(False, 3, 10), series(False, 5, 20)
    fitted = pgmlang.compile(DISCRETE).fit(data, dev)
    checks = fitted.history[0]["dev"]
    assert checks["measure"] == "loss"
    assert fitted.loss(dev)[0] == pytest.approx(min(value for _, value in checks["curve"]))


def test_a_dev_example_of_probability_zero_is_named():
    model = pgmlang.compile("var a, b : bool\nparam w[2]\nprob a = softmax(w)\nprob b | a = [[1, 0], [0.5, 0.5]]")
    possible = {"a": True, "b": True}
    with pytest.raises(pgmlang.Infeasible, match=r"dev example 1.*line 4"):
        model.fit([possible], [possible, {"a": False, "b": True}])
