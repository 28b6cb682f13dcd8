"""The comparison of Ganapathi, Vickrey, Duchi and Koller (2008): CAMEL's variants beside piecewise and the double loop.

Each method is trained with each strength of l2, to the same tolerance. The one that does best on the dev split
is scored on the test split, and its training time is given. Of those within 0.1 points, the quickest wins. The double
loop's inner tolerance is loose because on Corel's dev split a tighter one was several times slower and no better.

python benchmarks/camel.py [ner] [corel] [sowerby]
"""

import sys

import numpy as np
from common import need_data, table

import pgmlang

METHODS = {
    "piecewise": {"method": "piecewise"},
    "simple CAMEL": {"method": "camel", "entropy": "simple"},
    "convex CAMEL": {"method": "camel", "entropy": "convex"},
    "Bethe CAMEL": {"method": "camel", "entropy": "bethe"},
    "double loop": {"method": "likelihood", "inference": "bp", "residual": 0.01, "iterations": 150},
}


def compare(title, model, splits, score, methods, strengths):
    train, dev, test = splits
    model.fit(train, iterations=1)  # loads the kernels
    row = table(title, "method", "l2", "dev", "test", "seconds", "iterations", "rounds", "BP converged", "in test")
    for name, method in methods.items():
        tried = []
        for l2 in strengths:
            fitted = model.fit(train, **method, l2=l2)
            tried.append((score(fitted, dev)[0], fitted.history[0]["seconds"], l2, fitted))
            print(f"{name}, l2={l2}: dev {tried[-1][0]:.2f}, {tried[-1][1]:.1f} s", file=sys.stderr, flush=True)
        best = max(own[0] for own in tried)
        on_dev, seconds, l2, fitted = min((own for own in tried if own[0] >= best - 0.1), key=lambda own: own[1])
        (stage,), (on_test, result) = fitted.history, score(fitted, test)
        row(
            name,
            l2,
            f"{on_dev:.2f}",
            f"{on_test:.2f}",
            seconds,
            f"{stage['iterations']}{'' if stage['converged'] else ', not converged'}",
            stage["rounds"] if stage.get("rounds", 1) > 1 else "",
            f"{stage['bp_converged']:.1%}" if "bp_converged" in stage else "",
            "" if result.exact else f"{1 - len(result.unconverged) / len(test):.0%}",
        )


def ner():
    def entity_f1(fitted, data):
        result = fitted.evaluate(data)
        return 100 * result["entity_f1"], result

    paths = [need_data() / "sequence" / "conll2002" / f"ned.{part}.gz" for part in ("train", "testa", "testb")]
    for name, methods in (("ner_chain", {"chain": {}}), ("ner_skip", {"no edges": {"use": ["emission"]}, **METHODS})):
        model = pgmlang.load(name)
        compare(f"`{name}` on Dutch: entity F1", model, list(map(model.read, paths)), entity_f1, methods, (0.5, 2))


def pictures(name):
    import superpixels

    def pixel_accuracy(fitted, graphs):
        found = fitted.predict(graphs)
        right = sum(
            own["pixels"][np.arange(len(own["label"])), labels["label"]].sum()
            for own, labels in zip(graphs, found, strict=True)
        )
        return 100 * right / sum(own["pixels"].sum() for own in graphs), found

    methods = {"no edges": {"use": ["appearance"]}, **METHODS}
    compare(
        f"`segmentation` on {name.title()}: pixel accuracy",
        pgmlang.load("segmentation"),
        superpixels.split(name),
        pixel_accuracy,
        methods,
        (0.1, 1, 10),
    )


if __name__ == "__main__":
    for part in sys.argv[1:] or ("ner", "corel", "sowerby"):
        ner() if part == "ner" else pictures(part)
