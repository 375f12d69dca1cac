"""The values, races and cycles of the scalar unit's reads and writes."""

from functools import partial

import numpy as np
import pytest

import cubesim as cs
from cubesim import kernel as ck
from cubesim.simulator.instructions.cross_core import SetGmFlag, WaitGmFlag
from cubesim.simulator.instructions.scalar_access import ControlCache
from cubesim.simulator.machine import UB
from cubesim.simulator.program.builder import emit_instruction
from cubesim.simulator.program.scalar_calls import read_scalar, write_scalar
from cubesim.simulator.timing.state import DRAIN_WRITES, FLUSH_CACHE, FLUSH_LINE, PRELOAD_LINE
from tests.support.planned_kernels import PlannedKernel

CHIP = cs.platform("Ascend910B1")
TENSORS = {"x": ("input", 64), "y": ("inout", 64), "w": ("workspace", 64)}


def make_kernel(*scripts, dtype="int32", cube_cores=0):
    """Build a kernel with one core per script, which is a string of the steps below."""

    def declare(plan, x, y, w):
        ub = plan.buffer("ub", UB, dtype, 64) if cube_cores < len(scripts) else 0
        steps = {
            "load": lambda builder: ck.data_copy(builder, ub, x, 64),
            "load_y": lambda builder: ck.data_copy(builder, ub, y, 64),
            "store": lambda builder: ck.data_copy(builder, y, ub, 64),
            "fill": lambda builder: ck.duplicate(builder, ub, 1, 64),
            "get": lambda builder: read_scalar(builder, ub + 3),
            "set": lambda builder: write_scalar(builder, ub + 3, -2),
            "get_y": lambda builder: read_scalar(builder, y + 5),
            "set_y": lambda builder: write_scalar(builder, y + 5, -3),
            "get_w": lambda builder: read_scalar(builder, w + 5),
            "set_x": lambda builder: write_scalar(builder, x, 0),
            "get_past_end": lambda builder: read_scalar(builder, y + 64),
            "scan": lambda builder: [read_scalar(builder, x + index) for index in range(64)],
            "barrier": lambda builder: ck.pipe_barrier(builder, ck.ALL_PIPES),
            "sync_all": ck.sync_all,
            "publish": partial(emit_instruction, instruction=SetGmFlag(ck.SCALAR, 9)),
            "publish_store": partial(emit_instruction, instruction=SetGmFlag(ck.MTE3, 9)),
            "poll": partial(emit_instruction, instruction=WaitGmFlag(9)),
            "flush_y": partial(emit_instruction, instruction=ControlCache(FLUSH_LINE, y)),
            "flush_x": partial(emit_instruction, instruction=ControlCache(FLUSH_LINE, x)),
            "flush": partial(emit_instruction, instruction=ControlCache(FLUSH_CACHE, 0)),
            "drain": partial(emit_instruction, instruction=ControlCache(DRAIN_WRITES, 0)),
            "preload_y": partial(emit_instruction, instruction=ControlCache(PRELOAD_LINE, y)),
            "signal": lambda builder: ck.cross_core_set_flag(builder, 0, ck.MTE3, 0),
            "await": lambda builder: ck.cross_core_wait_flag(builder, 0),
        }

        def run_script(builder, core):
            for step in scripts[core].split():
                if step in steps:
                    steps[step](builder)
                else:
                    pipes = [ck.Pipe[name] for name in step.split("->")]
                    ck.set_flag(builder, *pipes, 0)
                    ck.wait_flag(builder, *pipes, 0)

        return run_script

    return PlannedKernel(declare, TENSORS, dtype, cube_cores, len(scripts) - cube_cores)


@pytest.mark.parametrize("dtype", ["int8", "int16", "int32", "int64"])
def test_write_scalar_stores_one_element(dtype):
    script = "load MTE2->SCALAR set SCALAR->MTE3 store MTE3->SCALAR set_y"
    x = np.arange(64, dtype=dtype)
    result = cs.simulate(make_kernel(script, dtype=dtype), inputs={"x": x, "y": np.zeros_like(x)})
    x[3], x[5] = -2, -3
    np.testing.assert_array_equal(result.outputs["y"], x)


@pytest.mark.parametrize(
    "scripts",
    [
        ["load MTE2->SCALAR get fill"],
        ["load MTE2->VECTOR fill VECTOR->SCALAR get set get set"],
        ["set SCALAR->MTE2 MTE2->VECTOR fill"],
        ["set barrier fill"],
        ["set drain fill"],
        ["fill VECTOR->MTE3 get_y store"],
        ["set_y get_y set_y SCALAR->MTE2 load_y"],
        ["set_y sync_all", "sync_all get_y"],
        ["set_y signal await", "signal await get_y"],
        ["get_y signal await", "signal await set_y"],
        ["get_y", "get_y"],
        ["poll get_y", "set_y publish", "poll load_y"],
        ["poll get_y", "load barrier store publish_store"],
    ],
)
def test_scalar_access_accepts_ordered_programs(scripts):
    kernel = make_kernel(*scripts)
    assert cs.estimate(kernel).cycles == cs.simulate(kernel).cycles > 0


@pytest.mark.parametrize(
    ("scripts", "message"),
    [
        (["load get"], "SCALAR reads it.*a flag from MTE2 to SCALAR"),
        (["load MTE2->VECTOR fill get"], "a flag from VECTOR to SCALAR"),
        (["set fill"], "SCALAR writes it.*a flag from SCALAR to VECTOR"),
        (["load MTE2->SCALAR set store"], "a flag from SCALAR to MTE3"),
        (["load barrier store set"], "write-after-read.*a flag from MTE3 to SCALAR"),
        (["load barrier store get_y"], "GM y.*a flag from MTE3 to SCALAR"),
        (["set_y load_y"], "GM y.*a flag from SCALAR to MTE2"),
        (["set_y", "get_y"], "race on element 5 of GM y.*SCALAR of core 1 reads"),
        (["signal set_y await", "signal await get_y"], "race on element 5 of GM y"),
        (["poll get_y", "load barrier store publish"], "race on element 5 of GM y"),
        (["get"], "undefined data: SCALAR consumes"),
        (["get_w"], "element 5 of GM w is undefined"),
        (["set_x"], "writes to an input"),
        (["get_past_end"], "overflows a tensor"),
    ],
)
def test_scalar_access_reports_hazards(scripts, message):
    with pytest.raises(cs.HazardError, match=f"(?s){message}"):
        cs.estimate(make_kernel(*scripts))


def test_scalar_access_runs_on_a_cube_core():
    inputs = dict.fromkeys("xy", np.zeros(64, np.int32))
    result = cs.simulate(make_kernel("get_y set_y", cube_cores=1), inputs=inputs)
    assert result.outputs["y"].tolist() == [0] * 5 + [-3] + [0] * 58


def test_scalar_access_cycles_follow_the_platform_fields():
    result = cs.estimate(make_kernel("set get scan scan"), timeline=True)
    miss_count = 64 * 4 // CHIP.scalar_cache_line_bytes
    gm_cycles = miss_count * CHIP.scalar_miss_cycles + (128 - miss_count) * CHIP.scalar_hit_cycles
    assert result.cycles == 2 * CHIP.scalar_ub_cycles + gm_cycles
    assert result.pipes["SCALAR"].busy_cycles == result.cycles
    assert cs.explain_result(result).critical_path_cycles == {"SCALAR": result.cycles}


@pytest.mark.parametrize(
    ("script", "miss_count"),
    [
        ("get_y flush_y get_y", 2),
        ("get_y flush get_y", 2),
        ("get_y flush_x get_y", 1),
        ("preload_y get_y get_y", 0),
    ],
)
def test_control_cache_decides_later_misses(script, miss_count):
    hit_cycles = (3 - miss_count) * CHIP.scalar_hit_cycles
    assert (
        cs.estimate(make_kernel(script)).cycles == hit_cycles + miss_count * CHIP.scalar_miss_cycles
    )


def test_gm_flag_delays_the_poller_until_the_set_arrives():
    kernel = make_kernel("poll load_y MTE2->SCALAR set barrier store", "set_y publish")
    result = cs.simulate(kernel, inputs=dict.fromkeys("xy", np.zeros(64, np.int32)))
    assert result.outputs["y"][:6].tolist() == [0, 0, 0, -2, 0, -3]
    arrival_cycle = (
        CHIP.scalar_miss_cycles + CHIP.flag_issue_cycles + CHIP.cross_core_latency_cycles
    )
    assert result.flag_stall_cycles["cross-core GM"] == arrival_cycle - CHIP.flag_issue_cycles
    path = cs.explain_result(result).critical_path_cycles
    assert path["cross-core flag"] == CHIP.cross_core_latency_cycles
    assert sum(path.values()) == result.cycles


def test_gm_flag_without_a_set_deadlocks():
    with pytest.raises(cs.DeadlockError, match=r"vector core 1 is blocked at .*WaitGmFlag"):
        cs.estimate(make_kernel("set_y", "poll"))
