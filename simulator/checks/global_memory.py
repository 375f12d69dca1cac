"""Detection of races and undefined data in GM, across all cores."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from cubesim.simulator.checks.gm_log import coalesce_blocks, get_span_bytes
from cubesim.simulator.checks.state import READ, WRITE, GmAccess
from cubesim.simulator.jit.decorators import jit_entry_point, jitable
from cubesim.simulator.jit.records import Array, allocate_records
from cubesim.simulator.machine import SCALAR

HOST = -1  # core index of the host, which initializes GM and reads the outputs
_NO_INDEX = -1
_INITIAL_PHASE, _FINAL_PHASE = -1, 1 << 60
_MAX_WINDOW_BLOCKS = 1 << 18  # bounds the memory used by the sweep
_NO_CLOCKS = np.zeros((0, 0, 0), np.int64)
_SERIES_SORT_FIELDS = ("core", "pipe", "mode", "block_bytes", "first_instruction")


class GmFault(NamedTuple):
    """A race between two GmAccess records, or an undefined read if `conflicting_access` is None."""

    access: np.void
    conflicting_access: np.void | None
    byte: int


class HostAccess(NamedTuple):
    """A WRITE by the host before the run, or a READ after it."""

    tensor: int
    mode: int
    start_byte: int
    block_bytes: int


def make_host_accesses(host_accesses: Sequence[HostAccess]) -> Array:
    """Return a GmAccess record for each of `host_accesses`."""
    accesses = allocate_records(GmAccess, len(host_accesses))
    accesses[list(HostAccess._fields)] = host_accesses
    accesses["phase"] = [
        _FINAL_PHASE if access.mode == READ else _INITIAL_PHASE for access in host_accesses
    ]
    accesses["core"] = HOST
    accesses["blocks"] = accesses["repeat_count"] = 1
    return accesses


class _Interval:
    """One contiguous block of an access, as the GM byte range [start, end)."""

    access_index: int
    start: int
    end: int
    series_end: int  # index after the last interval of this series
    next_different_mode: int
    defined_end: int


def find_fault(accesses: Array, tensors: Array, clocks: Array = _NO_CLOCKS) -> GmFault | None:
    """Return the first race among `accesses`, else the first undefined read, else None.

    `clocks[access.clock_index, core, pipe]` is the last instruction of that pipe which cross-core
    flags order before the access.
    """
    accesses = accesses.take(np.lexsort([accesses[field] for field in _SERIES_SORT_FIELDS[::-1]]))
    undefined_fault = None
    for blocks in _iterate_windows(accesses, tensors):
        order = np.argsort(blocks["start"], stable=True)  # a merge sort, fast on presorted runs
        first_access, second_access, byte = _sweep_intervals(accesses, clocks, blocks.take(order))
        if first_access == _NO_INDEX:
            continue
        offset = byte - int(tensors["start_byte"][accesses[first_access]["tensor"]])
        if second_access != _NO_INDEX:
            return GmFault(accesses[first_access], accesses[second_access], offset)
        undefined_fault = undefined_fault or GmFault(accesses[first_access], None, offset)
    return undefined_fault


class UndefinedRead:
    """Bytes [start_byte, end_byte) of a tensor, which an instruction reads before any write."""

    core: int
    instruction: int
    access_index: int
    start_byte: int
    end_byte: int


def find_undefined_reads(accesses: Array, tensors: Array) -> Array:
    """Return UndefinedRead records for the cores' reads, sorted by core and instruction.

    `accesses` must be unmerged, free of races, and in execution order within each core. Accesses
    to one byte are then ordered by (phase, index).
    """
    order = np.argsort(accesses["phase"], stable=True)
    accesses, parts = accesses.take(order), []
    for intervals in _iterate_windows(accesses, tensors):
        bounds = np.unique(np.concatenate([intervals["start"], intervals["end"]]))
        segments = np.searchsorted(bounds, np.stack([intervals["start"], intervals["end"]], axis=1))
        access_indices = intervals["access_index"].copy()
        is_replayed = is_copy_read(accesses) | (accesses["mode"] == WRITE)
        modes = np.where(is_replayed, accesses["mode"], _NO_INDEX)[access_indices]
        runs = np.empty((0, 3), np.int64)
        while len(runs) < (
            count := _list_unwritten_runs(modes, segments, np.zeros(len(bounds), bool), runs)
        ):
            runs = np.empty((count, 3), np.int64)
        reads, indices = allocate_records(UndefinedRead, count), access_indices[runs[:, 0]]
        reads["core"], reads["access_index"] = accesses["core"][indices], order[indices]
        reads["instruction"] = accesses["first_instruction"][indices]
        tensor_starts = tensors["start_byte"][accesses["tensor"][indices]]
        reads["start_byte"], reads["end_byte"] = bounds[runs[:, 1:].T] - tensor_starts
        parts.append(reads)
    reads = np.concatenate(parts)
    return reads.take(np.lexsort([reads["instruction"], reads["core"]]))


def is_copy_read(accesses: Array) -> Array:
    """Return a mask of the reads by copies, which may include undefined bytes."""
    mask: Array = (
        (accesses["mode"] == READ) & (accesses["core"] != HOST) & (accesses["pipe"] != SCALAR)
    )
    return mask


def get_latest_read_fault(accesses: Array, reads: Array, instruction: int) -> GmFault:
    """Describe the last of one core's UndefinedRead records that precedes `instruction`."""
    numbers = reads["instruction"]
    latest_number = numbers[max(int(np.searchsorted(numbers, instruction)) - 1, 0)]
    read = reads[np.searchsorted(numbers, latest_number)]
    return GmFault(accesses[read["access_index"]], None, int(read["start_byte"]))


@jit_entry_point
def _list_unwritten_runs(modes: Array, segments: Array, is_written: Array, runs: Array) -> int:
    """Replay intervals, given as ranges of segments, and count the runs read before any write.

    Each run that fits is stored in `runs` as (interval index, first segment, end segment).
    """
    count = 0
    for index in range(len(modes)):
        first, end = segments[index, 0], segments[index, 1]
        for segment in range(first, end):
            if modes[index] == WRITE:
                is_written[segment] = True
            elif modes[index] == READ and not is_written[segment]:
                starts_run = segment == first or is_written[segment - 1]
                count += starts_run
                if count <= len(runs):
                    if starts_run:
                        runs[count - 1, 0], runs[count - 1, 1] = index, segment
                    runs[count - 1, 2] = segment + 1
    return count


def _iterate_windows(accesses: Array, tensors: Array) -> Iterator[Array]:
    """Yield the accesses' blocks as _Interval arrays, one bounded address window at a time."""
    windows = [(0, int((tensors["start_byte"] + tensors["size_bytes"]).max()))]
    while windows:
        start, end = window = windows.pop()
        count = _list_blocks(accesses, tensors, window, allocate_records(_Interval, 0))
        if count > _MAX_WINDOW_BLOCKS + len(accesses) and end - start > 1:
            middle = (start + end) // 2
            windows += [(middle, end), (start, middle)]
            continue
        blocks = allocate_records(_Interval, count)
        _list_blocks(accesses, tensors, window, blocks)
        yield blocks


@jit_entry_point
def _list_blocks(accesses: Array, tensors: Array, window: tuple[int, int], blocks: Array) -> int:
    """Count the blocks that overlap `window`, and store them in `blocks` unless it is empty."""
    count = 0
    for index in range(len(accesses)):
        access = accesses[index]
        coalesce_blocks(access)
        first_byte, size_bytes = (
            tensors[access.tensor].start_byte + access.start_byte,
            access.block_bytes,
        )
        repeat_layout = get_span_bytes(access), access.repeat_count, access.repeat_pitch_bytes
        for repeat in range(*find_overlapping_range(window, first_byte, *repeat_layout)):
            start = first_byte + repeat * access.repeat_pitch_bytes
            first, end = find_overlapping_range(
                window, start, size_bytes, access.blocks, access.pitch_bytes
            )
            for block in range(first, end if len(blocks) else first):
                interval, byte = blocks[count + block - first], start + block * access.pitch_bytes
                interval.start, interval.end = (
                    max(byte, window[0]),
                    min(byte + size_bytes, window[1]),
                )
                interval.access_index = index
            count += end - first
    return count


@jitable
def find_overlapping_range(
    window: tuple[int, int], start: int, size_bytes: int, count: int, pitch: int
) -> tuple[int, int]:
    """Return the index range [first, end) of the evenly spaced blocks that overlap `window`."""
    if count == 1 or pitch == 0:
        return 0, count * (size_bytes > 0 and start < window[1] and start + size_bytes > window[0])
    first = max((window[0] - start - size_bytes) // pitch + 1, 0)
    return first, max(min((window[1] - start - 1) // pitch + 1, count), first)


@jit_entry_point
def _sweep_intervals(accesses: Array, clocks: Array, intervals: Array) -> tuple[int, int, int]:
    """Check overlapping series in address order. Return (access index, access index, byte).

    A series is a sequence of accesses by one pipe to the same range; comparing their members
    pairwise would be quadratic in the kernel's length. The second index is _NO_INDEX for an
    undefined read, and both are if there is no fault.
    """
    _link_series(accesses, clocks, intervals)
    index, count = 0, len(intervals)
    while index < count:
        left, right_index = intervals[index], intervals[index].series_end
        while right_index < count and intervals[right_index].start < left.end:
            right = intervals[right_index]
            left_access, right_access = accesses[left.access_index], accesses[right.access_index]
            if left_access.mode == right_access.mode and left_access.mode != WRITE:
                right_index = right.next_different_mode
                continue
            first_access, second_access = _find_series_race(
                accesses, clocks, intervals, right_index, index
            )
            if first_access != _NO_INDEX:
                return first_access, second_access, right.start
            if _happens_before(clocks, left_access, right_access):
                _propagate_definedness(left_access, left, right)
            else:
                _propagate_definedness(right_access, right, left)
            right_index = right.series_end
        index = left.series_end
    index = 0
    while index < count:  # bytes defined for a series' first access are defined for all
        interval = intervals[index]
        if accesses[interval.access_index].mode != WRITE and interval.defined_end < interval.end:
            return interval.access_index, _NO_INDEX, interval.defined_end
        index = interval.series_end
    return _NO_INDEX, _NO_INDEX, _NO_INDEX


@jitable
def _link_series(accesses: Array, clocks: Array, intervals: Array) -> None:
    """Initialize each interval's `series_end`, `next_different_mode` and `defined_end`."""
    for index in range(len(intervals) - 1, -1, -1):
        interval = intervals[index]
        interval.defined_end = interval.start
        interval.series_end = interval.next_different_mode = index + 1
        if index + 1 == len(intervals):
            continue
        next_interval = intervals[index + 1]
        access, next_access = accesses[interval.access_index], accesses[next_interval.access_index]
        if access.mode == next_access.mode:
            interval.next_different_mode = next_interval.next_different_mode
            is_same_range = (
                interval.start == next_interval.start and interval.end == next_interval.end
            )
            if is_same_range and _continues_series(clocks, access, next_access):
                interval.series_end = next_interval.series_end


@jitable
def _continues_series(clocks: Array, access: GmAccess, later: GmAccess) -> bool:
    is_in_program_order = (
        access.core == later.core
        and access.pipe == later.pipe
        and access.last_instruction < later.first_instruction
    )
    return is_in_program_order and (access.mode != WRITE or _happens_before(clocks, access, later))


@jitable
def _find_series_race(
    accesses: Array, clocks: Array, intervals: Array, left: int, right: int
) -> tuple[int, int]:
    """Merge two series in happens-before order, and return the first unordered pair of accesses."""
    left_end, right_end = intervals[left].series_end, intervals[right].series_end
    while left < left_end and right < right_end:
        left_access, right_access = intervals[left].access_index, intervals[right].access_index
        if _happens_before(clocks, accesses[left_access], accesses[right_access]):
            left += 1
        elif _happens_before(clocks, accesses[right_access], accesses[left_access]):
            right += 1
        else:
            return left_access, right_access
    return _NO_INDEX, _NO_INDEX


@jitable
def _happens_before(clocks: Array, earlier: GmAccess, later: GmAccess) -> bool:
    if earlier.phase != later.phase:
        return earlier.phase < later.phase
    if later.checked_rank:  # if the two conflict, they were ordered as in the log
        return 0 < earlier.checked_rank < later.checked_rank
    last_ordered_instruction: int = 0
    if earlier.core == later.core and earlier.pipe == SCALAR and earlier.mode == READ:
        last_ordered_instruction = later.first_instruction
    elif earlier.core == later.core:
        last_ordered_instruction = later.vector_clock[earlier.pipe]
    elif later.clock_index:
        last_ordered_instruction = clocks[later.clock_index, earlier.core, earlier.pipe]
    return earlier.last_instruction <= last_ordered_instruction


@jitable
def _propagate_definedness(access: GmAccess, earlier: _Interval, later: _Interval) -> None:
    """Extend the defined prefix of `later` if `access`, which owns `earlier`, writes it."""
    if access.mode == WRITE and earlier.start <= later.defined_end:
        later.defined_end = max(later.defined_end, earlier.end)
