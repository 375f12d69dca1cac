"""The analytical cost models' lower bounds and buffer sizes, checked against the simulator."""

import re

import attrs
import numpy as np
from hypothesis import given, settings
from hypothesis import strategies as st

import cubesim as cs
from cubesim.tiling.search.space import SearchContext
from tests.support import conv_cases, matmul_cases

CHIP = cs.platform("Ascend910B1")
# Zero overheads expose a lower bound that overcounts work.
ZERO_OVERHEAD_CHIP = attrs.evolve(
    CHIP,
    **dict.fromkeys(
        (
            name
            for name in attrs.fields_dict(cs.Platform)
            if re.search("latency|issue_cycles", name)
        ),
        0,
    ),
    sync_all_cycles=0,
    float16_k_per_cycle=1,
    float32_k_per_cycle=1,
    hf32_k_per_cycle=1,
)
# Very large latencies expose a lower bound that overcounts stalls.
HIGH_LATENCY_CHIP = attrs.evolve(
    CHIP,
    gm_latency_cycles=9000,
    l2_latency_cycles=3000,
    load_latency_cycles=3000,
    write_latency_cycles=3000,
    sync_all_cycles=9000,
)
# Draw names, because Hypothesis warns about the length of a platform's repr.
CHIPS = {"default": CHIP, "zero_overhead": ZERO_OVERHEAD_CHIP, "high_latency": HIGH_LATENCY_CHIP}
chips = st.sampled_from(list(CHIPS))
l2_states = st.sampled_from(["cold", "warm"])


def make_pinned_space(result):
    """Pin every field, because an unpinned space omits boolean fields that cannot help."""
    context = SearchContext(
        platform=result.platform,
        cores=result.job.cores,
        scope="extended",
        is_cold=result.l2 == "cold",
        compute_cycles=result.roofline.compute_cycles,
        memory_cycles=0,
        pins=attrs.asdict(result.tiling),
    )
    return result.job.operator.make_search_space(result.problem, context)


def assert_cost_model_matches_simulator(problem, tiling, cores, chip, l2="warm"):
    result = cs.estimate(problem, tiling, platform=chip, cores=cores, l2=l2)
    space = make_pinned_space(result)
    tilings = space.wrap_table(space.encode_tilings([result.tiling]))
    assert space.decode_tiling(space.encode_tilings([result.tiling])[:, 0]) == result.tiling
    prediction = space.predict_cost(tilings)
    assert prediction.min_cycles[0] <= result.cycles
    assert prediction.min_core_count[0] <= len(result.core_cycles)
    for buffer, size in space.compute_buffer_bytes(tilings).items():
        assert size[0] == result.buffers[buffer].reserved_bytes, buffer
    assert not any(np.any(mask) for mask in space.find_violations(tilings).values())


@settings(max_examples=max(settings().max_examples, 300))
@given(conv_cases.tiled_problems(), chips, l2_states)
def test_convolution_cost_model_matches_simulator(case, chip, l2):
    assert_cost_model_matches_simulator(*case, CHIPS[chip], l2)


def test_lower_bound_excludes_skipped_windows():
    problem = cs.Conv3d(
        input_shape=(2, 16, 1, 1, 8),
        weight_shape=(64, 16, 1, 4, 1),
        stride=(5, 5, 1),
        padding=((0, 2), (5, 2), (0, 0)),
    )
    tiling = cs.Conv3dTiling(base_m=16, base_n=16, base_k=16, task_rows=1, taps_h=1, split_w=True)
    assert_cost_model_matches_simulator(problem, tiling, 1, ZERO_OVERHEAD_CHIP)


@given(matmul_cases.tiled_problems(), chips, l2_states)
def test_matmul_cost_model_matches_simulator(case, chip, l2):
    assert_cost_model_matches_simulator(*case, CHIPS[chip], l2)


@given(
    st.sampled_from([cs.Add, cs.MaximumGrad]),
    st.lists(st.tuples(st.integers(0, 40), st.sampled_from([None, 0, 1])), max_size=3),
    st.sampled_from(["float16", "bfloat16", "float32"]),
    st.tuples(st.integers(1, 60), st.integers(1, 3), st.integers(1, 48)),
    chips,
)
def test_elementwise_cost_model_matches_simulator(problem_type, axes, dtype, choices, chip):
    first, second = (
        [1 if operand == index else extent for extent, operand in axes] for index in (0, 1)
    )
    blocks, buffers, cores = choices
    tiling = cs.ElementwiseTiling(tile_elements=16 * blocks, buffers=buffers)
    problem = problem_type(input0_shape=first, input1_shape=second, dtype=dtype)
    assert_cost_model_matches_simulator(problem, tiling, cores, CHIPS[chip])


def test_lower_bound_is_tight_for_tuned_tiling():
    problem = cs.Conv3dBackpropInput(
        input_shape=(2, 128, 8, 28, 28), weight_shape=(256, 128, 3, 3, 3), padding=1
    )
    best = cs.tune(problem, budget=2_500_000).best
    space = make_pinned_space(best.result)
    bound = space.predict_cost(space.wrap_table(space.encode_tilings([best.tiling]))).min_cycles[0]
    assert max(0.7 * best.cycles, best.result.roofline.cycles) < bound <= best.cycles
