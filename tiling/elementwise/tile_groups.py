"""The grouping of an elementwise kernel's tiles into tasks, so that gradients are summed in UB."""

from typing import NamedTuple

from cubesim.platforms.dtypes import ACCUMULATOR_BYTES, BLOCK_BYTES
from cubesim.platforms.support.integer_math import ceil_div
from cubesim.tiling.elementwise.problem import Elementwise
from cubesim.tiling.elementwise.tile_grid import OPERAND_INDICES, TileGrid, count_elements

SUMS_PER_BLOCK = BLOCK_BYTES // ACCUMULATOR_BYTES
_PARTIAL_SUM_COST_TILES = 2  # approximate cost of writing and reducing one partial sum


class TileGroups(NamedTuple):
    """Groups of tiles that are summed into the same part of a gradient."""

    task_count: int
    tile_count: int  # per group
    split_count: int  # tasks per group


def list_traversed_operands(problem: Elementwise, grid: TileGrid) -> list[int]:
    """Return, for each pass over the tiles, the input that its consecutive tiles share.

    There are two passes only if both gradients are summed across tiles.
    """
    shared = [index for index in OPERAND_INDICES if grid.count_sharing_tiles(index) > 1]
    if problem.is_gradient and len(shared) == len(OPERAND_INDICES):
        return shared
    return [max(shared, key=lambda index: count_elements(grid.tile_axes, index), default=0)]


def group_tiles(
    grid: TileGrid, operand_index: int, writes_gradient: bool, cores: int, copy_multiple: int
) -> TileGroups:
    """Group the tiles that share an input's operand tile, if its gradient is written."""
    tile_count = grid.count_sharing_tiles(operand_index) if writes_gradient else 1
    group_count = count_elements(grid.grid_axes) // tile_count
    max_split_count = ceil_div(count_elements(grid.tile_axes), max(SUMS_PER_BLOCK, copy_multiple))
    split_count = _choose_split_count(group_count, tile_count, cores, max_split_count)
    return TileGroups(group_count * split_count, tile_count, split_count)


def _choose_split_count(
    group_count: int, group_tile_count: int, cores: int, max_split_count: int
) -> int:
    """Return the split count that minimizes the cost of the slowest core, in tiles."""

    def get_cost(split_count: int) -> int:
        overhead = _PARTIAL_SUM_COST_TILES if split_count > 1 else 0
        task_cost = ceil_div(group_tile_count, split_count) + overhead
        return ceil_div(group_count * split_count, cores) * task_cost

    return min(range(1, min(group_tile_count, cores, max_split_count) + 1), key=get_cost)
