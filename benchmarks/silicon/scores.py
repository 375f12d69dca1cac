"""Prediction errors of cubesim, and of a roofline model fitted to the same rows."""

import math
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Sequence
from typing import Any

import attrs
import numpy as np
from scipy.optimize import minimize
from scipy.stats import spearmanr

from cubesim.calibration.timings import MeasuredTiming, Prediction
from silicon.timing_tables import Row, get_row_platform

TILING_KNOWN, GEMM_GRID = "Matmul, tiling known", "`gemm_grid`"
TARGETS = {
    TILING_KNOWN: "4% / 15%",
    GEMM_GRID: "6% / 20%",
    "Library matmuls inside models, A2": "10% / 35%",
    "Backward convolutions, A2": "10% / 30%",
    "Backward convolutions, 910A": "10% / 30%",
    "Forward convolutions, A2": "15% / 40%",
    "Elementwise": "9% / 25%",
}
_FAMILY_LABELS = {"1001": "910A", "2201": "A2", "3510": "950"}
_SCORED_OPERATORS = ("Add", "Sub", "Mul", "Maximum", "Minimum", "MaximumGrad", "MinimumGrad")
_PIPES = {"CUBE": "MAC", "MTE1": "MTE1", "MTE2": "MTE2"}
_MIN_ROOFLINE_ROWS = 6  # twice its parameters


@attrs.define(kw_only=True)
class RowPrediction:
    table: str
    row: Row
    timing: MeasuredTiming
    prediction: Prediction  # with the row's layer held out of the fit
    source_held_out_us: float  # with its source held out
    shipped_us: float  # with the shipped platform files; NaN if not requested
    flops: int
    operand_bytes: int
    roofline_us: float = math.nan

    @property
    def error(self) -> float:
        return self.prediction.time_us / self.timing.measured_us - 1


def is_headline(row: Row) -> bool:
    """Exclude fused and doubtful rows, and decode steps, whose weights may have been prefetched."""
    is_decode_step = "decode step" in row["note"]
    return row["trust"] in ("A", "B") and not row.get("fused_with") and not is_decode_step


def get_headline_group(table: str, row: Row) -> str | None:
    """Return the headline-table group that a row counts in, or None."""
    if not is_headline(row) or row["source"] == "autotune":
        return None
    family = _FAMILY_LABELS[get_row_platform(row).family]
    if table == "tiled_matmul":
        return TILING_KNOWN if row["tiling_known"] == "full" else None
    if table == "elementwise":
        return "Elementwise" if row["op"] in _SCORED_OPERATORS else None
    if row["source"] == "gemm_grid":
        return GEMM_GRID
    if table == "matmul":
        label = f"Library matmuls inside models, {family}" if row["l2_state"] == "in_model" else ""
    else:
        label = f"{'Backward' if 'Backprop' in row['op'] else 'Forward'} convolutions, {family}"
    return label if label in TARGETS else None


def group_by(items: Iterable[Any], key: Callable[[Any], Hashable]) -> dict[Any, list[Any]]:
    """Group `items` by `key`, in sorted order. Items whose key is None are dropped."""
    groups = defaultdict(list)
    for item in items:
        groups[key(item)].append(item)
    groups.pop(None, None)
    return dict(sorted(groups.items()))


def format_error_percentiles(errors: Sequence[float]) -> str:
    """Format the median and the 90th percentile of the absolute errors."""
    known = np.abs([error for error in errors if not math.isnan(error)])
    return "{:.1%} / {:.1%}".format(*np.percentile(known, [50, 90])) if len(known) else ""


def fit_rooflines(outcomes: Sequence[RowPrediction]) -> None:
    """Fit max(flops / P, bytes / BW) + c per source, chip and operator, minimizing mean error."""

    def get_fit_key(item: RowPrediction) -> Hashable:
        operator = item.row["op"] if item.table == "conv" else ""
        return item.table, item.row["source"], item.row["chip"], operator, is_headline(item.row)

    for group in group_by(outcomes, get_fit_key).values():
        if len(group) >= _MIN_ROOFLINE_ROWS:
            for item, time_us in zip(group, _fit_roofline_us(group), strict=True):
                item.roofline_us = time_us


def _fit_roofline_us(group: Sequence[RowPrediction]) -> np.ndarray:
    flops, size_bytes, measured_us = np.array(
        [(item.flops or 1, item.operand_bytes, item.timing.measured_us) for item in group], float
    ).T

    def predict_us(log_parameters: np.ndarray) -> np.ndarray:
        flops_per_us, bytes_per_us, fixed_us = np.exp(np.clip(log_parameters, -99, 99))
        return np.maximum(flops / flops_per_us, size_bytes / bytes_per_us) + fixed_us

    def compute_mean_error(log_parameters: np.ndarray) -> float:
        return np.abs(predict_us(log_parameters) / measured_us - 1).mean()

    peaks = np.log([max(flops / measured_us), max(size_bytes / measured_us), min(measured_us)])
    starts = [peaks - np.array([a, b, 0.5]) for a in (0, 1) for b in (0, 1)]
    fits = [minimize(compute_mean_error, start, method="Nelder-Mead") for start in starts]
    return predict_us(min(fits, key=lambda fit: fit.fun).x)


def format_error_cells(group: Sequence[RowPrediction]) -> dict[str, Any]:
    return {
        "Count": len(group),
        "Layer held out": format_error_percentiles([item.error for item in group]),
        "Bias": f"{np.median([item.error for item in group]):+.1%}",
        "Source held out": format_error_percentiles(
            [item.source_held_out_us / item.timing.measured_us - 1 for item in group]
        ),
        "Fitted roofline": format_error_percentiles(
            [item.roofline_us / item.timing.measured_us - 1 for item in group]
        ),
    }


def make_headline_table(outcomes: Sequence[RowPrediction]) -> list[dict[str, Any]]:
    groups = group_by(outcomes, lambda item: get_headline_group(item.table, item.row))
    return [
        {"Rows": name, **format_error_cells(groups[name]), "Target": target}
        for name, target in TARGETS.items()
        if name in groups
    ]


def make_source_table(outcomes: Sequence[RowPrediction]) -> list[dict[str, Any]]:
    def get_label(item: RowPrediction) -> str:
        row = item.row
        remarks = ["fused"] * bool(row.get("fused_with")) + ["trust C"] * (row["trust"] == "C")
        remarks += ["decode"] * ("decode step" in row["note"])
        return ", ".join([row["source"], row["chip"], row.get("op", "tiled matmul"), *remarks])

    groups = group_by(outcomes, get_label)
    return [
        {"Source, chip, operator": key, **format_error_cells(group)}
        for key, group in groups.items()
    ]


def make_pipe_table(outcomes: Sequence[RowPrediction]) -> list[dict[str, Any]]:
    known = [item for item in outcomes if get_headline_group(item.table, item.row) == TILING_KNOWN]
    errors = {
        name: [
            item.prediction.busy_us[pipe] / item.timing.busy_us[pipe] - 1
            for item in known
            if item.timing.busy_us.get(pipe)
        ]
        for pipe, name in _PIPES.items()
    }
    return [
        {
            "Busy time, tiling known": name,
            "Count": len(pipe_errors),
            "Layer held out": format_error_percentiles(pipe_errors),
        }
        for name, pipe_errors in errors.items()
        if pipe_errors
    ]


def make_sweep_table(outcomes: Sequence[RowPrediction]) -> list[dict[str, Any]]:
    sweeps = group_by(
        outcomes, lambda item: item.row["group"] if item.row["source"] == "autotune" else None
    )
    table_rows = []
    for name, group in sweeps.items():
        predicted_us = [item.source_held_out_us for item in group]
        measured_us = [item.timing.measured_us for item in group]
        if len(set(predicted_us)) > 1 and len(set(measured_us)) > 1:
            loss = measured_us[np.argmin(predicted_us)] / min(measured_us) - 1
            table_rows.append(
                {
                    "Sweep": name,
                    "Trust": group[0].row["trust"],
                    "Count": len(group),
                    "Spearman": f"{spearmanr(predicted_us, measured_us).statistic:.2f}",
                    "Top-ranked tiling's excess time": f"{loss:+.1%}",
                }
            )
    return table_rows
