"""The partition of C into tasks and tiles, and the order in which cores visit them."""

import math
from typing import NamedTuple

from cubesim.kernels.common.tasks import count_used_cores
from cubesim.simulator.jit.decorators import jitable
from cubesim.simulator.machine import ceil_div
from cubesim.tiling.matmul.constraints import get_k_slice_length
from cubesim.tiling.matmul.problem import Matmul
from cubesim.tiling.matmul.tiling import MatmulTiling


class AxisSplit(NamedTuple):
    """The partition of M, N or K into tasks, and of a task into tiles or steps of `base`."""

    length: int
    task_extent: int
    base: int
    task_count: int


class MatmulTaskGrid(NamedTuple):
    """Tasks in row-major order over (matrix, slice of K, rectangle of C)."""

    task_count: int
    cores: int
    m: AxisSplit
    n: AxisSplit
    k: AxisSplit
    max_tiles_per_task: int
    swizzle_group_size: int  # in rectangles
    swizzles_n: bool
    snake: bool
    n_outer: bool
    stagger_steps: int  # offset between the first steps of adjacent cores; 0 disables it


class MatmulTile(NamedTuple):
    """An `m` by `n` tile of C, and the range of K that is summed into it."""

    matrix: int
    first_m: int
    m: int
    first_n: int
    n: int
    first_k: int
    k: int
    step_count: int  # along K; 0 if there is no such tile
    first_step: int
    starts_inner_loop: bool
    ends_inner_loop: bool
    ends_task: bool


def make_task_grid(problem: Matmul, tiling: MatmulTiling, cores: int) -> MatmulTaskGrid:
    """Partition the problem into tasks for at most `cores` cores."""

    def split_axis(length: int, task_extent: int | None, base: int) -> AxisSplit:
        task_extent = min(task_extent or base, length)
        return AxisSplit(length, task_extent, base, ceil_div(length, task_extent))

    m = split_axis(problem.m, tiling.task_m, tiling.base_m)
    n = split_axis(problem.n, tiling.task_n, tiling.base_n)
    k = split_axis(problem.k, get_k_slice_length(problem, tiling), tiling.base_k)
    total = problem.matrix_count * m.task_count * n.task_count * k.task_count
    grouped_count = n.task_count if tiling.swizzle_axis == "n" else m.task_count
    return MatmulTaskGrid(
        task_count=total,
        cores=count_used_cores(total, cores),
        m=m,
        n=n,
        k=k,
        max_tiles_per_task=ceil_div(m.task_extent, m.base) * ceil_div(n.task_extent, n.base),
        swizzle_group_size=min(tiling.swizzle or grouped_count, grouped_count),
        swizzles_n=tiling.swizzle_axis == "n",
        snake=tiling.snake,
        n_outer=tiling.order == "n_outer",
        stagger_steps=math.lcm(tiling.step_ka, tiling.step_kb) if tiling.k_stagger else 0,
    )


@jitable
def get_tile(tasks: MatmulTaskGrid, task: int, index: int) -> MatmulTile:
    """Return tile `index` of `task`. A task at the edge of C can have fewer tiles than others."""
    outer_index, rectangle = divmod(task, tasks.m.task_count * tasks.n.task_count)
    matrix, k_slice = divmod(outer_index, tasks.k.task_count)
    if tasks.swizzles_n:
        column, row = _get_swizzled_position(
            tasks, rectangle, tasks.n.task_count, tasks.m.task_count
        )
    else:
        row, column = _get_swizzled_position(
            tasks, rectangle, tasks.m.task_count, tasks.n.task_count
        )
    (first_m, m), (first_n, n) = _get_task_range(tasks.m, row), _get_task_range(tasks.n, column)
    first_k, k = _get_task_range(tasks.k, k_slice)

    m_tiles, n_tiles = ceil_div(m, tasks.m.base), ceil_div(n, tasks.n.base)
    inner_count = m_tiles if tasks.n_outer else n_tiles
    outer, inner = divmod(index, inner_count)
    m_offset = (inner if tasks.n_outer else outer) * tasks.m.base
    n_offset = (outer if tasks.n_outer else inner) * tasks.n.base

    steps, first_step = ceil_div(k, tasks.k.base), 0
    if tasks.stagger_steps:
        first_step = task % tasks.cores % ceil_div(steps, tasks.stagger_steps) * tasks.stagger_steps
    return MatmulTile(
        matrix=matrix,
        first_m=first_m + m_offset,
        m=min(tasks.m.base, m - m_offset),
        first_n=first_n + n_offset,
        n=min(tasks.n.base, n - n_offset),
        first_k=first_k,
        k=k,
        step_count=steps if task < tasks.task_count and index < m_tiles * n_tiles else 0,
        first_step=first_step,
        starts_inner_loop=inner == 0,
        ends_inner_loop=inner == inner_count - 1,
        ends_task=index == m_tiles * n_tiles - 1,
    )


@jitable
def get_c_offset(tasks: MatmulTaskGrid, tile: MatmulTile) -> int:
    """Return the index in C of the first element of `tile`."""
    return (tile.matrix * tasks.m.length + tile.first_m) * tasks.n.length + tile.first_n


@jitable
def _get_swizzled_position(
    tasks: MatmulTaskGrid, rectangle: int, grouped_count: int, other_count: int
) -> tuple[int, int]:
    """Return the indices of `rectangle` along (the grouped axis, the other axis).

    Within a swizzle group, the grouped axis varies fastest.
    """
    group, index_in_group = divmod(rectangle, tasks.swizzle_group_size * other_count)
    position, offset = divmod(
        index_in_group,
        min(tasks.swizzle_group_size, grouped_count - group * tasks.swizzle_group_size),
    )
    is_reversed = tasks.snake and group % 2 == 1
    return (
        group * tasks.swizzle_group_size + offset,
        other_count - 1 - position if is_reversed else position,
    )


@jitable
def _get_task_range(axis: AxisSplit, task: int) -> tuple[int, int]:
    """Return (first, count) of `task` along `axis`."""
    return task * axis.task_extent, min(axis.task_extent, axis.length - task * axis.task_extent)
