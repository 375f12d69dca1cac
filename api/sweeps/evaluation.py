"""Evaluation of one sweep point."""

from collections.abc import Iterable, Sequence

import attrs

from cubesim.descriptions import get_field_names, tiling_from
from cubesim.platforms.platform import Platform
from cubesim.platforms.support.errors import CubesimError
from cubesim.runtime.job import make_job
from cubesim.runtime.result import Result
from cubesim.runtime.simulation import estimate_job, estimate_with_sampling
from cubesim.simulator import GM, PATH_MEMORIES
from cubesim.sweeps.points import PLATFORM_FIELDS, FieldValues, Point
from cubesim.tiling.base import Tiling
from cubesim.tuner.search import tune


@attrs.frozen(kw_only=True)
class PointTiming:
    """The simulated time of a legal point, including the launch."""

    tiling: Tiling | None  # the best one, if the point was tuned
    time_us: float
    is_extrapolated: bool  # `time_us` or `default_time_us`
    default_time_us: float | None = None  # None unless the point was tuned
    needs_custom_kernel: bool | None = None  # None unless the point was tuned


@attrs.frozen(kw_only=True)
class PointResult:
    """The outcome of a point: a `timing` if it is legal, and a `failure_reason` otherwise."""

    key: str
    timing: PointTiming | None
    failure_reason: str | None
    details: FieldValues  # the remaining values of its row, by column


def evaluate_point(key: str, point: Point, columns: Sequence[str]) -> PointResult:
    """Simulate or tune `point`, and keep the details that `columns` names."""
    case = point.case
    details: FieldValues = {
        "name": case.name,
        "operator": type(case.problem).__name__,
        "cores": case.cores,
        "l2": case.l2,
        "max_instructions": case.max_instructions,
        **get_field_values(case.problem),
        **_describe_platform(case.platform),
        **point.overrides,
    }
    timing, failure_reason = None, None
    try:
        timing = _simulate_point(point, details)
    except CubesimError as error:
        failure_reason = "; ".join(getattr(error, "violations", [str(error)]))
    details = {name: details[name] for name in columns if name in details}
    return PointResult(key=key, timing=timing, failure_reason=failure_reason, details=details)


def get_field_values(record: object, names: Iterable[str] = ()) -> FieldValues:
    """Return the attributes `names` of `record`, or else all fields of a problem or tiling."""
    return {name: getattr(record, name) for name in names or get_field_names(type(record))}


def _simulate_point(point: Point, details: FieldValues) -> PointTiming:
    """Update `details` after each step, so that an illegal point shows every resolved value."""
    problem = point.resolve_problem()
    details |= get_field_values(problem)
    platform = point.resolve_platform()
    details |= _describe_platform(platform)
    cores, l2, max_instructions = point.resolve_run_fields()
    details["max_instructions"] = max_instructions
    overrides, tiling = point.resolve_tiling_overrides(), point.case.tiling
    if point.tune_options is not None:
        options = point.tune_options.copy()
        options["pin"] = {**(options.get("pin") or {}), **overrides}
        tuning = tune(
            problem,
            platform=platform,
            cores=cores,
            l2=l2,
            max_instructions=max_instructions,
            **options,
        )
        details |= _collect_statistics(tuning.best.result)
        details |= {"default_cycles": tuning.default.cycles, "gain": tuning.gain}
        return PointTiming(
            tiling=tuning.best.tiling,
            time_us=tuning.best.time_us,
            is_extrapolated=tuning.is_extrapolated,
            default_time_us=tuning.default.time_us,
            needs_custom_kernel=tuning.best.needs_custom_kernel,
        )
    if tiling is not None:
        tiling = attrs.evolve(tiling, **overrides)
    elif overrides:
        tiling = tiling_from(problem, overrides, platform=platform, cores=cores)
    details |= get_field_values(tiling)
    run_job = estimate_with_sampling if point.samples_long_run else estimate_job
    job = make_job(problem, tiling, platform, cores, l2)
    result = run_job(job, max_instructions=max_instructions)
    details |= _collect_statistics(result)
    return PointTiming(
        tiling=result.tiling, time_us=result.time_us, is_extrapolated=result.is_extrapolated
    )


def _collect_statistics(result: Result) -> FieldValues:
    by_type = result.pipes_by_core_type
    busy_cycles = {
        name: max(pipes[name].busy_cycles for pipes in by_type.values()) for name in result.pipes
    }
    pipe = max(busy_cycles, key=busy_cycles.__getitem__)
    core_type = max(by_type, key=lambda name: by_type[name][pipe].busy_cycles)
    traffic = result.traffic_bytes.items()
    return {
        **get_field_values(result, ("cycles", "l2", "tiling_origin", "cores_used")),
        **get_field_values(result, ("cube_macs", "useful_macs")),
        "cores": result.job.cores,
        "roofline_cycles": result.roofline.cycles,
        "busiest_pipe": pipe if result.cycles else None,
        "busiest_core_type": core_type if result.cycles else None,
        **{f"{name.lower()}_busy_cycles": cycles for name, cycles in busy_cycles.items()},
        **{f"{name.lower()}_peak_bytes": use.peak_bytes for name, use in result.buffers.items()},
        "gm_read_bytes": sum(size for path, size in traffic if PATH_MEMORIES[path][0] == GM),
        "gm_written_bytes": sum(size for path, size in traffic if PATH_MEMORIES[path][1] == GM),
        "notes": " ".join(result.notes),
    }


def _describe_platform(platform: Platform) -> FieldValues:
    fields = get_field_values(platform, (*PLATFORM_FIELDS, "calibrated"))
    return {"platform": platform.label, **fields}
