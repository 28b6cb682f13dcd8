"""Counter-based random numbers and hash tables."""
