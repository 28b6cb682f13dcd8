import sys

import pytest

from pgmlang.base.progress import Bar


@pytest.mark.parametrize("terminal", [False, True])
def test_a_bar_ends_with_its_summary_and_only_a_terminal_gets_carriage_returns(capsys, monkeypatch, terminal):
    monkeypatch.setattr(sys.stderr, "isatty", lambda: terminal)
    bar = Bar("likelihood")
    for done in (1, 2):
        bar(done, 10, "objective 3.5")
    bar.finish("converged")
    shown = capsys.readouterr().err
    assert "1/10" in shown and "objective 3.5" in shown and shown.endswith("likelihood converged\n")
    assert ("\r" in shown) == terminal
