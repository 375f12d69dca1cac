"""The values of the matmul operator."""

import attrs
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import cubesim as cs
from tests.support.matmul_cases import (
    assert_exact,
    compute_exact_product,
    make_integer_inputs,
    problems,
    tiled_problems,
)

CUBE_PLATFORMS = [name for name in cs.platform_names() if cs.platform(name).cube_cores]


@given(tiled_problems())
def test_legal_tiling_gives_exact_product_with_both_drivers(case):
    problem, tiling, cores = case
    simulated = assert_exact(problem, tiling, cores=cores)
    estimated = cs.estimate(problem, tiling, cores=cores)
    assert estimated.to_dict() == simulated.to_dict()
    assert estimated.cycles >= estimated.roofline.cycles


@settings(max_examples=60)
@given(problems(max_extent=400), st.sampled_from(CUBE_PLATFORMS))
def test_default_tiling_gives_exact_product_on_every_platform(problem, platform):
    cube_dtypes = cs.platform(platform).cube_dtypes
    if problem.dtype not in cube_dtypes:
        with pytest.raises(cs.ProblemError, match="is not one that the cube of"):
            cs.estimate(problem, platform=platform)
    elif problem.c_dtype != "bfloat16" or "bfloat16" in cube_dtypes:
        assert assert_exact(problem, platform=platform).tiling_origin == "cubesim"


@pytest.mark.parametrize("platform", ["Ascend910A", "Ascend310P3"])
def test_matmul_rejects_out_dtype_that_the_chip_lacks(platform):
    problem = cs.Matmul(m=16, n=16, k=16, out_dtype="bfloat16")
    with pytest.raises(cs.ProblemError, match="out_dtype='bfloat16'; use out_dtype='float32'"):
        cs.estimate(problem, platform=platform)


@pytest.mark.parametrize(
    "problem",
    [
        cs.Matmul(m=3, n=20, k=66_000, transpose_b=True, out_dtype="float32"),
        cs.Matmul(m=2, n=66_001, k=5),
        cs.Matmul(m=2, n=66_002, k=5),
        cs.Matmul(m=2, n=3, k=66_004, dtype="int8", transpose_b=True),
        cs.Matmul(m=66_100, n=3, k=40, format_a="NZ"),
    ],
)
def test_pitch_beyond_copy_limit_gives_exact_product(problem):
    assert_exact(problem)


def test_int8_sums_are_exact_beyond_float32_precision():
    problem = cs.Matmul(m=2, n=2, k=3001, dtype="int8")
    inputs = {"a": np.full((2, 3001), 127), "b": np.full((3001, 2), -127)}
    assert (cs.simulate(problem, inputs=inputs).outputs["c"] == -127 * 127 * 3001).all()


def test_hf32_drops_low_operand_bits():
    inputs = {"a": np.float32([[1 + 2**-15]]), "b": np.float32([[1]])}
    problem = cs.Matmul(m=1, n=1, k=1, dtype="float32")
    assert cs.simulate(problem, inputs=inputs).outputs["c"] == 1 + 2**-15
    assert cs.simulate(attrs.evolve(problem, hf32=True), inputs=inputs).outputs["c"] == 1


def test_split_k_bits_are_independent_of_thread_count():
    problem, rng = cs.Matmul(m=40, n=40, k=4000, dtype="float32"), np.random.default_rng(1)
    inputs = {"a": rng.random((40, 4000), np.float32), "b": rng.random((4000, 40), np.float32)}
    tiling = cs.MatmulTiling(base_m=48, base_n=48, base_k=64, split_k=20)
    serial, parallel = (cs.simulate(problem, tiling, inputs=inputs, threads=n) for n in (1, 4))
    np.testing.assert_array_equal(serial.outputs["c"], parallel.outputs["c"])
    assert cs.compare_values(serial, inputs["a"] @ inputs["b"])


def test_empty_batch_takes_zero_cycles():
    assert assert_exact(cs.Matmul(m=4, n=5, k=6, batch=0)).cycles == 0


def test_compare_values_names_mismatching_tile():
    problem = cs.Matmul(m=100, n=100, k=32, batch=2, format_b="NZ", transpose_a=True)
    tiling = cs.MatmulTiling(base_m=32, base_n=16, base_k=16, task_m=50)
    inputs = make_integer_inputs(problem)
    result, device = (
        cs.simulate(problem, tiling, inputs=inputs),
        compute_exact_product(problem, inputs),
    )
    assert cs.compare_values(result, device)
    device[1, 90, 40] += 8
    comparison = cs.compare_values(result, device)
    assert (comparison.mismatches, comparison.index) == (1, (1, 90, 40))
    assert comparison.tile == "the tile that starts at row 82, column 32 of matrix 1"
