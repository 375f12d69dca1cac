"""The physical limits of a fit, and the conditions for marking its platform as calibrated."""

import math
from collections.abc import Iterator, Mapping, Sequence

from cubesim.calibration.fitting import RATE_SUFFIXES, Bounds, FieldValuesByName
from cubesim.calibration.results import ErrorStatistics, ProfileComparison
from cubesim.platforms.platform import Platform

_MAX_RATE_FACTOR = 3  # in either direction
_MAX_CALIBRATED_RATE_FACTOR = 1.5  # upwards; a calibrated rate is near the hardware's peak
_MAX_DELAY_FACTOR = 10  # A latency or overhead may fall to almost 0, so it has no lower limit.
_MIN_GM_EFFICIENCY = 0.75  # a calibrated GM bandwidth, as a fraction of the memory's peak
# Pairs of (lower, higher) fields: L2 has a higher bandwidth and a lower latency than GM.
_ORDERED_FIELDS = (
    ("gm_gb_per_s", "l2_gb_per_s"),
    ("gm_gb_per_s", "l2_write_gb_per_s"),
    ("l2_latency_cycles", "gm_latency_cycles"),
)
_LIMIT_TOLERANCE = 0.03
_MAX_MEDIAN_ERROR, _MAX_P90_ERROR = 0.15, 0.5
_ERROR_TOLERANCE = 0.01  # A fit to an exact platform has a small non-zero error.


def compute_field_bounds(platform: Platform, names: Sequence[str]) -> dict[str, Bounds]:
    """Return the (min, max) value of each field in `names`, for a fit from `platform`."""
    bounds: dict[str, Bounds] = {}
    rate_factor = _MAX_CALIBRATED_RATE_FACTOR if platform.calibrated else _MAX_RATE_FACTOR
    for name in names:
        value = getattr(platform, name)
        bounds[name] = (
            (value / _MAX_RATE_FACTOR, value * rate_factor)
            if name.endswith(RATE_SUFFIXES)
            else (0, value * _MAX_DELAY_FACTOR or math.inf)
        )
    if "gm_gb_per_s" in bounds and platform.calibrated:
        nominal_rate = platform.nominal_gm_rate * platform.cube_cores * platform.clock_mhz / 1000
        peak_rate = max(platform.gm_gb_per_s, nominal_rate) / _MIN_GM_EFFICIENCY
        bounds["gm_gb_per_s"] = bounds["gm_gb_per_s"][0], peak_rate
    for lower, higher in _ORDERED_FIELDS:
        low, high = getattr(platform, lower), getattr(platform, higher)
        if low > high:  # The initial platform does not have this order.
            continue
        if lower in bounds:  # If both are fitted, their ranges meet at most at the geometric mean.
            low = min(bounds[lower][1], math.sqrt(low * high) if higher in bounds else high)
            bounds[lower] = bounds[lower][0], low
        if higher in bounds:
            bounds[higher] = max(bounds[higher][0], low), bounds[higher][1]
    return bounds


def find_fit_warnings(
    comparison: ProfileComparison,
    values: FieldValuesByName,
    bounds: Mapping[str, Bounds],
    before: ErrorStatistics,
    cross_validated: ErrorStatistics,
) -> Iterator[str]:
    """Yield each reason why the fitted `values` do not calibrate `comparison.platform`."""
    platform = comparison.platform
    for name, value in values.items():
        for limit in bounds[name]:
            if math.isclose(value, limit, rel_tol=_LIMIT_TOLERANCE):
                yield (
                    f"{name} reached its physical limit of {limit:,.4g}; check platform, l2 and "
                    "the rows with the largest errors"
                )
    if cross_validated.median > _MAX_MEDIAN_ERROR or cross_validated.p90 > _MAX_P90_ERROR:
        yield (
            f"the cross-validated error exceeds {_MAX_MEDIAN_ERROR:.0%} at the median or "
            f"{_MAX_P90_ERROR:.0%} at the 90th percentile"
        )
    if cross_validated.median > before.median + _ERROR_TOLERANCE:
        yield "the fit increases the cross-validated error"
    has_cube_kernel = any(row.predicted_busy_us.get("CUBE") for row in comparison.rows)
    covers_chip = "gm_gb_per_s" in values and (has_cube_kernel or not platform.cube_cores)
    if not (platform.calibrated or covers_chip):
        yield (
            f"{platform.name} is uncalibrated, so the fit must determine gm_gb_per_s, and the "
            "profile must include kernels for its cube cores"
        )
