"""Race detection within a core: overlapping accesses with no happens-before order.

An extent is the set of bytes that an access covers within a ShadowCell, packed in one integer. In
fast mode it is a byte range, and in exact mode a mask with a bit for each 32nd of the cell.
"""

from cubesim.simulator.checks.regions import claim_regions, find_region, make_region_key
from cubesim.simulator.checks.state import (
    NO_FAULT,
    READ_AFTER_WRITE,
    SET_TWICE,
    WRITE_AFTER_READ,
    WRITE_AFTER_WRITE,
    Fault,
    HazardState,
    PipeAccesses,
    ShadowCell,
    record_fault,
)
from cubesim.simulator.checks.unit_flag import record_accumulator_access
from cubesim.simulator.jit.decorators import jit_noinline, jitable
from cubesim.simulator.jit.records import view_span
from cubesim.simulator.machine import (
    NO_TENSOR,
    PIPE_COUNT,
    QUEUED_PIPE_COUNT,
    SCALAR,
    VECTOR,
    Footprint,
    get_end_byte,
)
from cubesim.simulator.parameters import get_parameters

# For each memory, log2 of the cell size in exact mode, which is its access alignment in bytes.
CELL_SHIFTS = (0, 5, 9, 9, 10, 5, 6, 7)
_MASK_SHIFT = 5  # log2 of the bits in an exact extent
_END_BITS = 32  # a fast extent has its start byte above its end byte
_END_MASK = (1 << _END_BITS) - 1


@jitable
def record_read(state: HazardState, footprint: Footprint) -> None:
    """Check a read against earlier writes, and record it."""
    _record_access(state, footprint, False, False)


@jitable
def record_write(state: HazardState, footprint: Footprint, is_ordered_in_pipe: bool) -> None:
    """Check a write against earlier accesses, and record it.

    An earlier access by the same pipe requires a barrier, unless `is_ordered_in_pipe` or the pipe
    is one of the platform's `ordered_pipes`.
    """
    _record_access(state, footprint, True, is_ordered_in_pipe)


@jit_noinline
def is_interleaved_write(state: HazardState, footprint: Footprint) -> bool:
    """Return whether a write only interleaves with its pipe's accesses that may be in flight.

    Their fast extents overlap, so without this test each copy of one row would need exact mode.
    Call it for the instructions of one pipe only, before `record_write`.
    """
    if state.is_exact:
        return False
    writes, end_byte = state.interleaved_writes, footprint.start_byte + footprint.block_bytes
    if (
        writes.next_instruction == state.instruction
        and writes.tensor == footprint.tensor
        and writes.pitch_bytes == footprint.pitch_bytes
        and writes.end_byte == footprint.start_byte
        and end_byte - writes.start_byte <= writes.pitch_bytes
    ):
        writes.next_instruction, writes.end_byte = state.instruction + 1, end_byte
        return True
    is_idle = _is_cell_idle(state, footprint.tensor)
    if state.has_regions[footprint.tensor]:
        start_key = make_region_key(footprint.tensor, footprint.start_byte)
        last = find_region(state, start_key + footprint.blocks * footprint.pitch_bytes - 1)
        for index in range(find_region(state, start_key), last + 1):
            is_idle = is_idle and _is_cell_idle(state, view_span(state.regions)[index].cell)
    writes.next_instruction = state.instruction + 1 if is_idle else 0
    writes.tensor, writes.pitch_bytes = footprint.tensor, footprint.pitch_bytes
    writes.start_byte, writes.end_byte = footprint.start_byte, end_byte
    return False


@jitable
def _is_cell_idle(state: HazardState, index: int) -> bool:
    """Return whether the current pipe has no access to a cell in flight."""
    cell, pipe = view_span(state.cells)[index], state.pipe
    latest_access = max(cell.reads[pipe], cell.writes.instruction if cell.write_pipe == pipe else 0)
    return bool(latest_access <= state.vector_clocks[pipe, pipe])


@jitable
def _record_access(
    state: HazardState, footprint: Footprint, is_write: bool, is_ordered_in_pipe: bool
) -> None:
    is_detailed = state.is_exact or state.has_regions[footprint.tensor]
    if state.checks_drains or is_detailed:
        _record_detailed_access(state, footprint, is_write, is_ordered_in_pipe)
    if not is_detailed:
        extent = footprint.start_byte << _END_BITS | get_end_byte(footprint)
        cell = view_span(state.cells)[footprint.tensor]
        _check_and_update_cell(state, cell, footprint.tensor, extent, is_write, is_ordered_in_pipe)


@jit_noinline
def _record_detailed_access(
    state: HazardState, footprint: Footprint, is_write: bool, is_ordered_in_pipe: bool
) -> None:
    """Do the checks that built-in kernels normally skip, behind one call from the hot path."""
    if state.checks_drains:
        record_accumulator_access(state, footprint, is_write)
    if state.has_regions[footprint.tensor]:
        _record_in_regions(state, footprint, is_write, is_ordered_in_pipe)
    if state.is_exact:
        _record_in_cells(state, footprint, is_write, is_ordered_in_pipe)
    if state.is_unread[footprint.tensor]:
        _defer_write_race(state, footprint.tensor, is_write)


@jitable
def _defer_write_race(state: HazardState, tensor: int, is_write: bool) -> None:
    """Hold back a race between writes until the tensor is read, as a bandwidth test never does."""
    deferred, fault = state.deferred_faults, state.fault
    if not is_write:
        state.is_unread[tensor] = False
        if deferred[tensor].code:
            _copy_fault(fault, deferred[tensor])
    elif fault.code == WRITE_AFTER_WRITE and fault.tensor == tensor:
        if not deferred[tensor].code:
            _copy_fault(deferred[tensor], fault)
        fault.code = NO_FAULT


@jitable
def _copy_fault(target: Fault, source: Fault) -> None:
    target.code, target.tensor = source.code, source.tensor
    target.instruction, target.earlier_instruction = source.instruction, source.earlier_instruction


@jitable
def _record_in_cells(
    state: HazardState, footprint: Footprint, is_write: bool, is_ordered_in_pipe: bool
) -> None:
    tensor = view_span(state.tensors)[footprint.tensor]
    shift = CELL_SHIFTS[tensor.memory]
    bit_shift, cell_bits = shift - _MASK_SHIFT, 1 << _MASK_SHIFT
    for block in range(footprint.blocks):
        start_byte = tensor.start_byte + footprint.start_byte + block * footprint.pitch_bytes
        last_byte = start_byte + footprint.block_bytes - 1
        for index in range(start_byte >> shift, (last_byte >> shift) + 1):
            start_bit = max((start_byte >> bit_shift) - index * cell_bits, 0)
            end_bit = min((last_byte >> bit_shift) + 1 - index * cell_bits, cell_bits)
            extent = (1 << end_bit) - (1 << start_bit)
            cell = view_span(state.cells)[state.first_cell[tensor.memory] + index]
            _check_and_update_cell(
                state, cell, footprint.tensor, extent, is_write, is_ordered_in_pipe
            )


@jitable
def _record_in_regions(
    state: HazardState, footprint: Footprint, is_write: bool, is_ordered_in_pipe: bool
) -> None:
    tensor, start_byte, end_byte = footprint.tensor, footprint.start_byte, get_end_byte(footprint)
    keys = make_region_key(tensor, start_byte), make_region_key(tensor, end_byte)
    for index in range(*claim_regions(state, *keys)):
        cell = view_span(state.cells)[view_span(state.regions)[index].cell]
        extent = start_byte << _END_BITS | end_byte
        _check_and_update_cell(state, cell, tensor, extent, is_write, is_ordered_in_pipe)


@jitable
def _check_and_update_cell(
    state: HazardState,
    cell: ShadowCell,
    tensor: int,
    extent: int,
    is_write: bool,
    is_ordered_in_pipe: bool,
) -> None:
    pipe = state.pipe
    if is_write:  # checked first, so that the error names the reading pipe's missing flag
        has_unordered_read = False
        for other_pipe in range(QUEUED_PIPE_COUNT):
            has_unordered_read |= cell.reads[other_pipe] > state.vector_clocks[pipe, other_pipe]
        if has_unordered_read:
            _check_unordered_reads(state, cell, tensor, extent, is_ordered_in_pipe)
    write, clock = cell.writes.instruction, state.vector_clocks[pipe, cell.write_pipe]
    if write > clock:
        if cell.write_pipe == pipe:
            write = 0 if is_ordered_in_pipe else _find_overlap(state, cell.writes, extent)
        if write:
            record_fault(state, WRITE_AFTER_WRITE if is_write else READ_AFTER_WRITE, tensor, write)
    if is_write:
        _add_access(state, cell.writes, extent, clock)
        cell.write_pipe = pipe
        return
    cell.reads[pipe] = state.instruction
    if pipe == VECTOR:
        _add_access(state, cell.vector_reads, extent, state.vector_clocks[pipe, pipe])


@jit_noinline
def _check_unordered_reads(
    state: HazardState, cell: ShadowCell, tensor: int, extent: int, is_ordered_in_pipe: bool
) -> None:
    """Record a fault for a read of `cell` that the current write can overtake."""
    for reading_pipe in range(QUEUED_PIPE_COUNT):
        read = cell.reads[reading_pipe]
        if read > state.vector_clocks[state.pipe, reading_pipe]:
            if reading_pipe == state.pipe:
                read = 0 if is_ordered_in_pipe else _find_own_read(state, cell, extent)
            if read:
                record_fault(state, WRITE_AFTER_READ, tensor, read)


@jitable
def _find_own_read(state: HazardState, cell: ShadowCell, extent: int) -> int:
    """Return the number of this pipe's in-flight read that a write races with, or 0."""
    if state.pipe == VECTOR:
        return _find_overlap(state, cell.vector_reads, extent)
    read: int = cell.reads[state.pipe]  # the other pipes read whole cells
    return 0 if read == state.instruction or _is_pipe_ordered(state) else read


@jit_noinline
def _find_overlap(state: HazardState, accesses: PipeAccesses, extent: int) -> int:
    """Return the number of an earlier in-flight instruction of this pipe in `extent`, or 0."""
    if _is_pipe_ordered(state):
        return 0
    clock = state.vector_clocks[state.pipe, state.pipe]
    if clock < accesses.instruction < state.instruction and _overlaps(
        state, accesses.extent, extent
    ):
        return accesses.instruction
    if accesses.earlier_instruction > clock and _overlaps(state, accesses.earlier_extent, extent):
        return accesses.earlier_instruction
    return 0


@jitable
def _is_pipe_ordered(state: HazardState) -> bool:
    return get_parameters(state).ordered_pipe_mask >> state.pipe & 1 == 1


@jitable
def _add_access(state: HazardState, accesses: PipeAccesses, extent: int, clock: int) -> None:
    """Add the current instruction's access. Instructions up to `clock` are no longer in flight."""
    if accesses.instruction <= clock:
        accesses.earlier_instruction = 0
    elif accesses.instruction == state.instruction:
        extent = _merge_extents(state, accesses.extent, extent)
    else:
        earlier_extent = accesses.extent
        if accesses.earlier_instruction > clock:
            earlier_extent = _merge_extents(state, accesses.earlier_extent, earlier_extent)
        accesses.earlier_instruction, accesses.earlier_extent = accesses.instruction, earlier_extent
    accesses.instruction, accesses.extent = state.instruction, extent


@jitable
def _overlaps(state: HazardState, left: int, right: int) -> bool:
    if state.is_exact:
        return left & right != 0
    return left >> _END_BITS < right & _END_MASK and right >> _END_BITS < left & _END_MASK


@jitable
def _merge_extents(state: HazardState, left: int, right: int) -> int:
    if state.is_exact:
        return left | right
    return min(left, right) & ~_END_MASK | max(left & _END_MASK, right & _END_MASK)


@jitable
def record_set_flag(state: HazardState, flag_index: int) -> None:
    """Record a SetFlag. It is a fault if no WaitFlag follows the flag's previous SetFlag."""
    flag, pipe = state.flags[flag_index], state.pipe
    if flag.set_by:
        record_fault(state, SET_TWICE, NO_TENSOR, flag.set_by)
    flag.set_by = state.instruction
    for other_pipe in range(PIPE_COUNT):
        flag.vector_clock[other_pipe] = state.vector_clocks[pipe, other_pipe]
    flag.vector_clock[pipe] = state.instruction


@jitable
def record_wait_flag(state: HazardState, flag_index: int) -> None:
    """Record a WaitFlag: merge the flag's vector clock into the waiting pipe's.

    A wait on SCALAR blocks issue, and so acts on every pipe.
    """
    state.flags[flag_index].set_by = 0
    if state.pipe == SCALAR:
        _merge_into_all_clocks(state, flag_index)
    else:
        _merge_clock(state, flag_index, state.pipe)


@jit_noinline
def _merge_into_all_clocks(state: HazardState, flag_index: int) -> None:
    for pipe in range(PIPE_COUNT):
        _merge_clock(state, flag_index, pipe)


@jitable
def _merge_clock(state: HazardState, flag_index: int, pipe: int) -> None:
    flag = state.flags[flag_index]
    for other_pipe in range(PIPE_COUNT):
        state.vector_clocks[pipe, other_pipe] = max(
            state.vector_clocks[pipe, other_pipe], flag.vector_clock[other_pipe]
        )


@jitable
def record_core_barrier(state: HazardState) -> None:
    """Order all earlier instructions of the core before all later ones."""
    for pipe in range(PIPE_COUNT):
        for other_pipe in range(PIPE_COUNT):
            state.vector_clocks[pipe, other_pipe] = state.instruction
