"""Forwards to the two halves."""

from pgmlang.language.check.parameters import check
from pgmlang.language.ground.parameters import first_values, shapes, shaping_sizes

__all__ = ["check", "first_values", "shapes", "shaping_sizes"]
