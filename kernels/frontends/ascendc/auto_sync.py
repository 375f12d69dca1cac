"""The synchronization that the vendor's compiler inserts on a vector core (--cce-auto-sync).

It orders dependent vector instructions, and scalar accesses against VECTOR, MTE2 and MTE3. Like the
compiler's alias analysis, it takes any two accesses to one buffer to overlap.
"""

from cubesim.kernels.frontends.ascendc.buffers import MAX_ALIAS_GROUPS
from cubesim.platforms.platform import MAX_FLAG_IDS
from cubesim.simulator.jit.decorators import jit_noinline, jitable
from cubesim.simulator.jit.records import Array, make_array_field
from cubesim.simulator.machine import MTE2, MTE3, PIPE_NAMES, SCALAR, VECTOR
from cubesim.simulator.program.builder import Builder
from cubesim.simulator.program.sync_calls import pipe_barrier, set_flag, wait_flag

_PIPE_COUNT = len(PIPE_NAMES)
_FLAG_ID = MAX_FLAG_IDS - 1  # the manual reserves it
_QUEUED_PIPES = (VECTOR.value, MTE2.value, MTE3.value)


class SyncState:
    """Call numbers, counted from 1 in program order."""

    call_number: int
    last_reads: Array = make_array_field(int, MAX_ALIAS_GROUPS, _PIPE_COUNT)
    last_writes: Array = make_array_field(int, MAX_ALIAS_GROUPS, _PIPE_COUNT)
    # [source, target]: the calls of `source` below this number precede the next one of `target`
    ordered_ends: Array = make_array_field(int, _PIPE_COUNT, _PIPE_COUNT)
    flag_sets: Array = make_array_field(int, _PIPE_COUNT, _PIPE_COUNT, MAX_FLAG_IDS)


@jitable
def _is_valid_flag(source: int, target: int, flag_id: int) -> bool:
    return 0 <= source < _PIPE_COUNT and 0 <= target < _PIPE_COUNT and 0 <= flag_id < MAX_FLAG_IDS


@jitable
def record_set(state: SyncState, source: int, target: int, flag_id: int) -> None:
    if _is_valid_flag(source, target, flag_id):
        state.flag_sets[source, target, flag_id] = state.call_number


@jitable
def record_wait(state: SyncState, source: int, target: int, flag_id: int) -> None:
    if _is_valid_flag(source, target, flag_id):
        _record_order(state, source, target, state.flag_sets[source, target, flag_id])


@jit_noinline
def record_barrier(state: SyncState, pipe: int) -> None:
    """Record a barrier on a pipe, or on all of them if `pipe` is SCALAR."""
    for source in range(_PIPE_COUNT):
        if pipe == SCALAR or pipe == source:
            _record_order(state, source, pipe, state.call_number)


@jit_noinline
def _record_order(state: SyncState, source: int, target: int, end: int) -> None:
    for pipe in range(_PIPE_COUNT):
        if pipe == target or target == SCALAR:  # the scalar unit issues every later call
            state.ordered_ends[source, pipe] = max(state.ordered_ends[source, pipe], end)


@jit_noinline
def order_access(builder: Builder, state: SyncState, pipe: int, group: int, is_write: bool) -> None:
    """Emit what must precede an access by `pipe` to the alias group `group`."""
    if pipe == SCALAR:
        for source in _QUEUED_PIPES:
            if _has_conflict(state, source, pipe, group, is_write):
                _emit_flag(builder, state, source, pipe)
        return
    # A scalar read has completed by the time that a later call is issued.
    if _has_conflict(state, SCALAR, pipe, group, False):
        _emit_flag(builder, state, SCALAR, pipe)
    if pipe == VECTOR and _has_conflict(state, pipe, pipe, group, is_write):
        pipe_barrier(builder, VECTOR)
        record_barrier(state, pipe)


@jitable
def record_access(state: SyncState, pipe: int, group: int, is_write: bool) -> None:
    if is_write:
        state.last_writes[group, pipe] = state.call_number
    else:
        state.last_reads[group, pipe] = state.call_number


@jitable
def _has_conflict(state: SyncState, source: int, target: int, group: int, is_write: bool) -> bool:
    last_access: int = state.last_writes[group, source]
    if is_write:
        last_access = max(last_access, state.last_reads[group, source])
    return last_access >= max(state.ordered_ends[source, target], 1)


@jit_noinline
def _emit_flag(builder: Builder, state: SyncState, source: int, target: int) -> None:
    set_flag(builder, source, target, _FLAG_ID)  # type: ignore[arg-type]
    wait_flag(builder, source, target, _FLAG_ID)  # type: ignore[arg-type]
    _record_order(state, source, target, state.call_number)
