"""Maximum flow, and expansion and swap moves."""
