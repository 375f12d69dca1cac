"""Inference of a convolution's stride, padding and filter size from its storage shapes."""

import math
import re
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from itertools import product
from typing import NamedTuple

import attrs

from cubesim.calibration.msprof import ProfiledTensor
from cubesim.kernels.formats.conv_layouts import count_fractal_z_3d_elements
from cubesim.parsing.values import format_value
from cubesim.platforms.support.errors import ProblemError
from cubesim.platforms.support.validators import Shape
from cubesim.tiling.conv.problem import (
    MAX_TAPS,
    Conv3d,
    Conv3dBackpropFilter,
    Conv3dBackpropInput,
    Convolution,
)

type ConvolutionProblem = Conv3d | Conv3dBackpropInput | Conv3dBackpropFilter

FRACTAL_LAYOUTS = ("FRACTAL_Z", "FRACTAL_Z_3D")

# The suffixes V2 and V3 mark newer kernels, and D one that takes its sizes as attributes.
_OPERATOR_PATTERNS: dict[str, type[ConvolutionProblem]] = {
    r"(depthwise)?conv[23]d(v2)?": Conv3d,
    r"(depthwise)?conv[23]d(backpropinput|transpose)(d|v2)?|deconvolution": Conv3dBackpropInput,
    r"(depthwise)?conv[23]dbackpropfilter(d|v2|v3)?": Conv3dBackpropFilter,
}
_INFERRED_GEOMETRY = "stride and padding from the shapes"
_UNBLOCKED_LAYOUTS = ("NCHW", "NHWC", "HWCN", "NCDHW", "NDHWC", "DHWCN")
_MAX_CANDIDATES_SHOWN = 4
_MAX_INFERRED_STRIDE = 64
_FRACTAL_COLUMNS = 16


class _ChannelsFirstShape(NamedTuple):
    """A shape in PyTorch's axis order. `channels` includes up to `c0` - 1 padding channels."""

    outer: int  # the batch size, or the output channels of a weight
    channels: int
    extents: Shape
    c0: int = 1

    def matches_shape(self, shape: Shape) -> bool:
        """Return whether a tensor of logical `shape` has these channels and spatial extents."""
        extents = (1,) * (len(self.extents) + 2 - len(shape)) + shape[2:]
        return 0 <= self.channels - shape[1] < self.c0 and extents == self.extents


class _AxisGeometry(NamedTuple):
    taps: int
    stride: int
    padding: int


def get_convolution_type(operator: str) -> type[ConvolutionProblem] | None:
    """Return the problem type of the vendor's `operator`, or None if it is not a convolution."""
    for pattern, problem_type in _OPERATOR_PATTERNS.items():
        if re.fullmatch(pattern, operator.casefold()):
            return problem_type
    return None


def infer_convolution(
    problem_type: type[ConvolutionProblem],
    inputs: Sequence[ProfiledTensor],
    output: ProfiledTensor,
    hf32: bool,
    convolutions: Sequence[Convolution],
    logical_weight: ProfiledTensor | None,
) -> tuple[ConvolutionProblem, list[str]]:
    """Return (problem, assumptions). A match in `convolutions` takes precedence.

    `logical_weight` is the unblocked form of a fractal weight, if it is known.
    """
    dtype = inputs[0].dtype
    assignments = [
        (x, logical_weight or w, y)
        for x, w, y in _assign_operand_roles(problem_type, inputs, output)
    ]
    for x, w, y in assignments:
        matches = {
            problem_type(
                **attrs.asdict(
                    attrs.evolve(layer, input_shape=shape, dtype=dtype, hf32=hf32), recurse=False
                )
            )
            for layer in convolutions
            for shape in [(x.outer, *layer.input_shape[1:])]
            if x.matches_shape(shape)
            and y.matches_shape(layer.output_shape)
            and _is_weight_of(w, layer)
        }
        if len(matches) > 1:
            raise ProblemError(
                f"several of the layers match these shapes: {_format_candidates([*matches])}; "
                "keep one in `layers`"
            )
        if matches:
            return matches.pop(), []
    make_problem = partial(problem_type, dtype=dtype, hf32=hf32)
    for x, w, y in assignments:
        candidates = _enumerate_convolutions(make_problem, x, w, y)
        if len(candidates) > 1:
            raise ProblemError(
                f"the shapes do not determine the stride and padding of input_shape "
                f"{format_value(candidates[0].input_shape)}; list it in `layers` with one of: "
                f"{_format_candidates(candidates)}"
            )
        if candidates:
            return candidates[0], [_INFERRED_GEOMETRY]
    x, w, y = assignments[0]
    x_text, y_text = (
        format_value((shape.outer, shape.channels, *shape.extents)) for shape in (x, y)
    )
    raise ProblemError(
        f"no undilated, symmetrically padded convolution maps {x_text} to {y_text} with a "
        f"{w.layout} weight of {format_value(w.shape)}; list it in `layers` with its stride, "
        "padding, dilation and groups"
    )


def _assign_operand_roles(
    problem_type: type[ConvolutionProblem], inputs: Sequence[ProfiledTensor], output: ProfiledTensor
) -> list[tuple[_ChannelsFirstShape, ProfiledTensor, _ChannelsFirstShape]]:
    """Return the forward (input, weight, output) for CANN's operand order and for its reverse."""
    assignments = []
    for first, second in (inputs, inputs[::-1]):
        x, w, y = {
            Conv3d: (first, second, output),
            Conv3dBackpropInput: (output, first, second),
            Conv3dBackpropFilter: (first, output, second),
        }[problem_type]
        if x.layout not in FRACTAL_LAYOUTS and y.layout not in FRACTAL_LAYOUTS:
            assignments.append((_to_channels_first(x), w, _to_channels_first(y)))
    assignments = [
        (x, w, y)
        for x, w, y in assignments
        if (x.outer, len(x.extents)) == (y.outer, len(y.extents))
    ]
    if not assignments or not all(math.prod(tensor.shape) for tensor in (*inputs, output)):
        raise ProblemError("the tensors are not those of a convolution")
    return assignments


def _to_channels_first(tensor: ProfiledTensor) -> _ChannelsFirstShape:
    shape, layout = tensor.shape, tensor.layout
    if (layout, len(shape)) == ("NC1HWC0", 5):
        return _ChannelsFirstShape(shape[0], shape[1] * shape[4], shape[2:4], shape[4])
    if (layout, len(shape)) == ("NDC1HWC0", 6):
        return _ChannelsFirstShape(shape[0], shape[2] * shape[5], (shape[1], *shape[3:5]), shape[5])
    if layout == "ND":
        layout = "NCHW" if len(shape) == 4 else "NCDHW"
    if layout not in _UNBLOCKED_LAYOUTS or len(layout) != len(shape):
        raise ProblemError(f"cubesim has no convolution on {tensor.layout} of rank {len(shape)}")
    sizes = dict(zip(layout, shape, strict=True))
    return _ChannelsFirstShape(
        sizes["N"], sizes["C"], tuple(sizes[axis] for axis in "DHW" if axis in sizes)
    )


def _is_weight_of(weight: ProfiledTensor, layer: Convolution) -> bool:
    if weight.layout in FRACTAL_LAYOUTS:
        element_count = count_fractal_z_3d_elements(
            layer.weight_shape, layer.groups, weight.shape[-1]
        )
        return math.prod(weight.shape) == element_count and weight.groups in (None, layer.groups)
    stored = _to_channels_first(weight)
    return stored.outer == layer.weight_shape[0] and stored.matches_shape(layer.weight_shape)


def _enumerate_convolutions(
    make_problem: Callable[..., ConvolutionProblem],
    x: _ChannelsFirstShape,
    weight: ProfiledTensor,
    y: _ChannelsFirstShape,
) -> list[ConvolutionProblem]:
    """Return each undilated, symmetrically padded convolution with these shapes.

    A fractal weight only determines the tap count, so the most nearly square filters are chosen.
    A filter that covers the entire input, for one output position, is an unpadded patch embedding.
    """
    groups, in_channels, out_channels, filters = _infer_filter_shapes(x, weight, y)
    candidates = [
        windows
        for taps in filters
        for windows in product(*map(_enumerate_windows, x.extents, y.extents, taps, strict=True))
    ]
    if x.extents in filters and math.prod(y.extents) == 1:
        candidates = [tuple(_AxisGeometry(taps, taps, 0) for taps in x.extents)]

    def score_irregularity(windows: Sequence[_AxisGeometry]) -> tuple[bool, int, int]:
        taps = [window.taps for window in windows]
        degenerate_axis_count = sum(
            size > 1 and length == 1 for size, length in zip(taps, x.extents, strict=True)
        )
        return taps[-1] != taps[-2], max(taps), degenerate_axis_count

    min_score = min(map(score_irregularity, candidates), default=None)
    return [
        make_problem(
            input_shape=(x.outer, in_channels, *x.extents),
            weight_shape=(out_channels, in_channels // groups, *taps),
            stride=strides,
            padding=padding,
            groups=groups,
        )
        for windows in candidates
        if score_irregularity(windows) == min_score
        for taps, strides, padding in [zip(*windows, strict=True)]
    ]


def _infer_filter_shapes(
    x: _ChannelsFirstShape, weight: ProfiledTensor, y: _ChannelsFirstShape
) -> tuple[int, int, int, list[Shape]]:
    """Return (groups, input channels, output channels, candidate filter shapes)."""
    if weight.layout not in FRACTAL_LAYOUTS:
        w = _to_channels_first(weight)
        groups = x.channels // w.channels if x.c0 == 1 else weight.groups or 1
        in_channels = w.channels * groups
        is_consistent = x.matches_shape((0, in_channels, *x.extents)) and y.matches_shape(
            (0, w.outer, *y.extents)
        )
        is_consistent &= len(w.extents) == len(x.extents) and not w.outer % groups
        return groups, in_channels, w.outer, [w.extents] if is_consistent else []
    groups = weight.groups or 1
    in_channels, out_channels = (image.channels // groups * groups for image in (x, y))
    # If the format omits the group count, a grouped weight has fewer columns than out_channels.
    columns = math.prod(weight.shape[1:3])
    if (
        len(weight.shape) != 4
        or not in_channels * out_channels
        or (groups == 1 and not 0 <= columns - out_channels < _FRACTAL_COLUMNS)
    ):
        return groups, in_channels, out_channels, []
    elements_per_tap = count_fractal_z_3d_elements(
        (out_channels, in_channels // groups, 1, 1, 1), groups, weight.shape[-1]
    )
    taps, rest = divmod(math.prod(weight.shape), elements_per_tap)
    is_valid = not rest and taps <= MAX_TAPS
    filters = list(_enumerate_factorizations(taps, len(x.extents))) if is_valid else []
    return groups, in_channels, out_channels, filters


def _enumerate_factorizations(number: int, factor_count: int) -> Iterator[Shape]:
    if factor_count == 1:
        yield (number,)
        return
    for first in range(1, number + 1):
        if not number % first:
            for rest in _enumerate_factorizations(number // first, factor_count - 1):
                yield first, *rest


def _enumerate_windows(length: int, output_length: int, taps: int) -> list[_AxisGeometry]:
    """Return the windows with padding <= taps / 2, and with stride <= taps unless taps is 1."""
    max_stride = min(taps, _MAX_INFERRED_STRIDE) if taps > 1 else _MAX_INFERRED_STRIDE
    strides, windows = range(1, max_stride + 1), []
    for padding in range(min(taps // 2, length) + 1):
        span = length + 2 * padding - taps
        matching_strides = [
            stride for stride in strides if span >= 0 and span // stride + 1 == output_length
        ]
        # With one output position, all strides are equivalent.
        windows += [
            _AxisGeometry(taps, stride, padding)
            for stride in matching_strides[: 1 if output_length == 1 else None]
        ]
    return windows


def _format_candidates(problems: Sequence[Convolution]) -> str:
    names = ["weight_shape", "stride", "padding"]
    names += ["dilation"] * any(max(problem.dilation) > 1 for problem in problems)
    names += ["groups"] * any(problem.groups > 1 for problem in problems)
    texts = [
        " ".join(f"{name}={format_value(getattr(problem, name))}" for name in names)
        for problem in sorted(problems, key=_rank_candidate)
    ]
    if (omitted_count := len(texts) - _MAX_CANDIDATES_SHOWN) > 0:
        texts[_MAX_CANDIDATES_SHOWN:] = [f"or {omitted_count} more"]
    return "; ".join(texts)


def _rank_candidate(problem: Convolution) -> tuple[object, ...]:
    """Return a sort key that favors equal H and W parameters, and then small padding."""
    stride, padding = problem.stride, problem.padding
    is_asymmetric = (stride[-1], padding[-1]) != (stride[-2], padding[-2])
    return is_asymmetric, padding, [-step for step in stride], problem.weight_shape
