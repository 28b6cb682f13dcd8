import json
import shutil
import subprocess
import zipfile
from pathlib import Path

import numpy as np
import pytest

import pgmlang
from pgmlang.base.errors import Error
from pgmlang.io import files
from pgmlang.io.models import checkpoint
from tests.learning.stopping import DRIVER, at_step, stopped_at
from tests.learning.tagging import CHAIN, NAMED, SKIP, conll, sentences

DATA, DEV = sentences(20), sentences(10, seed=1)
STAGES = "train piecewise(learn=[emit], iterations=4)\ntrain likelihood(optimizer=adam, epochs=4, batch=8)\n"
FIXTURES = Path(__file__).parents[1] / "fixtures"


@pytest.fixture
def path(tmp_path):
    return tmp_path / "run.ckpt"


def assert_equal(found, expected):
    """Not bit for bit, since a kernel that has been compiled meanwhile rounds otherwise than in plain Python."""
    for name, values in expected.params.items():
        np.testing.assert_allclose(found.params[name], values, rtol=0, atol=5e-6)
    for own, wanted in zip(found.history, expected.history, strict=True):
        numbers = dict.fromkeys(["seconds", "curve", "objective", "disagreement"])
        assert own | numbers == wanted | numbers and own["curve"] == pytest.approx(wanted["curve"])


@pytest.mark.parametrize(
    ("text", "dev", "options", "steps"),
    [
        (CHAIN, None, {"l2": 0.01, "iterations": 40}, [2, 31]),
        (CHAIN, None, {"l1": 0.1, "l2": 1, "tol": 1e-4}, [7]),
        (CHAIN, DEV, {"l2": 0.01, "patience": 3}, [7, 11]),
        (CHAIN + SKIP, None, {"method": "camel", "l2": 1, "iterations": 35}, [11, 25]),
        (CHAIN, DEV, {"optimizer": "adam", "epochs": 6, "batch": 8, "average": 0.5}, [4]),
        (CHAIN + SKIP, None, {"method": "camel", "optimizer": "sgd", "epochs": 4, "batch": 8}, [3]),
        (CHAIN + STAGES, None, {"holdout": 0.2}, [3, 5, 7]),
    ],
)
def test_a_resumed_training_is_the_one_that_was_never_stopped(path, caplog, text, dev, options, steps):
    model = pgmlang.compile(text)
    expected = model.fit(DATA, dev, **options)
    for step in steps:
        path.unlink(missing_ok=True)
        with stopped_at(step):
            model.fit(DATA, dev, checkpoint=path, **options)
        left = sum(own["iterations"] for own in expected.history) - step + 1
        with at_step(left + 1, lambda: pytest.fail("it took steps again")):
            assert_equal(model.fit(DATA, dev, checkpoint=path, resume=True, **options), expected)
    with at_step(1, lambda: pytest.fail("it had finished")):
        assert_equal(model.fit(DATA, dev, checkpoint=path, resume=True, **options), expected)


def test_a_killed_command_resumes(cli, tmp_path):
    (tmp_path / "m.pgm").write_text(CHAIN)
    (tmp_path / "train.conll").write_text(conll(DATA))
    command = ["train", "m.pgm", "--data", "train.conll", "-O", "iterations=9", "-o", "m.pgmz"]
    command += ["--checkpoint", "run.ckpt"]
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    with subprocess.Popen([*DRIVER, "5", *command, "--resume"], **pipes) as driver:
        try:
            assert driver.stdout.readline() == "waiting\n"
        finally:
            driver.kill()
        assert "run.ckpt: there is no checkpoint yet, so training starts afresh" in driver.stderr.read()
    status, _, err = cli(*command)
    assert status == 1 and "run.ckpt: this checkpoint holds a training that is not finished" in err
    status, _, err = cli(*command, "--resume")
    assert status == 0 and "resuming stage 1 after 4 iterations" in err
    assert_equal(pgmlang.load("m.pgmz"), pgmlang.compile(CHAIN).fit(DATA, iterations=9))
    assert cli(*command, "-O", "l2=1")[0] == 0  # a finished one is replaced
    assert cli(*command[:-2], "--resume")[0] == 2


def test_ctrl_c_leaves_the_stage_to_be_resumed(path):
    def interrupt():
        raise KeyboardInterrupt

    model = pgmlang.compile(CHAIN)
    with at_step(4, interrupt):
        assert model.fit(DATA, checkpoint=path, iterations=8).history[0]["interrupted"]
    assert_equal(model.fit(DATA, checkpoint=path, resume=True, iterations=8), model.fit(DATA, iterations=8))


def test_a_checkpoint_of_another_training_is_refused(path):
    model, kept = pgmlang.compile(CHAIN), {"checkpoint": path, "resume": True, "iterations": 3}
    fitted = model.fit(DATA, **kept)
    changed = [{**DATA[0], "word": ["z", *DATA[0]["word"][1:]]}, *DATA[1:]]
    for message, attempt in [
        ("another model", lambda: pgmlang.compile(CHAIN + SKIP).fit(DATA, **kept)),
        ("other first weights", lambda: fitted.fit(DATA, **kept)),
        (r"other options: likelihood\(iterations=3\), not likelihood\(l2=2", lambda: model.fit(DATA, l2=2, **kept)),
        ("another seed", lambda: model.fit(DATA, seed=1, **kept)),
        ("other data", lambda: model.fit(changed, **kept)),
        ("other data", lambda: model.fit(DATA[::-1], **kept)),
        ("other dev data", lambda: model.fit(DATA, DEV, **kept)),
    ]:
        with pytest.raises(Error, match=f"run.ckpt: this checkpoint was made with {message}"):
            attempt()


def test_the_values_of_named_features_tell_data_apart(path):
    model = pgmlang.compile(NAMED)
    model.fit([{"x": [{"a": 1.0}, {"b": 2.0}], "tag": ["p", "q"]}], checkpoint=path, iterations=2)
    with pytest.raises(Error, match="other data"):
        model.fit([{"x": [{"a": 2.0}, {"b": 1.0}], "tag": ["p", "q"]}], checkpoint=path, iterations=2, resume=True)


def rewrite(path, **changes):
    with zipfile.ZipFile(path) as archive:
        members = {name: archive.read(name) for name in archive.namelist()}
    members["checkpoint.json"] = json.dumps(json.loads(members["checkpoint.json"]) | changes)
    with zipfile.ZipFile(path, "w") as archive:
        for name, content in members.items():
            archive.writestr(name, content)


def test_a_damaged_or_newer_checkpoint_is_refused(path):
    model = pgmlang.compile(CHAIN)
    with stopped_at(3):
        model.fit(DATA, checkpoint=path)
    whole = path.read_bytes()
    middle = whole.index(b"params/0.npy") + 300
    for content in (b"", whole[: len(whole) // 2], whole[:middle] + b"\xff" * 8 + whole[middle + 8 :], b"a O\n"):
        path.write_bytes(content)
        for resume in (True, False):
            with pytest.raises(Error, match=r"run\.ckpt: this checkpoint is damaged, or is no checkpoint"):
                model.fit(DATA, checkpoint=path, resume=resume)
        assert path.read_bytes() == content
    for changes, message in [
        ({"version": 2}, "format version 2, from a newer pgmlang"),
        ({"params": ["emit"]}, "damaged"),
        ({"stage": {"curve": "x"}}, "damaged"),
        ({"history": [{}]}, "damaged"),
    ]:
        path.write_bytes(whole)
        rewrite(path, **changes)
        with pytest.raises(Error, match=message):
            model.fit(DATA, checkpoint=path, resume=True)


def test_a_faulty_request_is_refused(tmp_path):
    for options, message in [
        ({"resume": True}, "no checkpoint to resume from"),
        ({"resume": "run.ckpt"}, "resume is True or False"),
        ({"checkpoint": tmp_path / "m.pgmz"}, "cannot be a .pgmz file"),
        ({"checkpoint": tmp_path / "no" / "run.ckpt"}, "there is no folder"),
        ({"checkpoint": tmp_path}, "is a directory"),
    ]:
        with pytest.raises(Error, match=message):
            pgmlang.compile(CHAIN).fit(DATA, **options)


def test_a_failed_write_leaves_the_last_checkpoint_and_training_goes_on(path, monkeypatch, caplog):
    def full(_):
        raise OSError(28, "No space left on device")

    with at_step(4, lambda: monkeypatch.setattr(files.os, "fsync", full)):
        assert pgmlang.compile(CHAIN).fit(DATA, checkpoint=path, iterations=6).history[0]["iterations"] == 6
    assert "no space left" in caplog.text and list(path.parent.iterdir()) == [path]
    assert len(checkpoint.read(path).stage["curve"]) == 3


def test_a_checkpoint_of_version_1_resumes(path):
    """The fixture must never be written again: it stands for files that users have."""
    case = json.loads((FIXTURES / "checkpoint1.json").read_text())
    saved = checkpoint.read(shutil.copy(FIXTURES / "checkpoint1.ckpt", path))
    model = pgmlang.compile(case["source"])
    found, expected = (
        model.fit(case["data"], case["data"], **own) for own in ({"checkpoint": path, "resume": True}, {})
    )
    assert found.history[0] == saved.history[0] and found.history[1]["curve"][:6] == saved.stage["curve"]
    np.testing.assert_allclose(found.params["w"], expected.params["w"], atol=1e-3)


@pytest.mark.parametrize("precision", ["single", "double"])
def test_a_network_with_dropout_and_standardised_inputs_resumes(path, precision):
    model = pgmlang.compile("""
        input x[D] : real
        var y[L] : bool
        param A[D, L] = randn(0.1)
        param a[L]
        factor own = (dropout(x, 0.2) @ A + a)[l] * y[l] for l in L
    """)
    x = np.random.default_rng(0).normal(5, 3, (16, 3))
    data, options = {"x": x, "y": x[:, :2] > 5}, {"epochs": 5, "batch": 4, "standardize": True, "precision": precision}
    with stopped_at(3):
        model.fit(data, checkpoint=path, **options)
    assert_equal(model.fit(data, checkpoint=path, resume=True, **options), model.fit(data, **options))
