"""The task grid and buffers of the wgrad kernel. M is output channels, N input channels x taps."""

from typing import NamedTuple

from cubesim.kernels.common.l0_buffers import L0Queues, declare_l0_queues
from cubesim.kernels.common.tasks import count_used_cores
from cubesim.kernels.common.zeroing import ZeroedOutput
from cubesim.kernels.conv.input_window import count_filter_passes
from cubesim.kernels.conv.tensors import BlockedTensor, declare_blocked_tensor, get_blocked_tensors
from cubesim.kernels.formats.conv_layouts import count_fractal_z_3d_elements
from cubesim.platforms.dtypes import BLOCK_BYTES, FRACTAL_LINES, get_block_elements
from cubesim.platforms.support.integer_math import ceil_div, round_up
from cubesim.simulator.machine import L1
from cubesim.simulator.program.memory_plan import MemoryPlan
from cubesim.simulator.program.queues import Queue
from cubesim.tiling.conv.constraints import get_padded_l1_slots
from cubesim.tiling.conv.problem import Conv3dBackpropFilter, ConvAxis
from cubesim.tiling.conv.tiling import Conv3dBackpropFilterTiling
from cubesim.tiling.conv.unfolding import (
    UnfoldedImage,
    count_pass_taps,
    count_task_blocks,
    get_unfolded_image,
)

STEPS_PER_UNIT = 256
FLOAT32_C0 = get_block_elements("float32")
_MAX_ZERO_COPY_BYTES = 1 << 16


class WgradAxis(NamedTuple):
    """The tiling and L1 queue of M (operand grad_output) or of N (operand input)."""

    base: int
    group_tiles: int  # tiles that share an L1 chunk
    group_count: int  # maximum per task
    chunk_steps: int  # K steps per chunk
    queue: Queue
    slot_elements: int


class WgradTaskGrid(NamedTuple):
    """Tasks in row-major order over (rows, planes, depth tap, group, M, N, filter pass)."""

    task_count: int
    row_count: int
    row_blocks: int
    plane_count: int  # grad_output planes per task, over batch and depth
    plane_blocks: int
    depth_taps: int  # 1 if they are folded into N
    m: int
    m_blocks: int
    is_m_outermost: bool  # overrides the order above, as in the vendor's MN mode
    channel_blocks: int
    n_blocks: int
    pass_count: int
    units_per_tile: int


class WgradPlan(NamedTuple):
    """The constants that the jitted kernel reads."""

    cores: int
    batch: int  # 1 if it is folded into the planes
    group_count: int
    depth: ConvAxis
    image: UnfoldedImage
    input: BlockedTensor
    grad_output: BlockedTensor
    grad_weight: ZeroedOutput
    weight_row_count: int  # output channels per group, rounded up to 16
    folds_depth: bool
    uses_atomic_add: bool  # onto a zeroed gradient; else each element has one writer
    running_parity: bool
    base_k: int
    n_outer: bool
    input_blocks: int  # slot capacity in channel blocks
    tasks: WgradTaskGrid
    units_per_task: int
    m: WgradAxis
    n: WgradAxis
    l0: L0Queues
    copies_zeros_from_l1: bool  # to the output; otherwise Fixpipe writes them
    zero_queue: Queue  # its first slot is the source of those zeros
    zero_block_count: int


def make_task_grid(
    problem: Conv3dBackpropFilter, tiling: Conv3dBackpropFilterTiling
) -> WgradTaskGrid:
    """Partition the gradient and the reduction axis into tasks."""
    geometry = problem.geometry
    image = get_unfolded_image(problem, tiling)
    x, dy = get_blocked_tensors(problem)
    depth, height, width = geometry.depth, image.height.positions, image.width.positions
    plane_count = geometry.batch // image.stack.sample_count * depth.output
    rows, blocks = min(tiling.task_rows or height, height), count_task_blocks(problem, tiling)
    m = min(tiling.task_m or dy.group_channels, dy.group_channels)
    depth_taps = 1 if tiling.fold_depth else depth.taps
    row_blocks, m_blocks = ceil_div(height, rows), ceil_div(dy.group_channels, m)
    n_blocks = ceil_div(x.group_channels // geometry.c0 * (depth.taps // depth_taps), blocks)
    planes = max(min(tiling.task_planes, plane_count), 1)
    plane_blocks = ceil_div(plane_count, planes)
    tasks_per_k_range = (
        depth_taps * geometry.channels.groups * m_blocks * n_blocks * count_filter_passes(image)
    )
    steps = planes * (
        rows * ceil_div(width, tiling.base_k)
        if image.split_w
        else ceil_div(rows * width, tiling.base_k)
    )
    return WgradTaskGrid(
        task_count=row_blocks * plane_blocks * tasks_per_k_range,
        row_count=rows,
        row_blocks=row_blocks,
        plane_count=planes,
        plane_blocks=plane_blocks,
        depth_taps=depth_taps,
        m=m,
        m_blocks=m_blocks,
        is_m_outermost=row_blocks == 1 and tiling.cl0_buffers == 1,
        channel_blocks=blocks,
        n_blocks=n_blocks,
        pass_count=count_filter_passes(image),
        units_per_tile=ceil_div(steps, STEPS_PER_UNIT),
    )


def make_plan(
    memory_plan: MemoryPlan,
    problem: Conv3dBackpropFilter,
    tiling: Conv3dBackpropFilterTiling,
    tasks: WgradTaskGrid,
    max_cores: int,
) -> WgradPlan:
    """Declare the tensors and queues in `memory_plan`, and return the kernel's plan."""
    geometry = problem.geometry
    image = get_unfolded_image(problem, tiling)
    slot_sizes = get_padded_l1_slots(problem, tiling, memory_plan.platform)
    x, dy = get_blocked_tensors(problem)
    dy = declare_blocked_tensor(memory_plan, problem, "grad_output", dy, False)
    x = declare_blocked_tensor(memory_plan, problem, "input", x, False)
    weight_elements = count_fractal_z_3d_elements(problem.weight_shape, problem.groups, geometry.c0)
    a_queue = memory_plan.queue("grad_output", L1, problem.dtype, slot_sizes.a, tiling.al1_buffers)
    b_queue = memory_plan.queue("input", L1, problem.dtype, slot_sizes.b, tiling.bl1_buffers)
    m_tiles = ceil_div(tasks.m, tiling.base_m)
    n_tiles = ceil_div(tasks.channel_blocks * count_pass_taps(image) * geometry.c0, tiling.base_n)
    m = WgradAxis(
        tiling.base_m,
        min(tiling.step_m, m_tiles),
        ceil_div(m_tiles, tiling.step_m),
        tiling.step_ka,
        a_queue,
        slot_sizes.a,
    )
    n = WgradAxis(
        tiling.base_n,
        min(tiling.step_n, n_tiles),
        ceil_div(n_tiles, tiling.step_n),
        tiling.step_kb,
        b_queue,
        slot_sizes.b - slot_sizes.b % geometry.c0,  # `bl1_elements` may end within a block
    )
    larger_axis = max(m, n, key=lambda axis: axis.slot_elements)
    return WgradPlan(
        cores=count_used_cores(tasks.task_count, max_cores),
        batch=geometry.batch // image.stack.sample_count,
        group_count=geometry.channels.groups,
        depth=geometry.depth,
        image=image,
        input=x,
        grad_output=dy,
        grad_weight=ZeroedOutput(
            address=memory_plan.declare_gm_tensor(
                "grad_weight", "float32", weight_elements, "output"
            ),
            elements=weight_elements,
            alignment=FLOAT32_C0,
            cores=count_used_cores(tasks.task_count, max_cores),
            m=tiling.base_m,
            n=tiling.base_n,
        ),
        weight_row_count=round_up(dy.group_channels, FRACTAL_LINES),
        folds_depth=tiling.fold_depth,
        uses_atomic_add=not (
            (tiling.task_planes > 1 or tiling.fold_batch)
            and _has_single_writer_per_element(problem, tasks)
        ),
        running_parity=tiling.running_parity,
        base_k=tiling.base_k,
        n_outer=tiling.order == "n_outer",
        input_blocks=slot_sizes.image_blocks,
        tasks=tasks,
        units_per_task=m.group_count
        * m.group_tiles
        * n.group_count
        * n.group_tiles
        * tasks.units_per_tile,
        m=m,
        n=n,
        l0=declare_l0_queues(
            memory_plan, tiling, problem.dtype, tiling.unit_flag, transposes_a=True
        ),
        copies_zeros_from_l1="L1->GM" in memory_plan.platform.data_paths,
        zero_queue=larger_axis.queue,
        zero_block_count=min(
            larger_axis.slot_elements // geometry.c0, _MAX_ZERO_COPY_BYTES // BLOCK_BYTES
        ),
    )


def _has_single_writer_per_element(problem: Conv3dBackpropFilter, tasks: WgradTaskGrid) -> bool:
    """Return whether exactly one tile writes every element, so that zeroing is unnecessary.

    No tile covers a depth tap that reads only padding, or the padding channels of the layout.
    """
    (x, dy), groups = get_blocked_tensors(problem), problem.geometry.channels.groups
    return (
        tasks.row_blocks * tasks.plane_blocks == 1
        and problem.usage[0].taps == problem.geometry.depth.taps
        and x.channels == groups * x.group_channels
        and dy.channels == groups * round_up(dy.group_channels, FRACTAL_LINES)
    )
