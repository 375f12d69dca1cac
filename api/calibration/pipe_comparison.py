"""Comparison of one kernel with the output of `msprof op`, pipe by pipe."""

from collections.abc import Iterator
from pathlib import Path

import attrs

from cubesim.calibration.msprof_op import OperatorProfile, ProfiledCore, read_operator_profile
from cubesim.calibration.results import format_clock_mismatch, is_other_clock
from cubesim.cases.case import Case
from cubesim.kernels.frontends.source import KernelSource
from cubesim.kernels.registry import get_operator
from cubesim.platforms import loader
from cubesim.platforms.support.errors import ProblemError
from cubesim.runtime.formatting import (
    format_platform,
    format_table,
    join_sections,
    wrap_labelled_text,
)
from cubesim.runtime.result import Result
from cubesim.simulator import VECTOR_CORE, L2State
from cubesim.tiling.base import AnyProblem, Problem

type ComparedKernel = AnyProblem | Case | Result

_CORE_TOTAL = "total"


@attrs.frozen(kw_only=True)
class PipeRow:
    """The measured and simulated time of one pipe, on the slowest core of its type.

    Attributes:
        core_type: "cube" or "vector".
        pipe: The pipe's name, or "total" for the core's elapsed time.
        measured_us: The measured busy time.
        predicted_us: The simulated busy time.
    """

    core_type: str
    pipe: str
    measured_us: float
    predicted_us: float

    @property
    def error(self) -> float | None:
        """The signed relative error, or None if `measured_us` is 0."""
        return _compute_error(self.predicted_us, self.measured_us)


@attrs.frozen(kw_only=True, repr=False)
class PipeComparison:
    """The result of `compare_profile` with a `kernel`. `str` formats it as a report.

    Attributes:
        path: The PipeUtilization.csv file.
        name: The profiled kernel's name, or None without OpBasicInfo.csv.
        measured_us: The measured time including the launch, or None without OpBasicInfo.csv.
        result: The simulated run.
        rows: For each core type, its "total" and then its pipes. Each row has `core_type`, `pipe`,
            `measured_us`, `predicted_us` and `error`.
        warnings: The differences in core count and clock between the profile and the simulation.
    """

    path: Path
    name: str | None
    measured_us: float | None
    result: Result
    rows: tuple[PipeRow, ...]
    warnings: tuple[str, ...]

    @property
    def error(self) -> float | None:
        """The signed relative error of `result.time_us`, or None without `measured_us`."""
        return _compute_error(self.result.time_us, self.measured_us)

    def to_dict(self) -> dict[str, object]:
        """Return the comparison as JSON-serializable data."""
        return {
            "platform": self.result.platform.label,
            "l2": self.result.l2,
            "name": self.name,
            "measured_us": self.measured_us,
            "predicted_us": self.result.time_us,
            "error": self.error,
            "rows": [attrs.asdict(row) | {"error": row.error} for row in self.rows],
            "warnings": list(self.warnings),
        }

    def __repr__(self) -> str:
        return _format_comparison(self)


def compare_pipes(
    path: Path, kernel: ComparedKernel, platform: loader.PlatformLike | None, l2: L2State | None
) -> PipeComparison:
    """Compare `kernel` with the profile at `path`. `platform` and `l2` override the kernel's."""
    profile = read_operator_profile(path)
    result = _estimate_kernel(kernel, profile, platform, l2)
    if not profile.cores_by_type.keys() & result.pipes_by_core_type.keys():
        raise ProblemError(
            f"{profile.path} has only {', '.join(profile.cores_by_type)} cores, but the kernel "
            f"runs on {', '.join(result.pipes_by_core_type)} cores; give the profiled kernel"
        )
    rows = [
        row
        for core_type in result.pipes_by_core_type
        if core_type in profile.cores_by_type
        for row in _compare_core(
            max(profile.cores_by_type[core_type], key=_get_time_us), result, core_type
        )
    ]
    return PipeComparison(
        path=profile.path,
        name=profile.name,
        measured_us=profile.measured_us,
        result=result,
        rows=tuple(rows),
        warnings=tuple(_find_mismatches(profile, result)),
    )


def _estimate_kernel(
    kernel: object,
    profile: OperatorProfile,
    platform: loader.PlatformLike | None,
    l2: L2State | None,
) -> Result:
    """Time `kernel`. A built-in problem with no core count takes the profile's."""
    overrides = {"platform": platform, "l2": l2}
    overrides = {name: value for name, value in overrides.items() if value is not None}
    if isinstance(kernel, Result):
        if not overrides:
            return kernel
        job = kernel.job
        kernel = Case(
            name="kernel",
            problem=job.bound_problem,
            tiling=job.tiling,
            platform=job.platform,
            cores=job.cores,
            l2=job.l2,
        )
    elif isinstance(kernel, Problem):
        kernel = Case(name="kernel", problem=kernel)
    if not isinstance(kernel, Case):
        raise ProblemError(
            f"kernel must be a Kernel, a problem, a Case or a Result, got {kernel!r}"
        )
    case = attrs.evolve(kernel, **overrides)  # type: ignore[arg-type]  # Case validates them.
    if case.cores is None and not isinstance(case.problem, KernelSource):
        cores = profile.cores_by_type.get("cube") or profile.cores_by_type["vector"]
        max_cores = get_operator(case.problem).get_max_core_count(case.problem, case.platform)
        case = attrs.evolve(case, cores=min(len(cores), max_cores))
    return case.estimate()


def _get_time_us(core: ProfiledCore) -> float:
    return core.time_us


def _compare_core(core: ProfiledCore, result: Result, core_type: str) -> Iterator[PipeRow]:
    """Yield the total of the measured `core`, and each pipe that is busy on either side."""
    pipes = result.pipes_by_core_type[core_type]
    cycles = {name: usage.busy_cycles for name, usage in pipes.items()}
    cycles[_CORE_TOTAL] = result.core_cycles[result.slowest_core_by_type[core_type]]
    for pipe, measured_us in {_CORE_TOTAL: core.time_us, **core.busy_us}.items():
        predicted_us = cycles.get(pipe, 0) / result.platform.clock_mhz
        if measured_us or predicted_us:
            yield PipeRow(
                core_type=core_type, pipe=pipe, measured_us=measured_us, predicted_us=predicted_us
            )


def _find_mismatches(profile: OperatorProfile, result: Result) -> Iterator[str]:
    core_types = result.job.get_program().layout.cores
    vector_count = core_types.count(VECTOR_CORE)
    simulated_counts = {"cube": len(core_types) - vector_count, "vector": vector_count}
    for core_type, simulated_count in simulated_counts.items():
        if (count := len(profile.cores_by_type.get(core_type, ()))) != simulated_count:
            yield (
                f"the {core_type} core count is {count} in the profile, and {simulated_count} in "
                "the simulation"
            )
    core = max(
        (core for cores in profile.cores_by_type.values() for core in cores), key=_get_time_us
    )
    clock_mhz = core.cycles / core.time_us
    if clock_mhz and is_other_clock(clock_mhz, result.platform):
        yield format_clock_mismatch(clock_mhz, result.platform)


def _compute_error(predicted_us: float, measured_us: float | None) -> float | None:
    return predicted_us / measured_us - 1 if measured_us else None


def _format_comparison(comparison: PipeComparison) -> str:
    result = comparison.result
    table = [["core", "pipe", "measured", "simulated", "error"]]
    if comparison.measured_us:
        times = comparison.measured_us, result.time_us, comparison.error
        table.append(["all", "with launch", *_format_times(*times)])
    table += (
        [row.core_type, row.pipe, *_format_times(row.measured_us, row.predicted_us, row.error)]
        for row in comparison.rows
    )
    simulated_name = result.job.operator.get_display_name(result.problem)
    heading = [
        f"{comparison.name or comparison.path.name} compared with {simulated_name} on "
        f"{format_platform(result.platform)}",
        *wrap_labelled_text(
            "times",
            f"microseconds, on the slowest core of each type, from a {result.l2} L2. Simulated "
            "SCALAR time covers instruction issue, but not address arithmetic or instruction "
            "cache misses.",
        ),
    ]
    warnings = (
        line for text in comparison.warnings for line in wrap_labelled_text("MISMATCH", text)
    )
    return join_sections(heading, format_table(table, "<<>>>"), warnings)


def _format_times(measured_us: float, predicted_us: float, error: float | None) -> list[str]:
    return [f"{measured_us:,.2f}", f"{predicted_us:,.2f}", "" if error is None else f"{error:+.1%}"]
