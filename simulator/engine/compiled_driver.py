"""The compiled driver: run each core until it blocks, then grant the earliest memory request."""

import numpy as np

from cubesim.platforms.platform import MAX_CORES
from cubesim.simulator.engine.pipes import get_request_cycle, grant_transfer, run_pipe
from cubesim.simulator.engine.scalar_unit import issue_instructions, needs_batch
from cubesim.simulator.engine.timing_run import L2State, TimingRun
from cubesim.simulator.jit.decorators import jit_entry_point, jitable
from cubesim.simulator.jit.intrinsics import trailing_zeros
from cubesim.simulator.jit.records import Array, view_span
from cubesim.simulator.program.batches import Program
from cubesim.simulator.timing.state import INFINITE_CYCLE, MAX_CYCLES, ChipState, CoreState
from cubesim.simulator.timing.trace import Observers

_PIPE_RADIX, _CORE_RADIX = 8, 2 * MAX_CORES
_RUNNABLE_CYCLE = -1  # sorts before every real request, so a runnable core is selected first
_NO_CORE = -1


def run_timing(
    program: Program,
    l2: L2State,
    *,
    observers: Observers | None = None,
    until_cycle: int = INFINITE_CYCLE,
) -> TimingRun:
    """Time `program` with the compiled driver.

    Args:
        program: The program to time.
        l2: The initial state of the L2 cache.
        observers: Callbacks by core index. Each receives that core's TimelineEvent records in
            batches, in program order. A batch is valid only during the call.
        until_cycle: With `observers`, stop once every observed core has finished or has delivered
            all events fetched before this cycle.

    Returns:
        The run. Its counters are complete unless `until_cycle` stopped it early.
    """
    timing_run = TimingRun(program, l2, observers=observers, until_cycle=until_cycle)
    run_to_completion(timing_run)
    return timing_run


def run_to_completion(timing_run: TimingRun) -> None:
    """Advance `timing_run` until the program ends or its observers need no more events."""
    requests = np.array(
        [_encode_request(_RUNNABLE_CYCLE, core, 0) for core in range(len(timing_run.cores))]
    )
    with timing_run.prefetch_batches():
        while (core := _run_until_batch_needed(timing_run.state, requests)) != _NO_CORE:
            timing_run.load_batch(core)
            if timing_run.trace and timing_run.trace.is_complete():
                timing_run.trace.flush()
                return
    timing_run.finish()


@jitable
def _encode_request(cycle: int, core: int, pipe: int) -> int:
    """Pack (cycle, core, pipe) into one integer with the same sort order."""
    return (min(cycle, MAX_CYCLES) * _CORE_RADIX + core) * _PIPE_RADIX + pipe


@jit_entry_point
def _run_until_batch_needed(chips: Array, requests: Array) -> int:
    """Return the index of a core that needs a batch, or _NO_CORE when no core can advance.

    `requests` holds the earliest encoded request of each core.
    """
    chip = chips[0]
    while True:
        earliest_request = INFINITE_CYCLE
        for core_index in range(len(requests)):
            earliest_request = min(earliest_request, requests[core_index])
        if earliest_request == INFINITE_CYCLE:
            return _NO_CORE
        core_index = earliest_request // _PIPE_RADIX % _CORE_RADIX
        core = view_span(chip.cores)[core_index]
        if earliest_request >= 0:
            grant_transfer(chip, core, earliest_request % _PIPE_RADIX)
        _run_core(chip, core)
        requests[core_index] = _find_earliest_request(core, core_index)
        if chip.has_resumable_cores:
            chip.has_resumable_cores = False
            for other_index in range(chip.first_resumable_core, chip.end_resumable_core):
                requests[other_index] = _encode_request(_RUNNABLE_CYCLE, other_index, 0)
        if needs_batch(core):
            requests[core_index] = _encode_request(_RUNNABLE_CYCLE, core_index, 0)
            return core_index


@jitable
def _run_core(chip: ChipState, core: CoreState) -> None:
    """Run the pipes and the scalar unit until all of them block."""
    while True:
        while core.runnable_pipe_mask:
            pipe_index = trailing_zeros(core.runnable_pipe_mask)
            core.runnable_pipe_mask &= core.runnable_pipe_mask - 1
            run_pipe(chip, core, pipe_index)
        issue_instructions(chip, core)
        if not core.runnable_pipe_mask:
            return


@jitable
def _find_earliest_request(core: CoreState, core_index: int) -> int:
    earliest_request, pipe_mask = INFINITE_CYCLE, core.requesting_pipe_mask
    while pipe_mask:
        pipe_index = trailing_zeros(pipe_mask)
        pipe_mask &= pipe_mask - 1
        cycle = get_request_cycle(core, core.pipes[pipe_index])
        earliest_request = min(earliest_request, _encode_request(cycle, core_index, pipe_index))
    return earliest_request
