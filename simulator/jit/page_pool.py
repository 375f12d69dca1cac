"""Zeroed arrays whose memory is reused, because page faults take a fifth of a medium run.

The C library returns a run's tables to the operating system as soon as they are freed.
"""

import mmap
import weakref
from collections import deque
from typing import Any

import numpy as np
from numpy.typing import NDArray

_MIN_SIZE_BITS, _MAX_SIZE_BITS = 19, 23
_BLOCKS_PER_SIZE = 2  # so the pool holds under 32 MiB

_free_blocks = {
    size_bits: deque[mmap.mmap](maxlen=_BLOCKS_PER_SIZE)
    for size_bits in range(_MIN_SIZE_BITS, _MAX_SIZE_BITS + 1)
}


def allocate_zeroed_bytes(size_bytes: int) -> NDArray[Any]:
    """Return a zeroed uint8 array. Its memory is reused once it and all of its views are freed."""
    size_bits = int(size_bytes - 1).bit_length()
    if size_bits not in _free_blocks:
        return np.zeros(size_bytes, np.uint8)
    try:
        block, is_dirty = _free_blocks[size_bits].pop(), True
    except IndexError:
        block, is_dirty = mmap.mmap(-1, 1 << size_bits, access=mmap.ACCESS_COPY), False
    array = np.frombuffer(block, np.uint8, size_bytes)
    if is_dirty:
        array.fill(0)
    weakref.finalize(array, _free_blocks[size_bits].append, block)
    return array
