"""Mapping of the vendor's elementwise operators to problems with equivalent timing."""

import math
from collections.abc import Sequence

from cubesim.platforms.support.errors import ProblemError
from cubesim.platforms.support.validators import Shape
from cubesim.tiling.elementwise import problem as binary
from cubesim.tiling.elementwise import unary_problem as unary

BINARY_PROBLEM_TYPES: dict[str, type[binary.Elementwise]] = {
    **dict.fromkeys(("Add", "AddN", "AddV2"), binary.Add),
    "Sub": binary.Sub,
    "Mul": binary.Mul,
    "Maximum": binary.Maximum,
    "Minimum": binary.Minimum,
    "MaximumGrad": binary.MaximumGrad,
    "MinimumGrad": binary.MinimumGrad,
}
UNARY_PROBLEM_TYPES: dict[str, type[unary.Unary]] = {
    "Relu": unary.Relu,
    "ReluGrad": unary.ReluGrad,
    **dict.fromkeys(("Gelu", "GeluV2"), unary.Gelu),
    **dict.fromkeys(("GeluGrad", "GeluGradV2"), unary.GeluGrad),
    **dict.fromkeys(("Silu", "Swish"), unary.Silu),
    **dict.fromkeys(("SiluGrad", "SwishGrad"), unary.SiluGrad),
}

# cubesim's operators have no integer dtypes. Each maps to a float dtype, and to the factor on the
# element count that preserves the size in bytes.
_SUBSTITUTE_DTYPES = {
    "int8": ("float16", 0.5),
    "uint8": ("float16", 0.5),
    "int16": ("float16", 1),
    "int32": ("float32", 1),
    "int64": ("float32", 2),
}


def make_elementwise_problem(
    operator: str, inputs: Sequence[Shape], outputs: Sequence[Shape], dtype: str
) -> binary.Elementwise | unary.Unary:
    """Return the problem that takes as long as the vendor's `operator` on these shapes."""
    dtype, scale = _SUBSTITUTE_DTYPES.get(dtype, (dtype, 1))

    def scale_shape(shape: Shape) -> Shape:
        return (*shape[:-1], math.ceil(shape[-1] * scale)) if shape and shape[-1] > 1 else shape

    if operator in UNARY_PROBLEM_TYPES:
        return UNARY_PROBLEM_TYPES[operator](shape=scale_shape(outputs[0]), dtype=dtype)
    if operator not in BINARY_PROBLEM_TYPES:
        raise ProblemError(f"cubesim has no {operator}")
    problem_type = BINARY_PROBLEM_TYPES[operator]
    # Frameworks order a gradient's inputs differently, but its outputs have the operand shapes.
    shapes = outputs if problem_type.is_gradient else inputs
    if len(shapes) != 2:
        raise ProblemError(f"{operator} must have 2 operands, got {len(shapes)}")
    first, second = map(scale_shape, shapes)
    return problem_type(input0_shape=first, input1_shape=second, dtype=dtype)
