"""Files from the vendor's profiler. The expected values are read from their rows."""

import pytest

import cubesim as cs
from cubesim.calibration.msprof import read_profile
from cubesim.calibration.run_context import infer_l2_states
from tests.support.shared_data import DATA_DIRECTORY, needs_shared_data

PROFILES = DATA_DIRECTORY / "profiles"
pytestmark = needs_shared_data


def test_alexnet_profile_simulates_every_convolution_and_bias():
    stem = cs.Conv3d(
        input_shape=(1, 3, 224, 224), weight_shape=(64, 3, 11, 11), stride=4, padding=2
    )
    path = PROFILES / "alexnet_training_A2_kernel_details.csv"
    comparison = cs.compare_profile(path, platform="Ascend910B2", layers=[stem])
    assert sum(row.operator.startswith("Conv2D") for row in comparison.rows) == 14
    biased = [row.lines for row in comparison.rows if getattr(row.case.problem, "bias", False)]
    assert biased == [(41,), (45,), (47,)]
    assert list(comparison.missing_operators)[:2] == ["ForeachAddList", "TransData"]
    assert comparison.coverage + sum(comparison.missing_operators.values()) == pytest.approx(1)


def test_llm_profile_starts_kernel_cold_if_its_tensors_exceed_l2():
    runs = read_profile(PROFILES / "llm_training_910B4_kernel_details.csv")
    states = infer_l2_states([run.kernel for run in runs], 96 << 20)
    states_by_line = dict(zip((run.line for run in runs), states, strict=True))
    assert len(runs) == 2587
    assert (states_by_line[16], states_by_line[444]) == ("warm", "cold")  # Casts of 2 MB and 1 GB


def test_operator_profile_has_pipe_times_of_its_kernel():
    comparison = cs.compare_profile(PROFILES, kernel=cs.Add(input0_shape=512, input1_shape=512))
    assert (comparison.name, comparison.measured_us) == ("post_kernel", 6.960139)
    assert [row.measured_us for row in comparison.rows] == [
        6.436666, 3.272222, 0.510556, 1.16, 0.151667
    ]  # fmt: skip
