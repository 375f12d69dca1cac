"""The model of a streaming kernel: one that moves equal-shaped tensors through UB in tiles.

The unary operators and Softmax are such kernels. A subclass of `StreamingModel` describes one, and
gets its constraints, default tiling and search space from this package.
"""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple

from cubesim.platforms.capabilities import describe_unsupported, is_supported
from cubesim.platforms.dtypes import get_block_elements, get_element_bytes
from cubesim.platforms.platform import Platform
from cubesim.platforms.support.errors import ProblemError
from cubesim.tiling.elementwise.constraints import require_vector_dtypes, validate_tile_fields
from cubesim.tiling.elementwise.output_layout import OutputLayout
from cubesim.tiling.elementwise.tile_grid import UbBuffer, stagger_buffers
from cubesim.tiling.elementwise.tiling import ElementwiseTiling
from cubesim.tiling.vector_steps import VectorStep, compute_element_cycles


class TileSchedule(NamedTuple):
    """A partition into tasks. One core runs a task, as `step_count` loads of a tile."""

    task_count: int
    step_count: int


class StreamingModel(ABC):
    """The sizes and the vector work of one problem's kernel on one platform.

    Attributes:
        platform: The chip.
        element_count: The elements of each operand.
        input_dtypes: The dtypes of the inputs, by name.
        output_name: The name of the only output.
        dtypes: The dtypes of all operands, by name.
        steps: The vector instructions that every tiling applies to every element.
        block_elements: The elements in 32 bytes of the narrowest operand.
        copy_multiple: The multiple to which a copy's elements are rounded up.
        reserved_bytes: The bytes at the end of UB that instructions use as scratch space.
    """

    reserved_bytes = 0

    def __init__(
        self,
        platform: Platform,
        element_count: int,
        input_dtypes: Mapping[str, str],
        output: tuple[str, str],
        steps: Sequence[VectorStep],
    ) -> None:
        self.platform, self.element_count, self.steps = platform, element_count, steps
        self.input_dtypes, self.output_name = input_dtypes, output[0]
        self.dtypes = dict([*input_dtypes.items(), output])
        self.block_elements = max(map(get_block_elements, self.dtypes.values()))
        is_exact = all(is_supported(platform, "DataCopyPad", name) for name in self.dtypes.values())
        self.copy_multiple = 1 if is_exact else self.block_elements

    @abstractmethod
    def get_layout(self, tile_elements: int) -> OutputLayout:
        """Return the largest tiles of at most `tile_elements`, and their positions in GM."""

    @abstractmethod
    def get_schedule(self, layout: OutputLayout) -> TileSchedule:
        """Return the tasks that process the tiles of `layout`."""

    @abstractmethod
    def list_tile_buffers(self, layout: OutputLayout, slots: int) -> dict[str, UbBuffer]:
        """Return the UB buffers by name. One instruction often reads both of the first two."""

    def list_tile_multiples(self) -> tuple[int, ...]:
        """Return the multiples to which a tile's size is best rounded, in order of preference."""
        return max(self.platform.ub_bank_groups, 1) * self.block_elements, self.block_elements

    def validate_platform(self, operator_name: str) -> None:
        """Raise ProblemError unless the platform has the dtypes and the instructions."""
        require_vector_dtypes(self.dtypes.values(), self.platform)
        for step in self.steps:
            if not is_supported(self.platform, *step):
                reason = describe_unsupported(self.platform, *step)
                raise ProblemError(f"{operator_name} cannot run on this platform: {reason}")

    def validate_tiling(self, tiling: ElementwiseTiling) -> None:
        """Raise a TilingError that lists every constraint that `tiling` violates."""
        validate_tile_fields(tiling, self.platform, self.block_elements, self.compute_ub_bytes)

    def list_ub_buffers(self, tiling: ElementwiseTiling) -> dict[str, UbBuffer]:
        """Return all UB buffers by name, in address order."""
        buffers = self.list_tile_buffers(self.get_layout(tiling.tile_elements), tiling.buffers)
        first, second, *_ = buffers
        if not tiling.stagger_banks:
            return buffers
        return stagger_buffers(buffers, first, second, self.platform)

    def compute_ub_bytes(self, tiling: ElementwiseTiling) -> int:
        buffers = self.list_ub_buffers(tiling).values()
        return sum(buffer.size_bytes for buffer in buffers) + self.reserved_bytes

    def count_element_bytes(self, names: Iterable[str]) -> int:
        """Return the bytes of one element of each of the operands `names`."""
        return sum(get_element_bytes(self.dtypes[name]) for name in names)

    def compute_min_vector_cycles(self, element_count: float) -> float:
        """Return the cycles of `steps` without overheads or bank conflicts."""
        return element_count * compute_element_cycles(self.steps, self.platform)

    def estimate_vector_cycles(self, layout: OutputLayout) -> float:
        """Return the vector cycles of one step of a task."""
        overhead_cycles = len(self.steps) * self.platform.vector_overhead_cycles
        return self.compute_min_vector_cycles(layout.tile_elements) + overhead_cycles
