"""The library's elementwise kernels: an equal share per block, in the largest tiles that fit UB."""

import math
from bisect import bisect_left
from collections.abc import Callable
from functools import partial

import attrs

from cubesim.platforms.dtypes import get_block_elements, get_element_bytes
from cubesim.platforms.platform import Platform
from cubesim.platforms.support.integer_math import ceil_div, round_up
from cubesim.tiling.elementwise.constraints import MAX_TILE_ELEMENTS
from cubesim.tiling.elementwise.problem import Add, Elementwise, Mul, Sub
from cubesim.tiling.elementwise.tile_grid import compute_ub_bytes, merge_axes
from cubesim.tiling.elementwise.tiling import ElementwiseTiling
from cubesim.tiling.elementwise.unary_model import UnaryModel
from cubesim.tiling.elementwise.unary_problem import Unary
from cubesim.tiling.library.kernel import LibraryKernel, count_cores_per_wave

_MIN_BLOCK_BYTES = 4096  # of the output; profiles show one block for each 1,024 float32 elements


def choose_binary_kernel(
    problem: Elementwise, platform: Platform, block_count: int | None, max_cores: int
) -> LibraryKernel:
    element_count = math.prod(problem.output_shape)
    cores = _count_cores(element_count, problem.dtype, block_count, max_cores)
    if platform.partitions_by_batch:
        cores = _count_balanced_blocks(problem, cores)
    if not platform.library_widens_broadcasts:
        problem = _broadcast_per_sample(problem)
    elif isinstance(problem, Add | Sub | Mul) and len(merge_axes(problem)) > 1:
        problem = attrs.evolve(problem, dtype="float32")
    get_ub_bytes = partial(compute_ub_bytes, problem, platform=platform)
    share = ceil_div(element_count, cores)
    tiling = _choose_tiling(share, get_block_elements(problem.dtype), platform, get_ub_bytes)
    return LibraryKernel(problem, tiling, cores)


def choose_unary_kernel(
    problem: Unary, platform: Platform, block_count: int | None, max_cores: int
) -> LibraryKernel:
    model = UnaryModel(problem, platform)
    cores = _count_cores(model.element_count, problem.output_dtype, block_count, max_cores)
    share = ceil_div(model.element_count, cores)
    tiling = _choose_tiling(share, model.block_elements, platform, model.compute_ub_bytes)
    return LibraryKernel(problem, tiling, cores)


def _count_cores(element_count: int, dtype: str, block_count: int | None, max_cores: int) -> int:
    useful_blocks = ceil_div(max(element_count, 1) * get_element_bytes(dtype), _MIN_BLOCK_BYTES)
    return count_cores_per_wave(block_count or min(useful_blocks, max_cores), max_cores)


def _choose_tiling(
    share: int,
    block_elements: int,
    platform: Platform,
    get_ub_bytes: Callable[[ElementwiseTiling], int],
) -> ElementwiseTiling:
    """Divide a core's `share` of the elements into the fewest equal tiles that fit UB."""

    def make_tiling(tile_elements: int) -> ElementwiseTiling:
        return ElementwiseTiling(
            tile_elements=tile_elements,
            buffers=min(2, platform.flag_ids),
            stagger_banks=platform.ub_bank_groups > 0,
        )

    bank_row = max(platform.ub_bank_groups, 1) * block_elements
    sizes = range(bank_row, MAX_TILE_ELEMENTS + 1, bank_row)
    max_size = bank_row * bisect_left(
        sizes, True, key=lambda size: get_ub_bytes(make_tiling(size)) > platform.ub_bytes
    )
    if not max_size:
        return ElementwiseTiling(tile_elements=block_elements, buffers=1)
    share = max(share, 1)
    if share <= max_size:
        return make_tiling(round_up(share, block_elements))
    return make_tiling(round_up(ceil_div(share, ceil_div(share, max_size)), bank_row))


def _count_balanced_blocks(problem: Elementwise, blocks: int) -> int:
    """Return the evenly loaded block count that is as fast as a split of the outermost axis."""
    axes = merge_axes(problem)
    if len(axes) > 1:
        slices = axes[0].extent
    elif problem.is_gradient and axes[0].broadcast_operand is not None:  # reduced axes do not merge
        slices = problem.output_shape[0]
    else:
        return blocks
    return slices // ceil_div(slices, blocks) if slices > blocks else blocks


def _broadcast_per_sample(problem: Elementwise) -> Elementwise:
    """Expand an input along the leading axes that share it: the library repeats its broadcast."""
    outermost, *inner_axes = merge_axes(problem)
    operand_index = outermost.broadcast_operand
    if operand_index is None or problem.is_gradient:
        return problem
    if all(axis.broadcast_operand != operand_index for axis in inner_axes):
        return problem
    extents = [pair[operand_index] for pair in problem.extents]
    leading_count = next(index for index, extent in enumerate(extents) if extent > 1)
    shape = (*problem.output_shape[:leading_count], *extents[leading_count:])
    if operand_index == 0:
        return attrs.evolve(problem, input0_shape=shape)
    return attrs.evolve(problem, input1_shape=shape)
