"""Jitted passes over a batch that is not timed, or not yet."""

from cubesim.simulator.encoding import (
    INSTRUCTIONS,
    dispatch_cost,
    dispatch_pipe,
    get_opcode,
    get_word_count,
)
from cubesim.simulator.instructions.sync import SetFlag, WaitFlag
from cubesim.simulator.jit.decorators import jit_entry_point
from cubesim.simulator.jit.records import Array
from cubesim.simulator.machine import SCALAR, get_flag_index
from cubesim.simulator.timing.memory import touch_lines
from cubesim.simulator.timing.state import TRANSFER

# The indices of a workload vector. Those below SCALAR hold that pipe's cycles without contention.
INSTRUCTION_COUNT, TRANSFER_COUNT, WORKLOAD_LENGTH = SCALAR, SCALAR + 1, SCALAR + 2

_SET_FLAG, _WAIT_FLAG = INSTRUCTIONS.index(SetFlag), INSTRUCTIONS.index(WaitFlag)


@jit_entry_point
def add_workload(chips: Array, words: Array, workload: Array, warmed_chips: Array) -> None:
    """Add a batch to `workload`, and to the instruction, traffic and MAC counts of `chips[0]`.

    Its transfers also update the L2 of `warmed_chips[0]`, unless that array is empty.
    """
    chip, cursor = chips[0], 0
    entry = chip.scalar_entry
    while cursor < len(words):
        opcode = get_opcode(words[cursor])
        if opcode != _SET_FLAG and opcode != _WAIT_FLAG:
            dispatch_cost(words, cursor, (chip, entry))
            if entry.action <= TRANSFER:
                workload[min(dispatch_pipe(words, cursor, ()), SCALAR - 1)] += entry.cycles
                workload[TRANSFER_COUNT] += entry.action == TRANSFER
            if entry.action == TRANSFER and len(warmed_chips):
                touch_lines(warmed_chips[0].memory, entry)
        chip.instruction_counts[opcode] += 1
        workload[INSTRUCTION_COUNT] += 1
        cursor += get_word_count(words[cursor])


@jit_entry_point
def remove_unpaired_flags(words: Array, is_flag_set: Array) -> int:
    """Remove in place each wait for a clear flag and each set of a set flag. Return the length.

    Their partners were in skipped units. `is_flag_set` carries the state between batches.
    """
    cursor = length = 0
    while cursor < len(words):
        opcode, word_count = get_opcode(words[cursor]), get_word_count(words[cursor])
        is_kept = True
        if opcode == _SET_FLAG or opcode == _WAIT_FLAG:
            flag = get_flag_index(words[cursor + 1], words[cursor + 2], words[cursor + 3])
            is_kept = is_flag_set[flag] != (opcode == _SET_FLAG)
            is_flag_set[flag] = opcode == _SET_FLAG
        if is_kept:
            for offset in range(word_count):
                words[length + offset] = words[cursor + offset]
            length += word_count
        cursor += word_count
    return length
