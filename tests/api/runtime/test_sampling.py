"""`max_instructions`: extrapolated results against exact ones, and how they are marked."""

import json
import time

import attrs
import pytest
from click.testing import CliRunner

import cubesim as cs
from cubesim import kernel as ck
from cubesim.cli.main import main
from cubesim.runtime import long_runs
from cubesim.simulator import predict_length

LIMIT = 20_000
MATMUL = cs.Matmul(m=1000, n=600, k=1024)
SMALL_TILES = cs.MatmulTiling(base_m=32, base_n=64, base_k=32, step_ka=2, step_kb=2)
LAYER = {"input_shape": (96, 32, 3, 14, 14), "weight_shape": (40, 32, 3, 3, 3), "padding": 1}
CONVOLUTION_TILES = {"base_m": 32, "base_n": 32, "base_k": 16}
RUNS = {
    "matmul with tails": (MATMUL, SMALL_TILES),
    "matmul of one task per core": (cs.Matmul(m=64, n=128, k=1 << 17), SMALL_TILES),
    "matmul with GELU": (cs.Matmul(m=8000, n=1000, k=64, activation="gelu"), SMALL_TILES),
    "forward": (cs.Conv3d(**LAYER), cs.Conv3dTiling(**CONVOLUTION_TILES)),
    "strided dgrad": (
        cs.Conv3dBackpropInput(**LAYER, stride=2),
        cs.Conv3dBackpropInputTiling(**CONVOLUTION_TILES),
    ),
    "wgrad": (cs.Conv3dBackpropFilter(**LAYER), cs.Conv3dBackpropFilterTiling(**CONVOLUTION_TILES)),
    "gradient with partial sums": (
        cs.MaximumGrad(input0_shape=(20_000, 256), input1_shape=(256,)),
        cs.ElementwiseTiling(tile_elements=256),
    ),
    "softmax": (cs.Softmax(shape=(10_000, 256)), cs.SoftmaxTiling(tile_elements=256)),
}


def estimate_matmul(**keywords):
    return cs.estimate(MATMUL, SMALL_TILES, cores=4, **keywords)


@pytest.mark.parametrize("name", RUNS)
def test_extrapolation_agrees_with_exact_run(name):
    problem, tiling = RUNS[name]
    exact = cs.estimate(problem, tiling, cores=4)
    limit = sum(exact.instructions.values()) // 5
    result = cs.estimate(problem, tiling, cores=4, max_instructions=limit)

    assert limit / 2 < result.sample.simulated_instructions <= limit
    assert result.cycles == pytest.approx(exact.cycles, rel=0.05)
    assert (result.instructions, result.traffic_bytes) == (exact.instructions, exact.traffic_bytes)
    assert result.cube_macs == exact.cube_macs
    assert result.l2_requested_bytes == pytest.approx(exact.l2_requested_bytes, rel=0.05)
    for pipe_name, pipe in result.labelled_pipes.items():
        expected_cycles = exact.labelled_pipes[pipe_name].busy_cycles
        assert pipe.busy_cycles == pytest.approx(expected_cycles, abs=0.05 * exact.cycles)
        assert min(pipe.idle_cycles, pipe.latency_cycles, *pipe.stall_cycles.values()) >= 0
    for buffer_name, usage in result.buffers.items():
        assert usage.mean_bytes == pytest.approx(exact.buffers[buffer_name].mean_bytes, rel=0.15)


@pytest.mark.parametrize("l2", ["cold", "warm"])
@pytest.mark.parametrize("l2_bytes", [1 << 20, 8 << 20])
def test_extrapolation_follows_l2_misses(l2, l2_bytes):
    """B has 1.2 MB and is read again for each row of tiles, so only the larger L2 retains it."""
    chip = attrs.evolve(cs.platform("Ascend910B1"), l2_bytes=l2_bytes)
    exact = estimate_matmul(platform=chip, l2=l2)
    result = estimate_matmul(platform=chip, l2=l2, max_instructions=2 * LIMIT)
    assert result.cycles == pytest.approx(exact.cycles, rel=0.05)
    tolerance = 0.05 * exact.l2_requested_bytes
    assert result.l2_missed_bytes == pytest.approx(exact.l2_missed_bytes, abs=tolerance)


def test_run_within_limit_is_exact():
    exact = estimate_matmul()
    count = sum(exact.instructions.values())
    assert estimate_matmul(max_instructions=count) == exact
    assert not exact.is_extrapolated
    assert "extrapolated" not in str(exact)
    assert estimate_matmul(max_instructions=count - 1).is_extrapolated


def test_sample_ignores_instruction_limit():
    problem = cs.Matmul(m=1 << 16, n=1 << 16, k=1 << 15)
    tiling = cs.MatmulTiling(base_m=16, base_n=16, base_k=16)
    result = cs.estimate(problem, tiling, cores=2, max_instructions=1)
    assert result.instructions["Mmad"] == (1 << 47) // 16**3
    assert sum(result.instructions.values()) > 10**11


def test_extrapolated_result_is_marked():
    result = estimate_matmul(max_instructions=float(LIMIT))
    assert result == estimate_matmul(max_instructions=LIMIT)
    data = json.loads(result.to_json())
    assert data["is_extrapolated"] is True
    assert data["sample"]["max_instructions"] == LIMIT
    assert "extrapolated" in repr(result)
    for report in (" ".join(str(result).split()), cs.html_report(result)):
        assert f"extrapolated from {result.sample.simulated_instructions:,}" in report
        assert f"first {result.sample.checked_instructions:,}" in report


@pytest.mark.parametrize("value", [0, -1, 1.5, True, "many"])
def test_max_instructions_rejects_invalid_value(value):
    with pytest.raises(cs.ProblemError, match="max_instructions must be"):
        estimate_matmul(max_instructions=value)


def test_consumers_of_exact_results_reject_sample():
    with pytest.raises(cs.ProblemError, match="timeline=True needs every instruction"):
        estimate_matmul(max_instructions=LIMIT, timeline=True)
    with pytest.raises(cs.ProblemError, match="an explanation needs an exact result"):
        cs.explain_result(estimate_matmul(max_instructions=LIMIT))


def test_custom_kernel_is_exact_or_rejected():
    kernel = ck.Kernel(vector_cores=1)

    @kernel.body
    def emit_barriers(builder, core):
        for _ in range(10):
            ck.pipe_barrier(builder, ck.VECTOR)

    assert cs.estimate(kernel, max_instructions=10) == cs.estimate(kernel)
    with pytest.raises(cs.ProblemError, match="only built-in operators can be sampled"):
        cs.estimate(kernel, max_instructions=9)


def test_case_file_keeps_limit_and_baseline_rejects_it(tmp_path):
    case = cs.Case(name="long", problem=MATMUL, tiling=SMALL_TILES, cores=4, max_instructions=LIMIT)
    cs.save_cases(case, path := tmp_path / "suite.toml")
    assert cs.read_cases(path) == [case]
    report = cs.check_suite(path, update=True)
    assert not report
    assert "a baseline needs an exact result" in str(report)


def test_sweep_marks_sampled_rows(tmp_path):
    path = tmp_path / "rows.csv"
    keywords = {"tilings": SMALL_TILES, "cores": 4, "max_instructions": [None, LIMIT]}
    rows = cs.sweep(MATMUL, output=path, **keywords)
    assert [row["is_extrapolated"] for row in rows] == [False, True]
    assert cs.sweep(MATMUL, output=path, **keywords) == cs.read_sweep(path) == rows


def test_command_line_passes_limit():
    arguments = "matmul --m 1000 --n 600 --k 1024 --base-m 32 --cores 2 --max-instructions 5000"
    for command in ("run", "sweep"):
        output = CliRunner().invoke(main, [command, *arguments.split(), "--json"]).stdout
        assert '"is_extrapolated": true' in output


def test_tune_and_network_sample_long_runs():
    problem = cs.Matmul(m=1 << 20, n=4096, k=4096)
    assert predict_length(cs.program(problem)) > long_runs.LONG_RUN_INSTRUCTIONS
    with pytest.MonkeyPatch.context() as patch:  # a small sample keeps the test fast
        patch.setattr("cubesim.runtime.simulation.DEFAULT_MAX_INSTRUCTIONS", LIMIT)
        tuning = cs.tune(problem, cores=2, budget=0)
        network = cs.Network(name="head", layers=[cs.Layer(name="linear", problem=problem)])
        timing = cs.time_network(network, cores=2, passes="forward", tune=False)
    assert tuning.to_dict()["is_extrapolated"]
    assert timing.extrapolated_passes == ["linear/forward"]
    assert all("extrapolated" in str(report) for report in (tuning, timing))
    assert not cs.tune(cs.Matmul(m=64, n=64, k=64), budget=0).is_extrapolated


@pytest.mark.parametrize(("total_seconds", "expected"), [(3 * 3600, "hours"), (2, None)])
def test_notice_precedes_long_run_only(monkeypatch, capsys, total_seconds, expected):
    monkeypatch.setattr(long_runs, "_POLL_SECONDS", 0.005)
    program, start = cs.program(cs.Matmul(m=1 << 20, n=4096, k=4096)), time.perf_counter()
    poll_times = []

    def get_fraction_done():
        poll_times.append(time.perf_counter())
        return (poll_times[-1] - start) / total_seconds

    with long_runs.announce_long_run(program, get_fraction_done):
        while len(poll_times) < 5:
            time.sleep(0.005)
    notice = capsys.readouterr().err
    assert (expected in notice and "max_instructions=" in notice) if expected else not notice
