"""The arithmetic of atomic writes to GM."""

from enum import IntEnum
from typing import NamedTuple

from cubesim.simulator.jit.intrinsics import IrValue, jit_as_integer
from cubesim.simulator.jit.simd import (
    F32,
    I32,
    I64,
    LANES,
    IntType,
    SimdBuilder,
    VectorType,
    simd_kernel,
)
from cubesim.simulator.machine import (
    BFLOAT16,
    ELEMENT_BYTES,
    FLOAT16,
    FLOAT32,
    FLOAT_DTYPE_MASK,
    INT8,
    INT16,
    INT32,
)
from cubesim.simulator.values.formats import (
    narrow_from_float32,
    saturate_narrowed,
    widen_to_float32,
)

_DST, _SRC = range(2)
_DTYPES = (FLOAT32, INT32, FLOAT16, BFLOAT16, INT16, INT8)
ATOMIC_DTYPE_MASK = sum(1 << dtype for dtype in _DTYPES)
_FLOAT32_NAN = 0x7FC00000
_PREFETCH_BYTES = 1024  # the GM target is rarely in the host CPU's cache


@jit_as_integer
class AtomicMode(IntEnum):
    """How a write to GM combines with the value that is already there.

    Attributes:
        NONE: Overwrite it. The same as False.
        ADD: Add to it. The same as True.
        MAX: Keep the greater of the two.
        MIN: Keep the lesser of the two.
    """

    NONE = 0
    ADD = 1
    MAX = 2
    MIN = 3


class AtomicUpdate(NamedTuple):
    dst_byte: int
    src_byte: int
    size_bytes: int
    dtype: int
    mode: int
    saturates: bool


@simd_kernel(2, AtomicUpdate)
def apply_atomic_update(simd: SimdBuilder, update: AtomicUpdate) -> None:
    """Combine the elements of the byte array `src` with those of `dst`."""
    ir = simd.ir
    for dtype in simd.specialize(update.dtype, _DTYPES):
        element, start_byte = IntType(8 * ELEMENT_BYTES[dtype]), I64(0)
        for lanes in (LANES, 1):
            step_bytes = lanes * ELEMENT_BYTES[dtype]
            step_count = ir.udiv(ir.sub(update.size_bytes, start_byte), I64(step_bytes))
            with simd.loop(step_count) as step:
                offset = simd.compute_offset(start_byte, step, step_bytes)
                dst_byte = ir.add(update.dst_byte, offset)
                simd.prefetch(_DST, ir.add(dst_byte, I64(_PREFETCH_BYTES)))
                old = simd.load(_DST, dst_byte, element, lanes)
                new = simd.load(_SRC, ir.add(update.src_byte, offset), element, lanes)
                combine = _combine_floats if FLOAT_DTYPE_MASK >> dtype & 1 else _combine_integers
                simd.store(_DST, dst_byte, combine(simd, update, dtype, old, new))
            start_byte = simd.compute_offset(start_byte, step_count, step_bytes)


def _combine_integers(
    simd: SimdBuilder, update: AtomicUpdate, dtype: int, old: IrValue, new: IrValue
) -> IrValue:
    is_old_greater = simd.ir.icmp_signed(">", old, new)
    extremum = _select_extremum(simd, update, is_old_greater, old, new)
    return simd.ir.select(_is_mode(simd, update, AtomicMode.ADD), simd.ir.add(old, new), extremum)


def _combine_floats(
    simd: SimdBuilder, update: AtomicUpdate, dtype: int, old: IrValue, new: IrValue
) -> IrValue:
    """Combine float bit patterns. NaN propagates, as one canonical value, and -0 is below +0."""
    ir, lanes = simd.ir, old.type.count
    if dtype != FLOAT32:
        old, new = widen_to_float32(ir, old, dtype), widen_to_float32(ir, new, dtype)
    old_float, new_float = (ir.bitcast(bits, VectorType(F32, lanes)) for bits in (old, new))
    total = ir.fadd(old_float, new_float)
    # Integer comparison orders float bit patterns, in reverse if both are negative.
    are_both_negative = ir.icmp_signed("<", ir.and_(old, new), simd.splat(I32(0), lanes))
    is_old_greater = ir.xor(ir.icmp_signed(">", old, new), are_both_negative)
    is_add = _is_mode(simd, update, AtomicMode.ADD)
    extremum = _select_extremum(simd, update, is_old_greater, old, new)
    result = ir.select(is_add, ir.bitcast(total, old.type), extremum)
    is_nan = ir.fcmp_unordered("uno", ir.select(is_add, total, old_float), new_float)
    result = ir.select(is_nan, simd.splat(I32(_FLOAT32_NAN), lanes), result)
    if dtype == FLOAT32:
        return result
    return saturate_narrowed(ir, narrow_from_float32(ir, result, dtype), dtype, update.saturates)


def _select_extremum(
    simd: SimdBuilder, update: AtomicUpdate, is_old_greater: IrValue, old: IrValue, new: IrValue
) -> IrValue:
    is_min = simd.splat(_is_mode(simd, update, AtomicMode.MIN), old.type.count)
    return simd.ir.select(simd.ir.xor(is_old_greater, is_min), old, new)


def _is_mode(simd: SimdBuilder, update: AtomicUpdate, mode: AtomicMode) -> IrValue:
    return simd.ir.icmp_signed("==", update.mode, I64(mode.value))
