"""`explain_result`: the runs that an explanation is measured with."""

import copy
from collections.abc import Iterator
from contextlib import suppress
from itertools import islice

import attrs

from cubesim.explain.explanation import Explanation, Suggestion
from cubesim.explain.variants import generate_variants
from cubesim.platforms.platform import Platform
from cubesim.platforms.support.errors import PlatformError, ProblemError, TilingError
from cubesim.runtime.resources import double_speed
from cubesim.runtime.result import Result, validate_exact_result
from cubesim.runtime.sensitivity import predict_speedups
from cubesim.runtime.simulation import estimate
from cubesim.simulator import find_critical_path, run_timing

_MAX_RUN_COUNT = 14  # besides the run for the critical path, which takes longer than an estimate
_MAX_VARIANT_COUNT = 6
_SHARED_FIELDS = ("gm_gb_per_s", "l2_gb_per_s")
_MIN_SUGGESTED_SPEEDUP = 1.01


def explain_result(result: Result) -> Explanation:
    """Find a run's critical path, the resources that limit it, and tilings that are faster.

    Every figure is measured by timing the kernel again, at most 15 times in all.

    Args:
        result: The return value of `simulate` or `estimate`.

    Returns:
        The explanation. `str(explanation)` is a report.

    Raises:
        ProblemError: `result` is not a Result, or is extrapolated.
    """
    if not isinstance(result, Result):
        raise ProblemError(
            f"result must be a Result from simulate or estimate, got {type(result).__name__}"
        )
    validate_exact_result(result, "an explanation")
    path = find_critical_path(result.job.get_program(), result.l2)
    trials = list(islice(_measure_variants(result), _MAX_VARIANT_COUNT))
    speedups = islice(_measure_speedups(result), _MAX_RUN_COUNT - len(trials))
    suggestions = (trial for trial in trials if trial.speedup >= _MIN_SUGGESTED_SPEEDUP)
    return Explanation(
        result=result,
        critical_path_cycles=path.cycles_by_cause,
        critical_path_cycles_by_line=path.cycles_by_line,
        speedup_if_doubled=dict(sorted(speedups, key=lambda item: -item[1])),
        suggestions=tuple(sorted(suggestions, key=lambda suggestion: suggestion.cycles)),
    )


def _measure_variants(result: Result) -> Iterator[Suggestion]:
    job = result.job
    for description, tiling in generate_variants(result) if result.cycles else ():
        variant = estimate(job.problem, tiling, platform=job.platform, cores=job.cores, l2=job.l2)
        original_fields = attrs.asdict(job.tiling)
        yield Suggestion(
            description=description,
            changes={
                name: value
                for name, value in attrs.asdict(tiling).items()
                if value != original_fields[name]
            },
            tiling=tiling,
            cycles=variant.cycles,
            speedup=result.cycles / variant.cycles,
        )


def _measure_speedups(result: Result) -> Iterator[tuple[str, float]]:
    """Yield (platform field, speed-up), for the shared resources and then the most promising."""
    if not result.cycles:
        return
    fields = list(_SHARED_FIELDS)
    if {"CrossCoreWaitFlag", "WaitGmFlag"} & result.instructions.keys():
        fields.append("cross_core_latency_cycles")
    for field in dict.fromkeys([*fields, *predict_speedups(result)]):
        with suppress(PlatformError, TilingError):  # the new value is invalid, or the tiling for it
            cycles = _count_cycles(result, double_speed(result.platform, field))
            yield field, result.cycles / max(cycles, 1)


def _count_cycles(result: Result, platform: Platform) -> int:
    job = result.job
    if job.operator.is_cacheable:
        return estimate(
            job.problem, job.tiling, platform=platform, cores=job.cores, l2=job.l2
        ).cycles
    # A kernel's body is not run again, because the variables that it reads may have changed.
    program = copy.copy(job.get_program())
    program.layout = program.layout.copy_to_platform(platform)
    return int(run_timing(program, job.l2).end_cycles.max())
