"""The critical path, against chains computed by hand."""

import random

import attrs
import pytest

import cubesim as cs
import cubesim.kernel as ck
from cubesim.simulator import find_critical_path
from tests.support.mixed_kernels import MixedKernel
from tests.support.report_cases import RESULT_FACTORIES
from tests.support.user_kernels import emit_flag_pair, find_source_location, make_scale_kernel

# A vector instruction of n float32 repeats takes 20 + n cycles, and any issue takes 1 cycle.
PLATFORM = attrs.evolve(
    cs.platform("Ascend910B1"),
    issue_cycles=1,
    flag_issue_cycles=1,
    barrier_cycles=5,
    sync_all_cycles=300,
    cross_core_latency_cycles=70,
    vector_overhead_cycles=20,
)


def make_vector_kernel(emit, core_count=1):
    """Return a kernel whose body is `emit(builder, core, fill)`; `fill(n)` takes 20 + n cycles."""
    kernel = ck.Kernel(vector_cores=core_count)
    buffers = [kernel.buffer(f"buffer_{index}", "UB", 64 * 100, "float32") for index in range(6)]

    @kernel.body
    def body(builder, core):
        unused_buffers = iter(buffers)
        emit(builder, core, lambda n: ck.duplicate(builder, next(unused_buffers), 0.0, 64 * n))

    return kernel


def find_path_cycles(emit, core_count=1, **fields):
    result = cs.estimate(
        make_vector_kernel(emit, core_count), platform=attrs.evolve(PLATFORM, **fields)
    )
    return cs.explain_result(result).critical_path_cycles


def test_critical_path_follows_barriers():
    def emit(builder, core, fill):
        fill(30)
        ck.pipe_barrier(builder, ck.VECTOR)
        fill(10)
        ck.pipe_barrier(builder, ck.ALL_PIPES)
        fill(5)

    assert find_path_cycles(emit) == {"VECTOR": 50 + 30 + 25, "barrier": 10, "SCALAR": 2}


def test_critical_path_follows_flag_to_scalar():
    def emit(builder, core, fill):
        fill(30)
        emit_flag_pair(builder, ck.VECTOR, ck.SCALAR)
        fill(10)

    assert find_path_cycles(emit) == {"VECTOR": 50 + 30, "SCALAR": 2}


def test_critical_path_follows_full_queue():
    def emit(builder, core, fill):
        for _ in range(3):
            fill(80)
        for _ in range(300):
            ck.pipe_barrier(builder, ck.MTE2)

    # The third fill issues once the second has started, and the barriers are issued after it.
    cycles = find_path_cycles(emit, queue_depth=1, barrier_cycles=0)
    assert cycles == {"VECTOR": 100, "SCALAR": 1 + 1 + 300}


def test_critical_path_crosses_sync_all_to_latest_core():
    def emit(builder, core, fill):
        fill(80 if core == 0 else 10)
        ck.sync_all(builder)
        fill(5 if core == 0 else 40)

    assert find_path_cycles(emit, 2) == {"sync_all": 300, "VECTOR": 100 + 60, "SCALAR": 2}


def test_critical_path_crosses_cross_core_flag_to_latest_sender():
    def emit(builder, core, fill):
        fill(10 if core == 0 else 80)
        ck.cross_core_set_flag(builder, 0, ck.VECTOR, 3)
        ck.cross_core_wait_flag(builder, 3)
        fill(40 if core == 0 else 5)

    assert find_path_cycles(emit, 2) == {"VECTOR": 100 + 60, "cross-core flag": 70, "SCALAR": 2}


@pytest.mark.parametrize("run", RESULT_FACTORIES)
def test_critical_path_sums_to_cycles(run):
    result = RESULT_FACTORIES[run]()
    path = find_critical_path(result.job.get_program(), result.l2)
    assert sum(path.cycles_by_cause.values()) == result.cycles
    assert all(cycles > 0 for cycles in path.cycles_by_cause.values())
    assert sum(path.cycles_by_line.values()) in (0, result.cycles)


@pytest.mark.parametrize("seed", range(5))
def test_critical_path_includes_every_mmad_of_single_buffered_loop(seed):
    rng = random.Random(seed)
    problem = cs.Matmul(m=32, n=32, k=16 * rng.randint(2, 20))
    tiling = cs.MatmulTiling(
        base_m=32, base_n=32, base_k=16, al0_buffers=1, step_ka=rng.randint(1, 4)
    )
    # With one L0 slot and a dominant Mmad, every Mmad is on the path.
    platform = attrs.evolve(PLATFORM, mmad_latency_cycles=10_000, mmad_overhead_cycles=10)
    result = cs.estimate(problem, tiling, platform=platform, cores=1)
    cube_cycles = cs.explain_result(result).critical_path_cycles["CUBE"]
    assert cube_cycles == problem.k // 16 * (10_000 + 10 + 2 * 2)


def test_critical_path_by_line_names_the_body_lines():
    result = cs.estimate(make_scale_kernel(tiles=6), platform=PLATFORM)
    explanation = cs.explain_result(result)
    cycles_by_line = explanation.critical_path_cycles_by_line
    assert sum(cycles_by_line.values()) == result.cycles
    path = make_scale_kernel.__code__.co_filename
    assert next(iter(cycles_by_line)) == find_source_location(path, "data_copy(builder, source")


@pytest.mark.parametrize("seed", range(8))
def test_critical_path_of_mixed_kernel_sums_to_cycles(seed):
    case = MixedKernel(random.Random(seed))
    result = cs.estimate(case.build(), platform=case.platform)
    explanation = cs.explain_result(result)
    assert sum(explanation.critical_path_cycles.values()) == result.cycles
    assert sum(explanation.critical_path_cycles_by_line.values()) == result.cycles
