"""Verification of a program with cross-core flags, whose cores cannot be checked one by one.

Each core is tracked until it blocks, so the order of tracking is a possible order of execution.
"""

from collections import deque
from collections.abc import Iterator

import numpy as np

from cubesim.platforms.support.errors import HazardError
from cubesim.simulator.checks.cross_core_log import CrossCoreLog
from cubesim.simulator.checks.global_memory import (
    GmFault,
    find_fault,
    find_undefined_reads,
    is_copy_read,
)
from cubesim.simulator.checks.row_compression import compress_rows
from cubesim.simulator.encoding import (
    INSTRUCTIONS,
    decode_flat_instruction,
    get_instruction_number,
    get_opcode,
    get_word_count,
)
from cubesim.simulator.engine import diagnostics
from cubesim.simulator.engine.cross_core_diagnostics import (
    BlockedCore,
    make_deadlock_error,
    make_gm_deadlock_error,
)
from cubesim.simulator.engine.cross_core_order import CrossCoreOrder
from cubesim.simulator.engine.hazard_pass import HazardPass, list_host_accesses
from cubesim.simulator.engine.instruction_limit import InstructionLimit
from cubesim.simulator.engine.over_reads import make_over_read_error, split_at_undefined_reads
from cubesim.simulator.engine.validation import ValidBatch
from cubesim.simulator.instructions.cross_core import (
    CrossCoreSetFlag,
    CrossCoreWaitFlag,
    SetGmFlag,
    WaitGmFlag,
)
from cubesim.simulator.instructions.sync import SyncAll
from cubesim.simulator.jit.decorators import jit_entry_point
from cubesim.simulator.jit.records import Array
from cubesim.simulator.program.batches import Program

_IS_SYNC_OPCODE = np.array(
    [
        cls in (CrossCoreSetFlag, CrossCoreWaitFlag, SetGmFlag, WaitGmFlag, SyncAll)
        for cls in INSTRUCTIONS
    ]
)


class _UnconfirmedFaultError(Exception):
    """The fast mode found a fault, which may be a false positive."""


def verify_cross_core_program(program: Program, instruction_limit: InstructionLimit) -> None:
    """Check all of `program`. Raises HazardError, DeadlockError or LimitError."""
    try:
        if not program.reservation.has_aliases:
            fast_pass = _InterleavedPass(program, instruction_limit, is_exact=False)
            if not fast_pass.find_gm_fault():
                return
    except _UnconfirmedFaultError:
        pass
    fault = _InterleavedPass(program, instruction_limit, is_exact=True).find_gm_fault()
    if fault and fault.conflicting_access is None:  # a copy may read undefined bytes
        fault = _check_undefined_reads(program, instruction_limit)
    if fault:
        raise diagnostics.make_gm_error(program, fault)


def _check_undefined_reads(program: Program, instruction_limit: InstructionLimit) -> GmFault | None:
    """Raise HazardError if a core uses undefined bytes that it copied, or return another fault."""
    logging_pass = _InterleavedPass(program, instruction_limit, is_exact=True)
    logging_pass.track_cores(compacts_log=False)
    accesses, clocks = logging_pass.log.get_accesses()
    reads = find_undefined_reads(accesses, program.layout.table)
    replay = _InterleavedPass(program, instruction_limit, is_exact=True, undefined_reads=reads)
    try:
        replay.track_cores(compacts_log=False)
    except HazardError as error:
        raise make_over_read_error(program, error, replay.states, accesses, reads) from None
    return find_fault(accesses[~is_copy_read(accesses)], program.layout.table, clocks)


class _InterleavedPass:
    """One pass over all cores, in fast or exact mode."""

    def __init__(
        self,
        program: Program,
        instruction_limit: InstructionLimit,
        is_exact: bool,
        undefined_reads: Array | None = None,
    ) -> None:
        self._program, self._instruction_limit = program, instruction_limit
        self._hazards, self._undefined_reads = HazardPass(program, is_exact), undefined_reads
        self.states = self._hazards.states
        self._order = CrossCoreOrder(program, self.states["vector_clocks"])
        self.log = CrossCoreLog(
            program.layout.table,
            list_host_accesses(program.layout),
            self._order.core_clocks[0],
            program.layout.polled_ranges,
        )
        self._runnable_cores = deque(range(len(self.states)))
        self._blocked_cores: dict[int, BlockedCore] = {}

    def find_gm_fault(self) -> GmFault | None:
        """Track all cores, and return the first race or undefined read in GM."""
        if race := self.track_cores(compacts_log=True):
            return race
        accesses, clocks = self.log.get_accesses()
        if not self._hazards.is_exact:  # the exact pass locates a fault
            compress_rows(accesses)
        return find_fault(accesses, self._program.layout.table, clocks)

    def track_cores(self, compacts_log: bool) -> GmFault | None:
        """Track all cores to their ends, unless compaction of the log finds a race."""
        cores = [self._track_core(core) for core in self._runnable_cores]
        while self._runnable_cores:
            for blocked_core in cores[self._runnable_cores.popleft()]:
                if compacts_log and self.log.is_full and (race := self.log.compact()):
                    return race
                if blocked_core:
                    break
            if not self._runnable_cores and self._blocked_cores:
                self._release_sync_all()
        self._order.validate_final_counters()
        return None

    def _track_core(self, core: int) -> Iterator[BlockedCore | None]:
        """Yield None after each part of the core's stream, or the instruction that blocks it."""
        for batch in self._iterate_batches(core):
            words, cursor = batch.executable_words, 0
            while cursor < len(words):
                position, end, number = _find_sync_instruction(words, cursor, _IS_SYNC_OPCODE)
                self.log.current_clock = self._order.core_clocks[core]
                if not self._hazards.check_words(core, words[cursor:end], self.log):
                    raise _UnconfirmedFaultError
                if position < end:
                    instruction = decode_flat_instruction(words[position:end].tolist())
                    yield from self._synchronize(core, number, instruction)
                cursor = end
                yield None
            if batch.is_last:
                self._hazards.finish_core(core)

    def _iterate_batches(self, core: int) -> Iterator[ValidBatch]:
        batches = self._hazards.iterate_batches(core)
        if (reads := self._undefined_reads) is not None:
            batches = split_at_undefined_reads(batches, self.states, reads[reads["core"] == core])
        for batch in batches:
            self._instruction_limit.update(core, batch)
            yield batch

    def _synchronize(self, core: int, number: int, instruction: object) -> Iterator[BlockedCore]:
        """Apply a set, a wait or a SyncAll, and yield for as long as it blocks the core."""
        if isinstance(instruction, CrossCoreSetFlag):
            for receiver in self._order.apply_set(core, number, instruction):
                blocked_core = self._blocked_cores.get(receiver)
                if blocked_core and blocked_core.flag_id == instruction.flag_id:
                    del self._blocked_cores[receiver]
                    self._runnable_cores.append(receiver)
        elif isinstance(instruction, CrossCoreWaitFlag):
            while not self._order.try_wait(core, number, instruction.flag_id):
                yield self._blocked_cores.setdefault(core, BlockedCore(number, instruction.flag_id))
        elif isinstance(instruction, SetGmFlag):
            self._order.set_gm_flag(core, number, instruction)
            for receiver, blocked_core in list(self._blocked_cores.items()):
                if blocked_core.gm_flag_id == instruction.flag_id:
                    del self._blocked_cores[receiver]
                    self._runnable_cores.append(receiver)
        elif isinstance(instruction, WaitGmFlag):
            while not self._order.try_wait_for_gm_flag(core, number, instruction.flag_id):
                yield self._blocked_cores.setdefault(
                    core, BlockedCore(number, gm_flag_id=instruction.flag_id)
                )
        else:
            yield self._blocked_cores.setdefault(core, BlockedCore(number))

    def _release_sync_all(self) -> None:
        """Resume all cores, or raise DeadlockError unless each is at a SyncAll."""
        blocked_cores, cores = self._blocked_cores, range(len(self.states))
        if any(blocked_core.gm_flag_id is not None for blocked_core in blocked_cores.values()):
            raise make_gm_deadlock_error(self._program, blocked_cores)
        if any(blocked_core.flag_id is not None for blocked_core in blocked_cores.values()):
            raise make_deadlock_error(self._program, self._order.channels, blocked_cores)
        if finished_cores := self._hazards.finished_cores:
            finished_core = min(finished_cores)
            sync_count = int(self.states["phase"][finished_core])
            raise diagnostics.make_unmatched_sync_error(
                self._program, finished_core, sync_count, min(blocked_cores)
            )
        self._order.apply_sync_all([blocked_cores.pop(core).number for core in cores])
        self._runnable_cores.extend(cores)


@jit_entry_point
def _find_sync_instruction(
    words: Array, cursor: int, is_sync_opcode: Array
) -> tuple[int, int, int]:
    """Return the word range and number of the next sync instruction; an empty range if none."""
    while cursor < len(words):
        header = words[cursor]
        if is_sync_opcode[get_opcode(header)]:
            return cursor, cursor + get_word_count(header), get_instruction_number(header)
        cursor += get_word_count(header)
    return cursor, cursor, 0
