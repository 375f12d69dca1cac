"""write_trace, checked against a hand-computed schedule and against the result's totals."""

import tracemalloc
from itertools import pairwise

import pytest

import cubesim as cs
from cubesim.platforms.part_names import translate_part_names
from cubesim.reporting import trace as trace_module
from cubesim.simulator import TimingRun
from tests.support.report_cases import (
    LAYER,
    RESULT_FACTORIES,
    ParsedTrace,
    estimate_small_tiles,
    estimate_two_slot_kernel,
)

CORE = "cube core 0"


def test_write_trace_matches_hand_computed_schedule(tmp_path):
    trace = ParsedTrace(estimate_two_slot_kernel(), tmp_path)
    assert [pipe for _, pipe in trace.slices] == ["SCALAR", "MTE2", "MTE1", "CUBE", "FIXP", "MTE3"]
    assert trace.get_spans(CORE, "MTE2", "work") == [(0, 64), (64, 228), (292, 456)]
    assert trace.get_spans(CORE, "MTE2", "stall") == [(228, 292), (456, 584)]
    assert trace.get_spans(CORE, "MTE1", "work") == [(164, 292), (292, 420), (456, 584)]
    assert trace.get_spans(CORE, "MTE1", "stall") == [(0, 164), (420, 456)]
    assert trace.counters == {
        (CORE, "L1"): [(0, 8192), (64, 16384), (292, 16384), (420, 8192)],
        (CORE, "L0A"): [(0, 32768)],
    }
    # The prologue has two flags, and a tile has seven instructions.
    copies, fills = (4, 11, 18), (7, 14, 21)
    pairs = [*zip(copies, fills, strict=True), (fills[0], copies[2])]
    assert trace.get_flows() == {(CORE, *pair) for pair in pairs}
    last_copy = trace.slices[CORE, "MTE2"][2]
    assert last_copy["name"] == "DataCopy"
    assert last_copy["args"]["operands"].startswith("dst=staged[0], src=x+8192")
    assert "report_cases.py:" in last_copy["args"]["source"]


def test_write_trace_ignores_later_changes_to_kernel_closure(tmp_path):
    tile_count = [3]
    result = estimate_two_slot_kernel(tile_count)
    tile_count[0] = 5
    assert len(ParsedTrace(result, tmp_path).get_spans(CORE, "MTE2", "work")) == 3


@pytest.mark.parametrize("run", RESULT_FACTORIES)
def test_write_trace_sums_to_result_totals(run, tmp_path):
    result = RESULT_FACTORIES[run]()
    trace = ParsedTrace(result, tmp_path)
    assert len(trace.cores) == result.cores_used
    for core, pipe in trace.slices:
        spans = trace.get_spans(core, pipe, "work", "issue", "stall")
        assert all(left[1] <= right[0] for left, right in pairwise(spans))
    assert all(source < target for _, source, target in trace.get_flows())
    slowest = f"core {result.core_cycles.index(result.cycles)}"
    for core in (core for core in trace.cores if core.endswith(slowest)):
        for name, usage in result.pipes.items():
            slices = trace.slices.get((core, translate_part_names(result.platform, name)), [])
            busy = [event for event in slices if event["cat"] != "stall"]
            waits = [event for event in slices if event["name"].startswith("WaitFlag")]
            assert sum(event["end"] - event["start"] for event in busy) == usage.busy_cycles
            assert sum(event["end"] - event["start"] for event in waits) == sum(
                cycles for cause, cycles in usage.stall_cycles.items() if cause.endswith("flag")
            )
        usages = {
            translate_part_names(result.platform, name): usage
            for name, usage in result.buffers.items()
        }
        for (counter_core, memory), samples in trace.counters.items():
            steps = pairwise([*samples, (result.cycles, 0)])
            area = sum(size * (end - start) for (start, size), (end, _) in steps)
            assert counter_core != core or area == pytest.approx(
                usages[memory].mean_bytes * result.cycles
            )


def test_write_trace_rounds_to_nanoseconds_without_overlap(tmp_path):
    result = cs.estimate(cs.Conv3dBackpropInput(**LAYER), cores=2)
    trace = ParsedTrace(result, tmp_path)
    spans = {key: trace.get_spans(*key, "work", "issue", "stall") for key in trace.slices}
    assert all(a[0] < a[1] <= b[0] for track in spans.values() for a, b in pairwise(track))
    last_ns = max(track[-1][1] for track in spans.values() if track)
    assert last_ns == round(result.cycles * 1000 / result.platform.clock_mhz)


def test_write_trace_window_matches_full_trace(tmp_path):
    result, core = estimate_small_tiles(k=4096), "cube core 1"
    full_trace = ParsedTrace(result, tmp_path)
    for start, end in [(result.cycles // 2, result.cycles // 2 + 777), (1, 2), (0, 900)]:
        selection = ParsedTrace(result, tmp_path, cores=1, window_cycles=(start, end))
        assert selection.cores == [core]
        for key in selection.slices:
            for categories in (("work", "issue"), ("stall",)):
                overlapping = [
                    (a, b)
                    for a, b in full_trace.get_spans(*key, *categories)
                    if b > start and a < end
                ]
                assert selection.get_spans(*key, *categories) == [
                    (max(a, start), min(b, end)) for a, b in overlapping
                ]
        for key, samples in selection.counters.items():
            first = [size for ns, size in full_trace.counters[key] if ns <= start][-1]
            later = [sample for sample in full_trace.counters[key] if start < sample[0] < end]
            assert samples == [(start, first), *later]
        work = [
            event
            for slices in selection.slices.values()
            for event in slices
            if event["cat"] == "work"
        ]
        visible_numbers = {event["args"]["instruction"] for event in work}
        expected = {
            flow
            for flow in full_trace.get_flows()
            if flow[0] == core and set(flow[1:]) <= visible_numbers
        }
        assert selection.get_flows() == expected


def test_write_trace_operands_match_listing(tmp_path):
    result = estimate_small_tiles(k=4096)
    listing = list(result.job.get_program().listing(0))
    selection = ParsedTrace(result, tmp_path, cores=[0], window_cycles=(result.cycles - 2000, None))
    work = [
        event for slices in selection.slices.values() for event in slices if event["cat"] == "work"
    ]
    assert len(work) > 10
    for event in work:
        line = listing[event["args"]["instruction"] - 1]
        assert line.endswith(f" {event['name']}({event['args']['operands']})")


def test_write_trace_window_bounds_memory_and_stops_early(tmp_path, monkeypatch):
    result = estimate_small_tiles(k=1 << 17)
    instructions = sum(result.instructions.values())
    cs.write_trace(result, tmp_path / "warm.json", window_cycles=(0, 10))
    tracemalloc.start()
    cs.write_trace(result, tmp_path / "late.json", window_cycles=(result.cycles - 500, None))
    _, peak_bytes = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert peak_bytes < 8 * instructions  # a timeline takes 64 bytes per instruction

    batches, load_batch = [], TimingRun.load_batch
    monkeypatch.setattr(TimingRun, "load_batch", lambda *call: batches.append(load_batch(*call)))
    cs.write_trace(result, tmp_path / "early.json", window_cycles=(0, 500))
    assert len(batches) < 10


@pytest.mark.parametrize("selection", [{}, {"cores": [0]}, {"window_cycles": (5, None)}])
def test_write_trace_rejects_oversized_trace_and_preserves_file(selection, tmp_path, monkeypatch):
    monkeypatch.setattr(trace_module, "MAX_TRACE_INSTRUCTIONS", 1000)
    path = tmp_path / "trace.json"
    path.write_text("old")
    with pytest.raises(
        cs.ProblemError, match=r"at most 1,000 instr.*from cycle 0 to \d+$"
    ) as error:
        cs.write_trace(estimate_small_tiles(), path, **selection)
    assert path.read_text() == "old"
    suggested_cycle = int(str(error.value).split()[-1])
    assert ParsedTrace(
        estimate_small_tiles(), tmp_path, cores=0, window_cycles=(0, suggested_cycle)
    ).get_flows()


@pytest.mark.parametrize(
    ("selection", "message"),
    [
        ({"cores": [1]}, r"cores must be in \[0, 0\], got 1"),
        ({"cores": "0"}, "must be an integer"),
        ({"cores": []}, "cores is empty"),
        ({"window_cycles": 100}, r"\(start, end\)"),
        ({"window_cycles": (-1, 100)}, "non-negative integer"),
        ({"window_cycles": (0, 0.5)}, "non-negative integer"),
        ({"window_cycles": (100, 100)}, "is empty"),
        ({"window_cycles": (584, None)}, "less than the run's 584 cycles"),
    ],
)
def test_write_trace_rejects_invalid_selection(selection, message, tmp_path):
    with pytest.raises(cs.ProblemError, match=message):
        cs.write_trace(estimate_two_slot_kernel(), tmp_path / "trace.json", **selection)
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize("write", ["write_trace", "write_pipe_utilization"])
def test_writers_reject_invalid_result_or_path(write, tmp_path):
    with pytest.raises(cs.ProblemError, match="got Matmul"):
        getattr(cs, write)(cs.Matmul(m=1, n=1, k=1), tmp_path / "file")
    with pytest.raises(cs.CubesimError, match=r"cannot write .*absent"):
        getattr(cs, write)(estimate_two_slot_kernel(), tmp_path / "absent" / "file")
