"""The library model, against the block counts of profiles and against hand calculations."""

import attrs
import pytest

import cubesim as cs
from cubesim.kernels.registry import get_operator
from cubesim.tiling.library.operators import make_elementwise_problem
from cubesim.tiling.library.overheads import apply_library_rates, compute_library_setup_us
from cubesim.tiling.library.selection import choose_library_kernel

FIRST_GENERATION, A2 = cs.platform("Ascend910A_30core"), cs.platform("Ascend910B2")


def choose_kernel(problem, platform=A2, block_count=None):
    max_cores = get_operator(problem).get_max_core_count(problem, platform)
    return choose_library_kernel(problem, platform, block_count, max_cores)


@pytest.mark.parametrize(
    ("operator", "shapes", "platform", "cores"),
    [
        (cs.Add, ((32, 400, 1), (32, 1, 150)), FIRST_GENERATION, 16),  # two waves of images
        (cs.Add, ((64, 400, 1), (64, 1, 150)), FIRST_GENERATION, 21),  # three waves
        (cs.Add, ((8, 400, 1), (8, 1, 150)), FIRST_GENERATION, 30),  # fewer images than blocks
        (cs.Add, ((32, 400, 150), ()), FIRST_GENERATION, 30),  # one flat axis
        (cs.MaximumGrad, ((32, 400, 150), ()), FIRST_GENERATION, 16),
        (cs.MaximumGrad, ((32, 400, 150), (32, 400, 150)), FIRST_GENERATION, 30),
        (cs.Add, ((32, 400, 1), (32, 1, 150)), A2, 30),
    ],
)
def test_library_partitions_first_generation_broadcast_by_batch(operator, shapes, platform, cores):
    problem = operator(input0_shape=shapes[0], input1_shape=shapes[1])
    assert choose_kernel(problem, platform, 30).cores == cores


@pytest.mark.parametrize(
    ("shared", "simulated"), [((40, 1, 2), (32, 40, 1, 2)), ((40, 3, 2), (40, 3, 2))]
)
def test_library_broadcasts_shared_input_per_sample(shared, simulated):
    problem = cs.Add(input0_shape=(32, 40, 3, 2), input1_shape=shared)
    assert choose_kernel(problem, FIRST_GENERATION, 30).problem.input1_shape == simulated


@pytest.mark.parametrize(("length", "blocks"), [(1000, 1), (4096, 4), (4608, 5), (23232, 23)])
def test_library_launches_profiled_elementwise_block_count(length, blocks):
    problem = cs.Mul(input0_shape=length, input1_shape=(), dtype="float32")
    assert choose_kernel(problem).cores == blocks


@pytest.mark.parametrize(("n", "blocks"), [(896, 19), (1024, 22), (2560, 23), (4864, 24)])
def test_library_matmul_has_profiled_block_count(n, blocks):
    tiling = choose_kernel(cs.Matmul(m=16, n=n, k=1024, transpose_b=True)).tiling
    assert -(-n // tiling.base_n) == blocks


@pytest.mark.parametrize(
    ("k", "platform", "pass_count"),
    [(4096, A2, 0), (4304, A2, 2), (80, A2, 0), (1 << 16, A2, 2), (4304, "Ascend950PR", 0)],
)
def test_library_converts_unaligned_operands_before_matmul(k, platform, pass_count):
    kernel = choose_kernel(cs.Matmul(m=512, n=512, k=k, transpose_b=True), cs.platform(platform))
    assert len(kernel.preceding_passes) == pass_count
    assert kernel.problem.format_b == ("NZ" if pass_count else "ND")


def test_library_partitions_wgrad_batch_over_prime_block_count():
    problem = cs.Conv3dBackpropFilter(input_shape=(32, 64, 1, 7, 7), weight_shape=(64, 64, 1, 1, 1))
    assert choose_kernel(problem, FIRST_GENERATION, 29).tiling.task_planes == 2


@pytest.mark.parametrize("operator", [cs.Conv3d, cs.Conv3dBackpropInput, cs.Conv3dBackpropFilter])
@pytest.mark.parametrize("groups", [1, 48])
def test_library_convolution_is_legal_and_independent_of_fitted_fields(operator, groups):
    problem = operator(
        input_shape=(3, 48, 35, 35), weight_shape=(48, 48 // groups, 5, 5), stride=2, groups=groups
    )
    kernel = choose_kernel(problem)
    assert kernel.tiling is not None
    assert cs.program(problem, kernel.tiling, platform=A2, cores=kernel.cores)
    assert kernel == choose_kernel(problem, attrs.evolve(A2, l2_gb_per_s=1, issue_cycles=900))


def test_library_slows_only_the_loads_of_a_2d_input_gradient():
    platform = attrs.evolve(A2, library_dgrad_load_factor=4)
    shapes = {"input_shape": (2, 16, 8, 8), "weight_shape": (16, 16, 3, 3)}
    assert [
        apply_library_rates(choose_kernel(operator(**shapes)), platform).l1_to_l0b_bytes_per_cycle
        for operator in (cs.Conv3d, cs.Conv3dBackpropInput)
    ] == [128, 32]


@pytest.mark.parametrize(
    ("second", "is_int64", "setup_us"), [((), True, 3), ((8,), True, 0), ((), False, 0)]
)
def test_library_adds_setup_time_to_int64_broadcast(second, is_int64, setup_us):
    kernel = choose_kernel(cs.Add(input0_shape=8, input1_shape=second))._replace(is_int64=is_int64)
    assert compute_library_setup_us(kernel, attrs.evolve(A2, library_int64_us=3)) == setup_us


def test_operator_mapping_uses_unary_problems():
    problem = make_elementwise_problem("ReluGrad", [(8, 4), (8, 4)], [(8, 4)], "float16")
    assert problem == cs.ReluGrad(shape=(8, 4))
