"""The convolutions' default tilings, and the error messages for illegal tilings."""

import re

import attrs
import pytest

import cubesim as cs
from tests.support.conv_cases import CONV_TYPES, assert_exact
from tests.support.shared_data import needs_shared_data, read_rows
from tests.support.vendor_rows import run_tiler

LAYER = {"input_shape": (2, 256, 8, 28, 28), "weight_shape": (256, 256, 3, 3, 3), "padding": 1}
DGRAD = cs.Conv3dBackpropInput(**LAYER)
POINTWISE = cs.Conv3dBackpropInput(
    input_shape=(1, 256, 1, 16, 16), weight_shape=(512, 256, 1, 1, 1)
)


def get_violations(problem, tiling, **options):
    with pytest.raises(cs.TilingError) as caught:
        cs.estimate(problem, tiling, **options)
    return caught.value.violations


def test_tiling_error_lists_all_violations_with_bytes_and_fields():
    tiling = cs.Conv3dBackpropInputTiling(
        base_m=512, base_n=256, base_k=128, step_ka=4, step_kb=4, task_n=20
    )
    l1, l0a, l0b, l0c, multiple = get_violations(POINTWISE, tiling)
    assert l1.startswith("L1 needs 1,048,576 bytes and has 524,288, with step_ka=4")  # 16 rows
    assert l0a == (
        "L0A needs 262,144 bytes and has 65,536, with base_k=128, base_m=512, al0_buffers=2; "
        "it would fit with base_k=32 or base_m=128"
    )
    assert l0b.endswith("it would fit with base_k=64 or base_n=128 or bl0_buffers=1")
    assert l0c.startswith("L0C needs 524,288 bytes and has 131,072, with base_m=512, base_n=256")
    assert multiple == "task_n=20 must be a multiple of 16, such as 16 or 32"


@pytest.mark.parametrize("problem_type", CONV_TYPES)
@pytest.mark.parametrize("size", [512, 2048])
def test_suggested_values_satisfy_violated_limit(problem_type, size):
    problem = problem_type(**LAYER)
    tiling = attrs.evolve(cs.default_tiling(problem), base_m=size, base_n=size, step_kb=9)
    for violation in get_violations(problem, tiling):
        name, suggestions = violation.split(" needs ")[0], violation.split("it would fit with ")[1]
        for suggestion in suggestions.split(" or "):
            changes = {field: int(value) for field, value in re.findall(r"(\w+)=(\d+)", suggestion)}
            # A task_n or task_m of 1 keeps the tiling illegal without changing its buffer sizes.
            changes["task_m" if problem_type is cs.Conv3dBackpropFilter else "task_n"] = 1
            remaining = get_violations(problem, attrs.evolve(tiling, **changes))
            assert not any(other.startswith(f"{name} needs") for other in remaining)


def test_suggested_value_avoids_other_limits_and_vendor_defects():
    tiling = attrs.evolve(cs.default_tiling(DGRAD), base_k=144, step_ka=3, step_kb=3)
    l0a, l0b = get_violations(DGRAD, tiling)
    assert "it would fit with base_k=48 or" in l0a  # 64 fits too, but does not divide 144
    assert "it would fit with base_k=48 or" in l0b
    assert not cs.estimate(DGRAD, attrs.evolve(tiling, base_k=48)).notes


def test_tiling_error_suggests_split_w_when_no_size_fits():
    wide = cs.Conv3d(input_shape=(1, 16, 3, 20_000), weight_shape=(16, 16, 3, 3))
    tiling = cs.Conv3dTiling(base_m=16, base_n=16, base_k=16)
    (violation,) = get_violations(wide, tiling)
    assert "split the rows with split_w=True" in violation
    assert cs.estimate(wide, attrs.evolve(tiling, split_w=True)).cycles


@pytest.mark.parametrize("problem_type", CONV_TYPES)
def test_default_tiling_is_correct_with_two_flag_ids(problem_type):
    problem = problem_type(input_shape=(1, 32, 2, 9, 9), weight_shape=(48, 32, 1, 3, 3))
    assert_exact(problem, platform=attrs.evolve(cs.platform(), flag_ids=2))


def test_l1_limit_accepts_exact_fit_and_rejects_one_block_overflow():
    tiling = cs.Conv3dBackpropInputTiling(base_m=128, base_n=256, base_k=64, step_ka=8, step_kb=4)
    buffers = assert_exact(POINTWISE, tiling).buffers
    assert all(
        buffers[name].reserved_bytes == buffers[name].capacity_bytes
        for name in ("L1", "L0B", "L0C")
    )
    smaller = attrs.evolve(cs.platform(), l1_bytes=524288 - 32)
    assert len(get_violations(POINTWISE, tiling, platform=smaller)) == 1


def test_l0_is_single_buffered_when_either_count_is_one():
    tiling = cs.Conv3dBackpropInputTiling(base_m=256, base_n=64, base_k=128, bl0_buffers=1)
    assert assert_exact(POINTWISE, tiling).buffers["L0A"].peak_bytes == 65536


@pytest.mark.parametrize("value", [0, -16, 16.0, "16", None, True])
def test_size_field_rejects_all_but_positive_integers(value):
    with pytest.raises(cs.TilingError, match="base_m must be"):
        attrs.evolve(cs.default_tiling(DGRAD), base_m=value)


def test_estimate_rejects_tiling_of_another_operator():
    with pytest.raises(cs.TilingError, match="takes a Conv3dBackpropFilterTiling"):
        cs.estimate(cs.Conv3dBackpropFilter(**LAYER), cs.default_tiling(DGRAD))


def test_tiling_origin_distinguishes_vendor_cubesim_and_user():
    default = cs.default_tiling(DGRAD)
    assert cs.estimate(DGRAD).tiling_origin == cs.estimate(DGRAD, default).tiling_origin == "vendor"
    assert cs.estimate(DGRAD, attrs.evolve(default, base_m=128)).tiling_origin == "user"
    small = {"input_shape": (1, 16, 4, 8, 8), "weight_shape": (16, 16, 1, 1, 1)}
    for unsupported in ({"stride": 2}, {"padding": 1}, {"dtype": "float32"}):
        assert (
            assert_exact(cs.Conv3dBackpropInput(**small, **unsupported)).tiling_origin == "cubesim"
        )


@pytest.mark.parametrize("problem_type", CONV_TYPES[:2])
@pytest.mark.parametrize(
    ("field", "factor"),
    [("l1_bytes", 4), ("l1_bytes", 1 / 16), ("l0c_bytes", 1 / 16)],
)
def test_default_tiling_adapts_to_buffer_capacity(problem_type, field, factor):
    platform = attrs.evolve(cs.platform(), **{field: int(getattr(cs.platform(), field) * factor)})
    problem = problem_type(**LAYER)
    result = cs.estimate(problem, platform=platform)
    assert result.tiling != cs.default_tiling(problem)
    assert "Ascend910B1 (modified)" in str(result)


@pytest.mark.parametrize("problem_type", [cs.Conv3d, cs.Conv3dBackpropInput])
def test_default_tiling_of_large_layer_uses_larger_l0c(problem_type):
    problem = problem_type(input_shape=(24, 256, 64, 64), weight_shape=(512, 256, 1, 1))
    platform = attrs.evolve(cs.platform(), l0c_bytes=2 * cs.platform().l0c_bytes)
    tiling = cs.default_tiling(problem, platform=platform)
    assert 4 * tiling.base_m * tiling.base_n * tiling.cl0_buffers > cs.platform().l0c_bytes


def test_default_tiling_raises_when_platform_is_too_small():
    with pytest.raises(
        cs.TilingError, match=r"L0A needs 512 bytes and has 256.*platform has too little"
    ):
        cs.default_tiling(DGRAD, platform=attrs.evolve(cs.platform(), l0a_bytes=256))


def test_vendor_defect_gives_correct_values_and_note():
    problem = cs.Conv3dBackpropInput(input_shape=(1, 32, 2, 9, 9), weight_shape=(48, 32, 1, 3, 3))
    result = assert_exact(problem, cs.Conv3dBackpropInputTiling(base_m=32, base_n=32, base_k=64))
    assert "base_k=64 is neither a divisor nor a multiple of 144" in result.notes[0]
    assert "the vendor's kernel can give a wrong gradient" in str(result)


@needs_shared_data
@pytest.mark.filterwarnings("ignore::cubesim.CubesimWarning")
def test_overflowing_vendor_tilings_are_rejected_and_default_fits():
    overflowing = [
        row
        for row in read_rows("vendor/golden-tiling-filter.jsonl")
        if {"does_not_fit", "l0c_overflow"} & set(row.get("branches", ()))
    ]
    assert overflowing
    for row in overflowing:
        dtype = cs.ascendc.ConvDtype[row["dtype"]["input"]]
        problem, tiling = cs.ascendc.from_struct(run_tiler(row)[1], dtype=dtype)
        assert re.match(
            r"L(1|0[ABC]) needs [\d,]+ bytes and has", get_violations(problem, tiling)[0]
        )
        assert cs.program(problem).layout.end_bytes[1] <= 524288
