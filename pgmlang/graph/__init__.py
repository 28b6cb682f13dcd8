"""Models as plain data: variables, expressions, and factor graphs as a structure plus its scores."""
