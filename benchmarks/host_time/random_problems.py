"""Random problems of three sizes, and inputs for them."""

import numpy as np

import cubesim as cs
from cubesim.kernels.registry import get_operator
from cubesim.platforms.dtypes import DTYPES

SIZES = ("small", "medium", "large")
FLOATS = ("float16", "bfloat16", "float32")
CONVOLUTIONS = (cs.Conv3dBackpropInput, cs.Conv3dBackpropFilter, cs.Conv3d)
ELEMENTWISE = (cs.MaximumGrad, cs.MinimumGrad, cs.Maximum, cs.Minimum, cs.Add, cs.Sub, cs.Mul)
UNARY = (cs.Relu, cs.Silu, cs.Gelu, cs.ReluGrad, cs.SiluGrad, cs.GeluGrad, cs.Cast, cs.Softmax)
FUSED_MATMULS = {"bias": None, "bias+relu": "relu", "bias+gelu": "gelu"}  # float16, by activation
DTYPES_BY_PROBLEM_TYPE = {
    **dict.fromkeys(CONVOLUTIONS, (*FLOATS, "HF32")),
    cs.Matmul: (*FLOATS, "HF32", "int8", *FUSED_MATMULS),
    **dict.fromkeys((*ELEMENTWISE, *UNARY), FLOATS),
}

# Nominal extents, which `perturb_extents` scales by 0.75 to 1.25.
_VOLUMES = {"small": (12, 2, 6), "medium": (128, 8, 28), "large": (192, 12, 56)}  # C, D, H and W
_MATRIX_EXTENTS = {"small": 32, "medium": 1024, "large": 3584}
_TENSOR_EXTENTS = {"small": 16, "medium": 1024, "large": 5120}


def perturb_extents(rng, *extents):
    return tuple(round(extent * rng.uniform(0.75, 1.25)) for extent in extents)


def draw_volume_shape(size, rng):
    channels, depth, plane_extent = _VOLUMES[size]
    return (1, *perturb_extents(rng, channels, depth, plane_extent, plane_extent))


def draw_matrix_shape(size, rng):
    return perturb_extents(rng, *[_TENSOR_EXTENTS[size]] * 2)


def draw_problem(problem_type, dtype, size, rng):
    """Draw a 3x3x3 stride-1 convolution, a matmul, or a vector problem without broadcast."""
    fields = {"dtype": "float32", "hf32": True} if dtype == "HF32" else {"dtype": dtype}
    if dtype in FUSED_MATMULS:
        fields = {"bias": True, "activation": FUSED_MATMULS[dtype]}
    if problem_type in CONVOLUTIONS:
        shape = draw_volume_shape(size, rng)
        weight = (*perturb_extents(rng, _VOLUMES[size][0]), shape[1], 3, 3, 3)
        return problem_type(input_shape=shape, weight_shape=weight, padding=1, **fields)
    if problem_type is cs.Matmul:
        m, n, k = perturb_extents(rng, *[_MATRIX_EXTENTS[size]] * 3)
        return problem_type(m=m, n=n, k=k, **fields)
    shape = draw_matrix_shape(size, rng)
    if problem_type is cs.Cast:
        fields["out_dtype"] = "float16" if dtype == "float32" else "float32"
    if problem_type in UNARY:
        return problem_type(shape=shape, **fields)
    return problem_type(input0_shape=shape, input1_shape=shape, **fields)


def make_integer_array(shape, dtype, rng):
    """Return small integers, whose sums are exact, so that outputs can be compared bit for bit."""
    return np.asarray(np.arange(-2, 3).astype(DTYPES[dtype])[rng.integers(0, 5, shape, np.int8)])


def make_random_inputs(problem, rng):
    operands = get_operator(problem).get_inputs(problem)
    return {
        name: make_integer_array(operand.shape, operand.dtype, rng)
        for name, operand in operands.items()
    }
