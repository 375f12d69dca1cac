"""Repeat counts of vector instructions, and the cost of UB bank conflicts.

Consecutive 32-byte blocks map to consecutive bank groups. A group serves one read and one write per
cycle, but a single bank cannot serve both.
"""

from typing import NamedTuple

from cubesim.platforms.dtypes import BLOCK_BYTES
from cubesim.simulator.jit.decorators import jit_noinline, jitable
from cubesim.simulator.jit.records import view_span
from cubesim.simulator.machine import Footprint, ceil_div
from cubesim.simulator.repeats import Iteration, StridedOperand, get_active_blocks, get_element_byte
from cubesim.simulator.timing.state import REPEAT_COST_INDEX_BITS, ChipState

_HASH_MULTIPLIER = 0x2545F4914F6CDD1D
_SAMPLE_COUNT = 8  # repeats sampled per instruction; the access pattern is periodic


class _BankAccess(NamedTuple):
    """The UB banks that one repeat accesses for one operand."""

    first_block: int
    group_mask: int  # the bank groups accessed
    max_blocks_per_group: int
    bank: int  # bank index within a group


@jitable
def count_repeats(chip: ChipState, row_count: int, row_bytes: int) -> int:
    """Count repeats. One repeat covers part of a row, or several single-block rows."""
    if row_bytes == BLOCK_BYTES:
        return ceil_div(row_count * row_bytes, chip.parameters.vector_repeat_bytes)
    return row_count * ceil_div(row_bytes, chip.parameters.vector_repeat_bytes)


@jitable
def compute_repeat_cycles(
    chip: ChipState,
    repeat_count: int,
    dst: Footprint,
    sources: tuple[Footprint, Footprint],
    has_sources: bool,
) -> float:
    """Return the mean cycles per repeat. For a single source, pass it twice in `sources`."""
    if not chip.parameters.ub_bank_groups:
        return 1.0
    footprints = dst, sources[0], sources[1]
    digest = repeat_count
    for footprint in footprints:
        digest = (digest + footprint.start_byte + footprint.tensor) * _HASH_MULTIPLIER
    cost = chip.repeat_costs[digest >> 32 & (1 << REPEAT_COST_INDEX_BITS) - 1]
    is_hit = cost.repeat_count == repeat_count and cost.has_sources == has_sources
    cost.repeat_count, cost.has_sources = repeat_count, has_sources
    for operand, footprint in enumerate(footprints):
        for field, value in enumerate(footprint):
            is_hit &= cost.footprints[operand, field] == value
            cost.footprints[operand, field] = value
    if not (is_hit and cost.cycles):
        cost.cycles = _sample_repeat_cycles(chip, repeat_count, dst, sources, has_sources)
    cycles: float = cost.cycles
    return cycles


@jit_noinline
def _sample_repeat_cycles(
    chip: ChipState,
    repeat_count: int,
    dst: Footprint,
    sources: tuple[Footprint, Footprint],
    has_sources: bool,
) -> float:
    total_cycles, sample_count = 0.0, 0
    for repeat in range(0, repeat_count, repeat_count // _SAMPLE_COUNT | 1):
        write = _compute_bank_access(chip, dst, repeat, repeat_count)
        cycles = float(write.max_blocks_per_group)
        if has_sources:  # the write of one repeat overlaps the reads of the next
            read0 = _compute_bank_access(chip, sources[0], repeat + 1, repeat_count)
            read1 = _compute_bank_access(chip, sources[1], repeat + 1, repeat_count)
            cycles = _compute_access_cycles(chip, write, read0, read1)
        total_cycles, sample_count = total_cycles + cycles, sample_count + 1
    return total_cycles / sample_count


@jit_noinline
def compute_strided_cycles(
    chip: ChipState,
    iteration: Iteration,
    dst: StridedOperand,
    sources: tuple[StridedOperand, StridedOperand],
    has_sources: bool,
) -> float:
    """Return the mean cycles per repeat. For a single source, pass it twice in `sources`."""
    repeat_count = iteration.repeat_count
    if not chip.parameters.ub_bank_groups or repeat_count == 0:
        return 1.0
    total_cycles, sample_count = 0.0, 0
    for repeat in range(0, repeat_count, repeat_count // _SAMPLE_COUNT | 1):
        write = _compute_strided_access(chip, iteration, dst, repeat)
        cycles = float(write.max_blocks_per_group)
        if has_sources:
            read0 = _compute_strided_access(chip, iteration, sources[0], repeat + 1)
            read1 = _compute_strided_access(chip, iteration, sources[1], repeat + 1)
            cycles = _compute_access_cycles(chip, write, read0, read1)
        total_cycles, sample_count = total_cycles + cycles, sample_count + 1
    return total_cycles / sample_count


@jitable
def _compute_access_cycles(
    chip: ChipState, write: _BankAccess, read0: _BankAccess, read1: _BankAccess
) -> float:
    """Return the cycles of one write that is concurrent with two reads."""
    read_cycles = max(read0.max_blocks_per_group, read1.max_blocks_per_group)
    if read0.group_mask & read1.group_mask != 0 and read0.first_block != read1.first_block:
        read_cycles = read0.max_blocks_per_group + read1.max_blocks_per_group
    cycles = float(max(write.max_blocks_per_group, read_cycles))
    if _has_bank_conflict(write, read0) or _has_bank_conflict(write, read1):
        cycles = max(cycles, chip.parameters.ub_read_write_cycles)
    return cycles


@jit_noinline
def _compute_strided_access(
    chip: ChipState, iteration: Iteration, operand: StridedOperand, repeat: int
) -> _BankAccess:
    start_byte = view_span(chip.tensors)[operand.tensor].start_byte
    start_byte += get_element_byte(operand, repeat, 0)
    block_mask = get_active_blocks(iteration, operand, 0)
    return _make_bank_access(chip, start_byte, operand.block_stride, block_mask)


@jitable
def _has_bank_conflict(first: _BankAccess, second: _BankAccess) -> bool:
    return first.bank == second.bank and first.group_mask & second.group_mask != 0


@jit_noinline
def _compute_bank_access(
    chip: ChipState, operand: Footprint, repeat: int, repeat_count: int
) -> _BankAccess:
    parameters = chip.parameters
    start_byte = view_span(chip.tensors)[operand.tensor].start_byte + operand.start_byte
    if operand.blocks > 1 and repeat_count < operand.blocks:  # rows of one block, at a block stride
        block_count, stride = (
            ceil_div(operand.blocks, repeat_count),
            operand.pitch_bytes // BLOCK_BYTES,
        )
        start_byte += repeat * block_count * operand.pitch_bytes
    else:
        repeats_per_row = repeat_count // operand.blocks
        part_bytes = min(parameters.vector_repeat_bytes, operand.block_bytes)
        if repeats_per_row > ceil_div(
            operand.block_bytes, part_bytes
        ):  # the narrower operand of a Cast
            part_bytes = ceil_div(operand.block_bytes, repeats_per_row)
        block_count, stride = ceil_div(part_bytes, BLOCK_BYTES), 1
        row, part = divmod(repeat, repeats_per_row) if operand.blocks > 1 else (0, repeat)
        start_byte += row * operand.pitch_bytes + part * part_bytes
    return _make_bank_access(chip, start_byte, stride, (1 << block_count) - 1)


@jitable
def _make_bank_access(
    chip: ChipState, start_byte: int, block_stride: int, block_mask: int
) -> _BankAccess:
    """Return the access to the blocks whose bits are set in `block_mask`."""
    parameters, first_block = chip.parameters, start_byte // BLOCK_BYTES
    block, group_mask, group_count, block_count = first_block, 0, 0, 0
    while block_mask:
        if block_mask & 1:
            group_bit = 1 << (block & (parameters.ub_bank_groups - 1))
            group_count += group_mask & group_bit == 0
            group_mask, block_count = group_mask | group_bit, block_count + 1
        block, block_mask = block + block_stride, block_mask >> 1
    max_blocks_per_group = ceil_div(block_count, max(group_count, 1)) if block_stride else 1
    bank = start_byte // (parameters.ub_bank_groups * parameters.ub_bank_bytes)
    return _BankAccess(first_block, group_mask, max_blocks_per_group, bank)
