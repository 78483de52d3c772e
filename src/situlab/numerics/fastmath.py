"""Logarithms and powers, good to about four digits, that the compiler can apply to eight values at once."""

from typing import Any

import numba
import numpy as np

# Typed loosely, since numba mixes it freely with Python's floats.
f32: Any = np.float32


@numba.njit(cache=True, nogil=True, fastmath=True)
def log2(x: float) -> float:
    """The base-2 logarithm of a positive number. Zero gives -127."""
    bits = f32(x).view(np.int32)
    m = np.int32((bits & 0x007FFFFF) | 0x3F800000).view(np.float32) - f32(1)
    series = m * (f32(1.4380675) + m * (f32(-0.6746666) + m * (f32(0.3170007) - m * f32(0.0804016))))
    return f32(np.int32(bits >> 23) - np.int32(127)) + series


@numba.njit(cache=True, nogil=True, fastmath=True)
def exp2(x: float) -> float:
    """Two to the power of `x`, which is held between -100 and 100."""
    held = min(max(f32(x), f32(-100)), f32(100))
    whole = np.floor(held)
    m = held - whole
    series = f32(1) + m * (f32(0.6954243) + m * (f32(0.2263077) + m * f32(0.0782680)))
    return series * np.int32((np.int32(whole) + 127) << 23).view(np.float32)
