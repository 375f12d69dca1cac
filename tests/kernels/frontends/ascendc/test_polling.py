"""Kernels whose cores synchronize through GM, by polling or with the library's calls."""

from pathlib import Path

import numpy as np
import pytest

import cubesim as cs
from cubesim import ascendc

CHIP = cs.platform("Ascend910B1")
CASES = [
    "first_produces",
    "last_produces",
    "never_written",
    "read_once",
    "signal_too_early",
    "handshake",
    "flag_barrier",
    "counter_barrier",
    "soft_barrier",
    "events",
    "ordered_blocks",
    "group_barrier",
    "unmatched_wait",
    "bounded_loop",
    "hardware_barrier",
]
METHODS = ("bypass", "volatile", "flush", "copy")


def run_case(case, method="bypass", core_count=4, delay=0):
    arguments = [
        ascendc.InOut("flags", (core_count, 16), "int32"),
        ascendc.Workspace("data", 8, "int32"),
        ascendc.InOut("out", (core_count, 8), "int32"),
    ]
    kernel = ascendc.load_kernel(
        Path(__file__).with_name("polling.cpp"),
        entry="run_case",
        block_count=core_count,
        arguments=[*arguments, CASES.index(case), METHODS.index(method), delay],
    )
    inputs = {tensor.name: np.zeros(tensor.shape, np.int32) for tensor in arguments[::2]}
    return cs.simulate(kernel, inputs=inputs)


def get_rows(result):
    out = result.outputs["out"]
    np.testing.assert_array_equal(out, np.repeat(out[:, :1], 8, axis=1))
    return out[:, 0].tolist()


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize(
    ("case", "expected"),
    [
        ("first_produces", [0, 7, 7, 7]),
        ("last_produces", [7, 7, 7, 0]),
        ("handshake", [0, 1 + 2 + 3 + 4 + 5, 0, 0]),
        ("flag_barrier", [1 + 2 + 3] * 4),
        ("counter_barrier", [1 + 2 + 3] * 4),
    ],
)
def test_poll_orders_the_protected_data(case, expected, method):
    assert get_rows(run_case(case, method)) == expected


@pytest.mark.parametrize(
    ("case", "expected"),
    [
        ("soft_barrier", [1 + 2 + 3] * 4),
        ("events", [0, 1 + 2 + 3 + 4 + 5, 0, 0]),
        ("ordered_blocks", [4, 1 + 11, 2 + 12, 3 + 13]),
        ("group_barrier", [0, 7, 7, 7]),
        ("hardware_barrier", [7] * 4),
    ],
)
def test_library_synchronization_orders_the_protected_data(case, expected):
    assert get_rows(run_case(case)) == expected


@pytest.mark.parametrize("case", ["first_produces", "last_produces", "group_barrier"])
def test_poller_ends_later_by_the_producers_delay(case):
    early, late = (run_case(case, delay=delay) for delay in (1000, 3000))
    assert late.core_cycles[1] - early.core_cycles[1] == 2000 * CHIP.scalar_ub_cycles
    assert late.instructions.get("ReadScalar", 0) <= 2 * 3  # one failure and one success per core


@pytest.mark.parametrize("method", ["flush", "copy"])
@pytest.mark.parametrize(("case", "name"), [("read_once", "flags"), ("signal_too_early", "data")])
def test_unordered_read_stays_a_race(case, name, method):
    with pytest.raises(cs.HazardError, match=f"race on element 0 of GM {name}"):
        run_case(case, method)


def test_poll_of_many_flags_reads_each_a_few_times():
    result = run_case("flag_barrier", core_count=12)
    assert result.instructions["ReadScalar"] < 2 * 6 * 12 * 12  # 6 barriers


def test_poll_works_on_cube_cores(tmp_path):
    source = tmp_path / "cube.cpp"
    source.write_text(
        """__global__ __cube__ void count(volatile __gm__ int32_t* turn) {
            while (*turn != block_num - 1 - block_idx) {}
            *turn = block_num - block_idx;
        }"""
    )
    arguments = [ascendc.InOut("turn", 1, "int32")]
    kernel = ascendc.load_kernel(source, entry="count", block_count=4, arguments=arguments)
    result = cs.simulate(kernel, inputs={"turn": np.int32([0])})
    assert result.outputs["turn"].tolist() == [4]
    assert list(result.core_cycles) == sorted(set(result.core_cycles), reverse=True)


def test_endless_poll_deadlocks():
    with pytest.raises(cs.DeadlockError, match=r"core 1 spins at or after .*polling.cpp:\d+"):
        run_case("never_written")


def test_unmatched_event_wait_deadlocks():
    with pytest.raises(cs.DeadlockError, match=r"WaitGmFlag.*polling.cpp:\d+"):
        run_case("unmatched_wait")


def test_bounded_loop_keeps_all_of_its_reads():
    result = run_case("bounded_loop")
    assert get_rows(result) == [100] * 4
    assert result.instructions["ReadScalar"] == 4 * 100
