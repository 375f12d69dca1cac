"""Coordinates of wgrad tasks, tiles and chunks, and of the inputs that they read."""

from typing import NamedTuple

from cubesim.kernels.common.strided_copy import MAX_BURST_LENGTH
from cubesim.kernels.conv.input_window import (
    InputWindow,
    PassTaps,
    get_column_range,
    get_input_extent,
    get_pass_taps,
    get_row_range,
)
from cubesim.kernels.conv.tensors import count_group_channels
from cubesim.kernels.conv.wgrad.plan import WgradAxis, WgradPlan
from cubesim.simulator.jit.decorators import jitable
from cubesim.simulator.machine import ceil_div, round_up


class PlaneRange(NamedTuple):
    """A task's grad_output planes, excluding those whose input plane is depth padding."""

    first: int  # counting over batch and depth
    plane_count: int
    first_depth: int  # within each sample
    depths: int


class WgradTask(NamedTuple):
    """A rectangle of grad_weight, and the range of K that is summed into it."""

    group: int
    depth_tap: int
    first_m: int
    m: int
    first_block: int  # of the input's channels, counted from the depth tap on
    channel_blocks: int
    grad_weight: int  # the address of its first element
    taps: PassTaps
    planes: PlaneRange
    first_row: int
    row_count: int
    # K is split into segments that no step or chunk crosses: planes or, with split_w, their rows.
    segments: int
    segment_pixels: int


class KSegment(NamedTuple):
    """The first grad_output row of a contiguous range of K."""

    batch: int
    depth: int
    row: int


class TileRange(NamedTuple):
    """A tile's range along M or N, and whether it copies or frees that operand's chunks."""

    group: int
    group_first: int
    group_size: int
    first: int
    size: int
    copies_chunks: bool
    frees_chunks: bool


class PixelChunk(NamedTuple):
    """The pixels of one operand that L1 holds during a K step."""

    chunk_index: int  # along the task's K
    first_pixel: int  # within the segment
    pixel_count: int
    is_first_step: bool
    is_last_step: bool


@jitable
def get_task(plan: WgradPlan, index: int) -> WgradTask:
    """Return task `index` of the grid."""
    tasks, image, depth, c0 = plan.tasks, plan.image, plan.depth, plan.image.c0
    index, tap_pass = divmod(index, tasks.pass_count)
    index, n_block = divmod(index, tasks.n_blocks)
    index, m_block = divmod(index, 1 if tasks.is_m_outermost else tasks.m_blocks)
    index, group = divmod(index, plan.group_count)
    index, depth_tap = divmod(index, tasks.depth_taps)
    outermost_index, plane_block = divmod(index, tasks.plane_blocks)
    m_block, row_block = (
        (outermost_index, 0) if tasks.is_m_outermost else (m_block, outermost_index)
    )

    plane_blocks = count_group_channels(plan.input, group) // c0
    first_tap, end_tap = 0, depth.taps if plan.folds_depth else 1
    if plan.folds_depth and tasks.plane_count == 1:  # skip the taps in the depth padding
        first_plane = get_input_plane(plan, plane_block % depth.output, 0)
        first_tap, end_tap = -first_plane, min(end_tap, depth.input - first_plane)
    first_block = max(n_block * tasks.channel_blocks, first_tap * plane_blocks)
    end_block = min((n_block + 1) * tasks.channel_blocks, end_tap * plane_blocks)

    taps, first_m = get_pass_taps(image, tap_pass), m_block * tasks.m
    weight_block = (group * depth.taps + depth_tap) * plan.input.group_channels // c0 + first_block
    weight_tap = (
        weight_block * image.height.taps + taps.first_row
    ) * image.width.taps + taps.first_column
    first_row, planes = row_block * tasks.row_count, _get_plane_range(plan, plane_block, depth_tap)
    rows = min(tasks.row_count, image.height.positions - first_row)
    return WgradTask(
        group=group,
        depth_tap=depth_tap,
        first_m=first_m,
        m=min(tasks.m, count_group_channels(plan.grad_output, group) - first_m),
        first_block=first_block,
        channel_blocks=end_block - first_block,
        grad_weight=plan.grad_weight.address + (weight_tap * plan.weight_row_count + first_m) * c0,
        taps=taps,
        planes=planes,
        first_row=first_row,
        row_count=rows,
        segments=planes.plane_count * (rows if image.split_w else 1),
        segment_pixels=image.width.positions * (1 if image.split_w else rows),
    )


@jitable
def get_input_plane(plan: WgradPlan, depth: int, tap: int) -> int:
    """Return the input plane that depth tap `tap` reads for output plane `depth`."""
    return depth * plan.depth.stride - plan.depth.pad_before + tap * plan.depth.dilation


@jitable
def _get_plane_range(plan: WgradPlan, block: int, depth_tap: int) -> PlaneRange:
    axis, first_depth, end_depth = plan.depth, 0, plan.depth.output
    if not plan.folds_depth:
        first_plane = get_input_plane(plan, 0, depth_tap)
        first_depth = ceil_div(max(-first_plane, 0), axis.stride)
        end_depth = min(ceil_div(max(axis.input - first_plane, 0), axis.stride), end_depth)
    depth_count = max(end_depth - first_depth, 0)
    first = _count_preceding_planes(plan, block * plan.tasks.plane_count, first_depth, depth_count)
    end_plane = min((block + 1) * plan.tasks.plane_count, plan.batch * axis.output)
    end = _count_preceding_planes(plan, end_plane, first_depth, depth_count)
    return PlaneRange(first, end - first, first_depth, depth_count)


@jitable
def _count_preceding_planes(plan: WgradPlan, plane: int, first_depth: int, depth_count: int) -> int:
    """Count the planes before `plane` whose depth is in the given range."""
    batch, depth = divmod(plane, plan.depth.output)
    return batch * depth_count + min(max(depth - first_depth, 0), depth_count)


@jitable
def get_segment(plan: WgradPlan, task: WgradTask, index: int) -> KSegment:
    """Return K segment `index` of `task`."""
    plane, row = divmod(index, task.row_count if plan.image.split_w else 1)
    batch, depth = divmod(task.planes.first + plane, task.planes.depths)
    return KSegment(batch, task.planes.first_depth + depth, task.first_row + row)


@jitable
def get_tile(plan: WgradPlan, task: WgradTask, index: int) -> tuple[TileRange, TileRange]:
    """Return the M and N ranges of tile `index`. Groups and their tiles use the same loop order."""
    m, n = (
        task.m,
        task.channel_blocks * task.taps.row_count * task.taps.column_count * plan.image.c0,
    )
    outer, inner = (plan.n, plan.m) if plan.n_outer else (plan.m, plan.n)
    outer_extent, inner_extent = (n, m) if plan.n_outer else (m, n)
    index, inner_tile = divmod(index, inner.group_tiles)
    index, outer_tile = divmod(index, outer.group_tiles)
    outer_group, inner_group = divmod(index, inner.group_count)
    outer_range = _get_tile_range(outer, outer_group, outer_tile, outer_extent)
    inner_range = _get_tile_range(inner, inner_group, inner_tile, inner_extent)

    # If an operand's slots hold all of K, it stays in L1: the outer operand for all tiles of its
    # group, and the inner operand for one iteration over its group.
    if _is_resident(plan, task, outer):
        is_first = outer_range.copies_chunks and inner_range.first == 0
        is_last = outer_range.frees_chunks and inner_range.first + inner_range.size == inner_extent
        outer_range = TileRange(*outer_range[:-2], is_first, is_last)
    else:
        outer_range = TileRange(*outer_range[:-2], True, True)
    if not _is_resident(plan, task, inner):
        inner_range = TileRange(*inner_range[:-2], True, True)
    return (inner_range, outer_range) if plan.n_outer else (outer_range, inner_range)


@jitable
def _get_tile_range(axis: WgradAxis, group: int, tile: int, extent: int) -> TileRange:
    group_first = group * axis.group_tiles * axis.base
    group_size = min(axis.group_tiles * axis.base, extent - group_first)
    size = min(axis.base, group_size - tile * axis.base)
    is_last = tile * axis.base + size == group_size
    return TileRange(
        group, group_first, group_size, group_first + tile * axis.base, size, tile == 0, is_last
    )


@jitable
def _count_segment_chunks(plan: WgradPlan, task: WgradTask, axis: WgradAxis) -> int:
    return ceil_div(task.segment_pixels, axis.chunk_steps * plan.base_k)


@jitable
def count_task_chunks(plan: WgradPlan, task: WgradTask, axis: WgradAxis) -> int:
    return task.segments * _count_segment_chunks(plan, task, axis)


@jitable
def _is_resident(plan: WgradPlan, task: WgradTask, axis: WgradAxis) -> bool:
    """Return whether the L1 slots of `axis` hold all K chunks of `task` at once."""
    return count_task_chunks(plan, task, axis) <= axis.queue.slots


@jitable
def get_chunk(
    plan: WgradPlan, task: WgradTask, axis: WgradAxis, segment: int, step: int
) -> PixelChunk:
    """Return the chunk that contains K step `step` of `segment`."""
    index, chunk_step = divmod(step, axis.chunk_steps)
    first = index * axis.chunk_steps * plan.base_k
    pixels = min(axis.chunk_steps * plan.base_k, task.segment_pixels - first)
    chunk_index = segment * _count_segment_chunks(plan, task, axis) + index
    return PixelChunk(
        chunk_index, first, pixels, chunk_step == 0, (chunk_step + 1) * plan.base_k >= pixels
    )


@jitable
def get_window(
    plan: WgradPlan, task: WgradTask, segment: KSegment, chunk: PixelChunk
) -> tuple[InputWindow, int]:
    """Return the input window of `chunk`, and the first pixel of its unfolded matrix."""
    image, height, width = plan.image, plan.image.height, plan.image.width.positions
    if image.split_w:
        rows = get_row_range(image, task.taps, segment.row, 1, height.extent)
        columns = get_column_range(image, task.taps, chunk.first_pixel, chunk.pixel_count)
        return InputWindow(rows, columns, False), chunk.first_pixel
    # The vendor's formulas for the row count and the window's end. Both can exceed what is read.
    if chunk.pixel_count > width:
        count = ceil_div(chunk.pixel_count, width) + (2 * chunk.pixel_count % width != 0)
    else:
        count = 1 + (width % chunk.pixel_count != 0)
    top = max(task.first_row * height.stride - height.pad_before, 0)
    end = min(top + get_input_extent(height, task.row_count, height.taps), height.extent)
    row = chunk.first_pixel // width
    rows = get_row_range(image, task.taps, task.first_row + row, count, end)
    window_pixels = rows.sweep.length * image.width.length
    copies_by_row = (
        max(window_pixels, plan.input.pixel_count - window_pixels) > MAX_BURST_LENGTH
    )  # the vendor's fallback
    return InputWindow(
        rows, get_column_range(image, task.taps, 0, width), copies_by_row
    ), row * width


@jitable
def count_vendor_copy_blocks(plan: WgradPlan, task: WgradTask, n: TileRange) -> int:
    """Return the input channel blocks that the vendor's kernel copies for a group of tiles.

    It can be one less than `count_spanned_channel_blocks` if `taps` is a multiple of `fractals`.
    """
    taps = task.taps.row_count * task.taps.column_count
    fractals = round_up(n.group_size, plan.n.base) // plan.image.c0
    crosses_block = taps % fractals != 0 if taps > fractals else 2 * fractals % taps != 0
    return min(ceil_div(fractals, taps) + crosses_block, plan.input_blocks)
