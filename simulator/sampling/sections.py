"""The division of a program into sections, and the positions at which a section is sampled."""

import math
from collections.abc import Iterator, Mapping
from itertools import pairwise
from typing import NamedTuple

from cubesim.simulator.encoding import skip_instructions
from cubesim.simulator.program.batches import Batch, JittedProgram, SamplingRules

# 2**64 divided by the golden ratio. Its multiples modulo 2**64 are evenly spread.
_GOLDEN_MULTIPLIER, _GOLDEN_BITS = 0x9E3779B97F4A7C15, 64
_MAX_PROBES, _NONEMPTY_PROBES = 2048, 32
_COPRIME_FACTORS = math.factorial(64)  # a stride shares no factor with a loop of up to 64 steps


class Section(NamedTuple):
    """Consecutive steps of one phase, which all of the section's cores execute.

    Attributes:
        phase: The phase index.
        step_count: The number of steps.
        first_units: The unit at which the section starts, by core index.
        step_units: The units of one step, by core index.
    """

    phase: int
    step_count: int
    first_units: Mapping[int, int]
    step_units: Mapping[int, int]

    def iter_batches(
        self, program: JittedProgram, core: int, steps: range, builder_state: bytearray
    ) -> Iterator[Batch]:
        """Emit the consecutive `steps` of `core`."""
        first_unit, step_units = self.first_units[core], self.step_units[core]
        start, end = first_unit + steps.start * step_units, first_unit + steps.stop * step_units
        return program.iter_unit_batches(core, start, end, builder_state)


def list_sections(rules: SamplingRules) -> list[Section]:
    """Split each phase wherever a core runs out of steps, so that a tail is sampled separately."""
    step_units = dict(enumerate(rules.step_units or [1] * len(rules.phase_units)))
    phase_starts, sections = [0] * len(step_units), []
    for phase, unit_counts in enumerate(zip(*rules.phase_units, strict=True)):
        for start, end in pairwise(
            sorted({0, *(units // step_units[core] for core, units in enumerate(unit_counts))})
        ):
            first_units = {
                core: phase_starts[core] + start * step_units[core]
                for core, units in enumerate(unit_counts)
                if units >= end * step_units[core]
            }
            sections.append(Section(phase, end - start, first_units, step_units))
        phase_starts = [sum(pair) for pair in zip(phase_starts, unit_counts, strict=True)]
    return sections


def predict_instruction_count(program: JittedProgram, section: Section) -> int:
    """Return a rough instruction count of `section`, from a few steps. An empty step counts 1."""
    cores, state = list(section.first_units), program.create_builder_state()
    step_total = section.step_count * len(cores)
    instruction_count = nonempty_count = probe_count = 0
    while probe_count < min(step_total, _MAX_PROBES) and nonempty_count < _NONEMPTY_PROBES:
        probe_count += 1
        fraction = probe_count * _GOLDEN_MULTIPLIER % (1 << _GOLDEN_BITS)
        core_index, step = divmod(fraction * step_total >> _GOLDEN_BITS, section.step_count)
        batches = section.iter_batches(program, cores[core_index], range(step, step + 1), state)
        step_instructions = sum(skip_instructions(words, len(words))[1] for words, *_ in batches)
        instruction_count += max(step_instructions, 1)
        nonempty_count += step_instructions > 0
    return instruction_count * step_total // probe_count


def spread_ranges(steps: range, range_count: int, length: int) -> list[range]:
    """Return `range_count` disjoint ranges of `length` steps, evenly spaced within `steps`.

    The stride is made coprime to the short loops of a kernel, which would otherwise be sampled at
    the same iteration every time.
    """
    stride = len(steps) // range_count
    candidates = range(stride, max(length - 1, stride - stride // 8), -1)
    stride = next((size for size in candidates if math.gcd(size, _COPRIME_FACTORS) == 1), stride)
    first = steps.start + (len(steps) - (range_count - 1) * stride - length) // 2
    starts = range(first, first + range_count * stride, stride)
    return [range(start, start + length) for start in starts]
