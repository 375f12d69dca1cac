"""Builder calls for the vector unit, named as in Ascend C. They run jitted or interpreted.

Operands are in UB and start on 32-byte boundaries. Unless the chip's VECTOR pipe is ordered, an
instruction that depends on an earlier one needs `pipe_barrier(VECTOR)` first. Calls in `__all__`
are exported by `cubesim.kernel`.
"""

from typing import NamedTuple

import numpy as np

from cubesim.simulator.instructions.vector import Vector
from cubesim.simulator.instructions.vector_compute import Operation
from cubesim.simulator.instructions.vector_ops import (
    DUPLICATE,
    SELECT,
    CompareMode,
)
from cubesim.simulator.instructions.vector_repeats import VectorRepeats
from cubesim.simulator.instructions.vector_rules import INVALID_COMPARISON, SelectMode
from cubesim.simulator.integers import widen_integer
from cubesim.simulator.jit.decorators import jitable
from cubesim.simulator.jit.single_dispatch import jit_single_dispatch
from cubesim.simulator.machine import FLOAT_DTYPE_MASK, TENSOR_ADDRESS_STRIDE, Address, get_tensor
from cubesim.simulator.program.builder import Builder, emit_instruction
from cubesim.simulator.repeats import (
    Mask,
    Repeats,
    Strides,
    make_bit_mask,
    make_count_mask,
    make_repeats,
    wrap_to_int64,
)

__all__ = [
    "Mask",
    "Repeats",
    "Rows",
    "SelectMode",
    "Strides",
    "compare",
    "compare_scalar",
    "duplicate",
    "make_bit_mask",
    "make_count_mask",
    "make_repeats",
    "select",
    "select_scalar",
]

_FIRST_COMPARE_MODE, _LAST_COMPARE_MODE = min(CompareMode).value, max(CompareMode).value


class Rows(NamedTuple):
    """Repetition of a vector call over rows, which lowers to as many instructions as it needs.

    Pitches count elements and are multiples of 32 bytes. A source pitch of 0 reuses one row.

    Attributes:
        rows: Number of rows.
        dst_pitch: Distance between row starts in `dst`.
        a_pitch: Distance between row starts in the first source.
        b_pitch: Distance between row starts in the second source; 0 if there is none.
    """

    rows: int
    dst_pitch: int
    a_pitch: int
    b_pitch: int  # no default, because Numba ignores NamedTuple defaults


ONE_ROW = Rows(1, 0, 0, 0)


@jitable
def emit_binary_operation(
    builder: Builder,
    op: int,
    dst: Address,
    a: Address,
    b: Address,
    count: int | Repeats,
    rows: Rows = ONE_ROW,
    mode: int = 0,
) -> None:
    """Emit dst = a `op` b, where `op` is an opcode from `vector_ops`."""
    emit_operation(count, builder, Operation(op, dst, a, b, a, False, 0, mode), rows)


@jitable
def emit_scalar_operation(
    builder: Builder,
    op: int,
    dst: Address,
    a: Address,
    scalar: float,
    count: int | Repeats,
    rows: Rows = ONE_ROW,
    mode: int = 0,
) -> None:
    """Emit dst = a `op` scalar. For a unary operation, pass a `scalar` of 0."""
    scalar_bits = encode_scalar(builder, a, scalar)
    emit_operation(count, builder, Operation(op, dst, a, a, a, True, scalar_bits, mode), rows)


@jit_single_dispatch
def emit_operation(count: int, builder: Builder, operation: Operation, rows: Rows) -> None:
    # Numba cannot unpack a NamedTuple; slicing converts it to a tuple.
    emit_instruction(builder, Vector(*operation[:5], count, *rows[:], *operation[5:]))


@emit_operation.register(Repeats)
@jitable
def _emit_repeats(repeats: Repeats, builder: Builder, operation: Operation, rows: Rows) -> None:
    if rows.rows != 1:
        raise ValueError("rows cannot be combined with Repeats; use its repeat count and strides")
    emit_instruction(builder, VectorRepeats(*operation[:], repeats))


@jitable
def encode_scalar(builder: Builder, address: Address, scalar: float) -> int:
    """Return the bits of a float32 if the tensor at `address` is floating-point, else an int64."""
    tensor = get_tensor(builder, widen_integer(address))
    if tensor.element_bytes < 8 and isinstance(scalar, int) and scalar >= TENSOR_ADDRESS_STRIDE:
        raise TypeError("scalar must be a number, got a tensor address")
    if FLOAT_DTYPE_MASK >> tensor.dtype & 1:
        return int(np.float32(float(scalar)).view(np.int32))
    if not (abs(scalar) < 2.0**65 and scalar == int(scalar)):
        raise TypeError("scalar must be an integer of up to 64 bits for an integer tensor")
    return wrap_to_int64(int(scalar))


@jitable
def duplicate(builder: Builder, dst: Address, scalar: float, count: int | Repeats) -> None:
    """Fill a tensor with a scalar.

    Args:
        builder: The builder that the kernel body received.
        dst: Result address.
        scalar: A number, rounded to the dtype of `dst`.
        count: Number of elements, or `Repeats`.
    """
    emit_scalar_operation(builder, DUPLICATE, dst, dst, scalar, count, ONE_ROW)


@jitable
def compare(
    builder: Builder, mask: Address, a: Address, b: Address, mode: CompareMode, count: int | Repeats
) -> None:
    """Compare two tensors elementwise.

    Most chips compare whole 256-byte repeats, so `a` and `b` need room for `count` rounded up to
    a repeat. The mask bits past `count` in the last repeat are undefined.

    Args:
        builder: The builder that the kernel body received.
        mask: An int8 or uint8 tensor that receives one bit per element, lowest bit first.
        a: First operand.
        b: Second operand.
        mode: The relation.
        count: Number of elements, or `Repeats`.
    """
    op, invalid_mode = _encode_comparison(mode)
    emit_binary_operation(builder, op, mask, a, b, count, ONE_ROW, invalid_mode)


@jitable
def compare_scalar(
    builder: Builder,
    mask: Address,
    a: Address,
    scalar: float,
    mode: CompareMode,
    count: int | Repeats,
) -> None:
    """Compare each element with a scalar, under the rules of `compare`.

    Args:
        builder: The builder that the kernel body received.
        mask: An int8 or uint8 tensor that receives one bit per element, lowest bit first.
        a: First operand.
        scalar: A number, rounded to the dtype of `a`.
        mode: The relation.
        count: Number of elements, or `Repeats`.
    """
    op, invalid_mode = _encode_comparison(mode)
    emit_scalar_operation(builder, op, mask, a, scalar, count, ONE_ROW, invalid_mode)


@jitable
def _encode_comparison(mode: int) -> tuple[int, int]:
    """Return the `op` and `mode` operands, which fail validation if `mode` is no CompareMode."""
    signed_mode: int = widen_integer(mode)
    is_valid = _FIRST_COMPARE_MODE <= signed_mode <= _LAST_COMPARE_MODE
    return (signed_mode, 0) if is_valid else (INVALID_COMPARISON, signed_mode)


@jitable
def select(
    builder: Builder,
    dst: Address,
    mask: Address,
    a: Address,
    b: Address,
    count: int | Repeats,
    mode: SelectMode = SelectMode.ELEMENT_MASK,
) -> None:
    """Select each element from `a` or `b` by its mask bit.

    Args:
        builder: The builder that the kernel body received.
        dst: Result address.
        mask: Bits as `compare` writes them, in an int8 or unsigned integer tensor.
        a: Operand for mask bits of 1.
        b: Operand for mask bits of 0.
        count: Number of elements, or `Repeats`.
        mode: Whether every repeat reuses the first repeat's bits.
    """
    emit_operation(count, builder, Operation(SELECT, dst, a, b, mask, False, 0, mode), ONE_ROW)


@jitable
def select_scalar(
    builder: Builder, dst: Address, mask: Address, a: Address, scalar: float, count: int | Repeats
) -> None:
    """Select each element from `a` or `scalar` by its mask bit.

    Args:
        builder: The builder that the kernel body received.
        dst: Result address.
        mask: Bits as `compare` writes them, in an int8 or unsigned integer tensor.
        a: Operand for mask bits of 1.
        scalar: Value for mask bits of 0, rounded to the dtype of `a`.
        count: Number of elements, or `Repeats`.
    """
    operation = Operation(SELECT, dst, a, a, mask, True, encode_scalar(builder, a, scalar), 0)
    emit_operation(count, builder, operation, ONE_ROW)
