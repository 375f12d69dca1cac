"""The tiles, UB buffers and vector work of the Softmax kernel."""

import math

from cubesim.platforms.dtypes import ACCUMULATOR_BYTES
from cubesim.platforms.platform import Platform
from cubesim.platforms.support.integer_math import ceil_div
from cubesim.tiling.elementwise.output_layout import OutputLayout
from cubesim.tiling.elementwise.streaming import (
    StreamingModel,
    TileSchedule,
)
from cubesim.tiling.elementwise.tile_grid import UbBuffer
from cubesim.tiling.search.cost_model.vector_pipeline import estimate_axis_cycles
from cubesim.tiling.softmax.problem import Softmax
from cubesim.tiling.vector_steps import (
    VectorStep,
    list_cast_steps,
)

PASS_COUNT = 2  # over a row that is longer than a tile
_INSTRUCTIONS = ("Max", "Sub", "Exp", "Add", "Div")  # the reductions count as Max and Add
_AXIS_OPERATION_COUNT = 4  # a reduction and a broadcast, for the maximum and for the sum
_UPDATE_INSTRUCTION_COUNT = 3  # on a split row's running maximum and sum, per tile of either pass


class SoftmaxModel(StreamingModel):
    """A task is a tile of whole rows, or one row that is split into tiles.

    Attributes:
        row_length: The extent of the last axis, or 1 if that is 0.
    """

    def __init__(self, problem: Softmax, platform: Platform) -> None:
        dtype = problem.dtype
        steps = [
            *list_cast_steps(dtype, "float32"),
            *(VectorStep(name, "float32", "float32") for name in _INSTRUCTIONS),
            *list_cast_steps("float32", dtype),
        ]
        element_count = math.prod(problem.shape)
        super().__init__(platform, element_count, {"input": dtype}, ("output", dtype), steps)
        self.row_length = problem.shape[-1] if element_count else 1

    def splits_rows(self, layout: OutputLayout) -> bool:
        return layout.tile_elements < self.row_length

    def get_layout(self, tile_elements: int) -> OutputLayout:
        length = self.row_length
        row_count = self.element_count // length
        if tile_elements < length:
            return OutputLayout(row_count, length, tile_elements, self.copy_multiple)
        tile_rows = max(min(tile_elements // length, row_count), 1)
        return OutputLayout(1, self.element_count, tile_rows * length, self.copy_multiple)

    def get_schedule(self, layout: OutputLayout) -> TileSchedule:
        tile_count = ceil_div(layout.row_elements, layout.tile_elements)
        if self.splits_rows(layout):
            return TileSchedule(layout.row_count, PASS_COUNT * tile_count)
        return TileSchedule(tile_count, 1)

    def list_tile_multiples(self) -> tuple[int, ...]:
        """Prefer whole rows, in a number that needs no padding between tiles."""
        dense_size = math.lcm(self.row_length, self.copy_multiple)
        return dense_size, self.row_length, *super().list_tile_multiples()

    def list_tile_buffers(self, layout: OutputLayout, slots: int) -> dict[str, UbBuffer]:
        size = layout.tile_elements
        statistics = ("maxima", "sums", *["partial"] * self.splits_rows(layout))
        return (
            dict.fromkeys(("values", "expanded"), UbBuffer("float32", size))
            | {name: UbBuffer(dtype, size, slots) for name, dtype in self.dtypes.items()}
            | dict.fromkeys(statistics, UbBuffer("float32", ceil_div(size, self.row_length)))
        )

    def estimate_vector_cycles(self, layout: OutputLayout) -> float:
        """Add the broadcasts, and the cost of each row in the reductions."""
        platform, size = self.platform, layout.tile_elements
        shape = ceil_div(size, self.row_length), min(size, self.row_length), 1
        axis_cycles = estimate_axis_cycles(
            platform, shape, ACCUMULATOR_BYTES, platform.vector_reduce_cycles
        )
        cycles = super().estimate_vector_cycles(layout) + _AXIS_OPERATION_COUNT * axis_cycles
        if self.splits_rows(layout):
            cycles += _UPDATE_INSTRUCTION_COUNT * platform.vector_overhead_cycles
        return cycles
