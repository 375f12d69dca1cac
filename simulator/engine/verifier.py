"""Hazard verification. The timing model receives only batches that have passed it."""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial

import numpy as np

from cubesim.platforms.support.errors import HazardError
from cubesim.platforms.support.integer_math import ceil_div
from cubesim.simulator.checks.global_memory import (
    find_fault,
    find_undefined_reads,
    is_copy_read,
)
from cubesim.simulator.checks.row_compression import compress_rows
from cubesim.simulator.checks.state import GmAccess
from cubesim.simulator.engine import diagnostics
from cubesim.simulator.engine.hazard_pass import HazardPass, list_host_accesses
from cubesim.simulator.engine.instruction_limit import InstructionLimit
from cubesim.simulator.engine.over_reads import make_over_read_error, split_at_undefined_reads
from cubesim.simulator.engine.prefetcher import Prefetcher
from cubesim.simulator.engine.validation import (
    ValidBatch,
)
from cubesim.simulator.jit.records import (
    Array,
    concatenate_records,
)
from cubesim.simulator.program.batches import BUFFER_WORDS, Batch, Program, StreamedProgram
lazy from cubesim.simulator.engine.cross_core_verifier import verify_cross_core_program

_MIN_PREFETCHED_BATCHES = 4  # over all cores
_MIN_PREFETCHED_WORDS = 1 << 16  # a shorter program is checked before a thread would help

type _TrackedBatch = tuple[ValidBatch, bool]  # and whether the fast mode has found no fault so far


class ProgramVerifier:
    """Checks batches on demand with a fast pass, and confirms its faults with an exact pass.

    The first cross-core flag in any batch makes it check the whole program at once instead.
    """

    def __init__(self, program: Program, keeps_timeline: bool) -> None:
        self._program, self._instruction_limit = program, InstructionLimit(program, keeps_timeline)
        self._cores = range(len(program.layout.cores))
        self._fast_pass = HazardPass(program, is_exact=program.reservation.has_aliases)
        self._exact_pass = self._fast_pass if self._fast_pass.is_exact else None
        self._streams = [_track_batches(self._fast_pass, core) for core in self._cores]
        self._prefetcher: Prefetcher[_TrackedBatch] | None = None
        self._sync_counts = [0 for _ in self._cores]
        self._min_final_syncs: tuple[int, int] | None = None  # (SyncAll count, core index)
        self._is_fully_verified = False

    @property
    def fraction_done(self) -> float:
        """The fraction of the program that has been verified."""
        return sum(self._instruction_limit.fractions_read) / len(self._cores)

    @contextmanager
    def prefetch_batches(self) -> Iterator[None]:
        """Emit and check batches on a second thread too. Enter before the first `read_batch`."""
        if not isinstance(program := self._program, StreamedProgram):
            yield
            return
        depth = ceil_div(_MIN_PREFETCHED_BATCHES, len(self._cores))
        streams = [
            _track_batches(self._fast_pass, core, program.iter_batches(core, depth + 1))
            for core in self._cores
        ]
        needs_worker = partial(_needs_worker, len(streams))
        self._prefetcher = Prefetcher(streams, depth, _allows_read_ahead, needs_worker)
        try:
            yield
        finally:
            self._prefetcher.close()

    def read_batch(self, core: int) -> ValidBatch:
        """Return the next batch of `core`. Raises HazardError, DeadlockError or LimitError."""
        prefetcher = self._prefetcher
        batch, is_fault_free = prefetcher.read(core) if prefetcher else next(self._streams[core])
        self._instruction_limit.update(core, batch)
        if self._is_verified_across_cores(batch):
            return batch
        if self._fast_pass.is_exact:
            self._fast_pass.check_batch(core, batch)
        elif not is_fault_free:
            self._run_exact_pass(core)
        self._validate_sync_counts(core, batch)
        return batch

    def finish(self) -> None:
        """Check the GM accesses of all cores. Call after the last batch; raises HazardError."""
        if self._is_fully_verified:
            return
        passes = [
            self._exact_pass if self._is_checked_exactly(core) else self._fast_pass
            for core in self._cores
        ]
        tensors = self._program.layout.table
        compress_rows(accesses := self._collect_gm_accesses(passes))
        if not find_fault(accesses, tensors):
            return
        accesses = self._collect_gm_accesses([self._run_exact_pass(core) for core in self._cores])
        fault = find_fault(accesses, tensors)
        if fault and fault.conflicting_access is None:  # a copy may read undefined bytes
            self._replay_undefined_reads(accesses)
            fault = find_fault(accesses[~is_copy_read(accesses)], tensors)
        if fault:
            raise diagnostics.make_gm_error(self._program, fault)

    def _replay_undefined_reads(self, accesses: Array) -> None:
        """Raise HazardError if a core uses undefined bytes that it copied from GM."""
        reads = find_undefined_reads(accesses, self._program.layout.table)
        replay = HazardPass(self._program, is_exact=True)
        for core in np.unique(reads["core"]).tolist():
            core_reads, batches = reads[reads["core"] == core], replay.iterate_batches(core)
            try:
                for batch in split_at_undefined_reads(batches, replay.states, core_reads):
                    replay.check_batch(core, batch)
            except HazardError as error:
                raise make_over_read_error(
                    self._program, error, replay.states, accesses, reads
                ) from None

    def _is_verified_across_cores(self, batch: ValidBatch) -> bool:
        """Verify the whole program if `batch` needs it, and return whether that has been done."""
        if batch.has_cross_core_flags and not self._is_fully_verified:
            verify_cross_core_program(self._program, self._instruction_limit)
            self._is_fully_verified = True
        return self._is_fully_verified

    def _is_checked_exactly(self, core: int) -> bool:
        return self._exact_pass is not None and core in self._exact_pass.finished_cores

    def _run_exact_pass(self, core: int) -> HazardPass:
        self._exact_pass = self._exact_pass or HazardPass(self._program, is_exact=True)
        if core not in self._exact_pass.finished_cores:
            for batch in self._exact_pass.iterate_batches(core):
                self._instruction_limit.update(core, batch)
                if self._is_verified_across_cores(batch):
                    break
                self._exact_pass.check_batch(core, batch)
        return self._exact_pass

    def _validate_sync_counts(self, core: int, batch: ValidBatch) -> None:
        """Raise DeadlockError if a core executes more SyncAlls than a finished core did."""
        if batch.sync_count == self._sync_counts[core] and not batch.is_last:
            return
        self._sync_counts[core] = batch.sync_count
        if batch.is_last:
            self._min_final_syncs = min(
                self._min_final_syncs or (batch.sync_count, core), (batch.sync_count, core)
            )
        if self._min_final_syncs and max(self._sync_counts) > self._min_final_syncs[0]:
            sync_count, finished_core = self._min_final_syncs
            raise diagnostics.make_unmatched_sync_error(
                self._program,
                finished_core,
                sync_count,
                self._sync_counts.index(max(self._sync_counts)),
            )

    def _collect_gm_accesses(self, passes: list[HazardPass | None]) -> Array:
        logs = [list_host_accesses(self._program.layout).tobytes()]
        for core, hazard_pass in enumerate(passes):
            assert hazard_pass is not None
            logs.append(hazard_pass.gm_logs[core].to_bytes())
        return concatenate_records(logs, GmAccess)


def _track_batches(
    hazard_pass: HazardPass, core: int, batches: Iterator[Batch] | None = None
) -> Iterator[_TrackedBatch]:
    """Validate the batches of `core` and, in fast mode, track them. Cores are independent."""
    is_fault_free = not hazard_pass.is_exact
    iterate = hazard_pass.iterate_tracked_batches if is_fault_free else hazard_pass.iterate_batches
    for batch in iterate(core, batches):
        is_trackable = is_fault_free and not batch.has_cross_core_flags
        is_fault_free = is_trackable and hazard_pass.check_batch(core, batch)
        yield batch, is_fault_free


def _allows_read_ahead(tracked_batch: _TrackedBatch) -> bool:
    """Return False after the last batch, and after an oversized one, whose buffer is reused."""
    batch, _ = tracked_batch
    return not batch.is_last and getattr(batch.words.base, "size", 0) == BUFFER_WORDS


def _needs_worker(core_count: int, tracked_batch: _TrackedBatch) -> bool:
    batch, _ = tracked_batch
    return not batch.is_last or len(batch.words) * core_count >= _MIN_PREFETCHED_WORDS
