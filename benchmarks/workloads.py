"""A job of modest size on made-up data for each bundled model, as `changes.py` runs it."""

from dataclasses import dataclass, field
from functools import partial

import numpy as np


@dataclass
class Workload:
    job: str  # infer, map or fit
    statements: list[str]  # each about another variable. The first two are never both true in the data
    data: object = None  # the inputs, or the examples
    constants: dict = field(default_factory=dict)
    options: dict = field(default_factory=dict)

    def prepare(self, model, labels):
        """Returns the job as a function. Each example gets these `labels` too."""
        data = [example | labels for example in self.data] if self.job == "fit" else self.data
        return partial(getattr(model, self.job), data, **self.options)


def eight(statement):
    return [f"({statement.format(at)})" for at in range(8)]


def picture(random, side):
    return np.kron(random.random((side // 10, side // 10)), np.ones((10, 10)))


def stereo(random):
    left = picture(random, 60) + random.normal(0, 0.02, (60, 60))
    return Workload("map", eight("d[5, {}] == 1"), {"left": left, "right": np.roll(left, -3, axis=1)})


def dense_crf(random):
    inputs = {"image": np.stack([picture(random, 150)] * 3, axis=-1), "soft": random.dirichlet(np.ones(5), (150, 150))}
    return Workload("infer", eight("label[5, {}] == 1"), inputs)


def ldpc(random):
    checks = np.concatenate([random.permutation(1200).reshape(-1, 6) for _ in range(3)])
    return Workload("map", eight("bit[{}]"), {"received": random.random(1200) < 0.04, "checks": checks})


def training(statement, examples, constants=None, **options):
    steps = {"epochs": 2, "holdout": 0} if options.pop("batches", False) else {"iterations": 10}
    return Workload("fit", eight(statement), examples, constants or {}, steps | options)


def label_sets(random):
    inputs = random.normal(size=(400, 50))
    labels = (inputs @ random.normal(size=(50, 30)) > 6) & (np.arange(30) > 0)
    return training("y[{}]", [{"x": x, "y": y} for x, y in zip(inputs, labels, strict=True)], batches=True)


def sentences(random, count):
    for length in random.integers(8, 25, count):
        numbers = random.zipf(1.3, length) % 500
        words = [f"{'w' if n % 9 else 'W'}{n}" for n in numbers]
        yield numbers, {"word": words, "pos": [f"P{n % 12}" for n in numbers]}


def tagger(name, random, documents=False):
    examples = []
    for numbers, words in sentences(random, 200):
        tags = ["O", *(("O", "O", "B-X", "B-Y", "B-Z")[n % 5] for n in numbers[1:])]
        examples.append(words | {name: tags} | ({"sentence": np.zeros(len(tags), int)} if documents else {}))
    return training(f'text({name}[{{}}]) == "B-X"', examples)


def parser(random):
    examples = [words | {"head": np.maximum(np.arange(len(n)) - 1, 0)} for n, words in sentences(random, 4)]
    return training("head[{}] == 3", examples, iterations=3)


def ocr(random):
    examples = [
        {"pixels": random.random((n, 64)), "letter": ["b", *random.choice(list("abcdefghij"), n - 1).tolist()]}
        for n in random.integers(8, 12, 200)
    ]
    return training('text(letter[{}]) == "a"', examples, batches=True)


def segmentation(random):
    cells = np.arange(100).reshape(10, 10)
    pairs = (cells[:, :-1], cells[:, 1:]), (cells[:-1], cells[1:])
    border = np.concatenate([np.stack(pair, axis=-1).reshape(-1, 2) for pair in pairs])
    examples = [
        {"look": random.normal(size=(100, 10)), "border": border, "label": ["b", *random.choice(list("abcde"), 99)]}
        for _ in range(20)
    ]
    return training('text(label[{}]) == "a"', examples)


def factorial(random):
    examples = [
        words | {"chunk": ["O", *(("O", "B-X", "I-X")[n % 3] for n in numbers[1:])]}
        for numbers, words in sentences(random, 100)
    ]
    return training('text(chunk[{}]) == "B-X"', examples)


def dawid_skene(random):
    """An example has one variable, so the statements are about its values."""
    examples = [
        {"worker": [f"w{n}" for n in random.choice(30, 5, replace=False)], "label": random.integers(8, size=5)}
        for _ in range(500)
    ]
    return training('text(truth) == "{}"', examples)


def denoiser(random):
    examples = [{"clean": clean, "noisy": clean + random.normal(0, 0.1)} for clean in random.random((8, 12, 12))]
    return training("clean[0, {}] > 0.999", examples, batches=True)


def horses(random):
    examples = [{"image": image, "mask": image[..., 0] > image[0, 0, 0]} for image in random.random((16, 12, 12, 3))]
    return training("mask[0, {}]", examples, batches=True)


def rbm(random):
    examples = [{"v": v} for v in (random.random((200, 64)) < 0.3) & (np.arange(64) > 0)]
    return training("v[{}]", examples, {"V": 64, "H": 32}, batches=True)


WORKLOADS = {
    "asia": lambda _: Workload("infer", [f"({name} == yes)" for name in ("asia", "smoke", "xray", "tub", "dysp")]),
    "casino": lambda random: Workload("infer", eight("die[{}] == loaded"), {"roll": random.integers(1, 7, 50_000)}),
    "chunking": partial(tagger, "chunk"),
    "dawid_skene": dawid_skene,
    "denoise": lambda random: Workload(
        "map", eight("white[5, {}]"), {"noisy": (picture(random, 200) > 0.5) ^ (random.random((200, 200)) < 0.1)}
    ),
    "denoiser": denoiser,
    "dense_crf": dense_crf,
    "factorial": factorial,
    "hmm": lambda random: training("state[{}] == 1", [{"x": x} for x in random.normal(size=(20, 100))]),
    "horses": horses,
    "hsmm": lambda random: training("state[{}] == 1", [{"x": x} for x in random.normal(size=(20, 100))]),
    "ising": lambda _: Workload("infer", eight("s[5, {}] == 1"), constants={"N": 200}),
    "ldpc": ldpc,
    "ner_chain": partial(tagger, "tag"),
    "ner_segments": partial(tagger, "tag"),
    "ner_skip": partial(tagger, "tag", documents=True),
    "ocr": ocr,
    "parser": parser,
    "queens": lambda _: Workload("map", eight("queen[{0}, 2 * {0}]"), constants={"N": 16}),
    "rbm": rbm,
    "segmentation": segmentation,
    "sprinkler": lambda _: Workload("infer", ["cloudy", "sprinkler", "rain", "wet"]),
    "stereo": stereo,
    "sudoku": lambda _: Workload("map", eight("cell[1, {}] == 4")),
    **dict.fromkeys(("binary_relevance", "blockmax", "low_rank", "mlp", "spen", "spen_paper"), label_sets),
}
