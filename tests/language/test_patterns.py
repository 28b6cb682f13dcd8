import itertools
import re

import pytest

import pgmlang
from pgmlang.base.errors import TooLarge
from pgmlang.language import patterns


def tagger(pattern):
    return pgmlang.compile(
        f'input word[T] : text\nvar y[T] : bool\nfactor f = (2 * matches(word[t], "{pattern}") - 1) * y[t] for t in T'
    )


@pytest.mark.parametrize("pattern", ["^(a+)+$", "^[A-Z]{2,}", r"\d+(\.\d{1,3})?$", "(?i)é|^$", r"(\w)\1"])
def test_patterns_match_as_in_python(pattern):
    words = ["aaa", "aab", "NATO", "3.14", "É", "", "x"]
    assert list(map(patterns.matcher(pattern), words)) == [bool(re.search(pattern, word)) for word in words]


def test_nested_repeats_are_answered():
    assert tagger("^(a+)+$").map({"word": ["a" * 60 + "!", "a" * 60]})["y"].tolist() == [False, True]


def test_backtracking_is_stopped(monkeypatch):
    monkeypatch.setattr(patterns, "_SECONDS", 0.05)
    with pytest.raises(TooLarge, match=r"<model>:3:\d+: the pattern .* takes too long"):
        tagger("^(a|a)+$").predict([{"word": ["b"]}, {"word": ["a" * 60 + "!"]}])


def test_all_words_share_the_allowance(monkeypatch):
    monkeypatch.setattr(patterns, "thread_time", itertools.count(step=0.3).__next__)  # each search seems to take 0.3 s
    matches, word = patterns.matcher("^(a|a)+$"), "a" * 14 + "!"
    assert not matches(word)
    with pytest.raises(TooLarge):
        list(map(matches, [word] * 5))


def test_counted_repeats_are_bounded():
    with pytest.raises(TooLarge, match="repeats a part"):
        tagger("((a{1000}){1000}){1000}").map({"word": ["a"]})
