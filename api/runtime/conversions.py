"""The cost of converting a problem's tensors between PyTorch's layout and the kernel's.

A conversion kernel moves a tensor through UB once, so it is timed as an elementwise kernel of the
same size. Its transposes are assumed to overlap its copies, except for a 3D filter gradient and a
grouped filter.
"""

from functools import lru_cache

from cubesim.kernels.registry import get_operator
from cubesim.platforms.platform import Platform
from cubesim.runtime.job import make_job
from cubesim.runtime.result import Result
from cubesim.runtime.simulation import estimate_with_sampling
from cubesim.tiling.base import Problem
from cubesim.tiling.conv.problem import Convolution
from cubesim.tiling.elementwise.problem import Add


def estimate_conversion_time_us[T](problem: Problem[T], platform: Platform) -> float:
    """Return the simulated time of all layout conversions, each with a launch and a cold L2."""
    if not (results := estimate_conversions(problem, platform)):
        return 0.0
    copy_time_us = sum(result.time_us for result in results)
    if isinstance(problem, Convolution) and problem.groups > 1:
        copy_time_us += platform.grouped_filter_us
    return copy_time_us + get_operator(problem).estimate_unpack_time_us(problem, platform)


def estimate_conversions[T](problem: Problem[T], platform: Platform) -> list[Result]:
    """Return the result of each conversion. A long one is sampled."""
    proxies = get_operator(problem).get_conversion_problems(problem).values()
    return [_estimate_proxy(proxy, platform) for proxy in proxies]


@lru_cache(maxsize=1024)
def _estimate_proxy(proxy: Add, platform: Platform) -> Result:
    return estimate_with_sampling(make_job(proxy, None, platform, None))
