"""Syntax tree to `Program` (names and shapes, checked), and `Program` with data to `Problem` (grounding)."""
