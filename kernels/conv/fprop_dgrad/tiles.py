"""Coordinates of an fprop/dgrad tile, and of the inputs that it reads."""

from typing import NamedTuple

from cubesim.kernels.conv.fprop_dgrad.phases import get_first_position, get_tap_range
from cubesim.kernels.conv.fprop_dgrad.plan import FpropDgradPlan, L1Staging
from cubesim.kernels.conv.input_window import InputWindow, PassTaps, get_column_range, get_row_range
from cubesim.kernels.conv.tensors import count_group_channels
from cubesim.simulator.jit.decorators import jit_noinline, jitable
from cubesim.simulator.machine import ceil_div

NO_PLANE = -1


class FpropDgradTile(NamedTuple):
    """An output tile of `m` pixels by `n` channels. It is empty if either is not positive."""

    batch: int
    depth: int
    group: int
    m_index: int  # within its task
    n_index: int
    first_pixel: int  # within its plane, counting one stride phase only
    m: int
    first_channel: int  # within its group
    n: int  # per phase
    row_phase: int
    column_phase: int
    phase_count: int  # phase count along W, starting at `column_phase`


class ChannelChunk(NamedTuple):
    """A range of K in an L1 slot, and the channel blocks that it spans."""

    tensor: int
    first_block: int
    block_count: int
    end_k: int


@jitable
def get_tile(plan: FpropDgradPlan, task: int, index: int) -> FpropDgradTile:
    """Return tile `index` of `task`."""
    tasks, stack, width = plan.tasks, plan.image.stack, plan.image.width.positions
    if plan.has_resident_weights:
        weight_slice, task = divmod(task, tasks.tasks_per_weight_slice)
    else:
        task, weight_slice = divmod(task, plan.group_count * tasks.channel_blocks)
    group, channel_block = divmod(weight_slice, tasks.channel_blocks)
    task, depth = divmod(task, plan.target.depth)
    row_block, batch = divmod(task, plan.batch // stack.sample_count)
    index, phase = divmod(index, tasks.phase_count)
    row_phase, column_phase = divmod(phase, tasks.column_phases)
    column_phase *= plan.tile.phase_count
    if plan.n_outer:
        n_index, m_index = divmod(index, tasks.m_tiles)
    else:
        m_index, n_index = divmod(index, tasks.n_tiles)

    height = ceil_div(
        plan.height.output_extent - get_first_position(plan.height, row_phase), plan.height.step
    )
    height += (stack.sample_count - 1) * stack.positions
    first_row = row_block * tasks.row_count
    end_row = min(first_row + tasks.row_count, height)
    if end_row == height and plan.unused_row_count < end_row - first_row:
        end_row -= plan.unused_row_count
    first_pixel, end_pixel = first_row * width + m_index * plan.base_m, end_row * width
    if plan.image.split_w:
        row, column_tile = divmod(m_index, ceil_div(width, plan.base_m))
        first_pixel = (first_row + row) * width + column_tile * plan.base_m
        end_pixel = min(first_row + row + 1, end_row) * width

    first_channel = channel_block * tasks.channels + n_index * plan.base_n
    end_channel = min(
        (channel_block + 1) * tasks.channels, count_group_channels(plan.target, group)
    )
    return FpropDgradTile(
        batch=batch,
        depth=depth,
        group=group,
        m_index=m_index,
        n_index=n_index,
        first_pixel=first_pixel,
        m=min(plan.base_m, end_pixel - first_pixel),
        first_channel=first_channel,
        n=min(plan.base_n, end_channel - first_channel),
        row_phase=row_phase,
        column_phase=column_phase,
        phase_count=min(plan.tile.phase_count, plan.width.phase_count - column_phase),
    )


@jitable
def get_source_plane(plan: FpropDgradPlan, depth: int, tap: int) -> int:
    """Return the plane that depth tap `tap` reads, or NO_PLANE for padding or inserted zeros."""
    axis = plan.depth
    plane, remainder = depth * axis.stride - axis.pad_before + tap * axis.dilation, 0
    if plan.is_dgrad:
        plane, remainder = divmod(depth + axis.pad_before - tap * axis.dilation, axis.stride)
    return plane if remainder == 0 and 0 <= plane < plan.source.depth else NO_PLANE


@jit_noinline
def get_pass_inputs(
    plan: FpropDgradPlan, tile: FpropDgradTile, phase: int, tap_pass: int
) -> tuple[PassTaps, InputWindow]:
    """Return the taps and the input window of filter pass `tap_pass` for one phase of `tile`."""
    image, height, width = plan.image, plan.image.height, plan.image.width
    row_pass, column_pass = divmod(tap_pass, ceil_div(width.taps, width.pass_taps))
    rows = get_tap_range(plan.height, tile.row_phase, row_pass, height.pass_taps)
    columns = get_tap_range(plan.width, tile.column_phase + phase, column_pass, width.pass_taps)
    taps = PassTaps(rows.first, rows.taps, columns.first, columns.taps, rows.start, columns.start)
    row, column = divmod(tile.first_pixel, width.positions)
    first, positions = (column, tile.m) if image.split_w else (0, width.positions)
    row_range = get_row_range(image, taps, row, plan.tile_row_count, height.extent)
    return taps, InputWindow(row_range, get_column_range(image, taps, first, positions), False)


@jitable
def get_chunk(tensor: int, staging: L1Staging, k: int, block_k: int, total_k: int) -> ChannelChunk:
    """Return the chunk that starts at `k`. `block_k` is the K extent of one channel block."""
    first_block = k // block_k
    end_k = min(k + staging.k, (first_block + staging.block_count) * block_k, total_k)
    return ChannelChunk(tensor, first_block, ceil_div(end_k, block_k) - first_block, end_k)
