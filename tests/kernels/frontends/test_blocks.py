"""A kernel made of a block issues the built-in operator's instructions and gives its values."""

import attrs
import numpy as np
import pytest
from hypothesis import assume, given, settings

import cubesim as cs
from cubesim import blocks
from cubesim import kernel as ck
from cubesim.kernels.registry import get_operator
from tests.support import conv_cases, matmul_cases

SHAPES = {"input_shape": (2, 32, 3, 9, 9), "weight_shape": (48, 32, 2, 3, 3), "padding": (0, 1, 1)}
MATMUL = cs.Matmul(m=100, n=75, k=200, out_dtype="float32", bias=True)
MATMUL_TILING = cs.MatmulTiling(
    base_m=32, base_n=32, base_k=32, task_m=48, split_k=2, prefetch="across_tiles", unit_flag=True
)
DGRAD = cs.Conv3dBackpropInput(**SHAPES, stride=(1, 2, 2))
WGRAD = cs.Conv3dBackpropFilter(**SHAPES)
MAX_INTERPRETED_INSTRUCTIONS = 5_000


def make_kernel(problem, tiling=None, cores=3, platform="Ascend910B1", **options):
    ties_away = problem.hf32 and isinstance(problem, cs.Matmul)
    kernel = ck.Kernel(cube_cores=cores, hf32=problem.hf32, hf32_ties_away=ties_away, **options)
    block = blocks.declare_block(kernel, problem, tiling, platform=platform)

    @kernel.body
    def run_tasks(builder, core):
        blocks.zero_output(builder, block, core)
        for index in range(blocks.count_tasks(block, core)):
            blocks.emit_task(builder, block, core, index)

    return kernel, block


def make_inputs(problem):
    rng = np.random.default_rng(0)
    operands = get_operator(problem).get_inputs(problem)
    return {name: rng.standard_normal(operand.shape) for name, operand in operands.items()}


def assert_same_instructions(kernel, problem, tiling, cores, platform="Ascend910B1"):
    expected = cs.program(problem, tiling, cores=cores, platform=platform)
    actual = cs.program(kernel, platform=platform)
    for core in range(len(expected.layout.cores)):
        assert list(actual.listing(core)) == list(expected.listing(core))


@pytest.mark.parametrize("jit", [False, True])
@pytest.mark.parametrize(
    ("problem", "tiling"), [(MATMUL, MATMUL_TILING), (DGRAD, None), (WGRAD, None)]
)
def test_block_equals_built_in_operator(problem, tiling, jit):
    kernel, _ = make_kernel(problem, tiling, jit=jit)
    assert_same_instructions(kernel, problem, tiling, 3)
    inputs = make_inputs(problem)
    actual = cs.simulate(kernel, inputs=inputs)
    expected = cs.simulate(problem, tiling, cores=3, inputs=inputs)
    assert (actual.cycles, actual.useful_macs) == (expected.cycles, expected.useful_macs)
    np.testing.assert_equal(dict(actual.outputs), dict(expected.outputs))


@pytest.mark.parametrize("platform", ["Ascend910A", "Ascend310P3", "Ascend950PR"])
def test_block_follows_platform_layouts(platform):
    problem = cs.Matmul(m=40, n=35, k=50, activation="relu")
    kernel, _ = make_kernel(problem, platform=platform)
    assert_same_instructions(kernel, problem, None, 3, platform)
    inputs = matmul_cases.make_integer_inputs(problem)
    expected = np.maximum(matmul_cases.compute_exact_product(problem, inputs), 0)
    np.testing.assert_equal(
        cs.simulate(kernel, inputs=inputs, platform=platform).outputs["c"], expected
    )


def list_range_elements(output_range):
    offset, rows, row_elements, pitch = output_range
    return (offset + pitch * np.arange(rows)[:, None] + np.arange(row_elements)).ravel()


def list_written_elements(instruction, block):
    """Return the output elements that a Fixpipe writes, from its operands."""
    offset, m, n, pitch = (
        instruction.dst - block.output,
        instruction.m,
        instruction.n,
        instruction.dst_pitch,
    )
    if instruction.layout == ck.ND:
        return list_range_elements((offset, m, n, pitch))
    c0 = 16 if instruction.layout == ck.NZ else 8
    return list_range_elements((offset, n // c0, m * c0, pitch))


def assert_ranges_cover_writes(problem, tiling, cores):
    """Mark each task's start with a barrier, and compare its Fixpipes with its range."""
    assume(
        sum(cs.estimate(problem, tiling, cores=cores).instructions.values())
        < MAX_INTERPRETED_INSTRUCTIONS
    )
    ties_away = problem.hf32 and isinstance(problem, cs.Matmul)
    kernel = ck.Kernel(cube_cores=cores, hf32=problem.hf32, hf32_ties_away=ties_away)
    block, ranges = blocks.declare_block(kernel, problem, tiling), []

    @kernel.body
    def run_tasks(builder, core):
        blocks.zero_output(builder, block, core)
        for index in range(blocks.count_tasks(block, core)):
            ck.pipe_barrier(builder, ck.ALL_PIPES)
            ranges.append(list_range_elements(blocks.emit_task(builder, block, core, index)))

    program, remaining_ranges = cs.estimate(kernel).job.get_program(), iter(ranges)
    for core in range(cores):
        elements = None
        for instruction in program.instructions(core):
            if type(instruction).__name__ == "PipeBarrier" and instruction[0] == ck.ALL_PIPES:
                elements = next(remaining_ranges)
            elif type(instruction).__name__ == "Fixpipe" and elements is not None:
                assert np.isin(list_written_elements(instruction, block), elements).all()
    if ranges and not block.has_partial_sums:
        (output,) = program.layout.find_tensors_by_role("output")
        tensor = program.layout.tensors[output]
        expected = np.arange(tensor.size_bytes // tensor.element_bytes)
        np.testing.assert_array_equal(np.sort(np.concatenate(ranges)), expected)


@settings(max_examples=max(settings().max_examples // 4, 20))
@given(matmul_cases.tiled_problems())
def test_matmul_ranges_partition_output(case):
    assert_ranges_cover_writes(*case)


@settings(max_examples=max(settings().max_examples // 3, 20))
@given(conv_cases.tiled_problems())
def test_convolution_ranges_partition_output(case):
    problem, tiling, cores = case
    tiling = tiling or cs.default_tiling(problem, cores=cores)
    assume(isinstance(problem, cs.Conv3dBackpropFilter) or not tiling.fold_batch)
    assert_ranges_cover_writes(*case)


def test_zero_output_synchronizes_cores_without_tasks():
    kernel, block = make_kernel(MATMUL, MATMUL_TILING, cores=20, vector_cores=2)
    assert [blocks.count_tasks(block, core) for core in (17, 18, 21)] == [1, 0, 0]  # 3 * 3 * 2
    inputs = make_inputs(MATMUL)
    expected = cs.simulate(MATMUL, MATMUL_TILING, inputs=inputs).outputs["c"]
    np.testing.assert_equal(cs.simulate(kernel, inputs=inputs).outputs["c"], expected)


def test_workspace_output_is_not_returned():
    kernel = ck.Kernel(cube_cores=1)
    block = blocks.declare_block(kernel, cs.Matmul(m=16, n=16, k=16), output_is_workspace=True)
    kernel.body(lambda builder, core: blocks.emit_task(builder, block, core, 0))
    result = cs.simulate(kernel, inputs={"a": np.eye(16), "b": np.eye(16)})
    assert not result.outputs
    assert result.cube_macs == 16**3


@pytest.mark.parametrize(
    ("index", "message"), [(1, "must count 0, 1, 2"), (99, "below count_tasks")]
)
def test_emit_task_rejects_wrong_index(index, message):
    kernel = ck.Kernel(cube_cores=1)
    block = blocks.declare_block(kernel, MATMUL, MATMUL_TILING)
    kernel.body(lambda builder, core: blocks.emit_task(builder, block, core, index))
    with pytest.raises(cs.ProblemError, match=message):
        cs.estimate(kernel)


def test_block_rejects_platform_with_other_instructions():
    kernel, _ = make_kernel(
        cs.Matmul(m=40, n=35, k=50), cs.MatmulTiling(base_m=16, base_n=16, base_k=16)
    )
    assert cs.estimate(kernel, platform="Ascend910B4").cycles > 0
    with pytest.raises(cs.ProblemError, match="declared for Ascend910B1"):
        cs.estimate(kernel, platform="Ascend910A")


@pytest.mark.parametrize(
    ("problem", "message"),
    [
        (cs.Add(input0_shape=(8,), input1_shape=(8,)), "must be one of Matmul"),
        (cs.Matmul(m=8, n=8, k=8, activation="gelu"), "only on cube cores"),
        (cs.Matmul(m=8, n=8, k=8, dtype="float32", hf32=True), "hf32=True, hf32_ties_away=True"),
        (DGRAD, "weight is declared twice"),
    ],
)
def test_declare_block_rejects_invalid_problem(problem, message):
    kernel = ck.Kernel(cube_cores=1)
    kernel.input("weight", 8, "float16")
    with pytest.raises(cs.ProblemError, match=message):
        blocks.declare_block(kernel, problem)


def test_declare_block_rejects_illegal_tiling_and_second_block():
    kernel = ck.Kernel(cube_cores=1)
    with pytest.raises(cs.TilingError, match="base_m=20"):
        blocks.declare_block(kernel, MATMUL, attrs.evolve(MATMUL_TILING, base_m=20))
    blocks.declare_block(kernel, MATMUL)
    with pytest.raises(cs.ProblemError, match="already has a block"):
        blocks.declare_block(kernel, DGRAD)
