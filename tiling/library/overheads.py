"""The costs that the library's kernels have and cubesim's do not."""

from functools import lru_cache

import attrs

from cubesim.platforms.platform import Platform
from cubesim.tiling.elementwise.problem import Elementwise
from cubesim.tiling.library.kernel import LibraryKernel


def apply_library_rates(kernel: LibraryKernel, platform: Platform) -> Platform:
    """Return the platform on which cubesim's kernel has the pipe times of the library's."""
    return _derate_for_dgrad(platform) if kernel.is_generated_dgrad else platform


def compute_library_setup_us(kernel: LibraryKernel, platform: Platform) -> float:
    """Return the time of emulating an int64 broadcast, for which there is no instruction."""
    problem = kernel.problem
    has_broadcast = isinstance(problem, Elementwise) and any(a != b for a, b in problem.extents)
    return platform.library_int64_us if kernel.is_int64 and has_broadcast else 0


@lru_cache(maxsize=64)
def _derate_for_dgrad(platform: Platform) -> Platform:
    load_rate = platform.l1_to_l0b_bytes_per_cycle / platform.library_dgrad_load_factor
    issue_cycles = round(platform.issue_cycles * platform.library_dgrad_issue_factor)
    return attrs.evolve(platform, l1_to_l0b_bytes_per_cycle=load_rate, issue_cycles=issue_cycles)
