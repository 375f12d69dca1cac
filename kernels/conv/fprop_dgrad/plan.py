"""The task grid and buffers of the fprop/dgrad kernel. M is pixels and N is channels."""

from typing import NamedTuple

from cubesim.kernels.common.l0_buffers import L0Queues, declare_l0_queues
from cubesim.kernels.common.tasks import count_used_cores
from cubesim.kernels.conv.fprop_dgrad.phases import AxisPhases, get_axis_phases
from cubesim.kernels.conv.input_window import count_filter_passes
from cubesim.kernels.conv.tensors import BlockedTensor, declare_blocked_tensor, get_blocked_tensors
from cubesim.kernels.formats.conv_layouts import count_fractal_z_3d_elements
from cubesim.platforms.dtypes import FRACTAL_LINES
from cubesim.platforms.support.integer_math import ceil_div, round_up
from cubesim.simulator.machine import L1
from cubesim.simulator.program.memory_plan import MemoryPlan
from cubesim.simulator.program.queues import Queue
from cubesim.tiling.conv.constraints import get_padded_l1_slots
from cubesim.tiling.conv.problem import Conv3dBackpropInput, ConvAxis, Convolution
from cubesim.tiling.conv.tiling import FpropDgradTiling
from cubesim.tiling.conv.unfolding import (
    TilePhases,
    UnfoldedImage,
    count_chunk_blocks,
    count_pass_taps,
    count_weight_slots,
    get_tile_phases,
    get_unfolded_image,
    has_output_gaps,
    is_stride_split,
)
from cubesim.tiling.conv.windows import count_spanned_rows


class L1Staging(NamedTuple):
    """The L1 queue and chunk size of one operand."""

    queue: Queue
    slot_elements: int
    k: int  # K extent of a chunk
    block_count: int  # slot capacity in channel blocks


class FpropDgradTaskGrid(NamedTuple):
    """Tasks in row-major order over (row block, batch, depth, group, channel block).

    With `keep_weights`, the group and the channel block are the outermost axes.
    """

    task_count: int
    tasks_per_weight_slice: int  # consecutive tasks that share the resident weights
    row_count: int
    channels: int
    channel_blocks: int  # per group
    m_tiles: int  # maximum per task
    n_tiles: int
    column_phases: int  # tiles needed to cover the stride phases along W
    phase_count: int  # likewise, along both H and W
    pass_count: int  # filter passes per depth tap
    units_per_task: int


class FpropDgradPlan(NamedTuple):
    """The constants that the jitted kernel reads. Operand A is the image, and B the weights."""

    is_dgrad: bool
    cores: int
    batch: int
    group_count: int
    depth: ConvAxis
    image: UnfoldedImage
    height: AxisPhases
    width: AxisPhases
    source: BlockedTensor
    target: BlockedTensor
    weight: int  # GM address
    weight_blocks: int  # input channel blocks per group
    weight_row_count: int  # output channels per group, rounded up to 16
    base_m: int
    base_n: int
    base_k: int
    tile: TilePhases
    running_parity: bool
    n_outer: bool
    tile_row_count: int  # maximum number of output rows that a tile spans
    unused_row_count: int  # trailing rows of grad_input that receive no gradient
    zeroes_output: bool
    scatters_tiles: bool  # Fixpipe writes a tile in parts, and may skip some of its pixels
    has_resident_chunk: bool  # one weight chunk serves a task, as in the vendor's kernel
    has_resident_weights: bool
    shares_window: bool  # an image chunk covers all of K, so phases can share it
    tasks: FpropDgradTaskGrid
    a: L1Staging
    b: L1Staging
    l0: L0Queues


def make_task_grid(problem: Convolution, tiling: FpropDgradTiling) -> FpropDgradTaskGrid:
    """Partition the output into tasks, tiles and units of work."""
    geometry, image = problem.geometry, get_unfolded_image(problem, tiling)
    target = get_blocked_tensors(problem)[not isinstance(problem, Conv3dBackpropInput)]
    height, width = image.height.positions, image.width.positions
    rows = min(tiling.task_rows or height, height)
    channels = min(tiling.task_n or tiling.base_n, target.group_channels)
    blocks = ceil_div(target.group_channels, channels)
    m_tiles = (
        rows * ceil_div(width, tiling.base_m)
        if image.split_w
        else ceil_div(rows * width, tiling.base_m)
    )
    n_tiles, passes = ceil_div(channels, tiling.base_n), count_filter_passes(image)
    height_phases, width_phases = get_axis_phases(problem, tiling)
    column_phases = ceil_div(width_phases.phase_count, get_tile_phases(problem, tiling).phase_count)
    phases = height_phases.phase_count * column_phases
    tasks_per_block = (
        ceil_div(height, rows) * geometry.batch // image.stack.sample_count * target.depth
    )
    return FpropDgradTaskGrid(
        task_count=tasks_per_block * geometry.channels.groups * blocks,
        tasks_per_weight_slice=tasks_per_block if tiling.keep_weights else 1,
        row_count=rows,
        channels=channels,
        channel_blocks=blocks,
        m_tiles=m_tiles,
        n_tiles=n_tiles,
        pass_count=passes,
        column_phases=column_phases,
        phase_count=phases,
        units_per_task=m_tiles * n_tiles * phases * geometry.depth.taps * passes,
    )


def make_plan(
    memory_plan: MemoryPlan,
    problem: Convolution,
    tiling: FpropDgradTiling,
    tasks: FpropDgradTaskGrid,
    max_cores: int,
) -> FpropDgradPlan:
    """Declare the tensors and queues in `memory_plan`, and return the kernel's plan."""
    geometry = problem.geometry
    image = get_unfolded_image(problem, tiling)
    slot_sizes = get_padded_l1_slots(problem, tiling, memory_plan.platform)
    is_dgrad, height = isinstance(problem, Conv3dBackpropInput), geometry.height
    x, y = get_blocked_tensors(problem)
    source = declare_blocked_tensor(
        memory_plan, problem, "grad_output" if is_dgrad else "input", y if is_dgrad else x, False
    )
    weight_elements = count_fractal_z_3d_elements(problem.weight_shape, problem.groups, geometry.c0)
    weight = memory_plan.declare_gm_tensor("weight", problem.dtype, weight_elements, "input")
    target = declare_blocked_tensor(
        memory_plan, problem, "grad_input" if is_dgrad else "output", x if is_dgrad else y, True
    )
    a_k, b_k = tiling.step_ka * tiling.base_k, tiling.step_kb * tiling.base_k
    a_queue = memory_plan.queue("image", L1, problem.dtype, slot_sizes.a, tiling.al1_buffers)
    b_queue = memory_plan.queue(
        "weight", L1, problem.dtype, slot_sizes.b, count_weight_slots(tiling)
    )
    last_read_row = (
        (height.output - 1) * height.stride - height.pad_before + height.effective_kernel_size - 1
    )
    height_phases, width_phases = get_axis_phases(problem, tiling)
    is_zero_inserted = is_dgrad and not is_stride_split(tiling)
    total_k = source.group_channels * count_pass_taps(image)
    chunks_per_task = (
        geometry.depth.taps
        * tasks.pass_count
        * tasks.n_tiles
        * height_phases.phase_count
        * width_phases.phase_count
    )
    scatters_tiles = height_phases.step * width_phases.step * image.stack.sample_count > 1
    unit_flag = tiling.unit_flag and not scatters_tiles
    return FpropDgradPlan(
        is_dgrad=is_dgrad,
        cores=count_used_cores(tasks.task_count, max_cores),
        batch=geometry.batch,
        group_count=geometry.channels.groups,
        depth=geometry.depth,
        image=image,
        height=height_phases,
        width=width_phases,
        source=source,
        target=target,
        weight=weight,
        weight_blocks=x.group_channels // geometry.c0,
        weight_row_count=round_up(y.group_channels, FRACTAL_LINES),
        base_m=tiling.base_m,
        base_n=tiling.base_n,
        base_k=tiling.base_k,
        tile=get_tile_phases(problem, tiling),
        running_parity=tiling.running_parity,
        n_outer=tiling.order == "n_outer",
        tile_row_count=1
        if image.split_w
        else count_spanned_rows(tiling.base_m, image.width.positions),
        unused_row_count=max(height.input - 1 - last_read_row, 0)
        if is_zero_inserted and image.stack.sample_count == 1
        else 0,
        zeroes_output=geometry.batch > 0 and has_output_gaps(problem, tiling),
        scatters_tiles=scatters_tiles,
        has_resident_chunk=chunks_per_task * tiling.bl1_buffers == 1 and b_k >= total_k,
        has_resident_weights=tiling.keep_weights,
        shares_window=a_k >= total_k,
        tasks=tasks,
        a=L1Staging(a_queue, slot_sizes.a, a_k, slot_sizes.image_blocks),
        b=L1Staging(b_queue, slot_sizes.b, b_k, count_chunk_blocks(image, b_k)),
        l0=declare_l0_queues(memory_plan, tiling, problem.dtype, unit_flag, transposes_a=False),
    )
