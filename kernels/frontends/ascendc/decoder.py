"""The jitted loop that turns call records into builder calls.

The records come from the user's process, which may have corrupted them, so every index is checked.
"""

import numpy as np

from cubesim.kernels.frontends.ascendc.auto_sync import (
    SyncState,
    order_access,
    record_access,
    record_barrier,
    record_set,
    record_wait,
)
from cubesim.kernels.frontends.ascendc.buffers import MAX_ALIAS_GROUPS, BufferEntry
from cubesim.kernels.frontends.ascendc.call_builder import CallBuilder
from cubesim.kernels.frontends.ascendc.calls import CALLS
from cubesim.kernels.frontends.ascendc.calls.fields import Destination, Slot, Source
from cubesim.kernels.frontends.ascendc.calls.scalar import ControlCache, ReadScalar, WriteScalar
from cubesim.kernels.frontends.ascendc.calls.sync import Barrier, SetFlag, SyncAllCores, WaitFlag
from cubesim.kernels.frontends.ascendc.protocol import (
    BUFFER_SHIFT,
    DTYPE_BITS,
    DTYPE_SHIFT,
    MAX_GM_TENSORS,
    OFFSET_BIAS,
    OPCODE_BITS,
    iterate_field_types,
)
from cubesim.simulator.jit.decorators import jit_entry_point, jit_noinline, jitable
from cubesim.simulator.jit.dispatch import make_lazy_dispatcher
from cubesim.simulator.jit.intrinsics import trailing_zeros
from cubesim.simulator.jit.records import Array, Span, make_array_field, view_span
from cubesim.simulator.machine import (
    ELEMENT_BYTES,
    MTE2,
    MTE3,
    SCALAR,
    VECTOR,
    get_element_shift,
    make_address,
    make_view_address,
)
from cubesim.simulator.program.batches import BATCH_WORDS
from cubesim.simulator.program.builder import Builder

_OPCODE_MASK = (1 << OPCODE_BITS) - 1
_SET, _WAIT, _BARRIER, _SYNC_ALL, _READ, _WRITE, _CONTROL_CACHE = map(
    CALLS.index, (SetFlag, WaitFlag, Barrier, SyncAllCores, ReadScalar, WriteScalar, ControlCache)
)
_ELEMENT_SHIFTS = np.array([get_element_shift(size) for size in ELEMENT_BYTES])


def _make_field_masks(*field_types: object) -> Array:
    """Return, by opcode, a mask with the bit of each word that has one of `field_types`."""
    return np.array(
        [
            sum(
                2 << index
                for index, item in enumerate(iterate_field_types(cls))
                if item in field_types
            )
            for cls in CALLS
        ]
    )


WORD_COUNTS = np.array([1 + len(list(iterate_field_types(cls))) for cls in CALLS])
ACCESS_MASKS = _make_field_masks(Source, Destination)
WRITE_MASKS, _SLOT_MASKS = _make_field_masks(Destination), _make_field_masks(Slot)
_dispatch_emit = make_lazy_dispatcher(
    CALLS, (SetFlag, WaitFlag, Barrier), _OPCODE_MASK, "emit", [CallBuilder], __name__
)


class DecoderState:
    """The state of one core's decoding."""

    buffers: Span[BufferEntry]
    locations: Span[int]  # if not empty, receives the location of each word that is emitted
    location: int  # of the current record
    has_auto_sync: bool
    sync: SyncState
    # If not empty, for each GM tensor, a mask of the missing inputs that its data depends on.
    gm_taints: Span[int]
    taints: Array = make_array_field(int, MAX_ALIAS_GROUPS)  # the same for on-chip alias groups


@jit_entry_point
def decode_records(states: Array, builders: Array, records: Array, cursor: int) -> int:
    """Decode from `cursor` until the batch is full, and return the new cursor.

    Operands are translated in place. Raises ValueError for an invalid call.
    """
    state, builder = states[0], builders[0]
    builder.end = 0
    while cursor < len(records) and builder.end < BATCH_WORDS:
        opcode, start = records[cursor] & _OPCODE_MASK, builder.end
        if opcode >= len(WORD_COUNTS) or cursor + WORD_COUNTS[opcode] > len(records):
            raise ValueError("the kernel has overwritten its own call records")
        state.location = records[cursor] >> OPCODE_BITS
        if state.has_auto_sync:
            _synchronize_call(state, builder, records, cursor)
        if len(view_span(state.gm_taints)):
            _propagate_taints(state, records, cursor)
        _translate_operands(state, builder, records, cursor)
        _dispatch_emit(records, cursor, (builder,))
        locations = view_span(state.locations)
        for position in range(start, min(builder.end, len(locations))):
            locations[position] = state.location
        cursor += WORD_COUNTS[opcode]
    return cursor


@jitable
def _get_entry(state: DecoderState, operand: int) -> BufferEntry:
    buffers, index = view_span(state.buffers), operand >> BUFFER_SHIFT
    if not 0 <= index < len(buffers):
        raise ValueError("an operand is not a tensor; check that it is allocated and in scope")
    entry: BufferEntry = buffers[index]
    return entry


@jitable
def _translate_operands(state: DecoderState, builder: Builder, records: Array, cursor: int) -> None:
    opcode = records[cursor] & _OPCODE_MASK
    mask = ACCESS_MASKS[opcode] | _SLOT_MASKS[opcode]
    while mask:
        offset = trailing_zeros(mask)
        mask &= mask - 1
        operand = records[cursor + offset]
        if operand:
            entry = _get_entry(state, operand)
            is_slot = _SLOT_MASKS[opcode] >> offset & 1
            records[cursor + offset] = (
                entry.slot if is_slot else _make_address(builder, entry, operand)
            )


@jitable
def _make_address(builder: Builder, entry: BufferEntry, operand: int) -> int:
    dtype = min(operand >> DTYPE_SHIFT & ((1 << DTYPE_BITS) - 1), len(_ELEMENT_SHIFTS) - 1)
    offset_bytes = (operand & (2 * OFFSET_BIAS - 1)) - OFFSET_BIAS - entry.start_byte
    offset = offset_bytes >> _ELEMENT_SHIFTS[dtype]
    if offset << _ELEMENT_SHIFTS[dtype] != offset_bytes:
        raise ValueError("an operand's address must be a multiple of its element size")
    tensor = view_span(builder.tensors)[entry.tensor]
    address = make_address(entry.tensor, tensor.memory)
    return address + offset if dtype == tensor.dtype else make_view_address(address, dtype, offset)


@jit_noinline
def _synchronize_call(state: DecoderState, builder: Builder, records: Array, cursor: int) -> None:
    opcode, sync = records[cursor] & _OPCODE_MASK, state.sync
    sync.call_number += 1
    if opcode == _SET:
        record_set(sync, records[cursor + 1], records[cursor + 2], records[cursor + 3])
    elif opcode == _WAIT:
        record_wait(sync, records[cursor + 1], records[cursor + 2], records[cursor + 3])
    elif opcode == _BARRIER:
        record_barrier(sync, records[cursor + 1])
    elif opcode == _SYNC_ALL:
        record_barrier(sync, SCALAR)
    pipe = _find_pipe(records, cursor)
    for offset in range(WORD_COUNTS[opcode]):
        group = _get_accessed_group(state, records, cursor, offset)
        if group >= 0:
            order_access(builder, sync, pipe, group, _is_written(opcode, offset))
    for offset in range(WORD_COUNTS[opcode]):  # afterwards, or the call conflicts with itself
        group = _get_accessed_group(state, records, cursor, offset)
        if group >= 0:
            record_access(sync, pipe, group, _is_written(opcode, offset))


@jitable
def _is_written(opcode: int, offset: int) -> bool:
    return bool(WRITE_MASKS[opcode] >> offset & 1)


@jitable
def _get_accessed_group(state: DecoderState, records: Array, cursor: int, offset: int) -> int:
    """Return the alias group of a record's word, or -1 unless it is an operand that is accessed."""
    operand = records[cursor + offset]
    if operand and ACCESS_MASKS[records[cursor] & _OPCODE_MASK] >> offset & 1:
        return _get_entry(state, operand).alias_group
    return -1


@jitable
def _find_pipe(records: Array, cursor: int) -> int:
    """Return the pipe of a vector core that executes a call with memory operands."""
    opcode, pipe = records[cursor] & _OPCODE_MASK, int(VECTOR)
    mask = ACCESS_MASKS[opcode]
    while mask:
        offset = trailing_zeros(mask)
        mask &= mask - 1
        operand = records[cursor + offset]
        if operand and operand >> BUFFER_SHIFT < MAX_GM_TENSORS:
            pipe = MTE3 if _is_written(opcode, offset) else MTE2
    return SCALAR if opcode in (_READ, _WRITE, _CONTROL_CACHE) else pipe


@jit_noinline
def _propagate_taints(state: DecoderState, records: Array, cursor: int) -> None:
    """Make the call's destinations depend on the missing inputs that its operands depend on."""
    opcode, gm_taints, taint = records[cursor] & _OPCODE_MASK, view_span(state.gm_taints), 0
    for offset in range(WORD_COUNTS[opcode]):
        group = _get_accessed_group(state, records, cursor, offset)
        if group >= 0:
            taint |= gm_taints[group] if group < MAX_GM_TENSORS else state.taints[group]
    for offset in range(WORD_COUNTS[opcode]):
        group = _get_accessed_group(state, records, cursor, offset)
        if group >= MAX_GM_TENSORS and _is_written(opcode, offset):
            state.taints[group] = taint
        elif group >= 0 and _is_written(opcode, offset):
            gm_taints[group] = taint
