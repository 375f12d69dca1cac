"""The fprop/dgrad kernel: one loop nest, in which only the weight load differs.

for each task of this core:                  a row range of one plane, by a channel range
  for each tile of the task:                 base_m pixels by base_n columns
    for each depth tap and filter pass:      one unit of work
      for each stride phase of the tile:     more than one only with `split_stride`
        for each step along K:               copy to L1 at the start of a chunk, load, Mmad
    Fixpipe
"""

from typing import NamedTuple

from cubesim.kernels.common.l0_buffers import (
    MIN_MMAD_ROWS,
    acquire_accumulator,
    alloc_l0_operands,
)
from cubesim.kernels.common.tasks import (
    TaskSchedule,
    count_used_cores,
    list_unit_counts,
    make_sampling_rules,
)
from cubesim.kernels.conv.fprop_dgrad.output import count_zeroing_units, write_tile, zero_output
from cubesim.kernels.conv.fprop_dgrad.plan import (
    FpropDgradPlan,
    L1Staging,
    make_plan,
    make_task_grid,
)
from cubesim.kernels.conv.fprop_dgrad.tiles import (
    NO_PLANE,
    ChannelChunk,
    FpropDgradTile,
    get_chunk,
    get_pass_inputs,
    get_source_plane,
    get_tile,
)
from cubesim.kernels.conv.fprop_dgrad.weights import (
    L1WeightLayout,
    copy_resident_weights,
    copy_weight_chunk,
    count_mmad_phases,
    get_chunk_layout,
    get_resident_chunk,
    get_resident_layout,
    load_dgrad_weights,
    load_fprop_weights,
)
from cubesim.kernels.conv.input_window import (
    ChannelBlocks,
    InputWindow,
    PassTaps,
    copy_window,
    get_valid_range,
)
from cubesim.kernels.conv.tensors import count_group_channels, get_plane_address
from cubesim.platforms.dtypes import FRACTAL_LINES
from cubesim.platforms.isa_limits import MIN_ORDERED_MMAD_FRACTALS, requires_mmad_barrier
from cubesim.platforms.platform import Platform
from cubesim.simulator.jit.decorators import jitable
from cubesim.simulator.machine import CUBE, ceil_div, round_up
from cubesim.simulator.program.batches import JittedProgram, Program, make_batch_emitter, share
from cubesim.simulator.program.builder import Builder
from cubesim.simulator.program.cube_calls import load_3d, mmad
from cubesim.simulator.program.memory_plan import MemoryPlan
from cubesim.simulator.program.queues import (
    NEXT_SLOT,
    alloc_tensor,
    free_tensor,
    get_latest_tensor,
    hand_over,
    is_slot_allocated,
)
from cubesim.simulator.program.sync_calls import pipe_barrier
from cubesim.tiling.conv.problem import Convolution
from cubesim.tiling.conv.tiling import FpropDgradTiling

# The vendor's dgrad kernel also emits a cube barrier at exactly this m * n, where none is required.
_MAX_VENDOR_BARRIER_ELEMENTS = MIN_ORDERED_MMAD_FRACTALS * FRACTAL_LINES**2


class FilterPass(NamedTuple):
    """One K loop: a subset of the taps of one depth tap, for one stride phase of a tile."""

    depth_tap: int
    phase: int
    taps: PassTaps
    window: InputWindow
    block_k: int  # K extent of one channel block
    total_k: int
    initializes_sum: bool
    retains_window: bool  # the next phase reuses the L1 slot


def build_program(
    problem: Convolution, tiling: FpropDgradTiling, platform: Platform, cores: int
) -> Program:
    """Build the program for a legal `tiling`, on at most `cores` cores."""
    tasks = make_task_grid(problem, tiling)
    memory_plan = MemoryPlan(
        platform, cube_cores=count_used_cores(tasks.task_count, cores), hf32=problem.hf32
    )
    plan = make_plan(memory_plan, problem, tiling, tasks, cores)
    schedule = get_schedule(plan)
    return JittedProgram(
        memory_plan, _emit_batch, plan, list_unit_counts(schedule), make_sampling_rules(schedule)
    )


def get_schedule(plan: FpropDgradPlan) -> TaskSchedule:
    """Return the division of the kernel into units of work."""
    tasks = plan.tasks
    return TaskSchedule(
        plan.cores, tasks.task_count, count_zeroing_units(plan), tasks.units_per_task
    )


@jitable
def emit_unit(builder: Builder, plan: FpropDgradPlan, core: int, unit: int) -> None:
    """Emit unit of work `unit` of `core`: output zeroing, or one filter pass of a tile."""
    tasks, zeroing_units = plan.tasks, count_zeroing_units(plan)
    if unit < zeroing_units:
        zero_output(builder, plan, core, unit)
        return
    first_task, core_task_count = share(tasks.task_count, plan.cores, core)
    task, unit = divmod(unit - zeroing_units, tasks.units_per_task)
    tile_index, tile_unit = divmod(unit, plan.depth.taps * tasks.pass_count)
    depth_tap, tap_pass = divmod(tile_unit, tasks.pass_count)
    tile = get_tile(plan, first_task + task, tile_index)
    ends_tile = tile_unit == plan.depth.taps * tasks.pass_count - 1
    if tile.m > 0 and tile.n > 0:
        emit_filter_passes(builder, plan, tile, depth_tap, tap_pass, ends_tile)
        if ends_tile and is_slot_allocated(builder, plan.l0.c):
            write_tile(builder, plan, tile)
    if unit == tasks.units_per_task - 1 and is_slot_allocated(builder, plan.b.queue):
        is_reused = (
            task < core_task_count - 1
            and (first_task + task + 1) % tasks.tasks_per_weight_slice != 0
        )
        if not is_reused:
            free_tensor(builder, plan.b.queue, get_latest_tensor(builder, plan.b.queue))


_emit_batch = make_batch_emitter(emit_unit)


@jitable
def emit_filter_passes(
    builder: Builder,
    plan: FpropDgradPlan,
    tile: FpropDgradTile,
    depth_tap: int,
    tap_pass: int,
    ends_tile: bool,
) -> None:
    """Emit filter pass `tap_pass` for every stride phase of `tile`."""
    taps, window = get_pass_inputs(plan, tile, 0, tap_pass)
    initializes_sum = not is_slot_allocated(builder, plan.l0.c)
    if taps.row_count == 0 or _is_window_skipped(plan, window):
        return
    if get_source_plane(plan, tile.depth, depth_tap) == NO_PLANE:
        if ends_tile and initializes_sum:
            _skip_empty_tile(builder, plan)
        return
    channels = count_group_channels(plan.source, tile.group)
    for phase in range(0, tile.phase_count, plan.tile.phases_per_mmad):
        next_taps, next_window, is_shared = taps, window, False
        if phase + plan.tile.phases_per_mmad < tile.phase_count:
            next_taps, next_window = get_pass_inputs(
                plan, tile, phase + plan.tile.phases_per_mmad, tap_pass
            )
            is_shared = next_taps.column_count > 0 and _can_share_window(plan, window, next_window)
        if taps.column_count > 0:
            tap_count = taps.row_count * taps.column_count
            block_k, total_k = tap_count * plan.image.c0, tap_count * channels
            filter_pass = FilterPass(
                depth_tap, phase, taps, window, block_k, total_k, initializes_sum, is_shared
            )
            _emit_k_loop(builder, plan, tile, filter_pass)
        taps, window = next_taps, next_window


@jitable
def _is_window_skipped(plan: FpropDgradPlan, window: InputWindow) -> bool:
    """Return whether `window` has no valid row and the output is already zeroed."""
    rows = get_valid_range(plan.image.height, window.rows.first, window.rows.sweep.length)[1]
    return plan.zeroes_output != 0 and rows == 0 and plan.image.stack.sample_count == 1


@jitable
def _can_share_window(plan: FpropDgradPlan, window: InputWindow, other: InputWindow) -> bool:
    columns, other_columns = window.columns, other.columns
    is_same = (
        columns.first == other_columns.first and columns.sweep.length == other_columns.sweep.length
    )
    return plan.shares_window != 0 and is_same


@jitable
def _skip_empty_tile(builder: Builder, plan: FpropDgradPlan) -> None:
    """Allocate and free an accumulator, as the vendor does for a tile with no valid depth tap."""
    l0c = alloc_tensor(builder, plan.l0.c)
    hand_over(builder, plan.l0.partial_c, l0c)
    free_tensor(builder, plan.l0.partial_c, l0c)


@jitable
def _emit_k_loop(
    builder: Builder, plan: FpropDgradPlan, tile: FpropDgradTile, filter_pass: FilterPass
) -> None:
    """Emit the copies, loads and Mmads of `filter_pass`."""
    rows = filter_pass.window.rows
    columns = filter_pass.window.columns
    n = count_mmad_phases(plan, tile) * tile.n
    first_pixel = 0 if plan.image.split_w else tile.first_pixel % plan.image.width.positions
    padded_m = round_up(tile.m, FRACTAL_LINES)
    pixels = first_pixel, padded_m
    # The vendor computes complete fractals, but the unit flag requires Fixpipe to read every row.
    m = max(tile.m, MIN_MMAD_ROWS) if plan.l0.c.unit_flag else padded_m
    is_small = requires_mmad_barrier(m, n) or (
        plan.is_dgrad != 0 and m * n == _MAX_VENDOR_BARRIER_ELEMENTS
    )
    a_index = tile.m_index * ceil_div(filter_pass.total_k, plan.a.k)
    b_index = tile.n_index * ceil_div(filter_pass.total_k, plan.b.k)
    a = b = ChannelChunk(0, 0, 0, 0)
    b_layout, k = L1WeightLayout(0, 0, 0, 0, 0, 0), 0
    while k < filter_pass.total_k:
        if k == a.end_k:
            a, a_index = _fetch_image(builder, plan, tile, filter_pass, k, a_index), a_index + 1
        if k == b.end_k:
            b, b_layout = _fetch_weights(builder, plan, tile, filter_pass, k, b_index)
            b_index = b_index + 1
        step_k = min(plan.base_k, a.end_k - k, b.end_k - k)

        l0a, l0b = alloc_l0_operands(builder, plan.l0)
        a_k_range = k - a.first_block * filter_pass.block_k, step_k
        load_3d(builder, l0a, a.tensor, rows.sweep, columns.sweep, pixels, a_k_range, False)
        if k + step_k == a.end_k and not filter_pass.retains_window:
            free_tensor(builder, plan.a.queue, a.tensor)
        b_k_range = k - b.first_block * filter_pass.block_k, step_k
        if plan.is_dgrad:
            load_dgrad_weights(builder, plan, tile, l0b, b_layout, filter_pass.taps, b_k_range)
        else:
            load_fprop_weights(builder, plan, l0b, b_layout, filter_pass.taps, b_k_range)
        if k + step_k == b.end_k and not (plan.has_resident_chunk or plan.has_resident_weights):
            free_tensor(builder, plan.b.queue, b.tensor)
        hand_over(builder, plan.l0.a, l0a)

        l0c = acquire_accumulator(builder, plan.l0)[0] + filter_pass.phase * padded_m * tile.n
        if is_small:
            pipe_barrier(builder, CUBE)
        mmad(builder, l0c, l0a, l0b, m, n, step_k, filter_pass.initializes_sum and k == 0)
        free_tensor(builder, plan.l0.a, l0a)
        k += step_k


@jitable
def _acquire_slot(
    builder: Builder, plan: FpropDgradPlan, staging: L1Staging, chunk_index: int
) -> tuple[int, bool]:
    """Return (address, is_new) of the retained L1 slot, allocating one if there is none.

    The vendor selects the slot by the parity of `chunk_index`, not round-robin.
    """
    if is_slot_allocated(builder, staging.queue):
        return get_latest_tensor(builder, staging.queue), False
    slot = NEXT_SLOT if plan.running_parity else chunk_index
    return alloc_tensor(builder, staging.queue, slot), True


@jitable
def _fetch_image(
    builder: Builder,
    plan: FpropDgradPlan,
    tile: FpropDgradTile,
    filter_pass: FilterPass,
    k: int,
    chunk_index: int,
) -> ChannelChunk:
    """Return the image chunk that starts at `k`, copying it to L1 unless it is retained."""
    slot, is_new = _acquire_slot(builder, plan, plan.a, chunk_index)
    chunk = get_chunk(slot, plan.a, k, filter_pass.block_k, filter_pass.total_k)
    if is_new:
        plane = get_source_plane(plan, tile.depth, filter_pass.depth_tap)
        channel = chunk.first_block * plan.image.c0
        source = get_plane_address(plan.source, tile.batch, plane, tile.group, channel)
        blocks = ChannelBlocks(source, chunk.block_count)
        copy_window(builder, plan.image, filter_pass.window, slot, plan.a.slot_elements, blocks)
        hand_over(builder, plan.a.queue, slot)
    return chunk


@jitable
def _fetch_weights(
    builder: Builder,
    plan: FpropDgradPlan,
    tile: FpropDgradTile,
    filter_pass: FilterPass,
    k: int,
    chunk_index: int,
) -> tuple[ChannelChunk, L1WeightLayout]:
    """Return the weight chunk that starts at `k` and its layout, copying it unless resident."""
    slot, is_new = _acquire_slot(builder, plan, plan.b, chunk_index)
    if plan.has_resident_weights:
        chunk = get_resident_chunk(plan, tile, filter_pass.block_k)
        b_layout = get_resident_layout(plan, tile, filter_pass.depth_tap, filter_pass.taps, chunk)
        if is_new:
            copy_resident_weights(builder, plan, tile)
    else:
        chunk = get_chunk(slot, plan.b, k, filter_pass.block_k, filter_pass.total_k)
        b_layout = get_chunk_layout(plan, tile, filter_pass.taps, chunk)
        if is_new:
            copy_weight_chunk(builder, plan, tile, filter_pass.depth_tap, filter_pass.taps, chunk)
    if is_new:
        hand_over(builder, plan.b.queue, slot)
    return chunk, b_layout
