"""The optimisers, and what watches and saves their progress."""
