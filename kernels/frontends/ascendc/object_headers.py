"""The headers of the high-level cube objects, which a kernel gets only if its code names them.

They declare global names, such as `matmul`, that other kernels are free to use.
"""

import re

_MATMUL_NAMES = re.compile(
    r"\b(MatmulType|MatmulImpl|CFG_NORM|CFG_MDL)\b|\bnamespace\s+matmul\s*;|\bmatmul::"
)
_CONVOLUTION_NAMES = re.compile(r"\b(ConvBackpropApi|ConvCommonApi)\b")
_CONVOLUTION_STRUCTS = re.compile(
    r"\b(?:TConv3DB\w+Tiling|Conv3DBackprop(?:Input|Filter)TilingData)\b"
)


def select_object_headers(code: str) -> list[str]:
    """Return the paths of the headers that `code` needs."""
    struct_names = set(_CONVOLUTION_STRUCTS.findall(code))
    struct_names -= set(re.findall(r"\b(?:struct|class)\s+(\w+)", code))
    conditions = {
        "cubesim/matmul.h": _MATMUL_NAMES.search(code),
        "cubesim/convolution.h": struct_names or _CONVOLUTION_NAMES.search(code),
    }
    return [header for header, is_needed in conditions.items() if is_needed]
