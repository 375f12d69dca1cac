"""Simulate fused_matmul.cpp, check its values, and compare it with the built-in fused Matmul."""

from pathlib import Path

import numpy as np

import cubesim as cs
from cubesim import ascendc

M, N, K, BLOCK_COUNT = 512, 1024, 2048, 2
BASE, STEP_K = 128, 2
TILING = {
    "M": M,
    "N": N,
    "Ka": K,
    "Kb": K,
    "isBias": 1,
    "iterateOrder": 1,
    "singleCoreM": M // (2 * BLOCK_COUNT),
    "singleCoreN": N,
    "singleCoreK": K,
    **dict.fromkeys(("baseM", "baseN", "baseK"), BASE),
    "stepM": 1,
    "stepN": 1,
    "stepKa": STEP_K,
    "stepKb": STEP_K,
    "depthA1": 2 * STEP_K,
    "depthB1": 2 * STEP_K,
    "dbL0A": 2,
    "dbL0B": 2,
    "dbL0C": 2,
}
TWIN = cs.Matmul(m=M, n=N, k=K, bias=True, activation="gelu", out_dtype="float32")
TWIN_TILING = cs.MatmulTiling(
    **dict.fromkeys(("base_m", "base_n", "base_k"), BASE),
    **{f"{memory}_buffers": 2 for memory in ("al1", "bl1", "al0", "bl0", "cl0")},
    step_ka=STEP_K,
    step_kb=STEP_K,
    task_m=M // BLOCK_COUNT,
    task_n=N,
    prefetch="within_tile",
)

if __name__ == "__main__":
    rng = np.random.default_rng(0)
    a, b = (rng.normal(0, 0.15, shape).astype(np.float16) for shape in ((M, K), (K, N)))
    inputs = {"a": a, "b": b, "bias": rng.standard_normal(N, np.float32)}
    kernel = ascendc.load_kernel(
        Path(__file__).with_suffix(".cpp"),
        entry="fused_matmul",
        block_count=BLOCK_COUNT,
        arguments=[
            *(ascendc.Input(name, array.shape, array.dtype) for name, array in inputs.items()),
            ascendc.Output("c", (M, N), "float32"),
            ascendc.Workspace("sums", (M, N), "float32"),
            TILING,
        ],
    )
    result = cs.simulate(kernel, inputs=inputs)
    x = a.astype(float) @ b.astype(float) + inputs["bias"]
    expected = x / 2 * (1 + np.tanh(np.sqrt(2 / np.pi) * (x + 0.044715 * x**3)))
    np.testing.assert_allclose(result.outputs["c"], expected, atol=1e-4)

    twin = cs.estimate(TWIN, TWIN_TILING, cores=BLOCK_COUNT)
    print(f"fused_matmul.cpp takes {result.cycles:,} simulated cycles.")
    print(f"The built-in twin takes {twin.cycles:,} simulated cycles.")
