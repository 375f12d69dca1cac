"""Times measured on a device, and cubesim's predictions of them."""

from collections.abc import Mapping
from functools import lru_cache
from statistics import fmean
from typing import Literal, NamedTuple

import attrs

from cubesim.cases.case import Case, override_platform_fields
from cubesim.kernels.registry import get_operator
from cubesim.platforms.platform import Platform
from cubesim.runtime.conversions import estimate_conversion_time_us
from cubesim.simulator import L2State, compute_launch_us
from cubesim.tiling.base import AnyProblem
from cubesim.tiling.library.kernel import LibraryKernel
from cubesim.tiling.library.overheads import apply_library_rates, compute_library_setup_us
from cubesim.tiling.library.selection import choose_library_kernel
from cubesim.tiling.matmul.problem import Matmul

# What a measurement covers. task: the kernel and its launch. core_max and core_mean: the slowest
# core or the mean core, without the launch. loop: one iteration of back-to-back launches.
type TimingScope = Literal["task", "core_max", "core_mean", "loop"]

# These fields do not affect a core's cycles, so a fit that varies them reuses its simulations.
_UNSIMULATED_FIELDS = frozendict.fromkeys(
    (
        "launch_us", "launch_us_per_core", "cube_launch_us", "cube_launch_us_per_core",
        "launch_interval_us", "launch_gap_us", "model_launch_us_per_core", "model_hit_share",
        "model_hit_window", "library_int64_us", "filter_unpack_us", "filter_unpack_cycles",
        "grouped_filter_us",
    ),
    0,
) | {"library_dgrad_issue_factor": 1, "library_dgrad_load_factor": 1}  # fmt: skip
_NEGLIGIBLE_SHARE = 0.02  # of an L2 state, below which it is not simulated


@attrs.frozen(kw_only=True)
class Prediction:
    """The simulated counterpart of a measurement."""

    time_us: float
    busy_us: Mapping[str, float]  # by pipe, as a mean over the cores
    instruction_count: int  # a proxy for the host time of the prediction


class _CoreTimes(NamedTuple):
    max_us: float
    mean_us: float
    busy_us: Mapping[str, float]
    core_count: int
    cube_core_count: int  # 0 if there is no Mmad
    instruction_count: int


@attrs.frozen(kw_only=True)
class MeasuredTiming:
    """The measured time of `case`, and the conditions of the measurement.

    Attributes:
        case: The problem, tiling, cores and L2 state.
        library_kernel: The library's kernel that `case` describes, or None for a known kernel.
        includes_conversions: Whether the time includes the kernels that convert layouts.
        scope: What the time covers.
        is_in_model: Whether the kernel ran between other kernels, which left L2 dirty.
        hit_share: The probability that L2 was warm, or "expected" for that of a kernel in a model
            whose neighbours are unknown. None takes the state of `case`.
        measured_us: The measured time, if there is one.
        busy_us: The measured busy times, by pipe.
    """

    case: Case
    library_kernel: LibraryKernel | None = None
    includes_conversions: bool = False
    scope: TimingScope = "task"
    is_in_model: bool = False
    hit_share: float | Literal["expected"] | None = None
    measured_us: float | None = None
    busy_us: Mapping[str, float] = attrs.field(factory=dict, eq=False)

    def predict(self, platform: Platform | None = None) -> Prediction:
        """Simulate the case with its tiling, on `platform` if one is given."""
        platform = platform or self.case.platform
        weighted_runs = [
            (share, self._simulate(platform, l2)) for l2, share in self._get_l2_shares(platform)
        ]
        run = weighted_runs[0][1]
        time_us = sum(
            share * (times.mean_us if self.scope == "core_mean" else times.max_us)
            for share, times in weighted_runs
        )
        if self.scope in ("task", "loop"):
            time_us += self._compute_launch_us(platform, run)
        if self.scope == "loop":
            time_us = max(time_us + platform.launch_gap_us, platform.launch_interval_us)
        if self.includes_conversions:
            time_us += estimate_conversion_time_us(self.case.problem, platform)
        return Prediction(
            time_us=time_us,
            busy_us={
                pipe: sum(share * times.busy_us[pipe] for share, times in weighted_runs)
                for pipe in run.busy_us
            },
            instruction_count=run.instruction_count,
        )

    def _get_l2_shares(self, platform: Platform) -> list[tuple[L2State, float]]:
        if self.hit_share is None:
            return [(self.case.l2, 1)]
        share = self.hit_share
        if share == "expected":
            share = estimate_model_hit_share(self.case.problem, platform)
        if not _NEGLIGIBLE_SHARE < share < 1 - _NEGLIGIBLE_SHARE:
            return [("warm" if round(share) else "cold", 1)]
        return [("warm", share), ("cold", 1 - share)]

    def _simulate(self, platform: Platform, l2: L2State) -> _CoreTimes:
        """Time the case, after the passes that precede it in the same launch."""
        kernel = self.library_kernel
        is_dirty = l2 == "cold" and (self.is_in_model or self.scope == "loop")
        platform = apply_library_rates(kernel, platform) if kernel else platform
        case = attrs.evolve(self.case, platform=_get_core_platform(platform, is_dirty), l2=l2)
        times = _simulate_case(case)
        passes_us = sum(
            _simulate_case(attrs.evolve(case, problem=problem, tiling=tiling, cores=cores)).max_us
            for problem, tiling, cores, *_ in (kernel.preceding_passes if kernel else ())
        )
        return times._replace(max_us=times.max_us + passes_us, mean_us=times.mean_us + passes_us)

    def _compute_launch_us(self, platform: Platform, run: _CoreTimes) -> float:
        time_us = compute_launch_us(platform, run.core_count, run.cube_core_count)
        if self.is_in_model and not run.cube_core_count:
            time_us += platform.model_launch_us_per_core * run.core_count
        if self.library_kernel:
            time_us += compute_library_setup_us(self.library_kernel, platform)
        return time_us


def make_library_timing(
    name: str,
    problem: AnyProblem,
    platform: Platform,
    block_count: int | None,
    l2: L2State,
    is_int64: bool = False,
) -> MeasuredTiming:
    """Return the unmeasured timing of the vendor library's kernel for `problem`."""
    max_cores = get_operator(problem).get_max_core_count(problem, platform)
    kernel = choose_library_kernel(problem, platform, block_count, max_cores)
    case = Case(
        name=name,
        problem=kernel.problem,
        tiling=kernel.tiling,
        platform=platform,
        cores=kernel.cores,
        l2=l2,
    )
    return MeasuredTiming(case=case, library_kernel=kernel._replace(is_int64=is_int64))


def compute_survival_share(capacity_bytes: float, reuse_distance_bytes: float) -> float:
    """Return the share of a tensor that is still cached after `reuse_distance_bytes` of traffic."""
    return min(capacity_bytes / max(reuse_distance_bytes, 1), 1) ** 2


def estimate_model_hit_share(problem: AnyProblem, platform: Platform) -> float:
    """Return the probability that a kernel in a model finds its operands in L2.

    It falls with the size of the operands. A matmul's weights were last read a step earlier.
    """
    work = get_operator(problem).get_roofline_inputs(problem, platform)
    total_bytes = work.read_bytes + work.written_bytes
    window_bytes = platform.model_hit_window * platform.l2_bytes
    share = platform.model_hit_share * compute_survival_share(window_bytes, total_bytes)
    if isinstance(problem, Matmul) and problem.matrix_count == 1:
        activation_elements = problem.m * (problem.k + problem.n)
        return share * activation_elements / (activation_elements + problem.k * problem.n)
    return share


@lru_cache(maxsize=256)
def _get_core_platform(platform: Platform, is_dirty: bool) -> Platform:
    """Reset the fields that a core's cycles ignore. A dirty L2 has no capacity for more writes."""
    write_back_share = 0 if is_dirty else platform.write_back_share
    return override_platform_fields(
        platform, _UNSIMULATED_FIELDS | {"write_back_share": write_back_share}
    )


@lru_cache(maxsize=8192)
def _simulate_case(case: Case) -> _CoreTimes:
    result = case.estimate()
    clock_mhz = result.platform.clock_mhz
    core_us = [cycles / clock_mhz for cycles in result.core_cycles if cycles] or [0]
    # `result.pipes` describes the slowest core. Assume equal utilization on the other cores.
    us_per_cycle = 1 / (result.imbalance * clock_mhz)
    return _CoreTimes(
        max_us=max(core_us),
        mean_us=fmean(core_us),
        busy_us={name: pipe.busy_cycles * us_per_cycle for name, pipe in result.pipes.items()},
        core_count=len(result.core_cycles),
        cube_core_count=result.cube_core_count if result.cube_macs else 0,
        instruction_count=sum(result.instructions.values()),
    )
