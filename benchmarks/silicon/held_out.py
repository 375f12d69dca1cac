"""The fitted fields of each platform file, and their values when some rows are held out.

fit_chips.py writes the values, and accuracy.py predicts each row with those that never saw it.
"""

import json
import zlib
from functools import cache
from pathlib import Path
from typing import Literal, NamedTuple

from cubesim.calibration.fitting import FOLD_COUNT, FieldValuesByName
from silicon.timing_tables import CHIPS, Row

type Grouping = Literal["layer", "source"]

HELD_OUT_PATH = Path(__file__).with_name("held_out_fields.json")
ALL_ROWS = "none"  # the key of the values that hold out no row


class FitStage(NamedTuple):
    """Fields of one platform file, and the chips whose rows they are fitted to."""

    chips: tuple[str, ...]
    fields: str


_LAUNCH = "launch_us launch_us_per_core cube_launch_us "
_MEMORY = "gm_gb_per_s l2_gb_per_s l2_fill_factor miss_cycles_per_kib "
_MODEL = "model_hit_share model_hit_window library_dgrad_load_factor library_dgrad_issue_factor "
_ND2NZ = "nd2nz_bytes_per_cycle nd2nz_row_cycles unaligned_fixpipe_row_cycles "

# By platform file. A chip's file follows its family's, and overrides it.
STAGES = {
    "families/2201": FitStage(
        ("Ascend910B1", "Ascend910B2", "Ascend910B3", "Ascend910B4", "Ascend910B4-1"),
        _LAUNCH
        + _MEMORY
        + _MODEL
        + _ND2NZ
        + "cube_launch_us_per_core launch_gap_us write_back_share "
        "model_launch_us_per_core library_int64_us request_cycles l2_alias_factor "
        "collision_cycles_per_kib gm_latency_cycles miss_block_cycles miss_partial_line_cycles "
        "img2col_setup_cycles filter_unpack_us filter_unpack_cycles grouped_filter_us",
    ),
    "Ascend910B4": FitStage(("Ascend910B4",), "gm_gb_per_s"),
    "families/3510": FitStage(
        ("Ascend950PR",), _LAUNCH + _MEMORY + _ND2NZ + "write_back_share l2_latency_cycles"
    ),
    "Ascend950DT": FitStage(
        ("Ascend950DT",),
        "launch_us cube_launch_us gm_gb_per_s l2_gb_per_s l2_write_gb_per_s write_back_share",
    ),
    "families/1001": FitStage(
        ("Ascend910A_30core", "Ascend910A"),
        _LAUNCH + _MEMORY + _MODEL + "l2_write_gb_per_s atomic_traffic_factor "
        "gm_to_l1_bytes_per_cycle gm_to_ub_bytes_per_cycle fixpipe_bytes_per_cycle "
        "fill_bytes_per_cycle img2col_setup_cycles gm_latency_cycles miss_block_cycles "
        "mmad_overhead_cycles vector_gathers_per_cycle vector_unaligned_row_cycles "
        "vector_select_cycles img2col_span_cycles l1_to_l0b_bytes_per_cycle",
    ),
}

# Rows that agree in these columns are one layer, whatever their batch, pass, dtype or tiling.
_LAYER_COLUMNS = {
    "tiled_matmul": ("n", "k"),
    "matmul": ("n", "k"),
    "conv": ("cin", "cout", "hi"),
    "elementwise": ("out_elements",),
}


def get_fold_name(grouping: Grouping, table: str, row: Row) -> str:
    """Return the name of the set of rows that are held out together with `row`."""
    if grouping == "source":
        return f"source {row['source']}"
    layer = " ".join(row[column] for column in _LAYER_COLUMNS[table])
    return f"layers {zlib.crc32(layer.encode()) % FOLD_COUNT}"


@cache
def read_held_out_values() -> dict[str, dict[str, FieldValuesByName]]:
    """Return the field values by stage, and then by the name of the fold that is held out."""
    return json.loads(HELD_OUT_PATH.read_text(encoding="utf-8"))


def get_held_out_values(grouping: Grouping, table: str, row: Row) -> FieldValuesByName:
    """Return the fields of `row`'s chip, as fitted without `row`'s fold."""
    values, fold_name = {}, get_fold_name(grouping, table, row)
    for name, stage in STAGES.items():
        if CHIPS.get(row["chip"]) in stage.chips:
            folds = read_held_out_values()[name]
            values |= folds.get(fold_name, folds[ALL_ROWS])
    return values
