"""The critical path of a run: the chain of dependent instructions that ends at its last cycle."""

from collections import deque
from functools import partial
from typing import NamedTuple

import numpy as np

from cubesim.simulator.engine.compiled_driver import run_to_completion
from cubesim.simulator.engine.path_propagation import (
    CAUSE_NAMES,
    CROSS_CORE_CAUSE,
    CROSS_CORE_SET_OPCODES,
    CROSS_CORE_WAIT_OPCODES,
    END_CYCLE,
    FIRST_CAUSE,
    FIRST_LINE,
    FLAG_ROWS,
    SCALAR_ROW,
    SYNC_ALL_CAUSE,
    SYNC_ALL_OPCODE,
    PropagationState,
    count_rows,
    extend_path,
    find_latest_row,
    propagate_paths,
)
from cubesim.simulator.engine.timing_run import L2State, TimingRun
from cubesim.simulator.jit.records import Array, allocate_records, concatenate_records
from cubesim.simulator.machine import FIRST_CROSS_CORE_FLAG, get_flag_pipes
from cubesim.simulator.program.batches import Program
from cubesim.simulator.timing.state import TimelineEvent

_FLAG_SOURCES = [get_flag_pipes(flag)[0] for flag in range(FIRST_CROSS_CORE_FLAG)]
_MAX_UNPRUNED_SIGNAL_COUNT = 1024
_NO_SOURCE_LINE = "queue setup and teardown"


class CriticalPath(NamedTuple):
    """Two partitions of a run's cycles, in descending order and without zeros."""

    cycles_by_cause: dict[str, int]
    cycles_by_line: dict[str, int]  # empty unless the program has source lines


def find_critical_path(program: Program, l2: L2State) -> CriticalPath:
    """Time `program` and return its critical path. Memory does not grow with the run's length."""
    run = _TracedRun(program, l2)
    run_to_completion(run)
    ends = (core.paths[find_latest_row(core.paths)] for core in run.traced_cores)
    path = max(ends, key=lambda path: path[END_CYCLE])
    return CriticalPath(
        _rank_cycles(CAUSE_NAMES, path[FIRST_CAUSE:FIRST_LINE]),
        _rank_cycles(run.line_names, path[FIRST_LINE:]),
    )


def _rank_cycles(names: tuple[str, ...], cycles: Array) -> dict[str, int]:
    items = sorted(zip(names, cycles.tolist(), strict=False), key=lambda item: -item[1])
    return {name: count for name, count in items if count}


class _TracedCore:
    """The paths of one core, and its events that wait for those of other cores."""

    def __init__(self, queue_depth: int, line_count: int) -> None:
        self.paths = np.zeros((count_rows(queue_depth), FIRST_LINE + line_count), np.int64)
        self.pending_chunks: deque[tuple[Array, Array]] = deque()  # (events, line indices)
        self.received_count = 0
        self.is_blocked = False
        self._state = allocate_records(PropagationState)
        self._state["queue_depth"], self._state["flag_sources"] = queue_depth, _FLAG_SOURCES

    @property
    def scalar_cycle(self) -> int:
        return int(self.paths[SCALAR_ROW, END_CYCLE])

    def apply_events(self) -> tuple[np.void, int]:
        """Apply the oldest chunk up to a cross-core event. Return the last event and its line."""
        events, lines = self.pending_chunks.popleft()
        count = propagate_paths(self._state, self.paths, events, lines)
        if count < len(events):
            self.pending_chunks.appendleft((events[count:], lines[count:]))
        return events[count - 1], int(lines[count - 1])


class _TracedRun(TimingRun):
    """A timing run that propagates paths as the events of its cores become final.

    A cross-core wait is matched to the set of its flag that arrives at the cycle in which the wait
    ends. If several do, their paths are equally long, and any one is used.
    """

    def __init__(self, program: Program, l2: L2State) -> None:
        cores = range(len(program.layout.cores))
        observers = {core: [partial(self._add_events, core)] for core in cores}
        super().__init__(program, l2, observers=observers)
        self._get_source_line, lines = program.get_source_line, program.list_source_lines()
        self._line_indices = {line: index for index, line in enumerate(lines)}
        self.line_names = tuple(line or _NO_SOURCE_LINE for line in lines)
        queue_depth = program.layout.platform.queue_depth
        self.traced_cores = [_TracedCore(queue_depth, max(len(lines), 1)) for _ in cores]
        self._runnable_cores = deque[_TracedCore]()
        self._cores_at_sync: list[tuple[_TracedCore, int]] = []  # with their line indices
        # Both by (arrival cycle, flag index)
        self._signal_paths: dict[tuple[int, int], Array] = {}
        self._waiting_cores: dict[tuple[int, int], list[_TracedCore]] = {}

    def load_batch(self, core: int) -> None:
        super().load_batch(core)
        has_backlog = len(self.traced_cores[core].pending_chunks) > 1
        if self.trace and (has_backlog or len(self._signal_paths) > _MAX_UNPRUNED_SIGNAL_COUNT):
            self._prune_signals(self.trace.flush_finished_cores())

    def _prune_signals(self, finished_cores: list[int]) -> None:
        """Discard the signals that arrive too early to delay any remaining wait."""
        cycles = (
            core.scalar_cycle
            for index, core in enumerate(self.traced_cores)
            if core.pending_chunks or index not in finished_cores
        )
        min_cycle = min(cycles, default=0)
        self._signal_paths = {
            key: path for key, path in self._signal_paths.items() if key[0] > min_cycle
        }

    def _add_events(self, core_index: int, events: Array) -> None:
        core, lines = self.traced_cores[core_index], np.zeros(len(events), np.int64)
        if self._line_indices:
            numbers = range(core.received_count + 1, core.received_count + len(events) + 1)
            sources = (self._get_source_line(core_index, number) for number in numbers)
            lines[:] = [self._line_indices[line or ""] for line in sources]
        core.received_count += len(events)
        core.pending_chunks.append((concatenate_records([events.tobytes()], TimelineEvent), lines))
        self._runnable_cores.append(core)
        while self._runnable_cores:
            self._advance_core(self._runnable_cores.popleft())

    def _advance_core(self, core: _TracedCore) -> None:
        while core.pending_chunks and not core.is_blocked:
            event, line = core.apply_events()
            opcode, end_cycle, flag = map(int, (event["opcode"], event["end_cycle"], event["flag"]))
            if opcode == SYNC_ALL_OPCODE:
                self._arrive_at_sync(core, end_cycle, line)
            elif opcode in CROSS_CORE_SET_OPCODES:
                path = core.paths[FLAG_ROWS + flag].copy()
                end_cycle += self.layout.platform.cross_core_latency_cycles
                extend_path(path, end_cycle, CROSS_CORE_CAUSE, line)
                self._signal_paths[end_cycle, flag] = path
                self._resume_cores(self._waiting_cores.pop((end_cycle, flag), []), path)
            elif opcode in CROSS_CORE_WAIT_OPCODES and end_cycle > core.scalar_cycle:
                if (end_cycle, flag) in self._signal_paths:
                    core.paths[SCALAR_ROW] = self._signal_paths[end_cycle, flag]
                else:
                    core.is_blocked = True
                    self._waiting_cores.setdefault((end_cycle, flag), []).append(core)

    def _arrive_at_sync(self, core: _TracedCore, end_cycle: int, line: int) -> None:
        """Block `core`. Once all have arrived, they continue from the path of the latest."""
        core.is_blocked = True
        self._cores_at_sync.append((core, line))
        if len(self._cores_at_sync) == len(self.traced_cores):
            core, line = max(self._cores_at_sync, key=lambda item: item[0].scalar_cycle)
            path = core.paths[SCALAR_ROW].copy()
            extend_path(path, end_cycle, SYNC_ALL_CAUSE, line)
            self._cores_at_sync.clear()
            self._resume_cores(self.traced_cores, path)

    def _resume_cores(self, cores: list[_TracedCore], path: Array) -> None:
        for core in cores:
            core.paths[SCALAR_ROW], core.is_blocked = path, False
        self._runnable_cores += cores
