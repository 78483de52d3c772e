"""The types that every other layer shares. Lengths are µm, and (0, 0) is the first pixel's corner."""
