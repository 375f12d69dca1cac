"""benchmarks/accuracy.py, on small synthetic tables."""

import csv

import accuracy
import attrs
import pytest

import cubesim as cs
from silicon import held_out

SHARED = {"source": "made_up", "chip": "910B1", "trust": "A", "time_kind": "task"}
PRODUCT = {"m": 256, "n": 512, "k": 128, "dtype_in": "fp16"}
TILING = {"kernel": "api_mdl", "base_m": 128, "base_n": 256, "base_k": 64, "l1_ka": 64, "l1_kb": 64}
SUM = {"input_shapes": "64x512;64x512", "output_shapes": "64x512", "output_dtypes": "fp16"}
TABLES = {
    "tiled_matmul": [{"id": "tiled", **PRODUCT, **TILING, "block_dim": 2, "tiling_known": "full"}],
    "matmul": [
        {"id": chip, "op": "MatMul", "chip": chip, "block_dim": 1, **PRODUCT}
        for chip in ("910B4-1", "950DT")
    ],
    "elementwise": [{"id": "sum", "op": "Add", **SUM}, {"id": "other", "op": "Erf", **SUM}],
}


@pytest.fixture(scope="module")
def expected_us():
    product = cs.Matmul(m=256, n=512, k=128)
    tiling = cs.MatmulTiling(base_m=128, base_n=256, base_k=64)
    library = attrs.evolve(tiling, step_ka=2, step_kb=2, unit_flag=True)
    addition = cs.Add(input0_shape=(64, 512), input1_shape=(64, 512))
    return {
        "tiled": cs.estimate(product, tiling, cores=2).time_us,
        "910B4-1": cs.estimate(product, library, platform="Ascend910B4-1", cores=1).time_us,
        "950DT": cs.estimate(
            product, attrs.evolve(library, base_m=256), platform="Ascend950DT", cores=1
        ).time_us,
        "sum": cs.estimate(  # one block for each 4 KiB
            addition, cs.ElementwiseTiling(tile_elements=2048, stagger_banks=True), cores=16
        ).time_us,
    }


def run_accuracy_script(directory, measured_us):
    for table, rows in TABLES.items():
        table_rows = [SHARED | row | {"time_us": measured_us.get(row["id"], "")} for row in rows]
        with (directory / f"{table}.csv").open("w", newline="") as file:
            writer = csv.DictWriter(file, table_rows[0])
            writer.writeheader()
            writer.writerows(table_rows)
    output_path = directory / "predicted.csv"
    accuracy.main(
        [
            str(directory),
            "--jobs=1",
            f"--predictions={output_path}",
            f"--plot={directory / 'plot.png'}",
        ]
    )
    with output_path.open(newline="") as file:
        return {row["id"]: float(row["predicted_us"]) for row in csv.DictReader(file)}


def test_accuracy_predicts_rows_without_measured_time(tmp_path, capsys, expected_us):
    assert run_accuracy_script(tmp_path, {}) == pytest.approx(expected_us, abs=1e-4)
    stdout = capsys.readouterr().out
    assert "4 of 5 rows predicted, 0 with a measured time" in stdout
    assert "1 not expressed: cubesim has no Erf" in stdout


def test_accuracy_scores_held_out_fields_and_predicts_with_shipped_ones(
    tmp_path, capsys, expected_us, monkeypatch
):
    slower = {"launch_us": cs.platform().launch_us + 10}
    stages = {"families/2201": {held_out.ALL_ROWS: slower, "source made_up": {}}}
    monkeypatch.setattr(held_out, "read_held_out_values", lambda: stages)
    measured_us = {"tiled": (expected_us["tiled"] + 10) * 2, "sum": expected_us["sum"] / 1.25}
    assert run_accuracy_script(tmp_path, measured_us) == pytest.approx(expected_us, abs=1e-4)
    stdout = " ".join(capsys.readouterr().out.split())
    assert "| Matmul, tiling known | 1 | 50.0% / 50.0% | -50.0% |" in stdout
    assert "| 25.0% / 25.0% | | 9% / 25% |" in stdout  # Elementwise, with its source held out
    assert (tmp_path / "plot.png").read_bytes().startswith(b"\x89PNG")


def test_accuracy_rejects_directory_without_tables(tmp_path, capsys):
    with pytest.raises(SystemExit):
        accuracy.main([str(tmp_path)])
    assert "has none of tiled_matmul.csv" in capsys.readouterr().err
