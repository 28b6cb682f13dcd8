"""Tables with no formula, and expectation maximisation: against counts, L-BFGS and pyAgrum."""

from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.special import softmax

import pgmlang
from tests.learning.stopping import stopped_at
from tests.learning.test_generative import GAUSSIAN
from tests.learning.test_spreads import SERIES

WEATHER = "var rain, wet : bool\nprob rain\nprob wet | rain"
DAYS = {"rain": [True, True, True, False], "wet": [True, True, False, False]}
CHAIN = """
    input x[T] : {a, b, c}
    var z[T] : 0..1
    prob z[0]
    prob z[t] | z[s] for s, t in chain(T)
    prob x[t] | z[t] for t in T
"""
DIAMOND = "var a, b, c, d : 0..2\nprob a\nprob b | a\nprob c | a\nprob d | c, b"


def tables(model):
    return [softmax(values, axis=-1) for values in model.params.values()]


def diamond(gaps):
    rng = np.random.default_rng(0)
    rows = np.transpose(np.unravel_index(rng.choice(81, 150, p=rng.dirichlet(np.ones(81))), [3] * 4))
    return dict(zip("abcd", np.where(rng.random(rows.shape) < gaps, np.nan, rows).T, strict=True))


@pytest.mark.parametrize(("options", "added"), [({}, 1), ({"smoothing": 0}, 0), ({"smoothing": 0.5}, 0.5)])
def test_complete_data_is_counted(options, added, tmp_path):
    model = pgmlang.compile(WEATHER)
    assert_allclose(model.infer()["wet"], 0.5)
    model.fit(DAYS, **options).save(tmp_path / "weather.pgmz")
    fitted = pgmlang.load(tmp_path / "weather.pgmz")
    counts = np.array([[1, 0], [1, 2]]) + added
    assert_allclose(np.exp(fitted.params["log P(wet | rain)"]), counts / counts.sum(1, keepdims=True), atol=1e-12)
    assert_allclose(fitted.infer()["rain"], (np.array([1, 3]) + added) / (4 + 2 * added))
    assert fitted.history[0]["converged"]


def test_the_turns_of_a_loop_share_one_table():
    fitted = pgmlang.compile(CHAIN).fit([{"x": list("abca"), "z": [0, 0, 1, 1]}, {"x": ["a"], "z": [0]}], smoothing=0)
    assert_allclose(tables(fitted)[1], [[0.5, 0.5], [0, 1]], atol=1e-12)
    assert_allclose(tables(fitted)[2], [[2 / 3, 1 / 3, 0], [0.5, 0, 0.5]], atol=1e-12)


@pytest.mark.parametrize(
    ("text", "data"),
    [
        (DIAMOND, diamond(0.3)),
        (CHAIN, [{"x": list("aababbbcccbcaab"), "z": [0, None, None, 0, None, 1, *[None] * 9]}]),
        (GAUSSIAN, [{"x": SERIES[:200]}, {"x": SERIES[200:]}]),
        (GAUSSIAN.replace("exp(log_sd[z[t]])", "exp(log_sd[0])"), [{"x": SERIES}]),
        (GAUSSIAN.replace("centre[z[t]]", "centre[0]"), [{"x": SERIES, "z": [0, None, 1] * 100}]),
        (GAUSSIAN.replace("exp(log_sd[z[t]])", "[0.5, 1][z[t]]"), [{"x": SERIES}]),
        (
            GAUSSIAN.replace("log_sd[2]", "\n    param sd[2] = 1").replace(", \n", "\n").replace("exp(log_sd", "(sd"),
            [{"x": SERIES}],
        ),
    ],
    ids=["gaps", "tied", "normal", "one spread", "one mean", "fixed spreads", "plain spreads"],
)
def test_the_objective_falls_to_a_minimum_that_lbfgs_cannot_improve(text, data):
    fitted = pgmlang.compile(text).fit(data)
    (stage,) = fitted.history
    assert stage["optimizer"] == "em" and stage["converged"] and np.diff(stage["curve"]).max() < 1e-9
    smoothing = {"smoothing": 1} if "param" not in text else {}
    assert fitted.loss(data, **smoothing)[0] == pytest.approx(stage["objective"])
    again = fitted.fit(data, optimizer="lbfgs", iterations=10).history[1]
    assert again["optimizer"] == "lbfgs" and again["objective"] == pytest.approx(stage["objective"], abs=1e-4)


def test_hidden_classes_are_found_in_columns_of_any_unit():
    rng = np.random.default_rng(0)
    classes = rng.choice(3, 300, p=[0.1, 0.3, 0.6])
    x = (rng.normal(size=(300, 2)) + 8 * np.array([[0, 0], [1, 0], [2, 1]])[classes]) * [1e-5, 1e5]
    fitted = pgmlang.compile("""
        input x[D] : real
        var y : 0..2
        param mean[3, D], log_sd[3, D]
        prob y
        prob x[d] | y = normal(mean[y, d], exp(log_sd[y, d])) for d in D
    """).fit({"x": x})
    assert_allclose(fitted.params["mean"], [x[classes == k].mean(axis=0) for k in range(3)], rtol=1e-3)


def test_what_is_not_learned_stays_and_a_formula_is_left_to_lbfgs():
    model = pgmlang.compile(GAUSSIAN).with_params({"move": [[3, 0], [0, 3]], "centre": [-1, 1]})
    fitted = model.fit([{"x": SERIES}], learn=["centre"])
    assert_allclose(fitted.params["move"], model.params["move"])
    assert not fitted.params["log_sd"].any() and abs(fitted.loss([{"x": SERIES}])[1]["centre"]).max() < 1e-2
    mixed = pgmlang.compile("var rain, wet : bool\nparam w\nprob rain\nprob wet | rain = softmax([0, w] * rain)")
    fitted = mixed.fit(DAYS)
    assert fitted.history[0]["optimizer"] == "lbfgs"
    assert_allclose(fitted.infer()["rain"], [2 / 6, 4 / 6], atol=1e-4)


def test_a_network_from_a_file_is_fitted_again(cli):
    pgmlang.load("sprinkler").export("net.bif")
    network = pgmlang.load("net.bif")
    names = list(network.infer())
    rows = np.random.default_rng(0).choice(network.domain("rain"), (40, len(names)))
    with open("rows.csv", "w") as file:
        file.write("\n".join(map(",".join, [names, *rows])))
    assert cli("train", "net.bif", "--data", "rows.csv", "-o", "net.pgmz")[0] == 0
    ones = (rows[:, 0] == network.domain(names[0])[1]).sum()
    for fitted in (network.fit("rows.csv"), pgmlang.load("net.pgmz")):
        assert fitted.infer()[names[0]][1] == pytest.approx((ones + 1) / 42)
        assert list(fitted.infer()) == names


@pytest.mark.parametrize("gaps", [0, 0.2])
@pytest.mark.filterwarnings("ignore::UserWarning")  # pyAgrum warns when rounding ends its ascent
def test_the_tables_equal_pyagrums(gaps):
    pyagrum, pandas = pytest.importorskip("pyagrum"), pytest.importorskip("pandas")
    pyagrum.initRandom(1)  # its EM starts at random, and stops a little short of the optimum
    data, network = diamond(gaps), pyagrum.fastBN("a[3]->b[3]->d[3]<-c[3]<-a")
    frame = pandas.DataFrame(data).map(lambda value: "?" if np.isnan(value) else str(int(value)))
    learner = pyagrum.BNLearner(frame, network, ["?"])
    learner.useSmoothingPrior(1)
    if gaps:
        learner.useEM(1e-9)
    peer = learner.learnParameters(network.dag())
    for table, family in zip(tables(pgmlang.compile(DIAMOND).fit(data)), ("a", "ab", "ac", "cbd"), strict=True):
        assert_allclose(
            table, peer.cpt(family[-1]).reorganize(list(family[::-1])).toarray(), atol=2e-3 if gaps else 1e-9
        )


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("input x : real\nvar y : bool\nprob x | y", "table of single values that have a domain"),
        ("var x[3], y : bool\nprob y | x", "table of single values that have a domain"),
        ("var y : bool\nparam w[2]\nprob y = softmax(w)\ntrain likelihood(smoothing=1)", "would ignore the option"),
        ("var y : bool\nprob y\ntrain likelihood(smoothing=1, rate=0.1)", "the optimiser is adam"),
    ],
)
def test_mistakes_are_named(text, message):
    with pytest.raises(pgmlang.Error, match=message):
        pgmlang.compile(text)


def test_a_resumed_run_takes_the_same_steps(tmp_path):
    model, data = pgmlang.load("hmm"), [{"x": SERIES}]
    with stopped_at(6):
        model.fit(data, checkpoint=tmp_path / "run")
    resumed = model.fit(data, checkpoint=tmp_path / "run", resume=True)
    assert resumed.history[0]["curve"] == pytest.approx(model.fit(data).history[0]["curve"], abs=1e-7)


def test_a_network_from_a_file_labels_rows_with_its_own_tables(cli):
    pgmlang.load("sprinkler").export("net.bif")
    network = pgmlang.load("net.bif")
    rows = [{"wet": value} for value in network.domain("wet")]
    beliefs = [network.infer(given=row) for row in rows]
    predicted = network.predict(rows, target=["rain"], marginals=True)
    assert_allclose([row["rain"] for row in predicted], [belief["rain"] for belief in beliefs])
    assert network.evaluate(rows)["log_likelihood"] == pytest.approx(sum(belief.log_z for belief in beliefs))
    with open("rows.csv", "w") as file:
        file.write("wet\n" + "\n".join(row["wet"] for row in rows))
    status, output, _ = cli("predict", "net.bif", "--data", "rows.csv", "--target", "rain")
    assert status == 0 and [line.split(",")[-1] for line in output.split()[1:]] == list(network.domain("rain"))


HMM = (Path(__file__).parents[2] / "models" / "hmm.pgm").read_text("utf-8")
TILTS = [
    "var e : 0..2\nfactor odd = 0.3 * e",
    "require state[0] != 1",
    "require state[1] != state[2] or state[2] == 0",
    "factor odd = 2 * (state[0] + state[1] == state[3]) - 3",
    "factor odd = -80 * (state[0] == 1 and state[1] == 1)",
    "factor odd = -0.5 * abs(sum(state[t] == 1 for t in 9) - 2)",
]


@pytest.mark.parametrize("labelled", [False, True])
@pytest.mark.parametrize("line", TILTS)
def test_a_few_factors_leave_em_at_a_stationary_point_of_the_likelihood(line, labelled):
    random, text = np.random.default_rng(0), HMM + line
    states = np.repeat(random.integers(3, size=(40, 12)), 4, axis=1)
    states[:, :3] = np.array([[0, 0, 0], [2, 1, 0], [2, 0, 2], [0, 2, 1]])[random.integers(4, size=40)]
    data = [{"x": 3 * row + random.normal(size=len(row))} | ({"state": row} if labelled else {}) for row in states]
    fitted = pgmlang.compile(text, {"K": 3}).fit(data, tol=1e-12)
    (stage,), (loss, gradients) = fitted.history, fitted.loss(data)
    assert stage["optimizer"] == "em" and stage["converged"] and stage["objective"] == pytest.approx(loss)
    assert np.diff(stage["curve"]).max() < 1e-9 and max(np.abs(slope).max() for slope in gradients.values()) < 0.01


def test_a_factor_on_every_step_is_left_to_lbfgs():
    text = HMM + "factor stay = (state[s] == state[t]) for s, t in chain(T)"
    data = [{"x": np.random.default_rng(0).normal(size=30)}]
    assert pgmlang.compile(text).fit(data, iterations=2).history[0]["optimizer"] == "lbfgs"
