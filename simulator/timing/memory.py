"""The shared memory system: an L2 cache in front of GM, both limited in bandwidth."""

import math

from cubesim.simulator.checks.state import ATOMIC_ADD, READ
from cubesim.simulator.jit.decorators import jit_noinline, jitable
from cubesim.simulator.jit.intrinsics import prefetch
from cubesim.simulator.jit.records import view_span
from cubesim.simulator.machine import Footprint, ceil_div
from cubesim.simulator.timing.state import (
    INFINITE_CYCLE,
    TRANSFER,
    ChipState,
    MemorySystem,
    QueueEntry,
    TransferRegion,
    TransferTotals,
)

TICKS_PER_CYCLE = 256
BYPASSES_L2 = 8  # a flag that is combined with the access mode of a transfer
_HASH_MULTIPLIER = 0x9E3779B1  # spreads addresses with equal index bits, like a hashed cache
_BLOCK_SHIFT, _KIB_SHIFT = 5, 10  # log2 of the bytes in a block and in a KiB
_ALIAS_PERIOD_BYTES = 1 << 15  # the largest pitch in any published timing
_AGE_SHIFT = 3  # a line's age is tracked to within 1/8 of the cache capacity


@jitable
def set_transfer_cost(
    chip: ChipState,
    entry: QueueEntry,
    gm_footprint: Footprint,
    access: int,
    port_bytes_per_cycle: float,
) -> None:
    """Fill in `entry` as a transfer. The engine sends one request per L2 line of each block."""
    parameters = chip.parameters
    entry.action, entry.access, entry.tensor = TRANSFER, access, gm_footprint.tensor
    entry.start_byte = (
        view_span(chip.tensors)[gm_footprint.tensor].start_byte + gm_footprint.start_byte
    )
    entry.block_bytes, entry.blocks = gm_footprint.block_bytes, gm_footprint.blocks
    entry.pitch_bytes = gm_footprint.pitch_bytes
    entry.requested_bytes = _count_aligned_bytes(entry, parameters.burst_bytes)
    cycles = max(entry.requested_bytes / port_bytes_per_cycle, _compute_request_cycles(chip, entry))
    entry.cycles = max(math.ceil(cycles), parameters.copy_min_cycles)
    entry.first_result_cycles = parameters.copy_min_cycles
    prefetch(view_span(chip.memory.regions), _get_region_index(chip.memory, entry))


@jitable
def _compute_request_cycles(chip: ChipState, entry: QueueEntry) -> float:
    line_bytes = _count_aligned_bytes(entry, chip.parameters.l2_line_bytes)
    return (line_bytes >> chip.memory.line_shift) * chip.parameters.request_cycles


@jitable
def _count_aligned_bytes(entry: QueueEntry, unit_bytes: int) -> int:
    """Return the bytes of all `unit_bytes` units accessed, averaged over the blocks' offsets."""
    pitch = (entry.pitch_bytes if entry.blocks > 1 else 0) | unit_bytes
    alignment = pitch & -pitch  # the greatest common divisor, as a unit is a power of two
    aligned_block_bytes = (
        (entry.start_byte & (alignment - 1)) + entry.block_bytes + alignment - 1
    ) & -alignment
    return entry.blocks * (aligned_block_bytes + unit_bytes - alignment)


@jitable
def serve_transfer(chip: ChipState, entry: QueueEntry, cycle: int) -> tuple[int, int]:
    """Serve a transfer granted at `cycle`. Return (streaming end cycle, latency cycles).

    L2 and GM serve requests in FIFO order. Streaming ends at the latest of the times given by L2,
    GM, the core's port, and earlier transfers of the same range.
    """
    memory, parameters, region = chip.memory, chip.parameters, _look_up_region(chip.memory, entry)
    mode, bypasses_l2 = entry.access & ~BYPASSES_L2, entry.access & BYPASSES_L2 != 0
    if bypasses_l2:
        missed_bytes = _count_bypassing_bytes(chip, entry)
    else:
        missed_bytes = _count_missed_lines(memory, entry, region) << memory.line_shift
    memory.requested_bytes += entry.requested_bytes
    memory.missed_bytes += missed_bytes
    tick, end_cycle = cycle * TICKS_PER_CYCLE, cycle + entry.cycles
    l2_bytes = entry.requested_bytes * (
        parameters.atomic_traffic_factor if mode >= ATOMIC_ADD else 1.0
    )
    if mode == READ:
        served_bytes = l2_bytes * _compute_aliasing_factor(chip, entry)
        end_tick = _serve_read(chip, tick, served_bytes, missed_bytes, bypasses_l2)
        if missed_bytes:
            end_cycle += _compute_miss_cycles(chip, entry, missed_bytes)
        latency_cycles = (
            _get_miss_latency(chip, entry) if missed_bytes else parameters.l2_latency_cycles
        )
    else:
        served_bytes = l2_bytes
        end_tick = _serve_write(chip, tick, l2_bytes, missed_bytes, bypasses_l2)
        latency_cycles = parameters.write_latency_cycles
    end_cycle = max(end_cycle, ceil_div(end_tick, TICKS_PER_CYCLE))
    totals = memory.read_totals if mode == READ else memory.write_totals
    if region.end_cycle > cycle:  # another transfer of the same range is in progress
        collision_cycles = int(l2_bytes * parameters.collision_cycles_per_kib) >> _KIB_SHIFT
        delay_cycles = max(region.end_cycle + collision_cycles - end_cycle, 0)
        totals.collision_cycles += delay_cycles
        end_cycle += delay_cycles
    latency_cycles = max(latency_cycles, region.done_cycle - end_cycle)
    region.end_cycle, region.done_cycle = end_cycle, end_cycle + latency_cycles
    _add_to_totals(chip, totals, entry, missed_bytes)
    totals.l2_bytes += int(served_bytes)
    totals.latency_cycles += latency_cycles
    return end_cycle, latency_cycles


@jitable
def touch_lines(memory: MemorySystem, entry: QueueEntry) -> None:
    """Update the contents of L2 as `serve_transfer` does, without taking time."""
    if not entry.access & BYPASSES_L2:
        _count_missed_lines(memory, entry, _look_up_region(memory, entry))


@jitable
def _add_to_totals(
    chip: ChipState, totals: TransferTotals, entry: QueueEntry, missed_bytes: int
) -> None:
    totals.transfer_count += 1
    totals.miss_count += missed_bytes > 0
    totals.scattered_miss_count += missed_bytes > 0 and _is_scattered(entry)
    totals.missed_bytes += missed_bytes
    totals.engine_cycles += entry.cycles
    if _compute_request_cycles(chip, entry) + 1 > entry.cycles:
        totals.request_bound_cycles += entry.cycles


@jitable
def _is_scattered(entry: QueueEntry) -> bool:
    return entry.blocks > 1 and entry.pitch_bytes > entry.block_bytes


@jitable
def _compute_miss_cycles(chip: ChipState, entry: QueueEntry, missed_bytes: int) -> int:
    """Return the cycles that misses add to the copy engine's time.

    Each non-contiguous block opens another GM page. A block that crosses a line boundary without
    filling its lines also waits for the bytes that it did not request.
    """
    parameters = chip.parameters
    cycles = int(missed_bytes * parameters.miss_cycles_per_kib) >> _KIB_SHIFT
    if not _is_scattered(entry):
        return cycles
    line_count = _count_aligned_bytes(entry, parameters.l2_line_bytes) >> chip.memory.line_shift
    unused_lines = max(line_count - entry.requested_bytes / parameters.l2_line_bytes, 0.0)
    scatter_cycles = (
        entry.blocks * parameters.miss_block_cycles
        + min(unused_lines, line_count - entry.blocks) * parameters.miss_partial_line_cycles
    )
    return cycles + int(scatter_cycles * min(missed_bytes / entry.requested_bytes, 1.0))


@jitable
def _get_miss_latency(chip: ChipState, entry: QueueEntry) -> int:
    """Return the miss latency. Non-contiguous blocks span many GM pages, which adds latency."""
    is_scattered = _is_scattered(entry)
    return (
        chip.parameters.gm_latency_cycles + is_scattered * chip.parameters.gm_scatter_latency_cycles
    )


@jitable
def _compute_aliasing_factor(chip: ChipState, entry: QueueEntry) -> float:
    """Return the L2 slowdown of short blocks whose pitch has a large power-of-two factor."""
    pitch = (entry.pitch_bytes if entry.blocks > 1 else 1) | _ALIAS_PERIOD_BYTES
    bank_conflict_factor = (pitch & -pitch) / max(entry.block_bytes, chip.parameters.l2_line_bytes)
    return 1 + chip.parameters.l2_alias_factor * max(bank_conflict_factor - 1, 0.0)


@jitable
def _serve_read(
    chip: ChipState, tick: int, l2_bytes: float, missed_bytes: int, bypasses_l2: bool
) -> int:
    """Return the tick at which a read completes. Line fills also consume L2 bandwidth."""
    memory, parameters = chip.memory, chip.parameters
    filled_bytes = 0 if bypasses_l2 else missed_bytes
    l2_ticks = _convert_to_ticks(
        l2_bytes + filled_bytes * parameters.l2_fill_factor, parameters.l2_bytes_per_cycle
    )
    memory.l2_free_tick = max(memory.l2_free_tick, tick) + l2_ticks
    if not missed_bytes:
        return memory.l2_free_tick
    memory.read_missed_bytes += missed_bytes
    memory.bypassed_bytes += missed_bytes - filled_bytes
    _write_back_until(memory, tick)
    memory.gm_free_tick += _convert_to_ticks(float(missed_bytes), parameters.gm_bytes_per_cycle)
    return max(memory.l2_free_tick, memory.gm_free_tick)


@jitable
def _serve_write(
    chip: ChipState, tick: int, l2_bytes: float, missed_bytes: int, bypasses_l2: bool
) -> int:
    """Return the tick at which L2 accepts a write. It waits for GM only if the backlog is full."""
    memory, parameters = chip.memory, chip.parameters
    l2_ticks = _convert_to_ticks(l2_bytes, parameters.l2_write_bytes_per_cycle)
    memory.l2_write_free_tick = max(memory.l2_write_free_tick, tick) + l2_ticks
    if not missed_bytes:
        return memory.l2_write_free_tick
    _write_back_until(memory, tick)
    gm_ticks = _convert_to_ticks(float(missed_bytes), parameters.gm_bytes_per_cycle)
    memory.backlog_ticks += gm_ticks
    excess_ticks = gm_ticks if bypasses_l2 else memory.backlog_ticks - _get_max_backlog_ticks(chip)
    if excess_ticks <= 0:
        return memory.l2_write_free_tick
    memory.backlog_ticks -= excess_ticks
    memory.gm_free_tick += excess_ticks
    return max(memory.l2_write_free_tick, memory.gm_free_tick)


@jitable
def _get_max_backlog_ticks(chip: ChipState) -> int:
    """Return the limit of the backlog. Reads that bypass L2 leave their share to dirty lines."""
    memory, parameters = chip.memory, chip.parameters
    if not memory.bypassed_bytes:
        return memory.max_backlog_ticks
    share = (1 - parameters.write_back_share) * memory.bypassed_bytes / memory.read_missed_bytes
    extra_ticks = share * parameters.l2_bytes * TICKS_PER_CYCLE / parameters.gm_bytes_per_cycle
    max_ticks = memory.max_backlog_ticks + extra_ticks
    return int(max_ticks) if max_ticks < INFINITE_CYCLE else INFINITE_CYCLE


@jitable
def _write_back_until(memory: MemorySystem, tick: int) -> None:
    """Write back dirty lines during GM's idle time before `tick`."""
    idle_ticks = max(tick - memory.gm_free_tick, 0)
    memory.backlog_ticks = max(memory.backlog_ticks - idle_ticks, 0)
    memory.gm_free_tick += idle_ticks


@jitable
def _convert_to_ticks(size_bytes: float, bytes_per_cycle: float) -> int:
    return math.ceil(size_bytes * TICKS_PER_CYCLE / bytes_per_cycle)


@jitable
def _get_region_index(memory: MemorySystem, entry: QueueEntry) -> int:
    """Return a multiplicative hash of the block address, scaled from 32 bits to the table size."""
    address_hash = (entry.start_byte >> _BLOCK_SHIFT & 0x7FFFFFFF) * _HASH_MULTIPLIER
    return (address_hash & 0xFFFFFFFF) * len(view_span(memory.regions)) >> 32


@jitable
def _look_up_region(memory: MemorySystem, entry: QueueEntry) -> TransferRegion:
    """Return the record of the last transfer of the same range, or a reset record."""
    region: TransferRegion = view_span(memory.regions)[_get_region_index(memory, entry)]
    end_byte = entry.start_byte + (entry.blocks - 1) * entry.pitch_bytes + entry.block_bytes
    is_same_range = region.start_byte == entry.start_byte and region.end_byte == end_byte
    if not (is_same_range and region.block_bytes == entry.block_bytes):
        region.start_byte, region.end_byte = entry.start_byte, end_byte
        region.block_bytes = entry.block_bytes
        region.end_cycle = region.done_cycle = region.expiry_fill_count = 0
    return region


@jitable
def _count_missed_lines(memory: MemorySystem, entry: QueueEntry, region: TransferRegion) -> int:
    if _is_resident(memory, entry.tensor):
        return 0
    if memory.fill_count < region.expiry_fill_count:  # recently used: skip the per-line lookup
        return 0
    region.expiry_fill_count = memory.fill_count + (memory.capacity_lines >> _AGE_SHIFT)
    new_fill_count = _look_up_lines(memory, entry, True)
    memory.absent_line_counts[entry.tensor] -= new_fill_count
    return _subtract_preloaded_lines(memory, new_fill_count)


@jitable
def _count_bypassing_bytes(chip: ChipState, entry: QueueEntry) -> int:
    """Return the bytes of the lines that go to or from GM. A read still hits lines in L2."""
    memory = chip.memory
    if entry.access != READ | BYPASSES_L2:
        return _count_aligned_bytes(entry, chip.parameters.l2_line_bytes)
    if _is_resident(memory, entry.tensor):
        return 0
    miss_count = _look_up_lines(memory, entry, False)
    return _subtract_preloaded_lines(memory, miss_count) << memory.line_shift


@jitable
def _is_resident(memory: MemorySystem, tensor: int) -> bool:
    return bool(memory.is_eviction_free and memory.absent_line_counts[tensor] == 0)


@jitable
def _subtract_preloaded_lines(memory: MemorySystem, miss_count: int) -> int:
    preloaded_count = min(miss_count, memory.preloaded_line_count)
    memory.preloaded_line_count -= preloaded_count
    return miss_count - preloaded_count


@jit_noinline
def _look_up_lines(memory: MemorySystem, entry: QueueEntry, allocates: bool) -> int:
    """Count the lines of a transfer that miss. If `allocates`, all become most recently used."""
    block_count, block_bytes = entry.blocks, entry.block_bytes
    if entry.pitch_bytes - block_bytes < 1 << memory.line_shift:  # no gap spans a full line
        block_count, block_bytes = 1, (block_count - 1) * entry.pitch_bytes + block_bytes
    lines, shift, index_bits = view_span(memory.lines), memory.line_shift, memory.index_bits
    capacity, fill_count, miss_count = memory.capacity_lines, memory.fill_count, 0
    for block in range(block_count):
        start_byte = entry.start_byte + block * entry.pitch_bytes
        for line_index in range(start_byte >> shift, ((start_byte + block_bytes - 1) >> shift) + 1):
            tag = line_index >> index_bits
            line = lines[(line_index + tag * _HASH_MULTIPLIER) & ((1 << index_bits) - 1)]
            # A line counts as evicted after `capacity` fills since its last use.
            is_miss = (line.tag != tag + 1) | (fill_count - line.last_use_fill_count >= capacity)
            miss_count += is_miss
            if allocates:
                fill_count += is_miss
                line.tag, line.last_use_fill_count = tag + 1, fill_count
    memory.fill_count = fill_count
    return miss_count
