"""Parser for the output of `msprof op`: PipeUtilization.csv, and OpBasicInfo.csv beside it."""

from collections.abc import Mapping
from pathlib import Path
from typing import NamedTuple

from cubesim.calibration.profile_tables import ProfileTable, index_columns, parse_number
from cubesim.cases.case import normalize_name
from cubesim.platforms.support.errors import FileFormatError, add_error_context

_PIPE_FILE, _INFO_FILE = "PipeUtilization", "OpBasicInfo"
_PREFIXES_BY_CORE_TYPE = {"cube": "aic", "vector": "aiv"}
_COLUMN_STEMS_BY_PIPE = {
    "SCALAR": "scalar",
    "MTE2": "mte2",
    "MTE1": "mte1",
    "CUBE": "cube",
    "FIXP": "fixpipe",
    "VECTOR": "vec",
    "MTE3": "mte3",
}
_CORE_COLUMNS = ("block_id", "sub_block_id")
_NUMERIC_COLUMNS = tuple(
    f"{prefix}_{suffix}"
    for prefix in _PREFIXES_BY_CORE_TYPE.values()
    for suffix in (
        "time(us)",
        "total_cycles",
        *(f"{stem}_time(us)" for stem in _COLUMN_STEMS_BY_PIPE.values()),
    )
)
_PIPE_COLUMNS = {column: column for column in (*_CORE_COLUMNS, *_NUMERIC_COLUMNS)}
_INFO_COLUMNS = index_columns({"Op Name": [], "Op Type": [], "Task Duration(us)": []})


class ProfiledCore(NamedTuple):
    """One row of PipeUtilization.csv."""

    time_us: float
    cycles: float  # 0 if the file does not have them
    busy_us: Mapping[str, float]  # by pipe


class OperatorProfile(NamedTuple):
    """One kernel launch. `name` and `measured_us` are None without OpBasicInfo.csv."""

    path: Path  # of PipeUtilization.csv
    cores_by_type: Mapping[str, list[ProfiledCore]]
    name: str | None
    measured_us: float | None


def is_operator_profile(path: Path) -> bool:
    """Return whether `path` is named like a file of `msprof op`, or is a directory with one."""
    return path.name.startswith((_PIPE_FILE, _INFO_FILE)) or bool(_list_pipe_files(path))


def read_operator_profile(path: Path) -> OperatorProfile:
    """Read the output of `msprof op`. `path` is either of its two files, or their directory."""
    if path.is_dir():
        pipe_files = _list_pipe_files(path)
        if len(pipe_files) != 1:
            raise FileFormatError(
                f"{path}: expected one {_PIPE_FILE}*.csv in the directory, found "
                f"{len(pipe_files)}; give the path of the file"
            )
        path = pipe_files[0]
    elif _INFO_FILE in path.name:
        path = path.with_name(path.name.replace(_INFO_FILE, _PIPE_FILE))
    with add_error_context(path):
        cores_by_type = _read_cores(path)
    info_path = path.with_name(path.name.replace(_PIPE_FILE, _INFO_FILE))
    if info_path == path or not info_path.exists():
        return OperatorProfile(path, cores_by_type, None, None)
    with add_error_context(info_path):
        return OperatorProfile(path, cores_by_type, *_read_basic_info(info_path))


def _list_pipe_files(directory: Path) -> list[Path]:
    return list(directory.glob(f"{_PIPE_FILE}*.csv"))


def _read_cores(path: Path) -> dict[str, list[ProfiledCore]]:
    table = ProfileTable(path, _PIPE_COLUMNS)
    rows = list(table.read_rows("block_id,sub_block_id,aiv_time(us)"))
    if not any("block_id" in cells for _, cells in rows):
        raise FileFormatError(
            f"no row has a value under 'block_id'; give the {_PIPE_FILE}.csv of `msprof op`"
        )
    table.validate_headings(tuple(_PIPE_COLUMNS))
    cores_by_type: dict[str, list[ProfiledCore]] = {}
    lines_by_core: dict[tuple[str, ...], int] = {}
    for line, cells in rows:
        numbers = {
            column: parse_number(cells[column], column, line)
            for column in _NUMERIC_COLUMNS
            if column in cells
        }
        if not numbers and len(cells) == 1:  # a comment below the table
            continue
        core_id = tuple(cells.get(column, "").casefold() for column in _CORE_COLUMNS)
        if lines_by_core.setdefault(core_id, line) != line:
            raise FileFormatError(
                f"lines {lines_by_core[core_id]} and {line} have the same block_id and "
                "sub_block_id; keep the rows of one launch"
            )
        cores = {
            core_type: _make_core(numbers, prefix)
            for core_type, prefix in _PREFIXES_BY_CORE_TYPE.items()
            if f"{prefix}_time(us)" in numbers
        }
        if not cores:
            raise FileFormatError(f"line {line}: aic_time(us) and aiv_time(us) are both missing")
        # A time of 0 marks the other core type's columns or, if both are 0, an idle core.
        active_cores = {core_type: core for core_type, core in cores.items() if core.time_us}
        for core_type, core in (active_cores or cores).items():
            cores_by_type.setdefault(core_type, []).append(core)
    if not any(core.time_us for cores in cores_by_type.values() for core in cores):
        raise FileFormatError("no row has a positive aic_time(us) or aiv_time(us)")
    return cores_by_type


def _make_core(numbers: Mapping[str, float], prefix: str) -> ProfiledCore:
    columns = {pipe: f"{prefix}_{stem}_time(us)" for pipe, stem in _COLUMN_STEMS_BY_PIPE.items()}
    return ProfiledCore(
        time_us=numbers[f"{prefix}_time(us)"],
        cycles=numbers.get(f"{prefix}_total_cycles", 0),
        busy_us={pipe: numbers[column] for pipe, column in columns.items() if column in numbers},
    )


def _read_basic_info(path: Path) -> tuple[str | None, float]:
    """Return the kernel's name and its duration."""
    table, column = ProfileTable(path, _INFO_COLUMNS), "Task Duration(us)"
    rows = [row for row in table.read_rows(",".join(_INFO_COLUMNS)) if column in row[1]]
    table.validate_headings(tuple(_INFO_COLUMNS))
    if len(rows) != 1:
        raise FileFormatError(
            f"expected one row with a value under {column!r}, got {len(rows)}; keep the row of "
            f"the launch in {_PIPE_FILE}.csv"
        )
    ((line, cells),) = rows
    name = cells.get("Op Name")
    name = name and normalize_name(name, f"line {line}: Op Name")
    return name, parse_number(cells[column], column, line)
