"""The Softmax kernel. A unit of work is one load of a tile.

A tile of whole rows is normalized at once. A row that is longer than a tile takes two passes:

for each tile: raise the running maximum, rescale the running sum, and add the tile's exponentials
for each tile: write exp(tile - maximum) / sum
"""

from typing import NamedTuple

import numpy as np

from cubesim.kernels.common.vector_steps import (
    emit_binary_step,
    emit_scalar_step,
    emit_unary_step,
    emit_vector_barrier,
)
from cubesim.kernels.elementwise.streaming import Stream, declare_stream
from cubesim.simulator.instructions.axis import AxisShape, Reduce
from cubesim.simulator.instructions.vector_ops import ADD, CAST, DIV, DUPLICATE, EXP, MAX, MUL, SUB
from cubesim.simulator.jit.decorators import jit_noinline, jitable
from cubesim.simulator.machine import NO_TENSOR, round_up
from cubesim.simulator.program.axis_calls import broadcast
from cubesim.simulator.program.batches import (
    JittedProgram,
    Program,
    SamplingRules,
    make_batch_emitter,
    share,
)
from cubesim.simulator.program.builder import Builder, emit_instruction
from cubesim.simulator.program.copy_calls import data_copy
from cubesim.simulator.program.queues import NEXT_SLOT, alloc_tensor, free_tensor, hand_over
from cubesim.tiling.softmax.model import PASS_COUNT, SoftmaxModel
from cubesim.tiling.softmax.tiling import SoftmaxTiling

# Finite, so that a tile of -inf at the start of a row gives exp(-inf), and not exp(NaN).
_INITIAL_MAXIMUM = float(np.finfo(np.float32).min)


class SoftmaxPlan(NamedTuple):
    """The constants that the jitted kernel reads. All buffers are float32."""

    stream: Stream
    row_length: int
    needs_cast: bool
    values: int  # a tile: the input after its cast, and then the exponentials
    expanded: int  # a tile: `maxima` or `sums`, broadcast along the rows
    maxima: int
    sums: int
    partial: int  # one tile's maximum or sum; NO_TENSOR unless rows are split


class SoftmaxTile(NamedTuple):
    """A tile's addresses in GM, and its shape."""

    input: int
    output: int
    row_count: int
    column_count: int


def build_program(model: SoftmaxModel, tiling: SoftmaxTiling, cores: int) -> Program:
    """Build the program for a legal `tiling`, on at most `cores` cores."""
    declarations = declare_stream(model, tiling, cores)
    buffer_names = "values", "expanded", "maxima", "sums", "partial"
    plan = SoftmaxPlan(
        declarations.stream,
        model.row_length,
        model.dtypes["input"] != "float32",
        *(declarations.ub_addresses.get(name, NO_TENSOR) for name in buffer_names),
    )
    unit_counts = declarations.unit_counts
    rules = SamplingRules([(units,) for units in unit_counts])
    return JittedProgram(declarations.memory_plan, _emit_batch, plan, unit_counts, rules)


@jitable
def emit_unit(builder: Builder, plan: SoftmaxPlan, core: int, unit: int) -> None:
    """Emit unit of work `unit` of `core`."""
    stream, splits_rows = plan.stream, plan.partial != NO_TENSOR
    task, step = divmod(unit, stream.step_count)
    task += share(stream.task_count, stream.cores, core)[0]
    pass_index, tile_index = divmod(step, max(stream.step_count // PASS_COUNT, 1))
    tile = _get_tile(plan, task, tile_index) if splits_rows else _get_tile(plan, 0, task)
    is_first_pass, count = splits_rows and pass_index == 0, tile.row_count * tile.column_count

    slot = source = alloc_tensor(builder, stream.loads, NEXT_SLOT)
    data_copy(builder, slot, tile.input, round_up(count, stream.copy_multiple))
    hand_over(builder, stream.loads, slot)
    if plan.needs_cast:
        emit_unary_step(builder, CAST, plan.values, slot, count)
        free_tensor(builder, stream.loads, slot)
        source = plan.values
    if not splits_rows:
        _reduce_rows(builder, MAX, plan.maxima, source, tile)
    elif is_first_pass:
        _update_maximum(builder, plan, source, tile, step == 0)
    _broadcast_rows(builder, plan, plan.maxima, tile)
    emit_binary_step(builder, SUB, plan.values, source, plan.expanded, count)
    if not plan.needs_cast:
        free_tensor(builder, stream.loads, slot)
    emit_unary_step(builder, EXP, plan.values, plan.values, count)
    if is_first_pass:
        _reduce_rows(builder, ADD, plan.partial, plan.values, tile)
        emit_binary_step(builder, ADD, plan.sums, plan.sums, plan.partial, 1)
        return
    if not splits_rows:
        _reduce_rows(builder, ADD, plan.sums, plan.values, tile)
    _write_quotients(builder, plan, tile)


_emit_batch = make_batch_emitter(emit_unit)


@jitable
def _get_tile(plan: SoftmaxPlan, layout_row: int, tile_index: int) -> SoftmaxTile:
    """Return a tile of the GM layout. Unless rows are split, that layout has only one row."""
    stream = plan.stream
    start = tile_index * stream.tile_elements
    count = min(stream.tile_elements, stream.row_elements - start)
    columns = min(count, plan.row_length)
    return SoftmaxTile(
        stream.input + layout_row * stream.row_elements + start,
        stream.output + layout_row * stream.row_pitch + tile_index * stream.tile_pitch,
        count // columns,
        columns,
    )


@jitable
def _update_maximum(
    builder: Builder, plan: SoftmaxPlan, source: int, tile: SoftmaxTile, starts_row: bool
) -> None:
    """Include a tile in the running maximum, and multiply the sum by exp(old - new maximum)."""
    maximum, partial = plan.maxima, plan.partial
    if starts_row:
        emit_scalar_step(builder, DUPLICATE, maximum, maximum, _INITIAL_MAXIMUM, 1)
        emit_scalar_step(builder, DUPLICATE, plan.sums, plan.sums, 0.0, 1)
    _reduce_rows(builder, MAX, partial, source, tile)
    emit_binary_step(builder, MAX, partial, partial, maximum, 1)
    emit_binary_step(builder, SUB, maximum, maximum, partial, 1)
    emit_unary_step(builder, EXP, maximum, maximum, 1)
    emit_binary_step(builder, MUL, plan.sums, plan.sums, maximum, 1)
    emit_unary_step(builder, CAST, maximum, partial, 1)


@jitable
def _write_quotients(builder: Builder, plan: SoftmaxPlan, tile: SoftmaxTile) -> None:
    """Divide the exponentials by their rows' sums, and copy them out."""
    stream, count = plan.stream, tile.row_count * tile.column_count
    copied_count = round_up(count, stream.copy_multiple)
    _broadcast_rows(builder, plan, plan.sums, tile)
    target = alloc_tensor(builder, stream.stores, NEXT_SLOT)
    if copied_count > count:  # the padding must be defined
        last_block = target + copied_count - stream.copy_multiple
        emit_scalar_step(builder, DUPLICATE, last_block, last_block, 0.0, stream.copy_multiple)
    quotients = plan.values if plan.needs_cast else target
    emit_binary_step(builder, DIV, quotients, plan.values, plan.expanded, count)
    if plan.needs_cast:
        emit_unary_step(builder, CAST, target, quotients, count)
    hand_over(builder, stream.stores, target)
    data_copy(builder, tile.output, target, copied_count)
    free_tensor(builder, stream.stores, target)


@jit_noinline
def _reduce_rows(builder: Builder, op: int, dst: int, src: int, tile: SoftmaxTile) -> None:
    emit_instruction(builder, Reduce(op, dst, src, AxisShape(tile.row_count, tile.column_count, 1)))
    emit_vector_barrier(builder)


@jit_noinline
def _broadcast_rows(builder: Builder, plan: SoftmaxPlan, src: int, tile: SoftmaxTile) -> None:
    broadcast(builder, plan.expanded, src, tile.column_count, tile.row_count, 1)
    emit_vector_barrier(builder)
