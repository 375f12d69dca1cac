"""The library's matmul, after the rules of its MatMulV3 tiler."""

import math
from itertools import product

import attrs

from cubesim.platforms.dtypes import ACCUMULATOR_BYTES, FRACTAL_LINES, get_element_bytes
from cubesim.platforms.platform import Platform
from cubesim.platforms.support.integer_math import ceil_div, round_up
from cubesim.tiling.elementwise.problem import Add
from cubesim.tiling.library.elementwise import choose_binary_kernel
from cubesim.tiling.library.kernel import LibraryKernel, count_cores_per_wave
from cubesim.tiling.matmul.constraints import get_base_multiples, get_bias_bytes, is_legal
from cubesim.tiling.matmul.problem import Matmul, OperandStorage
from cubesim.tiling.matmul.storage import get_stored_problem
from cubesim.tiling.matmul.tiling import MatmulTiling

_LONG_EXTENT = 256  # of the full block; L0C determines the other extent
_MIN_FULL_BLOCK_ROUNDS = 4  # with fewer rounds of tiles, the block shrinks to balance the cores
_MAX_BASE_K, _MAX_CHUNK_K = 256, 512
_MIN_SWIZZLE = 4
_SWIZZLE_L2_SHARE = 0.25  # for the rows of A in a swizzle group, if the operands overflow L2
_ROW_ALIGNMENT_BYTES = 256  # of the rows that the copy to L1 converts at its full rate
_DIRECT_ROW_BYTES = (*range(32, 256, 32), 384)  # unaligned, but copied without a conversion
_MAX_PITCH = 65535
_MIN_GEMV_COLUMNS, _GEMV_BASE_N = 1024, 64


def choose_matmul_kernel(
    problem: Matmul, platform: Platform, block_count: int | None, max_cores: int
) -> LibraryKernel:
    cores = count_cores_per_wave(block_count, max_cores)
    passes = []
    for field, storage, shape in (
        ("format_a", problem.a_storage, problem.a_shape),
        ("format_b", problem.b_storage, problem.b_shape),
    ):
        if platform.library_converts_unaligned and _needs_conversion(problem, storage):
            copy = Add(input0_shape=(math.prod(shape),), input1_shape=(), dtype=problem.dtype)
            passes.append(choose_binary_kernel(copy, platform, None, platform.vector_cores))
            problem = attrs.evolve(problem, **{field: "NZ"})  # type: ignore[arg-type]
    stored = get_stored_problem(problem, platform)
    if stored.m < FRACTAL_LINES and stored.n >= _MIN_GEMV_COLUMNS and not block_count:
        base_n = _GEMV_BASE_N if stored.transpose_b else _LONG_EXTENT  # for long rows of B
        tiling = _make_tiling(stored, platform, get_base_multiples(stored)["base_m"], base_n)
        tiling = attrs.evolve(tiling, task_n=_LONG_EXTENT)
    else:
        tiling = _make_tiling(stored, platform, *_choose_block(stored, platform, cores))
    is_usable = is_legal(stored, tiling, platform)
    return LibraryKernel(problem, tiling if is_usable else None, cores, tuple(passes))


def _needs_conversion(problem: Matmul, storage: OperandStorage) -> bool:
    """Return whether the vector cores convert a 16-bit operand to NZ before the cube starts."""
    row_bytes = storage.pitch * get_element_bytes(problem.dtype)
    is_direct = row_bytes % _ROW_ALIGNMENT_BYTES == 0 or row_bytes in _DIRECT_ROW_BYTES
    is_candidate = storage.format == "ND" and get_element_bytes(problem.dtype) == 2
    return is_candidate and (not is_direct or storage.pitch > _MAX_PITCH)


def _choose_block(problem: Matmul, platform: Platform, cores: int) -> tuple[int, int]:
    """Return (base_m, base_n): a full block, or the smaller one that loads least per core."""
    multiples = get_base_multiples(problem)
    max_elements = platform.l0c_bytes // ACCUMULATOR_BYTES
    short_extent = max(min(max_elements // _LONG_EXTENT, _LONG_EXTENT), FRACTAL_LINES)

    def count_rounds(m: int, n: int) -> int:
        return ceil_div(
            problem.matrix_count * ceil_div(problem.m, m) * ceil_div(problem.n, n), cores
        )

    def list_extents(length: int, multiple: int, storage: OperandStorage) -> range:
        if storage.rows_are_k and storage.format == "ND":
            multiple = _ROW_ALIGNMENT_BYTES // get_element_bytes(problem.dtype)
        return range(multiple, min(round_up(length, multiple), _LONG_EXTENT) + 1, multiple)

    m, n = short_extent, _LONG_EXTENT
    if (problem.transpose_a or problem.transpose_b) and problem.m > problem.n:
        m, n = n, m
    if min(problem.m, problem.n) < _LONG_EXTENT or count_rounds(m, n) < _MIN_FULL_BLOCK_ROUNDS:
        blocks = product(
            list_extents(problem.m, multiples["base_m"], problem.a_storage),
            list_extents(problem.n, multiples["base_n"], problem.b_storage),
        )
        m, n = min(
            (block for block in blocks if math.prod(block) <= max_elements),
            key=lambda block: (count_rounds(*block) * sum(block), math.prod(block)),
            default=(m, n),
        )
    return (
        min(m, round_up(problem.m, multiples["base_m"])),
        min(n, round_up(problem.n, multiples["base_n"])),
    )


def _make_tiling(problem: Matmul, platform: Platform, m: int, n: int) -> MatmulTiling:
    """Double-buffer L0 and L1. Each operand has half of L1, in chunks of a power of two steps."""
    element_bytes = get_element_bytes(problem.dtype)
    max_k = min(platform.l0a_bytes // m, platform.l0b_bytes // n) // (2 * element_bytes)
    base_k = min(_floor_power_of_two(max_k), _MAX_BASE_K, round_up(problem.k, 2 * FRACTAL_LINES))
    slot_bytes = platform.l1_bytes // 4

    def count_steps(extent: int, capacity_bytes: int) -> int:
        chunk_k = min(capacity_bytes // (extent * element_bytes), _MAX_CHUNK_K)
        return min(_floor_power_of_two(chunk_k // base_k), ceil_div(problem.k, base_k))

    bias_bytes = get_bias_bytes(problem, n)
    operand_bytes = (problem.m * problem.n + (problem.m + problem.n) * problem.k) * element_bytes
    swizzle = _MIN_SWIZZLE
    if 2 * operand_bytes > platform.l2_bytes:
        tile_row_bytes = m * problem.k * element_bytes
        swizzle = max(int(_SWIZZLE_L2_SHARE * platform.l2_bytes / tile_row_bytes), swizzle)
    return MatmulTiling(
        base_m=m,
        base_n=n,
        base_k=base_k,
        step_ka=count_steps(m, slot_bytes - bias_bytes * (m <= n)),
        step_kb=count_steps(n, slot_bytes - bias_bytes * (m > n)),
        cl0_buffers=1 + (2 * m * n * ACCUMULATOR_BYTES <= platform.l0c_bytes),
        swizzle=swizzle if swizzle * m < problem.m else None,
        unit_flag=platform.has_unit_flag,
    )


def _floor_power_of_two(value: int) -> int:
    return 1 << max(value.bit_length() - 1, 0)
