"""Input beyond each documented limit raises an error, in a child with limited memory and CPU."""

import gc
import multiprocessing
import os
import re
import resource
import signal
import weakref
import zipfile
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import attrs
import numpy as np
import pytest

import cubesim as cs
from cubesim import kernel as ck
from cubesim.simulator.engine import instruction_limit
from cubesim.simulator.engine.verifier import ProgramVerifier
from cubesim.simulator.program import batches

MEMORY_CAP_BYTES, CPU_CAP_SECONDS = 1 << 30, 30
SMALL_MATMUL = cs.Matmul(m=16, n=16, k=16)
SMALLEST_TILES = cs.MatmulTiling(base_m=16, base_n=16, base_k=16)
HUGE_MATMUL = cs.Matmul(m=100_000, n=100_000, k=100_000)  # 2.4e11 Mmads of that size
LARGE_MATMUL = cs.Matmul(m=8192, n=8192, k=8192)  # 1.3e8


def create_sparse_file(name, size_bytes=8 << 30):
    Path(name).touch()
    os.truncate(name, size_bytes)
    return name


def create_header_only_npy(shape):
    with open("a.npy", "wb") as file:
        header = {"descr": "<f2", "fortran_order": False, "shape": shape}
        np.lib.format.write_array_header_1_0(file, header)
    return "a.npy"


def create_zero_npz(size_bytes):
    with zipfile.ZipFile("a.npz", "w", zipfile.ZIP_DEFLATED, compresslevel=1) as archive:
        archive.writestr("a.npy", bytes(size_bytes))
    return "a.npz"


def simulate_outer_product(size):
    inputs = {"a": np.ones((size, 1), np.float16), "b": np.ones((1, size), np.float16)}
    cs.simulate(cs.Matmul(m=size, n=size, k=1), inputs=inputs)


def run_on_slow_platform(run):
    """Run a matmul where a byte takes 100,000 cycles from GM, and 100 times that to fill L2."""
    overrides = {"clock_mhz": 1e6, "gm_gb_per_s": 0.01, "l2_gb_per_s": 0.01, "l2_fill_factor": 100}
    run(cs.Matmul(m=128, n=256, k=100_000), platform=attrs.evolve(cs.platform(), **overrides))


def emit_endlessly(builder, core):
    while True:
        ck.pipe_barrier(builder, ck.VECTOR)


def loop_endlessly(builder, core):
    size = 64 + core
    while size > 16:
        size //= 1
    ck.pipe_barrier(builder, ck.VECTOR)


def emit_in_last_unit(builder, core, unit):
    if unit == 3 * batches.BATCH_UNITS:
        ck.pipe_barrier(builder, ck.VECTOR)


def make_kernel(body, vector_cores=1, **options):
    kernel = ck.Kernel(vector_cores=vector_cores, **options)
    kernel.body(body)
    return kernel


def run_body(body, **options):
    cs.estimate(make_kernel(body, **options))


def run_endless_interpreted_body():
    with pytest.MonkeyPatch.context() as patch:  # the real limit takes too long to reach here
        patch.setattr(batches, "MAX_RECORDED_INSTRUCTIONS", 40_000)
        run_body(emit_endlessly, jit=False)


LIMIT_CASES = {
    "extent": (lambda: cs.Matmul(m=2**31, n=1, k=1), r"m must be in \[1, 2147483647\]"),
    "taps": (
        lambda: cs.Conv3d(input_shape=(1, 1, 2**30), weight_shape=(1, 1, 2**21)),
        "at most 1,048,576 taps",
    ),
    "rank": (lambda: cs.Add(input0_shape=(1,) * 9, input1_shape=()), "9 axes, and the limit is 8"),
    "GM": (lambda: cs.tune(cs.Matmul(m=2**30, n=2**30, k=2**30)), "GM needs .* split the problem"),
    "declared tensor": (
        lambda: ck.Kernel(vector_cores=1).input("x", (2**30, 2**30), "float16"),
        r"limit is 2\*\*40",
    ),
    "host memory": (lambda: simulate_outer_product(100_000), "host cannot allocate; omit inputs"),
    "estimate": (lambda: cs.estimate(HUGE_MATMUL, SMALLEST_TILES), r"limit is 1e\+11; use larger"),
    "simulate": (lambda: cs.simulate(HUGE_MATMUL, SMALLEST_TILES), r"limit is 1e\+11; use larger"),
    "units": (
        lambda: run_body(emit_in_last_unit, jit=True, vector_cores=48, units=2**31 - 1),
        r"1.03e\+11 units of work, and the limit is 1e\+11",
    ),
    "timeline": (
        lambda: cs.simulate(LARGE_MATMUL, SMALLEST_TILES, timeline=True),
        r"limit is 2e\+07 with a timeline",
    ),
    "cycles in estimate": (
        lambda: run_on_slow_platform(cs.estimate),
        r"over 1e\+14 simulated cycles",
    ),
    "cycles in simulate": (
        lambda: run_on_slow_platform(cs.simulate),
        r"over 1e\+14 simulated cycles",
    ),
    "trace": (
        lambda: cs.write_trace(
            cs.estimate(cs.Matmul(m=640, n=640, k=640), SMALLEST_TILES), "t.json"
        ),
        "1,000,000",
    ),
    "interpreted body": (run_endless_interpreted_body, "at most 4,000,000 instructions"),
    "jitted body": (lambda: run_body(emit_endlessly, jit=True), "check that its loops end"),
    "jitted loop": (
        lambda: run_body(loop_endlessly, jit=True),
        r"loop at .*test_limits.py:\d+ exceeded the limit of 1,000,000,000 iterations",
    ),
    "sweep": (
        lambda: cs.sweep([SMALL_MATMUL], vary={"base_m": range(10**12)}),
        "more than 1,000,000 values",
    ),
    "platform file": (lambda: cs.platform(create_sparse_file("chip.toml")), "limit is 1,048,576"),
    "case file": (lambda: cs.read_cases(create_sparse_file("cases.csv")), "limit is 16,777,216"),
    ".bin": (
        lambda: cs.load_tensor(create_sparse_file("a.bin"), SMALL_MATMUL, "a", "NZ"),
        "far more than",
    ),
    ".npy": (
        lambda: cs.load_tensor(create_sparse_file("a.npy"), SMALL_MATMUL, "a"),
        "far more than",
    ),
    ".npz": (lambda: cs.load_tensor(create_zero_npz(65 << 20), SMALL_MATMUL, "a"), "far more than"),
    ".npy header": (
        lambda: cs.load_tensor(create_header_only_npy((2**40,)), SMALL_MATMUL, "a"),
        "truncated",
    ),
}


def compile_and_limit_memory():
    cs.estimate(SMALL_MATMUL), cs.simulate(SMALL_MATMUL)
    used_bytes = int(Path("/proc/self/statm").read_text().split()[5]) * resource.getpagesize()
    resource.setrlimit(resource.RLIMIT_DATA, (used_bytes + MEMORY_CAP_BYTES,) * 2)


def get_error_message(name, directory):
    os.chdir(directory)
    signal.setitimer(signal.ITIMER_PROF, CPU_CAP_SECONDS)  # SIGPROF terminates the process
    with pytest.raises(cs.CubesimError) as caught:
        LIMIT_CASES[name][0]()
    return str(caught.value)


@pytest.fixture(scope="module")
def child_pool():
    with ProcessPoolExecutor(
        1, multiprocessing.get_context("spawn"), compile_and_limit_memory
    ) as pool:
        yield pool


@pytest.mark.skipif(not Path("/proc/self/statm").exists(), reason="RLIMIT_DATA setup needs Linux")
@pytest.mark.parametrize("name", LIMIT_CASES)
def test_input_beyond_limit_raises(name, child_pool, tmp_path):
    assert re.search(
        LIMIT_CASES[name][1], child_pool.submit(get_error_message, name, tmp_path).result()
    )


def test_timeline_limit_is_inclusive(monkeypatch):
    problem = cs.Matmul(m=160, n=160, k=1600)
    count = sum(cs.estimate(problem, SMALLEST_TILES, cores=3).instructions.values())
    monkeypatch.setattr(
        instruction_limit, "TIMELINE_LIMIT", instruction_limit.LengthLimit(count, "")
    )
    timelines = cs.estimate(problem, SMALLEST_TILES, cores=3, timeline=True).timelines
    assert sum(map(len, timelines)) == count
    monkeypatch.setattr(
        instruction_limit, "TIMELINE_LIMIT", instruction_limit.LengthLimit(count - 1, "")
    )
    with pytest.raises(cs.ProblemError, match="the limit is"):
        cs.estimate(problem, SMALLEST_TILES, cores=3, timeline=True)


def test_empty_units_are_batched():
    kernel = make_kernel(emit_in_last_unit, jit=True, units=3 * batches.BATCH_UNITS + 1)
    assert [len(batch.words) > 0 for batch in cs.program(kernel).iter_batches(0)] == [0, 0, 0, 1]
    for run in (cs.estimate, cs.simulate):
        assert sum(run(kernel, timeline=True).instructions.values()) == 1


def test_dropped_result_frees_outputs_without_gc():
    """With a reference cycle, a loop over layers would hold several layers' tensors."""
    ones = np.ones((16, 16), np.float16)
    cs.simulate(SMALL_MATMUL, inputs={"a": ones, "b": ones})  # compiling keeps its callers' frames
    gc.disable()
    try:
        output = weakref.ref(cs.simulate(SMALL_MATMUL, inputs={"a": ones, "b": ones}).outputs["c"])
        assert output() is None
    finally:
        gc.enable()


def test_estimate_frees_its_verifier_without_gc():
    """With a reference cycle, each run's batch buffers would not return to their pool."""
    cs.estimate(SMALL_MATMUL)
    gc.collect()
    gc.disable()
    try:
        count = sum(type(item) is ProgramVerifier for item in gc.get_objects())
        cs.estimate(SMALL_MATMUL)
        assert sum(type(item) is ProgramVerifier for item in gc.get_objects()) == count
    finally:
        gc.enable()
