"""Chain CRFs: beside CRFsuite on Dutch names, growth with the data, and the accuracy of the other bundled chains.

python benchmarks/crf.py [peer] [growth] [accuracy]
"""

import gzip
import json
import os
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
from common import fastest, need_data, table, timed

import pgmlang
from pgmlang.learning.metrics import measure

PROGRAM = Path(sys.executable).with_name("pgmlang")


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


def entity_f1(model, part, tags):
    """Of CRFsuite's labels."""
    gold = [example["tag"] for example in model.read(dutch(part))]
    labels, codes = np.unique(np.concatenate([*gold, *tags]).astype(str), return_inverse=True)
    starts = np.concatenate([np.arange(len(own)) == 0 for own in gold])
    return 100 * measure(*np.split(codes, 2), labels.tolist(), starts).metrics["entity_f1"]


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
        scores = [f"{entity_f1(model, part, tag(dutch(part))):.2f}" for part in ("testa", "testb")]
        row(name, len(curve), f"{curve[-1]:.1f}", f"{taken:.3g} ({taken / seconds:.1f}x)", megabytes, *scores)
    row = table("Tagging from a file of text, with the model loaded", "file", "CRFsuite, s", "pgmlang, s", "speed-up")
    for part in ("testb", "train"):
        slow, fast = fastest(lambda part=part: tag(dutch(part)), lambda part=part: model.predict(dutch(part)))
        row(part, slow, fast, f"{slow / fast:.1f}x")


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
    for part in (peer, growth, accuracy):
        if part.__name__ in sys.argv[1:] or len(sys.argv) == 1:
            with tempfile.TemporaryDirectory() as scratch:
                part(Path(scratch))
