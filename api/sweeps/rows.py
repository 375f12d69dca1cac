"""Conversion between point results and the flat rows that `sweep` returns and stores."""

from collections.abc import Sequence

from cubesim.descriptions import get_field_names, tiling_from
from cubesim.kernels.registry import get_operator
from cubesim.parsing.values import format_value
from cubesim.simulator import PIPE_ORDER
from cubesim.sweeps.evaluation import PointResult, PointTiming, get_field_values
from cubesim.sweeps.keys import compute_model_digest
from cubesim.sweeps.points import PLATFORM_FIELDS, RUN_FIELDS, FieldValues, Point, list_field_names
from cubesim.tuner.kernel_factory import get_display_value

type CellValue = int | float | bool | str | None
type Row = dict[str, CellValue]

_BUFFERS = ("L1", "L0A", "L0B", "L0C", "UB")
_TUNING_COLUMNS = ("default_cycles", "default_time_us", "gain", "needs_custom_kernel")
STATISTICS_COLUMNS = (
    "roofline_cycles",
    *("busiest_pipe", "busiest_core_type"),
    *(f"{pipe.lower()}_busy_cycles" for pipe in PIPE_ORDER),
    *(f"{buffer.lower()}_peak_bytes" for buffer in _BUFFERS),
    *("gm_read_bytes", "gm_written_bytes", "cube_macs", "useful_macs", "cores_used"),
)
_RESERVED_COLUMNS = {
    *(
        "name",
        "operator",
        "platform",
        "status",
        "cycles",
        "time_us",
        "is_extrapolated",
        "tiling_origin",
    ),
    *("calibrated", "reason", "notes", "model", "point", "format_version"),
    *(*_TUNING_COLUMNS, *STATISTICS_COLUMNS, *PLATFORM_FIELDS, *RUN_FIELDS),
}


def list_columns(points: Sequence[Point]) -> list[str]:
    """Return the columns that all rows of `points` share."""
    problem_fields, tiling_fields = list_field_names(point.case for point in points)
    changed_fields = {name for point in points for name in point.overrides}
    for platform in {point.case.platform for point in points}:
        changed_fields.update(platform.modified_fields)
    columns = [
        *("name", "operator", "platform", "status", "cycles", "time_us"),
        *(_TUNING_COLUMNS if any(point.tune_options is not None for point in points) else ()),
        *(_get_parameter_column(name) for point in points for name in point.parameters),
        *(name for name in PLATFORM_FIELDS if name in changed_fields),
        *(*RUN_FIELDS, *problem_fields, *tiling_fields, "tiling_origin"),
        *STATISTICS_COLUMNS,
        *("is_extrapolated", "calibrated", "reason", "notes", "model", "point"),
    ]
    return list(dict.fromkeys(columns))


def flatten_result(result: PointResult, point: Point, columns: Sequence[str]) -> Row:
    """Return the row of `result`, with None in the columns that do not apply to it."""
    values: FieldValues = result.details | {
        "status": "ok" if result.timing else "illegal",
        "reason": result.failure_reason,
        "model": compute_model_digest(),
        "point": result.key,
    }
    for name, value in point.parameters.items():
        values[_get_parameter_column(name)] = get_display_value(value)
    if timing := result.timing:
        values |= get_field_values(timing.tiling)
        values |= get_field_values(timing, ("time_us", "default_time_us", "needs_custom_kernel"))
        values["is_extrapolated"] = timing.is_extrapolated
    return {name: _to_cell(values.get(name)) for name in columns}


def restore_result(row: Row, point: Point) -> PointResult:
    """Rebuild the result of `point` from its row in an output file, to resume a sweep."""
    timing = None
    if row["status"] == "ok":
        problem = point.case.problem
        field_names = get_field_names(get_operator(problem).tiling_type)
        fields = {name: row.get(name) for name in field_names}
        is_tuned = point.tune_options is not None
        timing = PointTiming(
            tiling=tiling_from(problem, fields, stored=True) if fields else None,
            time_us=float(row["time_us"] or 0),
            is_extrapolated=bool(row.get("is_extrapolated")),
            default_time_us=float(row.get("default_time_us") or 0) if is_tuned else None,
            needs_custom_kernel=bool(row.get("needs_custom_kernel")) if is_tuned else None,
        )
    failure_reason = None if timing else str(row.get("reason"))
    return PointResult(
        key=str(row["point"]), timing=timing, failure_reason=failure_reason, details=dict(row)
    )


def _get_parameter_column(name: str) -> str:
    """Return the column of a kernel factory's parameter, which must not hide another column."""
    return f"parameter_{name}" if name in _RESERVED_COLUMNS else name


def _to_cell(value: object) -> CellValue:
    """Convert `value` to a number, a boolean, None or a single line of text."""
    if value is None or isinstance(value, int | float):
        return value
    try:
        text = format_value(value)
    except TypeError, ValueError:  # An illegal point's override may have any structure.
        text = str(value)
    if isinstance(value, tuple | list) and text.isdecimal():
        return int(text)
    return " ".join(text.split()) or None
