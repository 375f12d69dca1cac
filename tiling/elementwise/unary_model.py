"""The instructions and UB buffers of the unary elementwise kernel."""

import math
from typing import NamedTuple

from cubesim.platforms.capabilities import is_supported
from cubesim.platforms.platform import Platform
from cubesim.platforms.support.integer_math import ceil_div, round_up
from cubesim.tiling.elementwise import unary_problem as problems
from cubesim.tiling.elementwise.chip_rules import get_compare_multiple
from cubesim.tiling.elementwise.output_layout import OutputLayout
from cubesim.tiling.elementwise.streaming import (
    StreamingModel,
    TileSchedule,
)
from cubesim.tiling.elementwise.tile_grid import MASK_BITS_PER_BYTE, UbBuffer
from cubesim.tiling.elementwise.unary_problem import Unary
from cubesim.tiling.vector_steps import (
    GELU_DENOMINATOR_INSTRUCTIONS,
    GELU_INSTRUCTIONS,
    VectorStep,
    list_cast_steps,
)


class UnaryFunction(NamedTuple):
    """What one function needs from the vector unit."""

    instructions: str  # their names, in order
    scratch_count: int  # tiles in the compute dtype
    is_exact: bool  # it rounds nothing, so float16 needs no cast to float32


_SILU_DENOMINATOR = "Muls Exp Adds"
_SIGMOID_TERMS = "Duplicate Div Sub Mul Mul"
UNARY_FUNCTIONS: dict[type[Unary], UnaryFunction] = {
    problems.Relu: UnaryFunction("Relu", 0, True),
    problems.Silu: UnaryFunction(f"{_SILU_DENOMINATOR} Div", 1, False),
    problems.Gelu: UnaryFunction(GELU_INSTRUCTIONS, 1, False),
    problems.ReluGrad: UnaryFunction("Duplicate Compare Select", 1, True),
    problems.SiluGrad: UnaryFunction(f"{_SILU_DENOMINATOR} {_SIGMOID_TERMS} Add Mul", 2, False),
    problems.GeluGrad: UnaryFunction(
        f"{GELU_DENOMINATOR_INSTRUCTIONS} {_SIGMOID_TERMS} Axpy Mul Mul Axpy Mul", 2, False
    ),
    problems.Cast: UnaryFunction("", 0, True),
}
# For a chip that lacks the instruction in the compute dtype.
_SUBSTITUTES = {
    "Relu": UnaryFunction("Duplicate Max", 1, True),
    "Duplicate Compare Select": UnaryFunction("Duplicate Compare Select:fixed_mask", 1, True),
}


class UnaryModel(StreamingModel):
    """A tile is a contiguous range of the flattened operands, and is one task."""

    def __init__(self, problem: Unary, platform: Platform) -> None:
        self._compute_dtype = dtype = _choose_compute_dtype(problem, platform)
        function = UNARY_FUNCTIONS[type(problem)]
        if not all(is_supported(platform, name, dtype) for name in function.instructions.split()):
            function = _SUBSTITUTES.get(function.instructions, function)
        self._function, names = function, function.instructions.split()
        steps = [
            *list_cast_steps(problem.dtype, dtype) * len(problem.input_names),
            *(VectorStep(name, dtype, dtype) for name in names),
            *list_cast_steps(dtype, problem.output_dtype),
        ]
        super().__init__(
            platform,
            math.prod(problem.shape),
            dict.fromkeys(problem.input_names, problem.dtype),
            (problem.output_name, problem.output_dtype),
            steps or [VectorStep("Duplicate", dtype, dtype)],  # a copy costs the same
        )
        self._has_mask = "Compare" in names
        self.reserved_bytes = platform.select_scratch_bytes if self._has_mask else 0

    def get_layout(self, tile_elements: int) -> OutputLayout:
        size = max(min(tile_elements, self.element_count), 1)
        return OutputLayout(1, self.element_count, size, self.copy_multiple)

    def get_schedule(self, layout: OutputLayout) -> TileSchedule:
        return TileSchedule(ceil_div(self.element_count, layout.tile_elements), 1)

    def list_tile_buffers(self, layout: OutputLayout, slots: int) -> dict[str, UbBuffer]:
        dtype, size = self._compute_dtype, layout.tile_pitch
        if self._has_mask:
            size = round_up(size, get_compare_multiple(dtype, self.platform))
        buffers = {
            f"wide_{name}": UbBuffer(dtype, size)
            for name, input_dtype in self.input_dtypes.items()
            if input_dtype != dtype
        }
        buffers |= {name: UbBuffer(self.dtypes[name], size, slots) for name in self.dtypes}
        if self._has_mask:
            buffers["mask"] = UbBuffer("int8", ceil_div(size, MASK_BITS_PER_BYTE))
        scratch = {
            f"scratch{index}": UbBuffer(dtype, size)
            for index in range(self._function.scratch_count)
        }
        if not scratch:
            return buffers
        source_name = next(iter(buffers))
        return (
            {"scratch0": scratch["scratch0"], source_name: buffers[source_name]} | scratch | buffers
        )


def _choose_compute_dtype(problem: Unary, platform: Platform) -> str:
    dtype, output_dtype = problem.dtype, problem.output_dtype
    if isinstance(problem, problems.Cast):
        is_native = dtype == output_dtype or is_supported(platform, "Cast", dtype, output_dtype)
    else:
        is_native = dtype == "float16" and UNARY_FUNCTIONS[type(problem)].is_exact
    return dtype if is_native else "float32"
