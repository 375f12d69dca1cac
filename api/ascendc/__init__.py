"""Ascend C kernels, and the host tiling API of the two convolution gradients.

`load_kernel` compiles a kernel's source file for simulation. The host API has the vendor's names.
Host code ports line by line and produces the vendor's tiling. `from_struct` converts a tiling
struct to a problem and a tiling, and `to_struct` is its inverse.
"""

from cubesim.ascendc.exporting import to_struct
from cubesim.ascendc.hardware import PlatformAscendC, PlatformAscendCManager, PlatformInfo
from cubesim.ascendc.tilers import (
    Conv3dBpFilterTiling,
    Conv3dBpFilterTilingBase,
    Conv3DBpInputTiling,
    Conv3DBpInputTilingBase,
)
from cubesim.tiling.cann.enums import (
    ConvDtype,
    ConvFormat,
    CoreMemType,
    NpuArch,
    ReservedSize,
    SocVersion,
    TPosition,
)
from cubesim.tiling.cann.importing import from_struct, struct_cores
from cubesim.tiling.cann.structs import (
    Conv3DBackpropFilterTilingData,
    Conv3DBackpropFilterV2TilingData,
    Conv3DBackpropInputTilingData,
    Conv3DBackpropInputV2TilingData,
    Conv3DBpFilterParams,
    TConv3DBackpropInputTiling,
    TConv3DBpFilterBasicBlockTiling,
    TConv3DBpFilterTiling,
)
lazy from cubesim.ascendc.loading import load_kernel
lazy from cubesim.kernels.frontends.ascendc.arguments import InOut, Input, Output, Workspace
lazy from cubesim.kernels.frontends.ascendc.kernel import AscendCKernel

__all__ = [
    "AscendCKernel",
    "Conv3DBackpropFilterTilingData",
    "Conv3DBackpropFilterV2TilingData",
    "Conv3DBackpropInputTilingData",
    "Conv3DBackpropInputV2TilingData",
    "Conv3DBpFilterParams",
    "Conv3DBpInputTiling",
    "Conv3DBpInputTilingBase",
    "Conv3dBpFilterTiling",
    "Conv3dBpFilterTilingBase",
    "ConvDtype",
    "ConvFormat",
    "CoreMemType",
    "InOut",
    "Input",
    "NpuArch",
    "Output",
    "PlatformAscendC",
    "PlatformAscendCManager",
    "PlatformInfo",
    "ReservedSize",
    "SocVersion",
    "TConv3DBackpropInputTiling",
    "TConv3DBpFilterBasicBlockTiling",
    "TConv3DBpFilterTiling",
    "TPosition",
    "Workspace",
    "from_struct",
    "load_kernel",
    "struct_cores",
    "to_struct",
]
