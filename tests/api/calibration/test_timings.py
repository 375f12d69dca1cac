"""The conditions of a measurement, checked against hand calculations."""

import attrs
import pytest

import cubesim as cs
from cubesim.calibration.timings import (
    MeasuredTiming,
    estimate_model_hit_share,
    make_library_timing,
)

CHIP = cs.platform("Ascend910B2")
COPY = cs.Case(name="copy", problem=cs.Add(input0_shape=1 << 20, input1_shape=()), platform=CHIP)


@pytest.mark.parametrize(
    ("operator", "depth", "groups", "added_us"),
    [
        (cs.Conv3dBackpropFilter, 4, 1, 7 + 32 * 16 * 9 * 100 / (48 * 1800)),
        (cs.Conv3dBackpropFilter, 1, 1, 0),
        (cs.Conv3dBackpropInput, 4, 1, 0),
        (cs.Conv3d, 1, 2, 11),
    ],
)
def test_prediction_adds_conversions_of_3d_wgrad_and_grouped_filter(
    operator, depth, groups, added_us
):
    problem = operator(
        input_shape=(1, 16, depth, 8, 8), weight_shape=(32, 16 // groups, 1, 3, 3), groups=groups
    )
    zero_cost = attrs.evolve(CHIP, filter_unpack_us=0, filter_unpack_cycles=0, grouped_filter_us=0)
    high_cost = attrs.evolve(
        CHIP, filter_unpack_us=7, filter_unpack_cycles=100, grouped_filter_us=11
    )
    timing = make_library_timing("kernel", problem, zero_cost, None, "warm")
    timing = attrs.evolve(timing, includes_conversions=True)
    assert timing.predict(high_cost).time_us - timing.predict().time_us == pytest.approx(added_us)


def test_prediction_of_isolated_kernel_equals_estimate():
    case = attrs.evolve(COPY, tiling=cs.ElementwiseTiling(tile_elements=4096))
    assert MeasuredTiming(case=case).predict().time_us == pytest.approx(case.estimate().time_us)


def test_prediction_in_model_weights_warm_and_dirty_l2():
    platform = attrs.evolve(CHIP, model_launch_us_per_core=0.5)
    tiling = cs.ElementwiseTiling(tile_elements=4096)
    case = attrs.evolve(COPY, tiling=tiling, platform=platform, cores=40)
    warm_us = attrs.evolve(case, l2="warm").estimate().time_us
    dirty = attrs.evolve(case, platform=attrs.evolve(platform, write_back_share=0))
    expected_us = 0.25 * warm_us + 0.75 * dirty.estimate().time_us + 40 * 0.5
    timing = MeasuredTiming(case=case, is_in_model=True, hit_share=0.25)
    assert timing.predict().time_us == pytest.approx(expected_us)


@pytest.mark.parametrize(
    ("problem", "share"),
    [
        (cs.Relu(shape=1 << 18), 0.5),  # 1 MiB of operands fills the window
        (cs.Relu(shape=1 << 19), 0.5 / 4),
        (cs.Matmul(m=16, n=64, k=64), 0.5 / 3),  # the weights are two thirds of the elements
    ],
)
def test_model_hit_share_falls_with_size_and_excludes_weights(problem, share):
    platform = attrs.evolve(CHIP, l2_bytes=1 << 19, model_hit_window=2, model_hit_share=0.5)
    assert estimate_model_hit_share(problem, platform) == pytest.approx(share)
