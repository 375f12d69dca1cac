"""Propagation of definedness through instructions that move bytes within UB."""

from cubesim.simulator.checks.definedness import (
    ALL_DEFINED,
    is_any_byte_defined,
    is_range_defined,
    mark_range,
)
from cubesim.simulator.checks.state import HazardState
from cubesim.simulator.jit.decorators import jit_noinline

type Location = tuple[int, int]  # a tensor id and a byte offset


@jit_noinline
def is_defined_at(hazards: HazardState, location: Location, size_bytes: int) -> bool:
    return is_range_defined(hazards, location[0], location[1], location[1] + size_bytes)


@jit_noinline
def mark_at(hazards: HazardState, location: Location, size_bytes: int, is_defined: bool) -> None:
    value = ALL_DEFINED if is_defined else 0
    mark_range(hazards, location[0], location[1], location[1] + size_bytes, value)


@jit_noinline
def copy_definedness(hazards: HazardState, dst: Location, src: Location, size_bytes: int) -> None:
    """Give each byte at `dst` the state of the corresponding byte at `src`."""
    if is_defined_at(hazards, src, size_bytes):
        mark_at(hazards, dst, size_bytes, True)
        return
    for byte in range(size_bytes):
        is_defined = is_defined_at(hazards, (src[0], src[1] + byte), 1)
        mark_at(hazards, (dst[0], dst[1] + byte), 1, is_defined)


@jit_noinline
def is_any_defined(hazards: HazardState, location: Location, size_bytes: int) -> bool:
    """Return whether at least one byte of a range is defined."""
    return is_any_byte_defined(hazards, location[0], location[1], location[1] + size_bytes)
