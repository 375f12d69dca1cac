"""Simulate the template kernel in maximum_grad.cpp, and the same kernel in Python."""

from pathlib import Path

import numpy as np

import cubesim as cs
from cubesim import ascendc
from cubesim import kernel as ck

BLOCK_COUNT, LENGTH, TILE = 16, 1 << 19, 2048
INPUTS, OUTPUTS = ("x0", "x1", "dy"), ("dx0", "dx1")


def load_maximum_grad() -> ascendc.AscendCKernel:
    return ascendc.load_kernel(
        Path(__file__).with_suffix(".cpp"),
        entry=f"maximum_grad<float, {TILE}>",
        block_count=BLOCK_COUNT,
        arguments=[
            *(ascendc.Input(name, LENGTH, "float32") for name in INPUTS),
            *(ascendc.Output(name, LENGTH, "float32") for name in OUTPUTS),
            LENGTH,
        ],
    )


def make_twin() -> ck.Kernel:
    kernel = ck.Kernel(vector_cores=BLOCK_COUNT)
    inputs = [kernel.input(name, LENGTH, "float32") for name in INPUTS]
    outputs = [kernel.output(name, LENGTH, "float32") for name in OUTPUTS]
    input_queue = kernel.queue("input_queue", "VECIN", 3 * TILE, "float32")
    output_queue = kernel.queue("output_queue", "VECOUT", 2 * TILE, "float32")
    mask = kernel.buffer("mask", "VECCALC", TILE // 8, "uint8")

    def compute(builder: ck.Builder, tiles: int, gradients: int) -> None:
        for index, mode in enumerate((ck.GT, ck.LE)):
            ck.compare(builder, mask, tiles, tiles + TILE, mode, TILE)
            ck.pipe_barrier(builder, ck.VECTOR)
            ck.select_scalar(builder, gradients + index * TILE, mask, tiles + 2 * TILE, 0, TILE)
            ck.pipe_barrier(builder, ck.VECTOR)

    @kernel.body
    def maximum_grad(builder: ck.Builder, core: int) -> None:
        for offset in range(core * TILE, LENGTH, BLOCK_COUNT * TILE):
            tiles = ck.alloc_tensor(builder, input_queue)
            for index, tensor in enumerate(inputs):
                ck.data_copy(builder, tiles + index * TILE, tensor + offset, TILE)
            ck.hand_over(builder, input_queue, tiles)
            gradients = ck.alloc_tensor(builder, output_queue)
            compute(builder, tiles, gradients)
            ck.hand_over(builder, output_queue, gradients)
            ck.free_tensor(builder, input_queue, tiles)
            for index, tensor in enumerate(outputs):
                ck.data_copy(builder, tensor + offset, gradients + index * TILE, TILE)
            ck.free_tensor(builder, output_queue, gradients)

    return kernel


if __name__ == "__main__":
    x0, x1, dy = np.random.default_rng(0).standard_normal((3, LENGTH), np.float32)
    result = cs.simulate(load_maximum_grad(), inputs={"x0": x0, "x1": x1, "dy": dy})
    np.testing.assert_array_equal(result.outputs["dx0"], np.where(x0 > x1, dy, 0))
    np.testing.assert_array_equal(result.outputs["dx1"], np.where(x0 <= x1, dy, 0))
    print(result)
    print(f"\nThe builder twin takes {cs.estimate(make_twin()).cycles:,} simulated cycles.")
