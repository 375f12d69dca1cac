"""Fixpipe's ReLU and quantization."""

from typing import NamedTuple

from cubesim.simulator.jit.intrinsics import IrBuilder, IrValue
from cubesim.simulator.jit.simd import (
    F32,
    I8,
    I32,
    I64,
    LANES,
    SimdBuilder,
    VectorType,
    simd_kernel,
)
from cubesim.simulator.machine import BFLOAT16, ELEMENT_BYTES, FLOAT16, FLOAT32, INT8, INT32, UINT8
from cubesim.simulator.values.formats import narrow_from_float32, saturate_narrowed

_DST, _SRC, _WORDS = range(3)
_FLOATS, _INTEGERS = VectorType(F32, LANES), VectorType(I32, LANES)
_BYTE_RANGES = {INT8: (-128, 127), UINT8: (0, 255)}
_NINE_BIT_RANGE = -256.0, 255.0
_ROUNDING_ADDEND = 1.5 * 2**23  # its ULP is 1, so adding it rounds to an integer, ties to even
SCALE_MASK = -1 << 13  # the hardware reads 10 mantissa bits of the float32 scale
_INT16_RANGE = -32768, 32767
# (first bit, bit count) of the fields above the scale in a 64-bit quantization word.
_SHIFT_FIELD, _HAS_SHIFT_FIELD, _OFFSET_FIELD, _IS_SIGNED_FIELD = (32, 4), (36, 1), (37, 9), (46, 1)


class LineQuantization(NamedTuple):
    src_lane: int
    line_count: int
    src_dtype: int
    dst_dtype: int
    scale_bits: int  # of a float32
    relu: bool
    offset: int
    saturates: bool


@simd_kernel(2, LineQuantization)
def quantize_lines(simd: SimdBuilder, move: LineQuantization) -> None:
    """Convert consecutive lines of 16 accumulators into consecutive lines of a byte array."""
    ir = simd.ir
    scale = ir.bitcast(simd.splat(ir.trunc(move.scale_bits, I32)), _FLOATS)
    offset = simd.splat(ir.sitofp(move.offset, F32))
    for dtype in simd.specialize(move.dst_dtype, (FLOAT16, BFLOAT16, FLOAT32, INT8, UINT8, INT32)):
        with simd.loop(move.line_count) as line:
            bits = simd.load(_SRC, simd.compute_offset(move.src_lane, line, LANES), I32)
            products, is_cleared = _scale_line(simd, bits, scale, move)
            if dtype == INT32:
                result = ir.select(is_cleared, _INTEGERS(None), bits)
            else:
                result = _convert_products(simd, products, dtype, offset, move)
            simd.store(_DST, simd.compute_offset(0, line, LANES * ELEMENT_BYTES[dtype]), result)


@simd_kernel(3, LineQuantization)
def quantize_columns(simd: SimdBuilder, move: LineQuantization) -> None:
    """Apply `quantize_lines` to float16 or 8 bits, with a quantization word for each column.

    The third array holds the 16 words, which replace `scale_bits` and `offset`. A word can also
    shift an int32 right and saturate it to int16 first, and selects between int8 and uint8.
    """
    ir, zeros = simd.ir, _INTEGERS(None)
    words = simd.load(_WORDS, I64(0), I64)
    scale_bits = ir.and_(ir.trunc(words, _INTEGERS), _INTEGERS([SCALE_MASK] * LANES))
    offset = ir.sitofp(_extract_field(ir, words, _OFFSET_FIELD, is_signed=True), _FLOATS)
    shift = ir.add(_extract_field(ir, words, _SHIFT_FIELD), _INTEGERS([1] * LANES))
    has_shift = ir.and_(
        ir.icmp_signed("!=", _extract_field(ir, words, _HAS_SHIFT_FIELD), zeros),
        simd.splat(ir.icmp_signed("==", move.src_dtype, I64(INT32))),
    )
    is_signed = ir.icmp_signed("!=", _extract_field(ir, words, _IS_SIGNED_FIELD), zeros)
    for dtype in simd.specialize(move.dst_dtype, (FLOAT16, INT8, UINT8)):
        with simd.loop(move.line_count) as line:
            bits = simd.load(_SRC, simd.compute_offset(move.src_lane, line, LANES), I32)
            shifted = _clamp_floats(ir, ir.sitofp(ir.ashr(bits, shift), _FLOATS), *_INT16_RANGE)
            bits = ir.select(has_shift, ir.fptosi(shifted, _INTEGERS), bits)
            products, _ = _scale_line(simd, bits, ir.bitcast(scale_bits, _FLOATS), move)
            if dtype == FLOAT16:
                result = _convert_products(simd, products, dtype, offset, move)
            else:
                result = ir.select(
                    is_signed,
                    _convert_products(simd, products, INT8, offset, move),
                    _convert_products(simd, products, UINT8, offset, move),
                )
            simd.store(_DST, simd.compute_offset(0, line, LANES * ELEMENT_BYTES[dtype]), result)


def _extract_field(
    ir: IrBuilder, words: IrValue, field: tuple[int, int], is_signed: bool = False
) -> IrValue:
    first_bit, bit_count = field
    top_aligned = ir.shl(words, words.type([64 - first_bit - bit_count] * LANES))
    shift_right = ir.ashr if is_signed else ir.lshr
    return ir.trunc(shift_right(top_aligned, words.type([64 - bit_count] * LANES)), _INTEGERS)


def _scale_line(
    simd: SimdBuilder, bits: IrValue, scale: IrValue, move: LineQuantization
) -> tuple[IrValue, IrValue]:
    """Return the scaled accumulators after ReLU, and the mask of those that ReLU cleared."""
    ir = simd.ir
    is_integer = ir.icmp_signed("==", move.src_dtype, I64(INT32))
    has_relu = simd.splat(ir.icmp_signed("!=", move.relu, I64(0)))
    values = ir.select(is_integer, ir.sitofp(bits, _FLOATS), ir.bitcast(bits, _FLOATS))
    is_cleared = ir.and_(has_relu, ir.fcmp_ordered("<=", values, _FLOATS(None)))
    return ir.select(is_cleared, _FLOATS(None), ir.fmul(values, scale)), is_cleared


def _convert_products(
    simd: SimdBuilder, products: IrValue, dtype: int, offset: IrValue, move: LineQuantization
) -> IrValue:
    ir = simd.ir
    if dtype == FLOAT32:
        return products
    if dtype in (FLOAT16, BFLOAT16):
        halves = narrow_from_float32(ir, ir.bitcast(products, _INTEGERS), dtype)
        return saturate_narrowed(ir, halves, dtype, move.saturates)
    numbers = ir.select(ir.fcmp_ordered("==", products, products), products, _FLOATS(None))
    addend = _FLOATS([_ROUNDING_ADDEND] * LANES)
    rounded = ir.fsub(ir.fadd(_clamp_floats(ir, numbers, *_NINE_BIT_RANGE), addend), addend)
    shifted = ir.fadd(rounded, offset)
    integers = ir.fptosi(_clamp_floats(ir, shifted, *_BYTE_RANGES[dtype]), _INTEGERS)
    return ir.trunc(integers, VectorType(I8, LANES))


def _clamp_floats(ir: IrBuilder, values: IrValue, minimum: float, maximum: float) -> IrValue:
    for relation, limit in (("<", minimum), (">", maximum)):
        limits = _FLOATS([float(limit)] * LANES)
        values = ir.select(ir.fcmp_ordered(relation, values, limits), limits, values)
    return values
