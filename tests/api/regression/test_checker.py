"""RegressionChecker and cause attribution. An edited snapshot stands in for an older release."""

from fractions import Fraction

import attrs
import pytest

import cubesim as cs
from cubesim import kernel as ck
from cubesim.regression.checker import parse_tolerance
from cubesim.regression.snapshots import make_snapshot
from tests.api.regression.helpers import (
    PLATFORM,
    PROBLEM,
    SINGLE_BUFFERED,
    SLOW_GM_PLATFORM,
    TILING,
    check_case,
    estimate_matmul,
    get_cycles_by_cause,
    make_old_model_snapshot,
)


def make_old_platform_snapshot(platform):
    old = make_snapshot(estimate_matmul(platform=platform))
    return attrs.evolve(old, platform=attrs.evolve(old.platform, own=[]))


def test_check_case_fails_without_baseline_until_updated():
    assert not check_case(estimate_matmul(), None)[0].ok
    assert check_case(estimate_matmul(), None, "rebase")[1] is None
    check, stored = check_case(estimate_matmul(), None, "update")
    assert (check.status, stored.cycles) == ("added", estimate_matmul().cycles)
    assert check_case(estimate_matmul(), stored)[0].status == "passed"


@pytest.mark.parametrize(("factor", "status"), [(0.9, "slower"), (1.1, "faster")])
def test_check_case_applies_tolerance_in_both_directions(factor, status):
    old = attrs.evolve(
        make_snapshot(estimate_matmul()), cycles=round(estimate_matmul().cycles * factor)
    )
    assert check_case(estimate_matmul(), old, tolerance="12%")[0].status == "passed"
    assert check_case(estimate_matmul(), old, tolerance="9%")[0].status == status


@pytest.mark.parametrize("text", ["0.5", 2, "-1%", "nan%", "", "two"])
def test_parse_tolerance_rejects_non_percentage(text):
    assert parse_tolerance(" 0.5 %") == Fraction(1, 200)
    with pytest.raises(cs.CubesimError, match="such as '2%'"):
        parse_tolerance(text)


def test_check_case_attributes_tiling_change_to_program():
    check, _ = check_case(estimate_matmul(SINGLE_BUFFERED), make_snapshot(estimate_matmul()))
    assert get_cycles_by_cause(check) == {
        "program": estimate_matmul(SINGLE_BUFFERED).cycles - estimate_matmul().cycles
    }
    assert f"{estimate_matmul().cycles:,} -> {estimate_matmul(SINGLE_BUFFERED).cycles:,}" in str(
        check
    )
    assert "al1_buffers 2 -> 1" in str(check)


def test_check_case_reports_stall_if_busy_cycles_are_unchanged():
    new = make_snapshot(result := estimate_matmul())
    busiest = max(new.pipes.keys() - {"SCALAR"}, key=lambda pipe: new.pipes[pipe]["busy"])
    pipes = new.pipes | {busiest: new.pipes[busiest] | {"barrier": 500}}
    check, _ = check_case(result, attrs.evolve(new, cycles=new.cycles + 500, pipes=pipes))
    assert check.moved == f"{busiest} stalls on barrier for 500 -> 0 cycles"


def test_check_case_attributes_bandwidth_change_to_platform():
    check, _ = check_case(
        estimate_matmul(platform=SLOW_GM_PLATFORM), make_snapshot(estimate_matmul())
    )
    assert list(get_cycles_by_cause(check)) == ["platform"]
    assert "gm_gb_per_s" in str(check)
    assert check.moved.startswith(("MTE2 is busy", "FIXP is busy"))


def test_check_case_attributes_platform_dependent_default_to_platform():
    check, _ = check_case(
        estimate_matmul(None, "Ascend910B4", None),
        make_snapshot(estimate_matmul(None, PLATFORM, None)),
    )
    assert list(get_cycles_by_cause(check)) == ["platform"]


def test_check_case_separates_default_tiling_from_overrides():
    default = cs.default_tiling(PROBLEM, cores=2)
    old = make_snapshot(estimate_matmul(attrs.evolve(SINGLE_BUFFERED, base_m=16)))
    old = attrs.evolve(
        old, own_tiling=["base_m"]
    )  # as if SINGLE_BUFFERED had been the default then
    assert list(
        get_cycles_by_cause(check_case(estimate_matmul(attrs.evolve(default, base_m=16)), old)[0])
    ) == ["default tiling"]
    assert list(get_cycles_by_cause(check_case(estimate_matmul(default), old)[0])) == ["program"]


def test_check_case_splits_change_among_three_causes():
    current = estimate_matmul(SINGLE_BUFFERED, SLOW_GM_PLATFORM)
    intermediate_cycles = estimate_matmul(TILING, SLOW_GM_PLATFORM).cycles
    assert get_cycles_by_cause(
        check_case(current, make_old_model_snapshot(estimate_matmul()))[0]
    ) == {
        "timing model": 100,
        "platform": intermediate_cycles - estimate_matmul().cycles,
        "program": current.cycles - intermediate_cycles,
    }


@pytest.mark.parametrize("cause", ["timing model", "chip data"])
def test_rebase_accepts_upgrade(cause):
    old = (
        make_old_platform_snapshot(SLOW_GM_PLATFORM)
        if cause == "chip data"
        else make_old_model_snapshot(estimate_matmul())
    )
    assert list(get_cycles_by_cause(check_case(estimate_matmul(), old)[0])) == [cause]
    check, stored = check_case(estimate_matmul(), old, "rebase")
    assert check.status == "rebased"
    assert stored == make_snapshot(estimate_matmul())


@pytest.mark.parametrize(
    ("tiling", "platform"), [(SINGLE_BUFFERED, PLATFORM), (TILING, SLOW_GM_PLATFORM)]
)
def test_rebase_still_reports_user_regression(tiling, platform):
    check, stored = check_case(
        estimate_matmul(tiling, platform), make_old_model_snapshot(estimate_matmul()), "rebase"
    )
    assert check.status == "slower"
    assert stored == make_snapshot(estimate_matmul())


def test_rebase_preserves_user_platform_fields():
    custom_platform = attrs.evolve(SLOW_GM_PLATFORM, name="custom")
    old = make_snapshot(estimate_matmul(platform=custom_platform))
    check, stored = check_case(
        estimate_matmul(platform=attrs.evolve(PLATFORM, name="custom")), old, "rebase"
    )
    assert (check.status, stored) == ("faster", None)


def estimate_kernel(barriers=0, factor=2.0, platform=PLATFORM):
    kernel = ck.Kernel(vector_cores=1)
    x, y = kernel.input("x", 64, "float32"), kernel.output("y", 64, "float32")
    tile = kernel.buffer("tile", "UB", 64, "float32")

    @kernel.body
    def scale(builder, core):
        ck.data_copy(builder, tile, x, 64)
        ck.pipe_barrier(builder, ck.ALL_PIPES)
        ck.muls(builder, tile, tile, factor, 64)
        for _ in range(1 + barriers):
            ck.pipe_barrier(builder, ck.ALL_PIPES)
        ck.data_copy(builder, y, tile, 64)

    return cs.estimate(kernel, platform=platform)


def test_make_snapshot_identifies_kernel_by_instructions():
    old = make_snapshot(estimate_kernel())
    assert make_snapshot(estimate_kernel()) == old
    assert make_snapshot(estimate_kernel(factor=-2.0)).problem != old.problem
    check, _ = check_case(estimate_kernel(barriers=3), old)
    assert get_cycles_by_cause(check) == {
        "program": estimate_kernel(barriers=3).cycles - old.cycles
    }
    assert "PipeBarrier count 2 -> 5" in str(check)
    assert old.problem.keys() >= {"DataCopy count", "Vector count", "PipeBarrier count"}
    slow_barrier_result = estimate_kernel(platform=attrs.evolve(PLATFORM, barrier_cycles=5000))
    assert list(get_cycles_by_cause(check_case(slow_barrier_result, old)[0])) == ["platform"]


def test_rebase_applies_only_to_unchanged_kernel():
    old = attrs.evolve(make_old_model_snapshot(estimate_kernel()), simulator="previous digest")
    assert get_cycles_by_cause(check_case(estimate_kernel(), old)[0]) == {"timing model": 100}
    assert check_case(estimate_kernel(), old, "rebase")[1] == make_snapshot(estimate_kernel())
    check, stored = check_case(estimate_kernel(barriers=3), old, "rebase")
    assert (get_cycles_by_cause(check), stored) == ({"timing model": None, "program": None}, None)
