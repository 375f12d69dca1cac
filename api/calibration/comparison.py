"""`compare_profile`: simulate each kernel of a device profile."""

import os
from collections.abc import Iterable, Iterator, Sequence
from functools import cache
from pathlib import Path
from typing import Any, NamedTuple, overload

import attrs
import numpy as np

from cubesim.calibration.msprof import (
    ProfiledKernel,
    ProfiledRun,
    ProfiledTensor,
    RunStatistics,
    merge_runs,
    read_profile,
)
from cubesim.calibration.msprof_op import is_operator_profile
from cubesim.calibration.pipe_comparison import ComparedKernel, PipeComparison, compare_pipes
from cubesim.calibration.profiled_problems import infer_problem
from cubesim.calibration.results import (
    CLOCK_TOLERANCE,
    LeftOutRow,
    ProfileComparison,
    ProfileRow,
    is_other_clock,
)
from cubesim.calibration.run_context import find_logical_weights, infer_l2_states
from cubesim.calibration.timings import MeasuredTiming, Prediction, make_library_timing
from cubesim.cases.layers import Layer
from cubesim.networks.network import Network, read_network
from cubesim.platforms import loader
from cubesim.platforms.platform import Platform
from cubesim.platforms.support.errors import (
    CubesimError,
    FileFormatError,
    ProblemError,
    add_error_context,
)
from cubesim.platforms.support.file_io import PathLike, to_path
from cubesim.runtime.job import validate_l2_state
from cubesim.runtime.progress import make_progress_bar
from cubesim.simulator import L2State
from cubesim.tiling.base import AnyProblem
from cubesim.tiling.conv.problem import Convolution

type LayerSource = PathLike | Network | Iterable[Layer | Convolution]

_MIN_CLOCK_SAMPLES = 3
_MIN_AGREEING_FRACTION = 0.75  # of the kernels, for their cycle counters to be trusted
_MAX_BLOCK_COUNT = 65535


class _RunGroup(NamedTuple):
    """The runs that share one row of the comparison."""

    kernel: ProfiledKernel
    logical_weight: ProfiledTensor | None
    l2: L2State
    times: RunStatistics


@overload
def compare_profile(
    path: PathLike,
    *,
    platform: loader.PlatformLike | None = None,
    layers: LayerSource = (),
    l2: L2State | None = None,
) -> ProfileComparison: ...
@overload
def compare_profile(
    path: PathLike,
    *,
    platform: loader.PlatformLike | None = None,
    l2: L2State | None = None,
    kernel: ComparedKernel,
) -> PipeComparison: ...
def compare_profile(
    path: PathLike,
    *,
    platform: loader.PlatformLike | None = None,
    layers: LayerSource = (),
    l2: L2State | None = None,
    kernel: ComparedKernel | None = None,
) -> ProfileComparison | PipeComparison:
    """Compare the measured times in a device profile with simulated times.

    Args:
        path: msprof's op_summary*.csv, or torch_npu's kernel_details.csv. With `kernel`, the output
            of `msprof op`: PipeUtilization.csv, OpBasicInfo.csv or their directory.
        platform: A Platform, a platform name or a platform file. None selects the platform of
            `kernel` if it has one, and otherwise the default platform.
        layers: A layer file, a Network, or layers or convolution problems. They supply the stride,
            padding, dilation and groups of the profiled convolutions that have the same shapes.
        l2: The L2 state at the start of each kernel, "cold" or "warm". None infers it from the
            preceding kernels or, with `kernel`, selects that kernel's state, by default "cold".
        kernel: The kernel that `msprof op` measured: a `kernel.Kernel` or another problem, a Case,
            or a Result.

    Returns:
        A ProfileComparison, with a row for each kernel or the reason why it was not simulated.
        With `kernel`, a PipeComparison, with a row for each pipe.

    Raises:
        FileFormatError: The profile cannot be read, or has no tensor shapes.
        ProblemError: `layers`, `l2` or `kernel` is invalid.
        PlatformError: The platform cannot be loaded.
    """
    file, convolutions = to_path(path), _collect_convolutions(layers)
    if l2 is not None:
        validate_l2_state(l2)
    if kernel is None:
        chip = loader.platform(loader.DEFAULT_PLATFORM if platform is None else platform)
        return _compare_kernels(file, chip, convolutions, l2)
    if convolutions:
        raise ProblemError("layers applies to a model's profile, and not to kernel; remove one")
    return compare_pipes(file, kernel, platform, l2)


def _compare_kernels(
    file: Path, platform: Platform, convolutions: Sequence[Convolution], l2: L2State | None
) -> ProfileComparison:
    with add_error_context(file):
        if is_operator_profile(file):
            raise FileFormatError(
                "the output of `msprof op` has no shapes, so it can only be compared with a given "
                "kernel; use compare_profile(path, kernel=...) or `cubesim compare PROBLEM "
                "--profile PATH`"
            )
        groups = sorted(
            _group_runs(read_profile(file), platform, l2), key=lambda group: group.times.lines
        )

    @cache
    def simulate_problem(
        problem: AnyProblem, block_count: int | None, l2_state: L2State, is_int64: bool
    ) -> tuple[MeasuredTiming, Prediction]:
        timing = make_library_timing("profiled", problem, platform, block_count, l2_state, is_int64)
        timing = attrs.evolve(timing, is_in_model=l2 is None)
        return timing, timing.predict()

    rows, left_out = [], []
    for kernel, weight, l2_state, times in make_progress_bar(
        len(groups), iterable=groups, unit="kernel"
    ):
        identity: dict[str, Any] = {
            "name": kernel.name,
            "operator": kernel.operator,
            "lines": times.lines,
            "total_us": times.total_us,
        }
        try:
            problem, assumed = infer_problem(kernel, platform, convolutions, weight)
            if not times.measured_us:
                raise ProblemError("the row has no duration")
            if not 0 < (kernel.block_count or 1) <= _MAX_BLOCK_COUNT:
                raise ProblemError(
                    f"Block Num must be in [1, {_MAX_BLOCK_COUNT}], got {kernel.block_count}"
                )
            is_int64 = kernel.parse_tensors("Output")[0].dtype == "int64"
            timing, prediction = simulate_problem(problem, kernel.block_count, l2_state, is_int64)
        except CubesimError as error:
            reason = " ".join(str(error).split())
            left_out.append(
                LeftOutRow(**identity, reason=reason, is_on_ai_cores=kernel.is_on_ai_cores)
            )
            continue
        case = attrs.evolve(timing.case, name=kernel.name)
        if case.problem != problem:  # the tiling is for the library's form of the problem
            case = attrs.evolve(case, problem=problem, tiling=None)
        rows.append(
            ProfileRow(
                **identity,
                case=case,
                timing=timing,
                assumed=(*assumed, *["all cores"] * (not kernel.block_count)),
                measured_us=times.measured_us,
                predicted_us=prediction.time_us,
                measured_busy_us=times.busy_us,
                predicted_busy_us=prediction.busy_us,
                instructions=prediction.instruction_count,
            )
        )
    return ProfileComparison(
        path=file,
        platform=platform,
        l2=l2,
        rows=tuple(rows),
        left_out=tuple(left_out),
        other_clock_mhz=_detect_clock_mismatch(groups, platform),
    )


def _group_runs(
    runs: Sequence[ProfiledRun], platform: Platform, l2: L2State | None
) -> Iterator[_RunGroup]:
    """Group `runs` by kernel and filter shape. Without `l2`, a group takes its majority state."""
    kernels = [run.kernel for run in runs]
    l2_states = list(infer_l2_states(kernels, platform.l2_bytes))
    indices_by_key: dict[tuple[ProfiledKernel, ProfiledTensor | None], list[int]] = {}
    for index, key in enumerate(zip(kernels, find_logical_weights(kernels), strict=True)):
        indices_by_key.setdefault(key, []).append(index)
    for (kernel, weight), indices in indices_by_key.items():
        is_warm = 2 * sum(l2_states[index] == "warm" for index in indices) > len(indices)
        times = merge_runs([runs[index] for index in indices])
        yield _RunGroup(kernel, weight, l2 or ("warm" if is_warm else "cold"), times)


def _collect_convolutions(layers: object) -> list[Convolution]:
    if isinstance(layers, str | os.PathLike):
        layers = read_network(layers)
    if isinstance(layers, Network):
        layers = layers.layers
    items = list(layers) if isinstance(layers, Iterable) else [layers]
    for item in items:
        if not isinstance(item, Layer | Convolution):
            raise ProblemError(
                f"layers must be a layer file, a Network, or Layers and convolutions, got {item!r}"
            )
    problems = [item.problem if isinstance(item, Layer) else item for item in items]
    return [problem for problem in problems if isinstance(problem, Convolution)]


def _detect_clock_mismatch(groups: Sequence[_RunGroup], platform: Platform) -> float | None:
    """Return the frequency that the cycle counters imply, or None if it is unclear or matches.

    The counters are summed over blocks, so only kernels that ran in one wave are used.
    """
    single_wave = (
        times
        for kernel, _, _, times in groups
        if 0 < (kernel.block_count or 0) <= platform.cube_cores
    )
    clocks = np.array([times.clock_mhz for times in single_wave if times.clock_mhz])
    if len(clocks) < _MIN_CLOCK_SAMPLES:
        return None
    median_mhz = float(np.median(clocks))
    agreement = np.mean(abs(clocks / median_mhz - 1) < CLOCK_TOLERANCE)
    differs = is_other_clock(median_mhz, platform)
    return round(median_mhz, -1) if differs and agreement >= _MIN_AGREEING_FRACTION else None
