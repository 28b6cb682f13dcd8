"""The constraint `all_different`."""
