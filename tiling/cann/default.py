"""The tiling that the vendor's operator uses for a convolution, where that is known."""

import attrs

from cubesim.platforms.platform import Platform
from cubesim.platforms.support.errors import TilingError
from cubesim.tiling.cann import dgrad, wgrad
from cubesim.tiling.cann.constraints import is_usable
from cubesim.tiling.cann.sizing import ASCEND_910B
from cubesim.tiling.conv.problem import Conv3dBackpropFilter, Conv3dBackpropInput, Convolution
from cubesim.tiling.conv.tiling import ConvTiling


def list_vendor_tilings(problem: Convolution, platform: Platform, cores: int) -> list[ConvTiling]:
    """Return the distinct results of the vendor's tiler, or [] if it does not apply.

    An L0C larger than the 910B's gives two: for the vendor's hard-coded block, and for a block
    scaled to that L0C, which may leave cores idle.
    """
    platforms = [platform]
    if platform.l0c_bytes > ASCEND_910B.l0c_bytes:
        platforms.append(attrs.evolve(platform, l0c_bytes=ASCEND_910B.l0c_bytes))
    tilings = (_run_vendor_tiler(problem, variant, cores) for variant in platforms)
    return list(dict.fromkeys(filter(None, tilings)))


def _run_vendor_tiler(problem: Convolution, platform: Platform, cores: int) -> ConvTiling | None:
    """Return None if the vendor uses an unpublished tiler, or its tiler gives no usable tiling."""
    if not platform.has_vendor_conv_tiler:
        return None
    tiling: ConvTiling
    try:
        if isinstance(problem, Conv3dBackpropInput) and dgrad.is_vendor_choice(problem):
            tiling = dgrad.choose_operator_tiling(problem, platform, cores)
        elif isinstance(problem, Conv3dBackpropFilter) and wgrad.is_vendor_choice(problem):
            tiling = wgrad.choose_operator_tiling(problem, platform, cores)
        else:
            return None
    except TilingError:
        return None
    return tiling if is_usable(problem, tiling, platform) else None
