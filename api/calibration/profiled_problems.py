"""Inference of a profiled kernel's problem from its operator type and tensors."""

import math
import re
from collections.abc import Sequence
from itertools import product
from typing import NamedTuple

import attrs

from cubesim.calibration.msprof import UNKNOWN_OPERATOR, ProfiledKernel, ProfiledTensor
from cubesim.calibration.profiled_convolutions import get_convolution_type, infer_convolution
from cubesim.calibration.profiled_vector_ops import VECTOR_OPERATORS, infer_vector_problem
from cubesim.parsing.names import match_name
from cubesim.platforms.platform import Platform
from cubesim.platforms.support.errors import ProblemError
from cubesim.tiling.base import AnyProblem
from cubesim.tiling.conv.problem import Conv3dBackpropFilter, Convolution
from cubesim.tiling.matmul.constraints import require_epilogue
from cubesim.tiling.matmul.problem import Matmul

_MATMUL_PATTERN = r"(batch)?matmul(v[23])?"
_ZERO_COST_BIAS = "a zero-cost bias"


class _PaddedExtent(NamedTuple):
    """A stored matrix extent, which exceeds the logical extent by less than `alignment`."""

    length: int
    alignment: int = 1


def infer_problem(
    kernel: ProfiledKernel,
    platform: Platform,
    convolutions: Sequence[Convolution],
    logical_weight: ProfiledTensor | None,
) -> tuple[AnyProblem, list[str]]:
    """Return (problem, assumptions). Raises ProblemError if the kernel cannot be simulated."""
    if not kernel.is_on_ai_cores:
        raise ProblemError(f"the kernel ran on {kernel.core_type}, not on the AI cores")
    if kernel.operator == UNKNOWN_OPERATOR:
        raise ProblemError("the row has no operator type")
    vector_operator = match_name(kernel.operator, VECTOR_OPERATORS)
    is_matmul = re.fullmatch(_MATMUL_PATTERN, kernel.operator.casefold())
    convolution_type = get_convolution_type(kernel.operator)
    if not (is_matmul or convolution_type or vector_operator):
        raise ProblemError("cubesim has no such operator")
    inputs, outputs = kernel.parse_tensors("Input"), kernel.parse_tensors("Output")
    if not outputs:
        raise ProblemError("the kernel has no output")
    if vector_operator:
        return infer_vector_problem(vector_operator, inputs, outputs)
    operands = [tensor for tensor in inputs if len(tensor.shape) > 1]
    vectors = [tensor for tensor in inputs if len(tensor.shape) <= 1]
    if is_matmul and len(operands) == 3 and math.prod(operands[2].shape[:-1]) == 1:
        vectors.append(operands.pop())  # a bias of shape (1, n)
    if (len(operands), len(outputs)) != (2, 1):
        raise ProblemError("expected two operands and one output; the kernel may be fused")
    dtype, output = operands[0].dtype, outputs[0]
    if operands[1].dtype != dtype:
        raise ProblemError(f"the operands have mixed dtypes ({dtype} and {operands[1].dtype})")
    hf32 = kernel.hf32 and dtype == "float32"
    if not convolution_type:
        matmul, assumptions = _infer_matmul(operands, output, hf32)
        if any(tensor.shape for tensor in vectors):
            matmul = _fuse_bias(matmul, platform)
            assumptions += [_ZERO_COST_BIAS] * (not matmul.bias)
        return matmul, assumptions
    problem, assumptions = infer_convolution(
        convolution_type, operands, output, hf32, convolutions, logical_weight
    )
    output_dtype = "float32" if convolution_type is Conv3dBackpropFilter else dtype
    if output.dtype != output_dtype:
        assumptions.append(f"a {output_dtype} output instead of {output.dtype}")
    has_bias = any("float" in tensor.dtype for tensor in vectors)  # Integer vectors are shapes.
    return problem, assumptions + [_ZERO_COST_BIAS] * has_bias


def _fuse_bias(problem: Matmul, platform: Platform) -> Matmul:
    """Return `problem` with a bias, or unchanged if `platform` has no bias table for it."""
    fused = attrs.evolve(problem, bias=True)
    try:
        require_epilogue(fused, platform)
    except ProblemError:
        return problem
    return fused


def _infer_matmul(
    operands: Sequence[ProfiledTensor], c: ProfiledTensor, hf32: bool
) -> tuple[Matmul, list[str]]:
    a, b = operands
    (a_batch, *a_extents), (b_batch, *b_extents), (batch, c_m, c_n) = map(
        _parse_matrix_shape, (a, b, c)
    )
    candidates = []
    for transpose_a, transpose_b in product((False, True), repeat=2):
        a_m, a_k = a_extents[:: -1 if transpose_a else 1]
        b_k, b_n = b_extents[:: -1 if transpose_b else 1]
        m, n, k = _match_extents(a_m, c_m), _match_extents(b_n, c_n), _match_extents(a_k, b_k)
        if m and n and k:
            candidates.append((m, n, k, transpose_a, transpose_b))
    if not candidates:
        raise ProblemError("the shapes are not those of a matrix product")
    m, n, k, transpose_a, transpose_b = candidates[0]
    assumptions = ["no transpose where the shapes are ambiguous"] * (len(candidates) > 1)
    if b_batch == 1 and not transpose_a and a.layout != "FRACTAL_NZ":  # Fold batch into m.
        m, batch = m * batch, 1
    elif batch != a_batch or batch != b_batch:
        assumptions.append("a copy of the broadcast operand for each matrix")
    problem = Matmul(
        m=m,
        n=n,
        k=k,
        batch=None if batch == 1 else batch,
        dtype=a.dtype,
        out_dtype=None if c.dtype == a.dtype else c.dtype,
        transpose_a=transpose_a,
        transpose_b=transpose_b,
        format_a="NZ" if a.layout == "FRACTAL_NZ" else "ND",
        format_b="NZ" if b.layout == "FRACTAL_NZ" else "ND",
        hf32=hf32,
    )
    return problem, assumptions


def _parse_matrix_shape(tensor: ProfiledTensor) -> tuple[int, _PaddedExtent, _PaddedExtent]:
    """Return (batch size, row extent, column extent)."""
    if tensor.layout == "FRACTAL_NZ" and len(tensor.shape) >= 4:
        *batch, column_blocks, row_blocks, rows, columns = tensor.shape
        extents = (
            _PaddedExtent(row_blocks * rows, rows),
            _PaddedExtent(column_blocks * columns, columns),
        )
        return math.prod(batch), *extents
    if tensor.layout not in ("ND", "NCHW", "NHWC", "NCDHW", "NCL") or len(tensor.shape) < 2:
        raise ProblemError(f"cubesim has no matmul on {tensor.layout} of rank {len(tensor.shape)}")
    *batch, rows, columns = tensor.shape
    return math.prod(batch), _PaddedExtent(rows), _PaddedExtent(columns)


def _match_extents(first: _PaddedExtent, second: _PaddedExtent) -> int:
    """Return the largest logical extent that is consistent with both stored extents, or 0."""
    shorter, longer = sorted((first, second))
    return shorter.length if longer.length - shorter.length < longer.alignment else 0
