"""Measured speed-ups and suggestions, and their agreement with the verdict."""

import json

import attrs
import pytest

import cubesim as cs
from cubesim.explain import explaining
from cubesim.simulator import TimingRun
from tests.support.report_cases import RESULT_FACTORIES

MATMUL = cs.Matmul(m=1024, n=1024, k=2048)
PATCHES = {
    "input_shape": (128, 3, 2, 14, 14),
    "weight_shape": (256, 3, 2, 14, 14),
    "stride": (2, 14, 14),
}


def estimate_single_buffered():
    changes = {"al1_buffers": 1, "bl1_buffers": 1, "prefetch": "none"}
    return cs.estimate(MATMUL, attrs.evolve(cs.default_tiling(MATMUL), **changes))


@pytest.mark.parametrize(
    ("field", "factor"),
    [("l2_gb_per_s", 2), ("float16_k_per_cycle", 2), ("miss_cycles_per_kib", 0.5)],
)
def test_speedup_if_doubled_equals_estimate(field, factor):
    result = cs.estimate(MATMUL)
    platform = attrs.evolve(result.platform, **{field: factor * getattr(result.platform, field)})
    expected = result.cycles / cs.estimate(MATMUL, result.tiling, platform=platform).cycles
    assert cs.explain_result(result).speedup_if_doubled[field] == expected


def test_single_buffers_are_in_verdict_and_suggestion():
    result = estimate_single_buffered()
    suggestion = cs.explain_result(result).suggestions[0]
    assert suggestion.changes == {"al1_buffers": 2, "bl1_buffers": 2}
    assert suggestion.cycles == cs.estimate(MATMUL, suggestion.tiling).cycles < 0.9 * result.cycles
    assert result.bottleneck.startswith("Single L1 buffers")
    assert "Single" not in cs.estimate(MATMUL, suggestion.tiling).bottleneck


@pytest.mark.parametrize(
    ("problem_type", "fields"),
    [
        (cs.Conv3dBackpropInput, ["split_stride", "fold_batch"]),
        (cs.Conv3dBackpropFilter, ["fold_batch"]),
    ],
)
def test_dataflows_are_in_verdict_and_suggestion(problem_type, fields):
    problem = problem_type(**PATCHES)
    tiling = attrs.evolve(cs.default_tiling(problem), **dict.fromkeys(fields, False))
    result = cs.estimate(problem, tiling)
    suggestion = cs.explain_result(result).suggestions[0]
    assert cs.estimate(result.problem, suggestion.tiling).cycles < result.cycles / 4
    for field in fields:
        assert suggestion.changes[field] is True
        assert field in result.bottleneck


@pytest.mark.parametrize(
    ("field", "value", "resource"),
    [
        ("gm_gb_per_s", 50, "GM bandwidth"),
        ("l2_gb_per_s", 100, "L2 bandwidth"),
        ("float16_k_per_cycle", 1, "CUBE"),
        ("l1_to_l0b_bytes_per_cycle", 4, "MTE1"),
        ("issue_cycles", 2000, "SCALAR"),
    ],
)
def test_verdict_and_explanation_name_the_slowed_resource(field, value, resource):
    platform = attrs.evolve(cs.platform(), **{field: value})
    result = cs.estimate(MATMUL, cs.default_tiling(MATMUL), platform=platform)
    assert result.bottleneck.startswith(f"{resource} is the bottleneck")
    assert next(iter(cs.explain_result(result).speedup_if_doubled)) == field


def test_explain_result_times_at_most_15_runs(monkeypatch):
    result, finish, runs = estimate_single_buffered(), TimingRun.finish, []
    monkeypatch.setattr(TimingRun, "finish", lambda run: runs.append(run) or finish(run))
    assert result.bottleneck
    assert not runs
    explaining.explain_result(result)
    assert 0 < len(runs) <= 15


@pytest.mark.parametrize("run", RESULT_FACTORIES)
def test_explanation_converts_to_text_and_json(run):
    result = RESULT_FACTORIES[run]()
    explanation = cs.explain_result(result)
    data = json.loads(json.dumps(explanation.to_dict()))
    assert sum(data["critical_path_cycles"].values()) == result.cycles
    assert ("critical path" in str(explanation)) == (result.cycles > 0)


def test_explain_result_rejects_other_types():
    with pytest.raises(cs.ProblemError, match=r"result must be a Result.*got Matmul"):
        cs.explain_result(MATMUL)
