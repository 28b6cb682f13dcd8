"""The bundled parser on UD English ParTUT, with gold parts of speech. `--test` scores the test file, and not dev."""

import resource
import sys

from common import fastest, need_data, table, timed

import pgmlang


def main():
    folder, model = need_data() / "sequence" / "ud-english-partut", pgmlang.load("parser")
    split = "test" if "--test" in sys.argv else "dev"
    train = model.read(folder / "en_partut-ud-train.conllu.gz")
    held_out = model.read(folder / f"en_partut-ud-{split}.conllu")
    model.fit(train[:100], iterations=2).predict(train[:100])  # loads the kernels
    seconds, fitted = timed(lambda: model.fit(train))
    (stage,), lengths = fitted.history, train.columns["word"].shapes[:, 0]
    row = table(f"Dependency parsing, ParTUT {split}", "measure", "value")
    row("UAS, %", f"{100 * fitted.evaluate(held_out)['uas']:.2f}")
    row("arcs in training", f"{(lengths**2).sum():,}")
    row("weights", f"{fitted.params['weight'].size:,}")
    row("features and grounding, s", seconds - stage["seconds"])
    row(f"training, {stage['iterations']} iterations, s", stage["seconds"])
    row("peak memory, GB", resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e6)
    (parsing,) = fastest(lambda: fitted.predict(train[:600]), rounds=2)
    row("parsing with features, words/s", f"{lengths[:600].sum() / parsing:,.0f}")


if __name__ == "__main__":
    main()
