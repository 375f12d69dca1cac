"""Reordering of a core's instructions, so that each flag's sets and waits alternate."""

from collections import deque

import numpy as np

from cubesim.simulator.encoding import (
    decode_instructions,
    get_instruction_number,
    get_word_count,
)
from cubesim.simulator.engine import diagnostics
from cubesim.simulator.instructions import Instruction
from cubesim.simulator.instructions.sync import PipeBarrier, SetFlag, SyncAll, WaitFlag
from cubesim.simulator.jit.records import Array
from cubesim.simulator.machine import PIPE_NAMES, SCALAR, get_flag_index
from cubesim.simulator.program.batches import Program


class ReorderBuffer:
    """Defers a WaitFlag until its flag is set, and a SetFlag until its flag is clear.

    The later instructions of that pipe are deferred with it.

    Args:
        program: The program.
        core: The index of the core.
        words: The first batch to reorder.
        final_set_counts: Each flag's sets minus its waits, at the end of that batch.
    """

    def __init__(self, program: Program, core: int, words: Array, final_set_counts: Array) -> None:
        self._program, self._core = program, core
        # Sets minus waits by flag, among the issued and among the executed instructions.
        self._issued_counts = final_set_counts.tolist()
        for instruction in decode_instructions(words):
            flag, change = _get_flag_change(instruction)
            self._issued_counts[flag] -= change
        self._executed_counts = self._issued_counts.copy()
        self._queues: list[deque[tuple[Instruction, Array]]] = [deque() for _ in PIPE_NAMES]

    def reorder(self, words: Array, is_last: bool) -> Array:
        """Return the instructions that can execute now, in an executable order."""
        executable_words, cursor = [words[:0]], 0
        for instruction in decode_instructions(words):
            encoded = words[cursor : cursor + get_word_count(words[cursor])].copy()
            cursor += len(encoded)
            self._issue(instruction, encoded)
            while ready_queue := next(filter(self._is_ready, self._queues), None):
                executed_instruction, executed_words = ready_queue.popleft()
                flag, change = _get_flag_change(executed_instruction)
                self._executed_counts[flag] += change
                executable_words.append(executed_words)
            if instruction.get_pipe() == SCALAR and not isinstance(instruction, SetFlag):
                self._validate_scalar_wait()
        self._raise_deadlock_if(is_last and any(self._queues))
        return np.concatenate(executable_words)

    def _issue(self, instruction: Instruction, encoded: Array) -> None:
        flag, change = _get_flag_change(instruction)
        self._issued_counts[flag] += change
        if change > 0 and self._issued_counts[flag] > 1:
            raise diagnostics.make_double_set_error(self._program, self._core, _get_number(encoded))
        pipe = instruction.get_pipe()
        if pipe != SCALAR:
            queue_depth = self._program.layout.platform.queue_depth
            self._raise_deadlock_if(len(self._queues[pipe]) == queue_depth)
        elif isinstance(instruction, PipeBarrier | SyncAll):
            self._raise_deadlock_if(any(self._queues))
        self._queues[pipe].append((instruction, encoded))

    def _is_ready(self, queue: deque[tuple[Instruction, Array]]) -> bool:
        if not queue:
            return False
        flag, change = _get_flag_change(queue[0][0])
        return not change or self._executed_counts[flag] + change in (0, 1)

    def _validate_scalar_wait(self) -> None:
        """Raise unless SCALAR's latest instruction has executed, and only blocked pipes remain.

        The wait orders whatever executes after it. That holds for instructions behind a WaitFlag,
        whose set is yet to be issued, but not for those behind a SetFlag, which does not block.
        """
        self._raise_deadlock_if(bool(self._queues[SCALAR]))
        for instruction, encoded in (queue[0] for queue in self._queues if queue):
            if isinstance(instruction, SetFlag):
                number = _get_number(encoded)
                raise diagnostics.make_double_set_error(self._program, self._core, number)

    def _raise_deadlock_if(self, is_deadlocked: bool) -> None:
        if is_deadlocked:
            numbers = sorted(_get_number(queue[0][1]) for queue in self._queues if queue)
            raise diagnostics.make_deadlock_error(self._program, self._core, numbers)


def _get_number(encoded: Array) -> int:
    return int(get_instruction_number(encoded[0]))


def _get_flag_change(instruction: Instruction) -> tuple[int, int]:
    """Return (flag index, 1) for a set, (flag index, -1) for a wait, and otherwise (0, 0)."""
    if isinstance(instruction, SetFlag | WaitFlag):
        return get_flag_index(*instruction[:3]), 1 if isinstance(instruction, SetFlag) else -1
    return 0, 0
