"""Builder calls that convert between dtypes, named as in Ascend C."""

import numpy as np

from cubesim.simulator.instructions.cast_dequant import CastDequant, make_deq_parameters
from cubesim.simulator.instructions.vector_ops import (
    ADD_DEQ_RELU,
    ADD_RELU_CAST,
    CAST,
    CAST_DEQUANT,
    DEFAULT_ROUNDING,
    MUL_CAST,
    ROUND_TO_INTEGRAL,
    SCALED_CAST,
    SUB_RELU_CAST,
)
from cubesim.simulator.integers import widen_integer
from cubesim.simulator.jit.decorators import jitable
from cubesim.simulator.machine import FLOAT16, INT32, Address, get_tensor
from cubesim.simulator.program.builder import Builder, emit_instruction
from cubesim.simulator.program.vector_builder import (
    ONE_ROW,
    Rows,
    emit_binary_operation,
    emit_scalar_operation,
)
from cubesim.simulator.repeats import Repeats, convert_count
from cubesim.simulator.values.rounding import RoundMode

__all__ = [
    "RoundMode",
    "add_deq_relu",
    "add_relu_cast",
    "cast",
    "cast_dequant",
    "cast_dequant_int16",
    "make_deq_parameters",
    "mul_cast",
    "sub_relu_cast",
]


@jitable
def cast(
    builder: Builder,
    dst: Address,
    src: Address,
    count: int | Repeats,
    rows: Rows = ONE_ROW,
    round_mode: RoundMode | None = None,
    deq_scale: float | None = None,
) -> None:
    """Convert to the dtype of `dst`.

    An integer result saturates, and NaN gives 0. A float16 or bfloat16 result follows the chip's
    overflow mode. Each chip has its own pairs of dtypes and modes.

    Args:
        builder: The builder that the kernel body received.
        dst: Result address.
        src: Source address.
        count: Elements per row, or `Repeats`.
        rows: Repeats the operation over several rows.
        round_mode: By default, to nearest with ties to even, and a copy within one dtype. With a
            mode, float32 to float32 rounds to an integral value, and int32 to float16 ignores it.
        deq_scale: For int32 to float16 only: a factor that is applied before the conversion, as
            `SetDeqScale` sets it. It is rounded to float16.
    """
    opcode, mode = CAST, DEFAULT_ROUNDING
    if round_mode is not None:
        opcode, mode = lower_round_mode(builder, dst, src, round_mode)
    if deq_scale is not None:
        opcode, mode = SCALED_CAST, _encode_scale(deq_scale)
    emit_scalar_operation(builder, opcode, dst, src, 0, count, rows, mode)


@jitable
def cast_dequant(
    builder: Builder,
    dst: Address,
    src: Address,
    count: int | Repeats,
    rows: Rows = ONE_ROW,
    deq_scale: float = 1.0,
) -> None:
    """Compute dst = src * deq_scale from int32 to float16, rounded once to nearest even.

    Args:
        builder: The builder that the kernel body received.
        dst: Result address.
        src: Source address.
        count: Elements per row, or `Repeats`.
        rows: Repeats the operation over several rows.
        deq_scale: The scale, rounded to float16, as `SetDeqScale` sets it.
    """
    emit_scalar_operation(builder, CAST_DEQUANT, dst, src, 0, count, rows, _encode_scale(deq_scale))


@jitable
def cast_dequant_int16(
    builder: Builder,
    dst: Address,
    src: Address,
    count: int | Repeats,
    parameters: int = -1,
    table: Address = 0,
    half_block: bool = False,
) -> None:
    """Compute dst = src * scale + offset from int16 to 8 bits, rounded to nearest even.

    The result saturates. The 16 results of a block of `src` fill one half of a block of `dst`, so
    `dst` spans as many bytes as `src`. The other half is unchanged.

    Args:
        builder: The builder that the kernel body received.
        dst: An int8 or uint8 tensor.
        src: An int16 tensor.
        count: Number of elements, or `Repeats`.
        parameters: The result of `make_deq_parameters`, for every element.
        table: In place of `parameters`, a uint64 tensor with one such word for each of the 16
            elements of a block.
        half_block: Write bytes 16 to 31 of each block instead of bytes 0 to 15.

    Raises:
        ValueError: Both or neither of `parameters` and `table` are given.
    """
    uses_table = table != 0
    if uses_table == (parameters != -1):
        raise ValueError("pass exactly one of parameters and table")
    operands = dst, src, table if uses_table else src, uses_table, parameters, half_block
    emit_instruction(builder, CastDequant(*operands, convert_count(count)))


@jitable
def add_deq_relu(
    builder: Builder,
    dst: Address,
    a: Address,
    b: Address,
    count: int | Repeats,
    rows: Rows = ONE_ROW,
    deq_scale: float = 1.0,
) -> None:
    """Compute dst = relu((a + b) * deq_scale) from int32 to float16.

    Args:
        builder: The builder that the kernel body received.
        dst: Result address.
        a: First operand.
        b: Second operand.
        count: Elements per row, or `Repeats`.
        rows: Repeats the operation over several rows.
        deq_scale: The scale, rounded to float16, as `SetDeqScale` sets it.
    """
    emit_binary_operation(builder, ADD_DEQ_RELU, dst, a, b, count, rows, _encode_scale(deq_scale))


@jitable
def mul_cast(
    builder: Builder,
    dst: Address,
    a: Address,
    b: Address,
    count: int | Repeats,
    rows: Rows = ONE_ROW,
) -> None:
    """Convert a * b to the dtype of `dst`.

    The product is rounded to the dtype of the sources, then converted to nearest even. An integer
    result saturates, and NaN gives 0.

    Args:
        builder: The builder that the kernel body received.
        dst: Result address.
        a: First operand.
        b: Second operand.
        count: Elements per row, or `Repeats`.
        rows: Repeats the operation over several rows.
    """
    emit_binary_operation(builder, MUL_CAST, dst, a, b, count, rows)


@jitable
def add_relu_cast(
    builder: Builder,
    dst: Address,
    a: Address,
    b: Address,
    count: int | Repeats,
    rows: Rows = ONE_ROW,
) -> None:
    """Convert relu(a + b) to the dtype of `dst`.

    The sum is rounded to the dtype of the sources, then converted to nearest even. An integer
    result saturates, and NaN gives 0.

    Args:
        builder: The builder that the kernel body received.
        dst: Result address.
        a: First operand.
        b: Second operand.
        count: Elements per row, or `Repeats`.
        rows: Repeats the operation over several rows.
    """
    emit_binary_operation(builder, ADD_RELU_CAST, dst, a, b, count, rows)


@jitable
def sub_relu_cast(
    builder: Builder,
    dst: Address,
    a: Address,
    b: Address,
    count: int | Repeats,
    rows: Rows = ONE_ROW,
) -> None:
    """Convert relu(a - b) to the dtype of `dst`.

    The difference is rounded to the dtype of the sources, then converted to nearest even. An
    integer result saturates, and NaN gives 0.

    Args:
        builder: The builder that the kernel body received.
        dst: Result address.
        a: First operand.
        b: Second operand.
        count: Elements per row, or `Repeats`.
        rows: Repeats the operation over several rows.
    """
    emit_binary_operation(builder, SUB_RELU_CAST, dst, a, b, count, rows)


@jitable
def lower_round_mode(
    builder: Builder, dst: Address, src: Address, round_mode: int
) -> tuple[int, int]:
    """Return the opcode and the `mode` operand of a cast with an explicit rounding mode."""
    dst_dtype = get_tensor(builder, widen_integer(dst)).dtype
    src_dtype = get_tensor(builder, widen_integer(src)).dtype
    if not 0 <= round_mode <= RoundMode.ODD:
        raise ValueError("round_mode must be a RoundMode")
    if src_dtype == INT32 and dst_dtype == FLOAT16:
        return CAST, DEFAULT_ROUNDING
    return ROUND_TO_INTEGRAL if src_dtype == dst_dtype else CAST, widen_integer(round_mode) + 1


@jitable
def _encode_scale(scale: float) -> int:
    return int(np.float32(float(scale)).view(np.int32))
