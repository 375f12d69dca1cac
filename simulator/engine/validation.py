"""Operand validation of a core's batches, and their reordering for sequential execution."""

from collections.abc import Iterator
from typing import NamedTuple, Protocol

import numpy as np

from cubesim.simulator.checks.operands import ValidationContext
from cubesim.simulator.checks.state import NO_FAULT, HazardState
from cubesim.simulator.encoding import (
    decode_instructions,
    dispatch_check,
    encode_header,
    get_word_count,
)
from cubesim.simulator.engine import diagnostics
from cubesim.simulator.engine.reordering import ReorderBuffer
from cubesim.simulator.jit.background import compile_in_background
from cubesim.simulator.jit.decorators import jit_entry_point
from cubesim.simulator.jit.records import Array, allocate_records, view_span
from cubesim.simulator.program.batches import Batch, Program
from cubesim.simulator.program.memory_plan import MemoryPlan

_UNUSED_STATES = allocate_records(HazardState)  # for validation without tracking


class ValidBatch(NamedTuple):
    """A batch of encoded instructions whose operands are valid."""

    words: Array  # in program order, as the scalar unit issues them
    executable_words: Array  # reordered so that each flag's sets and waits alternate
    is_last: bool
    fraction_done: float
    instruction_count: int  # cumulative, including this batch
    sync_count: int  # cumulative count of SyncAll instructions
    has_cross_core_flags: bool  # in this batch or an earlier one
    tracked_word_count: int = 0  # the prefix of `executable_words` that validation has tracked


class Tracker(Protocol):
    """The owner of the cores' HazardState records; see `HazardPass`."""

    states: Array

    def flush_gm_log(self, core: int, access_count: int) -> None: ...


def create_validation_contexts(layout: MemoryPlan) -> Array:
    """Create a ValidationContext record for each core."""
    contexts = allocate_records(ValidationContext, len(layout.cores))
    layout.bind_tables(contexts)
    contexts["vector_alignment_bytes"] = layout.platform.vector_alignment_bytes
    masks = {
        core_type: [sum(1 << index for index in indices) for indices in core_type]
        for core_type in set(layout.cores)
    }
    contexts["pipes"] = [masks[core_type][0] for core_type in layout.cores]
    contexts["memories"] = [masks[core_type][1] for core_type in layout.cores]
    return contexts


def iterate_valid_batches(program: Program, core: int, contexts: Array) -> Iterator[ValidBatch]:
    """Yield the validated batches of `core`.

    Raises HazardError for an invalid operand, and DeadlockError for a WaitFlag that never
    completes.
    """
    return validate_batches(program, core, contexts, program.iter_batches(core))


def validate_batches(
    program: Program,
    core: int,
    contexts: Array,
    batches: Iterator[Batch],
    tracker: Tracker | None = None,
) -> Iterator[ValidBatch]:
    """Apply `iterate_valid_batches` to `batches`, in place of the program's own.

    With a `tracker`, the same loop tracks instructions until the first fault, cross-core flag or
    WaitFlag that precedes its SetFlag.
    """
    reorder_buffer, states = None, tracker.states if tracker else _UNUSED_STATES
    for words, is_last, fraction_done in batches:
        cursor = tracked_word_count = 0
        while True:
            cursor, tracked_word_count, logged_count, is_invalid, has_early_wait, progress = (
                _validate_batch(
                    contexts, states, core, words, (cursor, tracked_word_count), tracker is not None
                )
            )
            if is_invalid:
                instruction = next(decode_instructions(words[cursor:]))
                raise diagnostics.make_operand_error(
                    program, core, progress[0], instruction, contexts[core]
                )
            if tracker and logged_count:
                tracker.flush_gm_log(core, logged_count)
            if cursor == len(words):
                break
        if reorder_buffer is None and has_early_wait:
            reorder_buffer = ReorderBuffer(
                program, core, words, contexts["pending_set_counts"][core]
            )
        executable_words = reorder_buffer.reorder(words, is_last) if reorder_buffer else words
        yield ValidBatch(
            words, executable_words, is_last, fraction_done, *progress, tracked_word_count
        )


def _make_example_arguments() -> tuple[object, ...]:
    contexts, words = allocate_records(ValidationContext), np.empty(0, np.int64)
    return contexts, _UNUSED_STATES, 0, words, (0, 0), False


@compile_in_background(_make_example_arguments)
@jit_entry_point
def _validate_batch(
    contexts: Array, states: Array, core: int, words: Array, cursors: tuple[int, int], tracks: bool
) -> tuple[int, int, int, bool, bool, tuple[int, int, bool]]:
    """Validate and number instructions until one is invalid, or the batch or the GM log ends.

    `cursors` holds the word offsets up to which the batch is validated, and tracked without a
    fault. Returns both, then the logged access count, whether an instruction is invalid, whether
    any WaitFlag preceded its SetFlag, and the three cumulative fields of ValidBatch.
    """
    context, state = contexts[core], states[core if tracks else 0]
    cursor, tracked_cursor = cursors
    context.is_tracking, state.gm_access_count = tracks and state.fault.code == NO_FAULT, 0
    while cursor < len(words):
        context.instructions += 1
        header = words[cursor]
        dispatch_check(words, cursor, (context, state))
        if context.is_invalid:
            break
        words[cursor] = encode_header(header, context.pipe, context.instructions)
        cursor += get_word_count(header)
        if state.fault.code != NO_FAULT:
            context.is_tracking = False
        elif context.is_tracking:
            tracked_cursor = cursor
            if state.gm_access_count == len(view_span(state.gm_accesses)):
                break
    return (
        cursor,
        tracked_cursor,
        state.gm_access_count,
        context.is_invalid != 0,
        context.has_early_wait != 0,
        (context.instructions, context.sync_count, context.has_cross_core_flags != 0),
    )
