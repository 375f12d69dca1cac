"""Simulate the input gradient of a 3D convolution layer, then try another tiling."""

import attrs
import numpy as np

import cubesim as cs

problem = cs.Conv3dBackpropInput(
    input_shape=(2, 256, 8, 28, 28), weight_shape=(256, 256, 3, 3, 3), padding=1
)
rng = np.random.default_rng(0)
inputs = {
    "grad_output": rng.standard_normal(problem.output_shape).astype(np.float16),
    "weight": rng.standard_normal(problem.weight_shape).astype(np.float16),
}

result = cs.simulate(problem, platform="Ascend910B1", inputs=inputs)
print(result)

gradient = result.outputs["grad_input"]
print(f"\ngrad_input is {gradient.dtype} {gradient.shape}, and starts {gradient.flat[:3]}")

single_buffered = attrs.evolve(result.tiling, al0_buffers=1, al1_buffers=1, bl1_buffers=1)
slowdown = cs.estimate(problem, single_buffered).cycles / result.cycles
print(f"Without double buffering it takes {slowdown:.2f}x the simulated cycles.")
