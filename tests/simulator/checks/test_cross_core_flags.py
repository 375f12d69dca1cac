"""The errors, timing and scaling of cross-core flags."""

import json

import attrs
import numpy as np
import pytest

import cubesim as cs
from cubesim import kernel as ck
from cubesim.simulator.checks import cross_core_log

CHIP = cs.platform("Ascend910B1")
COUNT = 128


def make_kernel(cube_calls, *vector_calls, cube_cores=1, vector_cores=2):
    """Build a kernel from lists of (function, *arguments). The last list serves the other cores."""
    kernel = ck.Kernel(cube_cores=cube_cores, vector_cores=vector_cores)
    x, y = kernel.input("x", COUNT, "float16"), kernel.workspace("y", 4 * COUNT, "float16")
    buffers = [kernel.buffer(name.lower(), name, COUNT, "float16") for name in ("L1", "UB")]

    @kernel.body
    def run_calls(builder, core):
        buffer = buffers[core >= cube_cores]
        index = min(core - cube_cores, len(vector_calls) - 1)
        for function, *arguments in cube_calls if index < 0 else vector_calls[index]:
            if function == "write":
                ck.data_copy(builder, buffer, x, COUNT)
                ck.pipe_barrier(builder, ck.ALL_PIPES)
                ck.data_copy(builder, y, buffer, arguments[0])
            elif function == "read":
                ck.data_copy(builder, buffer, y, COUNT)
            elif function == "store":
                ck.pipe_barrier(builder, ck.ALL_PIPES)
                ck.data_copy(builder, y + (1 + core) * COUNT, buffer, arguments[0])
            else:
                function(builder, *arguments)

    return kernel


def make_set(flag_id, pipe=ck.MTE3, mode=2):
    return ck.cross_core_set_flag, mode, pipe, flag_id


def make_wait(flag_id):
    return ck.cross_core_wait_flag, flag_id


WRITE, READ, SYNC_ALL = ("write", COUNT), ("read",), (ck.sync_all,)


def simulate_kernel(kernel, **options):
    return cs.simulate(kernel, inputs={"x": np.ones(COUNT)}, **options)


@pytest.mark.parametrize("run", [cs.estimate, simulate_kernel])
def test_extra_wait_at_exit_names_the_flag_and_the_cores(run):
    """Two slots: the cube drains one more free signal than the vector cores send."""
    cube = [make_set(0)] * 2 + [make_wait(1), make_set(0)] * 2 + [make_wait(1)] * 3
    with pytest.raises(cs.DeadlockError) as error:
        run(make_kernel(cube, [make_wait(0), make_set(1)] * 4))
    message = str(error.value)
    assert "cube core 0 deadlocks at its wait number 5 for cross-core flag 1" in message
    assert f"CrossCoreWaitFlag(flag_id=1), from {__file__}:" in message
    for core in (1, 2):
        assert f"vector core {core} has set it 4 times in mode 2, and has ended" in message


@pytest.mark.parametrize(
    ("calls", "pattern"),
    [
        (
            ([make_wait(1), make_set(0)], [make_wait(0), make_set(1)]),
            r"(?s)cube core 0 .* flag 1.*vector core 2 has not set it .* blocked at .*flag_id=0",
        ),
        (([make_wait(1)], [make_set(1)], []), "vector core 2 has set it 0 times"),
        (
            ([SYNC_ALL, make_set(0)], [make_wait(0), SYNC_ALL]),
            "cube core 0 .* blocked at .*SyncAll",
        ),
        (([make_set(0), SYNC_ALL], [make_wait(0)]), "core 0 deadlocks at its sync_all number 1"),
    ],
)
def test_deadlock_names_its_cause(calls, pattern):
    with pytest.raises(cs.DeadlockError, match=pattern):
        simulate_kernel(make_kernel(*calls))


@pytest.mark.parametrize(
    ("calls", "pattern"),
    [
        (
            ([make_set(3)] * 16, [make_wait(3)] * 16),
            r"(?s)flag 3 \(mode 2\) on vector core 1 can overflow its limit of 15.*cube core 0",
        ),
        (
            ([make_set(3)], [make_wait(3)], []),
            r"(?s)flag 3 \(mode 2\) still set.*cube core 0 sets it once.*core 2 waits for it 0",
        ),
        (([], [make_set(3)], []), r"(?s)still set.*vector core 1 sets it once"),
        (([make_set(0, ck.MTE2), make_set(0)], [make_wait(0)] * 2), "on two pipes"),
        (
            ([make_set(0)], [make_set(0, mode=1), make_wait(0), make_wait(0)]),
            "before that core has waited for the same flag in mode",
        ),
        (([make_set(16)], []), r"flag_id must be in \[0, 15\], got 16"),
        (([], [make_wait(-1)]), r"flag_id must be in \[0, 15\], got -1"),
        (([make_set(0, mode=4)], []), r"mode must be in \[0, 2\], got 4"),
        (([make_set(0, mode=1)], []), "a cube core takes mode 0 or 2"),
        (([make_set(0, ck.VECTOR)], []), "pipe must be a pipe of this core"),
        (([make_set(0, ck.SCALAR)], []), "other than SCALAR"),
        # The write ends long before the read starts, but the set is on a pipe that did not write.
        (
            (
                [WRITE, make_set(0, ck.MTE2)],
                [*[(ck.pipe_barrier, ck.MTE2)] * 5000, make_wait(0), READ],
            ),
            r"(?s)race on element 0 of GM y.*put a cross-core flag or sync_all",
        ),
        (([WRITE, make_set(0)], [READ, make_wait(0)]), "race on element 0 of GM y"),
        (
            ([("write", 64), make_set(0)], [make_wait(0), READ, ("store", COUNT)]),
            r"(?s)uses undefined data.*element 64 of GM y is undefined",
        ),
    ],
)
def test_misuse_names_its_cause(calls, pattern):
    with pytest.raises(cs.HazardError, match=pattern):
        simulate_kernel(make_kernel(*calls))


@pytest.mark.parametrize(
    "calls",
    [
        ([make_set(3)] * 15, [make_wait(3)] * 15),
        (([make_set(3)] * 15 + [SYNC_ALL]) * 2, ([make_wait(3)] * 15 + [SYNC_ALL]) * 2),
        ([("write", 64), make_set(0)], [make_wait(0), READ, ("store", 64)]),
        ([], [make_set(0, mode=0), make_wait(0), make_set(0, mode=1), make_wait(0)]),
        ([make_set(0, ck.MTE2), (ck.pipe_barrier, ck.ALL_PIPES), make_set(0)], [make_wait(0)] * 2),
        # The order is transitive: from vector core 1 through the cube core to vector core 2.
        (
            [make_wait(0), make_set(0)],
            [WRITE, make_set(0), make_wait(0)],
            [make_set(0), make_wait(0), READ],
        ),
        # A WaitFlag that precedes its SetFlag stays queued across a cross-core wait.
        (
            [WRITE, make_set(0)],
            [
                (ck.wait_flag, ck.MTE3, ck.MTE2, 0),
                READ,
                make_wait(0),
                (ck.set_flag, ck.MTE3, ck.MTE2, 0),
            ],
        ),
    ],
)
def test_valid_use_is_accepted_by_both_drivers(calls):
    kernel = make_kernel(*calls)
    assert simulate_kernel(kernel) == cs.estimate(kernel)


def test_flag_does_not_order_another_pair():
    waits = [make_wait(0)]
    kernel = make_kernel(
        [make_wait(0), make_set(0)],
        [WRITE, make_set(0), *waits],
        [make_set(0), *waits],
        [make_set(0), *waits, READ],
        cube_cores=2,
        vector_cores=4,
    )
    with pytest.raises(cs.HazardError, match="race on element 0 of GM y"):
        cs.estimate(kernel)


@pytest.mark.parametrize("mode", [1, 2])
def test_unpaired_cores_are_refused(mode):
    with pytest.raises(cs.HazardError, match="got cube_cores=1 and vector_cores=3"):
        simulate_kernel(make_kernel([], [make_set(0, mode=mode)], vector_cores=3))


@pytest.mark.parametrize("name", ["Ascend910A", "Ascend310P3", "Ascend310B1", "FT78NE"])
def test_chip_without_cross_core_flags_names_the_alternative(name):
    kernel = ck.Kernel(vector_cores=1)
    kernel.body(lambda builder, core: ck.cross_core_wait_flag(builder, 0))
    with pytest.raises(cs.HazardError, match=f"{name} has no cross-core flags; use sync_all"):
        cs.estimate(kernel, platform=name)


@pytest.mark.parametrize("run", [cs.estimate, simulate_kernel])
def test_round_trip_takes_two_latencies(run):
    chip = attrs.evolve(CHIP, cross_core_latency_cycles=1000, flag_issue_cycles=3)
    result = run(
        make_kernel([make_set(0), make_wait(1)], [make_wait(0), make_set(1)]), platform=chip
    )
    assert result.core_cycles == (3 + 1000 + 3 + 1000, 1006, 1006)
    assert result.pipes["SCALAR"].stall_cycles == {"cross-core flag": 2000}
    assert result.flag_stall_cycles == {"cross-core #1": 2000}


def test_reports_show_cross_core_flags(tmp_path):
    result = cs.estimate(make_kernel([WRITE, make_set(5)], [make_wait(5), READ]))
    listing = str(result.job.get_program())
    assert "MTE3    CrossCoreSetFlag(mode=2, pipe=MTE3, flag_id=5)" in listing
    assert "SCALAR  CrossCoreWaitFlag(flag_id=5)" in listing
    assert "cross-core flag" in str(result)
    cs.write_trace(result, tmp_path / "trace.json")
    events = json.loads((tmp_path / "trace.json").read_text())["traceEvents"]
    stalls = [event for event in events if event["name"] == "WaitFlag cross-core #5"]
    expected_cycles = result.core_cycles[0] + CHIP.cross_core_latency_cycles
    assert [stall["args"]["cycle"] + stall["args"]["cycles"] for stall in stalls] == [
        expected_cycles
    ] * 2
    legend = cs.plot_stalls(result).legends[0]
    assert "waiting for another core" in [text.get_text() for text in legend.get_texts()]
    assert cs.plot_timeline(result, cores=1).axes


def make_ring_kernel(tile_count):
    """Pass tiles through one workspace slot, jitted."""
    kernel = ck.Kernel(cube_cores=1, vector_cores=1, units=tile_count, jit=True)
    x, ring = kernel.input("x", COUNT, "float16"), kernel.workspace("ring", COUNT, "float16")
    l1, ub = (kernel.buffer(name.lower(), name, COUNT, "float16") for name in ("L1", "UB"))

    @kernel.body
    def pass_tile(builder, core, tile):
        if core == 0:
            if tile == 0:
                ck.data_copy(builder, l1, x, COUNT)
                ck.pipe_barrier(builder, ck.ALL_PIPES)
            ck.data_copy(builder, ring, l1, COUNT)
            ck.cross_core_set_flag(builder, 2, ck.MTE3, 0)
            ck.cross_core_wait_flag(builder, 1)
        else:
            ck.cross_core_wait_flag(builder, 0)
            ck.data_copy(builder, ub, ring, COUNT)
            ck.cross_core_set_flag(builder, 2, ck.MTE2, 1)

    return kernel


def test_gm_log_stays_bounded_over_many_batches(monkeypatch):
    lengths, find_fault = [], cross_core_log.find_fault
    monkeypatch.setattr(cross_core_log, "_INITIAL_CAPACITY", 500)
    monkeypatch.setattr(
        cross_core_log,
        "find_fault",
        lambda accesses, *tables: lengths.append(len(accesses)) or find_fault(accesses, *tables),
    )
    kernel = make_ring_kernel(6000)
    assert simulate_kernel(kernel) == cs.estimate(kernel)
    assert len(lengths) > 40
    assert max(lengths) == 501 + 4  # a full log, and the first and last write and read
