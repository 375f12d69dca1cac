"""Arguments, input arrays and results of the public entry points."""

import json

import attrs
import numpy as np
import pytest
import simpy

import cubesim as cs
from tests.support.conv_cases import (
    CONV_TYPES,
    compute_expected_output,
    get_input_shapes,
    get_output,
    make_integer_inputs,
)

SHAPE = {"input_shape": (2, 20, 3, 9, 9), "weight_shape": (24, 20, 2, 3, 3), "padding": 1}
PROBLEM = cs.Conv3dBackpropInput(**SHAPE)
INPUTS = make_integer_inputs(PROBLEM)


@pytest.mark.parametrize(
    ("overrides", "pattern"),
    [
        ({"input_shape": (2, 20)}, "input_shape must be"),
        ({"input_shape": (2, 20, 3, 0, 9)}, r"input_shape must be in \[1, .*got 0"),
        ({"input_shape": (2, 20, 3.0, 9, 9)}, "input_shape must be an integer"),
        ({"weight_shape": (24, 20, 3, 3)}, "weight_shape .* as many numbers"),
        ({"weight_shape": (20, 24, 2, 3, 3)}, r"weight_shape starts with \(Cout, Cin / groups\)"),
        ({"weight_shape": (24, 20, 2, 12, 3)}, "span 12 along the height"),
        ({"weight_shape": (25, 10, 2, 3, 3), "groups": 2}, "groups=2 must divide"),
        ({"stride": 0}, r"stride must be in \[1, "),
        ({"dilation": (1, 2)}, "dilation must be one integer"),
        ({"padding": -1}, r"padding must be in \[0, "),
        ({"padding": (1, 0, 1, 1, 1, 1)}, r"ambiguous.*\(front, back\)"),
        ({"dtype": "flaot16"}, "one of float16, bfloat16, float32, got 'flaot16'"),
        ({"dtype": "int8"}, "dtype must be one of"),
        ({"hf32": True}, "hf32 applies"),
    ],
)
def test_invalid_problem_error_names_field(overrides, pattern):
    with pytest.raises(cs.ProblemError, match=pattern):
        cs.Conv3dBackpropInput(**SHAPE | overrides)


@pytest.mark.parametrize(
    ("options", "pattern"),
    [
        ({"cores": 25}, "more than the 24"),
        ({"cores": 0}, r"cores must be in \[1, "),
        ({"l2": "hot"}, "l2 must be"),
        ({"threads": 0}, r"threads must be in \[1, "),
        ({"inputs": [1]}, "inputs must be a dict"),
        ({"inputs": {"weight": INPUTS["weight"]}}, "lacks 'grad_output'"),
        ({"inputs": INPUTS | {"weights": 1}}, "did you mean 'weight'"),
        (
            {"inputs": INPUTS | {"weight": INPUTS["weight"].T}},
            r"inputs\['weight'\] must have the shape",
        ),
        ({"inputs": INPUTS | {"weight": INPUTS["weight"] * 1j}}, "must hold floats"),
        ({"inputs": INPUTS | {"weight": [[1.0], []]}}, "not an array"),
        ({"platform": attrs.evolve(cs.platform(), gm_bytes=1000)}, "GM needs"),
        ({"platform": attrs.evolve(cs.platform(), cube_dtypes=["int8"])}, "dtype='float16' is not"),
    ],
)
def test_invalid_argument_error_names_argument(options, pattern):
    with pytest.raises(cs.ProblemError, match=pattern):
        cs.simulate(PROBLEM, **options)


@pytest.mark.parametrize("dtype", [np.float16, np.float64, ">f4", "bfloat16"])
def test_inputs_of_any_float_dtype_and_order_are_read_unmodified(dtype):
    inputs = {
        name: np.asfortranarray(array[..., ::-1].astype(dtype))[..., ::-1]
        for name, array in INPUTS.items()
    }
    for array in inputs.values():
        array.flags.writeable = False
    gradient = get_output(cs.simulate(PROBLEM, inputs=inputs))
    np.testing.assert_array_equal(gradient, compute_expected_output(PROBLEM, INPUTS))
    assert gradient.dtype == np.float16
    assert all((inputs[name] == INPUTS[name]).all() for name in inputs)


def test_cast_underflow_warns_with_counts():
    weight = INPUTS["weight"].copy()
    weight.flat[:7] = 1e-9, -1e-9, 1e-30, 6e4, -6e4, np.inf, np.nan
    with pytest.warns(cs.CubesimWarning, match="flushed 3 of .* to zero") as caught:
        cs.simulate(PROBLEM, inputs=INPUTS | {"weight": weight})
    assert caught[0].filename == __file__


def test_result_converts_to_text_and_json():
    result = cs.estimate(PROBLEM, platform="ascend910b4", cores=3, l2="warm", timeline=True)
    text = " ".join(str(result).split())
    for pattern in (
        "Ascend910B4",
        f"simulated {result.cycles:,} cycles",
        "the kernel alone",
        "warm L2",
        result.bottleneck,
    ):
        assert pattern in text
    data = json.loads(result.to_json())
    assert data["cycles"] == max(data["core_cycles"]) == result.cycles
    assert data["time_us"] == pytest.approx(result.cycles / 1500 + result.launch_us)
    assert cs.Conv3dBackpropInput(**data["problem"]) == PROBLEM
    assert cs.Conv3dBackpropInputTiling(**data["tiling"]) == result.tiling
    assert (
        max(data["buffers"]["L0C"]["over_time"]["live_bytes"])
        == data["buffers"]["L0C"]["peak_bytes"]
    )
    assert data["traffic_bytes"]["L0C->GM"] == 2 * 32 * 3 * 9 * 9 * 2


@pytest.mark.parametrize("problem_type", CONV_TYPES)
def test_empty_batch_has_report(problem_type):
    result = cs.simulate(problem_type(**SHAPE | {"input_shape": (0, 20, 3, 9, 9)}))
    assert result.cube_macs == 0
    assert json.loads(result.to_json())["bottleneck"] in " ".join(str(result).split())


def test_launch_runs_in_caller_environment():
    env, ticks, results = simpy.Environment(initial_time=7), [], []

    def run_host():
        for _ in range(2):
            yield env.timeout(100)
            results.append((yield cs.launch(env, PROBLEM, inputs=INPUTS)))

    def run_clock():
        while True:
            ticks.append(env.now)
            yield env.timeout(1000)

    env.process(run_clock())
    env.run(env.process(run_host()))
    expected = cs.estimate(PROBLEM)
    assert results == [expected, expected]
    assert env.now == 7 + 2 * (100 + expected.cycles)
    assert ticks == list(range(7, env.now + 1, 1000))


@pytest.mark.parametrize("problem_type", CONV_TYPES)
@pytest.mark.parametrize("dtype", ["float16", "float32"])
def test_compare_values_accepts_reordering_and_detects_missing_product(problem_type, dtype):
    problem, rng = problem_type(**SHAPE, dtype=dtype), np.random.default_rng(0)
    inputs = {
        name: rng.standard_normal(shape).astype(dtype)
        for name, shape in get_input_shapes(problem).items()
    }
    result = cs.simulate(problem, inputs=inputs)
    device_output = compute_expected_output(problem, inputs).astype(get_output(result).dtype)
    assert cs.compare_values(result, device_output)

    index = (1, 17, 1, 2, 2)
    device_output[index] += 0.25
    comparison = cs.compare_values(result, device_output)
    assert not comparison
    assert (comparison.mismatches, comparison.index) == (1, index)
    assert "[1, 17, 1, 2, 2], in tile (M " in str(comparison)
    device_output[index] = np.nan
    assert cs.compare_values(result, device_output).index == index


def test_compare_values_names_tile():
    tiling = cs.Conv3dBackpropInputTiling(
        base_m=16, base_n=16, base_k=48, step_ka=3, step_kb=3, task_rows=4, task_n=32
    )
    result = cs.simulate(PROBLEM, tiling, inputs=INPUTS)
    device_output = get_output(result).copy()
    device_output[1, 17, 2, 7, 6] += 1  # pixel 3 * 9 + 6 of the task
    expected = "tile (M 2, N 1) of the task that starts at batch 1, channel 0, depth 2, row 4"
    assert cs.compare_values(result, device_output).tile == expected
    with pytest.raises(cs.ProblemError, match="has no values"):
        cs.compare_values(cs.estimate(PROBLEM), device_output)


def test_conv_accepts_pytorch_padding_and_stride_forms():
    shapes = {"input_shape": (1, 4, 9, 9, 9), "weight_shape": (4, 4, 1, 2, 4)}
    same = cs.Conv3d(**shapes, padding="same", dilation=(1, 3, 2))
    assert same.padding == ((0, 0), (1, 2), (3, 3))
    assert same.output_shape == same.input_shape
    assert cs.Conv3d(**shapes, padding="valid", stride=[2]) == cs.Conv3d(**shapes, stride=2)
    with pytest.raises(cs.ProblemError, match="padding='same' needs a stride of 1"):
        cs.Conv3d(**shapes, padding="same", stride=2)
    with pytest.raises(cs.ProblemError, match="'same' or 'valid', got 'full'"):
        cs.Conv3d(**shapes, padding="full")


def test_wrong_layout_error_suggests_conversion():
    result = cs.simulate(PROBLEM, inputs=INPUTS)
    gradient = result.outputs["grad_input"]
    with pytest.raises(cs.ProblemError, match="use from_ndc1hwc0"):
        cs.compare_values(result, cs.to_ndc1hwc0(gradient))
    with pytest.raises(cs.ProblemError, match="put its axes in that order"):
        cs.compare_values(result, np.moveaxis(gradient, 1, -1))


def test_partial_platform_name_lists_matches():
    with pytest.raises(cs.PlatformError, match=r"'Ascend910B1' or 'Ascend910B2' or .*B4'\?"):
        cs.platform("910B")


def test_bottleneck_is_memory_near_bandwidth_bound():
    problem = cs.MaximumGrad(input0_shape=(4, 256), input1_shape=(4, 256), dtype="float32")
    result = cs.estimate(problem, platform="FT78NE")
    assert result.roofline.bandwidth_cycles == 1600  # 20 KiB at 12.8 bytes per cycle
    assert result.bottleneck.startswith("DDR bandwidth is the bottleneck")


def test_cube_launch_cost_applies_only_to_cube_kernels():
    costs = {"launch_us": 1, "launch_us_per_core": 2, "cube_launch_us": 30}
    platform = attrs.evolve(cs.platform("Ascend910B1"), **costs, cube_launch_us_per_core=400)
    matmul, add = cs.Matmul(m=512, n=512, k=64), cs.Add(input0_shape=1 << 20, input1_shape=())
    tiling = cs.MatmulTiling(base_m=128, base_n=128, base_k=64)
    assert cs.estimate(matmul, tiling, platform=platform, cores=2).launch_us == 1 + 4 + 30 + 800
    assert cs.estimate(add, platform=platform, cores=2).launch_us == 1 + 4
    mixed = cs.estimate(attrs.evolve(matmul, activation="gelu"), tiling, platform=platform, cores=2)
    assert mixed.launch_us == 1 + 2 * 6 + 30 + 800  # two cube cores and their four vector cores
