"""Training and prediction under `tree`, against the enumeration of all heads."""

import json
from itertools import product
from pathlib import Path

import numpy as np
import pytest

import pgmlang
from pgmlang.learning.objectives import unary_scores
from tests.dependencies import KINDS, all_trees, is_tree, marginals_of, requirement, tree_scores

kinds = pytest.mark.parametrize("kind", KINDS)
TAGS = "abc"
ARCS = """
input pos[T] : text
var head[T] : 0..T - 1
features arc[h, m] = {(pos[h], pos[m], h < m), (pos[m], h == m), abs(h - m)}
param w[arc]
factor attach = arc[head[m], m] @ w for m in T
"""
CONTRACT = """
model Parser
data conllu(word=form, pos=upos, head=head)
input word[T], pos[T] : text
var head[T] : 0..T - 1
features arc[h, m] = {(pos[h], pos[m], h < m), (word[h], pos[m]), (pos[h], pos[m], text(min(abs(h - m), 5)))}
param w[arc]
factor attach = arc[head[m], m] @ w for m in T
require tree(head)
train likelihood(l2=1.0)
"""
SENTENCES = [
    "the/DET/2 dog/NOUN/3 barks/VERB/0",
    "a/DET/2 cat/NOUN/3 sees/VERB/0 the/DET/5 dog/NOUN/3",
    "dogs/NOUN/2 chase/VERB/0 cats/NOUN/2",
    "run/VERB/0",
]


def sentences(kind, lengths=(3, 1, 5, 0, 4, 2, 4)):
    random = np.random.default_rng(0)
    return [
        {"pos": random.choice(list(TAGS), n).tolist(), "head": random.choice(all_trees(n, *kind)).tolist() if n else []}
        for n in lengths
    ]


def with_weights(source, data, spread=1.0):
    fitted, random = pgmlang.compile(source).fit(data, iterations=0), np.random.default_rng(1)
    return fitted.with_params({name: random.normal(0, spread, own.shape) for name, own in fitted.params.items()})


def arc_scores(model, pos):
    """[word, head], from the names of the features."""
    weight, truth = dict(zip(model.axis("arc"), model.params["w"], strict=True)), ("false", "true")
    scores = np.zeros((len(pos), len(pos)))
    for m, h in product(range(len(pos)), repeat=2):
        scores[m, h] = (
            weight[f"(pos[h], pos[m], h < m)={pos[h]}|{pos[m]}|{truth[h < m]}"]
            + weight[f"(pos[m], h == m)={pos[m]}|{truth[h == m]}"]
            + weight["abs(h - m)"] * abs(h - m)
        )
    return scores


def agree(trees, heads):
    return np.all([(trees[:, at] == head) | (head is None) for at, head in enumerate(heads)], axis=0)


def check_gradient(model, data, **options):
    _, gradients = model.loss(data, **options)
    random = np.random.default_rng(2)
    step = {name: 1e-6 * random.normal(size=own.shape) for name, own in model.params.items()}
    up, down = (
        model.with_params({name: own + sign * step[name] for name, own in model.params.items()}).loss(data, **options)
        for sign in (1, -1)
    )
    assert (up[0] - down[0]) / 2 == pytest.approx(sum(np.vdot(gradients[n], step[n]) for n in step), rel=1e-5)


@kinds
@pytest.mark.parametrize("spread", [1, 300])
def test_likelihood_sums_missing_heads_out(kind, spread):
    data = sentences(kind)
    data[2]["head"][1] = data[2]["head"][3] = data[4]["head"][0] = None
    data[6]["head"] = [None] * 4
    model, wanted = with_weights(ARCS + requirement(*kind), data, spread), 0.0
    for own in (own for own in data if own["pos"]):
        trees, totals = tree_scores(arc_scores(model, own["pos"]), *kind)
        wanted += np.logaddexp.reduce(totals) - np.logaddexp.reduce(totals[agree(trees, own["head"])])
    assert model.loss(data)[0] == pytest.approx(wanted, rel=1e-11)
    check_gradient(model, data)


@kinds
def test_the_hinge(kind):
    data = sentences(kind)
    model, wanted = with_weights(ARCS + requirement(*kind), data), 0.0
    for own in (own for own in data if own["pos"]):
        trees, totals = tree_scores(arc_scores(model, own["pos"]), *kind)
        wanted += (totals + (trees != own["head"]).sum(axis=1)).max() - totals[agree(trees, own["head"])][0]
    assert model.loss(data, method="ssvm")[0] == pytest.approx(wanted)
    check_gradient(model, data, method="ssvm")


@kinds
def test_predictions(kind):
    data = sentences(kind, (3, 1, 5, 4, 2, 5, 5, 4))
    model = with_weights(ARCS + requirement(*kind), data, 0.5)
    hinted = [{**own, "head": [own["head"][0]] + [None] * (len(own["head"]) - 1)} for own in data]
    for given, observe in ((data, []), (hinted, ["head"])):
        found = (model.predict(given, observe=observe, **o) for o in ({}, {"decode": "marginal"}, {"marginals": True}))
        for own, best, safest, probabilities in zip(given, *found, strict=True):
            trees, totals = tree_scores(arc_scores(model, own["pos"]), *kind)
            kept = agree(trees, own["head"]) if observe else slice(None)
            trees, totals = trees[kept], totals[kept]
            marginals = marginals_of(trees, totals)
            right = marginals[np.arange(len(marginals)), trees].sum(axis=1)
            assert np.allclose(probabilities["head"], marginals)
            assert totals[agree(trees, best["head"])] == pytest.approx([totals.max()])
            assert right[agree(trees, safest["head"])] == pytest.approx([right.max()])


@pytest.mark.parametrize(
    "more",
    [
        "factor step = pair[tag[s], tag[t]] for s, t in chain(T)\nfactor near = pair[0, 0] * head[m] for m in T",
        "factor rooted = pair[tag[m], head[m] == m] for m in T",
    ],
    ids=["apart", "joined"],
)
def test_with_other_variables(more):
    data = [{**own, "tag": [len(own["pos"]) % 2, None, 1, 0][: len(own["pos"])]} for own in sentences(KINDS[1], (3, 4))]
    data[1]["head"][2] = None
    model = with_weights(f"{ARCS}var tag[T] : 0..1\nparam pair[2, 2]\nrequire tree(head)\n{more}", data)
    wanted = 0.0
    for own, best, beliefs in zip(data, model.predict(data), model.predict(data, marginals=True), strict=True):
        inputs, given = {"pos": own["pos"]}, {name: own[name] for name in ("head", "tag")}
        truth = model.infer(inputs, method="enumerate")
        wanted += truth.log_z - model.infer(inputs, given, method="enumerate").log_z
        assert model.score(best, inputs) == pytest.approx(model.map(inputs, method="enumerate").score)
        assert all(np.allclose(beliefs[name], truth[name]) for name in given)
    assert model.loss(data)[0] == pytest.approx(wanted)
    check_gradient(model, data)
    assert {"uas", "accuracy", "macro_f1"} <= model.evaluate(data).keys()


def test_joined_heads_of_a_long_sentence_are_trained_by_belief_propagation():
    source = ARCS + "require tree(head)\nfactor same = head[s] == head[t] for s, t in chain(T)"
    data = [{"pos": ["v"] + ["a"] * (n - 1), "head": [0] * n} for n in (2, 12)]
    fitted = pgmlang.compile(source).fit(data, l2=0.1)
    assert fitted.history[-1]["inference"] == "bp" and fitted.evaluate(data)["uas"] == 1


def test_a_tree_with_prob_lines_is_normalised():
    model = pgmlang.compile("var head[3] : 0..2\nparam w[3]\nprob head[m] = softmax(w) for m in 3\nrequire tree(head)")
    assert model.loss([{"head": [0, 0, 1]}])[0] == pytest.approx(np.log(9))


@pytest.mark.parametrize(
    ("heads", "message"),
    [
        ([0, 2, 1, 0], r"from head\[1\] the heads lead into a cycle"),
        ([None, 2, 1, None], r"from head\[1\] the heads lead into a cycle"),
        ([0, 0, 2, 2], r"head\[2\] is a second root.*single_root=false"),
        ([2, 3, 2, 2], r"head\[0\] crosses.*projective=false"),
        ([2, 3, None, None], r"no projective tree has head\[0\].*projective=false"),
    ],
)
def test_heads_that_are_no_tree(heads, message):
    good = sentences((True, True), (4, 3))
    model, data = with_weights(ARCS + requirement(True, True), good), [*good, {"pos": list("abca"), "head": heads}]
    for attempt in (model.fit, model.loss, lambda own: model.predict(own, observe=["head"])):
        with pytest.raises(pgmlang.Infeasible, match=f"(?s)^example 2: .*{message}"):
            attempt(data)
    assert 0 <= model.evaluate(data)["uas"] <= 1


def test_an_example_that_has_no_tree():
    verbs = 'require head[m] == m for m in T if pos[m] == "v"'
    model = pgmlang.compile("input pos[T] : text\nvar head[T] : 0..T - 1\nrequire tree(head)\n" + verbs)
    for decode in ("map", "marginal"):
        with pytest.raises(pgmlang.Infeasible, match="example 1: no tree"):
            model.predict([{"pos": ["n", "v"]}, {"pos": ["v", "n", "v"]}], decode=decode)


def test_camel_equals_likelihood_on_trees():
    data = sentences(KINDS[1])
    model = with_weights(ARCS + "require tree(head)", data)
    assert model.loss(data, method="camel")[0] == pytest.approx(model.loss(data)[0])


def test_methods_that_would_ignore_the_tree():
    data = sentences(KINDS[1])
    model = with_weights(ARCS + "require tree(head)", data)
    with pytest.raises(pgmlang.Error, match="'moments' has no closed form"):
        model.fit(data, method="moments")
    for options in ({"method": "unrolled"}, {"method": "ssvm", "inference": "gradient"}):
        with pytest.raises(pgmlang.Error, match=r"tree\(head\)' rules out"):
            model.fit(data, **options)
    for method in ("gradient", "meanfield"):
        with pytest.raises(pgmlang.Error, match=r"tree\(head\)' rules out"):
            model.predict(data, method=method)


def treebank(sentences):
    def line(number, word):
        form, tag, head = word.split("/")
        return f"{number}\t{form}\t_\t{tag}\t_\t_\t{head}\t_\t_\t_\n"

    return "".join("".join(line(*own) for own in enumerate(text.split(), 1)) + "\n" for text in sentences)


@pytest.mark.parametrize(
    ("model", "method"), [("contract.pgm", "likelihood"), ("contract.pgm", "ssvm"), ("parser", "likelihood")]
)
def test_from_the_command_line(cli, model, method):
    gold = "a/DET/2 dog/NOUN/3 sees/VERB/0 a/DET/5 cat/NOUN/3"
    Path("contract.pgm").write_text(CONTRACT)
    Path("train.conllu").write_text(treebank(SENTENCES))
    Path("test.conllu").write_text(treebank([gold[:-1] + "1"]))
    Path("raw.conllu").write_text(treebank([" ".join(word[:-1] + "_" for word in gold.split())]))
    assert cli("check", model)[0] == 0
    assert cli("train", model, "--method", method, "--data", "train.conllu", "-o", "p.pgmz")[0] == 0
    assert cli("predict", "p.pgmz", "--data", "raw.conllu", "-o", "out.conllu")[0] == 0
    assert Path("out.conllu").read_text() == treebank([gold])
    assert json.loads(cli("eval", "p.pgmz", "--data", "test.conllu", "--json")[1])["metrics"]["uas"] == 0.8
    saved = pgmlang.load("p.pgmz")
    assert saved.map({"word": ["dogs", "run"], "pos": ["NOUN", "VERB"]})["head"].tolist() == [1, 1]


def test_the_parser_learns_a_treebank(data, monkeypatch):
    model, folder = pgmlang.compile(CONTRACT), data / "sequence" / "ud-english-partut"
    train, dev = (
        model.read(folder / "en_partut-ud-train.conllu.gz")[:200],
        model.read(folder / "en_partut-ud-dev.conllu"),
    )
    fitted = model.fit(train, dev, iterations=15)
    assert fitted.evaluate(dev)["uas"] > 0.55
    assert all(is_tree(own["head"], False, True) for own in fitted.predict(dev, decode="marginal"))
    losses = []
    for threads in ("1", "3"):
        monkeypatch.setenv("NUMBA_NUM_THREADS", threads)
        losses.append(fitted.loss(dev))
    assert losses[0][0] == losses[1][0] and np.array_equal(losses[0][1]["w"], losses[1][1]["w"])


def test_sentences_of_many_lengths_share_one_product(monkeypatch):
    model = pgmlang.compile(
        "input word[T] : text\nvar head[T] : 0..T - 1\nfeatures arc[h, m] = {(word[h], word[m])}\n"
        "param weight[arc] = randn(1)\nfactor attach = arc[head[m], m] @ weight for m in T\nrequire tree(head)"
    )
    data = [{"word": list("abcab"[:length]), "head": [0] * length} for length in range(2, 6)]
    joined, stacked = [], unary_scores.stacked
    monkeypatch.setattr(unary_scores, "stacked", lambda blocks: joined.append(len(blocks)) or stacked(blocks))
    value, gradients = model.loss(data)
    assert joined == [4]
    monkeypatch.setattr(unary_scores, "_FEWEST", 5)
    apart, expected = model.loss(data)
    assert joined == [4] and value == pytest.approx(apart) and gradients["weight"] == pytest.approx(expected["weight"])
