"""Searches, sweeps, rooflines and regression messages of a user's kernel factory."""

import json
import math
import pickle
from itertools import product

import attrs
import pytest

import cubesim as cs
from cubesim import kernel as ck
from cubesim.regression.baseline import read_baseline, update_baseline
from cubesim.regression.snapshots import make_snapshot
from cubesim.sweeps import evaluation
from cubesim.sweeps.points import make_points
from cubesim.tuner.grid_search import search_grid
from tests.api.regression.helpers import PLATFORM, check_case

LENGTH = 1 << 16
GRID = {"tile": [1024, 3072, 8192, 32768], "slots": [1, 2], "cores": [1, 2]}


def make_kernel(tile, slots, cores=2, k="ordered", input_length=LENGTH):
    """Return y = 2 x. With k="racy", the kernel omits a flag."""
    if LENGTH % (tile * cores):
        raise cs.TilingError(f"tile={tile} leaves a remainder")
    kernel = ck.Kernel(vector_cores=cores)
    x, y = kernel.input("x", input_length, "float32"), kernel.output("y", LENGTH, "float32")
    loads = kernel.queue("loads", "VECIN", tile, "float32", slots=slots)
    stores = kernel.queue("stores", "VECOUT", tile, "float32", slots=slots)

    @kernel.body
    def emit_doubling(builder, core):
        for start in range(core * tile, LENGTH, cores * tile):
            source, target = ck.alloc_tensor(builder, loads), ck.alloc_tensor(builder, stores)
            ck.data_copy(builder, source, x + start, tile)
            if k != "racy":
                ck.hand_over(builder, loads, source)
            ck.muls(builder, target, source, 2.0, tile)
            ck.free_tensor(builder, loads, source)
            ck.hand_over(builder, stores, target)
            ck.data_copy(builder, y + start, target, tile)
            ck.free_tensor(builder, stores, target)

    return kernel


def test_tune_kernel_ranks_like_separate_estimates():
    tuning = cs.tune_kernel(make_kernel, GRID, platform="Ascend910B3", l2="warm")
    expected = {
        point: cs.estimate(make_kernel(*point), platform="Ascend910B3", l2="warm").time_us
        for point in product([1024, 8192], [1, 2], [1, 2])
    }
    assert {tuple(c.parameters.values()): c.time_us for c in tuning.ranking} == expected
    assert tuning.best.time_us == tuning.best.result.time_us == min(expected.values())
    assert tuning.is_exhaustive
    assert "16 of 16 points, 8 of them illegal" in str(tuning)
    assert json.loads(json.dumps(tuning.to_dict()))["ranking"][0]["cycles"] == tuning.best.cycles


def test_tune_kernel_records_reason_of_illegal_point():
    parameters = {"tile": [3072, 8192, 32768], "slots": 1, "k": ["ordered", "racy"]}
    tuning = cs.tune_kernel(make_kernel, parameters)
    illegal = {(point.parameters["tile"], point.parameters["k"]): point for point in tuning.illegal}
    assert illegal[3072, "ordered"].reason == "tile=3072 leaves a remainder"
    assert "UB needs 262,144 bytes" in illegal[32768, "ordered"].reason
    assert illegal[8192, "racy"].error_type == "HazardError"
    assert [candidate.parameters["k"] for candidate in tuning.ranking] == ["ordered"]


def test_tune_kernel_is_independent_of_thread_count():
    first, second = (
        cs.tune_kernel(make_kernel, GRID, budget=11, threads=count) for count in (1, 5)
    )
    assert first == second
    assert len(first.ranking) + len(first.illegal) == 11
    assert not first.is_exhaustive


@pytest.mark.parametrize(
    ("arguments", "keywords", "error", "message"),
    [
        ((make_kernel, {"tiles": [64], "slots": 1}), {}, cs.ProblemError, "did you mean 'tile'"),
        ((make_kernel, {"tile": [64]}), {}, cs.ProblemError, "missing .* 'slots'"),
        ((make_kernel, {"tile": [], "slots": 1}), {}, cs.ProblemError, "at least one value"),
        ((make_kernel, {"tile": 3072, "slots": 1}), {}, cs.TilingError, "leaves a remainder"),
        ((make_kernel, {"tile": 0, "slots": 1}), {}, ZeroDivisionError, r"make_kernel\(tile=0"),
        ((make_kernel, GRID), {"budget": 0}, cs.ProblemError, "budget"),
        ((make_kernel, GRID), {"l2": "hot"}, cs.ProblemError, "l2 must be"),
        ((make_kernel(1024, 1), GRID), {}, cs.ProblemError, "must be a function"),
        ((lambda tile: None, {"tile": 1}), {}, TypeError, "must return a Kernel"),
    ],
)
def test_tune_kernel_rejects_invalid_argument(arguments, keywords, error, message):
    with pytest.raises(error, match=message):
        cs.tune_kernel(*arguments, **keywords)


def test_search_grid_finds_optimum_on_capacity_limit():
    def compute_cost(x, y, z):
        return math.inf if x + y > 30 else 100 / (x + 1) + 400 / (y + 1) + (z - 7) ** 2

    visited = []

    def evaluate(points):
        visited.extend(points)
        return [compute_cost(*point) for point in points]

    search_grid([32, 32, 16], 256, evaluate)
    assert len(set(visited)) == len(visited) == 256
    expected = min(compute_cost(*point) for point in product(range(32), range(32), range(16)))
    assert min(compute_cost(*point) for point in visited) == expected


@pytest.mark.parametrize("file_name", ["rows.csv", "rows.jsonl"])
def test_sweep_resumes_factory_from_file(tmp_path, monkeypatch, file_name):
    path = tmp_path / file_name
    vary = {"tile": [3072, 8192], "slots": 2, "cores": 4, "k": "ordered", "gm_gb_per_s": [50, 900]}
    rows = cs.sweep(make_kernel, vary=vary, output=path)
    assert [row["status"] for row in rows] == ["illegal", "illegal", "ok", "ok"]
    assert rows[0]["reason"] == "tile=3072 leaves a remainder"
    assert [rows[2][name] for name in ("name", "tile", "parameter_cores")] == [
        "make_kernel",
        8192,
        4,
    ]
    slow_platform = attrs.evolve(PLATFORM, gm_gb_per_s=50)
    assert rows[2]["cycles"] == cs.estimate(make_kernel(8192, 2, 4), platform=slow_platform).cycles
    assert cs.read_sweep(path) == rows
    monkeypatch.setattr(evaluation, "estimate_job", None)
    assert cs.sweep(make_kernel, vary=vary, output=path) == rows


def test_sweep_reruns_edited_factory(tmp_path):
    first, second = (
        cs.sweep(factory, vary={"tile": 8192}, output=tmp_path / "rows.csv")[0]
        for factory in (lambda tile: make_kernel(tile, 1), lambda tile: make_kernel(tile, 2))
    )
    assert first["cycles"] > second["cycles"]


def test_make_points_keeps_module_level_factory_picklable():
    points = make_points(make_kernel, None, None, GRID, None)
    assert pickle.loads(pickle.dumps(points[-1])).parameters == points[-1].parameters


@pytest.mark.parametrize("input_length", [LENGTH, 1000 * LENGTH])
def test_roofline_counts_input_bytes_that_kernel_reads(input_length):
    platform = attrs.evolve(PLATFORM, gm_gb_per_s=16, clock_mhz=1000)
    result = cs.estimate(make_kernel(8192, 2, input_length=input_length), platform=platform)
    # The output stays in L2, and the input arrives at 16 bytes per cycle.
    assert result.roofline.bandwidth_cycles == 4 * LENGTH // 16 < result.cycles


def test_check_case_names_changed_queues(tmp_path):
    path = tmp_path / "kernel.cycles.json"
    update_baseline(path, {"case": make_snapshot(cs.estimate(make_kernel(8192, 2)))})
    old, result = read_baseline(path)["case"], cs.estimate(make_kernel(4096, 1))
    (cause,) = check_case(result, old)[0].causes
    assert cause.detail.startswith("queue loads (bytes 32768 -> 16384, slots 2 -> 1), queue stores")
    (cause,) = check_case(result, attrs.evolve(old, declarations={}))[0].causes
    assert cause.detail.startswith("digest ")
