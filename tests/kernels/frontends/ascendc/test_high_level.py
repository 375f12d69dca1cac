"""The high-level vector API against NumPy in float64, with auto_sync off so that races show."""

import math
import re
from enum import IntEnum
from pathlib import Path

import numpy as np
import pytest

import cubesim as cs
from cubesim import ascendc

SOURCE = Path(__file__).with_name("high_level.cpp")
Case = IntEnum(
    "Case", re.findall(r"\w+", SOURCE.read_text().split("enum Case")[1].split(";")[0]), start=0
)
LENGTH, COUNT, ROWS, PITCH, WIDTH = 4096, 1003, 19, 144, 139
FIRST, SECOND, THIRD = 3072, 3328, 3584
# Multiples of 1/64, which float16 holds exactly. The leading ones are the special cases of Power.
X = np.random.default_rng(0).integers(-384, 384, (2, LENGTH)) / 64
X[:, :7] = [0, 0, 1, -1, -2, -2, 0.5], [0, 2, -3, -3, 3, 2, 0]
A, B = X
a, b = X[:, :COUNT]
MATRIX_A, MATRIX_B = X[:, : ROWS * PITCH].reshape(2, ROWS, PITCH)
# Less than the temporaries of one tile, enough for several tiles, and enough for all.
BUFFER_SIZES = 32, 3072, 65536


def load_case(case, buffer_bytes):
    tensors = ascendc.Input("x", X.shape, "float32"), ascendc.Output("y", A.shape, "float32")
    arguments = [*tensors, int(case), buffer_bytes]
    return ascendc.load_kernel(
        SOURCE, entry="run_high_level", block_count=1, arguments=arguments, auto_sync=False
    )


def reduce_rows(function, matrix):
    return function(matrix[:, :WIDTH], axis=1, keepdims=True)


def compute_softmax():
    row_max = reduce_rows(np.max, MATRIX_A)
    row_sum = reduce_rows(np.sum, np.exp(MATRIX_A - row_max))
    return np.exp(MATRIX_A - row_max) / row_sum, row_sum, row_max


def compute_flash_softmax():
    previous_max = reduce_rows(np.max, MATRIX_B)
    row_max = np.maximum(previous_max, reduce_rows(np.max, MATRIX_A))
    row_sum = reduce_rows(np.sum, np.exp(MATRIX_A - row_max) + np.exp(MATRIX_B - row_max))
    rescale = np.exp(previous_max - row_max)
    return {0: np.exp(MATRIX_A - row_max), FIRST: row_sum, SECOND: row_max, THIRD: rescale}


def compute_layer_norm():
    mean, variance = reduce_rows(np.mean, MATRIX_A), reduce_rows(np.var, MATRIX_A)
    return (MATRIX_A - mean) / np.sqrt(variance + 0.5) * MATRIX_B[0] + MATRIX_B[1], mean, variance


def compute_top_k(pitch, width, k, sign):
    rows = A[: ROWS * pitch].reshape(ROWS, pitch)[:, :width]
    indices = np.argsort(-sign * rows, kind="stable")[:, :k]
    return {0: np.take_along_axis(rows, indices, 1), FIRST: indices}


def compute_quantization_round_trip():
    halves = X.astype(np.float16)
    quantized = np.rint(halves[0, :1024].reshape(-1, 32) * halves[1, :32] + np.float16(2))
    return (quantized.reshape(16, 64) + halves[1, :16, None]) * halves[1, 16:32, None]


def normalize(x, axis, gamma, beta):
    mean, variance = x.mean(axis, keepdims=True), x.var(axis, keepdims=True)
    return {0: (x - mean) / np.sqrt(variance + 0.5) * gamma + beta, FIRST: mean, SECOND: variance}


def compute_interpolation():
    halves = A.astype(np.float16)
    products = halves[:768].reshape(48, 16)[::-1] * halves[1024:1072, None]
    return products.reshape(3, 2, 128).sum(1)


def compute_expected():
    """Return each case's values, or the values from each index. Other elements stay -1."""
    softmax, row_sum, row_max = compute_softmax()
    layer_norm, mean, variance = compute_layer_norm()
    gelu_weight = 0.5 - 0.1444 * (np.minimum(abs(0.7071 * a), 1.769) - 1.769) ** 2
    return {
        Case.SIGMOID: 1 / (1 + np.exp(-a)),
        Case.GELU: a / 2 * (1 + np.tanh(math.sqrt(2 / math.pi) * (a + 0.044715 * a**3))),
        Case.FASTER_GELU_V2: a * (np.sign(a) * gelu_weight + 0.5),
        Case.ERF: np.vectorize(math.erf)(a),
        Case.ERFC: np.vectorize(math.erfc)(a),
        **{
            Case[name.upper()]: getattr(np, name)(a)
            for name in [
                "tanh",
                "sin",
                "cos",
                "tan",
                "asin",
                "acos",
                "atan",
                "sinh",
                "cosh",
                "asinh",
                "acosh",
                "atanh",
                "log2",
            ]
        },
        Case.ROUND: np.rint(a),
        Case.FRAC: np.modf(a)[0],
        Case.SIGN: np.sign(a),
        Case.SWIGLU: a * b / (1 + np.exp(-1.5 * b)),
        Case.REGLU: a * np.maximum(b, 0),
        Case.FMOD: np.fmod(a, b),
        Case.POWER: a**b,
        Case.INTEGER_POWER: np.nan_to_num(np.trunc(np.trunc(a) ** np.trunc(b)), posinf=0, neginf=0),
        Case.HALF_SILU: a / (1 + np.exp(-a)),
        Case.SOFTMAX: {0: softmax, FIRST: row_sum.repeat(8), SECOND: row_max.repeat(8)},
        Case.HALF_SOFTMAX: {0: softmax, FIRST: row_sum.repeat(16)},
        Case.FLASH_SOFTMAX: compute_flash_softmax(),
        Case.SOFTMAX_GRAD: (MATRIX_A - reduce_rows(np.sum, MATRIX_A * MATRIX_B)) * MATRIX_B,
        Case.LAYER_NORM: {0: layer_norm, FIRST: mean, SECOND: (variance + 0.5) ** -0.5},
        Case.HALF_LAYER_NORM: {0: layer_norm, FIRST: variance},
        Case.RMS_NORM: MATRIX_A / np.sqrt(reduce_rows(np.mean, MATRIX_A**2) + 0.5) * MATRIX_B[0],
        Case.MEAN: mean,
        Case.ROW_MAX: MATRIX_A.max(1),
        Case.COLUMN_SUM: MATRIX_A.sum(0),
        Case.ROW_CUMSUM: A[: ROWS * 24].reshape(ROWS, 24).cumsum(1),
        Case.BROADCAST: A[:70].repeat(13),
        Case.BYTE_BROADCAST: np.rint(A[:70]).repeat(13),
        Case.BYTE_TRANSPOSE: np.rint(A[:192]).reshape(2, 32, 3).transpose(0, 2, 1),
        Case.TOP_K: compute_top_k(160, WIDTH, 8, -1),
        Case.SMALL_TOP_K: compute_top_k(32, 29, 3, 1),
        Case.QUANTIZE: compute_quantization_round_trip(),
        Case.GROUP_NORM: normalize(
            A[:480].reshape(2, 2, 3, 40), (2, 3), B[:6].reshape(2, 3, 1), B[8:14].reshape(2, 3, 1)
        ),
        Case.BATCH_NORM: normalize(MATRIX_A, 0, B[:ROWS, None], B[24 : 24 + ROWS, None]),
        Case.BILINEAR: compute_interpolation(),
    }


with np.errstate(all="ignore"):
    EXPECTED = compute_expected()


@pytest.mark.parametrize("case", EXPECTED, ids=lambda case: case.name)
def test_expansion_matches_numpy_with_any_temporary_buffer(case):
    expected, ranges = np.full(LENGTH, -1.0), EXPECTED[case]
    for start, values in (ranges if isinstance(ranges, dict) else {0: ranges}).items():
        expected[start : start + values.size] = values.ravel()
    tolerance = 2.0**-10 if case.name.startswith("HALF") else 3e-6
    # The elementwise cases share one loop, so one buffer size for each covers it.
    for buffer_bytes in BUFFER_SIZES[1:] if case >= Case.SOFTMAX else [BUFFER_SIZES[case % 3]]:
        result = cs.simulate(load_case(case, buffer_bytes), inputs={"x": X.astype(np.float32)})
        np.testing.assert_allclose(result.outputs["y"], expected, rtol=tolerance, atol=1e-6)


def test_expansion_is_slower_in_a_smaller_temporary_buffer():
    small, large = (cs.estimate(load_case(Case.HALF_SOFTMAX, size)) for size in BUFFER_SIZES[1:])
    assert small.cycles > large.cycles


def test_expansion_in_a_full_ub_leaves_its_usage_within_capacity():
    buffer_bytes = (192 - 64) * 1024
    result = cs.simulate(
        load_case(Case.GROUP_NORM, buffer_bytes), inputs={"x": X.astype(np.float32)}
    )
    np.testing.assert_allclose(
        result.outputs["y"][:480], EXPECTED[Case.GROUP_NORM][0].ravel(), atol=1e-5
    )
    assert result.buffers["UB"].peak_bytes == result.buffers["UB"].reserved_bytes == 192 * 1024


def test_softmax_refuses_the_nz_format():
    with pytest.raises(cs.CubesimError, match="isDataFormatNZ is not supported"):
        cs.estimate(load_case(Case.NZ_SOFTMAX, 32))
