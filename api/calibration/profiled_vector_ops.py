"""Inference of the problem of a profiled elementwise, unary or Softmax kernel."""

import math
from collections.abc import Sequence

from cubesim.calibration.msprof import ProfiledTensor
from cubesim.platforms.dtypes import FLOAT_DTYPES, get_element_bytes
from cubesim.platforms.support.errors import ProblemError
from cubesim.tiling.base import AnyProblem
from cubesim.tiling.elementwise import unary_problem as unary
from cubesim.tiling.library.operators import (
    BINARY_PROBLEM_TYPES,
    UNARY_PROBLEM_TYPES,
    make_elementwise_problem,
)
from cubesim.tiling.softmax.problem import Softmax

_SOFTMAX_OPERATORS = ("Softmax", "SoftmaxV2")
VECTOR_OPERATORS = (*BINARY_PROBLEM_TYPES, *UNARY_PROBLEM_TYPES, *_SOFTMAX_OPERATORS, "Cast")


def infer_vector_problem(
    operator: str, inputs: Sequence[ProfiledTensor], outputs: Sequence[ProfiledTensor]
) -> tuple[AnyProblem, list[str]]:
    """Return (problem, assumptions) for `operator`, which is one of VECTOR_OPERATORS."""
    is_integer_relu = operator == "Relu" and outputs[0].dtype not in FLOAT_DTYPES
    if operator in BINARY_PROBLEM_TYPES or is_integer_relu:
        return _infer_elementwise(operator, inputs, outputs)
    tensors = [*inputs, *outputs]
    if not inputs or len({math.prod(tensor.shape) for tensor in tensors}) > 1:
        raise ProblemError("expected inputs and an output of one size; the kernel may be fused")
    shape, dtype = outputs[0].shape, outputs[0].dtype
    if any(tensor.dtype not in FLOAT_DTYPES for tensor in tensors):
        raise ProblemError(f"cubesim has {operator} only for {', '.join(FLOAT_DTYPES)}")
    if operator == "Cast":
        return unary.Cast(shape=shape, dtype=inputs[0].dtype, out_dtype=dtype), []
    if any(tensor.dtype != dtype for tensor in tensors):
        raise ProblemError(f"cubesim has no {operator} of mixed dtypes ({_join_dtypes(tensors)})")
    if operator in _SOFTMAX_OPERATORS:
        if outputs[0].is_blocked:
            raise ProblemError(f"cubesim has no {operator} on {outputs[0].layout}")
        return Softmax(shape=shape, dtype=dtype), ["Softmax along the last axis"]
    problem = UNARY_PROBLEM_TYPES[operator](shape=shape, dtype=dtype)
    has_extra_input = len(inputs) > len(problem.input_names)
    return problem, ["the saved forward output is not read"] * has_extra_input


def _infer_elementwise(
    operator: str, inputs: Sequence[ProfiledTensor], outputs: Sequence[ProfiledTensor]
) -> tuple[AnyProblem, list[str]]:
    dtype, tensors = outputs[0].dtype, [*inputs, *outputs]
    input_shapes, output_shapes = ([item.shape for item in items] for items in (inputs, outputs))
    assumptions = []
    if any(tensor.dtype != dtype for tensor in tensors):
        length = _compute_equal_traffic_length(operator, inputs, outputs)
        input_shapes = [(length,) if math.prod(shape) > 1 else () for shape in input_shapes]
        assumptions.append(
            f"mixed dtypes ({_join_dtypes(tensors)}) take the time of {dtype} alone, "
            "at a size with equal GM traffic"
        )
    problem = make_elementwise_problem(operator, input_shapes, output_shapes, dtype)
    if problem.dtype != dtype:
        assumptions.append(f"the time of a {problem.dtype} {type(problem).__name__}")
    return problem, assumptions


def _compute_equal_traffic_length(
    operator: str, inputs: Sequence[ProfiledTensor], outputs: Sequence[ProfiledTensor]
) -> int:
    """Return the length at which tensors of the output's dtype total the bytes of the given ones.

    Raises ProblemError unless each tensor is a float, and is a scalar or has the output's size.
    """
    tensors, output = [*inputs, *outputs], outputs[0]
    length = math.prod(output.shape)
    if operator.endswith("Grad") or not all(
        tensor.dtype in FLOAT_DTYPES and math.prod(tensor.shape) in (1, length)
        for tensor in tensors
    ):
        raise ProblemError(
            f"cubesim has mixed dtypes ({_join_dtypes(tensors)}) only for a forward operator on "
            "floats of equal size"
        )
    element_bytes = [
        get_element_bytes(tensor.dtype) for tensor in tensors if math.prod(tensor.shape) == length
    ]
    uniform_bytes = len(element_bytes) * get_element_bytes(output.dtype)
    return math.ceil(length * sum(element_bytes) / uniform_bytes)


def _join_dtypes(tensors: Sequence[ProfiledTensor]) -> str:
    return " and ".join(dict.fromkeys(tensor.dtype for tensor in tensors))
