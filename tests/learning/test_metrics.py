"""The metrics against a token-by-token reading of conlleval's rules, and against cases worked by hand."""

import json
import random
from dataclasses import asdict

import numpy as np
import pytest

import pgmlang
from pgmlang.learning.metrics import THRESHOLDS, best_threshold, measure, measure_sets

MISSING = "?"
SCHEMES = {
    name: ["O"] + [f"{prefix}-{kind}" for prefix in prefixes for kind in ("X", "Y", "X-Y")]
    for name, prefixes in {"IO": "I", "IOB": "BI", "IOBES": "BIES", "BILOU": "BILU"}.items()
} | {"bare": ["B", "I", "O"]}


def score(gold, predicted, labels=None):
    """Scores tags between spaces, with `|` between sentences."""
    gold, predicted = ([sentence.split() for sentence in text.split("|")] for text in (gold, predicted))
    labels = labels or sorted({tag for sentence in gold + predicted for tag in sentence} - {MISSING})

    def codes(sentences):
        return np.array([-1 if tag == MISSING else labels.index(tag) for tags in sentences for tag in tags], np.int32)

    starts = np.array([at == 0 for sentence in gold for at in range(len(sentence))], bool)
    return measure(codes(gold), codes(predicted), labels, starts)


def chunks(tags):
    """(first, last, type) of the chunks of one sentence."""
    found, is_open = [], False
    for at, tag in enumerate(tags):
        prefix, _, kind = tag.partition("-")
        if tag in ("O", MISSING):
            is_open = False
            continue
        if is_open and prefix in "IEL" and found[-1][2] == kind:
            found[-1] = (found[-1][0], at, kind)
        else:
            found.append((at, at, kind))
        is_open = prefix in "BI"
    return found


def rates(wanted, given):
    precision = len(wanted & given) / len(given) if given else 0
    recall = len(wanted & given) / len(wanted) if wanted else 0
    f1 = 2 * precision * recall / (precision + recall) if precision + recall else 0
    return {"precision": precision, "recall": recall, "f1": f1}


def by_name(wanted, given):
    """The rates of two sets of tuples, for each name that ends one."""
    rows = {}
    for name in {item[-1] for item in wanted | given}:
        these, those = ({item for item in items if item[-1] == name} for items in (wanted, given))
        rows[name] = pytest.approx(rates(these, those) | {"support": len(these)})
    return rows


@pytest.mark.parametrize("missing", [0, 0.15])
@pytest.mark.parametrize("scheme", SCHEMES)
def test_against_the_rules(scheme, missing):
    for seed in range(40):
        draw = random.Random(seed)
        labels = draw.sample(SCHEMES[scheme], len(SCHEMES[scheme]))
        weights = [draw.random() ** 2 + 0.05 for _ in labels]
        truth = [draw.choices(labels, weights, k=draw.randint(1, 9)) for _ in range(12)]
        predicted = [[draw.choice(labels) if draw.random() < 0.3 else tag for tag in tags] for tags in truth]
        gold = [[MISSING if draw.random() < missing else tag for tag in tags] for tags in truth]

        tokens, entities = (set(), set()), (set(), set())
        for side, sentences in enumerate((gold, predicted)):
            for number, tags in enumerate(sentences):
                tokens[side].update((number, at, tag) for at, tag in enumerate(tags) if gold[number][at] != MISSING)
                entities[side].update(
                    (number, first, last, kind)
                    for first, last, kind in chunks(tags)
                    if MISSING not in gold[number][max(first - 1, 0) : last + 2]
                )

        scores = score(*("|".join(map(" ".join, sentences)) for sentences in (gold, predicted)), labels)
        assert scores.labels == by_name(*tokens)
        assert scores.entities == by_name(*entities)
        assert scores.metrics == pytest.approx(
            {"accuracy": rates(*tokens)["recall"], "macro_f1": np.mean([row["f1"] for row in scores.labels.values()])}
            | {f"entity_{name}": rate for name, rate in rates(*entities).items()}
        )


def test_tags_without_a_prefix_have_no_entities():
    scores = score("NOUN NOUN VERB", "NOUN ADJ VERB", ["ADJ", "NOUN", "UNUSED", "VERB"])
    assert scores.metrics == pytest.approx({"accuracy": 2 / 3, "macro_f1": (0 + 2 / 3 + 1) / 3})
    assert scores.labels["ADJ"] == {"precision": 0, "recall": 0, "f1": 0, "support": 0}
    assert "UNUSED" not in scores.labels
    assert scores.entities == {}


@pytest.mark.parametrize(
    ("gold", "predicted", "precision", "recall"),
    [
        ("B-X I-X", "I-X I-X", 1, 1),
        ("B-X I-X", "B-X B-X", 0, 0),
        ("B-X B-Y", "B-X I-Y", 1, 1),
        ("B-X | B-X", "B-X | I-X", 1, 1),
        ("B-X E-X B-X E-X", "B-X I-X B-X I-X", 1, 1),
        ("B-X E-X I-X S-X I-X", "B-X L-X U-X U-X U-X", 1, 1),
        ("B-X-Y I-X-Z", "B-X-Y B-X-Z", 1, 1),
        ("B-X O B-Unseen", "B-X O O", 1, 0.5),
        ("B-X O", "O O", 0, 0),
        ("O O", "B-X O", 0, 0),
        ("B I O B", "I I O O", 1, 0.5),
        ("B-X ? I-X O B-Y", "B-X I-X I-X O B-Y", 1, 1),
        ("B-X ? O B-Y", "O B-Y O B-Y", 1, 1),
        ("? | B-X | ?", "O | B-X | B-X", 1, 1),
    ],
)
def test_entities(gold, predicted, precision, recall):
    metrics = score(gold, predicted).metrics
    assert (metrics["entity_precision"], metrics["entity_recall"]) == (precision, recall)
    assert metrics["entity_f1"] == pytest.approx(2 * precision * recall / (precision + recall or 1))


@pytest.mark.parametrize(
    ("tags", "labels", "are_chunk_tags"),
    [
        ("O O", "O B-X", False),
        ("B-X NOUN", "B-X NOUN", False),
        ("B-X B", "B-X B", False),
        ("B-X A-X", "B-X A-X", False),
        ("B-X O", "B-X O UNUSED", True),
        ("B O", "B O", False),
        ("B O", "B I O", True),
        ("B I", "B I", True),
        ("B I O", "A B I O", False),
    ],
)
def test_what_counts_as_chunk_tags(tags, labels, are_chunk_tags):
    scores = score(tags, tags, labels.split())
    assert ("entity_f1" in scores.metrics) == bool(scores.entities) == are_chunk_tags


@pytest.mark.parametrize("labels", [["O", "B-X"], ["O", "B", "I"]])
@pytest.mark.parametrize(("gold", "predicted"), [("", ""), ("? ?", "O O")])
def test_nothing_to_count(gold, predicted, labels):
    scores = score(gold, predicted, labels)
    assert set(scores.metrics.values()) == {0}
    assert scores.labels == scores.entities == {}


def test_scores_are_plain_numbers():
    scores = asdict(score("B-X O", "B-X B-Y"))
    assert json.loads(json.dumps(scores)) == scores


def test_many_labels_need_no_confusion_matrix():
    codes = np.arange(100_000)
    scores = measure(codes, codes, [f"B-{code}" for code in codes], codes == 0)
    assert set(scores.metrics.values()) == {1}


def overlap(pairs):
    """The F1 and the IoU of (gold, predicted) pairs; None if nothing is true or predicted."""
    wanted, given = ({at for at, pair in enumerate(pairs) if pair[side]} for side in (0, 1))
    both, either = len(wanted & given), len(wanted | given)
    return (2 * both / (both + either), both / either) if either else None


def by_sets(gold, predicted):
    rows = [[(g, p) for g, p in zip(*own, strict=True) if g >= 0] for own in zip(gold, predicted, strict=True)]
    pairs = [pair for row in rows for pair in row]
    f1, iou = np.mean([overlap(row) or (1, 1) for row in rows if row], axis=0)
    accuracy = np.mean([g == p for g, p in pairs])
    micro = (overlap(pairs) or (0,))[0]
    return {"accuracy": accuracy, "example_f1": f1, "micro_f1": micro, "hamming_loss": 1 - accuracy, "iou": iou}


def random_sets(seed, lengths):
    draw = np.random.default_rng(seed)
    gold = [draw.choice([-1, 0, 1], length, p=[0.3, 0.5, 0.2]) for length in lengths]
    return gold, [draw.random(length).round(2) ** 2 for length in lengths], np.cumsum([0, *lengths])


@pytest.mark.parametrize("seed", range(20))
def test_sets_of_labels(seed):
    gold, chances, starts = random_sets(seed, [5] * 6)
    predicted = np.array(chances) > 0.6
    scores = measure_sets(np.concatenate(gold), predicted.ravel(), starts, list("abcde"))
    columns = {
        name: [(g, p) for g, p in zip(wanted, given, strict=True) if g >= 0]
        for name, wanted, given in zip("abcde", np.transpose(gold), predicted.T, strict=True)
    }
    f1s = {name: overlap(pairs)[0] for name, pairs in columns.items() if overlap(pairs)}
    assert {name: row["f1"] for name, row in scores.labels.items()} == pytest.approx(f1s)
    assert scores.metrics == pytest.approx(by_sets(gold, predicted) | {"macro_f1": np.mean(list(f1s.values()))})
    assert json.loads(json.dumps(asdict(scores))) == asdict(scores)


@pytest.mark.parametrize("seed", range(20))
def test_ragged_sets_and_their_best_threshold(seed):
    gold, chances, starts = random_sets(seed, [0, 3, 1, 9, 0, 12, 2, 0])
    truths = {limit: by_sets(gold, [own > limit for own in chances]) for limit in THRESHOLDS.tolist()}
    flat = np.concatenate(gold), np.concatenate(chances)
    assert measure_sets(flat[0], flat[1] > 0.25, starts, None).metrics == pytest.approx(truths[0.25])
    threshold, f1 = best_threshold(flat[1], flat[0], starts)
    assert f1 == pytest.approx(truths[threshold]["example_f1"])
    assert f1 == pytest.approx(max(truth["example_f1"] for truth in truths.values()))


def test_a_bool_array_is_evaluated_as_a_set(tmp_path):
    (tmp_path / "m.pgm").write_text("input x[L] : real\nvar y[L] : bool\nfactor own = x[i] * y[i] for i in L\n")
    examples = [{"x": [1, 1, -1], "y": [True, False, None]}, {"x": [1, 1, 1]}, {"x": [-1] * 3, "y": [False] * 3}]
    scores = pgmlang.load(tmp_path / "m.pgm").evaluate(examples)
    assert scores == pytest.approx(
        {"accuracy": 0.8, "example_f1": 5 / 6, "micro_f1": 2 / 3, "macro_f1": 1 / 2, "hamming_loss": 0.2, "iou": 0.75}
    )
    assert list(scores.labels) == ["y[0]", "y[1]"]


def test_each_variable_is_evaluated_by_itself():
    model = pgmlang.compile(
        """input a[T], b[T] : int
        var pos[T] : {N, V}
        var chunk[T] : {"B-NP", "I-NP", O}
        factor p = [[1, 0], [0, 1]][a[t], pos[t]] for t in T
        factor c = [[1, 0, 0], [0, 1, 0], [0, 0, 1]][b[t], chunk[t]] for t in T"""
    )
    example = {"a": [0, 0, 1, 1], "b": [0, 1, 2, 0], "pos": list("NNVV"), "chunk": ["B-NP", "I-NP", "O", "O"]}
    scores = model.evaluate([example])
    assert (scores["pos.accuracy"], scores["chunk.accuracy"], scores["accuracy"]) == (1, 0.75, 0.875)
    assert scores["chunk.entity_f1"] == pytest.approx(2 / 3) and "pos.entity_f1" not in scores
    assert list(scores.variables["pos"].labels) == ["N", "V"]
    assert scores.to_dict()["variables"]["chunk"]["entities"]["NP"]["precision"] == 0.5
    alone = model.evaluate([example], observe=["pos"])
    assert alone["accuracy"] == 0.75 and "chunk.accuracy" not in alone
