import json

import attrs
import pytest
from click.testing import CliRunner

import cubesim as cs
from cubesim import kernel as ck
from cubesim.cli.main import main

ADD = cs.Add(input0_shape=65536, input1_shape=65536)
PIPE_TABLE = """\
block_id,sub_block_id,aic_time(us),aic_mte2_time(us),aiv_time(us),aiv_total_cycles,\
aiv_vec_time(us),aiv_mte2_time(us),aiv_mte3_time(us),
0,vector0,NA,NA,3.0,5550,0.5,2.5,0.75,
1,vector0,NA,NA,4.0,7400,0.25,2.0,0.0,
"""
INFO_TABLE = "Op Name,Op Type,Task Duration(us),Block Dim,\nadd_custom,vector,5.0,2,\n"


@pytest.fixture
def directory(tmp_path):
    (tmp_path / "PipeUtilization.csv").write_text(PIPE_TABLE)
    (tmp_path / "OpBasicInfo.csv").write_text(INFO_TABLE)
    return tmp_path


@pytest.mark.parametrize("name", ["", "PipeUtilization.csv", "OpBasicInfo.csv"])
def test_pipe_comparison_uses_slowest_core_and_profiled_core_count(directory, name):
    comparison = cs.compare_profile(directory / name, kernel=ADD)
    expected = cs.estimate(ADD, cores=2)
    rows = {row.pipe: row for row in comparison.rows}
    measured = {pipe: row.measured_us for pipe, row in rows.items()}
    assert measured == {"total": 4, "MTE2": 2, "VECTOR": 0.25, "MTE3": 0}
    assert rows["total"].predicted_us == expected.cycles / 1850
    assert rows["MTE2"].error == pytest.approx(expected.pipes["MTE2"].busy_cycles / 1850 / 2 - 1)
    assert rows["MTE3"].error is None
    assert (comparison.name, comparison.warnings) == ("add_custom", ())
    assert comparison.error == expected.time_us / 5 - 1


def test_pipe_comparison_reports_mismatched_cores_and_clock_of_user_kernel(directory):
    kernel = ck.Kernel(vector_cores=3)
    source = kernel.input("x", 1024, "float16")
    loads = kernel.queue("loads", "VECIN", 1024, "float16", slots=1)

    @kernel.body
    def emit_load(builder, core):
        tile = ck.alloc_tensor(builder, loads)
        ck.data_copy(builder, tile, source, 1024)
        ck.hand_over(builder, loads, tile)
        ck.free_tensor(builder, loads, tile)

    comparison = cs.compare_profile(directory, kernel=kernel, platform="Ascend910B2")
    assert [row.pipe for row in comparison.rows if row.predicted_us] == ["total", "MTE2"]
    assert "2 in the profile, and 3 in the simulation" in comparison.warnings[0]
    assert "1,850 MHz, but Ascend910B2 has 1,800" in str(comparison)


def test_pipe_comparison_counts_idle_core(directory):
    (directory / "PipeUtilization.csv").write_text(PIPE_TABLE + "2,vector0,NA,NA,0,0,0,0,0,\n")
    assert cs.compare_profile(directory, kernel=ADD).result.job.cores == 3


def test_pipe_comparison_matches_exported_result(tmp_path):
    result = cs.estimate(cs.Matmul(m=200, n=300, k=256), platform="Ascend910B4", cores=3, l2="warm")
    path = tmp_path / "pipes.csv"
    cs.write_pipe_utilization(result, path)
    comparison = cs.compare_profile(path, kernel=result)
    pipes = [row.pipe for row in comparison.rows]
    assert pipes == ["total", "SCALAR", "MTE2", "MTE1", "CUBE", "FIXP"]
    assert [row.error for row in comparison.rows] == pytest.approx([0] * 6, abs=1e-4)
    assert (comparison.measured_us, comparison.warnings) == (None, ())
    cold = cs.compare_profile(path, kernel=result, l2="cold").result
    assert cold.job == attrs.evolve(result.job, l2="cold")


@pytest.mark.parametrize(
    ("name", "old", "new", "message"),
    [
        ("PipeUtilization.csv", "1,vector0", "0,vector0", "lines 2 and 3 have the same block_id"),
        ("PipeUtilization.csv", "4.0", '"4,0"', r"line 3: aiv_time\(us\) is '4,0'"),
        ("PipeUtilization.csv", "4.0", "NA", "line 3: .* are both missing"),
        ("PipeUtilization.csv", "aiv_vec_time", "aiv_vec_tme", "did you mean"),
        ("OpBasicInfo.csv", "2,\n", "2,\nother,vector,6.0,2,\n", "expected one row"),
    ],
)
def test_pipe_comparison_rejects_invalid_file(directory, name, old, new, message):
    path = directory / name
    path.write_text(path.read_text().replace(old, new))
    with pytest.raises(cs.FileFormatError, match=f"{name}: .*{message}"):
        cs.compare_profile(directory, kernel=ADD)


@pytest.mark.parametrize(
    ("kernel", "message"),
    [
        (None, "kernel=.*--profile"),
        ("add.cpp", "kernel must be a Kernel"),
        (cs.Matmul(m=16, n=16, k=16), "only vector cores, but the kernel runs on cube"),
    ],
)
def test_pipe_comparison_rejects_missing_or_unrelated_kernel(directory, kernel, message):
    with pytest.raises(cs.ProblemError, match=message):
        cs.compare_profile(directory / "PipeUtilization.csv", kernel=kernel)


def test_compare_command_compares_case_file_with_pipe_times(directory):
    path = directory / "add.toml"
    path.write_text('operator = "Add"\ninput0_shape = [65536]\ninput1_shape = [65536]\n')
    arguments = ["compare", str(path), "--profile", str(directory), "--l2", "warm", "--json"]
    printed = json.loads(CliRunner().invoke(main, arguments).stdout)
    assert printed["predicted_us"] == cs.estimate(ADD, cores=2, l2="warm").time_us
    assert (printed["measured_us"], printed["rows"][0]["measured_us"]) == (5, 4)
