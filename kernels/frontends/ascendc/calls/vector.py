"""Call records of the elementwise vector operations, and the C++ tables of their families."""

from typing import NamedTuple

from cubesim.kernels.frontends.ascendc.calls.fields import Destination, Source
from cubesim.simulator.instructions import vector_ops
from cubesim.simulator.instructions.cast_int4 import CastInt4
from cubesim.simulator.instructions.vector_compute import Operation
from cubesim.simulator.instructions.vector_ops import (
    AXPY,
    CAST,
    LEAKY_RELU,
    VECTOR_OPS,
    ModeKind,
    ResultKind,
    VectorOp,
)
from cubesim.simulator.jit.decorators import jitable
from cubesim.simulator.program.builder import Builder, emit_instruction
from cubesim.simulator.program.cast_calls import cast_dequant_int16, lower_round_mode
from cubesim.simulator.program.vector_builder import ONE_ROW, Rows, emit_operation
from cubesim.simulator.repeats import Repeats
from cubesim.simulator.values.rounding import RoundMode


class VectorCount(NamedTuple):
    """An operation of `VECTOR_OPS` on `count` contiguous elements.

    Without `b`, the second operand is the scalar. The `mode` of a Cast is a RoundMode.
    """

    op: int
    dst: Destination
    a: Source
    b: Source
    mask: Source
    scalar_bits: int
    mode: int
    element_count: int

    def emit(self, builder: Builder) -> None:
        emit_operation(self.element_count, builder, _make_operation(self, builder), ONE_ROW)


class VectorRows(NamedTuple):
    """The operation of `VectorCount` on several rows. The high-level API uses it."""

    op: int
    dst: Destination
    a: Source
    b: Source
    mask: Source
    scalar_bits: int
    mode: int
    element_count: int
    rows: Rows

    def emit(self, builder: Builder) -> None:
        emit_operation(self.element_count, builder, _make_operation(self, builder), self.rows)


class VectorMasked(NamedTuple):
    """The operation of `VectorCount` under a mask, a repeat count and strides."""

    op: int
    dst: Destination
    a: Source
    b: Source
    mask: Source
    scalar_bits: int
    mode: int
    repeats: Repeats

    def emit(self, builder: Builder) -> None:
        emit_operation(self.repeats, builder, _make_operation(self, builder), ONE_ROW)


class VectorCastDequant(NamedTuple):
    """CastDequant from int16. With a `table`, `parameters` is -1."""

    dst: Destination
    src: Source
    table: Source
    parameters: int
    half_block: bool
    repeats: Repeats

    def emit(self, builder: Builder) -> None:
        cast_dequant_int16(
            builder, self.dst, self.src, self.repeats, self.parameters, self.table, self.half_block
        )


class VectorCastInt4(NamedTuple):
    dst: Destination
    src: Source
    packs: bool
    round_mode: int
    repeats: Repeats

    def emit(self, builder: Builder) -> None:
        emit_instruction(builder, CastInt4(*self[:]))


@jitable
def _make_operation(call: VectorCount | VectorRows | VectorMasked, builder: Builder) -> Operation:
    op, mode, a = call.op, call.mode, call.a or call.dst
    if op == CAST:
        op, mode = lower_round_mode(builder, call.dst, a, mode)
    uses_scalar = call.b == 0
    return Operation(
        op, call.dst, a, call.b or a, call.mask or a, uses_scalar, call.scalar_bits, mode
    )


def _get_family(operation: VectorOp) -> str | None:
    """Return the overload family of `operation`, or None if its overloads are irregular."""
    is_regular = operation.mode_kind is ModeKind.UNUSED and operation.name.isidentifier()
    if not is_regular or operation.arity == 0 or operation.result_kind is ResultKind.MASK:
        return None
    if operation.arity == 1:
        return "UNARY"
    is_scalar_only = operation.is_shift or operation.opcode in (LEAKY_RELU, AXPY)
    prefix = "CONVERTING_" if operation.result_kind is ResultKind.CONVERTED else ""
    return prefix + ("SCALAR" if is_scalar_only else "BINARY")


def generate_header() -> str:
    """Return the opcodes, RoundMode, and a macro that lists the functions of each family."""
    families: dict[str, list[str]] = {}
    for opcode, operation in VECTOR_OPS.items():
        if family := _get_family(operation):
            families.setdefault(family, []).append(f"X({operation.name}, {opcode})")
            if name := operation.scalar_instruction:
                families.setdefault("SCALAR", []).append(f"X({name}, {opcode})")
    opcodes = [
        f"{name} = {int(value)}"
        for name, value in vars(vector_ops).items()
        if name.isupper() and isinstance(value, int) and name[0] != "_" and value in VECTOR_OPS
    ]
    round_modes = ", ".join(f"CAST_{mode.name} = {mode.value}" for mode in RoundMode)
    return "\n".join(
        [
            f"namespace cubesim {{ enum Opcode {{ OP_{', OP_'.join(opcodes)} }}; }}",
            f"namespace AscendC {{ enum class RoundMode : uint8_t {{ {round_modes} }}; }}",
            *(f"#define CUBESIM_{name}_OPS(X) {' '.join(rows)}" for name, rows in families.items()),
            "",
        ]
    )


CALLS = (VectorCount, VectorRows, VectorMasked, VectorCastDequant, VectorCastInt4)
