"""Parse rows of the published timing tables into problems, tilings and measured times."""

from collections import defaultdict
from collections.abc import Mapping
from functools import cache
from pathlib import Path
from typing import Any

import attrs

import cubesim as cs
from cubesim.calibration.fitting import replace_field_values
from cubesim.calibration.timings import (
    MeasuredTiming,
    compute_survival_share,
    make_library_timing,
)
from cubesim.parsing.spreadsheets import read_table
from cubesim.platforms.dtypes import (
    BLOCK_BYTES,
    get_block_elements,
    get_dtype_name,
    get_element_bytes,
)
from cubesim.platforms.support.integer_math import ceil_div
from cubesim.tiling.library.operators import make_elementwise_problem

Row = Mapping[str, str]

# The shipped chip that is nearest to each one in the tables.
CHIPS = {
    "910B1": "Ascend910B1",
    "910B2": "Ascend910B2",
    "910B3": "Ascend910B3",
    "910B4": "Ascend910B4",
    "910B4-1": "Ascend910B4-1",
    "A2A3_24c_1850": "Ascend910B1",
    "A2A3_24c_1800": "Ascend910B2",
    "A2A3_24c": "Ascend910B2",
    "A2_20c": "Ascend910B3",
    "A2": "Ascend910B2",
    "950PR": "Ascend950PR",
    "950": "Ascend950PR",
    "950DT": "Ascend950DT",
    "910gen1_32c": "Ascend910A",
    "910gen1_30c": "Ascend910A_30core",
}

# The tiling fields that each published kernel's name implies.
_TILING_FIELDS_BY_KERNEL: dict[str, dict[str, Any]] = {
    "api_norm": {"paired_l1": True},
    "api_mdl": {},
    "api_unspecified": {},
    "hand_pingpong": {"prefetch": "within_tile", "b_first": True},
    "pto_gemm": {"paired_l1": True},
    "catlass_pingpong": {"prefetch": "within_tile"},
    "catlass_preload": {"prefetch": "across_tiles"},
    "samples_single": {"al0_buffers": 1, "bl0_buffers": 1},
    "samples_double": {},
}
_DEFAULT_CHUNK_K = 256  # of the large-copy kernels, for rows that give no depth

_SHARED_COLUMNS = ("id", "source", "chip", "time_us")
TABLES = ("tiled_matmul", "matmul", "conv", "elementwise")
_CONVOLUTIONS = {
    "Conv2D": cs.Conv3d,
    "Conv3D": cs.Conv3d,
    "Conv2DBackpropInput": cs.Conv3dBackpropInput,
    "Conv3DBackpropInput": cs.Conv3dBackpropInput,
    "Conv3DTranspose": cs.Conv3dBackpropInput,
    "Conv2DBackpropFilter": cs.Conv3dBackpropFilter,
    "Conv3DBackpropFilter": cs.Conv3dBackpropFilter,
}
_SCOPES_BY_TIME_KIND = {"event_loop": "loop", "core_max": "core_max", "core_mean": "core_mean"}
_PIPE_COLUMNS = {"CUBE": "mac_us", "MTE1": "mte1_us", "MTE2": "mte2_us", "VECTOR": "vec_us"}
_ROTATING_WEIGHTS = 6  # weight matrices that gemm_grid's loop cycles through
_LOOP_L2_SHARE = 0.8  # of L2 that a loop can fill before lines are evicted


def read_rows(path: Path) -> list[Row]:
    """Read a CSV table. An empty or missing cell reads as ""."""
    text = path.read_text(encoding="utf-8-sig", errors="replace")
    try:
        table = read_table(text, lambda name: name.lower() in _SHARED_COLUMNS, "id,source,chip")
        rows = [row for _, row in table]
    except cs.ProblemError as error:
        raise cs.ProblemError(f"{path} cannot be read: {error}") from None
    return [defaultdict(str, {name.lower(): cell for name, cell in row.items()}) for row in rows]


def get_row_platform(row: Row) -> cs.Platform:
    return _get_platform_at_clock(CHIPS[row["chip"]], _parse_integer(row, "freq_mhz"))


@cache
def _get_platform_at_clock(name: str, clock_mhz: int) -> cs.Platform:
    chip = cs.platform(name)
    return attrs.evolve(chip, clock_mhz=clock_mhz or chip.clock_mhz)


@cache
def replace_row_fields(platform: cs.Platform, items: tuple[tuple[str, float], ...]) -> cs.Platform:
    """Apply (field, value) `items`, except to the fields that the row itself has set."""
    values = {name: value for name, value in items if name not in platform.modified_fields}
    return replace_field_values(platform, values)


def get_row_core_count(row: Row) -> int:
    limits = _parse_integer(row, "block_dim"), _parse_integer(row, "cube_cores")
    return min([get_row_platform(row).cube_cores, *filter(None, limits)])


def parse_timing(table: str, row: Row, max_instructions: int | None = None) -> MeasuredTiming:
    """Parse a row. Raises CubesimError if it cannot be simulated."""
    if row["chip"] not in CHIPS:
        raise cs.PlatformError(f"there is no platform for the chip {row['chip']}")
    readers = {"conv": parse_conv_problem, "elementwise": parse_elementwise_problem}
    problem = readers.get(table, parse_matmul_problem)(row)
    platform = get_row_platform(row)
    if _parse_integer(row, "l2_bypass"):  # reads bypass L2, so the output can use all of it
        platform = attrs.evolve(platform, write_back_share=1)
    # Conversions have just written the inputs. Individually timed launches behave as cold.
    has_conversions = row["time_kind"] == "sum_of_kernels"
    l2 = "warm" if has_conversions or row["l2_state"] == "warm" else "cold"
    blocks = (
        get_row_core_count(row) if table == "tiled_matmul" else _parse_integer(row, "block_dim")
    )
    is_int64 = row["output_dtypes"] == "int64"
    timing = make_library_timing(row["id"], problem, platform, blocks, l2, is_int64)
    if tiling := _parse_known_tiling(table, row, problem):
        timing = MeasuredTiming(case=attrs.evolve(timing.case, problem=problem, tiling=tiling))
    return attrs.evolve(
        timing,
        case=attrs.evolve(timing.case, max_instructions=max_instructions),
        includes_conversions=has_conversions,
        scope=_SCOPES_BY_TIME_KIND.get(row["time_kind"], "task"),
        is_in_model=row["l2_state"] == "in_model",
        hit_share=_infer_hit_share(row, problem, platform.l2_bytes),
        measured_us=float(row.get("time_us") or 0) or None,
        busy_us={pipe: float(row[name]) for pipe, name in _PIPE_COLUMNS.items() if row.get(name)},
    )


def _parse_known_tiling(table: str, row: Row, problem: Any) -> Any:
    if table == "tiled_matmul":
        return parse_matmul_tiling(row)
    if row.get("tile_elements"):
        return _parse_elementwise_tiling(row, problem)
    return _parse_conv_tiling(row) if row.get("tiling") else None


def _infer_hit_share(row: Row, problem: Any, l2_bytes: int) -> float | str | None:
    if row["l2_state"] == "rotating_weights" and isinstance(problem, cs.Matmul):
        return _compute_loop_hit_share(problem, _LOOP_L2_SHARE * l2_bytes)
    return "expected" if row["l2_state"] == "in_model" else None


def _compute_loop_hit_share(problem: cs.Matmul, capacity_bytes: float) -> float:
    """Return the share of an iteration's bytes that is still in L2 while the weights rotate."""
    size = get_element_bytes(problem.dtype)
    reused, weights = problem.m * (problem.k + problem.n) * size, problem.n * problem.k * size
    reused_share = compute_survival_share(capacity_bytes, reused + weights)
    weight_share = compute_survival_share(capacity_bytes, reused + weights * _ROTATING_WEIGHTS)
    return (reused * reused_share + weights * weight_share) / (reused + weights)


def parse_conv_problem(row: Row) -> Any:
    if row["op"] not in _CONVOLUTIONS:
        raise cs.ProblemError(f"cubesim has no {row['op']}")

    def parse_axes(column: str) -> list[int]:
        return [int(row[column.format(axis)]) for axis in "dhw"]

    inputs, taps, strides, dilations = map(parse_axes, ("{}i", "k{}", "stride_{}", "dil_{}"))
    axis_fields = zip(
        inputs, parse_axes("{}o"), taps, strides, dilations, parse_axes("pad_{}"), strict=True
    )
    return _CONVOLUTIONS[row["op"]](
        input_shape=(int(row["n"]), int(row["cin"]), *inputs),
        weight_shape=(int(row["cout"]), int(row["cin"]) // int(row["groups"]), *taps),
        stride=strides,
        dilation=dilations,
        padding=[_infer_padding(*field) for field in axis_fields],
        groups=int(row["groups"]),
        dtype=row["dtype_in"],
        hf32=_parse_integer(row, "hf32") and get_dtype_name(row["dtype_in"]) == "float32",
    )


def _infer_padding(
    length: int, outputs: int, taps: int, stride: int, dilation: int, before: int
) -> tuple[int, int]:
    """Return (before, after), with the trailing pad nearest to `before` that gives `outputs`."""
    minimum = (outputs - 1) * stride + (taps - 1) * dilation + 1 - length - before
    return before, max(min(before, minimum + stride - 1), minimum, 0)


def _parse_conv_tiling(row: Row) -> cs.Conv3dTiling:
    fields = {key: int(value) for key, value in (f.split("=") for f in row["tiling"].split(";"))}
    steps = fields["l1_k"] // fields["base_k"]
    return cs.Conv3dTiling(
        **{field: fields[field] for field in ("base_m", "base_n", "base_k")},
        step_ka=steps,
        step_kb=steps,
        al1_buffers=fields["l1_buffers"],
        bl1_buffers=fields["l1_buffers"],
        task_rows=ceil_div(fields["single_core_m"], int(row["wo"])),
        task_n=fields["single_core_n"],
    )


def parse_elementwise_problem(row: Row) -> Any:
    shapes = {
        field: [() if shape == "scalar" else tuple(map(int, shape.split("x"))) for shape in cell]
        for field in ("input", "output")
        for cell in [row[f"{field}_shapes"].split(";")]
    }
    dtype = row["output_dtypes"].split(";")[0]
    return make_elementwise_problem(row["op"], shapes["input"], shapes["output"], dtype)


def _parse_elementwise_tiling(row: Row, problem: Any) -> cs.ElementwiseTiling:
    """Parse the tiling, shrinking tiles that use the part of UB that CANN reserves."""
    buffers = _parse_integer(row, "buffers") or 1
    slot_blocks = get_row_platform(row).ub_bytes // (
        buffers * len(problem.tensor_elements) * BLOCK_BYTES
    )
    maximum = slot_blocks * get_block_elements(problem.dtype)
    return cs.ElementwiseTiling(
        tile_elements=min(_parse_integer(row, "tile_elements"), maximum), buffers=buffers
    )


def parse_matmul_problem(row: Row) -> cs.Matmul:
    """Parse a row of matmul.csv or tiled_matmul.csv. An empty cell means the default."""
    batch = _parse_integer(row, "batch")
    return cs.Matmul(
        m=int(row["m"]),
        n=int(row["n"]),
        k=int(row["k"]),
        batch=batch if batch > 1 else None,
        dtype=row["dtype_in"],
        out_dtype=row["dtype_out"] or None,
        transpose_a=_parse_integer(row, "trans_a"),
        transpose_b=_parse_integer(row, "trans_b"),
        format_a=row.get("format_a") or "ND",
        format_b=row["format_b"] or "ND",
        hf32=_parse_integer(row, "hf32"),
    )


def parse_matmul_tiling(row: Row) -> cs.MatmulTiling:
    """Parse the tiling of a row of tiled_matmul.csv. An empty cell means the default."""
    base_m, base_n, base_k = (int(row[f"base_{axis}"]) for axis in "mnk")
    l1_m, l1_n = _parse_integer(row, "l1_m"), _parse_integer(row, "l1_n")
    if l1_m not in (0, base_m) or l1_n not in (0, base_n):
        raise cs.TilingError("l1_m and l1_n must equal base_m and base_n")
    fields = (
        _parse_l1_fields(row, base_k)
        | _parse_task_fields(row)
        | _TILING_FIELDS_BY_KERNEL[row["kernel"]]
    )
    if "prefetched" in row["note"]:
        fields["prefetch"] = "across_tiles"
    return cs.MatmulTiling(
        base_m=base_m,
        base_n=base_n,
        base_k=base_k,
        unit_flag=_parse_integer(row, "unit_flag"),
        k_stagger=_parse_integer(row, "k_stagger"),
        **fields,
    )


def _parse_l1_fields(row: Row, base_k: int) -> dict[str, Any]:
    default_k = base_k if row["kernel"] == "api_norm" else max(_DEFAULT_CHUNK_K, base_k)
    a_k, b_k = (_parse_integer(row, f"l1_k{operand}") or default_k for operand in "ab")
    a_slots, b_slots = (_parse_integer(row, f"l1_buffers_{operand}") or 2 for operand in "ab")
    fields: dict[str, Any] = {"step_ka": ceil_div(a_k, base_k), "step_kb": ceil_div(b_k, base_k)}
    flag_ids = get_row_platform(row).flag_ids
    if a_slots + b_slots > flag_ids:  # each slot needs a flag id, so cap the slot count
        a_slots = b_slots = min(a_slots, b_slots, flag_ids)
        fields["paired_l1"] = True
    elif row["kernel"].startswith("api_") and a_k >= int(row["k"]):
        fields["resident"] = True  # the library does not copy a block that L1 still holds
    return fields | {"al1_buffers": a_slots, "bl1_buffers": b_slots}


def _parse_task_fields(row: Row) -> dict[str, Any]:
    if task_m := _parse_integer(row, "single_core_m"):
        row_task_count = ceil_div(int(row["m"]), task_m)
        swizzle = ceil_div(row_task_count, _parse_integer(row, "m_rounds") or 1)
        return {
            "task_m": task_m,
            "task_n": _parse_integer(row, "single_core_n"),
            "swizzle": swizzle,
        }
    return {
        "swizzle": _parse_integer(row, "swizzle_offset") or None,
        "swizzle_axis": "n" if _parse_integer(row, "swizzle_dir") else "m",
        "snake": True,
    }


def _parse_integer(row: Row, column: str) -> int:
    return int(row.get(column) or 0)
