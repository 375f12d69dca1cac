"""The counters of a run that depend on timing: their recording by segment, and their scaling."""

import numpy as np

from cubesim.simulator.engine.timing_run import TimingRun
from cubesim.simulator.jit.records import Array
from cubesim.simulator.machine import GM, SCALAR
from cubesim.simulator.sampling.sample import Segment
from cubesim.simulator.sampling.survey import Survey
from cubesim.simulator.timing.state import AT_BARRIER

type Counters = dict[str, Array]

# These grow with their pipe's workload. The others of a core grow with its time.
PIPE_COUNTERS = ("busy_cycles", "contention_cycles", "occupied_cycles", "transferred_bytes")
_DIRECTIONS = ("read_totals", "write_totals")


def scale_counts(counts: Array, numerator: int, denominator: int) -> Array:
    """Return `counts * numerator // denominator` without overflow, or 0 if that divides by 0."""
    scaled = np.asarray(counts).astype(object) * numerator // denominator if denominator else 0
    return np.asarray(scaled, np.int64)


def get_core_counters(timing_run: TimingRun, core: int) -> Counters:
    """Return views of the additive counters of `core`."""
    state = timing_run.cores[core : core + 1]
    return {
        **{name: state[name] for name in ("scalar_cycle", "scalar_busy_cycles")},
        "scalar_stall_cycles": state["scalar_stall_cycles"][0],
        **{name: state["pipes"][name][0] for name in (*PIPE_COUNTERS, "stall_cycles")},
        "flag_stall_cycles": state["flags"]["stall_cycles"][0],
    }


def get_memory_counters(timing_run: TimingRun) -> Counters:
    """Return views of the chip's traffic, and of the additive counters of L2 and GM."""
    memory = timing_run.state["memory"]
    return {
        "traffic_bytes": timing_run.state["traffic_bytes"][0],
        "requested_bytes": memory["requested_bytes"],
        **{
            f"{direction}.{name}": memory[direction][name]
            for direction in _DIRECTIONS
            for name in memory[direction].dtype.names or ()
        },
    }


class CounterRecorder:
    """Records by how much the counters of a core and of the chip grow during each segment."""

    def __init__(self, timing_run: TimingRun) -> None:
        memory_counters = get_memory_counters(timing_run)
        self._counters = [
            get_core_counters(timing_run, core) | memory_counters
            for core in range(len(timing_run.cores))
        ]
        self._previous_values = list(map(_copy_counters, self._counters))
        self.increments: dict[tuple[int, Segment], Counters] = {}

    def record_segment(self, core: int, segment: Segment) -> None:
        """Record the increments since the previous segment of `core` was issued."""
        values, previous = _copy_counters(self._counters[core]), self._previous_values[core]
        self.increments[core, segment] = {name: values[name] - previous[name] for name in values}
        self._previous_values[core] = values


def _copy_counters(counters: Counters) -> Counters:
    return {name: counter.copy() for name, counter in counters.items()}


def add_barrier_stall(counters: Counters, cycles: int) -> None:
    """Stall every pipe of a core at a barrier."""
    counters["stall_cycles"][:, AT_BARRIER] += cycles
    counters["scalar_stall_cycles"][AT_BARRIER] += cycles


def limit_core_counters(counters: Counters, end_cycle: int) -> None:
    """Shrink the busy and stall cycles of each pipe until their sum is at most `end_cycle`."""
    for counter in counters.values():  # removing a warm-up can leave a small negative count
        counter.clip(min=0, out=counter)
    busy_cycles, scalar_busy_cycles = counters["busy_cycles"], counters["scalar_busy_cycles"]
    for counter in (busy_cycles, scalar_busy_cycles):
        counter.clip(max=end_cycle, out=counter)
    for name in ("contention_cycles", "occupied_cycles"):
        counters[name].clip(max=busy_cycles, out=counters[name])
    for pipe, busy_count in enumerate([*busy_cycles.tolist(), *scalar_busy_cycles.tolist()]):
        stalls = (
            counters["stall_cycles"][pipe] if pipe < SCALAR else counters["scalar_stall_cycles"]
        )
        if (stall_count := int(stalls.sum())) > end_cycle - busy_count:
            stalls[:] = scale_counts(stalls, end_cycle - busy_count, stall_count)


def apply_survey(timing_run: TimingRun, survey: Survey) -> None:
    """Store the survey's counters, and scale those of L2 and GM to agree with its traffic."""
    state, memory = timing_run.state, timing_run.state["memory"]
    surveyed, extrapolated = (
        (int(traffic[GM].sum()), int(traffic[:, GM].sum()))
        for traffic in (survey.counters["traffic_bytes"][0], state["traffic_bytes"][0])
    )
    for direction, *ratio in zip(_DIRECTIONS, surveyed, extrapolated, strict=True):
        for name in memory[direction].dtype.names or ():
            memory[direction][name] = scale_counts(memory[direction][name].clip(min=0), *ratio)
    memory["requested_bytes"] = scale_counts(
        memory["requested_bytes"], sum(surveyed), sum(extrapolated)
    )
    memory["missed_bytes"] = sum(memory[direction]["missed_bytes"] for direction in _DIRECTIONS)
    for name, total in survey.counters.items():
        state[name] = total
