"""The error and host time of `estimate(max_instructions=)`, against exact runs.

Every built-in operator gets random problems, which are grown to at least five times the limit.
"""

import argparse
import contextlib
import math
import statistics
import time

import attrs
import numpy as np
from conv_scale import make_patch_embedding

import cubesim as cs
from common.measurement import print_table
from cubesim.kernels.registry import get_operator
from cubesim.simulator import predict_length
from host_time.random_problems import CONVOLUTIONS, ELEMENTWISE, FLOATS, UNARY

MAX_INSTRUCTIONS = 2_000_000
MIN_LENGTH = 5 * MAX_INSTRUCTIONS
PLATFORMS = ("Ascend910B1", "Ascend910B1", "Ascend910B4", "Ascend910A")
FAMILIES = {
    **{problem_type.__name__: [problem_type] for problem_type in (*CONVOLUTIONS, cs.Matmul)},
    "Binary elementwise": ELEMENTWISE,
    "Unary and Softmax": UNARY,
}


def draw_extent(rng, low, high):
    return round(math.exp(rng.uniform(math.log(low), math.log(high))))


def draw_choice(rng, choices):
    return choices[rng.integers(len(choices))]


def draw_convolution(problem_type, rng):
    kernel = draw_choice(rng, [(3, 3, 3), (3, 3, 3), (1, 3, 3), (1, 1, 1), (3, 1, 1), (3, 7, 7)])
    channels, plane_extent = draw_extent(rng, 3, 512), draw_extent(rng, 7, 256)
    return problem_type(
        input_shape=(1, channels, draw_extent(rng, 2, 32), plane_extent, plane_extent),
        weight_shape=(draw_extent(rng, 32, 512), channels, *kernel),
        stride=draw_choice(rng, [1, 1, 2, (1, 2, 2)]),
        padding=tuple(extent // 2 for extent in kernel),
        dtype=draw_choice(rng, FLOATS),
    )


def draw_problem(problem_type, rng):
    """Draw a problem whose batch axis is still to be scaled."""
    dtype = draw_choice(rng, FLOATS)
    if problem_type in CONVOLUTIONS:
        return draw_convolution(problem_type, rng)
    if problem_type is cs.Matmul:
        m, n, k = (draw_extent(rng, 64, 16384) for _ in range(3))
        epilogue = draw_choice(rng, [{}, {}, {"bias": True}, {"activation": "gelu"}])
        batch = draw_choice(rng, [None, None, 1])
        return cs.Matmul(m=m, n=n, k=k, batch=batch, dtype=dtype, **epilogue)
    shape = (1024, draw_extent(rng, 64, 200_000))
    if problem_type is cs.Cast:
        out_dtype = "float16" if dtype == "float32" else "float32"
        return cs.Cast(shape=shape, dtype=dtype, out_dtype=out_dtype)
    if problem_type in UNARY:
        return problem_type(shape=shape, dtype=dtype)
    other_shape = draw_choice(rng, [shape, shape[1:], (shape[0], 1), ()])
    return problem_type(input0_shape=shape, input1_shape=other_shape, dtype=dtype)


def scale_problem(problem, factor, grows_batch):
    """Multiply the work by about `factor`, along the batch or along the other axes."""

    def scale_extent(extent, exponent=1):
        return math.ceil(extent * factor**exponent)

    if isinstance(problem, UNARY + ELEMENTWISE):
        changes = {
            name: (scale_extent(shape[0]), shape[1])
            for name in ("shape", "input0_shape", "input1_shape")
            if len(shape := getattr(problem, name, ())) == 2
        }
    elif grows_batch:
        return get_operator(problem).scale_batch(problem, scale_extent)
    elif isinstance(problem, cs.Matmul):
        changes = {name: scale_extent(getattr(problem, name), 1 / 3) for name in "mnk"}
    else:
        volume = (scale_extent(extent, 1 / 3) for extent in problem.input_shape[2:])
        changes = {"input_shape": (*problem.input_shape[:2], *volume)}
    return attrs.evolve(problem, **changes)


def draw_tiling(problem, platform, seed):
    """Return the default tiling for one seed in two, and otherwise a variation of it."""
    tiling, rng = cs.default_tiling(problem, platform), np.random.default_rng(seed)
    choices = {
        "base_m": [32, 64, 128], "base_n": [32, 64, 128], "base_k": [16, 32, 64],
        "al1_buffers": [1, 2], "bl1_buffers": [1, 2], "cl0_buffers": [1, 2],
        "task_planes": [10**6], "keep_weights": [True], "split_stride": [True], "split_k": [5],
        "tile_elements": [256, 1024, 4096],
    }  # fmt: skip
    for name, values in choices.items():
        if seed % 2 and hasattr(tiling, name) and rng.random() < 0.5:
            with contextlib.suppress(cs.TilingError):
                variation = attrs.evolve(tiling, **{name: draw_choice(rng, values)})
                cs.program(problem, variation, platform=platform)
                tiling = variation
    return tiling


def draw_run(problem_type, max_ratio, rng):
    """Return a problem of 5 to about `max_ratio` times the limit, and keywords for `estimate`."""
    while True:
        platform, l2 = draw_choice(rng, PLATFORMS), draw_choice(rng, ["cold", "cold", "warm"])
        target = MAX_INSTRUCTIONS * draw_extent(rng, 6, max_ratio)
        grows_batch, tiling_seed = rng.random() < 0.4, rng.integers(1 << 32)
        with contextlib.suppress(cs.ProblemError):  # the chip lacks the dtype or the operator
            problem = draw_problem(problem_type, rng)
            for _ in range(5):
                tiling = draw_tiling(problem, platform, tiling_seed)
                length = predict_length(cs.program(problem, tiling, platform=platform))
                if 1.1 * MIN_LENGTH < length < 1.3 * target:
                    return problem, {"tiling": tiling, "platform": platform, "l2": l2}
                problem = scale_problem(problem, target / length, grows_batch)


def measure_estimate(problem, **keywords):
    start = time.process_time()
    result = cs.estimate(problem, **keywords)
    return result, time.process_time() - start


def measure_error(problem, keywords):
    exact, exact_seconds = measure_estimate(problem, **keywords)
    sampled, seconds = measure_estimate(problem, max_instructions=MAX_INSTRUCTIONS, **keywords)
    return {
        "error": abs(sampled.cycles / exact.cycles - 1),
        "description": f"{problem}, {keywords}",
        "speedup": exact_seconds / seconds,
        "is_memory_bound": exact.roofline.bandwidth_cycles > exact.roofline.compute_cycles,
        "length": sum(exact.instructions.values()),
    }


def summarize_runs(label, runs):
    errors = [run["error"] for run in runs]
    return {
        "Runs": label,
        "Count": len(runs),
        "Median error": f"{statistics.median(errors):.2%}",
        "Worst error": f"{max(errors):.2%}",
        "Median speed-up": f"{statistics.median(run['speedup'] for run in runs):.1f}x",
    }


def print_errors(run_count, max_ratio, rng):
    groups = {}
    for family, problem_types in FAMILIES.items():
        for index in range(run_count):
            run = measure_error(
                *draw_run(problem_types[index % len(problem_types)], max_ratio, rng)
            )
            bound = "Memory-bound" if run["is_memory_bound"] else "Compute-bound"
            for label in (family, bound, "All") if run["length"] >= MIN_LENGTH else ():
                groups.setdefault(label, []).append(run)
    labels = [*FAMILIES, "Compute-bound", "Memory-bound", "All"]
    print_table([summarize_runs(label, groups[label]) for label in labels if label in groups])
    print("Worst:", max(groups["All"], key=lambda run: run["error"])["description"], end="\n\n")


def print_patch_embedding_times():
    rows = []
    for patch_count in (20_000, 522_240):
        for problem_type in CONVOLUTIONS:
            problem = make_patch_embedding(problem_type, 1)
            problem = get_operator(problem).scale_batch(problem, lambda _, n=patch_count: n)
            result, seconds = measure_estimate(problem, max_instructions=MAX_INSTRUCTIONS)
            rows.append({
                "Patch embedding": f"{problem_type.__name__}, {patch_count:,} patches",
                "Instructions": f"{sum(result.instructions.values()):.2e}",
                "CPU s": f"{seconds:.2f}",
            })  # fmt: skip
    print_table(rows)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--runs", type=int, default=8, help="runs for each family of operators")
    parser.add_argument("--max-ratio", type=int, default=24, help="run length over the limit")
    arguments = parser.parse_args()
    print_errors(arguments.runs, arguments.max_ratio, np.random.default_rng(arguments.seed))
    print_patch_embedding_times()


if __name__ == "__main__":
    main()
