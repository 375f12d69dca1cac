"""The elementwise kernel.

for each tile of this core:         one unit of work
  copy in each input, unless the previous tile used the same part, and broadcast it
  compute the output or, for each gradient: compare, select, and reduce the broadcast axes
  copy out every complete output
if a sum was split across cores: SyncAll, then reduce the partial sums
"""

from cubesim.kernels.elementwise.compute import (
    add_with_barrier,
    cast_with_barrier,
    compute_tile,
    zero_with_barrier,
)
from cubesim.kernels.elementwise.plan import (
    ElementwisePlan,
    Traversal,
    make_plan,
)
from cubesim.kernels.elementwise.tiles import (
    ElementwiseTile,
    count_tile_elements,
    get_tile,
    get_ub_address,
    is_gradient_complete,
)
from cubesim.platforms.platform import Platform
from cubesim.simulator.jit.decorators import jit_noinline, jitable
from cubesim.simulator.machine import (
    ALL_PIPES,
    NO_TENSOR,
    TENSOR_ADDRESS_STRIDE,
    ceil_div,
    round_up,
)
from cubesim.simulator.program.batches import (
    JittedProgram,
    Program,
    SamplingRules,
    make_batch_emitter,
    share,
)
from cubesim.simulator.program.builder import Builder
from cubesim.simulator.program.copy_calls import data_copy
from cubesim.simulator.program.queues import (
    NEXT_SLOT,
    alloc_tensor,
    free_tensor,
    hand_over,
    slot_of,
)
from cubesim.simulator.program.sync_calls import pipe_barrier, sync_all
from cubesim.simulator.program.vector_builder import (
    Rows,
)
from cubesim.tiling.elementwise.problem import Elementwise
from cubesim.tiling.elementwise.tile_grid import FULL_INDEX
from cubesim.tiling.elementwise.tile_groups import SUMS_PER_BLOCK
from cubesim.tiling.elementwise.tiling import ElementwiseTiling


def build_program(
    problem: Elementwise,
    operations: tuple[int, int],
    tiling: ElementwiseTiling,
    platform: Platform,
    cores: int,
) -> Program:
    """Build the program for a legal `tiling`, on at most `cores` cores."""
    memory_plan, plan = make_plan(problem, operations, tiling, platform, cores)
    phase_units = [
        [
            units
            for traversal in plan.traversals
            for units in (
                _get_core_tile_range(plan, traversal, core)[1],
                _count_reduction_units(plan, traversal),
            )
        ]
        for core in range(plan.cores)
    ]
    unit_counts = list(map(sum, phase_units))
    return JittedProgram(memory_plan, _emit_batch, plan, unit_counts, SamplingRules(phase_units))


@jitable
def emit_unit(builder: Builder, plan: ElementwisePlan, core: int, unit: int) -> None:
    """Emit unit of work `unit` of `core`: one tile, or one range of the partial-sum reduction."""
    if unit == 0 and plan.scratch.zeros != NO_TENSOR:
        zero_with_barrier(
            builder,
            plan.scratch.zeros,
            plan.row_count * plan.operand_tiles[FULL_INDEX].row_elements,
        )
    for index in range(len(plan.traversals)):
        traversal = plan.traversals[index]
        first, count = _get_core_tile_range(plan, traversal, core)
        if 0 <= unit < count:
            _emit_tile(builder, plan, traversal, first + unit, unit == 0)
        elif 0 <= unit - count < _count_reduction_units(plan, traversal):
            _reduce_partial_sums(builder, plan, traversal, core, unit - count)
        unit -= count + _count_reduction_units(plan, traversal)


_emit_batch = make_batch_emitter(emit_unit)


@jitable
def _get_core_tile_range(plan: ElementwisePlan, traversal: Traversal, core: int) -> tuple[int, int]:
    """Return (first, count) of the tiles of `core`."""
    first_task, task_count = share(traversal.task_count, plan.cores, core)
    group_size, split_count = traversal.group_tile_count, traversal.split_count
    first = first_task * group_size // split_count
    return first, (first_task + task_count) * group_size // split_count - first


@jitable
def _emit_tile(
    builder: Builder, plan: ElementwisePlan, traversal: Traversal, tile_index: int, is_first: bool
) -> None:
    tile = get_tile(plan, traversal, tile_index)
    previous = get_tile(plan, traversal, max(tile_index - 1, 0))
    is_new_input = (
        is_first or tile.input_offsets[0] != previous.input_offsets[0],
        is_first or tile.input_offsets[1] != previous.input_offsets[1],
        plan.is_gradient != 0,
    )
    is_complete = (
        is_gradient_complete(traversal, tile, 0),
        is_gradient_complete(traversal, tile, 1),
        not plan.is_gradient,
    )
    copies_in = not (plan.is_resident or plan.is_empty)
    copies_out = not plan.is_resident and max(is_complete)

    input_slot = _copy_in(builder, plan, tile, is_new_input) if copies_in else 0
    queue = plan.output_queue
    output_tensor = alloc_tensor(builder, queue, NEXT_SLOT) if copies_out else queue.first_slot
    slots = input_slot, slot_of(queue, output_tensor)
    compute_tile(builder, plan, traversal, tile, is_new_input, slots)
    if copies_in:
        input_tensor = plan.input_queue.first_slot + input_slot * TENSOR_ADDRESS_STRIDE
        free_tensor(builder, plan.input_queue, input_tensor)
    if copies_out:
        _copy_out(builder, plan, tile, is_complete, output_tensor)
    if traversal.split_count > 1 and tile.ends_task:
        index = traversal.operand_index
        row = traversal.partials + tile.split * plan.outputs[index].elements
        count = round_up(count_tile_elements(plan, tile, index), plan.copy_multiple)
        _copy_between_barriers(builder, row + tile.output_offsets[index], plan.scratch.total, count)


@jitable
def _copy_in(
    builder: Builder,
    plan: ElementwisePlan,
    tile: ElementwiseTile,
    is_new_input: tuple[bool, bool, bool],
) -> int:
    tensor = alloc_tensor(builder, plan.input_queue, NEXT_SLOT)
    slot = slot_of(plan.input_queue, tensor)
    for index in range(len(is_new_input)):
        if is_new_input[index]:
            binding, count = plan.inputs[index], count_tile_elements(plan, tile, index)
            target = get_ub_address(plan, binding, slot, 0)
            source = binding.tensor + tile.input_offsets[index]
            _copy_contiguous(builder, target, source, round_up(count, plan.copy_multiple))
    hand_over(builder, plan.input_queue, tensor)
    return slot


@jitable
def _copy_out(
    builder: Builder,
    plan: ElementwisePlan,
    tile: ElementwiseTile,
    is_complete: tuple[bool, bool, bool],
    tensor: int,
) -> None:
    slot = slot_of(plan.output_queue, tensor)
    hand_over(builder, plan.output_queue, tensor)
    for index in range(len(is_complete)):
        if is_complete[index]:
            binding, count = plan.outputs[index], count_tile_elements(plan, tile, index)
            source = get_ub_address(plan, binding, slot, 0)
            target = binding.tensor + tile.output_offsets[index]
            _copy_contiguous(builder, target, source, round_up(count, plan.copy_multiple))
    free_tensor(builder, plan.output_queue, tensor)


@jitable
def _count_reduction_units(plan: ElementwisePlan, traversal: Traversal) -> int:
    if traversal.split_count == 1:
        return 0
    return ceil_div(
        plan.outputs[traversal.operand_index].elements, traversal.column_count * plan.cores
    )


@jitable
def _reduce_partial_sums(
    builder: Builder, plan: ElementwisePlan, traversal: Traversal, core: int, unit: int
) -> None:
    """Reduce a column range of the partial sums pairwise, halving the row count at each step."""
    if unit == 0:
        sync_all(builder)
    dx, sums = plan.outputs[traversal.operand_index], plan.scratch.terms
    first = (unit * plan.cores + core) * traversal.column_count
    count, rows = min(traversal.column_count, dx.elements - first), traversal.split_count
    if count <= 0:
        return
    pitch = round_up(count, SUMS_PER_BLOCK)
    data_copy(
        builder, sums, traversal.partials + first, count, rows, dx.elements, pitch, False, False
    )
    pipe_barrier(builder, ALL_PIPES)
    while rows > 1:
        folded = rows // 2
        rows -= folded
        add_with_barrier(
            builder, sums, sums + rows * pitch, count, Rows(folded, pitch, pitch, pitch)
        )
    if plan.scratch.picked != NO_TENSOR:
        cast_with_barrier(builder, plan.scratch.picked, sums, count)
        sums = plan.scratch.picked
    _copy_between_barriers(builder, dx.tensor + first, sums, count)


@jitable
def _copy_contiguous(builder: Builder, dst: int, src: int, count: int) -> None:
    data_copy(builder, dst, src, count, 1, 0, 0, False, False)


@jit_noinline
def _copy_between_barriers(builder: Builder, dst: int, src: int, count: int) -> None:
    """Copy from a buffer that no queue synchronizes."""
    pipe_barrier(builder, ALL_PIPES)
    _copy_contiguous(builder, dst, src, count)
    pipe_barrier(builder, ALL_PIPES)
