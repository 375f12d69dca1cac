"""Forward propagation of critical paths through one core's timeline events.

A path is a row of integers: its end cycle, its cycles by cause, and its cycles by source line. Each
clock of the timing model has the path that determined it. An event's timestamps show which clock
it waited for, so it extends that clock's path, and no event needs to be retained.
"""

from cubesim.simulator.encoding import INSTRUCTIONS
from cubesim.simulator.instructions.cross_core import (
    CrossCoreSetFlag,
    CrossCoreWaitFlag,
    SetGmFlag,
    WaitGmFlag,
)
from cubesim.simulator.instructions.sync import PipeBarrier, SetFlag, SyncAll, WaitFlag
from cubesim.simulator.jit.decorators import jit_entry_point, jit_noinline, jitable
from cubesim.simulator.jit.records import Array, make_array_field
from cubesim.simulator.machine import (
    FIRST_CROSS_CORE_FLAG,
    FLAG_COUNT,
    PIPE_NAMES,
    QUEUED_PIPE_COUNT,
    SCALAR,
)
from cubesim.simulator.timing.state import TimelineEvent

CAUSE_NAMES = (*PIPE_NAMES, "barrier", "sync_all", "cross-core flag")
BARRIER_CAUSE, SYNC_ALL_CAUSE, CROSS_CORE_CAUSE = range(len(PIPE_NAMES), len(CAUSE_NAMES))

# The columns of a path
END_CYCLE, FIRST_CAUSE = 0, 1
FIRST_LINE = FIRST_CAUSE + len(CAUSE_NAMES)

# The rows of a core's table. Those after SCALAR_ROW are offsets, to which an index is added.
SCALAR_ROW = 0
_START_ROWS = 1  # by pipe: the latest cycle at which an entry started or a barrier ended
_WORK_ROWS = _START_ROWS + QUEUED_PIPE_COUNT  # by pipe: the start of the latest copy or computation
_DONE_ROWS = _WORK_ROWS + QUEUED_PIPE_COUNT  # by pipe: the completion of all started entries
FLAG_ROWS = _DONE_ROWS + QUEUED_PIPE_COUNT  # by flag: its latest set
_QUEUE_ROWS = FLAG_ROWS + FLAG_COUNT  # by ring index and then pipe: the start of a queue entry

_SET_FLAG, _WAIT_FLAG, _PIPE_BARRIER, SYNC_ALL_OPCODE = map(
    INSTRUCTIONS.index, (SetFlag, WaitFlag, PipeBarrier, SyncAll)
)
CROSS_CORE_SET_OPCODES = tuple(map(INSTRUCTIONS.index, (CrossCoreSetFlag, SetGmFlag)))
CROSS_CORE_WAIT_OPCODES = tuple(map(INSTRUCTIONS.index, (CrossCoreWaitFlag, WaitGmFlag)))
_SET_OPCODES = (_SET_FLAG, *CROSS_CORE_SET_OPCODES)


class PropagationState:
    """The state of one core besides its paths."""

    queue_depth: int
    ring_indices: Array = make_array_field(int, QUEUED_PIPE_COUNT)
    work_lines: Array = make_array_field(int, QUEUED_PIPE_COUNT)  # of the paths in _WORK_ROWS
    flag_sources: Array = make_array_field(int, FIRST_CROSS_CORE_FLAG)  # pipes, by flag index


def count_rows(queue_depth: int) -> int:
    """Return the row count of one core's table of paths."""
    return _QUEUE_ROWS + queue_depth * QUEUED_PIPE_COUNT


@jitable
def extend_path(path: Array, end_cycle: int, cause: int, line: int) -> None:
    """Extend `path` to `end_cycle`, and attribute the added cycles to `cause` and `line`."""
    cycles = end_cycle - path[END_CYCLE]
    path[END_CYCLE] = end_cycle
    path[FIRST_CAUSE + cause] += cycles
    path[FIRST_LINE + line] += cycles


@jit_noinline
def _copy_path(paths: Array, target_row: int, source_row: int) -> None:
    for column in range(paths.shape[1]):
        paths[target_row, column] = paths[source_row, column]


@jitable
def find_latest_row(paths: Array) -> int:
    """Return the row of the path on which all of the core's instructions so far complete."""
    latest_row = SCALAR_ROW
    for row in range(_START_ROWS, FLAG_ROWS):
        if paths[row, END_CYCLE] > paths[latest_row, END_CYCLE]:
            latest_row = row
    return latest_row


@jit_entry_point
def propagate_paths(states: Array, paths: Array, events: Array, lines: Array) -> int:
    """Apply `events`, whose line indices are `lines`, and return the number applied.

    It stops after an event that involves other cores, which the caller completes.
    """
    state = states[0]
    for index in range(len(events)):
        event, line = events[index], lines[index]
        if event.pipe == SCALAR:
            _apply_scalar_event(state, paths, event, line)
        else:
            _apply_queued_event(state, paths, event, line)
        if event.opcode == SYNC_ALL_OPCODE or event.flag >= FIRST_CROSS_CORE_FLAG:
            return index + 1
    return len(events)


@jitable
def _apply_scalar_event(
    state: PropagationState, paths: Array, event: TimelineEvent, line: int
) -> None:
    extend_path(paths[SCALAR_ROW], event.issue_cycle, SCALAR, line)
    if event.opcode in _SET_OPCODES:
        _copy_path(paths, FLAG_ROWS + event.flag, SCALAR_ROW)
    elif event.opcode == _WAIT_FLAG:
        if event.end_cycle > event.issue_cycle:
            _follow_flag(state, paths, SCALAR_ROW, event, line)
    elif event.opcode in (_PIPE_BARRIER, SYNC_ALL_OPCODE):
        _copy_path(paths, SCALAR_ROW, find_latest_row(paths))
        if event.opcode == _PIPE_BARRIER:
            extend_path(paths[SCALAR_ROW], event.end_cycle, BARRIER_CAUSE, line)


@jitable
def _apply_queued_event(
    state: PropagationState, paths: Array, event: TimelineEvent, line: int
) -> None:
    pipe, start_row, done_row = event.pipe, _START_ROWS + event.pipe, _DONE_ROWS + event.pipe
    entry_row = _QUEUE_ROWS + state.ring_indices[pipe] * QUEUED_PIPE_COUNT + pipe
    state.ring_indices[pipe] = (state.ring_indices[pipe] + 1) % state.queue_depth
    if event.fetch_cycle > paths[SCALAR_ROW, END_CYCLE]:  # the queue was full
        _copy_path(paths, SCALAR_ROW, entry_row)
    extend_path(paths[SCALAR_ROW], event.issue_cycle, SCALAR, line)
    _find_start_path(state, paths, entry_row, event, line)
    if event.opcode in _SET_OPCODES:
        is_at_start = event.end_cycle == event.start_cycle
        _copy_path(paths, FLAG_ROWS + event.flag, entry_row if is_at_start else done_row)
        return
    _copy_path(paths, start_row, entry_row)
    if event.opcode == _PIPE_BARRIER:
        if paths[done_row, END_CYCLE] > event.start_cycle:
            _copy_path(paths, start_row, done_row)
        extend_path(paths[start_row], event.end_cycle, BARRIER_CAUSE, line)
    elif event.opcode != _WAIT_FLAG:
        _copy_path(paths, _WORK_ROWS + pipe, entry_row)
        state.work_lines[pipe] = line
        if event.end_cycle > paths[done_row, END_CYCLE]:
            _copy_path(paths, done_row, entry_row)
            extend_path(paths[done_row], event.end_cycle, pipe, line)


@jitable
def _find_start_path(
    state: PropagationState, paths: Array, row: int, event: TimelineEvent, line: int
) -> None:
    """Store in `row` the path that ends at the start of a queued event."""
    pipe, cycle = event.pipe, event.start_cycle
    if cycle == paths[_START_ROWS + pipe, END_CYCLE]:
        _copy_path(paths, row, _START_ROWS + pipe)
    elif cycle == event.issue_cycle:
        _copy_path(paths, row, SCALAR_ROW)
    elif event.opcode == _WAIT_FLAG and (
        cycle == paths[FLAG_ROWS + event.flag, END_CYCLE]
        or cycle > paths[_DONE_ROWS + pipe, END_CYCLE]
    ):
        _follow_flag(state, paths, row, event, line)
    else:  # the previous copy or computation occupied the pipe
        _copy_path(paths, row, _WORK_ROWS + pipe)
        extend_path(paths[row], cycle, pipe, state.work_lines[pipe])


@jitable
def _follow_flag(
    state: PropagationState, paths: Array, row: int, event: TimelineEvent, line: int
) -> None:
    """Store in `row` the path through the flag that a WaitFlag was blocked by.

    If the set follows the wait in program order, its path is not yet known. The cycles since the
    wait was issued are then attributed to the flag's source pipe.
    """
    flag_row = FLAG_ROWS + event.flag
    is_known = paths[flag_row, END_CYCLE] == event.end_cycle
    _copy_path(paths, row, flag_row if is_known else SCALAR_ROW)
    extend_path(paths[row], event.end_cycle, state.flag_sources[event.flag], line)
