"""Copies of an input window from GM to L1 for Load3d, shared by all convolution kernels."""

from typing import NamedTuple

from cubesim.kernels.common.strided_copy import StridedCopy, emit_strided_copy
from cubesim.platforms.isa_limits import MAX_LOAD3D_PAD, MAX_LOAD3D_STRIDE
from cubesim.simulator.instructions.img2col import Sweep
from cubesim.simulator.jit.decorators import jit_noinline, jitable
from cubesim.simulator.machine import MTE2, ceil_div
from cubesim.simulator.program.builder import Builder
from cubesim.simulator.program.copy_calls import fill_zeros
from cubesim.simulator.program.sync_calls import pipe_barrier
from cubesim.tiling.conv import unfolding
from cubesim.tiling.conv.unfolding import ImageAxis, UnfoldedImage

get_input_extent = jitable(unfolding.get_input_extent)


class PassTaps(NamedTuple):
    """The taps of one filter pass: complete filter rows, or part of one row."""

    first_row: int
    row_count: int
    first_column: int
    column_count: int
    top: int  # the input row that the first tap reads for output row 0
    left: int  # likewise, the input column


class InputRange(NamedTuple):
    """The `sweep.length` input positions, starting at `first`, that L1 holds along one axis."""

    first: int
    sweep: Sweep


class ChannelBlocks(NamedTuple):
    """Consecutive channel blocks of one input plane in GM."""

    address: int
    block_count: int


class InputWindow(NamedTuple):
    """The input rows and columns that L1 holds for a tile."""

    rows: InputRange
    columns: InputRange
    copies_by_row: bool  # use one burst per row even if the rows are contiguous


def count_filter_passes(image: UnfoldedImage) -> int:
    """Return the number of passes that cover the rows and columns of the filter."""
    height, width = image.height, image.width
    return ceil_div(height.taps, height.pass_taps) * ceil_div(width.taps, width.pass_taps)


@jitable
def get_pass_taps(image: UnfoldedImage, index: int) -> PassTaps:
    """Return the taps of filter pass `index`."""
    height, width = image.height, image.width
    row_pass, column_pass = divmod(index, ceil_div(width.taps, width.pass_taps))
    row, column = row_pass * height.pass_taps, column_pass * width.pass_taps
    return PassTaps(
        row,
        min(height.pass_taps, height.taps - row),
        column,
        min(width.pass_taps, width.taps - column),
        row * height.dilation - height.pad_before,
        column * width.dilation - width.pad_before,
    )


@jitable
def get_row_range(
    image: UnfoldedImage, taps: PassTaps, first: int, positions: int, end: int
) -> InputRange:
    """Return the input rows read by `positions` output rows from `first`, clipped to row `end`."""
    return _get_input_range(image.height, (first, positions), (taps.top, taps.row_count), end)


@jitable
def get_column_range(
    image: UnfoldedImage, taps: PassTaps, first: int, positions: int
) -> InputRange:
    """Return the input columns read by `positions` output columns from `first`."""
    width = image.width
    if image.gathers_windows:
        span = get_input_extent(width, 1, taps.column_count)
        start = first * width.stride + taps.left
        dilation = width.dilation if taps.column_count > 1 else 1
        return InputRange(start, Sweep(positions * span, taps.column_count, span, dilation, 0, 0))
    start, sweep = _get_input_range(
        width, (first, positions), (taps.left, taps.column_count), width.extent
    )
    unread_count = width.extent - start - sweep.length
    if not (image.split_w or width.padded_in_l1) and start == 0 and 0 < unread_count < sweep.stride:
        # Include the trailing columns that the stride skips: complete rows copy in one burst.
        return InputRange(0, Sweep(width.extent, *sweep[1:]))
    return InputRange(start, sweep)


@jitable
def _get_input_range(
    axis: ImageAxis, positions: tuple[int, int], taps: tuple[int, int], limit: int
) -> InputRange:
    """Return the input range for output `positions` (first, count) and `taps` (offset, count)."""
    (first_position, position_count), (tap_offset, tap_count) = positions, taps
    start = first_position * axis.stride + tap_offset
    end = start + get_input_extent(axis, position_count, tap_count)
    first, last = (start, end) if axis.padded_in_l1 else (max(start, 0), min(end, limit))
    if first >= last:  # only padding, but Load3d needs an image: use one position of zeros
        first, last = start, start + 1
    # Above these limits the constraints allow only one position or tap, so the step is unused.
    stride, dilation = min(axis.stride, MAX_LOAD3D_STRIDE), axis.dilation if tap_count > 1 else 1
    pads = first - start, min(end - last, MAX_LOAD3D_PAD)
    return InputRange(first, Sweep(last - first, tap_count, stride, dilation, *pads))


@jitable
def get_valid_range(axis: ImageAxis, first: int, length: int) -> tuple[int, int]:
    """Return (first, count) of the GM positions in a range, without padding or inserted zeros."""
    start = ceil_div(max(first, 0), axis.spacing)
    return start, max(min(ceil_div(first + length, axis.spacing), axis.length) - start, 0)


@jit_noinline
def copy_window(
    builder: Builder,
    image: UnfoldedImage,
    window: InputWindow,
    slot: int,
    fill_elements: int,
    blocks: ChannelBlocks,
) -> None:
    """Copy `window` of `blocks` to `slot`, after zeroing `fill_elements` if it has gaps."""
    height, width, rows, columns = image.height, image.width, window.rows, window.columns
    is_all_valid = (
        _are_rows_valid(image, rows)
        and get_valid_range(width, columns.first, columns.sweep.length)[1] == columns.sweep.length
    )
    has_gaps = not is_all_valid or image.gathers_windows or height.spacing * width.spacing > 1
    if has_gaps and fill_elements:
        fill_zeros(builder, slot, fill_elements)
        pipe_barrier(builder, MTE2)
    if image.stack.sample_count > 1:
        _copy_stacked_samples(builder, image, window, slot, blocks)
        return
    length = columns.sweep.stride if image.gathers_windows else columns.sweep.length
    for segment in range(columns.sweep.length // length):
        target, first = slot + segment * length * image.c0, columns.first + segment * width.stride
        _copy_valid_pixels(builder, image, window, target, blocks, (first, length))


@jitable
def _are_rows_valid(image: UnfoldedImage, rows: InputRange) -> bool:
    height, stack = image.height, image.stack
    if stack.sample_count == 1:
        return get_valid_range(height, rows.first, rows.sweep.length)[1] == rows.sweep.length
    if not 0 <= rows.first <= height.extent - rows.sweep.length:
        return False
    return (
        stack.row_count == height.length
        or rows.first % stack.row_count + rows.sweep.length <= height.length
    )


class StackSegment(NamedTuple):
    """The same range of positions in one or more consecutive samples of a stacked batch."""

    start: int  # within the stack
    sample: int
    sample_count: int
    first: int  # within a sample
    length: int
    end: int  # within the stack


@jitable
def get_next_stack_segment(start: int, end: int, length: int, period: int) -> StackSegment:
    """Return the first segment of data in [start, end): part of a sample, or complete samples.

    Each sample has `length` positions of data and starts `period` positions after the previous one.
    """
    sample, first = divmod(start, period)
    if first >= length:
        start, sample, first = start - first + period, sample + 1, 0
    count = min(length - first, end - start)
    sample_count = (end - start - length) // period + 1 if count == length else 1
    return StackSegment(
        start, sample, sample_count, first, count, start + (sample_count - 1) * period + count
    )


@jit_noinline
def _copy_stacked_samples(
    builder: Builder, image: UnfoldedImage, window: InputWindow, slot: int, blocks: ChannelBlocks
) -> None:
    """Copy a window whose rows span several samples of a stacked batch."""
    height, stack, c0, rows = image.height, image.stack, image.c0, window.rows
    gm_pitch, l1_pitch = image.width.length, window.columns.sweep.length
    left, columns = get_valid_range(image.width, window.columns.first, l1_pitch)
    end = min(rows.first + rows.sweep.length, height.extent)
    for block in range(blocks.block_count if columns else 0):
        segment = get_next_stack_segment(max(rows.first, 0), end, height.length, stack.row_count)
        while segment.length > 0:
            row = block * rows.sweep.length + segment.start - rows.first
            target = slot + (row * l1_pitch + left - window.columns.first) * c0
            pixel = (block * height.length + segment.first) * gm_pitch + left
            source = blocks.address + (segment.sample * stack.pitch + pixel) * c0
            copy_count = segment.sample_count
            copy = StridedCopy(segment.length, columns, gm_pitch, l1_pitch)
            if columns == gm_pitch == l1_pitch:
                copy_count = 1
                copy = StridedCopy(
                    segment.sample_count,
                    segment.length * gm_pitch,
                    stack.pitch,
                    stack.row_count * l1_pitch,
                )
            for _ in range(copy_count):
                emit_strided_copy(builder, target, source, c0, copy)
                target, source = target + stack.row_count * l1_pitch * c0, source + stack.pitch * c0
            segment = get_next_stack_segment(segment.end, end, height.length, stack.row_count)


@jitable
def _copy_valid_pixels(
    builder: Builder,
    image: UnfoldedImage,
    window: InputWindow,
    slot: int,
    blocks: ChannelBlocks,
    column_range: tuple[int, int],
) -> None:
    """Copy the window's GM pixels in `column_range` (first, count), skipping the padding."""
    first_column, length = column_range
    height, width, c0 = image.height, image.width, image.c0
    top, rows = get_valid_range(height, window.rows.first, window.rows.sweep.length)
    left, columns = get_valid_range(width, first_column, length)
    if rows * columns == 0:
        return
    gm_pitch, l1_pitch = width.length, window.columns.sweep.length
    gm_plane_pitch, l1_plane_pitch = height.length * gm_pitch, window.rows.sweep.length * l1_pitch
    l1_row = top * height.spacing - window.rows.first
    source = blocks.address + (top * gm_pitch + left) * c0
    target = slot + (l1_row * l1_pitch + left * width.spacing - first_column) * c0
    is_contiguous = height.spacing * width.spacing == 1 and columns == gm_pitch == l1_pitch
    if is_contiguous and not window.copies_by_row:
        copy = StridedCopy(blocks.block_count, rows * columns, gm_plane_pitch, l1_plane_pitch)
        emit_strided_copy(builder, target, source, c0, copy)
        return
    row_step = height.spacing * l1_pitch
    for _ in range(blocks.block_count):
        if width.spacing == 1:
            copy = StridedCopy(rows, columns, gm_pitch, row_step)
            emit_strided_copy(builder, target, source, c0, copy)
        else:
            copy = StridedCopy(columns, 1, 1, width.spacing)
            for row in range(rows):
                addresses = target + row * row_step * c0, source + row * gm_pitch * c0
                emit_strided_copy(builder, *addresses, c0, copy)
        source, target = source + gm_plane_pitch * c0, target + l1_plane_pitch * c0
