"""`calibrate`: fit a platform to the profile of a user's device."""

from collections.abc import Iterable, Sequence
from pathlib import Path
from statistics import median

import attrs

from cubesim.calibration import fitting
from cubesim.calibration.comparison import LayerSource, compare_profile
from cubesim.calibration.plausibility import compute_field_bounds, find_fit_warnings
from cubesim.calibration.results import (
    Calibration,
    ErrorStatistics,
    ProfileComparison,
    ProfileRow,
    format_left_out_rows,
)
from cubesim.calibration.timings import MeasuredTiming
from cubesim.parsing.names import match_name
from cubesim.platforms import loader
from cubesim.platforms.platform import Platform, Provenance
from cubesim.platforms.support.errors import PlatformError, ProblemError, suggest_fix
from cubesim.platforms.support.file_io import PathLike, validate_suffix, write_atomically
from cubesim.platforms.toml_format import format_toml
from cubesim.simulator import L2State

# Fields that vary between devices, drivers and libraries, and affect a kernel's total time.
DEFAULT_FIELDS = (
    "launch_us",
    "launch_us_per_core",
    "cube_launch_us",
    "cube_launch_us_per_core",
    "gm_gb_per_s",
    "l2_gb_per_s",
    "l2_latency_cycles",
    "issue_cycles",
    "gm_to_l1_bytes_per_cycle",
    "nd2nz_bytes_per_cycle",
    "gm_to_ub_bytes_per_cycle",
    "ub_to_gm_bytes_per_cycle",
    "fixpipe_bytes_per_cycle",
    "mmad_overhead_cycles",
    "img2col_setup_cycles",
)
_TIMING_FIELD_MARKERS = ("_us", "_cycles", "_gb_per_s", "bytes_per_cycle", "_factor")
_MAX_KERNELS = 120
_INSTRUCTIONS_PER_PASS = 4_000_000  # A fit makes about 60 passes over the kernels.
_ROUND_COUNT = 3


def calibrate(
    path: PathLike,
    output: PathLike | None = None,
    *,
    platform: loader.PlatformLike = loader.DEFAULT_PLATFORM,
    layers: LayerSource = (),
    l2: L2State | None = None,
    fields: str | Iterable[str] = DEFAULT_FIELDS,
) -> Calibration:
    """Fit the timing fields of a platform to a device profile.

    Args:
        path: msprof's op_summary*.csv, or torch_npu's kernel_details.csv.
        output: A `.toml` file for the fitted platform. None writes nothing.
        platform: The initial platform: a Platform, a platform name or a platform file.
        layers: The convolution geometries, as for `compare_profile`.
        l2: The L2 state at the start of each kernel, "cold" or "warm". None infers it from the
            preceding kernels.
        fields: The latency and throughput fields to fit.

    Returns:
        The fitted platform, with its errors before and after the fit. The platform is marked as
        calibrated only if the result has no `warnings`.

    Raises:
        PlatformError: `platform`, `fields` or `output` is invalid.
        FileFormatError: The profile cannot be read.
        ProblemError: The profile has fewer than 5 distinct problems that can be simulated.
    """
    names = _resolve_field_names(fields)
    output_path = None if output is None else _validate_output_path(output)
    comparison = compare_profile(path, platform=platform, layers=layers, l2=l2)
    original = comparison.platform
    initial = attrs.evolve(original, clock_mhz=comparison.other_clock_mhz or original.clock_mhz)
    timings, instruction_counts, errors_before = _merge_equal_cases(comparison, initial)
    problems = [timing.case.problem for timing in timings]
    if len(set(problems)) < fitting.FOLD_COUNT:
        message = (
            f"{comparison.path}: a cross-validated fit needs {fitting.FOLD_COUNT} distinct "
            f"problems that cubesim can simulate, got {len(set(problems))}; profile more shapes"
        )
        raise ProblemError("\n".join([message, *format_left_out_rows(comparison.left_out)]))
    indices = fitting.sample_within_budget(
        instruction_counts, _MAX_KERNELS, _INSTRUCTIONS_PER_PASS, 2 * fitting.FOLD_COUNT
    )
    sample = [timings[index] for index in indices]
    bounds = compute_field_bounds(initial, names)
    start = {name: getattr(initial, name) for name in names}
    fit = fitting.fit_platform_fields(sample, start, rounds=_ROUND_COUNT, bounds=bounds)
    values = {name: fit.values[name] for name in fit.determined_fields}
    before = ErrorStatistics.from_errors(errors_before)
    cross_validated = ErrorStatistics.from_errors(fit.cross_validate(timings, problems))
    warnings = tuple(find_fit_warnings(comparison, values, bounds, before, cross_validated))

    fitted = fitting.replace_field_values(initial, values)
    source = f"{comparison.path.name}; cross-validated error {cross_validated}"
    provenance = {
        name: Provenance(value=getattr(fitted, name), basis="fitted", source=source)
        for name in fit.determined_fields
    }
    if initial.clock_mhz != original.clock_mhz and "clock_mhz" not in provenance:
        clock_source = f"the cycle counters in {comparison.path.name}"
        provenance["clock_mhz"] = Provenance(
            value=fitted.clock_mhz, basis="measured", source=clock_source
        )
    modified = original.modified_fields
    unchanged = {name: entry for name, entry in original.provenance.items() if name not in modified}
    name = f"{original.name.removesuffix(' (fitted)')} (fitted)"
    fitted = attrs.evolve(
        fitted, name=name, calibrated=not warnings, provenance=unchanged | provenance
    )
    if output_path:
        write_atomically(output_path, format_toml(fitted))
    errors = [timing.predict(fitted).time_us / (timing.measured_us or 1) - 1 for timing in sample]
    return Calibration(
        platform=fitted,
        changes={name: (getattr(original, name), getattr(fitted, name)) for name in provenance},
        undetermined=tuple(name for name in names if name not in provenance),
        before=before,
        fitted=ErrorStatistics.from_errors(errors),
        cross_validated=cross_validated,
        warnings=warnings,
        comparison=comparison,
        output=output_path,
    )


def _resolve_field_names(fields: str | Iterable[str]) -> list[str]:
    """Resolve `fields`. Sizes and counts are rejected, since they determine the legal tilings."""
    fittable_names = [
        name
        for name in attrs.fields_dict(Platform)
        if any(marker in name for marker in _TIMING_FIELD_MARKERS) and name != "launch_interval_us"
    ]
    is_single = isinstance(fields, str) or not isinstance(fields, Iterable)
    names = []
    for spelling in [fields] if is_single else fields:
        if not (name := match_name(spelling, fittable_names)):
            raise PlatformError(
                f"{spelling!r} is not a latency or throughput field; "
                f"{suggest_fix(spelling, fittable_names)}"
            )
        names.append(name)
    if not names:
        raise PlatformError("fields is empty; name at least one, such as 'gm_gb_per_s'")
    return list(dict.fromkeys(names))


def _validate_output_path(output: PathLike) -> Path:
    """Validate `output` before the fit, which is slow."""
    output_path = validate_suffix(output, "output", PlatformError, ".toml")
    if not output_path.parent.is_dir():
        raise PlatformError(
            f"cannot write {output_path}: directory {output_path.parent} does not exist"
        )
    return output_path


def _merge_equal_cases(
    comparison: ProfileComparison, platform: Platform
) -> tuple[list[MeasuredTiming], Sequence[int], list[float]]:
    """Merge rows with equal cases. Return the timings, instruction counts and initial errors."""
    rows_by_timing: dict[MeasuredTiming, list[ProfileRow]] = {}
    for row in comparison.rows:
        rows_by_timing.setdefault(row.timing, []).append(row)
    timings, instruction_counts, errors = [], [], []
    for timing, rows in rows_by_timing.items():
        measured_us = median(row.measured_us for row in rows)
        case = attrs.evolve(timing.case, platform=platform)
        timings.append(attrs.evolve(timing, case=case, measured_us=measured_us))
        instruction_counts.append(rows[0].instructions)
        errors.append(rows[0].predicted_us / measured_us - 1)
    return timings, instruction_counts, errors
