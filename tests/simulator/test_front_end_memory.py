"""The MemoryPlan features of front ends: inouts, padding, constants and persistent buffers."""

import numpy as np
import pytest

import cubesim as cs
from cubesim import kernel as ck
from cubesim.simulator.instructions.sync import SetFlag
from cubesim.simulator.machine import UB, get_tensor_id
from cubesim.simulator.program.builder import emit_instruction
from cubesim.simulator.program.scalar_calls import acquire_slot, write_scalar
from tests.support.planned_kernels import PlannedKernel


def copy_through(builder, dst, ub, src, count, **options):
    ck.data_copy(builder, ub, src, count)
    ck.pipe_barrier(builder, ck.ALL_PIPES)
    ck.data_copy(builder, dst, ub, count, **options)
    ck.pipe_barrier(builder, ck.ALL_PIPES)


def test_inout_keeps_unwritten_elements_and_the_input():
    def declare(plan, y):
        ub = plan.buffer("ub", UB, "float32", 8)
        return lambda builder, _: copy_through(builder, y, ub, y + 8, 8, atomic=True)

    y = np.arange(1 << 20, dtype=np.float32)
    result = cs.simulate(PlannedKernel(declare, {"y": ("inout", len(y))}), inputs={"y": y})
    np.testing.assert_array_equal(result.outputs["y"], np.append(y[:8] + y[8:16], y[8:]))
    np.testing.assert_array_equal(result.packed_inputs["y"], np.arange(len(y)))
    np.testing.assert_array_equal(y, np.arange(len(y)))
    assert result.roofline.cycles <= result.cycles


def test_padding_is_accessible_and_reads_as_zero():
    def declare(plan, x, short, full):
        ub = plan.buffer("ub", UB, "float32", 8)
        return lambda builder, _: [
            copy_through(builder, dst, ub, src, 8) for dst, src in ((short, x), (full, short))
        ]

    tensors = {"x": ("input", 3), "short": ("output", 5), "full": ("output", 8)}
    result = cs.simulate(PlannedKernel(declare, tensors), inputs={"x": np.float32([1, 2, 3])})
    assert result.packed_inputs["x"].tolist() == [1, 2, 3]
    assert result.outputs["short"].tolist() == [1, 2, 3, 0, 0]
    assert result.outputs["full"].tolist() == [1, 2, 3, 0, 0, 0, 0, 0]


def test_input_can_be_read_for_one_block_after_its_padding():
    def make_kernel(count):
        def declare(plan, x):
            ub = plan.buffer("ub", UB, "float32", 24)
            return lambda builder, _: ck.data_copy(builder, ub, x, count)

        return PlannedKernel(declare, {"x": ("input", 3)})

    assert cs.estimate(make_kernel(16)).traffic_bytes["GM->UB"] == 64
    with pytest.raises(cs.HazardError, match="overflows"):
        cs.estimate(make_kernel(24))


def test_padded_output_requires_only_its_logical_elements():
    def make_kernel(count):
        def declare(plan, y):
            return lambda builder, _: [write_scalar(builder, y + i, 0) for i in range(count)]

        return PlannedKernel(declare, {"y": ("output", 3)})

    cs.estimate(make_kernel(3))
    with pytest.raises(cs.HazardError, match="no instruction writes element 2"):
        cs.estimate(make_kernel(2))


def test_constant_takes_its_contents_from_the_plan():
    def declare(plan, y):
        constant, ub = plan.declare_constant("c", b"abc"), plan.buffer("ub", UB, "uint8", 32)
        return lambda builder, _: copy_through(builder, y, ub, constant, 32)

    result = cs.simulate(PlannedKernel(declare, {"y": ("output", 5)}, "uint8"), inputs={})
    assert result.outputs["y"].tobytes() == b"abc\0\0"


def make_slot_kernel(is_persistent, copied_count):
    """Core i writes element i of a slot, frees it, and copies `copied_count` elements to GM."""

    def declare(plan, y):
        plan.has_persistent_buffers = is_persistent
        queue = plan.queue("q", UB, "int32", 16, 1, (ck.VECTOR, ck.MTE3))

        def run(builder, core):
            slot = ck.alloc_tensor(builder, queue)
            write_scalar(builder, slot + core, 7)
            ck.free_tensor(builder, queue, slot)
            ck.pipe_barrier(builder, ck.ALL_PIPES)
            ck.data_copy(builder, y + 8 * core, slot, copied_count)

        return run

    return PlannedKernel(declare, {"y": ("output", 32)}, "int32", vector_cores=4)


def test_persistent_buffers_survive_a_free_and_store_zero_padding():
    result = cs.simulate(make_slot_kernel(True, 8), inputs={}, threads=1)
    np.testing.assert_array_equal(result.outputs["y"].reshape(4, 8), 7 * np.eye(4, 8))


@pytest.mark.parametrize(("is_persistent", "copied_count"), [(True, 16), (False, 1)])
def test_copy_to_gm_rejects_an_undefined_block(is_persistent, copied_count):
    with pytest.raises(cs.HazardError, match="core 0 uses undefined data"):
        cs.estimate(make_slot_kernel(is_persistent, copied_count))


def test_acquire_slot_makes_a_slot_live_until_its_release():
    def declare(plan):
        slot = plan.queue("q", UB, "float32", 64, 2, (ck.VECTOR, ck.MTE3)).first_slot

        def run(builder, _):
            acquire_slot(builder, ck.VECTOR, slot)
            ck.duplicate(builder, slot, 1.0, 64)
            emit_instruction(builder, SetFlag(ck.VECTOR, ck.MTE2, 0, get_tensor_id(slot), False))
            ck.wait_flag(builder, ck.VECTOR, ck.MTE2, 0)

        return run

    usage = cs.estimate(PlannedKernel(declare, {}), timeline=True).buffers["UB"]
    assert usage.peak_bytes == 256
    assert usage.over_time.live_bytes.tolist() == [0, 256, 0]
