"""`time_network`: simulate every pass of every layer, with default and tuned tilings."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from concurrent.futures import Executor
from functools import partial
from typing import NamedTuple

import attrs

from cubesim.cases.case import Case
from cubesim.cases.elementwise_layers import ElementwiseLayer
from cubesim.cases.layers import PASSES, Layer, LeftOut, parse_pass_names
from cubesim.networks.network import Network, read_network
from cubesim.networks.results import NetworkResult, PassTime
from cubesim.platforms import loader
from cubesim.platforms.support.errors import ProblemError
from cubesim.platforms.support.file_io import PathLike
from cubesim.runtime.conversions import estimate_conversion_time_us, estimate_conversions
from cubesim.runtime.long_runs import parse_max_instructions
from cubesim.simulator import L2State
from cubesim.sweeps.points import Point, TuneOptions
from cubesim.sweeps.running import DaskClient, parse_tune_options, run_points
from cubesim.tiling.base import AnyProblem

_MAX_REASONS_SHOWN = 3


class _PassRun(NamedTuple):
    layer: Layer | ElementwiseLayer
    pass_name: str
    case: Case


def time_network(
    network: Network | PathLike,
    *,
    platform: loader.PlatformLike = loader.DEFAULT_PLATFORM,
    cores: int | None = None,
    l2: L2State = "cold",
    max_instructions: float | None = None,
    passes: str | Iterable[str] = PASSES,
    tune: bool | Mapping[str, object] = True,
    executor: Executor | DaskClient | None = None,
    output: PathLike | None = None,
) -> NetworkResult:
    """Simulate every pass of every layer of a network.

    Each distinct problem runs once, as a point of a sweep. Activations and residual adds run with
    their default tilings, and are reported apart from the totals.

    Args:
        network: A Network, the name of a shipped network, or a layer file.
        platform: A Platform, a platform name or a platform file.
        cores: The number of cores. None uses all of them.
        l2: The L2 state at the start of each pass, "cold" or "warm".
        max_instructions: If a pass is longer, simulate a sample of this many instructions and
            extrapolate. None samples 2,000,000 from a pass of over about 20,000,000.
        passes: One or more of "forward", "dgrad" and "wgrad".
        tune: Whether to tune each pass, or a dict of keywords for `tune`.
        executor: A `concurrent.futures.Executor` or a Dask client, as for `sweep`.
        output: A `.csv` or `.jsonl` file to append to and resume from, as for `sweep`.

    Returns:
        The time of each pass, and the passes that the platform cannot run.

    Raises:
        ProblemError: An argument is invalid, or none of the selected passes can run.
        PlatformError: The platform cannot be loaded.
    """
    network = network if isinstance(network, Network) else read_network(network)
    platform, pass_names = loader.platform(platform), parse_pass_names(passes)
    tune_options = parse_tune_options(tune, has_executor=executor is not None)
    make_case = partial(
        Case,
        platform=platform,
        cores=cores,
        l2=l2,
        max_instructions=parse_max_instructions(max_instructions),
    )
    runs = _list_runs(network.layers, pass_names, make_case)
    if not runs:
        shown_parts = network.left_out[:_MAX_REASONS_SHOWN]
        raise ProblemError(
            f"{network.name} has no convolution or matmul with a {' or '.join(pass_names)} pass"
            + "".join(f"; {part.name}: {part.reason}" for part in shown_parts)
        )
    times, failed = _time_runs(runs, tune_options, executor, output)
    if not times:
        raise ProblemError(
            f"no pass of {network.name} can run; {failed[0].name}: {failed[0].reason}"
        )
    elementwise_runs = _list_runs(network.elementwise_layers, pass_names, make_case)
    elementwise_times, elementwise_failures = _time_runs(elementwise_runs, None, executor, output)
    return NetworkResult(
        name=network.name,
        platform=platform,
        l2=l2,
        is_tuned=tune_options is not None,
        times=tuple(times),
        elementwise_times=tuple(elementwise_times),
        left_out=(*network.left_out, *elementwise_failures),
        failed=tuple(failed),
    )


def _list_runs(
    layers: Iterable[Layer | ElementwiseLayer],
    pass_names: Sequence[str],
    make_case: Callable[..., Case],
) -> list[_PassRun]:
    return [
        _PassRun(layer, pass_name, make_case(name=f"{layer.name}/{pass_name}", problem=problem))
        for layer in layers
        for pass_name, problem in layer.problems.items()
        if pass_name in pass_names
    ]


def _time_runs(
    runs: Sequence[_PassRun],
    tune_options: TuneOptions | None,
    executor: Executor | DaskClient | None,
    output: PathLike | None,
) -> tuple[list[PassTime], list[LeftOut]]:
    """Return the times of the runs that the platform supports, and the failures of the others."""
    if not runs:
        return [], []
    points_by_problem = dict[AnyProblem, Point]()
    for _, _, case in runs:
        point = Point(case=case, tune_options=tune_options, samples_long_run=True)
        points_by_problem.setdefault(case.problem, point)
    results = run_points(list(points_by_problem.values()), executor, output)
    results_by_problem = dict(zip(points_by_problem, results, strict=True))
    times, failed = [], []
    for layer, pass_name, case in runs:
        result = results_by_problem[case.problem]
        if (timing := result.timing) is None:
            failed.append(LeftOut(name=case.name, reason=str(result.failure_reason)))
            continue
        conversions = estimate_conversions(case.problem, case.platform)
        times.append(
            PassTime(
                layer=layer.name,
                pass_name=pass_name,
                count=layer.count,
                case=attrs.evolve(case, tiling=timing.tiling),
                default_us=timing.default_time_us or timing.time_us,
                tuned_us=None if tune_options is None else timing.time_us,
                conversion_us=estimate_conversion_time_us(case.problem, case.platform),
                needs_custom_kernel=bool(timing.needs_custom_kernel),
                is_extrapolated=timing.is_extrapolated
                or any(part.is_extrapolated for part in conversions),
            )
        )
    return times, failed
