"""Error messages for hazards and deadlocks.

Faults identify instructions by their 1-based number in a core's stream. Kernels are deterministic,
so an instruction is recovered by regenerating that stream.
"""

from collections.abc import Sequence
from operator import itemgetter
from types import SimpleNamespace
from typing import Protocol, cast

import numpy as np

from cubesim.platforms.support.errors import DeadlockError, HazardError
from cubesim.simulator.checks import state
from cubesim.simulator.checks.flag_events import suggest_ordering
from cubesim.simulator.checks.global_memory import HOST, GmFault
from cubesim.simulator.checks.operands import (
    InvalidOperandError,
    ValidationContext,
    get_alignment_bytes,
)
from cubesim.simulator.encoding import decode_instructions, skip_instructions
from cubesim.simulator.instructions import Instruction
from cubesim.simulator.instructions.sync import SetFlag, WaitFlag
from cubesim.simulator.machine import (
    MEMORY_NAMES,
    PIPE_NAMES,
    SCALAR,
    Footprint,
    flag_name,
    get_end_byte,
    get_flag_index,
)
from cubesim.simulator.program.batches import Program

_RACE_DESCRIPTIONS = {
    state.READ_AFTER_WRITE: ("read-after-write", "writes", "reads"),
    state.WRITE_AFTER_READ: ("write-after-read", "reads", "overwrites"),
    state.WRITE_AFTER_WRITE: ("write-after-write", "writes", "overwrites"),
}
_GM_VERBS = {
    state.READ: "reads",
    state.WRITE: "writes",
    state.ATOMIC_ADD: "adds to",
    state.ATOMIC_MAX: "applies an atomic max to",
    state.ATOMIC_MIN: "applies an atomic min to",
}


class _DataDependentInstruction(Protocol):
    def describe_data_fault(self, value: int, /) -> str: ...


def _find_instruction(program: Program, core: int, number: int) -> Instruction:
    remaining_count = number - 1
    for words, *_ in program.iter_batches(core):
        cursor, skipped_count = skip_instructions(words, remaining_count)
        remaining_count -= skipped_count
        if cursor < len(words):
            return next(decode_instructions(words[cursor:]))
    raise LookupError(f"core {core} has no instruction {number}")


def format_instruction(program: Program, core: int, number: int) -> str:
    line = program.get_source_line(core, number)
    text = program.describe(_find_instruction(program, core, number))
    return f"instruction {number}, {text}" + (f", from {line}" if line else "")


def _get_pipe_name(program: Program, core: int, number: int) -> str:
    return PIPE_NAMES[_find_instruction(program, core, number).get_pipe()]


def _format_flag(program: Program, core: int, number: int) -> str:
    instruction = _find_instruction(program, core, number)
    assert isinstance(instruction, SetFlag | WaitFlag)
    flag = get_flag_index(*instruction[:3])
    guarded = program.layout.describe(*program.layout.get_guarded_tensors(flag))
    return f"flag {flag_name(flag)}" + (f" (it guards {guarded})" if guarded else "")


def join_lines(*lines: str) -> str:
    return "\n  ".join(lines)


def make_operand_error(
    program: Program, core: int, number: int, instruction: Instruction, context: np.void
) -> HazardError:
    """Describe the invalid operand of `instruction`, given its core's ValidationContext."""
    # Repeat the validation in Python, where it raises an error with a message.
    fields = {name: context[name].tolist() for name in context.dtype.names or ()}
    fields["is_invalid"] = False  # `validate` may return early if it is set
    python_context = SimpleNamespace(**fields | program.layout.get_interpreted_tables()._asdict())
    message = (
        "an operand is too large"  # the default covers operands that overflow only in jitted code
    )
    try:
        instruction.validate(cast(ValidationContext, python_context))
    except InvalidOperandError as error:
        message, footprint = program.translate_remedy(error.args[0]), error.args[1]
        if footprint:
            message += f": {_format_footprint(program, footprint)}"
    return HazardError(
        join_lines(
            f"core {core} has an invalid instruction: {type(instruction).__name__}: {message}",
            format_instruction(program, core, number),
        )
    )


def _format_footprint(program: Program, footprint: Footprint) -> str:
    tensor = program.layout.tensors[footprint.tensor]
    pitch = f", in blocks {footprint.pitch_bytes:,} bytes apart," if footprint.blocks > 1 else ""
    alignment, memory = get_alignment_bytes(tensor.memory), MEMORY_NAMES[tensor.memory]
    alignment_note = f"; {memory} is addressed in steps of {alignment}" if alignment > 1 else ""
    return (
        f"it touches bytes {footprint.start_byte:,} to {get_end_byte(footprint):,}{pitch} of "
        f"{program.layout.describe(footprint.tensor)}, which has {tensor.size_bytes:,}"
        f"{alignment_note}"
    )


def make_data_error(program: Program, core: int, number: int, value: int) -> HazardError:
    """Describe the invalid offset or count `value`, which only the functional run can detect."""
    instruction = cast(_DataDependentInstruction, _find_instruction(program, core, number))
    return HazardError(
        join_lines(
            f"core {core} has invalid data: {instruction.describe_data_fault(value)}",
            format_instruction(program, core, number),
        )
    )


def make_deadlock_error(program: Program, core: int, numbers: Sequence[int]) -> DeadlockError:
    """Describe the flag instructions at which the pipes are blocked."""
    return DeadlockError(
        join_lines(
            f"core {core} deadlocks: no set can be reached for these waits",
            *(_format_blocked_pipe(program, core, number) for number in numbers),
            program.translate_remedy(
                "Every wait_flag needs a set_flag: check that each slot is enqueued and freed once."
            ),
        )
    )


def _format_blocked_pipe(program: Program, core: int, number: int) -> str:
    instruction, flag = (
        _find_instruction(program, core, number),
        _format_flag(program, core, number),
    )
    action = (
        f"waits for {flag}"
        if isinstance(instruction, WaitFlag)
        else f"sets {flag} again, before its previous wait can run,"
    )
    location = format_instruction(program, core, number)
    return f"{PIPE_NAMES[instruction.get_pipe()]} {action} at {location}"


def make_double_set_error(
    program: Program, core: int, number: int, earlier_number: int = 0
) -> HazardError:
    """Describe a SetFlag whose flag is still set. `earlier_number` is 0 if it is unknown."""
    earlier = [format_instruction(program, core, earlier_number)] if earlier_number else []
    return HazardError(
        join_lines(
            f"core {core} can set {_format_flag(program, core, number)} twice "
            "before it is waited for",
            *(f"first at {location}" for location in earlier),
            f"again at {format_instruction(program, core, number)}",
            program.translate_remedy(
                "A flag is one bit: put its wait_flag between the two, or use another flag_id."
            ),
        )
    )


def make_unmatched_sync_error(
    program: Program, finished_core: int, sync_count: int, waiting_core: int
) -> DeadlockError:
    """Describe a SyncAll that `finished_core` never reaches."""
    call = program.translate_remedy("sync_all")
    return DeadlockError(
        f"core {waiting_core} deadlocks at its {call} number {sync_count + 1}, because core "
        f"{finished_core} ends after {sync_count}; every core must call {call} equally often"
    )


def make_leaked_flag_error(program: Program, core: int, number: int) -> HazardError:
    """Describe a flag that is still set when its core ends."""
    return HazardError(
        join_lines(
            f"core {core} ends with {_format_flag(program, core, number)} still set, which "
            f"would leak into the next kernel; add its {program.translate_remedy('wait_flag')}",
            format_instruction(program, core, number),
        )
    )


def make_core_error(program: Program, core: int, fault: np.void) -> HazardError:
    """Describe a Fault record: undefined data, a flag set twice, or an on-chip race."""
    fault_code, number, earlier_number, tensor = map(int, fault.tolist())
    current, name = format_instruction(program, core, number), program.layout.describe(tensor)
    pipe = _get_pipe_name(program, core, number)
    if fault_code == state.LIVE_SCRATCH:
        platform = program.layout.platform
        return HazardError(
            join_lines(
                f"core {core} has live data of {name} in the last "
                f"{platform.select_scratch_bytes:,} bytes of UB, which Select uses as scratch on "
                f"{platform.label}",
                current,
                f"Keep tensors below byte {platform.ub_bytes - platform.select_scratch_bytes:,}.",
            )
        )
    if fault_code == state.WRONG_L0_DTYPE:
        return HazardError(
            join_lines(
                f"core {core} reads {name} with a dtype other than the one it was written with, "
                "which cubesim does not model in L0",
                current,
                "Reinterpret the data in L1, and load it with the dtype that Mmad reads.",
            )
        )
    if fault_code == state.UNDEFINED:
        return HazardError(
            join_lines(
                f"core {core} uses undefined data: {pipe} consumes a part of {name} that was never "
                "written, was freed, or was copied from undefined data",
                current,
                "Use the exact extents, or fill the padding with zeros first.",
            )
        )
    earlier = format_instruction(program, core, earlier_number)
    earlier_pipe = _get_pipe_name(program, core, earlier_number)
    if fault_code == state.WRONG_ROW_PITCH:
        return HazardError(
            join_lines(
                f"core {core} reads {name} with the wrong row pitch: src_rows of the Fixpipe and m "
                "of the Mmad must round up to the same multiple of 16",
                f"CUBE writes it at {earlier}",
                f"FIXP reads it at {current}",
                program.translate_remedy(
                    "An Mmad packs its result for its own m, so pass that m as src_rows."
                ),
            )
        )
    if fault_code == state.SET_TWICE:
        return make_double_set_error(program, core, number, earlier_number)
    if fault_code == state.PARTIAL_DRAIN:
        return HazardError(
            join_lines(
                f"core {core} frees {name}, which has the unit flag, before Fixpipe has read every "
                "fractal that Mmad wrote",
                f"CUBE writes it at {earlier}",
                f"FIXP frees it at {current}",
                program.translate_remedy(
                    "An unread fractal keeps its unit flag set: write out the whole tile, or "
                    "declare the queue with unit_flag=False."
                ),
            )
        )
    race, earlier_verb, verb = _RACE_DESCRIPTIONS[fault_code]
    remedy = suggest_ordering(
        program.layout.platform,
        program.layout.cores[core].pipes,
        PIPE_NAMES.index(earlier_pipe),
        PIPE_NAMES.index(pipe),
    )
    return HazardError(
        join_lines(
            f"core {core} has a {race} race on {name}",
            f"{earlier_pipe} {earlier_verb} it at {earlier}",
            f"{pipe} {verb} it at {current}",
            program.translate_remedy(f"Nothing orders the two: put {remedy} between them."),
        )
    )


def make_gm_error(program: Program, fault: GmFault) -> HazardError:
    """Describe a race or an undefined element in GM."""
    tensor_id = int(fault.access["tensor"])
    element = fault.byte // program.layout.tensors[tensor_id].element_bytes
    location = f"element {element:,} of {program.layout.describe(tensor_id)}"
    if fault.access["core"] == HOST:
        remedy = program.translate_remedy("an output must be written in full")
        return HazardError(f"no instruction writes {location}; {remedy}")
    if fault.conflicting_access is None:
        return HazardError(
            join_lines(
                f"{location} is undefined: nothing has written it yet",
                _format_gm_access(program, fault.access),
                "Write it first; an atomic operation does not clear its target.",
            )
        )
    layout, remedy = program.layout, "sync_all"
    if fault.access["core"] == fault.conflicting_access["core"]:
        remedy = "a flag or a barrier"
        first, second = sorted(
            (fault.access, fault.conflicting_access), key=itemgetter("first_instruction")
        )
        if SCALAR in (first["pipe"], second["pipe"]):
            pipes = layout.cores[first["core"]].pipes
            remedy = suggest_ordering(layout.platform, pipes, first["pipe"], second["pipe"])
    elif layout.platform.cross_core_flag_ids and len(set(layout.cores)) > 1:
        remedy = "a cross-core flag or sync_all"
    return HazardError(
        join_lines(
            f"there is a race on {location}",
            _format_gm_access(program, fault.conflicting_access),
            _format_gm_access(program, fault.access),
            program.translate_remedy(f"Nothing orders the two: put {remedy} between them."),
        )
    )


def _format_gm_access(program: Program, access: np.void) -> str:
    core, pipe, verb = int(access["core"]), PIPE_NAMES[access["pipe"]], _GM_VERBS[access["mode"]]
    instruction = format_instruction(program, core, int(access["first_instruction"]))
    return f"{pipe} of core {core} {verb} it at {instruction}"
