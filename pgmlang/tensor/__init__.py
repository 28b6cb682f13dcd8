"""Evaluates expressions, and with them turns a `Problem` into a `FactorGraph`."""
