"""Trains the bundled model `ner_chain` on made-up sentences, and tags one whose names it has never seen."""

import logging

import numpy as np

import pgmlang

logging.basicConfig(format="%(message)s")
logging.getLogger("pgmlang").setLevel(logging.INFO)  # says when kernels are being compiled

PATTERNS = [
    "PER lives in LOC",
    "PER joined ORG in LOC",
    "in LOC , ORG hired PER",
    "ORG said that PER left",
    "it rained",
]
SYLLABLES = ["ba", "den", "ki", "lor", "mu", "ri", "sa", "tov"]
random = np.random.default_rng(0)


def sentence():
    """Every kind of name is made of the same syllables, so only the words around it tell which it is."""
    words, tags = [], []
    for item in random.choice(PATTERNS).split():
        length = random.integers(1, 3) if item.isupper() else 0
        words += ["".join(random.choice(SYLLABLES, 3)).title() for _ in range(length)] or [item]
        tags += [f"B-{item}", f"I-{item}"][:length] or ["O"]
    return {"word": words, "pos": ["_"] * len(words), "tag": tags}


tagger = pgmlang.load("ner_chain").fit([sentence() for _ in range(300)])
print(f"entity F1 on 100 new sentences: {tagger.evaluate([sentence() for _ in range(100)])['entity_f1']:.3f}")

words = ["Ada", "Lovelace", "joined", "Acme", "in", "London"]
(labels,) = tagger.predict([{"word": words, "pos": ["_"] * len(words)}])
print(*(f"{word}/{tag}" for word, tag in zip(words, labels["tag"], strict=True)))
