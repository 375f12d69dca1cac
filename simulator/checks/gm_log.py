"""Per-core log of accesses to writable GM, bounded by merging entries as it grows.

A merged access spans from its first instruction to its last, so it can cause false positives but no
false negatives. Only the fast pass merges.
"""

import numpy as np

from cubesim.simulator.checks.state import ATOMIC_ADD, WRITE, GmAccess, HazardState
from cubesim.simulator.jit.decorators import jit_entry_point, jit_noinline, jitable
from cubesim.simulator.jit.records import Array, concatenate_records, get_record_dtype, view_span
from cubesim.simulator.machine import PIPE_COUNT, Footprint, get_end_byte

_INITIAL_CAPACITY = 2048  # accesses buffered before they are merged
_MIN_MERGE_COUNT = 16  # shorter logs are not merged
_ENTRY_BYTES = get_record_dtype(GmAccess).itemsize


class GmLog:
    """A growable sequence of GmAccess records."""

    def __init__(self, is_merging: bool) -> None:
        self._is_merging, self._capacity = is_merging, _INITIAL_CAPACITY
        self._entries = bytearray()

    def extend(self, accesses: Array) -> None:
        """Append a copy of `accesses`."""
        self._entries += accesses.tobytes()
        if len(self._entries) > self._capacity * _ENTRY_BYTES:
            self._compact()

    def to_bytes(self) -> bytes:
        """Return the GmAccess records as bytes."""
        if len(self._entries) > _MIN_MERGE_COUNT * _ENTRY_BYTES:
            self._compact()
        return bytes(self._entries)

    def _compact(self) -> None:
        if not self._is_merging:
            return
        accesses = concatenate_records([bytes(self._entries)], GmAccess)
        keys = [accesses[field] for field in ("start_byte", "phase", "tensor")]
        accesses = accesses.take(np.lexsort(keys))
        count = _merge_consecutive(accesses, False)
        if count > _INITIAL_CAPACITY // 2:  # last resort: a repeated range cannot be widened later
            count = _merge_consecutive(accesses[:count], True)
        self._entries, self._capacity = (
            bytearray(accesses[:count].tobytes()),
            max(_INITIAL_CAPACITY, 2 * count),
        )


@jit_noinline
def log_access(state: HazardState, footprint: Footprint, mode: int) -> None:
    """Log an access by the current instruction. Accesses to read-only tensors are ignored."""
    if not view_span(state.tensors)[footprint.tensor].writable:
        return
    log = view_span(state.gm_accesses)
    count = state.gm_access_count
    if count and not state.is_exact and _try_extend(state, log[count - 1], footprint, mode):
        return
    state.gm_access_count += 1
    access = log[count]
    access.tensor, access.mode = footprint.tensor, mode
    access.core, access.pipe, access.phase = state.core, state.pipe, state.phase
    access.first_instruction = access.last_instruction = state.instruction
    access.start_byte, access.block_bytes = footprint.start_byte, footprint.block_bytes
    access.blocks, access.pitch_bytes = footprint.blocks, footprint.pitch_bytes
    access.repeat_count, access.repeat_pitch_bytes = 1, 0
    access.clock_index = access.checked_rank = 0
    for pipe in range(PIPE_COUNT):
        access.vector_clock[pipe] = state.vector_clocks[state.pipe, pipe]


@jitable
def _try_extend(state: HazardState, access: GmAccess, footprint: Footprint, mode: int) -> bool:
    """Extend `access` to include `footprint` if that hides no fault. Return whether it did."""
    is_same_stream = access.tensor == footprint.tensor and access.pipe == state.pipe
    if not (is_same_stream and access.mode == mode and access.phase == state.phase):
        return False
    if mode != WRITE:
        # Reads and atomic writes define no data, so overestimating their range is conservative.
        end_byte = access.start_byte + get_span_bytes(access)
        access.start_byte = min(access.start_byte, footprint.start_byte)
        access.block_bytes = max(end_byte, get_end_byte(footprint)) - access.start_byte
        access.blocks = 1
    elif (
        footprint.start_byte == access.start_byte + access.block_bytes
        and footprint.blocks == access.blocks
        and (access.blocks == 1 or _can_widen_blocks(access, footprint))
    ):
        access.block_bytes += footprint.block_bytes
    else:
        return False
    access.last_instruction = state.instruction
    return True


@jitable
def _can_widen_blocks(access: GmAccess, footprint: Footprint) -> bool:
    has_same_pitch = footprint.pitch_bytes == access.pitch_bytes
    return has_same_pitch and access.block_bytes + footprint.block_bytes <= access.pitch_bytes


@jitable
def get_span_bytes(access: GmAccess) -> int:
    """Return the distance from the first block's start to the last block's end, in one repeat."""
    return (access.blocks - 1) * access.pitch_bytes + access.block_bytes


@jitable
def coalesce_blocks(access: GmAccess) -> None:
    """Rewrite contiguous or overlapping blocks as a single block."""
    if access.blocks == 1 or access.pitch_bytes <= access.block_bytes:
        access.block_bytes, access.blocks = get_span_bytes(access), 1
        access.pitch_bytes = access.block_bytes


@jit_entry_point
def _merge_consecutive(accesses: Array, as_repeats: bool) -> int:
    """Merge accesses sorted by start_byte, in place. Return the remaining count."""
    count = 0
    for index in range(len(accesses)):
        accesses[count] = accesses[index]
        coalesce_blocks(accesses[count])
        count += 1
        while count > 1 and _try_merge(accesses[count - 2], accesses[count - 1], as_repeats):
            count -= 1
    return count


@jitable
def _try_merge(access: GmAccess, other: GmAccess, as_repeats: bool) -> bool:
    is_same_stream = access.tensor == other.tensor and access.pipe == other.pipe
    if not (is_same_stream and access.mode == other.mode and access.phase == other.phase):
        return False
    if not (
        _try_merge_repeats(access, other)
        if as_repeats
        else _try_merge_adjacent(access, other) or _try_merge_atomics(access, other)
    ):
        return False
    access.first_instruction, access.last_instruction = (
        min(access.first_instruction, other.first_instruction),
        max(access.last_instruction, other.last_instruction),
    )
    for pipe in range(PIPE_COUNT):
        access.vector_clock[pipe] = min(access.vector_clock[pipe], other.vector_clock[pipe])
    return True


@jitable
def _try_merge_adjacent(access: GmAccess, other: GmAccess) -> bool:
    """Merge `other` if each of its blocks directly follows a block of `access`."""
    merged_block_bytes = access.block_bytes + other.block_bytes
    if other.start_byte != access.start_byte + access.block_bytes:
        return False
    if access.repeat_count > 1 or other.repeat_count > 1:
        return False
    has_same_pitch = other.blocks == 1 or other.pitch_bytes == access.pitch_bytes
    if has_same_pitch and other.blocks == access.blocks:
        if access.blocks > 1 and merged_block_bytes > access.pitch_bytes:
            return False  # the ranges overlap
        access.block_bytes = merged_block_bytes
    elif (
        has_same_pitch
        and other.blocks == access.blocks - 1
        and merged_block_bytes == access.pitch_bytes
    ):
        access.block_bytes, access.blocks = get_span_bytes(access), 1  # fills every gap
    else:
        return False
    coalesce_blocks(access)
    return True


@jitable
def _try_merge_atomics(access: GmAccess, other: GmAccess) -> bool:
    """Merge atomic writes that start inside the span of `access`, as in a long reduction."""
    span_bytes, offset = get_span_bytes(access), other.start_byte - access.start_byte
    if (
        access.mode < ATOMIC_ADD
        or offset >= span_bytes
        or access.repeat_count > 1
        or other.repeat_count > 1
    ):
        return False
    access.block_bytes, access.blocks = max(span_bytes, offset + get_span_bytes(other)), 1
    coalesce_blocks(access)
    return True


@jitable
def _try_merge_repeats(access: GmAccess, other: GmAccess) -> bool:
    """Merge `other` if it has the same shape and continues at the same repeat pitch."""
    has_same_blocks = other.block_bytes == access.block_bytes and other.blocks == access.blocks
    distance = other.start_byte - access.start_byte
    pitch = access.repeat_pitch_bytes if access.repeat_count > 1 else distance
    is_next_repeat = distance == access.repeat_count * pitch and pitch >= access.block_bytes
    if not (has_same_blocks and other.pitch_bytes == access.pitch_bytes and is_next_repeat):
        return False
    if other.repeat_count > 1 and other.repeat_pitch_bytes != pitch:
        return False
    access.repeat_count, access.repeat_pitch_bytes = access.repeat_count + other.repeat_count, pitch
    return True
