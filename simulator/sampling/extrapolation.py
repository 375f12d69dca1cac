"""The extrapolation of a sampled run's time and counters to the whole program.

The skipped steps of a core take the time of its measured segments in the same section, multiplied
by the ratio of their predicted cycles. So tails and padding need not be sampled in proportion.
"""

import math
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from cubesim.platforms.support.errors import LimitError
from cubesim.simulator.engine.timing_run import TimingRun
from cubesim.simulator.jit.records import Array
from cubesim.simulator.machine import SCALAR
from cubesim.simulator.program.memory_plan import CoreKind
from cubesim.simulator.sampling.batch_passes import INSTRUCTION_COUNT
from cubesim.simulator.sampling.cost_model import fit_weights, predict_cycles
from cubesim.simulator.sampling.counters import (
    PIPE_COUNTERS,
    Counters,
    add_barrier_stall,
    apply_survey,
    get_core_counters,
    get_memory_counters,
    limit_core_counters,
    scale_counts,
)
from cubesim.simulator.sampling.sample import Segment
from cubesim.simulator.sampling.sections import Section
from cubesim.simulator.sampling.survey import Survey
from cubesim.simulator.timing.state import MAX_CYCLES


class Observation(NamedTuple):
    """The workload of some timed steps, and the increments of the counters during them."""

    workload: Array
    increments: Counters

    @property
    def cycles(self) -> int:
        """The time that the scalar unit took to issue the steps."""
        return int(self.increments["scalar_cycle"][0])


type Observations = Mapping[tuple[int, Segment], Observation]  # by (core, segment)


class _SkippedSteps(NamedTuple):
    """Steps of one core and section to add. Negative amounts remove a warm-up instead."""

    core: int
    workload: Array
    cycles: int
    basis: Observation  # the measured steps that represent them


def extrapolate_run(
    timing_run: TimingRun, sections: Sequence[Section], survey: Survey, observations: Observations
) -> None:
    """Add the skipped steps to the counters of a finished run. Raises LimitError if too long."""
    cores, sample_cycles = range(len(timing_run.cores)), int(timing_run.end_cycles.max())
    skipped_by_section = [
        list(_estimate_skipped_steps(timing_run.layout.cores, index, survey, observations))
        for index in range(len(sections))
    ]
    delays_by_phase = {section.phase: [0] * len(cores) for section in sections}
    for section, skipped_steps in zip(sections, skipped_by_section, strict=True):
        for skipped in skipped_steps:
            delays_by_phase[section.phase][skipped.core] += skipped.cycles
    if sample_cycles + sum(map(max, delays_by_phase.values())) >= MAX_CYCLES:
        raise LimitError(
            f"this kernel would take over {MAX_CYCLES:.0e} simulated cycles, which is the limit; "
            "simulate a part of the batch"
        )

    core_counters = [get_core_counters(timing_run, core) for core in cores]
    for skipped_steps in skipped_by_section:
        _add_to_memory_counters(get_memory_counters(timing_run), skipped_steps)
        for skipped in skipped_steps:
            _add_to_core_counters(core_counters[skipped.core], skipped)
    *earlier_phases, last_phase = delays_by_phase.values()
    for core, counters in enumerate(core_counters):
        for delays in earlier_phases:  # the next phase starts when the slowest core arrives
            add_barrier_stall(counters, max(delays) - delays[core])
        timing_run.end_cycles[core] += sum(map(max, earlier_phases)) + last_phase[core]
        limit_core_counters(counters, int(timing_run.end_cycles[core]))
    apply_survey(timing_run, survey)
    _scale_occupancy(timing_run, sample_cycles)


def _estimate_skipped_steps(
    core_types: Sequence[CoreKind], section_index: int, survey: Survey, observations: Observations
) -> Iterator[_SkippedSteps]:
    workloads = dict(survey.workloads[section_index])
    measured_by_type = defaultdict[CoreKind, dict[int, list[Observation]]](dict)
    for (core, segment), observation in observations.items():
        if segment.section_index == section_index:
            if segment.role == "warm-up":
                yield _SkippedSteps(core, -observation.workload, -observation.cycles, observation)
                continue
            workloads[core] = workloads[core] - observation.workload
            if segment.role == "measured":
                measured_by_type[core_types[core]].setdefault(core, []).append(observation)
    for measured_by_core in measured_by_type.values():
        measured = [item for items in measured_by_core.values() for item in items]
        pooled = _sum_observations(measured)
        weights = fit_weights(
            [item.workload.tolist() for item in measured],
            [item.cycles for item in measured],
            _get_max_weights(pooled),
        )
        for core, items in measured_by_core.items():
            basis, workload = _sum_observations(items), np.maximum(workloads[core], 0)
            basis = basis if basis.cycles else pooled
            # One core's factor is noisy, which would bias the maximum over the cores upwards.
            factor = (_get_correction(weights, basis) + _get_correction(weights, pooled)) / 2
            cycles = round(factor * predict_cycles(weights, workload.tolist()))
            yield _SkippedSteps(core, workload, max(cycles, *workload[:SCALAR]), basis)


def _get_max_weights(observation: Observation) -> list[float]:
    """Bound each pipe's weight, because a pipe cannot delay a core for longer than it is busy."""
    busy_cycles = observation.increments["busy_cycles"].tolist()
    workload = observation.workload.tolist()
    return [
        busy_cycles[index] / max(amount, 1) if index < SCALAR else math.inf
        for index, amount in enumerate(workload)
    ]


def _get_correction(weights: Sequence[float], observation: Observation) -> float:
    """Return the ratio of the measured to the predicted cycles."""
    predicted_cycles = predict_cycles(weights, observation.workload.tolist())
    return observation.cycles / predicted_cycles if predicted_cycles else 1.0


def _sum_observations(observations: Sequence[Observation]) -> Observation:
    def sum_arrays(arrays: Iterable[Array]) -> Array:
        return np.asarray(np.sum(list(arrays), axis=0))

    return Observation(
        sum_arrays(item.workload for item in observations),
        {
            name: sum_arrays(item.increments[name] for item in observations)
            for name in observations[0].increments
        },
    )


def _add_to_core_counters(counters: Counters, skipped: _SkippedSteps) -> None:
    basis = skipped.basis
    for name, counter in counters.items():
        increments = basis.increments[name]
        if name in PIPE_COUNTERS:
            for pipe, basis_cycles in enumerate(basis.workload[:SCALAR].tolist()):
                counter[pipe] += scale_counts(
                    increments[pipe], skipped.workload[pipe], basis_cycles
                )
        elif name == "scalar_busy_cycles":
            basis_count = int(basis.workload[INSTRUCTION_COUNT])
            counter += scale_counts(increments, skipped.workload[INSTRUCTION_COUNT], basis_count)
        else:
            counter += scale_counts(increments, skipped.cycles, basis.cycles)
    is_unmeasured = basis.workload[:SCALAR] == 0
    for name in ("busy_cycles", "occupied_cycles"):  # assume no contention and no latency
        counters[name] += (skipped.workload[:SCALAR] * is_unmeasured).astype(np.int64)


def _add_to_memory_counters(counters: Counters, skipped_steps: Sequence[_SkippedSteps]) -> None:
    """Add the mean of the cores' extrapolations, each of which observed the whole chip."""
    core_count = len({skipped.core for skipped in skipped_steps})
    for skipped in skipped_steps:
        denominator = skipped.basis.cycles * core_count
        for name, counter in counters.items():
            counter += scale_counts(skipped.basis.increments[name], skipped.cycles, denominator)


def _scale_occupancy(timing_run: TimingRun, sample_cycles: int) -> None:
    """Keep the sample's mean occupancy."""
    occupancy = timing_run.cores["occupancy"]
    max_bytes = occupancy["peak_bytes"] - timing_run.always_live_bytes
    mean_bytes = np.clip(occupancy["byte_cycles"] / max(sample_cycles, 1), 0, max_bytes)
    occupancy["byte_cycles"] = mean_bytes * int(timing_run.end_cycles.max())
