"""The calls through which cores can affect each other: accesses to writable GM, and flags."""

import os
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from cubesim.kernels.frontends.ascendc.calls import CALLS, sync
from cubesim.kernels.frontends.ascendc.decoder import ACCESS_MASKS, WORD_COUNTS, WRITE_MASKS
from cubesim.kernels.frontends.ascendc.program import Spool
from cubesim.kernels.frontends.ascendc.protocol import BUFFER_SHIFT, OPCODE_BITS
from cubesim.simulator.jit.decorators import jit_entry_point
from cubesim.simulator.jit.dispatch import WORD_BYTES
from cubesim.simulator.jit.records import Array

PRIVATE, SYNCHRONIZES, READS_GM, WRITES_GM = range(4)
_SYNC_CALLS = (
    sync.SyncAllCores,
    sync.SetCrossCoreFlag,
    sync.WaitCrossCoreFlag,
    sync.SetGmFlag,
    sync.WaitGmFlag,
)
_IS_SYNC_OPCODE = np.array([cls in _SYNC_CALLS for cls in CALLS])


class Segment(NamedTuple):
    """One shared call, or the private calls between two."""

    offset: int  # in the spool
    size_bytes: int
    category: int
    location: int  # of the first call


def split_chunk(spool: Spool, chunk: tuple[int, int], is_writable: Array) -> Iterator[Segment]:
    """Yield the segments of a chunk. `is_writable` has an element for each GM buffer index."""
    offset, size_bytes = chunk
    records = np.frombuffer(bytearray(os.pread(spool.file.fileno(), size_bytes, offset)), np.int64)
    cursor = 0
    while cursor < len(records):
        end, category = _find_segment_end(records, cursor, is_writable)
        location = int(records[cursor]) >> OPCODE_BITS
        yield Segment(offset + cursor * WORD_BYTES, (end - cursor) * WORD_BYTES, category, location)
        cursor = end


@jit_entry_point
def _find_segment_end(records: Array, start: int, is_writable: Array) -> tuple[int, int]:
    """Return the end and the category of the segment at `start`."""
    cursor = start
    while cursor < len(records):
        opcode = records[cursor] & ((1 << OPCODE_BITS) - 1)
        if opcode >= len(WORD_COUNTS) or cursor + WORD_COUNTS[opcode] > len(records):
            break  # the decoder reports it
        category = SYNCHRONIZES if _IS_SYNC_OPCODE[opcode] else PRIVATE
        for offset in range(WORD_COUNTS[opcode]):
            operand = records[cursor + offset] if ACCESS_MASKS[opcode] >> offset & 1 else 0
            index = operand >> BUFFER_SHIFT
            if operand > 0 and index < len(is_writable) and is_writable[index]:
                category = max(category, READS_GM + (WRITE_MASKS[opcode] >> offset & 1))
        if category != PRIVATE:
            return (cursor, PRIVATE) if cursor > start else (cursor + WORD_COUNTS[opcode], category)
        cursor += WORD_COUNTS[opcode]
    return len(records), PRIVATE
