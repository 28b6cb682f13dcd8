"""Noisy-ORs: each cause fires with some probability, and the factor sees only whether any did."""
