"""The Conv3DBackpropInput and Conv3DBackpropFilter objects, against the built-in kernels."""

from collections import Counter
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import cubesim as cs
from cubesim import ascendc

DGRAD_PATH = Path(__file__).parents[4] / "examples" / "ascendc" / "dgrad.cpp"
WGRAD_PATH = Path(__file__).with_name("wgrad.cpp")
# (input shape, weight shape, stride, padding, dilation)
LAYERS = [
    ((2, 40, 3, 19, 21), (24, 40, 3, 3, 3), 1, 1, 1),
    ((1, 144, 4, 41, 37), (48, 144, 2, 3, 3), 2, 1, 1),
    ((1, 32, 5, 30, 30), (160, 32, 2, 3, 2), (1, 2, 1), (0, 2, 0), (2, 2, 3)),
    ((2, 272, 2, 24, 24), (32, 272, 1, 1, 1), 1, 0, 1),
]


def make_problem(problem_type, layer):
    names = "input_shape", "weight_shape", "stride", "padding", "dilation"
    return problem_type(**dict(zip(names, layer, strict=True)))


def get_axes(problem):
    return problem.geometry.depth, problem.geometry.height, problem.geometry.width


def get_tiling_data(problem):
    is_dgrad = isinstance(problem, cs.Conv3dBackpropInput)
    tiler = ascendc.Conv3DBpInputTiling() if is_dgrad else ascendc.Conv3dBpFilterTiling()
    data = (ascendc.Conv3DBackpropInputTilingData, ascendc.Conv3DBackpropFilterTilingData)
    data, axes = data[not is_dgrad](), get_axes(problem)
    tiler.SetInputShape(*problem.input_shape)
    tiler.SetWeightShape(*problem.weight_shape)
    tiler.SetGradOutputShape(*problem.output_shape)
    tiler.SetStride(*(axis.stride for axis in axes))
    tiler.SetDilation(*(axis.dilation for axis in axes))
    tiler.SetPadding(*(pad for axis in axes for pad in (axis.pad_before, axis.pad_after)))
    assert tiler.GetTiling(data) == 0
    return data


def draw_tensors(problem):
    shapes = problem.input_shape, problem.weight_shape, problem.output_shape
    rng = np.random.default_rng(0)
    return [rng.integers(-2, 3, shape).astype(np.float16) for shape in shapes]


def compute_gradients(problem, x, weight, grad_output):
    """Return (grad_input, grad_weight), one tap at a time."""
    axes, grad_output = get_axes(problem), grad_output.astype(np.float32)
    x = np.pad(x, [(0, 0), (0, 0), *((axis.pad_before, axis.pad_after) for axis in axes)])
    grad_input, grad_weight = np.zeros(x.shape, np.float32), np.zeros(weight.shape, np.float32)
    for tap in np.ndindex(weight.shape[2:]):
        starts = (index * axis.dilation for index, axis in zip(tap, axes, strict=True))
        window = [
            slice(start, start + (axis.output - 1) * axis.stride + 1, axis.stride)
            for start, axis in zip(starts, axes, strict=True)
        ]
        product = np.tensordot(weight[..., *tap], grad_output, (0, 1))
        grad_input[..., *window] += product.swapaxes(0, 1)
        grad_weight[..., *tap] = np.tensordot(grad_output, x[..., *window], [(0, 2, 3, 4)] * 2)
    interior = (slice(axis.pad_before, axis.pad_before + axis.input) for axis in axes)
    return grad_input[..., *interior], grad_weight


def simulate_file(path, block_count, inputs, *scalars):
    """The last of `inputs` is the zeroed output."""
    tensors = [
        (ascendc.InOut if name == "result" else ascendc.Input)(name, array.shape, array.dtype)
        for name, array in inputs.items()
    ]
    arguments = [*tensors, *scalars]
    kernel = ascendc.load_kernel(
        path, entry=path.stem, block_count=block_count, arguments=arguments
    )
    return kernel, cs.simulate(kernel, inputs=inputs)


def simulate_wgrad(problem, data, mistake=0):
    x, weight, grad_output = draw_tensors(problem)
    zeros = np.zeros_like(cs.to_fractal_z_3d(weight), np.float32)
    inputs = {"x": cs.to_ndc1hwc0(x), "dy": cs.to_ndc1hwc0(grad_output), "result": zeros}
    return simulate_file(WGRAD_PATH, 1, inputs, mistake, data)


def count_instructions(program, core):
    return Counter(type(item).__name__ for item in program.instructions(core))


@pytest.mark.parametrize(
    ("layer", "encoding"), list(zip(LAYERS, ["to_bytes", "to_dict"] * 2, strict=True))
)
def test_dgrad_object_gives_the_gradient_with_the_built_in_instructions(layer, encoding):
    problem = make_problem(cs.Conv3dBackpropInput, layer)
    data, (x, weight, grad_output) = get_tiling_data(problem), draw_tensors(problem)
    inputs = {"dy": cs.to_ndc1hwc0(grad_output), "w": cs.to_fractal_z_3d(weight)}
    inputs["result"] = cs.to_ndc1hwc0(0 * x)
    kernel, result = simulate_file(DGRAD_PATH, 2, inputs, getattr(data, encoding)())
    expected = compute_gradients(problem, x, weight, grad_output)[0]
    assert_array_equal(cs.from_ndc1hwc0(result.outputs["result"], x.shape), expected)
    if not data.conv3DDxTiling.initOutputFlag:  # otherwise the built-in kernel also writes zeros
        twin = ascendc.from_struct(data, dtype="float16")
        programs = cs.program(kernel), cs.program(*twin, cores=2)
        for core in range(2):
            counts, twin_counts = (count_instructions(program, core) for program in programs)
            assert {name: counts[name] for name in twin_counts if name != "PipeBarrier"} == {
                name: count for name, count in twin_counts.items() if name != "PipeBarrier"
            }
        assert result.cycles == pytest.approx(cs.estimate(*twin, cores=2).cycles, rel=0.03)


@pytest.mark.parametrize(
    ("layer", "steps"), [*((layer, {}) for layer in LAYERS), (LAYERS[2], None)]
)
def test_wgrad_object_gives_the_gradient_with_the_built_in_instructions(layer, steps):
    problem = make_problem(cs.Conv3dBackpropFilter, layer)
    data = get_tiling_data(problem)
    if steps is None:  # groups of tiles, of which the last are partial
        sizes = dict.fromkeys(("base_m", "base_n", "base_k"), 32)
        tiling = cs.Conv3dBackpropFilterTiling(**sizes, step_m=2, step_n=4, task_rows=7)
        data = ascendc.to_struct(problem, tiling, cores=1)
    kernel, result = simulate_wgrad(problem, data)
    expected = compute_gradients(problem, *draw_tensors(problem))[1]
    grad_weight = cs.from_fractal_z_3d(result.outputs["result"], expected.shape, c0=16)
    assert_array_equal(grad_weight, expected)
    twin = cs.program(*ascendc.from_struct(data, dtype="float16"), cores=1)
    counts, twin_counts = count_instructions(cs.program(kernel), 0), count_instructions(twin, 0)
    for name in ("Load3d", "Mmad", "Fixpipe"):
        assert counts[name] == twin_counts[name] > 0


@pytest.mark.parametrize(
    ("mistake", "message"),
    [(1, "K a multiple of wo=21"), (2, "call GetTensorC after each"), (3, "call Init before")],
)
def test_wgrad_object_reports_a_mistake_at_its_line(mistake, message):
    problem = make_problem(cs.Conv3dBackpropFilter, LAYERS[0])
    with pytest.raises(cs.ProblemError, match=rf"wgrad.cpp:42\n.*{message}"):
        simulate_wgrad(problem, get_tiling_data(problem), mistake)


def test_init_rejects_a_struct_whose_fields_contradict_each_other():
    problem = make_problem(cs.Conv3dBackpropFilter, LAYERS[0])
    data = get_tiling_data(problem)
    data.dwTiling.ho += 1
    with pytest.raises(cs.TilingError, match="ho=20 contradicts"):
        simulate_wgrad(problem, data)


def test_wgrad_cycles_are_within_3_percent_of_the_built_in_kernel():
    layer = (2, 32, 4, 40, 40), (32, 32, 3, 3, 3), 1, 1, 1  # zeroing the gradient takes little time
    data = get_tiling_data(problem := make_problem(cs.Conv3dBackpropFilter, layer))
    twin = cs.estimate(*ascendc.from_struct(data, dtype="float16"), cores=1)
    assert simulate_wgrad(problem, data)[1].cycles == pytest.approx(twin.cycles, rel=0.03)
