import sys

import pytest
from IPython.core.interactiveshell import InteractiveShell
from traitlets.config import Config

COINS = "const N = 2\nconst p = 0.5\nvar heads[N] : bool\nprob heads[i] = [1 - p, p] for i in N\n"


@pytest.fixture
def shell(tmp_path, monkeypatch):
    monkeypatch.setenv("IPYTHONDIR", str(tmp_path))
    monkeypatch.setitem(sys.modules, "__main__", sys.modules["__main__"])  # the shell replaces it
    shell = InteractiveShell.instance(config=Config(HistoryManager={"enabled": False}))
    assert shell.run_cell("%load_ext pgmlang").success
    yield shell
    InteractiveShell.clear_instance()


def test_a_cell_defines_a_variable(shell):
    assert shell.run_cell(f"%%pgm\n{COINS}").result is shell.user_ns["model"]
    shell.run_cell("count = 3")
    shell.run_cell(f"%%pgm coins N=$count p=0.25  # a bent one\n{COINS}")
    assert shell.user_ns["coins"].name == "coins"
    assert shell.run_cell("coins.infer()['heads'][:, 1].tolist()").result == pytest.approx([0.25] * 3)


@pytest.mark.parametrize(
    ("cell", "message"),
    [
        ("%%pgm m\nvar a : bool\nfactor f = b", "    3 | factor f = b"),
        (f"%%pgm m M=3\n{COINS}", "no constant or size 'M'"),
        (f"%%pgm m N\n{COINS}", "expected NAME=VALUE, but got 'N'"),
        (f"%%pgm class\n{COINS}", "cannot be the name of a Python variable"),
        (f"%%pgm m p='\n{COINS}", "never closed"),
    ],
)
def test_an_error_fails_the_cell_without_a_traceback(shell, capsys, cell, message):
    assert not shell.run_cell(cell).success
    shown = "".join(capsys.readouterr())
    assert message in shown
    assert "Traceback" not in shown and ".py" not in shown
    assert "m" not in shell.user_ns
