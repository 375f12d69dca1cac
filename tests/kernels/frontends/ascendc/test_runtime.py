"""Scalar reads, auto-sync, buffers and failures of a running kernel."""

import re
from pathlib import Path

import attrs
import numpy as np
import pytest

import cubesim as cs
from cubesim import ascendc
from cubesim.kernels.frontends.ascendc import process

SOURCE = Path(__file__).with_name("runtime.cpp")
CASES = re.findall(r"\w+", re.search(r"enum Case \{(.*?)\}", SOURCE.read_text(), re.DOTALL)[1])
SHAPE = (3, 64)
X = np.arange(1, 193, dtype=np.float32).reshape(SHAPE)
INDICES = np.random.default_rng(0).permutation(192).astype(np.int32).reshape(SHAPE)
INPUTS = {"x": X, "indices": INDICES}


def load_case(name, **options):
    arguments = [
        ascendc.Input("x", SHAPE, "float32"),
        ascendc.Input("indices", SHAPE, "int32"),
        ascendc.Output("y", SHAPE, "float32"),
        ascendc.Workspace("workspace", SHAPE, "float32"),
        CASES.index(name),
    ]
    return ascendc.load_kernel(SOURCE, "run_case", block_count=3, arguments=arguments, **options)


def find_line(fragment):
    lines = SOURCE.read_text().splitlines()
    return f"runtime.cpp:{next(n for n, line in enumerate(lines, 1) if fragment in line)}"


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("COMPUTED_READ", 2 * X + 2 * X[:, :1]),
        ("UNRELATED_READ", X + INDICES[:, 3:4]),
        ("RAW_POINTERS", X + X.ravel()[INDICES]),
        ("SYNC_ALL_READ", np.broadcast_to(3 * np.roll(X, -1, axis=0)[:, :1], SHAPE)),
        ("DEPENDENT_VECTORS", 2 * X + 1),
        ("CORE_SIZES", X),
        ("RESET", X),
        ("SUM_WITHOUT_FLAG", np.hstack([X.sum(axis=1, keepdims=True), X[:, 1:]])),
        ("SUM_BITS", X.sum(axis=1, keepdims=True) * (np.arange(64) < 8)),
        ("MANY_TENSORS", X + 1),
    ],
)
def test_kernel_gives_expected_values_and_estimate_gives_equal_cycles(name, expected):
    kernel = load_case(name)
    result = cs.simulate(kernel, inputs=INPUTS)
    np.testing.assert_array_equal(result.outputs["y"], expected)
    assert cs.estimate(kernel, inputs=INPUTS).cycles == result.cycles


def test_estimate_needs_only_the_inputs_that_a_scalar_read_depends_on():
    kernel = load_case("UNRELATED_READ")
    cycles = cs.estimate(kernel, inputs={"indices": INDICES}).cycles
    assert cs.estimate(load_case("UNRELATED_READ", inputs={"indices": INDICES})).cycles == cycles
    with pytest.raises(cs.ProblemError, match=r"depends on 'indices', so"):
        cs.estimate(kernel, inputs={"x": X})


@pytest.mark.parametrize("name", ["COMPUTED_READ", "SYNC_ALL_READ"])
def test_estimate_names_the_input_behind_computed_data(name):
    with pytest.raises(cs.ProblemError, match=r"runtime.cpp:\d+ that depends on 'x', so"):
        cs.estimate(load_case(name))


def test_scalar_read_without_its_flag_is_a_race_unless_auto_sync_inserts_it():
    with pytest.raises(
        cs.HazardError, match=r"(?s)race on UB valueBuffer.*HardEvent::V_S"
    ) as error:
        cs.estimate(load_case("COMPUTED_READ", auto_sync=False), inputs=INPUTS)
    assert find_line("computed read") in str(error.value)
    result = cs.simulate(load_case("FLAGGED_READ", auto_sync=False), inputs=INPUTS)
    np.testing.assert_array_equal(result.outputs["y"], 2 * X + 2 * X[:, :1])


def test_auto_sync_adds_one_barrier_between_dependent_vector_calls():
    barrier_counts = [
        cs.estimate(load_case(name), inputs=INPUTS).instructions["PipeBarrier"]
        for name in ("UNRELATED_READ", "DEPENDENT_VECTORS")
    ]
    assert barrier_counts == [3, 6]  # each of the 3 cores also ends with one
    with pytest.raises(cs.HazardError, match=r"(?s)VECTOR reads it.*put PipeBarrier<PIPE_V>\(\)"):
        cs.estimate(load_case("DEPENDENT_VECTORS", auto_sync=False))


def test_occupancy_is_that_of_each_cores_own_buffers():
    usage = cs.estimate(load_case("CORE_SIZES")).buffers["UB"]
    assert usage.peak_bytes == 2 * 192  # the third block's two slots
    assert 0 < usage.mean_bytes < usage.peak_bytes


def test_only_queues_with_one_slot_get_the_double_buffering_hint():
    single, double = (cs.estimate(load_case(name)) for name in ("ONE_SLOT", "TWO_SLOTS"))
    assert double.cycles < 0.8 * single.cycles
    assert "Single UB buffers" in str(single)
    assert "Single UB buffers" not in str(double)


def test_report_names_the_queues_and_explanation_names_the_lines():
    result = cs.estimate(load_case("TWO_SLOTS"))
    assert re.search(r"in UB +inQueue 64 B, outQueue 64 B", str(result))
    cycles_by_line = cs.explain_result(result).critical_path_cycles_by_line
    assert sum(cycles_by_line.values()) == result.cycles
    assert find_line("DataCopy(input,") in {Path(line).name for line in cycles_by_line}


def test_blocks_that_wait_for_each_other_must_not_outnumber_the_cores():
    platform = attrs.evolve(cs.platform("Ascend910B1"), cube_cores=1, vector_cores=2)
    with pytest.raises(cs.ProblemError, match=r"at most 2 .*got 3: SyncAll needs all blocks"):
        cs.estimate(load_case("RESET"), platform=platform)


def test_overflow_names_the_slot_and_the_line():
    with pytest.raises(cs.HazardError, match=r"bytes 0 to 64 of UB passThrough\[0\]") as error:
        cs.estimate(load_case("SLOT_OVERFLOW"))
    assert find_line("// overflow") in str(error.value)


@pytest.mark.parametrize(
    ("name", "error_type", "message"),
    [
        ("UB_OVERFLOW", cs.TilingError, r"UB needs 200,000 bytes.*passThrough\[1\]"),
        ("EMPTY_DEQUE", cs.DeadlockError, find_line("case EMPTY_DEQUE") + "\n.*queue is empty"),
        ("NO_FREE_SLOT", cs.DeadlockError, find_line("case NO_FREE_SLOT") + "\n.*FreeTensor"),
        ("WILD_POINTER", cs.ProblemError, r"crashes after .*runtime.cpp:\d+ .*wild pointer"),
        ("RECURSION", cs.ProblemError, "stack overflow"),
        ("ENDLESS_LOOP", cs.LimitError, "limit of 1 s"),
        ("READ_PAST_END", cs.HazardError, "indices"),
        ("WRITE_TO_INPUT", cs.HazardError, "writes to an input; .* an Output or an InOut"),
        ("LEAKED_FLAG", cs.HazardError, "add its WaitFlag"),
        ("UNALLOCATED", cs.ProblemError, "before it is allocated"),
    ],
)
def test_faulty_kernel_raises_an_error_that_names_the_cause(name, error_type, message):
    with pytest.raises(error_type, match=message):
        cs.estimate(load_case(name, timeout=1), inputs=INPUTS)


def test_endless_calls_stop_at_the_spool_limit(monkeypatch):
    monkeypatch.setattr(process, "MAX_SPOOL_BYTES", 1 << 20)
    with pytest.raises(cs.LimitError, match=find_line("case ENDLESS_CALLS")):
        cs.estimate(load_case("ENDLESS_CALLS"))


def test_other_chips_are_refused():
    with pytest.raises(cs.ProblemError, match="only on A2 and A3"):
        cs.estimate(load_case("RESET"), platform="Ascend910A")
