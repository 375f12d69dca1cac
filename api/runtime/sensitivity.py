"""Prediction, from a run's counters alone, of the speed-up from doubling each resource.

Each pipe's busy time is divided among the platform fields that it depends on. The pipes then
overlap as well as they did in the run. benchmarks/diagnosis.py measures the accuracy.
"""

from collections.abc import Mapping

from cubesim.platforms.dtypes import FRACTAL_LINES
from cubesim.runtime.activities import (
    Activity,
    add_activities,
    make_activity,
    overlap_activities,
    scale_activity,
)
from cubesim.runtime.metrics import RunMetrics
from cubesim.simulator import DTYPE_NAMES, MEMORY_NAMES, PipeUsage

# Empirical weights, chosen on seed 1 of the benchmark.
_QUEUEING_WEIGHT = 0.5  # the part of the wait for L2 or GM that doubling it removes, at most
_BANDWIDTH_SLACK_WEIGHT = 0.6  # the part of the time above the bandwidth bound that remains
_REQUEST_WEIGHT = 0.5  # the part of request-bound time that no other bound takes over
_HIT_WEIGHT = 0.5  # of a hit's latency against a miss's, in the latency that is exposed

_NARROWING_RATIO = 1.5  # a Fixpipe this much slower than its port writes 16-bit elements
_KIB = 1024
_K_FIELDS = {"float32": "float32_k_per_cycle", "int8": "int8_k_per_cycle"}
_PORT_PATHS = {
    "l1_to_l0a_bytes_per_cycle": "L1->L0A",
    "l1_to_l0b_bytes_per_cycle": "L1->L0B",
    "gm_to_l1_bytes_per_cycle": "GM->L1",
    "nd2nz_bytes_per_cycle": "GM->L1",
    "gm_to_ub_bytes_per_cycle": "GM->UB",
    "fixpipe_bytes_per_cycle": "L0C->GM",
    "l1_to_gm_bytes_per_cycle": "L1->GM",
    "ub_to_gm_bytes_per_cycle": "UB->GM",
}


def predict_speedups(result: RunMetrics) -> dict[str, float]:
    """Return the predicted speed-up of each relevant platform field, in descending order."""
    if not result.cycles:
        return {}
    startup, shared = _get_startup_activity(result), _list_shared_activities(result)
    serial = add_activities(startup, _get_synchronization_activity(result))
    pipes = [
        _CoreModel(result, core_type, startup.cycles).get_pipe_activity(name, usage)
        for core_type, pipes in result.pipes_by_core_type.items()
        for name, usage in pipes.items()
        if usage.busy_cycles
    ]
    run = add_activities(serial, overlap_activities(pipes, max(result.cycles - serial.cycles, 1)))
    slack_cycles = _BANDWIDTH_SLACK_WEIGHT * (result.cycles - max(cycles for cycles, _ in shared))
    speedups = {}
    for field, saved_cycles in ({"issue_cycles": 0.0} | run.savings).items():
        bound_cycles = max(cycles - savings.get(field, 0) for cycles, savings in shared)
        cycles = max(result.cycles - saved_cycles, bound_cycles + slack_cycles, 1)
        speedups[field] = result.cycles / cycles
    return dict(sorted(speedups.items(), key=lambda item: -item[1]))


def _list_shared_activities(result: RunMetrics) -> list[Activity]:
    """Return the busy times of L2's read port and of GM."""
    platform, reads = result.platform, result.read_totals
    l2_bytes = reads["l2_bytes"] + reads["missed_bytes"] * platform.l2_fill_factor
    gm_bytes = reads["missed_bytes"] + _count_written_back_bytes(result)
    return [
        make_activity(l2_gb_per_s=l2_bytes / platform.l2_bytes_per_cycle),
        make_activity(gm_gb_per_s=gm_bytes / platform.gm_bytes_per_cycle),
    ]


def _count_written_back_bytes(result: RunMetrics) -> int:
    return max(result.write_totals["missed_bytes"] - result.platform.write_back_bytes, 0)


def _get_miss_latency(result: RunMetrics) -> Activity:
    """Return the mean latency of a read that misses L2."""
    platform, reads = result.platform, result.read_totals
    if not reads["miss_count"]:
        return make_activity(l2_latency_cycles=platform.l2_latency_cycles)
    scattered_fraction = reads["scattered_miss_count"] / reads["miss_count"]
    return make_activity(
        gm_latency_cycles=platform.gm_latency_cycles,
        gm_scatter_latency_cycles=scattered_fraction * platform.gm_scatter_latency_cycles,
    )


def _get_startup_activity(result: RunMetrics) -> Activity:
    """Return the latency of the first read, during which the other pipes have no data."""
    slack_cycles = result.cycles - max(
        usage.busy_cycles - usage.latency_cycles for usage in result.labelled_pipes.values()
    )
    latency = _get_miss_latency(result)
    cycles = min(latency.cycles, slack_cycles) if result.read_totals["transfer_count"] else 0
    return scale_activity(latency, cycles)


def _get_synchronization_activity(result: RunMetrics) -> Activity:
    """Return the time of the SyncAlls, and of the signals that both core types wait for in turn."""
    platform, core_count = result.platform, len(result.core_cycles)
    wait_count = result.instructions.get("CrossCoreWaitFlag", 0) / core_count
    stall_cycles = min(
        pipes["SCALAR"].stall_cycles.get("cross-core flag", 0)
        for pipes in result.pipes_by_core_type.values()
    )
    slack_cycles = result.cycles - sum(
        max(usage.busy_cycles for usage in pipes.values())
        for pipes in result.pipes_by_core_type.values()
    )
    return make_activity(
        sync_all_cycles=result.instructions.get("SyncAll", 0)
        / core_count
        * platform.sync_all_cycles,
        cross_core_latency_cycles=min(
            wait_count * platform.cross_core_latency_cycles, stall_cycles, slack_cycles
        ),
    )


class _CoreModel:
    """The slowest core of one type, with its estimated share of the chip's counters."""

    def __init__(self, result: RunMetrics, core_type: str, startup_cycles: float) -> None:
        self._result, self._platform = result, result.platform
        self._is_cube, self._startup_cycles = core_type == "cube", startup_cycles
        self._pipes = result.pipes_by_core_type[core_type]
        cycles = result.core_cycles[result.slowest_core_by_type[core_type]]
        self._share = len(result.pipes_by_core_type) * cycles / sum(result.core_cycles)

    def get_pipe_activity(self, name: str, usage: PipeUsage) -> Activity:
        cycles = usage.busy_cycles - usage.latency_cycles - usage.contention_cycles
        match name:
            case "SCALAR":
                flag_count = self._count_instructions("SetFlag", "WaitFlag", "PipeBarrier")
                flag_cycles = min(flag_count * self._platform.flag_issue_cycles, cycles)
                return make_activity(flag_cycles, issue_cycles=cycles - flag_cycles)
            case "CUBE":
                latency = make_activity(mmad_latency_cycles=usage.latency_cycles)
                return add_activities(scale_activity(self._get_mmad_activity(), cycles), latency)
            case "MTE1":
                latency = make_activity(load_latency_cycles=usage.latency_cycles)
                return add_activities(self._get_load_activity(cycles), latency)
            case "VECTOR":
                count = self._count_instructions("Vector", "VectorRepeats", "Broadcast", "Reduce")
                overhead_cycles = min(count * self._platform.vector_overhead_cycles, cycles)
                return make_activity(
                    vector_repeat_bytes=cycles - overhead_cycles,
                    vector_overhead_cycles=overhead_cycles,
                )
            case "MTE2":
                return self._get_read_activity(cycles, usage)
            case _:
                return self._get_write_activity(name, cycles, usage)

    def _count_instructions(self, *names: str) -> float:
        return self._share * sum(self._result.instructions.get(name, 0) for name in names)

    def _get_port_activity(self, *fields: str) -> Activity:
        """Return the time of the core's bytes at the rate of each of `fields`."""
        traffic_bytes = self._result.traffic_bytes
        return make_activity(
            **{
                field: self._share
                * traffic_bytes[_PORT_PATHS[field]]
                / getattr(self._platform, field)
                for field in fields
            }
        )

    def _get_mmad_activity(self) -> Activity:
        problem, platform = self._result.problem, self._platform
        field = _K_FIELDS.get(_get_cube_dtype(self._result), "float16_k_per_cycle")
        if field == "float32_k_per_cycle" and getattr(problem, "hf32", False):
            field = "hf32_k_per_cycle"
        macs_per_cycle = FRACTAL_LINES**2 * getattr(platform, field)
        return make_activity(
            **{field: self._share * self._result.cube_macs / macs_per_cycle},
            mmad_overhead_cycles=self._count_instructions("Mmad") * platform.mmad_overhead_cycles,
        )

    def _get_load_activity(self, cycles: float) -> Activity:
        platform = self._platform
        setup_cycles = self._count_instructions("Load3d") * platform.img2col_setup_cycles
        parts = add_activities(
            self._get_port_activity("l1_to_l0a_bytes_per_cycle", "l1_to_l0b_bytes_per_cycle"),
            make_activity(
                self._count_instructions("Load2d", "Load3d") * platform.load_overhead_cycles,
                img2col_setup_cycles=setup_cycles,
            ),
        )
        if setup_cycles and cycles > parts.cycles:  # the remainder is img2col's gathering
            return add_activities(parts, make_activity(img2col_gather_cycles=cycles - parts.cycles))
        return scale_activity(parts, cycles)

    def _get_read_activity(self, cycles: float, usage: PipeUsage) -> Activity:
        result, platform, totals = self._result, self._platform, self._result.read_totals
        field = "gm_to_ub_bytes_per_cycle"
        if self._is_cube and result.traffic_bytes["GM->L1"]:
            is_nd = "Nd2Nz" in result.instructions
            field = "nd2nz_bytes_per_cycle" if is_nd else "gm_to_l1_bytes_per_cycle"
        miss_cycles = self._share * totals["missed_bytes"] / _KIB * platform.miss_cycles_per_kib
        miss_cycles = min(miss_cycles, usage.contention_cycles)
        engine = add_activities(
            _get_engine_activity(self._get_port_activity(field), cycles, totals),
            make_activity(miss_cycles_per_kib=miss_cycles),
        )
        streaming = self._add_contention(
            engine, _list_shared_activities(result), usage.contention_cycles - miss_cycles, totals
        )
        hit_cycles = (totals["transfer_count"] - totals["miss_count"]) * platform.l2_latency_cycles
        latency = add_activities(
            make_activity(l2_latency_cycles=_HIT_WEIGHT * hit_cycles),
            scale_activity(
                _get_miss_latency(result), max(totals["latency_cycles"] - hit_cycles, 0)
            ),
        )
        latency_cycles = max(usage.latency_cycles - self._startup_cycles, 0)
        return add_activities(streaming, scale_activity(latency, latency_cycles))

    def _get_write_activity(self, name: str, cycles: float, usage: PipeUsage) -> Activity:
        result, platform, totals = self._result, self._platform, self._result.write_totals
        port = self._get_port_activity("ub_to_gm_bytes_per_cycle", "l1_to_gm_bytes_per_cycle")
        if name == "FIXP":
            port = self._get_port_activity("fixpipe_bytes_per_cycle")
            l0c_cycles = (
                port.cycles * platform.fixpipe_bytes_per_cycle / platform.l0c_bytes_per_cycle
            )
            if cycles > _NARROWING_RATIO * port.cycles:  # L0C's elements are wider than GM's
                port = make_activity(l0c_bytes_per_cycle=2 * l0c_cycles)
            elif l0c_cycles >= port.cycles:  # neither rate helps alone
                port = make_activity(port.cycles)
        shared = [
            make_activity(l2_write_gb_per_s=totals["l2_bytes"] / platform.l2_write_bytes_per_cycle),
            make_activity(
                gm_gb_per_s=_count_written_back_bytes(result) / platform.gm_bytes_per_cycle
            ),
        ]
        engine = _get_engine_activity(port, cycles, totals)
        streaming = self._add_contention(engine, shared, usage.contention_cycles, totals)
        return add_activities(streaming, make_activity(write_latency_cycles=usage.latency_cycles))

    def _add_contention(
        self, engine: Activity, shared: list[Activity], cycles: float, totals: Mapping[str, int]
    ) -> Activity:
        """Add to a copy engine its `cycles` of waiting for collisions and `shared` ports."""
        collision_cycles = min(self._share * totals["collision_cycles"], cycles)
        queueing_cycles = cycles - collision_cycles
        streaming = overlap_activities([engine, *shared], engine.cycles + queueing_cycles)
        for field in streaming.savings.keys() - engine.savings.keys():
            max_cycles = _QUEUEING_WEIGHT * queueing_cycles
            streaming.savings[field] = min(streaming.savings[field], max_cycles)
        return add_activities(streaming, make_activity(collision_cycles_per_kib=collision_cycles))


def _get_cube_dtype(result: RunMetrics) -> str:
    """Return the problem's dtype or, for a custom kernel, that of its first tensor in L0A."""
    if dtype := getattr(result.problem, "dtype", None):
        return str(dtype)
    tensors = result.job.get_program().layout.tensors
    dtypes = (DTYPE_NAMES[t.dtype] for t in tensors if MEMORY_NAMES[t.memory] == "L0A")
    return next(dtypes, "float16")


def _get_engine_activity(port: Activity, cycles: float, totals: Mapping[str, int]) -> Activity:
    """Divide a copy engine's `cycles` between its port, its request rate and fixed costs."""
    request_cycles = cycles * totals["request_bound_cycles"] / max(totals["engine_cycles"], 1)
    port_cycles = min(port.cycles, cycles) * (1 - request_cycles / max(cycles, 1))
    request_cycles *= _REQUEST_WEIGHT
    return add_activities(
        scale_activity(port, port_cycles),
        make_activity(cycles - port_cycles - request_cycles, request_cycles=request_cycles),
    )
