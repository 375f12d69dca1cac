"""`tune` through the public API."""

import contextlib
import io
import itertools
import json
import re

import attrs
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import cubesim as cs
from cubesim import ascendc
from tests.support import conv_cases, matmul_cases

LAYER = {"input_shape": (1, 64, 4, 14, 14), "weight_shape": (96, 64, 3, 3, 3), "padding": 1}
DGRAD, WGRAD = cs.Conv3dBackpropInput(**LAYER), cs.Conv3dBackpropFilter(**LAYER)
PROBLEMS = [
    DGRAD,
    WGRAD,
    cs.Conv3d(**LAYER),
    cs.Matmul(m=300, n=200, k=500),
    cs.MaximumGrad(input0_shape=(2048, 512), input1_shape=(512,)),
]
SMALL_BUDGET = {"budget": 600_000}
FEW_EXAMPLES = settings(max_examples=settings().max_examples // 6)


def get_type_name(problem):
    return type(problem).__name__


@pytest.mark.parametrize("problem", PROBLEMS, ids=get_type_name)
def test_tune_returns_sorted_ranking_and_pareto_front(problem):
    tuning = cs.tune(problem, **SMALL_BUDGET)
    times_us = [candidate.time_us for candidate in tuning.ranking]
    assert len(times_us) > 3
    assert times_us == sorted(times_us)
    assert len({candidate.tiling for candidate in tuning.ranking}) == len(times_us)
    assert tuning.best.cycles == cs.estimate(problem, tuning.best.tiling).cycles
    assert tuning.default.tiling == cs.default_tiling(problem)
    assert tuning.gain == cs.estimate(problem).time_us / tuning.best.time_us >= 1
    points = {(candidate.time_us, candidate.buffer_bytes) for candidate in tuning.ranking}
    nondominated = [
        p for p in points if not any(q != p and q[0] <= p[0] and q[1] <= p[1] for q in points)
    ]
    assert [(candidate.time_us, candidate.buffer_bytes) for candidate in tuning.front] == sorted(
        nondominated
    )
    assert f"{tuning.best.cycles:,} cycles against" in " ".join(str(tuning).split())
    assert json.loads(tuning.to_json())["best"]["tiling"] == attrs.asdict(tuning.best.tiling)


@pytest.mark.parametrize(
    "problem",
    [DGRAD, cs.Conv3dBackpropFilter(input_shape=(2, 128, 14, 14), weight_shape=(128, 128, 3, 3))],
    ids=get_type_name,
)
def test_tune_finds_faster_exportable_gradient_tiling(problem):
    tuning = cs.tune(problem, **SMALL_BUDGET)
    assert tuning.default.result.tiling_origin == "vendor"
    assert tuning.gain > 1.02
    assert tuning.scope == "vendor"
    assert not tuning.best.needs_custom_kernel
    decoded = ascendc.from_struct(ascendc.to_struct(problem, tuning.best.tiling), dtype="float16")
    assert cs.estimate(*decoded).cycles == tuning.best.cycles


def test_best_exportable_exports_if_default_needs_custom_kernel():
    tuning = cs.tune(WGRAD, **SMALL_BUDGET)
    assert tuning.scope == "vendor"
    assert tuning.default.needs_custom_kernel
    struct = ascendc.to_struct(WGRAD, tuning.best_exportable.tiling)
    decoded = ascendc.from_struct(struct, dtype="float16")
    assert cs.estimate(*decoded).cycles == tuning.best_exportable.cycles


def test_best_exportable_skips_folded_default():
    problem = attrs.evolve(WGRAD, weight_shape=(128, 64, 3, 3, 3))
    unfolded = cs.tune(problem, pin={"base_m": 16, "base_n": 16}, **SMALL_BUDGET)
    folded = unfolded.default
    assert folded.tiling.fold_depth
    tuning = attrs.evolve(unfolded, ranking=(folded, *unfolded.ranking))
    assert tuning.best_exportable is unfolded.best
    ascendc.to_struct(problem, tuning.best_exportable.tiling)
    assert "best_exportable needs none" in " ".join(str(tuning).split())


def test_tune_is_independent_of_thread_count():
    serial, parallel = (
        cs.tune(WGRAD, threads=threads, **SMALL_BUDGET).to_dict() for threads in (1, 3)
    )
    assert serial == parallel


@FEW_EXAMPLES
@given(conv_cases.problems(), st.booleans(), st.sampled_from([1, 3, 24]))
def test_tuned_convolution_matches_reference(problem, extended, cores):
    tuning = cs.tune(problem, cores=cores, extended=extended, budget=100_000)
    assert tuning.gain >= 1
    assert tuning.quickest.time_us <= tuning.default.time_us
    conv_cases.assert_exact(problem, tuning.best.tiling, cores=cores)


@pytest.mark.parametrize(
    ("problem_type", "pin"),
    [
        (cs.Conv3dBackpropInput, {"split_stride": True}),
        (cs.Conv3dBackpropInput, {"keep_weights": True, "unit_flag": True}),
        (cs.Conv3dBackpropFilter, {"task_planes": 3, "running_parity": True}),
        (cs.Conv3d, {"fold_batch": True}),
    ],
)
@settings(max_examples=settings().max_examples // 20)
@given(data=st.data())
def test_tuned_extended_dataflow_matches_reference(problem_type, pin, data):
    problem = data.draw(conv_cases.problems([problem_type]))
    ranking = cs.tune(problem, cores=3, extended=True, pin=pin, budget=60_000).ranking
    for candidate in ranking[0], ranking[-1]:
        assert attrs.evolve(candidate.tiling, **pin) == candidate.tiling
        conv_cases.assert_exact(problem, candidate.tiling, cores=3)


def test_extended_tune_eliminates_macs_on_inserted_zeros():
    problem = attrs.evolve(DGRAD, input_shape=(2, 64, 4, 28, 28), stride=(1, 2, 2))
    tuning = cs.tune(problem, extended=True, **SMALL_BUDGET)
    assert tuning.best.tiling.split_stride
    assert tuning.best.result.cube_macs < tuning.default.result.cube_macs / 2.5
    assert tuning.default.cycles / tuning.best.cycles > 2
    assert str(tuning).count("needs a custom kernel") == 1


@FEW_EXAMPLES
@given(matmul_cases.problems())
def test_tuned_matmul_matches_reference(problem):
    matmul_cases.assert_exact(problem, cs.tune(problem, budget=150_000).best.tiling)


def find_min_time_by_enumeration(problem, choices, cores):
    times_us = []
    for values in itertools.product(*choices.values()):
        fields = dict(zip(choices, values, strict=True))
        tiling = type(cs.default_tiling(problem))(**fields)
        with contextlib.suppress(cs.TilingError):
            ascendc.to_struct(problem, tiling)
            times_us.append(cs.estimate(problem, tiling, cores=cores).time_us)
    return min(times_us)


def test_tune_finds_global_optimum_of_small_space():
    problem = cs.Conv3dBackpropInput(input_shape=(1, 32, 4, 12), weight_shape=(32, 32, 1, 1))
    choices = {
        "base_m": (16, 32, 48),
        **dict.fromkeys(("base_n", "base_k", "task_n"), (16, 32)),
        **dict.fromkeys(("step_ka", "step_kb", "cl0_buffers", "bl1_buffers"), (1, 2)),
        "task_rows": (1, 2, 3, 4),
    }
    pin = {"al0_buffers": 2, "al1_buffers": 2, "order": "n_outer"}
    tuning = cs.tune(problem, cores=2, pin=pin)
    assert tuning.is_exhaustive
    assert tuning.best.time_us == find_min_time_by_enumeration(problem, choices, cores=2)


@pytest.mark.parametrize(
    ("problem", "pin"),
    [
        (DGRAD, {"base_m": 48, "order": "m_outer", "task_n": None}),
        (DGRAD, {"step_ka": 2, "bl0_buffers": 1}),
        (WGRAD, {"task_m": None, "cl0_buffers": 1, "base_k": 32}),
        (PROBLEMS[3], {"paired_l1": True, "step_kb": 3, "prefetch": "none"}),
        (PROBLEMS[4], {"buffers": 5}),
    ],
)
def test_tune_respects_pins(problem, pin):
    for candidate in cs.tune(problem, pin=pin, **SMALL_BUDGET).ranking:
        assert {name: getattr(candidate.tiling, name) for name in pin} == pin


@pytest.mark.parametrize("problem", PROBLEMS[:4], ids=get_type_name)
def test_tune_respects_max_bytes(problem):
    tuning = cs.tune(problem, max_bytes={"L1": 20_000, "l0c": 8192}, **SMALL_BUDGET)
    for candidate in tuning.ranking:
        buffers = cs.estimate(problem, candidate.tiling).buffers
        assert buffers["L1"].reserved_bytes <= 20_000
        assert buffers["L0C"].reserved_bytes <= 8192
    assert tuning.default.tiling not in [candidate.tiling for candidate in tuning.ranking]


def test_tune_limits_simulated_instructions_to_budget():
    tuning = cs.tune(DGRAD, budget=1e6)
    searched = [
        candidate for candidate in tuning.ranking if candidate.tiling != tuning.default.tiling
    ]
    assert sum(sum(candidate.result.instructions.values()) for candidate in searched) < tuning.spent
    assert 800_000 < tuning.spent < 1_050_000
    assert [candidate.tiling for candidate in cs.tune(DGRAD, budget=0).ranking] == [
        tuning.default.tiling
    ]
    assert len(cs.tune(DGRAD, budget=0, pin={"base_m": 32}).ranking) == 1


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"max_bytes": {"L1": 1000}}, r"rejected by: max_bytes\['L1'\]=1,000, where the smallest"),
        ({"pin": {"base_m": 512, "base_n": 512}}, "rejected by: L0C's 131,072 bytes"),
        ({"pin": {"base_m": 40}}, "base_m=40 must be a multiple of 16"),
        ({"pin": {"base_k": 64}}, "divisor or a multiple of 144.*extended=True"),
        ({"pin": {"split_w": True}}, "split_w=True.*extended=True"),
        ({"pin": {"basem": 64}}, "did you mean 'base_m'"),
        ({"pin": {"base_m": "big"}}, "base_m must be an integer"),
        ({"pin": ["base_m"]}, "pin must be a dict"),
        ({"max_bytes": {"UB": 1000}}, "not a buffer of a Conv3dBackpropInput"),
        ({"max_bytes": {"L3": 1000}}, "'L3', which is not a buffer of a Conv3dBackpropInput"),
        ({"max_bytes": {"L1": -1}}, r"must be in \[0, "),
        ({"budget": 0.5}, "budget must be an integer"),
        ({"threads": 0}, r"threads must be in \[1, "),
        ({"extended": "yes"}, "extended must be True or False"),
    ],
)
def test_tune_error_names_invalid_option(options, message):
    with pytest.raises(cs.CubesimError, match=message):
        cs.tune(DGRAD, **options)


def test_tune_rejection_counts_sum_to_total():
    with pytest.raises(cs.TilingError) as error:
        cs.tune(cs.Matmul(m=64, n=64, k=64), pin={"base_m": 7})
    counts = re.findall(r"([\d,]+) (?:tried|rejected)", str(error.value))
    tried, *rejected = (int(count.replace(",", "")) for count in counts)
    assert tried == sum(rejected) > 0


def test_tune_uses_cubesim_scope_if_vendor_rejects_problem():
    problem = cs.Conv3dBackpropInput(
        input_shape=(1, 32, 8, 12, 12), weight_shape=(32, 32, 1, 1, 1), stride=2
    )
    tuning = cs.tune(problem, **SMALL_BUDGET)
    assert tuning.scope == "cubesim"
    assert tuning.best.needs_custom_kernel
    assert "needs a custom kernel" in str(tuning)


@pytest.mark.parametrize(
    "problem",
    [
        attrs.evolve(DGRAD, input_shape=(0, 64, 4, 14, 14)),
        attrs.evolve(WGRAD, input_shape=(0, 64, 4, 14, 14)),
        cs.Matmul(m=8, n=8, k=8, batch=0),
        cs.Add(input0_shape=(0, 3), input1_shape=(3,)),
    ],
    ids=get_type_name,
)
def test_tune_accepts_empty_problem(problem):
    tuning = cs.tune(problem, budget=100_000)
    assert tuning.best.time_us <= cs.estimate(problem).time_us
    assert tuning.reason in " ".join(str(tuning).split())


class FakeTerminal(io.StringIO):
    def isatty(self):
        return True


@pytest.mark.parametrize(
    ("stream", "progress", "is_shown"),
    [(FakeTerminal, True, True), (FakeTerminal, False, False), (io.StringIO, True, False)],
)
def test_tune_shows_progress_only_on_terminal(monkeypatch, stream, progress, is_shown):
    monkeypatch.setattr("cubesim.runtime.progress._DELAY_SECONDS", 0)
    with contextlib.redirect_stderr(stream()) as stderr:
        cs.tune(DGRAD, progress=progress, budget=100_000)
    assert ("tuning" in stderr.getvalue()) == is_shown
