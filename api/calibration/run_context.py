"""What the neighbouring runs of a profile imply about a run: its L2 state and its filter shape."""

import math
from collections import Counter, defaultdict, deque
from collections.abc import Iterator, Sequence
from functools import cache, partial

from cubesim.calibration.msprof import ProfiledKernel, ProfiledTensor
from cubesim.calibration.profiled_convolutions import FRACTAL_LAYOUTS, get_convolution_type
from cubesim.platforms.dtypes import DTYPES, get_element_bytes
from cubesim.platforms.support.errors import ProblemError
from cubesim.platforms.support.validators import Shape
from cubesim.simulator import L2State

type _TensorKey = tuple[str, int]  # (dtype, size in bytes), which a reshape preserves

_MAX_MATCHED_WRITES = 4  # per key; a simulated kernel has fewer inputs


def infer_l2_states(kernels: Sequence[ProfiledKernel], l2_bytes: int) -> Iterator[L2State]:
    """Yield the initial L2 state of each run in `kernels`, which are in execution order.

    A run is warm if most of its input bytes are cached. A profile has no addresses, so an input
    counts as cached if an earlier run wrote a tensor of the same dtype and size, and all tensors
    from that run through this one fit in `l2_bytes`. Earlier reads do not count, because the
    weights of successive layers have equal shapes.
    """
    get_keys = cache(_get_tensor_keys)
    write_offsets: dict[_TensorKey, deque[int]] = defaultdict(
        partial(deque, maxlen=_MAX_MATCHED_WRITES)
    )
    end_offset = 0  # the cumulative bytes that the runs access
    for kernel in kernels:
        inputs, outputs = get_keys(kernel)
        input_bytes, output_bytes = (sum(size for _, size in keys) for keys in (inputs, outputs))
        start_offset, end_offset = end_offset, end_offset + input_bytes + output_bytes
        cached_bytes = sum(
            key[1] * min(count, sum(end_offset - start <= l2_bytes for start in write_offsets[key]))
            for key, count in Counter(inputs).items()
        )
        yield "warm" if 2 * cached_bytes > input_bytes else "cold"
        for key in outputs:
            write_offsets[key].append(start_offset)


def find_logical_weights(kernels: Sequence[ProfiledKernel]) -> list[ProfiledTensor | None]:
    """Return, for each run in `kernels`, the unblocked form of its fractal weight, or None.

    It comes from a TransData that converts the weight after the previous convolution or, for a
    filter gradient, before the next one. Conversions that disagree are ignored.
    """
    parse_tensors, is_convolution = cache(_parse_tensors), cache(get_convolution_type)
    # Segment i has the conversions between convolutions i - 1 and i, by direction and shape.
    segments: list[dict[tuple[str, Shape], set[ProfiledTensor]]] = [{}]
    convolution_indices = []
    for index, kernel in enumerate(kernels):
        if is_convolution(kernel.operator):
            convolution_indices.append(index)
            segments.append({})
        elif kernel.operator.casefold() == "transdata":
            for source, target in zip(*parse_tensors(kernel), strict=False):
                for direction, blocked, logical in ("to", target, source), ("from", source, target):
                    if blocked.layout in FRACTAL_LAYOUTS:
                        segments[-1].setdefault((direction, blocked.shape), set()).add(logical)
    weights: list[ProfiledTensor | None] = [None] * len(kernels)
    for index, before, after in zip(convolution_indices, segments, segments[1:], strict=False):
        inputs, outputs = parse_tensors(kernels[index])
        matches = [
            logical._replace(groups=blocked.groups)
            for direction, segment, tensors in (("to", before, inputs), ("from", after, outputs))
            for blocked in tensors
            for logical in segment.get((direction, blocked.shape), ())
            if blocked.layout in FRACTAL_LAYOUTS
        ]
        weights[index] = matches[0] if len(matches) == 1 else None
    return weights


def _parse_tensors(kernel: ProfiledKernel) -> tuple[list[ProfiledTensor], list[ProfiledTensor]]:
    """Return (inputs, outputs), which are empty if the row does not describe them."""
    try:
        return kernel.parse_tensors("Input"), kernel.parse_tensors("Output")
    except ProblemError:
        return [], []


def _get_tensor_keys(kernel: ProfiledKernel) -> list[list[_TensorKey]]:
    """Return the keys of the inputs and of the outputs. An unknown dtype, like bool, has 1 byte."""
    return [
        [
            (dtype, math.prod(shape) * (get_element_bytes(dtype) if dtype in DTYPES else 1))
            for shape, dtype, *_ in tensors
        ]
        for tensors in _parse_tensors(kernel)
    ]
