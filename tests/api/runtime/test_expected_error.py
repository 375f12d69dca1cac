"""Reports state the cross-validated error of their operator and chip, or that there is none."""

import tomllib

import attrs
import pytest

import cubesim as cs
from cubesim.platforms.expected_errors import EXPECTED_ERRORS_PATH

PRODUCT = cs.Matmul(m=16, n=16, k=16)


@pytest.mark.parametrize(
    ("chip", "key", "chips"),
    [("Ascend910B2", "Ascend910B2", "Ascend910B2"), ("Ascend910_9392", "2201", "family 2201")],
)
def test_report_shows_error_of_chip_or_else_of_family(chip, key, chips):
    entry = tomllib.loads(EXPECTED_ERRORS_PATH.read_text())[key]["Matmul"]
    result = cs.estimate(PRODUCT, platform=chip)
    assert result.to_dict()["expected_error"] == entry | {"chips": chips}
    assert f"{entry['median']:.0%} median, {entry['p90']:.0%} at the 90th" in str(result)


@pytest.mark.parametrize(
    ("problem", "platform", "reason"),
    [
        (PRODUCT, "Ascend310P3", "no timing of this chip"),
        (PRODUCT, attrs.evolve(cs.platform(), gm_gb_per_s=900), "the platform is modified"),
        (cs.Softmax(shape=(4, 64)), "Ascend910B1", "too few timings of this operator"),
    ],
)
def test_report_says_why_there_is_no_evidence(problem, platform, reason):
    result = cs.estimate(problem, platform=platform)
    assert result.expected_error is result.to_dict()["expected_error"] is None
    assert f"no evidence: {reason}" in str(result)
