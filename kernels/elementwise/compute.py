"""The vector instructions for one tile of the elementwise kernel.

A barrier follows every instruction that accesses a scratch buffer, since the next one may read or
overwrite that buffer.
"""

from cubesim.kernels.common.vector_steps import emit_vector_barrier
from cubesim.kernels.elementwise.plan import (
    ElementwisePlan,
    Traversal,
)
from cubesim.kernels.elementwise.tiles import (
    ElementwiseTile,
    count_tile_elements,
    get_ub_address,
    is_gradient_complete,
)
from cubesim.simulator.instructions.select_loop import SelectLoop
from cubesim.simulator.instructions.vector_ops import ADD, EQ
from cubesim.simulator.jit.decorators import jit_noinline, jitable
from cubesim.simulator.machine import (
    FLOAT16,
    NO_TENSOR,
)
from cubesim.simulator.program.address_calls import reinterpret_address
from cubesim.simulator.program.arithmetic_calls import muls
from cubesim.simulator.program.axis_calls import broadcast, reduce_sum
from cubesim.simulator.program.builder import Builder, emit_instruction
from cubesim.simulator.program.cast_calls import cast
from cubesim.simulator.program.vector_builder import (
    ONE_ROW,
    Rows,
    duplicate,
    emit_binary_operation,
    select,
    select_scalar,
)
from cubesim.tiling.elementwise.tile_grid import FULL_INDEX

_EQUAL = int(EQ)


@jitable
def compute_tile(
    builder: Builder,
    plan: ElementwisePlan,
    traversal: Traversal,
    tile: ElementwiseTile,
    is_new_input: tuple[bool, bool, bool],
    slots: tuple[int, int],
) -> None:
    input_slot, output_slot = slots
    count, scratch = count_tile_elements(plan, tile, FULL_INDEX), plan.scratch
    a = _prepare_input(builder, plan, tile, 0, input_slot, is_new_input[0])
    b = _prepare_input(builder, plan, tile, 1, input_slot, is_new_input[1])
    if not plan.is_gradient:
        output = _prepare_output(builder, plan, tile, FULL_INDEX, output_slot, True)
        target = scratch.terms if plan.needs_cast else output
        emit_binary_operation(builder, plan.operations[0], target, a, b, count, ONE_ROW)
        if plan.broadcasts[0].expanded != NO_TENSOR or plan.broadcasts[1].expanded != NO_TENSOR:
            emit_vector_barrier(builder)
        if plan.needs_cast:
            cast_with_barrier(builder, output, scratch.terms, count)
        return
    dy = get_ub_address(plan, plan.inputs[FULL_INDEX], input_slot, tile.input_offsets[FULL_INDEX])
    if scratch.split_dy != NO_TENSOR and not plan.is_empty:
        _split_ties(builder, plan, (a, b), dy, count)
        dy = scratch.split_dy
    for index in range(len(plan.broadcasts)):
        if not traversal.writes_gradient[index]:
            continue
        is_written = is_gradient_complete(traversal, tile, index)
        dx = _prepare_output(builder, plan, tile, index, output_slot, is_written)
        if plan.is_empty:
            duplicate(builder, dx, 0.0, count)
            continue
        # Compare separately for each gradient, because NaN fails both comparisons.
        _compare(builder, plan, plan.operations[index], (a, b), count)
        _select_gradient(builder, plan, traversal, tile, index, (dx, dy))


@jitable
def _prepare_output(
    builder: Builder,
    plan: ElementwisePlan,
    tile: ElementwiseTile,
    index: int,
    slot: int,
    is_written: bool,
) -> int:
    """Return the address of output `index`. If this tile writes it, zero its padding first."""
    output = get_ub_address(plan, plan.outputs[index], slot, tile.output_offsets[index])
    if is_written:
        _zero_padding(builder, plan, output, count_tile_elements(plan, tile, index))
    return output


@jitable
def _zero_padding(builder: Builder, plan: ElementwisePlan, tensor: int, count: int) -> None:
    """Zero the last block of `tensor` if its copy to GM includes more than `count` elements."""
    if count % plan.copy_multiple:
        zero_with_barrier(builder, tensor + count - count % plan.copy_multiple, plan.copy_multiple)


@jit_noinline
def _split_ties(
    builder: Builder, plan: ElementwisePlan, inputs: tuple[int, int], dy: int, count: int
) -> None:
    """Write dy to `split_dy`, halved where the inputs are equal."""
    split_dy, terms = plan.scratch.split_dy, plan.scratch.terms
    if plan.needs_cast:
        cast_with_barrier(builder, terms, dy, count)
        muls(builder, terms, terms, 0.5, count, ONE_ROW)
        emit_vector_barrier(builder)
        cast(builder, split_dy, terms, count, ONE_ROW)
    else:
        muls(builder, split_dy, dy, 0.5, count, ONE_ROW)
    _compare(builder, plan, _EQUAL, inputs, count)
    _select(builder, plan, split_dy, (split_dy, dy), count)


@jit_noinline
def _compare(
    builder: Builder, plan: ElementwisePlan, comparison: int, inputs: tuple[int, int], count: int
) -> None:
    """Write the mask of `count` elements. The buffers are padded for the whole last repeat."""
    a, b = inputs
    emit_binary_operation(builder, comparison, plan.scratch.mask, a, b, count, ONE_ROW)
    emit_vector_barrier(builder)


@jit_noinline
def _select(
    builder: Builder, plan: ElementwisePlan, dst: int, sources: tuple[int, int], count: int
) -> None:
    """Select the first source where the mask is set. A second source of NO_TENSOR is zero."""
    dst = _view_for_select(builder, plan, dst)
    a, b = _view_for_select(builder, plan, sources[0]), _view_for_select(builder, plan, sources[1])
    if sources[1] == NO_TENSOR:
        select_scalar(builder, dst, plan.scratch.mask, a, 0.0, count)
    elif plan.has_element_select:
        select(builder, dst, plan.scratch.mask, a, b, count)
    else:
        emit_instruction(builder, SelectLoop(dst, plan.scratch.mask, a, b, count))
    emit_vector_barrier(builder)


@jitable
def _view_for_select(builder: Builder, plan: ElementwisePlan, tensor: int) -> int:
    """Select only moves bits, so a chip without bfloat16 arithmetic selects them as float16."""
    if plan.needs_cast and tensor != NO_TENSOR:
        return reinterpret_address(builder, tensor, FLOAT16)
    return tensor


@jit_noinline
def _prepare_input(
    builder: Builder,
    plan: ElementwisePlan,
    tile: ElementwiseTile,
    index: int,
    slot: int,
    is_new: bool,
) -> int:
    """Return the address of input `index`, cast to the compute dtype and broadcast to the tile."""
    expansion = plan.broadcasts[index]
    source = get_ub_address(plan, plan.inputs[index], slot, tile.input_offsets[index])
    if expansion.expanded == NO_TENSOR:
        return source
    if not is_new or plan.is_empty:
        return expansion.expanded
    # The steps alternate between two buffers, so that the last step writes `expanded`.
    target, other = expansion.expanded, plan.scratch.half_wide
    starts_with_cast = plan.needs_cast != 0 or expansion.axis_count == 0
    if (expansion.axis_count + starts_with_cast) % 2 == 0:
        target, other = other, target
    if starts_with_cast:
        cast_with_barrier(builder, target, source, count_tile_elements(plan, tile, index))
        source, target, other = target, other, target
    rows = tile.row_count if plan.operand_tiles[index].has_rows else 1
    for step in range(expansion.axis_count):
        axis = expansion.axes[step].axis
        broadcast(builder, target, source, axis.length, axis.outer * rows, axis.inner)
        emit_vector_barrier(builder)
        source, target, other = target, other, target
    return expansion.expanded


@jitable
def _select_gradient(
    builder: Builder,
    plan: ElementwisePlan,
    traversal: Traversal,
    tile: ElementwiseTile,
    index: int,
    tensors: tuple[int, int],
) -> None:
    """Accumulate the masked dy into dx. Unlike a product, a select discards an infinite dy."""
    (dx, dy), scratch, count = tensors, plan.scratch, count_tile_elements(plan, tile, FULL_INDEX)
    accumulates = index == traversal.operand_index and traversal.group_tile_count > 1
    is_summed = accumulates or plan.broadcasts[index].axis_count > 0
    selected = scratch.terms if scratch.picked == NO_TENSOR else scratch.picked
    sources = (dy, scratch.zeros) if scratch.split_dy == NO_TENSOR else (scratch.zeros, dy)
    _select(builder, plan, selected if is_summed else dx, sources, count)
    if not is_summed:
        return
    if selected != scratch.terms:
        cast_with_barrier(builder, scratch.terms, selected, count)
    sums = _reduce_broadcast_axes(builder, plan, tile, index)
    count = count_tile_elements(plan, tile, index)
    if accumulates:
        if tile.starts_task:
            _zero_padding(builder, plan, scratch.total, count)
            cast_with_barrier(builder, scratch.total, sums, count)
        else:
            add_with_barrier(builder, scratch.total, sums, count, ONE_ROW)
        sums = scratch.total
    if is_gradient_complete(traversal, tile, index):
        cast_with_barrier(builder, dx, sums, count)


@jitable
def _reduce_broadcast_axes(
    builder: Builder, plan: ElementwisePlan, tile: ElementwiseTile, index: int
) -> int:
    """Sum `terms` along every broadcast axis, outermost first, and return the result address."""
    expansion, sums, other = plan.broadcasts[index], plan.scratch.terms, plan.scratch.half_terms
    rows = tile.row_count if plan.operand_tiles[index].has_rows else 1
    for step in range(expansion.axis_count - 1, -1, -1):
        axis = expansion.axes[step].axis
        length = tile.row_count if expansion.axes[step].is_tiled_axis else axis.length
        reduce_sum(builder, other, sums, length, axis.outer * rows, axis.inner)
        emit_vector_barrier(builder)
        sums, other = other, sums
    return sums


@jit_noinline
def zero_with_barrier(builder: Builder, dst: int, count: int) -> None:
    duplicate(builder, dst, 0.0, count)
    emit_vector_barrier(builder)


@jit_noinline
def cast_with_barrier(builder: Builder, dst: int, src: int, count: int) -> None:
    cast(builder, dst, src, count, ONE_ROW)
    emit_vector_barrier(builder)


@jit_noinline
def add_with_barrier(builder: Builder, total: int, addend: int, count: int, rows: Rows) -> None:
    emit_binary_operation(builder, ADD, total, total, addend, count, rows)
    emit_vector_barrier(builder)
