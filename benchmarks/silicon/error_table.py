"""Write the table of expected errors that reports show."""

from collections.abc import Sequence

import numpy as np
import tomlkit

from cubesim.platforms.expected_errors import EXPECTED_ERRORS_PATH
from silicon import scores
from silicon.scores import RowPrediction

_MIN_ROW_COUNT = 8
_HEADER = (
    "# Written by `benchmarks/accuracy.py --write`: errors with each row's layer held out of the\n"
    "# fit, by chip or family, and then by operator.\n"
)


def write_expected_errors(outcomes: Sequence[RowPrediction]) -> None:
    scored = [
        item
        for item in outcomes
        if scores.is_headline(item.row) and item.row["source"] != "autotune"
    ]
    document: dict[str, dict[str, object]] = {}
    for attribute in ("family", "name"):
        groups = scores.group_by(
            scored,
            lambda item, attribute=attribute: (
                getattr(item.timing.case.platform, attribute),
                type(item.timing.case.problem).__name__,
            ),
        )
        for (chip, operator), group in groups.items():
            if len(group) >= _MIN_ROW_COUNT:
                document.setdefault(chip, {})[operator] = _summarize_errors(group)
    EXPECTED_ERRORS_PATH.write_text(_HEADER + tomlkit.dumps(document), encoding="utf-8")


def _summarize_errors(group: Sequence[RowPrediction]) -> object:
    median, p90 = np.percentile([abs(item.error) for item in group], [50, 90]).round(3).tolist()
    entry = tomlkit.inline_table()
    entry.update(count=len(group), median=median, p90=p90)
    return entry
