"""Peer implementations of the values: NumPy for binary elementwise operators, or else PyTorch."""

from functools import partial

import numpy as np
import torch

import cubesim as cs

_UFUNCS = {
    cs.Maximum: np.maximum,
    cs.Minimum: np.minimum,
    cs.Add: np.add,
    cs.Sub: np.subtract,
    cs.Mul: np.multiply,
}
_GRADIENT_CONDITIONS = {
    cs.MaximumGrad: (np.greater, np.less_equal),
    cs.MinimumGrad: (np.less, np.greater_equal),
}
_EXACT_FUNCTIONS = {
    cs.Relu: torch.relu,
    cs.ReluGrad: lambda x, dy: torch.ops.aten.threshold_backward(dy, x, 0),
    cs.Cast: lambda x: x.to(torch.float16),
}
_ROUNDED_FUNCTIONS = {
    cs.Silu: torch.nn.functional.silu,
    cs.Gelu: partial(torch.nn.functional.gelu, approximate="tanh"),
    cs.SiluGrad: lambda x, dy: torch.ops.aten.silu_backward(dy, x),
    cs.GeluGrad: lambda x, dy: torch.ops.aten.gelu_backward(dy, x, approximate="tanh"),
    cs.Softmax: partial(torch.softmax, dim=-1),
}
_ACTIVATIONS = {None: lambda x: x, "relu": torch.relu, "gelu": _ROUNDED_FUNCTIONS[cs.Gelu]}


def make_peer_call(problem, inputs, pytorch_dtype=torch.float32):
    """Return a call that computes the outputs in order. Casts and uneven padding are not in it."""
    problem_type = type(problem)
    if problem_type in _UFUNCS:
        return lambda: [_UFUNCS[problem_type](inputs["input0"], inputs["input1"])]
    if problem_type in _GRADIENT_CONDITIONS:
        return partial(_compute_gradients, _GRADIENT_CONDITIONS[problem_type], **inputs)
    tensors = {
        name: torch.from_numpy(array.astype(np.float32)).to(pytorch_dtype)
        for name, array in inputs.items()
    }
    if function := (_EXACT_FUNCTIONS | _ROUNDED_FUNCTIONS).get(problem_type):
        return lambda: [function(*tensors.values())]
    if problem_type is cs.Matmul:
        if not problem.bias:
            return lambda: [tensors["a"] @ tensors["b"]]
        activate = _ACTIVATIONS[problem.activation]
        return lambda: [activate(torch.addmm(tensors["bias"], tensors["a"], tensors["b"]))]
    convolution = _make_convolution_call(problem, tensors)
    return lambda: [convolution()]


def assert_outputs_equal(result, peer):
    """Require equal bits, or only the bound of `compare_values` for a function that rounds."""
    for actual, peer_output in zip(result.outputs.values(), peer(), strict=True):
        expected = np.asarray(peer_output).astype(actual.dtype)
        has_gelu = getattr(result.problem, "activation", None) == "gelu"
        is_rounded = has_gelu or type(result.problem) in _ROUNDED_FUNCTIONS
        matches = (
            cs.compare_values(result, expected) if is_rounded else np.array_equal(actual, expected)
        )
        assert matches, f"outputs differ from the peer's for {result.problem}"


def _compute_gradients(comparisons, input0, input1, dy):
    return [
        _sum_to_shape(np.where(condition(input0, input1), dy, dy.dtype.type(0)), operand)
        for condition, operand in zip(comparisons, (input0, input1), strict=True)
    ]


def _sum_to_shape(terms, operand):
    padded = (1,) * (terms.ndim - operand.ndim) + operand.shape
    axes = tuple(axis for axis, extent in enumerate(padded) if extent != terms.shape[axis])
    return (
        terms.sum(axes, np.float32).astype(operand.dtype).reshape(operand.shape) if axes else terms
    )


def _make_convolution_call(problem, tensors):
    symmetric_pads = [min(pads) for pads in problem.padding]
    extra_pads = [
        (before - pad, after - pad)
        for (before, after), pad in zip(problem.padding, symmetric_pads, strict=True)
    ]
    options = (problem.stride, symmetric_pads, problem.dilation, problem.groups)
    dy, weight = tensors.get("grad_output"), tensors.get("weight")
    if "input" in tensors:
        x = torch.nn.functional.pad(
            tensors["input"], [n for axis in extra_pads[::-1] for n in axis]
        )
        if dy is None:
            return partial(torch.conv3d, x, weight, None, *options)
        return partial(torch.nn.grad.conv3d_weight, x, problem.weight_shape, dy, *options)
    axes = list(zip(problem.input_shape[2:], extra_pads, strict=True))
    shape = (*problem.input_shape[:2], *(length + sum(pads) for length, pads in axes))
    interior = [slice(before, before + length) for length, (before, _) in axes]
    return lambda: torch.nn.grad.conv3d_input(shape, weight, dy, *options)[:, :, *interior]
