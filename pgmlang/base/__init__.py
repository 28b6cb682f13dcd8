"""What every other package uses: errors, limits, the memory budget and bundled files."""
