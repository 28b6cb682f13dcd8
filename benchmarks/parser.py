"""The bundled parser on UD English ParTUT, with gold parts of speech.

python benchmarks/parser.py [dev]

With `dev`, as for tuning, the test file is left alone.
"""

import resource
import sys

from common import fastest, need_data, table, timed

import pgmlang


def main():
    folder, model = need_data() / "sequence" / "ud-english-partut", pgmlang.load("parser")
    splits = {"dev": "en_partut-ud-dev.conllu"} | ({} if "dev" in sys.argv else {"test": "en_partut-ud-test.conllu"})
    train = model.read(folder / "en_partut-ud-train.conllu.gz")
    model.fit(train[:100], iterations=2).predict(train[:100])  # loads the kernels
    seconds, fitted = timed(lambda: model.fit(train))
    (stage,), lengths = fitted.history, train.columns["word"].shapes[:, 0]
    row = table("Dependency parsing on ParTUT", "measure", "value")
    for split, name in splits.items():
        row(f"unlabelled attachment on {split}, %", f"{100 * fitted.evaluate(folder / name)['uas']:.2f}")
    row("arcs in training", f"{(lengths**2).sum():,}")
    row("weights", f"{fitted.params['weight'].size:,}")
    row("features and grounding, s", seconds - stage["seconds"])
    row(f"training, {stage['iterations']} iterations, s", stage["seconds"])
    row("peak memory, GB", resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e6)
    (parsing,) = fastest(lambda: fitted.predict(train[:600]), rounds=2)
    row("parsing with features, words/s", f"{lengths[:600].sum() / parsing:,.0f}")


if __name__ == "__main__":
    main()
