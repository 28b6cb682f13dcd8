"""Loops over `segments`, against plain loops over every assignment."""

import tracemalloc
from itertools import groupby, product
from textwrap import dedent

import numpy as np
import pytest
from scipy.special import logsumexp

import pgmlang
from pgmlang.factors.segments.group import Segments
from pgmlang.inference import contexts
from tests.truth import marginal

RUNS, BIO = ["a", "b", "c"], ["B-X", "B-Y", "I-X", "O"]
both = pytest.mark.parametrize("tags", [RUNS, BIO], ids=["runs", "bio"])


def cut(states, tags):
    """Each segment's start, length and label; or None if an I tag continues nothing."""
    found = []
    for t, state in enumerate(states):
        label = tags[found[-1][2]] if found else ""
        if tags[state] == (label if tags is RUNS else label.replace("B-", "I-")) != "O":
            found[-1][1] += 1
        elif tags[state].startswith("I-"):
            return None
        else:
            found.append([t, 1, state])
    return found


def header(tags, kind="input"):
    real = " : real" * (kind == "input")
    return f"""
domain Y = {{{", ".join(f'"{tag}"' for tag in tags)}}}
const L = 3
input u[T, Y] : real
var y[T] : Y
{kind} span[6, 6, Y], stay[6, Y], step[Y, Y], change[Y, Y]{real}
factor own = u[t, y[t]] for t in T
factor pair = step[y[t], y[s]] for s, t in chain(T)
factor whole = span[t, n - 1, y[t]] for t, n in segments(y, bio={str(tags is BIO).lower()}) if (t + n) % 3 > 0
factor lasting = stay[n - 1, y[t]] for t, n in segments(y, longest=L, bio={str(tags is BIO).lower()})
factor moving = change[y[t - 1], y[t]] for t, n in segments(y, bio={str(tags is BIO).lower()}) if t > 0
"""


def numbers(random, tags, steps, scale=1.0, zeros=0.0):
    k = len(tags)
    shapes = {"u": (steps, k), "span": (6, 6, k), "stay": (6, k), "step": (k, k), "change": (k, k)}
    return {
        name: np.where(random.random(shape) < zeros, -1e200, scale * random.normal(size=shape))
        for name, shape in shapes.items()
    }


def truth(given, tags, longest=3):
    u, span, stay, step, change = (given[name] for name in ("u", "span", "stay", "step", "change"))
    scores = np.full((len(tags),) * len(u), -np.inf)
    for y in product(range(len(tags)), repeat=len(u)):
        if (found := cut(y, tags)) and max(n for _, n, _ in found) <= longest:
            score = sum(u[t, k] + (step[k, y[t - 1]] if t else 0) for t, k in enumerate(y))
            for t, n, k in found:
                score += span[t, n - 1, k] * ((t + n) % 3 > 0) + stay[n - 1, k] + (change[y[t - 1], k] if t else 0)
            scores[y] = score if score > -1e100 else -np.inf
    return scores


def marginals(scores):
    return np.array([marginal(scores, [t]) for t in range(scores.ndim)])


@both
def test_sums_maxima_and_evidence(tags):
    random, impossible = np.random.default_rng(0), 0
    models = {longest: pgmlang.compile(header(tags), {"L": longest}) for longest in (1, 3, 6)}
    for _ in range(30):
        longest, steps = random.choice([1, 3, 6]), random.integers(1, 6)
        inputs = numbers(random, tags, steps, random.choice([1, 1, 1000]), random.choice([0, 0.1, 0.3]))
        model, scores, given = models[longest], truth(inputs, tags, longest), {}
        if random.random() < 0.5:
            t, state = random.integers(steps), random.integers(len(tags))
            given[f"y[{t}]"] = tags[state]
            np.moveaxis(scores, t, 0)[np.arange(len(tags)) != state] = -np.inf
        if scores.max() == -np.inf:
            impossible += 1
            for job in (model.infer, model.map, model.sample):
                with pytest.raises(pgmlang.Infeasible):
                    job(inputs, given=given)
            continue
        beliefs, best = model.infer(inputs, given=given), model.map(inputs, given=given)
        assert beliefs.exact and best.exact
        assert beliefs.log_z == pytest.approx(logsumexp(scores), abs=1e-9)
        assert np.allclose(beliefs["y"], marginals(scores), rtol=0, atol=1e-10)
        assert best.score == pytest.approx(scores.max()) == scores[tuple(map(tags.index, best["y"]))]
    assert 1 < impossible < 20


@both
def test_draws_joints_and_runners_up(tags):
    inputs, model = numbers(np.random.default_rng(1), tags, 4, 0.4), pgmlang.compile(header(tags))
    scores = truth(inputs, tags)
    chances, counts = np.exp(scores - logsumexp(scores)), np.zeros(scores.shape)
    drawn = np.searchsorted(tags, model.sample(inputs, n=20_000, seed=0)["y"])
    np.add.at(counts, tuple(drawn.T), 1)
    assert (np.abs(counts - 20_000 * chances) <= 5 * np.sqrt(20_000 * chances) + (chances > 0)).all()
    assert np.allclose(model.infer(inputs, joint=[("y[1]", "y[3]")])["y[1]", "y[3]"], marginal(scores, [1, 3]))
    assert [one.score for one in model.top(3, inputs)] == pytest.approx(np.sort(scores, None)[:-4:-1])


@both
@pytest.mark.parametrize("method", ["exact", "enumerate"])
def test_with_a_factor_that_skips_steps(tags, method):
    inputs = numbers(np.random.default_rng(2), tags, 5)
    model = pgmlang.compile(header(tags) + "factor far = 2 * (y[0] == y[3])")
    scores = truth(inputs, tags) + 2 * np.eye(len(tags))[:, None, None, :, None]
    assert np.allclose(model.infer(inputs, method=method)["y"], marginals(scores))
    assert model.map(inputs, method=method).score == pytest.approx(scores.max())


@both
@pytest.mark.parametrize("maximise", [False, True])
def test_messages_are_those_of_the_table(tags, maximise):
    random = np.random.default_rng(3)
    (group,) = pgmlang.compile(header(tags)).ground(numbers(random, tags, 5)).special
    incoming = random.normal(size=5 * len(tags))
    (ours, log_z), (plain, wanted) = (kind.messages(group, incoming, maximise) for kind in type(group).__mro__[:2])
    assert log_z == pytest.approx(wanted)
    assert np.allclose(group.beliefs(incoming, ours), group.beliefs(incoming, plain))


def runs(states):
    return [len(list(run)) for _, run in groupby(states)]


@pytest.mark.parametrize(
    ("line", "score"),
    [
        ("factor f = -0.7 for t, n in segments(y)", lambda y: -0.7 * len(runs(y))),
        ("factor f = sum(0.3 * n * n for t, n in segments(y))", lambda y: sum(0.3 * n * n for n in runs(y))),
        ("factor f = 0.5 * sum(1 for _, _ in segments(y))", lambda y: 0.5 * len(runs(y))),
        ("require n >= 2 for t, n in segments(y)", lambda y: 0 if min(runs(y)) > 1 else -np.inf),
        ("require all(n > 1 and n < 4 for t, n in segments(y))", lambda y: 0 if {*runs(y)} <= {2, 3} else -np.inf),
        ("factor f = 1 for t, n in segments(y, 2) if n > 4", lambda y: 0 if max(runs(y)) < 3 else -np.inf),
        ("factor f = y[t] * i / 4 for t, n in segments(y) for i in t..t + n - 1", lambda y: np.dot(y, range(5)) / 4),
        ("factor f = y[t] * sum(x[t:t + n]) for t, n in segments(y)", lambda y: np.dot(y, [1, 0, 2, 1, -1])),
        ("factor f = y[4] * y[t] for t, n in segments(y)", lambda y: y[4] * sum(k for k, _ in groupby(y))),
        ("factor f = n * onehot(y[t]) @ x[:3] for t, n in segments(y)", lambda y: y.count(0) + 2 * y.count(2)),
    ],
)
def test_spellings(line, score):
    model = pgmlang.compile(f"const x = [1, 0, 2, 1, -1]\nvar y[5] : 0..2\n{line}")
    scores = np.array([score(y) for y in product(range(3), repeat=5)], float).reshape((3,) * 5)
    beliefs = model.infer()
    assert beliefs.log_z == pytest.approx(logsumexp(scores)) and np.allclose(beliefs["y"], marginals(scores))


def test_each_row_has_its_own_segments_beside_other_variables():
    model = pgmlang.compile("""
var y[2, 4], z[2] : bool
factor f = (i + 1) * n * n * y[i, t] / 9 for i in 2 for t, n in segments(y[i, :], longest=i + 2)
factor g = y[1, s] * y[1, t] for s, t in chain(4)
factor h = z[0] * z[1]
""")
    exact, listed = model.infer(), model.infer(method="enumerate")
    assert exact.log_z == pytest.approx(listed.log_z) and np.allclose(exact["y"], listed["y"])
    assert model.map().score == pytest.approx(model.map(method="enumerate").score)


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("factor f = n for t, n in segments(x)", "declared array of variables"),
        ("factor f = n for t, n in segments(y[1:])", "one whole axis"),
        ("factor f = n for t, n in segments(y[0])", "a variable for each step"),
        ("factor f = n for t, n in segments(y, longest=0)", "at least 1"),
        ("factor f = n for t, n in segments(y, longest=y[0])", "variable"),
        ("factor f = n for t, n in segments(y, bio=true)", "one is '0'"),
        ("factor f = n for t, n, k in segments(y)", "yields 2 values"),
        ("factor f = n * y[t + n - 1] for t, n in segments(y)", r"only one variable.*t = 0, n = 2"),
        ("factor f = log(2 - n) for t, n in segments(y)", "not a number.*n = 3"),
        ("factor f = n * m for t, n in segments(y) for s, m in segments(y)", "just one"),
        ("require sum(1 for t, n in segments(y)) < 3", "loop of a whole"),
        ("prob y[t] = [0.5, 0.5] for t, n in segments(y)", "loop of a whole"),
        ("features g = {n for t, n in segments(y)}\nparam w[g]\nfactor f = g @ w * y[0]", "loop of a whole"),
        ("require n == 3 for t, n in segments(y)", "form no sequence of segments"),
    ],
)
def test_mistakes(line, message):
    with pytest.raises(pgmlang.Error, match=message):
        pgmlang.compile(f"const x = [1, 2, 3, 4]\nvar y[4] : 0..1\n{line}").infer()


def test_memory_is_linear_in_the_steps():
    model, peaks = pgmlang.load("hsmm", {"L": 100}), []
    for steps in (500, 5_000, 10_000):  # the first loads the kernels
        tracemalloc.start()
        assert model.infer({"x": np.zeros(steps)})["state"][-1] == pytest.approx([0.5, 0.5])
        peaks.append(tracemalloc.get_traced_memory()[1])
        tracemalloc.stop()
    assert peaks[2] < 2.2 * peaks[1] and peaks[2] < 8 * 100 * 10_000  # not even one number for each segment


def labelled(tags, gaps):
    random, data = np.random.default_rng(4), []
    for states in ([0, 2, 2, 1, 0], [1], [0, 2, 1, 1], [1, 0, 0, 2]):
        y = [None if gaps and random.random() < 0.5 else tags[state] for state in states]
        data.append({"u": random.normal(size=(len(y), len(tags))), "y": y})
    weights = numbers(random, tags, 1)
    del weights["u"]
    return weights, data


@both
@pytest.mark.parametrize("gaps", [False, True])
@pytest.mark.parametrize("more", ["", "factor far = 0 * (y[0] == y[2]) if T > 2"], ids=["chain", "loop"])
def test_the_loss_and_its_gradient(tags, gaps, more):
    def loss(weights):
        total = 0.0
        for example in data:
            scores = truth(weights | example, tags)
            given = tuple(slice(None) if tag is None else tags.index(tag) for tag in example["y"])
            total += logsumexp(scores) - logsumexp(scores[given])
        return total

    (weights, data), random = labelled(tags, gaps), np.random.default_rng(5)
    value, gradients = pgmlang.compile(header(tags, "param") + more).with_params(weights).loss(data)
    assert value == pytest.approx(loss(weights))
    for name, values in weights.items():
        step = 1e-5 * random.normal(size=values.shape)
        change = loss(weights | {name: values + step}) - loss(weights | {name: values - step})
        assert change / 2 == pytest.approx((gradients[name] * step).sum(), rel=1e-6)


DETOURS = {
    "second order": "factor more = step[y[t - 2], y[t]] * (y[t - 1] != y[t]) for t in T if t > 1",
    "two that cross": "factor a = step[y[3], y[0]]\nfactor b = change[y[1], y[4]]\nrequire y[2] != y[4]",
    "variables outside": """
        var z : 0..4
        var flag, apart : bool
        factor a = 0.3 * z * (y[2] == y[3]) + 0.7 * apart
        factor b = (z - 1.5) * flag * (y[0] == y[1])
        factor c = -0.2 * z
    """,
    "an outside variable with another table": "var z, w : 0..2\nfactor a = z * (y[1] == y[4])\nfactor b = 0.3 * z * w",
}


@both
@pytest.mark.parametrize("name", DETOURS)
def test_other_tables_are_taken_into_the_recursion(tags, name, monkeypatch):
    inputs, model = numbers(np.random.default_rng(3), tags, 5), pgmlang.compile(header(tags) + dedent(DETOURS[name]))
    tabulated, decompose = [], Segments.decompose
    monkeypatch.setattr(Segments, "decompose", lambda *args: tabulated.append(1) or decompose(*args))
    for given in ({}, {"y[1]": tags[1]} | ({"z": 2} if "outside" in name else {})):
        beliefs, wanted = (model.infer(inputs, given, method=method) for method in ("exact", "enumerate"))
        assert beliefs.log_z == pytest.approx(wanted.log_z)
        draws = model.sample(inputs, n=4000, given=given, seed=0)
        for key, chances in wanted.items():
            assert np.allclose(beliefs[key], chances, rtol=0, atol=1e-10)
            shares = (draws[key][..., None] == np.array(model.domain(key))).mean(axis=0)
            assert np.allclose(shares, chances, atol=0.04)
        assert model.map(inputs, given).score == pytest.approx(model.map(inputs, given, method="enumerate").score)
    assert bool(tabulated) == ("another" in name)


@both
@pytest.mark.parametrize("gaps", [False, True])
@pytest.mark.parametrize("name", list(DETOURS)[::2])
def test_tables_in_the_recursion_are_learned_as_the_junction_tree_learns_them(tags, gaps, name, monkeypatch):
    (weights, data), lines = labelled(tags, gaps), dedent(DETOURS[name]).replace("y[2] == y[3]", "y[T - 1] == y[0]")
    text = header(tags, "param") + lines.replace("y[1])", "y[T // 2]) * step[y[0], y[0]]")
    data = [example | ({"z": 1} if "var z" in text else {}) for example in data]
    value, gradients = pgmlang.compile(text).with_params(weights).loss(data)
    monkeypatch.setattr(contexts, "MOST_CONTEXTS", 0)
    wanted, slopes = pgmlang.compile(text).with_params(weights).loss(data)
    assert value == pytest.approx(wanted)
    assert all(np.allclose(gradients[name], slopes[name], atol=1e-9) for name in weights)


@pytest.mark.parametrize(
    "line",
    [
        "require sum(y[t] == 1 for t in T) <= 2",
        "require sum(y) % 3 == 1",
        "factor few = k * abs(sum(y[t] == 2 for t in 1..T - 2) - 2)",
        "factor few = k * abs(sum(y) - 7)\nfactor far = k * (y[0] == y[4]) if T == 9",
    ],
)
def test_a_count_is_taken_into_the_recursion(line, monkeypatch):
    text = "input u[T, 3] : real\nvar y[T] : 0..2\nparam stay[10, 3], step[3, 3], k = randn(1)\n"
    text += "factor own = u[t, y[t]] for t in T\nfactor pair = step[y[t], y[s]] for s, t in chain(T)\n"
    model = pgmlang.compile(text + "factor lasting = stay[n - 1, y[t]] for t, n in segments(y)\n" + line)
    model, random = model.with_params(model.params), np.random.default_rng(0)
    inputs, data, expected = [{"u": random.normal(size=(steps, 3))} for steps in (10, 9, 10)], [], 0.0
    for given, chances in zip(inputs, model.predict(inputs, marginals=True), strict=True):
        wanted, best = model.infer(given, method="enumerate"), model.map(given, method="enumerate")
        assert model.map(given).score == pytest.approx(best.score)
        assert np.allclose([model.infer(given)["y"], chances["y"]], wanted["y"], rtol=0, atol=1e-10)
        data, expected = [*data, given | dict(best)], expected + wanted.log_z - best.score
    if "far" not in line:
        monkeypatch.setattr(Segments, "decompose", None)
        assert model.loss(data, method="camel")[0] == pytest.approx(expected)
    loss, gradients = model.loss(data, inference="exact")
    assert loss == pytest.approx(expected)
    for name, values in model.params.items():
        step = 1e-6 * random.normal(size=values.shape)
        higher, lower = (model.with_params({name: values + s * step}).loss(data, inference="exact")[0] for s in (1, -1))
        assert (higher - lower) / 2 == pytest.approx((gradients[name] * step).sum(), rel=1e-4, abs=1e-11)


@both
def test_the_margin(tags):
    weights, data = labelled(tags, False)
    model, wanted = pgmlang.compile(header(tags, "param")).with_params(weights), 0.0
    for example in data:
        scores, labels = truth(weights | example, tags), tuple(map(tags.index, example["y"]))
        wrong = sum(states != label for states, label in zip(np.indices(scores.shape), labels, strict=True))
        wanted += (scores + wrong).max() - scores[labels]
    assert model.loss(data, method="ssvm")[0] == pytest.approx(wanted)


@both
def test_predictions_of_a_batch(tags):
    weights, data = labelled(tags, False)
    model = pgmlang.compile(header(tags, "param")).with_params(weights)
    for example, best, beliefs in zip(data, model.predict(data), model.predict(data, marginals=True), strict=True):
        scores = truth(weights | example, tags)
        assert scores[tuple(map(tags.index, best["y"]))] == scores.max()
        assert np.allclose(beliefs["y"], marginals(scores))


@pytest.mark.parametrize(
    ("y", "options", "message"),
    [
        (["O", "B-X", "I-X", "I-X", "I-X"], {}, r"y\[1\] starts a segment of 4 steps, and 'longest' is 3"),
        (["O", "B-Y", "I-X", None, "O"], {}, r"y\[2\] is an I tag that continues no segment"),
        (["O"] * 5, {"method": "pseudolikelihood"}, "use the method likelihood or ssvm"),
    ],
)
def test_what_cannot_be_learned(y, options, message):
    with pytest.raises(pgmlang.Error, match=message):
        pgmlang.compile(header(BIO, "param")).fit([{"u": np.zeros((5, 4)), "y": y}], **options)


def test_the_tagger_learns_from_a_file(tmp_path):
    random, lines = np.random.default_rng(6), []
    for length, (after, kind) in product(random.integers(4, 7, 20), [("says", "PER"), ("lies", "LOC")]):
        lines += ["so X O", f"Aa X B-{kind}", *[f"Aa X I-{kind}"] * (length - 1), f"{after} X O", ""]
    (path := tmp_path / "names.conll").write_text("\n".join(lines))
    pgmlang.load("ner_segments").fit(path).save(tmp_path / "ner.pgmz")
    assert pgmlang.load(tmp_path / "ner.pgmz").evaluate(path)["entity_f1"] == 1


def test_durations_are_learned_from_measurements_alone():
    random = np.random.default_rng(7)
    x = np.tile([0.0] * 3 + [3.0] * 6, 40) + random.normal(0, 0.7, 360)
    params = pgmlang.load("hsmm", {"L": 8}).fit([{"x": x}], seed=0).params
    order = np.argsort(params["mean"])
    assert params["mean"][order] == pytest.approx([0, 3], abs=0.2)
    assert (params["duration"][order].argmax(axis=1) + 1).tolist() == [3, 6]
