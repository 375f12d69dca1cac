"""The functional run: computes output values on host threads, with thread-independent bits.

The cores advance in rounds. In one round each core executes a slice, which ends when it has staged
STAGED_BYTES_PER_ROUND of atomic writes, reaches SyncAll or a cross-core wait, or finishes. They are
committed to GM in (round, core) order. Cross-core flags take effect between rounds.
"""

import threading
from collections.abc import Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor

import numpy as np

from cubesim.platforms.dtypes import BLOCK_BYTES
from cubesim.platforms.support.errors import DeadlockError
from cubesim.simulator.cross_core import ChannelTable
from cubesim.simulator.encoding import (
    decode_instructions,
    dispatch_execute,
    get_instruction_number,
    get_word_count,
)
from cubesim.simulator.engine.diagnostics import make_data_error
from cubesim.simulator.engine.host_memory import HostMemory
from cubesim.simulator.engine.validation import (
    ValidBatch,
    create_validation_contexts,
    iterate_valid_batches,
)
from cubesim.simulator.instructions.cross_core import (
    CrossCoreSetFlag,
    CrossCoreWaitFlag,
    SetGmFlag,
    WaitGmFlag,
)
from cubesim.simulator.jit.decorators import jit_entry_point
from cubesim.simulator.jit.records import Array, view_span
from cubesim.simulator.machine import round_up
from cubesim.simulator.parameters import get_parameters
from cubesim.simulator.program.batches import Program
from cubesim.simulator.values.atomics import AtomicUpdate, apply_atomic_update
from cubesim.simulator.values.storage import STAGED_BYTES_PER_ROUND

# Reasons for which a core's execution stops.
BATCH_ENDED, ATOMICS_STAGED, AT_SYNC, AT_WAIT, FINISHED, DATA_FAULT = range(6)


class FunctionalRun:
    """Executes a program in the background, starting on construction.

    `gm` maps each GM tensor's name to its flat array. Outputs are written in place.
    """

    def __init__(self, program: Program, gm: Mapping[str, Array], thread_count: int) -> None:
        contexts = create_validation_contexts(program.layout)
        self._cores = [
            CoreExecutor(program, index, iterate_valid_batches(program, index, contexts))
            for index in range(len(contexts))
        ]
        thread_count = min(thread_count, len(self._cores))
        self._memory = memory = HostMemory(program.layout, gm, thread_count)
        # LIFO, so that a core reuses the storage most likely to be in the host CPU's cache.
        self._free_storages = list(memory.storages[::-1, None])
        self._reuses_storages = not program.layout.has_persistent_buffers  # or each starts zeroed
        self._signals = Signals(program)
        self._cancelled = threading.Event()
        self._workers = ThreadPoolExecutor(thread_count, "cubesim-values")
        self._future = self._workers.submit(self._run_rounds)

    @property
    def fraction_done(self) -> float:
        """The fraction of the program that has been executed."""
        return sum(core.fraction_done for core in self._cores) / len(self._cores)

    def wait(self) -> None:
        """Block until the outputs are complete, and re-raise any error from the workers."""
        self._future.result()

    def cancel(self) -> None:
        """Make the worker threads exit after their current batch. Does not block."""
        self._cancelled.set()

    def _run_rounds(self) -> None:
        """Coordinate the rounds. Runs on a worker thread, which also executes slices."""
        local_scratch, *worker_scratches = self._memory.thread_scratches[:, None]
        unfinished_cores = self._cores
        try:
            while unfinished_cores and not self._cancelled.is_set():
                current_round = _Round(self._select_runnable_cores(unfinished_cores))
                futures = [
                    self._workers.submit(self._process_round, current_round, scratch)
                    for scratch in worker_scratches
                ]
                try:
                    self._process_round(current_round, local_scratch)
                finally:
                    for future in futures:
                        future.result()
                unfinished_cores = [
                    core for core in unfinished_cores if core.stop_reason != FINISHED
                ]
        finally:
            self._workers.shutdown(wait=False)
        self._memory.release()

    def _select_runnable_cores(self, cores: list[CoreExecutor]) -> list[CoreExecutor]:
        """Deliver the previous round's cross-core sets, and return the cores that can advance."""
        for core in self._cores:
            self._signals.deliver_sets(core)
        runnable_cores = [
            core
            for core in cores
            if core.stop_reason not in (AT_SYNC, AT_WAIT)
            or (core.stop_reason == AT_WAIT and self._signals.try_wait(core))
        ]
        if not runnable_cores and any(core.stop_reason == AT_WAIT for core in cores):
            raise DeadlockError("no core can set the cross-core flag that another core waits for")
        return runnable_cores or cores

    def _process_round(self, current_round: _Round, scratch: Array) -> None:
        for slice_index, core in current_round.unclaimed_slices:
            try:
                storage = self._run_slice(core, scratch)
                if storage["thread_scratch"]["staged_count"][0]:
                    current_round.wait_for_earlier_slices(slice_index)
                    commit_atomics(storage)
            finally:
                current_round.finish_slice(slice_index)
            if core.stop_reason == FINISHED and self._reuses_storages:
                self._free_storages.append(storage)

    def _run_slice(self, core: CoreExecutor, scratch: Array) -> Array:
        if core.storage is None:
            core.storage = self._free_storages.pop()
        attach_scratch(core.storage, scratch)
        core.stop_reason = BATCH_ENDED
        while core.stop_reason == BATCH_ENDED and not self._cancelled.is_set():
            core.advance(core.storage)
        return core.storage


class Signals:
    """The cross-core flags and the flags in GM that have been set."""

    def __init__(self, program: Program) -> None:
        self._channels, self._gm_flags = ChannelTable(program.layout.core_pairing), set[int]()

    def deliver_sets(self, core: CoreExecutor) -> None:
        for flag in core.pending_sets:
            if isinstance(flag, SetGmFlag):
                self._gm_flags.add(flag.flag_id)
            else:
                channel = self._channels.get_outgoing_channel(core.index, flag.mode, flag.flag_id)
                channel.add_set(core.index)
        core.pending_sets.clear()

    def try_wait(self, core: CoreExecutor) -> bool:
        """Complete the wait that `core` is stopped at if possible, and return whether it was."""
        if isinstance(core.wait, WaitGmFlag):
            return core.wait.flag_id in self._gm_flags
        return self._channels.consume_signal(core.index, core.wait.flag_id) is not None


class _Round:
    """One slice per runnable core. Locks order the commits, because futures are slower."""

    def __init__(self, cores: Sequence[CoreExecutor]) -> None:
        self.unclaimed_slices = enumerate(cores)  # one iterator, shared by the threads
        self._slice_locks = [threading.Lock() for _ in cores]
        for lock in self._slice_locks:
            lock.acquire()
        self._finished_count = 0

    def finish_slice(self, slice_index: int) -> None:
        self._slice_locks[slice_index].release()

    def wait_for_earlier_slices(self, slice_index: int) -> None:
        for lock in self._slice_locks[self._finished_count : slice_index]:
            with lock:
                pass
        self._finished_count = slice_index


class CoreExecutor:
    """The position of one core in its instruction stream."""

    def __init__(self, program: Program, index: int, batches: Iterator[ValidBatch]) -> None:
        self._program, self.index = program, index
        self.storage: Array | None = None
        self.pending_sets: list[CrossCoreSetFlag | SetGmFlag] = []
        self.wait: CrossCoreWaitFlag | WaitGmFlag = CrossCoreWaitFlag(0)  # the latest
        self.stop_reason, self.fraction_done = BATCH_ENDED, 0.0
        self._batches = batches
        self._words, self._cursor = np.empty(0, np.int64), 0

    def advance(self, storage: Array) -> None:
        if self._cursor < len(self._words):
            self._cursor, self.stop_reason = _execute_batch(storage, self._words, self._cursor)
            if self.stop_reason == DATA_FAULT:
                number = int(get_instruction_number(self._words[self._cursor]))
                value = int(storage["faulty_value"][0])
                raise make_data_error(self._program, self.index, number, value)
            if self.stop_reason == AT_SYNC:
                self._execute_sync_instruction()
        elif batch := next(self._batches, None):
            self._words, self._cursor, self.fraction_done = (
                batch.executable_words,
                0,
                batch.fraction_done,
            )
        else:
            self.stop_reason = FINISHED

    def _execute_sync_instruction(self) -> None:
        start = self._cursor
        self._cursor += int(get_word_count(self._words[start]))
        instruction: object = next(decode_instructions(self._words[start : self._cursor]))
        if isinstance(instruction, CrossCoreSetFlag | SetGmFlag):
            self.pending_sets.append(instruction)
            self.stop_reason = BATCH_ENDED
        elif isinstance(instruction, CrossCoreWaitFlag | WaitGmFlag):
            self.wait, self.stop_reason = instruction, AT_WAIT


@jit_entry_point
def attach_scratch(storages: Array, scratches: Array) -> None:
    """Copy a ThreadScratch record into a Storage. NumPy's per-field copy is too slow for this."""
    storages[0].thread_scratch = scratches[0]


@jit_entry_point
def _execute_batch(storages: Array, words: Array, cursor: int) -> tuple[int, int]:
    """Execute instructions from `cursor`. Return the new cursor and the stop reason."""
    storage = storages[0]
    storage.must_commit = storage.at_sync = False
    while cursor < len(words):
        dispatch_execute(words, cursor, (storage,))
        if storage.has_data_fault:
            return cursor, DATA_FAULT
        if storage.must_commit:
            return cursor, ATOMICS_STAGED
        if storage.at_sync:
            return cursor, AT_SYNC
        cursor += get_word_count(words[cursor])
        if storage.thread_scratch.staged_bytes >= STAGED_BYTES_PER_ROUND:
            return cursor, ATOMICS_STAGED
    return cursor, BATCH_ENDED


@jit_entry_point
def commit_atomics(storages: Array) -> None:
    storage, scratch, staged_byte = storages[0], storages[0].thread_scratch, 0
    for index in range(scratch.staged_count):
        staged = view_span(scratch.staged)[index]
        update = AtomicUpdate(
            dst_byte=staged.start_byte,
            src_byte=staged_byte,
            size_bytes=staged.size_bytes,
            dtype=staged.dtype,
            mode=staged.mode,
            saturates=get_parameters(storage).saturates_on_overflow,
        )
        target = view_span(storage.bytes[staged.tensor])
        apply_atomic_update(target, view_span(scratch.staged_data), update)
        staged_byte += round_up(staged.size_bytes, BLOCK_BYTES)
