"""Limits on a program's length, enforced before most of it has been timed."""

from typing import NamedTuple

from cubesim.platforms.support.errors import LimitError
from cubesim.simulator.engine.validation import (
    ValidBatch,
    create_validation_contexts,
    iterate_valid_batches,
)
from cubesim.simulator.program.batches import Program

_MAX_COUNTED_INSTRUCTIONS = 20_000_000  # beyond this, the total is extrapolated


class LengthLimit(NamedTuple):
    """A maximum instruction count, and the remedy that ends its error message."""

    instructions: int
    message_suffix: str

    def validate_count(self, count: float, unit_name: str) -> None:
        """Raise LimitError if `count` exceeds the limit."""
        if count > self.instructions:
            raise LimitError(
                f"this kernel would run about {count:.2e} {unit_name}, and the limit is "
                f"{self.instructions:.0e}{self.message_suffix}"
            )


RUN_LIMIT = LengthLimit(10**11, "; use larger tiles, or simulate a part of the batch")
TIMELINE_LIMIT = LengthLimit(
    _MAX_COUNTED_INSTRUCTIONS,
    " with a timeline; pass timeline=False, which still allows traces and plots",
)


class InstructionLimit:
    """Extrapolates a program's length from its batches, and counts it if that exceeds the limit."""

    def __init__(self, program: Program, keeps_timeline: bool) -> None:
        # Units are limited too, because a unit can take time without emitting an instruction.
        RUN_LIMIT.validate_count(program.unit_count, "units of work")
        self._program, self._limit = program, TIMELINE_LIMIT if keeps_timeline else RUN_LIMIT
        self._estimated_counts, self._estimated_total = [0] * len(program.layout.cores), 0
        self._is_counted = False
        self.fractions_read = [0.0] * len(program.layout.cores)  # by the pass that is furthest

    def update(self, core: int, batch: ValidBatch) -> None:
        """Update the estimate for `core`. Raises LimitError if the program is too long."""
        estimated_count = int(batch.instruction_count / batch.fraction_done)
        self._estimated_total += estimated_count - self._estimated_counts[core]
        self._estimated_counts[core] = estimated_count
        self.fractions_read[core] = max(self.fractions_read[core], batch.fraction_done)
        if not self._is_counted and self._estimated_total > self._limit.instructions:
            self._limit.validate_count(self._count_instructions(), "instructions")
            self._is_counted = True

    def _count_instructions(self) -> float:
        budget = min(self._limit.instructions, _MAX_COUNTED_INSTRUCTIONS)
        contexts, total_count = create_validation_contexts(self._program.layout), 0.0
        for core in range(len(contexts)):
            for batch in iterate_valid_batches(self._program, core, contexts):
                if batch.instruction_count > budget:
                    break
            budget -= batch.instruction_count
            total_count += batch.instruction_count / batch.fraction_done
        return total_count
