"""Simulate add.cpp, check its values, compare it with the same kernel in Python, and tune it."""

from pathlib import Path

import numpy as np

import cubesim as cs
from cubesim import ascendc
from cubesim import kernel as ck

BLOCK_COUNT, BLOCK_LENGTH = 8, 65536
SHAPE = (BLOCK_COUNT, BLOCK_LENGTH)


def load_add(tile_length: int = 4096) -> ascendc.AscendCKernel:
    return ascendc.load_kernel(
        Path(__file__).with_suffix(".cpp"),
        entry="add",
        block_count=BLOCK_COUNT,
        arguments=[
            ascendc.Input("x", SHAPE, "float16"),
            ascendc.Input("y", SHAPE, "float16"),
            ascendc.Output("z", SHAPE, "float16"),
            {"blockLength": BLOCK_LENGTH, "tileLength": tile_length},
        ],
    )


def make_twin(tile_length: int = 4096) -> ck.Kernel:
    kernel = ck.Kernel(vector_cores=BLOCK_COUNT)
    sources = [kernel.input(name, SHAPE, "float16") for name in "xy"]
    z = kernel.output("z", SHAPE, "float16")
    queues = [kernel.queue(f"{name}_queue", "VECIN", tile_length, "float16") for name in "xy"]
    z_queue = kernel.queue("z_queue", "VECOUT", tile_length, "float16")

    @kernel.body
    def add(builder: ck.Builder, core: int) -> None:
        for offset in range(core * BLOCK_LENGTH, (core + 1) * BLOCK_LENGTH, tile_length):
            for source, queue in zip(sources, queues, strict=True):
                tile = ck.alloc_tensor(builder, queue)
                ck.data_copy(builder, tile, source + offset, tile_length)
                ck.enque(builder, queue, tile)
            x_tile, y_tile = (ck.deque(builder, queue) for queue in queues)
            z_tile = ck.alloc_tensor(builder, z_queue)
            ck.add(builder, z_tile, x_tile, y_tile, tile_length)
            ck.hand_over(builder, z_queue, z_tile)
            ck.free_tensor(builder, queues[0], x_tile)
            ck.free_tensor(builder, queues[1], y_tile)
            ck.data_copy(builder, z + offset, z_tile, tile_length)
            ck.free_tensor(builder, z_queue, z_tile)

    return kernel


if __name__ == "__main__":
    x, y = np.random.default_rng(0).standard_normal((2, *SHAPE)).astype(np.float16)
    result = cs.simulate(load_add(), inputs={"x": x, "y": y})
    np.testing.assert_array_equal(result.outputs["z"], x + y)
    print(result)
    print(f"\nThe builder twin takes {cs.estimate(make_twin()).cycles:,} simulated cycles.\n")
    print(cs.tune_kernel(load_add, {"tile_length": [1024, 4096, 16384, 32768]}, progress=False))
