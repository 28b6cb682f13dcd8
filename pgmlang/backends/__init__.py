"""Kernels over flat arrays. They know nothing of the language."""
