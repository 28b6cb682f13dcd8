"""`ner_chain` as a user of python-crfsuite would write it: the same features, from a CoNLL file.

python benchmarks/crfsuite_peer.py DATA MODEL [ITERATIONS] trains, and prints the objective after each iteration.
"""

import gzip
import json
import sys
from functools import cache
from itertools import groupby

import pycrfsuite


def sentences(path):
    with gzip.open(path, "rt", encoding="utf-8") as file:
        rows = (line.rstrip("\n").split(" ") for line in file)
        for is_token, run in groupby(rows, lambda row: len(row) > 1 and row[0] != "-DOCSTART-"):
            if is_token:
                yield list(run)


@cache
def shape(word):
    classes = ("X" if c.isupper() else "x" if c.islower() else "d" if c.isdigit() else c for c in word)
    return "".join(symbol for symbol, _ in groupby(classes))


def features(sentence):
    words = [row[0] for row in sentence]
    around = {"lower": map(str.lower, words), "shape": map(shape, words), "pos": (row[1] for row in sentence)}
    padded = {name: ["<start>", "<start>", *values, "<end>", "<end>"] for name, values in around.items()}
    return [
        [
            "bias",
            f"word={word}",
            *[f"prefix{n}={word[:n]}" for n in (1, 2, 3, 4)],
            *[f"suffix{n}={word[-n:]}" for n in (1, 2, 3, 4)],
            *[f"{name}{k}={values[t + k]}" for name, values in padded.items() for k in range(5)],
        ]
        for t, word in enumerate(words)
    ]


def train(data, model, iterations=None):
    """With no limit, it stops by CRFsuite's own rule."""
    trainer = pycrfsuite.Trainer(verbose=True)
    trainer.on_iteration = trainer.on_start = trainer.on_featgen_progress = trainer.on_featgen_end = lambda *_: None
    trainer.on_prepared = trainer.on_optimization_end = trainer.on_end = lambda *_: None
    for sentence in sentences(data):
        trainer.append(features(sentence), [row[-1] for row in sentence])
    limit = {"max_iterations": int(iterations)} if iterations else {}
    trainer.set_params({"c2": 1.0, "feature.possible_states": True, "feature.possible_transitions": True, **limit})
    trainer.train(model)
    return [step["loss"] for step in trainer.logparser.iterations]


def tagger(model):
    opened = pycrfsuite.Tagger()
    opened.open(str(model))
    return lambda data: [opened.tag(features(sentence)) for sentence in sentences(data)]


if __name__ == "__main__":
    print(json.dumps(train(*sys.argv[1:])))
