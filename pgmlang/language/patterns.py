"""Searches with the user's regular expressions, in bounded time and memory."""

from __future__ import annotations

import re
from collections.abc import Callable
from time import thread_time

from pgmlang.base.errors import Error, TooLarge, shorten

_SECONDS = 1.0  # of processor time for one pattern, to which each word adds the two allowances below
_SECONDS_A_WORD = 5e-5  # a plain search takes a tenth of this, so only backtracking uses it up
_SECONDS_A_CHARACTER = 1e-6
_UNROLLED = 100_000  # `regex` writes `a{n}` out n times, at about 300 bytes each
_TOKEN = re.compile(r"\\.|\[\^?\]?(?:\\.|[^\]])*\]|\{(\d+)(?:,\d*)?\}|.", re.S)


def matcher(pattern: str) -> Callable[[str], bool]:
    """Returns a test of whether a word holds a match. All its calls share one allowance of time."""
    import regex  # unlike `re`, it can be stopped

    if _unrolled_length(pattern) > _UNROLLED:
        raise TooLarge(f"the pattern '{shorten(pattern)}' repeats a part more than {_UNROLLED:,} times")
    try:
        search = regex.compile(pattern).search
    except (regex.error, RecursionError) as failure:
        raise Error(f"this is not a regular expression: {failure}") from None
    seconds_left = _SECONDS

    def matches(word: str) -> bool:
        nonlocal seconds_left
        seconds_left = max(seconds_left, 0) + _SECONDS_A_WORD + _SECONDS_A_CHARACTER * len(word)
        start = thread_time()
        try:
            return search(word, timeout=seconds_left) is not None
        except TimeoutError:
            cause = f"the pattern '{shorten(pattern)}' takes too long, and was stopped at '{shorten(word)}'"
            hint = "avoid a repeat that can match the same text in many ways: write a+ for (a+)+ or (a|aa)+"
            raise TooLarge(cause, hint=hint) from None
        finally:
            seconds_left -= thread_time() - start

    return matches


def _unrolled_length(pattern: str) -> int:
    """Returns about how long the pattern is when its counted repeats are written out."""
    groups, last = [0], 0  # the length of each open group, and of the item before a count
    for token in _TOKEN.finditer(pattern):
        if token[1]:
            groups[-1] += last * max(int(token[1]) - 1, 0)
        elif token[0] == "(":
            groups.append(0)
        elif not token[0].isspace():
            last = groups.pop() if token[0] == ")" and len(groups) > 1 else 1
            groups[-1] += last
    return sum(groups)
