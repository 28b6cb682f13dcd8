"""Chain CRFs: beside CRFsuite, with a loop in one example, growth with the data, and the other bundled chains.

python benchmarks/crf.py [peer] [corpora [dutch] [conll2000] [wikigold] [partut]] [loop] [growth] [accuracy]
"""

import gzip
import json
import os
import subprocess
import sys
import tempfile
from functools import partial
from pathlib import Path

import numpy as np
from common import fastest, need_data, table, timed

import pgmlang
from pgmlang.learning.metrics import measure

PROGRAM = Path(sys.executable).with_name("pgmlang")
CORPORA = "dutch", "conll2000", "wikigold", "partut"


def dutch(part):
    return need_data() / "sequence" / "conll2002" / f"ned.{part}.gz"


def process(*arguments):
    """The seconds, peak megabytes and JSON output of a whole command."""

    def run():
        environment = {**os.environ, "PYTHONDONTWRITEBYTECODE": ""}
        with subprocess.Popen(arguments, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL, env=environment) as child:
            output = json.loads(child.stdout.read())
            return round(os.wait4(child.pid, 0)[2].ru_maxrss / 1000), output

    seconds, (megabytes, output) = timed(run)
    return seconds, megabytes, output


def train(data, saved, *flags):
    return process(PROGRAM, "train", "ner_chain", "--data", data, "-o", saved, "--json", *flags)


def quality(model, path, tags):
    """The entity F1 of some tags for a file, in percent; or their accuracy, if they mark no spans."""
    gold = [example["tag"] for example in model.read(path)]
    labels, codes = np.unique(np.concatenate([*gold, *tags]).astype(str), return_inverse=True)
    starts = np.concatenate([np.arange(len(sentence)) == 0 for sentence in gold])
    metrics = measure(*np.split(codes, 2), labels.tolist(), starts).metrics
    return 100 * metrics.get("entity_f1", metrics["accuracy"])


def peer(folder):
    import crfsuite_peer

    script, ours, theirs = crfsuite_peer.__file__, folder / "ner.pgmz", folder / "ner.crfsuite"
    train(dutch("train"), ours, "-O", "iterations=2")  # compiles the kernels
    row = table(
        "From file to saved model", "trainer", "iterations", "objective", "seconds", "peak MB", "F1 testa", "F1 testb"
    )
    seconds, megabytes, output = train(dutch("train"), ours)
    model, (stage,) = pgmlang.load(ours), output["stages"]
    scores = [f"{100 * model.evaluate(dutch(part))['entity_f1']:.2f}" for part in ("testa", "testb")]
    row("pgmlang", stage["iterations"], f"{stage['objective']:.1f}", seconds, megabytes, *scores)
    for name, limit in (("CRFsuite, 100 iterations", ["100"]), ("CRFsuite, until it stops", [])):
        taken, megabytes, curve = process(sys.executable, script, dutch("train"), theirs, *limit)
        tag = crfsuite_peer.tagger(theirs)
        scores = [f"{quality(model, dutch(part), tag(dutch(part))):.2f}" for part in ("testa", "testb")]
        row(name, len(curve), f"{curve[-1]:.1f}", f"{taken:.3g} ({taken / seconds:.1f}x)", megabytes, *scores)
    row = table("Tagging from a file of text, with the model loaded", "file", "CRFsuite, s", "pgmlang, s", "speed-up")
    for part in ("testb", "train"):
        slow, fast = fastest(lambda part=part: tag(dutch(part)), lambda part=part: model.predict(dutch(part)))
        row(part, slow, fast, f"{slow / fast:.1f}x")


def other_corpus(name, folder):
    """Writes a corpus as two files of words, parts of speech and tags, for training and testing."""
    sequence, reader = need_data() / "sequence", pgmlang.load("ner_chain")

    def rows(path, columns):
        examples = reader.read(path, columns=columns)
        return [list(zip(example["word"], example["pos"], example["tag"], strict=True)) for example in examples]

    def universal(path):
        text = (gzip.decompress(path.read_bytes()) if path.suffix == ".gz" else path.read_bytes()).decode()
        sentences = ([line.split("\t") for line in block.splitlines()] for block in text.strip().split("\n\n"))
        return [[(row[1].replace(" ", "_"), "-", row[3]) for row in rows if row[0].isdigit()] for rows in sentences]

    if name == "wikigold":  # it has no parts of speech, and no split: the last fifth is the test
        lines = gzip.decompress((sequence / "wikigold" / "wikigold.conll.txt.gz").read_bytes()).decode().split("\n")
        (folder / "all.conll").write_text("\n".join(line.replace(" ", " - ") for line in lines), "utf-8")
        sentences = rows(folder / "all.conll", "word,pos,tag")
        parts = sentences[: 4 * len(sentences) // 5], sentences[4 * len(sentences) // 5 :]
    elif name == "partut":  # the tags are the parts of speech
        parts = [universal(next(sequence.glob(f"ud-english-partut/*-{part}.conllu*"))) for part in ("train", "test")]
    else:
        parts = [rows(sequence / "conll2000" / f"{part}.txt.gz", "word,pos,tag") for part in ("train", "test")]
    paths = folder / "train.conll.gz", folder / "test.conll.gz"
    for path, sentences in zip(paths, parts, strict=True):
        text = "".join("".join(" ".join(row) + "\n" for row in sentence) + "\n" for sentence in sentences)
        path.write_bytes(gzip.compress(text.encode()))
    return paths


def corpora(folder):
    """`ner_chain` stops about as far from its minimum as CRFsuite is from its own at 100 iterations."""
    import crfsuite_peer

    ours, theirs = folder / "ner.pgmz", folder / "ner.crfsuite"
    headings = "corpus", "trainer", "iterations", "seconds", "speed-up", "test F1, or accuracy"
    row = table("`ner_chain` from file to saved model", *headings)
    for name in [name for name in CORPORA if name in sys.argv] or CORPORA:
        training, test = (dutch("train"), dutch("testb")) if name == "dutch" else other_corpus(name, folder)
        train(training, ours, "-O", "iterations=1")  # compiles the kernels
        peer_seconds, _, curve = process(sys.executable, crfsuite_peer.__file__, training, theirs, "100")
        score = quality(pgmlang.load(ours), test, crfsuite_peer.tagger(theirs)(test))
        row(name, "CRFsuite", len(curve), peer_seconds, "", f"{score:.2f}")
        for trainer, flags in (("pgmlang", ()), ("pgmlang, tol=1e-4", ("-O", "tol=1e-4"))):
            seconds, _, output = train(training, ours, *flags)
            model = pgmlang.load(ours)
            score = quality(model, test, [example["tag"] for example in model.predict(test)])
            speed_up = f"{peer_seconds / seconds:.1f}x"
            row(name, trainer, output["stages"][0]["iterations"], seconds, speed_up, f"{score:.2f}")


def loop(_):
    """Each example lists its extra edges. In the second data set, one example has one, which closes a loop."""
    random = np.random.default_rng(0)
    chain = """
        input x[T, 50] : real
        var y[T] : 0..8
        param w[50, 9], step[9, 9]
        factor emission = (x[t] @ w)[y[t]] for t in T
        factor transition = step[y[s], y[t]] for s, t in chain(T)"""
    linked = """
        input links[E, 2] : int
        factor link = step[y[s], y[t]] for s, t in edges(links)"""
    plain = [{"x": random.normal(size=(n, 50)), "y": random.integers(9, size=n)} for n in random.integers(5, 40, 1200)]
    links = [np.array([[0, 4]]), *[np.empty((0, 2), int)] * (len(plain) - 1)]
    with_loop = [example | {"links": some} for example, some in zip(plain, links, strict=True)]
    jobs = [(pgmlang.compile(chain), plain), (pgmlang.compile(chain + linked), with_loop)]
    fits = [partial(model.fit, data, iterations=30, tol=0) for model, data in jobs]
    predictions = [partial(fit().predict, data) for fit, (_, data) in zip(fits, jobs, strict=True)]
    row = table("1,200 chains, of which one has a loop", "call", "without the loop, s", "with it, s", "ratio")
    for name, calls in (("fit", fits), ("predict", predictions)):
        without, with_it = fastest(*calls, rounds=3)
        row(name, without, with_it, f"{with_it / without:.2f}")


def growth(folder):
    """Each copy marks its words, so that the vocabulary grows as it would with new text, and faster."""
    lines = gzip.decompress(dutch("train").read_bytes()).decode().split("\n")
    row = table("Growth, at 40 iterations", "data", "parameters", "seconds", "peak MB")
    for name, marks in (
        ("Dutch", [""]),
        ("ten times over", [""] * 10),
        ("ten times, with new words", ["", *"abcdefghi"]),
    ):
        marked = (
            line if line.startswith("-DOC") else line.replace(" ", mark + " ", 1) for mark in marks for line in lines
        )
        (folder / "data.conll").write_text("\n".join(marked), "utf-8")
        seconds, megabytes, output = train(
            folder / "data.conll", folder / "ner.pgmz", "-O", "iterations=40", "-O", "tol=0"
        )
        row(name, f"{output['parameters']:,}", seconds, megabytes)


def accuracy(_):
    row, sequence = table("Other chains", "model", "data", "seconds", "test"), need_data() / "sequence"
    chunker = pgmlang.load("chunking").fit(sequence / "conll2000" / "train.txt.gz")
    score = chunker.evaluate(sequence / "conll2000" / "test.txt.gz")["entity_f1"]
    row("`chunking`", "CoNLL-2000", chunker.history[0]["seconds"], f"F1 {100 * score:.2f}")
    path = sequence / "ocr" / "letter.data.gz"
    rows = (line.split("\t", 6) for line in gzip.decompress(path.read_bytes()).decode().splitlines())
    folds = np.array([int(row[5]) for row in rows if row[2] == "-1"])  # of each word, from its last letter
    words = pgmlang.load("ocr").read(path)
    reader = pgmlang.load("ocr").fit(words[folds != 0])
    score = reader.evaluate(words[folds == 0])["accuracy"]
    row("`ocr`", "Taskar's letters, fold 0 held out", reader.history[0]["seconds"], f"accuracy {100 * score:.2f}")


if __name__ == "__main__":
    for part in (peer, corpora, loop, growth, accuracy):
        if part.__name__ in sys.argv[1:] or len(sys.argv) == 1:
            with tempfile.TemporaryDirectory() as scratch:
                part(Path(scratch))
