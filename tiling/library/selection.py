"""The entry point of the library model."""

from cubesim.platforms.platform import Platform
from cubesim.tiling.base import AnyProblem
from cubesim.tiling.conv.problem import Conv3d, Conv3dBackpropFilter, Conv3dBackpropInput
from cubesim.tiling.elementwise.problem import Elementwise
from cubesim.tiling.elementwise.unary_problem import Unary
from cubesim.tiling.library.conv import choose_conv_kernel
from cubesim.tiling.library.elementwise import choose_binary_kernel, choose_unary_kernel
from cubesim.tiling.library.kernel import LibraryKernel, count_cores_per_wave
from cubesim.tiling.library.matmul import choose_matmul_kernel
from cubesim.tiling.matmul.problem import Matmul


def choose_library_kernel(
    problem: AnyProblem, platform: Platform, block_count: int | None, max_cores: int
) -> LibraryKernel:
    """Return the library's probable kernel. `block_count` is None if it was not recorded."""
    match problem:
        case Matmul():
            return choose_matmul_kernel(problem, platform, block_count, max_cores)
        case Conv3d() | Conv3dBackpropInput() | Conv3dBackpropFilter():
            return choose_conv_kernel(problem, platform, block_count, max_cores)
        case Elementwise():
            return choose_binary_kernel(problem, platform, block_count, max_cores)
        case Unary():
            return choose_unary_kernel(problem, platform, block_count, max_cores)
        case _:
            return LibraryKernel(problem, None, count_cores_per_wave(block_count, max_cores))
