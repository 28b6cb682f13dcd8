"""Parses a model's text into a syntax tree, with source spans and error messages."""
