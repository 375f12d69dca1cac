"""Parser for op_summary and kernel_details files, which have one row per kernel run."""

import math
import re
from collections.abc import Mapping, Sequence
from pathlib import Path
from statistics import median
from typing import NamedTuple

import attrs

from cubesim.calibration.profile_tables import ProfileTable, index_columns, parse_number
from cubesim.cases.case import normalize_name
from cubesim.parsing.values import parse_value
from cubesim.platforms.support.errors import FileFormatError, ProblemError

UNKNOWN_OPERATOR = "?"

_TENSOR_COLUMNS = tuple(
    f"{direction} {part}"
    for direction in ("Input", "Output")
    for part in ("Shapes", "Data Types", "Formats")
)
# Each column's name in op_summary, and its names in kernel_details and in older releases.
_COLUMN_ALIASES = {
    "Op Name": ["Name"],
    "OP Type": ["Type"],
    "Task Type": ["Accelerator Core"],
    "Task Start Time(us)": ["Start Time(us)"],
    "Task Duration(us)": ["Duration(us)"],
    "Block Num": ["Block Dim"],
    "HF32 Eligible": [],
    **{column: [] for column in _TENSOR_COLUMNS},
    "aicore_time(us)": [],
    "aic_total_cycles": ["total_cycles"],
    "aic_mac_time(us)": ["mac_time(us)"],
    "aic_mte1_time(us)": ["mte1_time(us)"],
    "aic_mte2_time(us)": ["mte2_time(us)"],
    "aic_fixpipe_time(us)": ["fixpipe_time(us)"],
    "aiv_vec_time(us)": ["vec_time(us)"],
    "aiv_mte2_time(us)": [],
    "aiv_mte3_time(us)": ["mte3_time(us)"],
}
_COLUMNS = index_columns(_COLUMN_ALIASES)
_REQUIRED_COLUMNS = ("OP Type", "Task Duration(us)", *_TENSOR_COLUMNS)
_IDENTITY_COLUMNS = (
    "Op Name",
    "OP Type",
    "Task Type",
    "Block Num",
    "HF32 Eligible",
    *_TENSOR_COLUMNS,
)
_PIPES_BY_COLUMN = {
    "aic_mac_time(us)": "CUBE",
    "aic_mte1_time(us)": "MTE1",
    "aiv_mte2_time(us)": "MTE2",
    "aic_mte2_time(us)": "MTE2",  # Listed later, so that it takes precedence in a mixed kernel.
    "aic_fixpipe_time(us)": "FIXP",
    "aiv_vec_time(us)": "VECTOR",
    "aiv_mte3_time(us)": "MTE3",
}
_NUMERIC_COLUMNS = ("Task Duration(us)", "aicore_time(us)", "aic_total_cycles", *_PIPES_BY_COLUMN)
_AI_CORE_TYPES = ("AI_CORE", "AI_VECTOR_CORE", "MIX_AIC", "MIX_AIV")
_COMMUNICATION_PREFIX = "hcom"
_DTYPE_ALIASES = {"float": "float32", "bf16": "bfloat16"}
_ABSENT_DTYPES = ("undefined", "")  # the dtype of an optional input that was not given
_SHAPES_HINT = "profile with shapes, as with torch_npu's ProfilerLevel.Level1 or msprof's l1"


class ProfiledTensor(NamedTuple):
    """A tensor as the profile describes it."""

    shape: tuple[int, ...]  # the storage shape, including the layout's padding
    dtype: str
    layout: str
    groups: int | None  # as in FRACTAL_Z:32

    @property
    def is_blocked(self) -> bool:
        """Whether the layout splits an axis into blocks, as FRACTAL_NZ and NC1HWC0 do."""
        return "FRACTAL" in self.layout or "C0" in self.layout


@attrs.frozen(kw_only=True, eq=False)
class ProfiledKernel:
    """A name, operator, tensors and block count. Runs that agree on them share one instance."""

    name: str
    operator: str
    core_type: str
    block_count: int | None
    hf32: bool
    _cells: Mapping[str, str]

    @property
    def is_on_ai_cores(self) -> bool:
        return self.core_type in _AI_CORE_TYPES

    def parse_tensors(self, direction: str) -> list[ProfiledTensor]:
        """Return the tensors of `direction`, which is "Input" or "Output"."""
        if f"{direction} Data Types" not in self._cells:
            raise ProblemError(f"the row gives no tensors; {_SHAPES_HINT}")
        shapes, dtypes, layouts = (
            self._cells.get(f"{direction} {part}", "").strip("\"' ").split(";")
            for part in ("Shapes", "Data Types", "Formats")
        )
        if not len(shapes) == len(dtypes) == len(layouts):
            raise ProblemError(f"the {direction.lower()} shapes, types and formats differ in count")
        tensors = map(_parse_tensor, shapes, dtypes, layouts, strict=False)
        return [tensor for tensor in tensors if tensor.dtype not in _ABSENT_DTYPES]


class ProfiledRun(NamedTuple):
    """One row of a profile."""

    line: int
    kernel: ProfiledKernel
    numbers: tuple[float, ...]  # in the order of _NUMERIC_COLUMNS


class RunStatistics(NamedTuple):
    """The times of several runs of one kernel. They are medians, except for `total_us`."""

    lines: tuple[int, ...]
    measured_us: float
    total_us: float
    busy_us: Mapping[str, float]
    clock_mhz: float | None  # derived from the cycle counter


def read_profile(path: Path) -> list[ProfiledRun]:
    """Return the runs in a profile, in execution order. Raises FileFormatError if it is invalid."""
    table = ProfileTable(path, _COLUMNS)
    kernels: dict[tuple[str | None, ...], ProfiledKernel] = {}
    runs, start_times, populated_columns = [], [], set[str]()
    for line, cells in table.read_rows(",".join(_REQUIRED_COLUMNS[:3])):
        numbers = tuple(
            parse_number(cells.get(column, "0"), column, line) for column in _NUMERIC_COLUMNS
        )
        identity = tuple(map(cells.get, _IDENTITY_COLUMNS))
        if identity not in kernels:
            kernels[identity] = _parse_kernel(cells, line)
        runs.append(ProfiledRun(line, kernels[identity], numbers))
        start_times.append(_parse_start_time(cells.get("Task Start Time(us)", "")))
        populated_columns.update(cells)
    if not runs:
        raise FileFormatError("the profile lists no kernels")
    table.validate_headings((*_REQUIRED_COLUMNS, *_IDENTITY_COLUMNS))
    _validate_required_columns(populated_columns)
    return [runs[index] for index in sorted(range(len(runs)), key=start_times.__getitem__)]


def merge_runs(runs: Sequence[ProfiledRun]) -> RunStatistics:
    """Summarize `runs`, which have the same kernel."""
    columns = zip(*(run.numbers for run in runs), strict=True)
    series = dict(zip(_NUMERIC_COLUMNS, columns, strict=True))
    medians = {column: median([*filter(None, values)] or [0]) for column, values in series.items()}
    core_us = medians["aicore_time(us)"] * (runs[0].kernel.block_count or 0)
    return RunStatistics(
        lines=tuple(sorted(run.line for run in runs)),
        measured_us=medians["Task Duration(us)"],
        total_us=math.fsum(series["Task Duration(us)"]),
        busy_us={
            pipe: medians[column] for column, pipe in _PIPES_BY_COLUMN.items() if medians[column]
        },
        clock_mhz=(core_us and medians["aic_total_cycles"] / core_us) or None,
    )


def _validate_required_columns(populated_columns: set[str]) -> None:
    # A level-0 profile lacks both the shapes and the operator type, so the shapes are reported.
    for column in ("Task Duration(us)", *_TENSOR_COLUMNS, "OP Type"):
        if (
            column not in populated_columns and column != "Output Shapes"
        ):  # It is empty for scalars.
            hint = "give an op_summary*.csv or a kernel_details.csv"
            hint = _SHAPES_HINT if column in _TENSOR_COLUMNS else hint
            raise FileFormatError(f"no row has a value under {column!r}; {hint}")


def _parse_start_time(cell: str) -> float:
    """Return a sort key. Rows whose start time is not a number come last, in the file's order."""
    try:
        return float(cell)
    except ValueError:
        return math.inf


def _parse_kernel(cells: Mapping[str, str], line: int) -> ProfiledKernel:
    block_count = parse_value(
        cells.get("Block Num", 0), int, f"line {line}: Block Num", FileFormatError
    )
    hf32 = parse_value(cells.get("HF32 Eligible", False), bool, "HF32 Eligible", FileFormatError)
    if not isinstance(hf32, bool):
        raise FileFormatError(f"line {line}: HF32 Eligible must be YES or NO, got {hf32!r}")
    operator = normalize_name(cells.get("OP Type", UNKNOWN_OPERATOR), f"line {line}: OP Type")
    name = normalize_name(cells.get("Op Name", operator), f"line {line}: the name")
    default_type = "COMMUNICATION" if name.startswith(_COMMUNICATION_PREFIX) else "AI_CORE"
    return ProfiledKernel(
        name=name,
        operator=operator,
        core_type=cells.get("Task Type", default_type).upper(),
        block_count=block_count or None,
        hf32=hf32,
        cells={column: cells[column] for column in _TENSOR_COLUMNS if column in cells},
    )


def _parse_tensor(shape: str, dtype: str, layout: str) -> ProfiledTensor:
    if not re.fullmatch(r"\s*(\d{1,18}\s*(,\s*\d{1,18}\s*)*)?", shape):
        raise ProblemError(f"{shape!r} is not a shape of known sizes, such as 32,64")
    dtype = dtype.strip().lower().removeprefix("dt_")
    layout, _, groups = layout.strip().upper().removeprefix("FORMAT_").partition(":")
    return ProfiledTensor(
        shape=tuple(map(int, re.findall(r"\d+", shape))),
        dtype=_DTYPE_ALIASES.get(dtype, dtype),
        layout=layout,
        groups=(int(groups) or None) if re.fullmatch(r"\d{1,9}", groups) else None,
    )
