"""`tune_kernel`: the search for the fastest parameters of a user's kernel factory."""

import math
from collections import deque
from collections.abc import Iterable, Mapping, Sequence
from concurrent.futures import Executor, Future, ThreadPoolExecutor
from functools import partial
from typing import NoReturn

import attrs
lazy from tqdm import tqdm

from cubesim.parsing.axes import MAX_POINTS, read_axis
from cubesim.platforms import loader
from cubesim.platforms.platform import Platform
from cubesim.platforms.support.errors import CubesimError, ProblemError, TilingError
from cubesim.platforms.support.validators import (
    convert_integral_float,
    validate_integer,
    validate_mapping,
)
from cubesim.runtime.job import Job, make_job, validate_l2_state
from cubesim.runtime.progress import make_progress_bar
from cubesim.runtime.result import Result
from cubesim.runtime.simulation import estimate_job, resolve_thread_count
from cubesim.simulator import L2State
from cubesim.tuner.grid_search import GridPoint, search_grid
from cubesim.tuner.kernel_factory import (
    KernelFactory,
    call_factory,
    get_factory_name,
    validate_parameter_names,
)
from cubesim.tuner.kernel_result import (
    IllegalPoint,
    KernelCandidate,
    KernelTuning,
    summarize_illegal_points,
)

type _Parameters = dict[str, object]
type _Outcome = KernelCandidate | IllegalPoint


def tune_kernel(
    make_kernel: KernelFactory,
    parameters: Mapping[str, Iterable[object] | object],
    *,
    platform: loader.PlatformLike = loader.DEFAULT_PLATFORM,
    l2: L2State = "cold",
    budget: int = 256,
    threads: int | None = None,
    progress: bool = True,
) -> KernelTuning:
    """Search for the parameters that give a custom kernel its lowest simulated `time_us`.

    Every combination is evaluated if `budget` allows. Otherwise a seeded search samples the grid
    and then explores the neighbors of the fastest points. The result is independent of `threads`.

    Args:
        make_kernel: A function that takes the parameters as keywords and returns a kernel. It may
            raise any `CubesimError` to reject a combination. Other exceptions propagate.
        parameters: The values of each parameter. List numbers in order, because the search treats
            adjacent values as neighbors. A string or a non-iterable is a single value.
        platform: A chip name, the path of a platform file, or a `Platform`.
        l2: The initial state of the L2 cache: "cold" or "warm".
        budget: The maximum number of combinations to evaluate, legal or not, up to 1,000,000.
        threads: The number of host threads that simulate. The default is the host's core count.
        progress: Whether to show a progress bar after one second, if stderr is a terminal.

    Returns:
        The legal points, ranked, and the illegal ones with their reasons.

    Raises:
        ProblemError: An argument is invalid, or `parameters` does not match the factory.
        TilingError: No evaluated point is legal. The message quotes their reasons.
        PlatformError: `platform` cannot be loaded.
        TypeError: The factory returns something other than a kernel.
    """
    axes = {
        name: read_axis(values, name)
        for name, values in validate_mapping(parameters, "parameters", ProblemError).items()
    }
    validate_parameter_names(make_kernel, axes)
    runner = _KernelRunner(make_kernel, loader.platform(platform), validate_l2_state(l2))
    budget = validate_integer(convert_integral_float(budget), "budget", 1, ProblemError, MAX_POINTS)
    thread_count = resolve_thread_count(threads)
    shape = [len(values) for values in axes.values()]
    bar = make_progress_bar(min(budget, math.prod(shape)), progress, desc="tuning", unit="point")
    with bar, ThreadPoolExecutor(thread_count) as executor:
        evaluator = _GridEvaluator(runner, axes, executor, thread_count, bar)
        search_grid(shape, budget, evaluator.evaluate_batch)
    outcomes = [evaluator.outcomes[point] for point in sorted(evaluator.outcomes)]
    candidates = [outcome for outcome in outcomes if isinstance(outcome, KernelCandidate)]
    illegal = tuple(outcome for outcome in outcomes if isinstance(outcome, IllegalPoint))
    if not candidates:
        heading = f"none of the {len(illegal):,} evaluated points is legal:"
        raise TilingError("\n  - ".join([heading, *summarize_illegal_points(illegal)]))
    return KernelTuning(
        name=get_factory_name(make_kernel),
        platform=runner.platform,
        l2=l2,
        ranking=tuple(sorted(candidates, key=lambda point: (point.time_us, point.buffer_bytes))),
        illegal=illegal,
        point_count=math.prod(shape),
    )


@attrs.frozen
class _KernelRunner:
    """Builds and simulates the factory's kernel for given parameters."""

    factory: KernelFactory
    platform: Platform
    l2: L2State

    def build_job(self, parameters: _Parameters) -> Job[None]:
        job = make_job(call_factory(self.factory, parameters), None, self.platform, None, self.l2)
        job.get_program()  # pins the instructions before the next call of the factory
        return job

    def estimate_kernel(self, parameters: _Parameters) -> Result[None]:
        return estimate_job(self.build_job(parameters))

    def evaluate_job(self, parameters: _Parameters, job: Job[None]) -> _Outcome:
        """Simulate `job`, and drop its result, which holds all of the kernel's instructions."""
        try:
            result = estimate_job(job)
        except CubesimError as error:
            return _make_illegal_point(parameters, error)
        return KernelCandidate(
            parameters=parameters,
            cycles=result.cycles,
            time_us=result.time_us,
            buffer_bytes=sum(usage.reserved_bytes for usage in result.buffers.values()),
            estimate=partial(self.estimate_kernel, dict(parameters)),
        )


@attrs.frozen
class _GridEvaluator:
    """Builds kernels in order on the calling thread, and simulates them on `executor`.

    The factory therefore need not be thread-safe. It holds the GIL, so threads would gain nothing.
    """

    runner: _KernelRunner
    axes: Mapping[str, Sequence[object]]
    executor: Executor
    max_pending_count: int  # bounds the number of programs in memory
    bar: tqdm[NoReturn]
    outcomes: dict[GridPoint, _Outcome] = attrs.field(factory=dict)

    def evaluate_batch(self, points: Sequence[GridPoint]) -> list[float]:
        """Store each point's outcome, and return its `time_us`, or inf if it is illegal."""
        pending: deque[tuple[GridPoint, Future[_Outcome]]] = deque()
        for point in points:
            parameters = {
                name: values[index]
                for (name, values), index in zip(self.axes.items(), point, strict=True)
            }
            try:
                job = self.runner.build_job(parameters)
            except CubesimError as error:
                self._store_outcome(point, _make_illegal_point(parameters, error))
                continue
            if len(pending) == self.max_pending_count:
                oldest_point, future = pending.popleft()
                self._store_outcome(oldest_point, future.result())
            pending.append((point, self.executor.submit(self.runner.evaluate_job, parameters, job)))
        for point, future in pending:
            self._store_outcome(point, future.result())
        return [getattr(self.outcomes[point], "time_us", math.inf) for point in points]

    def _store_outcome(self, point: GridPoint, outcome: _Outcome) -> None:
        self.outcomes[point] = outcome
        self.bar.update()


def _make_illegal_point(parameters: _Parameters, error: CubesimError) -> IllegalPoint:
    return IllegalPoint(parameters=parameters, error_type=type(error).__name__, reason=str(error))
