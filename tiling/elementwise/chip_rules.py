"""The rules that a chip's instruction set imposes on the elementwise kernel."""

from functools import lru_cache
from typing import NamedTuple

from cubesim.platforms.capabilities import is_supported
from cubesim.platforms.dtypes import get_block_elements, get_element_bytes
from cubesim.platforms.isa_limits import REPEAT_BYTES
from cubesim.platforms.platform import Platform
from cubesim.tiling.elementwise.problem import Elementwise

_INSTRUCTION_NAMES = ("Add", "Sub", "Mul", "Max", "Min", "Muls", "Compare", "Compare:EQ", "Select")


class ChipRules(NamedTuple):
    """How the kernel for one problem adapts to one chip."""

    compute_dtype: str
    copy_multiple: int  # in elements; 1 if a copy can move a partial block
    compare_multiple: int  # in elements; Compare processes whole repeats
    has_scalar_select: bool
    has_element_select: bool  # Select of two tensors can read new mask bits in every repeat
    reserved_bytes: int  # Select's scratch space at the end of UB


@lru_cache(maxsize=256)
def get_chip_rules(problem: Elementwise, platform: Platform) -> ChipRules:
    is_native = all(is_supported(platform, name, problem.dtype) for name in _INSTRUCTION_NAMES)
    dtype = "float32" if problem.dtype == "bfloat16" and not is_native else problem.dtype
    has_exact_copies = problem.is_resident or is_supported(platform, "DataCopyPad", problem.dtype)
    return ChipRules(
        compute_dtype=dtype,
        copy_multiple=1 if has_exact_copies else get_block_elements(problem.dtype),
        compare_multiple=get_compare_multiple(dtype, platform) if problem.is_gradient else 1,
        has_scalar_select=is_supported(platform, "Select:scalar", dtype),
        has_element_select=is_supported(platform, "Select", dtype),
        reserved_bytes=platform.select_scratch_bytes if problem.is_gradient else 0,
    )


def get_compare_multiple(dtype: str, platform: Platform) -> int:
    """Return the elements to which Compare's sources are padded: a repeat, except on a DSP."""
    return 1 if platform.is_dsp else REPEAT_BYTES // get_element_bytes(dtype)
