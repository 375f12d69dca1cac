"""The cost model of a vector core's pipeline: GM -> UB -> vector unit -> UB -> GM."""

from typing import NamedTuple

import numpy as np

from cubesim.platforms.platform import Platform
from cubesim.platforms.support.integer_math import ceil_div
from cubesim.tiling.search.columns import Column, compute_p_norm
from cubesim.tiling.search.cost_model.coefficients import CostCoefficients
from cubesim.tiling.search.cost_model.workload import FLAGS_PER_SLOT_USE, KIB, CostPrediction

_INSTRUCTIONS_PER_OPERATION = 2  # the vector instruction and its barrier


class VectorWorkload[ValueT](NamedTuple):
    """The work of a vector kernel, for one tiling or as columns. Sizes are for one full tile."""

    core_count: ValueT
    core_tile_count: ValueT  # on the busiest core; a partial tile counts as a fraction
    read_bytes: ValueT
    written_bytes: ValueT
    copy_count: ValueT
    operation_count: ValueT
    vector_cycles: ValueT
    min_cycles: ValueT  # a lower bound for the entire kernel
    reduction_cycles: ValueT  # after the last tile, to combine the cores' partial sums


def predict_vector_cost(
    platform: Platform,
    coefficients: CostCoefficients,
    work: VectorWorkload[Column],
    slots: Column,
    is_cold: bool,
    memory_cycles: int,
) -> CostPrediction:
    """Model the busiest core as three stages (copy in, compute, copy out) with `slots` buffers."""
    compute = work.vector_cycles
    miss_cycles_per_byte = is_cold * platform.miss_cycles_per_kib / KIB
    read = work.read_bytes * (1 / platform.gm_to_ub_bytes_per_cycle + miss_cycles_per_byte)
    read = np.maximum(read, (work.copy_count - 1) * platform.copy_min_cycles)
    write = work.written_bytes / platform.ub_to_gm_bytes_per_cycle
    write = np.maximum(write, platform.copy_min_cycles) * (work.written_bytes > 0)
    input_cycles = read + platform.gm_latency_cycles + compute  # for which a slot is in use
    output_cycles = compute + write + platform.write_latency_cycles
    bottleneck = np.maximum(np.maximum(read, write), compute)
    period = np.maximum(bottleneck, np.maximum(input_cycles, output_cycles) / slots)
    core_cycles = np.maximum(work.core_tile_count - 1, 0) * period + input_cycles + write
    # GM is idle while the last tiles are computed and written.
    drain_cycles = coefficients.vector_drain_fraction * (compute + write)
    cycles = compute_p_norm(core_cycles, memory_cycles + drain_cycles)
    cycles = cycles + work.reduction_cycles
    tile_instructions = (1 + FLAGS_PER_SLOT_USE) * work.copy_count
    tile_instructions = tile_instructions + _INSTRUCTIONS_PER_OPERATION * work.operation_count
    return CostPrediction(
        cycles=cycles,
        min_cycles=np.floor(work.min_cycles),
        core_count=work.core_count,
        min_core_count=work.core_count,
        instructions=np.ceil(work.core_tile_count) * work.core_count * tile_instructions,
        features=np.stack([core_cycles, input_cycles, work.core_tile_count * compute]) / cycles,
    )


def estimate_axis_cycles(
    platform: Platform, shape: tuple[int, int, int], element_bytes: int, row_cycles: float
) -> float:
    """Estimate a broadcast or a reduction along the middle axis of `shape`.

    The cost is the smaller of a gather and a pass over rows. `row_cycles` is the extra cost of a
    row if that axis is the innermost one.
    """
    outer, length, inner = shape
    element_count, row_length = outer * length * inner, length if inner == 1 else inner
    row_bytes, row_count = row_length * element_bytes, element_count / row_length
    gather_cycles = element_count / platform.vector_gathers_per_cycle
    gather_cycles += element_count * element_bytes / platform.vector_repeat_bytes
    cycles = row_count * (
        ceil_div(row_bytes, platform.vector_repeat_bytes) + row_cycles * (inner == 1)
    )
    if row_count > 1 and row_bytes % platform.vector_alignment_bytes:
        unaligned_rows = (
            min(row_count, platform.vector_alignment_bytes) if outer == 1 else row_count
        )
        cycles += unaligned_rows * platform.vector_unaligned_row_cycles
    return min(cycles, gather_cycles) + platform.vector_overhead_cycles
