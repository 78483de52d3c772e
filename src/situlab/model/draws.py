"""Random numbers that belong to a thing, and so are the same in every window and every run."""

import numpy as np


def scramble(keys: np.ndarray) -> np.ndarray:
    """Turn whole numbers into 64-bit ones that look random. Different keys stay different."""
    mixed = keys.astype(np.uint64)
    for multiplier in (0x9E3779B97F4A7C15, 0xBF58476D1CE4E5B9, 0x94D049BB133111EB):
        mixed *= np.uint64(multiplier)
        mixed ^= mixed >> np.uint64(31)
    return mixed


def draws(keys: np.ndarray) -> np.ndarray:
    """A number between 0 and 1 for each key."""
    return (scramble(keys + 1) + 1.0) / 2.0**64
