"""The NDC1HWC0 and FRACTAL_Z_3D formats. Channels are zero-padded to a multiple of c0."""

import math
from functools import partial
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from cubesim.kernels.formats.host_arrays import to_numpy_array
from cubesim.kernels.formats.host_threads import run_parallel_for
from cubesim.platforms.dtypes import BLOCK_BYTES, FRACTAL_LINES
from cubesim.platforms.support.errors import ProblemError
from cubesim.platforms.support.integer_math import ceil_div, round_up
from cubesim.platforms.support.validators import Shape
from cubesim.simulator.jit.decorators import jit_entry_point, jitable
from cubesim.simulator.jit.records import Array
from cubesim.simulator.jit.simd import LANES
from cubesim.simulator.values.transposes import transpose_tile
from cubesim.tiling.conv.problem import merge_groups


def to_ndc1hwc0(tensor: ArrayLike, c0: int | None = None) -> Array:
    """Convert an activation tensor to the NDC1HWC0 format.

    Args:
        tensor: An NCDHW, NCHW or NCW array.
        c0: Channels per block. Defaults to the number of elements in 32 bytes.

    Returns:
        An array of shape [N, D, C1, H, W, c0].

    Raises:
        ProblemError: If the rank, the dtype or `c0` is invalid.
    """
    array = to_numpy_array(tensor)
    n, channels, depth, height, width = _expand_to_ncdhw(array.shape, "tensor")
    c0 = _resolve_c0(array, c0)
    packed = _allocate_packed(
        (n, depth, ceil_div(channels, c0), height, width, c0), array, channels
    )
    row_major = np.ascontiguousarray(array).reshape(1, n, channels, depth, height * width)
    _convert_layout(
        row_major, packed.reshape(1, *packed.shape[:3], height * width, c0), is_packing=True
    )
    return packed


def from_ndc1hwc0(packed: ArrayLike, shape: Shape, c0: int | None = None) -> Array:
    """Convert NDC1HWC0 data to a row-major activation tensor.

    Args:
        packed: The NDC1HWC0 data, which may be flat.
        shape: The result's NCDHW, NCHW or NCW shape.
        c0: Channels per block. Defaults to the last extent of a 6-axis `packed`, or else to the
            number of elements in 32 bytes.

    Returns:
        An array of `shape`.

    Raises:
        ProblemError: If the size of `packed` does not match `shape` and `c0`.
    """
    array = np.ascontiguousarray(to_numpy_array(packed))
    n, channels, depth, height, width = _expand_to_ncdhw(shape, "shape")
    c0 = _resolve_c0(array, c0 or (array.shape[-1] if array.ndim == 6 else None))
    array = _reshape_packed(array, (n, depth, ceil_div(channels, c0), height, width, c0))
    row_major = np.empty((1, n, channels, depth, height * width), array.dtype)
    _convert_layout(
        row_major, array.reshape(1, *array.shape[:3], height * width, c0), is_packing=False
    )
    return row_major.reshape(shape)


def to_fractal_z_3d(weight: ArrayLike, groups: int = 1, c0: int | None = None) -> Array:
    """Convert a weight tensor to the FRACTAL_Z_3D format.

    Groups are merged until they fill channel blocks, giving G block-diagonal groups.

    Args:
        weight: An array of shape [Cout, Cin / groups, kD, kH, kW], or with 1 or 2 spatial axes.
        groups: The convolution's group count.
        c0: Input channels per block. Defaults to the number of elements in 32 bytes.

    Returns:
        An array of shape [G * kD * C1 * kH * kW, Cout / G / 16, 16, c0].

    Raises:
        ProblemError: If the rank, the dtype, `groups` or `c0` is invalid.
    """
    array = to_numpy_array(weight)
    c0 = _resolve_c0(array, c0)
    merged = _MergedGroups(array.shape, groups, c0)
    dense = np.ascontiguousarray(merged.scatter(array.reshape(merged.shape)))
    packed = _allocate_packed(merged.packed_shape, array, dense.shape[1])
    _convert_layout(*merged.get_conversion_views(dense, packed), is_packing=True)
    return packed


def from_fractal_z_3d(
    packed: ArrayLike, shape: Shape, groups: int = 1, c0: int | None = None
) -> Array:
    """Convert FRACTAL_Z_3D data to a row-major weight tensor.

    Args:
        packed: The FRACTAL_Z_3D data, which may be flat.
        shape: The result's shape, [Cout, Cin / groups, ...].
        groups: The convolution's group count.
        c0: Input channels per block. Defaults to the last extent of a 4-axis `packed`, or else to
            the number of elements in 32 bytes. A float32 grad_weight has the c0 of its inputs, so
            flat data from 16-bit inputs needs `c0=16`.

    Returns:
        An array of `shape`.

    Raises:
        ProblemError: If the size of `packed` does not match `shape`, `groups` and `c0`.
    """
    array = np.ascontiguousarray(to_numpy_array(packed))
    c0 = _resolve_c0(array, c0 or (array.shape[-1] if array.ndim == 4 else None))
    merged = _MergedGroups(shape, groups, c0)
    dense = np.empty(merged.dense_shape, array.dtype)
    _convert_layout(
        *merged.get_conversion_views(dense, _reshape_packed(array, merged.packed_shape)),
        is_packing=False,
    )
    return merged.gather(dense).reshape(shape)


def count_fractal_z_3d_elements(shape: Shape, groups: int, c0: int) -> int:
    """Return the element count, with padding, of a weight of `shape` in FRACTAL_Z_3D."""
    return math.prod(_MergedGroups(shape, groups, c0).packed_shape)


class _MergedGroups:
    """A weight as merged groups: dense filter banks, padded to 16 output channels each."""

    def __init__(self, shape: Shape, groups: int, c0: int) -> None:
        self.shape = cout, cin, *taps = _expand_to_ncdhw(shape, "weight")
        if (
            not isinstance(groups, int | np.integer)
            or groups < 1
            or cout % groups
            or not cout * cin
        ):
            raise ProblemError(
                f"groups={groups!r} must divide the {cout} output channels, "
                "and the weight must not be empty"
            )
        channels = merge_groups(self.shape, groups, c0)
        self.groups, self._original_groups = channels.groups, groups
        self._merge_factor = channels.input_per_group // cin
        self.padded_outputs = round_up(channels.output_per_group, FRACTAL_LINES)
        self.dense_shape = (self.groups * self.padded_outputs, channels.input_per_group, *taps)
        rows = self.groups * ceil_div(channels.input_per_group, c0) * math.prod(taps)
        self.packed_shape = (rows, self.padded_outputs // FRACTAL_LINES, FRACTAL_LINES, c0)

    def get_conversion_views(self, dense: Array, packed: Array) -> tuple[Array, Array]:
        """Return views of both layouts for `_convert_layout`, with the filters as its items."""
        _, inputs, depth, height, width = self.dense_shape
        banks = self.groups
        outputs = self.padded_outputs
        taps = height * width
        c0 = packed.shape[-1]
        blocked = packed.reshape(banks, depth, ceil_div(inputs, c0), taps, outputs, c0)
        return dense.reshape(banks, outputs, inputs, depth, taps), np.moveaxis(blocked, -2, 1)

    def _get_diagonal_indices(self) -> tuple[Array, Array]:
        """Return the (output, input) channel indices of the weights within the dense banks."""
        cout, cin = self.shape[:2]
        outputs = np.arange(cout)[:, None]
        first_input = outputs // (cout // self._original_groups) % self._merge_factor * cin
        return outputs, first_input + np.arange(cin)

    def scatter(self, weight: Array) -> Array:
        if weight.shape == self.dense_shape:
            return weight
        dense = np.zeros(self.dense_shape, weight.dtype)
        dense[self._get_diagonal_indices()] = weight
        return dense

    def gather(self, dense: Array) -> Array:
        return (
            dense[: self.shape[0]]
            if self._merge_factor == 1
            else dense[self._get_diagonal_indices()]
        )


def _expand_to_ncdhw(shape: Shape, argument: str) -> Shape:
    if not 3 <= len(shape) <= 5:
        raise ProblemError(f"{argument} must have 3, 4 or 5 axes, got shape {tuple(shape)}")
    return (*shape[:2], *(1,) * (5 - len(shape)), *shape[2:])


def _resolve_c0(array: Array, c0: int | None) -> int:
    if array.itemsize not in (1, 2, 4, 8) or array.dtype.hasobject:
        raise ProblemError(f"the dtype must be numeric and at most 8 bytes, got {array.dtype}")
    if c0 is not None and not (isinstance(c0, int | np.integer) and 1 <= c0 <= BLOCK_BYTES):
        raise ProblemError(f"c0 must be an integer in [1, {BLOCK_BYTES}], got {c0!r}")
    return c0 or BLOCK_BYTES // array.itemsize


def _reshape_packed(array: Array, shape: Shape) -> Array:
    if array.size != math.prod(shape):
        raise ProblemError(
            f"packed has {array.size:,} elements, but this shape packs to {shape}, which is "
            f"{math.prod(shape):,}; check the shape, the dtype and c0"
        )
    return array.reshape(shape)


def _allocate_packed(shape: Shape, prototype: Array, channels: int) -> Array:
    """Allocate the packed array, zeroed if `channels` does not fill the last block."""
    return (np.zeros if channels % shape[-1] else np.empty)(shape, prototype.dtype)


class _AxisValues(NamedTuple):
    """An index, or the pitch in elements, for each axis."""

    bank: int
    item: int
    plane: int
    block: int
    lane: int  # a channel within its block
    pixel: int


class _Extents(NamedTuple):
    banks: int
    items: int
    channels: int
    planes: int
    pixels: int
    c0: int


_StridedView = tuple[Array, _AxisValues]  # a flat tensor, and its pitches


def _convert_layout(row_major: Array, packed: Array, is_packing: bool) -> None:
    """Copy [bank, item, channel, plane, pixel] to [bank, item, plane, block, pixel, c0], or back.

    Both arguments are views that cover a contiguous array completely.
    """
    if row_major.shape[-2:] == (1, 1) and not row_major.shape[2] % packed.shape[-1]:
        _copy_complete_blocks(row_major, packed, is_packing)
        return
    extents = _Extents._make((*row_major.shape, packed.shape[-1]))
    bank, item, channel, plane, pixel = (step // row_major.itemsize for step in row_major.strides)
    row_major_view = (
        _flatten_to_unsigned(row_major),
        _AxisValues(bank, item, plane, channel * extents.c0, channel, pixel),
    )
    *outer, pixel, lane = (step // packed.itemsize for step in packed.strides)
    packed_view = _flatten_to_unsigned(packed), _AxisValues._make((*outer, lane, pixel))
    source, target = (row_major_view, packed_view) if is_packing else (packed_view, row_major_view)
    source[0].flags.writeable = False  # one Numba signature serves read-only inputs too
    banks, items, planes, blocks = packed.shape[:4]
    transpose_range = partial(_transpose_blocks, target, source, extents, is_packing)
    run_parallel_for(transpose_range, banks * blocks * items * planes, row_major.nbytes)


def _copy_complete_blocks(row_major: Array, packed: Array, is_packing: bool) -> None:
    """Convert a tensor of one pixel, such as a 1x1 filter, whose blocks need no transpose."""
    block_dtype = np.dtype((np.void, packed.shape[-1] * packed.itemsize))
    row_major_blocks = row_major[..., 0, 0].view(block_dtype)
    packed_blocks = packed.view(block_dtype)[:, :, 0, :, 0, 0]
    if is_packing:
        packed_blocks[...] = row_major_blocks
    else:
        row_major_blocks[...] = packed_blocks


def _flatten_to_unsigned(view: Array) -> Array:
    return view.ravel("K").view(f"u{view.itemsize}")


@jit_entry_point
def _transpose_blocks(
    target_view: _StridedView,
    source_view: _StridedView,
    extents: _Extents,
    is_packing: bool,
    first: int,
    end: int,
) -> None:
    """Run tasks [first, end), each of which copies one channel block of one plane."""
    (target, target_pitch), (source, source_pitch) = target_view, source_view
    c0, blocks = extents.c0, (extents.channels + extents.c0 - 1) // extents.c0
    for task in range(first, end):
        quotient, plane = divmod(task, extents.planes)
        quotient, item = divmod(quotient, extents.items)
        bank, block = divmod(quotient, blocks)
        channels = min(extents.channels - block * c0, c0)
        if extents.pixels == 1:  # no transpose is needed
            index = _AxisValues(bank, item, plane, block, 0, 0)
            target_offset = _get_offset(index, target_pitch)
            source_offset = _get_offset(index, source_pitch)
            for lane in range(channels):
                target[target_offset + lane * target_pitch.lane] = source[
                    source_offset + lane * source_pitch.lane
                ]
            continue
        for lane in range(0, channels, LANES):
            for pixel in range(0, extents.pixels, LANES):
                index = _AxisValues(bank, item, plane, block, lane, pixel)
                target_offset = _get_offset(index, target_pitch)
                source_offset = _get_offset(index, source_pitch)
                lanes, pixels = min(channels - lane, LANES), min(extents.pixels - pixel, LANES)
                if is_packing:
                    part = (
                        target_offset,
                        target_pitch.pixel,
                        source_offset,
                        source_pitch.lane,
                        lanes,
                        pixels,
                    )
                else:
                    part = (
                        target_offset,
                        target_pitch.lane,
                        source_offset,
                        source_pitch.pixel,
                        pixels,
                        lanes,
                    )
                transpose_tile(target, source, part)


@jitable
def _get_offset(index: _AxisValues, pitches: _AxisValues) -> int:
    outer = index.bank * pitches.bank + index.item * pitches.item + index.plane * pitches.plane
    return (
        outer
        + index.block * pitches.block
        + index.lane * pitches.lane
        + index.pixel * pitches.pixel
    )
