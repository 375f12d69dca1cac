"""Find the race in broken_scale.cpp, then run the version that has the missing flag."""

from pathlib import Path

import numpy as np

import cubesim as cs
from cubesim import ascendc
from cubesim import kernel as ck

LENGTH, TILE = 16384, 4096


def load_scale(defines: dict[str, int]) -> ascendc.AscendCKernel:
    tensors = [ascendc.Input("x", LENGTH, "float32"), ascendc.Output("y", LENGTH, "float32")]
    path = Path(__file__).with_suffix(".cpp")
    return ascendc.load_kernel(
        path, entry="scale", block_count=1, arguments=[*tensors, LENGTH], defines=defines
    )


def make_twin() -> ck.Kernel:
    kernel = ck.Kernel(vector_cores=1)
    x, y = kernel.input("x", LENGTH, "float32"), kernel.output("y", LENGTH, "float32")
    tile = kernel.buffer("tile", "UB", TILE, "float32")

    def order_pipes(builder: ck.Builder, source: ck.Pipe, target: ck.Pipe) -> None:
        ck.set_flag(builder, source, target, 0)
        ck.wait_flag(builder, source, target, 0)

    @kernel.body
    def scale(builder: ck.Builder, core: int) -> None:
        for offset in range(0, LENGTH, TILE):
            ck.data_copy(builder, tile, x + offset, TILE)
            order_pipes(builder, ck.MTE2, ck.VECTOR)
            ck.muls(builder, tile, tile, 2.0, TILE)
            order_pipes(builder, ck.VECTOR, ck.MTE3)
            ck.data_copy(builder, y + offset, tile, TILE)
            order_pipes(builder, ck.MTE3, ck.MTE2)

    return kernel


if __name__ == "__main__":
    try:
        cs.estimate(load_scale({}))
    except cs.HazardError as error:
        print(error)
    x = np.arange(LENGTH, dtype=np.float32)
    result = cs.simulate(load_scale({"FIXED": 1}), inputs={"x": x})
    np.testing.assert_array_equal(result.outputs["y"], 2 * x)
    print(f"\nWith the flag, it takes {result.cycles:,} simulated cycles.")
    print(f"The builder twin takes {cs.estimate(make_twin()).cycles:,} simulated cycles.")
