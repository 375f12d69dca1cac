"""The GM accesses of a program with cross-core flags, in an order that respects happens-before.

Each access refers to the clock that its core had from its latest wait. When the log is full, it is
checked for races, which makes its clocks and its repeated accesses redundant. Its size is therefore
proportional to the number of distinct ranges, not to the length of the program.
"""

from collections.abc import Set

import numpy as np

from cubesim.simulator.checks.global_memory import GmFault, find_fault
from cubesim.simulator.checks.state import READ, GmAccess
from cubesim.simulator.jit.records import Array, concatenate_records

_INITIAL_CAPACITY = 1 << 15  # accesses
_MAX_CLOCK_BYTES = 1 << 25
_RANGE_FIELDS = ("tensor", "start_byte", "block_bytes", "blocks", "pitch_bytes")
_SERIES_FIELDS = ("core", "pipe", "mode", *_RANGE_FIELDS)


def list_ranges(accesses: Array) -> list[tuple[int, ...]]:
    """Return a hashable value for the bytes of each GmAccess record."""
    ranges: list[tuple[int, ...]] = accesses[list(_RANGE_FIELDS)].tolist()
    return ranges


class CrossCoreLog:
    """One log for all cores.

    Args:
        tensors: The tensor table.
        host_accesses: The host's initial writes, and its reads of the outputs.
        initial_clock: The clock of a core before its first wait.
        polled_ranges: The ranges whose reads are not logged; see MemoryPlan.
    """

    def __init__(
        self,
        tensors: Array,
        host_accesses: Array,
        initial_clock: Array,
        polled_ranges: Set[tuple[int, ...]],
    ) -> None:
        self._polled_ranges = polled_ranges
        self._tensors, self._host_accesses = tensors, host_accesses.tobytes()
        self.current_clock = initial_clock  # of the core being tracked; never modified in place
        self._checked_accesses, self._capacity = b"", _INITIAL_CAPACITY
        self._clear_unchecked_accesses()

    def _clear_unchecked_accesses(self) -> None:
        self._access_count = 0
        self._chunks: list[bytes] = []
        self._chunk_lengths: list[int] = []
        self._clocks: list[Array] = []  # one per chunk

    def extend(self, accesses: Array) -> None:
        """Append a copy of `accesses`, which `current_clock` happens before."""
        if self._polled_ranges:
            is_polled = [key in self._polled_ranges for key in list_ranges(accesses)]
            accesses = accesses[~(np.array(is_polled) & (accesses["mode"] == READ))]
        self._chunks.append(accesses.tobytes())
        self._chunk_lengths.append(len(accesses))
        self._clocks.append(self.current_clock)
        self._access_count += len(accesses)

    @property
    def is_full(self) -> bool:
        clock_bytes = len(self._clocks) * self.current_clock.nbytes
        return self._access_count > self._capacity or clock_bytes > _MAX_CLOCK_BYTES

    def get_accesses(self) -> tuple[Array, Array]:
        """Return the GmAccess records, including the host's, and the clocks that they index."""
        parts = [self._host_accesses, self._checked_accesses, *self._chunks]
        accesses = concatenate_records(parts, GmAccess)
        indices = np.repeat(np.arange(1, len(self._clocks) + 1), self._chunk_lengths)
        accesses["clock_index"][len(accesses) - len(indices) :] = indices
        return accesses, np.array([np.zeros_like(self.current_clock), *self._clocks])

    def compact(self) -> GmFault | None:
        """Return a race if there is one. Otherwise keep only the ends of each series.

        The first access of a series decides which bytes are defined, and the last decides whether
        a future access races with any of them.
        """
        accesses, clocks = self.get_accesses()
        accesses = accesses[len(self._host_accesses) // accesses.itemsize :]
        # The other accesses have been checked, and overlap no new one.
        indices = np.flatnonzero(_find_overlaps_with_unchecked(accesses, self._tensors))
        fault = find_fault(accesses.take(indices), self._tensors, clocks)
        if fault and fault.conflicting_access is not None:
            return fault
        keys = np.stack([accesses[field][indices] for field in _SERIES_FIELDS])
        order = np.lexsort(keys)
        is_boundary = np.ones(len(order) + 1, bool)
        is_boundary[1:-1] = np.diff(keys[:, order]).any(axis=0)
        redundant_indices = indices[order[~is_boundary[:-1] & ~is_boundary[1:]]]
        accesses = accesses.take(np.delete(np.arange(len(accesses)), redundant_indices))
        accesses["clock_index"], accesses["checked_rank"] = 0, np.arange(1, len(accesses) + 1)
        self._checked_accesses = accesses.tobytes()
        self._capacity = max(_INITIAL_CAPACITY, len(accesses))
        self._clear_unchecked_accesses()
        return None


def _find_overlaps_with_unchecked(accesses: Array, tensors: Array) -> Array:
    """Return a mask of the accesses whose bounding range overlaps that of an unchecked one."""
    starts = tensors["start_byte"][accesses["tensor"]] + accesses["start_byte"]
    ends = starts + (accesses["blocks"] - 1) * accesses["pitch_bytes"] + accesses["block_bytes"]
    is_unchecked = accesses["checked_rank"] == 0
    sorted_starts, sorted_ends = np.sort(starts[is_unchecked]), np.sort(ends[is_unchecked])
    mask: Array = sorted_starts.searchsorted(ends) > sorted_ends.searchsorted(starts, "right")
    return mask
