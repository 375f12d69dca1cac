"""Host time of users' kernels, layout conversions, traces, reports and the command line."""

import tempfile
from functools import partial
from pathlib import Path

import numpy as np

import cubesim as cs
from common.measurement import format_number, make_python_call, measure_min_seconds, print_table
from cubesim import blocks
from cubesim import kernel as ck
from host_time.random_problems import (
    draw_matrix_shape,
    draw_problem,
    draw_volume_shape,
    make_integer_array,
    perturb_extents,
)

TILE_ELEMENTS, VECTOR_CORES = 4096, 48
KERNEL_TILES = {"small": 2, "medium": 1000, "large": 30_000}
WINDOW_CYCLES = 20_000
CUBE_CORES, MAX_LEAD_TASKS = 24, 8
READY, DONE = range(2)  # cross-core flag ids
MATRIX_FRACTALS = {"small": 16, "medium": 64, "large": 224}
BLOCK_TILING = cs.MatmulTiling(base_m=128, base_n=256, base_k=64, step_ka=4, step_kb=4)


def _print_by_size(sizes, measure_size):
    columns = {size: measure_size(size) for size in sizes}
    print_table(
        [
            {"ms": name} | {size.capitalize(): format_number(columns[size][name]) for size in sizes}
            for name in columns[sizes[0]]
        ]
    )


def _measure_milliseconds(calls, seconds=0.5):
    min_seconds = measure_min_seconds(list(calls.values()), seconds)
    return {name: 1000 * elapsed for name, elapsed in zip(calls, min_seconds, strict=True)}


def _make_add_kernel(tiles, jit, slots=2):
    cores = min(tiles, VECTOR_CORES)
    kernel = ck.Kernel(vector_cores=cores, jit=jit)
    x, y = (kernel.input(name, tiles * TILE_ELEMENTS, "float16") for name in ("input0", "input1"))
    z = kernel.output("output", tiles * TILE_ELEMENTS, "float16")
    loads = kernel.queue("loads", "VECIN", 2 * TILE_ELEMENTS, "float16", slots=slots)
    stores = kernel.queue("stores", "VECOUT", TILE_ELEMENTS, "float16")

    @kernel.body
    def add_tensors(builder, core):
        for offset in range(core * TILE_ELEMENTS, tiles * TILE_ELEMENTS, cores * TILE_ELEMENTS):
            pair = ck.alloc_tensor(builder, loads)
            ck.data_copy(builder, pair, x + offset, TILE_ELEMENTS)
            ck.data_copy(builder, pair + TILE_ELEMENTS, y + offset, TILE_ELEMENTS)
            ck.hand_over(builder, loads, pair)
            total = ck.alloc_tensor(builder, stores)
            ck.add(builder, total, pair, pair + TILE_ELEMENTS, TILE_ELEMENTS)
            ck.free_tensor(builder, loads, pair)
            ck.hand_over(builder, stores, total)
            ck.data_copy(builder, z + offset, total, TILE_ELEMENTS)
            ck.free_tensor(builder, stores, total)

    return kernel


def benchmark_kernels(options, rng):
    """Time `estimate` on a user's add kernel and on the built-in `Add`, and tune that kernel."""

    def measure_size(size):
        (tiles,) = perturb_extents(rng, KERNEL_TILES[size])
        shape, jitted = tiles * TILE_ELEMENTS, _make_add_kernel(tiles, jit=True)
        first_call = _measure_milliseconds({"Jitted, first call": partial(cs.estimate, jitted)}, 0)
        return first_call | _measure_milliseconds(
            {
                "Jitted, later calls": partial(cs.estimate, jitted),
                "Plain Python": partial(cs.estimate, _make_add_kernel(tiles, jit=False)),
                "Built-in": partial(cs.estimate, cs.Add(input0_shape=shape, input1_shape=shape)),
                "`tune_kernel`, 4 jitted candidates": partial(
                    cs.tune_kernel, partial(_make_add_kernel, tiles, True), {"slots": [1, 2, 3, 4]}
                ),
            }
        )

    cs.estimate(_make_add_kernel(1, jit=False))  # loads the engine, which no first call should time
    _print_by_size(options.sizes, measure_size)


def _make_block_kernel(problem, jit, is_mixed):
    """Run a matmul's tasks. If `is_mixed`, vector cores read each task's output."""
    kernel = ck.Kernel(cube_cores=CUBE_CORES, vector_cores=is_mixed * VECTOR_CORES, jit=jit)
    block = blocks.declare_block(kernel, problem, BLOCK_TILING)
    ub = kernel.buffer("tile", "UB", 64 * 256, "float16") if is_mixed else 0

    @kernel.body
    def run_tasks(builder, core):
        cube, half = divmod(core - CUBE_CORES, 2) if core >= CUBE_CORES else (core, 0)
        task_count = blocks.count_tasks(block, cube)
        for index in range(task_count):
            if core < CUBE_CORES:
                if is_mixed and index >= MAX_LEAD_TASKS:
                    ck.cross_core_wait_flag(builder, DONE)
                blocks.emit_task(builder, block, core, index)
                if is_mixed:
                    ck.cross_core_set_flag(builder, 2, ck.FIXP, READY)
                continue
            offset, rows, columns, pitch = blocks.get_output_range(block, cube, index)
            ck.cross_core_wait_flag(builder, READY)
            source = block.output + offset + half * pitch
            ck.data_copy(builder, ub, source, columns, (rows + 1 - half) // 2, 2 * pitch, 256)
            ck.pipe_barrier(builder, ck.MTE2)
            if index + MAX_LEAD_TASKS < task_count:
                ck.cross_core_set_flag(builder, 2, ck.MTE2, DONE)

    return kernel


def benchmark_blocks(options, rng):
    """Time `estimate` on a matmul that is built in, a block, and a block in a mixed kernel."""

    def measure_size(size):
        m, n, k = (16 * extent for extent in perturb_extents(rng, *[MATRIX_FRACTALS[size]] * 3))
        problem = cs.Matmul(m=m, n=n, k=k)
        calls = {"Built-in": partial(cs.estimate, problem, BLOCK_TILING)}
        for name, is_mixed in (("Block", False), ("Mixed kernel", True)):
            for mode, jit in (("interpreted", False), ("jitted", True)):
                calls[f"{name}, {mode}"] = partial(
                    cs.estimate, _make_block_kernel(problem, jit, is_mixed)
                )
            first_call = {f"{name}, jitted, first call": calls[f"{name}, jitted"]}
            first_times.update(_measure_milliseconds(first_call, 0))
        return _measure_milliseconds(calls, seconds=2) | first_times

    first_times = {}
    _print_by_size(options.sizes, measure_size)


def _pack_with_numpy(array, axis, order):
    """Pad an axis to whole blocks of 16, split it, and transpose."""
    pads = [(0, -extent % 16 if index == axis else 0) for index, extent in enumerate(array.shape)]
    split = (*array.shape[:axis], -1, 16, *array.shape[axis + 1 :])
    return np.pad(array, pads).reshape(split).transpose(order).copy()


def benchmark_layouts(options, rng):
    """Time float16 layout conversions, and the same padding and transposition in NumPy."""

    def measure_size(size):
        shape = draw_volume_shape(size, rng)
        shapes = (
            shape,
            (*perturb_extents(rng, 2 * shape[1], 2 * shape[1]), 3, 3, 3),
            draw_matrix_shape(size, rng),
        )
        x, weight, matrix = (make_integer_array(extents, "float16", rng) for extents in shapes)
        calls = {}
        for name, array, order in (
            ("ndc1hwc0", x, (0, 3, 1, 4, 5, 2)),
            ("fractal_z_3d", weight, (3, 1, 4, 5, 0, 2)),
            ("nz", matrix, (1, 0, 2)),
        ):
            pack, unpack = getattr(cs, f"to_{name}"), getattr(cs, f"from_{name}")
            calls[f"`to_{name}`"] = partial(pack, array)
            calls[f"`from_{name}`"] = partial(unpack, pack(array), array.shape)
            calls[f"NumPy, to {name.upper()}"] = partial(_pack_with_numpy, array, 1, order)
        return _measure_milliseconds(calls)

    _print_by_size(options.sizes, measure_size)


def benchmark_reports(options, rng):
    """Time traces and reports of a dgrad run, and its `estimate`."""

    def measure_size(size):
        problem = draw_problem(cs.Conv3dBackpropInput, "float16", size, rng)
        result = cs.estimate(problem)
        trace = partial(cs.write_trace, result, path)
        calls = {
            "`estimate`": partial(cs.estimate, problem),
            "`explain_result`": partial(cs.explain_result, result),
            "`write_trace`": trace,
            f"`write_trace`, for one core and {WINDOW_CYCLES:,} cycles": partial(
                trace, cores=0, window_cycles=(0, WINDOW_CYCLES)
            ),
            "`write_pipe_utilization`": partial(cs.write_pipe_utilization, result, path),
            "`plot_timeline`, saved as PNG": lambda: cs.plot_timeline(result).savefig(path),
            "`write_report`": partial(cs.write_report, result, path),
        }
        return _measure_milliseconds(calls, seconds=4)

    with tempfile.TemporaryDirectory() as directory:
        path = Path(directory, "output")
        _print_by_size(options.sizes, measure_size)


def benchmark_commands(options, rng):
    """Time the command line from start to exit, on a medium dgrad problem."""
    problem = draw_problem(cs.Conv3dBackpropInput, "float16", "medium", rng)
    with tempfile.TemporaryDirectory() as directory:
        path = Path(directory, "case.toml")
        cs.save_cases(cs.Case(name="layer", problem=problem), path)
        calls = {
            "`import numba` alone": make_python_call("-c", "import numba"),
            "`cubesim --help`": make_python_call("-m", "cubesim", "--help"),
            "`cubesim run`": make_python_call("-m", "cubesim", "run", path),
            "`cubesim tune`": make_python_call("-m", "cubesim", "tune", path),
        }
        times = _measure_milliseconds(calls, seconds=10)
    print_table([{"": name, "Seconds": format_number(ms / 1000)} for name, ms in times.items()])
