"""Loads, Mmad, Fixpipe and the unit flag on a cube core."""

from enum import IntEnum
from pathlib import Path

import ml_dtypes
import numpy as np
import pytest
from numpy.testing import assert_array_equal

import cubesim as cs
from cubesim import ascendc

Case = IntEnum(
    "Case",
    "ROW_MAJOR FROM_GM DESCENDING BIAS FILL HF32 INT4 SPARSE CONVOLUTION REPEATED PER_COLUMN "
    "SCALAR_WORD FIXPIPE_BUFFER MATRICES UNIT_FLAG FLAGS NO_FLAGS PARTIAL_READ "
    "UNSET_BITS WRONG_MODE PADDED UNWRITTEN IN_PLACE BFLOAT16_AS_HALF",
    start=0,
)
OPERAND_BYTES, OUTPUT_BYTES = 8192, 65536


def simulate_case(case, *operands, word=0, initial=0):
    image = np.zeros((3, OPERAND_BYTES), np.uint8)
    for row, operand in zip(image, operands, strict=False):
        row[: operand.nbytes] = np.frombuffer(operand.tobytes(), np.uint8)
    inputs = {"image": image, "y": np.full(OUTPUT_BYTES // 2, initial, np.float16).view(np.uint8)}
    tensors = (
        ascendc.Input("image", image.shape, "uint8"),
        ascendc.InOut("y", (OUTPUT_BYTES,), "uint8"),
    )
    path, arguments = Path(__file__).with_name("cube.cpp"), [*tensors, int(case), int(word)]
    kernel = ascendc.load_kernel(path, entry="run_cube", block_count=1, arguments=arguments)
    return cs.simulate(kernel, inputs=inputs)


def assert_output_equal(result, expected):
    actual = result.outputs["y"][: expected.nbytes].view(expected.dtype)
    assert_array_equal(actual.reshape(expected.shape), expected)


def draw_integers(*shape, dtype=np.float16, limit=8):
    return np.random.default_rng(shape).integers(-limit, limit, shape).astype(dtype)


def multiply(a, b, dtype=np.float32):
    return a.astype(dtype) @ b.astype(dtype)


def split_fractals(matrix):
    """Return [fractal row][fractal column][16][32 bytes], which is the layout Zz."""
    c0 = 32 // matrix.itemsize
    return matrix.reshape(len(matrix) // 16, 16, -1, c0).transpose(0, 2, 1, 3)


def convert_to_nz(matrix):
    return split_fractals(matrix).transpose(1, 0, 2, 3)


def convert_to_zn(b):
    return convert_to_nz(b.T)


def test_mmad_multiplies_row_major_matrices_with_partial_fractals():
    a, b = draw_integers(30, 40), draw_integers(40, 16)
    assert_output_equal(simulate_case(Case.ROW_MAJOR, a, b), multiply(a, b))


def test_load_data_reads_strided_fractals_from_gm():
    fractals, b = draw_integers(4, 16, 16), draw_integers(32, 16)
    result = simulate_case(Case.FROM_GM, fractals, convert_to_zn(b))
    assert_output_equal(result, multiply(np.hstack(fractals[1::2]), b))


def test_load_data_moves_bfloat16_as_half():
    a, b = np.vsplit(draw_integers(32, 16, dtype=ml_dtypes.bfloat16), 2)
    assert_output_equal(simulate_case(Case.BFLOAT16_AS_HALF, a, convert_to_zn(b)), multiply(a, b))


def test_load_data_descends_with_addr_mode():
    fractals = draw_integers(5, 16, 16)
    assert_output_equal(simulate_case(Case.DESCENDING, fractals), fractals[::-2])


def test_mmad_starts_from_bias_argument_or_table_start():
    a, b, bias = draw_integers(16, 16), draw_integers(16, 32), draw_integers(32)
    result = simulate_case(Case.BIAS, a, convert_to_zn(b), bias)
    assert_output_equal(result, np.tile(multiply(a, b) + bias, 2))


def test_fill_writes_strided_blocks_of_l1_and_fractals_of_l0():
    b = draw_integers(16, 16)
    result = simulate_case(Case.FILL, b, convert_to_zn(b))
    b[:, np.r_[0:4, 8:12]] = 3
    assert_output_equal(result, multiply(np.full((16, 16), 0.5), b))


def test_hf32_mode_drops_low_mantissa_bits():
    a, b = draw_integers(16, 8, dtype=np.float32), draw_integers(8, 16, dtype=np.float32)
    result = simulate_case(Case.HF32, a * np.float32(1 + 2**-15), convert_to_zn(b))
    assert_output_equal(result, multiply(a, b))


def pack_fields(values, bit_count):
    fields = values.astype(np.uint8).reshape(len(values), -1, 8 // bit_count) % (1 << bit_count)
    return (fields << np.arange(0, 8, bit_count)).sum(axis=-1).astype(np.uint8)


def test_mmad_multiplies_int4_with_odd_k():
    a, b = draw_integers(16, 128, dtype=np.int8), draw_integers(128, 64, dtype=np.int8)
    result = simulate_case(Case.INT4, split_fractals(pack_fields(a, 4)), pack_fields(b, 4))
    assert_output_equal(result, multiply(a[:, :101], b[:101], np.int32))


def test_mmad_with_sparse_selects_two_of_four():
    a, kept = draw_integers(32, 128, dtype=np.int8), draw_integers(32, 32, 2, dtype=np.int8)
    positions = np.sort(np.random.default_rng(0).random((32, 32, 4)).argsort()[..., :2])
    b_columns = np.zeros((32, 32, 4), np.int8)
    np.put_along_axis(b_columns, positions, kept, axis=-1)
    indices = convert_to_nz((positions - [0, 1]).astype(np.uint8).reshape(32, 64)).reshape(-1, 32)
    operands = split_fractals(a), convert_to_nz(kept.reshape(32, 64)), pack_fields(indices, 2)
    expected = multiply(a, b_columns.reshape(32, 128).T, np.int32)
    assert_output_equal(simulate_case(Case.SPARSE, *operands), expected)


def test_load_data_unfolds_with_register_padding():
    image, weights = draw_integers(4, 8, 16), draw_integers(64, 16)
    padded = np.pad(image, ((0, 1), (1, 0), (0, 0)), constant_values=2)
    taps = [padded[row : row + 4, column : column + 8] for row in (0, 1) for column in (0, 1)]
    expected = multiply(np.concatenate(taps, axis=-1).reshape(32, 64), weights)
    assert_output_equal(simulate_case(Case.CONVOLUTION, image, convert_to_zn(weights)), expected)


def test_load_data_repeats_along_columns():
    a, b = draw_integers(32, 64), draw_integers(32, 16)
    result = simulate_case(Case.REPEATED, convert_to_nz(a), convert_to_zn(b))
    assert_output_equal(result, multiply(a[:, np.r_[0:16, 32:48]], b))


def test_fixpipe_rectifies_and_adds_several_matrices():
    a, b = draw_integers(16, 16), draw_integers(16, 32)
    result = simulate_case(Case.MATRICES, a, convert_to_zn(b), initial=1)
    expected = np.maximum(multiply(a, b), 0).astype(np.float16) + 1
    assert_output_equal(result, np.stack(np.hsplit(expected, 2)))


def make_words(scale, offset=0, is_signed=True, shift=0):
    scale_bits = np.float32(scale).view(np.uint32).astype(np.int64)
    shift_bits = np.where(shift, np.int64(shift) - 1 | 16, 0)
    return scale_bits | shift_bits << 32 | np.int64(offset) % 512 << 37 | np.int64(is_signed) << 46


def simulate_quantization(case, words):
    a, b = draw_integers(16, 32, dtype=np.int8), draw_integers(32, 48, dtype=np.int8)
    result = simulate_case(case, a, convert_to_zn(b), words, word=words.flat[0])
    return result, multiply(a, b, np.int32)


def test_fixpipe_quantizes_each_column_by_its_word():
    column = np.arange(48)
    scale, offset, is_signed, shift = (column - 20) / 16, 3 * column - 70, column % 2, column % 3
    words = make_words(scale, offset, is_signed, shift)
    result, sums = simulate_quantization(Case.PER_COLUMN, words)
    rounded = np.clip(np.rint((sums >> shift) * scale), -256, 255) + offset
    expected = (
        np.clip(rounded, -128 * is_signed, 255 - 128 * is_signed).astype(int).astype(np.uint8)
    )
    assert_output_equal(result, np.append(expected[:, :32], expected[:, 32:]))


def test_fixpipe_quantizes_by_scalar_word():
    result, sums = simulate_quantization(Case.SCALAR_WORD, make_words(0.75 + 2**-14, offset=-9))
    expected = np.minimum(np.rint(np.maximum(sums, 0) * 0.75) - 9, 127)
    assert_output_equal(result, expected.astype(np.int8))


def test_data_copy_dequantizes_by_fixpipe_buffer():
    scale = np.arange(1, 49) / 8
    result, sums = simulate_quantization(Case.FIXPIPE_BUFFER, make_words(scale))
    assert_output_equal(result, (sums * scale).astype(np.float16))


def test_fixpipe_to_l1_may_overwrite_its_words():
    scale = np.arange(1, 49) / 8
    result, sums = simulate_quantization(Case.IN_PLACE, make_words(scale))
    assert_output_equal(result, convert_to_nz((sums * scale).astype(np.float16)))


def test_padding_and_repeated_load_are_no_faults():
    a, b, bias = draw_integers(16, 16), draw_integers(16, 32), draw_integers(16, dtype=np.float32)
    result = simulate_case(Case.PADDED, a, convert_to_zn(b), bias)
    assert_output_equal(result, multiply(a[:10], b[:, :16]) + bias)


def test_fixpipe_of_unwritten_fractal_is_a_fault():
    with pytest.raises(cs.HazardError, match="undefined data: FIXP"):
        simulate_case(Case.UNWRITTEN)


def test_unit_flag_orders_mmad_and_fixpipe_and_overlaps_them():
    a, b = draw_integers(64, 64), draw_integers(64, 64, limit=4)
    operands = split_fractals(a), convert_to_zn(b)
    with_unit_flag, with_flags = (
        simulate_case(case, *operands) for case in (Case.UNIT_FLAG, Case.FLAGS)
    )
    assert_output_equal(with_unit_flag, np.stack([2 * multiply(a, b)] * 4))
    assert with_unit_flag.cycles < with_flags.cycles
    with pytest.raises(cs.HazardError, match="L0C"):
        simulate_case(Case.NO_FLAGS, *operands)


@pytest.mark.parametrize(
    ("case", "message"),
    [
        (Case.PARTIAL_READ, "this Mmad would wait forever"),
        (Case.UNSET_BITS, "this Fixpipe would wait forever"),
        (Case.WRONG_MODE, "quantPre does not convert"),
    ],
)
def test_invalid_cube_call_is_refused(case, message):
    with pytest.raises(cs.KernelBodyError, match=message):
        simulate_case(case)
