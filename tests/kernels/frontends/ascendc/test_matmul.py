"""The Matmul object, in cube-only kernels and called from vector cores."""

from enum import IntEnum
from functools import cache
from itertools import product
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import cubesim as cs
from cubesim import ascendc

Mode = IntEnum(
    "Mode",
    "NORM MDL NZ FLOAT INT8 QUANTIZED TILES PARTIAL_SUMS BATCH IN_L1 NO_ITERATE "
    "TRIANGLES SPARSE TO_UB FROM_UB ASYNC NO_WAIT BARRIER IN_TSCM",
    start=0,
)
PATH = Path(__file__).with_name("matmul.cpp")
TRANSPOSITIONS = list(product((False, True), repeat=2))


def make_tiling(m, n, k, **fields):
    shapes = {"M": m, "N": n, "Ka": k, "Kb": k, "singleCoreM": m, "singleCoreN": n}
    counts = dict.fromkeys(("stepKa", "stepKb", "dbL0A", "dbL0B", "dbL0C"), 2)
    bases = {"baseM": 32, "baseN": 32, "baseK": 32, "stepM": 1, "stepN": 1}
    return shapes | counts | bases | {"singleCoreK": k, "depthA1": 4, "depthB1": 4} | fields


def load_matmul(mode, tiling, inputs, transposes=(False, False)):
    options = {"mode": int(mode), "transposesA": transposes[0], "transposesB": transposes[1]}
    tensors = {
        name: (ascendc.InOut if name == "c" else ascendc.Input)(name, array.shape, array.dtype)
        for name, array in inputs.items()
    }
    return ascendc.load_kernel(
        PATH,
        entry="run_matmul",
        block_count=1,
        arguments=[*map(tensors.get, ("a", "b", "bias", "c")), options | {"tiling": tiling}],
        defines={"ASCENDC_CUBE_ONLY": ""} if mode < Mode.TO_UB else {},
    )


def assert_product_equal(mode, tiling, a, b, expected, transposes=(False, False), bias=None, c=0):
    inputs = {"a": a, "b": b, "c": np.full_like(expected, c)}
    inputs |= {} if bias is None else {"bias": bias}
    result = cs.simulate(load_matmul(mode, tiling, inputs, transposes), inputs=inputs)
    assert_array_equal(result.outputs["c"], expected)
    return result


@cache
def draw_integers(*shape, dtype=np.float16):
    return np.random.default_rng(shape).integers(-3, 4, shape).astype(dtype)


def multiply(a, b):
    return a.astype(np.float32) @ b.astype(np.float32)


def store_operands(a, b, transposes):
    return (item.T if flag else item for item, flag in zip((a, b), transposes, strict=True))


def convert_to_nz(matrix):
    return matrix.reshape(len(matrix), -1, 16).swapaxes(0, 1)


@pytest.mark.parametrize("transposes", TRANSPOSITIONS)
@pytest.mark.parametrize(
    ("mode", "dtype", "c_dtype"),
    [
        (Mode.NORM, np.float16, np.float32),
        (Mode.MDL, np.float16, np.float16),
        (Mode.FLOAT, np.float32, np.float32),
        (Mode.INT8, np.int8, np.int32),
    ],
)
def test_iterate_all_adds_a_bias_to_a_product_with_tails(mode, dtype, c_dtype, transposes):
    a, b = draw_integers(81, 165, dtype=dtype), draw_integers(165, 75, dtype=dtype)
    bias, tiling = draw_integers(75, dtype=c_dtype), make_tiling(81, 75, 165, baseM=64, isBias=1)
    expected = (multiply(a, b) + bias).astype(c_dtype)
    operands = store_operands(a, b, transposes)
    assert_product_equal(mode, tiling, *operands, expected, transposes, bias)


@pytest.mark.parametrize(
    ("fields", "a_reads", "b_reads"),
    [
        ({"depthA1": 2, "depthB1": 2}, 4, 3),  # neither holds all of K
        ({}, 4, 1),  # M is the inner loop, so B stays
        ({"iterateOrder": 1}, 1, 3),
        ({"stepN": 2, "depthB1": 8}, 2, 1),  # two tiles along N share each tile of A
        ({"stepM": 3, "depthA1": 12}, 1, 1),
    ],
)
@pytest.mark.parametrize("mode", [Mode.NORM, Mode.MDL])
def test_tiling_determines_how_often_each_operand_is_read(mode, fields, a_reads, b_reads):
    a, b = draw_integers(96, 128), draw_integers(128, 128)
    expected = multiply(a, b).astype(np.float32 if mode == Mode.NORM else np.float16)
    result = assert_product_equal(mode, make_tiling(96, 128, 128, **fields), a, b, expected)
    assert result.traffic_bytes["GM->L1"] == a_reads * a.nbytes + b_reads * b.nbytes


@pytest.mark.parametrize(("slot_count", "step_k"), [(1, 1), (2, 1), (2, 4)])
def test_cycles_are_within_3_percent_of_the_built_in_matmul(slot_count, step_k):
    shapes = {"a": (256, 2048), "b": (2048, 512), "c": (256, 512)}
    tiling = make_tiling(256, 512, 2048, baseM=128, baseN=256, baseK=64, dbL0C=1, iterateOrder=1)
    tiling |= dict.fromkeys(("stepKa", "stepKb"), step_k)
    tiling |= dict.fromkeys(("depthA1", "depthB1"), slot_count * step_k)
    kernel = load_matmul(Mode.MDL, tiling, {k: np.empty(v, np.float16) for k, v in shapes.items()})
    twin_tiling = cs.MatmulTiling(
        base_m=128,
        base_n=256,
        base_k=64,
        task_m=256,
        task_n=512,
        step_ka=step_k,
        step_kb=step_k,
        al0_buffers=2,
        bl0_buffers=2,
        al1_buffers=slot_count,
        bl1_buffers=slot_count,
        cl0_buffers=1,
    )
    twin = cs.estimate(cs.Matmul(m=256, n=512, k=2048), twin_tiling, cores=1)
    assert cs.estimate(kernel).cycles == pytest.approx(twin.cycles, rel=0.03)


@pytest.mark.parametrize("transposes", TRANSPOSITIONS)
@pytest.mark.parametrize("mode", [Mode.NZ, Mode.IN_L1])
def test_nz_operands_are_read_from_gm_or_l1(mode, transposes):
    a, b = draw_integers(48, 80), draw_integers(80, 112)
    expected = multiply(a, b)
    expected = convert_to_nz(expected).astype(np.float16) if mode == Mode.NZ else expected
    operands = map(convert_to_nz, store_operands(a, b, transposes))
    assert_product_equal(mode, make_tiling(48, 112, 80), *operands, expected, transposes)


def test_quant_vector_scales_each_column():
    a, b = draw_integers(40, 64, dtype=np.int8), draw_integers(64, 50, dtype=np.int8)
    scales = np.float32(0.5) ** (np.arange(50, dtype=np.float32) % 4)
    expected, words = (multiply(a, b) * scales).astype(np.float16), scales.view(np.uint32)
    tiling = make_tiling(40, 50, 64)
    assert_product_equal(Mode.QUANTIZED, tiling, a, b, expected, bias=words.astype(np.uint64))


@pytest.mark.parametrize(("order", "axes"), [(0, (2, 0, 1, 3)), (1, (0, 2, 1, 3))])
def test_sequential_writes_follow_iterate_order(order, axes):
    a, b = draw_integers(64, 48), draw_integers(48, 96)
    tiles = multiply(a, b).reshape(2, 32, 3, 32).transpose(axes)
    assert_product_equal(Mode.TILES, make_tiling(64, 96, 48, iterateOrder=order), a, b, tiles)


def test_partial_sums_accumulate_in_l0c_and_add_atomically():
    a, b, tiling = draw_integers(32, 192), draw_integers(192, 32), make_tiling(32, 32, 192)
    tiling["singleCoreK"] = 64
    assert_product_equal(Mode.PARTIAL_SUMS, tiling, a, b, multiply(a, b) + 5, c=5)


def test_iterate_batch_broadcasts_the_smaller_batch():
    a, b = draw_integers(4, 20, 40), draw_integers(2, 40, 36)
    assert_product_equal(Mode.BATCH, make_tiling(20, 36, 40), a, b, multiply(a, b.repeat(2, 0)))


def test_triangular_policies_skip_tiles_by_their_indices():
    a, b = draw_integers(192, 48), draw_integers(48, 96)
    ones = np.ones((3, 3), np.float32)
    counts = (2 * np.triu(ones) + np.tril(ones)).repeat(64, 0).repeat(32, 1)
    tiling = make_tiling(192, 96, 48, baseM=64)
    assert_product_equal(Mode.TRIANGLES, tiling, a, b, counts * multiply(a, b))


def test_sparse_b_selects_two_of_every_four_elements_of_a():
    a, b = draw_integers(40, 320, dtype=np.int8), draw_integers(48, 160, dtype=np.int8)
    choices = np.random.default_rng(0).integers(0, 2, b.shape) + np.arange(160) % 2
    dense = np.zeros((48, 320), np.int8)
    np.put_along_axis(dense, np.arange(160) // 2 * 4 + np.arange(160) % 2 + choices, b, axis=1)
    packed = (choices.reshape(48, 5, 8, 4) << np.arange(0, 8, 2)).sum(-1).astype(np.uint8)
    tiling, expected = make_tiling(40, 48, 320, baseK=64), multiply(a, dense.T).astype(np.int32)
    assert_product_equal(Mode.SPARSE, tiling, a, b, expected, bias=packed.swapaxes(0, 1))


def test_each_vector_core_has_its_own_tscm():
    a, b, tiling = draw_integers(96, 80), draw_integers(80, 72), make_tiling(96, 72, 80)
    assert_product_equal(Mode.IN_TSCM, tiling | {"singleCoreM": 48}, a, b, multiply(a, b))


@pytest.mark.parametrize("mode", [Mode.TO_UB, Mode.FROM_UB, Mode.ASYNC, Mode.BARRIER])
def test_vector_cores_receive_results_from_their_cube_core(mode):
    a, b, tiling = draw_integers(96, 80), draw_integers(80, 72), make_tiling(96, 72, 80)
    assert_product_equal(mode, tiling | {"singleCoreM": 48}, a, b, 2 * multiply(a, b))


@pytest.mark.parametrize(
    ("mode", "fields", "error_type", "message"),
    [
        (Mode.NO_WAIT, {"singleCoreM": 32}, cs.HazardError, r"race(.|\n)*matmul.cpp:\d+"),
        (Mode.NO_ITERATE, {}, cs.ProblemError, r"matmul.cpp:\d+\n.*call Iterate first"),
        (Mode.NORM, {"baseM": 20}, cs.ProblemError, "baseM and baseN must be"),
        (Mode.NORM, {"singleCoreK": 0}, cs.ProblemError, "singleCoreK must be at least 1"),
        (Mode.NORM, {"baseK": 1024}, cs.TilingError, "L0A needs 131072 bytes"),
        (Mode.NORM, {"depthA1": 512}, cs.TilingError, "L1 needs.*matmul_a"),
    ],
)
def test_misuse_is_reported_with_its_cause(mode, fields, error_type, message):
    a, tiling = draw_integers(64, 64), make_tiling(64, 64, 64, **fields)
    with pytest.raises(error_type, match=message):
        assert_product_equal(mode, tiling, a, a, multiply(a, a))
