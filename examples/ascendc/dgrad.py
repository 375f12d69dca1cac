"""Simulate dgrad.cpp with the struct from GetTiling, and compare it with the built-in kernel."""

from pathlib import Path

import numpy as np

import cubesim as cs
from cubesim import ascendc

INPUT_SHAPE, WEIGHT_SHAPE, OUTPUT_SHAPE = (2, 64, 6, 28, 28), (32, 64, 3, 3, 3), (2, 32, 6, 28, 28)
BLOCK_COUNT = 8


def get_tiling_data() -> ascendc.Conv3DBackpropInputTilingData:
    tiler, data = ascendc.Conv3DBpInputTiling(), ascendc.Conv3DBackpropInputTilingData()
    tiler.SetInputShape(*INPUT_SHAPE)
    tiler.SetWeightShape(*WEIGHT_SHAPE)
    tiler.SetGradOutputShape(*OUTPUT_SHAPE)
    tiler.SetPadding(1, 1, 1, 1, 1, 1)
    if tiler.GetTiling(data) == -1:
        raise SystemExit(tiler.refusal)
    return data


def compute_reference(grad_output: np.ndarray, weight: np.ndarray) -> np.ndarray:
    """Scatter each tap's contribution into the padded input, in float64."""
    padded = np.pad(np.zeros(INPUT_SHAPE), [(0, 0)] * 2 + [(1, 1)] * 3)
    depth, height, width = OUTPUT_SHAPE[2:]
    for d, h, w in np.ndindex(WEIGHT_SHAPE[2:]):
        product = np.tensordot(weight[..., d, h, w].astype(float), grad_output, axes=(0, 1))
        padded[..., d : d + depth, h : h + height, w : w + width] += product.swapaxes(0, 1)
    return padded[..., 1:-1, 1:-1, 1:-1]


if __name__ == "__main__":
    rng, data = np.random.default_rng(0), get_tiling_data()
    grad_output = rng.standard_normal(OUTPUT_SHAPE).astype(np.float16)
    weight = rng.standard_normal(WEIGHT_SHAPE).astype(np.float16)
    inputs = {"grad_output": cs.to_ndc1hwc0(grad_output), "weight": cs.to_fractal_z_3d(weight)}
    kernel = ascendc.load_kernel(
        Path(__file__).with_suffix(".cpp"),
        entry="dgrad",
        block_count=BLOCK_COUNT,
        arguments=[
            *(ascendc.Input(name, array.shape, "float16") for name, array in inputs.items()),
            ascendc.Output("grad_input", (2, 6, 4, 28, 28, 16), "float16"),  # NDC1HWC0
            data,
        ],
    )
    result = cs.simulate(kernel, inputs=inputs)
    grad_input = cs.from_ndc1hwc0(result.outputs["grad_input"], INPUT_SHAPE)
    np.testing.assert_allclose(grad_input, compute_reference(grad_output, weight), 1e-3, 1e-3)

    twin = cs.estimate(*ascendc.from_struct(data, dtype="float16"), cores=BLOCK_COUNT)
    print(f"dgrad.cpp takes {result.cycles:,} simulated cycles.")
    print(f"The built-in twin takes {twin.cycles:,} simulated cycles.")
