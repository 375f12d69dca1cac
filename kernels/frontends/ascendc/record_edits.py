"""Insertions and deletions in the recorded calls of a core."""

import os
from collections import deque
from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

from cubesim.kernels.frontends.ascendc.calls import CALLS
from cubesim.kernels.frontends.ascendc.program import Spool
from cubesim.kernels.frontends.ascendc.protocol import OPCODE_BITS


class RecordEdit(NamedTuple):
    """Replace a range of a core's records, in bytes from its first, with `records`."""

    start_byte: int
    end_byte: int
    records: bytes = b""


def make_insertion(position_byte: int, call: tuple[int, ...], location: int) -> RecordEdit:
    """Return the edit that inserts a call whose fields are integers."""
    words = [CALLS.index(type(call)) | location << OPCODE_BITS, *call]
    return RecordEdit(position_byte, position_byte, np.array(words, np.int64).tobytes())


def apply_edits(spool: Spool, core: int, edits: Iterable[RecordEdit]) -> None:
    """Apply disjoint edits, in their order where positions are equal, after the kernel's end."""
    old_chunks, new_chunks, position = deque(spool.chunks[core]), [], 0
    for edit in sorted(edits, key=lambda edit: edit[:2]):
        new_chunks += _take_chunks(old_chunks, edit.start_byte - position)
        _take_chunks(old_chunks, edit.end_byte - edit.start_byte)
        position = edit.end_byte
        if edit.records:
            new_chunks.append((spool.file.seek(0, os.SEEK_END), spool.file.write(edit.records)))
    spool.chunks[core][:] = [*new_chunks, *old_chunks]


def _take_chunks(chunks: deque[tuple[int, int]], total_bytes: int) -> list[tuple[int, int]]:
    """Remove and return the first `total_bytes` of `chunks`."""
    taken_chunks = []
    while total_bytes:
        offset, size_bytes = chunks.popleft()
        if size_bytes > total_bytes:
            chunks.appendleft((offset + total_bytes, size_bytes - total_bytes))
        taken_chunks.append((offset, min(size_bytes, total_bytes)))
        total_bytes -= taken_chunks[-1][1]
    return taken_chunks
