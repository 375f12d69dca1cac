"""The builder: the instruction buffer that every builder call appends to.

The same source runs jitted or interpreted. A tensor is an integer address, so `tensor + 16` is
Ascend C's `tensor[16]`. Lengths and pitches count elements. Operand ranges are checked when the
program runs, which raises HazardError.
"""

import sys
from array import array
from collections import Counter
from types import SimpleNamespace
from typing import NamedTuple

from cubesim.platforms.support.errors import LimitError
from cubesim.simulator.encoding import convert_operand, encode_instruction, try_encode_instruction
from cubesim.simulator.instructions import Instruction
from cubesim.simulator.integers import widen_integer
from cubesim.simulator.jit.decorators import jitable, override_in_jit
from cubesim.simulator.jit.records import Array, Span, make_array_field, view_span
from cubesim.simulator.machine import (
    MAX_TENSORS,
    TensorDescriptor,
)
from cubesim.simulator.parameters import PlatformParameters

MAX_RECORDED_INSTRUCTIONS = 4_000_000
_CALL_PACKAGES = (__package__, "cubesim.simulator.jit")  # their frames are no source lines


class Builder:
    """The instruction buffer of one core. A kernel body passes it to every builder call."""

    tensors: Span[TensorDescriptor]
    parameters: Span[PlatformParameters]
    words: Span[int]
    end: int  # exceeds the length of `words` if the batch overflowed
    batch_words: int  # a batch ends after the work unit that reaches this length
    # Counters, indexed by the tensor id of a queue's first slot.
    allocations: Array | Counter[int] = make_array_field(int, MAX_TENSORS)
    dequeues: Array | Counter[int] = make_array_field(int, MAX_TENSORS)
    held: Array | Counter[int] = make_array_field(int, MAX_TENSORS)  # allocated, not freed


class InterpretedTables(NamedTuple):
    """The tensor table and the platform parameters, as lists in place of spans."""

    tensors: list[TensorDescriptor]
    parameters: list[SimpleNamespace]


class Recorder(Builder):
    """The builder of an interpreted kernel. It records the source line of each instruction."""

    def __init__(self, tables: InterpretedTables, capacity: int) -> None:
        vars(self).update(tables._asdict())
        self.capacity = capacity  # in instructions
        self.encoded = array("q")
        self.sources: list[str] = []  # the `file:line` of each instruction
        self.allocations, self.dequeues, self.held = Counter(), Counter(), Counter()


def emit_instruction(builder: Builder, instruction: Instruction) -> None:
    if not isinstance(builder, Recorder):
        raise TypeError("a call's first argument is the builder that the body received")
    frame = sys._getframe(1)
    while frame.f_globals.get("__package__") in _CALL_PACKAGES and frame.f_back:
        frame = frame.f_back
    if len(builder.sources) == builder.capacity:
        raise LimitError(
            f"an interpreted kernel emits at most {MAX_RECORDED_INSTRUCTIONS:,} instructions over "
            "all cores; check that its loops end, or use jit=True"
        )
    builder.encoded.fromlist(
        encode_instruction(convert_operand(type(instruction), instruction, "instruction"))
    )
    builder.sources.append(sys.intern(f"{frame.f_code.co_filename}:{frame.f_lineno}"))


@override_in_jit(emit_instruction)
def _jitted_emit_instruction(builder: Builder, instruction: Instruction) -> None:
    builder.end = try_encode_instruction(view_span(builder.words), builder.end, instruction)


@jitable
def get_operand_or_default(operand: int, default: int) -> int:
    value: int = widen_integer(operand) or widen_integer(default)
    return value
