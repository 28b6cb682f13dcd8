"""Text to syntax tree, with source spans and diagnostics."""
