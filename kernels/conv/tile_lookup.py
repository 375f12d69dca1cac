"""Descriptions of the tile that computes an output element, for mismatch reports."""

from cubesim.platforms.support.integer_math import ceil_div
from cubesim.platforms.support.validators import Shape
from cubesim.tiling.conv.problem import Conv3dBackpropInput, Convolution
from cubesim.tiling.conv.tiling import Conv3dBackpropFilterTiling, FpropDgradTiling
from cubesim.tiling.conv.unfolding import (
    count_task_blocks,
    get_unfolded_image,
    is_filter_split,
    is_stride_split,
)


def describe_fprop_dgrad_tile(problem: Convolution, tiling: FpropDgradTiling, index: Shape) -> str:
    """Describe the tile and task that compute the output element at `index`."""
    batch, channel, *position = index
    depth, row, column = (0, 0, *position)[-3:]
    image, channels = get_unfolded_image(problem, tiling), problem.geometry.channels
    width, task_rows = image.width.positions, tiling.task_rows or image.height.positions
    row_step, phase_text = 1, ""
    if is_stride_split(tiling):
        row_step = problem.geometry.height.stride
        row, row_phase = divmod(row, row_step)
        column, column_phase = divmod(column, problem.geometry.width.stride)
        phase_text = f", in stride phase ({row_phase}, {column_phase})"
    batch, sample = divmod(batch, image.stack.sample_count)
    row += sample * image.stack.positions
    if tiling.split_w:
        m_tile = row % task_rows * ceil_div(width, tiling.base_m) + column // tiling.base_m
    else:
        m_tile = (row % task_rows * width + column) // tiling.base_m
    is_dgrad = isinstance(problem, Conv3dBackpropInput)
    group_size = channels.input_per_group if is_dgrad else channels.output_per_group
    task_channel = channel % group_size % (tiling.task_n or tiling.base_n)
    sample, first_row = divmod(row - row % task_rows, image.stack.positions)
    return (
        f"tile (M {m_tile}, N {task_channel // tiling.base_n}) of the task that starts at batch "
        f"{batch + sample}, channel {channel - task_channel}, depth {depth}, "
        f"row {first_row * row_step}{phase_text}"
    )


def describe_wgrad_tile(
    problem: Convolution, tiling: Conv3dBackpropFilterTiling, index: Shape
) -> str:
    """Describe the tile and tasks that compute the grad_weight element at `index`."""
    output_channel, channel, *tap = index
    depth_tap, row, column = (0, 0, *tap)[-3:]
    image, (cout, group_cin) = get_unfolded_image(problem, tiling), problem.weight_shape[:2]
    channels, c0 = problem.geometry.channels, problem.geometry.c0
    height, width = image.height, image.width
    m = output_channel % channels.output_per_group % (tiling.task_m or cout)
    group = output_channel // (cout // problem.groups)
    channel = (group * group_cin + channel) % channels.input_per_group
    block = channel // c0 + tiling.fold_depth * depth_tap * ceil_div(channels.input_per_group, c0)
    first_block = block - block % count_task_blocks(problem, tiling)
    tap_index = row % height.pass_taps * width.pass_taps + column % width.pass_taps
    tap_count = 0 if is_filter_split(image) else height.taps * width.taps
    n = ((block - first_block) * tap_count + tap_index) * c0 + channel % c0
    return (
        f"tile (M {m // tiling.base_m}, N {n // tiling.base_n}) of the tasks that start at "
        f"output channel {output_channel - m} and channel block {first_block}"
        + ("" if tiling.fold_depth else f" of depth tap {depth_tap}")
    )
