"""The image that a convolution's img2col load unfolds, and the L1 slot sizes of a tiling.

The forward pass and wgrad make_axis the input. dgrad unfolds the zero-inserted grad_output with the
flipped filter at stride 1. With `split_stride` it unfolds grad_output without inserted zeros, once
per stride phase, and the image describes the phase with the largest footprint.

Functions that are generic in `N` accept integers (one tiling) or the tuner's columns.
"""

import math
from collections.abc import Callable
from functools import lru_cache
from typing import NamedTuple

from cubesim.platforms.dtypes import FRACTAL_LINES
from cubesim.platforms.isa_limits import (
    MAX_LOAD3D_DILATION,
    MAX_LOAD3D_PAD,
    MAX_LOAD3D_STRIDE,
    MAX_LOAD3D_TAPS,
)
from cubesim.platforms.support.integer_math import round_up
from cubesim.tiling.conv.arithmetic import ceil_div, floor_div, maximum, minimum, select
from cubesim.tiling.conv.problem import Conv3dBackpropInput, ConvAxis, ConvGeometry, Convolution
from cubesim.tiling.conv.tiling import (
    Conv3dBackpropFilterTiling,
    Conv3dBackpropInputTiling,
    ConvTiling,
    FpropDgradTiling,
)
from cubesim.tiling.conv.windows import (
    count_spanned_channel_blocks,
    count_spanned_rows,
    get_full_row_slot_size,
)
from cubesim.tiling.search.columns import Column, Mask


class ImageAxis(NamedTuple):
    """The height or the width of the unfolded image."""

    length: int  # pixels in GM
    spacing: int  # distance between those pixels after zero insertion (input dilation)
    extent: int  # pixels after zero insertion, over all stacked samples
    positions: int  # filter positions
    taps: int
    pass_taps: int  # taps per pass
    stride: int
    dilation: int
    pad_before: int  # negative if the first window starts inside the image
    pad_after: int  # the padding that the last window reads
    padded_in_l1: bool  # the padding exceeds Load3d's limit, so L1 stores its zeros

    @property
    def max_pass_taps(self) -> int:
        """The maximum taps per pass that Load3d supports at this dilation."""
        return MAX_LOAD3D_TAPS if self.dilation <= MAX_LOAD3D_DILATION else 1

    @property
    def max_gathered_taps(self) -> int:
        """The maximum taps per pass if windows are gathered: a window's span is then the stride."""
        return (MAX_LOAD3D_STRIDE - 1) // self.dilation + 1

    @property
    def exceeds_max_stride(self) -> bool:
        """Whether the filter advances by a stride that Load3d does not support."""
        return self.stride > MAX_LOAD3D_STRIDE and self.positions > 1


class BatchStack(NamedTuple):
    """The vertical stacking of the samples' planes. Zero rows between them act as padding."""

    sample_count: int  # 1 without `fold_batch`
    row_count: int  # image rows per sample, including the zero rows
    positions: int  # vertical filter positions per sample
    pitch: int  # distance between samples in GM, in 32-byte blocks


class FilterPass[N: (int, Column)](NamedTuple):
    """The filter taps that are unfolded together, and whether L1 holds partial image rows."""

    row_count: N
    column_count: N
    split_w: bool | Mask

    @property
    def taps(self) -> N:
        return self.row_count * self.column_count


class UnfoldedImage(NamedTuple):
    """The image as Load3d addresses it, for one problem and tiling."""

    height: ImageAxis
    width: ImageAxis
    split_w: bool
    stack: BatchStack
    gathers_windows: (
        bool  # the width stride exceeds Load3d's limit, so L1 stores every window separately
    )
    c0: int

    @property
    def filter_pass(self) -> FilterPass[int]:
        return FilterPass(self.height.pass_taps, self.width.pass_taps, self.split_w)


class L1Slots(NamedTuple):
    """The size of one L1 slot of each operand."""

    a: int  # elements
    b: int  # elements
    image_blocks: int  # channel blocks in the slot of the unfolded operand


class TilePhases(NamedTuple):
    """The division of a tile's `base_n` columns into channels and stride phases."""

    channels: int  # per phase
    phase_count: int  # stride phases along W that are adjacent in L0C
    phases_per_mmad: int  # phases per Mmad


def is_stride_split(tiling: ConvTiling) -> bool:
    return isinstance(tiling, Conv3dBackpropInputTiling) and tiling.split_stride


@lru_cache(maxsize=16)  # the constraints and the kernel plan call this repeatedly
def get_unfolded_image(problem: Convolution, tiling: ConvTiling) -> UnfoldedImage:
    """Describe the image that `tiling` unfolds. Only its dataflow fields affect the result."""
    make_axis: Callable[[ConvAxis, int | None], ImageAxis] = _make_forward_axis
    if isinstance(problem, Conv3dBackpropInput):
        make_axis = _make_phase_axis if is_stride_split(tiling) else _make_zero_inserted_axis
    height = make_axis(problem.geometry.height, tiling.taps_h)
    width = make_axis(problem.geometry.width, tiling.taps_w)
    stack = BatchStack(1, height.extent, height.positions, 0)
    if tiling.fold_batch and problem.geometry.batch > 1:
        stack = _make_batch_stack(problem, height)
        height = height._replace(
            extent=(stack.sample_count - 1) * stack.row_count + height.extent,
            positions=(stack.sample_count - 1) * stack.positions + height.positions,
        )
    return UnfoldedImage(
        height, width, tiling.split_w, stack, width.exceeds_max_stride, problem.geometry.c0
    )


def _make_batch_stack(problem: Convolution, height: ImageAxis) -> BatchStack:
    geometry = problem.geometry
    gap_rows = max(height.pad_before, height.pad_after, 0)
    positions = max(ceil_div(height.extent + gap_rows, height.stride), height.positions)
    channels, *extents = problem.source.shape[1:]
    pitch = ceil_div(channels, geometry.c0) * math.prod(extents)
    return BatchStack(geometry.batch, positions * height.stride, positions, pitch)


def _make_forward_axis(axis: ConvAxis, pass_taps: int | None, spacing: int = 1) -> ImageAxis:
    extent = (axis.input - 1) * spacing + 1
    pad_after = (
        (axis.output - 1) * axis.stride + axis.effective_kernel_size - axis.pad_before - extent
    )
    return ImageAxis(
        length=axis.input,
        spacing=spacing,
        extent=extent,
        positions=axis.output,
        taps=axis.taps,
        pass_taps=min(pass_taps or axis.taps, axis.taps),
        stride=axis.stride,
        dilation=axis.dilation,
        pad_before=axis.pad_before,
        pad_after=pad_after,
        padded_in_l1=max(axis.pad_before, pad_after) > MAX_LOAD3D_PAD,
    )


def _make_zero_inserted_axis(axis: ConvAxis, pass_taps: int | None) -> ImageAxis:
    """Describe an axis of grad_output with `stride - 1` zeros between its pixels."""
    pad_before = axis.backprop_pad_before
    backward = ConvAxis(axis.output, axis.input, axis.taps, 1, axis.dilation, pad_before, 0)
    return _make_forward_axis(backward, pass_taps, axis.stride)


def _make_phase_axis(axis: ConvAxis, pass_taps: int | None) -> ImageAxis:
    """Describe an axis of grad_output for the stride phase with the largest footprint."""
    positions, common_factor = (
        ceil_div(axis.input, axis.stride),
        math.gcd(axis.stride, axis.dilation),
    )
    taps, dilation = (
        ceil_div(axis.taps, axis.stride // common_factor),
        axis.dilation // common_factor,
    )
    pad_before = axis.backprop_pad_before // axis.stride
    pad_after = ceil_div(axis.input + axis.pad_before, axis.stride) - axis.output
    phase = ConvAxis(axis.output, positions, taps, 1, dilation, pad_before, pad_after)
    # The shorter phases compute one position more than they write.
    padded_in_l1 = max(pad_before, pad_after + 1) > MAX_LOAD3D_PAD
    return _make_forward_axis(phase, pass_taps)._replace(
        pad_after=pad_after, padded_in_l1=padded_in_l1
    )


def get_tile_phases(problem: Convolution, tiling: FpropDgradTiling) -> TilePhases:
    """Divide a tile's columns into channels and, with `split_stride`, stride phases."""
    if not is_stride_split(tiling):
        return TilePhases(tiling.base_n, 1, 1)
    channels = round_up(problem.target.group_channels, problem.geometry.c0)
    task_n = min(channels, tiling.task_n or channels)
    return TilePhases(*pack_phases(problem.geometry, tiling.base_n, task_n))


def pack_phases[N: (int, Column)](
    geometry: ConvGeometry, base_n: N, task_n: N
) -> tuple[N, N | int, N | int]:
    """Return the fields of `TilePhases`. Unused columns of `base_n` hold further phases."""
    width, channels = geometry.width, minimum(task_n, base_n)
    # Fixpipe interleaves strips of 16 columns, which must be full channel blocks.
    if geometry.c0 != FRACTAL_LINES or width.dilation > 1 or width.taps < width.stride:
        return channels, 1, 1
    phases = minimum(floor_div(base_n, channels), width.stride)
    phases_share_windows = width.taps % width.stride == width.pad_before % width.stride == 0
    return channels, phases, phases if phases_share_windows else 1


def has_output_gaps(problem: Convolution, tiling: ConvTiling) -> bool:
    """Return whether some output tiles may get no Mmad, so the output must be zeroed first."""
    geometry, depth = problem.geometry, problem.geometry.depth
    if isinstance(tiling, Conv3dBackpropInputTiling):
        has_empty_phase = any(
            axis.taps < axis.stride or math.gcd(axis.stride, axis.dilation) > 1
            for axis in (geometry.height, geometry.width)
        )
        return (
            tiling.always_zero_output
            or geometry.may_skip_dgrad_tiles
            or depth.stride > depth.taps
            or (tiling.split_stride and has_empty_phase)
        )
    steps_over_input = depth.taps > 1 and depth.dilation > depth.input
    return steps_over_input or max(depth.pad_before, depth.pad_after) >= depth.effective_kernel_size


def get_input_extent[N: (int, Column)](axis: ImageAxis, positions: N | int, taps: N) -> N:
    """Return the image pixels that `positions` consecutive windows of `taps` taps span."""
    return (positions - 1) * axis.stride + (taps - 1) * axis.dilation + 1


def count_pass_taps(image: UnfoldedImage) -> int:
    return image.filter_pass.taps


def is_filter_split(image: UnfoldedImage) -> bool:
    return count_pass_taps(image) < image.height.taps * image.width.taps


def get_window_shape[N: (int, Column)](
    image: UnfoldedImage, filter_pass: FilterPass[N], pixels: N
) -> tuple[N, N]:
    """Bound the image rows and columns that L1 holds for a range of `pixels` filter positions."""
    width, split_w = image.width, filter_pass.split_w
    row_positions = select(split_w, 1, count_spanned_rows(pixels, width.positions))
    column_positions = select(split_w, minimum(pixels, width.positions), width.positions)
    rows = _get_stored_extent(image.height, row_positions, filter_pass.row_count)
    if image.gathers_windows:
        return rows, column_positions * get_input_extent(width, 1, filter_pass.column_count)
    columns = _get_stored_extent(width, column_positions, filter_pass.column_count)
    full_row = width.length * width.spacing  # as the vendor reserves it
    return rows, select(split_w | width.padded_in_l1, columns, full_row)


def _get_stored_extent[N: (int, Column)](axis: ImageAxis, positions: N, taps: N) -> N:
    """Return `get_input_extent`, limited to the image unless L1 also stores the padding."""
    extent = get_input_extent(axis, positions, taps)
    return extent if axis.padded_in_l1 else minimum(extent, axis.extent)


def count_chunk_blocks(image: UnfoldedImage, chunk_k: int) -> int:
    """Bound the channel blocks in a chunk of `chunk_k`, where K is channels x taps."""
    return count_spanned_rows(chunk_k, count_pass_taps(image) * image.c0)


def get_l1_slot_sizes(problem: Convolution, tiling: ConvTiling) -> L1Slots:
    """Compute the size of one L1 slot of A and of B."""
    image = get_unfolded_image(problem, tiling)
    a_k, b_k = tiling.step_ka * tiling.base_k, tiling.step_kb * tiling.base_k
    if isinstance(tiling, Conv3dBackpropFilterTiling):
        min_size, blocks = get_min_input_slot(problem, tiling)
        chunk = b_k, tiling.step_n * tiling.base_n
        b = tiling.bl1_elements or get_default_input_slot(
            problem.geometry, image, image.filter_pass, chunk, min_size, tiling.fold_batch
        )
        return L1Slots(tiling.step_m * tiling.base_m * a_k, b, blocks)
    assert isinstance(tiling, FpropDgradTiling)
    blocks, phases = count_chunk_blocks(image, a_k), get_tile_phases(problem, tiling)
    return L1Slots(
        get_image_slot_size(image, image.filter_pass, tiling.base_m, blocks),
        get_weight_slot_size(problem, image.filter_pass, b_k, phases, tiling.keep_weights),
        blocks,
    )


def get_image_slot_size[N: (int, Column)](
    image: UnfoldedImage, filter_pass: FilterPass[N], pixels: N, channel_blocks: N
) -> N:
    """Return the elements of the window for `pixels` filter positions and `channel_blocks`."""
    rows, columns = get_window_shape(image, filter_pass, pixels)
    return rows * columns * channel_blocks * image.c0


def get_weight_slot_k[N: (int, Column)](
    problem: Convolution, filter_pass: FilterPass[N], chunk_k: N, keep_weights: bool | Mask
) -> N:
    """Return the K extent that an L1 slot of weights holds per depth tap and stride phase."""
    geometry, block_k = problem.geometry, filter_pass.taps * problem.geometry.c0
    full_k = round_up(problem.source.group_channels, geometry.c0) * geometry.plane_taps
    return select(keep_weights, full_k, count_spanned_rows(chunk_k, block_k) * block_k)


def get_weight_slot_size[N: (int, Column)](
    problem: Convolution,
    filter_pass: FilterPass[N],
    chunk_k: N,
    phases: tuple[N, N | int, N | int],
    keep_weights: bool | Mask,
) -> N:
    """Return the elements in an L1 slot of weights, for the forward pass or dgrad."""
    channels, _, phases_per_mmad = phases
    if not isinstance(problem, Conv3dBackpropInput):  # Load2d reads full fractals
        channels = ceil_div(channels, FRACTAL_LINES) * FRACTAL_LINES
    matrix_count = select(keep_weights, problem.geometry.depth.taps, phases_per_mmad)
    return matrix_count * get_weight_slot_k(problem, filter_pass, chunk_k, keep_weights) * channels


def count_weight_slots(tiling: ConvTiling) -> int:
    """Count the L1 slots of B. With `keep_weights` there is one, regardless of `bl1_buffers`."""
    return 1 if isinstance(tiling, FpropDgradTiling) and tiling.keep_weights else tiling.bl1_buffers


def get_default_input_slot[N: (int, Column)](
    geometry: ConvGeometry,
    image: UnfoldedImage,
    filter_pass: FilterPass[N],
    chunk_shape: tuple[N, N],
    min_size: N,
    fold_batch: bool | Mask,
) -> N:
    """Return the wgrad input slot's elements for `bl1_elements=None` and a (K, N) chunk.

    This is `min_size`, raised to the vendor's bound for dataflows that the vendor's kernel has.
    """
    is_custom = filter_pass.split_w | (filter_pass.taps < geometry.plane_taps) | fold_batch
    vendor_size = get_full_row_slot_size(geometry, *chunk_shape)
    return select(is_custom | image.gathers_windows, min_size, maximum(vendor_size, min_size))


def count_input_chunk_blocks[N: (int, Column)](chunk_n: N, taps: N, task_blocks: N, c0: int) -> N:
    """Bound the channel blocks in a wgrad input chunk of `chunk_n` unfolded columns."""
    return minimum(count_spanned_channel_blocks(ceil_div(chunk_n, c0), taps), task_blocks)


def get_min_input_slot(problem: Convolution, tiling: Conv3dBackpropFilterTiling) -> tuple[int, int]:
    """Return the (elements, channel blocks) that a wgrad chunk of the input occupies."""
    image, task_blocks = get_unfolded_image(problem, tiling), count_task_blocks(problem, tiling)
    chunk_k, chunk_n = tiling.step_kb * tiling.base_k, tiling.step_n * tiling.base_n
    blocks = count_input_chunk_blocks(chunk_n, count_pass_taps(image), task_blocks, image.c0)
    return get_image_slot_size(image, image.filter_pass, chunk_k, blocks), blocks


def count_task_blocks(problem: Convolution, tiling: Conv3dBackpropFilterTiling) -> int:
    """Count the input channel blocks of a wgrad task, across depth taps with `fold_depth`."""
    geometry = problem.geometry
    blocks = ceil_div(geometry.channels.input_per_group, geometry.c0)
    blocks *= geometry.depth.taps if tiling.fold_depth else 1
    return (
        min(ceil_div(tiling.task_channels, geometry.c0), blocks) if tiling.task_channels else blocks
    )
