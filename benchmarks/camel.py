"""The comparison of Ganapathi, Vickrey, Duchi and Koller (2008): CAMEL's variants beside piecewise and the double loop.

Each method is trained with every setting in its list, to the same tolerance. The one that does best on the dev split
is scored on the test split, and its training time is given. Of settings within 0.1 points, the quickest wins.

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
    "double loop": {"method": "likelihood", "inference": "bp"},
}


def compare(title, model, splits, score, methods, settings):
    """`settings` gives a method's list from its name."""
    train, dev, test = splits
    model.fit(train, iterations=1)  # loads the kernels
    row = table(title, "method", "setting", "dev", "test", "seconds", "iterations", "rounds", "BP converged", "in test")
    for name, method in methods.items():
        tried = []
        for setting in settings(name):
            fitted = model.fit(train, **method, **setting)
            tried.append((score(fitted, dev)[0], fitted.history[0]["seconds"], setting, fitted))
            print(f"{name} {setting}: dev {tried[-1][0]:.2f}, {tried[-1][1]:.1f} s", file=sys.stderr, flush=True)
        best = max(own[0] for own in tried)
        on_dev, seconds, setting, fitted = min((own for own in tried if own[0] >= best - 0.1), key=lambda own: own[1])
        (stage,), (on_test, result) = fitted.history, score(fitted, test)
        row(
            name,
            ", ".join(f"{key}={value:g}" for key, value in setting.items()),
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

    def settings(name):
        return [{"l2": l2, **({"residual": 1e-3} if name == "double loop" else {})} for l2 in (0.5, 2)]

    paths = [need_data() / "sequence" / "conll2002" / f"ned.{part}.gz" for part in ("train", "testa", "testb")]
    for name, methods in (("ner_chain", {"chain": {}}), ("ner_skip", {"no edges": {"use": ["emission"]}, **METHODS})):
        model = pgmlang.load(name)
        compare(f"`{name}` on Dutch: entity F1", model, list(map(model.read, paths)), entity_f1, methods, settings)


def pictures(name):
    import superpixels

    def pixel_accuracy(fitted, graphs):
        found = fitted.predict(graphs)
        right = sum(
            own["pixels"][np.arange(len(own["label"])), labels["label"]].sum()
            for own, labels in zip(graphs, found, strict=True)
        )
        return 100 * right / sum(own["pixels"].sum() for own in graphs), found

    def settings(method):
        inner = [{"residual": 1e-2}, {"residual": 1e-4}] if method == "double loop" else [{}]
        return [{"l2": l2, **own} for l2 in (0.1, 1, 10) for own in inner]

    methods = {"no edges": {"use": ["appearance"]}, **METHODS}
    compare(
        f"`segmentation` on {name.title()}: pixel accuracy",
        pgmlang.load("segmentation"),
        superpixels.split(name),
        pixel_accuracy,
        methods,
        settings,
    )


if __name__ == "__main__":
    for part in sys.argv[1:] or ("ner", "corel", "sowerby"):
        ner() if part == "ner" else pictures(part)
