"""Host time of every operator and dtype through `simulate`, `estimate` and `tune`."""

from functools import partial

import cubesim as cs
from common.measurement import format_number, measure_min_seconds, print_table
from host_time.peers import assert_outputs_equal, make_peer_call
from host_time.random_problems import (
    DTYPES_BY_PROBLEM_TYPE,
    ELEMENTWISE,
    draw_problem,
    make_random_inputs,
    perturb_extents,
)


def measure_against_peer(problem, threads, rng):
    """Return seconds for the peer and for `simulate`. Both use one thread if the peer is NumPy."""
    inputs = make_random_inputs(problem, rng)
    threads = 1 if type(problem) in ELEMENTWISE else threads
    peer = make_peer_call(problem, inputs)
    simulate = partial(cs.simulate, problem, inputs=inputs, threads=threads)
    assert_outputs_equal(simulate(), peer)
    return measure_min_seconds([peer, simulate], seconds=0.5)


def _measure_interfaces(problem, threads, rng):
    (first,) = measure_min_seconds([partial(cs.estimate, problem)], seconds=0)
    peer, simulate_seconds = measure_against_peer(problem, threads, rng)
    timings = [partial(cs.simulate, problem), partial(cs.estimate, problem)]
    timing, estimate = measure_min_seconds(timings, seconds=0.1)
    (tune,) = measure_min_seconds([partial(cs.tune, problem, threads=threads)], seconds=0)
    return {
        "`simulate` with values, ms": 1000 * simulate_seconds,
        "Time / peer's": simulate_seconds / peer,
        "`simulate` without, ms": 1000 * timing,
        "First `estimate`, ms": 1000 * first,
        "Repeated `estimate`, ms": 1000 * estimate,
        "`tune`, ms": 1000 * tune,
    }


def _load_compiled_code(problem_type, dtype, rng):
    problem = draw_problem(problem_type, dtype, "small", rng)
    cs.simulate(problem, inputs=make_random_inputs(problem, rng))
    cs.estimate(problem)


def benchmark_operators(options, rng):
    """Print one figure per size. The peer is float32 PyTorch, or NumPy for `ELEMENTWISE`."""
    rows = []
    for problem_type, dtypes in DTYPES_BY_PROBLEM_TYPE.items():
        for dtype in dtypes:
            if problem_type.__name__ not in options.operators or dtype not in options.dtypes:
                continue
            _load_compiled_code(problem_type, dtype, rng)
            problems = [draw_problem(problem_type, dtype, size, rng) for size in options.sizes]
            sizes = [_measure_interfaces(problem, options.threads, rng) for problem in problems]
            cells = {
                key: " / ".join(format_number(figures[key]) for figures in sizes)
                for key in sizes[0]
            }
            rows.append({" / ".join(options.sizes): f"`{problem_type.__name__}`, {dtype}"} | cells)
    print_table(rows)


def _draw_broadcast_shapes(rng):
    rows, columns, long, short, middle = perturb_extents(rng, 4096, 4096, 200_000, 80, 160)
    return {
        "None": ((rows, columns), (rows, columns)),
        "Scalar": ((rows, columns), ()),
        "Outer": ((rows, columns), (columns,)),
        "Inner": ((long, short), (long, 1)),
        "Middle": ((128, middle, 768), (128, 1, 768)),
        "Both sides": ((rows, 1), (1, columns)),
        "Short rows": ((13 * long, 3, 2), (3, 2)),
        "Short, both sides": ((16, rows, 1, 2), (16, 1, middle, 2)),
    }


def benchmark_broadcasts(options, rng):
    """Print the time of `simulate` with values over NumPy's, for 16 million float32 elements."""
    rows = []
    for name, (first, second) in _draw_broadcast_shapes(rng).items():
        rows.append({"Broadcast": name})
        for problem_type in (cs.MaximumGrad, cs.Add):
            problem = problem_type(input0_shape=first, input1_shape=second, dtype="float32")
            peer, simulate_seconds = measure_against_peer(problem, options.threads, rng)
            rows[-1][f"`{problem_type.__name__}`"] = format_number(simulate_seconds / peer)
    print_table(rows)
