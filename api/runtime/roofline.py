"""The roofline of a finished run."""

import math

from cubesim.kernels.operator import RooflineInputs
from cubesim.runtime.job import Job
from cubesim.runtime.metrics import Roofline
from cubesim.simulator import GM, TimingRun, compute_bandwidth_cycles


def compute_roofline(job: Job, work: RooflineInputs, timing_run: TimingRun) -> Roofline:
    """Return the lower bounds on the cycles that `work` takes on the job's cores."""
    read_bytes, written_bytes = work.read_bytes, work.written_bytes
    if not job.operator.has_fields:  # a custom kernel need not read all inputs, or write an inout
        written_bytes = min(written_bytes, int(timing_run.state["traffic_bytes"][0, :, GM].sum()))
        read_bytes = min(read_bytes, _bound_distinct_read_bytes(job, written_bytes, timing_run))
    bandwidth_cycles = compute_bandwidth_cycles(
        job.platform, read_bytes, written_bytes, is_l2_warm=job.l2 == "warm"
    )
    return Roofline(
        compute_cycles=math.ceil(work.compute_cycles / job.cores),
        bandwidth_cycles=math.ceil(bandwidth_cycles),
    )


def _bound_distinct_read_bytes(job: Job, written_bytes: int, timing_run: TimingRun) -> int:
    """Return an upper bound: the first access to a byte misses L2, unless it was preloaded."""
    state = timing_run.state[0]
    memory = state["memory"]
    missed_bytes = min(memory["read_missed_bytes"], memory["missed_bytes"] - written_bytes)
    preloaded_bytes = job.platform.l2_bytes if job.l2 == "warm" else 0
    return max(int(min(state["traffic_bytes"][GM].sum(), missed_bytes + preloaded_bytes)), 0)
