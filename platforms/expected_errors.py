"""The cross-validated errors against published timings, by chip and operator."""

import tomllib
from functools import cache
from typing import Any

import attrs

from cubesim.platforms.loader import CHIP_DIRECTORY, list_chip_names
from cubesim.platforms.platform import Platform

EXPECTED_ERRORS_PATH = CHIP_DIRECTORY / "accuracy" / "expected_errors.toml"


@attrs.frozen(kw_only=True)
class ExpectedError:
    """The error of simulated times against published timings that were held out of the fit.

    Attributes:
        median: The median of |simulated / measured - 1|.
        p90: Its 90th percentile.
        count: The number of timings.
        chips: The chip or the family that they were measured on.
    """

    median: float
    p90: float
    count: int
    chips: str


def find_expected_error(platform: Platform, operator_name: str) -> ExpectedError | None:
    """Return the error on the chip or else on its family, or None if there is no evidence."""
    if explain_missing_evidence(platform):
        return None
    for key, chips in (
        (platform.name, platform.name),
        (platform.family, f"family {platform.family}"),
    ):
        if entry := _read_expected_errors().get(key, {}).get(operator_name):
            return ExpectedError(**entry, chips=chips)
    return None


def explain_missing_evidence(platform: Platform) -> str:
    """Return why no published timing applies to `platform`, or "" if some may."""
    if (
        platform.modified_fields
        or not platform.provenance
        or platform.name not in list_chip_names()
    ):
        return "the platform is modified or user-defined"
    return "" if platform.calibrated else "no timing of this chip was available"


@cache
def _read_expected_errors() -> dict[str, dict[str, Any]]:
    return tomllib.loads(EXPECTED_ERRORS_PATH.read_text(encoding="utf-8"))
