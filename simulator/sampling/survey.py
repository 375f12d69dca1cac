"""The survey: the workload of each section, from instructions that are emitted but not timed."""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

import numpy as np

from cubesim.platforms.support.integer_math import ceil_div
from cubesim.simulator.jit.records import Array, allocate_records, bind_span
from cubesim.simulator.program.batches import Batch, JittedProgram
from cubesim.simulator.sampling.batch_passes import (
    INSTRUCTION_COUNT,
    WORKLOAD_LENGTH,
    add_workload,
)
from cubesim.simulator.sampling.sections import Section, spread_ranges
from cubesim.simulator.timing.state import ChipState

# The fields of ChipState that do not depend on timing.
STATIC_COUNTERS = ("instruction_counts", "traffic_bytes", "cube_macs")
_MAX_RANGES = 256  # per core and section, because each costs a few calls from Python


class Survey(NamedTuple):
    """The total work of a program.

    Attributes:
        workloads: For each section, the workload vector by core index.
        counters: The totals of STATIC_COUNTERS, as arrays of Python integers.
    """

    workloads: list[dict[int, Array]]
    counters: dict[str, Array]

    def count_instructions(self, section_index: int) -> int:
        """Return the instruction count of one section, over all cores."""
        workloads = self.workloads[section_index].values()
        return sum(int(workload[INSTRUCTION_COUNT]) for workload in workloads)


class WorkloadMeter:
    """Measures the workload of batches, and accumulates STATIC_COUNTERS in `chips`."""

    def __init__(self, program: JittedProgram) -> None:
        self._layout, self.chips = program.layout, allocate_records(ChipState)
        self.chips["parameters"] = self._layout.packed_platform.parameters
        self.chips["hf32"] = self._layout.hf32
        self.chips["memory"]["line_shift"] = self._layout.platform.l2_line_bytes.bit_length() - 1
        bind_span(self.chips["tensors"], self._layout.view_table)

    def measure_workload(
        self, batches: Iterable[Batch], warmed_chips: Array | None = None
    ) -> Array:
        """Return the workload vector of `batches`, which also update the L2 of `warmed_chips`."""
        warmed_chips = self.chips[:0] if warmed_chips is None else warmed_chips
        workload = np.zeros(WORKLOAD_LENGTH, np.int64)
        for batch in batches:
            add_workload(self.chips, batch.words, workload, warmed_chips)
        return workload


def survey_program(
    program: JittedProgram, sections: Sequence[Section], step_budgets: Sequence[int]
) -> Survey:
    """Measure up to `step_budgets` steps of each section, and scale them to the section."""
    meter = WorkloadMeter(program)
    survey = Survey([], {name: meter.chips[name].astype(object) for name in STATIC_COUNTERS})
    states = [program.create_builder_state() for _ in program.layout.cores]
    for section, step_budget in zip(sections, step_budgets, strict=True):
        ranges = _select_ranges(section.step_count, step_budget)
        surveyed_count = sum(map(len, ranges))
        workloads = {}
        for core in section.first_units:
            workload = meter.measure_workload(
                batch
                for steps in ranges
                for batch in section.iter_batches(program, core, steps, states[core])
            )
            workloads[core] = workload.astype(object) * section.step_count // surveyed_count
        survey.workloads.append(workloads)
        for name, total in survey.counters.items():
            total += meter.chips[name].astype(object) * section.step_count // surveyed_count
            meter.chips[name] = 0
    return survey


def _select_ranges(step_count: int, step_budget: int) -> list[range]:
    if step_budget >= step_count:
        return [range(step_count)]
    length = ceil_div(step_budget, _MAX_RANGES)
    return spread_ranges(range(step_count), step_budget // length, length)
