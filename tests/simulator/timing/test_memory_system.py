"""The L2 and GM rules derived from published timings. Expected values are calculated by hand."""

import attrs
import pytest

import cubesim as cs
from cubesim import kernel as ck
from cubesim.simulator.machine import ALL_PIPES, MTE2, MTE3
from tests.support.small_programs import ProgramHarness

CHUNK_ELEMENTS = 4096  # 8 KiB, which streams for 64 cycles


def make_write_harness(chunk_count, **overrides):
    return ProgramHarness(
        output_elements=chunk_count * CHUNK_ELEMENTS, l1_to_gm_bytes_per_cycle=128, **overrides
    )


def write_chunks(builder, harness, chunk_count, first_chunk=0):
    """Fill one chunk in L1, which takes 32 cycles, and copy it to GM `chunk_count` times."""
    ck.fill_zeros(builder, harness.l1, CHUNK_ELEMENTS)
    ck.set_flag(builder, MTE2, MTE3, 0)
    ck.wait_flag(builder, MTE2, MTE3, 0)
    for chunk in range(first_chunk, first_chunk + chunk_count):
        ck.data_copy(builder, harness.out + chunk * CHUNK_ELEMENTS, harness.l1, CHUNK_ELEMENTS)


@pytest.mark.parametrize(
    ("share", "streaming_cycles"), [(0, 4 * 512), (1 / 64, 2 * 64 + 2 * 512 - 128)]
)
def test_writes_wait_for_gm_only_beyond_write_back_share(share, streaming_cycles):
    # GM takes 512 cycles per chunk, and starts immediately. 1/64 of L2 holds two chunks.
    harness = make_write_harness(4, gm_gb_per_s=16, l2_bytes=1 << 20, write_back_share=share)
    assert (
        harness.run(lambda builder, _: write_chunks(builder, harness, 4)).cycles
        == 32 + streaming_cycles + 30
    )


@pytest.mark.parametrize(("share", "write_cycles"), [(0, 512), (0.5, 64)])
def test_read_bypasses_pending_write_backs(share, write_cycles):
    harness = make_write_harness(1, gm_gb_per_s=16, write_back_share=share)

    def body(builder, _):
        write_chunks(builder, harness, 1)
        ck.pipe_barrier(builder, ALL_PIPES)
        ck.data_copy(builder, harness.l1, harness.gm, CHUNK_ELEMENTS)

    assert harness.run(body).cycles == 32 + write_cycles + 30 + 512 + 100


def test_writes_use_separate_l2_channel():
    harness = make_write_harness(2, cores=2, l2_gb_per_s=1, l2_write_gb_per_s=32)
    measurements = harness.run(
        lambda builder, core: write_chunks(builder, harness, 1, first_chunk=core)
    )
    assert measurements.core_cycles == (32 + 256 + 30, 32 + 512 + 30)


@pytest.mark.parametrize(("l2", "cycles"), [("cold", 3 * 256 + 100), ("warm", 256 + 40)])
def test_line_fills_consume_l2_bandwidth(l2, cycles):
    harness = ProgramHarness(l2_gb_per_s=32, l2_fill_factor=2)
    assert (
        harness.run(
            lambda builder, _: ck.data_copy(builder, harness.l1, harness.gm, CHUNK_ELEMENTS), l2
        ).cycles
        == cycles
    )


@pytest.mark.parametrize(
    ("pitch_bytes", "bank_conflict_factor"), [(7 * 512, 1), (4096, 8), (3 * 4096, 8), (1 << 16, 64)]
)
def test_power_of_two_pitch_causes_l2_bank_conflicts(pitch_bytes, bank_conflict_factor):
    harness = ProgramHarness(
        l2_gb_per_s=32, l2_alias_factor=0.125
    )  # 16 rows of 512 bytes: 256 cycles

    def body(builder, _):
        ck.data_copy(builder, harness.l1, harness.gm, 256, blocks=16, src_pitch=pitch_bytes // 2)

    assert harness.run(body, "warm").cycles == 256 + 32 * (bank_conflict_factor - 1) + 40


@pytest.mark.parametrize(
    ("pitch", "l2", "latency"), [(256, "cold", 100), (512, "cold", 100 + 300), (512, "warm", 40)]
)
def test_scattered_miss_has_extra_latency(pitch, l2, latency):
    harness = ProgramHarness(gm_scatter_latency_cycles=300)

    def body(builder, _):
        ck.data_copy(builder, harness.l1, harness.gm, 256, blocks=16, src_pitch=pitch)

    assert harness.run(body, l2).cycles == 16 * 512 // 128 + latency


@pytest.mark.parametrize(
    ("block_bytes", "pitch_bytes", "l2", "added_cycles"),
    [
        (512, 512, "cold", 0),  # contiguous
        (512, 2048, "cold", 16 * 3),
        (128, 2048, "cold", 16 * 3),  # a block within one line
        (640, 2048, "cold", 16 * (3 + 0.75 * 20)),  # 384 bytes of two lines are not requested
        (640, 2048, "warm", 0),
    ],
)
def test_scattered_miss_costs_cycles_per_block_and_partial_line(
    block_bytes, pitch_bytes, l2, added_cycles
):
    def count_cycles(**costs):
        harness = ProgramHarness(**costs)
        extents = {"blocks": 16, "src_pitch": pitch_bytes // 2}
        return harness.run(
            lambda builder, _: ck.data_copy(
                builder, harness.l1, harness.gm, block_bytes // 2, **extents
            ),
            l2,
        ).cycles

    cycles = count_cycles(miss_block_cycles=3, miss_partial_line_cycles=20)
    assert cycles - count_cycles() == added_cycles


@pytest.mark.parametrize(("n", "added_cycles"), [(48, 0), (47, 32 * 7)])
def test_fixpipe_costs_cycles_per_unaligned_row(n, added_cycles):
    def count_cycles(row_cycles):
        platform = attrs.evolve(cs.platform(), unaligned_fixpipe_row_cycles=row_cycles)
        tiling = cs.MatmulTiling(base_m=32, base_n=48, base_k=16)
        return cs.estimate(cs.Matmul(m=32, n=n, k=16), tiling, platform=platform).cycles

    assert count_cycles(7) - count_cycles(0) == added_cycles


@pytest.mark.parametrize("rows", [16, 64])
def test_nd2nz_adds_cycles_per_row(rows):
    harness, columns = ProgramHarness(nd2nz_row_cycles=2.5), CHUNK_ELEMENTS // rows
    measurements = harness.run(
        lambda builder, _: ck.copy_nd2nz(
            builder, harness.l1, harness.gm, rows, columns, columns, rows
        )
    )
    assert measurements.cycles == 64 + rows * 2.5 + 100


@pytest.mark.parametrize(
    ("hints", "missed_chunks"), [((False, False), 1), ((True, False), 2), ((False, True), 1)]
)
def test_bypassing_read_hits_but_does_not_allocate(hints, missed_chunks):
    harness = ProgramHarness()

    def body(builder, _):
        for bypasses_l2 in hints:
            ck.data_copy(builder, harness.l1, harness.gm, CHUNK_ELEMENTS, bypasses_l2=bypasses_l2)
            ck.pipe_barrier(builder, ALL_PIPES)

    assert harness.run(body).l2_missed_bytes == missed_chunks * 2 * CHUNK_ELEMENTS


@pytest.mark.parametrize(("bypasses_l2", "write_cycles"), [(False, 512), (True, 64)])
def test_bypassing_reads_leave_l2_to_dirty_lines(bypasses_l2, write_cycles):
    harness = make_write_harness(1, gm_gb_per_s=16)

    def body(builder, _):
        ck.data_copy(builder, harness.l1, harness.gm, CHUNK_ELEMENTS, bypasses_l2=bypasses_l2)
        ck.pipe_barrier(builder, ALL_PIPES)
        ck.data_copy(builder, harness.out, harness.l1, CHUNK_ELEMENTS)

    assert harness.run(body).cycles == 512 + 100 + write_cycles + 30


def test_bypassing_write_waits_for_gm():
    harness = make_write_harness(1, gm_gb_per_s=16, write_back_share=1)

    def body(builder, _):
        ck.fill_zeros(builder, harness.l1, CHUNK_ELEMENTS)
        ck.pipe_barrier(builder, ALL_PIPES)
        ck.data_copy(builder, harness.out, harness.l1, CHUNK_ELEMENTS, bypasses_l2=True)

    assert harness.run(body).cycles == 32 + 512 + 30
