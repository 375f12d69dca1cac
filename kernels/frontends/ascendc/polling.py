"""Live values for a kernel that polls GM, which turn each poll into a wait for its writer.

A poll cannot be told from a racing read by its value, so a core at first sees the data from before
any write that is not ordered before it. If it then repeats its reads, it is polling: the write is
revealed, a SetGmFlag is inserted after it, and a WaitGmFlag replaces the repetitions. A core that
goes on with the old data gets no flag, so the checker reports its read as a race.
"""

from collections.abc import Iterator, Mapping
from functools import cached_property
from typing import Any, NamedTuple

import attrs
import numpy as np

from cubesim.kernels.frontends.ascendc import shared_calls
from cubesim.kernels.frontends.ascendc.calls.sync import SetGmFlag, WaitGmFlag
from cubesim.kernels.frontends.ascendc.gm_flags import GmFlagAllocator
from cubesim.kernels.frontends.ascendc.live_values import LiveValues
from cubesim.kernels.frontends.ascendc.program import CoreDecoder
from cubesim.kernels.frontends.ascendc.protocol import MAX_GM_TENSORS
from cubesim.kernels.frontends.ascendc.record_edits import RecordEdit, apply_edits, make_insertion
from cubesim.kernels.frontends.ascendc.write_log import ByteRange, Write, WriteLog
from cubesim.simulator.checks.cross_core_log import list_ranges
from cubesim.simulator.checks.state import READ
from cubesim.simulator.encoding import decode_instructions
from cubesim.simulator.engine.hazard_pass import HazardPass
from cubesim.simulator.jit.records import Array
from cubesim.simulator.program.batches import Batch

# Longer accesses are taken to be data, not flags. Each is the span of one instruction.
MAX_FLAG_WRITE_BYTES = 512
MAX_POLL_BYTES = 8192

type _RangeKey = tuple[int, ...]  # from `list_ranges`


class ReadSite(NamedTuple):
    """The reads of one tensor by one line of source."""

    location: int
    tensor: int


@attrs.define
class _CoreState:
    executed_bytes: int = 0  # of the core's records
    effect_count: int = 0
    sets: list[RecordEdit] = attrs.Factory(list)
    edits: list[RecordEdit] = attrs.Factory(list)  # the waits and the deletions
    # For each range that the core has read: the site and the end byte of its latest read
    reads: dict[_RangeKey, tuple[ReadSite, int]] = attrs.Factory(dict)
    # Since the core's latest write: the sites where it has polled, and the ranges it has waited for
    active_sites: set[ReadSite] = attrs.Factory(set)
    awaited_ranges: set[_RangeKey] = attrs.Factory(set)


class PollingValues(LiveValues):
    """LiveValues in which each core has its own view of the flags in GM.

    Attributes:
        polled_ranges: The value of `MemoryPlan.polled_ranges`.
        poll_sites: The reads that are known to poll.
    """

    def __init__(self, gm_flags: GmFlagAllocator, *arguments: Any) -> None:
        super().__init__(*arguments)
        self.polled_ranges: set[_RangeKey] = set()
        self.poll_sites: set[ReadSite] = set()
        self._gm_flags, self._log = gm_flags, WriteLog(self._plan.core_pairing)
        self._flag_ids: dict[int, int] = {}  # by write number
        self._cores = [_CoreState() for _ in self._plan.cores]
        self._is_writable = self._plan.table["writable"][list(self._gm_tensor_ids)] != 0

    def read_block(self, core: int, buffer_index: int, block: slice) -> bytes:
        ranges = []
        if buffer_index < MAX_GM_TENSORS:
            ranges.append(ByteRange(self._gm_tensor_ids[buffer_index], block.start, block.stop))
        with self._log.hide_writes(core, ranges):
            return super().read_block(core, buffer_index, block)

    def count_effects(self, core: int) -> int:
        return self._cores[core].effect_count

    def find_loop_reads(self, core: int, start_byte: int) -> dict[_RangeKey, ReadSite]:
        """Return the reads of writable GM in the core's records from `start_byte`."""
        reads = {}
        for key, (site, end_byte) in reversed(self._cores[core].reads.items()):
            if end_byte <= start_byte:
                break
            reads[key] = site
        return reads

    def catch_up_all(self) -> None:
        self._run.catch_up_all()

    def satisfy_poll(self, core: int, start_byte: int, redundant_range: tuple[int, int]) -> bool:
        """Let a core see the next writes to what it has read since `start_byte`, if there are any.

        The waits for them replace `redundant_range`, which ends at the core's latest record.
        """
        state, reads = self._cores[core], self.find_loop_reads(core, start_byte)
        # In a loop over several flags, those that were waited for probably have their value.
        other_reads = {key: site for key, site in reads.items() if key not in state.awaited_ranges}
        if not (self._wait_for_writes(core, other_reads) or self._wait_for_writes(core, reads)):
            return False
        state.edits.append(RecordEdit(*redundant_range))
        state.active_sites.update(reads.values())
        self.poll_sites.update(reads.values())
        self.polled_ranges.update(reads)
        return True

    def edit_records(self) -> None:
        """Put the flags into the spool, once the kernel has ended."""
        for core, state in enumerate(self._cores):
            apply_edits(self._spool, core, state.sets + state.edits)

    def _wait_for_writes(self, core: int, reads: Mapping[_RangeKey, ReadSite]) -> bool:
        state, effect_count = self._cores[core], self._cores[core].effect_count
        for key, site in reads.items():
            for write in self._log.reveal_writes(core, _get_byte_range(key)):
                wait = WaitGmFlag(self._get_flag_id(write))
                state.edits.append(make_insertion(state.executed_bytes, wait, site.location))
                state.awaited_ranges.add(key)
                state.effect_count += 1
        return state.effect_count > effect_count

    def _get_flag_id(self, write: Write) -> int:
        """Return the id of the flag that follows `write`, which is inserted on first use."""
        if write.number not in self._flag_ids:
            self._flag_ids[write.number] = self._gm_flags.allocate_ids(1)
            call = SetGmFlag(write.pipe, self._flag_ids[write.number])
            self._cores[write.core].sets.append(
                make_insertion(write.end_byte, call, write.location)
            )
        return self._flag_ids[write.number]

    def _decode_chunk(
        self, core: int, decoder: CoreDecoder, chunk: tuple[int, int]
    ) -> Iterator[Batch]:
        """Yield each shared call by itself. It has been executed when the generator resumes."""
        for segment in shared_calls.split_chunk(self._spool, chunk, self._is_writable):
            for batch in super()._decode_chunk(core, decoder, segment[:2]):
                if segment.category == shared_calls.PRIVATE:
                    yield batch
                elif segment.category == shared_calls.SYNCHRONIZES:
                    instruction = next(decode_instructions(batch.words))
                    self._cores[core].effect_count += 1
                    self._log.begin_instruction(core, instruction)
                    yield batch
                    self._log.finish_instruction(core, instruction)
                else:
                    ranges = self._log_accesses(core, batch.words, segment)
                    with self._log.hide_writes(core, ranges):
                        yield batch
            self._cores[core].executed_bytes += segment.size_bytes

    def _log_accesses(
        self, core: int, words: Array, segment: shared_calls.Segment
    ) -> list[ByteRange]:
        """Log the GM accesses of a call that is about to execute. Return the ranges it may poll."""
        state, ranges = self._cores[core], []
        accesses = self._hazards.list_gm_accesses(core, words)
        end_byte = state.executed_bytes + segment.size_bytes
        for key, access in zip(list_ranges(accesses), accesses, strict=True):
            tensor, start, end = byte_range = _get_byte_range(key)
            if access["mode"] != READ:
                state.effect_count += 1
                state.active_sites.clear()
                state.awaited_ranges.clear()
                if end - start <= MAX_FLAG_WRITE_BYTES:
                    data = self._gm[self._plan.names[tensor]].view(np.uint8)[start:end]
                    pipe = int(access["pipe"])
                    self._log.add_write(core, pipe, end_byte, segment.location, byte_range, data)
            elif end - start <= MAX_POLL_BYTES and segment.category == shared_calls.READS_GM:
                self._log_read(core, key, ReadSite(segment.location, tensor), end_byte)
                ranges.append(byte_range)
        return ranges

    def _log_read(self, core: int, key: _RangeKey, site: ReadSite, end_byte: int) -> None:
        state = self._cores[core]
        state.reads.pop(key, None)
        state.reads[key] = site, end_byte
        if site in self.poll_sites:
            self.polled_ranges.add(key)
        # Otherwise a loop that restarts at the first unset of n flags would fail n times.
        if site in state.active_sites and key not in state.awaited_ranges:
            self._wait_for_writes(core, {key: site})

    @cached_property
    def _hazards(self) -> HazardPass:
        return HazardPass(self._program, is_exact=True)


def _get_byte_range(key: _RangeKey) -> ByteRange:
    tensor, start_byte, block_bytes, block_count, pitch_bytes = key
    return ByteRange(tensor, start_byte, start_byte + (block_count - 1) * pitch_bytes + block_bytes)
