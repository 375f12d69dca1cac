"""Computation of every struct field from a geometry and a tiling, without validation."""

from cubesim.platforms.dtypes import FRACTAL_LINES
from cubesim.platforms.support.integer_math import ceil_div
from cubesim.tiling.cann import dgrad, wgrad
from cubesim.tiling.conv.problem import ConvAxis, ConvGeometry
from cubesim.tiling.conv.tiling import (
    Conv3dBackpropFilterTiling,
    Conv3dBackpropInputTiling,
    ConvTiling,
)
from cubesim.tiling.cube.tiling import LoopOrder

type StructFields = dict[str, dict[str, int]]  # by nested struct, then by field

# The struct fields of depth, height and width, in the order of ConvAxis's fields.
AXIS_FIELDS = (
    ("di", "dout", "dk", "strideD", "dilationD", "padFront", "padBack"),
    ("hi", "ho", "hk", "strideH", "dilationH", "padUp", "padDown"),
    ("wi", "wo", "wk", "strideW", "dilationW", "padLeft", "padRight"),
)

# The tiling attribute of each field that both structs have.
TILING_FIELDS = {
    "baseM": "base_m",
    "baseN": "base_n",
    "baseK": "base_k",
    "stepKa": "step_ka",
    "stepKb": "step_kb",
    "al0Pbuffer": "al0_buffers",
    "bl0Pbuffer": "bl0_buffers",
    "cl0Pbuffer": "cl0_buffers",
    "al1Pbuffer": "al1_buffers",
    "bl1Pbuffer": "bl1_buffers",
}

ITERATE_ORDERS: tuple[LoopOrder, LoopOrder] = ("m_outer", "n_outer")

_ALWAYS_ONE_IN_DGRAD = (
    *("singleCoreDin", "singleCoreHo", "baseD", "baseBatch", "baseGroup"),
    *("stepM", "stepN", "stepBatch", "stepGroup"),
)


def compute_dgrad_fields(
    geometry: ConvGeometry, tiling: Conv3dBackpropInputTiling, hf32: bool = False
) -> StructFields:
    """Return the fields of a Conv3DBackpropInputTilingData."""
    c0, channels = geometry.c0, geometry.channels
    cout_blocks = ceil_div(channels.output_per_group, c0)
    task_n = tiling.task_n or tiling.base_n
    values = _compute_common_fields(geometry, tiling, hf32) | dict.fromkeys(_ALWAYS_ONE_IN_DGRAD, 1)
    values |= {
        "cin1": ceil_div(channels.input, c0),
        "cout1": ceil_div(channels.output, c0),
        "cout1G": cout_blocks,
        "c0": c0,
        "c0Bits": c0.bit_length() - 1,
        "backpropPadTail": dgrad.get_backprop_pad_after(geometry.depth),
        "backpropPadUp": dgrad.get_backprop_pad_before(geometry.height),
        "backpropPadDown": dgrad.get_backprop_pad_after(geometry.height),
        "backpropPadLeft": dgrad.get_backprop_pad_before(geometry.width),
        "backpropPadRight": dgrad.get_backprop_pad_after(geometry.width),
        "singleCoreCout": cout_blocks * c0,
        "singleCoreCout1": cout_blocks,
        "singleCoreCin": task_n,
        "singleCoreCin1": ceil_div(task_n, c0),
        "singleCoreM": (tiling.task_rows or geometry.height.input) * geometry.width.input,
        "initOutputFlag": int(tiling.always_zero_output or dgrad.get_init_output_flag(geometry)),
    }
    return {"conv3DDxTiling": values}


def compute_wgrad_fields(
    geometry: ConvGeometry, tiling: Conv3dBackpropFilterTiling, l1_bytes: int, hf32: bool = False
) -> StructFields:
    """Return the fields of a Conv3DBackpropFilterTilingData."""
    m, n, k = geometry.get_wgrad_gemm_shape(tiling.fold_depth)
    taps, width = geometry.plane_taps, geometry.width.output
    task_m = tiling.task_m or m
    task_channels = tiling.task_channels or n // taps
    task_rows = tiling.task_rows or geometry.height.output
    # The vendor's MN mode, the only mode with one accumulator, stores the padded K.
    is_padded = tiling.cl0_buffers == 1 and task_rows == k // width
    values = _compute_common_fields(geometry, tiling, hf32) | {
        "cout1G": m // geometry.c0,
        "channelSize": geometry.c0,
        "m0": FRACTAL_LINES,
        "k0": geometry.c0,
        "n0": FRACTAL_LINES,
        "stepM": tiling.step_m,
        "stepN": tiling.step_n,
        "bl1Bound": tiling.bl1_elements or wgrad.get_bl1_bound(geometry, tiling),
        "singleCoreDk": 1,
        "singleCoreCout": task_m,
        "singleCoreHo": task_rows,
        "singleCoreCin": task_channels,
    }
    return {
        "params": {"totalL1Size": l1_bytes},
        "dwTiling": values,
        "basicBlockTiling": {
            "singleCoreM": task_m,
            "singleCoreN": task_channels * taps,
            "singleCoreK": k if is_padded else task_rows * width,
        },
    }


def _compute_common_fields(
    geometry: ConvGeometry, tiling: ConvTiling, hf32: bool
) -> dict[str, int]:
    channels = geometry.channels
    values = {
        "batch": geometry.batch,
        "cin": channels.input,
        "cout": channels.output,
        "group": channels.groups,
        "cin1G": ceil_div(channels.input_per_group, geometry.c0),
        "iterateOrder": ITERATE_ORDERS.index(tiling.order),
        "hf32Flag": int(hf32),
        "singleCoreGroup": 1,
        "singleCoreBatch": 1,
    }
    axes: tuple[ConvAxis, ...] = (geometry.depth, geometry.height, geometry.width)
    for names, axis in zip(AXIS_FIELDS, axes, strict=True):
        values.update(zip(names, axis, strict=True))
    return values | {name: getattr(tiling, field) for name, field in TILING_FIELDS.items()}
