"""`sweep`, and the evaluation of pending points in this process or on an executor."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from concurrent.futures import Executor, Future
from concurrent.futures.process import BrokenProcessPool
from contextlib import ExitStack
from functools import partial
from queue import SimpleQueue
from typing import Protocol, cast

from cubesim.parsing.names import normalize_keys
from cubesim.platforms.loader import PlatformLike
from cubesim.platforms.support.errors import ProblemError
from cubesim.platforms.support.file_io import PathLike
from cubesim.platforms.support.user_warnings import emit_warning
from cubesim.platforms.support.validators import validate_mapping
from cubesim.runtime.progress import make_progress_bar
from cubesim.simulator import L2State
from cubesim.sweeps.evaluation import PointResult, evaluate_point
from cubesim.sweeps.keys import compute_model_digest, compute_point_key
from cubesim.sweeps.output import OutputFile, open_output
from cubesim.sweeps.points import Point, SweepProblems, TuneOptions, make_points
from cubesim.sweeps.rows import Row, flatten_result, list_columns, restore_result
from cubesim.tiling.base import Tiling
from cubesim.tuner.kernel_factory import KernelFactory

type OneOrMany[T] = T | Iterable[T]

# Large enough to saturate a cluster, and small enough to bound the memory of pending futures.
MAX_POINTS_IN_FLIGHT = 2048


class DaskClient(Protocol):
    """The part of `distributed.Client` that a sweep uses."""

    def get_executor(self, *, pure: bool) -> Executor: ...


def sweep(
    problems: SweepProblems | KernelFactory,
    *,
    tilings: OneOrMany[Tiling | Mapping[str, object] | None] = None,
    platforms: OneOrMany[PlatformLike | Mapping[str, object] | None] = None,
    cores: OneOrMany[int | None] = None,
    l2: OneOrMany[L2State] | None = None,
    max_instructions: OneOrMany[float | None] = None,
    vary: Mapping[str, object] | None = None,
    tune: bool | Mapping[str, object] = False,
    executor: Executor | DaskClient | None = None,
    output: PathLike | None = None,
) -> list[Row]:
    """Estimate every combination of problems, tilings, platforms and field values.

    `tilings`, `platforms`, `cores`, `l2` and `max_instructions` each take one value or an iterable,
    and default to each case's value.

    Args:
        problems: A problem or Case, an iterable of them, a dict of them by name, or a case file.
            It may also be a function that returns a kernel, as for `tune_kernel`.
        tilings: Tilings, or dicts of some tiling fields.
        platforms: Platforms, platform names or platform files.
        cores: Core counts.
        l2: Initial L2 states, "cold" or "warm".
        max_instructions: Sample sizes, as for `estimate`. A sampled row has `is_extrapolated`.
        vary: Values for any field of the problem, the tiling or the platform, by field name,
            and for the parameters of a kernel factory.
        tune: True, or a dict of keywords for `tune`, to search at each point. The tiling fields
            that `tilings` and `vary` set are then pinned.
        executor: A `concurrent.futures.Executor` or a Dask client. None runs in this thread.
        output: A `.csv` or `.jsonl` file. Each row is appended when its point completes, and
            points that the file already holds are not run again.

    Returns:
        One flat dict per point, in argument order, with the last field of `vary` changing fastest.
        A point that cannot run has `status` "illegal" and a `reason`.

    Raises:
        ProblemError: An argument is invalid, such as an unknown field in `vary`.
        TilingError: `tilings` has an unknown field.
        PlatformError: A platform cannot be loaded.
        LimitError: The sweep has more than 1,000,000 points.
        FileFormatError: `output` is damaged, or is not a sweep's output.
        CubesimError: `output` cannot be written, or another sweep is writing it.
    """
    axes = validate_mapping({} if vary is None else vary, "vary", ProblemError)
    for name, values in (("cores", cores), ("l2", l2), ("max_instructions", max_instructions)):
        if values is not None and axes.setdefault(name, values) is not values:
            raise ProblemError(f"{name} is given twice, as a keyword and in vary; remove one")
    tune_options = parse_tune_options(tune, has_executor=executor is not None)
    points = make_points(problems, tilings, platforms, axes, tune_options)
    columns = list_columns(points)
    results = zip(run_points(points, executor, output), points, strict=True)
    return [flatten_result(result, point, columns) for result, point in results]


def parse_tune_options(tune: object, has_executor: bool) -> TuneOptions | None:
    """Return the keywords for `tune` at each point, or None if the search is disabled."""
    if tune is False or tune is None:
        return None
    options = validate_mapping(
        {} if tune is True else tune, "tune, unless True or False,", ProblemError
    )
    keywords = sorted(TuneOptions.__optional_keys__ - {"progress"})
    options = normalize_keys(options, keywords, "a keyword of tune", ProblemError)
    validate_mapping(options.get("pin") or {}, "pin", ProblemError)
    # An executor already has one worker per host core. `tune` validates the values.
    return cast(TuneOptions, {"threads": 1 if has_executor else None, "progress": False} | options)


def run_points(
    points: Sequence[Point], executor: Executor | DaskClient | None, output: PathLike | None
) -> list[PointResult]:
    """Return the result of each point, and evaluate only those that `output` does not hold."""
    executor = _validate_executor(executor)
    columns, keys = list_columns(points), list(map(compute_point_key, points))
    pending = dict(zip(keys, points, strict=True))
    with ExitStack() as stack:
        file = None if output is None else stack.enter_context(open_output(output, columns))
        results = {
            key: restore_result(row, pending.pop(key))
            for key, row in (_select_reusable_rows(file) if file else {}).items()
            if key in pending
        }
        progress = stack.enter_context(make_progress_bar(len(pending), unit="point"))

        def store_result(result: PointResult) -> None:
            if file and result.key not in results:
                file.append(flatten_result(result, pending[result.key], columns))
            results[result.key] = result
            progress.update()

        evaluate = partial(evaluate_point, columns=columns)
        if executor:
            _run_on_executor(executor, evaluate, pending, store_result)
        else:
            for key, point in pending.items():
                store_result(evaluate(key, point))
    return [results[key] for key in keys]


def _validate_executor(executor: object) -> Executor | None:
    if hasattr(executor, "get_executor"):  # a Dask client
        executor = executor.get_executor(pure=False)
    if executor is not None and not isinstance(executor, Executor):
        raise ProblemError(
            f"executor must be a concurrent.futures.Executor or a Dask client, got {executor!r}"
        )
    return executor


def _select_reusable_rows(file: OutputFile) -> dict[str, Row]:
    """Return the rows of the current model by point key, and warn about the others."""
    model_digest = compute_model_digest()
    rows = {str(row["point"]): row for row in file.rows if row.get("model") == model_digest}
    if stale_count := sum(row["point"] not in rows for row in file.rows):
        emit_warning(
            f"{stale_count:,} rows of {file.path} come from another version of cubesim. They stay "
            "in the file, with a different value in the model column, and are not reused."
        )
    return rows


def _run_on_executor(
    executor: Executor,
    evaluate: Callable[[str, Point], PointResult],
    points: Mapping[str, Point],
    store_result: Callable[[PointResult], None],
) -> None:
    """Store each result on arrival. On failure, store the completed ones and cancel the rest."""
    completed: SimpleQueue[Future[PointResult]] = SimpleQueue()
    in_flight: set[Future[PointResult]] = set()
    unsubmitted = iter(points.items())
    try:
        while True:
            can_submit = len(in_flight) < MAX_POINTS_IN_FLIGHT and completed.empty()
            if can_submit and (key_and_point := next(unsubmitted, None)):
                in_flight.add(future := executor.submit(evaluate, *key_and_point))
                future.add_done_callback(completed.put)
            elif in_flight:
                future = completed.get()
                store_result(future.result())
                in_flight.remove(future)  # Last, so that a KeyboardInterrupt loses no result.
            else:
                return
    except BrokenProcessPool as error:
        error.add_note(
            "Each worker imports your script, so call sweep under if __name__ == '__main__':"
        )
        raise
    finally:
        for future in in_flight:
            future.cancel()
        for future in in_flight:
            if future.done() and not future.cancelled() and future.exception() is None:
                store_result(future.result())
