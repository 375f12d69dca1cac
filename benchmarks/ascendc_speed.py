"""Host time and memory of Ascend C kernels: start-up, time per instruction, and scaling."""

import os
import runpy
import shutil
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import cubesim as cs
from common.measurement import format_number, measure_min_seconds, print_table

EXAMPLES = Path(__file__).resolve().parents[1] / "examples" / "ascendc"
_ROUNDS = 3
_FIRST_RESULT = """
import runpy, numpy as np, cubesim as cs
example = runpy.run_path("add.py")
x = np.ones(example["SHAPE"], np.float16)
cs.simulate(example["load_add"]({tile_length}), inputs={{"x": x, "y": x}})
"""
_PEAK_MEMORY = """
import resource, runpy, cubesim as cs
result = cs.estimate(runpy.run_path("matmul.py")["load_matmul"]({m}, 4096, 8192, 24))
processes = (resource.RUSAGE_SELF, resource.RUSAGE_CHILDREN)
print(sum(result.instructions.values()), *(resource.getrusage(p).ru_maxrss for p in processes))
"""


def run_script(source, directory):
    """Run `source` in a new process with its own kernel cache. Return its time and output."""
    start = time.perf_counter()
    environment = os.environ | {"CUBESIM_CACHE_DIR": str(directory / "cache")}
    output = subprocess.check_output([sys.executable, "-c", source], cwd=directory, env=environment)
    return time.perf_counter() - start, output


def measure_start_up(directory):
    run_script(_FIRST_RESULT.format(tile_length=4096), directory)  # fills Numba's cache
    seconds = {"New source file": [], "Unchanged file": [], "New tiling values": []}
    for _ in range(_ROUNDS):
        shutil.rmtree(directory / "cache")
        for times, tile_length in zip(seconds.values(), (4096, 4096, 2048), strict=True):
            times.append(run_script(_FIRST_RESULT.format(tile_length=tile_length), directory)[0])
    return [
        {"New process to `simulate`'s result": label, "Seconds": format_number(min(times))}
        for label, times in seconds.items()
    ]


def compare_with_built_in(size):
    kernel = runpy.run_path(str(EXAMPLES / "matmul.py"))["load_matmul"](size, size, size, 24)
    problems = (kernel, cs.Matmul(m=size, n=size, k=size, transpose_b=True))
    counts = [sum(cs.estimate(problem).instructions.values()) for problem in problems]
    calls = [lambda problem=problem: cs.estimate(problem) for problem in problems]
    times = [
        1e9 * seconds / count
        for seconds, count in zip(measure_min_seconds(calls, 4), counts, strict=True)
    ]
    return {
        "Matmul": f"{size}³",
        "Instructions": f"{counts[0]:,}",
        "Ascend C, ns each": format_number(times[0]),
        "Built-in, ns each": format_number(times[1]),
        "Ratio": f"{times[0] / times[1]:.1f}x",
    }


def measure_memory(directory):
    run_script(_PEAK_MEMORY.format(m=128), directory)  # so that the compiler is no child below
    rows = []
    for m in (2048, 20480):
        count, *sizes_kib = map(int, run_script(_PEAK_MEMORY.format(m=m), directory)[1].split())
        rows.append(
            {
                "Instructions": f"{count:,}",
                "Peak MiB": sizes_kib[0] >> 10,
                "Largest child, MiB": sizes_kib[1] >> 10,
            }
        )
    return rows


def main():
    with tempfile.TemporaryDirectory() as name:
        directory = shutil.copytree(EXAMPLES, Path(name) / "examples")
        print_table(measure_start_up(directory))
        print_table([compare_with_built_in(size) for size in (1024, 4096, 8192)])
        print_table(measure_memory(directory))


if __name__ == "__main__":
    main()
