"""Host time of the two gradients on real network layers, relative to PyTorch."""

import math
import statistics
import sys
from typing import NamedTuple

import attrs
import torch

import cubesim as cs
from common.measurement import measure_min_seconds, print_table
from common.vendor_layers import GRADIENT_TYPES, read_network_layers
from cubesim.runtime.input_arrays import pack_inputs
from cubesim.runtime.job import make_job
from cubesim.simulator import allocate_gm_arrays
from cubesim.simulator.engine.functional_run import FunctionalRun
from host_time.peers import assert_outputs_equal, make_peer_call
from host_time.random_problems import make_random_inputs

C3D_LAYER = {"input_shape": (2, 256, 8, 28, 28), "weight_shape": (256, 256, 3, 3, 3), "padding": 1}


class LayerTimes(NamedTuple):
    """Host seconds of each interface, and the amount of simulated work."""

    pytorch: float
    simulate: float
    values_only: float
    timing_only: float
    estimate: float
    instructions: int
    cube_macs_per_useful: float


def measure_layer(problem, inputs, threads, seconds):
    job = make_job(problem, None, "Ascend910B1", None)
    gm = allocate_gm_arrays(
        job.get_program().layout, pack_inputs(inputs, job.operator.get_inputs(problem))
    )
    peer = make_peer_call(problem, inputs)
    result = cs.simulate(problem, inputs=inputs, threads=threads)
    assert_outputs_equal(result, peer)
    calls = (
        peer,
        lambda: cs.simulate(problem, inputs=inputs, threads=threads),
        lambda: FunctionalRun(job.get_program(), gm, threads).wait(),
        lambda: cs.simulate(problem),
        lambda: cs.estimate(problem),
    )
    work = sum(result.instructions.values()), result.cube_macs / result.useful_macs
    return LayerTimes(*measure_min_seconds(calls, seconds), *work)


def benchmark_c3d_layer(options, rng):
    """Time C3D's conv3b on 24 simulated cores."""
    rows = []
    for name, problem_type in GRADIENT_TYPES.items():
        problem = problem_type(**C3D_LAYER)
        inputs = make_random_inputs(problem, rng)
        times = measure_layer(problem, inputs, options.threads, seconds=6)
        (float16_seconds,) = measure_min_seconds(
            [make_peer_call(problem, inputs, torch.float16)], seconds=0
        )
        rows.append(
            {
                "": name,
                "PyTorch float16, ms": f"{1000 * float16_seconds:,.0f}",
                "PyTorch float32, ms": f"{1000 * times.pytorch:.0f}",
                "`simulate` with values, ms": f"{1000 * times.simulate:.0f}",
                "Times as fast as float16": f"{float16_seconds / times.simulate:.1f}",
                "Time over float32": f"{times.simulate / times.pytorch:.2f}",
                "`simulate` without, ms": f"{1000 * times.timing_only:.1f}",
                "`estimate`, ms": f"{1000 * times.estimate:.1f}",
                "Times as fast as `simulate`": f"{times.timing_only / times.estimate:.1f}",
            }
        )
    print_table(rows)


def crop_patch_embedding(problem):
    """Crop a patch-embedding dgrad, which mostly multiplies inserted zeros, to one patch row."""
    if math.prod(problem.stride[1:]) < 100 or not isinstance(problem, cs.Conv3dBackpropInput):
        return problem
    _, channels, _, _, width = problem.input_shape
    return attrs.evolve(problem, input_shape=(1, channels, *problem.weight_shape[2:4], width))


def is_dense_layer(problem):
    channels = problem.input_shape[1], problem.weight_shape[0]
    return max(problem.stride) == 1 and min(channels) >= 64


def benchmark_network_layers(options, rng):
    """Print geometric means. Strided and thin layers are normalized by simulated cube MACs."""
    if not options.layers:
        print("Skipped: pass --layers.\n")
        return
    ratios = {}
    for gradient, problem_type in GRADIENT_TYPES.items():
        for name, full in read_network_layers(options.layers, problem_type).items():
            problem = crop_patch_embedding(full)
            times = measure_layer(
                problem, make_random_inputs(problem, rng), options.threads, seconds=0.5
            )
            is_dense = is_dense_layer(problem)
            peer = times.pytorch * (1 if is_dense else times.cube_macs_per_useful)
            group = "Stride 1, 64 channels or more" if is_dense else "Strided or thin"
            row = (
                times.simulate / peer,
                times.values_only / peer,
                times.instructions / times.estimate,
            )
            for key in (group, f"{group}: {gradient}"):
                ratios.setdefault(key, []).append(row)
            figures = f"{row[0]:.2f}, values {row[1]:.2f}, {row[2] / 1e6:.0f} M/s"
            print(f"{gradient} {name}: {figures}", file=sys.stderr)
    print_table([summarize_ratios(group, rows) for group, rows in sorted(ratios.items())])


def summarize_ratios(group, rows):
    full, values, rates = zip(*rows, strict=True)
    return {
        "Layers": group,
        "Count": len(rows),
        "`simulate` over PyTorch": f"{statistics.geometric_mean(full):.2f}",
        "Worst": f"{max(full):.2f}",
        "Values pass over PyTorch": f"{statistics.geometric_mean(values):.2f}",
        "`estimate`, M instructions/s": f"{statistics.geometric_mean(rates) / 1e6:.1f}",
    }
