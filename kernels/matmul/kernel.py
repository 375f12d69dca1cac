"""The matmul kernel.

zero this core's partition of C, then SyncAll     only if K is split
for each task of this core:                       a rectangle of C and a slice of K
  for each tile of the task:
    copy the bias to the bias table               only with a bias, in the first slice of K
    for each step along K:                        STEPS_PER_UNIT steps are one unit of work
      copy to L1 at the start of a chunk, load, Mmad
    Fixpipe
"""

from typing import NamedTuple

from cubesim.kernels.common.l0_buffers import (
    MIN_MMAD_ROWS,
    acquire_accumulator,
    alloc_l0_operands,
    requires_k_align,
)
from cubesim.kernels.common.tasks import list_unit_counts, make_sampling_rules
from cubesim.kernels.common.zeroing import write_zero_tile
from cubesim.kernels.matmul.epilogue import Epilogue, get_staged_tile, load_bias
from cubesim.kernels.matmul.operands import MatmulOperand, MatrixChunk, copy_chunk, load_step
from cubesim.kernels.matmul.plan import STEPS_PER_UNIT, MatmulPlan, get_schedule, make_plan
from cubesim.kernels.matmul.tiles import MatmulTile, get_c_offset, get_tile, make_task_grid
from cubesim.platforms.dtypes import FRACTAL_LINES
from cubesim.platforms.isa_limits import requires_mmad_barrier
from cubesim.platforms.platform import Platform
from cubesim.simulator.instructions.fixpipe import ND
from cubesim.simulator.jit.decorators import jitable
from cubesim.simulator.machine import CUBE, ceil_div, round_up
from cubesim.simulator.program.batches import JittedProgram, Program, make_batch_emitter
from cubesim.simulator.program.builder import Builder
from cubesim.simulator.program.cube_calls import fixpipe, mmad
from cubesim.simulator.program.memory_plan import MemoryPlan
from cubesim.simulator.program.queues import (
    NEXT_SLOT,
    alloc_tensor,
    deque,
    enque,
    free_tensor,
    get_allocation_count,
    get_dequeued_count,
    get_latest_tensor,
    hand_over,
    slot_of,
    slot_tensor,
)
from cubesim.simulator.program.sync_calls import pipe_barrier
from cubesim.tiling.matmul.problem import Matmul
from cubesim.tiling.matmul.tiling import MatmulTiling


class TileContext(NamedTuple):
    """The current tile, with the context that prefetching needs."""

    tile: MatmulTile
    next_tile: MatmulTile  # on this core
    bias: int  # its address in the bias table, or 0


class ResidentChunk(NamedTuple):
    """The chunk of an operand that the K loop is reading."""

    slot: int
    chunk: MatrixChunk
    first_step: int
    end_step: int


def build_program(problem: Matmul, tiling: MatmulTiling, platform: Platform, cores: int) -> Program:
    """Build the program for a legal `tiling`, on at most `cores` cores."""
    tasks = make_task_grid(problem, tiling, cores)
    memory_plan = MemoryPlan(
        platform, cube_cores=tasks.cores, hf32=problem.hf32, hf32_ties_away=problem.hf32_ties_away
    )
    plan = make_plan(memory_plan, problem, tiling, tasks)
    schedule = get_schedule(plan)
    return JittedProgram(
        memory_plan, _emit_batch, plan, list_unit_counts(schedule), make_sampling_rules(schedule)
    )


@jitable
def emit_unit(
    builder: Builder, plan: MatmulPlan, core: int, unit: int, epilogue: Epilogue | None = None
) -> None:
    """Emit unit of work `unit` of `core`: output zeroing, or part of a tile's K loop.

    If `epilogue` is None, Numba removes its branches before it compiles them.
    """
    if unit < plan.zeroing_units:
        write_zero_tile(builder, plan.l0, plan.a.flag_queue, plan.c, core, unit)
        return
    tasks = plan.tasks
    tile_index, tile_unit = divmod(unit - plan.zeroing_units, plan.units_per_tile)
    task_round, index = divmod(tile_index, tasks.max_tiles_per_task)
    task, step_offset = task_round * tasks.cores + core, tile_unit * STEPS_PER_UNIT
    tile = next_tile = get_tile(tasks, task, index)
    if step_offset >= tile.step_count:
        return
    if plan.prefetches_next_tile:
        next_indices = (task + tasks.cores, 0) if tile.ends_task else (task, index + 1)
        next_tile = get_tile(tasks, *next_indices)
    step_count = min(tile.step_count - step_offset, STEPS_PER_UNIT)
    bias, target, relu = 0, (plan.c.address + get_c_offset(tasks, tile), tasks.n.length), False
    if epilogue is not None:
        relu = epilogue.relu != 0
        if epilogue.bias and step_offset == 0 and tile.first_k == 0:
            bias = load_bias(builder, epilogue, tile.first_n, _get_mmad_shape(plan, tile)[1])
        if epilogue.staging:
            target = get_staged_tile(epilogue, tasks, tile, core, tile_index)
    context = TileContext(tile, next_tile, bias)
    _emit_k_loop(builder, plan, epilogue, context, step_offset, step_count)
    if step_offset + step_count == tile.step_count:
        _write_tile(builder, plan, tile, target, relu)


_emit_batch = make_batch_emitter(emit_unit)


@jitable
def _emit_k_loop(
    builder: Builder,
    plan: MatmulPlan,
    epilogue: Epilogue | None,
    context: TileContext,
    step_offset: int,
    step_count: int,
) -> None:
    """Emit `step_count` K steps. A staggered loop starts at `tile.first_step` and wraps around."""
    tile, base_k = context.tile, plan.tasks.k.base
    m, n = _get_mmad_shape(plan, tile)
    is_small = requires_mmad_barrier(m, n)
    step = (tile.first_step + step_offset) % tile.step_count
    a = _get_resident_chunk(builder, plan, plan.a, tile, step)
    b = _get_resident_chunk(builder, plan, plan.b, tile, step)
    at_a_boundary, at_b_boundary = step == a.first_step, step == b.first_step
    for _ in range(step_count):
        if at_a_boundary or at_b_boundary:
            _fetch_chunks(builder, plan, context, step, (at_a_boundary, at_b_boundary))
            a = _get_resident_chunk(builder, plan, plan.a, tile, step)
            b = _get_resident_chunk(builder, plan, plan.b, tile, step)
        k = min(base_k, tile.k - step * base_k)
        at_a_boundary, at_b_boundary = step + 1 == a.end_step, step + 1 == b.end_step

        l0a, l0b = alloc_l0_operands(builder, plan.l0)
        _load_operand(builder, plan.a, l0a, a, ((step - a.first_step) * base_k, k))
        if at_a_boundary and not plan.paired:
            _release_chunk(builder, plan.a, tile, a)
        _load_operand(builder, plan.b, l0b, b, ((step - b.first_step) * base_k, k))
        if at_b_boundary:
            _release_chunk(builder, plan.b, tile, b)
        hand_over(builder, plan.l0.a, l0a)

        l0c, is_new = acquire_accumulator(builder, plan.l0)
        if is_small and not is_new:
            pipe_barrier(builder, CUBE)
        k_align = requires_k_align(plan.l0, m, k)
        mmad(builder, l0c, l0a, l0b, m, n, k, is_new, context.bias, k_align=k_align)
        if epilogue is not None and context.bias and is_new:
            free_tensor(builder, epilogue.bias_table, context.bias)
        free_tensor(builder, plan.l0.a, l0a)
        step = step + 1 if step + 1 < tile.step_count else 0


@jitable
def _fetch_chunks(
    builder: Builder,
    plan: MatmulPlan,
    context: TileContext,
    step: int,
    starts_chunk: tuple[bool, bool],
) -> None:
    """Request the chunks of (A, B) that start at `step`, prefetch their successors, and wait."""
    tile = context.tile
    was_prefetched = _was_prefetched(builder, plan.a), _was_prefetched(builder, plan.b)
    for is_prefetch in range(2):
        for order in range(2):
            is_b = order ^ plan.b_first
            operand = plan.b if is_b else plan.a
            if not starts_chunk[is_b]:
                continue
            if is_prefetch:
                _prefetch_next_chunk(builder, plan, operand, context, step)
            elif _needs_copy(operand, tile) and not was_prefetched[is_b]:
                _request_chunk(builder, plan, operand, tile, step)
    if starts_chunk[0] and _needs_copy(plan.a, tile):
        deque(builder, plan.a.flag_queue, NEXT_SLOT)
    if starts_chunk[1] and _needs_copy(plan.b, tile) and not plan.paired:
        deque(builder, plan.b.flag_queue, NEXT_SLOT)


@jitable
def _needs_copy(operand: MatmulOperand, tile: MatmulTile) -> bool:
    """Return whether `tile` copies `operand`, rather than reusing its resident chunks."""
    return tile.starts_inner_loop or not operand.resident


@jitable
def _was_prefetched(builder: Builder, operand: MatmulOperand) -> bool:
    """Return whether a chunk awaits its `deque`. This holds even if a sample skipped units."""
    queue = operand.flag_queue
    pending_count = get_allocation_count(builder, queue) - get_dequeued_count(builder, queue)
    return pending_count % queue.slots != 0


@jitable
def _prefetch_next_chunk(
    builder: Builder, plan: MatmulPlan, operand: MatmulOperand, context: TileContext, step: int
) -> None:
    if not operand.prefetched:
        return
    tile = context.tile
    step = step + operand.step_count if step + operand.step_count < tile.step_count else 0
    if step == tile.first_step:
        if not plan.prefetches_next_tile or not context.next_tile.step_count:
            return
        tile, step = context.next_tile, context.next_tile.first_step
    if _needs_copy(operand, tile):
        _request_chunk(builder, plan, operand, tile, step)


@jitable
def _request_chunk(
    builder: Builder, plan: MatmulPlan, operand: MatmulOperand, tile: MatmulTile, step: int
) -> None:
    """Copy the chunk that starts at `step`. Paired operands are allocated and enqueued once."""
    is_first_of_pair = operand.is_b == plan.b_first
    if is_first_of_pair or not plan.paired:
        alloc_tensor(builder, operand.flag_queue, NEXT_SLOT)
    flag_slot = get_latest_tensor(builder, operand.flag_queue)
    l1 = slot_tensor(operand.slots, slot_of(operand.flag_queue, flag_slot))
    copy_chunk(builder, operand, l1, _get_chunk(plan, operand, tile, step))
    if not is_first_of_pair or not plan.paired:
        enque(builder, operand.flag_queue, flag_slot)


@jitable
def _get_chunk(
    plan: MatmulPlan, operand: MatmulOperand, tile: MatmulTile, first_step: int
) -> MatrixChunk:
    lines = (tile.first_n, tile.n) if operand.is_b else (tile.first_m, tile.m)
    k_offset, max_k = first_step * plan.tasks.k.base, operand.step_count * plan.tasks.k.base
    return MatrixChunk(tile.matrix, *lines, tile.first_k + k_offset, min(max_k, tile.k - k_offset))


@jitable
def _get_resident_chunk(
    builder: Builder, plan: MatmulPlan, operand: MatmulOperand, tile: MatmulTile, step: int
) -> ResidentChunk:
    """Return the dequeued chunk that contains `step`."""
    first_step = step - step % operand.step_count
    slot = get_dequeued_count(builder, operand.flag_queue) - 1
    if not _needs_copy(operand, tile):  # the inner loop's first tile dequeued all chunks
        chunk_count = ceil_div(tile.step_count, operand.step_count)
        slot -= (
            tile.first_step // operand.step_count - 1 - step // operand.step_count
        ) % chunk_count
    end_step = min(first_step + operand.step_count, tile.step_count)
    return ResidentChunk(slot, _get_chunk(plan, operand, tile, first_step), first_step, end_step)


@jitable
def _load_operand(
    builder: Builder,
    operand: MatmulOperand,
    l0: int,
    resident: ResidentChunk,
    k_range: tuple[int, int],
) -> None:
    load_step(
        builder, operand, l0, slot_tensor(operand.slots, resident.slot), resident.chunk, k_range
    )


@jitable
def _release_chunk(
    builder: Builder, operand: MatmulOperand, tile: MatmulTile, resident: ResidentChunk
) -> None:
    if tile.ends_inner_loop or not operand.resident:
        free_tensor(builder, operand.flag_queue, slot_tensor(operand.flag_queue, resident.slot))


@jitable
def _write_tile(
    builder: Builder, plan: MatmulPlan, tile: MatmulTile, target: tuple[int, int], relu: bool
) -> None:
    """Write the accumulator to `target`, as (address, row pitch), and free it."""
    l0c, (address, pitch) = get_latest_tensor(builder, plan.l0.c), target
    m, n = _get_mmad_shape(plan, tile)
    is_drained = m == max(tile.m, MIN_MMAD_ROWS) and n - tile.n < FRACTAL_LINES
    queue, is_atomic = plan.l0.c if is_drained else plan.l0.partial_c, plan.tasks.k.task_count > 1
    hand_over(builder, queue, l0c)
    fixpipe(builder, address, l0c, tile.m, tile.n, pitch, ND, m, is_atomic, relu=relu)
    free_tensor(builder, queue, l0c)


@jitable
def _get_mmad_shape(plan: MatmulPlan, tile: MatmulTile) -> tuple[int, int]:
    """Return the (m, n) of the tile's Mmads, which include the padding that the loads add."""
    return max(round_up(tile.m, plan.m_multiple), MIN_MMAD_ROWS), round_up(tile.n, plan.n_multiple)
