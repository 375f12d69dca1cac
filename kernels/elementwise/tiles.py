"""The position and size of a tile of the elementwise kernel."""

from typing import NamedTuple

from cubesim.kernels.elementwise.plan import (
    ElementwisePlan,
    OperandBinding,
    Traversal,
)
from cubesim.simulator.jit.decorators import jit_noinline, jitable
from cubesim.simulator.machine import (
    TENSOR_ADDRESS_STRIDE,
)


class ElementwiseTile(NamedTuple):
    """A tile of the broadcast shape, and its position within its task."""

    input_offsets: tuple[int, int, int]  # in input0, input1 and dy, in elements
    output_offsets: tuple[int, int, int]  # in dx0, dx1 and the output
    row_count: int
    split: int
    starts_task: bool
    ends_task: bool


@jit_noinline
def get_tile(plan: ElementwisePlan, traversal: Traversal, tile_index: int) -> ElementwiseTile:
    quotient, rows, input_offsets, output_offsets = tile_index, 0, (0, 0, 0), (0, 0, 0)
    for index in range(traversal.axis_count):
        axis = traversal.axes[index]
        quotient, position = divmod(quotient, axis.extent)
        input_offsets = _add_strides(input_offsets, axis.input_strides, position)
        output_offsets = _add_strides(output_offsets, axis.output_strides, position)
        if axis.is_tiled_axis:
            rows = min(plan.row_count, plan.tiled_axis_extent - position * plan.row_count)
    step, steps = tile_index % traversal.group_tile_count, traversal.group_tile_count
    split = ((step + 1) * traversal.split_count - 1) // steps
    first_step = split * steps // traversal.split_count
    end_step = (split + 1) * steps // traversal.split_count
    return ElementwiseTile(
        input_offsets, output_offsets, rows, split, step == first_step, step + 1 == end_step
    )


@jitable
def _add_strides(
    offsets: tuple[int, int, int], strides: tuple[int, ...], count: int
) -> tuple[int, int, int]:
    return (
        offsets[0] + count * strides[0],
        offsets[1] + count * strides[1],
        offsets[2] + count * strides[2],
    )


@jitable
def count_tile_elements(plan: ElementwisePlan, tile: ElementwiseTile, index: int) -> int:
    operand_tile = plan.operand_tiles[index]
    return operand_tile.row_elements * (tile.row_count if operand_tile.has_rows else 1)


@jitable
def get_ub_address(plan: ElementwisePlan, binding: OperandBinding, slot: int, offset: int) -> int:
    if plan.is_resident:
        return binding.tensor + offset
    return binding.slot + slot * TENSOR_ADDRESS_STRIDE


@jitable
def is_gradient_complete(traversal: Traversal, tile: ElementwiseTile, operand_index: int) -> bool:
    """Return whether `tile` completes an operand tile of gradient `operand_index`."""
    return traversal.writes_gradient[operand_index] != 0 and (
        operand_index != traversal.operand_index or (tile.ends_task and traversal.split_count == 1)
    )
