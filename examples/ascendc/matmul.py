"""Simulate matmul.cpp, which is the Ascend C form of ../own_matmul.py."""

import runpy
from pathlib import Path

import numpy as np

import cubesim as cs
from cubesim import ascendc


def load_matmul(m: int, n: int, k: int, block_count: int) -> ascendc.AscendCKernel:
    return ascendc.load_kernel(
        Path(__file__).with_suffix(".cpp"),
        entry="multiply_tiles",
        block_count=block_count,
        arguments=[
            ascendc.Input("a", (m, k), "float16"),
            ascendc.Input("b", (n, k), "float16"),
            ascendc.Output("c", (m, n), "float32"),
            *(m, n, k),
        ],
        useful_macs=m * n * k,
    )


if __name__ == "__main__":
    a, b = (np.random.default_rng(rows).integers(-3, 4, (rows, 768)) * 1.0 for rows in (512, 1024))
    result = cs.simulate(load_matmul(512, 1024, 768, block_count=8), inputs={"a": a, "b": b})
    np.testing.assert_array_equal(result.outputs["c"], a @ b.T)
    print(result)
    twin = runpy.run_path(str(Path(__file__).parents[1] / "own_matmul.py"))["kernel"]
    print(f"\nThe builder twin takes {cs.estimate(twin).cycles:,} simulated cycles.")
