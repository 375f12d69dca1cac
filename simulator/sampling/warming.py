"""Functional warming: skipped steps update the contents of L2 without being timed."""

from collections import Counter
from itertools import pairwise

from cubesim.platforms.support.integer_math import ceil_div
from cubesim.simulator.engine.timing_run import TimingRun
from cubesim.simulator.program.batches import JittedProgram
from cubesim.simulator.sampling.sample import SampledProgram, Segment
from cubesim.simulator.sampling.sections import Section
from cubesim.simulator.sampling.survey import WorkloadMeter

_MAX_STEPS_PER_TIMED_STEP = 8
_MAX_TURNOVERS = 3  # the fills of the warming steps, in multiples of the capacity of L2
_ROUND_COUNT = 16  # the cores alternate this many times, to approximate their concurrency


class CacheWarmer:
    """Applies each gap between segments to L2, once half of the cores have reached its end."""

    def __init__(
        self, program: JittedProgram, sampled_program: SampledProgram, timing_run: TimingRun
    ) -> None:
        self._program, self._sections = program, sampled_program.sections
        self._chips, self._meter = timing_run.state, WorkloadMeter(program)
        self._builder_states = [program.create_builder_state() for _ in program.layout.cores]
        self._gaps = {
            segment: range(previous.steps.stop, segment.steps.start)
            for previous, segment in pairwise(sampled_program.segments)
            if segment.section_index == previous.section_index
        }
        self._arrival_counts = Counter[Segment]()
        self._window_start = self._window_fill_count = 0  # a step, and the fills before it

    def enter_segment(self, core: int, segment: Segment) -> None:
        """Count the arrival of `core` at `segment`, and warm L2 if it is the median core."""
        section, gap = self._sections[segment.section_index], self._gaps.get(segment)
        self._arrival_counts[segment] += 1
        if self._arrival_counts[segment] != ceil_div(len(section.first_units), 2):
            return
        if gap:
            self._skip_gap(section, gap, len(segment.steps))
        if gap or not segment.steps.start:
            self._window_start = segment.steps.start
            self._window_fill_count = int(self._chips[0]["memory"]["fill_count"])

    def _skip_gap(self, section: Section, gap: range, next_step_count: int) -> None:
        """Replay the end of `gap`, and age L2 for the rest at the previous window's fill rate."""
        memory = self._chips[0]["memory"]
        capacity, timed_steps = int(memory["capacity_lines"]), gap.start - self._window_start
        fill_count = int(memory["fill_count"]) - self._window_fill_count
        turnover_steps = ceil_div(capacity * timed_steps, max(fill_count, 1))
        if turnover_steps <= next_step_count:  # the timed warm-up replaces all of L2
            return
        replayed_count = min(
            _MAX_STEPS_PER_TIMED_STEP * max(timed_steps, next_step_count),
            _MAX_TURNOVERS * turnover_steps,
            len(gap),
        )
        if not memory["is_eviction_free"]:
            age = min(fill_count * (len(gap) - replayed_count) // timed_steps, capacity)
            memory["fill_count"] += age
            memory["preloaded_line_count"] = max(memory["preloaded_line_count"] - age, 0)
        self._replay_steps(section, gap[-replayed_count:])

    def _replay_steps(self, section: Section, steps: range) -> None:
        length = ceil_div(len(steps), _ROUND_COUNT)
        for start in range(0, len(steps), length):
            for core in section.first_units:
                batches = section.iter_batches(
                    self._program, core, steps[start : start + length], self._builder_states[core]
                )
                self._meter.measure_workload(batches, self._chips)
