"""The `.pgm` language: `syntax` parses text, `check` makes a `Program` of it, and `ground` runs that on data."""
