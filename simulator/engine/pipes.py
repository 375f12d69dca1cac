"""The timing rules of a core's pipes. Both drivers call these functions and add no rules.

A flag is a timestamp, so a pipe runs ahead of the others until it needs an unset flag, an
instruction that is not yet issued, or the shared memory system. A SetFlag never blocks, and the
nth wait for a flag ends at its nth set.
"""

from cubesim.simulator.jit.decorators import jit_noinline, jitable
from cubesim.simulator.jit.records import view_span
from cubesim.simulator.machine import NO_TENSOR, QUEUED_PIPE_COUNT
from cubesim.simulator.timing.cross_core import (
    SEND_SIGNAL,
    call_signal_function,
)
from cubesim.simulator.timing.memory import serve_transfer
from cubesim.simulator.timing.occupancy import ACQUIRE, RELEASE, record_occupancy_change
from cubesim.simulator.timing.state import (
    ACQUIRE_SLOT,
    AT_BARRIER,
    BARRIER,
    COMPUTE,
    CROSS_CORE_SET,
    INFINITE_CYCLE,
    NOT_ISSUED,
    SET,
    SIGNALLED_WAIT,
    TRANSFER,
    UNIT_FLAG,
    WAIT,
    ChipState,
    CoreState,
    PipeState,
    QueueEntry,
    TimelineEvent,
)


@jitable
def get_next_ring_index(chip: ChipState, ring_index: int) -> int:
    return 0 if ring_index + 1 == chip.parameters.queue_depth else ring_index + 1


@jitable
def is_drained(core: CoreState) -> bool:
    """Return whether all of the core's pipe queues are empty."""
    queued_count = 0
    for pipe_index in range(QUEUED_PIPE_COUNT):
        queued_count += core.pipes[pipe_index].queued_count
    return queued_count == 0


@jitable
def _get_head_entry(pipe: PipeState) -> QueueEntry:
    entry: QueueEntry = pipe.entries[pipe.head]
    return entry


@jitable
def get_ready_cycle(core: CoreState, pipe: PipeState) -> int:
    """Return the earliest start of the head entry, or INFINITE_CYCLE if it is not yet known."""
    if not pipe.queued_count:
        return INFINITE_CYCLE
    return _get_entry_ready_cycle(core, pipe, _get_head_entry(pipe))


@jitable
def _get_entry_ready_cycle(core: CoreState, pipe: PipeState, entry: QueueEntry) -> int:
    if entry.action == SET and entry.early_trigger:
        return max(pipe.first_result_cycle, entry.issue_cycle)
    cycle = max(pipe.free_cycle, entry.issue_cycle)
    if entry.action == WAIT:
        flag = core.flags[entry.flag]
        return max(cycle, flag.set_cycle) if flag.is_set else INFINITE_CYCLE
    return max(cycle, entry.set_cycle) if entry.action == SIGNALLED_WAIT else cycle


@jitable
def run_pipe(chip: ChipState, core: CoreState, pipe_index: int) -> bool:
    """Execute entries until the pipe blocks or reaches a transfer. Return whether any executed."""
    pipe = core.pipes[pipe_index]
    queued_count = pipe.queued_count
    while pipe.queued_count:
        entry = _get_head_entry(pipe)
        if entry.action == WAIT:
            if not core.flags[entry.flag].is_set:
                core.flags[entry.flag].waiting_pipe_mask = 1 << pipe_index
                break
            cycle = end_cycle = _start_entry(core, pipe, entry)
            _consume_flag(chip, core, pipe, entry, cycle)
        elif entry.action == SET:
            cycle = _start_entry(core, pipe, entry)
            end_cycle = _set_flag(chip, core, pipe_index, entry, cycle)
        elif entry.action == COMPUTE:
            cycle = _start_entry(core, pipe, entry)
            end_cycle = _occupy_pipe(pipe, entry, cycle, cycle + entry.cycles, pipe.latency_cycles)
        elif entry.action == TRANSFER:
            core.requesting_pipe_mask |= 1 << pipe_index
            break
        else:
            cycle = _start_entry(core, pipe, entry)
            end_cycle = _execute_rare_entry(chip, core, pipe, entry, cycle)
        _retire_entry(chip, core, pipe, entry, cycle, end_cycle)
    return pipe.queued_count != queued_count  # type: ignore[no-any-return]


@jitable
def _start_entry(core: CoreState, pipe: PipeState, entry: QueueEntry) -> int:
    """Stall the pipe until its head `entry` is issued, and return that entry's start cycle."""
    cycle = _get_entry_ready_cycle(core, pipe, entry)
    stall_pipe(pipe, entry.issue_cycle, NOT_ISSUED)
    return cycle


@jitable
def _execute_rare_entry(
    chip: ChipState, core: CoreState, pipe: PipeState, entry: QueueEntry, cycle: int
) -> int:
    """Execute an entry that never blocks its pipe, and return its end cycle."""
    end_cycle = cycle
    if entry.action == BARRIER:
        end_cycle = max(cycle, pipe.done_cycle) + chip.parameters.barrier_cycles
        stall_pipe(pipe, end_cycle, AT_BARRIER)
    elif entry.action == CROSS_CORE_SET:
        end_cycle = entry.set_cycle = max(cycle, pipe.done_cycle)
        call_signal_function(SEND_SIGNAL, (chip, core, entry))
    elif entry.action == ACQUIRE_SLOT:
        _acquire_slot(chip, core, pipe, entry, cycle)
    else:
        _consume_flag(chip, core, pipe, entry, cycle)
    return end_cycle


@jitable
def get_request_cycle(core: CoreState, pipe: PipeState) -> int:
    """Return when the head entry requests memory; INFINITE_CYCLE if it is no ready transfer."""
    return (
        get_ready_cycle(core, pipe) if _get_head_entry(pipe).action == TRANSFER else INFINITE_CYCLE
    )


@jitable
def grant_transfer(chip: ChipState, core: CoreState, pipe_index: int) -> None:
    """Execute the transfer at the head of a queue. Call in (cycle, core, pipe) order."""
    pipe = core.pipes[pipe_index]
    entry = _get_head_entry(pipe)
    cycle = chip.granted_cycle = _start_entry(core, pipe, entry)
    core.requesting_pipe_mask &= ~(1 << pipe_index)
    core.runnable_pipe_mask |= 1 << pipe_index
    streamed_cycle, latency_cycles = serve_transfer(chip, entry, cycle)
    pipe.contention_cycles += streamed_cycle - cycle - entry.cycles
    pipe.transferred_bytes += entry.blocks * entry.block_bytes
    _retire_entry(
        chip,
        core,
        pipe,
        entry,
        cycle,
        _occupy_pipe(pipe, entry, cycle, streamed_cycle, latency_cycles),
    )


@jitable
def _occupy_pipe(
    pipe: PipeState, entry: QueueEntry, start_cycle: int, end_cycle: int, latency_cycles: int
) -> int:
    """Count busy time and return the completion cycle. The next entry overlaps the latency."""
    pipe.free_cycle = max(end_cycle, pipe.min_end_cycle)
    pipe.first_result_cycle = min(start_cycle + entry.first_result_cycles, pipe.free_cycle)
    done_cycle = max(pipe.done_cycle, pipe.free_cycle + latency_cycles)
    pipe.busy_cycles += done_cycle - max(start_cycle, pipe.done_cycle)
    pipe.occupied_cycles += pipe.free_cycle - start_cycle
    pipe.done_cycle = done_cycle
    return done_cycle


@jitable
def _set_flag(
    chip: ChipState, core: CoreState, pipe_index: int, entry: QueueEntry, cycle: int
) -> int:
    """Set a flag once the pipe's earlier entries complete, and return that cycle. Non-blocking."""
    pipe, flag = core.pipes[pipe_index], core.flags[entry.flag]
    mark_flag_set(chip, core, entry.flag, pipe_index)
    flag.set_cycle = cycle if entry.early_trigger else max(cycle, pipe.done_cycle)
    flag.min_end_cycle = pipe.free_cycle if entry.early_trigger == UNIT_FLAG else 0
    if entry.slot != NO_TENSOR:
        record_occupancy_change(chip, core, entry.slot, flag.set_cycle, RELEASE)
    return flag.set_cycle  # type: ignore[no-any-return]


@jitable
def mark_flag_set(chip: ChipState, core: CoreState, flag_index: int, stall_cause: int) -> None:
    """Set a flag and make its waiting pipe runnable. The caller then writes the timestamps."""
    flag = core.flags[flag_index]
    if flag.is_set:
        _signal_queued_wait(chip, core, flag_index)
    flag.is_set, flag.stall_cause = True, stall_cause
    core.runnable_pipe_mask |= flag.waiting_pipe_mask
    flag.waiting_pipe_mask = 0


@jit_noinline
def _signal_queued_wait(chip: ChipState, core: CoreState, flag_index: int) -> None:
    """Move a flag's timestamps to its oldest WAIT, so that the flag can be set again.

    That wait is in a queue, because the verifier rejects two sets with no wait issued between them.
    """
    flag = core.flags[flag_index]
    for pipe_index in range(QUEUED_PIPE_COUNT):
        pipe = core.pipes[pipe_index]
        ring_index = int(pipe.head)
        for _ in range(pipe.queued_count):
            entry = pipe.entries[ring_index]
            if entry.action == WAIT and entry.flag == flag_index:
                entry.action = SIGNALLED_WAIT
                entry.set_cycle, entry.min_end_cycle = flag.set_cycle, flag.min_end_cycle
                return
            ring_index = get_next_ring_index(chip, ring_index)


@jitable
def _consume_flag(
    chip: ChipState, core: CoreState, pipe: PipeState, entry: QueueEntry, cycle: int
) -> None:
    flag = core.flags[entry.flag]
    min_end_cycle = entry.min_end_cycle
    if entry.action == WAIT:
        flag.is_set, min_end_cycle = False, flag.min_end_cycle
    flag.last_stall_cycles = stall_pipe(pipe, cycle, flag.stall_cause)
    flag.stall_cycles += flag.last_stall_cycles
    pipe.min_end_cycle = max(pipe.min_end_cycle, min_end_cycle)
    pipe.first_result_cycle = cycle
    if entry.slot != NO_TENSOR:
        record_occupancy_change(chip, core, entry.slot, cycle, ACQUIRE)


@jit_noinline
def _acquire_slot(
    chip: ChipState, core: CoreState, pipe: PipeState, entry: QueueEntry, cycle: int
) -> None:
    pipe.first_result_cycle = cycle
    record_occupancy_change(chip, core, entry.slot, cycle, ACQUIRE)


@jitable
def stall_pipe(pipe: PipeState, until_cycle: int, cause: int) -> int:
    """Block a pipe and return the stall cycles. Cycles with work in flight count as busy."""
    cycles = max(until_cycle - max(pipe.free_cycle, pipe.done_cycle), 0)
    pipe.stall_cycles[cause] += cycles
    pipe.free_cycle = max(pipe.free_cycle, until_cycle)
    return cycles


@jitable
def _retire_entry(
    chip: ChipState,
    core: CoreState,
    pipe: PipeState,
    entry: QueueEntry,
    start_cycle: int,
    end_cycle: int,
) -> None:
    entry.start_cycle = start_cycle
    pipe.head, pipe.queued_count = get_next_ring_index(chip, pipe.head), pipe.queued_count - 1
    if len(view_span(core.timeline)):
        event = get_timeline_event(core, entry.instruction_number)
        event.start_cycle, event.end_cycle = start_cycle, end_cycle


@jitable
def get_timeline_event(core: CoreState, instruction_number: int) -> TimelineEvent:
    event: TimelineEvent = view_span(core.timeline)[instruction_number - 1 - core.timeline_start]
    return event


@jitable
def get_end_cycle(core: CoreState) -> int:
    """Return the cycle at which all of the core's started instructions are complete."""
    cycle = core.scalar_cycle
    for pipe_index in range(QUEUED_PIPE_COUNT):
        cycle = max(cycle, core.pipes[pipe_index].free_cycle, core.pipes[pipe_index].done_cycle)
    return cycle
