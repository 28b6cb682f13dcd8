"""Gibbs sampling, and the moves that local search shares with it."""
