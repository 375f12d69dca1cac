"""Host time of a 4096-cubed matmul on one core with 128x256x64 tiles, relative to TileSim."""

import json
import os
import shlex
import subprocess
import time

import cubesim as cs
from common.measurement import format_number, print_table

PEER_HELP = """TileSim (PyPI: msopmodeling 1.0.9) pins its own NumPy, so it needs a separate
environment. Pass a command that times its classic model on the matmul in tilesim.py once, without
the imports, and prints a last line of JSON with cpu_s and latency_us."""
ROUNDS = 5
PROBLEM_FIELDS = {"m": 4096, "n": 4096, "k": 4096, "out_dtype": "float32"}
# TileSim's "catlass" tiling: chunks of 256 along K in L1, and swizzle groups of three tiles.
TILING_FIELDS = {
    "base_m": 128,
    "base_n": 256,
    "base_k": 64,
    "step_ka": 4,
    "step_kb": 4,
    "swizzle": 3,
    "snake": True,
    "prefetch": "within_tile",
    "unit_flag": True,
}
PEER = "TileSim, classic"


def run_cubesim(run):
    """Return the wall seconds, the CPU seconds and the simulated microseconds."""
    problem, tiling = cs.Matmul(**PROBLEM_FIELDS), cs.MatmulTiling(**TILING_FIELDS)
    wall, cpu = time.perf_counter(), time.process_time()
    result = run(problem, tiling, cores=1)
    return time.perf_counter() - wall, time.process_time() - cpu, result.time_us


def run_peer(command):
    environment = os.environ | {"OMP_NUM_THREADS": "1", "OPENBLAS_NUM_THREADS": "1"}
    stdout = subprocess.check_output(shlex.split(command), env=environment, text=True)
    report = json.loads(stdout.splitlines()[-1])
    if not report.get("latency_us"):
        raise SystemExit(f"the peer's output has no latency_us: {report}")
    return report["cpu_s"], report["cpu_s"], report["latency_us"]  # it has one thread


def benchmark_against_tilesim(options, rng):
    """Time a 4096-cubed matmul on one simulated core, without values."""
    runners = {PEER: lambda: run_peer(options.tilesim)} if options.tilesim else {}
    for run in (cs.simulate, cs.estimate):
        runners[f"`{run.__name__}`"] = lambda run=run: run_cubesim(run)
    rounds = [{name: run() for name, run in runners.items()} for _ in range(ROUNDS)]
    fastest = {name: min(round_times[name] for round_times in rounds) for name in runners}
    print_table(
        [
            {
                "": name,
                "ms": format_number(1000 * seconds),
                "CPU ms": format_number(1000 * cpu_seconds),
                "Times as fast as TileSim": format_number(fastest[PEER][0] / seconds)
                if PEER in fastest
                else "",
                "Simulated time, us": format_number(simulated_us),
            }
            for name, (seconds, cpu_seconds, simulated_us) in fastest.items()
        ]
    )
