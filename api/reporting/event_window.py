"""One core's timeline events in a cycle window, with their spans, dependencies and occupancy."""

from typing import NamedTuple

import numpy as np

from cubesim.reporting.arguments import CycleWindow
from cubesim.reporting.core_info import list_used_memories
from cubesim.simulator import (
    FLAG_COUNT,
    INSTRUCTIONS,
    SCALAR,
    AcquireSlot,
    Array,
    CrossCoreSetFlag,
    CrossCoreWaitFlag,
    MemoryPlan,
    OccupancyCurve,
    PipeBarrier,
    SetFlag,
    SetGmFlag,
    SyncAll,
    TimelineEvent,
    WaitFlag,
    WaitGmFlag,
    compute_occupancy_curve,
    concatenate_records,
    get_occupancy_changes,
)

SET_FLAG_OPCODE, WAIT_FLAG_OPCODE = INSTRUCTIONS.index(SetFlag), INSTRUCTIONS.index(WaitFlag)
IS_SET_OPCODE = np.array([cls in (SetFlag, CrossCoreSetFlag, SetGmFlag) for cls in INSTRUCTIONS])
IS_WAIT_OPCODE = np.array(
    [cls in (WaitFlag, CrossCoreWaitFlag, WaitGmFlag) for cls in INSTRUCTIONS]
)
# By opcode: whether the instruction computes or copies ("work"), as opposed to synchronizing.
IS_WORK_OPCODE = ~(IS_SET_OPCODE | IS_WAIT_OPCODE) & np.array(
    [cls not in (AcquireSlot, PipeBarrier, SyncAll) for cls in INSTRUCTIONS]
)


class PipeSpans(NamedTuple):
    """Non-overlapping intervals on one pipe. `indices` refer to `EventWindow.events`."""

    indices: Array
    start_cycles: Array
    end_cycles: Array


class FlagDependencies(NamedTuple):
    """Indices into `EventWindow.events`, with one element per SetFlag and WaitFlag pair."""

    producers: Array  # the last work instruction before the SetFlag
    set_flags: Array
    consumers: Array  # the first work instruction after the WaitFlag


class EventWindow:
    """Collects the events of one core that overlap `window`.

    Call `add_events` in program order, then `finalize`, which sets the two arrays.
    """

    events: Array
    instruction_numbers: Array  # 1-based, as in a program listing

    def __init__(self, plan: MemoryPlan, core: int, window: CycleWindow) -> None:
        self.window, self.event_count, self._plan = window, 0, plan
        self._event_chunks: list[bytes] = []
        self._number_chunks = [np.zeros(0, np.int64)]
        self._observed_count = 0
        # The state at the start of the window.
        self._pending_set_counts = np.zeros(FLAG_COUNT, np.int64)
        self._initial_live_bytes = dict.fromkeys(list_used_memories(plan, core), 0)

    def add_events(self, events: Array) -> None:
        is_before = events["end_cycle"] < self.window.start_cycle
        indices = np.flatnonzero(~is_before & (events["fetch_cycle"] <= self.window.end_cycle))
        self._event_chunks.append(events.take(indices).tobytes())
        self._number_chunks.append(self._observed_count + 1 + indices)
        self._observed_count += len(events)
        self.event_count += len(indices)
        if not is_before.any():
            return
        for opcode, sign in ((SET_FLAG_OPCODE, 1), (WAIT_FLAG_OPCODE, -1)):
            flags = events["flag"][is_before & (events["opcode"] == opcode)]
            self._pending_set_counts += sign * np.bincount(flags, minlength=FLAG_COUNT)
        for memory in self._initial_live_bytes:
            cycles, deltas = get_occupancy_changes(self._plan, events, memory)
            self._initial_live_bytes[memory] += int(deltas[cycles < self.window.start_cycle].sum())

    def finalize(self, always_live_bytes: Array) -> None:
        """Concatenate the events, and add each memory's bytes that are live for the whole run."""
        self.events = concatenate_records(self._event_chunks, TimelineEvent)
        self.instruction_numbers = np.concatenate(self._number_chunks)
        self._event_chunks.clear()
        for memory in self._initial_live_bytes:
            self._initial_live_bytes[memory] += int(always_live_bytes[memory])

    def get_busy_spans(self, pipe: int) -> PipeSpans:
        """Return one span per work instruction, truncated at the start of the next one.

        For SCALAR, return one span per sequence of instructions issued back to back.
        """
        events = self.events
        if pipe == SCALAR:
            indices = np.flatnonzero(events["issue_cycle"] > events["fetch_cycle"])
            starts, ends = events["fetch_cycle"][indices], events["issue_cycle"][indices]
            is_first = starts > np.append(-1, ends)[:-1]
            is_last = np.roll(is_first, -1)
            return self._clip_spans(indices[is_first], starts[is_first], ends[is_last])
        indices = self._find_work_indices(pipe)
        starts, ends = events["start_cycle"][indices], events["end_cycle"][indices]
        ends[:-1] = np.minimum(ends[:-1], starts[1:])
        return self._clip_spans(indices, starts, ends)

    def get_stall_spans(self, pipe: int) -> PipeSpans:
        """Return the spans in which a flag or barrier blocks `pipe` with nothing in flight."""
        events = self.events
        indices = np.flatnonzero((events["pipe"] == pipe) & ~IS_SET_OPCODE[events["opcode"]])
        ends = events["end_cycle"][indices]
        drained_cycles = np.maximum.accumulate(np.append(0, ends))[:-1]
        starts = np.maximum(drained_cycles, events["issue_cycle"][indices])
        is_stall = ~IS_WORK_OPCODE[events["opcode"][indices]] & (starts < ends)
        return self._clip_spans(indices[is_stall], starts[is_stall], ends[is_stall])

    def get_flag_dependencies(self) -> FlagDependencies:
        """Return the dependencies, keeping the last flag for each (producer, consumer) pair."""
        flags, opcodes, pipes = (self.events[name] for name in ("flag", "opcode", "pipe"))
        all_sets = np.flatnonzero(opcodes == SET_FLAG_OPCODE)
        all_waits = np.flatnonzero(opcodes == WAIT_FLAG_OPCODE)
        set_flags, wait_flags = flags[all_sets], flags[all_waits]
        work_by_pipe = [self._find_work_indices(pipe) for pipe in range(SCALAR + 1)]
        chunks = [np.zeros((len(FlagDependencies._fields), 0), np.int64)]
        for flag in np.intersect1d(set_flags, wait_flags):
            sets, waits = all_sets[set_flags == flag], all_waits[wait_flags == flag]
            source_work, target_work = work_by_pipe[pipes[sets[0]]], work_by_pipe[pipes[waits[0]]]
            # Skip the waits whose SetFlag precedes the window, and pair the others in order.
            waits = waits[self._pending_set_counts[flag] :][: len(sets)]
            sets = sets[: len(waits)]
            before, after = source_work.searchsorted(sets) - 1, target_work.searchsorted(waits)
            is_valid = (before >= 0) & (after < len(target_work))
            producers, consumers = source_work[before[is_valid]], target_work[after[is_valid]]
            chunks.append(np.array([producers, sets[is_valid], consumers]))
        columns = np.hstack(chunks)
        producers, sets, consumers = columns[:, np.argsort(-columns[1])]
        _, unique = np.unique(producers * len(flags) + consumers, return_index=True)
        return FlagDependencies(producers[unique], sets[unique], consumers[unique])

    def get_occupancy(self, memory: int) -> OccupancyCurve:
        """Return the live bytes of `memory` within the window."""
        initial_bytes = self._initial_live_bytes[memory]
        curve = compute_occupancy_curve(self._plan, self.events, memory, initial_bytes)
        start = curve.cycles.searchsorted(self.window.start_cycle, "right") - 1
        end = curve.cycles.searchsorted(self.window.end_cycle)
        cycles = np.maximum(curve.cycles[start:end], self.window.start_cycle)
        return OccupancyCurve(cycles, curve.live_bytes[start:end])

    def _find_work_indices(self, pipe: int) -> Array:
        return np.flatnonzero((self.events["pipe"] == pipe) & IS_WORK_OPCODE[self.events["opcode"]])

    def _clip_spans(self, indices: Array, starts: Array, ends: Array) -> PipeSpans:
        overlaps = (ends > self.window.start_cycle) & (starts < self.window.end_cycle)
        starts, ends = (np.clip(cycles[overlaps], *self.window) for cycles in (starts, ends))
        return PipeSpans(indices[overlaps], starts, ends)
