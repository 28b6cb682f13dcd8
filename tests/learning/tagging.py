"""A small tagger with hard constraints, and made-up sentences for it."""

import numpy as np

CHAIN = """\
data conll(columns=[word, tag])
domain Tag = {"O", "B-X", "I-X"}
input word[T] : text
var tag[T] : Tag
features f[t] = {1, word[t], word[t - 1]}
param emit[f, Tag], step[Tag, Tag]
factor emission = (f[t] @ emit)[tag[t]] for t in T
factor transition = step[tag[s], tag[t]] for s, t in chain(T)
"""
BIO = 'require not (tag[s] == "O" and tag[t] == "I-X") for s, t in chain(T)\n'
SKIP = "param link[Tag, Tag]\nfactor same = link[tag[s], tag[t]] for s, t in skip(word)\n"


def sentences(count, seed=0, longest=6):
    rng, data = np.random.default_rng(seed), []
    for length in rng.integers(1, longest + 1, count):
        tags = [0]
        for _ in range(length):
            tags.append(rng.integers(3 if tags[-1] else 2))
        words = ["abcdefg"[2 * tag + rng.integers(3)] for tag in tags[1:]]
        data.append({"word": words, "tag": [("O", "B-X", "I-X")[tag] for tag in tags[1:]]})
    return data


def conll(data):
    return "".join("".join(map("{} {}\n".format, own["word"], own["tag"])) + "\n" for own in data)


NAMED = """
    domain Tag = auto
    input x[T] : features
    var tag[T] : Tag
    param emit[x, Tag], step[Tag, Tag]
    factor emission = (x[t] @ emit)[tag[t]] for t in T
    factor transition = step[tag[s], tag[t]] for s, t in chain(T)
"""
