"""Forwards to the two halves."""

from pgmlang.language.check.tree_constraint import check, check_placement
from pgmlang.language.ground.tree_constraint import check_apart, ground, heads_in, is_tree

__all__ = ["check", "check_apart", "check_placement", "ground", "heads_in", "is_tree"]
