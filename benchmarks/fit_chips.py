"""Fit the shipped chips to published timings: instruction costs first, then system parameters.

Each step starts from the current platform files. See the accuracy page.
"""

import argparse
import json
import math
import re
import warnings
from collections.abc import Sequence
from itertools import compress
from pathlib import Path
from typing import NamedTuple

import attrs

import cubesim as cs
from common.measurement import print_table
from cubesim.calibration.fitting import (
    FieldFit,
    FieldValuesByName,
    fit_platform_fields,
    round_field_value,
)
from cubesim.calibration.timings import MeasuredTiming
from cubesim.platforms.loader import CHIP_DIRECTORY
from cubesim.tiling.conv.problem import Convolution
from silicon import held_out, scores, timing_tables
from silicon.copy_fit import fit_curves
from silicon.held_out import STAGES
from silicon.rank_fit import fit_ranks
from silicon.timing_tables import TABLES, Row, parse_timing, read_rows

_OTHER_ROWS = "Other rows"
_OTHER_WEIGHT = 0.4  # relative to a row of the largest group
_MAX_SHIFT = 1.1  # of a field in a held-out fit, as a factor
_MAX_GROUP_SIZE = 150  # a larger group is subsampled
# Host time is proportional to the simulated time of all cores. gemm_grid has many long rows.
_MAX_GRID_CORE_US, _MAX_CORE_US = 25_000, 110_000
# Fields that only some operators depend on, by a prefix of their names.
_OPERATORS_BY_PREFIX = {
    ("nd2nz", "unaligned_fixpipe", "l2_alias"): cs.Matmul,
    ("img2col", "fill"): Convolution,
    ("library_dgrad",): cs.Conv3dBackpropInput,
    ("atomic",): cs.Conv3dBackpropFilter,
    ("gm_to_l1", "l1_to", "fixpipe", "mmad", "load", "miss_block", "miss_partial"): (
        cs.Matmul | Convolution
    ),
}
_VECTOR_PREFIXES = ("vector", "gm_to_ub")


class FitSample(NamedTuple):
    group_name: str
    weight: float
    table: str
    row: Row
    timing: MeasuredTiming


def select_samples(chips: Sequence[str], rows: Sequence[tuple[str, Row]]) -> list[FitSample]:
    """Select the usable rows of `chips`. A group's total weight is the root of its size."""
    groups = scores.group_by(
        (item for item in rows if _is_usable(item[1], chips)),
        lambda item: scores.get_headline_group(*item) or _OTHER_ROWS,
    )
    samples = []
    for name, group in groups.items():
        selected = group[:: math.ceil(len(group) / _MAX_GROUP_SIZE)]
        weight = (
            _OTHER_WEIGHT if name == _OTHER_ROWS else math.sqrt(_MAX_GROUP_SIZE / len(selected))
        )
        for table, row in selected:
            try:
                timing = parse_timing(table, row)
            except cs.CubesimError:
                continue
            if timing.library_kernel:  # its pipes divide the work differently
                timing = attrs.evolve(timing, busy_us={})
            samples.append(FitSample(name, weight, table, row, timing))
    return samples


def _is_usable(row: Row, chips: Sequence[str]) -> bool:
    """Exclude the `autotune` sweeps, whose absolute times disagree with every other source.

    A row of trust C is used only if it has a tiling: there are no others with unaligned outputs.
    """
    max_core_us = _MAX_GRID_CORE_US if row["source"] == "gemm_grid" else _MAX_CORE_US
    return (
        timing_tables.CHIPS.get(row["chip"]) in chips
        and 0 < float(row["time_us"] or 0) * timing_tables.get_row_core_count(row) <= max_core_us
        and row["source"] != "autotune"
        and row["fused_with"] in ("", "bias")
        and (row["trust"] != "C" or bool(row["tiling_known"]))
    )


def fit_stage(name: str, samples: Sequence[FitSample], rounds: int) -> FieldFit:
    def is_relevant(field: str, timing: MeasuredTiming) -> bool:
        chip, problem = timing.case.platform, timing.case.problem
        is_overridden = chip.name != name and field in STAGES.get(chip.name, ((), ""))[1].split()
        if is_overridden or field in chip.modified_fields:
            return False
        if field.startswith(_VECTOR_PREFIXES):
            return not isinstance(problem, cs.Matmul | Convolution)
        return all(
            isinstance(problem, operators)
            for prefixes, operators in _OPERATORS_BY_PREFIX.items()
            if field.startswith(prefixes)
        )

    chip = cs.platform(STAGES[name].chips[0])
    return fit_platform_fields(
        [sample.timing for sample in samples],
        {field: getattr(chip, field) for field in STAGES[name].fields.split()},
        [sample.weight for sample in samples],
        rounds,
        is_relevant=is_relevant,
    )


def refit_folds(samples: Sequence[FitSample], fit: FieldFit) -> dict[str, FieldValuesByName]:
    """Return the values that are fitted without each fold of layers, and without each source.

    A field that only the held-out rows depend on takes its default, if it has one.
    """
    folds: dict[str, list[int]] = {}
    for index, sample in enumerate(samples):
        for grouping in ("layer", "source"):
            fold_name = held_out.get_fold_name(grouping, sample.table, sample.row)
            folds.setdefault(fold_name, []).append(index)
    values_by_fold = {held_out.ALL_ROWS: fit.values}
    for fold_name, indices in sorted(folds.items()):
        is_lost = fit.find_sensitive_fields() & ~fit.find_sensitive_fields(indices)
        defaults = {
            field: attrs.fields_dict(cs.Platform)[field].default
            for field in compress(fit.values, is_lost)
        }
        values_by_fold[fold_name] = _limit_shifts(fit.refit_without(indices), fit.values) | {
            field: value for field, value in defaults.items() if value is not attrs.NOTHING
        }
    return values_by_fold


def _limit_shifts(values: FieldValuesByName, fitted: FieldValuesByName) -> FieldValuesByName:
    """Keep linearized `values` within the step over which the Jacobian was measured."""
    return {
        field: round_field_value(
            field, min(max(value, fitted[field] / _MAX_SHIFT), fitted[field] * _MAX_SHIFT)
        )
        for field, value in values.items()
    }


def print_fitted_errors(samples: Sequence[FitSample], fit: FieldFit) -> None:
    groups = scores.group_by(zip(samples, fit.errors, strict=True), lambda item: item[0].group_name)
    print_table(
        [
            {
                "Rows": name,
                "Count": len(group),
                "In sample": scores.format_error_percentiles([error for _, error in group]),
            }
            for name, group in groups.items()
        ]
    )


def write_held_out_values(name: str, values_by_fold: dict[str, FieldValuesByName]) -> None:
    stages = held_out.read_held_out_values() | {name: values_by_fold}
    held_out.HELD_OUT_PATH.write_text(json.dumps(stages, indent=1) + "\n", encoding="utf-8")


def write_values(path: Path, values: FieldValuesByName, source: str) -> None:
    """Replace or append each field's line in a platform file, preserving the other lines."""
    text = path.read_text(encoding="utf-8")
    for name, value in values.items():
        line = f'{name} = {{ value = {value}, basis = "fitted", source = {json.dumps(source)} }}'
        text, match_count = re.subn(rf"^{name} = .*$", line, text, flags=re.MULTILINE)
        text += "" if match_count else f"{line}\n"
    path.write_text(text, encoding="utf-8")


def run_stage(name: str, directory: Path, rounds: int, write: bool) -> None:
    print(f"{name}\n", flush=True)
    if name == "instructions":
        values, table_rows = fit_curves(read_rows(directory / "microbench.csv"))
        print_table(table_rows)
        name, source = "families/2201", "msKPP tables: a straight line through time against size"
    elif name == "sweeps":
        values, table_rows = fit_ranks(read_rows(directory / "tiled_matmul.csv"))
        print_table(table_rows)
        name, source = "families/2201", "CATLASS and msKL tile sweeps: the best rank correlation"
    else:
        rows = [(table, row) for table in TABLES for row in read_rows(directory / f"{table}.csv")]
        samples = select_samples(STAGES[name].chips, rows)
        fit = fit_stage(name, samples, rounds)
        print_fitted_errors(samples, fit)
        values = {field: fit.values[field] for field in fit.determined_fields}
        source = f"{len(samples)} published kernel timings"
        if write:
            write_held_out_values(name, refit_folds(samples, fit))
    print_table([{"Field": field, "Value": value} for field, value in values.items()])
    if write:
        write_values(CHIP_DIRECTORY / f"{name}.toml", values, source)


def main(arguments: Sequence[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument(
        "directory", type=Path, help="holds microbench.csv and the four other tables"
    )
    steps = ["instructions", "sweeps", *STAGES]
    parser.add_argument("step", choices=steps, help="run them in this order")
    parser.add_argument("--rounds", type=int, choices=range(1, 10), default=2)
    parser.add_argument("--write", action="store_true", help="update the step's platform file")
    options = parser.parse_args(arguments)
    for table in ("microbench", *TABLES):
        if not (options.directory / f"{table}.csv").is_file():
            parser.error(f"{options.directory} has no {table}.csv")
    warnings.simplefilter("ignore", cs.CubesimWarning)
    run_stage(options.step, options.directory, options.rounds, options.write)


if __name__ == "__main__":
    main()
