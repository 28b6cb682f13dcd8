"""Energy networks: the table of Belanger and McCallum (2016), their block task, horses, and speed beside PyTorch.

Every choice is made on rows held out of the training file. PGMLANG_SEEDS sets the number of seeds (3).

python benchmarks/spen.py [bibtex] [delicious] [blocks] [horses] [speed] [training]
"""

import os
import re
import sys
import time

import numpy as np
from common import fastest, need_data, table, timed

import pgmlang
from pgmlang.base import resources

SEEDS = range(int(os.environ.get("PGMLANG_SEEDS", 3)))
EPOCHS = 6  # that are timed together, in both libraries
PUBLISHED = {
    "bibtex": {"binary_relevance": 37.2, "low_rank": 39.0, "mlp": 38.9, "spen_paper": 42.2},
    "delicious": {"binary_relevance": 26.5, "low_rank": 35.3, "mlp": 37.0, "spen_paper": 35.2},
}


def without_energy(name):
    """The same network and inference, and every stage that trains the network."""
    text = re.sub(r"(?m)^(energy |train .*learn=).*\n", "", resources.bundled_models()[name].read_text())
    return pgmlang.compile(re.sub(r"use=\[.*?\]", "use=[local]", text))


def files(name):
    return [next((need_data() / "multilabel" / name).glob(f"*-{part}.arff*")) for part in ("train", "test")]


def spread(values):
    return f"{100 * np.mean(values):.1f}" + (f" ± {100 * np.std(values, ddof=1):.1f}" if len(values) > 1 else "")


def multilabel(name, titles=("binary_relevance", "low_rank", "mlp", "spen_paper", "spen, no energy", "spen")):
    row = table(f"{name.title()}: test example F1", "model", "published", "ours")
    train, test = map(pgmlang.load("spen").read, files(name))
    for title in titles:
        model = without_energy("spen") if "no energy" in title else pgmlang.load(title)
        row(
            title,
            PUBLISHED[name].get(title, ""),
            spread([model.fit(train, seed=seed).evaluate(test)["example_f1"] for seed in SEEDS]),
        )


def block_task(count, seed, part=0):
    mixing = np.random.default_rng(seed).normal(size=(64, 16))
    x = np.random.default_rng([seed, part + 1]).normal(size=(count, 64))
    scores = (x @ mixing).reshape(count, 4, 4)
    return {"x": x, "y": (scores == scores.max(axis=2, keepdims=True)).reshape(count, 16)}


def blocks():
    row = table("The block task: test example F1", "examples", "linear", "MLP", "SPEN", "published")
    models = [without_energy("blockmax"), pgmlang.load("mlp", {"DROPOUT": 0.1}), pgmlang.load("blockmax")]
    for count, published in ((1500, "80.0, 81.6, 91.5"), (15000, "81.8, 96.3, 96.7")):
        options = {"epochs": 10} if count > 1500 else {}
        fitted = [[model.fit(block_task(count, seed), seed=seed, **options) for seed in SEEDS] for model in models]
        scores = [[own[seed].evaluate(block_task(5000, seed, 1))["example_f1"] for seed in SEEDS] for own in fitted]
        row(f"{count:,}", *map(spread, scores), published)
        if count == 1500:
            measurements = fitted[-1][0].params["C"]
    print(
        "\nThe measurements learned from 1,500 examples:\n\n"
        + "\n".join("    " + "".join(f"{c:5.1f}" for c in own) for own in measurements)
    )


def small_horses():
    """At 32x32, as is usual for this set. The first 200 are for training."""
    from PIL import Image

    def small(kind, number, mode):
        with Image.open(
            need_data() / "segmentation" / "weizmann-horses" / f"{kind}s" / f"{kind}-{number}.png"
        ) as image:
            return np.asarray(image.convert(mode).resize((32, 32), Image.Resampling.BOX)) / 255

    folder = need_data() / "segmentation" / "weizmann-horses" / "images"
    numbers = sorted(int(path.stem.partition("-")[2]) for path in folder.glob("*.png"))
    pictures = [{"image": small("image", n, "RGB"), "mask": small("mask", n, "L") > 0.5} for n in numbers]
    return pictures[:200], pictures[200:]


def horses():
    row, (train, test) = table("Weizmann horses, 32x32", "model", "IoU", "pixel accuracy"), small_horses()
    for title, model in (("horses, no energy", without_energy("horses")), ("horses", pgmlang.load("horses"))):
        result = model.fit(train).evaluate(test)
        row(title, *(f"{100 * result[metric]:.1f}" for metric in ("iou", "accuracy")))


def in_turns(*jobs, rounds, repeats):
    """Each has the cores to itself: after a job, both libraries' idle threads spin for a while."""
    times = [[(time.sleep(0.2), *fastest(job, rounds=repeats))[1] for job in jobs] for _ in range(rounds)]
    return np.min(times, axis=0).tolist()


def beside_pytorch(name, row):
    """Returns the largest difference between the predictions, and the seconds before pgmlang's first epoch."""
    import scipy.sparse
    import torch
    from spen_peer import Peer

    model = pgmlang.load("spen_paper")
    train, test = map(model.read, files(name))
    fitted = model.fit(train, epochs=5)
    peer = Peer(fitted.params)
    (x, y), (new, _) = (
        [torch.tensor(np.array([own[name] for own in data], np.float32)) for name in "xy"] for data in (train, test)
    )
    sparse_x, sparse_new = (scipy.sparse.csr_array(own.numpy()) for own in (x, new))
    ours = np.array([own["y"][:, 1] for own in fitted.predict(test, marginals=True)])
    difference = max(np.abs(ours - peer.predict(own).numpy()).max() for own in (new, sparse_new))

    def epochs(count):
        return lambda: fitted.fit(train, method="ssvm", rate=1e-4, batch=64, epochs=count)

    jobs = lambda: peer.predict(new), lambda: peer.predict(sparse_new), lambda: fitted.predict(test)
    *theirs, own = in_turns(*jobs, rounds=10, repeats=5)
    row(name.title(), "predict the test set", *theirs, own, f"{min(theirs) / own:.1f}x")
    jobs = [lambda own=own: [peer.epoch(own, y) for _ in range(EPOCHS)] for own in (x, sparse_x)]
    *theirs, none, all_ours = np.divide(in_turns(*jobs, epochs(0), epochs(EPOCHS), rounds=6, repeats=1), EPOCHS)
    row(name.title(), "an epoch of SSVM", *theirs, all_ours - none, f"{min(theirs) / (all_ours - none):.1f}x")
    return difference, none * EPOCHS


def speed():
    row = table("`spen_paper`", "data", "job", "PyTorch dense, s", "PyTorch sparse, s", "pgmlang, s", "speed-up")
    differences, waits = zip(*(beside_pytorch(name, row) for name in PUBLISHED), strict=True)
    print(f"\nThe largest difference from PyTorch's predictions is {max(differences):.0e}. Before its first epoch,")
    print(f"pgmlang takes {' and '.join(f'{wait:.1f} s' for wait in waits)} to ground and check the batches.")
    row, random = (
        table("Prediction for 500 examples", "labels", "seconds", "microseconds a label"),
        np.random.default_rng(0),
    )
    for labels in (100, 1000, 10000):
        sized = pgmlang.load("spen_paper", {"D": 100, "L": labels}).with_params({"c2": random.normal(size=15)})
        (seconds,) = fastest(lambda sized=sized: sized.predict({"x": np.ones((500, 100))}, tol=0), rounds=3)
        row(f"{labels:,}", seconds, 1e6 * seconds / 500 / labels)


def training():
    train = pgmlang.load("spen").read(files("bibtex")[0])
    print(f"\n`spen` trains on Bibtex in {timed(lambda: pgmlang.load('spen').fit(train))[0]:.0f} s")


if __name__ == "__main__":
    others = {own.__name__: own for own in (blocks, horses, speed, training)}
    for part in sys.argv[1:] or (*PUBLISHED, *others):
        multilabel(part) if part in PUBLISHED else others[part]()
