"""The field types of call records, other than `int`, `bool` and nested NamedTuples."""

import numpy as np

from cubesim.simulator.jit.decorators import jitable

# The decoder translates these to builder addresses. An absent operand is 0.
type Source = int  # read by the call
type Destination = int  # written by the call, and possibly read
type Slot = int  # a queue slot, which is not accessed; it is translated to a tensor id

type Float32 = int  # the bits of a float


@jitable
def decode_float(bits: Float32) -> float:
    return float(np.int32(bits).view(np.float32))
