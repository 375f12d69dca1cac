"""The wgrad kernel. Tasks add their tiles to the float32 gradient in GM, which is zeroed first.

for each task of this core:       a row range of grad_output planes, by ranges of M and N
  for each group of tiles:        step_m by step_n tiles, which share L1 chunks
    for each tile of the group:   base_m by base_n
      for each plane:             more than one only with `task_planes`
        for each step along K:    copy to L1 at the start of a chunk, load, Mmad
      Fixpipe                     with atomic add, unless the tile is the complete sum
"""

from cubesim.kernels.common.l0_buffers import (
    acquire_accumulator,
    alloc_l0_operands,
    requires_k_align,
)
from cubesim.kernels.common.strided_copy import StridedCopy, emit_strided_copy
from cubesim.kernels.common.tasks import (
    TaskSchedule,
    count_used_cores,
    list_unit_counts,
    make_sampling_rules,
)
from cubesim.kernels.common.zeroing import count_zero_tiles, write_zero_tile
from cubesim.kernels.conv.input_window import (
    ChannelBlocks,
    InputWindow,
    copy_window,
    get_next_stack_segment,
)
from cubesim.kernels.conv.tensors import count_group_channels, get_fixpipe_layout, get_plane_address
from cubesim.kernels.conv.wgrad.plan import (
    FLOAT32_C0,
    STEPS_PER_UNIT,
    WgradAxis,
    WgradPlan,
    make_plan,
    make_task_grid,
)
from cubesim.kernels.conv.wgrad.tiles import (
    KSegment,
    PixelChunk,
    TileRange,
    WgradTask,
    count_task_chunks,
    count_vendor_copy_blocks,
    get_chunk,
    get_input_plane,
    get_segment,
    get_task,
    get_tile,
    get_window,
)
from cubesim.platforms.isa_limits import requires_mmad_barrier
from cubesim.platforms.platform import Platform
from cubesim.simulator.jit.decorators import jitable
from cubesim.simulator.machine import CUBE, MTE2, MTE3, ceil_div, round_up
from cubesim.simulator.program.batches import JittedProgram, Program, make_batch_emitter, share
from cubesim.simulator.program.builder import Builder
from cubesim.simulator.program.copy_calls import data_copy, fill_zeros
from cubesim.simulator.program.cube_calls import fixpipe, load_3d, mmad, plain_sweep
from cubesim.simulator.program.memory_plan import MemoryPlan
from cubesim.simulator.program.queues import (
    NEXT_SLOT,
    alloc_tensor,
    free_tensor,
    get_latest_tensor,
    hand_over,
    slot_of,
    slot_tensor,
)
from cubesim.simulator.program.sync_calls import pipe_barrier, set_flag, sync_all, wait_flag
from cubesim.tiling.conv.problem import Conv3dBackpropFilter
from cubesim.tiling.conv.tiling import Conv3dBackpropFilterTiling


def build_program(
    problem: Conv3dBackpropFilter,
    tiling: Conv3dBackpropFilterTiling,
    platform: Platform,
    cores: int,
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


def get_schedule(plan: WgradPlan) -> TaskSchedule:
    """Return the division of the kernel into units of work."""
    tasks = plan.tasks
    return TaskSchedule(
        plan.cores, tasks.task_count, _count_zeroing_units(plan), plan.units_per_task
    )


@jitable
def emit_unit(builder: Builder, plan: WgradPlan, core: int, unit: int) -> None:
    """Emit unit of work `unit` of `core`: output zeroing, or part of a tile's K loop."""
    if unit < _count_zeroing_units(plan):
        if plan.copies_zeros_from_l1:
            _copy_zeros(builder, plan, core, unit)
        else:
            write_zero_tile(builder, plan.l0, plan.zero_queue, plan.grad_weight, core, unit)
        return
    index, unit = divmod(unit - _count_zeroing_units(plan), plan.units_per_task)
    task = get_task(plan, share(plan.tasks.task_count, plan.cores, core)[0] + index)
    tile, tile_unit = divmod(unit, plan.tasks.units_per_tile)
    m, n = get_tile(plan, task, tile)
    if m.size > 0 and n.size > 0:
        emit_k_loop(builder, plan, task, m, n, tile_unit * STEPS_PER_UNIT)


_emit_batch = make_batch_emitter(emit_unit)


@jitable
def emit_k_loop(
    builder: Builder, plan: WgradPlan, task: WgradTask, m: TileRange, n: TileRange, first_step: int
) -> None:
    """Emit up to STEPS_PER_UNIT steps from `first_step`, and write the tile after its last."""
    c0 = plan.image.c0
    block_columns = task.taps.row_count * task.taps.column_count * c0
    first_block = n.group_first // block_columns
    a_columns = m.first - m.group_first, m.size
    b_columns = n.first - first_block * block_columns, n.size
    segment_steps = ceil_div(task.segment_pixels, plan.base_k)
    steps = task.segments * segment_steps
    for index in range(first_step, min(first_step + STEPS_PER_UNIT, steps)):
        segment_index, step = divmod(index, segment_steps)
        segment = get_segment(plan, task, segment_index)
        a = get_chunk(plan, task, plan.m, segment_index, step)
        b = get_chunk(plan, task, plan.n, segment_index, step)
        window, window_pixel = get_window(plan, task, segment, b)
        b_l1 = _acquire_slot(builder, plan, task, plan.n, n, b)
        if b.is_first_step and n.copies_chunks:
            blocks = min(count_vendor_copy_blocks(plan, task, n), task.channel_blocks - first_block)
            _copy_input(builder, plan, task, segment, window, b_l1, (first_block, blocks))
            hand_over(builder, plan.n.queue, b_l1)
        a_l1 = _acquire_slot(builder, plan, task, plan.m, m, a)
        if a.is_first_step and m.copies_chunks:
            _copy_grad_output(builder, plan, task, segment, m, a, a_l1)
            hand_over(builder, plan.m.queue, a_l1)

        pixel = step * plan.base_k
        k = min(plan.base_k, task.segment_pixels - pixel)
        l0a, l0b = alloc_l0_operands(builder, plan.l0)
        rows, columns, pixels = window.rows, window.columns, (pixel - window_pixel, round_up(k, c0))
        load_3d(builder, l0b, b_l1, rows.sweep, columns.sweep, pixels, b_columns, True)
        if b.is_last_step and n.frees_chunks:
            free_tensor(builder, plan.n.queue, b_l1)
        pixels = pixel - a.first_pixel, round_up(k, c0)
        load_3d(
            builder, l0a, a_l1, plain_sweep(1), plain_sweep(a.pixel_count), pixels, a_columns, True
        )
        if a.is_last_step and m.frees_chunks:
            free_tensor(builder, plan.m.queue, a_l1)
        hand_over(builder, plan.l0.a, l0a)

        l0c, is_new = acquire_accumulator(builder, plan.l0)
        k_align = requires_k_align(plan.l0, m.size, k)
        mmad(builder, l0c, l0a, l0b, m.size, n.size, k, is_new, k_align=k_align)
        if requires_mmad_barrier(m.size, n.size):
            pipe_barrier(builder, CUBE)
        free_tensor(builder, plan.l0.a, l0a)
        if index == steps - 1:
            _write_tile(builder, plan, task, m, n, l0c)


@jitable
def _acquire_slot(
    builder: Builder,
    plan: WgradPlan,
    task: WgradTask,
    axis: WgradAxis,
    tile_range: TileRange,
    chunk: PixelChunk,
) -> int:
    """Return the L1 slot of `chunk`, allocating it if this step copies the chunk.

    The vendor selects the slot by the parity of the chunk index, not round-robin.
    """
    chunk_count = count_task_chunks(plan, task, axis)
    slot = NEXT_SLOT if plan.running_parity else tile_range.group * chunk_count + chunk.chunk_index
    if chunk.is_first_step and tile_range.copies_chunks:
        return alloc_tensor(builder, axis.queue, slot)
    if plan.running_parity:
        slot = slot_of(axis.queue, get_latest_tensor(builder, axis.queue))
        if not tile_range.copies_chunks:  # an earlier tile copied all chunks, in order
            slot += chunk.chunk_index + 1 - chunk_count
    return slot_tensor(axis.queue, slot)


@jitable
def _copy_input(
    builder: Builder,
    plan: WgradPlan,
    task: WgradTask,
    segment: KSegment,
    window: InputWindow,
    slot: int,
    blocks: tuple[int, int],
) -> None:
    """Copy the task's channel `blocks` (first, count) to `slot`, with zeros for depth padding."""
    first_block, block_count = blocks
    c0, plane = plan.image.c0, get_input_plane(plan, segment.depth, task.depth_tap)
    plane_blocks = count_group_channels(plan.input, task.group) // c0
    requested = task.first_block + first_block
    first = max(requested, -plane * plane_blocks)
    count = min(requested + block_count, (plan.input.depth - plane) * plane_blocks) - first
    if count < block_count:
        fill_zeros(builder, slot, plan.n.slot_elements)
        pipe_barrier(builder, MTE2)
    if count > 0:
        skipped_elements = (
            (first - requested) * window.rows.sweep.length * window.columns.sweep.length * c0
        )
        source = get_plane_address(plan.input, segment.batch, plane, task.group, first * c0)
        fill_elements = plan.n.slot_elements if count == block_count else 0
        target, valid_blocks = slot + skipped_elements, ChannelBlocks(source, count)
        copy_window(builder, plan.image, window, target, fill_elements, valid_blocks)


@jitable
def _copy_grad_output(
    builder: Builder,
    plan: WgradPlan,
    task: WgradTask,
    segment: KSegment,
    m: TileRange,
    chunk: PixelChunk,
    slot: int,
) -> None:
    """Copy the pixels of `chunk`, for the channels of the tile's group, to `slot`."""
    grad_output, c0, channel = plan.grad_output, plan.image.c0, task.first_m + m.group_first
    source = get_plane_address(grad_output, segment.batch, segment.depth, task.group, channel)
    first = segment.row * plan.image.width.positions + chunk.first_pixel
    blocks, end = m.group_size // c0, first + chunk.pixel_count
    if plan.image.stack.sample_count == 1:
        copy = StridedCopy(blocks, chunk.pixel_count, grad_output.pixel_count, chunk.pixel_count)
        emit_strided_copy(builder, slot, source + first * c0, c0, copy)
        return
    pixels = grad_output.pixel_count
    pitch = grad_output.depth * grad_output.channels // c0 * pixels
    for _ in range(blocks):
        samples = get_next_stack_segment(first, end, pixels, pixels)
        while samples.length > 0:
            copy = StridedCopy(samples.sample_count, samples.length, pitch, pixels)
            burst_source = source + (samples.sample * pitch + samples.first) * c0
            emit_strided_copy(builder, slot + (samples.start - first) * c0, burst_source, c0, copy)
            samples = get_next_stack_segment(samples.end, end, pixels, pixels)
        slot, source = slot + chunk.pixel_count * c0, source + pixels * c0


@jitable
def _write_tile(
    builder: Builder, plan: WgradPlan, task: WgradTask, m: TileRange, n: TileRange, l0c: int
) -> None:
    c0, rows = plan.image.c0, plan.weight_row_count
    target = task.grad_weight + n.first * rows + m.first * c0
    hand_over(builder, plan.l0.c, l0c)
    fixpipe(
        builder,
        target,
        l0c,
        m.size,
        n.size,
        rows * c0,
        get_fixpipe_layout(c0),
        m.size,
        plan.uses_atomic_add != 0,
    )
    free_tensor(builder, plan.l0.c, l0c)


@jitable
def _count_zeroing_units(plan: WgradPlan) -> int:
    if not plan.uses_atomic_add:
        return 0
    if not plan.copies_zeros_from_l1:
        return count_zero_tiles(plan.grad_weight)
    return ceil_div(plan.grad_weight.elements // FLOAT32_C0, plan.cores * plan.zero_block_count)


@jitable
def _copy_zeros(builder: Builder, plan: WgradPlan, core: int, unit: int) -> None:
    """Copy zeros from L1 to this core's partition of the output. The last unit ends in SyncAll."""
    zeros = plan.zero_queue.first_slot
    if unit == 0:
        alloc_tensor(builder, plan.zero_queue, 0)
        fill_zeros(builder, zeros, plan.zero_block_count * plan.image.c0)
        set_flag(builder, MTE2, MTE3, 0)
        wait_flag(builder, MTE2, MTE3, 0)
    first, count = share(plan.grad_weight.elements // FLOAT32_C0, plan.cores, core)
    block_offset = unit * plan.zero_block_count
    if block_offset < count:
        target = plan.grad_weight.address + (first + block_offset) * FLOAT32_C0
        blocks = min(plan.zero_block_count, count - block_offset)
        data_copy(builder, target, zeros, blocks * FLOAT32_C0, reinterprets=True)
    if unit == _count_zeroing_units(plan) - 1:
        sync_all(builder)
        free_tensor(builder, plan.zero_queue, zeros)
