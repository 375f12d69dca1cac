"""The SimPy driver: a process for each pipe of each core, contending for one memory system.

The environment's time unit is the cycle. The parts are:

- `Chip`: owns the cores and the memory system. `Chip.run` is the process of one kernel launch.
- `Core`: a scalar unit that issues instructions into the queues of its pipes.
- `Pipe`: a copy engine or compute unit. `Pipe.run` is its process.
- `MemoryArbiter`: the entry to L2 and GM, which grants requests in (cycle, core, pipe) order.

The queues and flags are compiled records (see pipes.py), because a model built on `simpy.Store`
measured ten times slower. A process therefore yields only to wait for a memory grant, a flag or an
instruction, and one event covers a transfer's flags and its grant. Each Chip has its own L2 and GM,
so concurrent launches in one environment are independent: they do not contend for cores or
bandwidth.
"""

from collections import deque
from collections.abc import Generator

import simpy
from simpy.events import URGENT, EventPriority

from cubesim.simulator.engine import pipes, scalar_unit
from cubesim.simulator.engine.timing_run import TimingRun
from cubesim.simulator.jit.decorators import jit_entry_point, jitable
from cubesim.simulator.jit.records import Array, view_span
from cubesim.simulator.machine import QUEUED_PIPE_COUNT, SCALAR
from cubesim.simulator.timing.state import (
    INFINITE_CYCLE,
    TRANSFER,
    WAIT,
    ChipState,
    CoreState,
    PipeState,
)

type ProcessGenerator[T] = Generator[simpy.Event, int, T]


class WakeupEvent(simpy.Event):
    """A reusable Timeout that is scheduled after its creation. Its value is its firing cycle."""

    def schedule_at(self, cycle: int, current_cycle: int, priority: EventPriority) -> None:
        # simpy.Timeout sets the same two attributes; Event.succeed accepts no delay or priority.
        self._ok, self._value = True, cycle
        self.env.schedule(self, priority, cycle - current_cycle)


class Chip:
    """The cores and the memory system of one kernel launch."""

    def __init__(self, env: simpy.Environment, timing_run: TimingRun) -> None:
        self.env, self.timing_run = env, timing_run
        self.cycle = 0  # since the launch; env.now may be offset or fractional
        self.active_pipe_count = 0  # pipes that are running or have a scheduled wakeup
        self.idle_event, self.has_failed = env.event(), False
        # A memoryview is faster to index than an array.
        self.wakeup_pipes = timing_run.state["wakeup_pipes"][0].data
        self.wakeup_cycles = timing_run.state["wakeup_cycles"][0].data
        self._first_resumable_core = timing_run.state["first_resumable_core"]
        self._end_resumable_core = timing_run.state["end_resumable_core"]
        self.memory = MemoryArbiter()
        self.cores = [Core(self, index) for index in range(len(timing_run.cores))]
        self._cores_to_resume: deque[Core] = deque()

    def run(self) -> ProcessGenerator[None]:
        """Run the kernel until its slowest core ends. Any exit stops all pipe processes."""
        self.timing_run.cores["pipes"]["is_blocked"] = True
        generators = []
        try:
            for core in self.cores:
                core.advance(SCALAR)
                for pipe in core.pipes.values():
                    generators.append(pipe.run(core))
                    self.env.process(generators[-1])
            if self.active_pipe_count:
                yield self.idle_event
        finally:
            for generator in generators:
                generator.close()
            self.cores.clear()  # breaks the reference cycle, so the state is freed immediately
        # No pending events means completion or deadlock; `finish` raises for the latter.
        yield self.env.timeout(self.timing_run.finish() - self.cycle)

    def resume_other_cores(self, last_core: Core) -> None:
        """Resume the scalar units that `last_core` has unblocked, with a SyncAll or a signal."""
        is_nested = bool(self._cores_to_resume)  # a resumed core completed the next SyncAll
        cores = self.cores[self._first_resumable_core[0] : self._end_resumable_core[0]]
        self._cores_to_resume.extend(core for core in cores if core is not last_core)
        while self._cores_to_resume and not is_nested:
            self._cores_to_resume[0].advance(SCALAR)
            self._cores_to_resume.popleft()


class MemoryArbiter:
    """Orders the pipes' transfers. timing/memory.py computes the duration of a granted one."""

    def request(self, pipe: Pipe, cycle: int, current_cycle: int) -> None:
        """Wake `pipe` with a grant at `cycle`. Event priority breaks ties by core, then pipe."""
        pipe.wakeup.schedule_at(cycle, current_cycle, pipe.grant_priority)


class Core:
    """A scalar unit and its pipes. The scalar unit has no process: it issues as queues drain."""

    def __init__(self, chip: Chip, index: int) -> None:
        self.chip, self._index, self._state = chip, index, chip.timing_run.state
        self.pipes = {
            pipe_index: Pipe(chip.env, index, pipe_index)
            for pipe_index in chip.timing_run.layout.cores[index].pipes
            if pipe_index != SCALAR
        }

    def advance(self, pipe_index: int) -> None:
        """Run a pipe until it blocks, and schedule the wakeup of each pipe that can continue."""
        chip, is_woken = self.chip, pipe_index != SCALAR
        while True:
            wakeup_count, request_mask, needs_batch, has_resumable_cores = _advance_pipe(
                self._state, self._index, pipe_index, is_woken
            )
            chip.active_pipe_count += wakeup_count
            for index in range(wakeup_count):
                pipe, cycle = self.pipes[chip.wakeup_pipes[index]], chip.wakeup_cycles[index]
                if request_mask >> index & 1:
                    chip.memory.request(pipe, cycle, chip.cycle)
                else:
                    pipe.wakeup.schedule_at(cycle, chip.cycle, URGENT)
            if not (needs_batch or has_resumable_cores):
                return
            is_woken = False
            if needs_batch:
                chip.timing_run.load_batch(self._index)
            if has_resumable_cores:
                chip.resume_other_cores(self)


class Pipe:
    """A copy engine or compute unit."""

    def __init__(self, env: simpy.Environment, core_index: int, index: int) -> None:
        self._index = index
        self.wakeup = WakeupEvent(env)
        self.grant_priority = EventPriority(URGENT + 1 + core_index * QUEUED_PIPE_COUNT + index)

    def run(self, core: Core) -> ProcessGenerator[None]:
        """Wait for a memory grant, a flag or an instruction, execute until blocked, and repeat."""
        chip, wakeup = core.chip, self.wakeup
        try:
            while True:
                chip.cycle = yield wakeup
                if chip.has_failed:
                    return
                wakeup.callbacks = []  # makes the processed event pending again
                core.advance(self._index)
                chip.active_pipe_count -= 1
                if not chip.active_pipe_count:
                    chip.idle_event.succeed()
        except (Exception, KeyboardInterrupt) as error:
            # Raise it in Chip.run, which stops the other pipes.
            chip.has_failed = True
            chip.idle_event.fail(error)  # type: ignore[arg-type]  # accepts any BaseException
        finally:
            wakeup.callbacks = []  # breaks the reference cycle with this pipe's simpy.Process


@jit_entry_point
def _advance_pipe(
    chips: Array, core_index: int, pipe_index: int, is_woken: bool
) -> tuple[int, int, bool, bool]:
    """Run a pipe and its scalar unit until both block. SCALAR runs the scalar unit alone.

    A pipe that `is_woken` at a transfer has been granted it. Other pipes pass the flag waits that
    directly precede a transfer, which saves each an event. The pipes to wake are listed in the
    chip's `wakeup_pipes` and `wakeup_cycles`. Bit i of request_mask is set if entry i of these
    lists is a memory request.

    Returns (wakeup_count, request_mask, needs_batch, has_resumable_cores), as a tuple because
    Numba is slow to box a NamedTuple.
    """
    chip = chips[0]
    core = view_span(chip.cores)[core_index]
    if is_woken and pipes.get_request_cycle(core, core.pipes[pipe_index]) != INFINITE_CYCLE:
        pipes.grant_transfer(chip, core, pipe_index)
    has_progressed = True
    while has_progressed:
        scalar_unit.issue_instructions(chip, core)
        has_progressed = False
        for index in range(QUEUED_PIPE_COUNT):
            if index == pipe_index or _is_blocked_before_transfer(chip, core.pipes[index]):
                has_progressed |= pipes.run_pipe(chip, core, index)
    needs_batch, has_resumable_cores = scalar_unit.needs_batch(core), chip.has_resumable_cores
    chip.has_resumable_cores = False
    if pipe_index != SCALAR and not (needs_batch or has_resumable_cores):
        core.pipes[pipe_index].is_blocked = True
    wakeup_count, request_mask = _list_wakeups(chip, core)
    return wakeup_count, request_mask, needs_batch, has_resumable_cores


@jitable
def _is_blocked_before_transfer(chip: ChipState, pipe: PipeState) -> bool:
    """Return whether `pipe` is blocked, with only flag waits ahead of a transfer."""
    ring_index = int(pipe.head)
    for _ in range(pipe.queued_count if pipe.is_blocked else 0):
        action: int = pipe.entries[ring_index].action
        if action != WAIT:
            return action == TRANSFER
        ring_index = pipes.get_next_ring_index(chip, ring_index)
    return False


@jitable
def _list_wakeups(chip: ChipState, core: CoreState) -> tuple[int, int]:
    """List the blocked pipes that can continue, and return (wakeup_count, request_mask)."""
    wakeup_count = request_mask = 0
    for index in range(QUEUED_PIPE_COUNT):
        pipe = core.pipes[index]
        ready_cycle = pipes.get_ready_cycle(core, pipe) if pipe.is_blocked else INFINITE_CYCLE
        if ready_cycle != INFINITE_CYCLE:
            pipe.is_blocked = False
            chip.wakeup_pipes[wakeup_count], chip.wakeup_cycles[wakeup_count] = index, ready_cycle
            request_mask |= (pipes.get_request_cycle(core, pipe) != INFINITE_CYCLE) << wakeup_count
            wakeup_count += 1
    return wakeup_count, request_mask
