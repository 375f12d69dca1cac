"""The partition of an elementwise problem into tiles, and the UB buffers that a tile needs.

A tile is a contiguous range of the output: a range of one axis, with all later axes in full. The
part of an input that a tile reads, its operand tile, is then contiguous too.
"""

import math
from functools import lru_cache
from itertools import groupby
from typing import NamedTuple

from cubesim.platforms.dtypes import BLOCK_BYTES, get_element_bytes
from cubesim.platforms.platform import Platform
from cubesim.platforms.support.integer_math import ceil_div, round_up
from cubesim.tiling.elementwise.chip_rules import ChipRules, get_chip_rules
from cubesim.tiling.elementwise.problem import Elementwise
from cubesim.tiling.elementwise.tiling import ElementwiseTiling

OPERAND_INDICES = (0, 1)
FULL_INDEX = 2  # operand index of dy or the output; 0 and 1 are the inputs or their gradients
INPUT_NAMES = ("input0", "input1", "dy")  # by operand index
OUTPUT_NAMES = ("dx0", "dx1", "output")
MASK_BITS_PER_BYTE = 8


class MergedAxis(NamedTuple):
    """Adjacent output axes that have the same broadcast pattern, merged into one."""

    extent: int
    broadcast_operand: int | None  # the index of the input that is broadcast along it, if any


class TileGrid(NamedTuple):
    """The merged axes of the output, and the axis along which tiles split them."""

    axes: tuple[MergedAxis, ...]
    split_axis_index: int  # the index of the split axis
    row_count: int  # the extent of a full tile along the split axis

    @property
    def tile_axes(self) -> tuple[MergedAxis, ...]:
        """The axes of a full tile."""
        axis, *inner_axes = self.axes[self.split_axis_index :]
        return axis._replace(extent=self.row_count), *inner_axes

    @property
    def grid_axes(self) -> tuple[MergedAxis, ...]:
        """The axes that enumerate the tiles, with extents in tiles."""
        *outer_axes, axis = self.axes[: self.split_axis_index + 1]
        return *outer_axes, axis._replace(extent=ceil_div(axis.extent, self.row_count))

    def find_broadcast_axes(self, operand_index: int) -> list[int]:
        """Return the indices of the tile's axes along which an input is broadcast."""
        return [
            index
            for index, axis in enumerate(self.tile_axes)
            if axis.broadcast_operand == operand_index and axis.extent > 1
        ]

    def count_sharing_tiles(self, operand_index: int) -> int:
        """Return the number of tiles that read the same operand tile of an input."""
        return math.prod(
            axis.extent for axis in self.grid_axes if axis.broadcast_operand == operand_index
        )


class UbBuffer(NamedTuple):
    """One allocation in UB."""

    dtype: str
    elements: int
    slots: int = 0  # 0 is a scratch buffer, which belongs to no queue

    @property
    def size_bytes(self) -> int:
        slot_bytes = round_up(self.elements * get_element_bytes(self.dtype), BLOCK_BYTES)
        return max(self.slots, 1) * slot_bytes


def count_elements(axes: tuple[MergedAxis, ...], operand_index: int | None = None) -> int:
    """Count the elements over `axes` of the output or, given `operand_index`, of that input."""
    return math.prod(
        axis.extent
        for axis in axes
        if operand_index is None or axis.broadcast_operand != operand_index
    )


@lru_cache(maxsize=256)
def merge_axes(problem: Elementwise) -> tuple[MergedAxis, ...]:
    """Merge adjacent output axes that have the same broadcast pattern."""
    if 0 in problem.output_shape:  # the only work is to fill a non-empty gradient with zeros
        elements = max(problem.tensor_elements[name] for name in problem.output_shapes)
        return (MergedAxis(elements, None),)
    extents = [pair for pair in problem.extents if pair != (1, 1)]
    groups = groupby(extents, lambda pair: pair.index(1) if 1 in pair else None)
    axes = tuple(MergedAxis(math.prod(map(max, pairs)), index) for index, pairs in groups)
    return axes or (MergedAxis(1, None),)


def make_tile_grid(problem: Elementwise, tile_elements: int) -> TileGrid:
    """Return the grid of the largest tiles that have at most `tile_elements` elements."""
    axes = merge_axes(problem)
    index, row_elements = len(axes) - 1, 1
    while index and row_elements * axes[index].extent <= tile_elements:
        index, row_elements = index - 1, row_elements * axes[index].extent
    return TileGrid(axes, index, max(min(tile_elements // row_elements, axes[index].extent), 1))


def get_operand_index(tensor_name: str) -> int:
    return (INPUT_NAMES if tensor_name in INPUT_NAMES else OUTPUT_NAMES).index(tensor_name)


def list_ub_buffers(
    problem: Elementwise, tiling: ElementwiseTiling, platform: Platform
) -> dict[str, UbBuffer]:
    """Return all of the kernel's UB buffers by name, in address order."""
    tiles = make_tile_grid(problem, tiling.tile_elements)
    rules = get_chip_rules(problem, platform)
    buffers = _list_operand_buffers(problem, tiles, tiling.buffers)
    buffers |= _list_scratch_buffers(problem, tiles, rules)
    first, second = (f"wide{i}" if f"wide{i}" in buffers else f"input{i}" for i in OPERAND_INDICES)
    for name in first, second:
        buffers[name] = _pad_compared_buffer(buffers[name], problem, rules.compare_multiple)
    return stagger_buffers(buffers, first, second, platform) if tiling.stagger_banks else buffers


def stagger_buffers(
    buffers: dict[str, UbBuffer], first: str, second: str, platform: Platform
) -> dict[str, UbBuffer]:
    """Move `first` and `second` to the start of UB, half of the bank groups apart."""
    period_bytes = platform.ub_bank_groups * BLOCK_BYTES
    if period_bytes <= platform.vector_repeat_bytes:
        return buffers
    gap_bytes = (period_bytes // 2 - buffers[first].size_bytes) % period_bytes
    gap = {"gap": UbBuffer("int8", gap_bytes)} if gap_bytes else {}
    return {first: buffers[first], **gap, second: buffers[second]} | buffers


def compute_ub_bytes(problem: Elementwise, tiling: ElementwiseTiling, platform: Platform) -> int:
    """Return the size of the kernel's buffers plus the scratch space that its instructions use."""
    buffers = list_ub_buffers(problem, tiling, platform).values()
    reserved_bytes = get_chip_rules(problem, platform).reserved_bytes
    return sum(buffer.size_bytes for buffer in buffers) + reserved_bytes


def _pad_compared_buffer(buffer: UbBuffer, problem: Elementwise, multiple: int) -> UbBuffer:
    """Extend `buffer` to the end of Compare's last repeat. A resident tile has any offset."""
    padding = multiple - 1 if problem.is_resident else -buffer.elements % multiple
    return buffer._replace(elements=buffer.elements + padding)


def _list_operand_buffers(problem: Elementwise, tiles: TileGrid, slots: int) -> dict[str, UbBuffer]:
    if problem.is_resident:
        return {name: UbBuffer(problem.dtype, n) for name, n in problem.tensor_elements.items()}
    return {
        name: UbBuffer(
            problem.dtype,
            count_elements(tiles.tile_axes, get_operand_index(name)),
            slots,
        )
        for name in problem.tensor_elements
    }


def _list_scratch_buffers(
    problem: Elementwise, tiles: TileGrid, rules: ChipRules
) -> dict[str, UbBuffer]:
    elements, dtype = count_elements(tiles.tile_axes), rules.compute_dtype
    needs_cast, is_gradient = dtype != problem.dtype, problem.is_gradient
    broadcasts = [len(tiles.find_broadcast_axes(index)) for index in OPERAND_INDICES]
    shared = [index for index in OPERAND_INDICES if tiles.count_sharing_tiles(index) > 1]
    needs_sum = is_gradient and bool(shared or any(broadcasts))
    shared_elements = max((count_elements(tiles.tile_axes, index) for index in shared), default=0)
    mask_bytes = ceil_div(round_up(elements, rules.compare_multiple), MASK_BITS_PER_BYTE)
    needs_terms = needs_sum or (needs_cast and (problem.splits_ties or not is_gradient))
    needs_zeros = problem.splits_ties or (is_gradient and not rules.has_scalar_select)
    # Partial sums are copied in the GM layout of their gradient.
    term_count, total_count = (
        round_up(n, rules.copy_multiple) for n in (elements, shared_elements)
    )
    buffers = {
        # An input expanded to the tile's shape, kept while tiles share its operand tile.
        "wide0": (UbBuffer(dtype, elements), needs_cast or broadcasts[0] or 0 in shared),
        "wide1": (UbBuffer(dtype, elements), needs_cast or broadcasts[1] or 1 in shared),
        "half_wide": (UbBuffer(dtype, elements // 2), needs_cast + max(broadcasts) > 1),
        "mask": (UbBuffer("int8", mask_bytes), is_gradient),
        "split_dy": (UbBuffer(problem.dtype, elements), problem.splits_ties),
        "zeros": (UbBuffer(problem.dtype, elements), needs_zeros),
        # The selected elements of dy, their float32 copy, and the buffers of their reduction.
        "picked": (UbBuffer(problem.dtype, elements), needs_sum and problem.dtype != "float32"),
        "terms": (UbBuffer("float32", term_count), needs_terms),
        "half_terms": (UbBuffer("float32", elements // 2), needs_sum and any(broadcasts)),
        "total": (UbBuffer("float32", total_count), needs_sum and shared),
    }
    return {name: buffer for name, (buffer, is_required) in buffers.items() if is_required}
