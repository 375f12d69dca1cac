"""The order of accesses within one pipe, and the unit flag's rule."""

import random
from typing import NamedTuple

import attrs
import numpy as np
import pytest

import cubesim as cs
from cubesim import kernel as ck
from cubesim.kernel import MTE2, SCALAR, VECTOR
from tests.support.small_programs import run_compiled
from tests.support.user_kernels import emit_flag_pair, emit_full_barrier, make_integer_array


def make_vector_kernel(emit):
    """Return a kernel that calls `emit(builder, x, a, t)` with a GM input and two UB buffers."""
    kernel = ck.Kernel(vector_cores=1)
    x = kernel.input("x", 256, "float32")
    a, t = (kernel.buffer(name, "UB", 256, "float32") for name in "at")
    kernel.body(lambda builder, core: emit(builder, x, a, t))
    return kernel


@pytest.mark.parametrize(
    ("chip", "has_barrier", "offset", "expects_race"),
    [
        ("Ascend910B1", False, 0, True),
        ("Ascend910B1", False, 56, True),
        ("Ascend910B1", False, 64, False),
        ("Ascend910B1", True, 0, False),
        ("Ascend950PR", False, 0, False),
    ],
)
@pytest.mark.parametrize("is_in_place", [False, True])
def test_write_after_read_in_one_pipe_races(chip, has_barrier, offset, expects_race, is_in_place):
    def emit(builder, x, a, t):
        ck.adds(builder, t, a, 1.0, 64)
        ck.adds(builder, t + 128, a + 128, 1.0, 64)
        if has_barrier:
            ck.pipe_barrier(builder, VECTOR)
        if is_in_place:
            ck.adds(builder, a + offset, a + offset, 1.0, 64)
        else:
            ck.duplicate(builder, a + offset, 0.0, 64)

    if expects_race:
        message = r"(?s)write-after-read race on UB a.*instruction 1,.*pipe_barrier\(VECTOR\)"
        with pytest.raises(cs.HazardError, match=message):
            cs.estimate(make_vector_kernel(emit), platform=chip)
    else:
        assert cs.estimate(make_vector_kernel(emit), platform=chip).pipes["VECTOR"].busy_cycles


def test_dependent_vector_instructions_need_no_barrier_on_ordered_pipe():
    kernel = ck.Kernel(vector_cores=1)
    x, y = kernel.input("x", 64, "float32"), kernel.output("y", 64, "float32")
    ub = kernel.buffer("ub", "UB", 64, "float32")

    @kernel.body
    def body(builder, core):
        ck.data_copy(builder, ub, x, 64)
        emit_flag_pair(builder, MTE2, VECTOR)
        ck.adds(builder, ub, ub, 1.0, 64)
        ck.muls(builder, ub, ub, 3.0, 64)
        emit_flag_pair(builder, VECTOR, ck.MTE3)
        ck.data_copy(builder, y, ub, 64)

    inputs = {"x": make_integer_array(64)}
    result = cs.simulate(kernel, inputs=inputs, platform="Ascend950PR")
    np.testing.assert_array_equal(result.outputs["y"], (inputs["x"] + 1) * 3)
    with pytest.raises(cs.HazardError, match="read-after-write"):
        cs.estimate(kernel, platform="Ascend910B1")


class Access(NamedTuple):
    pipe: int
    reads: set
    writes: set


def draw_program(rng):
    """Return ("access", Access, operands), ("barrier", pipe, None) and ("flag", pipes, None)."""
    rows = []
    for _ in range(rng.randint(3, 9)):
        if (choice := rng.random()) < 0.15:
            rows.append(("barrier", rng.choice((MTE2, VECTOR)), None))
        elif choice < 0.45:
            rows.append(("flag", rng.sample((MTE2, VECTOR, SCALAR), 2), None))
        else:
            pipe = rng.choice((MTE2, VECTOR, VECTOR, VECTOR))
            count = 8 * rng.randint(1, 4) if pipe == MTE2 else rng.randint(1, 32)
            dst = src = rng.randrange(2), 8 * rng.randrange(8)
            if rng.random() < 0.7:
                src = 1 - dst[0], 8 * rng.randrange(8)
            reads, writes = (
                {(tensor, start + index) for index in range(count)} for tensor, start in (src, dst)
            )
            access = Access(pipe, reads if pipe == VECTOR else set(), writes)
            rows.append(("access", access, (dst, src, count)))
    return rows


def has_race(rows, ordered_pipes):
    """Compare all pairs, keeping for each pipe the set of accesses known to be complete."""
    accesses, complete = [], {MTE2: set(), VECTOR: set()}

    def get_issued(pipe):
        return {index for index, access in enumerate(accesses) if access.pipe == pipe}

    for kind, value, _ in rows:
        if kind == "barrier":
            complete[value] |= get_issued(value)
        elif kind == "flag" and (source := value[0]) != SCALAR:
            for target in complete if value[1] == SCALAR else value[1:]:
                complete[target] |= complete[source] | get_issued(source)
        elif kind == "access":
            for index, earlier in enumerate(accesses):
                is_pipe_ordered = earlier.pipe == value.pipe and value.pipe in ordered_pipes
                conflicts = earlier.writes & (value.reads | value.writes) or (
                    earlier.reads & value.writes
                )
                if conflicts and index not in complete[value.pipe] and not is_pipe_ordered:
                    return True
            accesses.append(value)
    return False


def make_program_kernel(rows):
    def emit(builder, x, *tensors):
        for kind, value, operands in rows:
            if kind == "barrier":
                ck.pipe_barrier(builder, value)
            elif kind == "flag":
                emit_flag_pair(builder, *value)
            else:
                dst, src = (tensors[tensor] + start for tensor, start in operands[:2])
                if value.pipe == MTE2:
                    ck.data_copy(builder, dst, x, operands[2])
                else:
                    ck.adds(builder, dst, src, 1.0, operands[2])

    return make_vector_kernel(emit)


def is_race_reported(rows, chip):
    try:
        cs.estimate(make_program_kernel(rows), platform=chip)
    except cs.HazardError as error:
        if " race on " not in str(error):
            raise
        return True
    return False


@pytest.mark.parametrize(
    ("chip", "ordered_pipes"), [("Ascend910B1", ()), ("Ascend950PR", (VECTOR,))]
)
def test_race_check_matches_pairwise_comparison(chip, ordered_pipes):
    programs = [draw_program(random.Random(seed)) for seed in range(400)]
    expected = [has_race(rows, ordered_pipes) for rows in programs]
    assert 40 < sum(expected) < 360
    assert [is_race_reported(rows, chip) for rows in programs] == expected


def make_drain_kernel(rectangles, unit_flag=True):
    """Return a kernel that writes (row, column, rows, columns) parts of two 32 x 32 tiles."""
    kernel = ck.Kernel(cube_cores=1)
    x, y = kernel.input("x", 512, "float16"), kernel.workspace("y", (2, 32, 32), "float32")
    l1 = kernel.buffer("l1", "L1", 512, "float16")
    a, b = kernel.buffer("a", "L0A", 512, "float16"), kernel.buffer("b", "L0B", 512, "float16")
    sums = kernel.queue("sums", "L0C", 64 * 64, "float32", slots=1, unit_flag=unit_flag)

    @kernel.body
    def body(builder, core):
        ck.data_copy(builder, l1, x, 512)
        emit_full_barrier(builder)
        ck.load_2d(builder, a, l1, 2)
        ck.load_2d(builder, b, l1, 2)
        emit_full_barrier(builder)
        for tile, parts in enumerate(([(0, 0, 32, 32)], rectangles)):
            c = ck.alloc_tensor(builder, sums)
            ck.mmad(builder, c, a, b, 32, 32, 16, True)
            ck.hand_over(builder, sums, c)
            for row, column, rows, columns in parts:
                dst, src = y + (tile * 32 + row) * 32 + column, c + column * 32 + row * 16
                ck.fixpipe(builder, dst, src, rows, columns, 32, ck.ND, 32)
            ck.free_tensor(builder, sums, c)

    return kernel


@pytest.mark.parametrize(
    "rectangles",
    [[(0, 0, 32, 32)], [(0, 16, 32, 16), (0, 0, 32, 16)], [(0, 0, 16, 32), (16, 0, 16, 32)]],
)
def test_unit_flag_accepts_full_drain(rectangles):
    assert cs.estimate(make_drain_kernel(rectangles)).traffic_bytes["L0C->GM"] == 2 * 32 * 32 * 4


@pytest.mark.parametrize("rectangles", [[], [(0, 0, 32, 16)], [(0, 0, 16, 32)]])
def test_unit_flag_rejects_partial_drain(rectangles):
    assert cs.estimate(make_drain_kernel(rectangles, unit_flag=False)).instructions["Mmad"] == 2
    with pytest.raises(cs.HazardError, match="frees L0C sums, which has the unit flag"):
        cs.estimate(make_drain_kernel(rectangles))


@pytest.mark.parametrize("chip", ["Ascend910A", "Ascend310P3", "Ascend310B1"])
def test_unit_flag_is_rejected_on_chip_without_it(chip):
    with pytest.raises(cs.TilingError, match=f"{chip} has no unit flag.*unit_flag=False"):
        cs.estimate(make_drain_kernel([(0, 0, 32, 32)]), platform=chip)


CONV_SHAPES = {"input_shape": (1, 32, 4, 21, 21), "weight_shape": (32, 32, 3, 3, 3)}


@pytest.mark.parametrize(
    ("problem", "fields"),
    [
        (cs.Matmul(m=100, n=100, k=8192, out_dtype="float32"), {"split_k": 3}),
        (cs.Conv3dBackpropInput(**CONV_SHAPES, stride=2), {}),
        (cs.Conv3dBackpropInput(**CONV_SHAPES, stride=4), {}),
        (cs.Conv3dBackpropFilter(**CONV_SHAPES), {}),
    ],
)
def test_builtin_kernels_drain_every_tile_with_unit_flag(problem, fields):
    tiling = attrs.evolve(cs.default_tiling(problem), unit_flag=True, **fields)
    program = cs.program(problem, tiling)
    program.layout.requires_full_drains = True
    assert run_compiled(program).traffic_bytes["L0C->GM"]
