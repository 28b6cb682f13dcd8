"""Models as plain data: variables, expressions, grounded problems and factor graphs."""
