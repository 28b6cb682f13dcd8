"""Damaged models and files either work or raise `pgmlang.Error`. PGMLANG_FUZZ_ROUNDS makes the search longer."""

import contextlib
import io
import os
import random
import re

import numpy as np
import pytest

import pgmlang
from pgmlang.base import resources
from pgmlang.base.errors import Source
from pgmlang.io import inputs
from pgmlang.io.models import uai_evidence, uai_results
from tests.io import test_inputs, test_networks
from tests.language import test_errors, test_meaning

ROUNDS = int(os.environ.get("PGMLANG_FUZZ_ROUNDS", "1500"))
TOKEN = re.compile(r'\d+\.\d+|\w+|"[^"\n]*"|\.\.|\*\*|//|[=!<>]=|\s+|.', re.DOTALL)
ODD = [
    "0",
    "-1",
    "1e300",
    "99999999999",
    "nan",
    "inf",
    "[]",
    '""',
    "\0",
    "é",
    "\n",
    " ",
    ":",
    "true",
    "0.5",
    "log(0)",
    "(1, 2)",
    "bool",
    "x",
    "[0]",
]


def damaged(text, pool, rng, start=0):
    tokens = TOKEN.findall(text[start:])
    for _ in range(rng.choice([1, 1, 1, 2, 3])):
        at = rng.randrange(len(tokens))
        alike = [
            token for token in rng.sample(pool, 20) if token[0].isalnum() == tokens[at][0].isalnum() and token.strip()
        ]
        choices = [[], [tokens[at]] * 2, [rng.choice(ODD)], [rng.choice(pool)], *[alike[:1]] * 4]
        tokens[at : at + 1] = rng.choice(choices) if len(tokens) > 1 else tokens
    return text[:start] + "".join(tokens)


@pytest.fixture
def only_clear_errors():
    """A context in which anything but a `pgmlang.Error` fails the test. So does a test in which all inputs fare alike,
    as they would if a reader refused everything."""
    outcomes = set()

    @contextlib.contextmanager
    def attempt(subject):
        try:
            yield
        except pgmlang.Error:
            outcomes.add("refused")
        except Exception as failure:
            failure.add_note(repr(subject))
            raise
        else:
            outcomes.add("accepted")

    yield attempt
    assert outcomes == {"accepted", "refused"}


def assert_sound(model, data):
    beliefs = model.infer(data, memory="50MB", seconds=0.01)
    assert np.isfinite(beliefs.log_z)
    assert all(np.allclose(beliefs[name].sum(axis=-1), 1) for name in beliefs)


def test_models(only_clear_errors):
    rng, plain = (
        random.Random(0),
        {"roll": [1, 6, 2], "noisy": np.eye(3), "left": np.eye(3), "right": np.eye(3), "y": [0.5]},
    )
    seeds = [(test_meaning.HEAD + case[0], len(test_meaning.HEAD), test_meaning.INPUTS) for case in test_meaning.CASES]
    seeds += [(test_errors.HEAD + case[0], len(test_errors.HEAD), test_errors.INPUTS) for case in test_errors.BROKEN]
    texts = [re.sub("#.*", "", path.read_text()) for path in resources.bundled_models().values()] + [
        test_meaning.GAUSSIAN
    ]
    seeds += [(text, 0, {name: v for name, v in plain.items() if f"{name}[" in text}) for text in texts] * 4
    pool = [token for text, start, _ in seeds for token in TOKEN.findall(text[start:])]
    for _ in range(2 * ROUNDS):
        text, start, data = rng.choice(seeds)
        text = damaged(text, pool, rng, start)
        with only_clear_errors(text):
            assert_sound(pgmlang.compile(text), data)


@pytest.mark.parametrize("name", ["commented.bif", "table.bif", "model.xmlbif", "old.xml", "model.uai"])
def test_model_files(tmp_path, name, only_clear_errors):
    rng, original = random.Random(0), test_networks.FORMS[name]
    for _ in range(ROUNDS // 3):
        text = damaged(original, TOKEN.findall(original), rng)
        (tmp_path / name).write_text(text[: rng.randrange(len(text) * 10)])
        with only_clear_errors(text):
            assert_sound(pgmlang.load(tmp_path / name), None)


def test_evidence_and_results(only_clear_errors):
    rng, sizes = random.Random(0), np.array([2, 3])
    readers = [
        ("2\n1 0 1\n2 0 0 1 2\n", uai_evidence.read),
        ("MAR\n2 2 0.5 0.5 3 1 0 0", uai_results.read_marginals),
        ("MPE\n1\n2 1 2", uai_results.read_assignment),
        ("PR\n1\n-BEGIN-\n2.5 L", lambda source, _: uai_results.read_log_z(source)),
    ]
    for _ in range(ROUNDS):
        text, read = rng.choice(readers)
        text = damaged(text, TOKEN.findall(text) * 5, rng)
        with only_clear_errors(text):
            read(Source("f", text), sizes)


def test_input_files(tmp_path, only_clear_errors):
    from PIL import Image

    rng, picture = random.Random(0), io.BytesIO()
    Image.new("RGB", (3, 2)).save(picture, "PNG")
    binary = {"f.png": picture.getvalue(), "f.pgm": b"P5 2 1 255 ab", "f.npy": test_inputs.saved(np.save, np.eye(2))}
    binary["f.npz"] = test_inputs.saved(np.savez_compressed, m=np.eye(2))
    tables = ['title\n,m,v\n1,"2.5",3\n4,5,6\n', "sep=;\n1,5;2\n\n3;4\n", "die\nfair loaded\nfair\n", "1 2\n3 4"]
    for _ in range(ROUNDS):
        if rng.random() < 0.3:
            name, content = rng.choice(list(binary.items()))
            at = rng.randrange(len(content))
            content = content[:at] + rng.randbytes(rng.randrange(3)) + content[at + 1 :]
        else:
            name, content = (
                rng.choice(["f.csv", "f.txt"]),
                damaged(rng.choice(tables), TOKEN.findall("".join(tables)), rng).encode(),
            )
        (tmp_path / name).write_bytes(content)
        wanted = rng.choice(
            [test_inputs.MATRIX, test_inputs.VECTOR, test_inputs.DIE, test_inputs.Wanted("m", (), True)]
        )
        with only_clear_errors(content):
            inputs.read(tmp_path / name, wanted)
