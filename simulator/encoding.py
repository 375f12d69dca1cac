"""The binary encoding of a program: each instruction is a 64-bit header followed by its operands.

The dispatchers call one method of the instruction at a position, so the checks, the timing model
and the functional run are compiled once for all kernels.
"""

from collections.abc import Callable, Iterable, Iterator
from functools import cache, partial
from typing import Any, get_args

import numpy as np

from cubesim.simulator.checks.operands import ValidationContext
from cubesim.simulator.checks.state import HazardState
from cubesim.simulator.instructions import (
    INLINED_INSTRUCTIONS,
    Instruction,
)
from cubesim.simulator.instructions.fixpipe import FixpipeLayout
from cubesim.simulator.integers import PythonAddress
from cubesim.simulator.jit.decorators import (
    jit_entry_point,
    jitable,
)
from cubesim.simulator.jit.dispatch import (
    WORD_BYTES,
    make_dispatcher,
    make_encoder,
    make_lazy_dispatcher,
)
from cubesim.simulator.jit.records import Array, flatten_tuple, get_record_dtype
from cubesim.simulator.machine import Pipe
from cubesim.simulator.timing.state import ChipState, QueueEntry
from cubesim.simulator.values.storage import Storage

# Indexed by opcode.
INSTRUCTIONS: tuple[type, ...] = get_args(Instruction)
MAX_BATCH_WORDS = 1 << 27
WORD_COUNTS = tuple(1 + get_record_dtype(cls).itemsize // WORD_BYTES for cls in INSTRUCTIONS)

# Header fields from bit 0: opcode, word count, pipe, number. Validation writes the last two.
_LENGTH_SHIFT, _PIPE_SHIFT, _NUMBER_SHIFT = 6, 12, 16
_OPCODE_MASK = (1 << _LENGTH_SHIFT) - 1
_HEADERS: dict[type, int] = {
    cls: opcode | WORD_COUNTS[opcode] << _LENGTH_SHIFT for opcode, cls in enumerate(INSTRUCTIONS)
}
_INT64_RANGE = range(-(1 << 63), 1 << 63)
_INTEGER_TYPES = {int, bool, PythonAddress, Pipe, FixpipeLayout}
_FLAT_INSTRUCTIONS = {
    cls for cls in INSTRUCTIONS if _INTEGER_TYPES.issuperset(cls.__annotations__.values())
}


class BatchTooLongError(Exception):
    """Jitted code emitted more than MAX_BATCH_WORDS in one batch."""


@jitable
def get_opcode(header: int) -> int:
    return header & _OPCODE_MASK


@jitable
def get_word_count(header: int) -> int:
    return (header & ((1 << _PIPE_SHIFT) - 1)) >> _LENGTH_SHIFT


@jitable
def get_header_pipe(header: int) -> int:
    return (header & ((1 << _NUMBER_SHIFT) - 1)) >> _PIPE_SHIFT


@jitable
def get_instruction_number(header: int) -> int:
    return header >> _NUMBER_SHIFT


@jitable
def encode_header(header: int, pipe: int, number: int) -> int:
    return (header & ((1 << _PIPE_SHIFT) - 1)) | pipe << _PIPE_SHIFT | number << _NUMBER_SHIFT


@jit_entry_point
def skip_instructions(words: Array, count: int) -> tuple[int, int]:
    """Skip up to `count` instructions. Return the word position and the number skipped."""
    position = skipped_count = 0
    while position < len(words) and skipped_count < count:
        position, skipped_count = position + get_word_count(words[position]), skipped_count + 1
    return position, skipped_count


def convert_operand(cls: Any, value: object, name: str) -> Any:
    """Convert an instruction or an operand to built-in integers, or raise TypeError."""
    if cls is int or cls is bool:
        if not isinstance(value, int | np.integer | np.bool_) or int(value) >> 63 not in (0, -1):
            raise TypeError(f"{name} must be an integer of up to 64 bits, not {value!r}")
        return cls(value)
    if not isinstance(value, cls):
        raise TypeError(f"{name} must be a {cls.__name__}, not {value!r}")
    has_builtin_fields = cls in _FLAT_INSTRUCTIONS and _INTEGER_TYPES.issuperset(map(type, value))
    if has_builtin_fields and not max(map(abs, value)) >> 63:
        return value
    fields = zip(cls.__annotations__.items(), value, strict=True)
    return cls(
        *[
            convert_operand(field_type, field_value, field)
            for (field, field_type), field_value in fields
        ]
    )


def encode_instruction(instruction: Instruction) -> list[int]:
    cls = type(instruction)
    operands: Iterable[Any] = (
        instruction if cls in _FLAT_INSTRUCTIONS else flatten_tuple(instruction)
    )
    return [_HEADERS[cls], *operands]


def encode_instructions(instructions: Iterable[Instruction]) -> Array:
    return np.array(
        [word for instruction in instructions for word in encode_instruction(instruction)], np.int64
    )


def decode_instructions(words: Array) -> Iterator[Instruction]:
    stream = iter(words.tolist())
    for header in stream:
        yield _decode_value(INSTRUCTIONS[get_opcode(header)], stream)


def decode_flat_instruction(words: list[int]) -> object:
    """Decode one instruction whose operands are all of type int, faster than the general way."""
    header, *operands = words
    return INSTRUCTIONS[get_opcode(header)](*operands)


def _decode_value(cls: Any, stream: Iterator[int]) -> Any:
    if cls in (int, bool):
        return cls(next(stream))
    return cls(*[_decode_value(field, stream) for field in cls.__annotations__.values()])


@cache
def _make_check_method(cls: Any, _name: str) -> Callable[..., None]:
    """Combine `get_pipe`, `validate` and `track`, so that they share decoding and footprints."""
    get_pipe, validate, track = map(jitable, (cls.get_pipe, cls.validate, cls.track))

    def check(instruction: Instruction, context: ValidationContext, hazards: HazardState) -> None:
        context.pipe = get_pipe(instruction)
        validate(instruction, context)
        if context.is_invalid | context.has_early_wait | context.has_cross_core_flags:
            context.is_tracking = False
        elif context.is_tracking:
            hazards.instruction, hazards.pipe = context.instructions, context.pipe
            track(instruction, hazards)

    return check


# For jitted code. MAX_BATCH_WORDS is what terminates a kernel that emits in an infinite loop.
try_encode_instruction = make_encoder(_HEADERS, MAX_BATCH_WORDS, BatchTooLongError)
dispatch_pipe = make_dispatcher(
    dict(enumerate(INSTRUCTIONS)), _OPCODE_MASK, "get_pipe", returns_integer=True
)
_make_dispatcher = partial(
    make_lazy_dispatcher, INSTRUCTIONS, INLINED_INSTRUCTIONS, _OPCODE_MASK, module=__name__
)
dispatch_check = _make_dispatcher(
    "check", [ValidationContext, HazardState], get_method=_make_check_method
)
dispatch_track = _make_dispatcher("track", [HazardState])
dispatch_cost = _make_dispatcher("cost", [ChipState, QueueEntry])
dispatch_execute = _make_dispatcher("execute", [Storage])
