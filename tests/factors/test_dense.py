"""Dense CRFs, against sums over all pairs that are written out in NumPy."""

import numpy as np
import pytest

import pgmlang
from pgmlang.base.limits import Budget
from pgmlang.factors.dense.gaussian import Gaussian, SignedGaussian
from pgmlang.inference.relaxed.dense import DenseTerms

HEAD = """
input unary[H, W, K], look[H, W, D] : real
var y[H, W] : 0..K - 1
factor fit = unary[p, y[p]] for p in cells(H, W)
"""
LOOP = " for p, q, near in gaussian(look, normalize=true)\n"
POTTS = HEAD + "factor alike = 3 * near * (y[p] == y[q])" + LOOP


def picture(height, width, states=3, seed=0):
    random = np.random.default_rng(seed)
    place = np.moveaxis(np.indices((height, width)), 0, -1)
    region = (place[..., 0] * 2 // height + place[..., 1] * 2 // width) % states
    shade = region[..., None] + random.normal(0, 0.3, (height, width, 1))
    unary = np.eye(states)[region] + random.normal(size=(height, width, states))
    return {"unary": unary, "look": np.concatenate([place / 4, 2 * shade], axis=2)}, region


def weights_of(features, normalize=True):
    """Each pair p < q in the upper triangle."""
    points = features.reshape(-1, features.shape[-1])
    weights = np.exp(-((points[:, None] - points) ** 2).sum(axis=2) / 2)
    degrees = weights.sum(axis=1) if normalize else np.ones(len(points))
    return np.triu(weights / np.sqrt(np.outer(degrees, degrees)), 1)


def mean_field(unary, upper, table):
    scores = unary.reshape(len(upper), -1)
    logits = scores
    for _ in range(300):
        beliefs = np.exp(logits - logits.max(axis=1, keepdims=True))
        beliefs /= beliefs.sum(axis=1, keepdims=True)
        logits = (logits + scores + upper @ beliefs @ table.T + upper.T @ beliefs @ table) / 2
    entropy = -(beliefs * np.log(beliefs + 1e-300)).sum()
    return beliefs.reshape(unary.shape), (beliefs * (scores + upper @ beliefs @ table.T)).sum() + entropy


@pytest.mark.parametrize("normalize", [True, False])
def test_a_small_model_has_the_exact_pairs(normalize):
    inputs, _ = picture(2, 3, 2)
    model = pgmlang.compile(
        HEAD + "factor f = near * (y[p] + 2 * y[q]) ** 2" + LOOP.replace("true", str(normalize).lower())
    )
    upper, states = weights_of(inputs["look"], normalize), np.array(list(np.ndindex((2,) * 6)))
    scores = inputs["unary"].reshape(6, 2)[np.arange(6), states].sum(axis=1)
    scores += (upper * (states[:, :, None] + 2 * states[:, None]) ** 2).sum(axis=(1, 2))
    assert model.infer(inputs, method="exact").log_z == pytest.approx(np.logaddexp.reduce(scores))


@pytest.mark.parametrize("normalize", [True, False])
def test_the_lattice_is_symmetric_has_no_diagonal_and_is_near_the_truth(normalize):
    features = picture(18, 20)[0]["look"].reshape(-1, 3)
    weights, upper = Gaussian(features[None], normalize, Budget()), weights_of(features, normalize)
    matrix, signed = weights @ np.eye(360), SignedGaussian(weights) @ np.eye(360)
    np.testing.assert_allclose(matrix, matrix.T, atol=1e-12)
    np.testing.assert_allclose(signed, -signed.T, atol=1e-12)
    np.testing.assert_allclose(np.diag(matrix), 0, atol=1e-12)
    assert np.abs(matrix - upper - upper.T).sum() < 0.15 * 2 * upper.sum()
    assert np.abs(signed - upper + upper.T).sum() < 0.25 * 2 * upper.sum()


TABLES = {
    "3 * near * (y[p] == y[q])": 3 * np.eye(3),
    "where(y[q] != y[p], -near / 0.5, 0)": 2 * np.eye(3) - 2,
    "near * (1 - abs(y[p] - y[q])) + 2 * near": 3 - np.abs(np.subtract.outer(range(3), range(3))),
    "near * (onehot(y[p]) @ onehot(y[q]))": np.eye(3),
    "near * (2 * (y[p] == y[q]) + (y[p] < y[q]))": 2 * np.eye(3) + np.triu(np.ones((3, 3)), 1),
}


@pytest.mark.parametrize("formula", TABLES)
def test_mean_field_agrees_with_the_sum_over_all_pairs(formula):
    inputs, _ = picture(18, 20)
    model = pgmlang.compile(HEAD + f"factor f = {formula}" + LOOP)
    beliefs, log_z = mean_field(inputs["unary"], weights_of(inputs["look"]), TABLES[formula])
    answer = model.infer(inputs)
    assert model.ground(inputs).energies, "the pairs were listed"
    assert (answer.method, answer.converged, answer.exact) == ("meanfield", True, False)
    assert np.abs(answer["y"] - beliefs).mean() < 0.01
    assert answer.log_z == pytest.approx(log_z, rel=0.01)


@pytest.mark.parametrize(("states", "formula"), [(2, "3 * (y[p] == y[q])"), (7, "-abs(y[p] - y[q])")])
def test_the_kernels_reach_the_fixed_point_of_the_lattice(states, formula):
    inputs, _ = picture(17, 19, states)
    inputs["unary"][0, :5, 0] = -np.inf
    matrix = Gaussian(inputs["look"].reshape(1, -1, 3) - inputs["look"][0, 0], True, Budget()) @ np.eye(17 * 19)
    table = 3 * np.eye(2) if states == 2 else -np.abs(np.subtract.outer(range(7), range(7)))
    beliefs, log_z = mean_field(np.maximum(inputs["unary"], -1e3), np.triu(matrix), table)
    answer = pgmlang.compile(HEAD + f"factor f = near * {formula}" + LOOP).infer(inputs)
    np.testing.assert_allclose(answer["y"], beliefs, atol=1e-3)
    assert answer.log_z == pytest.approx(log_z, rel=1e-5)
    assert not answer["y"][0, :5, 0].any()


@pytest.mark.parametrize("states", [2, 4])
@pytest.mark.parametrize(
    "more",
    [
        "var night : bool\nfactor dark = 0.3 * night",
        "factor local = 0.3 * (y[p] == y[q]) for p, q in grid(H, W)",
        "var z : 0..4\nfactor top = 0.2 * z * (y[0, j] == 1) for j in W\nfactor own = -z\nrequire z != 3",
        "factor three = 4 * (y[0, 0] == 1 and y[5, 5] == 0 and y[9, 2] == 1)",
    ],
)
def test_other_factors_leave_the_dense_terms_on_their_kernels(states, more, monkeypatch):
    inputs, model, solved, solve = picture(17, 19, states)[0], pgmlang.compile(POTTS + more), [], DenseTerms.solve
    monkeypatch.setattr(DenseTerms, "solve", lambda *args: solved.append(1) or solve(*args))
    answer, batch = (
        model.infer(inputs, method="meanfield", tol=1e-4),
        model.predict([inputs, inputs], marginals=True, tol=1e-4, method="meanfield"),
    )
    assert answer.converged and len(solved) == 2
    monkeypatch.setattr(DenseTerms, "of", lambda *args: None)
    plain = model.infer(inputs, method="meanfield", tol=1e-5)
    assert answer.log_z == pytest.approx(plain.log_z, rel=1e-5)
    for name, beliefs in plain.items():
        np.testing.assert_allclose(answer[name], beliefs, atol=2e-3)
        np.testing.assert_allclose(batch[1][name], beliefs, atol=2e-3)


def test_threads_do_not_change_the_answer(monkeypatch):
    inputs, answers = picture(100, 170)[0], []
    for threads in "13":
        monkeypatch.setenv("NUMBA_NUM_THREADS", threads)
        answers.append(pgmlang.compile(POTTS).infer(inputs, method="meanfield", steps=3)["y"])
    np.testing.assert_array_equal(*answers)


def test_other_methods_list_the_pairs_up_to_a_limit():
    model, (inputs, _) = pgmlang.compile(POTTS), picture(17, 16)
    best = model.map(inputs, method="icm")
    labels, upper = best["y"].ravel(), weights_of(inputs["look"])
    score = inputs["unary"].reshape(-1, 3)[np.arange(272), labels].sum() + 3 * upper[labels[:, None] == labels].sum()
    fields = inputs["unary"].reshape(-1, 3) + 3 * (upper + upper.T) @ np.eye(3)[labels]
    assert (fields.argmax(axis=1) == labels).all()
    assert best.score == pytest.approx(score, rel=0.02)
    assert model.map(inputs).score == pytest.approx(score, rel=0.03)
    with pytest.raises(pgmlang.Error, match=r"(?s)joins 4,160 variables.*'meanfield'"):
        model.infer(picture(64, 65)[0], method="bp")
    with pytest.raises(pgmlang.Error, match="would list the pairs of 4,160 points"):
        pgmlang.compile(HEAD + "factor f = near ** 2 * (y[p] == y[q])" + LOOP).infer(picture(64, 65)[0])


def test_a_batch_of_several_sizes_gives_what_its_examples_give_alone():
    model = pgmlang.compile(POTTS + "infer meanfield")
    for shapes in [[(17, 18), (20, 16), (17, 18)], [(17, 18), (4, 5), (4, 5)]]:
        examples = [picture(*shape, seed=seed)[0] for seed, shape in enumerate(shapes)]
        for example, beliefs in zip(examples, model.predict(examples, marginals=True), strict=True):
            np.testing.assert_allclose(beliefs["y"], model.infer(example)["y"], atol=1e-3)


def test_a_joint_constraint_is_refused_without_listing_the_pairs():
    model = pgmlang.compile(POTTS + "require y[0, 0] != y[5, 5]")
    with pytest.raises(pgmlang.Error, match="rules out joint values"):
        model.infer(picture(60, 60)[0], memory="50MB")
    with pytest.raises(pgmlang.Error, match=r"(?s)rules out joint values.*'bp'"):
        model.infer(picture(17, 16)[0])


def test_evidence_is_kept():
    inputs, region = picture(17, 18)
    wrong = (region[3, 4] + 1) % 3
    assert pgmlang.compile(POTTS).infer(inputs, given={"y[3, 4]": int(wrong)})["y"][3, 4, wrong] == 1


@pytest.mark.parametrize("table", ["mu", "(mu + transpose(mu))"])
def test_the_gradient_through_mean_field_matches_finite_differences(table):
    text = HEAD + f"param mu[3, 3]\nparam w = 2\nfactor f = w * near * {table}[y[p], y[q]]" + LOOP
    model = pgmlang.compile(text + "infer meanfield(iterations=3, tol=0)")
    data = [{**inputs, "y": region} for inputs, region in (picture(16, 17, seed=seed) for seed in (0, 1))]
    random = np.random.default_rng(0)
    params = {"mu": np.eye(3) + random.normal(0, 0.3, (3, 3)), "w": np.array(1.5)}
    direction = {name: random.normal(size=values.shape) for name, values in params.items()}
    _, gradients = model.with_params(params).loss(data)
    above, below = (
        model.with_params({name: params[name] + step * direction[name] for name in params}).loss(data)[0]
        for step in (1e-6, -1e-6)
    )
    slope = sum((gradients[name] * direction[name]).sum() for name in params)
    assert slope == pytest.approx((above - below) / 2e-6, rel=1e-5)


def test_training_finds_that_neighbours_agree():
    text = (
        HEAD + "param mu[3, 3]\nfactor f = near * (mu + transpose(mu))[y[p], y[q]]" + LOOP + "infer meanfield(steps=3)"
    )
    data = [{**inputs, "y": region} for inputs, region in (picture(16, 17, seed=seed) for seed in range(3))]
    fitted = pgmlang.compile(text).fit(data[:2], rate=0.2, epochs=10)
    assert fitted.evaluate(data[2:])["accuracy"] > 0.9 > 0.7 > (data[2]["unary"].argmax(2) == data[2]["y"]).mean()
    with pytest.raises(pgmlang.Error, match="use unrolled"):
        pgmlang.compile(text).fit(data, method="likelihood")


def test_a_gradient_by_the_features_is_refused():
    inputs, region = picture(3, 3)
    with pytest.raises(pgmlang.Error, match="no gradient by its features"):
        pgmlang.compile(POTTS).loss([{**inputs, "y": region}], wrt=["look"])


def test_positions():
    model = pgmlang.compile(
        "input u[H, W] : real\nvar x[H, W] : bool\n"
        "factor f = (positions(H, W) @ [1, 0.1])[p] * x[p] for p in cells(H, W)"
    )
    rows, columns = np.indices((2, 3))
    np.testing.assert_allclose(
        model.infer({"u": np.zeros((2, 3))})["x"][..., 1], 1 / (1 + np.exp(-rows - columns / 10))
    )


@pytest.mark.parametrize("size", [3, 17])
def test_features_that_are_not_finite_are_refused(size):
    with pytest.raises(pgmlang.Error, match="must be finite"):
        pgmlang.compile(POTTS.replace("(look", "(look / 0")).infer(picture(size, size)[0])
