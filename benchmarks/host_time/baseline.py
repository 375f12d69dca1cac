"""Host time relative to another installation of cubesim, such as the previous release."""

import json
import subprocess
import sys
import tempfile
from contextlib import contextmanager
from functools import partial

import numpy as np

import cubesim as cs
from common.measurement import format_number, make_python_call, measure_min_seconds, print_table
from host_time import tilesim
from host_time.random_problems import draw_problem, perturb_extents

ROUNDS = 20
# Prints the value, the wall seconds and the CPU seconds of each expression that it reads.
_EVALUATOR_SOURCE = """
import json, sys, time, cubesim
namespace = {name: getattr(cubesim, name) for name in cubesim.__all__}
for line in sys.stdin:
    code, wall, cpu = compile(line, "", "eval"), time.perf_counter(), time.process_time()
    value = eval(code, namespace)
    print(json.dumps([value, time.perf_counter() - wall, time.process_time() - cpu]), flush=True)
"""


@contextmanager
def _start_evaluator(python):
    command, pipe = [python, "-c", _EVALUATOR_SOURCE], subprocess.PIPE
    with subprocess.Popen(command, stdin=pipe, stdout=pipe, text=True) as process:

        def evaluate(expression):
            print(expression, file=process.stdin, flush=True)
            return json.loads(process.stdout.readline())

        yield evaluate


def _format_call(cls, **fields):
    return f"{cls.__name__}(**{fields})"


def _draw_workloads(rng, evaluate_baseline):
    """Return the arguments of `estimate` as source text. The baseline chooses each tiling."""
    channels, depth, side, m, n, k, rows = perturb_extents(rng, 16, 8, 28, 4096, 4096, 4096, 8192)
    shapes = {
        "input_shape": (8, 16 * channels, depth, side, side),
        "weight_shape": (256, 16 * channels, 3, 3, 3),
    }
    problems = {
        "Matmul": _format_call(cs.Matmul, m=m, n=n, k=k),
        "dgrad": _format_call(cs.Conv3dBackpropInput, **shapes, padding=1),
        "wgrad": _format_call(cs.Conv3dBackpropFilter, **shapes, padding=1),
        "MaximumGrad": _format_call(cs.MaximumGrad, input0_shape=(rows, k), input1_shape=(k,)),
        "Matmul, 64 cubed": _format_call(cs.Matmul, m=64, n=64, k=64),
    }
    one_core_problem = _format_call(cs.Matmul, **tilesim.PROBLEM_FIELDS)
    one_core_tiling = _format_call(cs.MatmulTiling, **tilesim.TILING_FIELDS)
    return {"Matmul on one core": f"{one_core_problem}, {one_core_tiling}, cores=1"} | {
        name: f"{problem}, {evaluate_baseline(f'repr(default_tiling({problem}))')[0]}"
        for name, problem in problems.items()
    }


def benchmark_estimate(options, rng):
    """Time exact `estimate` here and in the baseline, with equal tilings."""
    if not options.baseline:
        print("Skipped: pass --baseline.\n")
        return
    rows = []
    with _start_evaluator(options.baseline) as old, _start_evaluator(sys.executable) as new:
        for name, arguments in _draw_workloads(rng, old).items():
            expression = f"sum(estimate({arguments}).instructions.values())"
            rounds = [(old(expression), new(expression)) for _ in range(ROUNDS)]
            (_, old_wall, old_cpu), (instruction_count, wall, cpu) = np.min(rounds, axis=0)
            rows.append(
                {
                    "": name,
                    "Instructions": f"{instruction_count:,.0f}",
                    "Baseline, ms": format_number(1000 * old_wall),
                    "ms": format_number(1000 * wall),
                    "Speedup": f"{old_wall / wall:.2f}",
                    "CPU time / baseline's": f"{cpu / old_cpu:.2f}",
                }
            )
    print_table(rows)


def benchmark_start_up(options, rng):
    """Time a new process from start to exit, on a medium dgrad problem."""
    problem = draw_problem(cs.Conv3dBackpropInput, "float16", "medium", rng)
    shapes = {"input_shape": problem.input_shape, "weight_shape": problem.weight_shape}
    start = f"import numpy, cubesim as cs; p = cs.Conv3dBackpropInput(**{shapes}, padding=1); "
    ones = "numpy.ones(p.output_shape), 'weight': numpy.ones(p.weight_shape)"
    scripts = {
        "`estimate`": start + "cs.estimate(p)",
        "`simulate` with values": start + f"cs.simulate(p, inputs={{'grad_output': {ones}}})",
    }
    interpreters = {"Baseline, s": options.baseline} if options.baseline else {}
    interpreters["Seconds"], rows = sys.executable, []
    for name, script in scripts.items():
        with tempfile.TemporaryDirectory() as directory:
            make_call = partial(make_python_call, "-c", script, NUMBA_CACHE_DIR=directory)
            calls = [make_call(python=python) for python in interpreters.values()]
            for label, seconds in ((f"{name}, cold cache", 0), (name, 4)):
                times = map(format_number, measure_min_seconds(calls, seconds))
                rows.append({"": label} | dict(zip(interpreters, times, strict=True)))
    print_table(rows)
