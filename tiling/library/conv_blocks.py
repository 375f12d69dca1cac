"""The Mmad block and L1 depth of a library convolution whose tiler is unpublished.

Pipe times show blocks that fill L0 and balance the cube against its loads. The block is ranked by
fixed nominal rates, so that it does not change with a platform's fitted fields.
"""

import math
from collections.abc import Iterator
from itertools import product
from typing import NamedTuple

import attrs

from cubesim.platforms.dtypes import ACCUMULATOR_BYTES, FRACTAL_LINES
from cubesim.platforms.platform import Platform
from cubesim.platforms.support.integer_math import ceil_div, round_up
from cubesim.tiling.conv.constraints import is_legal
from cubesim.tiling.conv.problem import Conv3dBackpropFilter, Convolution
from cubesim.tiling.conv.tiling import Conv3dBackpropFilterTiling, ConvTiling, FpropDgradTiling
from cubesim.tiling.cube.constraints import get_l0_format

_EXTENTS = (*range(16, 257, 16), 288, 320, 384, 448, 512, 768, 1024)
_L0A_BYTES_PER_CYCLE, _L0B_BYTES_PER_CYCLE = 256, 128
_MMAD_OVERHEAD_CYCLES, _LOAD_OVERHEAD_CYCLES = 12, 50  # of one step
_MAX_BASE_K = 256
_MAX_CHUNK_LENGTH = 4  # in steps or in channel blocks, whichever is longer
_MAX_WGRAD_CHUNK_STEPS = 8
_NORM_ORDER = 3  # of the pipes' times: the longest dominates, and the others break ties


class TaskGemm(NamedTuple):
    """The GEMM of one task, and the bytes of its operands in GM."""

    m: int
    n: int
    k: int
    a_bytes: int
    b_bytes: int


def choose_block_tiling(
    problem: Convolution, platform: Platform, template: ConvTiling, gemm: TaskGemm
) -> ConvTiling | None:
    """Return `template` with the best block that fits L1, or None if there is none."""
    is_wgrad = isinstance(problem, Conv3dBackpropFilter)
    accumulators = 2 if platform.results_through_ub and not is_wgrad else 1
    max_elements = platform.l0c_bytes // ACCUMULATOR_BYTES // accumulators
    m_extents, n_extents = (
        dict.fromkeys(min(extent, round_up(length, FRACTAL_LINES)) for extent in _EXTENTS)
        for length in (gemm.m, gemm.n)
    )
    blocks = sorted(
        (block for block in product(m_extents, n_extents) if math.prod(block) <= max_elements),
        key=lambda block: _rank_block(problem, platform, gemm, *block),
    )
    for m, n in blocks:
        tiling = attrs.evolve(
            template,
            base_m=m,
            base_n=n,
            base_k=_get_max_base_k(problem, platform, gemm, m, n),
            cl0_buffers=1 + (2 * m * n * ACCUMULATOR_BYTES <= platform.l0c_bytes),
            running_parity=True,
            order="m_outer",
        )
        variants = list(_generate_l1_variants(problem, tiling, gemm))
        if is_legal(problem, variants[-1], platform):
            return next(variant for variant in variants if is_legal(problem, variant, platform))
    return None


def _get_max_base_k(
    problem: Convolution, platform: Platform, gemm: TaskGemm, m: int, n: int
) -> int:
    is_wgrad = isinstance(problem, Conv3dBackpropFilter)
    multiple = max(
        get_l0_format(problem.dtype, is_wgrad, platform).a_k_multiple, problem.geometry.c0
    )
    line_bytes = min(platform.l0a_bytes // m, platform.l0b_bytes // n) // 2
    max_k = min(line_bytes // problem.geometry.element_bytes, _MAX_BASE_K)
    return max(min(max_k // multiple * multiple, round_up(gemm.k, multiple)), multiple)


def _rank_block(problem: Convolution, platform: Platform, gemm: TaskGemm, m: int, n: int) -> float:
    """Return a norm of the nominal times of the cube, the loads to L0 and the copies to L1."""
    m_tiles, n_tiles = ceil_div(gemm.m, m), ceil_div(gemm.n, n)
    step_count = (
        m_tiles * n_tiles * ceil_div(gemm.k, _get_max_base_k(problem, platform, gemm, m, n))
    )
    padded_m, padded_n = round_up(gemm.m, FRACTAL_LINES), round_up(gemm.n, FRACTAL_LINES)
    macs_per_cycle = platform.cube_macs_per_cycle(problem.dtype, problem.hf32)
    line_cycles = (
        padded_m * n_tiles / _L0A_BYTES_PER_CYCLE + padded_n * m_tiles / _L0B_BYTES_PER_CYCLE
    )
    cycles = (
        padded_m * padded_n * gemm.k / macs_per_cycle + step_count * _MMAD_OVERHEAD_CYCLES,
        line_cycles * gemm.k * problem.geometry.element_bytes + step_count * _LOAD_OVERHEAD_CYCLES,
        (gemm.a_bytes * n_tiles + gemm.b_bytes * m_tiles) / max(platform.nominal_l2_rate, 1),
    )
    return sum(value**_NORM_ORDER for value in cycles)


def _generate_l1_variants(
    problem: Convolution, tiling: ConvTiling, gemm: TaskGemm
) -> Iterator[ConvTiling]:
    """Yield `tiling` with each L1 depth, from the largest reservation to the smallest."""
    geometry, max_k = problem.geometry, tiling.base_k
    if isinstance(tiling, Conv3dBackpropFilterTiling):
        base_k = round_up(ceil_div(gemm.k, ceil_div(gemm.k, max_k)), FRACTAL_LINES)
        base_k = min(base_k, max_k)
        steps = min(ceil_div(gemm.k, base_k), _MAX_WGRAD_CHUNK_STEPS)
        while steps > 1:
            yield attrs.evolve(tiling, base_k=base_k, step_ka=steps, step_kb=steps)
            steps = ceil_div(steps, 2)
        yield attrs.evolve(tiling, base_k=base_k)
        return
    assert isinstance(tiling, FpropDgradTiling)
    block_k = geometry.plane_taps * geometry.c0
    plane_k = gemm.k // geometry.depth.taps
    can_keep_weights = gemm.n <= tiling.base_n
    for keep_weights in (True, False)[not can_keep_weights :]:
        for block_count in (64, 32, 16, 8, 4, 2, 1):  # of channels, in one chunk
            chunk_k = min(block_count * block_k, plane_k)
            may_overhang = chunk_k == plane_k and block_count > 1  # which can reserve more L1
            base_k = next(
                k for k in range(max_k, 0, -geometry.c0) if may_overhang or chunk_k % k == 0
            )
            steps = ceil_div(chunk_k, base_k)
            if block_count == 1 or chunk_k <= _MAX_CHUNK_LENGTH * max(max_k, block_k):
                yield attrs.evolve(
                    tiling, base_k=base_k, step_ka=steps, step_kb=steps, keep_weights=keep_weights
                )
