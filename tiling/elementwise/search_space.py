"""The search space of a binary elementwise operator or its gradient."""

import math

from cubesim.platforms.dtypes import ACCUMULATOR_BYTES, get_block_elements, get_element_bytes
from cubesim.platforms.support.integer_math import ceil_div, round_up
from cubesim.tiling.elementwise import constraints
from cubesim.tiling.elementwise.chip_rules import get_chip_rules
from cubesim.tiling.elementwise.problem import Elementwise
from cubesim.tiling.elementwise.tile_grid import (
    OPERAND_INDICES,
    TileGrid,
    compute_ub_bytes,
    count_elements,
    get_operand_index,
    make_tile_grid,
    merge_axes,
)
from cubesim.tiling.elementwise.tile_groups import TileGroups, group_tiles, list_traversed_operands
from cubesim.tiling.elementwise.tiling import ElementwiseTiling
from cubesim.tiling.elementwise.vector_space import VectorSpace
from cubesim.tiling.search.cost_model.vector_pipeline import VectorWorkload, estimate_axis_cycles
from cubesim.tiling.search.space import SearchContext

_GRADIENT_OPERATIONS = 2  # a comparison and a select, per gradient
_SUM_OPERATIONS = 2  # a cast and an addition, per gradient that is summed
_TIE_OPERATIONS = 3  # halving dy, a comparison and a select
_CAST_OPERATIONS = 2  # in a dtype that the vector unit cannot compute in


class ElementwiseSpace(VectorSpace[Elementwise, ElementwiseTiling]):
    """The tilings of one elementwise problem."""

    tiling_type = ElementwiseTiling

    def __init__(self, problem: Elementwise, context: SearchContext) -> None:
        self._rules = get_chip_rules(problem, context.platform)
        self._element_bytes = get_element_bytes(problem.dtype)
        self.element_count = count_elements(merge_axes(problem))
        self.block_elements = get_block_elements(problem.dtype)
        # Slots of complete bank rows start in the same bank group, and copies on cache lines.
        bank_row_elements = max(context.platform.ub_bank_groups, 1) * self.block_elements
        self.tile_multiples = bank_row_elements, self.block_elements
        self.reserved_bytes = self._rules.reserved_bytes
        if problem.is_resident:
            self.max_slots = 1
        super().__init__(problem, context)

    def validate_tiling(self, tiling: ElementwiseTiling) -> None:
        constraints.validate_tiling(self.problem, tiling, self.platform)

    def compute_ub_bytes(self, tiling: ElementwiseTiling) -> int:
        return compute_ub_bytes(self.problem, tiling, self.platform)

    def count_used_elements(self, tile_elements: int) -> int:
        return count_elements(make_tile_grid(self.problem, tile_elements).tile_axes)

    def balance_size(self, tile_elements: int) -> int:
        """Equalize the tiles' row counts, at a count that needs no padding between tiles."""
        grid = make_tile_grid(self.problem, tile_elements)
        extent, tile_count = grid.axes[grid.split_axis_index].extent, grid.grid_axes[-1].extent
        row_count = max(ceil_div(extent, max(tile_count, 1)), 1)
        multiple = (
            self._get_dense_row_multiple(grid)
            if len(grid.tile_axes) > 1
            else self.tile_multiples[0]
        )
        if multiple <= grid.row_count and tile_count > 1:
            row_count = min(
                round_up(row_count, multiple), grid.row_count - grid.row_count % multiple
            )
        elif tile_count > 1:
            row_count = grid.row_count
        return row_count * count_elements(grid.tile_axes[1:])

    def _get_dense_row_multiple(self, grid: TileGrid) -> int:
        """Return the multiple of a tile's row count at which no output needs padding."""
        row_sizes = (
            count_elements(grid.tile_axes[1:], index)
            for index in map(get_operand_index, self.problem.output_shapes)
            if grid.tile_axes[0].broadcast_operand != index
        )
        return self._rules.copy_multiple // math.gcd(self._rules.copy_multiple, *row_sizes)

    def describe_workload(self, tile_elements: int) -> VectorWorkload[float]:
        """Describe the mean tile of the kernel's one or two traversals."""
        problem, platform, cores = self.problem, self.platform, self.context.cores
        grid = make_tile_grid(problem, tile_elements)
        operands = list_traversed_operands(problem, grid)
        traversals = [
            group_tiles(
                grid,
                index,
                problem.is_gradient and problem.tensor_elements[f"dx{index}"] > 0,
                cores,
                self._rules.copy_multiple,
            )
            for index in operands
        ]
        core_count = min(max(1, *(groups.task_count for groups in traversals)), cores)
        core_tile_count = sum(
            ceil_div(
                ceil_div(groups.task_count, core_count) * groups.tile_count, groups.split_count
            )
            for groups in traversals
        )
        element_count = count_elements(grid.tile_axes)
        mean_fraction = self.element_count / max(element_count * count_elements(grid.grid_axes), 1)
        # The part of an operand that consecutive tiles share is copied and expanded once.
        reuse_counts: dict[int, float] = {
            index: max(min(grid.count_sharing_tiles(index), core_tile_count / len(operands)), 1)
            ** (1 / len(operands))
            for index in operands
        }

        def count_copied_bytes(name: str) -> float:
            index = get_operand_index(name)
            size_bytes = count_elements(grid.tile_axes, index) * self._element_bytes
            return size_bytes / reuse_counts.get(index, 1) * (not problem.is_resident)

        operation_count, vector_cycles = self._estimate_vector_work(grid, reuse_counts)
        min_elements = max(element_count, self.element_count / cores) * (
            0 not in problem.output_shape
        )
        return VectorWorkload(
            core_count=core_count,
            core_tile_count=1 + (core_tile_count - 1) * mean_fraction,
            read_bytes=sum(map(count_copied_bytes, problem.input_shapes)),
            written_bytes=sum(map(count_copied_bytes, problem.output_shapes)) / len(operands),
            copy_count=len(problem.tensor_elements),
            operation_count=operation_count,
            vector_cycles=vector_cycles,
            min_cycles=min_elements * self._element_bytes / platform.vector_repeat_bytes,
            reduction_cycles=sum(
                self._estimate_reduction_cycles(grid, index, groups)
                for index, groups in zip(operands, traversals, strict=True)
            ),
        )

    def _estimate_vector_work(
        self, grid: TileGrid, reuse_counts: dict[int, float]
    ) -> tuple[float, float]:
        """Return the vector instructions and their cycles, for a full tile of one traversal."""
        problem, platform = self.problem, self.platform
        lane_bytes = get_element_bytes(self._rules.compute_dtype)
        operation_count: float = _CAST_OPERATIONS * (lane_bytes != self._element_bytes)
        operation_count += _TIE_OPERATIONS * problem.splits_ties + (not problem.is_gradient)
        axis_cycles, gradient_fraction = 0.0, problem.is_gradient / len(reuse_counts)
        for index in OPERAND_INDICES:
            axes, broadcast_axes = grid.tile_axes, grid.find_broadcast_axes(index)
            is_summed = bool(broadcast_axes) or grid.count_sharing_tiles(index) > 1
            operation_count += gradient_fraction * (
                _GRADIENT_OPERATIONS + _SUM_OPERATIONS * is_summed
            )
            for axis in broadcast_axes:
                shape = (
                    count_elements(axes[:axis], index),
                    axes[axis].extent,
                    count_elements(axes[axis + 1 :]),
                )
                axis_cycles += estimate_axis_cycles(
                    platform, shape, lane_bytes, 0
                ) / reuse_counts.get(index, 1)
                axis_cycles += gradient_fraction * estimate_axis_cycles(
                    platform, shape, ACCUMULATOR_BYTES, platform.vector_reduce_cycles
                )
        repeat_count = ceil_div(
            count_elements(grid.tile_axes) * lane_bytes, platform.vector_repeat_bytes
        )
        return operation_count, operation_count * (
            repeat_count + platform.vector_overhead_cycles
        ) + axis_cycles

    def _estimate_reduction_cycles(
        self, grid: TileGrid, operand_index: int, groups: TileGroups
    ) -> float:
        """Estimate the cycles to write the partial sums of a gradient, and to add them up."""
        if groups.split_count == 1:
            return 0
        platform, cores = self.platform, self.context.cores
        task_bytes = count_elements(grid.tile_axes, operand_index) * ACCUMULATOR_BYTES
        task_cycles = task_bytes * (
            1 / platform.ub_to_gm_bytes_per_cycle + 1 / platform.gm_to_ub_bytes_per_cycle
        )
        task_cycles += platform.write_latency_cycles + platform.l2_latency_cycles
        sum_cycles = groups.split_count * platform.vector_overhead_cycles
        return (
            ceil_div(groups.task_count, cores) * task_cycles + platform.sync_all_cycles + sum_cycles
        )
