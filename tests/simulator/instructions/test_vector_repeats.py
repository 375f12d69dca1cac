"""Elementwise calls with the hardware's masks, repeat counts and strides."""

import numpy as np
import pytest

import cubesim as cs
from cubesim import kernel as ck
from tests.support.reference_vector import (
    CALL_NAMES,
    draw_repeats,
    draw_vector_call,
    get_active_matrix,
    get_index_matrix,
)
from tests.support.vector_harness import make_ub_kernel, measure_vector_cycles, run_ub_calls

RAMP = np.arange(512, dtype=np.float32)
EVEN_BITS = 0x5555555555555555


@pytest.mark.parametrize("chip", ["Ascend910B1", "Ascend950PR"])
@pytest.mark.parametrize("name", CALL_NAMES)
def test_repeats_match_numpy(name, chip):
    rng = np.random.default_rng(CALL_NAMES.index(name))
    for _ in range(20):
        arrays, emit, expected = draw_vector_call(rng, cs.platform(chip), name)
        np.testing.assert_equal(run_ub_calls(emit, arrays, chip), expected)


def is_overlap_legal(dst_blocks, source_blocks, can_accumulate):
    """State the manual's rule for the lists of blocks that each repeat writes and reads."""
    written = set()
    for dst, source in zip(dst_blocks, source_blocks, strict=True):
        if (dst != source and set(dst) & set(source)) or (
            written & set(source) and not can_accumulate
        ):
            return False
        written |= set(dst)
    return True


def test_overlap_follows_manual():
    rng, verdicts = np.random.default_rng(0), []
    x = rng.integers(-9, 9, 2048).astype(np.float32)
    for _ in range(200):
        repeats, offsets = draw_repeats(rng, 64), 8 * rng.choice([0, 0, 0, 1, 8, 16], 2)
        if rng.random() < 0.5:
            repeats = repeats._replace(b_strides=repeats.dst_strides)
        active = get_active_matrix(repeats, 64)
        dst, a, b = (
            offset + get_index_matrix(active.shape, strides, 4)
            for offset, strides in zip((offsets[0], 0, offsets[1]), repeats[2:], strict=True)
        )
        dst_blocks, b_blocks = (
            [(row[is_active] // 8).tolist() for row, is_active in zip(indices, active, strict=True)]
            for indices in (dst, b)
        )
        can_accumulate = 0 in (repeats.dst_strides.repeat, repeats.b_strides.repeat)
        verdicts.append(is_overlap_legal(dst_blocks, b_blocks, can_accumulate))

        def emit(builder, ub, repeats=repeats, offsets=offsets):
            ck.add(builder, ub.x + offsets[0], ub.y, ub.x + offsets[1], repeats)

        if not verdicts[-1]:
            with pytest.raises(cs.HazardError, match=r"overlap|an earlier repeat writes"):
                run_ub_calls(emit, {"x": x, "y": x})
            continue
        expected = x.copy()
        for repeat, is_active in enumerate(active):
            expected[dst[repeat, is_active]] = (x[a[repeat]] + expected[b[repeat]])[is_active]
        np.testing.assert_equal(run_ub_calls(emit, {"x": x, "y": x})["x"], expected)
    assert 40 < sum(verdicts) < 160


def test_add_accumulates_only_into_second_source():
    arrays = {"total": np.zeros(64, np.float32), "x": RAMP}
    into_b = ck.make_repeats(64, 8, dst_strides=(1, 0), b_strides=(1, 0))
    actual = run_ub_calls(
        lambda builder, ub: ck.add(builder, ub.total, ub.x, ub.total, into_b), arrays
    )
    np.testing.assert_equal(actual["total"], RAMP.reshape(8, 64).sum(0))
    into_a = ck.make_repeats(64, 8, dst_strides=(1, 0), a_strides=(1, 0))
    for emit in (
        lambda builder, ub: ck.add(builder, ub.total, ub.total, ub.x, into_a),
        lambda builder, ub: ck.div(builder, ub.total, ub.x, ub.total, into_b),
    ):
        with pytest.raises(cs.HazardError, match="repeat 1 reads a block that an earlier repeat"):
            run_ub_calls(emit, arrays)


@pytest.mark.parametrize("count", [512, ck.make_repeats(64, 8, dst_strides=(1, 4))])
def test_cast_narrows_in_place(count):
    def emit(builder, ub):
        ck.cast(builder, ck.reinterpret_cast(builder, ub.x, "float16"), ub.x, count)

    np.testing.assert_equal(run_ub_calls(emit, {"x": RAMP})["x"].view(np.float16)[:512], RAMP)


@pytest.mark.parametrize("count", [16, 208, 512])
def test_cast_widens_from_the_upper_half_of_dst(count):
    def emit(builder, ub):
        ck.cast(builder, ub.x, ck.reinterpret_cast(builder, ub.x, "float16") + count, count)

    x = np.zeros(1024, np.float16)
    x[count : 2 * count] = RAMP[:count]
    np.testing.assert_equal(
        run_ub_calls(emit, {"x": x.view(np.float32)})["x"][:count], RAMP[:count]
    )


@pytest.mark.parametrize("count", [64, ck.make_repeats(64)])
def test_cast_rejects_widening_in_place(count):
    def emit(builder, ub):
        ck.cast(builder, ub.x, ck.reinterpret_cast(builder, ub.x, "float16"), count)

    with pytest.raises(cs.HazardError, match="not overlap"):
        run_ub_calls(emit, {"x": RAMP})


@pytest.mark.parametrize(
    ("repeats", "message"),
    [
        (ck.make_repeats(64, 256), r"repeat_count must be in \[0, 255\], got 256"),
        (ck.make_repeats(-1), r"mask must be in \[0, \d+\], got -1"),
        (ck.make_repeats(ck.make_count_mask(2**62)), "mask must be in"),
        (ck.make_repeats(8, 1, (1, 256)), r"repeat stride of dst must be in \[0, 255\], got 256"),
        (ck.make_repeats(8, a_strides=(256, 8)), r"block stride of a must be in \[0, 255\]"),
        (ck.make_repeats(8, b_strides=(1, -1)), "repeat stride of b must be in"),
        (ck.make_repeats(64, 2, a_strides=(2**62, 2**62)), "block stride of a must be in"),
        (ck.make_repeats(9, 1, (0, 8)), "block stride of dst must not be 0"),
        (ck.make_repeats(64, 9), "overflows a tensor"),
        (ck.make_repeats(ck.make_count_mask(513)), "overflows a tensor"),
        (ck.make_repeats(ck.make_bit_mask(1 << 63), b_strides=(10, 8)), "overflows a tensor"),
    ],
)
def test_validation_rejects_invalid_repeats(repeats, message):
    with pytest.raises(cs.HazardError, match=message):
        run_ub_calls(
            lambda builder, ub: ck.add(builder, ub.y, ub.x, ub.x, repeats), {"x": RAMP, "y": RAMP}
        )


def test_unary_block_stride_has_16_bits():
    x, repeats = np.arange(4096, dtype=np.float32), ck.make_repeats(16, a_strides=(300, 8))
    actual = run_ub_calls(
        lambda builder, ub: ck.adds(builder, ub.y, ub.x, 1, repeats), {"x": x, "y": RAMP[:16]}
    )
    np.testing.assert_equal(actual["y"], np.r_[0:8, 2400:2408] + 1)


def test_contiguous_mask_is_clamped_to_one_repeat():
    actual = run_ub_calls(
        lambda builder, ub: ck.duplicate(builder, ub.x, -1, ck.make_repeats(128)), {"x": RAMP}
    )
    np.testing.assert_equal(actual["x"], np.where(RAMP < 64, -1, RAMP))


def test_count_mask_requires_counter_mode():
    repeats = ck.make_repeats(ck.make_count_mask(100))
    with pytest.raises(cs.HazardError, match="Ascend910A has no counter mode; use a contiguous"):
        run_ub_calls(
            lambda builder, ub: ck.duplicate(builder, ub.x, 0, repeats), {"x": RAMP}, "Ascend910A"
        )


def test_64_bit_elements_have_only_count_form():
    def fill(count):
        return run_ub_calls(
            lambda builder, ub: ck.duplicate(builder, ub.x, -(2**63), count),
            {"x": np.zeros(4, np.int64)},
            "Ascend950PR",
        )

    assert fill(3)["x"].tolist() == [-(2**63)] * 3 + [0]
    with pytest.raises(cs.HazardError, match="64-bit elements have only the count form"):
        fill(ck.make_repeats(3))


def test_operation_that_reads_dst_rejects_repeated_dst():
    repeats = ck.make_repeats(64, 2, dst_strides=(1, 0))
    with pytest.raises(cs.HazardError, match="repeat 1 reads a block that an earlier repeat"):
        run_ub_calls(
            lambda builder, ub: ck.axpy(builder, ub.y, ub.x, 2, repeats), {"x": RAMP, "y": RAMP}
        )


@pytest.mark.parametrize("count", [128, ck.make_repeats(64, 2)])
def test_undefined_dst_propagates_if_operation_reads_it(count):
    def emit(builder, ub):
        ck.axpy(builder, ub.x, ub.y, 2, count)
        ck.pipe_barrier(builder, ck.VECTOR)
        ck.adds(builder, ub.y, ub.x, 0, count)

    arrays = {"x": RAMP, "y": RAMP}
    actual = run_ub_calls(emit, arrays, defined_counts={"x": 128})
    np.testing.assert_equal(actual["y"][:128], 3 * RAMP[:128])
    with pytest.raises(cs.HazardError, match=r"undefined data: MTE3 .* UB y"):
        run_ub_calls(emit, arrays, defined_counts={"x": 120})


def test_repeats_reject_rows():
    def emit(builder, ub):
        ck.adds(builder, ub.x, ub.x, 1, ck.make_repeats(8), ck.Rows(2, 8, 8, 0))

    with pytest.raises(
        cs.KernelBodyError, match=r"(?s)fails at \S*test_vector_repeats.*rows cannot"
    ):
        run_ub_calls(emit, {"x": RAMP})


def test_interleaved_blocks_do_not_race():
    def emit_pair(offset):
        def emit(builder, ub):
            repeats = ck.make_repeats(64, 3, dst_strides=(2, 16))
            ck.duplicate(builder, ub.x, 1, repeats)
            ck.duplicate(builder, ub.x + offset, 2, repeats)

        return run_ub_calls(emit, {"x": RAMP})["x"]

    np.testing.assert_equal(emit_pair(8)[:384], np.tile(np.repeat([1, 2], 8), 24))
    with pytest.raises(cs.HazardError, match="write-after-write"):
        emit_pair(16)


def test_inactive_blocks_are_not_read():
    def run_with_mask(bits):
        def emit(builder, ub):
            ck.duplicate(builder, ub.x + 8, 1, 8)
            ck.adds(builder, ub.y, ub.x, 1, ck.make_repeats(ck.make_bit_mask(bits)))

        return run_ub_calls(emit, {"x": RAMP, "y": RAMP})["y"]

    assert run_with_mask(0x010001)[[0, 8, 16]].tolist() == [1, 8, 17]
    with pytest.raises(cs.HazardError, match=r"(?s)read-after-write.*active=bits\(0x10101, 0x0\)"):
        run_with_mask(0x010101)


@pytest.mark.parametrize(
    ("bits", "is_defined"), [(EVEN_BITS, True), (EVEN_BITS | 1 << 63, False), (0, True)]
)
def test_definedness_follows_active_elements(bits, is_defined):
    def emit(builder, ub):
        ck.duplicate(builder, ub.x + 64, 1, ck.make_repeats(ck.make_bit_mask(EVEN_BITS), 2))
        ck.pipe_barrier(builder, ck.VECTOR)
        ck.adds(builder, ub.y, ub.x + 64, 1, ck.make_repeats(ck.make_bit_mask(bits), 2))

    kernel = make_ub_kernel(emit, {"x": RAMP, "y": RAMP}, {"x": 64})
    if is_defined:
        assert cs.estimate(kernel).cycles > 0
    else:
        with pytest.raises(cs.HazardError, match=r"undefined data: MTE3 .* UB y"):
            cs.estimate(kernel)


def test_undefined_source_leaves_other_elements_defined():
    def emit(builder, ub):
        ck.adds(builder, ub.y, ub.x, 1, ck.make_repeats(64, 2))

    actual = run_ub_calls(emit, {"x": RAMP, "y": RAMP}, defined_counts={"x": 72, "y": 72})
    np.testing.assert_equal(actual["y"], RAMP[:72] + 1)
    with pytest.raises(cs.HazardError, match="undefined data"):
        run_ub_calls(emit, {"x": RAMP, "y": RAMP}, defined_counts={"x": 72, "y": 80})


# The tuning guide's examples: a stride of 16 puts all 8 blocks in one bank group, and 8 puts 4.
@pytest.mark.parametrize("operand", ["dst_strides", "a_strides"])
@pytest.mark.parametrize(
    ("mask", "stride", "repeat_cycles"),
    [(64, 1, 1), (64, 8, 4), (64, 16, 8), (64, 17, 1), (24, 16, 3)],
)
def test_block_stride_costs_bank_group_conflicts(operand, mask, stride, repeat_cycles):
    repeats = ck.make_repeats(mask, 10, **{operand: (stride, 8 * stride)})
    cycles = measure_vector_cycles(
        lambda builder, address_at: ck.adds(builder, address_at(0x10000), address_at(0), 1, repeats)
    )
    assert cycles == 23 + 10 * repeat_cycles


def test_masked_division_costs_whole_repeats():
    cycles = measure_vector_cycles(
        lambda builder, address_at: ck.div(
            builder, address_at(0x10000), address_at(0), address_at(0x4100), ck.make_repeats(1, 10)
        )
    )
    assert cycles == 23 + 10 * 64 / 32


def test_jitted_body_takes_repeats():
    kernel = ck.Kernel(vector_cores=1, jit=True)
    x, y = kernel.input("x", 128, "float16"), kernel.output("y", 128, "float16")
    ub = kernel.buffer("ub", "UB", 128, "float16")

    @kernel.body
    def double_masked_elements(builder, core):
        ck.data_copy(builder, ub, x, 128)
        ck.pipe_barrier(builder, ck.ALL_PIPES)
        mask = ck.make_bit_mask(0x8000000000000000, 0xFFFFFFFFFFFFFFFF)
        ck.add(builder, ub, ub, ub, ck.make_repeats(mask, b_strides=ck.Strides(1, 8)))
        ck.pipe_barrier(builder, ck.VECTOR)
        ck.duplicate(builder, ub, -1, ck.make_repeats(3 + core, dst_strides=(1, 0)))
        ck.pipe_barrier(builder, ck.ALL_PIPES)
        ck.data_copy(builder, y, ub, 128)

    actual = cs.simulate(kernel, inputs={"x": RAMP[:128].astype(np.float16)}).outputs["y"]
    np.testing.assert_equal(actual, np.r_[[-1] * 3, 3:63, 126:256:2])
