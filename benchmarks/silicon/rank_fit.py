"""Fit gm_scatter_latency_cycles to the `autotune` sweeps, of which only the ranks are reliable."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from scipy.stats import spearmanr

from silicon import scores
from silicon.timing_tables import Row, parse_timing, replace_row_fields

_FIELD = "gm_scatter_latency_cycles"
_CANDIDATES = range(0, 2001, 100)


def fit_ranks(rows: Sequence[Row]) -> tuple[dict[str, float], list[dict[str, Any]]]:
    """Return the best-ranking value, and each sweep's fitted and cross-validated coefficient."""
    usable_rows = [
        row
        for row in rows
        if row["source"] == "autotune" and scores.is_headline(row) and row["time_us"]
    ]
    sweeps = scores.group_by(usable_rows, lambda row: row["group"])
    table = np.array(
        [[_compute_spearman(sweep, value) for value in _CANDIDATES] for sweep in sweeps.values()]
    )
    totals = table.sum(axis=0)
    table_rows = [
        {
            "Sweep": name,
            "Fitted": f"{coefficients[totals.argmax()]:.2f}",
            "Cross-validated": f"{coefficients[(totals - coefficients).argmax()]:.2f}",
        }
        for name, coefficients in zip(sweeps, table, strict=True)
    ]
    return {_FIELD: _CANDIDATES[totals.argmax()]}, table_rows


def _compute_spearman(sweep: Sequence[Row], value: int) -> float:
    timings = [parse_timing("tiled_matmul", row) for row in sweep]
    predicted_us = [
        timing.predict(replace_row_fields(timing.case.platform, ((_FIELD, value),))).time_us
        for timing in timings
    ]
    return spearmanr(predicted_us, [timing.measured_us for timing in timings]).statistic
