"""The kinds of factors that need no table, a folder for each. `graph.special.SpecialGroup` is their protocol."""
