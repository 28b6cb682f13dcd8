"""The constraint `tree`: the heads of a sentence's words form a dependency tree."""
