"""Execution of a program that is still being produced, for a front end that reads its values."""

from collections.abc import Iterator, Mapping, Sequence

from cubesim.simulator.engine import functional_run
from cubesim.simulator.engine.functional_run import AT_SYNC, AT_WAIT, BATCH_ENDED, CoreExecutor
from cubesim.simulator.engine.host_memory import HostMemory
from cubesim.simulator.engine.validation import create_validation_contexts, validate_batches
from cubesim.simulator.jit.records import Array
from cubesim.simulator.program.batches import Batch, Program


class IncrementalRun:
    """Executes instructions on the calling thread, as far as they are available.

    Args:
        program: The program, for its plan and for error messages.
        streams: The batches of each core. An empty batch means that there are no more yet.
        gm: The flat array of each GM tensor, which is updated in place.
    """

    def __init__(
        self, program: Program, streams: Sequence[Iterator[Batch]], gm: Mapping[str, Array]
    ) -> None:
        self._memory = HostMemory(program.layout, gm, 1)
        self._signals = functional_run.Signals(program)
        self._is_starved = False
        contexts = create_validation_contexts(program.layout)
        self._cores = [
            CoreExecutor(program, core, validate_batches(program, core, contexts, batches))
            for core, batches in enumerate(map(self._detect_starvation, streams))
        ]

    def catch_up(self, core: int) -> bool:
        """Execute the available instructions of `core`, and of other cores if it waits for them.

        Returns False if it still waits.
        """
        self._advance_core(self._cores[core])
        while self._cores[core].stop_reason != BATCH_ENDED:
            if not sum(map(self._advance_core, self._cores)) and not self._release_sync_all():
                return False
            self._advance_core(self._cores[core])  # a released SyncAll has only made it runnable
        return True

    def catch_up_all(self) -> None:
        """Execute every available instruction that does not wait for an unavailable one."""
        while sum(map(self._advance_core, self._cores)) or self._release_sync_all():
            pass

    def get_memory_bytes(self, core: int, memory: int) -> Array:
        """Return the contents of a core's UB or L1."""
        return self._memory.core_memories[memory][core]  # type: ignore[no-any-return]

    def _detect_starvation(self, batches: Iterator[Batch]) -> Iterator[Batch]:
        for batch in batches:
            self._is_starved = not len(batch.words)
            yield batch

    def _release_sync_all(self) -> bool:
        is_complete = all(core.stop_reason == AT_SYNC for core in self._cores)
        for core in self._cores if is_complete else ():
            core.stop_reason = BATCH_ENDED
        return is_complete

    def _advance_core(self, core: CoreExecutor) -> bool:
        """Run `core` until it waits or starves, and return whether it executed anything."""
        storage, step_count = self._memory.storages[core.index : core.index + 1], 0
        while core.stop_reason != AT_SYNC:
            if core.stop_reason == AT_WAIT:
                if not self._signals.try_wait(core):
                    break
                step_count += 1
            core.stop_reason, self._is_starved = BATCH_ENDED, False
            functional_run.attach_scratch(storage, self._memory.thread_scratches)
            core.advance(storage)
            if self._is_starved:
                break
            functional_run.commit_atomics(storage)
            self._signals.deliver_sets(core)
            step_count += 1
        return step_count > 0
