"""Default tilings that the analytical cost model chooses."""

import attrs
import pytest

import cubesim as cs
from cubesim.kernels.registry import get_operator

CHIP = cs.platform("Ascend910B1")
PATCHES = {
    "input_shape": (96, 3, 2, 14, 14),
    "weight_shape": (256, 3, 2, 14, 14),
    "stride": (2, 14, 14),
}


def make_layer(problem_type, channels, height, width, batch=1, **fields):
    return problem_type(
        input_shape=(batch, channels, height, width),
        weight_shape=(channels, channels, 3, 3),
        padding=1,
        **fields,
    )


@pytest.mark.parametrize(
    ("smaller", "larger"),
    [
        [make_layer(cs.Conv3dBackpropFilter, 64, 64, width) for width in (2560, 3840)],
        [make_layer(cs.Conv3d, 64, 64, width) for width in (1920, 2560)],
    ],
    ids=["wgrad", "forward"],
)
def test_default_tiling_is_faster_for_narrower_image(smaller, larger):
    assert cs.estimate(smaller).cycles < cs.estimate(larger).cycles


def test_default_tiling_has_no_cliff_in_small_matmul():
    smaller, larger = (cs.estimate(cs.Matmul(m=m, n=64, k=64)) for m in (192, 208))
    assert smaller.time_us < 1.05 * larger.time_us


@pytest.mark.parametrize(
    "problem",
    [
        make_layer(cs.Conv3d, 256, 14, 14, batch=2, dtype="float32"),
        make_layer(cs.Conv3dBackpropInput, 256, 14, 14, batch=2, dtype="float32"),
        make_layer(cs.Conv3dBackpropInput, 256, 28, 28, batch=2),
        make_layer(cs.Conv3dBackpropFilter, 256, 28, 28, batch=2),
    ],
    ids=["forward", "dgrad", "vendor dgrad", "vendor wgrad"],
)
def test_default_tiling_is_not_slower_with_doubled_l0c(problem):
    doubled = attrs.evolve(CHIP, l0c_bytes=2 * CHIP.l0c_bytes)
    assert cs.estimate(problem, platform=doubled).cycles < 1.1 * cs.estimate(problem).cycles


@pytest.mark.parametrize("problem_type", [cs.Conv3d, cs.Conv3dBackpropFilter])
def test_default_tiling_stacks_batch_of_patches(problem_type):
    result = cs.estimate(problem_type(**PATCHES))
    assert result.tiling.fold_batch
    # The only padding is of 3 input channels to 16.
    assert result.cube_macs < 1.25 * 16 / 3 * result.useful_macs


def test_default_tiling_leaves_gelu_less_work_after_last_mmad():
    fused = cs.Matmul(m=3072, n=256, k=64, activation="gelu")
    plain_tiling = cs.default_tiling(attrs.evolve(fused, activation=None))
    assert cs.estimate(fused).time_us < cs.estimate(fused, plain_tiling).time_us


def test_default_tiling_is_same_on_every_call():
    problem = make_layer(cs.Conv3d, 48, 30, 50, batch=3)
    first, second = (get_operator(problem).choose_default_tiling(problem, CHIP, 24) for _ in "ab")
    assert first == second


def test_tune_searches_custom_dataflows_without_vendor_struct():
    tuning = cs.tune(cs.Conv3d(**PATCHES), pin={"base_m": 32}, budget=100_000)
    assert tuning.scope == "cubesim"
    assert tuning.best.tiling.fold_batch
