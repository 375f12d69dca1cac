"""The timing rules of a core's scalar unit, which issues instructions into the pipes' queues."""

from cubesim.simulator.encoding import (
    dispatch_cost,
    get_header_pipe,
    get_instruction_number,
    get_opcode,
    get_word_count,
)
from cubesim.simulator.engine.pipes import (
    get_end_cycle,
    get_next_ring_index,
    get_timeline_event,
    is_drained,
    mark_flag_set,
    stall_pipe,
)
from cubesim.simulator.jit.decorators import jit_noinline, jitable
from cubesim.simulator.jit.intrinsics import prefetch
from cubesim.simulator.jit.records import view_span
from cubesim.simulator.machine import NO_TENSOR, QUEUED_PIPE_COUNT, SCALAR
from cubesim.simulator.timing.cross_core import (
    RECEIVE_SIGNAL,
    SEND_SIGNAL,
    call_signal_function,
    request_resumption,
)
from cubesim.simulator.timing.scalar_cache import call_cache_function
from cubesim.simulator.timing.state import (
    ACQUIRE_SLOT,
    AT_BARRIER,
    BARRIER,
    CROSS_CORE_FLAG,
    CROSS_CORE_SET,
    CROSS_CORE_WAIT,
    INFINITE_CYCLE,
    SCALAR_FLAG,
    SCALAR_WORK,
    SET,
    SYNC_ALL,
    TRANSFER,
    WAIT,
    ChipState,
    CoreState,
    QueueEntry,
)

# The drivers interleave the cores' streams, which defeats the host CPU's hardware prefetcher.
_PREFETCH_WORDS, _HOST_LINE_WORDS = 128, 8


@jit_noinline
def issue_instructions(chip: ChipState, core: CoreState) -> bool:
    """Fill the pipe queues in program order. Return whether any instruction was issued.

    An instruction issues after its predecessor has issued, and after the entry `queue_depth`
    positions earlier in its pipe has started.
    """
    words, queue_depth, start_cursor = (
        view_span(core.words),
        chip.parameters.queue_depth,
        core.cursor,
    )
    while core.cursor < len(words) and not core.is_at_sync:
        header = words[core.cursor]
        prefetch(words, core.cursor + _PREFETCH_WORDS)
        prefetch(words, core.cursor + _PREFETCH_WORDS + _HOST_LINE_WORDS)
        pipe_index = get_header_pipe(header)
        if pipe_index == SCALAR:
            entry = chip.scalar_entry
        else:
            pipe = core.pipes[pipe_index]
            if pipe.queued_count == queue_depth:
                break
            core.runnable_pipe_mask |= (pipe.queued_count == 0) << pipe_index
            entry = pipe.entries[pipe.tail]
            _stall_scalar(core, entry.start_cycle, pipe_index)  # the overwritten entry's start
            pipe.tail, pipe.queued_count = (
                get_next_ring_index(chip, pipe.tail),
                pipe.queued_count + 1,
            )
        dispatch_cost(words, core.cursor, (chip, entry))
        if pipe_index == SCALAR and _is_scalar_blocked(chip, core, entry):
            break
        cycles = (
            chip.parameters.issue_cycles
            if entry.action <= TRANSFER
            else chip.parameters.flag_issue_cycles
        )
        core.scalar_cycle += cycles
        core.scalar_busy_cycles += cycles
        entry.instruction_number, entry.issue_cycle = (
            get_instruction_number(header),
            core.scalar_cycle,
        )
        chip.instruction_counts[get_opcode(header)] += 1
        core.cursor += get_word_count(header)
        if len(view_span(core.timeline)):
            _record_issue(core, header, entry, cycles)
        if pipe_index == SCALAR:
            _execute_on_scalar(chip, core, entry)
    return core.cursor != start_cursor


@jitable
def _is_scalar_blocked(chip: ChipState, core: CoreState, entry: QueueEntry) -> bool:
    """Return whether `entry` cannot issue. A cross-core wait that can issue consumes its signal."""
    if entry.action == CROSS_CORE_WAIT:
        call_signal_function(RECEIVE_SIGNAL, (chip, core, entry))
        return entry.set_cycle == INFINITE_CYCLE
    if entry.action == WAIT:
        return not core.flags[entry.flag].is_set
    return (entry.action == BARRIER or entry.action == SYNC_ALL) and not is_drained(core)


@jitable
def needs_batch(core: CoreState) -> bool:
    """Return whether the core has issued its current batch and the program has more."""
    return core.has_more_batches and core.cursor == len(view_span(core.words))


@jitable
def _stall_scalar(core: CoreState, until_cycle: int, cause: int) -> None:
    cycles = max(until_cycle - core.scalar_cycle, 0)
    core.scalar_stall_cycles[cause] += cycles
    core.scalar_cycle += cycles


@jitable
def _record_issue(core: CoreState, header: int, entry: QueueEntry, scalar_cycles: int) -> None:
    event = get_timeline_event(core, entry.instruction_number)
    event.opcode, event.pipe = get_opcode(header), get_header_pipe(header)
    event.fetch_cycle = entry.issue_cycle - scalar_cycles
    event.issue_cycle = event.start_cycle = entry.issue_cycle
    is_flag = entry.action in (SET, WAIT, CROSS_CORE_SET, CROSS_CORE_WAIT)
    event.flag = entry.flag if is_flag else -1
    event.slot = entry.slot if is_flag or entry.action == ACQUIRE_SLOT else NO_TENSOR


@jit_noinline
def _execute_on_scalar(chip: ChipState, core: CoreState, entry: QueueEntry) -> None:
    """Execute an entry that has just been issued to SCALAR."""
    if entry.action >= SCALAR_WORK:
        _occupy_scalar(chip, core, entry)
        return
    if entry.action == BARRIER or entry.action == SYNC_ALL:
        _execute_core_barrier(chip, core, entry)
        return
    flag = core.flags[entry.flag]
    if entry.action == SET:
        mark_flag_set(chip, core, entry.flag, SCALAR_FLAG + SCALAR)
        flag.set_cycle = core.scalar_cycle
    elif entry.action == CROSS_CORE_SET:
        entry.set_cycle = core.scalar_cycle
        call_signal_function(SEND_SIGNAL, (chip, core, entry))
    elif entry.action == CROSS_CORE_WAIT:
        flag.stall_cycles += max(entry.set_cycle - core.scalar_cycle, 0)
        _stall_scalar(core, entry.set_cycle, CROSS_CORE_FLAG)
    else:
        flag.is_set = False
        flag.stall_cycles += max(flag.set_cycle - core.scalar_cycle, 0)
        _stall_scalar(core, flag.set_cycle, SCALAR_FLAG + flag.stall_cause)
    if len(view_span(core.timeline)):
        event = get_timeline_event(core, entry.instruction_number)
        event.start_cycle = event.end_cycle = core.scalar_cycle


@jitable
def _occupy_scalar(chip: ChipState, core: CoreState, entry: QueueEntry) -> None:
    """Extend the issue of `entry`, which has taken `flag_issue_cycles`, to its full duration."""
    if entry.action != SCALAR_WORK:
        call_cache_function(0, (chip, core, entry))
    cycles = max(entry.cycles - chip.parameters.flag_issue_cycles, 0)
    core.scalar_cycle += cycles
    core.scalar_busy_cycles += cycles
    if len(view_span(core.timeline)):
        event = get_timeline_event(core, entry.instruction_number)
        event.issue_cycle = event.start_cycle = event.end_cycle = core.scalar_cycle


@jitable
def _execute_core_barrier(chip: ChipState, core: CoreState, entry: QueueEntry) -> None:
    """Execute PipeBarrier(ALL_PIPES) or SyncAll. The last core to reach SyncAll resumes all."""
    core.barrier_instruction = entry.instruction_number
    if entry.action != SYNC_ALL:
        _resume_core(core, get_end_cycle(core) + chip.parameters.barrier_cycles)
        return
    core.is_at_sync = True
    chip.sync_arrival_count += 1
    chip.sync_cycle = max(chip.sync_cycle, get_end_cycle(core))
    cores = view_span(chip.cores)
    if chip.sync_arrival_count == len(cores):
        chip.sync_arrival_count = 0
        request_resumption(chip, 0, len(cores))
        for core_index in range(len(cores)):
            cores[core_index].is_at_sync = False
            _resume_core(cores[core_index], chip.sync_cycle + chip.parameters.sync_all_cycles)


@jitable
def _resume_core(core: CoreState, cycle: int) -> None:
    _stall_scalar(core, cycle, AT_BARRIER)
    for pipe_index in range(QUEUED_PIPE_COUNT):
        stall_pipe(core.pipes[pipe_index], cycle, AT_BARRIER)
    if len(view_span(core.timeline)):
        get_timeline_event(core, core.barrier_instruction).end_cycle = cycle
