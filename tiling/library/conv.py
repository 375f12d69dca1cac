"""The library's convolutions: a grid of blocks over samples, channels and rows."""

import math
from collections.abc import Iterator
from typing import Any, NamedTuple

import attrs

from cubesim.platforms.dtypes import ACCUMULATOR_BYTES, FRACTAL_LINES
from cubesim.platforms.platform import Platform
from cubesim.platforms.support.integer_math import ceil_div, round_up
from cubesim.tiling.cann.default import list_vendor_tilings
from cubesim.tiling.conv.problem import (
    Conv3d,
    Conv3dBackpropFilter,
    Conv3dBackpropInput,
    Convolution,
)
from cubesim.tiling.conv.tiling import Conv3dBackpropFilterTiling, ConvTiling
from cubesim.tiling.library.conv_blocks import TaskGemm, choose_block_tiling
from cubesim.tiling.library.kernel import LibraryKernel

_UNSET_BLOCK: dict[str, Any] = {"base_m": 1, "base_n": 1, "base_k": 1}


class _Partition(NamedTuple):
    """The tasks of one grid."""

    template: ConvTiling  # has the task fields
    gemm: TaskGemm
    cycles: float  # nominal, of the slowest block


def choose_conv_kernel(
    problem: Conv3d | Conv3dBackpropInput | Conv3dBackpropFilter,
    platform: Platform,
    block_count: int | None,
    max_cores: int,
) -> LibraryKernel:
    """Return the published tiler's result for a 3D gradient, and otherwise the inferred one."""
    blocks = block_count or max_cores
    cores = min(blocks, max_cores)
    if not problem.useful_macs:
        return LibraryKernel(problem, None, cores)
    if problem.geometry.depth.input > 1 and (
        tilings := list_vendor_tilings(problem, platform, blocks)
    ):
        return LibraryKernel(problem, tilings[0], cores)
    is_wgrad = isinstance(problem, Conv3dBackpropFilter)
    generate = _generate_wgrad_partitions if is_wgrad else _generate_fprop_dgrad_partitions
    template, gemm, _ = min(generate(problem, platform, blocks), key=lambda item: item.cycles)
    templates = template, attrs.evolve(template, al1_buffers=1, bl1_buffers=1)
    candidates = (choose_block_tiling(problem, platform, item, gemm) for item in templates)
    tiling, is_dgrad = (
        next(filter(None, candidates), None),
        isinstance(problem, Conv3dBackpropInput),
    )
    return LibraryKernel(problem, tiling, cores, is_generated_dgrad=is_dgrad)


def _compute_nominal_cycles(problem: Convolution, platform: Platform, gemm: TaskGemm) -> float:
    """Return the cube's cycles plus those of reading each operand once."""
    macs = round_up(gemm.m, FRACTAL_LINES) * round_up(gemm.n, FRACTAL_LINES) * gemm.k
    copy_cycles = (gemm.a_bytes + gemm.b_bytes) / max(platform.nominal_l2_rate, 1)
    return macs / platform.cube_macs_per_cycle(problem.dtype, problem.hf32) + copy_cycles


def _generate_fprop_dgrad_partitions(
    problem: Convolution, platform: Platform, blocks: int
) -> Iterator[_Partition]:
    geometry, source, target = problem.geometry, problem.source, problem.target
    planes = geometry.batch * geometry.channels.groups * target.depth
    source_channels = round_up(source.group_channels, geometry.c0) * geometry.depth.taps
    k = source_channels * geometry.plane_taps
    if platform.partitions_by_batch or (isinstance(problem, Conv3d) and planes >= blocks):
        # Only the blocks beyond the plane count split a plane.
        splits = ceil_div(blocks, planes)
        has_large_weights = target.group_channels > target.height * target.width
        grids = [(planes, splits, 1) if has_large_weights else (planes, 1, splits)]
    else:
        grids = [
            (blocks // (channel_splits * row_splits), channel_splits, row_splits)
            for channel_splits in range(1, blocks + 1)
            for row_splits in range(1, blocks // channel_splits + 1)
        ]
    for plane_splits, channel_splits, row_splits in grids:
        rows = ceil_div(target.height, row_splits)
        n = round_up(ceil_div(target.group_channels, channel_splits), FRACTAL_LINES)
        source_rows = ceil_div(source.height, row_splits) + geometry.height.taps - 1
        a_elements = min(source_rows, source.height) * source.width * source_channels
        operand_bytes = (count * geometry.element_bytes for count in (a_elements, n * k))
        gemm = TaskGemm(rows * target.width, n, k, *operand_bytes)
        cycles = ceil_div(planes, plane_splits) * _compute_nominal_cycles(problem, platform, gemm)
        fields: dict[str, Any] = _UNSET_BLOCK | {"task_rows": rows, "task_n": n}
        template = problem.tiling_type(**fields)
        yield _Partition(template, gemm, cycles)


def _generate_wgrad_partitions(
    problem: Convolution, platform: Platform, blocks: int
) -> Iterator[_Partition]:
    geometry, c0 = problem.geometry, problem.geometry.c0
    channels, height, width = geometry.channels, geometry.height, geometry.width
    planes = geometry.batch * geometry.depth.output
    filter_planes = channels.groups * geometry.depth.taps
    blocks = max(blocks // filter_planes, 1)
    min_plane_splits = math.gcd(planes, blocks) if platform.partitions_by_batch else 1
    for plane_splits, m_splits, n_splits, row_splits in _generate_grids(blocks, 4):
        if plane_splits < min_plane_splits:
            continue
        task_planes, rows = ceil_div(planes, plane_splits), ceil_div(height.output, row_splits)
        m = round_up(ceil_div(channels.output_per_group, m_splits), FRACTAL_LINES)
        task_channels = round_up(ceil_div(channels.input_per_group, n_splits), c0)
        input_rows = min((rows - 1) * height.stride + height.effective_kernel_size, height.input)
        gemm = TaskGemm(
            m,
            task_channels * geometry.plane_taps,
            round_up(rows * width.output, FRACTAL_LINES),
            m * rows * width.output * geometry.element_bytes,
            task_channels * input_rows * width.input * geometry.element_bytes,
        )
        write_cycles = gemm.m * gemm.n * ACCUMULATOR_BYTES / max(platform.nominal_l2_rate, 1)
        cycles = task_planes * _compute_nominal_cycles(problem, platform, gemm) + write_cycles
        template = Conv3dBackpropFilterTiling(
            **_UNSET_BLOCK,
            task_planes=task_planes,
            task_rows=rows,
            task_m=m,
            task_channels=task_channels,
        )
        yield _Partition(template, gemm, cycles)


def _generate_grids(blocks: int, axis_count: int) -> Iterator[tuple[int, ...]]:
    """Yield every tuple of `axis_count` positive integers whose product is `blocks`."""
    if axis_count == 1:
        yield (blocks,)
        return
    for splits in range(blocks, 0, -1):
        if blocks % splits == 0:
            yield from (
                (splits, *rest) for rest in _generate_grids(blocks // splits, axis_count - 1)
            )
