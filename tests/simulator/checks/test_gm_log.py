"""GM log merging and the windowed sweep, compared with brute-force references."""

from collections import defaultdict

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from cubesim.simulator.checks import global_memory, gm_log
from cubesim.simulator.checks.state import ATOMIC_ADD, READ, WRITE, GmAccess
from cubesim.simulator.jit.records import allocate_records, concatenate_records
from cubesim.simulator.machine import PIPE_COUNT, TensorDescriptor


def make_writes(ranges):
    """Build GmAccess writes from rows of (start_byte, block_bytes, blocks, pitch_bytes)."""
    accesses = allocate_records(GmAccess, len(ranges))
    for field, column in zip(
        ("start_byte", "block_bytes", "blocks", "pitch_bytes"), np.transpose(ranges), strict=True
    ):
        accesses[field] = column
    accesses["tensor"], accesses["mode"], accesses["repeat_count"] = 1, WRITE, 1
    accesses["first_instruction"] = accesses["last_instruction"] = np.arange(len(ranges)) + 1
    return accesses


def build_log(ranges, batch_size, mode=WRITE):
    log, accesses = gm_log.GmLog(is_merging=True), make_writes(ranges)
    accesses["mode"] = mode
    for start in range(0, len(accesses), batch_size):
        log.extend(accesses[start : start + batch_size])
    return log.to_bytes()


def find_output_fault(entries, size_bytes):
    tensors = allocate_records(TensorDescriptor, 2)
    tensors[1]["start_byte"], tensors[1]["size_bytes"] = 512, size_bytes
    output_read = global_memory.HostAccess(1, READ, 0, tensors["size_bytes"][1])
    host = global_memory.make_host_accesses([output_read]).tobytes()
    return global_memory.find_fault(concatenate_records([host, entries], GmAccess), tensors)


@st.composite
def generate_write_patterns(draw):
    """Draw interleaved writes that cover each row exactly, then inject up to two errors."""
    width, phases, size = draw(st.integers(4, 9)), draw(st.integers(1, 4)), draw(st.integers(1, 3))
    rows = draw(st.integers(1, 30))
    ranges = [
        [(row * width + phase) * size, size, -((phase - width) // phases), phases * size]
        for row in range(rows)
        for phase in range(phases)
    ]
    for _ in range(draw(st.integers(0, 2))):
        mutated_range = draw(st.sampled_from(ranges))
        field = draw(st.sampled_from([0, 2]))
        mutated_range[field] = max(
            mutated_range[field] + draw(st.sampled_from([-1, 1])), field // 2
        )
    return draw(st.permutations(ranges)), rows * width * size


@given(
    case=generate_write_patterns(),
    capacity=st.sampled_from([2, 8, 64]),
    window=st.sampled_from([1, 999]),
)
def test_find_fault_matches_per_byte_write_counts(case, capacity, window):
    ranges, size_bytes = case
    counts = np.zeros(size_bytes + 64, int)
    for start, size, blocks, pitch in ranges:
        for block in range(blocks):
            counts[start + block * pitch :][:size] += 1
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(gm_log, "_INITIAL_CAPACITY", capacity)
        patch.setattr(global_memory, "_MAX_WINDOW_BLOCKS", window)
        fault = find_output_fault(build_log(ranges, 3), size_bytes)
    if counts[:size_bytes].max() > 1:
        assert fault.conflicting_access is not None
        assert counts[fault.byte] > 1
    elif counts.max() == 1 and counts[:size_bytes].min() == 0:
        assert (fault.conflicting_access, fault.byte) == (None, counts.argmin())
    elif counts.max() == 1:
        assert fault is None


@pytest.mark.parametrize("phases", [1, 2], ids=["with gaps", "contiguous"])
def test_gm_log_stays_bounded_for_long_scatter(phases):
    ranges = [
        (row * 640 + phase * 32, 32, 10, 64) for row in range(50_000) for phase in range(phases)
    ]
    assert len(concatenate_records([build_log(ranges, 256)], GmAccess)) < 1100


def test_gm_log_merges_long_reduction_into_one_range():
    ranges = [(64, 640, 1, 640), (320, 32, 10, 64)] * 10_000
    (merged,) = concatenate_records([build_log(ranges, 256, ATOMIC_ADD)], GmAccess)
    assert (merged["start_byte"], merged["block_bytes"]) == (64, 320 + 9 * 64 + 32 - 64)


def build_history(steps):
    """Return accesses by two cores' pipes, and the happens-before predecessors of each."""
    rows, predecessors, clocks, phase = [], defaultdict(set), defaultdict(dict), 0
    for core, pipe, mode, (start, size), waits in steps:
        phase += waits == "all cores"
        for index, (other_core, other_pipe, other_phase, *_) in enumerate(rows):
            if other_core == core and waits in (other_pipe, "all pipes"):
                clocks[core, pipe][other_pipe] = index + 1
            if other_phase < phase or (
                other_core == core and index < clocks[core, pipe].get(other_pipe, 0)
            ):
                predecessors[len(rows)].add(index)
        clock = [clocks[core, pipe].get(other_pipe, 0) for other_pipe in range(PIPE_COUNT)]
        rows.append((core, pipe, phase, mode, start, size, clock))
    accesses = make_writes([(start, size, 1, size) for *_, start, size, _ in rows])
    for field, column in {"core": 0, "pipe": 1, "phase": 2, "mode": 3, "vector_clock": 6}.items():
        accesses[field] = [row[column] for row in rows]
    return accesses, predecessors


STEPS = st.tuples(
    st.sampled_from([0] * 7 + [1]),
    st.integers(0, 1),
    st.sampled_from([WRITE, WRITE, READ, ATOMIC_ADD]),
    st.sampled_from([(0, 4), (0, 4), (0, 2), (2, 2)]),
    st.sampled_from(["all pipes"] * 6 + ["all cores"] * 2 + [0, 1, None]),
)


@settings(max_examples=400)
@given(st.lists(STEPS, min_size=1, max_size=10))
def test_find_fault_matches_pairwise_reference(steps):
    accesses, predecessors = build_history(steps)
    modes = accesses["mode"].tolist()
    byte_sets = [set(range(start, start + size)) for *_, (start, size), _ in steps]
    has_race = any(
        byte_sets[earlier] & byte_sets[later]
        and earlier not in predecessors[later]
        and (modes[earlier] != mode or mode == WRITE)
        for later, mode in enumerate(modes)
        for earlier in range(later)
    )
    has_undefined_read = any(
        byte_sets[later].difference(
            *(byte_sets[earlier] for earlier in predecessors[later] if modes[earlier] == WRITE)
        )
        for later, mode in enumerate(modes)
        if mode != WRITE
    )
    tensors = allocate_records(TensorDescriptor, 2)
    tensors[1]["size_bytes"] = 4
    fault = global_memory.find_fault(accesses, tensors)
    assert (fault is not None) == (has_race or has_undefined_read)
    assert (fault is not None and fault.conflicting_access is not None) == has_race


def test_find_fault_scales_to_300_000_workspace_reuses():
    """A pairwise comparison would take many minutes."""
    accesses = make_writes([(0, 512, 1, 512), (256, 256, 1, 256)] * 300_000)
    accesses["mode"][1::2] = READ
    accesses["vector_clock"][:, 0] = accesses["first_instruction"] - 1
    assert find_output_fault(accesses.tobytes(), 512) is None
