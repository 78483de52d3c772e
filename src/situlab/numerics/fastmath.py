"""Arithmetic that the processor applies to many values at once. Logarithms and powers are good to four digits."""

from typing import Any

import numba
import numpy as np
from llvmlite import ir
from numba.extending import intrinsic

#: Compiles a kernel whose sums may be reordered, and in which dividing by zero raises nothing.
compiled = numba.njit(cache=True, nogil=True, fastmath=True, error_model="numpy")
# Typed loosely, since numba mixes it freely with Python's floats.
f32: Any = np.float32
LANES = 16
LN2 = 0.6931472


def _add_scaled(_context: Any, target: Any, at: Any, weight: Any, source: Any, start: Any) -> Any:
    """In compiled code, `target.flat[at : at + 16] += weight * source.flat[start : start + 16]`, with no checks.

    Both arrays are C-ordered float32. numba would unroll so short a loop, and then run it one value at a time.
    """
    if not all(array.dtype == numba.float32 and array.layout == "C" for array in (target, source)):
        return None

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> None:
        vector = ir.VectorType(ir.FloatType(), LANES)

        def address(place: int) -> Any:
            data = context.make_array(signature.args[place])(context, builder, values[place]).data
            return builder.bitcast(builder.gep(data, [values[place + 1]]), vector.as_pointer())

        first = builder.insert_element(vector(ir.Undefined), values[2], ir.IntType(32)(0))
        weights = builder.shuffle_vector(first, first, ir.VectorType(ir.IntType(32), LANES)([0] * LANES))
        product = builder.fmul(weights, builder.load(address(3), align=4), flags=["contract"])
        total = builder.fadd(builder.load(address(0), align=4), product, flags=["contract"])
        builder.store(total, address(0), align=4)

    return numba.void(target, numba.intp, numba.float32, source, numba.intp), generate


# Typed loosely, since numba supplies the first argument.
add_scaled: Any = intrinsic(_add_scaled)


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
