"""A run that times a sample of a program, and extrapolates its counters to the whole."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import attrs

from cubesim.platforms.support.errors import ProblemError
from cubesim.simulator.encoding import skip_instructions
from cubesim.simulator.engine.compiled_driver import run_to_completion
from cubesim.simulator.engine.hazard_pass import HazardPass
from cubesim.simulator.engine.timing_run import L2State, TimingRun
from cubesim.simulator.engine.validation import (
    ValidBatch,
    create_validation_contexts,
    iterate_valid_batches,
)
from cubesim.simulator.jit.records import Array
from cubesim.simulator.program.batches import JittedProgram, Program
from cubesim.simulator.sampling.batch_passes import INSTRUCTION_COUNT
from cubesim.simulator.sampling.counters import CounterRecorder
from cubesim.simulator.sampling.extrapolation import Observation, extrapolate_run
from cubesim.simulator.sampling.sample import SampledProgram, Segment, select_segments
from cubesim.simulator.sampling.sections import Section, list_sections, predict_instruction_count
from cubesim.simulator.sampling.survey import Survey, WorkloadMeter, survey_program
from cubesim.simulator.sampling.warming import CacheWarmer

type Workloads = Mapping[tuple[int, Segment], Array]  # by (core, segment)

_SURVEY_FACTOR = 16  # surveyed instructions per timed instruction
_MIN_SURVEYED_STEPS = 16
_MIN_SHARE_DIVISOR = 16  # a section gets at least this fraction of the budget, as a weight


@attrs.frozen(kw_only=True)
class Sample:
    """The part of an extrapolated run that was simulated. The counts cover all cores.

    Attributes:
        max_instructions: The requested limit.
        simulated_instructions: The instructions that were timed. Their operands were validated.
        checked_instructions: The instructions at the start of each core that were also checked for
            on-chip races and undefined data. Accesses to GM were not checked.
    """

    max_instructions: int
    simulated_instructions: int
    checked_instructions: int


class SampledRun(NamedTuple):
    """A finished run whose counters are extrapolated, and the sample that they come from."""

    timing_run: TimingRun
    sample: Sample


def predict_length(program: Program) -> int | None:
    """Return a rough instruction count, or None if `program` cannot be sampled."""
    if not (isinstance(program, JittedProgram) and program.sampling_rules):
        return None
    sections = list_sections(program.sampling_rules)
    return sum(predict_instruction_count(program, section) for section in sections)


def run_sample(program: Program, l2: L2State, max_instructions: int) -> SampledRun | None:
    """Return a finished run with extrapolated counters, or None if `program` fits the limit.

    Raises ProblemError if `program` is too long and cannot be sampled.
    """
    if not (isinstance(program, JittedProgram) and program.sampling_rules):
        _validate_length(program, max_instructions)
        return None
    sections = list_sections(program.sampling_rules)
    predicted_counts = [predict_instruction_count(program, section) for section in sections]
    step_budgets = _allocate_steps(sections, predicted_counts, _SURVEY_FACTOR * max_instructions)
    survey = survey_program(
        program, sections, [max(budget, _MIN_SURVEYED_STEPS) for budget in step_budgets]
    )
    total_count = survey.counters["instruction_counts"].sum()
    if total_count <= max_instructions:
        return None
    sampled_program, workloads = _select_sample(program, sections, survey, max_instructions)
    if not any(segment.role == "measured" for segment in sampled_program.segments):
        return None
    checked_count = _check_first_batches(program)
    timing_run = TimingRun(sampled_program, l2, verifier=_OperandVerifier(sampled_program))
    warmer = CacheWarmer(program, sampled_program, timing_run)
    sampled_program.on_segment_start = warmer.enter_segment
    recorder = CounterRecorder(timing_run)
    sampled_program.on_segment_end = recorder.record_segment
    run_to_completion(timing_run)
    simulated_count = int(timing_run.state["instruction_counts"].sum())
    observations = {key: Observation(workloads[key], recorder.increments[key]) for key in workloads}
    extrapolate_run(timing_run, sections, survey, observations)
    sample = Sample(
        max_instructions=max_instructions,
        simulated_instructions=simulated_count,
        checked_instructions=checked_count,
    )
    return SampledRun(timing_run, sample)


def _validate_length(program: Program, max_instructions: int) -> None:
    instruction_count = 0
    for core in range(len(program.layout.cores)):
        for batch in program.iter_batches(core):
            instruction_count += skip_instructions(batch.words, len(batch.words))[1]
            if instruction_count > max_instructions:
                raise ProblemError(
                    f"this kernel has more than max_instructions={max_instructions:,} "
                    "instructions, and only built-in operators can be sampled; omit "
                    "max_instructions, or give the kernel a smaller problem"
                )


def _allocate_steps(
    sections: Sequence[Section], instruction_counts: Sequence[int], budget: int
) -> list[int]:
    """Return the steps of each section that together have about `budget` instructions."""
    if sum(instruction_counts) <= budget:
        return [section.step_count for section in sections]
    min_weight = sum(instruction_counts) // _MIN_SHARE_DIVISOR
    weights = [max(count, min_weight, 1) for count in instruction_counts]
    step_budgets, total_weight = [0] * len(sections), sum(weights)
    for index in sorted(range(len(sections)), key=instruction_counts.__getitem__):
        count = max(instruction_counts[index], 1)
        share = min(budget * weights[index] // total_weight, count)
        step_budgets[index] = sections[index].step_count * share // count
        budget, total_weight = budget - share, total_weight - weights[index]
    return step_budgets


def _select_sample(
    program: JittedProgram, sections: Sequence[Section], survey: Survey, max_instructions: int
) -> tuple[SampledProgram, Workloads]:
    """Return the largest sample within `max_instructions`, or else the smallest one."""
    assert program.sampling_rules
    counts = [survey.count_instructions(index) for index in range(len(sections))]
    meter, budget = WorkloadMeter(program), max_instructions
    while True:
        budget -= budget // 32 + 1
        step_budgets = _allocate_steps(sections, counts, max(budget, 0))
        segments = [
            segment
            for index, section in enumerate(sections)
            for segment in select_segments(
                index, section.step_count, step_budgets[index], program.sampling_rules.edge_steps
            )
        ]
        sampled_program = SampledProgram(program, sections, segments)
        workloads = {
            (core, segment): meter.measure_workload(batches)
            for core in range(len(program.layout.cores))
            for segment, batches in sampled_program.iter_segments(core)
        }
        instruction_count = _count_instructions(workloads)
        if instruction_count <= max_instructions or not any(step_budgets):
            return sampled_program, workloads
        budget = budget * max_instructions // instruction_count


def _count_instructions(workloads: Workloads) -> int:
    return sum(int(workload[INSTRUCTION_COUNT]) for workload in workloads.values())


def _check_first_batches(program: Program) -> int:
    """Check each core's first batch for hazards, and return the number of instructions checked."""
    for is_exact in (program.reservation.has_aliases, True):  # the exact pass raises HazardError
        hazard_pass = HazardPass(program, is_exact)
        instruction_count, is_clean = 0, True
        for core in range(len(program.layout.cores)):
            batch = next(hazard_pass.iterate_tracked_batches(core))
            is_clean &= hazard_pass.check_batch(core, batch)
            instruction_count += batch.instruction_count
        if is_clean:
            break
    return instruction_count


class _OperandVerifier:
    """Validates operands only, because the data that skipped steps would write is missing."""

    def __init__(self, program: Program) -> None:
        contexts = create_validation_contexts(program.layout)
        self._streams = [
            iterate_valid_batches(program, core, contexts) for core in range(len(contexts))
        ]

    def read_batch(self, core: int) -> ValidBatch:
        return next(self._streams[core])

    def finish(self) -> None:
        """Do nothing: the GM accesses of a sample are incomplete."""
