"""A harness for hand-written programs, on a platform with round numbers for manual calculation."""

import attrs
import simpy

import cubesim as cs
from cubesim.simulator.engine.compiled_driver import run_to_completion
from cubesim.simulator.engine.measurements import collect_measurements
from cubesim.simulator.engine.simpy_driver import Chip
from cubesim.simulator.engine.timing_run import TimingRun
from cubesim.simulator.machine import L0A, L0B, L0C, L1
from cubesim.simulator.program.batches import RecordedProgram
from cubesim.simulator.program.memory_plan import MemoryPlan

ROUND_NUMBER_PLATFORM = attrs.evolve(
    cs.platform("Ascend910B1"),
    clock_mhz=1000,
    issue_cycles=0,
    flag_issue_cycles=0,
    barrier_cycles=0,
    sync_all_cycles=0,
    gm_gb_per_s=1_000_000,
    l2_gb_per_s=1_000_000,
    l2_write_gb_per_s=1_000_000,
    write_back_share=0,
    l2_latency_cycles=40,
    gm_latency_cycles=100,
    gm_scatter_latency_cycles=0,
    write_latency_cycles=30,
    burst_bytes=128,
    copy_min_cycles=1,
    gm_to_l1_bytes_per_cycle=128,
    fixpipe_bytes_per_cycle=64,
    fill_bytes_per_cycle=256,
    l1_to_l0a_bytes_per_cycle=256,
    l1_to_l0b_bytes_per_cycle=128,
    load_overhead_cycles=0,
    load_latency_cycles=0,
    mmad_overhead_cycles=0,
    mmad_latency_cycles=0,
    img2col_setup_cycles=0,
    l2_fill_factor=0,
    l2_alias_factor=0,
    nd2nz_row_cycles=0,
    request_cycles=0,
    miss_cycles_per_kib=0,
    miss_block_cycles=0,
    miss_partial_line_cycles=0,
    unaligned_fixpipe_row_cycles=0,
    collision_cycles_per_kib=0,
    atomic_traffic_factor=2,
    nd2nz_bytes_per_cycle=128,
    unaligned_nd2nz_bytes_per_cycle=16,
    gm_to_ub_bytes_per_cycle=128,
    ub_to_gm_bytes_per_cycle=64,
    l0c_bytes_per_cycle=1024,
)


class ProgramHarness:
    """A memory plan with a tensor in GM, L1, L0A, L0B and L0C. `overrides` are platform fields."""

    def __init__(self, cores=1, output_elements=0, **overrides):
        self.layout = layout = MemoryPlan(
            attrs.evolve(ROUND_NUMBER_PLATFORM, **overrides), cube_cores=cores
        )
        self.gm = layout.declare_gm_tensor("x", "float16", 1 << 20, "input")
        self.scratch = layout.declare_gm_tensor("scratch", "float32", 1 << 16, "workspace")
        self.out = layout.declare_gm_tensor("out", "float16", output_elements, "output")
        self.l1 = layout.buffer("staged", L1, "float16", 1 << 16)
        self.a = layout.buffer("a", L0A, "float16", 1 << 14)
        self.b = layout.buffer("b", L0B, "float16", 1 << 14)
        self.c = layout.buffer("c", L0C, "float32", 1 << 14)

    def run(self, body, l2="cold"):
        return run_both_drivers(RecordedProgram.record(self.layout, body), l2)


def run_compiled(program, l2="cold"):
    timing_run = TimingRun(program, l2, keep_timeline=True)
    run_to_completion(timing_run)
    return collect_measurements(timing_run)


def run_both_drivers(program, l2="cold"):
    """Time `program` with both drivers, assert that they agree, and return the measurements."""
    measurements = run_compiled(program, l2)
    timing_run, env = TimingRun(program, l2), simpy.Environment()
    env.run(env.process(Chip(env, timing_run).run()))
    assert (collect_measurements(timing_run), env.now) == (measurements, measurements.cycles)
    return measurements
