"""Compare simulated times with timings published for real chips. See the accuracy page."""

import argparse
import csv
import math
import os
import warnings
from collections import Counter
from collections.abc import Sequence
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from pathlib import Path

from matplotlib.figure import Figure

import cubesim as cs
from common.measurement import print_table
from cubesim.calibration.timings import MeasuredTiming, Prediction
from cubesim.platforms.dtypes import get_element_bytes
from silicon import scores
from silicon.error_table import write_expected_errors
from silicon.held_out import Grouping, get_held_out_values
from silicon.scores import RowPrediction
from silicon.timing_tables import TABLES, Row, parse_timing, read_rows, replace_row_fields

_DEFAULT_PLOT_PATH = Path(__file__).parents[1] / "build" / "accuracy.png"
_ROWS_PER_TASK = 4
_MAX_INSTRUCTIONS = 2_000_000  # a longer run is extrapolated from a sample


def predict_row(table: str, row: Row, needs_shipped: bool = True) -> RowPrediction | str:
    """Return a row's predictions, or the reason why the row cannot be simulated."""
    warnings.simplefilter("ignore", cs.CubesimWarning)
    try:
        timing = parse_timing(table, row, _MAX_INSTRUCTIONS)
        shipped = timing.predict() if needs_shipped or not timing.measured_us else None
        without_layer, without_source = (
            _predict_held_out(grouping, table, row, timing) if timing.measured_us else shipped
            for grouping in ("layer", "source")
        )
    except cs.CubesimError as error:
        return str(error).splitlines()[0]
    except KeyError as error:
        return f"a column is missing, or a name is unknown: {error}"
    except ValueError as error:
        return f"a cell cannot be read: {error}"
    flops, operand_bytes = _count_flops_and_bytes(table, row, timing.case.problem)
    return RowPrediction(
        table=table,
        row=row,
        timing=timing,
        prediction=without_layer,
        source_held_out_us=without_source.time_us,
        shipped_us=shipped.time_us if shipped else math.nan,
        flops=flops,
        operand_bytes=operand_bytes,
    )


def _predict_held_out(
    grouping: Grouping, table: str, row: Row, timing: MeasuredTiming
) -> Prediction:
    values = get_held_out_values(grouping, table, row)
    return timing.predict(replace_row_fields(timing.case.platform, tuple(values.items())))


def _count_flops_and_bytes(table: str, row: Row, problem) -> tuple[int, int]:
    """Return the roofline's inputs: the FLOPs, and the bytes of all operands counted once."""
    element_bytes = get_element_bytes(problem.dtype)
    if table == "elementwise":
        return 0, int(row["bytes_in"] or 0) + int(row["bytes_out"] or 0)
    if table == "conv":
        shapes = problem.input_shape, problem.weight_shape, problem.output_shape
        macs = math.prod(problem.output_shape) * math.prod(problem.weight_shape[1:])
    else:
        shapes = problem.a_shape, problem.b_shape, problem.c_shape
        macs = math.prod(problem.c_shape) * problem.k
    return 2 * macs, sum(map(math.prod, shapes)) * element_bytes


def predict_all(
    rows: Sequence[tuple[str, Row]], jobs: int, needs_shipped: bool
) -> list[RowPrediction | str]:
    predict = partial(predict_row, needs_shipped=needs_shipped)
    if jobs == 1 or len(rows) <= _ROWS_PER_TASK:
        return [predict(table, row) for table, row in rows]
    for table, row in dict(rows).items():  # compile once, before the workers start
        predict(table, row)
    with ProcessPoolExecutor(jobs) as pool:
        return list(pool.map(predict, *zip(*rows, strict=True), chunksize=_ROWS_PER_TASK))


def write_predictions(path: Path, outcomes: Sequence[RowPrediction]) -> None:
    with path.open("w", newline="", encoding="utf-8") as file:
        lines = ((outcome.row["id"], f"{outcome.shipped_us:.4f}") for outcome in outcomes)
        csv.writer(file).writerows([("id", "predicted_us"), *lines])


def write_scatter_plot(path: Path, outcomes: Sequence[RowPrediction]) -> None:
    tables = scores.group_by(outcomes, lambda outcome: outcome.table)
    figure = Figure(figsize=(4.5 * len(tables), 4.5), layout="constrained")
    panels = figure.subplots(1, len(tables), squeeze=False)[0]
    for axes, (table, group) in zip(panels, tables.items(), strict=True):
        for source, points in scores.group_by(group, lambda outcome: outcome.row["source"]).items():
            times_us = [
                (outcome.timing.measured_us, outcome.prediction.time_us) for outcome in points
            ]
            axes.loglog(*zip(*times_us, strict=True), ".", markersize=4, label=source)
        axes.axline((10, 10), (100, 100), color="grey", linewidth=0.5)
        axes.set(title=table, xlabel="measured (us)", ylabel="simulated (us)")
        axes.legend(fontsize="small")
    figure.savefig(path)


def print_errors(measured: Sequence[RowPrediction]) -> None:
    scores.fit_rooflines(measured)
    print(
        "Errors are the median / the 90th percentile of |simulated / measured - 1|. Each row is\n"
        "predicted with fields that were fitted without its layer, or without its source.\n"
    )
    for make in (
        scores.make_source_table,
        scores.make_pipe_table,
        scores.make_sweep_table,
        scores.make_headline_table,
    ):
        if lines := make(measured):
            print_table(lines)


def main(arguments: Sequence[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("directory", type=Path, help=f"holds any of {', '.join(TABLES)}, as .csv")
    parser.add_argument("--predictions", type=Path, help="write id,predicted_us to this file")
    parser.add_argument(
        "--plot", type=Path, default=_DEFAULT_PLOT_PATH, help="default: build/accuracy.png"
    )
    parser.add_argument("--jobs", type=int, default=min(os.cpu_count() or 1, 8), help="processes")
    parser.add_argument(
        "--write", action="store_true", help="update the expected errors that reports show"
    )
    options = parser.parse_args(arguments)
    paths = {table: options.directory / f"{table}.csv" for table in TABLES}
    if not any(path.is_file() for path in paths.values()):
        parser.error(f"{options.directory} has none of {', '.join(p.name for p in paths.values())}")
    for path in filter(None, (options.predictions, options.plot)):
        path.parent.mkdir(parents=True, exist_ok=True)
    try:
        rows = [
            (table, row)
            for table, path in paths.items()
            if path.is_file()
            for row in read_rows(path)
        ]
    except cs.CubesimError as error:
        parser.error(str(error))

    results = predict_all(rows, max(options.jobs, 1), bool(options.predictions))
    outcomes = [outcome for outcome in results if isinstance(outcome, RowPrediction)]
    if options.predictions:
        write_predictions(options.predictions, outcomes)
    measured = [outcome for outcome in outcomes if outcome.timing.measured_us]
    if measured:
        print_errors(measured)
        write_scatter_plot(options.plot, measured)
        if options.write:
            write_expected_errors(measured)
        print(f"Simulated against measured: {options.plot}")
    print(f"{len(outcomes)} of {len(rows)} rows predicted, {len(measured)} with a measured time.")
    reason_counts = Counter(outcome for outcome in results if isinstance(outcome, str))
    for reason, count in reason_counts.most_common():
        print(f"{count:5} not expressed: {reason}")


if __name__ == "__main__":
    main()
