"""A program with a hazard raises an error instead of a latency, and a legal program passes."""

from contextlib import nullcontext

import pytest

import cubesim as cs
from cubesim import kernel as ck
from cubesim.simulator.encoding import encode_instructions
from cubesim.simulator.instructions.fixpipe import ND
from cubesim.simulator.instructions.img2col import Sweep
from cubesim.simulator.instructions.sync import SetFlag, WaitFlag
from cubesim.simulator.machine import (
    ALL_PIPES,
    CUBE,
    FIXP,
    L1,
    MEMORY_NAMES,
    MTE1,
    MTE2,
    PIPE_NAMES,
    get_flag_index,
)
from cubesim.simulator.program.batches import RecordedProgram
from tests.support.small_programs import ProgramHarness, run_both_drivers, run_compiled


def drain_pipes(builder):
    ck.pipe_barrier(builder, ALL_PIPES)


def zero_tile(builder, harness, m=16, n=16):
    ck.fill_zeros(builder, harness.a, 4096)
    ck.fill_zeros(builder, harness.b, 4096)
    drain_pipes(builder)
    ck.mmad(builder, harness.c, harness.a, harness.b, m, n, 16, True)
    drain_pipes(builder)


@pytest.mark.parametrize(
    "problem_type", [cs.Conv3dBackpropInput, cs.Conv3dBackpropFilter, cs.Conv3d]
)
@pytest.mark.parametrize("buffers", [1, 2])
def test_verifier_reports_any_single_removed_flag(problem_type, buffers):
    problem = problem_type(input_shape=(1, 32, 1, 7, 8), weight_shape=(48, 32, 1, 2, 1))
    counts = {f"{name}_buffers": buffers for name in ("al0", "bl0", "cl0", "al1", "bl1")}
    tiling = type(cs.default_tiling(problem))(base_m=32, base_n=32, base_k=32, **counts)
    program = cs.program(problem, tiling, cores=1)
    layout, instructions = program.layout, list(program.instructions())
    run_both_drivers(RecordedProgram(layout, [encode_instructions(instructions)]))
    flag_indices = [
        index
        for index, instruction in enumerate(instructions)
        if isinstance(instruction, SetFlag | WaitFlag)
    ]
    assert len(flag_indices) > 40
    for index in flag_indices:
        flag = instructions[index]
        with pytest.raises((cs.HazardError, cs.DeadlockError)) as caught:
            run_compiled(
                RecordedProgram(
                    layout, [encode_instructions(instructions[:index] + instructions[index + 1 :])]
                )
            )
        message = str(caught.value)
        guarded = layout.get_guarded_tensors(get_flag_index(*flag[:3]))
        memories = [MEMORY_NAMES[layout.tensors[tensor_id].memory] for tensor_id in guarded]
        assert "instruction" in message
        assert PIPE_NAMES[flag.source] in message
        assert PIPE_NAMES[flag.target] in message
        assert not memories or any(f"{memory} " in message for memory in memories)


def test_race_is_detected_regardless_of_timing():
    harness = ProgramHarness()

    def body(builder, _):
        ck.fill_zeros(builder, harness.l1, 256)  # completes in 2 cycles
        ck.fill_zeros(builder, harness.b, 1 << 14)  # keeps MTE1 busy for 128
        ck.load_2d(builder, harness.a, harness.l1, 1)

    with pytest.raises(cs.HazardError, match="read-after-write race on L1 staged") as caught:
        harness.run(body)
    assert "MTE2 writes it at instruction 1, Fill(" in str(caught.value)
    assert f"{__file__}:" in str(caught.value)


def test_happens_before_order_is_transitive():
    harness = ProgramHarness()

    def body(builder, _):
        ck.fill_zeros(builder, harness.l1, 256)
        for source, target in ((MTE2, CUBE), (CUBE, MTE1)):
            ck.set_flag(builder, source, target, 0)
            ck.wait_flag(builder, source, target, 0)
        ck.load_2d(builder, harness.a, harness.l1, 1)

    assert harness.run(body).cycles == 2 + 2


@pytest.mark.parametrize(("offset", "expects_race"), [(256, False), (240, True)])
def test_interleaved_accesses_race_only_when_overlapping(offset, expects_race):
    harness = ProgramHarness()

    def body(builder, _):
        ck.data_copy(builder, harness.l1, harness.gm, 2048)
        drain_pipes(builder)
        ck.load_2d(builder, harness.a, harness.l1, 4, src_stride=2)
        ck.data_copy(builder, harness.l1 + offset, harness.gm, 256, blocks=4, dst_pitch=512)

    if expects_race:
        with pytest.raises(cs.HazardError, match="write-after-read"):
            harness.run(body)
    else:
        assert harness.run(body).instructions["DataCopy"] == 2


@pytest.mark.parametrize(
    ("rows", "expects_race"),
    [((0, 1, 2, 3), False), ((0, 1, 2, 3, 4), True), ((1, 0, 1), True), ((2, 0, 1, 2), True)],
)
def test_row_copies_race_only_when_overlapping(rows, expects_race):
    """Each strip has 4 rows, so row 4 of the first strip is row 0 of the second."""
    harness = ProgramHarness()

    def copy_rows(builder, core):
        for row in rows:
            ck.copy_nd2nz(builder, harness.l1 + row * 16, harness.gm, 1, 32, 32, 4)

    with pytest.raises(cs.HazardError) if expects_race else nullcontext():
        harness.run(copy_rows)


def test_aliased_tensors_race():
    harness = ProgramHarness()
    alias = harness.layout.buffer("twin", L1, "float16", 256, at_byte=512)

    def body(builder, _):
        ck.fill_zeros(builder, alias, 256)
        ck.load_2d(builder, harness.a, harness.l1 + 256, 1)

    with pytest.raises(cs.HazardError, match="read-after-write"):
        harness.run(body)


def test_overlapping_copies_require_barrier():
    harness = ProgramHarness()

    def body(builder, _):
        ck.fill_zeros(builder, harness.l1, 256)
        ck.data_copy(builder, harness.l1 + 16, harness.gm, 16)

    with pytest.raises(cs.HazardError, match=r"(?s)write-after-write.*pipe_barrier\(MTE2\)"):
        harness.run(body)


@pytest.mark.parametrize(("m", "n", "expects_race"), [(48, 48, True), (80, 32, False)])
def test_small_mmad_accumulation_requires_barrier(m, n, expects_race):
    harness = ProgramHarness()

    def body(builder, _):
        zero_tile(builder, harness, m, n)
        ck.mmad(builder, harness.c, harness.a, harness.b, m, n, 16, False)
        ck.mmad(builder, harness.c, harness.a, harness.b, m, n, 16, False)

    if expects_race:
        with pytest.raises(cs.HazardError, match=r"pipe_barrier\(CUBE\)"):
            harness.run(body)
    else:
        assert harness.run(body).instructions["Mmad"] == 3


@pytest.mark.parametrize("load", ["2d", "3d"])
@pytest.mark.parametrize(("depth", "expects_error"), [(21, False), (22, True), (32, True)])
def test_undefined_data_propagates_until_consumed_by_mmad(load, depth, expects_error):
    harness = ProgramHarness()

    def body(builder, _):
        ck.data_copy(builder, harness.l1, harness.gm, 21 * 16)  # 21 rows of b
        ck.fill_zeros(builder, harness.a, 512)
        drain_pipes(builder)
        if load == "2d":
            ck.load_2d(builder, harness.b, harness.l1, 2, transpose=True)
        else:
            ck.load_3d(
                builder,
                harness.b,
                harness.l1,
                ck.plain_sweep(1),
                ck.plain_sweep(32),
                (0, 32),
                (0, 16),
            )
        drain_pipes(builder)
        ck.mmad(builder, harness.c, harness.a, harness.b, 16, 16, depth, True)

    if expects_error:
        with pytest.raises(cs.HazardError, match="undefined data: CUBE consumes a part of L0B b"):
            harness.run(body)
    else:
        assert harness.run(body).cube_macs == 2 * 4096


@pytest.mark.parametrize(("m", "n"), [(10, 9), (9, 10)])
def test_fixpipe_rejects_uncomputed_elements(m, n):
    harness = ProgramHarness()

    def body(builder, _):
        zero_tile(builder, harness, 9, 9)
        ck.fixpipe(builder, harness.scratch, harness.c, m, n, 16, ND)

    with pytest.raises(cs.HazardError, match="FIXP consumes a part of L0C c"):
        harness.run(body)


def test_freed_slot_is_undefined():
    harness = ProgramHarness()
    queue = harness.layout.queue("chunk", L1, "float16", 256, 1)

    def body(builder, _):
        tensor = ck.alloc_tensor(builder, queue)
        ck.fill_zeros(builder, tensor, 256)
        ck.hand_over(builder, queue, tensor)
        ck.free_tensor(builder, queue, tensor)
        ck.load_2d(builder, harness.a, tensor, 1)
        ck.load_2d(builder, harness.b, tensor, 1)
        drain_pipes(builder)
        ck.mmad(builder, harness.c, harness.a, harness.b, 16, 16, 16, True)

    with pytest.raises(cs.HazardError, match="undefined data"):
        harness.run(body)


@pytest.mark.parametrize(
    ("calls", "error", "pattern"),
    [
        ("s", cs.HazardError, "still set"),
        ("ssww", cs.HazardError, "twice"),
        ("wsssww", cs.HazardError, "twice"),
        ("w", cs.DeadlockError, "MTE1 waits for flag MTE2->MTE1 #0"),
        ("w" + "l" * 32 + "s", cs.DeadlockError, "deadlocks"),  # the set cannot be issued
    ],
)
def test_flag_misuse_raises(calls, error, pattern):
    harness = ProgramHarness()
    emit = {
        "s": lambda builder: ck.set_flag(builder, MTE2, MTE1, 0),
        "w": lambda builder: ck.wait_flag(builder, MTE2, MTE1, 0),
        "l": lambda builder: ck.pipe_barrier(builder, MTE1),
    }
    with pytest.raises(error, match=pattern):
        harness.run(lambda builder, _: [emit[call](builder) for call in calls])


def test_unmatched_sync_all_deadlocks():
    with pytest.raises(cs.DeadlockError, match=r"core 1 deadlocks .* core 0 ends after 0"):
        ProgramHarness(cores=2).run(lambda builder, core: core and ck.sync_all(builder))


def write_tiles(harness, starts, atomic=False, zero_first=False):
    def body(builder, core):
        zero_tile(builder, harness)
        if zero_first:
            ck.fixpipe(builder, harness.scratch + 256 * core, harness.c, 16, 16, 256)
            ck.sync_all(builder)
        target = harness.scratch + starts[core]
        ck.fixpipe(builder, target, harness.c, 16, 16, 16, ND, atomic=atomic)

    return harness.run(body)


def test_overlapping_gm_writes_race_across_cores():
    assert write_tiles(ProgramHarness(cores=2), (0, 256)).traffic_bytes["L0C->GM"] == 2048
    with pytest.raises(cs.HazardError, match=r"(?s)race on element 255 of GM scratch.*sync_all"):
        write_tiles(ProgramHarness(cores=2), (0, 255))


def test_atomic_adds_are_race_free_but_require_defined_target():
    assert write_tiles(ProgramHarness(cores=2), (100, 100), True, True).instructions["Fixpipe"] == 4
    with pytest.raises(cs.HazardError, match="element 512 of GM scratch is undefined"):
        write_tiles(ProgramHarness(cores=2), (100, 300), True, True)


def test_output_must_be_fully_written():
    harness = ProgramHarness(output_elements=257)

    def body(builder, _):
        zero_tile(builder, harness)
        ck.fixpipe(builder, harness.out, harness.c, 16, 16, 256)

    with pytest.raises(cs.HazardError, match="no instruction writes element 256 of GM out"):
        harness.run(body)


@pytest.mark.parametrize("has_flag", [True, False])
def test_gm_read_after_write_requires_flag(has_flag):
    harness = ProgramHarness(output_elements=256)

    def body(builder, _):
        zero_tile(builder, harness)
        ck.fixpipe(builder, harness.out, harness.c, 16, 16, 256)
        if has_flag:
            ck.set_flag(builder, FIXP, MTE2, 0)
            ck.wait_flag(builder, FIXP, MTE2, 0)
        ck.data_copy(builder, harness.l1, harness.out, 256)

    if has_flag:
        assert harness.run(body).l2_missed_bytes == 512
    else:
        with pytest.raises(cs.HazardError, match="race on element 0 of GM out"):
            harness.run(body)


OVERSIZED_STRIDE_SWEEP = Sweep(64, 1, 64, 1, 0, 0)


@pytest.mark.parametrize(
    ("call", "pattern"),
    [
        (
            lambda builder, harness: ck.data_copy(builder, harness.l1 + 8, harness.gm, 16),
            "misaligned",
        ),
        (
            lambda builder, harness: ck.data_copy(builder, harness.l1 + 65520, harness.gm, 32),
            "131,104 of L1 staged, which has 131,072",
        ),
        (
            lambda builder, harness: ck.data_copy(builder, harness.l1, harness.gm - 16, 16),
            "bytes -32 to 0 of GM x",
        ),
        (
            lambda builder, harness: ck.data_copy(builder, harness.l1, harness.gm, 8),
            "multiples of 32 bytes",
        ),
        (
            lambda builder, harness: ck.data_copy(builder, harness.l1, harness.gm, 16, blocks=4096),
            r"blocks must be in \[1, 4095\], got 4096",
        ),
        (
            lambda builder, harness: ck.data_copy(builder, harness.gm, harness.l1, 16),
            "writes to an input",
        ),
        (
            lambda builder, harness: ck.data_copy(builder, harness.l1, harness.scratch, 16),
            "dst must have dtype float32, got float16",
        ),
        (
            lambda builder, harness: ck.data_copy(builder, harness.a, harness.gm, 256),
            "dst must be in GM or L1 or UB, got L0A",
        ),
        (lambda builder, harness: ck.data_copy(builder, 64, harness.gm, 16), "not an address"),
        (
            lambda builder, harness: ck.load_2d(builder, harness.a + 16, harness.l1, 1),
            "steps of 512",
        ),
        (
            lambda builder, harness: ck.load_2d(builder, harness.a, harness.l1, 256),
            r"fractals must be in \[1, 255\], got 256",
        ),
        (
            lambda builder, harness: ck.load_3d(
                builder,
                harness.a,
                harness.l1,
                OVERSIZED_STRIDE_SWEEP,
                OVERSIZED_STRIDE_SWEEP,
                (0, 16),
                (0, 16),
            ),
            r"stride must be in \[1, 63\], got 64",
        ),
        (
            lambda builder, harness: ck.mmad(
                builder, harness.c, harness.b, harness.a, 16, 16, 16, True
            ),
            "a must be in L0A, got L0B",
        ),
        (
            lambda builder, harness: ck.mmad(
                builder, harness.c, harness.a, harness.b, 16, 16, 4096, True
            ),
            r"k must be in \[1, 4095\], got 4096",
        ),
        (
            lambda builder, harness: ck.mmad(
                builder, harness.c, harness.a, harness.b, 144, 128, 16, True
            ),
            "of L0C c",
        ),
        (
            lambda builder, harness: ck.fixpipe(builder, harness.scratch, harness.c, 16, 8, 256),
            "multiple of 16",
        ),
        (lambda builder, harness: ck.set_flag(builder, MTE2, MTE1, 8), r"in \[0, 7\], got 8"),
        (lambda builder, harness: ck.set_flag(builder, MTE2, 99, 0), "two pipes"),
    ],
)
def test_invalid_operand_raises_hazard_error(call, pattern):
    harness = ProgramHarness()
    with pytest.raises(cs.HazardError, match=pattern):
        harness.run(lambda builder, _: call(builder, harness))
