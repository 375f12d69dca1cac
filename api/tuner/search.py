"""`tune`: the search for an operator's fastest tiling."""

import math
from collections.abc import Iterable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import attrs

from cubesim.kernels.operator import make_search_context
from cubesim.platforms.loader import DEFAULT_PLATFORM, PlatformLike
from cubesim.platforms.support.errors import ProblemError, TilingError, suggest_fix
from cubesim.platforms.support.validators import validate_bool
from cubesim.runtime.job import Job, make_job
from cubesim.runtime.long_runs import parse_max_instructions
from cubesim.runtime.progress import make_progress_bar
from cubesim.runtime.result import Result
from cubesim.runtime.simulation import estimate_with_sampling, resolve_thread_count
from cubesim.simulator import L2State
from cubesim.tiling.base import Problem
from cubesim.tiling.search.population import Population
from cubesim.tiling.search.space import SearchContext, SearchSpace
from cubesim.tiling.search.strategy import Evaluation, TilingSearch
from cubesim.tuner.options import parse_budget, parse_max_bytes, parse_pins
from cubesim.tuner.result import Candidate, Tuning
from cubesim.tuner.scope import choose_scope, list_export_errors, list_search_scopes, validate_scope

_MAX_REPORTED_CONSTRAINTS = 6


def tune[T](
    problem: Problem[T],
    *,
    platform: PlatformLike = DEFAULT_PLATFORM,
    cores: int | None = None,
    l2: L2State = "cold",
    extended: bool = False,
    pin: Mapping[str, object] | None = None,
    max_bytes: Mapping[str, float] | None = None,
    budget: float | None = None,
    max_instructions: float | None = None,
    threads: int | None = None,
    progress: bool = True,
) -> Tuning[T]:
    """Search for the tiling with the lowest simulated `time_us`.

    The result is deterministic, and independent of `threads`.

    Args:
        problem: The problem to tune.
        platform: A chip name, the path of a platform file, or a `Platform`.
        cores: The maximum number of cores. The default is all that can run `problem`.
        l2: Whether the inputs start outside L2 ("cold") or inside it ("warm").
        extended: Whether to include the convolution dataflows that the vendor's kernels lack. By
            default, a convolution gradient is restricted to tilings that those kernels run,
            if there are any.
        pin: Tiling fields to hold fixed, such as {"base_m": 128}.
        max_bytes: The maximum bytes reserved in "L1", "L0A", "L0B", "L0C" or "UB".
        budget: The number of simulated instructions to spend, including a setup charge per
            simulation. The default allows a dozen or more simulations. A float must be integral.
        max_instructions: If a candidate is longer, simulate a sample of this many instructions and
            extrapolate. None samples 2,000,000 from a candidate of over about 20,000,000.
        threads: The number of host threads. The default is the host's core count.
        progress: Whether to show a progress bar after one second, if stderr is a terminal.

    Returns:
        The simulated candidates, ranked, with the default tiling for comparison.

    Raises:
        ProblemError: If `problem` has no tiling or cannot run, or another argument is invalid.
        TilingError: If `pin` or `max_bytes` is invalid, or excludes every tiling. The message
            counts the tilings that each constraint rejected.
        PlatformError: If `platform` is invalid.
    """
    job = make_job(problem, None, platform, cores, l2)
    threads, instruction_budget = resolve_thread_count(threads), parse_budget(budget)
    scope = choose_scope(job, validate_bool(extended, "extended", ProblemError))
    pins, byte_limits = parse_pins(job, pin), parse_max_bytes(max_bytes)
    estimate_tiling = partial(_estimate_tiling, job, parse_max_instructions(max_instructions))
    default = estimate_tiling(job.tiling)
    context = make_search_context(
        job.operator.get_roofline_inputs(problem, job.platform), job.platform, job.cores, job.l2
    )
    context = attrs.evolve(context, scope=scope, pins=pins, max_bytes=byte_limits)
    results = {job.tiling: default} if _is_eligible(default, context) else {}
    searches: list[TilingSearch[Problem[T], T]] = []
    bar = make_progress_bar(None, progress, desc="tuning", unit=" instructions", unit_scale=True)
    with bar, ThreadPoolExecutor(threads) as executor:

        def record_result(result: Result[T]) -> Evaluation:
            results.setdefault(result.tiling, result)
            bar.total = sum(search.budget for search in searches)
            bar.update(sum(search.spent for search in searches) - bar.n)
            return Evaluation(_get_total_cycles(result), sum(result.instructions.values()))

        def evaluate_batch(tilings: Sequence[T]) -> Iterator[Evaluation]:
            return map(record_result, executor.map(estimate_tiling, tilings))

        for search_scope in list_search_scopes(job, context):
            space = _make_space(job, attrs.evolve(context, scope=search_scope), results.values())
            validate = partial(validate_scope, job, search_scope)
            searches.append(TilingSearch(space, evaluate_batch, validate))
            searches[-1].run(job.tiling, instruction_budget)
    if not results:
        raise TilingError(_format_rejections(searches[-1].population))
    return Tuning(
        default=Candidate(result=default),
        ranking=_rank_results(results.values(), default),
        scope=scope,
        screened=sum(search.population.screened_count for search in searches),
        budget=max(search.budget for search in searches),
        spent=sum(search.spent for search in searches),
        is_exhaustive=searches[-1].is_exhaustive,
    )


def _make_space[T](
    job: Job[T], context: SearchContext, results: Iterable[Result[T]]
) -> SearchSpace[Problem[T], T]:
    """Return the search space, to be pruned by the fastest of `results` within its scope."""
    if context.scope == "vendor":
        results = [result for result in results if not list_export_errors(result.job)]
    cycles_to_beat = min(map(_get_total_cycles, results), default=math.inf)
    context = attrs.evolve(context, cycles_to_beat=cycles_to_beat)
    space = job.operator.make_search_space(job.problem, context)
    if unknown := [name for name in context.max_bytes if name not in space.buffers]:
        raise TilingError(
            f"max_bytes has the key {unknown[0]!r}, which is not a buffer of a "
            f"{type(job.problem).__name__}; {suggest_fix(unknown[0], space.buffers)}"
        )
    return space


def _get_total_cycles(result: Result) -> float:
    """Return `time_us`, which includes the launch, in cycles."""
    return result.time_us * result.platform.clock_mhz


def _estimate_tiling[T](job: Job[T], max_instructions: int | None, tiling: T) -> Result[T]:
    return estimate_with_sampling(attrs.evolve(job, tiling=tiling), max_instructions)


def _rank_results[T](results: Iterable[Result[T]], default: Result[T]) -> tuple[Candidate[T], ...]:
    """Sort by time. Ties prefer the default, and then fewer buffer bytes."""

    def get_sort_key(candidate: Candidate[T]) -> tuple[float, bool, int]:
        return candidate.time_us, candidate.result is not default, candidate.buffer_bytes

    return tuple(sorted((Candidate(result=result) for result in results), key=get_sort_key))


def _is_eligible(result: Result, context: SearchContext) -> bool:
    """Return whether `result` satisfies the pins and the byte limits."""
    matches_pins = all(getattr(result.tiling, name) == pin for name, pin in context.pins.items())
    return matches_pins and all(
        usage.reserved_bytes <= context.max_bytes.get(name, math.inf)
        for name, usage in result.buffers.items()
    )


def _format_rejections[T](population: Population[Problem[T], T]) -> str:
    """Explain an empty search, with the number of tilings that each constraint rejected."""
    space, context = population.space, population.space.context

    def describe_constraint(name: str) -> str:
        if name not in space.buffers:
            return name
        limit = context.get_budget_bytes(name)
        min_bytes = limit + population.min_violations[name] * max(limit, 1)
        is_user_limit = limit < context.get_capacity_bytes(name)
        text = f"max_bytes[{name!r}]={limit:,}" if is_user_limit else f"{name}'s {limit:,} bytes"
        return text + (f", where the smallest needs {min_bytes:,.0f}" if min_bytes > limit else "")

    total = population.rejection_counts.total()
    reported = population.rejection_counts.most_common(_MAX_REPORTED_CONSTRAINTS)
    lines = [f"{count:,} rejected by: {describe_constraint(name)}" for name, count in reported]
    if other_count := total - sum(count for _, count in reported):
        lines.append(f"{other_count:,} rejected by other constraints")
    pins = ", ".join(f"{name}={value!r}" for name, value in context.pins.items())
    heading = f"no tiling is legal{pins and f' with {pins}'}; of the {total:,} tried,"
    return "\n  - ".join([heading, *lines])
