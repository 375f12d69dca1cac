"""The examples in examples/ascendc, and their use wherever a builder kernel is accepted."""

import json
import re
import runpy
import shutil
from pathlib import Path

import numpy as np
import pytest
from click.testing import CliRunner

import cubesim as cs
from cubesim.cli.main import main

DIRECTORY = Path(__file__).parents[2] / "examples" / "ascendc"
ADD = runpy.run_path(DIRECTORY / "add.py")


def run_command(*arguments):
    result = CliRunner().invoke(main, list(map(str, arguments)))
    assert result.exit_code == 0, result.output
    return result.stdout


@pytest.mark.parametrize(
    "name", ["add", "maximum_grad", "matmul", "fused_matmul", "dgrad", "broken_scale"]
)
def test_example_checks_its_values_and_matches_its_twin(name, capsys):
    example = runpy.run_path(DIRECTORY / f"{name}.py", run_name="__main__")
    twin_cycles = re.search(r"twin takes ([\d,]+)", capsys.readouterr().out)[1].replace(",", "")
    assert example["result"].cycles == pytest.approx(int(twin_cycles), rel=0.03)


def test_broken_example_names_the_buffer_both_lines_and_the_flag():
    with pytest.raises(cs.HazardError) as error:
        cs.estimate(runpy.run_path(DIRECTORY / "broken_scale.py")["load_scale"]({}))
    lines = (DIRECTORY / "broken_scale.cpp").read_text().splitlines()
    numbers = re.findall(r"broken_scale.cpp:(\d+)", str(error.value))
    assert "race on UB tile" in str(error.value)
    assert "DataCopy(tile, xGm" in lines[int(numbers[1]) - 1]


def test_tune_kernel_and_sweep_vary_a_tiling_field():
    lengths = [256, 4096, 32768]  # the last overflows UB
    tuning = cs.tune_kernel(ADD["load_add"], {"tile_length": lengths}, progress=False)
    assert tuning.best.parameters == {"tile_length": 4096}
    assert [point.error_type for point in tuning.illegal] == ["TilingError"]
    rows = cs.sweep(ADD["load_add"], vary={"tile_length": lengths[:2]})
    assert rows[1]["cycles"] == tuning.best.cycles < rows[0]["cycles"]


def test_trace_has_buffer_names_and_source_lines(tmp_path):
    run_command("run", DIRECTORY / "add.toml", "--trace", tmp_path / "trace.json")
    text = (tmp_path / "trace.json").read_text()
    assert "zQueue[1]" in text
    assert re.search(r"add\.cpp:37\b", text)  # the Add


def test_command_line_runs_a_source_file_or_a_case_file_with_overrides(tmp_path):
    x = np.ones(ADD["SHAPE"], np.float16)
    np.savez(tmp_path / "in.npz", x=x, y=2 * x)
    tensors = ", ".join(f'"{item} 8x65536 fp16"' for item in ("input x", "input y", "output z"))
    arguments = f"[{tensors}, {{blockLength = 65536, tileLength = 1024}}]"
    options = ("--arguments", arguments, "--json")
    files = ("--input", tmp_path / "in.npz", "--output", tmp_path / "z.npy")
    launch = ("--entry", "add", "--block-count", "8")
    outputs = [
        run_command("run", DIRECTORY / "add.cpp", *launch, *options, *files),
        run_command("run", DIRECTORY / "add.toml", *options),
    ]
    expected_cycles = cs.estimate(ADD["load_add"](1024)).cycles
    assert [json.loads(output)["cycles"] for output in outputs] == [expected_cycles] * 2
    np.testing.assert_array_equal(np.load(tmp_path / "z.npy"), 3 * x)


@pytest.mark.parametrize("suffix", [".toml", ".json"])
def test_saved_case_loads_the_same_kernel(tmp_path, suffix):
    case = cs.Case(name="add", problem=ADD["load_add"](2048), platform="Ascend910B4")
    cs.save_cases(case, tmp_path / f"cases{suffix}")
    (loaded,) = cs.read_cases(tmp_path / f"cases{suffix}")
    assert loaded.problem.get_settings()["arguments"] == case.problem.get_settings()["arguments"]
    assert loaded.estimate().cycles == case.estimate().cycles


def test_baseline_fails_when_the_source_becomes_slower(tmp_path):
    for name in ("add.toml", "add.cpp"):
        shutil.copy(DIRECTORY / name, tmp_path)
    assert cs.check_suite(tmp_path / "add.toml", update=True)
    assert cs.check_suite(tmp_path / "add.toml")
    source = (tmp_path / "add.cpp").read_text()
    (tmp_path / "add.cpp").write_text(source.replace("Queue, 2,", "Queue, 1,"))
    report = cs.check_suite(tmp_path / "add.toml")
    assert not report
    assert "queue xQueue" in str(report)
