import math

import numpy as np
import pytest

from pgmlang.base.errors import Error, Source
from pgmlang.io.models import uai_evidence, uai_results

SIZES = np.array([2, 2, 3])


def cases(text):
    found = uai_evidence.read(Source("e", text), SIZES)
    assert len(uai_evidence.read(Source("e", uai_evidence.write(found)), SIZES)) == len(found)
    return [dict(zip(case.variables.tolist(), case.states.tolist(), strict=True)) for case in found]


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("", [{}]),
        ("0", [{}]),
        ("1\n0\n", [{}]),
        ("1 2 2", [{2: 2}]),
        ("1\n2 2\n", [{2: 2}]),
        ("2 0 1 2 1", [{0: 1, 2: 1}]),
        ("2\n0 1\n2 1\n", [{0: 1, 2: 1}]),
        ("2\n0\n1 2 1\n", [{}, {2: 1}]),
        ("1\n2 0 1 2 1\n", [{0: 1, 2: 1}]),
        ("1 2 0 1 2 1", [{0: 1, 2: 1}]),
        ("3\n1 0 0\n\n1 0 1\n0", [{0: 0}, {0: 1}, {}]),
        ("2 1 1 1 1 # repeated", [{1: 1}]),
    ],
)
def test_both_layouts(text, expected):
    assert cases(text) == expected


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("1 3 0", "no such variable"),
        ("1 0 2", "states 0..1"),
        ("2\n0 0\n0 1", "two different"),
        ("2 0 1", "ends before"),
        ("1\n1 0\n2 1", "more after"),
        ("1 0 -1", "whole"),
    ],
)
def test_broken_evidence(text, words):
    with pytest.raises(Error, match=words):
        cases(text)


@pytest.mark.parametrize("text", ["PR\n2", "pr 1 2", "PR\n1\n7 L\n-BEGIN-\n1\n2 U\n"])
def test_pr_is_log10(text):
    assert uai_results.read_log_z(Source("r", text)) == pytest.approx(math.log(100))
    assert uai_results.write_log_z(math.log(100)) == "PR\n2\n"


def test_marginals_and_assignments():
    text, probabilities = "MAR\n3 2 0.25 0.75 2 1 0 3 0.5 0.2 0.3\n", [0.25, 0.75, 1, 0, 0.5, 0.2, 0.3]
    assert uai_results.write_marginals(np.array(probabilities), SIZES) == text
    for layout in (text, text.replace("\n3", "\n1\n3")):
        assert uai_results.read_marginals(Source("r", layout), SIZES).tolist() == probabilities
    assert uai_results.read_assignment(Source("r", "MPE\n1\n3 1 0 2"), SIZES).tolist() == [1, 0, 2]
    with pytest.raises(Error, match="no such state"):
        uai_results.read_assignment(Source("r", "MAP 3 1 2 2"), SIZES)
    with pytest.raises(Error, match="needs here"):
        uai_results.read_marginals(Source("r", text), SIZES[::-1])
