"""Values, work and notes of the dataflows that the vendor's kernels lack."""

import attrs
import numpy as np
import pytest
from hypothesis import assume, given, settings
from hypothesis import strategies as st

import cubesim as cs
from cubesim.tiling.cann import constraints, wgrad
from tests.support.conv_cases import CONV_TYPES, assert_exact, get_output, legal_tilings

LAYER = {"input_shape": (2, 32, 4, 16, 32), "weight_shape": (64, 32, 3, 3, 3), "padding": 1}
DGRAD, WGRAD = cs.Conv3dBackpropInput(**LAYER), cs.Conv3dBackpropFilter(**LAYER)
WEIGHT_ELEMENTS = 64 * 32 * 27


def make_tiling(problem, **fields):
    """Change a tiling that sets no custom field, for the two gradients."""
    if isinstance(problem, cs.Conv3dBackpropFilter):
        return attrs.evolve(wgrad.choose_operator_tiling(problem, cs.platform(), 24), **fields)
    return attrs.evolve(cs.default_tiling(problem), **fields)


@settings(max_examples=120)
@given(data=st.data())
def test_multi_phase_tiles_give_exact_gradient(data):
    draw = data.draw
    stride, channels = draw(st.integers(2, 5)), draw(st.sampled_from([3, 16, 20, 40]))
    taps = draw(st.sampled_from([stride, stride + 1, 2 * stride, 2 * stride + 1]))
    problem = cs.Conv3dBackpropInput(
        input_shape=(2, channels, 2, draw(st.integers(3, 9)), taps + draw(st.integers(0, 50))),
        weight_shape=(draw(st.sampled_from([5, 40])), channels, 2, draw(st.integers(1, 3)), taps),
        stride=(1, draw(st.integers(1, 3)), stride),
        padding=(1, 1, draw(st.sampled_from([0, 1, stride, (stride, 0)]))),
    )
    task_n = draw(st.sampled_from([16, 32]))
    tiling = attrs.evolve(
        draw(legal_tilings(problem)),
        split_stride=True,
        task_n=task_n,
        base_n=task_n * draw(st.integers(2, 5)),
    )
    assume(constraints.is_legal(problem, tiling, cs.platform()))
    assert_exact(problem, tiling, cores=draw(st.sampled_from([1, 5])))


@pytest.mark.parametrize("dtype", ["float16", "float32"])
@pytest.mark.parametrize("base_n", [32, 64])
def test_split_stride_skips_inserted_zeros(dtype, base_n):
    problem = attrs.evolve(DGRAD, stride=(1, 2, 2), padding=(0, 1, 1), dtype=dtype)
    tiling = cs.Conv3dBackpropInputTiling(base_m=64, base_n=base_n, base_k=32)
    forward_macs = np.prod(problem.output_shape) * 32 * 27  # padding counted
    assert assert_exact(problem, tiling).cube_macs == 4 * forward_macs
    assert assert_exact(problem, attrs.evolve(tiling, split_stride=True)).cube_macs == forward_macs


@pytest.mark.parametrize(
    "shape",
    [
        {"input_shape": (1, 1, 70000), "weight_shape": (2, 1, 2), "stride": 66000},
        {"input_shape": (1, 2, 150, 210), "weight_shape": (3, 2, 3, 70), "stride": (70, 100)},
        {"input_shape": (1, 2, 1300), "weight_shape": (3, 2, 5), "stride": 2, "dilation": 201},
        {"input_shape": (1, 2, 9, 9), "weight_shape": (3, 2, 2, 2), "stride": 2, "padding": 600},
        {"input_shape": (0, 20, 5, 5), "weight_shape": (4, 20, 3, 3), "stride": 2},
    ],
)
def test_split_stride_handles_shapes_beyond_isa_limits(shape):
    tiling = cs.Conv3dBackpropInputTiling(base_m=32, base_n=32, base_k=16, split_stride=True)
    assert_exact(cs.Conv3dBackpropInput(**shape), tiling)


def test_split_stride_confines_infinite_weight_to_its_phase():
    problem = cs.Conv3dBackpropInput(input_shape=(1, 1, 5), weight_shape=(1, 1, 1), stride=2)
    inputs = {"grad_output": [[[1.0, -1.0, 2.0]]], "weight": [[[np.inf]]]}
    gradient = get_output(
        cs.simulate(problem, make_tiling(problem, split_stride=True), inputs=inputs)
    )
    np.testing.assert_array_equal(gradient[0, 0], [np.inf, 0, -np.inf, 0, np.inf])


@settings(max_examples=150)
@given(data=st.data())
def test_fold_batch_gives_exact_result(data):
    draw = data.draw
    problem_type, stride = draw(st.sampled_from(CONV_TYPES)), draw(st.integers(1, 3))
    is_wgrad = problem_type is cs.Conv3dBackpropFilter
    taps, pad = draw(st.integers(1, stride if is_wgrad else 4)), draw(st.integers(0, 2))
    height = stride * draw(st.integers(1, 4)) if is_wgrad else taps + draw(st.integers(0, 5))
    problem = problem_type(
        input_shape=(draw(st.integers(2, 9)), 20, 2, height, draw(st.integers(3, 8))),
        weight_shape=(24, 20, 2, taps, draw(st.integers(1, 3))),
        stride=(1, stride, draw(st.integers(1, 3))),
        padding=(1, 0 if is_wgrad else (pad, draw(st.integers(0, 2))), draw(st.integers(0, 3))),
        dtype=draw(st.sampled_from(["float16", "float32"])),
    )
    fields = {"fold_batch": True, "task_rows": draw(st.none() | st.integers(1, 20))}
    if problem_type is cs.Conv3dBackpropInput:
        fields["split_stride"] = True
    tiling = attrs.evolve(draw(legal_tilings(problem)), **fields)
    assume(constraints.is_legal(problem, tiling, cs.platform()))
    assert_exact(problem, tiling, cores=draw(st.sampled_from([1, 5])))


@pytest.mark.parametrize("problem_type", CONV_TYPES)
def test_fold_batch_removes_fractal_padding(problem_type):
    problem = problem_type(input_shape=(16, 32, 3, 3), weight_shape=(32, 32, 1, 1))
    tiling = make_tiling(problem, base_m=48, base_k=16, task_rows=None, fold_batch=False)
    assert assert_exact(problem, tiling).cube_macs == problem.useful_macs * 16 // 9
    folded = attrs.evolve(tiling, fold_batch=True)
    assert assert_exact(problem, folded).cube_macs == problem.useful_macs


def test_fold_batch_is_rejected_if_samples_would_mix():
    with pytest.raises(cs.TilingError, match="use task_planes instead"):
        cs.estimate(WGRAD, make_tiling(WGRAD, fold_batch=True))
    strided = attrs.evolve(DGRAD, stride=2)
    with pytest.raises(cs.TilingError, match="set split_stride=True"):
        cs.estimate(strided, make_tiling(strided, fold_batch=True))


def test_task_planes_writes_gradient_once_per_plane_block():
    def count_written_bytes(task_planes):
        tiling = make_tiling(WGRAD, task_planes=task_planes, task_rows=None)
        return sum(
            size
            for path, size in assert_exact(WGRAD, tiling).traffic_bytes.items()
            if path.endswith("->GM")
        )

    gradient_bytes = 4 * WEIGHT_ELEMENTS
    assert count_written_bytes(4) == (1 + 2) * gradient_bytes  # zeros, then each sample
    assert count_written_bytes(8) == gradient_bytes


def test_keep_weights_reads_weights_once_per_core():
    problem = attrs.evolve(DGRAD, weight_shape=(64, 32, 3, 1, 1), padding=(1, 0, 0))
    tiling = cs.Conv3dBackpropInputTiling(base_m=128, base_n=32, base_k=64, keep_weights=True)
    image_bytes = 2 * (4 * 3 - 2) * 64 * 16 * 32 * 2  # a plane for each depth tap that has one
    read_bytes = assert_exact(problem, tiling, cores=3).traffic_bytes["GM->L1"]
    assert read_bytes == image_bytes + 3 * 64 * 32 * 3 * 2


def test_keep_weights_is_rejected_if_weights_do_not_fit():
    problem = cs.Conv3d(input_shape=(1, 512, 3, 8, 8), weight_shape=(64, 512, 3, 3, 3))
    with pytest.raises(cs.TilingError, match=r"L1 under keep_weights=True needs .* base_n=16"):
        cs.estimate(problem, cs.Conv3dTiling(base_m=48, base_n=64, base_k=48, keep_weights=True))
    with pytest.raises(cs.TilingError, match="task_n to be at most base_n=16, got 32"):
        cs.estimate(DGRAD, make_tiling(DGRAD, base_n=16, task_n=32, keep_weights=True))


@pytest.mark.parametrize("field", ["running_parity", "unit_flag"])
@pytest.mark.parametrize("problem", [DGRAD, WGRAD])
def test_overlap_options_reduce_cycles_but_not_work(problem, field):
    full_k_fields = {"base_k": 64, "step_ka": 9, "step_kb": 9, "task_rows": None, "cl0_buffers": 1}
    tiling = make_tiling(
        problem, base_m=64, base_n=32, al1_buffers=2, bl1_buffers=2, **full_k_fields
    )
    baseline = cs.estimate(problem, tiling, cores=1)
    enabled = cs.estimate(problem, attrs.evolve(tiling, **{field: True}), cores=1)
    assert (enabled.traffic_bytes, enabled.cube_macs) == (
        baseline.traffic_bytes,
        baseline.cube_macs,
    )
    assert enabled.cycles < baseline.cycles


@pytest.mark.parametrize(
    ("problem", "field", "value"),
    [
        (DGRAD, "split_stride", True),
        (DGRAD, "keep_weights", True),
        (DGRAD, "running_parity", True),
        (DGRAD, "split_w", True),
        (DGRAD, "fold_batch", True),
        (WGRAD, "unit_flag", True),
        (WGRAD, "task_planes", 2),
    ],
)
def test_extended_tiling_has_note_and_is_not_exportable(problem, field, value):
    baseline = make_tiling(problem, **({"fold_depth": False} if problem is WGRAD else {}))
    cs.ascendc.to_struct(problem, baseline)
    assert not cs.estimate(problem, baseline).notes
    extended = attrs.evolve(baseline, **{field: value})
    result = cs.estimate(problem, extended)
    (note,) = result.notes
    assert "needs a custom kernel" in note
    assert note.endswith(f"{field}={value}")
    assert "needs a custom kernel" in str(result)
    with pytest.raises(cs.TilingError, match=f"custom kernel.*{field}={value}"):
        cs.ascendc.to_struct(problem, extended)
